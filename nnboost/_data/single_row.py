"""One row as a table. A frame's machinery would cost a server more than the model does."""

import datetime
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from nnboost._data.categories import to_category
from nnboost._data.frames import column_array, frame_table
from nnboost._data.tables import DenseTable, Kind, Table

_MISSING = {type(None), type(pd.NA), type(pd.NaT)}
_FLOATS = {float, np.float16, np.float32, np.float64}
_BOOLEANS = {bool, np.bool_}
_INTEGERS = {*_BOOLEANS, int, *(np.dtype(code).type for code in "bBhHiIlLqQ")}
# A date goes as its string in ISO 8601.
_STRINGS = {str, np.str_, bytes, pd.Timestamp, datetime.datetime, datetime.date}


def as_single_row(data: Any) -> Table | None:
    """Wrap a Series, a frame of one row or a mapping of names to cells. Others give None."""
    if isinstance(data, pd.DataFrame):
        if len(data) != 1:
            return None
        cells = [column_array(data, i)[0] for i in range(data.shape[1])]
        return _from_cells(data.columns.tolist(), cells) or frame_table(data)
    if isinstance(data, pd.Series):
        names, cells = data.index.tolist(), data.tolist()
    elif isinstance(data, Mapping) and not hasattr(data, "shape"):  # as a sparse matrix has
        names, cells = list(data), list(data.values())
        if all(pd.api.types.is_list_like(cell) for cell in cells):
            return None
    else:
        return None
    return _from_cells(names, cells) or frame_table(pd.DataFrame([cells], columns=names))


def _from_cells(names: list[Any], cells: list[Any]) -> Table | None:
    """Return None if a cell has one of the rarer types, or a time zone."""
    kinds, numbers, columns = [Kind.NUMBER] * len(cells), list(cells), {}
    for i, cell in enumerate(cells):
        if (cell_type := type(cell)) in _FLOATS:
            continue
        if cell_type in _STRINGS and not getattr(cell, "tzinfo", None):
            kinds[i], numbers[i], columns[i] = Kind.TEXT, 0, np.array([to_category(cell)], object)
        elif cell_type in _MISSING:
            numbers[i] = np.nan
        elif cell_type not in _INTEGERS:
            return None
        elif cell_type in _BOOLEANS or abs(int(cell)) >= 2**53:
            columns[i] = np.array([cell])  # As a float it would be another category.
    matrix = np.array([numbers], np.float64)
    return DenseTable(matrix, (1, len(cells)), [str(name) for name in names], kinds, None, columns)
