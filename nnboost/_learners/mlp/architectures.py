"""The two kinds of network: how each starts, and how its fit is regularised."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Protocol

import numpy as np
import torch
from numpy.typing import NDArray

from nnboost._learners.mlp.descent import OptimizerSettings
from nnboost._model.network import Network

#: Most inputs vary little, so at the usual scale a network would start out nearly linear.
_FIRST_LAYER_GAIN = 3.0


@dataclass(frozen=True, eq=False)
class NetworkShape:
    """What a new network must fit."""

    #: From inputs to outputs.
    widths: Sequence[int]
    activation: str
    #: The column or cross behind each input, or −1, and whether the input is a piece of a number.
    origins: NDArray[np.int64]
    is_piece: NDArray[np.bool_]
    is_monotone: NDArray[np.bool_]


class Architecture(Protocol):
    @property
    def n_heads(self) -> int: ...

    def new(self, shape: NetworkShape, rng: np.random.Generator) -> Network:
        """A network whose outputs start at zero."""

    def optimizer(self, weight_decay: float, sparsity: torch.Tensor) -> OptimizerSettings:
        """How its fit is regularised, given each network's L1 penalty on its inputs."""


@dataclass(frozen=True)
class Perceptron:
    """One network that has all its weights to itself. It fits clean tables finely."""

    n_heads: int = 1

    def new(self, shape: NetworkShape, rng: np.random.Generator) -> Network:
        def uniform(bound: float, *size: int) -> np.ndarray:
            return (rng.random((1, *size), np.float32) * 2 - 1) * bound

        weights = [uniform(d_in**-0.5, d_in, d_out) for d_in, d_out in pairwise(shape.widths)]
        biases = [uniform(0.0 if i else 0.3, 1, d_out) for i, d_out in enumerate(shape.widths[1:])]
        weights[0] *= _FIRST_LAYER_GAIN
        weights[-1] *= 0
        scale = np.ones((1, shape.widths[0], 1), np.float32)
        return Network(scale, tuple(weights), tuple(biases), shape.activation)

    def optimizer(self, weight_decay: float, sparsity: torch.Tensor) -> OptimizerSettings:
        return OptimizerSettings(
            weight_decay, 6.0, sparsity
        )  # so that a useless input fades within a round


@dataclass(frozen=True)
class SharedHeads:
    """Heads that share their hidden layers, after Gorishniy et al. (2025). It suits noisy tables.

    Each head has its own random sign for every column, first biases and output layer. Weights that
    must serve all of these views cannot follow the noise of any one.
    """

    n_heads: int

    def new(self, shape: NetworkShape, rng: np.random.Generator) -> Network:
        def normal(deviation: float, *size: int) -> np.ndarray:
            return rng.standard_normal(size, np.float32) * np.float32(deviation)

        k, (d_in, d_first, *later, n_outputs) = self.n_heads, shape.widths
        # Pieces start at zero, so that the network starts smooth.
        is_smooth = ~shape.is_piece | (shape.is_piece.all())
        first = normal((3 * is_smooth.sum()) ** -0.5, 1, d_in, d_first) * is_smooth[:, None]
        middle = [normal((3 * a) ** -0.5, 1, a, b) for a, b in pairwise([d_first, *later])]
        last = normal(0, k, shape.widths[-2], n_outputs)
        biases = [normal(0.1, k, 1, d_first), *(normal(0.1, 1, 1, d) for d in later), last[:, :1]]
        views = np.where(shape.origins < 0, -1 - np.arange(d_in), shape.origins)
        signs = np.sign(normal(1, k, d_in, 1))[:, np.unique(views, return_inverse=True)[1]]
        scale = np.where(shape.is_monotone[:, None], 1, signs)
        return Network(scale, (first, *middle, last), tuple(biases), shape.activation)

    def optimizer(self, weight_decay: float, sparsity: torch.Tensor) -> OptimizerSettings:
        return OptimizerSettings(weight_decay)


def stacked(networks: Sequence[Network], device: torch.device) -> Network:
    """Networks of one shape as one, of float32 tensors whose first axis counts them."""
    columns = zip(*(network.arrays for network in networks), strict=True)
    tensors = [torch.from_numpy(np.concatenate(each)).float().to(device) for each in columns]
    return networks[0].holding(tensors)


def unstacked(networks: Network, count: int) -> list[Network]:
    """The inverse of `stacked`, rounded to the half precision that a model keeps."""
    columns = (np.split(each.half().numpy(force=True), count) for each in networks.arrays)
    return [networks.holding([a.copy() for a in arrays]) for arrays in zip(*columns, strict=True)]
