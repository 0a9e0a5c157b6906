"""A normal distribution for each row."""

import math

import torch
from torch import Tensor

from nnboost._objectives.base import Objective, Targets
from nnboost._objectives.numerics import weighted_mean
from nnboost._utils.arrays import bounded_exp

_ROOT_PI = math.sqrt(math.pi)
_LIKELIHOOD_SHARE = 0.005
_BULK_SHARE = 0.12
#: The z² from which the bulk term gives up on a row: about the edge of an 80% interval.
_EDGE = 1.6
#: The means of 1 / (_EDGE + z²) and z² / (_EDGE + z²) over a standard normal z.
_MEAN_INSIDE = math.sqrt(math.pi / 2 / _EDGE) * math.exp(_EDGE / 2) * math.erfc((_EDGE / 2) ** 0.5)
_MEAN_OUTSIDE = 1 - _EDGE * _MEAN_INSIDE
#: The mean of 2 _EDGE z² / (_EDGE + z²)², by parts.
_BULK_CURVATURE = _EDGE * (_MEAN_INSIDE - _MEAN_OUTSIDE)


class Normal(Objective):
    """The scores are the mean and the logarithm of the standard deviation.

    The loss has three terms, each least at the true distribution if that is normal. The CRPS, in
    units of the label's spread, does most of the work but neglects rows with small deviations. A
    Student-like term calibrates the bulk of the errors at every scale. A trace of the likelihood
    stops a collapse on ties; more would let heavy tails widen every interval.
    """

    name = "normal"
    default_metric = "crps"
    needs_calibration = True  # a fit's own errors are smaller than those of new rows
    is_zero_at_best = False
    is_sensitive_to_outliers = True
    _learns = ("start", "spread")

    def loss(self, scores: Tensor, targets: Targets) -> Tensor:
        z, _, width = self._standardise(scores, targets)
        bulk = (z * z / _EDGE).log1p() / 2 + _MEAN_OUTSIDE * scores[:, 1]
        likelihood = z * z / 2 + scores[:, 1]
        total = width * standard_crps(z) + _BULK_SHARE * bulk + _LIKELIHOOD_SHARE * likelihood
        return total * targets.weight

    def derivatives(self, scores: Tensor, targets: Targets) -> tuple[Tensor, Tensor]:
        z, deviation, width = self._standardise(scores, targets)
        by_z, by_log = _crps_slopes(z)
        bulk, share, weight = _BULK_SHARE, _LIKELIHOOD_SHARE, targets.weight[:, None]
        pull = z / (_EDGE + z * z)
        gradient = [
            (width * by_z + bulk * pull + share * z) / deviation,
            width * by_log + bulk * (_MEAN_OUTSIDE - z * pull) + share * (1 - z * z),
        ]
        # Expected second derivatives. 1 + z² stands for 2, and bounds the step in the logarithm.
        curvature = [
            (width / _ROOT_PI + bulk * _MEAN_INSIDE + share) / deviation.square(),
            width / (2 * _ROOT_PI) + bulk * _BULK_CURVATURE + share * (1 + z * z),
        ]
        return torch.stack(gradient, dim=1) * weight, torch.stack(curvature, dim=1) * weight

    def _count_outputs(self) -> int:
        return 2 * super()._count_outputs()

    def _standardise(self, scores: Tensor, targets: Targets) -> tuple[Tensor, Tensor, Tensor]:
        """The error in deviations, and the deviation in the label's units and in its spreads."""
        deviation = bounded_exp(scores[:, 1].clamp(min=-150))
        z = (scores[:, 0] - targets.label[:, 0]) / deviation
        return z, deviation, deviation / self._recall("spread", scores.device)[0]

    def _learn(self, targets: Targets) -> dict[str, Tensor]:
        weight = targets.weight[:, None]
        mean = weighted_mean(targets.label, weight)
        spread = weighted_mean((targets.label - mean).square(), weight).sqrt()
        # A constant label has no spread but that of its rounding.
        spread = spread.maximum(1e-15 * mean.abs() + 1e-50)
        self._learned["spread"] = spread.expand(2)
        start = torch.cat([mean, spread.log()])
        for _ in range(10):
            gradient, curvature = self.derivatives(start.expand(len(weight), 2), targets)
            start = start - gradient.sum(0) / curvature.sum(0)
        return {**self._learned, "start": start}


def standard_crps(z: Tensor) -> Tensor:
    """The continuous ranked probability score of the standard normal distribution at z."""
    by_z, by_log = _crps_slopes(z)
    return z * by_z + by_log


def _crps_slopes(z: Tensor) -> tuple[Tensor, Tensor]:
    """The derivatives of σ · standard_crps(error / σ) in the error and in σ."""
    return torch.erf(z / math.sqrt(2)), (math.sqrt(2) * (-z * z / 2).exp() - 1) / _ROOT_PI
