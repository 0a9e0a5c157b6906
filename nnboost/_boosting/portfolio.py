"""Fitting a group of the portfolio: each member learns its whole score in one step."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from nnboost._boosting.newton import N_LEAVES, Derivatives, write_targets
from nnboost._boosting.presets import LearnerGroup
from nnboost._boosting.round import Round
from nnboost._boosting.validation import PooledValidation
from nnboost._learners.base import WeightedTargets
from nnboost._learners.inputs import row_chunks
from nnboost._learners.mlp.fast_paths import scoring_layer
from nnboost._model.chain import Step
from nnboost._model.weak_model import WeakModel


@dataclass(frozen=True, eq=False)
class PortfolioFit:
    """The members follow the loss itself where a batch of rows has one.

    Otherwise, as with queries, each fits one Newton step beyond the model's members of its fold.
    """

    this_round: Round
    members: range
    validation: PooledValidation
    #: The model's out-of-fold scores so far.
    held_scores: Tensor

    def steps(self, group: LearnerGroup, fold_scores: Iterable[Tensor]) -> list[Step]:
        """A step for each member, or none if the fit failed. Scores are of all the rows."""
        this_round, rows, peers = self.this_round, self.this_round.rows, self.this_round.peers
        shape = (2, len(self.members), *rows.base.shape)
        weight, target = torch.empty(shape, dtype=torch.float32, device=rows.inputs.home)
        seen, units = [], []
        for i, (member, scores) in enumerate(zip(self.members, fold_scores, strict=True)):
            now = Derivatives.at(rows.base + scores, rows.targets, this_round.objective)
            is_seen = ~rows.holdouts.of(member) & (rows.targets.weight > 0).numpy(force=True)
            mask = torch.from_numpy(is_seen).to(scores.device)
            known = (rows.targets.weight, mask, this_round.params, peers)
            units.append(write_targets(now, (1.0, scores), *known, weight[i], target[i]))
            seen.append(np.flatnonzero(is_seen))
        unit = torch.stack(units)
        if not (unit.isfinite().all() and unit.any(1).all()):
            return []

        targets = WeightedTargets(partial(rows.inputs.batches, self.members), weight, target, seen)
        if not (this_round.objective.needs_all_rows or rows.targets.query is not None):
            targets = replace(targets, true_slope=_TrueSlope(this_round, unit, now))
        remaining = self.validation.remaining_loss(self.held_scores)

        def excess_loss(models: Sequence[WeakModel]) -> float:
            scores = self._held_scores(self._steps(models, unit))
            return -self.validation.gains(self.held_scores, [scores])[0] / remaining

        n_inputs = len(rows.inputs.encoder.expansions[self.members[0]].gain)
        previous = dict.fromkeys(self.members)
        models = this_round.fit(group, targets, previous, n_inputs, excess_loss=excess_loss)
        return self._steps(models, unit)

    def _steps(self, models: Sequence[WeakModel], unit: Tensor) -> list[Step]:
        number, pairs = self.this_round.number, zip(models, unit.numpy(force=True), strict=True)
        return [Step(model, gain.copy(), 0.0, number, number) for model, gain in pairs]

    def _held_scores(self, steps: Sequence[Step]) -> Tensor:
        inputs, parts = self.this_round.rows.inputs, [self.held_scores[:0]]
        device = inputs.backend.device
        for member, step, fold in zip(self.members, steps, self.validation.folds, strict=False):
            stage, gain = step.compiled().on(device), self.held_scores.new_tensor(step.gain)
            for rows in row_chunks(len(fold), device):
                batch = inputs.batches([member], fold[None, None, rows].to(inputs.home))
                outputs = stage.evaluate(batch[0, 0].to(device).float(), None, scoring_layer)[0]
                parts.append(outputs[0].to(gain.device) * gain)
        return torch.cat(parts)


class _TrueSlope:
    """The loss's slope at a score of unit · f, scaled so that its curvature is about 1."""

    def __init__(self, this_round: Round, unit: Tensor, now: Derivatives) -> None:
        self._round, self._unit, peers = this_round, unit[:, None], this_round.peers
        n_rows = sum(peers.gather(len(now.scores)))
        curvature = peers.total(now.curvature.sum(0)) / n_rows
        self._factor = self._unit / (curvature * unit.square()).mean().clamp(min=1e-300)
        self._leaf_share = N_LEAVES / peers.total(this_round.rows.targets.weight.sum())

    def __call__(self, rows: Tensor, factor: float, outputs: Tensor) -> Tensor:
        prepared, params, device = self._round.rows, self._round.params, self._unit.device
        rows, own = rows.flatten().to(device), (outputs.to(device) * self._unit).flatten(0, 1)
        targets = prepared.targets.take(rows)
        slope = self._round.objective.derivatives(prepared.base[rows] + own, targets)[0]
        if params.lambda_l1 or params.lambda_l2:
            penalty = params.lambda_l1 * own.sign() + params.lambda_l2 * own
            slope = slope + penalty * (targets.weight * self._leaf_share)[:, None]
        return (slope.view(outputs.shape) * (factor * self._factor)).float().to(outputs.device)
