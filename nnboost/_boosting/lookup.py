"""The end of a round of gbnn: lookup tables, boosted on what the networks leave."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from nnboost._boosting.intercept import best_intercept
from nnboost._boosting.newton import Derivatives
from nnboost._boosting.round import Round
from nnboost._data.columns import Columns
from nnboost._learners.lookup.booster import Fold, Plan, Table, TableBooster, as_model
from nnboost._learners.lookup.coordinates import Placement, fit_coordinates
from nnboost._learners.lookup.grids import GridSampler
from nnboost._model.mixture import Mixture
from nnboost._objectives.regression import AbsoluteError
from nnboost._utils.streams import random_stream

#: The folds that validate the tables. The search needs the other rows.
MOST_FOLDS = 3
#: On fewer held-out rows, tables were confirmed by chance, and cost up to 5%.
_FEWEST_HELD_ROWS = 600
#: While the networks still learn, only so many tables of exact values are fitted.
_N_EARLY_TABLES = 4
#: All tables together hold at most so many values of one byte, or so many for each row.
_MOST_VALUES, _VALUES_PER_ROW = 1 << 23, 32
#: Of the time that is left. The rest is for fitting the grids found to all the rows.
_SEARCH_SHARE = 0.8
#: The intercept goes by held-out rows if they differ from the others by so many standard errors.
_LEAST_EVIDENCE = 2.0
#: Towards that intercept. They are few, since a loss such as Cox's has no best one.
_N_NEWTON_STEPS = 2


class LookupStage:
    """Fits tables anew to the networks' latest scores, in two passes.

    1. Any grid, validated on the networks' holdouts. This learns small neighbourhoods.
    2. Where those holdouts are whole periods or entities, they cannot reward remembering one. So
       grids along a date or the entity follow, validated on random rows. A new date or entity is
       in none of their cells, so they cannot hurt it.
    """

    def __init__(self, placement: Placement, this_round: Round) -> None:
        self._placement = placement
        self._coordinates = torch.from_numpy(placement.values).to(this_round.rows.base.device)

    @classmethod
    def of(cls, table: Columns, this_round: Round) -> Self | None:
        """None if no column can be cut. A sum of tables without a column is monotone in it."""
        rows, encoder, peers = this_round.rows, this_round.rows.inputs.encoder, this_round.peers
        read = np.unique(np.concatenate([block.origins() for block in encoder.blocks]))
        allowed = np.union1d(read[read >= 0], table.layout.numeric_positions[[*table.layout.dates]])
        allowed = np.setdiff1d(allowed, np.flatnonzero(encoder.directions))
        if encoder.interactions:
            allowed = np.intersect1d(allowed, np.concatenate(encoder.interactions))
        has_entities = not (rows.holdouts.are_periods or encoder.interactions)
        coordinates = fit_coordinates(
            table,
            allowed,
            (rows.targets.weight > 0).numpy(force=True),
            Derivatives.at(rows.base, rows.targets, this_round.objective).gradient.numpy(
                force=True
            ),
            rows.holdouts.groups if has_entities else None,
            random_stream(this_round.params.seed, "coordinates", peers.rank),
            peers,
        )
        if coordinates is None:
            return None
        return cls(Placement.of(coordinates, table, peers), this_round)

    def fit(
        self, mixture: Mixture, fold_scores: Sequence[Tensor], scores: Tensor, this_round: Round
    ) -> Mixture:
        """The mixture with tables. Scores are the networks' (rows, outputs), without the shift.

        `fold_scores` come from the members of each fold. Without them the first pass is left out.
        """
        rows, objective, peers = this_round.rows, this_round.objective, this_round.peers
        base, scores = rows.base + scores.new_tensor(mixture.shift), scores.T.contiguous()

        def differentiate(own: Tensor) -> tuple[Tensor, Tensor]:
            now = Derivatives.at(base + own.T, rows.targets, objective)
            curvature = now.curvature
            # Held-out rows confirm all classes together, so a rare one's scores ran to ±1,000.
            if objective.longest_step and len(own) > 1:
                curvature = curvature.maximum(now.gradient.abs() / objective.longest_step)
            return now.gradient.T.contiguous(), curvature.T.contiguous()

        is_counted, l2 = rows.targets.weight > 0, this_round.params.lambda_l2
        booster = TableBooster(self._coordinates, is_counted, differentiate, l2, peers)
        n_rows, most_tables = sum(peers.gather(len(base))), this_round.settings.max_tables
        most_slots = max(_MOST_VALUES, _VALUES_PER_ROW * n_rows) // len(scores)
        tables: list[Table] = []
        bias = base.new_zeros(len(scores))
        anchors = np.flatnonzero(self._placement.is_gated).tolist()
        has_second_pass = (
            bool(anchors) and rows.targets.query is None and has_hidden_groups(this_round)
        )

        is_held = torch.from_numpy(rows.holdouts.is_held[: len(fold_scores)]).to(base.device)
        if int(peers.total((is_held & is_counted).sum())) >= _FEWEST_HELD_ROWS:
            pairs = zip(is_held, fold_scores, strict=True)
            folds = [Fold(held, own.T.contiguous()) for held, own in pairs]
            sampler = self._sampler(scores, booster, n_rows, this_round)
            deadline = this_round.deadline.share(_SEARCH_SHARE / (1 + has_second_pass))
            plan = booster.search(scores, folds, sampler, most_tables, most_slots, deadline)
            mixture = _with_gain(mixture, plan, folds, base, this_round)
            mixture = _recalibrated(mixture, plan, plan.factor, folds, base, this_round)
            bias += _bias(plan, plan.factor, folds, booster, this_round)
            tables, scores = booster.fit(scores, plan.grids)
            tables = [replace(each, unit=each.unit * plan.factor) for each in tables]
            mixture, scores = (
                replace(mixture, weights=mixture.weights * plan.factor),
                scores * plan.factor,
            )

        if has_second_pass:
            places = this_round.stream("table folds", peers.rank).integers(8, size=len(base))
            folds = [Fold(torch.from_numpy(places == i).to(base.device), scores) for i in range(2)]
            sampler = self._sampler(scores, booster, n_rows, this_round, anchors)
            most_tables = most_tables if fold_scores else min(most_tables, _N_EARLY_TABLES)
            deadline = this_round.deadline.share(_SEARCH_SHARE)
            plan = booster.search(scores, folds, sampler, most_tables, most_slots // 2, deadline)
            mixture = _with_gain(mixture, plan, folds, base, this_round)
            mixture = _recalibrated(mixture, plan, 1.0, folds, base, this_round)
            bias += _bias(plan, 1.0, folds, booster, this_round)
            remembering, scores = booster.fit(scores, plan.grids)
            tables += remembering

        if not tables:
            return mixture
        shift = mixture.shift
        if not objective.needs_calibration:  # or else held-out rows have set it
            best = best_intercept(
                base + scores.T, rows.targets, objective, peers, 1e-3 * rows.gradient_size
            )
            shift = shift + (best - bias).numpy(force=True)
        model = as_model(self._placement.coordinates, tables)
        return peers.first(replace(mixture, shift=shift, corrections=(*mixture.corrections, model)))

    def _sampler(
        self,
        scores: Tensor,
        booster: TableBooster,
        n_rows: int,
        this_round: Round,
        anchors: Sequence[int] = (),
    ) -> GridSampler:
        """It favours the columns that the scores follow, and those that the gradient still does."""
        signals = (scores, booster.differentiate(scores)[0])
        shares = [self._placement.relevance(each.T.numpy(force=True)) for each in signals]
        relevance = this_round.peers.first(0.8 * shares[0] + 0.2 * shares[1])
        interactions = this_round.rows.inputs.encoder.interactions
        rng = this_round.stream("grids", len(anchors))
        return GridSampler(self._placement, relevance, interactions, n_rows, rng, anchors)


def _with_gain(
    mixture: Mixture, plan: Plan, folds: Sequence[Fold], base: Tensor, this_round: Round
) -> Mixture:
    """Lower the holdout loss by the share of these folds' loss that the tables removed."""
    if not (mixture.held_loss and plan.gain):
        return mixture
    loss, targets = this_round.objective.loss, this_round.rows.targets
    own = torch.stack([loss(base + each.scores.T, targets) * each.is_held for each in folds])
    share = plan.gain / float(this_round.peers.total(own.sum()))
    return replace(mixture, held_loss=mixture.held_loss * max(1 - share, 0))


def _recalibrated(
    mixture: Mixture,
    plan: Plan,
    factor: float,
    folds: Sequence[Fold],
    base: Tensor,
    this_round: Round,
) -> Mixture:
    """Move the shift as far as the tables move the best one for the held-out rows.

    Tables fit the training rows' smaller errors, so an 80% interval would cover only 73%.
    """
    objective, peers = this_round.objective, this_round.peers
    if not (objective.needs_calibration and plan.grids):
        return mixture
    places = [each.is_held.nonzero()[:, 0] for each in folds]
    targets = this_round.rows.targets.take(torch.cat(places))

    def best_shift(fold_scores: Sequence[Tensor], factor: float) -> Tensor:
        pairs = zip(fold_scores, places, strict=True)
        scores = torch.cat([base[own] + factor * each.T[own] for each, own in pairs])
        return best_intercept(scores, targets, objective, peers)

    move = best_shift(plan.fold_scores, factor) - best_shift([each.scores for each in folds], 1.0)
    return replace(mixture, shift=mixture.shift + move.numpy(force=True))


def _bias(
    plan: Plan, factor: float, folds: Sequence[Fold], booster: TableBooster, this_round: Round
) -> Tensor:
    """How much too high new rows' scores are if the training rows' gradients balance, or zero.

    Tables fit a training row's own label, so new rows' counts, amounts and rare events came out
    10% to 50% too low on a fine map. Held-out rows are compared with the others by the tables'
    change to their gradients, in which the labels' noise cancels.
    """
    weight, peers = this_round.rows.targets.weight, this_round.peers
    bias, objective = weight.new_zeros(len(folds[0].scores)), this_round.objective
    # The absolute error rose on every table that was moved, by up to 0.7%.
    if objective.needs_calibration or isinstance(objective, AbsoluteError) or not plan.grids:
        return bias
    unbiased = []
    for fold, scores in zip(folds, plan.fold_scores, strict=True):
        before, is_fitted = booster.differentiate(fold.scores)[0], (~fold.is_held).double()
        change = peers.total((booster.differentiate(factor * scores)[0] - before) @ is_fitted)
        unbiased.append(before + change[:, None] * weight / peers.total(weight @ is_fitted))
    for step in range(_N_NEWTON_STEPS):
        sums = bias.new_zeros(3, len(bias))
        for fold, scores, expected in zip(folds, plan.fold_scores, unbiased, strict=True):
            gradient, curvature = booster.differentiate(factor * scores - bias[:, None])
            excess = gradient - expected
            sums += torch.stack([excess, excess.square(), curvature]) @ fold.is_held.double()
        total, variance, curvature = peers.total(sums)
        # The outputs are tested together, by χ², since those of a softmax move together.
        chi_squared = (total.square() / variance.clamp(min=1e-300)).sum()
        if not step and chi_squared < len(bias) + (_LEAST_EVIDENCE**2 - 1) * len(bias) ** 0.5:
            break
        curvature = curvature.maximum(objective.damping * curvature.mean())
        bias += (total / curvature).where(curvature > 0, 0)
    return bias


def has_hidden_groups(this_round: Round) -> bool:
    """Whether the holdouts keep periods or entities together, on any rank."""
    return any(this_round.peers.gather(this_round.rows.holdouts.groups is not None))
