"""Metrics under names that only XGBoost has, with its values. Tensors have shape (rows,)."""

import torch
from torch import Tensor

from nnboost._metrics.columnwise import Formula, gamma_deviance, mean_of, rmse, weights_by_score


def rmsle(prediction: Tensor, label: Tensor, weight: Tensor) -> float:
    """A prediction of −1 or less, for which XGBoost gives NaN, counts as a large error."""
    return rmse(_log(1 + prediction), label.log1p(), weight)


def pseudo_huber(slope: float) -> Formula:
    def loss(prediction: Tensor, label: Tensor) -> Tensor:
        return slope**2 * ((1 + ((prediction - label) / slope).square()).sqrt() - 1)

    return mean_of(loss)


@mean_of
def logloss(probability: Tensor, label: Tensor) -> Tensor:
    """Unlike `binary_logloss`, it takes a label between 0 and 1 for a probability."""
    share, log_yes, log_no = label.clamp(0, 1), _log(probability), _log(1 - probability)
    return -share * log_yes - (1 - share) * log_no


def error(threshold: float) -> Formula:
    return mean_of(
        lambda probability, label: ((probability > threshold).double() - label.clamp(0, 1)).abs()
    )


@mean_of
def poisson_nloglik(mean: Tensor, label: Tensor) -> Tensor:
    return mean - label * _log(mean) + (label + 1).lgamma()


def mean_gamma_deviance(mean: Tensor, label: Tensor, weight: Tensor) -> Tensor:
    return gamma_deviance(mean, label, weight) / weight.sum()


def aucpr(score: Tensor, label: Tensor, weight: Tensor) -> Tensor | float:
    """The area under precision over recall, where false hits grow in step with true ones."""
    positive, negative = weights_by_score(score, label, weight)
    if not positive.any():
        return 1.0
    true_before, false_before = positive.cumsum(0) - positive, negative.cumsum(0) - negative
    # Along one step, the precision at t true hits is t / (slope·t + intercept).
    slope = 1 + negative / positive
    intercept = true_before + false_before - slope * true_before
    growth = ((positive + negative) / (true_before + false_before)).log1p()
    area = (positive - torch.where(intercept == 0, 0, intercept / slope * growth)) / slope
    return area[positive > 0].sum() / positive.sum()


def _log(values: Tensor) -> Tensor:
    return values.clamp(min=1e-15).log()
