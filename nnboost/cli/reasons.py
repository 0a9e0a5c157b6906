"""Attributions as columns of the output."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

_OF_TWO_CLASSES = ("binary", "smooth_hinge")


def contribution_table(
    values: np.ndarray, names: list[str], classes: Sequence[Any]
) -> pd.DataFrame:
    """From values of shape (rows, outputs, columns + 1), whose last is the bias."""
    n_rows, n_outputs, _ = values.shape
    outputs = [f"_{each}" for each in classes or range(n_outputs)] if n_outputs > 1 else [""]
    headings = [
        heading
        for output in outputs
        for heading in (*(f"contribution{output}_{name}" for name in names), f"bias{output}")
    ]
    return pd.DataFrame(values.reshape(n_rows, len(headings)), columns=headings)


def reason_table(
    values: np.ndarray, scores: np.ndarray, params: Any, names: list[str], count: int
) -> pd.DataFrame:
    """Each row's strongest reasons, from contributions of shape (rows, outputs, columns).

    For a class they are the columns that speak for it, and for a number those that move it most,
    up or down. A row with fewer such columns has empty cells.
    """
    rows, amounts = np.arange(len(values)), values[:, 0]
    if params.num_class > 1:
        amounts = values[rows, scores.argmax(axis=1)]
        # A column that raises the other classes' scores by more speaks against this one.
        strengths = np.where(amounts > values.mean(axis=1), amounts, 0)
    elif params.objective_name in _OF_TWO_CLASSES:
        strengths = np.where(scores[:, :1] > 0, amounts, -amounts)
    else:
        strengths = abs(amounts)
    table = {}
    for rank, column in enumerate(np.argsort(-strengths, kind="stable")[:, :count].T, 1):
        is_reason = strengths[rows, column] > 0
        table[f"reason_{rank}"] = pd.Series(np.take(names, column), dtype="string").where(is_reason)
        table[f"reason_{rank}_contribution"] = pd.Series(amounts[rows, column]).where(is_reason)
    return pd.DataFrame(table)
