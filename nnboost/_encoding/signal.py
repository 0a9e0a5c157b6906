"""What the encoding may know about the label."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from nnboost._learners.backend import Peers, random_stream

MAX_COMPONENTS = 4
_CHUNK_ROWS = 8192
#: Dividing by a smaller gradient could overflow.
_NEGLIGIBLE = 1e-290


@dataclass(frozen=True, eq=False)
class EncodingTarget:
    """The direction in which each row's score should move, whatever the objective."""

    #: (rows, components), centred, of unit variance in all, and multiplied by the weight.
    pull: NDArray[np.float64]
    #: (rows,), with a mean of 1.
    weight: NDArray[np.float64]
    #: (members, rows). A member's encoding knows nothing of the labels that it holds out.
    is_held: NDArray[np.bool_]

    @classmethod
    def of(cls, gradient: Tensor, weight: Tensor, is_held: NDArray[np.bool_], peers: Peers) -> Self:
        """From the weighted gradient (rows, outputs) at the starting score."""
        gradient, weight = gradient.cpu(), weight.cpu().double()
        sums = torch.stack([weight.sum(), (weight > 0).sum()])
        total_weight, n_rows = peers.total(sums).tolist()
        # Outputs may differ in scale by any factor, so each is measured against its own size.
        size = peers.total(torch.linalg.vector_norm(gradient, 1, dim=0).double())
        mixing = torch.diag(torch.where(size > _NEGLIGIBLE, -n_rows / size, 0))
        if len(size) > MAX_COMPONENTS:
            mixing = mixing @ _main_directions(gradient, mixing.diagonal(), peers)
        pull = torch.cat([part.double() @ mixing for part in gradient.split(_CHUNK_ROWS)])
        pull[weight == 0] = 0  # a custom objective, or a query, may still give them a gradient
        weight = weight * (n_rows / total_weight)
        pull -= weight[:, None] * peers.total(pull.sum(0)) / n_rows
        variance = peers.total((pull.square().sum(1) / weight.clamp(min=1e-300)).sum()) / n_rows
        return cls((pull / variance.sqrt().clamp(min=1e-12)).numpy(), weight.numpy(), is_held)

    def take(self, rows: NDArray[np.int64]) -> Self:
        return type(self)(self.pull[rows], self.weight[rows], self.is_held[:, rows])


def _main_directions(gradient: Tensor, scale: Tensor, peers: Peers) -> Tensor:
    """A few steps of subspace iteration towards the leading principal components."""
    directions = torch.from_numpy(random_stream(0).normal(size=(len(scale), MAX_COMPONENTS)))
    for _ in range(3):
        parts = (part.double() * scale for part in gradient.split(_CHUNK_ROWS))
        images = [part.T @ (part @ directions) for part in parts]
        directions = torch.linalg.qr(peers.total(torch.stack(images).sum(0))).Q
    return directions
