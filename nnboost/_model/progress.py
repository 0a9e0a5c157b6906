"""The state of the schedule, which a model keeps so that a resumed run goes on unchanged."""

from nnboost._utils.records import Record


class Progress(Record):
    """How the learning stands after a round. `_boosting/schedule.py` computes it.

    The tuples have an entry for each learner group of gbnn, or each member of the other methods.
    """

    #: The length of the next fit, in first fits. It is zero for a group of the portfolio.
    step_multipliers: tuple[float, ...]
    rounds_without_gain: tuple[int, ...]
    #: So many of the portfolio's groups have been fitted, and so many are due to be.
    n_fitted: int
    n_due: int
    #: From 0 to 1. It rises while the line search takes nearly full steps, and falls otherwise.
    underfit: float
    #: The round after which this held.
    added: int

    def is_sound(self) -> bool:
        is_paired = len(self.step_multipliers) == len(self.rounds_without_gain)
        return is_paired and min(self.step_multipliers, default=-1) >= 0 and self.n_fitted >= 0
