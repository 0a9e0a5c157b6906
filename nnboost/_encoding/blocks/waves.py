"""Periodic encoding of the ranks of one or two numbers, for shapes that turn many times."""

from typing import Self

import numpy as np
from numpy.typing import NDArray

from nnboost._encoding.block import FeatureSample, InputBlock
from nnboost._encoding.blocks.ramps import Ramps
from nnboost._utils.arrays import Array, Floats, floats, namespace, product


class Waves(InputBlock):
    """cos(ramps @ frequency + phase), where the sum of a number's ramps is its rank."""

    ramps: Ramps
    frequency: Floats
    phase: Floats

    @classmethod
    def fit(cls, sample: FeatureSample) -> tuple[Self, NDArray[np.float64]]:
        style, rng = sample.style, sample.rng
        odds = (sample.emphasis * sample.number_factors * sample.is_free) ** 2
        n_waves = min(style.waves * int(np.count_nonzero(odds)), style.max_waves)
        ramps = Ramps.fit(sample)[0] if n_waves else Ramps._between([])
        carriers = ramps.sources[:, None]
        frequency = np.zeros((len(carriers), n_waves))
        if n_waves:
            odds /= odds.sum()
            first = np.searchsorted(odds.cumsum(), (np.arange(n_waves) + 0.5) / n_waves)
            second = rng.choice(len(odds), n_waves, p=odds)
            speeds = rng.normal(0, style.frequency, (2, n_waves))
            speeds[1] *= rng.random(n_waves) < style.pair_share
            frequency = (carriers == first) * speeds[0] + (carriers == second) * speeds[1]
            frequency /= np.bincount(ramps.sources)[carriers]
        phase = rng.uniform(0, 2 * np.pi, n_waves)
        block = cls(np.full(n_waves, -1), ramps, floats(frequency), floats(phase))
        return block, np.full(n_waves, style.wave_gain)

    def transform(self, features: Array) -> Array:
        return namespace(features).cos(
            product(self.ramps.transform(features), self.frequency) + self.phase
        )
