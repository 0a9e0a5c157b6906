"""Tables: one interface to every kind of data. They refer to it, and read it in blocks."""

import copy
import mmap
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

from nnboost._data.columns import RowIndex
from nnboost._data.conventions import Conventions
from nnboost._data.labels import Label, decoded, to_labels
from nnboost._data.notation import AS_LABELS, Typing
from nnboost.errors import NNBoostError

MOST_COLUMNS = 1 << 24

Positions = NDArray[np.int64]
#: Each row's index into the labels, or −1, and the labels that occur.
Levels = tuple[NDArray[np.int64], list[Label]]


class Kind(StrEnum):
    """The type of a column's values."""

    NUMBER = "numbers"
    DATE = "dates"
    TEXT = "text"
    CATEGORY = "categories"
    ORDERED = "ordered categories"
    VECTOR = "vectors"


#: Kinds whose type lists the categories, and kinds that hold labels at all.
TYPED = (Kind.CATEGORY, Kind.ORDERED)
LABELLED = (*TYPED, Kind.TEXT)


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
    """Rows whose columns can be read as numbers or as labels."""

    n_rows: int
    kinds: list[Kind]
    names: list[str] | None = None
    #: Whether a sparse block is the natural way to read it.
    is_sparse = False
    is_mapped = False
    #: LibSVM does not say how many columns it has: those past its last are zero.
    is_open_ended = False
    conventions = Conventions()

    @property
    def n_columns(self) -> int:
        return len(self.kinds)

    @abstractmethod
    def numbers(self, rows: RowIndex, positions: Positions) -> NDArray[np.float64]:
        """A new array of shape (rows, positions). Dates are seconds since 1970."""

    def sparse_numbers(self, rows: RowIndex, positions: Positions) -> sparse.csr_array:
        return sparse.csr_array(self.numbers(rows, positions))

    def levels(self, rows: RowIndex, position: int) -> Levels:
        """One column read as labels."""
        return levels_of(self.numbers(rows, np.array([position]))[:, 0])

    def declared(self, position: int) -> list[Label]:
        """The categories that the column's type lists, in their order, used or not."""
        raise NotImplementedError

    def vectors(self, rows: RowIndex, position: int) -> NDArray[np.float64]:
        """A column of vectors as a new array of shape (rows, length). A missing one is all NaN."""
        raise NotImplementedError

    def has_values(self, position: int) -> bool:
        """Whether any cell of a column is not missing."""
        is_vector = self.kinds[position] is Kind.VECTOR
        return is_vector or any(self.levels(rows, position)[1] for rows in self.blocks(1 << 12))

    @property
    def whole(self) -> "Table":
        """The table from which these rows were selected, or else this one."""
        return self

    def with_absent_as_missing(self) -> "Table":
        """The table as XGBoost reads it. Only a sparse one has absent entries."""
        return self

    def count(self, rows: RowIndex) -> int:
        return len(range(self.n_rows)[rows]) if isinstance(rows, slice) else len(rows)

    def blocks(self, n_rows: int = 1 << 20) -> Iterator[slice]:
        return (slice(start, start + n_rows) for start in range(0, self.n_rows, n_rows))


@dataclass(frozen=True)
class DatasetContents:
    """A table, what is known of its columns, and its rows' labels, weights and other fields."""

    table: Table
    fields: dict[str, Any] = field(default_factory=dict)
    names: list[str] | None = None
    #: Positions of the categorical columns, or None to go by the columns' types.
    categorical: frozenset[int] | None = None
    #: Positions of the text columns, or None to go by their cells.
    text: frozenset[int] | None = None

    @property
    def table_names(self) -> list[str] | None:
        return self.table.names

    def typings(self) -> dict[int, Typing]:
        """How a later file's cells are to be read, in each column for which that is decided."""
        kinds = self.table.kinds
        written: dict[int, Typing] = {
            i: ("dates" if kinds[i] is Kind.DATE else "numbers", notation)
            for i, notation in self.table.conventions.notations.items()
        }
        return written | {i: AS_LABELS for i, kind in enumerate(kinds) if kind in LABELLED}

    def categorical_positions(self, kinds: list[Kind] | None = None) -> list[int]:
        """List the columns that are declared to be categorical, by LightGBM's rule."""
        if self.categorical is not None:
            return sorted(self.categorical)
        found = other_than_numbers(kinds or self.table.kinds)
        return [i for i, kind in found.items() if kind is Kind.CATEGORY]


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


def levels_of(values: Any) -> Levels:
    codes, distinct = pd.factorize(values)
    return codes, to_labels(distinct)


def _is_mapped(values: Any) -> bool:
    while isinstance(values, np.ndarray):
        values = values.base
    return isinstance(values, mmap.mmap)


class Matrix(Table):
    """A dense or sparse matrix of numbers, some of whose columns may be codes or dates.

    The cells of a column of vectors are in `vectors`, and its place in the matrix is not read.
    """

    def __init__(
        self,
        values: Any,
        names: list[str] | None = None,
        kinds: list[Kind] | None = None,
        labels: Mapping[int, list[Label]] | None = None,
        absent_is_missing: bool = False,
        vectors: Mapping[int, NDArray[np.float64]] | None = None,
    ) -> None:
        if values.shape[1] > MOST_COLUMNS:
            raise NNBoostError(
                f"The data has {values.shape[1]:,} columns, and the limit is {MOST_COLUMNS:,}"
            )
        self._is_csr = not isinstance(values, np.ndarray) and sparse.issparse(values)
        if self._is_csr:
            values = sparse.csr_array(values)
            if not values.has_canonical_format:
                values = values.copy()
                values.sum_duplicates()
        self._values = values
        self._labels, self._vectors = labels or {}, vectors or {}
        self._absent_is_missing = absent_is_missing
        self.is_sparse = self._is_csr and not absent_is_missing
        self.is_mapped = _is_mapped(values)
        self.n_rows = values.shape[0]
        self.names = names
        self.kinds = kinds or [Kind.NUMBER] * values.shape[1]

    def numbers(self, rows: RowIndex, positions: Positions) -> NDArray[np.float64]:
        if self._is_csr:
            block = self._stored(rows, positions)
            if not self._absent_is_missing:
                return block.toarray()
            entries = block.tocoo()
            dense = np.full(block.shape, np.nan)
            dense[entries.row, entries.col] = entries.data
            return dense
        if self._is_every(positions):
            block = self._values[rows]
        elif isinstance(rows, slice):
            block = self._values[rows][:, positions]
        else:
            block = self._values[np.ix_(rows, positions)]
        if isinstance(block, np.ma.MaskedArray):
            block = np.ma.filled(block.astype(np.float64), np.nan)
        return np.array(block, np.float64, order="C")

    def sparse_numbers(self, rows: RowIndex, positions: Positions) -> sparse.csr_array:
        if not self.is_sparse:
            return super().sparse_numbers(rows, positions)
        block = self._stored(rows, positions)
        block.eliminate_zeros()
        block.sort_indices()
        return block

    def levels(self, rows: RowIndex, position: int) -> Levels:
        if position not in self._labels:
            if self._is_csr or self._values.dtype.kind not in "iu" or np.ma.isMA(self._values):
                return super().levels(rows, position)
            return levels_of(np.asarray(self._values[rows, position]))  # long ids stay exact
        return decoded(self.numbers(rows, np.array([position]))[:, 0], self._labels[position])

    def vectors(self, rows: RowIndex, position: int) -> NDArray[np.float64]:
        return np.array(self._vectors[position][rows], np.float64)

    def declared(self, position: int) -> list[Label]:
        return self._labels[position]

    def with_absent_as_missing(self) -> Table:
        if not self.is_sparse:
            return self
        table = copy.copy(self)
        table._absent_is_missing, table.is_sparse = True, False
        return table

    def _stored(self, rows: RowIndex, positions: Positions) -> sparse.csr_array:
        block = self._values[rows]
        return (block if self._is_every(positions) else block[:, positions]).astype(np.float64)

    def _is_every(self, positions: Positions) -> bool:
        return len(positions) == len(self.kinds) and (
            positions is every_position(len(positions))
            or bool((positions[1:] > positions[:-1]).all())
        )


class Batches(Table):
    """Sequences or matrices, one below the other, read a slice at a time."""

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
        self.n_rows = int(self._starts[-1])
        self.kinds = [Kind.NUMBER] * max(widths, default=0)

    def numbers(self, rows: RowIndex, positions: Positions) -> NDArray[np.float64]:
        wanted = np.arange(*rows.indices(self.n_rows)) if isinstance(rows, slice) else rows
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


class Subset(Table):
    """Some rows of another table."""

    def __init__(self, whole: Table, rows: NDArray[np.int64]) -> None:
        self._whole, self._rows = whole, rows
        self.n_rows = len(rows)
        self.kinds, self.names = whole.kinds, whole.names
        self.is_sparse, self.is_open_ended = whole.is_sparse, whole.is_open_ended
        self.is_mapped, self.conventions = whole.is_mapped, whole.conventions

    @property
    def whole(self) -> Table:
        return self._whole.whole

    def numbers(self, rows: RowIndex, positions: Positions) -> NDArray[np.float64]:
        return self._whole.numbers(self._rows[rows], positions)

    def sparse_numbers(self, rows: RowIndex, positions: Positions) -> sparse.csr_array:
        return self._whole.sparse_numbers(self._rows[rows], positions)

    def levels(self, rows: RowIndex, position: int) -> Levels:
        return self._whole.levels(self._rows[rows], position)

    def declared(self, position: int) -> list[Label]:
        return self._whole.declared(position)

    def vectors(self, rows: RowIndex, position: int) -> NDArray[np.float64]:
        return self._whole.vectors(self._rows[rows], position)

    def with_absent_as_missing(self) -> Table:
        return Subset(self._whole.with_absent_as_missing(), self._rows)


class SideBySide(Table):
    """The columns of two tables with the same rows."""

    def __init__(self, left: Table, right: Table, names: list[str] | None) -> None:
        self._left, self._right = left, right
        self.n_rows, self.kinds, self.names = left.n_rows, left.kinds + right.kinds, names
        self.is_sparse = left.is_sparse or right.is_sparse
        shifted = {left.n_columns + i: bins for i, bins in right.conventions.bins.items()}
        written = {left.n_columns + i: each for i, each in right.conventions.notations.items()}
        bins, notations = left.conventions.bins | shifted, left.conventions.notations | written
        self.conventions = replace(left.conventions, bins=bins, notations=notations)

    def numbers(self, rows: RowIndex, positions: Positions) -> NDArray[np.float64]:
        left, right, order = self._split(positions)
        sides = [self._left.numbers(rows, left), self._right.numbers(rows, right)]
        return np.hstack(sides).take(order, axis=1)

    def sparse_numbers(self, rows: RowIndex, positions: Positions) -> sparse.csr_array:
        left, right, order = self._split(positions)
        sides = [self._left.sparse_numbers(rows, left), self._right.sparse_numbers(rows, right)]
        return sparse.hstack(sides, format="csr")[:, order].sorted_indices()

    def levels(self, rows: RowIndex, position: int) -> Levels:
        past = position - self._left.n_columns
        return self._left.levels(rows, position) if past < 0 else self._right.levels(rows, past)

    def declared(self, position: int) -> list[Label]:
        past = position - self._left.n_columns
        return self._left.declared(position) if past < 0 else self._right.declared(past)

    def vectors(self, rows: RowIndex, position: int) -> NDArray[np.float64]:
        past = position - self._left.n_columns
        return self._left.vectors(rows, position) if past < 0 else self._right.vectors(rows, past)

    def _split(self, positions: Positions) -> tuple[Positions, Positions, Positions]:
        """The positions within each side, and the order that puts them back together."""
        is_right = positions >= self._left.n_columns
        order = np.argsort(np.argsort(is_right, kind="stable"))
        return positions[~is_right], positions[is_right] - self._left.n_columns, order
