"""The second stage of encoding: one member's inputs, from a row's features."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import fields
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from nnboost._encoding.block import FeatureSample, InputBlock
from nnboost._encoding.blocks import INPUT_BLOCKS
from nnboost._encoding.blocks.one_hot import OneHot
from nnboost._encoding.blocks.ramps import Ramps, Steps
from nnboost._encoding.blocks.scaled import Smooth
from nnboost._utils.arrays import Array, Floats, Indices, floats, namespace, widened
from nnboost._utils.records import Record

#: The blocks whose arrays all have one entry for each input, with the kind that can stand for them.
_JOINED_AS: dict[type, type] = {Smooth: Smooth, Ramps: Ramps, Steps: Ramps, OneHot: OneHot}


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

    @property
    def n_raw(self) -> int:
        """The count of raw inputs: those that the blocks give, before gain, shift and padding."""
        return sum(len(block.sources) for block in self.blocks)

    def transform(self, features: Array) -> Array:
        """Map (rows, features) to (rows, inputs)."""
        xp, parts = namespace(features), [block.transform(features) for block in self.blocks]
        if n_spare := len(self.gain) - self.n_raw:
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


def centred(
    expansions: Sequence[Expansion], widths: Sequence[int], features: NDArray[np.float32]
) -> tuple[Expansion, ...]:
    """The expansions with so many inputs, each of which has a mean of zero on these rows."""
    (blocks, places), features = joined_blocks(expansions), np.asfortranarray(features)
    means = np.concatenate([[], *(each.transform(features).mean(0, np.float64) for each in blocks)])
    return tuple(
        Expansion(each.blocks, widened(each.gain, n), widened(floats(-each.gain * means[own]), n))
        for each, own, n in zip(expansions, places, widths, strict=True)
    )


def joined_blocks(expansions: Sequence[Expansion]) -> tuple[list[InputBlock], list[Indices]]:
    """Few blocks that give each of the members' inputs once, and where each member's lie.

    Padding takes the first input, which its gain of zero then clears.
    """
    groups: dict[Any, list[tuple[InputBlock, Indices]]] = defaultdict(list)
    places = [np.zeros(len(each.gain), np.int64) for each in expansions]
    for expansion, rest in zip(expansions, places, strict=True):
        for block in expansion.blocks:
            own, rest = np.split(rest, [len(block.sources)])
            groups[_JOINED_AS.get(type(block), block)].append((block, own))
    blocks: list[InputBlock] = []
    for kind, group in groups.items():
        start, (block, _) = sum(len(each.sources) for each in blocks), group[0]
        found = np.tile(np.arange(len(block.sources)), len(group))
        if isinstance(kind, type):
            names = [each.name for each in fields(kind)]
            columns = [np.concatenate([getattr(each, n) for each, _ in group]) for n in names]
            _, kept, found = np.unique(np.transpose(columns), True, True, axis=0)
            block = kind(*(each[kept] for each in columns))
            found = found.ravel()  # numpy 2.0.0 gives a column.
        blocks.append(block)
        for _, own in group:
            own[:], found = start + found[: len(own)], found[len(own) :]
    return blocks, places
