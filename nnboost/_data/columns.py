"""A table as the methods see it: numbers and category codes, read a block of rows at a time."""

from typing import Protocol

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from nnboost._data.categories import Texts
from nnboost._data.layout import Layout

RowIndex = slice | NDArray[np.int64]


class Columns(Protocol):
    """A user's table under a schema. Nothing is copied until rows are asked for."""

    @property
    def layout(self) -> Layout: ...

    @property
    def n_rows(self) -> int: ...

    @property
    def is_sparse(self) -> bool: ...

    @property
    def is_mapped(self) -> bool:
        """Whether the numbers are in a memory map, of which no copy is to be kept."""

    def numbers(
        self, rows: RowIndex, which: NDArray[np.int64] | None = None
    ) -> NDArray[np.float64]:
        """Shape (rows, numeric columns), or only those in `which`. NaN is missing; ±inf stays."""

    def sparse_numbers(self, rows: RowIndex) -> csr_array:
        """The same values as `numbers`, with the zeros left out."""

    def codes(self, rows: RowIndex) -> NDArray[np.int64]:
        """Shape (rows, categorical columns). A missing, rare or unseen category is −1."""

    def texts(self, rows: RowIndex, column: int) -> Texts:
        """The cells of a column of text or categories, be they in its vocabulary or not."""

    def vectors(self, rows: RowIndex, column: int) -> NDArray[np.float64]:
        """Shape (rows, length), with NaN for a missing cell. `column` is in `layout.vectors`."""
