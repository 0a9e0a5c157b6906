"""One round: fit a network for each member, choose its step, and perhaps correct its chain."""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from nnboost import logs
from nnboost.methods import sampling
from nnboost.methods.additive import corrective
from nnboost.methods.additive.chain import Chain, Learner, stack_features
from nnboost.methods.additive.ground import Ground, Judge
from nnboost.methods.additive.model import AdditiveModel
from nnboost.methods.additive.watcher import Trace
from nnboost.methods.newton import Position, step_over_score, write_lesson
from nnboost.methods.recipe import Recipe
from nnboost.methods.teacher import DIVERGED_ERROR, STEP_SHARES, Teacher
from nnboost.networks.fitting import Schedule, take
from nnboost.networks.network import Network
from nnboost.objectives.base import Objective
from nnboost.params import Params

_RELEARNED_PER_STEP = 0.6


@dataclass(frozen=True, eq=False)
class _Start:
    """One member at the start of the round."""

    member: int
    trace: Trace
    seen: NDArray[np.int64]
    #: The size of each output's target.
    unit: Tensor
    relearned: float
    judge: Judge
    #: Kept only for a corrective step.
    position: Position | None


class Round:
    def __init__(
        self,
        model: AdditiveModel,
        ground: Ground,
        params: Params,
        recipe: Recipe,
        objective: Objective,
    ) -> None:
        self._model, self._ground, self._params = model, ground, params
        self._recipe, self._objective = recipe, objective
        self._backend, self._encoder = ground.backend, ground.rows.encoder
        self._number = model.n_rounds + 1
        is_grownet, interval = params.boosting == "grownet", params.corrective_interval
        self._corrects = is_grownet and interval > 0 and self._number % interval == 0
        hidden = recipe.hidden_widths
        d_inputs = self._encoder.width + hidden[-1] * recipe.is_stacked
        self._widths = (d_inputs, *hidden, model.n_outputs)
        self._teacher = Teacher(
            ground.rows, self._widths, self._number, params, recipe, ground.backend
        )

    def run(self, members: list[int], first_position: Position | None) -> tuple[Chain, ...]:
        """Return every chain after this round. A new model's members share `first_position`."""
        rows = self._ground.rows
        shape = (2, len(members), rows.n_rows, self._model.n_outputs)
        weight, pull = torch.empty(shape, dtype=torch.float32, device=rows.home)
        starts = [self._begin(m, first_position, weight[i], pull[i]) for i, m in enumerate(members)]
        fitted = self._fit(starts, weight, pull)
        chains = list(self._model.chains)
        for i in range(len(members)):
            start = starts.pop(0)  # so that its old scores can be freed
            trace = self._step(start, self._backend.peers.first(fitted.pick(i)), weight[i], pull[i])
            if trace is not None:
                trace = self._correct(start, trace) if self._corrects else trace
                self._ground.tracer.add(start.member, trace, self._model.n_open)
                chains[start.member] = trace.learners
        return tuple(chains)

    def _begin(
        self, member: int, position: Position | None, weight: Tensor, pull: Tensor
    ) -> _Start:
        ground, peers = self._ground, self._backend.peers
        trace = ground.tracer.follow(member, self._model.chains[member], self._model.n_open)
        position = position or ground.position(trace.scores, self._objective)
        row_weight = ground.targets.weight
        is_seen = sampling.bag(ground.targets, self._params, self._number - 1, member, peers.rank)
        is_seen &= ~ground.holdouts.is_held[member] & (row_weight > 0).numpy(force=True)
        share = self._recipe.relearned
        if self._params.relearn_fraction is None and share:
            # Relearning brings its own errors, which must stay below what is left to learn.
            share = min(share, _RELEARNED_PER_STEP * step_over_score(position, trace.scores, peers))
        relearned = (share, trace.scores)
        mask = torch.from_numpy(is_seen).to(row_weight.device)
        judge = ground.judge(member, position, self._objective)
        taught = judge.calibrated(position, mask)
        unit = write_lesson(taught, relearned, row_weight, mask, self._params, peers, weight, pull)
        kept = position if self._corrects else None
        return _Start(member, trace, np.flatnonzero(is_seen), unit.cpu(), share, judge, kept)

    def _fit(self, starts: list[_Start], weight: Tensor, pull: Tensor) -> Network:
        previous = {
            start.member: start.trace.learners[-1].network if start.trace.learners else None
            for start in starts
        }
        seen = [start.seen for start in starts]
        return self._teacher.fit(previous, partial(self._inputs, starts), weight, pull, seen)

    def _inputs(self, starts: list[_Start], rows: Tensor) -> Tensor:
        inputs = self._ground.rows.batches([start.member for start in starts], rows)
        if not self._recipe.is_stacked:
            return inputs
        hiddens = (start.trace.hidden for start in starts)
        joined = [
            stack_features(
                inputs[:, i], None if h is None else take(h, rows[:, i]), self._widths[0]
            )
            for i, h in enumerate(hiddens)
        ]
        return torch.stack(joined, 1)

    def _step(self, start: _Start, network: Network, weight: Tensor, pull: Tensor) -> Trace | None:
        """The member's chain with the new network at its best step, or None for no step."""
        recipe, old = self._recipe, start.trace
        if not start.unit.any():
            return None

        def learner_at(share: float) -> Learner:
            step = share * recipe.shrinkage
            keep, number = 1 - step * start.relearned, self._number
            gain, limit = step * start.unit, recipe.limit
            return Learner(network, gain, keep, number, number, limit, recipe.is_stacked, share)

        outputs, hidden = self._ground.tracer.evaluate(start.member, learner_at(1), old)
        sums = [(weight * outputs).mul_(outputs).sum(), (pull * outputs).sum(), weight.sum()]
        curvature, slope, total_weight = self._backend.peers.total(torch.stack(sums)).tolist()
        if not (
            curvature - 2 * slope <= DIVERGED_ERROR * total_weight
            and network.is_finite()
            and start.unit.isfinite().all()
        ):
            self._teacher.warn_of_divergence()
            return None

        learners: list[Learner | None] = [learner_at(1)]
        if self._ground.holdouts.exist:
            # A chain's first network always counts, so that no model stays untrained by chance.
            learners = [None] * bool(old.learners) + [learner_at(share) for share in STEP_SHARES]
            scores, moves = (
                old.scores[start.judge.rows],
                outputs[start.judge.rows.to(outputs.device)],
            )
            best = start.judge.best(
                [each.add_to(scores, moves) if each else scores for each in learners]
            )
            learners = learners[best:]
        learner = learners[0]
        step = float(learner.gain.max() / start.unit.max()) if learner else 0.0
        if step > 1 and step * curvature > 2 * slope and not recipe.limit:
            logs.warn(
                "A step diverged, and its round was discarded. Try a learning_rate of 1 or less"
            )
            return None
        return old.then(learner, outputs, hidden) if learner else None

    def _correct(self, start: _Start, trace: Trace) -> Trace:
        ground, peers, member, chain = (
            self._ground,
            self._backend.peers,
            start.member,
            trace.learners,
        )
        position = start.position
        assert position is not None
        window = chain[-self._params.corrective_window :]
        settled = ground.tracer.trace(member, chain[: -len(window)])
        sums = torch.stack(
            [
                position.curvature.sum(0) @ start.unit.to(ground.base) ** 2,
                ground.base.new_tensor(len(start.seen)),
            ]
        )
        energy, n_rows = peers.total(sums).tolist()

        def loss(batch: Tensor, own_scores: Tensor) -> Tensor:
            batch = batch.to(ground.base.device)
            scores = ground.base[batch] + own_scores.to(ground.base.device)
            total = position.take(batch).loss(scores, ground.targets.take(batch), self._objective)
            return total * (n_rows / max(energy, 1e-300))

        def inputs(batch: Tensor) -> Tensor:
            return ground.rows.batches([member], batch.to(ground.rows.home)[None, None])[0, 0]

        batch_size = self._recipe.batch_size * (1 if self._params.batch_size else 2)
        schedule = Schedule(math.ceil(n_rows / batch_size), batch_size, self._recipe.rate, 0.0)
        rng = self._teacher.stream("corrective batches", member, peers.rank)
        batches = corrective.whole_query_batches(
            start.seen, ground.targets.query, schedule.n_steps, rng
        )
        rows = corrective.Rows(settled, inputs, loss)
        learns_rates = self._params.boost_rate == "learned"
        window = corrective.correct(
            window, rows, batches, schedule, learns_rates, self._number, self._backend
        )

        corrected = ground.tracer.trace(member, settled.learners + window)
        if not all(peers.gather(bool(corrected.scores.isfinite().all()))):
            self._teacher.warn_of_divergence()
            return trace
        held = start.judge.rows
        if (
            ground.holdouts.exist
            and start.judge.best([trace.scores[held], corrected.scores[held]]) == 0
        ):
            return trace
        return corrected
