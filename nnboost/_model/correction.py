"""What is added to the members' mixed scores."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from nnboost._data.columns import Columns
from nnboost._encoding.cells import CHUNK_ROWS, Cells, TableCells
from nnboost._utils.arrays import Array, chunks
from nnboost._utils.records import Record


class Correction(Record, ABC):
    """A function of a row's raw cells, fitted to what the members leave."""

    @abstractmethod
    def __call__(self, cells: Cells) -> Array:
        """Float64 scores of shape (rows, outputs), through the array API."""


def total(corrections: Sequence[Correction], table: Columns) -> NDArray[np.float64]:
    """The sum of one or more corrections on all of a table's rows."""
    parts = (TableCells(table, rows) for rows in chunks(max(table.n_rows, 1), CHUNK_ROWS))
    return np.concatenate([sum(each(cells) for each in corrections) for cells in parts])
