"""The time of `pred_contrib` beside LightGBM's, and its distance from the true Shapley values.

python benchmarks/explanations.py DATA
python benchmarks/explanations.py DATA --sets california --explained 200

The true values are approached with `predict` alone: each row is walked to from `--references` rows
of its own, whose cells are drawn independently from the training columns. "Truth's error" is what
that leaves, judged from its two halves, and "Error" includes it. Errors are mean absolute
differences, as a share of the mean absolute value. Times are processor time on one thread for 500
rows, after a first call on them, whose extra time is given apart. A set must have one output.
"""

import time
from collections.abc import Callable
from functools import partial
from typing import Any

import lightgbm
import numpy as np
import pandas as pd
from common import Split, argument_parser, markdown, random_split
from scipy.stats import qmc

import nnboost

SETS = ["give_me_some_credit", "diamonds", "california", "protein"]
TIMED_ROWS = 500


def walked_values(
    score: Callable[[pd.DataFrame], np.ndarray],
    row: pd.DataFrame,
    ordered: pd.DataFrame,
    points: np.ndarray,
) -> np.ndarray:
    """Each column's mean credit. A point picks a reference from `ordered`, and an order."""
    places, orders = np.hsplit(np.tile(points, (2, 1)), 2)
    orders[len(points) :] *= -1
    steps, n_columns = orders.argsort(axis=1).argsort(axis=1), row.shape[1]
    is_taken = steps[:, None] < np.arange(n_columns + 1)[:, None]
    picks = np.where(is_taken, -1, (places * len(ordered)).astype(int)[:, None])
    both, picks = pd.concat([ordered, row]), picks.reshape(-1, n_columns)
    mixed = pd.DataFrame({name: both[name].array[picks[:, i]] for i, name in enumerate(both)})
    changes = np.diff(score(mixed).reshape(len(steps), -1), axis=1)
    return np.take_along_axis(changes, steps, axis=1).mean(axis=0)


def true_values(booster: Any, rows: pd.DataFrame, train: pd.DataFrame, count: int) -> np.ndarray:
    """(2, rows, columns): two independent estimates, each from half of the references."""
    ordered = train.apply(lambda column: column.sort_values(ignore_index=True))
    score, rng = partial(booster.predict, raw_score=True), np.random.default_rng(0)

    def estimate(i: int) -> np.ndarray:
        points = qmc.Sobol(2 * rows.shape[1], seed=rng).random(count // 2)
        return walked_values(score, rows[i : i + 1], ordered, points)

    return np.array([[estimate(i) for i in range(len(rows))] for _ in range(2)])


def timed_values(booster: Any, rows: pd.DataFrame) -> tuple[np.ndarray, float]:
    start = time.process_time()
    values = booster.predict(rows, pred_contrib=True, num_threads=1)
    return values[:, :-1], time.process_time() - start


def measure(split: Split, n_rows: int, n_references: int, preset: str) -> dict[str, str]:
    ours, trees = split.fit(nnboost, {"preset": preset}), split.fit(lightgbm, {})
    rows, many = split.test.table[: max(n_rows, TIMED_ROWS)], split.train.table
    (_, first), _ = timed_values(ours, rows), timed_values(trees, rows)
    (values, seconds), (_, tree_seconds) = timed_values(ours, rows), timed_values(trees, rows)
    start = time.process_time()
    ours.predict(many, num_threads=1)
    prediction = (time.process_time() - start) / len(many)
    halves = true_values(ours, rows[:n_rows], many, n_references)
    values, truth = values[:n_rows], halves.mean(axis=0)
    size = abs(truth).mean()
    return {
        "Columns": str(rows.shape[1]),
        "LightGBM, ms a row": f"{1e3 * tree_seconds / len(rows):.2f}",
        "Time": f"{seconds / tree_seconds:.1f}×",
        "In predictions": f"{seconds / len(rows) / prediction:.0f}",
        "First call, s": f"{first - seconds:.1f}",
        "Error": f"{abs(values - truth).mean() / size:.1%}",
        "Truth's error": f"{abs(halves[0] - truth).mean() / size:.1%}",
        "Other top reason": f"{np.mean(abs(values).argmax(1) != abs(truth).argmax(1)):.1%}",
    }


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--sets", nargs="+", default=SETS)
    parser.add_argument("--rows", type=int, default=8_000)
    parser.add_argument("--explained", type=int, default=100, help="rows of the test part")
    parser.add_argument("--references", type=int, default=2048, help="a power of two")
    parser.add_argument("--preset", default="default")
    args = parser.parse_args()
    figures = {
        name: measure(
            random_split(args, name, args.rows), args.explained, args.references, args.preset
        )
        for name in args.sets
    }
    print(markdown(pd.DataFrame(figures).T))


if __name__ == "__main__":
    main()
