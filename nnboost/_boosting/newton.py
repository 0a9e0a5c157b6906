"""From a loss's derivatives to the weighted targets that a learner fits."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from nnboost._objectives.base import Objective, Targets
from nnboost._params import Params
from nnboost._utils.arrays import value_chunks
from nnboost._utils.peers import Peers

DAMPING = Objective.damping
#: `lambda_l1` and `lambda_l2` act as in a tree of this size. LightGBM's are larger, but hundreds
#: of them make up for a penalty as a dozen networks cannot.
N_LEAVES = 4
_CHUNK_VALUES = 1 << 21
#: The mean square of normal errors, over the square of their mean size.
_NORMAL_RATIO = math.pi / 2


@dataclass(frozen=True, eq=False)
class Derivatives:
    """Some rows' raw scores, and the loss's derivatives there. Shapes are (rows, outputs)."""

    scores: Tensor
    gradient: Tensor
    curvature: Tensor
    damping: float = DAMPING
    longest_step: float | None = None

    @classmethod
    def at(cls, scores: Tensor, targets: Targets, objective: Objective) -> Self:
        if objective.needs_all_rows or targets.query is not None or scores.numel() <= _CHUNK_VALUES:
            scores = scores.contiguous()
            gradient, curvature = objective.derivatives(scores, targets)
        else:
            gradient, curvature = scores.new_empty(scores.shape), scores.new_empty(scores.shape)
            for rows in value_chunks(scores):
                part = objective.derivatives(scores[rows], targets.take(rows))
                gradient[rows], curvature[rows] = part
        if objective.least_curvature:
            least = objective.least_curvature * targets.weight.mean() * (targets.weight > 0)
            curvature.clamp_(min=least[:, None])
        return cls(scores, gradient, curvature, objective.damping, objective.longest_step)

    def take(self, rows: Tensor) -> Self:
        return self._map(lambda table: table[rows])

    def to(self, device: torch.device) -> Self:
        return self._map(lambda table: table.to(device))

    def _map(self, change: Callable[[Tensor], Tensor]) -> Self:
        scores, gradient, curvature = map(change, (self.scores, self.gradient, self.curvature))
        return replace(self, scores=scores, gradient=gradient, curvature=curvature)

    def loss(self, scores: Tensor, targets: Targets, objective: Objective) -> Tensor:
        """The total loss at other scores, up to a constant."""
        if objective.has_loss:
            return objective.loss(scores, targets).sum()
        change = scores - self.scores
        return (change * (self.gradient + self.curvature * change / 2)).sum()

    def removable_loss(self) -> float:
        """About how far the total loss is above a perfect model's."""
        # A Newton step on each row would remove half of g²/h. Taken of sums, no row can swamp it.
        removable = self.gradient.abs().sum(0).square() / self.curvature.sum(0).clamp(min=1e-300)
        return _NORMAL_RATIO * float(removable.sum()) / 2


def write_targets(
    derivatives: Derivatives,
    relearned: tuple[float, Tensor],
    row_weight: Tensor,
    is_seen: Tensor,
    params: Params,
    peers: Peers,
    weight_out: Tensor,
    target_out: Tensor,
) -> Tensor:
    """Write the weights and weighted targets of a fit to −g/h + share · own scores.

    Each output's target is divided by its root mean square, which is returned as its unit.
    Weights have a mean of 1.
    """
    share, own_scores = relearned
    seen_weight = row_weight * is_seen
    total_weight, n_rows = peers.total(torch.stack([seen_weight.sum(), is_seen.sum()])).clamp(
        min=1e-300
    )
    mean_curvature = peers.total(is_seen.double() @ derivatives.curvature) / total_weight
    leaf_share = seen_weight[:, None] * (N_LEAVES / total_weight)

    def parts() -> Iterator[tuple[slice, Tensor, Tensor]]:
        for rows in value_chunks(derivatives.scores):
            seen, usual = is_seen[rows, None], seen_weight[rows, None] * mean_curvature
            weight = (
                derivatives.curvature[rows] * seen + derivatives.damping * usual
                if params.second_order
                else usual
            )
            target = -derivatives.gradient[rows] * seen
            if derivatives.longest_step and params.second_order:
                weight = weight.maximum(target.abs() / derivatives.longest_step)
            if params.lambda_l1:
                target = target.sign() * (target.abs() - params.lambda_l1 * leaf_share[rows]).clamp(
                    min=0
                )
            if params.lambda_l2:
                weight = weight + params.lambda_l2 * leaf_share[rows]
            yield rows, weight, target.addcmul_(weight, own_scores[rows], value=share)

    # Two passes, so that no whole float64 table is added to those that 1,000 classes already need.
    kept = list(parts()) if derivatives.scores.numel() <= _CHUNK_VALUES else None
    sums = derivatives.scores.new_zeros(2, derivatives.scores.shape[1])
    for _, weight, target in kept or parts():
        sums += torch.stack([weight.sum(0), (target * (target / weight.clamp(min=1e-300))).sum(0)])
    weights, energies = peers.total(sums)
    unit = (energies / weights.clamp(min=1e-300)).sqrt()
    norm = unit * (n_rows * len(unit) / energies.sum().clamp(min=1e-300)).clamp(max=1e300)
    for rows, weight, target in kept or parts():
        weight_out[rows], target_out[rows] = weight * (unit * norm), target * norm
    return unit


def step_over_score(derivatives: Derivatives, own_scores: Tensor, peers: Peers) -> float:
    """The size of the Newton step as a share of a chain's scores, both weighted by curvature."""
    floor = (
        derivatives.damping
        * peers.total(derivatives.curvature.sum(0))
        / sum(peers.gather(len(own_scores)))
    )
    sums = own_scores.new_zeros(2)
    for rows in value_chunks(own_scores):
        curvature = derivatives.curvature[rows]
        step = derivatives.gradient[rows].square() / (curvature + floor).clamp(min=1e-300)
        sums += torch.stack([step.sum(), (curvature * own_scores[rows].square()).sum()])
    step_energy, score_energy = peers.total(sums).tolist()
    return math.sqrt(step_energy / score_energy) if score_energy > 0 else math.inf
