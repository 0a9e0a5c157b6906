"""Categories, with an input for each common level."""

from typing import Self

import numpy as np
from numpy.typing import NDArray

from nnboost._encoding.block import FeatureBlock, FeatureSample, InputBlock, TrainingTable
from nnboost._encoding.blocks.level_means import MIN_LEVELS
from nnboost._encoding.cells import Cells
from nnboost._utils.arrays import Array, Floats, Indices, floats, take_columns

#: The levels that columns with means share out, commonest first. Other columns keep all of theirs.
_MAX_LEVELS = 256
#: A level needs this many rows, and more the further down its column it comes.
_MIN_LEVEL_ROWS, _ROWS_PER_PLACE = 4, 0.25


class Codes(FeatureBlock):
    """Each categorical column's code, or −1."""

    role = "code"

    n_levels: Indices

    @classmethod
    def fit(cls, data: TrainingTable) -> list[Self]:
        layout = data.table.layout
        if not layout.categorical:
            return []
        return [cls(np.array(layout.categorical, np.int64), np.array(layout.n_levels, np.int64))]

    def transform(self, cells: Cells) -> Array:
        return floats(cells.codes(self.columns, self.n_levels))


class OneHot(InputBlock):
    """Inputs that are 1 where their feature equals `code`."""

    code: Floats

    @classmethod
    def fit(cls, sample: FeatureSample) -> tuple[Self, NDArray[np.float64]]:
        sure: list[tuple[int, int, int]] = []
        others: list[tuple[int, int, int]] = []
        n_rows = len(sample.values)
        fewest = min(_MIN_LEVEL_ROWS, n_rows // 20)
        for feature in sample.coded:
            codes, counts = np.unique(sample.values[:, feature], return_counts=True)
            levels = [
                (-counts[i], feature, int(codes[i]))
                for place, i in enumerate(np.argsort(-counts, kind="stable")[:_MAX_LEVELS])
                if max(fewest, place * _ROWS_PER_PLACE) <= counts[i] < n_rows
            ]
            (others if codes[-1] + 1 >= MIN_LEVELS else sure).extend(levels)
        kept = sorted(level[1:] for level in sure + sorted(others)[:_MAX_LEVELS])
        sources, code = np.array(kept, np.int64).reshape(-1, 2).T.copy()
        return cls(sources, floats(code)), np.ones(len(code))

    def transform(self, features: Array) -> Array:
        return floats(take_columns(features, self.sources) == self.code)
