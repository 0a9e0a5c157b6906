"""A member of `gbnn` and `grownet`: a chain of steps, each adding a weak model to the score."""

import math
from collections.abc import Sequence
from dataclasses import field, replace
from functools import cached_property
from itertools import groupby
from typing import Any, Self

import numpy as np

from nnboost._model.ensemble import Member, MemberFunction
from nnboost._model.network import LayerFunction, Network, Perceptrons, plain_layer
from nnboost._model.network_sum import Summands
from nnboost._model.periodic import PeriodicEmbedding, PeriodicNetwork
from nnboost._model.weak_model import WeakModel
from nnboost._utils.arrays import Array, Doubles, namespace, soft_clip, widened
from nnboost._utils.records import TRANSIENT, Record
from nnboost.errors import NNBoostError


class Stage(Record):
    """The networks of some steps, ready to run: score ← keep · score + Σ gain · network."""

    networks: Perceptrons
    gain: Doubles  # (networks, 1, outputs)
    keep: float
    limit: float | None
    is_stacked: bool
    embedding: PeriodicEmbedding | None = None

    def evaluate(
        self, inputs: Array, hidden: Array | None, layer: LayerFunction = plain_layer
    ) -> tuple[Array, Array | None]:
        """The networks' outputs, and the hidden layer that a stacked stage hands to the next."""
        if self.embedding:
            inputs = self.embedding(inputs)
        if not self.is_stacked:
            return self.networks.forward(inputs, layer)[0], None
        inputs = stack_features(inputs, hidden, self.networks.weights[0].shape[1])
        outputs, hiddens = self.networks.forward(inputs, layer)
        return outputs, hiddens[0]


class Step(Record):
    """What one round adds to a chain: score ← keep · score + gain · model(inputs)."""

    model: WeakModel
    gain: Doubles  # (outputs,)
    keep: float
    #: The round that added it, and the last that changed it.
    added: int
    revised: int
    #: The greatest size of what it adds, or None for no limit.
    limit: float | None = None
    #: Whether its inputs go on with the last hidden layer of the step before.
    is_stacked: bool = False
    #: So many of the chain's first steps are retired: from this step on, the score skips them.
    n_retired: int = 0
    #: What it was until `revised`.
    before: "Step | None" = field(default=None, metadata=TRANSIENT)

    @property
    def stacked_width(self) -> int:
        return self.model.widths[-2] if isinstance(self.model, Network) and self.is_stacked else 0

    def compiled(self) -> "Stage | Step":
        """The step ready to run. Networks have a quicker form, and other weak models need none."""
        model, embedding = self.model, None
        if isinstance(model, PeriodicNetwork):
            embedding, model = model.embedding, model.network
        if not isinstance(model, Network):
            return self
        gain = self.gain[None, None]
        return Stage(model.dense(), gain, self.keep, self.limit, self.is_stacked, embedding)

    def evaluate(self, inputs: Array, *_: object) -> tuple[Array, None]:
        """As `Stage.evaluate`."""
        return self.model(inputs)[None], None

    def as_of(self, n_rounds: int) -> "Step":
        if self.revised <= n_rounds:
            return self
        if self.before is None:
            raise NNBoostError(
                f"Round {n_rounds} cannot be rebuilt: compact or later corrective steps replaced "
                "its networks, and a saved model keeps only the round that was saved"
            )
        return self.before.as_of(n_rounds)

    def is_sound(self) -> bool:
        return self.gain.ndim == 1 and self.keep >= 0 and (self.limit is None or self.limit > 0)


class ChainFunction(MemberFunction):
    stages: tuple[Stage | Step, ...]

    def __call__(self, inputs: Array) -> Array:
        scores, hidden = 0.0, None
        for stage in self.stages:
            outputs, hidden = stage.evaluate(inputs, hidden)
            scores = advance(scores, outputs, stage.gain, stage.keep, stage.limit)
        return scores


class Chain(Member):
    """A score that starts at zero and goes through its steps in order.

    It skips those that are retired, which are kept only for the rounds before.
    """

    steps: tuple[Step, ...] = ()
    #: How many of the last steps the next round may still change.
    n_open: int = field(default=0, metadata=TRANSIENT)

    @cached_property
    def last_change(self) -> int:
        return self.steps[-1].added if self.steps else 0

    @property
    def latest(self) -> WeakModel | None:
        return self.steps[-1].model if self.steps else None

    def cut(self, n_rounds: int) -> Self:
        steps = (step.as_of(n_rounds) for step in self.steps if step.added <= n_rounds)
        return replace(self, steps=tuple(steps))

    def function(self, most_at_once: int) -> ChainFunction:
        stages: list[Stage | Step] = []
        for kind, group in groupby(self.steps[n_retired(self.steps) :], _kind):
            alike = list(group)
            if kind is None:
                stages += [step.compiled() for step in alike]
            else:
                size = max(most_at_once // kind[0], 1)
                stages += [_merged(alike[i : i + size]) for i in range(0, len(alike), size)]
        return ChainFunction(tuple(stages))

    def summands(self) -> Summands | None:
        steps: Any = self.steps[n_retired(self.steps) :]
        for step in steps:
            is_network = isinstance(step.model, Network | PeriodicNetwork)
            if not is_network or step.limit or step.is_stacked:
                return None
        return [(step.model, gain) for step, gain in zip(steps, _kept_gains(steps), strict=True)]

    def features(self, inputs: Array) -> Array:
        """The latest weak model's, which has relearned most of the score or read the others'."""
        if not self.steps:
            return inputs[:, :0]
        *earlier, last = self.steps
        if isinstance(last.model, Network) and last.is_stacked:
            hidden = None
            for step in earlier:
                hidden = step.compiled().evaluate(inputs, hidden)[1]
            inputs = stack_features(inputs, hidden, last.model.widths[0])
        return last.model.features(inputs)

    def is_sound(self) -> bool:
        return all(0 <= step.n_retired <= i for i, step in enumerate(self.steps))


def n_retired(steps: Sequence[Step]) -> int:
    return steps[-1].n_retired if steps else 0


def advance(scores: Array, outputs: Array, gain: Array, keep: float, limit: float | None) -> Array:
    """The scores after a stage, given its networks' outputs (networks, rows, outputs)."""
    xp = namespace(outputs)
    move = xp.sum(xp.astype(outputs, gain.dtype) * gain, axis=0)
    return keep * scores + (move.clip(-limit, limit) if limit else move)


def stack_features(inputs: Array, hidden: Array | None, width: int) -> Array:
    """Join inputs with a hidden layer, cut or padded to `width`. The first step has none."""
    if hidden is not None:  # unclipped, an outlying row would grow from step to step
        xp = namespace(inputs)
        inputs = xp.concat([inputs, soft_clip(xp.astype(hidden, inputs.dtype))], axis=-1)
    return widened(inputs, width)


def _kind(step: Step) -> tuple[int, tuple[int, ...], str] | None:
    """What steps must share to run in one product, or None for a step that runs alone."""
    if not isinstance(network := step.model, Network) or step.limit or step.is_stacked:
        return None
    return network.shape


def _kept_gains(steps: Sequence[Step]) -> list[Doubles]:
    """Each step's gain, times the share of it that the later ones keep."""
    keeps = [step.keep for step in steps]
    return [step.gain * math.prod(keeps[i + 1 :]) for i, step in enumerate(steps)]


def _merged(steps: Sequence[Step]) -> Stage:
    """Successive steps as one stage."""
    stages: list[Any] = [step.compiled() for step in steps]
    networks = Perceptrons.joined([each.networks for each in stages])
    gain, keep = np.stack(_kept_gains(steps))[:, None], math.prod(step.keep for step in steps)
    return replace(stages[0], networks=networks, gain=gain, keep=keep)
