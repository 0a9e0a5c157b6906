"""Categories, with an input for each common level."""

from typing import Self

import numpy as np
from numpy.typing import NDArray

from nnboost._encoding.block import FeatureBlock, FeatureSample, InputBlock, TrainingTable
from nnboost._encoding.cells import Cells
from nnboost._utils.arrays import Array, Floats, Indices, floats, take_columns

_MAX_LEVELS_PER_COLUMN, _MAX_LEVELS, _MIN_LEVEL_ROWS = 48, 256, 4


class Codes(FeatureBlock):
    """Each categorical column's code, or −1."""

    role = "code"

    n_levels: Indices

    @classmethod
    def fit(cls, data: TrainingTable) -> Self | None:
        layout = data.table.layout
        if not layout.categorical:
            return None
        return cls(np.array(layout.categorical, np.int64), np.array(layout.n_levels, np.int64))

    def transform(self, cells: Cells) -> Array:
        return floats(cells.codes(self.columns, self.n_levels))


class OneHot(InputBlock):
    """Inputs that are 1 where their feature equals `code`."""

    code: Floats

    @classmethod
    def fit(cls, sample: FeatureSample) -> tuple[Self, NDArray[np.float64]]:
        found, n_rows = [], len(sample.values)
        for feature in sample.coded:
            codes, counts = np.unique(sample.values[:, feature], return_counts=True)
            found += [
                (-counts[i], feature, int(codes[i]))
                for i in np.argsort(-counts, kind="stable")[:_MAX_LEVELS_PER_COLUMN]
                if min(_MIN_LEVEL_ROWS, n_rows // 20) <= counts[i] < n_rows
            ]
        kept = sorted(level[1:] for level in sorted(found)[:_MAX_LEVELS])
        sources, code = np.array(kept, np.int64).reshape(-1, 2).T.copy()
        return cls(sources, floats(code)), np.ones(len(code))

    def transform(self, features: Array) -> Array:
        return floats(take_columns(features, self.sources) == self.code)
