"""The model of all three methods: a starting score plus a mixture of some members."""

import math
from abc import ABC, abstractmethod
from dataclasses import replace
from functools import cached_property, partial
from operator import call
from typing import Self

import numpy as np
from numpy.typing import NDArray

from nnboost._data.columns import Columns
from nnboost._encoding.cells import CHUNK_ROWS, MatrixCells, TableCells
from nnboost._encoding.encoder import Encoder, read_features
from nnboost._model.correction import Correction
from nnboost._model.mixture import Mixture
from nnboost._model.network_sum import NetworkSum, Summands
from nnboost._model.offsets import Offset
from nnboost._model.progress import Progress
from nnboost._model.tiled_sum import TILE_ROWS, TiledSum
from nnboost._utils.arrays import (
    FEW_ROWS,
    Array,
    Doubles,
    chunks,
    namespace,
    pad_rows,
    to_device,
    to_numpy,
)
from nnboost._utils.hardware import Hardware
from nnboost._utils.records import Record

#: Rows and networks at a time: few enough for a CPU's cache, many enough to keep a GPU busy.
_CPU_BATCH, _GPU_BATCH = (8 * TILE_ROWS, 3), (1 << 15, 8)
#: On so few rows, a second thread saved nothing.
_MOST_UNSHARED_ROWS = 5 * TILE_ROWS
#: For a few rows, calls cost more than arithmetic, so all of a member's networks run at once.
_FEW_ROWS_NETWORKS = 1 << 10


class MemberFunction(Record, ABC):
    """A member that is ready to run, on numpy arrays or on tensors."""

    @abstractmethod
    def __call__(self, inputs: Array) -> Array:
        """Map (rows, inputs) to float64 scores of shape (rows, outputs)."""


class Member(Record, ABC):
    """A chain or a tower, with all of its rounds."""

    @property
    @abstractmethod
    def last_change(self) -> int:
        """The last round that added to it, or 0."""

    @abstractmethod
    def cut(self, n_rounds: int) -> Self:
        """The member as it stood after `n_rounds` rounds, or NNBoostError if that is lost."""

    @abstractmethod
    def function(self, most_at_once: int) -> MemberFunction:
        """The form that runs, with up to this many networks in one product."""

    def summands(self) -> Summands | None:
        """Its networks and their factors, if its score is no more than their sum."""
        return None

    @abstractmethod
    def features(self, inputs: Array) -> Array:
        """What it has learned to make of the inputs, of shape (rows, any)."""


class EnsembleFunction(Record):
    """An ensemble that is ready to run, on a GPU or in an export.

    On a CPU it runs only the members that `NetworkSum` or `TiledSum` cannot.
    """

    start: Doubles
    encoder: Encoder
    members: tuple[MemberFunction, ...]
    weights: tuple[float, ...]
    corrections: tuple[Correction, ...] = ()

    def __call__(self, matrix: Array) -> Array:
        """Raw scores of a float64 matrix of all columns, with categories as codes."""
        cells = MatrixCells(matrix)
        scores = self.start + self.mean(read_features(self.encoder.blocks, cells))
        return sum((correction(cells) for correction in self.corrections), scores)

    def mean(self, features: Array) -> Array:
        """The members' scores, weighted and summed."""
        xp, shape = namespace(features), (features.shape[0], len(self.start))
        total = xp.zeros(shape, dtype=self.start.dtype, device=features.device)
        for member, weight, expansion in zip(
            self.members, self.weights, self.encoder.expansions, strict=True
        ):
            total = total + weight * member(expansion.transform(features))
        return total


class Ensemble(Record):
    """score = start + shift + Σ weight · member(expansion(features)) + Σ correction(cells).

    It never changes, so threads may share it, and a rollback is just an older one.
    """

    start: Doubles  # (outputs,)
    #: Fitted in the first round, like the members.
    encoder: Encoder | None = None
    members: tuple[Member, ...] = ()
    n_rounds: int = 0
    #: Of the rows and parameters of the latest rounds, which began after round `config_start`.
    config_hash: str = ""
    config_start: int = 0
    #: The last is in use. Without any, the members are one group, and the score is their mean.
    mixtures: tuple[Mixture, ...] = ()
    progress: tuple[Progress, ...] = ()
    #: Corrections that are fitted before the members, which learn what these leave.
    offsets: tuple[Offset, ...] = ()
    #: The `holdout` and `seed` that drew the members' holdouts, or "" while none are known.
    holdout: str = ""
    holdout_seed: int = 0

    @property
    def corrections(self) -> tuple[Correction, ...]:
        return self.offsets + self.mixture.corrections

    @property
    def mixture(self) -> Mixture:
        return self.mixtures[-1] if self.mixtures else Mixture.even(1, 1, self.n_outputs)

    @property
    def group_size(self) -> int:
        return len(self.members) // len(self.mixture.weights)

    def group(self, index: int) -> range:
        """The places of a learner group's members."""
        return range(index * self.group_size, (index + 1) * self.group_size)

    @property
    def weights(self) -> list[float]:
        """Each member's."""
        return [w / self.group_size for w in self.mixture.weights.repeat(self.group_size).tolist()]

    @cached_property
    def intercept(self) -> Doubles:
        return self.start + self.mixture.shift

    @property
    def n_outputs(self) -> int:
        return len(self.start)

    @property
    def is_monotone(self) -> bool:
        return bool(self.encoder and self.encoder.directions)

    def scores(self, columns: Columns, hardware: Hardware) -> NDArray[np.float64]:
        """Raw scores after the last round, of shape (rows, outputs).

        A few rows and a batch take different paths, which agree to float32's precision. That
        could turn a rise into a fall, so a monotone model has only the batch's.
        """
        if self.encoder is None:
            return np.tile(self.start, (columns.n_rows, 1))
        if 0 < columns.n_rows <= FEW_ROWS and hardware.device == "cpu" and not self.is_monotone:
            return self._few_scores(columns, hardware)
        return self._batch_scores(columns, hardware)

    def _few_scores(self, columns: Columns, hardware: Hardware) -> NDArray[np.float64]:
        """Each row is multiplied on its own, and rounds like any other."""
        networks, others = self._for_few_rows
        cells = TableCells(columns, slice(0, columns.n_rows))
        features, scores = read_features(others.encoder.blocks, cells), self.intercept
        if networks:
            scores = scores + hardware.run(networks, [features])[0]
        if others.members or not networks:
            scores = scores + hardware.run(others.mean, [features])[0]
        for correction in others.corrections:
            scores += correction(cells)
        return scores

    def _batch_scores(self, columns: Columns, hardware: Hardware) -> NDArray[np.float64]:
        is_cpu = hardware.device == "cpu"
        size, most_at_once = _CPU_BATCH if is_cpu else _GPU_BATCH
        networks, on_host = self._for_batches if is_cpu else (None, self.function(most_at_once))
        function = on_host if is_cpu else on_host.on(hardware.device)
        if columns.n_rows <= _MOST_UNSHARED_ROWS:
            hardware = replace(hardware, n_threads=1)
        elif is_cpu and columns.n_rows < CHUNK_ROWS:  # an even count of equal parts
            n_parts = 2 * math.ceil(columns.n_rows / 2 / size)
            size = math.ceil(columns.n_rows / n_parts / TILE_ROWS) * TILE_ROWS
        size = FEW_ROWS if isinstance(networks, NetworkSum) else size

        def mean(own: Array) -> Array:
            total = networks(own) if networks else np.zeros((len(own), self.n_outputs))
            if function.members:
                features = pad_rows(own, TILE_ROWS if columns.n_rows > FEW_ROWS else 1)
                if not is_cpu:
                    features = to_device(features, hardware.device)
                elif self.is_monotone:  # float32 would round a row by its place
                    features = features.astype(np.float64)
                total += to_numpy(function.mean(features))[: len(own)]
            return total

        scores = np.empty((columns.n_rows, self.n_outputs))
        for rows in chunks(columns.n_rows, max(size, CHUNK_ROWS)):
            features = read_features(on_host.encoder.blocks, cells := TableCells(columns, rows))
            jobs = [partial(mean, features[part]) for part in chunks(len(features), size)]
            rest, *means = hardware.run(call, [partial(self._corrected, cells), *jobs])
            np.add(rest, np.concatenate(means), scores[rows])
        return scores

    def _corrected(self, cells: TableCells) -> Array:
        """The score without the members."""
        return sum((correction(cells) for correction in self.corrections), self.intercept)

    def cut(self, n_rounds: int) -> Self:
        """The model as it stood after `n_rounds` rounds, or NNBoostError if that is lost."""
        if n_rounds >= self.n_rounds:
            return self
        if n_rounds <= 0:
            return type(self)(self.start)
        members = tuple(member.cut(n_rounds) for member in self.members)
        mixtures = tuple(each for each in self.mixtures if each.added <= n_rounds)
        progress = tuple(each for each in self.progress if each.added <= n_rounds)
        cut = replace(
            self, members=members, mixtures=mixtures, progress=progress, n_rounds=n_rounds
        )
        return replace(cut, config_start=min(self.config_start, n_rounds))

    def function(self, most_at_once: int) -> EnsembleFunction:
        """The form that runs, with up to this many networks in one product. It is made once."""
        if most_at_once not in self._functions:
            used = np.flatnonzero(self.weights).tolist() or [0]
            self._functions[most_at_once] = self._function_of(used, most_at_once)
        return self._functions[most_at_once]

    @cached_property
    def _functions(self) -> dict[int, EnsembleFunction]:
        """A cache that referred to the model would keep its copies on a GPU after its last use."""
        return {}

    @cached_property
    def _for_few_rows(self) -> tuple[NetworkSum | None, EnsembleFunction]:
        return self._split(_FEW_ROWS_NETWORKS)

    @cached_property
    def _for_batches(self) -> tuple[TiledSum | NetworkSum | None, EnsembleFunction]:
        """A monotone model has no tiles if they round a row by its place."""
        networks, others = self._split(_CPU_BATCH[1])
        tiled = TiledSum.of(networks) if networks else None
        if tiled and self.is_monotone and not tiled.rounds_rows_alike():
            return networks, others
        return tiled, others

    def _split(self, most_at_once: int) -> tuple[NetworkSum | None, EnsembleFunction]:
        """The members that are sums of networks, and the others."""
        assert self.encoder is not None
        weights, expansions, summands, others = self.weights, [], [], []
        for i in np.flatnonzero(weights).tolist():
            if own := self.members[i].summands():
                expansions.append(self.encoder.expansions[i])
                summands.append([(network, weights[i] * gain) for network, gain in own])
            else:
                others.append(i)
        networks = NetworkSum.of(expansions, summands) if summands else None
        return networks, self._function_of(others, most_at_once)

    def _function_of(self, used: list[int], most_at_once: int) -> EnsembleFunction:
        assert self.encoder is not None
        return EnsembleFunction(
            self.intercept,
            replace(self.encoder, expansions=tuple(self.encoder.expansions[i] for i in used)),
            tuple(self.members[i].function(most_at_once) for i in used),
            tuple(self.weights[i] for i in used),
            self.corrections,
        )

    def is_sound(self) -> bool:
        last_change = max((member.last_change for member in self.members), default=0)
        return (
            self.start.ndim == 1
            and len(self.members) == (self.encoder.n_members if self.encoder else 0)
            and all(each.shift.shape == self.start.shape for each in self.mixtures)
            and all(
                len(self.members) == len(each.weights) * self.group_size for each in self.mixtures
            )
            and min(self.config_start, last_change) >= 0
            and max(self.config_start, last_change) <= self.n_rounds
        )
