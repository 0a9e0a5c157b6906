"""The loss of some of the training rows, as a function of their scores. Sums cover all ranks."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from nnboost._boosting.holdouts import N_FOLDS
from nnboost._boosting.newton import Derivatives
from nnboost._boosting.round import Round
from nnboost._objectives.base import Objective, Targets
from nnboost._utils.peers import Peers

#: Gauss and Legendre's. With fewer nodes, a custom softmax takes other steps than the built-in one.
_QUADRATURE = np.transpose(np.polynomial.legendre.leggauss(3)).tolist()


@dataclass(frozen=True, eq=False)
class Subset:
    """The rows that one member fits or holds out, in whole queries where there are any."""

    rows: Tensor
    #: Where the round began. An objective without a loss is its quadratic model from there.
    origin: Derivatives
    targets: Targets
    objective: Objective
    peers: Peers
    #: Not a `cached_property`, whose lock all threads share: ranks in one process would deadlock.
    total_weight: float

    @classmethod
    def of(cls, is_in: NDArray[np.bool_], origin: Derivatives, this_round: Round) -> Self:
        rows = torch.from_numpy(np.flatnonzero(is_in)).to(origin.scores.device)
        targets, peers = this_round.rows.targets.take(rows), this_round.peers
        total_weight = max(float(peers.total(targets.weight.sum())), 1e-300)
        return cls(rows, origin.take(rows), targets, this_round.objective, peers, total_weight)

    def derivatives(self, scores: Tensor) -> Derivatives:
        if self.objective.has_loss and len(scores):
            return Derivatives.at(scores, self.targets, self.objective)
        origin = self.origin
        gradient = origin.gradient.addcmul(origin.curvature, scores - origin.scores)
        return Derivatives(scores, gradient, origin.curvature)

    def losses(self, candidates: Sequence[Tensor]) -> list[float]:
        """The mean loss at each of some scores, up to a constant, or ∞ if it is not finite."""
        totals = self.origin.scores.new_zeros(len(candidates))
        if len(self.rows):
            known = (self.targets, self.objective)
            totals = torch.stack([self.origin.loss(scores, *known) for scores in candidates])
        return (self.peers.total(totals) / self.total_weight).nan_to_num(*[torch.inf] * 3).tolist()

    def gains(self, scores: Tensor, candidates: Sequence[Tensor]) -> list[float]:
        before, *after = self.losses([scores, *candidates])
        return [before - loss if loss < np.inf else -np.inf for loss in after]


class PooledValidation:
    """All members' holdouts together, fold after fold, on which gbnn validates a mixture.

    Scores here are (held-out rows, outputs), without the starting score. Each row's comes from
    the members that held it out.
    """

    def __init__(self, this_round: Round) -> None:
        self._rows = rows = this_round.rows
        self._objective, self.peers = this_round.objective, this_round.peers
        masks = rows.holdouts.is_held[:N_FOLDS]
        self.folds = [torch.from_numpy(np.flatnonzero(m)).to(rows.base.device) for m in masks]
        self._held = torch.cat(self.folds)
        self.base, self.targets = rows.base[self._held], rows.targets.take(self._held)

    def derivatives(self, scores: Tensor) -> Derivatives:
        if self._objective.needs_all_rows:
            whole = self._rows.base.index_add(0, self._held, scores)
            return Derivatives.at(whole, self._rows.targets, self._objective).take(self._held)
        if len(scores) == 0:
            return Derivatives(scores, scores, scores)
        return Derivatives.at(self.base + scores, self.targets, self._objective)

    def gains(self, scores: Tensor, candidates: Sequence[Tensor]) -> list[float]:
        if len(scores) == 0 and not self._objective.needs_all_rows:
            gains = [scores.new_zeros(()) for _ in candidates]
        elif self._objective.has_loss:
            loss, targets = self._objective.loss, self.targets
            before = loss(self.base + scores, targets).sum()
            gains = [before - loss(self.base + each, targets).sum() for each in candidates]
        else:
            gains = [self._integrated_gain(scores, each) for each in candidates]
        return self.peers.total(torch.stack(gains)).nan_to_num(*[-torch.inf] * 3).tolist()

    def mean_loss(self, scores: Tensor) -> float:
        """The loss for a unit of weight, or 0 if it is not finite."""
        loss = self._objective.loss(self.base + scores, self.targets)
        total, weight = self.peers.total(torch.stack([loss.sum(), self.targets.weight.sum()]))
        return float((total / weight).nan_to_num(0, 0, 0))

    def remaining_loss(self, scores: Tensor) -> float:
        """(Σ|g|)² / Σh: about the loss that is left, which for many objectives is not known."""
        now = self.derivatives(scores)
        size, curvature = self.peers.total(
            torch.stack([now.gradient.abs().sum(0), now.curvature.sum(0)])
        )
        return max(float((size * (size / curvature.clamp(min=1e-300))).sum()), 1e-300)

    def _integrated_gain(self, scores: Tensor, candidate: Tensor) -> Tensor:
        """Without a loss, its fall is the integral of the gradient along the step."""
        slopes = (
            weight / 2 * self.derivatives(scores.lerp(candidate, (1 + node) / 2)).gradient
            for node, weight in _QUADRATURE
        )
        return (sum(slopes) * (scores - candidate)).sum()
