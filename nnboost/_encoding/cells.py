"""Some rows of a table, as blocks read them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from nnboost._data.columns import Columns, RowIndex
from nnboost._utils.arrays import Array, namespace, take_columns

#: A table with more numeric columns than this is wide: its rows are never made dense whole.
MAX_DIRECT = 1024


class Cells(Protocol):
    """Columns are named by their positions among all of the model's."""

    def numbers(self, columns: Array) -> Array:
        """Shape (rows, columns), float64. NaN is missing."""

    def codes(self, columns: Array, n_levels: Array) -> Array:
        """Shape (rows, columns), int64. A level that is missing or past `n_levels` is −1."""


@dataclass(frozen=True, eq=False)
class TableCells:
    """Rows of a user's table. Each cell is converted once, however many blocks read it."""

    table: Columns
    rows: RowIndex

    def numbers(self, columns: Array) -> Array:
        layout: Any = self.table.layout
        which = layout.numeric_positions.searchsorted(columns)
        if len(layout.numeric) > MAX_DIRECT:
            return self.table.numbers(self.rows, which)
        return self._numbers.take(which, axis=1)

    def codes(self, columns: Array, n_levels: Array) -> Array:
        codes = self._codes.take(np.searchsorted(self.table.layout.categorical, columns), axis=1)
        return np.where(codes < n_levels, codes, -1)

    @cached_property
    def _numbers(self) -> Array:
        return self.table.numbers(self.rows)

    @cached_property
    def _codes(self) -> Array:
        return self.table.codes(self.rows)


@dataclass(frozen=True, eq=False)
class MatrixCells:
    """A float64 matrix of all columns, with categories as codes: what exported models take."""

    matrix: Array

    def numbers(self, columns: Array) -> Array:
        return take_columns(self.matrix, columns)

    def codes(self, columns: Array, n_levels: Array) -> Array:
        xp, codes = namespace(self.matrix), self.numbers(columns)
        is_known = (codes >= 0) & (codes < n_levels) & (codes == xp.floor(codes))
        return xp.astype(xp.where(is_known, codes, -1.0), xp.int64)
