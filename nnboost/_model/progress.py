"""The state of the schedule, which a model keeps so that a resumed run goes on unchanged."""

from nnboost._utils.records import Record


class Progress(Record):
    """How the learning stands after a round. `_boosting/schedule.py` computes it.

    The tuples have an entry for each learner group of gbnn, or each member of the other methods.
    """

    #: The length of the next fit, in first fits. It is zero until a deferred group starts.
    step_multipliers: tuple[float, ...]
    rounds_without_gain: tuple[int, ...]
    #: The coming rounds in which a small gain is not held against a group that started late.
    grace_rounds: tuple[int, ...]
    #: From 0 to 1. It rises while the line search takes nearly full steps, and falls otherwise.
    underfit: float
    #: The round after which this held.
    added: int

    def is_sound(self) -> bool:
        lengths = map(len, (self.step_multipliers, self.rounds_without_gain, self.grace_rounds))
        return len(set(lengths)) == 1 and min(self.step_multipliers, default=-1) >= 0
