"""A model's held-out loss, and how much a student's scores would add to it."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from nnboost._boosting.newton import Derivatives
from nnboost._model.ensemble import Ensemble
from nnboost._model.predictor import Predictor
from nnboost._model.weighted_sum import Scores, WeightedSum
from nnboost._objectives import restore_objective
from nnboost._objectives.base import Objective, Targets
from nnboost._objectives.regression import SquaredError
from nnboost.errors import NNBoostError

Positions = NDArray[np.int64]

#: Under these objectives, what a gap costs does not depend on the label.
_SAME_FOR_ANY_LABEL = ("regression", "binary", "multiclass", "multiclassova")


class LossEstimator:
    """Estimates the loss that scores f + gap add to a model's scores f, both (rows, outputs):

        added = mean(loss(f + gap) − loss(f) − gradient(f) · gap) / held-out loss

    The linear part is left out because it is biased on rows that the model has fitted, and mostly
    noise on a few others. On new rows its mean is zero, if the model has converged.
    """

    def __init__(
        self, predictor: Predictor, parts: Sequence[Scores], targets: Targets, offset: Tensor
    ) -> None:
        """`parts` are the scores of each of the model's terms."""
        self._targets, self._offset = targets, offset
        self._scores = scores = torch.from_numpy(sum(parts[1:], parts[0]))
        self._objective: Objective | None = None
        if predictor.params.objective_name == "custom":  # whose code is no part of a model
            shares = targets.weight / targets.weight.sum()
            #: The loss on new rows, for a unit of weight. Here it is the scores' variance / 2.
            self.held_out = float(shares @ (scores - shares @ scores).square().sum(1)) / 2
            return
        objective = self._objective = restore_objective(predictor.params, predictor.objective)
        validated = _validated_parts(predictor.model, parts)
        if targets.label.shape[1] == 0:
            if not (validated and objective.name in _SAME_FOR_ANY_LABEL):
                raise NNBoostError("To estimate this model's loss, compact needs the rows' labels")
            self._targets = targets = replace(targets, label=_likeliest(objective, scores + offset))
        objective.check(targets)
        # The loss on these rows, plus each part's optimism: how far it is below its holdout loss.
        self.held_out = _mean_loss(objective, scores + offset, targets) + sum(
            weight * max(held_loss - _mean_loss(objective, own + offset, targets), 0)
            for weight, held_loss, own in validated
        )

    def curvature(self, rows: Positions, scores: Scores) -> Scores:
        """What a gap costs in each place, for rows that are like these and have those scores."""
        if self._targets.query is not None:  # they would not make up whole queries
            return self._derivatives(slice(None), self._scores).curvature.numpy()[rows]
        return self._derivatives(torch.from_numpy(rows), torch.from_numpy(scores)).curvature.numpy()

    def added(self, rows: Positions, scores: Scores) -> float:
        """What these scores would add on some rows. A squared error counts by its root."""
        index, objective = torch.from_numpy(rows), self._objective
        now, targets = self._derivatives(index, self._scores[index]), self._targets.take(index)
        gap = torch.from_numpy(scores) - self._scores[index]
        if objective and objective.has_loss:
            rise = objective.loss(now.scores + gap, targets) - objective.loss(now.scores, targets)
            added = (rise - (now.gradient * gap).sum(1)).sum().abs()
        else:
            added = (now.curvature * gap.square()).sum() / 2
        share = float((added / targets.weight.sum() / self.held_out).nan_to_num(math.inf, math.inf))
        return math.sqrt(1 + share) - 1 if isinstance(objective, SquaredError) else share

    def _derivatives(self, rows: Tensor | slice, scores: Tensor) -> Derivatives:
        targets = self._targets.take(rows)
        if self._objective is None:
            return Derivatives(scores, 0 * scores, targets.weight[:, None].expand_as(scores))
        return Derivatives.at(scores + self._offset[rows], targets, self._objective)


def _validated_parts(
    model: WeightedSum, parts: Sequence[Scores]
) -> list[tuple[float, float, Tensor]]:
    """The weight, holdout loss and scores of each run of terms that was trained as one model."""
    found = []
    for last in model.terms:
        run = [
            pair for pair in zip(model.terms, parts, strict=True) if pair[0].weight == last.weight
        ]
        is_followed = any(t.with_retired()[0].first_round == last.last_round for t, _ in run)
        if isinstance(last.model, Ensemble) and last.model.mixture.held_loss and not is_followed:
            own = [
                part for term, part in run if term is last or term.last_round <= last.first_round
            ]
            scores = torch.from_numpy(np.sum(own, 0) / last.weight)
            found.append((last.weight, last.model.mixture.held_loss, scores))
    return found


def _likeliest(objective: Objective, scores: Tensor) -> Tensor:
    """The most likely labels under these scores."""
    predicted = objective.link(scores)
    if objective.params.num_class > 1:
        return predicted.argmax(1, keepdim=True).double()
    return predicted.round() if objective.name == "binary" else predicted


def _mean_loss(objective: Objective, scores: Tensor, targets: Targets) -> float:
    """How far the loss is above a perfect model's, for a unit of weight."""
    if objective.is_zero_at_best:
        return float(objective.loss(scores, targets).sum() / targets.weight.sum())
    derivatives = Derivatives(scores, *objective.derivatives(scores, targets))
    return derivatives.removable_loss() / float(targets.weight.sum())
