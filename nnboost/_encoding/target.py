"""What the encoding may know about the label."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from nnboost._utils.arrays import value_chunks
from nnboost._utils.peers import Peers
from nnboost._utils.streams import random_stream

Matrix = NDArray[np.float64]

MAX_COMPONENTS = 4
N_INNER_FOLDS = 8
#: Dividing by a smaller gradient could overflow.
_NEGLIGIBLE = 1e-290


@dataclass(frozen=True, eq=False)
class EncodingTarget:
    """The direction in which each row's score should move, whatever the objective."""

    #: (rows, components), centred, of unit variance in all, and multiplied by the weight.
    weighted: Matrix
    #: (rows,), with a mean of 1.
    weight: Matrix
    #: (members of a learner group, rows). Thresholds and target encodings leave these rows out.
    is_held: NDArray[np.bool_]
    #: (rows,). The folds over which supervised features are cross-fitted.
    folds: NDArray[np.int64]

    @classmethod
    def of(
        cls,
        gradient: Matrix,
        weight: Matrix,
        is_held: NDArray[np.bool_],
        peers: Peers,
        groups: NDArray[np.int64] | None = None,
    ) -> Self:
        """From the weighted gradient (rows, outputs) at the start. A group stays in one fold."""
        total_weight, n_rows = peers.total(np.array([weight.sum(), np.count_nonzero(weight)]))
        # Outputs may differ in scale by any factor, so each is measured against its own size.
        size = peers.total(sum(np.abs(gradient[rows]).sum(0) for rows in value_chunks(gradient)))
        mixing = np.diag(-n_rows / np.where(size > _NEGLIGIBLE, size, np.inf))
        if len(size) > MAX_COMPONENTS:
            mixing = mixing @ _main_directions(gradient, mixing.diagonal(), peers)
        weighted = gradient @ mixing
        weighted[weight == 0] = 0  # a custom objective, or a query, may still give them a gradient
        weight = weight * (n_rows / total_weight)
        weighted -= weight[:, None] * peers.total(weighted.sum(0)) / n_rows
        energy = peers.total((np.square(weighted).sum(1) / weight.clip(1e-300)).sum(keepdims=True))
        folds = random_stream(0, "inner folds", peers.rank).integers(
            N_INNER_FOLDS, size=len(weight)
        )
        folds = folds if groups is None else folds[groups]
        return cls(weighted / np.sqrt(energy / n_rows).clip(1e-12), weight, is_held, folds)

    @property
    def n_components(self) -> int:
        return self.weighted.shape[1]

    def take(self, rows: NDArray[np.int64]) -> Self:
        parts = self.weighted[rows], self.weight[rows], self.is_held[:, rows], self.folds[rows]
        return type(self)(*parts)

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        weighted, weight, is_held, folds = zip(
            *(vars(part).values() for part in parts), strict=True
        )
        return cls(np.vstack(weighted), np.hstack(weight), np.hstack(is_held), np.hstack(folds))


def _main_directions(gradient: Matrix, scale: Matrix, peers: Peers) -> Matrix:
    """A few steps of subspace iteration towards the leading principal components."""
    directions = random_stream(0).normal(size=(len(scale), MAX_COMPONENTS))
    for _ in range(3):
        image = scale[:, None] * (gradient.T @ (gradient @ (scale[:, None] * directions)))
        directions = np.linalg.qr(peers.total(image)).Q
    return directions
