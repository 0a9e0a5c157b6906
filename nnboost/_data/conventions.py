"""Rules for missing, binned and written values, which a model keeps from its training data."""

from dataclasses import asdict, dataclass, field, fields
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import TypeAdapter
from scipy.sparse import csr_array

from nnboost._data.notation import Notation

_SavedBins = tuple[int, list[float], list[float], float | None]
_STATE = TypeAdapter(tuple[float | None, bool, bool, list[_SavedBins], int])
_NOTATIONS = TypeAdapter(list[tuple[int, Notation]])


@dataclass(frozen=True)
class Bins:
    """The bins of one column. `values[i]` stands for all numbers up to `edges[i]`."""

    edges: NDArray[np.float64]
    values: NDArray[np.float64]  # one more than the edges
    missing: float | None  # what stands for NaN, if it has no bin to itself

    def apply(self, numbers: NDArray[np.float64]) -> NDArray[np.float64]:
        missing = np.nan if self.missing is None else self.missing
        return np.where(np.isnan(numbers), missing, self.values[self.edges.searchsorted(numbers)])


#: A column that keeps its place but is never read.
IGNORED = Bins(np.empty(0), np.zeros(1), 0.0)


@dataclass(frozen=True)
class Conventions:
    """How the source of the training rows read values. A model reads later input likewise."""

    #: A value that means missing, as XGBoost's `missing=-999`.
    missing: float | None = None
    #: XGBoost reads an entry that a sparse matrix lacks as missing, LightGBM as zero.
    absent_is_missing: bool = False
    #: Missing and zero are one value.
    missing_is_zero: bool = False
    bins: dict[int, Bins] = field(default_factory=dict)
    #: Which column of a training file held the label.
    label_position: int = 0
    #: How the numbers or dates of some columns were written as text.
    notations: dict[int, Notation] = field(default_factory=dict)

    @cached_property
    def ignored(self) -> frozenset[int]:
        """The columns whose one bin also holds the missing values."""
        return frozenset(i for i, b in self.bins.items() if not (b.missing is None or b.edges.size))

    @property
    def is_binned(self) -> bool:
        return len(self.bins) > len(self.ignored)

    def apply(self, block: NDArray[np.float64], positions: NDArray[np.int64]) -> None:
        """Change in place a block that holds the columns at `positions`."""
        self._mark_missing(block)
        if self.bins:
            for i, position in enumerate(positions.tolist()):
                if position in self.bins:
                    block[:, i] = self.bins[position].apply(block[:, i])

    def apply_sparse(self, block: csr_array, positions: NDArray[np.int64]) -> csr_array:
        """Return a sparse block with the same changes. It may be changed in place."""
        if self.is_binned:  # zero's bin need not stand for zero
            dense = block.toarray()
            self.apply(dense, positions)
            return csr_array(dense)
        self._mark_missing(block.data)
        if self.ignored:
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
        bins = [[i, b.edges.tolist(), b.values.tolist(), b.missing] for i, b in self.bins.items()]
        notations = [[i, asdict(notation)] for i, notation in sorted(self.notations.items())]
        plain = {each.name: getattr(self, each.name) for each in fields(self)}
        return plain | {"bins": bins, "notations": notations}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        missing, absent_is_missing, missing_is_zero, saved, label_position = _STATE.validate_python(
            [state[each.name] for each in fields(cls) if each.name != "notations"]
        )
        if any(len(values) != len(edges) + 1 for _, edges, values, _ in saved):
            raise ValueError("a column's bins do not match their edges")
        bins = {i: Bins(np.array(edges), np.array(values), nan) for i, edges, values, nan in saved}
        notations = dict(_NOTATIONS.validate_python(state["notations"]))
        return cls(missing, absent_is_missing, missing_is_zero, bins, label_position, notations)
