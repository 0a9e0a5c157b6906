"""Collecting what each rank of a distributed run has found in its own rows."""

from collections.abc import Callable
from typing import Any, TypeVar

from nnboost.errors import NNBoostError

T = TypeVar("T")
#: Turns one rank's value into a list of every rank's.
Gather = Callable[[Any], list[Any]]


def on_every_rank(gather: Gather, compute: Callable[[], T]) -> list[T]:
    """Gather each rank's result. If one rank fails all do, so that none is left waiting."""
    try:
        result = compute()
    except (NNBoostError, TypeError, OSError) as error:
        gather((None, str(error)))
        raise
    outcomes = gather((result, None))
    for rank, (_, message) in enumerate(outcomes):
        if message is not None:
            raise NNBoostError(f"Rank {rank} has bad data: {message}")
    return [result for result, _ in outcomes]
