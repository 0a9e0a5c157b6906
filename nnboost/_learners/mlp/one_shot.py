"""The portfolio's learner: one long fit of a member's whole score, stopped on held-out rows."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from torch import Tensor

from nnboost._learners.base import FitTask, Learner
from nnboost._learners.mlp.architectures import NetworkShape, Perceptron, stacked, unstacked
from nnboost._learners.mlp.descent import Descent
from nnboost._learners.mlp.fitting import BatchPlan, fit
from nnboost._learners.mlp.learner import USUAL_ROWS, configured_widths, constrained, rank_plan
from nnboost._learners.mlp.periodic import EmbeddingShape, PeriodicDescent
from nnboost._model.network import Network
from nnboost._model.periodic import PeriodicEmbedding, PeriodicNetwork
from nnboost._model.weak_model import WeakModel
from nnboost._params import Params

#: `n_steps` is for up to so many rows, and grows with the root of any more.
_FEW_ROWS = 4000
#: The weights' running mean is updated after every so many steps, and spans about so many updates.
_STEPS_PER_UPDATE, _SPAN = 4, 8
#: It is validated so many times in a whole fit, which ends after so many checks without a gain.
_N_CHECKS, _PATIENCE = 25, 3
#: A fit also ends if, at its latest rate of gain, its excess loss would stay above this.
_HOPELESS_EXCESS = 0.2


@dataclass(frozen=True)
class OneShotLearner(Learner):
    """Fits one perceptron for each member, and keeps the best running mean of its weights."""

    hidden_widths: tuple[int, ...]
    n_steps: int
    batch_size: int
    rate: float
    weight_decay: float
    activation: str = "relu"
    input_dropout: float = 0.0
    hidden_dropout: float = 0.0
    #: An L1 penalty on the inputs' scales.
    sparsity: float = 0.0
    #: The strength of Muon, up to 1.
    muon: float = 0.0
    embedding: EmbeddingShape | None = None

    def configured(self, params: Params, n_rows: int) -> Self:
        batch_size = self.batch_size * round(max(n_rows / USUAL_ROWS, 1) ** 0.25)
        return replace(
            self,
            hidden_widths=configured_widths(self.hidden_widths, params, n_rows),
            n_steps=round(self.n_steps * max(n_rows / _FEW_ROWS, 1) ** 0.5),
            batch_size=min(params.batch_size or min(batch_size, max(n_rows // 8, 32)), n_rows),
            embedding=None if params.encoding == "plain" else self.embedding,
        )

    def can_continue(self, model: WeakModel) -> bool:
        return False

    def fit(self, task: FitTask) -> list[WeakModel]:
        assert task.excess_loss is not None
        members, backend = list(task.previous), task.backend
        descent = self._descent(task)
        best = _BestMean(descent, len(members), task.excess_loss)
        plan = BatchPlan(
            self.n_steps, self.batch_size, self.rate,
            hidden_dropout=self.hidden_dropout, after_step=best.after_step,
        )  # fmt: skip
        streams = [task.stream("batches", member, backend.peers.rank) for member in members]
        dropout = [self.input_dropout] * len(members)
        fit(descent, task.targets, rank_plan(plan, task), dropout, backend, streams)
        return backend.peers.first(best.final())

    def _descent(self, task: FitTask) -> Descent:
        embeddings, n_inputs = self._embeddings(task), task.n_inputs
        if embeddings:
            n_numbers, _, width = embeddings[-1].mixing.shape
            n_inputs += n_numbers * width

        widths = (n_inputs, *self.hidden_widths, task.targets.weight.shape[2])
        activation, none = "relu" if task.encoder.directions else self.activation, np.zeros(0, bool)
        shape = NetworkShape(widths, activation, none.astype(np.int64), none, none)
        starts = {m: Perceptron().new(shape, task.stream("weights", m)) for m in task.previous}
        start = stacked(list(starts.values()), task.backend.device)
        penalty = start.scale.new_full((len(starts), 1, 1), self.sparsity)
        settings = replace(Perceptron().optimizer(self.weight_decay, penalty), muon=self.muon)
        # A column that one fit leaves out would be lost to its member for good.
        params = task.params.model_copy(update={"feature_fraction": 1.0})
        settings = constrained(settings, replace(task, n_inputs=n_inputs, params=params), starts)
        if embeddings:
            return PeriodicDescent(start, settings, task.backend.fitting_dtype, embeddings)
        return Descent(start, settings, task.backend.fitting_dtype)

    def _embeddings(self, task: FitTask) -> list[PeriodicEmbedding]:
        """Each member's, of its most relevant numbers, or none at all."""
        if self.embedding is None or task.encoder.interactions:
            return []
        embeddings = []
        for member in task.previous:
            places = task.encoder.smooth_numbers(member)
            relevance = task.encoder.expansions[member].gain[places]
            places = places[np.argsort(-relevance, kind="stable")][: self.embedding.max_numbers]
            if len(places):
                rng = task.stream("embedding", member)
                embeddings.append(self.embedding.new(np.sort(places), rng))
        return embeddings


class _BestMean:
    """Follows a running mean of the weights, and keeps it where the held-out loss is lowest."""

    def __init__(
        self, descent: Descent, n_members: int, excess_loss: Callable[[Sequence[WeakModel]], float]
    ) -> None:
        self._descent, self._n_members, self._excess_loss = descent, n_members, excess_loss
        self._weights: list[Tensor] = [*descent.network.arrays]
        if isinstance(descent, PeriodicDescent):
            self._weights.append(descent.embedding)
        self._means = [each.clone() for each in self._weights]
        self._best, self._excesses, self._n_steps = self._models(), [math.inf], 0
        self._has_stopped = False

    def after_step(self, done: float) -> bool:
        """Return whether to stop, when this share of the fit is done."""
        self._n_steps += 1
        if self._n_steps % _STEPS_PER_UPDATE:
            return False
        # At first the weights move fast, and a long span would only lag behind them.
        span = min(1 + self._n_steps / _STEPS_PER_UPDATE / 5, _SPAN)
        for mean, weight in zip(self._means, self._weights, strict=True):
            mean.lerp_(weight, 1 / span)
        if done * _N_CHECKS < len(self._excesses):
            return False
        self._check()
        excesses, n_checks = self._excesses, len(self._excesses) - 1
        best = int(np.argmin(excesses))
        gain = max(excesses[max(n_checks - 2, 0)] - excesses[best], 0) / 2
        is_hopeless = excesses[best] - gain * (1 - done) * _N_CHECKS > _HOPELESS_EXCESS
        self._has_stopped = is_hopeless or n_checks - best >= max(_PATIENCE, best / 2)
        return self._has_stopped

    def final(self) -> list[WeakModel]:
        if not self._has_stopped:
            self._check()
        return self._best

    def _check(self) -> None:
        models = self._models()
        if (excess := self._excess_loss(models)) < min(self._excesses):
            self._best = models
        self._excesses.append(excess)

    def _models(self) -> list[WeakModel]:
        descent = self._descent
        networks: list[Network] = unstacked(descent.network.holding(self._means), self._n_members)
        if not isinstance(descent, PeriodicDescent):
            return [*networks]
        return [*map(PeriodicNetwork, descent.unstacked(self._means[-1]), networks)]
