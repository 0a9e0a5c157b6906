"""A table as the methods see it: numbers and category codes, read a block of rows at a time."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from nnboost._data.labels import Label, Texts, Vocabulary

RowIndex = slice | NDArray[np.int64]


class Layout(Protocol):
    """Which of a model's columns are numbers and which are categories."""

    @property
    def numeric(self) -> Sequence[int]:
        """Positions of the numeric columns among all columns."""

    @property
    def numeric_positions(self) -> NDArray[np.int64]:
        """The same, as an array."""

    @property
    def categorical(self) -> tuple[int, ...]:
        """Positions of the categorical columns among all columns."""

    @property
    def n_levels(self) -> tuple[int, ...]:
        """Size of each categorical column's vocabulary."""

    @property
    def dates(self) -> tuple[int, ...]:
        """Positions, among the numeric columns, of those that hold seconds since 1970."""

    @property
    def text(self) -> tuple[int, ...]:
        """Positions, among all columns, of the text columns. Each is categorical too."""

    @property
    def vectors(self) -> dict[int, int]:
        """Each vector column's length, by position. It is categorical too, with no levels."""

    @property
    def vocabularies(self) -> dict[int, list[Label]]:
        """The labels of each column that has any, by position. A label's code is its place."""

    @property
    def lookups(self) -> dict[int, Vocabulary]:
        """The same labels, ready to be looked up."""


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
        """Shape (rows, categorical columns). A missing or unseen level is −1."""

    def texts(self, rows: RowIndex, column: int) -> Texts:
        """A text column's cells, seen in training or not. `column` is one of `layout.text`."""

    def vectors(self, rows: RowIndex, column: int) -> NDArray[np.float64]:
        """Shape (rows, length), with NaN for a missing cell. `column` is in `layout.vectors`."""
