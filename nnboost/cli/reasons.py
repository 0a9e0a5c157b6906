"""Attributions as columns of the output."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd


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


def reason_table(values: np.ndarray, names: list[str], count: int) -> pd.DataFrame:
    """From values of shape (rows, columns), each row's largest, up or down. Zero is no reason."""
    table = {}
    for rank, column in enumerate(np.argsort(-abs(values), kind="stable")[:, :count].T, 1):
        amount = pd.Series(values[np.arange(len(values)), column])
        table[f"reason_{rank}"] = pd.Series(np.take(names, column), dtype="string").mask(
            amount == 0
        )
        table[f"reason_{rank}_contribution"] = amount
    return pd.DataFrame(table)
