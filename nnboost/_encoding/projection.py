"""Reading one column whose cells are long vectors: a ridge score, and the principal components."""

from abc import abstractmethod
from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from nnboost._data.columns import Columns
from nnboost._encoding.block import Positions, TrainingTable
from nnboost._encoding.cells import CHUNK_ROWS, Cells, TableCells
from nnboost._encoding.ridge import RidgeFit, RidgeScore
from nnboost._utils.arrays import Array, Halves, chunks, floats, namespace
from nnboost._utils.streams import random_stream

_SAMPLE_ROWS = 30_000


class Projection(RidgeScore):
    """A ridge score of a cell's `design`, and beside it `design @ components`."""

    strengths = (16, 4, 1, 1 / 4, 1 / 16)

    #: (inputs, principal components)
    components: Halves

    @abstractmethod
    def design(self, cells: Cells) -> Any:
        """A float32 row for each cell, dense or sparse, whose length is about 1."""

    def design_blocks(self, table: Columns) -> list[Any]:
        return [self.design(TableCells(table, rows)) for rows in chunks(table.n_rows, CHUNK_ROWS)]

    def transform(self, cells: Cells) -> Array:
        return self.design(cells) @ self._matrix()

    @property
    def is_used(self) -> bool:
        return bool(self.coefficients.any() or self.components.any())

    def origins(self) -> Positions:
        return self.columns.repeat(self.coefficients.shape[1] + self.components.shape[1])

    def _with_fit(self, ridge: RidgeFit, design: list[Any]) -> tuple[Self, NDArray[np.float32]]:
        if not (ridge.has_signal or self._is_always_read()):
            return self._unused(), np.zeros((len(ridge.scores), len(self.origins())), np.float32)
        principal = np.concatenate([block @ floats(self.components) for block in design])
        return replace(self, coefficients=ridge.coefficients), np.hstack([ridge.scores, principal])

    def _matrix(self) -> Array:
        parts = [self.coefficients, floats(self.components)]
        return namespace(self.coefficients).concat(parts, axis=1)

    def _unused(self) -> Self:
        """A block as wide as this one, whose features are all zero."""
        return replace(self, coefficients=0 * self.coefficients, components=0 * self.components)

    def _is_always_read(self) -> bool:
        """Whether the column counts even if no linear score finds a signal in it."""
        return False


def sample_cells(data: TrainingTable) -> TableCells:
    """This rank's share of the rows from which a projection gets its shape."""
    rows = np.flatnonzero(data.target.weight > 0)
    return TableCells(data.table, rows[:: 1 + len(rows) * data.peers.size // _SAMPLE_ROWS])


def principal_components(design: Any, count: int, size: float) -> NDArray[np.float16]:
    """The directions in which rows vary most, scaled so that a usual one has the spread `size`."""
    width = design.shape[1]
    mean = np.asarray(design.mean(0), np.float32)
    directions = random_stream(0).standard_normal((width, min(count + 8, width)), np.float32)
    for _ in range(3):  # subspace iteration
        scores = design @ directions - mean @ directions
        directions = design.T @ np.linalg.qr(scores).Q
    directions = np.linalg.svd(directions, full_matrices=False).U[:, :count]
    spread = (design @ directions).std(0) + 1e-4
    # Half whitened: the lesser directions are heard, but do not drown the greater.
    return (directions * (size / np.sqrt(spread * spread.mean()))).astype(np.float16)
