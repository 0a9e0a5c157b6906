"""Rows held as their differences from one baseline row."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array, vstack

from nnboost._data.categories import Texts, as_texts
from nnboost._data.columns import Columns, RowIndex
from nnboost._data.layout import Layout
from nnboost._data.tables import Positions
from nnboost._utils.arrays import chunks

Floats = NDArray[np.float64]

#: Cells that are made dense at a time.
BLOCK_CELLS = 2**22


class _CellRows(ABC):
    """What `Columns` asks of rows that give all their cells as floats."""

    layout: Layout
    contents: Mapping[int, NDArray[Any]]
    is_mapped = False

    @abstractmethod
    def cells(self, positions: Positions, rows: RowIndex) -> Floats: ...

    def numbers(self, rows: RowIndex, which: Positions | None = None) -> Floats:
        numeric, _ = _positions(self.layout)
        return self.cells(numeric if which is None else numeric[which], rows)

    def codes(self, rows: RowIndex) -> Positions:
        layout, (_, categorical) = self.layout, _positions(self.layout)
        codes = floats_as_codes(self.cells(categorical, rows))
        codes[:, categorical.searchsorted(list(layout.vectors))] = -1
        for column in layout.text:
            index, strings = self.texts(rows, column)
            codes[:, categorical.searchsorted(column)] = layout.lookups[column].codes(
                [*strings], index
            )
        return codes

    def texts(self, rows: RowIndex, column: int) -> Texts:
        index, strings = self._used(rows, column)
        return as_texts(index, strings.tolist())

    def vectors(self, rows: RowIndex, column: int) -> Floats:
        index, vectors = self._used(rows, column)
        return np.vstack([vectors, np.full(vectors.shape[1], np.nan)])[index]

    def _used(self, rows: RowIndex, column: int) -> tuple[Positions, NDArray[Any]]:
        """Each row's index into the contents that occur, or −1, and those contents."""
        cells = floats_as_codes(self.cells(np.array([column]), rows)[:, 0])
        used = np.unique(cells[cells >= 0])
        return np.where(cells < 0, -1, used.searchsorted(cells)), self.contents[column][used]


@dataclass(frozen=True)
class PatchedRows(_CellRows):
    """A `Columns` in which every cell is the baseline's unless a patch replaces it."""

    layout: Layout
    #: (all columns,). Categories are codes, and NaN is missing for them too.
    baseline: Floats
    #: (rows, all columns). Every stored entry is a patch, zeros and NaN included.
    patches: csr_array
    is_sparse: bool
    #: The strings of each text column, and the vectors of each vector column. A cell of such a
    #: column is a position here, since no code stands for what training did not see.
    contents: Mapping[int, NDArray[Any]] = field(default_factory=dict)

    @classmethod
    def of_baseline(cls, layout: Layout, baseline: Floats) -> Self:
        """The baseline alone, as one row. Its texts and vectors must be missing."""
        contents: dict[int, NDArray[Any]] = {i: np.empty(0, object) for i in layout.text}
        contents |= {i: np.empty((0, length)) for i, length in layout.vectors.items()}
        return cls(layout, baseline, csr_array((1, len(baseline))), False, contents)

    def read(self, columns: Columns, rows: Positions) -> Self:
        """A table's rows over this baseline. Their cells can be mixed with those here."""
        numeric, categorical = _positions(self.layout)
        contents, positions = dict(self.contents), {}
        for i, known in self.contents.items():
            index, new = _contents(columns, rows, i)
            contents[i] = np.concatenate([known, new])
            positions[i] = codes_as_floats(index) + len(known)
        blocks = [csr_array((0, len(self.baseline)))]
        for part in chunks(len(rows), max(BLOCK_CELLS // len(self.baseline), 1)):
            cells = np.empty((len(rows[part]), len(self.baseline)))
            cells[:, numeric] = columns.numbers(rows[part])
            cells[:, categorical] = codes_as_floats(columns.codes(rows[part]))
            for i, each in positions.items():
                cells[:, i] = each[part]
            blocks.append(self.with_cells(cells).patches)
        patches = vstack(blocks, format="csr")
        return replace(self, patches=patches, is_sparse=columns.is_sparse, contents=contents)

    def with_cells(self, cells: Floats, positions: Positions | None = None) -> Self:
        """Other rows, given as their cells in all columns or in those at `positions`."""
        positions = np.arange(len(self.baseline)) if positions is None else positions
        row, column = np.nonzero(differs(cells, self.baseline[positions]))
        parts = cells[row, column], positions[column], row.searchsorted(np.arange(len(cells) + 1))
        return replace(self, patches=csr_array(parts, shape=(len(cells), len(self.baseline))))

    def take(self, rows: RowIndex) -> Self:
        return replace(self, patches=self.patches[rows])

    @property
    def n_rows(self) -> int:
        return self.patches.shape[0]

    def row_of_patch(self) -> Positions:
        return np.repeat(np.arange(self.n_rows), np.diff(self.patches.indptr))

    def cells(self, positions: Positions | None = None, rows: RowIndex = slice(None)) -> Floats:
        positions = np.arange(len(self.baseline)) if positions is None else positions
        patches = self.patches[rows][:, positions].tocoo()
        cells = np.tile(self.baseline[positions], (patches.shape[0], 1))
        cells[patches.row, patches.col] = patches.data
        return cells

    def sparse_numbers(self, rows: RowIndex) -> csr_array:
        numeric, _ = _positions(self.layout)
        is_zero = self.baseline[numeric] == 0
        filled, empty = np.flatnonzero(~is_zero), np.flatnonzero(is_zero)
        first = csr_array(self.cells(numeric[filled], rows)).tocoo()
        second = self.patches[rows][:, numeric[empty]].tocoo()
        where = np.r_[first.row, second.row], np.r_[filled[first.col], empty[second.col]]
        values = np.r_[first.data, second.data]
        return csr_array((values, where), shape=(first.shape[0], len(numeric)))

    def dense(self, cells: Floats) -> "DenseRows":
        """Like `with_cells`, for rows that are only to be scored."""
        return DenseRows(self.layout, cells, self.contents)


@dataclass(frozen=True)
class DenseRows(_CellRows):
    """A `Columns` that holds every cell, and so is several times quicker to make and to read."""

    layout: Layout
    matrix: Floats
    contents: Mapping[int, NDArray[Any]]
    is_sparse = False

    @property
    def n_rows(self) -> int:
        return len(self.matrix)

    def cells(self, positions: Positions, rows: RowIndex) -> Floats:
        return self.matrix[rows].take(positions, axis=1)

    def take(self, rows: RowIndex) -> Self:
        return type(self)(self.layout, self.matrix[rows], self.contents)

    def sparse_numbers(self, rows: RowIndex) -> csr_array:
        return csr_array(self.numbers(rows))


def differs(cells: Floats, baseline: Floats) -> NDArray[np.bool_]:
    return (cells != baseline) & ~(np.isnan(cells) & np.isnan(baseline))


def codes_as_floats(codes: Positions) -> Floats:
    return np.where(codes < 0, np.nan, codes)


def floats_as_codes(cells: Floats) -> Positions:
    return np.nan_to_num(cells, nan=-1).astype(np.int64)


def lacks_vector(columns: Columns, rows: RowIndex, column: int) -> NDArray[np.bool_]:
    return np.asarray(np.isnan(columns.vectors(rows, column)).all(axis=1))


def _contents(columns: Columns, rows: Positions, column: int) -> tuple[Positions, NDArray[Any]]:
    """Each row's index into a column's strings or vectors, or −1, and those."""
    if column in columns.layout.text:
        index, strings = columns.texts(rows, column)
        return index, np.array(strings, object)
    index = np.where(lacks_vector(columns, rows, column), -1, np.arange(len(rows)))
    return index, columns.vectors(rows, column)


def _positions(layout: Layout) -> tuple[Positions, Positions]:
    return layout.numeric_positions, np.array(layout.categorical, np.int64)
