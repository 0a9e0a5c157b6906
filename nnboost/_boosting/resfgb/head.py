"""Fitting the head: the least mean loss plus an L2 penalty, by preconditioned L-BFGS.

Here a head is one float64 matrix on the CPU, (width + 1, outputs), whose last row is the bias.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from nnboost._boosting.validation import Subset

#: The fit ends when a step gains less than this share of what the fit has gained so far.
TOLERANCE = 0.03
MAX_STEPS = 30
_MAX_HALVINGS = 12
#: The preconditioner comes from about this many rows.
_GRAM_ROWS = 4096


@dataclass(frozen=True, eq=False)
class Penalty:
    """½ Σ strength · (weight − rest)². The bias is free."""

    strength: Tensor  # (outputs,)
    rest: Tensor  # (width, outputs)

    def value(self, head: Tensor) -> float:
        return float((self.strength * (head[:-1] - self.rest).square()).sum() / 2)

    def slope(self, head: Tensor) -> Tensor:
        return functional.pad(self.strength * (head[:-1] - self.rest), (0, 0, 0, 1))


def fit_head(
    head: Tensor, features: Tensor, scores: Tensor, subset: Subset, penalty: Penalty
) -> tuple[Tensor, Tensor]:
    """Return a better head, and how it moves `scores`, which are all rows' under this one."""
    peers = subset.peers
    total_move, scores = torch.zeros_like(scores), scores[subset.rows]
    derivatives = subset.derivatives(scores)
    precondition = _preconditioner(features, derivatives.curvature, subset, penalty)

    def risk_at(head: Tensor, scores: Tensor) -> float:
        # Every decision rests on a figure that the ranks share, so that none leaves the loop alone.
        return subset.losses([scores])[0] + peers.first(penalty.value(head))

    first_risk = risk = risk_at(head, scores)
    slope = _pull_back(features, derivatives.gradient, subset) + penalty.slope(head)
    history: list[tuple[Tensor, Tensor]] = []
    for _ in range(MAX_STEPS):
        step = -_inverse_hessian_times(slope, history, precondition)
        move = _push_forward(features, step, scores.device)
        for _ in range(_MAX_HALVINGS):
            new_scores = scores + move[subset.rows]
            if (new_risk := risk_at(head + step, new_scores)) < risk:
                break
            step, move = step / 2, move / 2
        else:
            break
        head, scores, gain, risk = head + step, new_scores, risk - new_risk, new_risk
        total_move += move
        if gain <= TOLERANCE * (first_risk - risk):
            break
        old_slope = slope
        slope = _pull_back(features, subset.derivatives(scores).gradient, subset) + penalty.slope(
            head
        )
        if (step * (slope - old_slope)).sum() > 0:
            history.append((step, slope - old_slope))
    return peers.first(head), total_move


def _inverse_hessian_times(
    slope: Tensor, history: list[tuple[Tensor, Tensor]], precondition: Callable[[Tensor], Tensor]
) -> Tensor:
    """L-BFGS's two loops, over pairs of a step and the change in slope that it made."""
    amounts = []
    for step, change in reversed(history):
        amounts.append((step * slope).sum() / (step * change).sum())
        slope = slope - amounts[-1] * change
    result = precondition(slope)
    if history:
        step, change = history[-1]
        result *= (step * change).sum() / (change * precondition(change)).sum()
    for step, change in history:
        result += step * (amounts.pop() - (change * result).sum() / (step * change).sum())
    return result


def _preconditioner(
    features: Tensor, curvature: Tensor, subset: Subset, penalty: Penalty
) -> Callable[[Tensor], Tensor]:
    """Inverts the Hessian as if it were one matrix for all outputs, times each one's strength.

    The encoded inputs are nearly collinear, so without this the fit takes hundreds of steps.
    """
    peers, relative = subset.peers, curvature / penalty.strength.to(curvature.device)
    by_row, stride = relative.mean(1), 1 + len(curvature) * peers.size // _GRAM_ROWS
    mean = float(peers.total(by_row.sum())) / subset.total_weight
    chosen = features[subset.rows[::stride].to(features.device)]
    # The rows left out may be the few that still bend, so the chosen all count for something.
    weights = by_row[::stride] + 0.1 * mean * subset.targets.weight[::stride]
    weights = weights / peers.total(weights.sum()).clamp(min=1e-300)
    design = functional.pad(chosen, (0, 1), value=1) * weights.sqrt().float()[:, None].to(chosen)
    gram = peers.total((design.T @ design).cpu().double()).nan_to_num() * mean
    gram.diagonal().mul_(1 + 1e-4)  # more than float32's rounding of the product
    gram.diagonal()[:-1] += 1
    factor = torch.linalg.cholesky_ex(gram).L
    return lambda slope: torch.cholesky_solve(slope, factor) / penalty.strength


def _push_forward(features: Tensor, step: Tensor, device: torch.device) -> Tensor:
    """How a step of the head moves every row's scores."""
    scaled, size = _within_float32(step[:-1])
    move = (features @ scaled.to(features.device)).to(device).double()
    return move.mul_(size.to(device)).add_(step[-1].to(device))


def _pull_back(features: Tensor, gradient: Tensor, subset: Subset) -> Tensor:
    """The slope of the mean loss in the head, from the gradient in the subset's scores."""
    scaled, size = _within_float32(gradient)
    spread = features.new_zeros(len(features), len(size))
    spread[subset.rows.to(features.device)] = scaled.to(features.device)
    by_weight = (spread.T @ features).T.cpu().double() * size.cpu()
    slope = torch.cat([by_weight, gradient.sum(0, keepdim=True).cpu()])
    return subset.peers.total(slope) / subset.total_weight


def _within_float32(table: Tensor) -> tuple[Tensor, Tensor]:
    """A float32 table and each column's factor, since labels may be of any size."""
    size = table.abs().sum(0).clamp(min=1e-300)
    scaled = (table / size).float()
    # Denormal numbers would slow the product down many times over.
    return functional.hardshrink(scaled, 1e-20), size
