"""Finds a frame's columns by the names that a user typed, and checks their cells."""

from collections.abc import Sequence
from difflib import get_close_matches
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from nnboost.errors import NNBoostError


def find_names(table: Any, names: Sequence[Any]) -> list[Any]:
    """The table's own spelling of each name. Letter case counts only where it tells two apart."""
    known = [] if sparse.issparse(table) else list(table.columns)
    folded = [str(each).casefold() for each in known]

    def find(name: Any) -> Any:
        key = str(name).casefold()
        if name in known:
            return name
        if folded.count(key) == 1:
            return known[folded.index(key)]
        close = get_close_matches(key, folded, n=1)
        hint = f" (did you mean {known[folded.index(close[0])]!r}?)" if close else _choices(table)
        raise NNBoostError(f"There is no column {name!r}{hint}")

    return [find(name) for name in names]


def _choices(table: Any) -> str:
    if sparse.issparse(table):
        return "; LibSVM files and sparse matrices have no column names"
    more = ", ..." if table.shape[1] > 8 else ""
    return f"; the columns are {', '.join(map(repr, table.columns[:8]))}{more}"


def is_name(role: Any) -> bool:
    return isinstance(role, str | int)


def role_values(table: Any, given: Any, role: str) -> pd.Series:
    """The column that `given` names, or else `given` itself. No cell may be missing."""
    if given is None:
        raise NNBoostError(f"Name the {role} column{_choices(table)}")
    if is_name(given):
        given = table[find_names(table, [given])[0]]
    if np.shape(given) != (table.shape[0],):
        raise NNBoostError(f"The {role} has shape {np.shape(given)} for {table.shape[0]} rows")
    values = pd.Series(given).infer_objects()
    values = values.rename(role) if values.name is None else values
    refuse_rows(values, values.isna(), f"The {role} {values.name!r} is missing")
    return values


def refuse_rows(values: pd.Series, is_bad: Any, complaint: str) -> None:
    if len(rows := np.flatnonzero(is_bad)):
        value = values.iloc[rows[0]]
        shown = "" if pd.isna(value) else f" ({str(value)!r})"
        others = f" and {len(rows) - 1} more" if len(rows) > 1 else ""
        raise NNBoostError(f"{complaint} in data row {rows[0] + 1}{shown}{others}")


def read_numbers(values: pd.Series, role: str) -> np.ndarray:
    numbers = pd.to_numeric(values.astype(object), errors="coerce").to_numpy(float, na_value=np.nan)
    refuse_rows(values, ~np.isfinite(numbers), f"The {role} {values.name!r} is not a number")
    return numbers
