"""All the holdouts together, on which `gbnn` chooses its steps and mixes its teams."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.optimize import nnls
from torch import Tensor

from nnboost._boosting.holdouts import N_FOLDS
from nnboost._boosting.newton import Derivatives
from nnboost._boosting.prepared import PreparedRows
from nnboost._objectives.base import Objective
from nnboost._utils.peers import Peers

#: Before the rows speak, the weights are even and sum to 1, give or take about this much.
_WEIGHT_SPREAD, _SUM_SPREAD = 0.2, 1.0
_N_NEWTON_STEPS, _LARGEST_SUM = 2, 2.5


class Jury:
    """The held rows, fold after fold. Scores here are theirs alone, and without the base."""

    def __init__(self, rows: PreparedRows, objective: Objective, peers: Peers) -> None:
        self._rows, self._objective, self._peers = rows, objective, peers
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
        """How much lower the total loss is at each candidate. What is not finite gains −∞."""
        if len(scores) == 0 and not self._objective.needs_all_rows:
            gains = [scores.new_zeros(()) for _ in candidates]
        elif self._objective.has_loss:
            loss, targets = self._objective.loss, self.targets
            before = loss(self.base + scores, targets).sum()
            gains = [before - loss(self.base + each, targets).sum() for each in candidates]
        else:  # the midpoint rule
            slopes = (self.derivatives((scores + each) / 2).gradient for each in candidates)
            gains = [
                (g * (scores - each)).sum() for g, each in zip(slopes, candidates, strict=True)
            ]
        return self._peers.total(torch.stack(gains)).nan_to_num(*[-torch.inf] * 3).tolist()

    def mean_loss(self, scores: Tensor) -> float:
        """The loss for a unit of weight, or 0 if it is not finite."""
        loss = self._objective.loss(self.base + scores, self.targets)
        total, weight = self._peers.total(torch.stack([loss.sum(), self.targets.weight.sum()]))
        return float((total / weight).nan_to_num(0, 0, 0))

    def error(self, scores: Tensor) -> float:
        """About the loss that is left, which for many objectives has no known value."""
        now = self.derivatives(scores)
        size, curvature = self._peers.total(
            torch.stack([now.gradient.abs().sum(0), now.curvature.sum(0)])
        )
        return max(float((size * (size / curvature.clamp(min=1e-300))).sum()), 1e-300)

    def best_weights(self, teams: Tensor, weights: NDArray[np.float64]) -> NDArray[np.float64]:
        """Weights of zero or more for the scores (teams, rows, outputs), from a first guess."""
        n_teams = len(teams)
        centring = np.eye(n_teams) - 1 / n_teams
        prior = centring / _WEIGHT_SPREAD**2 + np.ones_like(centring) / _SUM_SPREAD**2
        for _ in range(_N_NEWTON_STEPS):
            scores = _mixed(teams, weights)
            now = self.derivatives(scores)
            # Any constant is left to the model's shift.
            level = self._peers.total(
                torch.stack([(t * now.curvature).sum(0) for t in (1, *teams)])
            )
            moves = teams - (level[1:] / level[0].clamp(min=1e-300))[:, None]
            flat, bent = moves.flatten(1), (moves * now.curvature).flatten(1)
            sums = [flat @ now.gradient.flatten(), bent @ flat.T]
            slope, curvature = (self._peers.total(each).numpy(force=True) for each in sums)
            penalty = prior * self._chance(now)
            matrix = curvature + penalty
            if not (np.isfinite(matrix).all() and matrix.trace() > 1e-290):
                break
            right = curvature @ weights - slope + penalty.mean(1)
            root = np.linalg.cholesky(matrix / matrix.trace() + 1e-9 * np.eye(n_teams))
            best = nnls(root.T, np.linalg.solve(root, right / matrix.trace()))[0]
            best /= max(best.sum() / _LARGEST_SUM, 1)
            tried = [weights + share * (best - weights) for share in (0.25, 1)]
            steps = [scores + _mixed(moves, each - weights) for each in tried]
            # With too little evidence the prior decides, so its cost counts too.
            costs = [(w - 1 / n_teams) @ penalty @ (w - 1 / n_teams) / 2 for w in (weights, *tried)]
            choice = np.argmax(np.r_[0, self.gains(scores, steps)] - costs)
            weights = (weights, *tried)[choice]
        return self._peers.first(weights * self._credence(_mixed(teams, weights)))

    def _credence(self, scores: Tensor) -> float:
        """James and Stein's factor: zero for scores that gain no more than chance might."""
        chance, (gain,) = (
            self._chance(self.derivatives(0 * scores)),
            self.gains(0 * scores, [scores]),
        )
        return 1 - chance / gain if gain > chance else 0.0

    def _chance(self, now: Derivatives) -> float:
        """Σg²/Σh: twice what fitting one weight to noise would gain."""
        curvature = self._peers.total(now.curvature.sum()).clamp(min=1e-300)
        return float(self._peers.total((now.gradient * (now.gradient / curvature)).sum()))


def _mixed(teams: Tensor, weights: NDArray[np.float64]) -> Tensor:
    return torch.tensordot(torch.from_numpy(weights).to(teams.device), teams, 1)
