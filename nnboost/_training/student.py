"""One small network, fitted to a model's scores."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray

from nnboost._data.columns import Columns
from nnboost._encoding.block import FeatureBlock, Style
from nnboost._encoding.encoder import Encoder
from nnboost._encoding.fitting import fit_encoder
from nnboost._encoding.target import EncodingTarget
from nnboost._learners.backend import Backend
from nnboost._learners.base import WeightedTargets
from nnboost._learners.inputs import EncodedRows
from nnboost._learners.mlp.architectures import NetworkShape, Perceptron, stacked, unstacked
from nnboost._learners.mlp.constraints import UNITS_PER_GROUP, weight_bounds
from nnboost._learners.mlp.descent import Descent, OptimizerSettings
from nnboost._learners.mlp.fitting import BatchPlan, fit
from nnboost._model.chain import Chain, Step
from nnboost._model.constraints import Constraints
from nnboost._model.ensemble import Ensemble
from nnboost._model.network import Network
from nnboost._model.weighted_sum import Scores
from nnboost._params import Params
from nnboost._utils.deadline import NO_DEADLINE, Deadline
from nnboost._utils.peers import Peers

#: Scores have no noise, so the fit is faster and freer than one to labels.
_BATCH_SIZE, _RATE, _WEIGHT_DECAY = 512, 0.04, 0.01
#: A wider network than this takes smaller steps.
_USUAL_SIZE = 64
#: Every score weighs at least this share of the usual, so that none can stray far.
_DAMPING = 0.1


@dataclass(frozen=True, eq=False)
class DistillationSet:
    """Features (rows, features), and the teacher's scores and their weights (rows, outputs)."""

    features: NDArray[np.float32]
    scores: NDArray[np.float64]
    weight: NDArray[np.float64]

    @staticmethod
    def damped(curvature: Scores) -> Scores:
        """The weights of scores at which the loss has this curvature."""
        return curvature + _DAMPING * curvature.mean(0).clip(1e-300)

    def __len__(self) -> int:
        return len(self.scores)

    def __add__(self, other: Self) -> Self:
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return type(self)(*map(np.concatenate, pairs))


def fit_student_encoder(
    table: Columns,
    scores: Scores,
    weight: Scores,
    constraints: Constraints,
    params: Params,
    style: Style,
    blocks: Sequence[FeatureBlock] = (),
) -> Encoder:
    """Fit it as if the teacher's scores were labels, and the model a constant."""
    row_weight = weight.mean(1)
    gradient = (np.average(scores, 0, row_weight) - scores) * row_weight[:, None]
    return fit_encoder(
        table,
        EncodingTarget.of(gradient, row_weight, np.zeros((1, len(scores)), bool), Peers()),
        [Style() if params.encoding == "plain" else style],
        directions=constraints.monotone_constraints,
        interactions=constraints.interaction_constraints,
        blocks=blocks,
        fingerprint="",
        seed=params.seed,
        peers=Peers(),
    )[0]


class Student:
    """A network with two hidden layers: score = mean + deviation · network(inputs).

    It minimises Σ weight · (score − teacher's score)², on standardised scores.
    """

    def __init__(
        self, encoder: Encoder, real: DistillationSet, backend: Backend, rng: np.random.Generator
    ) -> None:
        self._encoder, self._backend, self._rng = encoder, backend, rng
        self._mean = np.average(real.scores, 0, real.weight)
        self._deviation = np.sqrt(np.average((real.scores - self._mean) ** 2, 0, real.weight))
        self._network: Network | None = None

    def widths(self, hidden_size: int) -> tuple[int, ...]:
        hidden_size = max(hidden_size, UNITS_PER_GROUP * len(self._encoder.interactions))
        return self._encoder.width, hidden_size, hidden_size, len(self._mean)

    def fit(
        self,
        examples: DistillationSet,
        widths: tuple[int, ...],
        n_steps: int,
        deadline: Deadline = NO_DEADLINE,
    ) -> None:
        """Go on with the last network if it has these widths, and otherwise start a new one."""
        rows = EncodedRows(self._encoder, 1, examples.features, self._backend)
        deviation = self._deviation.clip(1e-300)
        weight = examples.weight * (deviation / deviation.max()) ** 2
        weight /= weight.mean()
        tables = (weight, weight * (examples.scores - self._mean) / deviation)
        weights, weighted = (torch.from_numpy(each[None]).float().to(rows.home) for each in tables)
        inputs = partial(rows.batches, [0])
        targets = WeightedTargets(inputs, weights, weighted, [np.arange(len(examples))])

        rate = _RATE * math.sqrt(min(_USUAL_SIZE / widths[1], 1))
        descent, plan = (
            self._descent(widths),
            BatchPlan(n_steps, _BATCH_SIZE, rate, deadline=deadline),
        )
        fit(descent, targets, plan, [0.0], self._backend, [self._rng])
        (self._network,) = unstacked(descent.network, 1)

    def model(self, n_rounds: int) -> Ensemble:
        """It stands for all of these rounds at once, so that no earlier one can be rebuilt."""
        assert self._network is not None
        step = Step(
            self._network, self._deviation, keep=1.0, added=min(n_rounds, 1), revised=n_rounds
        )
        return Ensemble(self._mean, self._encoder, (Chain((step,)),), n_rounds)

    def _descent(self, widths: tuple[int, ...]) -> Descent:
        encoder, start, device = self._encoder, self._network, self._backend.device
        origins, directions = encoder.origins(0), encoder.input_directions(0)
        if start is None or start.widths != widths:
            activation = "relu" if encoder.directions else "silu"
            shape = NetworkShape(widths, activation, origins, encoder.is_piece(0), directions != 0)
            start = Perceptron().new(shape, self._rng)
        optimizer = OptimizerSettings(_WEIGHT_DECAY)
        if encoder.directions or encoder.interactions:
            low, high = weight_bounds(start, origins, directions, encoder.interactions)
            optimizer = replace(optimizer, bounds=(stacked([low], device), stacked([high], device)))
        return Descent(stacked([start], device), optimizer, self._backend.fitting_dtype)
