"""From a survival model's raw scores to each row's chance of outliving some times."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

import numpy as np

from nnboost._params.objective import SURVIVAL, ObjectiveParams
from nnboost._utils.arrays import Doubles, bounded_exp
from nnboost._utils.privacy import MIN_ROWS
from nnboost._utils.records import Record
from nnboost.errors import NNBoostError

#: Enough for one step of a baseline hazard under the privacy rule.
FEWEST_EVENTS = 2 * MIN_ROWS


class Curves(Record, ABC):
    @abstractmethod
    def __call__(self, scores: Doubles, times: Doubles) -> Doubles:
        """Map (rows, 1) and (times,) to (rows, times)."""


class BaselineHazard(Curves):
    """Cox's cumulative hazard at a score of zero: linear between the knots, and then flat."""

    times: Doubles
    hazards: Doubles

    def __call__(self, scores: Doubles, times: Doubles) -> Doubles:
        return np.exp(-bounded_exp(scores) * np.interp(times, self.times, self.hazards))

    def is_sound(self) -> bool:
        return self.times.shape == self.hazards.shape and self.times.ndim == 1


class LogTimes(Curves):
    """log(time) = shift + slope · score + scale · noise."""

    noise: str
    shift: float
    slope: float
    scale: float

    def __call__(self, scores: Doubles, times: Doubles) -> Doubles:
        from scipy.special import expit, ndtr  # a server that draws no curve stays light

        with np.errstate(divide="ignore"):
            z = (np.log(times) - self.shift - self.slope * scores) / self.scale
        if self.noise == "extreme":
            return np.exp(-bounded_exp(z))
        return ndtr(-z) if self.noise == "normal" else expit(-z)

    def is_sound(self) -> bool:
        return self.noise in ("normal", "logistic", "extreme") and self.scale > 0


def survival(
    curves: Mapping[int, Curves], params: ObjectiveParams, scores: Doubles, times: Any
) -> Doubles:
    """Check a user's request, and answer it with the curves of the latest round that has any."""
    if params.objective_name not in SURVIVAL:
        raise NNBoostError(
            f"predict_survival needs objective {' or '.join(SURVIVAL)}, not {params.objective_name}"
        )
    if not curves:
        raise NNBoostError(
            f"These rounds have no survival curves, which need {FEWEST_EVENTS} events or more "
            "and no start_iteration. Booster.recalibrate fits them to other rows"
        )
    times = np.atleast_1d(times)
    if times.dtype.kind not in "iuf" or times.ndim > 1 or not (times >= 0).all():
        raise NNBoostError("times must be a list of numbers, 0 or more, in the label's units")
    return curves[max(curves)](scores, times.astype(np.float64))
