"""The processes that train one model together."""

from contextlib import AbstractContextManager, nullcontext
from typing import TypeVar

from nnboost._utils.arrays import Array
from nnboost.errors import NNBoostError

T = TypeVar("T")


class LostContactError(NNBoostError):
    """Another rank has died, or has been silent for longer than the group's timeout."""


class Peers:
    """One process alone. `ProcessGroup` is the subclass for several."""

    rank = 0
    size = 1
    #: Whether rows are shared among ranks. A group may be down to one.
    is_group = False

    def total(self, array: Array) -> Array:
        """Sum a numpy array or a tensor over the ranks, in place."""
        return array

    def gather(self, value: T) -> list[T]:
        """Every rank's value, in rank order."""
        return [value]

    def first(self, value: T) -> T:
        """Rank 0's value. Other processors or thread counts compute other last digits."""
        return self.gather(value if self.rank == 0 else None)[0]  # type: ignore[return-value]

    def together(self) -> AbstractContextManager[None]:
        """A block that every rank enters. An exception on one rank becomes an error on all."""
        return nullcontext()
