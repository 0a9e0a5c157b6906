"""Losses on the distance between a score and its label."""

from abc import abstractmethod

import torch
from torch import Tensor

from nnboost._objectives.base import Targets, refuse_labels
from nnboost._objectives.elementwise import Elementwise
from nnboost._objectives.numerics import cushion, typical_size, weighted_mean, weighted_quantile
from nnboost._params.objective import ObjectiveParams
from nnboost.errors import NNBoostError


class Regression(Elementwise):
    """Gives each column of a 2-D label the same say, whatever its units."""

    damping = 0.001  # each h here already bounds its step
    _learns: tuple[str, ...] = ("start", "spread", "balance")

    def _entries(self, targets: Targets) -> tuple[Tensor, Tensor]:
        label, weight = self._unbalanced_entries(targets)
        if self.n_labels > 1:
            weight = weight * self._recall("balance", weight.device)
        return label, weight

    def _unbalanced_entries(self, targets: Targets) -> tuple[Tensor, Tensor]:
        return super()._entries(targets)

    def _learn(self, targets: Targets) -> dict[str, Tensor]:
        label, weight = self._unbalanced_entries(targets)
        centred = label - weighted_quantile(label, weight, 0.5)
        # The derivatives below already need the spread.
        self._learned["spread"] = typical_size(centred, weight).expand(self.n_outputs)
        start = self._best_constant(label, weight)
        gradient, curvature = self._derivatives(start.expand(len(label), -1), label, weight)
        # g²/h is about twice the loss that a perfect model would remove.
        removable = weighted_mean((gradient.square() / curvature).nan_to_num(), weight)
        varies = (weighted_mean(centred.abs(), weight) > 0) & (removable > 1e-250)
        return {**self._learned, "start": start, "balance": torch.where(varies, 1 / removable, 1)}

    @abstractmethod
    def _best_constant(self, label: Tensor, weight: Tensor) -> Tensor: ...


class _Distance(Regression):
    """The score is in the label's units, or with `reg_sqrt` in those of its square root."""

    def _unbalanced_entries(self, targets: Targets) -> tuple[Tensor, Tensor]:
        label, weight = super()._unbalanced_entries(targets)
        return label.abs().sqrt().copysign(label) if self.params.reg_sqrt else label, weight

    def _cushion(self, distance: Tensor, weight: Tensor) -> Tensor:
        return cushion(distance, weight, self._recall("spread", distance.device))


class SquaredError(_Distance):
    name = "regression"
    default_metric = "l2"
    is_sensitive_to_outliers = True

    def _best_constant(self, label: Tensor, weight: Tensor) -> Tensor:
        return weighted_mean(label, weight)

    def _loss(self, scores: Tensor, label: Tensor) -> Tensor:
        return (scores - label).square() / 2

    def _derivatives(self, scores: Tensor, label: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
        return scores - label, torch.ones_like(scores)


class AbsoluteError(_Distance):
    name = "regression_l1"
    default_metric = "l1"

    def _best_constant(self, label: Tensor, weight: Tensor) -> Tensor:
        return weighted_quantile(label, weight, 0.5)

    def _loss(self, scores: Tensor, label: Tensor) -> Tensor:
        return (scores - label).abs()

    def _derivatives(self, scores: Tensor, label: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
        error = scores - label
        distance = error.abs()
        return error.sign(), 1 / (distance + self._cushion(distance, weight))


class PercentageError(AbsoluteError):
    name = "mape"
    default_metric = "mape"

    def _unbalanced_entries(self, targets: Targets) -> tuple[Tensor, Tensor]:
        label, weight = super()._unbalanced_entries(targets)
        return label, weight / label.abs().clamp(min=1)


class _Robust(_Distance):
    """Squared error near the label and absolute error far from it."""

    def _best_constant(self, label: Tensor, weight: Tensor) -> Tensor:
        start = weighted_quantile(label, weight, 0.5)
        for _ in range(10):
            gradient, curvature = self._derivatives(start.expand_as(label), label, weight)
            start = start - weighted_mean(gradient, weight) / weighted_mean(curvature, weight)
        return start


class Huber(_Robust):
    name = "huber"
    default_metric = "huber"

    def __init__(self, params: ObjectiveParams, n_labels: int) -> None:
        super().__init__(params, n_labels)
        self._width = huber_width(params)

    def _loss(self, scores: Tensor, label: Tensor) -> Tensor:
        return torch.nn.functional.huber_loss(scores, label, reduction="none", delta=self._width)

    def _derivatives(self, scores: Tensor, label: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
        error = scores - label
        distance = error.abs()
        curvature = self._width / (distance + self._cushion(distance, weight))
        return error.clamp(-self._width, self._width), curvature.clamp(max=1)


class Fair(_Robust):
    name = "fair"
    default_metric = "fair"

    def _loss(self, scores: Tensor, label: Tensor) -> Tensor:
        return fair_loss(scores - label, self.params.fair_c)

    def _derivatives(self, scores: Tensor, label: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
        width = self.params.fair_c
        error = scores - label
        distance = error.abs()
        curvature = width / (distance + self._cushion(distance, weight).clamp(min=width))
        return width * error / (distance + width), curvature


class Quantile(_Distance):
    """The pinball loss, with one output for each quantile."""

    name = "quantile"
    default_metric = "quantile"
    needs_calibration = True  # a fit covers more of its own rows than of new ones
    _learns = (*_Distance._learns, "level")  # the name of alpha in model files

    def __init__(self, params: ObjectiveParams, n_labels: int) -> None:
        self._alphas = quantile_alphas(params)
        if n_labels > 1 and len(self._alphas) > 1:
            raise NNBoostError(f"a list in alpha needs one label column, not {n_labels}")
        super().__init__(params, n_labels)

    def _count_outputs(self) -> int:
        return super()._count_outputs() * len(self._alphas)

    def _learn(self, targets: Targets) -> dict[str, Tensor]:
        self._learned["level"] = torch.tensor(self._alphas * self.n_labels, dtype=torch.float64)
        return super()._learn(targets)

    def _best_constant(self, label: Tensor, weight: Tensor) -> Tensor:
        return torch.cat([weighted_quantile(label, weight, alpha) for alpha in self._alphas])

    def _loss(self, scores: Tensor, label: Tensor) -> Tensor:
        return pinball_loss(scores - label, self._recall("level", scores.device))

    def _derivatives(self, scores: Tensor, label: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
        alpha = self._recall("level", scores.device)
        error = scores - label
        distance = error.abs()
        # With the slope in h too, scores come down to an extreme quantile as fast as they go up.
        slope = torch.where(error > 0, 1 - alpha, alpha)
        return slope * error.sign(), slope / (distance + self._cushion(distance, weight))


class SquaredLogError(Regression):
    """XGBoost's: the score is in the label's units, and the error in those of log(1 + label)."""

    name = "squared_log_error"
    default_metric = "rmsle"

    def check(self, targets: Targets) -> None:
        super().check(targets)
        refuse_labels(targets.label, targets.label <= -1, f"{self.name} takes labels above -1")

    def _best_constant(self, label: Tensor, weight: Tensor) -> Tensor:
        return weighted_mean(label.log1p(), weight).expm1()

    def _loss(self, scores: Tensor, label: Tensor) -> Tensor:
        return (continued_log1p(scores, label)[0] - label.log1p()).square() / 2

    def _derivatives(self, scores: Tensor, label: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
        logarithm, slope = continued_log1p(scores, label)
        gradient = (logarithm - label.log1p()) * slope
        # With this h, a row's step ends at its label. Newton's would overshoot past −1.
        error = scores - label
        return gradient, torch.where(error.abs() * slope > 1e-6, gradient / error, slope.square())


def continued_log1p(scores: Tensor, label: Tensor) -> tuple[Tensor, Tensor]:
    """log(1 + score) and its slope. Far below the label it goes on straight, to stay finite."""
    inside = scores.maximum((1 + label.clamp(max=0)) / 10 - 1)
    slope = 1 / (1 + inside)
    return inside.log1p() + (scores - inside) * slope, slope


def fair_loss(error: Tensor, width: float) -> Tensor:
    relative = error.abs() / width
    return width**2 * (relative - relative.log1p())


def pinball_loss(error: Tensor, alpha: Tensor | float) -> Tensor:
    return error.relu() - alpha * error


def huber_width(params: ObjectiveParams) -> float:
    if isinstance(params.alpha, tuple) or params.alpha == 0:
        raise NNBoostError(f"alpha must be one number above 0 for huber, not {params.alpha}")
    return params.alpha


def quantile_alphas(params: ObjectiveParams) -> tuple[float, ...]:
    alphas = params.alpha if isinstance(params.alpha, tuple) else (params.alpha,)
    if not all(0 < alpha < 1 for alpha in alphas) or len(set(alphas)) < len(alphas):
        raise NNBoostError(
            f"alpha must lie strictly between 0 and 1 for quantile, with no repeats: {params.alpha}"
        )
    return alphas
