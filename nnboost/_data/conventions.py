"""How the source of the training rows read its values. A model reads later input the same way."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array


@dataclass(frozen=True)
class Bins:
    """A column of which only bins were left. `values[i]` stands for all up to `edges[i]`."""

    edges: NDArray[np.float64]
    values: NDArray[np.float64]  # one more than the edges
    missing: float | None  # what stands for NaN, if it has no bin to itself

    def apply(self, numbers: NDArray[np.float64]) -> NDArray[np.float64]:
        missing = np.nan if self.missing is None else self.missing
        return np.where(np.isnan(numbers), missing, self.values[self.edges.searchsorted(numbers)])

    @property
    def is_constant(self) -> bool:
        return len(self.edges) == 0 and self.missing is not None


#: A column that keeps its place but is never read.
IGNORED = Bins(np.empty(0), np.zeros(1), 0.0)


@dataclass(frozen=True)
class Conventions:
    #: A value that means missing, as XGBoost's `missing=-999`.
    missing: float | None = None
    #: XGBoost reads an entry that a sparse matrix lacks as missing, LightGBM as zero.
    absent_is_missing: bool = False
    #: Missing and zero are one value.
    missing_is_zero: bool = False
    bins: dict[int, Bins] = field(default_factory=dict)
    #: Which column of a training file held the label.
    label_position: int = 0

    @cached_property
    def ignored(self) -> frozenset[int]:
        return frozenset(position for position, bins in self.bins.items() if bins.is_constant)

    @property
    def is_binned(self) -> bool:
        return len(self.bins) > len(self.ignored)

    @property
    def changes_values(self) -> bool:
        return self.missing is not None or self.missing_is_zero or bool(self.bins)

    def apply(self, block: NDArray[np.float64], positions: NDArray[np.int64]) -> None:
        """Change in place a block that holds the columns at `positions`."""
        self._mark_missing(block)
        if self.bins:
            for i, position in enumerate(positions.tolist()):
                if position in self.bins:
                    block[:, i] = self.bins[position].apply(block[:, i])

    def apply_sparse(self, block: csr_array, positions: NDArray[np.int64]) -> csr_array:
        """The same for a sparse block, which is left as it was."""
        if self.is_binned:  # zero's bin need not stand for zero
            dense = block.toarray()
            self.apply(dense, positions)
            return csr_array(dense)
        block = block.copy()
        self._mark_missing(block.data)
        block.data[np.isin(positions[block.indices], list(self.ignored))] = 0
        block.eliminate_zeros()
        return block

    def _mark_missing(self, numbers: NDArray[np.float64]) -> None:
        if self.missing is not None:
            with np.errstate(over="ignore"):  # XGBoost compares in float32
                numbers[numbers.astype(np.float32) == np.float32(self.missing)] = np.nan
        if self.missing_is_zero:
            numbers[np.isnan(numbers)] = 0

    def state(self) -> dict[str, Any]:
        bins = [
            [position, bins.edges.tolist(), bins.values.tolist(), bins.missing]
            for position, bins in self.bins.items()
        ]
        return {
            "missing": self.missing,
            "absent_is_missing": self.absent_is_missing,
            "missing_is_zero": self.missing_is_zero,
            "bins": bins,
            "label_position": self.label_position,
        }

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        bins = {}
        for position, edges, values, missing in state["bins"]:
            if not values:
                raise ValueError("a column has no bins")
            bins[int(position)] = Bins(
                np.array(edges, np.float64).reshape(len(values) - 1),
                np.array(values, np.float64).reshape(len(values)),
                None if missing is None else float(missing),
            )
        return cls(
            None if state["missing"] is None else float(state["missing"]),
            bool(state["absent_is_missing"]),
            bool(state["missing_is_zero"]),
            bins,
            int(state["label_position"]),
        )
