"""Ratios, differences and products of two numbers, which networks are slow to form."""

from typing import Self

import numpy as np

from nnboost._encoding.block import FeatureBlock, Positions, TrainingTable
from nnboost._encoding.cells import Cells
from nnboost._encoding.cross_search import OPERATIONS, crossed
from nnboost._encoding.scaling import centre_and_spread, standardised
from nnboost._utils.arrays import Array, Doubles, floats
from nnboost._utils.privacy import MIN_ROWS


class Crosses(FeatureBlock):
    """One operation on pairs of numbers, scaled and held to its range in training.

    `columns` has the pairs one after the other. A result that is undefined counts as the median.
    """

    role = "number"

    operation: str
    centre: Doubles
    spread: Doubles
    low: Doubles
    high: Doubles

    @classmethod
    def fit(cls, data: TrainingTable) -> list[Self]:
        blocks = []
        for operation in OPERATIONS:
            pairs = [each[1:] for each in data.findings.crosses if each.operation == operation]
            if len(columns := np.array(pairs, np.int64).ravel()):
                numbers = data.sample[:, data.direct.searchsorted(columns)]
                values = crossed(operation, numbers[:, ::2], numbers[:, 1::2])
                centre, spread = centre_and_spread(values)
                scaled = np.sort(standardised(values, centre, spread), axis=0)
                low, high = scaled[:MIN_ROWS].mean(0), scaled[-MIN_ROWS:].mean(0)
                blocks.append(cls(columns, operation, centre, spread, low, high))
        return blocks

    def transform(self, cells: Cells) -> Array:
        values = crossed(self.operation, *map(cells.numbers, self.pairs))
        return floats(standardised(values, self.centre, self.spread, self.low, self.high))

    @property
    def pairs(self) -> tuple[Positions, Positions]:
        return self.columns[::2], self.columns[1::2]

    def origins(self) -> Positions:
        return np.full(len(self.centre), -1)

    def is_sound(self) -> bool:
        return self.operation in OPERATIONS and bool((self.spread > 0).all())
