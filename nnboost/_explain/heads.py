"""Walks through a network's heads, which neither encode the mixtures nor multiply their inputs.

The first layer is a sum over the inputs. Those that read one column add what they add for the row,
or else for the reference. Only those that read several, such as a cross, have values in between.
So the first layer along a walk is a matrix of zeros and ones times a few *shares* of that sum.
"""

import math
from dataclasses import replace
from itertools import pairwise, product

import numpy as np

from nnboost._data.patched_rows import DenseRows
from nnboost._explain.designs import ranks
from nnboost._explain.inputs import Inputs
from nnboost._explain.shapley import Floats, Integers
from nnboost._explain.walks import Part, Walker, mixtures
from nnboost._model.network import Network
from nnboost._utils.arrays import Array, aligned, aligned_copy, chunks, floats, relu
from nnboost._utils.hardware import Hardware

#: So many of a layer's values stay in the cache, and a thread's job has so many such chunks.
_CHUNK_VALUES, _JOB_CHUNKS = 3 << 15, 32


class Heads(Part):
    """factor · network(inputs), but for a constant."""

    def __init__(
        self, network: Network, factor: Floats, inputs: Inputs, n_columns: int, hardware: Hardware
    ) -> None:
        self.inputs, self.hardware, self.is_silu = inputs, hardware, network.activation == "silu"
        net, reads, n_heads = network.map(floats), inputs.reads(n_columns), len(network.scale)
        unit = 0.5 if self.is_silu else 1  # with h = x / 2, silu(x) is h (1 + tanh h)
        first, *middle, last = (each[:, None] for each in net.weights)
        self.first, self.last = aligned_copy(unit * first * net.scale[:, None]), aligned_copy(last)
        self.middle = [aligned_copy(unit * each) for each in middle]
        self.biases = [unit * each[:, None] for each in net.biases[:-1]]
        self.factor, self.widths = factor / n_heads, net.widths[1:-1]

        columns = np.flatnonzero(reads[self.first.any(axis=(0, 1, 3))].any(axis=0))
        self.columns, reads = np.tile(columns, (n_heads, 1)), reads[:, columns]
        #: Each set of those columns that some inputs read, and which inputs they are.
        self.sets = np.unique(reads[reads.any(axis=1)], axis=0)
        self.is_own = (reads == self.sets[:, None]).all(axis=2)
        n_joint = self.is_own.sum(axis=1) @ (self.sets.sum(axis=1) - 1) / max(len(columns), 1)
        n_products = sum(a * b for a, b in pairwise(net.widths[1:]))
        self.cost = 40 + sum(self.widths) + n_products / 60 + 15 * n_joint

    def walker(self, references: DenseRows, steps: Integers) -> Walker:
        return _Walker(self, references, steps)


class _Between:
    """The inputs that read a set of several columns, while only some of those are the row's."""

    def __init__(self, heads: Heads, index: int, references: DenseRows, steps: Integers) -> None:
        own, is_own = np.flatnonzero(heads.sets[index]), heads.is_own[index]
        self._inputs = heads.inputs.only(is_own)
        self._starts = references.matrix.reshape(*steps.shape[:2], 1, -1)
        self._origins = self._inputs(references).reshape(*steps.shape[:2], 1, -1)
        states = np.delete(mixtures(ranks(steps[..., own], axis=2)), [0, len(own)], axis=2)
        self._is_taken = np.zeros((*states.shape[:3], self._starts.shape[3]), bool)
        self._is_taken[..., heads.columns[0, own]] = states
        self.weights = aligned_copy(heads.first[:, :, is_own])
        #: (heads, walks, mixtures, states): the state, if any, that each mixture is in.
        self.is_chosen = (mixtures(steps)[..., None, own] == states[:, :, None]).all(axis=4)

    def changes(self, rows: DenseRows, picks: Integers, walks: slice) -> Array:
        """(rows, heads, walks, states, inputs), from the reference's inputs."""
        mixed = np.where(self._is_taken[:, walks], rows.matrix[picks], self._starts[:, walks])
        inputs = self._inputs(replace(rows, matrix=mixed.reshape(-1, mixed.shape[4])))
        return inputs.reshape(*mixed.shape[:4], -1) - self._origins[:, walks]


class _Walker:
    """Values have the shape (rows, heads, walks, shares or mixtures, units)."""

    def __init__(self, heads: Heads, references: DenseRows, steps: Integers) -> None:
        self._heads, (n_heads, n_walks, _) = heads, steps.shape
        # A share is taken less the reference's. One from no input then brings the reference's sum.
        self._is_own = floats(np.pad(heads.is_own, ((0, 1), (0, 0))))
        inputs = heads.inputs(references).reshape(n_heads, n_walks, 1, -1)
        self._origins = (inputs * self._is_own) @ heads.first
        self._origins[:, :, -1:] = -(inputs @ heads.first + heads.biases[0])
        joint = np.flatnonzero(heads.sets.sum(axis=1) > 1).tolist()
        self._between = [_Between(heads, i, references, steps) for i in joint]
        is_whole = floats(~mixtures(steps)) @ np.pad(floats(heads.sets.T), ((0, 0), (0, 1))) == 0
        is_chosen = np.concatenate([is_whole, *(each.is_chosen for each in self._between)], axis=3)
        self._chosen = aligned_copy(is_chosen)
        self._biases = [each.repeat(is_chosen.shape[2], axis=2) for each in heads.biases[1:]]
        self._walk_values = n_heads * max(is_chosen.shape[2:]) * max(heads.widths)
        self._n_walks = math.ceil(n_walks / math.ceil(n_walks * self._walk_values / _CHUNK_VALUES))
        self._n_rows = max(_CHUNK_VALUES // (self._walk_values * self._n_walks), 1)

    def __call__(self, rows: DenseRows, picks: Integers) -> Array:
        heads, shape, inputs = self._heads, self._chosen.shape, self._heads.inputs(rows)
        out = np.empty((len(picks), *shape[:3], len(heads.factor)), np.float32)

        def job(place: tuple[slice, slice]) -> None:
            some, walks = place
            own = picks[some, None, walks if picks.shape[1] > 1 else slice(1), None]
            changes = [each.changes(rows, own, walks) for each in self._between]
            self._fill(out[some, :, walks], inputs[own], changes, walks)

        many = chunks(len(picks), _JOB_CHUNKS * self._n_rows)
        heads.hardware.run(job, product(many, chunks(shape[1], self._n_walks)))
        return np.moveaxis(out, 0, 3) * heads.factor

    @np.errstate(under="ignore")  # which also restores the buffer's size
    def _fill(self, out: Array, inputs: Array, changes: list[Array], walks: slice) -> None:
        np.setbufsize(256)  # a larger one is filled with copies of what broadcasts: 6% more time
        heads, chosen, origins = self._heads, self._chosen[:, walks], self._origins[:, walks]
        used, spare = aligned(2, self._n_rows * self._n_walks * self._walk_values)
        for some in chunks(len(out), self._n_rows):
            shape, end = out[some].shape[:4], origins.shape[2]
            shares = _view(spare, *shape[:3], chosen.shape[3], heads.widths[0])
            np.subtract((inputs[some] * self._is_own) @ heads.first, origins, shares[..., :end, :])
            for between, own in zip(self._between, changes, strict=True):
                np.matmul(own[some], between.weights, shares[..., end : end + own.shape[3], :])
                end += own.shape[3]
            values = np.matmul(chosen, shares, _view(used, *shape, heads.widths[0]))
            self._activate(values, spare)
            for weight, bias in zip(heads.middle, self._biases, strict=True):
                values = np.matmul(values, weight, _view(spare, *shape, weight.shape[3]))
                values += bias
                used, spare = spare, used
                self._activate(values, spare)
            np.matmul(values, heads.last, out[some])

    def _activate(self, values: Array, spare: Array) -> None:
        if self._heads.is_silu:
            factors = np.tanh(values, _view(spare, *values.shape))
            factors += 1
            values *= factors
        else:
            relu(values)


def _view(buffer: Array, *shape: int) -> Array:
    return buffer[: math.prod(shape)].reshape(shape)
