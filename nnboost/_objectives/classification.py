"""Losses on classes and probabilities."""

import math

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy

from nnboost._objectives.base import Objective, Targets, refuse_all_but_indices, refuse_labels
from nnboost._objectives.elementwise import Elementwise
from nnboost._objectives.numerics import weighted_mean
from nnboost._params.objective import ObjectiveParams
from nnboost._utils import logs
from nnboost._utils.arrays import softplus
from nnboost.errors import NNBoostError

#: The share given to a class that no training row has, so that its score is finite.
_ABSENT = 1e-12
LEAST_CURVATURE = 1e-5
#: In log odds.
LONGEST_STEP = 10.0


class _Logistic(Elementwise):
    least_curvature = LEAST_CURVATURE
    _slope = 1.0

    @property
    def longest_step(self) -> float:  # type: ignore[override]
        return LONGEST_STEP / self._slope

    def _learn(self, targets: Targets) -> dict[str, Tensor]:
        return {"start": weighted_mean(*self._entries(targets)).logit(_ABSENT) / self._slope}

    def _loss(self, scores: Tensor, label: Tensor) -> Tensor:
        return binary_cross_entropy_with_logits(self._slope * scores, label, reduction="none")

    def _derivatives(self, scores: Tensor, label: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
        probability = torch.sigmoid(self._slope * scores)
        return self._slope * (probability - label), self._slope**2 * probability * (1 - probability)


class CrossEntropy(_Logistic):
    name = "cross_entropy"
    default_metric = "cross_entropy"

    def check(self, targets: Targets) -> None:
        super().check(targets)
        check_probabilities(targets.label, self.name)


class _YesOrNo(Elementwise):
    """Each output answers for one label column or, with `num_class`, for one class."""

    default_metric: str = "binary_logloss"

    def __init__(self, params: ObjectiveParams, n_labels: int) -> None:
        super().__init__(params, n_labels)
        self._by_class = params.num_class > 1

    @classmethod
    def default_metric_for(cls, params: ObjectiveParams) -> str:
        return "multi_logloss" if params.num_class > 1 else cls.default_metric

    def check(self, targets: Targets) -> None:
        super().check(targets)
        label = targets.label
        if self._by_class:
            check_classes(label, self.n_outputs)
            return
        if len(label) == 0:
            return
        # LightGBM reads any label above zero as yes. That is safe only with one value on each side.
        yes, no = label.where(label >= 1, torch.inf).amin(0), label.where(label <= 0, 0).amin(0)
        refuse_labels(
            label,
            (label != yes) & (label != no) & ~label.isnan(),
            f"{self.name} takes 0 and 1, or -1 and 1. For more classes see num_class, and for "
            "probabilities use objective='cross_entropy'",
        )

    def fit(self, targets: Targets) -> None:
        super().fit(targets)
        if self.n_outputs == 1 and len(targets.label.unique()) == 1:
            logs.warn("Every training label is of one class, so the model will predict only that")

    def _entries(self, targets: Targets) -> tuple[Tensor, Tensor]:
        label, weight = super()._entries(targets)
        if self._by_class:
            return (label == torch.arange(self.n_outputs, device=label.device)).double(), weight
        return label.clamp(0, 1), weight


class Binary(_YesOrNo, _Logistic):
    name = "binary"
    _learns = ("start", "negatives_per_positive")

    def __init__(self, params: ObjectiveParams, n_labels: int) -> None:
        super().__init__(params, n_labels)
        if params.is_unbalance and params.scale_pos_weight != 1:
            raise NNBoostError("is_unbalance and scale_pos_weight cannot both be set")
        self._slope = params.sigmoid

    def _entries(self, targets: Targets) -> tuple[Tensor, Tensor]:
        label, weight = super()._entries(targets)
        if self.params.is_unbalance:
            ratio = self._recall("negatives_per_positive", label.device)
            weight = weight * torch.where(label > 0, ratio, 1 / ratio).clamp(min=1)
        elif self.params.scale_pos_weight != 1:
            weight = weight * torch.where(label > 0, label * self.params.scale_pos_weight, 1)
        return label, weight

    def _learn(self, targets: Targets) -> dict[str, Tensor]:
        label, weight = super()._entries(targets)
        positives, negatives = (label * (weight > 0)).sum(0), ((1 - label) * (weight > 0)).sum(0)
        # The best constant depends on the class weights, so they come first.
        self._learned["negatives_per_positive"] = torch.where(
            positives * negatives > 0, negatives / positives, 1
        )
        return {**self._learned, **super()._learn(targets)}


class OneVersusAll(Binary):
    name = "multiclassova"
    default_metric = "multi_logloss"
    takes_label_columns = False

    def _count_outputs(self) -> int:
        return _count_classes(self)


class SmoothHinge(_YesOrNo):
    """softplus(γ − y·score) with y = ±1, summed over the classes."""

    name = "smooth_hinge"

    def _count_outputs(self) -> int:
        if self.params.num_class > 1 and self.n_labels > 1:
            raise NNBoostError(f"num_class needs one label column, not {self.n_labels}")
        return self.params.num_class * self.n_labels

    def _learn(self, targets: Targets) -> dict[str, Tensor]:
        # The link's log odds, solved for the score.
        half = weighted_mean(*self._entries(targets)).logit(_ABSENT) / 2
        return {"start": half + torch.asinh(math.exp(self.params.hinge_margin) * half.sinh())}

    def _loss(self, scores: Tensor, label: Tensor) -> Tensor:
        return softplus(self.params.hinge_margin + (1 - 2 * label) * scores)

    def _derivatives(self, scores: Tensor, label: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
        away = 1 - 2 * label
        slope = torch.sigmoid(self.params.hinge_margin + away * scores)
        return away * slope, slope * (1 - slope)


class Softmax(Objective):
    name = "multiclass"
    default_metric = "multi_logloss"
    least_curvature = LEAST_CURVATURE
    longest_step = LONGEST_STEP

    def check(self, targets: Targets) -> None:
        super().check(targets)
        check_classes(targets.label, self.n_outputs)

    def loss(self, scores: Tensor, targets: Targets) -> Tensor:
        return cross_entropy(scores, targets.label[:, 0].long(), reduction="none") * targets.weight

    def derivatives(self, scores: Tensor, targets: Targets) -> tuple[Tensor, Tensor]:
        weight = targets.weight[:, None]
        probability = torch.softmax(scores, dim=1)
        gradient = probability * weight
        # All the classes step at once, though one of them is redundant: Friedman's K/(K − 1).
        redundancy = self.n_outputs / (self.n_outputs - 1)
        curvature = (1 - probability).mul_(gradient).mul_(redundancy)
        return gradient.scatter_add_(1, targets.label.long(), -weight), curvature

    def _count_outputs(self) -> int:
        return _count_classes(self)

    def _learn(self, targets: Targets) -> dict[str, Tensor]:
        totals = torch.bincount(targets.label[:, 0].long(), targets.weight, self.n_outputs)
        return {"start": (totals / totals.sum()).clamp(min=_ABSENT).log()}


class CrossEntropyLambda(Objective):
    """Predicts a rate λ. The weight is an exposure w, and the label's chance is 1 − e^(−wλ)."""

    name = "cross_entropy_lambda"
    default_metric = "cross_entropy_lambda"

    def check(self, targets: Targets) -> None:
        super().check(targets)
        check_probabilities(targets.label, self.name)

    def loss(self, scores: Tensor, targets: Targets) -> Tensor:
        events = self._events(scores, targets)
        loss = (1 - targets.label) * events - targets.label * (-torch.expm1(-events)).log()
        return loss[:, 0] * (targets.weight > 0)

    def derivatives(self, scores: Tensor, targets: Targets) -> tuple[Tensor, Tensor]:
        events = self._events(scores, targets)
        slope = targets.weight[:, None] * scores.sigmoid()
        relative_slope = slope / -torch.expm1(-events)
        # h is the expected second derivative, since the observed one can be negative.
        return slope - targets.label * relative_slope, slope * relative_slope * (-events).exp()

    def _events(self, scores: Tensor, targets: Targets) -> Tensor:
        return (targets.weight[:, None] * self.link(scores)).clamp(min=1e-300)

    def _learn(self, targets: Targets) -> dict[str, Tensor]:
        """Exact where the exposures are equal."""
        exposed = targets.take(targets.weight > 0)
        chance = exposed.label.mean(0).clamp(_ABSENT, 1 - _ABSENT)
        rate = -torch.log1p(-chance) / exposed.weight.mean()
        return {"start": rate + (-torch.expm1(-rate)).log()}


def check_classes(label: Tensor, n_classes: int) -> None:
    rule = f"with num_class={n_classes}, classes are whole numbers from 0 to {n_classes - 1}"
    refuse_all_but_indices(label, n_classes, rule)


def check_probabilities(label: Tensor, name: str) -> None:
    refuse_labels(label, (label < 0) | (label > 1), f"{name} takes labels from 0 to 1")


def _count_classes(objective: Objective) -> int:
    if objective.params.num_class < 2:
        raise NNBoostError(
            "Number of classes should be specified and greater than 1 for multiclass training: "
            f"objective={objective.name!r} needs num_class"
        )
    return objective.params.num_class
