"""Rows held as their differences from one baseline row."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array, vstack

from nnboost._data.columns import Columns, Layout, RowIndex
from nnboost._data.labels import Texts, as_texts, decoded

#: Cells that are made dense at a time.
BLOCK_CELLS = 2**22


@dataclass(frozen=True)
class PatchedRows:
    """A `Columns` in which every cell is the baseline's unless a patch replaces it."""

    layout: Layout
    #: (all columns,). Categories are codes, and NaN is missing for them too.
    baseline: NDArray[np.float64]
    #: (rows, all columns). Every stored entry is a patch, zeros and NaN included.
    patches: csr_array
    is_sparse: bool
    #: If given, a text or a vector is not a code but the number of the row here that holds it.
    source: Columns | None = None
    is_mapped = False

    @classmethod
    def read(cls, columns: Columns, baseline: NDArray[np.float64]) -> Self:
        """Hold a table's rows. The baseline of a text or a vector is an empty cell."""
        layout, baseline = columns.layout, baseline.copy()
        baseline[[*layout.text, *layout.vectors]] = np.nan
        numeric, categorical = _positions(layout)
        block_rows = max(BLOCK_CELLS // (len(baseline) + sum(layout.vectors.values())), 1)
        blocks = [csr_array((0, len(baseline)))]
        for start in range(0, columns.n_rows, block_rows):
            rows = slice(start, min(start + block_rows, columns.n_rows))
            cells = np.empty((rows.stop - start, len(baseline)))
            cells[:, numeric] = columns.numbers(rows)
            cells[:, categorical] = codes_as_floats(columns.codes(rows))
            own = np.arange(start, rows.stop)
            for i in layout.text:
                cells[:, i] = np.where(columns.texts(rows, i)[0] < 0, np.nan, own)
            for i in layout.vectors:
                cells[:, i] = np.where(np.isnan(columns.vectors(rows, i)).all(axis=1), np.nan, own)
            where = np.nonzero(differs(cells, baseline))
            blocks.append(csr_array((cells[where], where), shape=cells.shape))
        return cls(layout, baseline, vstack(blocks, format="csr"), columns.is_sparse, columns)

    @property
    def n_rows(self) -> int:
        return self.patches.shape[0]

    def row_of_patch(self) -> NDArray[np.int64]:
        return np.repeat(np.arange(self.n_rows), np.diff(self.patches.indptr))

    def numbers(
        self, rows: RowIndex, which: NDArray[np.int64] | None = None
    ) -> NDArray[np.float64]:
        numeric, _ = _positions(self.layout)
        return self._cells(rows, numeric if which is None else numeric[which])

    def sparse_numbers(self, rows: RowIndex) -> csr_array:
        numeric, _ = _positions(self.layout)
        is_zero = self.baseline[numeric] == 0
        filled, empty = np.flatnonzero(~is_zero), np.flatnonzero(is_zero)
        first = csr_array(self._cells(rows, numeric[filled])).tocoo()
        second = self.patches[rows][:, numeric[empty]].tocoo()
        where = np.r_[first.row, second.row], np.r_[filled[first.col], empty[second.col]]
        values = np.r_[first.data, second.data]
        return csr_array((values, where), shape=(first.shape[0], len(numeric)))

    def codes(self, rows: RowIndex) -> NDArray[np.int64]:
        _, categorical = _positions(self.layout)
        codes = np.nan_to_num(self._cells(rows, categorical), nan=-1).astype(np.int64)
        codes[:, categorical.searchsorted(list(self.layout.vectors))] = -1
        if self.source is not None:
            for i in categorical.searchsorted(self.layout.text):
                held, index = _held(codes[:, i])
                codes[:, i] = np.append(self.source.codes(held)[:, i], -1)[index]
        return codes

    def texts(self, rows: RowIndex, column: int) -> Texts:
        cells = self._cells(rows, np.array([column]))[:, 0]
        if self.source is None:
            return as_texts(*decoded(cells, self.layout.vocabularies[column]))
        held, index = _held(cells)
        places, strings = self.source.texts(held, column)
        return np.append(places, -1)[index], strings

    def vectors(self, rows: RowIndex, column: int) -> NDArray[np.float64]:
        held, index = _held(self._cells(rows, np.array([column]))[:, 0])
        block = np.full((len(held) + 1, self.layout.vectors[column]), np.nan)
        if self.source is not None:
            block[:-1] = self.source.vectors(held, column)
        return block[index]

    def _cells(self, rows: RowIndex, positions: NDArray[np.int64]) -> NDArray[np.float64]:
        patches = self.patches[rows][:, positions].tocoo()
        cells = np.tile(self.baseline[positions], (patches.shape[0], 1))
        cells[patches.row, patches.col] = patches.data
        return cells


def differs(cells: NDArray[np.float64], baseline: NDArray[np.float64]) -> NDArray[np.bool_]:
    return (cells != baseline) & ~(np.isnan(cells) & np.isnan(baseline))


def codes_as_floats(codes: NDArray[np.int64]) -> NDArray[np.float64]:
    return np.where(codes < 0, np.nan, codes)


def _held(cells: NDArray[Any]) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Return the distinct rows of the source that cells name, and each cell's index, or −1."""
    held = np.unique(cells[cells >= 0])
    return held.astype(np.int64), np.where(cells >= 0, held.searchsorted(cells), -1)


def _positions(layout: Layout) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    return np.array(layout.numeric, np.int64), np.array(layout.categorical, np.int64)
