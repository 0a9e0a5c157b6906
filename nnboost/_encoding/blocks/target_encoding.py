"""Target encoding: what each category says about the label."""

from dataclasses import replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from nnboost._data.columns import Columns
from nnboost._encoding.block import Positions, SupervisedBlock, TrainingTable
from nnboost._encoding.cells import Cells, TableCells
from nnboost._encoding.ridge import GAIN
from nnboost._encoding.target import N_INNER_FOLDS, EncodingTarget
from nnboost._utils.arrays import Array, Floats, Indices
from nnboost._utils.peers import Peers

#: A category's mean is drawn towards the overall one as if by this many rows.
PRIOR_ROWS = 20.0
#: A column with fewer categories than this is served by its one-hot inputs alone.
MIN_CATEGORIES = 4


class TargetEncoding(SupervisedBlock):
    """Each category's smoothed mean target, Σ wᵢ targetᵢ / (Σ wᵢ + PRIOR_ROWS) over its rows.

    There is one for each holdout, made without it.
    """

    n_categories: Indices
    #: The row of `table` for each column's first category. The row before is for a missing one.
    starts: Indices
    #: (categories of all the columns, holdouts × components)
    table: Floats

    @classmethod
    def fit(cls, data: TrainingTable) -> list[Self]:
        layout, target = data.table.layout, data.target
        n_categories = np.array(layout.n_categories, np.int64)
        is_read = n_categories >= MIN_CATEGORIES
        if not is_read.any():
            return []
        table = np.zeros((0, len(target.is_held) * target.n_components), np.float32)
        columns, sizes = np.array(layout.categorical)[is_read], n_categories[is_read]
        return [cls(columns, sizes, np.cumsum(sizes + 1) - sizes, table)]

    def cross_fit(
        self, table: Columns, target: EncodingTarget, peers: Peers
    ) -> tuple[Self, NDArray[np.float32]]:
        codes = TableCells(table, slice(None)).codes(self.columns, self.n_categories)
        amounts = np.column_stack([target.weighted, target.weight])
        shape = (len(target.is_held), target.n_components)
        features, tables = np.empty((*codes.shape, *shape), np.float32), []
        for i, (category, size) in enumerate(zip(codes.T + 1, self.n_categories + 1, strict=True)):
            cell, n_cells = category * N_INNER_FOLDS + target.folds, size * N_INNER_FOLDS
            tables.append(np.empty((size, *shape), np.float32))
            for member, is_held in enumerate(target.is_held):
                sums = [np.bincount(cell, each * ~is_held, n_cells) for each in amounts.T]
                by_cell = peers.total(np.stack(sums, 1))
                by_category = by_cell.reshape(size, N_INNER_FOLDS, -1).sum(1)
                tables[i][:, member] = _smoothed_mean(by_category)
                others = by_category[category] - by_cell[cell] * ~is_held[:, None]
                features[:, i, member] = _smoothed_mean(others)
        fitted = replace(self, table=np.concatenate(tables).reshape(-1, np.prod(shape)))
        return fitted, features.reshape(len(codes), -1)

    def transform(self, cells: Cells) -> Array:
        means = self.table[cells.codes(self.columns, self.n_categories) + self.starts]
        return means.reshape(-1, means.shape[1] * means.shape[2])

    def origins(self) -> Positions:
        return self.columns.repeat(self.table.shape[1])

    def owners(self, group_size: int) -> Positions:
        return np.tile(
            np.arange(group_size).repeat(self.table.shape[1] // group_size), len(self.starts)
        )

    def is_sound(self) -> bool:
        return bool(
            (self.starts > 0).all() and (self.starts + self.n_categories <= len(self.table)).all()
        )


def _smoothed_mean(sums: NDArray[np.float64]) -> NDArray[np.float64]:
    return GAIN * sums[:, :-1] / (sums[:, -1:] + PRIOR_ROWS)
