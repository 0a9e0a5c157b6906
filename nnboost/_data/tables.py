"""Dense, sparse and streamed tables. They refer to the user's data, and read it in blocks."""

import copy
import mmap
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import replace
from enum import StrEnum
from functools import lru_cache
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

from nnboost._data.categories import Category, decoded, to_categories
from nnboost._data.column_arrays import Factorized, factorize, to_numbers, to_vectors
from nnboost._data.conventions import Conventions
from nnboost._data.notation import Typing
from nnboost.errors import NNBoostError

MOST_COLUMNS = 1 << 24

Positions = NDArray[np.int64]
RowIndex = slice | NDArray[np.int64]


class Kind(StrEnum):
    """The type of a column's values."""

    NUMBER = "numbers"
    DATE = "dates"
    TEXT = "text"
    CATEGORY = "categories"
    ORDERED = "ordered categories"
    VECTOR = "vectors"


#: Kinds whose type lists the categories, and kinds that hold categories at all.
TYPED = (Kind.CATEGORY, Kind.ORDERED)
CATEGORICAL = (*TYPED, Kind.TEXT)


class Sequence(ABC):
    """A source of rows that a `Dataset` reads in batches, for data that does not fit in memory.

    Subclass it, and define `__len__` and `__getitem__`. A `Dataset` takes one Sequence, or a list
    of them whose rows follow each other.

    Attributes:
        batch_size: The most rows that are asked for at once.

    Example:
        >>> import numpy as np, nnboost
        >>> class Powers(nnboost.Sequence):
        ...     def __len__(self):
        ...         return 1000
        ...
        ...     def __getitem__(self, idx):
        ...         return np.power.outer(np.arange(1000.0)[idx], [1, 2])
        >>> nnboost.Dataset(Powers()).construct()
        <Dataset: 1,000 rows, 2 columns>
    """

    batch_size = 4096

    @abstractmethod
    def __getitem__(self, idx: int | slice | list[int]) -> NDArray[Any]:
        """Read rows.

        Args:
            idx: A row's number, a slice of rows or a list of numbers. nnboost only passes slices.

        Returns:
            Numbers of shape (columns,) for one row, and otherwise of shape (rows, columns).
        """

    @abstractmethod
    def __len__(self) -> int:
        """Count the rows.

        Returns:
            The number of rows.
        """


class Table(ABC):
    """Rows whose columns can be read as numbers, categories or vectors.

    The subclasses differ only in how they store a matrix of shape (rows, columns). A column that
    does not fit in a matrix, such as one of strings, is an array in `columns`.

    Args:
        values: The matrix.
        shape: Its shape.
        names: The columns' own names, if they have any.
        kinds: Each column's kind. By default they are all numbers.
        categories: For each column of the matrix that holds codes, the categories they stand for.
        columns: Arrays by position, which are read in place of those columns of the matrix.
    """

    #: Whether a sparse block is the natural way to read it.
    is_sparse = False
    is_mapped = False
    #: LibSVM does not say how many columns it has: those past its last are zero.
    is_open_ended = False
    conventions = Conventions()

    def __init__(
        self,
        values: Any,
        shape: tuple[int, int],
        names: list[str] | None = None,
        kinds: list[Kind] | None = None,
        categories: Mapping[int, list[Category]] | None = None,
        columns: Mapping[int, Any] | None = None,
    ) -> None:
        if shape[1] > MOST_COLUMNS:
            raise NNBoostError(
                f"The data has {shape[1]:,} columns, and the limit is {MOST_COLUMNS:,}"
            )
        self._values, self._categories, self._columns = values, categories or {}, columns or {}
        self.n_rows = self._n_stored_rows = shape[0]
        self.names, self.kinds = names, kinds or [Kind.NUMBER] * shape[1]
        self._selection: NDArray[np.int64] | None = None
        #: What `parse_column` has made of whole columns. Selections of rows share it.
        self.parsed: dict[tuple[int, Typing], tuple[NDArray[np.int64], NDArray[np.float64]]] = {}

    @abstractmethod
    def _block(self, rows: RowIndex, positions: Positions) -> NDArray[np.float64]:
        """A new array with these cells of the matrix."""

    @property
    def n_columns(self) -> int:
        return len(self.kinds)

    def numbers(self, rows: RowIndex, positions: Positions) -> NDArray[np.float64]:
        """A new array of shape (rows, positions). Dates are seconds since 1970."""
        rows = self.rows_of_whole(rows)
        wanted = positions.tolist() if self._columns else []
        if self._values is not None and self._columns.keys().isdisjoint(wanted):
            return self._block(rows, positions)
        apart = [i for i, position in enumerate(wanted) if position in self._columns]
        if len(apart) < len(wanted):
            block = self._block(rows, positions)
        else:
            block = np.empty((_count(rows, self._n_stored_rows), len(wanted)))
        for i in apart:
            values, is_date = self._columns[wanted[i]][rows], self.kinds[wanted[i]] is Kind.DATE
            block[:, i] = self._converted(wanted[i], to_numbers, values, is_date)
        return block

    def sparse_numbers(self, rows: RowIndex, positions: Positions) -> sparse.csr_array:
        return sparse.csr_array(self.numbers(rows, positions))

    def factorize(self, rows: RowIndex, position: int) -> Factorized:
        """One column as each row's index into its distinct values, and those values."""
        values = self._column(self.rows_of_whole(rows), position)
        if position in self._categories:
            return decoded(values, self._categories[position])
        return self._converted(position, factorize, values)

    def declared(self, position: int) -> list[Category]:
        """The categories that the column's type lists, in their order, used or not."""
        if position in self._categories:
            return self._categories[position]
        return to_categories(self._columns[position].categories)

    def vectors(self, rows: RowIndex, position: int) -> NDArray[np.float64]:
        """A column of vectors as a new array of shape (rows, length). A missing one is all NaN."""
        column = self._columns[position]
        return self._converted(position, to_vectors, column, self.rows_of_whole(rows))

    def time_zone(self, position: int) -> str:
        """The zone of a column of dates, or "" if they have none."""
        notation = self.conventions.notations.get(position)
        return notation.zone if notation else ""

    def holds_floats(self, position: int) -> bool:
        return (
            position not in self._categories and self._column(slice(0), position).dtype.kind == "f"
        )

    def has_values(self, position: int) -> bool:
        """Whether any cell of a column is not missing."""
        is_vector = self.kinds[position] is Kind.VECTOR
        return is_vector or any(self.factorize(rows, position)[1] for rows in self.blocks(1 << 12))

    def take(self, rows: NDArray[np.int64]) -> Self:
        """Select rows, without copying them."""
        part = copy.copy(self)
        part._selection, part.n_rows = np.asarray(self.rows_of_whole(rows)), len(rows)
        return part

    @property
    def whole(self) -> Self:
        """The table from which these rows were selected, or else this one."""
        if self._selection is None:
            return self
        whole = copy.copy(self)
        whole._selection, whole.n_rows = None, self._n_stored_rows
        return whole

    def rows_of_whole(self, rows: RowIndex) -> RowIndex:
        return rows if self._selection is None else self._selection[rows]

    def with_absent_as_missing(self) -> Self:
        """The table as XGBoost reads it. Only a sparse one has absent entries."""
        if not self.is_sparse:
            return self
        table = copy.copy(self)
        table.is_sparse = False
        return table

    def widened(self, n_columns: int) -> "Table":
        """The table with columns of zeros appended, if it has fewer than this."""
        if n_columns <= self.n_columns:
            return self
        zeros = sparse.csr_array((self.n_rows, n_columns - self.n_columns))
        return join(self, matrix_table(zeros), None)

    def count(self, rows: RowIndex) -> int:
        return _count(rows, self.n_rows)

    def blocks(self, n_rows: int = 1 << 20) -> Iterator[slice]:
        return (slice(start, start + n_rows) for start in range(0, self.n_rows, n_rows))

    def state(self) -> dict[str, Any]:
        """What a pickle holds: arrays and plain values, which name no class of nnboost."""
        return {
            "values": self._values,
            "n_rows": self._n_stored_rows,
            "names": self.names,
            "kinds": [kind.value for kind in self.kinds],
            "categories": self._categories,
            "columns": self._columns,
            "selection": self._selection,
            "is_sparse": self.is_sparse,
            "is_open_ended": self.is_open_ended,
            "conventions": self.conventions.state(),
        }

    @staticmethod
    def from_state(state: dict[str, Any]) -> "Table":
        values, kinds = state["values"], [Kind(kind) for kind in state["kinds"]]
        parts = state["names"], kinds, state["categories"], state["columns"]
        if isinstance(values, list):
            table: Table = StreamedTable(values)
        else:
            stored_as = SparseTable if sparse.issparse(values) else DenseTable
            table = stored_as(values, (state["n_rows"], len(kinds)), *parts)
        table.is_sparse, table.is_open_ended = state["is_sparse"], state["is_open_ended"]
        table.conventions = Conventions.from_state(state["conventions"])
        return table if state["selection"] is None else table.take(state["selection"])

    def _column(self, rows: RowIndex, position: int) -> Any:
        """A column in its own type, in which long ids are exact."""
        if position in self._columns:
            return self._columns[position][rows]
        if not _holds_integers(self._values):
            return self._block(rows, np.array([position]))[:, 0]
        values = self._values[rows, position]
        if position in self._categories or not np.ma.isMA(values):
            return np.asarray(values)
        return pd.arrays.IntegerArray(values.data, np.ma.getmaskarray(values))

    def _converted(self, position: int, convert: Any, *arguments: Any) -> Any:
        try:
            return convert(*arguments)
        except TypeError as error:
            name = self.names[position] if self.names else position
            raise NNBoostError(f"Column {name!r} cannot be read: {error}") from error

    def _is_every(self, positions: Positions) -> bool:
        return len(positions) == len(self.kinds) and (
            positions is every_position(len(positions))
            or bool((positions[1:] > positions[:-1]).all())
        )


class DenseTable(Table):
    """A numpy array or a frame. There is no matrix if every column is an array of its own."""

    @property
    def is_mapped(self) -> bool:  # type: ignore[override]
        values = self._values
        while isinstance(values, np.ndarray):
            values = values.base
        return isinstance(values, mmap.mmap)

    def _block(self, rows: RowIndex, positions: Positions) -> NDArray[np.float64]:
        if self._is_every(positions):
            block = self._values[rows]
        elif isinstance(rows, slice):
            block = self._values[rows][:, positions]
        else:
            block = self._values[np.ix_(rows, positions)]
        if isinstance(block, np.ma.MaskedArray):
            block = np.ma.filled(block.astype(np.float64), np.nan)
        return np.array(block, np.float64, order="C")


class SparseTable(Table):
    """A CSR matrix. Its absent entries are zero if `is_sparse`, and otherwise missing."""

    is_sparse = True

    def sparse_numbers(self, rows: RowIndex, positions: Positions) -> sparse.csr_array:
        if not self.is_sparse:
            return super().sparse_numbers(rows, positions)
        block = self._entries(self.rows_of_whole(rows), positions)
        block.eliminate_zeros()
        block.sort_indices()
        return block

    def _block(self, rows: RowIndex, positions: Positions) -> NDArray[np.float64]:
        block = self._entries(rows, positions)
        if self.is_sparse:
            return block.toarray()
        entries, dense = block.tocoo(), np.full(block.shape, np.nan)
        dense[entries.row, entries.col] = entries.data
        return dense

    def _entries(self, rows: RowIndex, positions: Positions) -> sparse.csr_array:
        block = self._values[rows]
        return (block if self._is_every(positions) else block[:, positions]).astype(np.float64)


class StreamedTable(Table):
    """Sequences or matrices, one below the other, read a batch at a time."""

    def __init__(self, parts: list[Any]) -> None:
        self._batches = [
            (part, start, min(start + size, len(part)))
            for part in parts
            for size in [int(getattr(part, "batch_size", None) or Sequence.batch_size)]
            for start in range(0, len(part), size)
        ]
        self._starts = np.cumsum([0, *(stop - start for _, start, stop in self._batches)])
        widths = {np.shape(part[0:1])[-1] for part in parts if len(part)}
        if len(widths) > 1:
            raise NNBoostError(f"The parts of the data differ in their columns: {sorted(widths)}")
        super().__init__(parts, (int(self._starts[-1]), max(widths, default=0)))

    def _block(self, rows: RowIndex, positions: Positions) -> NDArray[np.float64]:
        wanted = np.arange(*rows.indices(self._n_stored_rows)) if isinstance(rows, slice) else rows
        block = np.empty((len(wanted), len(positions)))
        batch_of_row = self._starts.searchsorted(wanted, "right") - 1
        for batch, here in pd.Series(wanted).groupby(batch_of_row).indices.items():
            part, start, _ = self._batches[batch]
            inside = wanted[here] - self._starts[batch] + start
            first, stop = int(inside.min()), int(inside.max()) + 1
            values = np.asarray(part[first:stop])
            if values.shape != (stop - first, self.n_columns) or values.dtype.kind not in "biuf":
                raise NNBoostError(
                    f"Rows {first} to {stop - 1} of a Sequence should be numbers of shape "
                    f"{(stop - first, self.n_columns)}, not {values.dtype} of shape {values.shape}"
                )
            block[here] = values[np.ix_(inside - first, positions)]
        return block


def matrix_table(
    values: Any,
    names: list[str] | None = None,
    kinds: list[Kind] | None = None,
    categories: Mapping[int, list[Category]] | None = None,
    vectors: Mapping[int, NDArray[np.float64]] | None = None,
) -> Table:
    """Wrap a dense or sparse matrix. The arguments are those of `Table`."""
    if isinstance(values, np.ndarray) or not sparse.issparse(values):
        return DenseTable(values, values.shape, names, kinds, categories, vectors)
    values = sparse.csr_array(values)
    if not values.has_canonical_format:
        values = values.copy()
        values.sum_duplicates()
    return SparseTable(values, values.shape, names, kinds, categories, vectors)


def join(left: Table, right: Table, names: list[str] | None) -> Table:
    """Copy the columns of two tables with the same rows into one."""
    every, is_sparse = slice(None), left.is_sparse or right.is_sparse
    matrices, columns, start = [], {}, left.n_columns
    for side, first in ((left, 0), (right, start)):
        for i in range(side.n_columns) if _holds_integers(side._values) else side._columns:
            columns[first + i] = side._column(side.rows_of_whole(every), i)
        # Only numbers go into the matrix. Other columns get a column of zeros as a placeholder.
        odd = [i for i in side._columns if side.kinds[i] not in (Kind.NUMBER, Kind.DATE)]
        kept = np.delete(every_position(side.n_columns), odd)
        if side.is_sparse and not odd:
            matrices.append(side.sparse_numbers(every, kept))
        else:
            matrices.append(np.zeros((side.n_rows, side.n_columns)))
            matrices[-1][:, kept] = side.numbers(every, kept)

    def both(ours: Mapping[int, Any], theirs: Mapping[int, Any]) -> dict[int, Any]:
        return {**ours, **{start + i: each for i, each in theirs.items()}}

    categories = both(left._categories, right._categories)
    bins = both(left.conventions.bins, right.conventions.bins)
    notations = both(left.conventions.notations, right.conventions.notations)
    values = sparse.hstack([*map(sparse.csr_array, matrices)]) if is_sparse else np.hstack(matrices)
    table = matrix_table(values, names, left.kinds + right.kinds, categories, columns)
    table.conventions = replace(left.conventions, bins=bins, notations=notations)
    return table


def other_than_numbers(kinds: list[Kind]) -> dict[int, Kind]:
    """The kinds that are not `NUMBER`, by position. This is quick for a wide table with none."""
    if kinds.count(Kind.NUMBER) == len(kinds):
        return {}
    return {i: kind for i, kind in enumerate(kinds) if kind is not Kind.NUMBER}


@lru_cache(maxsize=16)
def every_position(n_columns: int) -> Positions:
    """All positions in order. It is one array, so that `is` shows when no column must be picked."""
    positions = np.arange(n_columns)
    positions.flags.writeable = False
    return positions


def _count(rows: RowIndex, n_rows: int) -> int:
    return len(range(n_rows)[rows]) if isinstance(rows, slice) else len(rows)


def _holds_integers(matrix: Any) -> bool:
    return isinstance(matrix, np.ndarray) and matrix.dtype.kind in "iu"
