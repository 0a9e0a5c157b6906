"""What boosting asks of a weak learner, and the perceptron that provides it."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Protocol

import numpy as np
import torch

from nnboost._learners.descent import Descent, Limits
from nnboost._model.network import Network
from nnboost._utils.peers import Peers

#: Most inputs vary little, so at the usual scale a network would start out nearly linear.
_FIRST_LAYER_GAIN = 3.0


class Learner(Protocol):
    """A kind of network. `fitting.fit` fits any kind to weighted targets; `dense()` scores rows."""

    def new(self, widths: Sequence[int], activation: str, rng: np.random.Generator) -> Network:
        """A network whose outputs start at zero. `widths` runs from inputs to outputs."""

    def descent(
        self, start: Network, limits: Limits, weight_decay: float, dtype: torch.dtype, peers: Peers
    ) -> Descent:
        """The optimiser of some such networks, which `stacked` has joined."""


@dataclass(frozen=True)
class Perceptron:
    """The learner whose networks have all their weights to themselves."""

    descent = Descent

    def new(self, widths: Sequence[int], activation: str, rng: np.random.Generator) -> Network:
        def uniform(bound: float, *shape: int) -> np.ndarray:
            return (rng.random((1, *shape), np.float32) * 2 - 1) * bound

        weights = [uniform(d_in**-0.5, d_in, d_out) for d_in, d_out in pairwise(widths)]
        biases = [uniform(0.0 if i else 0.3, 1, d_out) for i, d_out in enumerate(widths[1:])]
        weights[0] *= _FIRST_LAYER_GAIN
        weights[-1] *= 0
        scale = np.ones((1, widths[0], 1), np.float32)
        return Network(scale, tuple(weights), tuple(biases), activation)


def stacked(networks: Sequence[Network], device: torch.device) -> Network:
    """Networks of one shape as one, of float32 tensors whose first axis counts them."""
    columns = zip(*(network.arrays for network in networks), strict=True)
    tensors = [torch.from_numpy(np.concatenate(each)).float().to(device) for each in columns]
    return networks[0].holding(tensors)


def unstacked(networks: Network, count: int) -> list[Network]:
    """The inverse of `stacked`, rounded to the half precision that a model keeps."""
    columns = (np.split(each.half().numpy(force=True), count) for each in networks.arrays)
    return [networks.holding([a.copy() for a in arrays]) for arrays in zip(*columns, strict=True)]
