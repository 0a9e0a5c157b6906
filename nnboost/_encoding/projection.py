"""Reading one column whose cells are long vectors: a ridge score, and the principal components."""

from abc import abstractmethod
from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from nnboost._data.columns import Columns
from nnboost._encoding.block import Positions, SupervisedBlock, TrainingTable
from nnboost._encoding.cells import CHUNK_ROWS, Cells, TableCells
from nnboost._encoding.ridge import cross_fit_ridge
from nnboost._encoding.target import EncodingTarget
from nnboost._utils.arrays import Array, Floats, Halves, chunks, floats, namespace
from nnboost._utils.peers import Peers
from nnboost._utils.streams import random_stream

_STRENGTHS = (16, 4, 1, 1 / 4, 1 / 16)
_SAMPLE_ROWS = 30_000


class Projection(SupervisedBlock):
    """Features that are linear in a cell's `design`."""

    #: Both have a row for each column of the design.
    coefficients: Floats
    components: Halves

    @abstractmethod
    def design(self, cells: Cells) -> Any:
        """A float32 row for each cell, dense or sparse, whose length is about 1."""

    def cross_fit(
        self, table: Columns, target: EncodingTarget, peers: Peers
    ) -> tuple[Self, NDArray[np.float32]]:
        design = [self.design(TableCells(table, r)) for r in chunks(table.n_rows, CHUNK_ROWS)]
        ridge = cross_fit_ridge(design, target, peers, _STRENGTHS)
        if not (ridge.has_signal or self._is_always_read()):
            return self._unused(), np.zeros((table.n_rows, len(self.origins())), np.float32)
        principal = np.concatenate([block @ floats(self.components) for block in design])
        return replace(self, coefficients=ridge.coefficients), np.hstack([ridge.scores, principal])

    def transform(self, cells: Cells) -> Array:
        return self.design(cells) @ self._matrix()

    @property
    def is_used(self) -> bool:
        return bool(self.coefficients.any() or self.components.any())

    def origins(self) -> Positions:
        return self.columns.repeat(self.coefficients.shape[1] + self.components.shape[1])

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
