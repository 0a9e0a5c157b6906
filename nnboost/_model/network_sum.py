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
from nnboost._utils.arrays import (
    Array,
    Doubles,
    Floats,
    Indices,
    aligned_copy,
    chunks,
    floats,
    widened,
)

#: Networks, each with the factors of its outputs.
Summands = list[tuple[Network | PeriodicNetwork, Doubles]]
#: More networks in a product save nothing, and take more memory to join.
_MOST_AT_ONCE = 16


@dataclass(frozen=True, eq=False)
class Stack:
    """Networks of one shape. Arrays have an axis for the networks, and then one for the rows.

    The heads' scales stay out of the first layer, whose weights then fit in the processor's cache.
    """

    networks: Perceptrons
    factors: Doubles
    #: Where each network finds its inputs, and how each of its heads scales them.
    places: Indices
    gain: Floats
    #: It overwrites the last inputs.
    embedding: PeriodicEmbedding | None

    @classmethod
    def of(cls, parts: Sequence[tuple[Any, Doubles, Indices, Expansion]]) -> Self:
        """From each network with its factors, its inputs' places and its member's expansion.

        The networks read raw inputs: an expansion's gain joins the scales, and its shift the bias.
        """
        networks, arrays, embeddings = [], [], []
        n_raw = max(expansion.n_raw for *_, expansion in parts)
        for model, factor, places, expansion in parts:
            if isinstance(model, PeriodicNetwork):
                own, model = model.embedding.of_raw_inputs(expansion), model.network
                embeddings.append((places[own.places], own.frequency, own.phase, own.mixing))
            dense, first, n = model.dense(), floats(model.weights[0]), len(places)
            gain = model.scale[None, :, :, 0].astype(float)
            shift = gain[..., :n] * expansion.shift
            gain[..., :n] *= expansion.gain
            bias = floats(model.biases[0].swapaxes(0, 1) + shift @ first[:, :n])
            kept = np.r_[:n_raw, n : first.shape[1]]  # without the padding that all have
            weights, biases = (first.take(kept, 1), *dense.weights[1:]), (bias, *dense.biases[1:])
            networks.append(replace(dense, weights=weights, biases=biases))
            arrays.append((factor, widened(places, len(kept)), floats(gain.take(kept, 2))))
        factors, places, gain = map(np.stack, zip(*arrays, strict=True))
        joined = Perceptrons.joined(networks).map(lambda array: aligned_copy(array[:, None]))
        columns = (np.stack(each)[:, None] for each in zip(*embeddings, strict=True))
        embedding = PeriodicEmbedding(*columns) if embeddings else None
        return cls(joined, factors[:, None], places[:, None], gain, embedding)

    def __call__(self, shared: Array) -> Array:
        """Map all members' raw inputs (rows, any) to the networks' sum (rows, outputs)."""
        inputs = shared.take(self.places, 1).swapaxes(0, 1)
        if self.embedding:
            numbers = shared.take(self.embedding.places[:, 0, :, None, None], 1).swapaxes(0, 1)
            embedded = self.embedding.embed(numbers).reshape(*inputs.shape[:3], -1)
            inputs[..., inputs.shape[3] - embedded.shape[3] :] = embedded
        return np.add.reduce(self.networks.through(inputs * self.gain)[0][:, :, 0] * self.factors)


@dataclass(frozen=True, eq=False)
class NetworkSum:
    """Σ factor · network(expansion(features)), in numpy. Each row is multiplied on its own."""

    blocks: list[InputBlock]
    stacks: list[Stack]

    @classmethod
    def of(cls, expansions: Sequence[Expansion], summands: Sequence[Summands]) -> Self:
        """From each member's expansion and summands."""
        blocks, places = joined_blocks(expansions)
        by_shape = defaultdict(list)
        for expansion, own_places, own in zip(expansions, places, summands, strict=True):
            for network, factor in own:
                by_shape[network.shape].append((network, factor, own_places, expansion))
        parts = (each[i] for each in by_shape.values() for i in chunks(len(each), _MOST_AT_ONCE))
        return cls(blocks, [*map(Stack.of, parts)])

    def __call__(self, features: Array) -> Array:
        """Float64 scores of shape (rows, outputs)."""
        shared = np.concatenate([block.transform(features) for block in self.blocks], 1)
        first, *others = [stack(shared) for stack in self.stacks]
        return sum(others, first)
