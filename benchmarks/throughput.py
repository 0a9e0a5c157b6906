"""Rows a second for each method, on the CPU and on a GPU where there is one. Needs no data.

Training counts each row once for every pass of every member, over the time of whole rounds. The
matrix share is the arithmetic of those passes over what one large product reaches on the device.
"""

import argparse
import timeit
from itertools import pairwise

import numpy as np
import pandas as pd
import torch
from common import markdown, timed

import nnboost
from nnboost._boosting.config import RoundConfig
from nnboost._learners.backend import Backend
from nnboost._params import parse

N_COLUMNS = 30


def matrix_rate(backend: Backend) -> float:
    """Operations a second in a large product, at the precision of fitting."""
    size = 1536 if backend.device.type == "cpu" else 8192
    matrix = torch.randn(size, size).to(backend.device, backend.fitting_dtype)
    with backend.active():
        seconds = min(timeit.repeat(lambda: (matrix @ matrix)[0, 0].item(), number=1, repeat=10))
    return 2 * size**3 / seconds


def measure(
    params: dict, x: np.ndarray, y: np.ndarray, n_rounds: int, peak: float
) -> dict[str, str]:
    booster = nnboost.Booster(params, nnboost.Dataset(x, y))
    booster.update()  # fits the encoder and warms the device up
    _, seconds = timed(lambda: [booster.update() for _ in range(n_rounds)])
    recipe = RoundConfig.of(parse(params), len(y), 1, follows_a_fit=False)
    rows_a_second = n_rounds * recipe.n_steps * recipe.batch_size * len(recipe.members) / seconds
    figures = {
        "Training, rows/s": f"{rows_a_second:,.0f}",
        "Seconds a round": f"{seconds / n_rounds:.2f}",
        "Prediction, rows/s": f"{len(y) / timed(booster.predict, x)[1]:,.0f}",
    }
    if params["boosting"] == "gbnn":
        widths = booster._predictor.model.terms[0].model.members[0].steps[0].network.widths
        sizes = [d_in * d_out for d_in, d_out in pairwise(widths)]
        operations = 6 * sum(sizes) - 2 * sizes[0]  # the inputs need no gradient
        figures["Matrix share"] = (
            f"{rows_a_second * operations / peak:.1%} of {peak / 1e9:,.0f} GFLOP/s"
        )
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=100_000)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--threads", type=int, default=0)
    parser.add_argument("--devices", nargs="+", default=["cpu", "auto"])
    args = parser.parse_args()

    rng = np.random.default_rng(0)
    x = rng.normal(size=(args.rows, N_COLUMNS)).astype(np.float32)
    y = np.sin(x[:, :10] * x[:, 10:20]).sum(1) + rng.normal(size=args.rows)
    rows = {}
    for backend in dict.fromkeys(Backend.named(name, args.threads) for name in args.devices):
        peak = matrix_rate(backend)
        for method in ("gbnn", "grownet", "resfgb"):
            params = {
                "boosting": method,
                "device": str(backend.device),
                "num_threads": args.threads,
            }
            rows[f"{method}, {backend.device}"] = measure(params, x, y, args.rounds, peak)
    print(markdown(pd.DataFrame(rows).T))


if __name__ == "__main__":
    main()
