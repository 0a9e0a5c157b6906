"""The time by which some work is to end."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from time import monotonic
from typing import Self

from nnboost._utils.peers import Peers

#: A loop reads the clock after every so many steps, and is never cut below the second count.
_STEPS_BETWEEN_CHECKS, _FEWEST_STEPS = 4, 12


def now() -> float:
    """The clock of every time limit, in seconds."""
    return monotonic()


@dataclass(frozen=True)
class Deadline:
    """By default there is none. All ranks must ask it together, and they get the same answer."""

    end: float = math.inf
    peers: Peers = Peers()  # noqa: RUF009 (stateless)

    @property
    def exists(self) -> bool:
        return self.end < math.inf

    def seconds_left(self) -> float:
        """The least that any rank has. It is negative once the deadline has passed."""
        return min(self.peers.gather(self.end - now())) if self.exists else math.inf

    def has_passed(self) -> bool:
        return self.seconds_left() <= 0

    def after(self, seconds: float) -> Self:
        """A deadline so many seconds from now, for the same ranks."""
        return replace(self, end=now() + seconds)

    def share(self, fraction: float) -> Self:
        """The deadline of work that may take this positive fraction of the time that is left."""
        return self.after(fraction * self.seconds_left())

    def progress(self, n_steps: int) -> Iterator[float]:
        """The middle of each step of a loop, as a share of the whole, for a schedule of rates.

        If the steps would overrun, fewer and longer ones cover what remains of the schedule.
        """
        step, done, n_to_come, first_left = 0, 0.0, n_steps, 0.0
        while n_to_come:
            # The first step is not timed, since it may have to encode the rows.
            if self.exists and step % _STEPS_BETWEEN_CHECKS == 1:
                left = self.seconds_left()
                first_left = left if step == 1 else first_left
                if left < first_left:
                    affordable = int(left / (first_left - left) * (step - 1))
                    n_to_come = min(max(affordable, _FEWEST_STEPS - step, 1), n_steps - step)
            stride = (1 - done) / n_to_come
            yield done + stride / 2
            step, done, n_to_come = step + 1, done + stride, n_to_come - 1


NO_DEADLINE = Deadline()
