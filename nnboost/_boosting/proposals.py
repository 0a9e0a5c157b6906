"""The fitting half of a round of gbnn or GrowNet: a proposed step for each of some chains."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from nnboost._boosting import sampling
from nnboost._boosting.chain_cache import (
    MAX_RECENT_SCORES,
    N_RECENT,
    ChainCache,
    ChainState,
    advanced,
)
from nnboost._boosting.newton import Derivatives, step_over_score, write_targets
from nnboost._boosting.presets import LearnerGroup
from nnboost._boosting.round import DIVERGED_ERROR, Round, warn_of_divergence
from nnboost._boosting.validation import Subset
from nnboost._learners.base import WeightedTargets
from nnboost._model.chain import Chain, Step, n_retired, stack_features
from nnboost._model.weak_model import WeakModel
from nnboost._utils import logs
from nnboost._utils.arrays import take_rows

#: Relearning brings its own errors, so it stays below this share of what is left to learn.
_RELEARNED_PER_STEP = 0.6
#: A bounded step adds at most this many times its largest move on the training rows.
_HEADROOM = 5


@dataclass(frozen=True, eq=False)
class Remainder:
    """The part K of a member's score F that a step builds on. The step learns F − K again."""

    state: ChainState
    n_retired: int
    #: ρ: the share of K that the step learns again too.
    relearn_fraction: float
    #: How much larger F is than K, as a share of K.
    shortfall: float = 0.0


@dataclass(frozen=True, eq=False)
class Start:
    """One member at the start of a round."""

    member: int
    state: ChainState
    remainder: Remainder
    seen: np.ndarray
    #: The root mean square of each output's target.
    unit: Tensor
    #: Kept only for GrowNet's line search and corrective step.
    derivatives: Derivatives | None


@dataclass(frozen=True, eq=False)
class Proposal:
    """A member's new weak model f. A step of size s takes its score to K + s (f − ρ K)."""

    start: Start
    #: The step of size 1, without the relearning.
    bare: Step
    #: f, and its hidden layer if that is stacked, on every training row.
    outputs: Tensor
    hidden: Tensor | None
    shrinkage: float
    max_step: float | None
    #: A larger step than this would raise the loss of the rows that f was fitted to.
    largest_size: float
    #: The largest output, in the units of the score, or 0 if the step needs no bound.
    reach: float

    def step(self, fraction: float) -> Step:
        size, remainder = fraction * self.shrinkage, self.start.remainder
        # Only a full step gives back just what was retired. For any other, K makes up the rest.
        keep = 1 - size * remainder.relearn_fraction + (1 - fraction) * remainder.shortfall
        limit = self.max_step or _HEADROOM * size * self.reach or None
        return replace(self.bare, gain=size * self.bare.gain, keep=max(keep, 0.0), limit=limit)

    def scores(self, rows: Tensor, fraction: float) -> Tensor:
        """The member's scores for some rows, after a fraction of the full step."""
        if fraction == 0:
            return self.start.state.scores[rows]
        outputs = self.outputs[rows.to(self.outputs.device)]
        return advanced(self.step(fraction), self.start.remainder.state.scores[rows], outputs)

    def taken(self, fraction: float) -> ChainState | None:
        """The chain after a fraction of the full step, or None if it stays as it was."""
        if fraction * self.shrinkage > max(self.largest_size, 1) and not self.max_step:
            logs.warn(
                "A step diverged, and its round was discarded. Try a learning_rate of 1 or less"
            )
            return None
        if fraction == 0:
            return None
        return self.start.remainder.state.then(self.step(fraction), self.outputs, self.hidden)


@dataclass(frozen=True, eq=False)
class Proposer:
    """Fits each member's weak model f to −g/h + ρ K + (F − K) / s, weighted by h.

    F is the member's score, K is what its recent steps make of that, and s is the full step. So a
    full step can retire the older ones, and a prediction runs only a few networks.
    """

    this_round: Round
    group: LearnerGroup
    caches: Sequence[ChainCache]

    def propose(self, chains: dict[int, Chain], **advice: Any) -> Iterator[Proposal]:
        """A proposal for each member whose new weak model is of any use."""
        rows = self.this_round.rows
        shape = (2, len(chains), *rows.base.shape)
        weight, target = torch.empty(shape, dtype=torch.float32, device=rows.inputs.home)
        starts = [
            self._begin(member, chain, weight[i], target[i])
            for i, (member, chain) in enumerate(chains.items())
        ]
        width = len(rows.inputs.encoder.expansions[min(chains)].gain)
        width += self.this_round.settings.stacked_width
        seen = [start.seen for start in starts]
        targets = WeightedTargets(partial(self._inputs, starts, width), weight, target, seen)
        previous = {member: chain.latest for member, chain in chains.items()}
        models = self.this_round.fit(self.group, targets, previous, width, **advice)
        for i, model in enumerate(models):
            # Each start is let go, so that its old scores can be freed.
            if proposal := self._proposal(starts.pop(0), model, weight[i], target[i]):
                yield proposal

    def _begin(self, member: int, chain: Chain, weight: Tensor, target: Tensor) -> Start:
        this_round, state = self.this_round, self.caches[member].follow(chain)
        rows, params, peers = this_round.rows, this_round.params, this_round.peers
        now = this_round.derivatives(rows.base + state.scores)
        is_seen = sampling.bag(rows.targets, params, this_round.number - 1, member, peers.rank)
        is_seen &= ~rows.holdouts.of(member) & (rows.targets.weight > 0).numpy(force=True)
        fraction = self.group.relearn_fraction
        if params.relearn_fraction is None and fraction:
            fraction = min(
                fraction, _RELEARNED_PER_STEP * step_over_score(now, state.scores, peers)
            )
        mask, fitted = torch.from_numpy(is_seen).to(rows.base.device), now
        if rows.holdouts.exist and this_round.objective.needs_calibration:
            held = Subset.of(rows.holdouts.of(member), now, this_round)
            fitted = _calibrated(now, rows.targets.weight, mask, held)
        remainder, relearned = (
            self._remainder(member, state, now, fraction),
            (fraction, state.scores),
        )
        if remainder.state is not state:
            retired = (state.scores - remainder.state.scores).div_(self.group.shrinkage)
            relearned = 1.0, retired.add_(remainder.state.scores, alpha=remainder.relearn_fraction)
        unit = write_targets(
            fitted,
            relearned,
            rows.targets.weight,
            mask,
            params,
            peers,
            weight,
            target,
        )
        kept = now if params.boosting == "grownet" else None
        return Start(member, state, remainder, np.flatnonzero(is_seen), unit.cpu(), kept)

    def _remainder(
        self, member: int, state: ChainState, now: Derivatives, fraction: float
    ) -> Remainder:
        """The old steps retire if they fit into the fraction of the score that is relearned anyway.

        Retiring more than that cost 3% on two of five clean regressions.
        """
        peers, n_old = self.this_round.peers, len(state.steps) - N_RECENT
        whole = Remainder(state, n_retired(state.steps), fraction)
        if not fraction or n_old <= whole.n_retired or self.this_round.params.boosting != "gbnn":
            return whole
        if max(peers.gather(state.scores.numel())) > MAX_RECENT_SCORES:
            return whole
        recent = self.caches[member].after_recent(state.steps)
        over_whole, over_recent = (step_over_score(now, s.scores, peers) for s in (state, recent))
        if not 0 < over_recent * over_whole < math.inf:
            return whole
        shortfall = over_recent / over_whole - 1
        fraction -= (1 / self.group.shrinkage - fraction) * shortfall
        return Remainder(recent, n_old, fraction, shortfall) if fraction >= 0 else whole

    def _inputs(self, starts: list[Start], width: int, rows: Tensor) -> Tensor:
        inputs = self.this_round.rows.inputs.batches([start.member for start in starts], rows)
        if not self.this_round.settings.stacked_width:
            return inputs
        joined = []
        for i, hidden in enumerate(start.state.hidden for start in starts):
            hidden = None if hidden is None else take_rows(hidden, rows[:, i]).to(inputs.device)
            joined.append(stack_features(inputs[:, i], hidden, width))
        return torch.stack(joined, 1)

    def _proposal(
        self, start: Start, model: WeakModel, weight: Tensor, target: Tensor
    ) -> Proposal | None:
        this_round, settings = self.this_round, self.this_round.settings
        if not start.unit.any():
            return None
        if not (model.is_finite() and start.unit.isfinite().all()):
            warn_of_divergence()
            return None
        number, is_stacked = this_round.number, bool(settings.stacked_width)
        bare = Step(model, start.unit.numpy(), 1.0, number, number, None, is_stacked)
        bare = replace(bare, n_retired=start.remainder.n_retired)
        outputs, hidden = self.caches[start.member].evaluate(bare, start.state)
        sums = [(weight * outputs).mul_(outputs).sum(), (target * outputs).sum(), weight.sum()]
        curvature, slope, total_weight = this_round.peers.total(torch.stack(sums)).tolist()
        if not curvature - 2 * slope <= DIVERGED_ERROR * total_weight:
            warn_of_divergence()
            return None
        if curvature == 0:  # f is still zero on every row
            return None
        reach = 0.0
        # Such a chain feeds nearly one network its own hidden layer, which a new row can blow up.
        if is_stacked and this_round.params.warm_start:
            own = float((outputs.abs().amax(0).cpu() * start.unit).max())
            reach = max(this_round.peers.gather(own))
        sizes = (self.group.shrinkage, settings.max_step, 2 * slope / curvature, reach)
        return Proposal(start, bare, outputs, hidden, *sizes)


def _calibrated(now: Derivatives, row_weight: Tensor, is_seen: Tensor, held: Subset) -> Derivatives:
    """Shift every row's gradient until the seen rows' mean is that of the held-out rows.

    For a quantile this corrects the target by the difference in coverage, so learning settles
    where the held-out rows are covered as asked.
    """
    weight = row_weight[:, None] * (now.curvature > 0)

    def mean_gradient(rows: Tensor) -> Tensor:
        sums = torch.stack([now.gradient[rows].sum(0), weight[rows].sum(0)])
        gradient, total_weight = held.peers.total(sums)
        return gradient / total_weight

    gap = (mean_gradient(held.rows) - mean_gradient(is_seen)).nan_to_num()
    return replace(now, gradient=now.gradient + weight * gap)
