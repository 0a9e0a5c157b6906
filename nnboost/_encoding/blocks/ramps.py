"""Piecewise-linear encoding, with which a network can bend or jump at any knot."""

from itertools import pairwise
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from nnboost._encoding.block import FeatureSample, InputBlock
from nnboost._utils.arrays import Array, Floats, floats, take_columns


class Ramps(InputBlock):
    """clip((x − low) · slope, 0, 1), which rises between one quantile of x and the next."""

    low: Floats
    slope: Floats

    @classmethod
    def fit(cls, sample: FeatureSample) -> tuple[Self, NDArray[np.float64]]:
        ramps = []
        for feature, n_bins in enumerate(_count_bins(sample)):
            distribution = sample.distributions[feature]
            knots = distribution.values[distribution.knots(n_bins)] if n_bins else ()
            ramps += [(feature, low, high) for low, high in pairwise(knots)]
        block = cls._between(ramps)
        gain = np.where(sample.n_values > 2, sample.style.ramp_gain * sample.emphasis, 1.0)
        return block, gain[block.sources]

    @classmethod
    def _between(cls, ramps: list[Any]) -> Self:
        """From a (feature, low, high) for each ramp."""
        features, low, high = np.array(ramps, np.float64).reshape(-1, 3).T
        slope = 1 / np.maximum(high - low, 1e-20)
        return cls(features.astype(np.int64), floats(low), floats(slope))

    def transform(self, features: Array) -> Array:
        ramps = take_columns(features, self.sources)
        ramps -= self.low
        ramps *= self.slope
        return ramps.clip(0, 1)


class Steps(Ramps):
    """Ramps between two neighbouring values, at the places where boosted stumps split."""

    @classmethod
    def fit(cls, sample: FeatureSample) -> tuple[Self, NDArray[np.float64]]:
        steps = [
            (feature, *sample.distributions[feature].values[below : below + 2])
            for feature, below in sample.stumps.thresholds[: sample.style.thresholds]
        ]
        return cls._between(steps), np.ones(len(steps))


def _count_bins(sample: FeatureSample) -> NDArray[np.int64]:
    """Each number's count of ramps. One of two values always gets its one."""
    style, n_values = sample.style, sample.n_values
    wanted = style.bins * sample.emphasis * sample.number_factors * (n_values > 2)
    while (n_bins := np.minimum(wanted.astype(int), n_values - 1)).sum() > style.max_ramps:
        wanted *= 0.95
    n_bins = np.where(n_values == 2, 1, n_bins * (n_bins > 1))
    # Waves run along ranks, which are sums of ramps.
    return n_bins.clip(np.where(sample.is_constrained, 8, sample.is_free & (style.waves > 0)))
