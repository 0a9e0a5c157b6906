"""The second stage of encoding: one member's inputs, from a row's features."""

from dataclasses import replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from nnboost._encoding.block import FeatureSample, InputBlock
from nnboost._encoding.blocks import INPUT_BLOCKS
from nnboost._utils.arrays import Array, Floats, floats, namespace, widened
from nnboost._utils.records import Record


class Expansion(Record):
    """A list of input blocks. Zeros follow their inputs, up to the length of `gain`."""

    blocks: tuple[InputBlock, ...]
    #: Each input is multiplied by `gain`, and `shift` then centres it.
    gain: Floats
    shift: Floats

    @classmethod
    def fit(cls, sample: FeatureSample) -> Self:
        """An expansion that is not yet centred."""
        blocks, gains = zip(*(kind.fit(sample) for kind in INPUT_BLOCKS), strict=True)
        sources = np.concatenate([block.sources for block in blocks])
        gain = floats(np.concatenate(gains) * np.append(sample.factors, 1)[sources])
        return cls(tuple(each for each in blocks if len(each.sources)), gain, np.zeros_like(gain))

    def centred(self, width: int, features: NDArray[np.float32]) -> Self:
        """The expansion with `width` inputs, each of which has a mean of zero on these rows."""
        wide = replace(self, gain=widened(self.gain, width), shift=np.zeros(width, np.float32))
        return replace(wide, shift=floats(-wide.transform(features).mean(0, np.float64)))

    def transform(self, features: Array) -> Array:
        """Map (rows, features) to (rows, inputs)."""
        xp, parts = namespace(features), [block.transform(features) for block in self.blocks]
        if n_spare := len(self.gain) - sum(part.shape[1] for part in parts):
            shape = (features.shape[0], n_spare)
            parts.append(xp.zeros(shape, dtype=xp.float32, device=features.device))
        inputs = xp.concat(parts, axis=1)
        inputs *= self.gain
        inputs += self.shift
        return inputs

    def sources(self) -> NDArray[np.int64]:
        """The feature behind each input, or −1 for one that mixes features or is padding."""
        sources = [*(block.sources for block in self.blocks), np.full(len(self.gain), -1)]
        return np.concatenate(sources)[: len(self.gain)]
