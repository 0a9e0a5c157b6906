"""The networks of all members in a few products, for so few rows that calls outweigh arithmetic."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from nnboost._encoding.block import InputBlock
from nnboost._encoding.expansion import Expansion, joined_blocks
from nnboost._model.network import Network, Perceptrons
from nnboost._model.periodic import PeriodicEmbedding, PeriodicNetwork
from nnboost._utils.arrays import Array, Doubles, Floats, Indices, aligned_copy, chunks, floats

#: Networks, each with the factors of its outputs.
Summands = list[tuple[Network | PeriodicNetwork, Doubles]]
#: More networks in a product save nothing, and take more memory to join.
_MOST_AT_ONCE = 16


@dataclass(frozen=True, eq=False)
class _Stack:
    """Networks of one shape. Arrays have an axis for the networks, and then one for the rows.

    The heads' scales stay out of the first layer, whose weights then fit in the processor's cache.
    """

    networks: Perceptrons
    factors: Doubles
    #: Where each network finds its inputs, and how each of its heads scales them.
    places: Indices
    gain: Floats
    embedding: PeriodicEmbedding | None

    @classmethod
    def of(cls, parts: Sequence[tuple[Any, Doubles, Indices, Expansion]]) -> Self:
        """From each network with its factors, its inputs' places and its member's expansion.

        The networks read raw inputs: an expansion's gain joins the scales, and its shift the bias.
        """
        networks, arrays, embeddings = [], [], []
        for model, factor, places, expansion in parts:
            if isinstance(model, PeriodicNetwork):
                own, scale = model.embedding.of_raw_inputs(expansion), np.ones((1, 1, 1), "f")
                embeddings.append((places[own.places], own.frequency, own.phase, own.mixing))
                dense = model.network.dense()
                first, bias = dense.weights[0], dense.biases[0]
            else:
                dense, scale = model.dense(), model.scale[None, :, :, 0]
                first, bias = floats(model.weights[0]), floats(model.biases[0].swapaxes(0, 1))
            shift = scale * expansion.shift.astype(float)
            bias = floats(bias + shift @ first[:, : len(expansion.shift)])
            weights, biases = (first, *dense.weights[1:]), (bias, *dense.biases[1:])
            networks.append(replace(dense, weights=weights, biases=biases))
            arrays.append((factor, places, scale * expansion.gain))
        factors, places, gain = map(np.stack, zip(*arrays, strict=True))
        joined = Perceptrons.joined(networks).map(lambda array: aligned_copy(array[:, None]))
        columns = (np.stack(each)[:, None] for each in zip(*embeddings, strict=True))
        embedding = PeriodicEmbedding(*columns) if embeddings else None
        return cls(joined, factors[:, None], places[:, None], gain, embedding)

    def __call__(self, shared: Array) -> Array:
        """Map all members' raw inputs (rows, any) to the networks' sum (rows, outputs)."""
        inputs = shared.take(self.places, 1).swapaxes(0, 1) * self.gain
        if self.embedding:
            numbers = shared.take(self.embedding.places[:, 0, :, None, None], 1).swapaxes(0, 1)
            embedded = self.embedding.embed(numbers).reshape(*inputs.shape[:3], -1)
            inputs = np.concatenate([inputs, embedded], 3)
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
