"""The networks of all members on a batch in numpy, in small products that stay in the cache.

Values have the shape (tiles, networks, units, rows of a tile). With the rows last, they fill the
processor's vectors at any width of a layer.
"""

import math
from dataclasses import dataclass
from functools import cache
from typing import Self

import numpy as np
from numpy.lib.introspect import opt_func_info

from nnboost._encoding.block import InputBlock
from nnboost._model.network_sum import NetworkSum, Stack
from nnboost._utils.arrays import FEW_ROWS, Array, Floats, aligned, chunks, floats, pad_rows, relu
from nnboost._utils.hardware import BLAS_THREADS

#: The rows of every product, in a batch and among a few rows.
TILE_ROWS, _SHORT_TILE_ROWS = 64, 16
#: On AVX-512, OpenBLAS is 1.7 times as fast up to a million multiplications, as it copies nothing.
_MOST_WEIGHTS, _FEWEST_UNITS = 10**6 // TILE_ROWS, 16
#: So many of a layer's values at a time stay in the cache, and threads seldom wait for the GIL.
_CHUNK_VALUES = 1 << 17
#: Where numpy has vector code for exp2, that takes 0.55 of exp's time.
_HAS_EXP2 = any(
    not loop["current"].startswith("baseline")
    for loop in opt_func_info("^exp2$", "float32").get("exp2", {}).values()
)
_POWER, _LOG_E = (np.exp2, math.log2(math.e)) if _HAS_EXP2 else (np.exp, 1.0)


@dataclass(frozen=True, eq=False)
class _TiledStack:
    """A `Stack` for tiles. The last raw input is a 1, whose weights are the first biases.

    With SiLU, every hidden value is times −log₂e, which spares a pass: y / (1 + 2ʸ) is then SiLU.
    """

    places: Array  # (networks, inputs)
    weights: list[Floats]  # each (networks, 1, parts, units of a part, inputs)
    #: Of the later layers, repeated for a tile's rows.
    biases: list[Floats]
    factors: Array
    is_silu: bool
    #: The places of each number and the 1, its frequencies and phases, and its mixing.
    embedding: tuple[Array, Floats, Floats] | None
    #: The most values that a layer gives for one row of one network.
    width: int

    @classmethod
    def of(cls, stack: Stack) -> Self:
        is_silu = stack.networks.activation == "silu"
        first, *later = (each.mT for each in stack.networks.weights)
        bias, *biases = (each[:, 0] for each in stack.networks.biases)
        first = np.concatenate([bias[..., None], first * stack.gain.swapaxes(1, 2)], 3)
        weights = [first.reshape(len(first), -1, first.shape[3]), *(each[:, 0] for each in later)]
        unit = -_LOG_E if is_silu else 1.0
        weights[0], weights[-1] = weights[0] * unit, weights[-1] / unit
        biases = [*(each * unit for each in biases[:-1]), biases[-1]]
        embedding = None
        if own := stack.embedding:
            places = np.stack([own.places[:, 0], np.full_like(own.places[:, 0], -1)], 2)
            waves = np.stack([own.frequency[:, 0, :, 0], own.phase[:, 0, :, 0]], 3)
            embedding = places, waves, own.mixing[:, 0].mT.copy()
        return cls(
            np.insert(stack.places[:, 0], 0, -1, 1),
            [*map(_in_parts, weights)],
            [each[..., None].repeat(TILE_ROWS, 3) for each in biases],
            stack.factors.mT,
            is_silu,
            embedding,
            max(first.shape[1] * each.shape[-1] for each in stack.networks.weights),
        )

    def __call__(self, shared: Array) -> Array:
        """Map all members' raw inputs (tiles, any, rows) to the sum (tiles, outputs, rows)."""
        (n_tiles, _, tile), (n_networks, n_inputs) = shared.shape, self.places.shape
        at_once = min(max(_CHUNK_VALUES // (n_tiles * tile * self.width), 1), n_networks)
        buffers = aligned(2, n_tiles * at_once * max(self.width, n_inputs) * tile)
        outputs = np.empty((n_tiles, *self.factors.shape[:2], tile))
        for some in chunks(n_networks, at_once):
            outputs[:, some] = self._outputs(shared, some, *buffers)
        outputs *= self.factors
        return outputs.sum(1)

    def _outputs(self, shared: Array, some: slice, values: Array, spare: Array) -> Array:
        """The two flat buffers are overwritten."""
        places, tile = self.places[some], shared.shape[2]
        lead = len(shared), len(places)
        inputs = values[: len(shared) * places.size * tile].reshape(*lead, -1, tile)
        shared.take(places, 1, inputs, "wrap")
        if self.embedding:
            numbers, waves, mixing = (each[some] for each in self.embedding)
            angles = waves @ shared.take(numbers, 1)
            embedded = (mixing @ np.cos(angles, angles)).reshape(*lead, -1, tile)
            inputs[:, :, inputs.shape[2] - embedded.shape[2] :] = embedded
        for i, weight in enumerate(self.weights):
            inputs = inputs.reshape(*lead, -1, 1, weight.shape[4], tile)
            shape = (*inputs.shape[:3], *weight.shape[2:4], tile)
            sums = spare[: math.prod(shape)]
            np.matmul(weight[some], inputs, sums.reshape(shape))
            inputs, values, spare = sums.reshape(*shape[:3], -1, tile), spare, values
            if i:
                inputs += self.biases[i - 1][some, ..., :tile]
            if i < len(self.biases):
                self._activate(sums, spare)
        return inputs[:, :, 0]

    def _activate(self, values: Array, spare: Array) -> None:
        if self.is_silu:
            divisor = _POWER(values, spare[: len(values)])
            divisor += 1
            values /= divisor
        else:
            relu(values)


@dataclass(frozen=True, eq=False)
class TiledSum:
    """Σ factor · network(expansion(features)), as `NetworkSum`, but for many rows."""

    blocks: list[InputBlock]
    stacks: list[_TiledStack]

    @classmethod
    def of(cls, networks: NetworkSum) -> Self:
        return cls(networks.blocks, [*map(_TiledStack.of, networks.stacks)])

    @np.errstate(over="ignore", under="ignore")
    def __call__(self, features: Array) -> Array:
        """Float64 scores of shape (rows, outputs)."""
        np.setbufsize(1024)  # until `errstate` ends. A longer buffer would copy the biases.
        tile = TILE_ROWS if len(features) > FEW_ROWS else _SHORT_TILE_ROWS
        padded = np.asfortranarray(pad_rows(features, tile))
        raw = [*(block.transform(padded) for block in self.blocks), np.ones((len(padded), 1), "f")]
        shared = np.empty((len(padded) // tile, sum(each.shape[1] for each in raw), tile), "f")
        np.concatenate([each.reshape(len(shared), tile, -1).mT for each in raw], 1, shared)
        total: Array = sum(stack(shared) for stack in self.stacks)
        return total.mT.reshape(len(padded), -1)[: len(features)]

    def rounds_rows_alike(self) -> bool:
        """Whether, with this BLAS, a row is rounded the same at every place in any tile."""
        mixes_features = any((block.sources < 0).any() for block in self.blocks)
        return not mixes_features and all(
            not stack.embedding and all(_product_rounds_alike(*w.shape[3:]) for w in stack.weights)
            for stack in self.stacks
        )


def _in_parts(weight: Array) -> Floats:
    """Weights (networks, units, inputs), with the units in equal parts of a quick size."""
    n_networks, n_units, n_inputs = weight.shape
    sizes = range(_MOST_WEIGHTS // n_inputs, _FEWEST_UNITS - 1, -1)
    size = next((each for each in sizes if n_units % each == 0), n_units)
    return np.ascontiguousarray(weight).reshape(n_networks, 1, -1, size, n_inputs)


@cache
def _product_rounds_alike(n_units: int, n_inputs: int) -> bool:
    """A kernel's order of additions follows from the shapes, so random values show it."""
    rng = np.random.default_rng(0)
    weight, rows = (floats(rng.normal(size=s)) for s in [(n_units, n_inputs), (16, n_inputs, 1)])
    with BLAS_THREADS.set_to(1):
        products = np.block([weight @ rows.repeat(n, 2) for n in (TILE_ROWS, _SHORT_TILE_ROWS)])
    return bool((products == products[..., :1]).all())
