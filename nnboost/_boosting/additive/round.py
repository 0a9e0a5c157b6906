"""One round: fit a network for each member, choose its step, and perhaps correct its chain."""

from functools import partial

import numpy as np
import torch
from torch import Tensor

from nnboost._boosting import sampling
from nnboost._boosting.additive.chain import Chain, Learner, stack_features
from nnboost._boosting.additive.corrective import Correction
from nnboost._boosting.additive.ground import Ground, Start
from nnboost._boosting.additive.model import AdditiveModel
from nnboost._boosting.additive.watcher import Trace
from nnboost._boosting.newton import Derivatives, step_over_score, write_lesson
from nnboost._boosting.recipe import RoundConfig
from nnboost._boosting.teacher import DIVERGED_ERROR, STEP_SHARES, LearnerFitter
from nnboost._learners.fitting import take
from nnboost._learners.network import Network
from nnboost._objectives.base import Objective
from nnboost._params import Params
from nnboost._utils import logs

_RELEARNED_PER_STEP = 0.6


class Round:
    def __init__(
        self,
        model: AdditiveModel,
        ground: Ground,
        params: Params,
        recipe: RoundConfig,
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
        self._teacher = LearnerFitter(
            ground.rows, self._widths, self._number, params, recipe, ground.backend
        )

    def run(self, members: list[int], first_position: Derivatives | None) -> tuple[Chain, ...]:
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
                if self._corrects:
                    trace = Correction(self._ground, start, self._teacher).apply(trace)
                self._ground.tracer.add(start.member, trace, self._model.n_open)
                chains[start.member] = trace.learners
        return tuple(chains)

    def _begin(
        self, member: int, position: Derivatives | None, weight: Tensor, pull: Tensor
    ) -> Start:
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
        return Start(member, trace, np.flatnonzero(is_seen), unit.cpu(), share, judge, kept)

    def _fit(self, starts: list[Start], weight: Tensor, pull: Tensor) -> Network:
        previous = {
            start.member: start.trace.learners[-1].network if start.trace.learners else None
            for start in starts
        }
        seen = [start.seen for start in starts]
        return self._teacher.fit(previous, partial(self._inputs, starts), weight, pull, seen)

    def _inputs(self, starts: list[Start], rows: Tensor) -> Tensor:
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

    def _step(self, start: Start, network: Network, weight: Tensor, pull: Tensor) -> Trace | None:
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
        if curvature == 0:  # the network is still zero on every row
            return None

        learner: Learner | None = learner_at(1)
        if self._ground.holdouts.exist:
            # A chain's first network always counts, so that no model stays untrained by chance.
            choices = [None] * bool(old.learners) + [learner_at(share) for share in STEP_SHARES]
            held = start.judge.rows
            scores, moves = old.scores[held], outputs[held.to(outputs.device)]
            candidates = [each.add_to(scores, moves) if each else scores for each in choices]
            learner = choices[start.judge.best(candidates)]
        step = float(learner.gain.max() / start.unit.max()) if learner else 0.0
        if step > 1 and step * curvature > 2 * slope and not recipe.limit:
            logs.warn(
                "A step diverged, and its round was discarded. Try a learning_rate of 1 or less"
            )
            return None
        return old.then(learner, outputs, hidden) if learner else None
