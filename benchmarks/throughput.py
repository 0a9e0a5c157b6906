"""Rows a second for each method, on the CPU and on a GPU where there is one. Needs no data.

Training counts each row once for every pass of every member, over the time of whole rounds. The
matrix share is the arithmetic of those passes over what one large product reaches on the device.
"""

import argparse
import timeit
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import pairwise
from unittest.mock import patch

import numpy as np
import pandas as pd
import torch
from common import markdown, timed

import nnboost
from nnboost._learners.backend import Backend
from nnboost._learners.mlp.descent import Descent

N_COLUMNS = 30


def matrix_rate(backend: Backend) -> float:
    """Operations a second in a large product, at the precision of fitting."""
    size = 1536 if backend.device.type == "cpu" else 8192
    matrix = torch.randn(size, size).to(backend.device, backend.fitting_dtype)
    with backend.active():
        seconds = min(timeit.repeat(lambda: (matrix @ matrix)[0, 0].item(), number=1, repeat=10))
    return 2 * size**3 / seconds


@contextmanager
def counting_work() -> Iterator[Counter[str]]:
    """The rows and operations of all steps. They follow the signal, so no setting gives them."""
    work, differentiate = Counter[str](), Descent.differentiate

    def counted(descent: Descent, inputs: torch.Tensor, loss_slope: Callable) -> None:
        n_rows = inputs.shape[0] * inputs.shape[1]
        sizes = [d_in * d_out for d_in, d_out in pairwise(descent.network.widths)]
        each = 6 * sum(sizes) - 2 * sizes[0]  # the inputs need no gradient
        work.update(rows=n_rows, operations=n_rows * each)
        differentiate(descent, inputs, loss_slope)

    with patch.object(Descent, "differentiate", counted):
        yield work


def measure(
    params: dict, x: np.ndarray, y: np.ndarray, n_rounds: int, peak: float
) -> dict[str, str]:
    booster = nnboost.Booster(params, nnboost.Dataset(x, y))
    booster.update()  # fits the encoder and warms the device up
    with counting_work() as work:
        _, seconds = timed(lambda: [booster.update() for _ in range(n_rounds)])
    figures = {
        "Training, rows/s": f"{work['rows'] / seconds:,.0f}",
        "Seconds a round": f"{seconds / n_rounds:.2f}",
        "Prediction, rows/s": f"{len(y) / timed(booster.predict, x)[1]:,.0f}",
    }
    if params["boosting"] == "gbnn":
        share = work["operations"] / seconds / peak
        figures["Matrix share"] = f"{share:.1%} of {peak / 1e9:,.0f} GFLOP/s"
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
