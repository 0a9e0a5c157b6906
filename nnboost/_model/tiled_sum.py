"""The networks of all members on a batch in numpy, in small products that stay in the cache."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from typing import Self

import numpy as np

from nnboost._encoding.block import InputBlock
from nnboost._encoding.expansion import Expansion
from nnboost._model.network import Network
from nnboost._model.network_sum import Summands
from nnboost._model.periodic import PeriodicEmbedding, PeriodicNetwork
from nnboost._utils.arrays import Array, Doubles, Floats, aligned, aligned_copy, floats, relu
from nnboost._utils.hardware import BLAS_THREADS

#: Every product has this many rows. On AVX-512, OpenBLAS then works without copying its operands.
TILE_ROWS = 48


@dataclass(frozen=True, eq=False)
class _TiledNetwork:
    """A network that reads a member's raw inputs and a 1, and then any embedding.

    With SiLU, every hidden value is negated, which spares a pass: y / (1 + eʸ) = −silu(−y).
    """

    first: Floats  # (heads, inputs, units)
    #: Each weight, with its bias repeated for a tile's rows.
    middle: list[tuple[Floats, Floats]]
    last: Floats  # (heads × units, outputs)
    last_bias: Floats
    factor: Doubles
    is_silu: bool
    embedding: PeriodicEmbedding | None

    @classmethod
    def of(cls, model: Network | PeriodicNetwork, factor: Doubles, expansion: Expansion) -> Self:
        embedding = None
        if isinstance(model, PeriodicNetwork):
            embedding, model = model.embedding.of_raw_inputs(expansion), model.network
        dense, sign = model.dense(), -1 if model.activation == "silu" else 1
        first, *middle, last = (each[0] for each in dense.weights)
        bias, *biases, last_bias = (each[0] for each in dense.biases)
        own, embedded = np.split(first, [len(expansion.gain)])
        bias = floats(bias + expansion.shift.astype(float) @ own)
        first = np.concatenate([(own * expansion.gain[:, None])[: expansion.n_raw], bias, embedded])
        first = first.reshape(len(first), len(model.scale), -1).swapaxes(0, 1)
        layers = [
            (aligned_copy(weight), aligned_copy(sign * own_bias.repeat(TILE_ROWS, 0)))
            for weight, own_bias in zip(middle, biases, strict=True)
        ]
        first, last = aligned_copy(sign * first), aligned_copy(sign * last)
        return cls(first, layers, last, last_bias, factor, sign < 0, embedding)

    @property
    def width(self) -> int:
        """The most values that a hidden layer has for one row."""
        return len(self.first) * max(
            w.shape[-1] for w in [self.first, *(w for w, _ in self.middle)]
        )

    def __call__(self, inputs: Array, hidden: Array, spare: Array) -> Array:
        """Scores of shape (tiles, rows, outputs). The two flat buffers are overwritten."""
        inputs = self.embedding(inputs) if self.embedding else inputs
        n_heads, n_inputs, width = self.first.shape
        size = len(inputs) * n_heads
        values = hidden[: size * width].reshape(-1, TILE_ROWS, n_heads, width)
        np.matmul(inputs.reshape(-1, 1, TILE_ROWS, n_inputs), self.first, values.swapaxes(1, 2))
        self._activate(hidden[: values.size], spare)
        for weight, bias in self.middle:
            sums = spare[: size * weight.shape[1]].reshape(-1, *bias.shape)
            np.matmul(values.reshape(len(sums), TILE_ROWS, -1), weight, sums)
            sums += bias
            values, hidden, spare = sums, spare, hidden
            self._activate(hidden[: values.size], spare)
        outputs = values.reshape(-1, TILE_ROWS, len(self.last)) @ self.last
        outputs += self.last_bias
        return outputs * self.factor

    def _activate(self, values: Array, spare: Array) -> None:
        if self.is_silu:
            divisor = np.exp(values, spare[: len(values)])
            divisor += 1
            values /= divisor
        else:
            relu(values)


@dataclass(frozen=True, eq=False)
class TiledSum:
    """Σ factor · network(expansion(features)), as `NetworkSum`, but for many rows."""

    members: list[tuple[Sequence[InputBlock], list[_TiledNetwork]]]
    width: int

    @classmethod
    def of(cls, expansions: Sequence[Expansion], summands: Sequence[Summands]) -> Self:
        """From each member's expansion and summands."""
        members = [
            (expansion.blocks, [_TiledNetwork.of(*each, expansion) for each in own])
            for expansion, own in zip(expansions, summands, strict=True)
        ]
        networks = (network for _, own in members for network in own)
        return cls([*members], max(network.width for network in networks))

    @np.errstate(over="ignore", under="ignore")
    def __call__(self, features: Array) -> Array:
        """Float64 scores of shape (rows, outputs), for whole tiles of rows."""
        n_rows = len(features)
        ones, buffers = np.ones((n_rows, 1), np.float32), aligned(2, n_rows * self.width)
        total: Array = 0.0
        for blocks, networks in self.members:
            inputs = np.concatenate([*(block.transform(features) for block in blocks), ones], 1)
            for network in networks:
                total += network(inputs, *buffers)
        return total.reshape(n_rows, -1)


def rounds_rows_alike(expansion: Expansion, summands: Summands) -> bool:
    """Whether, with this BLAS, a member rounds a row the same at every place in a tile."""
    shapes: set[tuple[int, int]] = set()
    for network, _ in summands:
        if not isinstance(network, Network):
            return False
        _, *hidden, n_outputs = network.widths
        shapes |= {*pairwise([expansion.n_raw + 1, *hidden])}
        shapes.add((len(network.scale) * hidden[-1], n_outputs))
    mixes_features = any((block.sources < 0).any() for block in expansion.blocks)
    return not mixes_features and all(_product_rounds_alike(*shape) for shape in shapes)


@cache
def _product_rounds_alike(n_inputs: int, n_outputs: int) -> bool:
    """A kernel's order of additions follows from the shapes, so random values show it."""
    rng = np.random.default_rng(0)
    weight = aligned_copy(rng.normal(size=(n_inputs, n_outputs)))
    tiles = floats(rng.normal(size=(16, 1, n_inputs))).repeat(TILE_ROWS, 1)
    with BLAS_THREADS.set_to(1):
        products = tiles @ weight
    return bool((products == products[:, :1]).all())
