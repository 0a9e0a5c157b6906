"""How the members' scores become the model's."""

from typing import Self

import numpy as np

from nnboost._utils.arrays import Doubles, Indices
from nnboost._utils.records import Record


class Mixture(Record):
    """The score is `shift`, plus each team's mean score times its weight.

    A team is a run of members of one kind. Its first member holds out the same rows as the first
    of every other team, and so on, so any mixture can be judged on rows that it has not seen.
    """

    weights: Doubles  # (teams,)
    shift: Doubles  # (outputs,)
    #: The length of each team's next round, in first rounds. It is zero until a team starts.
    effort: Doubles
    #: The rounds in which each team has made no progress, counted from −1 after much of it.
    stalls: Indices
    #: The round that fitted it, or 0 for the one that a model starts with.
    added: int
    #: Its mean loss on the held rows, or 0 if that is unknown.
    held_loss: float = 0.0

    @classmethod
    def even(cls, n_started: int, n_teams: int, n_outputs: int) -> Self:
        effort = (np.arange(n_teams) < n_started).astype(float)
        return cls(effort / n_started, np.zeros(n_outputs), effort, np.zeros(n_teams, np.int64), 0)

    def is_sound(self) -> bool:
        is_aligned = self.weights.shape == self.effort.shape == self.stalls.shape
        return is_aligned and self.weights.ndim == 1 and bool((self.effort >= 0).all())
