"""What a block is: one way to read columns, or one way to widen features."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, Literal, Self

import numpy as np
from numpy.typing import NDArray

from nnboost._data.columns import Columns
from nnboost._data.layout import Layout
from nnboost._encoding.cells import Cells
from nnboost._encoding.findings import Findings
from nnboost._encoding.target import EncodingTarget
from nnboost._encoding.thresholds import Distribution, Stumps
from nnboost._utils.arrays import Array, Indices
from nnboost._utils.peers import Peers
from nnboost._utils.records import Record

Positions = NDArray[np.int64]
Role = Literal["number", "code", "plain"]


@dataclass(frozen=True, eq=False)
class TrainingTable:
    """What feature blocks are fitted to. Columns are named by their positions among all."""

    table: Columns
    target: EncodingTarget
    peers: Peers
    #: Of all ranks together.
    n_rows: int
    #: The numeric columns that are read one by one, and a sample of them from every rank.
    direct: Positions
    sample: NDArray[np.float64]
    constrained: Positions
    findings: Findings

    @property
    def is_date(self) -> NDArray[np.bool_]:
        """Which of the direct columns are dates that have no monotone constraint."""
        dates = [self.table.layout.numeric[i] for i in self.table.layout.dates]
        return np.isin(self.direct, np.setdiff1d(dates, self.constrained))


class FeatureBlock(Record, ABC):
    """One way to turn some columns into features."""

    #: What members make of the features: ramps and waves, an input for each category, or a copy.
    role: ClassVar[Role] = "plain"

    columns: Indices

    @classmethod
    @abstractmethod
    def fit(cls, data: TrainingTable) -> list[Self]:
        """The blocks for this table: none if no column suits them."""

    @abstractmethod
    def transform(self, cells: Cells) -> Array:
        """The float32 features, of shape (rows, width)."""

    def exported(self, layout: Layout) -> "FeatureBlock":
        """A block that gives the same features from `MatrixCells`."""
        return self

    def origins(self) -> Positions:
        """The column behind each feature, or −1 for one that mixes columns."""
        return self.columns

    def owners(self, group_size: int) -> Positions:
        """For each feature, the member of a learner group that reads it, or −1 if all do."""
        return np.full(len(self.origins()), -1)


class SupervisedBlock(FeatureBlock):
    """A block whose features are fitted to the labels. `fit` only gives it its shape.

    A network would trust such a feature too far if a row's own label had gone into it. So each
    training row gets the value that was fitted to the other folds.
    """

    @abstractmethod
    def cross_fit(
        self, table: Columns, target: EncodingTarget, peers: Peers
    ) -> tuple[Self, NDArray[np.float32]]:
        """The fitted block, and the training rows' out-of-fold features."""


@dataclass(frozen=True)
class Style:
    """How a member sees numbers. The default is the plain encoding: a scaled copy of each."""

    #: Quantile ramps for a column of average relevance, and the most for all columns together.
    bins: int = 0
    max_ramps: int = 192
    ramp_gain: float = 1.0
    #: Steps at the places where boosted stumps split.
    thresholds: int = 0
    #: Cosines for each column, along its rank or, in pairs, along a mix of two ranks.
    waves: int = 0
    max_waves: int = 96
    wave_gain: float = 0.5
    frequency: float = 10.0
    pair_share: float = 0.0
    #: How strongly relevant columns are favoured, from 0 to 1.
    focus: float = 0.0
    smooth_gain: float = 1.0


@dataclass(frozen=True, eq=False)
class FeatureSample:
    """What one member's input blocks are fitted to. Numbers come first among the features."""

    values: NDArray[np.float32]
    distributions: list[Distribution]
    #: Numbers under a monotone constraint. They get only ramps, which even rounding keeps in order.
    is_constrained: NDArray[np.bool_]
    #: For each feature, 1, or less if its column looks like noise.
    factors: NDArray[np.float64]
    #: The features of the role `code`, and those of the role `plain` that this member reads.
    coded: dict[int, Distribution]
    plain: Positions
    stumps: Stumps
    style: Style
    rng: np.random.Generator

    @cached_property
    def n_values(self) -> Positions:
        return np.array([len(each.values) for each in self.distributions], dtype=int)

    @property
    def is_free(self) -> NDArray[np.bool_]:
        """The numbers that may have any shape."""
        return (self.n_values > 2) & ~self.is_constrained

    @cached_property
    def emphasis(self) -> NDArray[np.float64]:
        """A factor for each number that grows with its relevance. Their mean square is 1."""
        relevance, shares = self.stumps.relevance, self.number_factors**2
        emphasis = (relevance * shares.sum() + 0.02) ** (self.style.focus / 2)
        return emphasis / np.sqrt(np.average(emphasis**2, 0, shares)) if len(shares) else emphasis

    @property
    def number_factors(self) -> NDArray[np.float64]:
        return self.factors[: len(self.distributions)]


class InputBlock(Record, ABC):
    """One way to turn features into a network's inputs."""

    #: The feature behind each input, or −1 for one that mixes features.
    sources: Indices

    @classmethod
    @abstractmethod
    def fit(cls, sample: FeatureSample) -> tuple[Self, NDArray[np.float64]]:
        """The block, which may be empty, and a factor for each of its inputs."""

    @abstractmethod
    def transform(self, features: Array) -> Array:
        """Map (rows, features) to (rows, inputs)."""
