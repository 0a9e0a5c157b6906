"""Losses on the order of the rows within each query."""

import math
import sys
from collections.abc import Iterator

import torch
from torch import Tensor

from nnboost._objectives.base import Objective, Targets, refuse_labels
from nnboost._objectives.likelihood import tweedie_loss
from nnboost._objectives.numerics import weighted_mean
from nnboost._objectives.queries import Queries, check_relevance, discounts, gain_table
from nnboost._params.objective import ObjectiveParams
from nnboost._utils.arrays import bounded_exp, softplus


class _Ranking(Objective):
    default_metric = "ndcg"
    is_zero_at_best = False

    def check(self, targets: Targets) -> None:
        super().check(targets)
        Queries(targets)


class LambdaRank(_Ranking):
    """RankNet's pull on each pair, weighted by the change in NDCG if the two swapped places."""

    name = "lambdarank"
    has_loss = False

    def __init__(self, params: ObjectiveParams, n_labels: int) -> None:
        super().__init__(params, n_labels)
        self._gains = gain_table(params)

    def check(self, targets: Targets) -> None:
        super().check(targets)
        check_relevance(targets.label, self._gains)

    def derivatives(self, scores: Tensor, targets: Targets) -> tuple[Tensor, Tensor]:
        gains = self._gains.to(scores.device)[targets.label[:, 0].long()]
        gradient, curvature = torch.zeros_like(gains), torch.zeros_like(gains)
        depth = self.params.lambdarank_truncation_level
        for rows, is_real in Queries(targets).padded(depth, _max_pairs(scores)):
            unranked = scores[rows, 0].masked_fill(~is_real, -torch.inf)
            rows = rows.gather(1, unranked.argsort(dim=1, descending=True, stable=True))
            g, h = self._ranked_derivatives(scores[rows, 0], gains[rows] * is_real, is_real)
            real_rows = rows[is_real]
            gradient[real_rows], curvature[real_rows] = g[is_real], h[is_real]
        return (gradient * targets.weight)[:, None], (curvature * targets.weight)[:, None]

    def _ranked_derivatives(
        self, scores: Tensor, gains: Tensor, is_real: Tensor
    ) -> tuple[Tensor, Tensor]:
        """All are (queries, longest), with each query's highest score first."""
        slope, normalise = self.params.sigmoid, self.params.lambdarank_norm
        depth = min(self.params.lambdarank_truncation_level, scores.shape[1])
        discount = discounts(torch.arange(scores.shape[1], device=scores.device))
        ideal = gains.topk(depth).values @ discount[:depth]
        gains = gains / ideal.where(ideal > 0, 1)[:, None]
        are_apart = (scores != scores[:, :1]).any(1)[:, None, None]
        padding = torch.where(are_apart, scores.new_tensor(0.01), 1)
        gradient, curvature = torch.zeros_like(scores), torch.zeros_like(scores)
        total_pull = scores.new_zeros(len(scores), 1)
        for upper, lower in _pair_blocks(scores, depth):
            lead = _differences(scores, upper, lower)
            swap = _differences(gains, upper, lower).mul_(is_real[:, None, lower])
            swap *= (discount[upper, None] - discount[lower]).clamp_(min=0)
            if normalise:
                swap /= lead.abs().add_(padding)
            total_pull += _add_pulls(gradient, curvature, upper, lower, slope * lead, swap)
        scale: Tensor | float = 1.0
        if normalise:
            total_pull = (2 * slope * total_pull).clamp(min=1e-300)
            scale = total_pull.log1p() / (total_pull * math.log(2))
        return gradient * (slope * scale), curvature * (slope**2 * scale)


class RankNet(_Ranking):
    """The logistic loss on every pair with different labels, divided by the query's size."""

    name = "ranknet"

    def loss(self, scores: Tensor, targets: Targets) -> Tensor:
        queries, fixed = Queries(targets), scores.detach()
        loss = torch.zeros_like(targets.weight)
        for rows, is_real in queries.padded(sys.maxsize, _max_pairs(scores)):
            total = fixed.new_zeros(len(rows))
            for _, _, lead, order in self._pairs(fixed[rows, 0], targets.label[rows, 0], is_real):
                total += softplus(lead.mul_(-order)).mul_(order.abs()).sum((1, 2))
            loss[rows[:, 0]] = total
        loss *= (queries.weight / queries.sizes)[queries.of_row]
        if scores.requires_grad:
            # Adds nothing but the gradient. A graph through the pairs would keep them all alive.
            loss = loss + (self.derivatives(fixed, targets)[0] * (scores - fixed))[:, 0]
        return loss

    def derivatives(self, scores: Tensor, targets: Targets) -> tuple[Tensor, Tensor]:
        queries, slope = Queries(targets), self.params.sigmoid
        gradient, curvature = torch.zeros_like(targets.weight), torch.zeros_like(targets.weight)
        for rows, is_real in queries.padded(sys.maxsize, _max_pairs(scores)):
            g, h = scores.new_zeros(2, *rows.shape)
            for pairs in self._pairs(scores[rows, 0], targets.label[rows, 0], is_real):
                _add_pulls(g, h, *pairs)
            real_rows = rows[is_real]
            gradient[real_rows], curvature[real_rows] = g[is_real], h[is_real]
        scale = slope * (queries.weight / queries.sizes)[queries.of_row]
        return (gradient * scale)[:, None], (curvature * scale * slope)[:, None]

    def _pairs(
        self, scores: Tensor, label: Tensor, is_real: Tensor
    ) -> Iterator[tuple[slice, slice, Tensor, Tensor]]:
        """Blocks of pairs, with the lead in score and the order that the labels ask for."""
        scores = self.params.sigmoid * scores
        for upper, lower in _pair_blocks(scores, scores.shape[1]):
            order = _differences(label, upper, lower).sign_().mul_(is_real[:, None, lower])
            yield upper, lower, _differences(scores, upper, lower), order.triu_(1)


class _Graded(_Ranking):
    def check(self, targets: Targets) -> None:
        super().check(targets)
        refuse_labels(targets.label, targets.label < 0, "relevance cannot be negative")


class CrossEntropyNDCG(_Graded):
    """Bruch's XE-NDCG: cross entropy between a query's shares of gain and its softmax.

    The gain is 2^label − γ, for any γ from 0 to 1. Holding γ at ½, where the paper draws it
    afresh, makes the loss a function of the scores alone, so that steps can be compared.
    """

    name = "rank_xendcg"

    def loss(self, scores: Tensor, targets: Targets) -> Tensor:
        wanted, log_share, weight = self._shares(scores, targets)
        return -wanted * log_share * weight

    def derivatives(self, scores: Tensor, targets: Targets) -> tuple[Tensor, Tensor]:
        wanted, log_share, weight = self._shares(scores, targets)
        share = log_share.exp()
        # As for the Poisson loss, this h bounds the step in a logarithm.
        return ((share - wanted) * weight)[:, None], ((share + wanted) * weight / 2)[:, None]

    def _shares(self, scores: Tensor, targets: Targets) -> tuple[Tensor, Tensor, Tensor]:
        queries = Queries(targets)
        gain = bounded_exp(targets.label[:, 0] * math.log(2)) - 0.5
        centred = scores[:, 0] - queries.reduce(scores[:, 0].detach(), "max")[queries.of_row]
        log_share = centred - queries.reduce(centred.exp()).log()[queries.of_row]
        wanted = gain / queries.reduce(gain)[queries.of_row]
        return wanted, log_share, queries.weight[queries.of_row]


class IDivergence(_Graded):
    """The generalised I-divergence, which is the Poisson loss on relevance + 1."""

    name = "i_divergence"

    def loss(self, scores: Tensor, targets: Targets) -> Tensor:
        return tweedie_loss(scores, targets.label + 1, power=1)[:, 0] * targets.weight

    def derivatives(self, scores: Tensor, targets: Targets) -> tuple[Tensor, Tensor]:
        expected, observed, weight = bounded_exp(scores), targets.label + 1, targets.weight[:, None]
        return (expected - observed) * weight, (expected + observed) * weight / 2

    def _learn(self, targets: Targets) -> dict[str, Tensor]:
        return {"start": weighted_mean(targets.label, targets.weight[:, None]).log1p()}


def _max_pairs(scores: Tensor) -> int:
    """A processor wants blocks that stay in its cache, and a GPU wants few launches."""
    return 2**17 if scores.device.type == "cpu" else 2**24


def _pair_blocks(scores: Tensor, depth: int) -> Iterator[tuple[slice, slice]]:
    """Slices of places that pair each of the first `depth` with itself and all after it."""
    step = max(1, _max_pairs(scores) // scores.numel())
    for first in range(0, depth, step):
        yield slice(first, min(first + step, depth)), slice(first, None)


def _differences(values: Tensor, upper: slice, lower: slice) -> Tensor:
    return values[:, upper, None] - values[:, None, lower]


def _add_pulls(
    gradient: Tensor, curvature: Tensor, upper: slice, lower: slice, lead: Tensor, stake: Tensor
) -> Tensor:
    """Add the derivatives of |stake| · softplus(−sign(stake) · lead), using up both tensors.

    Return each query's total pull, of shape (queries, 1).
    """
    chance_wrong = lead.mul_(stake.sign()).neg_().sigmoid_()
    pull = stake.mul_(chance_wrong)
    gradient[:, upper] -= pull.sum(2)
    gradient[:, lower] += pull.sum(1)
    total = pull.abs_().sum((1, 2))
    bend = pull.addcmul_(pull, chance_wrong, value=-1)
    curvature[:, upper] += bend.sum(2)
    curvature[:, lower] += bend.sum(1)
    return total[:, None]
