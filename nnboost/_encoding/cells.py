"""Some rows of a table, as blocks read them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from nnboost._data.categories import Texts
from nnboost._data.columns import Columns, RowIndex
from nnboost._utils.arrays import Array, namespace, take_columns

#: A table with more numeric columns than this is wide: its rows are never made dense whole.
MAX_DIRECT = 1024
#: Rows that are read from a table at a time.
CHUNK_ROWS = 1 << 12


class Cells(Protocol):
    """Columns are named by their positions among all of the model's."""

    def numbers(self, columns: Array) -> Array:
        """Shape (rows, columns), float64. NaN is missing."""

    def codes(self, columns: Array, n_categories: Array) -> Array:
        """Shape (rows, columns), int64. A category that is missing or past `n_categories` is −1."""

    def vectors(self, column: Array, entries: slice) -> Array:
        """Shape (rows, length), float64. From `column` of a table, or `entries` of a matrix."""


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

    def codes(self, columns: Array, n_categories: Array) -> Array:
        codes = self._codes.take(np.searchsorted(self.table.layout.categorical, columns), axis=1)
        return np.where(codes < n_categories, codes, -1)

    def vectors(self, column: Array, entries: slice) -> Array:
        return self.table.vectors(self.rows, int(column[0]))

    def texts(self, column: int) -> Texts:
        return self.table.texts(self.rows, column)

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

    def codes(self, columns: Array, n_categories: Array) -> Array:
        return as_codes(self.numbers(columns), n_categories)

    def vectors(self, column: Array, entries: slice) -> Array:
        return self.matrix[:, entries]


def as_codes(numbers: Array, n_categories: Array) -> Array:
    """The whole numbers from zero up to `n_categories` as int64, and −1 for all others."""
    xp = namespace(numbers)
    is_known = (numbers >= 0) & (numbers < n_categories) & (numbers == xp.floor(numbers))
    return xp.astype(xp.where(is_known, numbers, -1.0), xp.int64)
