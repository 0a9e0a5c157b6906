"""The weights of gbnn's learner groups, fitted to their out-of-fold scores."""

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.optimize import nnls
from torch import Tensor

from nnboost._boosting.newton import Derivatives
from nnboost._boosting.validation import PooledValidation
from nnboost._utils.peers import Peers

Weights = NDArray[np.float64]

#: A Gaussian prior centred on uniform weights: the deviations of each, and of their sum.
_WEIGHT_DEVIATION, _SUM_DEVIATION = 0.2, 1.0
_N_NEWTON_STEPS, _LARGEST_SUM = 2, 2.5
#: An optional group is worth its time in a prediction from this share of the weights on.
_LEAST_SHARE = 0.05


def sparse_weights(
    validation: PooledValidation, groups: Tensor, is_optional: NDArray[np.bool_]
) -> Weights:
    """`best_weights`, refitted without the lightest optional group until none is too light."""
    weights, kept = np.zeros(len(groups)), np.arange(len(groups))
    while True:
        found = best_weights(validation, groups[kept.tolist()])
        candidates = np.where(is_optional[kept], found, np.inf)
        if candidates.min() > _LEAST_SHARE * found.sum() or len(kept) == 1:
            weights[kept] = found
            return weights
        kept = np.delete(kept, candidates.argmin())


def best_weights(validation: PooledValidation, groups: Tensor) -> Weights:
    """Weights w ≥ 0 with a low loss at Σ w · scores, for scores (groups, held rows, outputs)."""
    n_groups, peers = len(groups), validation.peers
    weights, centring = np.full(n_groups, 1 / n_groups), np.eye(n_groups) - 1 / n_groups
    prior = centring / _WEIGHT_DEVIATION**2 + np.ones_like(centring) / _SUM_DEVIATION**2
    for _ in range(_N_NEWTON_STEPS):
        scores = _mixed(groups, weights)
        now = validation.derivatives(scores)
        # Any constant is left to the intercept.
        totals = peers.total(torch.stack([(each * now.curvature).sum(0) for each in (1, *groups)]))
        moves = groups - (totals[1:] / totals[0].clamp(min=1e-300))[:, None]
        flat, bent = moves.flatten(1), (moves * now.curvature).flatten(1)
        sums = [flat @ now.gradient.flatten(), bent @ flat.T]
        slope, curvature = (peers.total(each).numpy(force=True) for each in sums)
        penalty = prior * noise_gain(now, peers)
        matrix = curvature + penalty
        if not (np.isfinite(matrix).all() and matrix.trace() > 1e-290):
            break
        right = curvature @ weights - slope + penalty.mean(1)
        root = np.linalg.cholesky(matrix / matrix.trace() + 1e-9 * np.eye(n_groups))
        best = nnls(root.T, np.linalg.solve(root, right / matrix.trace()))[0]
        best /= max(best.sum() / _LARGEST_SUM, 1)
        tried = [weights + fraction * (best - weights) for fraction in (0.25, 1)]
        steps = [scores + _mixed(moves, each - weights) for each in tried]
        # With too little evidence the prior decides, so its cost counts too.
        costs = [(w - 1 / n_groups) @ penalty @ (w - 1 / n_groups) / 2 for w in (weights, *tried)]
        weights = (weights, *tried)[np.argmax(np.r_[0, validation.gains(scores, steps)] - costs)]
    return peers.first(weights * _james_stein_factor(validation, _mixed(groups, weights)))


def noise_gain(now: Derivatives, peers: Peers) -> float:
    """Σg² / Σh: twice what fitting one weight to noise would gain."""
    curvature = peers.total(now.curvature.sum()).clamp(min=1e-300)
    return float(peers.total((now.gradient * (now.gradient / curvature)).sum()))


def _james_stein_factor(validation: PooledValidation, scores: Tensor) -> float:
    """1 − noise gain / gain, or zero for scores that gain no more than noise might."""
    by_chance = noise_gain(validation.derivatives(0 * scores), validation.peers)
    (gain,) = validation.gains(0 * scores, [scores])
    return 1 - by_chance / gain if gain > by_chance else 0.0


def _mixed(groups: Tensor, weights: Weights) -> Tensor:
    return torch.tensordot(torch.from_numpy(weights).to(groups.device), groups, 1)
