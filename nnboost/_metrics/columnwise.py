"""Metrics that compare one prediction with one label. All tensors here have shape (rows,).

The small constants are LightGBM's, so that the values agree at the extremes too.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from nnboost._metrics.base import average
from nnboost._objectives.likelihood import tweedie_loss
from nnboost._objectives.regression import fair_loss, huber_width, pinball_loss
from nnboost._params.objective import ObjectiveParams

#: (prediction, label, weight) -> value
Formula = Callable[[Tensor, Tensor, Tensor], Tensor | float]


def mean_of(loss: Callable[[Tensor, Tensor], Tensor]) -> Formula:
    return lambda prediction, label, weight: average(loss(prediction, label), weight)


l1 = mean_of(lambda prediction, label: (prediction - label).abs())
l2 = mean_of(lambda prediction, label: (prediction - label).square())
mape = mean_of(lambda prediction, label: (prediction - label).abs() / label.abs().clamp(min=1))
binary_error = mean_of(lambda probability, label: ((probability > 0.5) != (label > 0)).double())
binary_logloss = mean_of(
    lambda probability, y: -probability.where(y > 0, 1 - probability).clamp(min=1e-15).log()
)


def rmse(prediction: Tensor, label: Tensor, weight: Tensor) -> float:
    return float(l2(prediction, label, weight)) ** 0.5


def r2(prediction: Tensor, label: Tensor, weight: Tensor) -> float:
    error = float(l2(prediction, label, weight))
    if label.min() == label.max():
        return float(error == 0)
    return 1 - error / float(l2(average(label, weight), label, weight))


def huber(params: ObjectiveParams) -> Formula:
    width = huber_width(params)
    return mean_of(torch.nn.HuberLoss(reduction="none", delta=width))


def fair(params: ObjectiveParams) -> Formula:
    return mean_of(lambda prediction, label: fair_loss(prediction - label, params.fair_c))


def quantile(alpha: float) -> Formula:
    return mean_of(lambda prediction, label: pinball_loss(prediction - label, alpha))


def tweedie(power: float) -> Formula:
    return mean_of(lambda mean, label: tweedie_loss(mean.clamp(min=1e-10).log(), label, power))


def gamma_deviance(mean: Tensor, label: Tensor, weight: Tensor) -> Tensor:
    """A total, as in LightGBM, where every other metric is a mean."""
    ratio = label / (mean.clamp(min=0) + 1e-9)
    return 2 * (ratio - ratio.log() - 1) @ weight


def cross_entropy(probability: Tensor, label: Tensor, weight: Tensor) -> Tensor:
    log_yes, log_no = probability.clamp(min=1e-12).log(), (1 - probability).clamp(min=1e-12).log()
    return -average(label * log_yes + (1 - label) * log_no, weight)


def cross_entropy_lambda(rate: Tensor, label: Tensor, exposure: Tensor) -> Tensor:
    return cross_entropy(-torch.expm1(-exposure * rate), label, torch.ones_like(exposure))


def kullback_leibler(probability: Tensor, label: Tensor, weight: Tensor) -> Tensor:
    return cross_entropy(probability, label, weight) - cross_entropy(label, label, weight)


def auc(score: Tensor, label: Tensor, weight: Tensor) -> Tensor | float:
    positive, negative = weights_by_score(score, label, weight)
    n_pairs = positive.sum() * negative.sum()
    return (positive.cumsum(0) - positive / 2) @ negative / n_pairs if n_pairs > 0 else 1.0


def average_precision(score: Tensor, label: Tensor, weight: Tensor) -> Tensor | float:
    positive, negative = weights_by_score(score, label, weight)
    precision = positive.cumsum(0) / (positive + negative).cumsum(0)
    return average(precision, positive) if positive.any() else 1.0


def weights_by_score(score: Tensor, label: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    """The weight of the positive and the negative rows at each distinct score, highest first."""
    _, rank = torch.unique(-score, return_inverse=True)
    return rank.bincount(weight * (label > 0)), rank.bincount(weight * (label <= 0))
