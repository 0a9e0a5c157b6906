"""Augmented rows for distillation. Each takes its cells from two similar real rows."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from scipy.sparse import csr_array
from torch import Tensor

from nnboost._data.categories import Texts
from nnboost._data.columns import Columns, RowIndex
from nnboost._data.layout import Layout

Positions = NDArray[np.int64]

#: Rows are split into pools of this size, and each is mixed with some of the nearest in its pool.
_POOL_ROWS, _N_NEIGHBOURS = 2048, 64


@dataclass(frozen=True, eq=False)
class MixedRows:
    """A `Columns` whose row i has cells of the table's rows `first[i]` and `second[i]`."""

    table: Columns
    first: Positions
    second: Positions
    #: A row's bit c, counted modulo 64, is set where its column c comes from the second.
    bits: NDArray[np.uint64]
    is_mapped = False

    @classmethod
    def unmixed(cls, table: Columns, rows: Positions) -> Self:
        return cls(table, rows, rows, np.zeros(len(rows), np.uint64))

    @classmethod
    def of(
        cls, table: Columns, first: Positions, second: Positions, rng: np.random.Generator
    ) -> Self:
        return cls(table, first, second, rng.integers(1 << 64, size=len(first), dtype=np.uint64))

    @property
    def layout(self) -> Layout:
        return self.table.layout

    @property
    def n_rows(self) -> int:
        return len(self.first)

    @property
    def is_sparse(self) -> bool:
        return self.table.is_sparse

    def numbers(self, rows: RowIndex, which: Positions | None = None) -> NDArray[np.float64]:
        columns = self.layout.numeric_positions[slice(None) if which is None else which]
        first, second = (
            self.table.numbers(each[rows], which) for each in (self.first, self.second)
        )
        bits = self.bits[rows, None]
        cells = np.where(_is_set(bits, columns), second, first)
        if self.is_sparse:
            return cells
        # Measurements also slide, by up to half the way between the two. Counts and dates do not.
        with np.errstate(all="ignore"):
            slide = ((bits >> 32) * (columns + 1.0) / (1 << 16) % 1 - 0.5) * (second - first)
            return cells + np.where(np.isfinite(slide) & (cells % 1 > 0), slide, 0)

    def sparse_numbers(self, rows: RowIndex) -> csr_array:
        columns, parts = self.layout.numeric_positions, []
        for parents, bits in ((self.first, ~self.bits), (self.second, self.bits)):
            part = self.table.sparse_numbers(parents[rows]).tocoo()
            part.data = np.where(_is_set(bits[rows][part.row], columns[part.col]), part.data, 0)
            parts.append(part)
        return csr_array(parts[0] + parts[1])

    def codes(self, rows: RowIndex) -> Positions:
        first, second = (self.table.codes(each[rows]) for each in (self.first, self.second))
        return np.where(_is_set(self.bits[rows, None], self.layout.categorical), second, first)

    def texts(self, rows: RowIndex, column: int) -> Texts:
        return self.table.texts(self._parents(rows, column), column)

    def vectors(self, rows: RowIndex, column: int) -> NDArray[np.float64]:
        return self.table.vectors(self._parents(rows, column), column)

    def _parents(self, rows: RowIndex, column: int) -> Positions:
        return np.where(_is_set(self.bits[rows], column), self.second[rows], self.first[rows])


def neighbours(
    inputs: Callable[[Positions], Tensor], n_rows: int, rng: np.random.Generator
) -> Positions:
    """Shape (rows, neighbours): for each row, some that are near it in `inputs`, nearest first."""
    found = np.empty((n_rows, min(_N_NEIGHBOURS, n_rows)), np.int64)
    for pool in np.array_split(rng.permutation(n_rows), -(-n_rows // _POOL_ROWS)):
        points = inputs(pool)
        distances = torch.addmm(points.square().sum(1), points, points.T, alpha=-2)
        nearest = distances.fill_diagonal_(torch.inf).topk(found.shape[1], largest=False).indices
        found[pool] = pool[nearest.numpy()]
    return found


def _is_set(bits: NDArray[np.uint64], columns: ArrayLike) -> NDArray[np.bool_]:
    return (bits >> np.asarray(columns, np.uint64) % 64 & 1).astype(bool)
