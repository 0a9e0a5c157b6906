"""One round: fit a network for each member, choose its step, and perhaps correct its chain."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from nnboost._boosting import sampling
from nnboost._boosting.additive.cache import ChainCache, ChainState, advanced
from nnboost._boosting.additive.corrective import Correction
from nnboost._boosting.fitter import DIVERGED_ERROR, STEP_SHARES, LearnerFitter
from nnboost._boosting.newton import Derivatives, step_over_score, write_targets
from nnboost._boosting.rows import PreparedRows
from nnboost._boosting.sample import Holdout, Sample
from nnboost._learners.fitting import FitTargets, take
from nnboost._model.chain import Chain, Step, stack_features
from nnboost._model.network import Network
from nnboost._objectives.base import Objective
from nnboost._utils import logs

_RELEARNED_PER_STEP = 0.6


@dataclass(frozen=True, eq=False)
class _Start:
    """One member at the start of a round."""

    member: int
    state: ChainState
    seen: np.ndarray
    #: The size of each output's target.
    unit: Tensor
    relearned: float
    holdout: Holdout | None
    #: Kept only for a corrective step.
    derivatives: Derivatives | None


@dataclass(frozen=True, eq=False)
class AdditiveRound:
    rows: PreparedRows
    caches: Sequence[ChainCache]
    fitter: LearnerFitter
    objective: Objective

    def run(self, chains: dict[int, Chain], shared: Derivatives | None) -> dict[int, Chain]:
        """The learning members' chains after this round."""
        shape = (2, len(chains), *self.rows.base.shape)
        weight, target = torch.empty(shape, dtype=torch.float32, device=self.rows.inputs.home)
        starts = [
            self._begin(member, chain, shared, weight[i], target[i])
            for i, (member, chain) in enumerate(chains.items())
        ]
        previous = {
            m: chain.steps[-1].network if chain.steps else None for m, chain in chains.items()
        }
        seen = [start.seen for start in starts]
        targets = FitTargets(partial(self._inputs, starts), weight, target, seen)
        grown = {}
        for i, network in enumerate(self.fitter.fit(previous, targets)):
            start = starts.pop(0)  # so that its old scores can be freed
            if (state := self._step(start, network, weight[i], target[i])) is None:
                continue
            member, cache = start.member, self.caches[start.member]
            if start.derivatives is not None:
                known = (self.objective, start.derivatives, start.unit, start.seen)
                correction = Correction(self.rows, member, self.fitter, *known)
                state = correction.apply(state, cache, start.holdout)
            grown[member] = replace(chains[member], steps=state.steps)
            cache.follow(grown[member], state)
        return chains | grown

    def _begin(
        self, member: int, chain: Chain, shared: Derivatives | None, weight: Tensor, target: Tensor
    ) -> _Start:
        rows, params, peers = self.rows, self.fitter.params, self.fitter.backend.peers
        state, number = self.caches[member].follow(chain), self.fitter.round_number
        now = shared or Derivatives.at(rows.base + state.scores, rows.targets, self.objective)
        is_seen = sampling.bag(rows.targets, params, number - 1, member, peers.rank)
        is_seen &= rows.may_learn_from(member)
        share = self.fitter.config.relearned
        if params.relearn_fraction is None and share:
            # Relearning brings its own errors, which must stay below what is left to learn.
            share = min(share, _RELEARNED_PER_STEP * step_over_score(now, state.scores, peers))
        mask, holdout, taught = torch.from_numpy(is_seen).to(rows.base.device), None, now
        if rows.holdouts.exist:
            held = Sample.of(
                rows.holdouts.is_held[member], now, rows.targets, self.objective, peers
            )
            holdout = Holdout(held, rows.base[held.rows])
            if self.objective.needs_calibration:
                taught = _calibrated(now, rows.targets.weight, mask, held)
        relearned = (share, state.scores)
        unit = write_targets(
            taught, relearned, rows.targets.weight, mask, params, peers, weight, target
        )
        interval = params.corrective_interval if params.boosting == "grownet" else 0
        kept = now if interval and number % interval == 0 else None
        return _Start(member, state, np.flatnonzero(is_seen), unit.cpu(), share, holdout, kept)

    def _inputs(self, starts: list[_Start], rows: Tensor) -> Tensor:
        inputs = self.rows.inputs.batches([start.member for start in starts], rows)
        if not self.fitter.config.is_stacked:
            return inputs
        joined = []
        for i, hidden in enumerate(start.state.hidden for start in starts):
            hidden = None if hidden is None else take(hidden, rows[:, i]).to(inputs.device)
            joined.append(stack_features(inputs[:, i], hidden, self.fitter.widths[0]))
        return torch.stack(joined, 1)

    def _step(
        self, start: _Start, network: Network, weight: Tensor, target: Tensor
    ) -> ChainState | None:
        """The member's chain with the new network at its best step, or None for no step."""
        config, old, number = self.fitter.config, start.state, self.fitter.round_number
        if not start.unit.any():
            return None

        def step_of(share: float) -> Step:
            size = share * config.shrinkage
            gain, keep = size * start.unit.numpy(), 1 - size * start.relearned
            return Step(network, gain, keep, number, number, config.limit, config.is_stacked, share)

        if not (network.is_finite() and start.unit.isfinite().all()):
            self.fitter.warn_of_divergence()
            return None
        outputs, hidden = self.caches[start.member].evaluate(step_of(1.0), old)
        sums = [(weight * outputs).mul_(outputs).sum(), (target * outputs).sum(), weight.sum()]
        curvature, slope, total_weight = self.fitter.backend.peers.total(torch.stack(sums)).tolist()
        if not curvature - 2 * slope <= DIVERGED_ERROR * total_weight:
            self.fitter.warn_of_divergence()
            return None
        if curvature == 0:  # the network is still zero on every row
            return None

        step: Step | None = step_of(1.0)
        if start.holdout:
            # A chain's first network always counts, so that no model stays untrained by chance.
            choices = [None] * bool(old.steps) + [step_of(share) for share in STEP_SHARES]
            held = start.holdout.sample.rows
            scores, moves = old.scores[held], outputs[held.to(outputs.device)]
            candidates = [advanced(each, scores, moves) if each else scores for each in choices]
            step = choices[start.holdout.best(candidates)]
        size = step.share * config.shrinkage if step else 0.0
        if size > 1 and size * curvature > 2 * slope and not config.limit:
            logs.warn(
                "A step diverged, and its round was discarded. Try a learning_rate of 1 or less"
            )
            return None
        return old.then(step, outputs, hidden) if step else None


def _calibrated(now: Derivatives, row_weight: Tensor, is_seen: Tensor, held: Sample) -> Derivatives:
    """Shift every row's gradient until the seen rows' mean is that of the held rows.

    For a quantile this moves the level by the difference in coverage, so learning settles where
    the held rows are covered as asked.
    """
    weight = row_weight[:, None] * (now.curvature > 0)

    def mean_gradient(rows: Tensor) -> Tensor:
        sums = torch.stack([now.gradient[rows].sum(0), weight[rows].sum(0)])
        gradient, total_weight = held.peers.total(sums)
        return gradient / total_weight

    gap = (mean_gradient(held.rows) - mean_gradient(is_seen)).nan_to_num()
    return replace(now, gradient=now.gradient + weight * gap)
