"""The choice of a step's length, on rows that the step was not fitted to."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

from torch import Tensor

#: The fractions of the full step between which a member of GrowNet or ResFGB chooses.
MEMBER_FRACTIONS = (0.25, 0.5, 1.0)


class Validation(Protocol):
    def gains(self, scores: Tensor, candidates: Sequence[Tensor]) -> list[float]:
        """How much lower the loss is at each candidate than at `scores`, or −∞ if not finite."""


@dataclass(frozen=True)
class LineSearchResult:
    #: Of the full step. Zero rejects it.
    fraction: float
    #: The fall in the held-out loss, or None for a step that was not validated.
    gain: float | None = None


def line_search(
    validation: Validation,
    scores_at: Callable[[float], Tensor],
    fractions: Sequence[float],
    may_reject: bool = True,
) -> LineSearchResult:
    """The fraction whose scores have the least loss. Of equals, the first wins."""
    found = validation.gains(scores_at(0.0), [scores_at(fraction) for fraction in fractions])
    gains = ({0.0: 0.0} if may_reject else {}) | dict(zip(fractions, found, strict=True))
    best = max(gains, key=gains.__getitem__)
    return LineSearchResult(best, gains[best])
