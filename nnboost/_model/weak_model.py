"""What a learner returns."""

from abc import ABC, abstractmethod
from functools import cached_property

import numpy as np

from nnboost._utils.arrays import Array
from nnboost._utils.records import Record


class WeakModel(Record, ABC):
    """The arrays that one round fitted for one member, and the function that they stand for.

    Saving, attributions and the exports need nothing else of a learner.
    """

    @abstractmethod
    def __call__(self, inputs: Array) -> Array:
        """Map float32 (rows, inputs) to (rows, outputs), through the array API."""

    def features(self, inputs: Array) -> Array:
        """What it makes of the inputs, of shape (rows, any), for `Booster.transform`."""
        return self(inputs)

    @cached_property
    def arrays(self) -> list[Array]:
        """Every array, in the order of `map`."""
        arrays: list[Array] = []
        self.map(arrays.append)
        return arrays

    def is_finite(self) -> bool:
        return all(np.isfinite(array).all() for array in self.arrays)
