"""Negative log likelihoods whose scores are logarithms.

Newton's step on a logarithm is (y − μ)/μ, which overshoots without limit when y is far above μ.
Each h here uses (y + μ)/2 in place of μ. That has the same expectation at the optimum, and gives
the step 2(y − μ)/(y + μ), which follows log(y/μ) closely and never passes ±2.
"""

import math

from torch import Tensor

from nnboost._objectives.base import Targets, refuse_labels
from nnboost._objectives.numerics import weighted_mean
from nnboost._objectives.regression import Regression
from nnboost._utils.arrays import bounded_exp
from nnboost.errors import NNBoostError


class Tweedie(Regression):
    """The variance is a power of the mean."""

    name = "tweedie"
    default_metric = "tweedie"
    is_zero_at_best = False
    is_sensitive_to_outliers = True

    @property
    def _power(self) -> float:
        return self.params.tweedie_variance_power

    def check(self, targets: Targets) -> None:
        super().check(targets)
        refuse_labels(targets.label, targets.label < 0, f"{self.name} takes no negative labels")

    def _best_constant(self, label: Tensor, weight: Tensor) -> Tensor:
        mean = weighted_mean(label, weight)
        if not (mean > 0).all():
            column = f" in column {int(mean.argmin())}" if self.n_labels > 1 else ""
            raise NNBoostError(f"every label{column} is zero: {self.name} needs some above zero")
        return mean.log()

    def _loss(self, scores: Tensor, label: Tensor) -> Tensor:
        return tweedie_loss(scores, label, self._power)

    def _derivatives(self, scores: Tensor, label: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
        expected = bounded_exp((2 - self._power) * scores)
        observed = label if self._power == 1 else label * bounded_exp((1 - self._power) * scores)
        return expected - observed, (expected + observed) / 2


class Poisson(Tweedie):
    name = "poisson"
    default_metric = "poisson"
    _power = 1.0

    def _derivatives(self, scores: Tensor, label: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
        gradient, curvature = super()._derivatives(scores, label, weight)
        return gradient, curvature * math.exp(self.params.poisson_max_delta_step - 0.7)


class Gamma(Tweedie):
    name = "gamma"
    default_metric = "gamma"
    _power = 2.0


def tweedie_loss(log_mean: Tensor, label: Tensor, power: float) -> Tensor:
    """Without the terms in the label alone. Poisson and gamma are the limits at 1 and 2."""

    def integral(exponent: float) -> Tensor:
        return bounded_exp(exponent * log_mean) / exponent if exponent else log_mean

    return integral(2 - power) - label * integral(1 - power)
