"""Cox's proportional hazards model, whose score is the logarithm of a hazard ratio."""

from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.optimize import brentq
from torch import Tensor

from nnboost._model.survival import BaselineHazard
from nnboost._objectives.base import Targets, refuse_labels
from nnboost._objectives.survival import Survival, bounds
from nnboost._utils.arrays import bounded_exp
from nnboost._utils.privacy import MIN_ROWS

Values = NDArray[np.float64]

_MOST_KNOTS = 64
#: A bound on one rise of the cumulative hazard, which is infinite where the last rows fail.
_STEEPEST = 14.0


class RiskSets(NamedTuple):
    label: Tensor
    is_event: Tensor
    #: The rows by time, and for each row the first and last place there that has its time.
    order: Tensor
    first: Tensor
    last: Tensor

    def totals(self, values: Tensor) -> Tensor:
        """For each row, the sum over the rows of its time or later."""
        return values[self.order].flip(0).cumsum(0).flip(0)[self.first].clamp(min=1e-300)


class Cox(Survival):
    """The partial likelihood, with Breslow's ties. A holdout or a batch is its own risk set."""

    name = "survival:cox"
    default_metric = "cox-nloglik"
    needs_one_process = True
    _latest: RiskSets | None = None

    def check(self, targets: Targets) -> None:
        super().check(targets)
        lower, upper = bounds(targets)
        rule = f"{self.name} takes exact and right-censored times. For intervals, use survival:aft"
        refuse_labels(targets.label, (upper.isfinite() & (lower < upper))[:, None], rule)

    def loss(self, scores: Tensor, targets: Targets) -> Tensor:
        sets, ratio = self._risk_sets(targets), bounded_exp(scores[:, 0])
        at_risk = sets.totals(ratio * targets.weight)
        return (at_risk.log() - ratio.log()) * targets.weight * sets.is_event

    def derivatives(self, scores: Tensor, targets: Targets) -> tuple[Tensor, Tensor]:
        sets, risk = self._risk_sets(targets), bounded_exp(scores[:, 0]) * targets.weight
        observed = targets.weight * sets.is_event
        expected = risk * (observed / sets.totals(risk))[sets.order].cumsum(0)[sets.last]
        # Given the baseline this is Poisson's loss, so it takes the same h.
        return (expected - observed)[:, None], (expected + observed)[:, None] / 2

    def _risk_sets(self, targets: Targets) -> RiskSets:
        """The last are kept, since lookup tables ask about the same rows hundreds of times."""
        if (sets := self._latest) is None or sets.label is not targets.label:
            time, upper = bounds(targets)
            ordered, order = time.sort(stable=True)
            _, tie, sizes = ordered.unique_consecutive(return_inverse=True, return_counts=True)
            tie, ends = torch.empty_like(tie).scatter_(0, order, tie), sizes.cumsum(0)
            places = (ends - sizes)[tie], ends[tie] - 1
            sets = self._latest = RiskSets(targets.label, upper.isfinite(), order, *places)
        return sets

    def _curves(self, scores: Tensor, held: Targets, whole: Targets) -> BaselineHazard:
        """From knot to knot, the held rows at risk survive as Kaplan and Meier say that all do.

        So the few held rows give only the spread of the hazard ratios, and every event counts.
        """
        time, upper = (each.numpy() for each in bounds(whole))
        is_event, weight = np.isfinite(upper), whole.weight.numpy()
        knots = _knots(np.sort(time[is_event]))
        distinct, place = np.unique(time, return_inverse=True)
        at_risk = np.bincount(place, weight)[::-1].cumsum()[::-1]
        dying = np.bincount(place, weight * is_event) / at_risk
        marginal = np.r_[0, -np.log1p(-dying.clip(max=-np.expm1(-_STEEPEST))).cumsum()]
        rises = np.diff(marginal[distinct.searchsorted(knots, "right")], prepend=0)

        ratio, held_time = bounded_exp(scores.numpy()), bounds(held)[0].numpy()
        steps, rows = [], np.arange(len(ratio))
        for knot, rise in zip(knots, rises, strict=True):
            steps.append(
                _baseline_step(min(rise, _STEEPEST), ratio[rows], held.weight.numpy()[rows])
            )
            if len(later := np.flatnonzero(held_time > knot)) >= MIN_ROWS:
                rows = later
        return BaselineHazard(np.r_[0, knots], np.r_[0, np.cumsum(steps)])


def _knots(events: Values) -> Values:
    """Times with `MIN_ROWS` events or more up to each from the last, and none a row's own.

    Each is a time that so many events share, or else the mean of so many. `events` are sorted.
    """
    size, knots, n_covered = max(MIN_ROWS, len(events) // _MOST_KNOTS), [], 0
    while (n_left := len(events) - n_covered) >= MIN_ROWS:
        end = n_covered + min(size + MIN_ROWS, n_left)
        window = events[end - MIN_ROWS : end]
        n_tied = events.searchsorted(window[-1], "right") - events.searchsorted(window[-1])
        knot = window[-1] if n_tied >= MIN_ROWS else window.mean()
        if (n_before := int(events.searchsorted(knot, "right"))) < n_covered + MIN_ROWS:
            break
        knots.append(knot)
        n_covered = n_before
    return np.array(knots)


def _baseline_step(rise: float, ratio: Values, weight: Values) -> float:
    """The step at which rows with these hazard ratios survive, on average, with chance e^−rise."""
    if not (rise > 0 and len(ratio)):
        return rise

    def excess(log_step: float) -> float:
        return np.average(np.expm1(-np.exp(log_step) * ratio), weights=weight) - np.expm1(-rise)

    ends = np.log(rise / ratio.max()) - 1, np.log(rise / ratio.min()) + 1
    return float(np.exp(brentq(excess, *ends, xtol=1e-6)))
