"""The accelerated failure time model: log(time) = score + scale · noise."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy.optimize import brentq, minimize
from torch import Tensor

from nnboost._model.survival import LogTimes
from nnboost._objectives.base import Targets, refuse_labels
from nnboost._objectives.survival import Survival, bounds

#: So many scales from its bounds a row's loss goes on straight, before its likelihood underflows.
_REACH = 6.0
#: No distribution has any mass left this many scales out, so this stands for an open end.
_FAR = 40.0
#: Bounds whose logarithms are closer than this are one time. Their difference would be rounding.
_NARROWEST = 1e-8
#: The prior deviations of the curves' shift, slope and log scale, which steady a fit to few rows.
_PRIOR = (1.0, 0.25, 1.0)


class Noise(NamedTuple):
    density: Callable[[Tensor], Tensor]
    below: Callable[[Tensor], Tensor]
    above: Callable[[Tensor], Tensor]
    #: The first two derivatives of −log density.
    slope: Callable[[Tensor], Tensor]
    bend: Callable[[Tensor], Tensor]


_NOISES = {
    "normal": Noise(
        lambda z: (-z * z / 2).exp() / math.sqrt(2 * math.pi),
        lambda z: (-z / math.sqrt(2)).erfc() / 2,
        lambda z: (z / math.sqrt(2)).erfc() / 2,
        lambda z: z,
        torch.ones_like,
    ),
    "logistic": Noise(
        lambda z: z.sigmoid() * (-z).sigmoid(),
        torch.sigmoid,
        lambda z: (-z).sigmoid(),
        lambda z: (z / 2).tanh(),
        lambda z: 2 * z.sigmoid() * (-z).sigmoid(),
    ),
    "extreme": Noise(
        lambda z: (z - z.exp()).exp(),
        lambda z: -(-z.exp()).expm1(),
        lambda z: (-z.exp()).exp(),
        torch.expm1,
        torch.exp,
    ),
}


class AcceleratedFailureTime(Survival):
    name = "survival:aft"
    default_metric = "aft-nloglik"

    def check(self, targets: Targets) -> None:
        super().check(targets)
        is_zero = (bounds(targets)[1] == 0)[:, None]
        refuse_labels(targets.label, is_zero, f"{self.name} takes events at times above zero")

    def loss(self, scores: Tensor, targets: Targets) -> Tensor:
        log_bounds = _log_bounds(targets)
        near = self._within_reach(scores[:, 0], *log_bounds)
        likelihood, slope, _ = self._expanded(near, *log_bounds)
        return (slope.detach() * (scores[:, 0] - near) - likelihood.log()) * targets.weight

    def derivatives(self, scores: Tensor, targets: Targets) -> tuple[Tensor, Tensor]:
        score, (lower, upper) = scores[:, 0], _log_bounds(targets)
        near = self._within_reach(score, lower, upper)
        _, gradient, curvature = self._expanded(near, lower, upper)
        # Where the loss is nearly straight, a step ends at most two scales past the nearer bound.
        longest = (score - score.clamp(lower, upper)).abs() + 2 * self._scale
        curvature = (curvature * (near == score)).maximum(gradient.abs() / longest)
        return (gradient * targets.weight)[:, None], (curvature * targets.weight)[:, None]

    def likelihood(self, scores: Tensor, targets: Targets) -> Tensor:
        """Each row's, of shape (rows,). For an exact time it is the density of the time itself."""
        lower, upper = _log_bounds(targets)
        of_logarithm = self._likelihood(scores[:, 0], lower, upper, self._scale)[0]
        return of_logarithm / upper.exp().where(upper - lower < _NARROWEST, 1)

    @property
    def _scale(self) -> float:
        return self.params.aft_loss_distribution_scale

    @property
    def _noise(self) -> Noise:
        return _NOISES[self.params.aft_loss_distribution]

    def _within_reach(self, score: Tensor, lower: Tensor, upper: Tensor) -> Tensor:
        return score.clamp(lower - _REACH * self._scale, upper + _REACH * self._scale)

    def _likelihood(
        self, score: Tensor, lower: Tensor, upper: Tensor, scale: Any
    ) -> tuple[Tensor, Tensor, Tensor]:
        """That of the time's logarithm, and the noise at each bound."""
        noise, far = self._noise, _FAR * scale
        low, high = ((each - score).clamp(-far, far) / scale for each in (lower, upper))
        # Of the two tails, the smaller keeps its digits.
        mass = torch.where(
            low > 0, noise.above(low) - noise.above(high), noise.below(high) - noise.below(low)
        )
        return mass.where(upper - lower >= _NARROWEST, noise.density(low) / scale), low, high

    def _expanded(
        self, score: Tensor, lower: Tensor, upper: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The likelihood, and the first two derivatives of −log likelihood in the score."""
        noise, is_exact, scale = self._noise, upper - lower < _NARROWEST, self._scale
        likelihood, low, high = self._likelihood(score, lower, upper, scale)
        at_low, at_high = (noise.density(z) / likelihood for z in (low, high))
        slope = (at_high - at_low).where(~is_exact, -noise.slope(low))
        bend = slope * slope + at_high * noise.slope(high) - at_low * noise.slope(low)
        return likelihood, slope / scale, bend.where(~is_exact, noise.bend(low)) / scale**2

    def _learn(self, targets: Targets) -> dict[str, Tensor]:
        log_bounds = _log_bounds(targets)
        known = torch.cat(log_bounds).nan_to_num(0, 0, 0)
        ends = float(known.min()) - self._scale, float(known.max()) + self._scale

        def slope(start: float) -> float:
            near = self._within_reach(torch.full_like(targets.weight, start), *log_bounds)
            return float(self._expanded(near, *log_bounds)[1] @ targets.weight)

        # If every row is censored on one side, the loss falls without end.
        start = ends[0] if slope(ends[0]) >= 0 else ends[1]
        start = brentq(slope, *ends) if slope(ends[0]) < 0 < slope(ends[1]) else start
        return {"start": torch.tensor([start], dtype=torch.float64)}

    @torch.enable_grad()
    def _curves(self, scores: Tensor, held: Targets, whole: Targets) -> LogTimes:
        """The user's scale, or else the likeliest, with a line that undoes the wrong one's bias."""
        name = self.params.aft_loss_distribution
        if "aft_loss_distribution_scale" in self.params.model_fields_set or not len(scores):
            return LogTimes(name, 0.0, 1.0, self._scale)
        lower, upper = _log_bounds(held)
        centre, weight = float(scores.mean()), held.weight / held.weight.mean()

        def cost(values: Any) -> tuple[float, Any]:
            shift, tilt, log_scale = point = torch.tensor(values, requires_grad=True)
            located = scores + shift + tilt * (scores - centre)
            likelihood = self._likelihood(located, lower, upper, log_scale.exp())[0]
            prior = (point / point.new_tensor(_PRIOR)).square().sum() / 2
            total = (prior - weight @ (likelihood + 1e-30).log()) / len(scores)
            return total.item(), torch.autograd.grad(total, point)[0].numpy()

        limits = [(-10, 10), (-1, 2), (-7, 3)]
        shift, tilt, log_scale = minimize(cost, np.zeros(3), jac=True, bounds=limits, tol=1e-6).x
        return LogTimes(name, float(shift - tilt * centre), float(1 + tilt), math.exp(log_scale))


def _log_bounds(targets: Targets) -> tuple[Tensor, Tensor]:
    lower, upper = bounds(targets)
    return lower.log(), upper.log()
