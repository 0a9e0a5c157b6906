"""Numbers as they are, apart from their origin and unit."""

from typing import ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from nnboost._data.time_column import time_place
from nnboost._encoding.block import (
    FeatureBlock,
    FeatureSample,
    InputBlock,
    Positions,
    Role,
    TrainingTable,
)
from nnboost._encoding.cells import Cells
from nnboost._encoding.scaling import centre_and_spread, standardised
from nnboost._utils.arrays import Array, Doubles, floats, soft_clip, take_columns


class Scaled(FeatureBlock):
    """Numeric columns, centred in float64, scaled, and held to their range in training."""

    role: ClassVar[Role] = "number"

    centre: Doubles
    spread: Doubles
    low: Doubles
    high: Doubles

    @classmethod
    def fit(cls, data: TrainingTable) -> list[Self]:
        is_read = ~is_time(data)
        return cls._fit_to(data.direct[is_read], data.sample[:, is_read])

    @classmethod
    def _fit_to(cls, columns: Positions, sample: NDArray[np.float64]) -> list[Self]:
        if len(columns) == 0:
            return []
        values = cls._values(sample)
        centre, spread = centre_and_spread(values)
        scaled = standardised(values, centre, spread)
        return [cls(columns, centre, spread, scaled.min(0), scaled.max(0))]

    def transform(self, cells: Cells) -> Array:
        values = self._values(cells.numbers(self.columns))
        return floats(standardised(values, self.centre, self.spread, self.low, self.high))

    def is_sound(self) -> bool:
        return bool((self.spread > 0).all())

    @staticmethod
    def _values(numbers: Array) -> Array:
        return numbers


def is_time(data: TrainingTable) -> NDArray[np.bool_]:
    """Which of the direct columns, if any, is the time column."""
    found = np.zeros(len(data.direct), bool)
    if (place := time_place(data.sample[:, data.is_date])) is not None:
        found[np.flatnonzero(data.is_date)[place]] = True
    return found


class Smooth(InputBlock):
    """Features that are passed on, softly clipped."""

    @classmethod
    def fit(cls, sample: FeatureSample) -> tuple[Self, NDArray[np.float64]]:
        free = np.flatnonzero(sample.is_free)
        plain = sample.plain[np.ptp(sample.values[:, sample.plain], axis=0) > 0]
        gain = np.r_[sample.emphasis[free] * sample.style.smooth_gain, np.ones(len(plain))]
        return cls(np.r_[free, plain]), gain

    def transform(self, features: Array) -> Array:
        return soft_clip(take_columns(features, self.sources))
