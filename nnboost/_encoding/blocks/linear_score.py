"""The columns of a very wide table that the networks see only through a linear score."""

from collections.abc import Iterator
from typing import Any, Self

import numpy as np
from scipy import sparse

from nnboost._data.columns import Columns
from nnboost._encoding.block import Positions, TrainingTable
from nnboost._encoding.cells import Cells, TableCells
from nnboost._encoding.ridge import RidgeScore
from nnboost._encoding.scaling import centre_and_spread, standardised
from nnboost._utils.arrays import Array, Doubles, chunks, floats, namespace, soft_clip
from nnboost._utils.peers import Peers
from nnboost._utils.privacy import MIN_ROWS

#: A wide table is read in blocks that stay in the processor's cache. Sparse ones go by rows.
_BLOCK_VALUES, _SPARSE_BLOCK_ROWS = 1 << 18, 1 << 14
_SCALE_SAMPLE_VALUES = 1 << 22


class LinearScore(RidgeScore):
    """A ridge regression on scaled and softly clipped numbers."""

    centre: Doubles
    spread: Doubles

    @classmethod
    def fit(cls, data: TrainingTable) -> list[Self]:
        rest = np.setdiff1d(data.table.layout.numeric_positions, data.direct, assume_unique=True)
        if len(rest) == 0:
            return []
        block = cls.unfitted(data.table, rest, data.target.n_components, data.peers)
        return [block] if len(block.columns) else []

    @classmethod
    def unfitted(cls, table: Columns, columns: Positions, width: int, peers: Peers) -> Self:
        """A block that has its scales. It leaves out the empty columns of a sparse table."""
        if any(peers.gather(table.is_sparse)):
            columns, spread = _sparse_scales(table, columns, peers)
            centre = np.zeros(len(columns))
        else:
            stride = 1 + table.n_rows * len(columns) * peers.size // _SCALE_SAMPLE_VALUES
            sample = TableCells(table, np.arange(0, table.n_rows, stride)).numbers(columns)
            centre, spread = centre_and_spread(np.concatenate(peers.gather(sample)))
        return cls(columns, np.zeros((len(columns), width), np.float32), centre, spread)

    def design_blocks(self, table: Columns) -> list[Any]:
        design = [block.astype(np.float32) for _, block in self.design(table, slice(None))]
        return [sparse.vstack(design, "csr")] if sparse.issparse(design[0]) else design

    def transform(self, cells: Cells) -> Array:
        if isinstance(cells, TableCells) and isinstance(cells.rows, slice):
            blocks = self.design(cells.table, cells.rows)
            return floats(np.concatenate([block @ self.coefficients for _, block in blocks]))
        design = self._dense(cells)
        return floats(design @ namespace(design).astype(self.coefficients, design.dtype))

    def design(self, table: Columns, rows: slice) -> Iterator[tuple[slice, Any]]:
        """The scaled columns, block by block, and sparse if they were so in training."""
        is_sparse = table.is_sparse and not self.centre.any()
        size = _SPARSE_BLOCK_ROWS if is_sparse else 1 + _BLOCK_VALUES // max(len(self.columns), 1)
        start, stop, _ = rows.indices(table.n_rows)
        for first in range(start, stop, size):
            part = slice(first, min(first + size, stop))
            if is_sparse:
                block = _sparse_columns(table, part, self.columns)
                block.data = soft_clip(standardised(block.data, 0.0, self.spread[block.indices]))
            yield part, block if is_sparse else self._dense(TableCells(table, part))

    def is_sound(self) -> bool:
        return bool((self.spread > 0).all())

    def _dense(self, cells: Cells) -> Array:
        return soft_clip(standardised(cells.numbers(self.columns), self.centre, self.spread))


def _sparse_columns(table: Columns, rows: slice, columns: Positions) -> sparse.csr_array:
    layout: Any = table.layout
    return table.sparse_numbers(rows)[:, layout.numeric_positions.searchsorted(columns)]


def _sparse_scales(table: Columns, columns: Positions, peers: Peers) -> tuple[Positions, Array]:
    """The columns that have entries, and the geometric mean of those, so that zeros stay zeros."""
    sums = np.zeros((2, len(columns)))
    for rows in chunks(table.n_rows, _SPARSE_BLOCK_ROWS):
        block = _sparse_columns(table, rows, columns)
        counts = np.isfinite(block.data) & (block.data != 0)
        sums[0] += np.bincount(block.indices[counts], np.log(abs(block.data[counts])), len(columns))
        sums[1] += np.bincount(block.indices[counts], minlength=len(columns))
    logs, n_entries = peers.total(sums)
    is_used = n_entries > 0
    means = (logs[is_used] / n_entries[is_used]).clip(-690, 690)
    # The mean of a few entries would give them away, so only its order of magnitude is kept.
    return columns[is_used], np.exp(np.where(n_entries[is_used] < MIN_ROWS, means.round(), means))
