"""`time_limit`: one deadline for a call of `train` or `cv`, shared out among its models."""

import math
from collections.abc import Sequence
from contextlib import ExitStack
from statistics import fmean

from nnboost._boosting.pace import Pace
from nnboost._training.state import TrainingState
from nnboost._utils import logs
from nnboost._utils.deadline import Deadline


class Timekeeper:
    """Adds rounds to the one model of `train`, or to each fold's, for as long as there is time."""

    def __init__(
        self, trainings: Sequence[TrainingState], started: float, time_limit: float | None
    ) -> None:
        peers = trainings[0].backend.peers
        self.deadline = Deadline(started + min(peers.gather(time_limit or math.inf)), peers)
        self._trainings, self._paces = trainings, [Pace() for _ in trainings]
        self._have_ended = [False] * len(trainings)
        self._left_after_round: float | None = None

    def boost(self, is_final: bool) -> None:
        """Add a round to every model. If one of them fails, all stay as they were."""
        # Metrics and callbacks will take about as long after this round as after the last.
        left = self.deadline.seconds_left()
        watching = 0 if self._left_after_round is None else self._left_after_round - left
        seconds = (left - watching) / max(self._n_learning, 1)
        with ExitStack() as stack:
            for i, (training, pace) in enumerate(zip(self._trainings, self._paces, strict=True)):
                stack.enter_context(training.all_or_nothing())
                pace.deadline, pace.is_final = self.deadline.after(seconds), is_final
                self._have_ended[i] = training.boost(pace)
        if self.deadline.exists:
            self._left_after_round = self.deadline.seconds_left()

    def end_round(self, verbose: bool) -> bool:
        """Return whether the time is up, and show the progress of a run that has a limit."""
        left = self.deadline.seconds_left()
        is_up = left <= 0 or (not self._n_learning and any(pace.is_over for pace in self._paces))
        if verbose and self.deadline.exists and not all(self._have_ended):
            found = [training.holdout_metrics() for training in self._trainings]
            names = [name for name in found[0] if all(name in each for each in found)]
            cells = [
                f"[{self._trainings[0].predictor.n_rounds}]",
                *(f"holdout's {name}: {fmean(each[name] for each in found):g}" for name in names),
                "time_limit reached" if is_up else f"{left:.0f} s left",
            ]
            logs.info_above_bar("\t".join(cells))
        return is_up

    @property
    def _n_learning(self) -> int:
        pairs = zip(self._have_ended, self._paces, strict=True)
        return sum(not (has_ended or pace.is_over) for has_ended, pace in pairs)
