"""How one model's rounds share the time that is left."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from nnboost._utils.deadline import NO_DEADLINE, Deadline

#: The networks leave this share of the time to the lookup tables.
_TABLES_SHARE = 0.15
#: Fits are shortened to leave time for so many rounds, since each takes only part of a step.
_FEWEST_ROUNDS = 4
#: A round begins only if its fits can be this share as long as those of the round before.
_SHORTEST_FITS = 0.4


@dataclass
class Pace:
    """Times each round, to tell how long the next one's fits may be and whether it should begin.

    Only a fit can be shortened. Targets, scores and the line search are its overhead.
    """

    #: By when this model's training is to end, lookup tables included.
    deadline: Deadline = NO_DEADLINE
    #: Whether the run may end with this round, whatever the time.
    is_final: bool = False
    #: Whether there is no time for another round.
    is_over: bool = False

    _n_rounds: int = 0
    _reserved: float = 0.0
    #: Of one fit, in the round before.
    _overhead: float = 0.0
    #: Of the current round.
    _left_at_start: float = 0.0
    _fitting_seconds: float = 0.0
    _shortest_fits: float = 0.0
    _n_fits: int = 1
    _n_fits_done: int = 0

    def begin_round(self, n_fits: int, has_tables: bool) -> None:
        self._n_fits, self._n_fits_done = n_fits, 0
        self._fitting_seconds = self._shortest_fits = 0.0
        self._left_at_start = self.deadline.seconds_left()
        if self.deadline.exists and has_tables and not self._n_rounds:
            self._reserved = _TABLES_SHARE * max(self._left_at_start, 0)

    @contextmanager
    def fitting(self) -> Iterator[Deadline]:
        """Time one fit, and give it its deadline."""
        n_later_rounds = 0 if self.is_final else max(_FEWEST_ROUNDS - self._n_rounds - 1, 0)
        n_to_come = max(self._n_fits - self._n_fits_done, 1) + n_later_rounds * self._n_fits
        left = self.deadline.seconds_left()
        allowed = (left - self._reserved) / n_to_come - self._overhead
        yield self.deadline.after(allowed)
        self._n_fits_done += 1
        if self.deadline.exists:
            seconds = left - self.deadline.seconds_left()
            self._fitting_seconds += seconds
            # A fit that overran by far was already as short as it can be.
            self._shortest_fits += seconds * (1 if seconds > 1.2 * allowed else _SHORTEST_FITS)

    def end_round(self) -> None:
        """Call it before any lookup tables, which get the time that no further round can use."""
        self._n_rounds += 1
        if self.deadline.exists:
            left = self.deadline.seconds_left()
            overhead = self._left_at_start - left - self._fitting_seconds
            self._overhead = overhead / self._n_fits
            self.is_over = left - self._reserved <= overhead + self._shortest_fits
