"""A fitted encoding, as part of a model."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from nnboost._encoding.block import FeatureBlock
from nnboost._encoding.blocks.ramps import Ramps
from nnboost._encoding.blocks.scaled import Smooth
from nnboost._encoding.cells import Cells
from nnboost._encoding.expansion import Expansion
from nnboost._utils.arrays import Array, namespace
from nnboost._utils.records import Record


class Encoder(Record):
    """Feature blocks that all members share, and an expansion for each member."""

    blocks: tuple[FeatureBlock, ...]
    expansions: tuple[Expansion, ...]
    #: Stands for the rows that it was fitted to. That of a compact model is empty.
    fingerprint: str
    #: The monotone constraint on each of the model's columns, or nothing.
    directions: tuple[int, ...]
    #: The sets of columns that may interact, or nothing if all may.
    interactions: tuple[tuple[int, ...], ...] = ()

    @property
    def n_members(self) -> int:
        return len(self.expansions)

    @property
    def width(self) -> int:
        """The most inputs that a member has. The members of one learner group have as many."""
        return max(len(each.gain) for each in self.expansions)

    @property
    def is_plain(self) -> bool:
        """Whether no number has ramps beside its scaled copy."""
        return not any(self.is_piece(member).any() for member in range(self.n_members))

    def origins(self, member: int) -> NDArray[np.int64]:
        """The column behind each input, or −1 for one that mixes columns or is padding."""
        return feature_origins(self.blocks)[self.expansions[member].sources()]

    def variables(self, member: int) -> NDArray[np.int64]:
        """Like `origins`, but the inputs of one cross share a number past the columns'."""
        origins, sources = self.origins(member), self.expansions[member].sources()
        is_cross = self.is_piece(member) & (origins < 0)
        return np.where(np.isin(sources, sources[is_cross]), origins.max() + 1 + sources, origins)

    def is_piece(self, member: int) -> NDArray[np.bool_]:
        """Whether each input is a ramp or step of a number that also has a smooth copy."""
        ramped = self._sources(member, Ramps)
        return (ramped >= 0) & np.isin(ramped, self._sources(member, Smooth))

    def smooth_numbers(self, member: int) -> NDArray[np.int64]:
        """The places of the inputs that are a scaled copy of an unconstrained number."""
        n_numbers = sum(len(block.origins()) for block in self.blocks if block.role == "number")
        sources = self._sources(member, Smooth)
        return np.flatnonzero((sources >= 0) & (sources < n_numbers))

    def input_directions(self, member: int) -> NDArray[np.int64]:
        """1 or −1 for each input that rises with a column whose effect must rise or fall."""
        origins = feature_origins(self.blocks)[self._sources(member, Ramps)]
        return np.array([*self.directions, 0])[origins] if self.directions else 0 * origins

    def _sources(self, member: int, kind: type) -> NDArray[np.int64]:
        """The feature behind each input that comes from this kind of block, and otherwise −1."""
        expansion = self.expansions[member]
        is_of_kind = [isinstance(each, kind) for each in expansion.blocks for _ in each.sources]
        is_of_kind += [False] * (len(expansion.gain) - len(is_of_kind))
        return np.where(is_of_kind, expansion.sources(), -1)


def read_features(blocks: Sequence[FeatureBlock], cells: Cells) -> Array:
    """The features of some rows, side by side."""
    parts = [block.transform(cells) for block in blocks]
    return namespace(parts[0]).concat(parts, axis=1)


def feature_origins(blocks: Sequence[FeatureBlock]) -> NDArray[np.int64]:
    """The column behind each feature, and a last −1, so that an index of −1 stays −1."""
    return np.concatenate([*(block.origins() for block in blocks), [-1]])
