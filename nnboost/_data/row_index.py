"""Finds the row numbers that pandas or R saved as a column, under a name such as "Unnamed: 0".

In a table that is sorted by its label they would predict it perfectly, and nothing else.
"""

import re
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from nnboost._data.conventions import IGNORED
from nnboost._data.tables import Kind, Table
from nnboost._utils import logs

_NAME = re.compile(r"|Unnamed: 0(\.\d+)*|__index_level_\d+__|\.\.\.1|row\.?names")


def index_columns(frame: pd.DataFrame) -> list[Any]:
    named = (name for name in frame.columns if _NAME.fullmatch(str(name)))
    return [name for name in named if _are_row_numbers(frame[name])]


def without_row_index(table: Table) -> Table:
    """Mark saved row numbers as ignored. They keep their place, so that positions stay valid."""
    for i, name in enumerate(table.names or ()):
        is_candidate = table.kinds[i] is Kind.NUMBER and _NAME.fullmatch(name)
        if is_candidate and _are_row_numbers(table.numbers(slice(None), np.array([i]))[:, 0]):
            logs.info(f"Column {name!r} is a saved row index, and is not used as a feature")
            bins = table.conventions.bins | {i: IGNORED}
            table.conventions = replace(table.conventions, bins=bins)
    return table


def _are_row_numbers(values: Any) -> bool:
    numbers = pd.to_numeric(pd.Series(values, dtype=object), errors="coerce").astype(float)
    # The numbers start again in each of several tables that were concatenated.
    counts_up = (numbers.diff() == 1).mean() > 0.5
    return bool((numbers % 1 == 0).all() and (counts_up or numbers.nunique() > len(numbers) / 2))
