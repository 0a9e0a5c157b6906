"""The networks of all members in a few products, for so few rows that calls outweigh arithmetic."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from nnboost._encoding.block import InputBlock
from nnboost._encoding.expansion import Expansion, joined_blocks
from nnboost._model.network import Network, Perceptrons
from nnboost._utils.arrays import Array, Doubles, Floats, Indices, chunks, floats

#: Networks, each with the factors of its outputs.
Summands = list[tuple[Network, Doubles]]
#: More networks in a product save nothing, and take more memory to join.
_MOST_AT_ONCE = 16


@dataclass(frozen=True, eq=False)
class _Stack:
    """Networks of one shape. Arrays have an axis for the networks, and then one for the rows.

    The heads' scales stay out of the first layer, whose weights then fit in the processor's cache.
    """

    networks: Perceptrons
    factors: Doubles
    #: Where each network finds its inputs, and how each of its heads scales and shifts them.
    places: Indices
    gain: Floats
    shift: Floats

    @classmethod
    def of(cls, parts: Sequence[tuple[Network, Doubles, Indices, Expansion]]) -> Self:
        networks, arrays = [], []
        for network, factor, places, expansion in parts:
            dense, scale = network.dense(), network.scale[None, :, :, 0]
            weights = floats(network.weights[0]), *dense.weights[1:]
            biases = floats(network.biases[0].swapaxes(0, 1)), *dense.biases[1:]
            networks.append(replace(dense, weights=weights, biases=biases))
            arrays.append((factor, places, scale * expansion.gain, scale * expansion.shift))
        factors, places, gain, shift = map(np.stack, zip(*arrays, strict=True))
        joined = Perceptrons.joined(networks).map(lambda array: array[:, None])
        return cls(joined, factors[:, None], places[:, None], gain, shift)

    def __call__(self, shared: Array) -> Array:
        inputs = shared.take(self.places, 1).swapaxes(0, 1) * self.gain
        inputs += self.shift
        return np.add.reduce(self.networks.through(inputs)[0][:, :, 0] * self.factors)


@dataclass(frozen=True, eq=False)
class NetworkSum:
    """Σ factor · network(expansion(features)), in numpy. Each row is multiplied on its own."""

    blocks: list[InputBlock]
    stacks: list[_Stack]

    @classmethod
    def of(cls, expansions: Sequence[Expansion], summands: Sequence[Summands]) -> Self:
        """From each member's expansion and summands."""
        blocks, places = joined_blocks(expansions)
        by_shape = defaultdict(list)
        for expansion, own_places, own in zip(expansions, places, summands, strict=True):
            for network, factor in own:
                by_shape[network.shape].append((network, factor, own_places, expansion))
        parts = (each[i] for each in by_shape.values() for i in chunks(len(each), _MOST_AT_ONCE))
        return cls(blocks, [*map(_Stack.of, parts)])

    def __call__(self, features: Array) -> Array:
        """Float64 scores of shape (rows, outputs)."""
        shared = np.concatenate([block.transform(features) for block in self.blocks], 1)
        first, *others = [stack(shared) for stack in self.stacks]
        return sum(others, first)
