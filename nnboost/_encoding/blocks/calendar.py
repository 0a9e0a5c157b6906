"""A date's place in the day, the week and the year, and in the course of time."""

from dataclasses import replace
from typing import ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from nnboost._data.time_column import YEAR
from nnboost._encoding.block import Positions, Role, TrainingTable
from nnboost._encoding.blocks.scaled import Scaled, is_time
from nnboost._utils.arrays import Array, namespace
from nnboost._utils.privacy import MIN_ROWS

#: In seconds.
DAY, WEEK = 86_400.0, 604_800.0
CYCLES = (DAY, WEEK, YEAR)
#: With fewer turns than these, a cycle is only the time column under another name.
LEAST_TURNS = 0.5


class Calendar(Scaled):
    """How far each date is through each cycle, in UTC."""

    @classmethod
    def fit(cls, data: TrainingTable) -> list[Self]:
        dates = data.sample[:, data.is_date]
        is_read = (
            (_turns(_without_strays(dates)) > LEAST_TURNS) | ~is_time(data)[data.is_date]
        ).ravel()
        blocks = cls._fit_to(data.direct[data.is_date], dates)
        return [replace(each, low=each.low * is_read, high=each.high * is_read) for each in blocks]

    def origins(self) -> Positions:
        return np.tile(self.columns, len(CYCLES))

    @staticmethod
    def _values(numbers: Array) -> Array:
        xp = namespace(numbers)
        return xp.concat([numbers - xp.floor(numbers / each) * each for each in CYCLES], axis=1)


class Trend(Scaled):
    """The time column, without steps or waves, which would tell nothing of later dates.

    In a cycle's first turn it would stand in for the season, so it is held constant, and any drift
    is left to the level. That takes 10% off the error on vic_electricity.
    """

    role: ClassVar[Role] = "plain"

    @classmethod
    def fit(cls, data: TrainingTable) -> list[Self]:
        dates = _without_strays(data.sample[:, is_time(data)])
        is_read = ~((_turns(dates) > LEAST_TURNS) & (_turns(dates) < 1)).any(0)
        blocks = cls._fit_to(data.direct[is_time(data)], dates)
        return [replace(each, low=each.low * is_read, high=each.high * is_read) for each in blocks]


def _without_strays(dates: NDArray[np.float64]) -> NDArray[np.float64]:
    """Held to the range that `MIN_ROWS` rows reach, so that a mistyped year does not widen it."""
    first, last = (np.sort(each, axis=0)[:MIN_ROWS][-1] for each in (dates, -dates))
    return dates.clip(first, -last)


def _turns(dates: NDArray[np.float64]) -> NDArray[np.float64]:
    """Shape (cycles, date columns): how often each cycle comes round in the training rows."""
    return (np.fmax.reduce(dates) - np.fmin.reduce(dates)) / np.array(CYCLES)[:, None]
