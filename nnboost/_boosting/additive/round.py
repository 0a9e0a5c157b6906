"""Fitting a network for each of some chains. What becomes of it is the method's choice."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from nnboost._boosting import sampling
from nnboost._boosting.additive.cache import ChainCache, ChainState
from nnboost._boosting.config import RoundConfig
from nnboost._boosting.fitter import DIVERGED_ERROR, LearnerFitter
from nnboost._boosting.newton import Derivatives, step_over_score, write_targets
from nnboost._boosting.prepared import PreparedRows
from nnboost._boosting.sample import Sample
from nnboost._learners.fitting import FitTargets, take
from nnboost._model.chain import Chain, Step, stack_features
from nnboost._model.network import Network
from nnboost._objectives.base import Objective
from nnboost._utils import logs

_RELEARNED_PER_STEP = 0.6
#: A bounded step adds at most this many times its largest move on the training rows.
_HEADROOM = 5


@dataclass(frozen=True, eq=False)
class Start:
    """One member at the start of a round."""

    member: int
    state: ChainState
    seen: np.ndarray
    #: The size of each output's target.
    unit: Tensor
    relearned: float
    #: Kept only for GrowNet's choice of step and its corrective step.
    derivatives: Derivatives | None


@dataclass(frozen=True, eq=False)
class Proposal:
    """A member's new network, and what it makes of every training row."""

    start: Start
    network: Network
    outputs: Tensor
    hidden: Tensor | None
    #: A larger step than this would raise the loss of the rows that the network was fitted to.
    largest_size: float
    #: The largest output, in the units of the score, or 0 if the step needs no bound.
    reach: float
    config: RoundConfig
    round_number: int

    def step(self, share: float) -> Step:
        config, number, size = self.config, self.round_number, share * self.config.shrinkage
        gain, keep = size * self.start.unit.numpy(), 1 - size * self.start.relearned
        limit = config.limit or _HEADROOM * size * self.reach or None
        return Step(self.network, gain, keep, number, number, limit, config.is_stacked, share)

    def taken(self, share: float) -> ChainState | None:
        """The chain after this share of the full step, or None if it stays as it was."""
        size = share * self.config.shrinkage
        if size > max(self.largest_size, 1) and not self.config.limit:
            logs.warn(
                "A step diverged, and its round was discarded. Try a learning_rate of 1 or less"
            )
            return None
        return self.start.state.then(self.step(share), self.outputs, self.hidden) if share else None


@dataclass(frozen=True, eq=False)
class AdditiveRound:
    rows: PreparedRows
    caches: Sequence[ChainCache]
    fitter: LearnerFitter
    objective: Objective

    def propose(self, chains: dict[int, Chain], shared: Derivatives | None) -> Iterator[Proposal]:
        """A proposal for each member whose new network is of any use."""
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
        for i, network in enumerate(self.fitter.fit(previous, targets)):
            # Each start is let go, so that its old scores can be freed.
            if proposal := self._proposal(starts.pop(0), network, weight[i], target[i]):
                yield proposal

    def _begin(
        self, member: int, chain: Chain, shared: Derivatives | None, weight: Tensor, target: Tensor
    ) -> Start:
        rows, params, peers = self.rows, self.fitter.params, self.fitter.backend.peers
        state, number = self.caches[member].follow(chain), self.fitter.round_number
        now = shared or Derivatives.at(rows.base + state.scores, rows.targets, self.objective)
        is_seen = sampling.bag(rows.targets, params, number - 1, member, peers.rank)
        is_seen &= ~rows.holdouts.of(member) & (rows.targets.weight > 0).numpy(force=True)
        share = self.fitter.config.relearned
        if params.relearn_fraction is None and share:
            # Relearning brings its own errors, which must stay below what is left to learn.
            share = min(share, _RELEARNED_PER_STEP * step_over_score(now, state.scores, peers))
        mask, taught = torch.from_numpy(is_seen).to(rows.base.device), now
        if rows.holdouts.exist and self.objective.needs_calibration:
            held = Sample.of(rows.holdouts.of(member), now, rows.targets, self.objective, peers)
            taught = _calibrated(now, rows.targets.weight, mask, held)
        relearned = (share, state.scores)
        unit = write_targets(
            taught, relearned, rows.targets.weight, mask, params, peers, weight, target
        )
        kept = now if params.boosting == "grownet" else None
        return Start(member, state, np.flatnonzero(is_seen), unit.cpu(), share, kept)

    def _inputs(self, starts: list[Start], rows: Tensor) -> Tensor:
        inputs = self.rows.inputs.batches([start.member for start in starts], rows)
        if not self.fitter.config.is_stacked:
            return inputs
        joined = []
        for i, hidden in enumerate(start.state.hidden for start in starts):
            hidden = None if hidden is None else take(hidden, rows[:, i]).to(inputs.device)
            joined.append(stack_features(inputs[:, i], hidden, self.fitter.widths[0]))
        return torch.stack(joined, 1)

    def _proposal(
        self, start: Start, network: Network, weight: Tensor, target: Tensor
    ) -> Proposal | None:
        config, number = self.fitter.config, self.fitter.round_number
        if not start.unit.any():
            return None
        if not (network.is_finite() and start.unit.isfinite().all()):
            self.fitter.warn_of_divergence()
            return None
        bare = Step(network, start.unit.numpy(), 1.0, number, number, None, config.is_stacked)
        outputs, hidden = self.caches[start.member].evaluate(bare, start.state)
        sums = [(weight * outputs).mul_(outputs).sum(), (target * outputs).sum(), weight.sum()]
        curvature, slope, total_weight = self.fitter.backend.peers.total(torch.stack(sums)).tolist()
        if not curvature - 2 * slope <= DIVERGED_ERROR * total_weight:
            self.fitter.warn_of_divergence()
            return None
        if curvature == 0:  # the network is still zero on every row
            return None
        reach = 0.0
        # Such a chain feeds nearly one network its own hidden layer, which a new row can blow up.
        if config.is_stacked and self.fitter.params.warm_start:
            own = float((outputs.abs().amax(0).cpu() * start.unit).max())
            reach = max(self.fitter.backend.peers.gather(own))
        largest_size = 2 * slope / curvature
        return Proposal(start, network, outputs, hidden, largest_size, reach, config, number)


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
