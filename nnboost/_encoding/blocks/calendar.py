"""A date's place in the day, the week and the year."""

from dataclasses import replace
from typing import ClassVar, Self

import numpy as np

from nnboost._encoding.block import Positions, Role, TrainingTable
from nnboost._encoding.blocks.scaled import Scaled
from nnboost._utils.arrays import Array, namespace

#: In seconds.
PERIODS = (86_400.0, 604_800.0, 31_556_952.0)
_LEAST_TURNS = 0.5


class Calendar(Scaled):
    """How far each date is through each period, in UTC."""

    @classmethod
    def fit(cls, data: TrainingTable) -> list[Self]:
        sample = data.sample[:, data.is_date]
        blocks = cls._fit_to(data.direct[data.is_date], sample)
        if not (blocks and data.looks_ahead):
            return blocks
        # A period that will not come round for a long time is only the date under another name.
        span = np.fmax.reduce(sample) - np.fmin.reduce(sample)
        repeats = (span > _LEAST_TURNS * np.array(PERIODS)[:, None]).ravel()
        return [replace(each, low=each.low * repeats, high=each.high * repeats) for each in blocks]

    def origins(self) -> Positions:
        return np.tile(self.columns, len(PERIODS))

    @staticmethod
    def _values(numbers: Array) -> Array:
        xp = namespace(numbers)
        return xp.concat([numbers - xp.floor(numbers / each) * each for each in PERIODS], axis=1)


class Trend(Scaled):
    """Dates, for a model that looks ahead. Steps and waves would tell nothing of the future."""

    role: ClassVar[Role] = "plain"

    @classmethod
    def fit(cls, data: TrainingTable) -> list[Self]:
        is_read = data.is_date & data.looks_ahead
        return cls._fit_to(data.direct[is_read], data.sample[:, is_read])
