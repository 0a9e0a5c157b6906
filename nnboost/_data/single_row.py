"""One row as a table. A frame's machinery would cost a server more than the model does."""

import datetime
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from nnboost._data.columns import RowIndex
from nnboost._data.frames import Frame, column_array
from nnboost._data.labels import to_label
from nnboost._data.tables import Kind, Levels, Positions, Table

_GAPS = (type(None), type(pd.NA), type(pd.NaT))
_NUMBERS = (bool, int, float, *(np.dtype(code).type for code in "?bBhHiIlLqQefd"))
# A date goes by its label, which is in ISO 8601.
_LABELS = (str, np.str_, bytes, pd.Timestamp, datetime.datetime, datetime.date)
_KINDS = dict.fromkeys(_GAPS + _NUMBERS, Kind.NUMBER) | dict.fromkeys(_LABELS, Kind.TEXT)


def as_single_row(data: Any) -> Table | None:
    """Wrap a Series, a frame of one row or a mapping of names to cells. Others give None."""
    if isinstance(data, pd.DataFrame):
        if len(data) != 1:
            return None
        cells = [column_array(data, i)[0] for i in range(data.shape[1])]
        return _Row.of(data.columns.tolist(), cells) or Frame(data)
    if isinstance(data, pd.Series):
        names, cells = data.index.tolist(), data.tolist()
    elif isinstance(data, Mapping) and not hasattr(data, "shape"):  # as a sparse matrix has
        names, cells = list(data), list(data.values())
        if all(pd.api.types.is_list_like(cell) for cell in cells):
            return None
    else:
        return None
    return _Row.of(names, cells) or Frame(pd.DataFrame([cells], columns=names))


class _Row(Table):
    n_rows = 1

    def __init__(self, names: list[str], kinds: list[Kind], cells: list[Any]) -> None:
        self.names, self.kinds, self._cells = names, kinds, cells

    @classmethod
    def of(cls, names: list[Any], cells: list[Any]) -> "_Row | None":
        """Return None if a cell has one of the rarer types."""
        try:
            kinds = [_KINDS[type(cell)] for cell in cells]
        except KeyError:
            return None
        cells = [np.nan if type(cell) in _GAPS else cell for cell in cells]
        return cls([str(name) for name in names], kinds, cells)

    def numbers(self, rows: RowIndex, positions: Positions) -> NDArray[np.float64]:
        return np.array([[self._cells[i] for i in positions.tolist()]], np.float64)[rows]

    def levels(self, rows: RowIndex, position: int) -> Levels:
        if (cell := self._cells[position]) != cell:
            return np.array([-1])[rows], []
        return np.array([0])[rows], [to_label(cell)]
