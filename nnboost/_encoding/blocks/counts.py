"""Count encoding: how common each category is."""

from typing import Self

import numpy as np
from numpy.typing import NDArray

from nnboost._encoding.block import FeatureBlock, TrainingTable
from nnboost._encoding.blocks.codes import Codes
from nnboost._encoding.cells import Cells, TableCells
from nnboost._encoding.screening import IDENTIFIER_CATEGORIES
from nnboost._utils.arrays import Array, Floats, Indices, floats
from nnboost._utils.privacy import MIN_ROWS

_MIN_Z_SCORE = 4.0


class Counts(FeatureBlock):
    """The logarithm of each category's training rows, for the columns where the label follows it.

    Counts below `MIN_ROWS` are not told apart.
    """

    codes: Codes
    #: The entry of `table` for each column's first category. The one before is for an unknown one.
    starts: Indices
    table: Floats

    @classmethod
    def fit(cls, data: TrainingTable) -> list[Self]:
        codes, target, tables = Codes.of(data), data.target, {}
        amounts = np.vstack([target.weight > 0, target.weight, target.weighted.T])
        cells = TableCells(data.table, slice(None))
        for i in np.flatnonzero(codes.n_categories >= IDENTIFIER_CATEGORIES):
            own = codes.take(np.array([i])).read(cells)[:, 0] + 1
            sums = [np.bincount(own, each, codes.n_categories[i] + 1) for each in amounts]
            counts, weights, *totals = data.peers.total(np.array(sums))[:, 1:]
            logs = np.log(np.r_[MIN_ROWS - 2, counts.clip(min=MIN_ROWS - 1)] / MIN_ROWS)
            if data.peers.first(_z_score(logs[1:], weights, np.array(totals))) > _MIN_Z_SCORE:
                tables[i] = logs / 2
        if not tables:
            return []
        codes = codes.take(np.array([*tables]))
        starts = np.cumsum(codes.n_categories + 1) - codes.n_categories
        return [cls(codes.columns, codes, starts, floats(np.concatenate([*tables.values()])))]

    def transform(self, cells: Cells) -> Array:
        return self.table[self.codes.read(cells) + self.starts]

    def is_sound(self) -> bool:
        ends = self.starts + self.codes.n_categories
        return bool((self.starts > 0).all() and (ends <= len(self.table)).all())


def _z_score(
    logs: NDArray[np.float64], weights: NDArray[np.float64], totals: NDArray[np.float64]
) -> float:
    """For the slope of the categories' mean targets on `logs`. Each category is one observation."""
    means = totals / weights.clip(min=1e-9)
    terms = (means - means.mean(1, keepdims=True)) * (logs - logs.mean()) * (weights > 0)
    return float((abs(terms.sum(1)) / np.sqrt(np.square(terms).sum(1) + 1e-12)).max())
