"""Whether a number is missing."""

from typing import Self

import numpy as np

from nnboost._encoding.block import FeatureBlock, TrainingTable
from nnboost._encoding.cells import Cells
from nnboost._utils.arrays import Array, floats, namespace


class MissingFlags(FeatureBlock):
    """A flag for each numeric column that had both gaps and values in training."""

    @classmethod
    def fit(cls, data: TrainingTable) -> list[Self]:
        is_missing = np.isnan(data.sample)
        columns = data.direct[is_missing.any(0) & ~is_missing.all(0)]
        return [cls(columns)] if len(columns) else []

    def transform(self, cells: Cells) -> Array:
        numbers = cells.numbers(self.columns)
        return floats(namespace(numbers).isnan(numbers))
