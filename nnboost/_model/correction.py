"""What is added to the members' mixed scores."""

from abc import ABC, abstractmethod

from nnboost._encoding.cells import Cells
from nnboost._utils.arrays import Array
from nnboost._utils.records import Record


class Correction(Record, ABC):
    """A function of a row's raw cells, fitted to what the members leave."""

    @abstractmethod
    def __call__(self, cells: Cells) -> Array:
        """Float64 scores of shape (rows, outputs), through the array API."""
