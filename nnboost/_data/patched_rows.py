"""Rows held as their differences from one baseline row."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array, vstack

from nnboost._data.columns import Columns, Layout, RowIndex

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
    is_mapped = False

    @classmethod
    def read(cls, columns: Columns, baseline: NDArray[np.float64]) -> Self:
        numeric, categorical = _positions(columns.layout)
        block_rows = max(BLOCK_CELLS // len(baseline), 1)
        blocks = [csr_array((0, len(baseline)))]
        for start in range(0, columns.n_rows, block_rows):
            rows = slice(start, min(start + block_rows, columns.n_rows))
            cells = np.empty((rows.stop - start, len(baseline)))
            cells[:, numeric] = columns.numbers(rows)
            cells[:, categorical] = codes_as_floats(columns.codes(rows))
            where = np.nonzero(differs(cells, baseline))
            blocks.append(csr_array((cells[where], where), shape=cells.shape))
        return cls(columns.layout, baseline, vstack(blocks, format="csr"), columns.is_sparse)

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
        return np.nan_to_num(self._cells(rows, categorical), nan=-1).astype(np.int64)

    def _cells(self, rows: RowIndex, positions: NDArray[np.int64]) -> NDArray[np.float64]:
        patches = self.patches[rows][:, positions].tocoo()
        cells = np.tile(self.baseline[positions], (patches.shape[0], 1))
        cells[patches.row, patches.col] = patches.data
        return cells


def differs(cells: NDArray[np.float64], baseline: NDArray[np.float64]) -> NDArray[np.bool_]:
    return (cells != baseline) & ~(np.isnan(cells) & np.isnan(baseline))


def codes_as_floats(codes: NDArray[np.int64]) -> NDArray[np.float64]:
    return np.where(codes < 0, np.nan, codes)


def _positions(layout: Layout) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    return np.array(layout.numeric, np.int64), np.array(layout.categorical, np.int64)
