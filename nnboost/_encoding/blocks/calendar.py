"""A date's place in the day, the week and the year."""

from typing import Self

import numpy as np

from nnboost._encoding.block import Positions, TrainingTable
from nnboost._encoding.blocks.scaled import Scaled
from nnboost._utils.arrays import Array, namespace

#: In seconds.
PERIODS = (86_400.0, 604_800.0, 31_556_952.0)


class Calendar(Scaled):
    """How far each date is through each period, in UTC."""

    @classmethod
    def fit(cls, data: TrainingTable) -> Self | None:
        layout = data.table.layout
        dates = np.setdiff1d([layout.numeric[i] for i in layout.dates], data.constrained)
        is_date = np.isin(data.direct, dates)
        return cls._fit_to(data.direct[is_date], data.sample[:, is_date])

    def origins(self) -> Positions:
        return np.tile(self.columns, len(PERIODS))

    @staticmethod
    def _values(numbers: Array) -> Array:
        xp = namespace(numbers)
        return xp.concat([numbers - xp.floor(numbers / each) * each for each in PERIODS], axis=1)
