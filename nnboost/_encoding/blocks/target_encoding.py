"""Target encoding: what each category says about the label."""

from dataclasses import replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from nnboost._data.columns import Columns
from nnboost._encoding.block import Positions, SupervisedBlock, TrainingTable
from nnboost._encoding.blocks.codes import Codes
from nnboost._encoding.cells import Cells, TableCells
from nnboost._encoding.ridge import GAIN
from nnboost._encoding.target import N_INNER_FOLDS, EncodingTarget
from nnboost._utils.arrays import Array, Floats, Indices, floats
from nnboost._utils.peers import Peers

#: A category's mean is drawn towards the overall one as if by so many rows, at least and at most.
_PRIOR_ROWS = (1.0, 20.0)
#: A column with fewer categories than this is served by its one-hot inputs alone.
MIN_CATEGORIES = 4


class TargetEncoding(SupervisedBlock):
    """Each category's smoothed mean target, Σ wᵢ targetᵢ / (Σ wᵢ + k) over its rows.

    k is the ratio of the variance within categories to that between them (empirical Bayes).
    There is one for each holdout, made without it.
    """

    codes: Codes
    #: The row of `table` for each column's first category. The row before is for a missing one.
    starts: Indices
    #: (categories of all the columns, holdouts × components)
    table: Floats

    @classmethod
    def fit(cls, data: TrainingTable) -> list[Self]:
        codes, target = Codes.of(data), data.target
        codes = codes.take(np.flatnonzero(codes.n_categories >= MIN_CATEGORIES))
        if len(codes.columns) == 0:
            return []
        table = np.zeros((0, len(target.is_held) * target.n_components), np.float32)
        starts = np.cumsum(codes.n_categories + 1) - codes.n_categories
        return [cls(codes.columns, codes, starts, table)]

    def cross_fit(
        self, table: Columns, target: EncodingTarget, peers: Peers
    ) -> tuple[Self, NDArray[np.float32]]:
        codes, sizes = self.codes.read(TableCells(table, slice(None))), self.codes.n_categories
        amounts = np.column_stack([target.weighted, target.weight])
        shape = (len(target.is_held), target.n_components)
        features, tables = np.empty((*codes.shape, *shape), np.float32), []
        squares = np.square(target.weighted).sum(1) / target.weight.clip(1e-300)
        seen = peers.total(~target.is_held @ np.c_[squares, target.weight])
        variances = seen[:, 0] / seen[:, 1].clip(1e-9)
        for i, (category, size) in enumerate(zip(codes.T + 1, sizes + 1, strict=True)):
            cell, n_cells = category * N_INNER_FOLDS + target.folds, size * N_INNER_FOLDS
            tables.append(np.empty((size, *shape), np.float32))
            for member, is_held in enumerate(target.is_held):
                sums = [np.bincount(cell, each * ~is_held, n_cells) for each in amounts.T]
                by_cell = peers.total(np.stack(sums, 1))
                by_category = by_cell.reshape(size, N_INNER_FOLDS, -1).sum(1)
                prior = _prior_rows(by_category, variances[member])
                tables[i][:, member] = _smoothed_mean(by_category, prior)
                others = by_category.repeat(N_INNER_FOLDS, 0) - by_cell
                means = np.vstack([floats(_smoothed_mean(others, prior)), tables[i][:, member]])
                features[:, i, member] = means.take(np.where(is_held, n_cells + category, cell), 0)
        fitted = replace(self, table=np.concatenate(tables).reshape(-1, np.prod(shape)))
        return fitted, features.reshape(len(codes), -1)

    def transform(self, cells: Cells) -> Array:
        means = self.table[self.codes.read(cells) + self.starts]
        return means.reshape(-1, means.shape[1] * means.shape[2])

    def origins(self) -> Positions:
        return self.columns.repeat(self.table.shape[1])

    def owners(self, group_size: int) -> Positions:
        return np.tile(
            np.arange(group_size).repeat(self.table.shape[1] // group_size), len(self.starts)
        )

    def is_sound(self) -> bool:
        ends = self.starts + self.codes.n_categories
        return bool((self.starts > 0).all() and (ends <= len(self.table)).all())


def _prior_rows(sums: NDArray[np.float64], variance: float) -> float:
    """By a one-way analysis of variance. `sums` has each category's targets, then its weight."""
    totals, weights = sums[sums[:, -1] > 0, :-1], sums[sums[:, -1] > 0, -1]
    if (spare := weights.sum() - len(weights)) < len(weights) or spare == 0:
        return _PRIOR_ROWS[1]
    within = (variance * weights.sum() - np.square(totals).sum(1) @ (1 / weights)) / spare
    return float(np.clip(within / max(variance - within, 1e-9), *_PRIOR_ROWS))


def _smoothed_mean(sums: NDArray[np.float64], prior_rows: float) -> NDArray[np.float64]:
    return GAIN * sums[:, :-1] / (sums[:, -1:] + prior_rows)
