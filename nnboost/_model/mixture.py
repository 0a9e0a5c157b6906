"""How the members' scores become the model's."""

from typing import Self

import numpy as np

from nnboost._model.correction import Correction
from nnboost._utils.arrays import Doubles
from nnboost._utils.records import Record


class Mixture(Record):
    """score = start + shift + Σ group's weight · mean score of its members + Σ corrections.

    A learner group is a run of members with one learner. The i-th member of every group holds out
    the same fold, so any mixture can be validated on rows that it has not seen.
    """

    weights: Doubles  # (groups,)
    shift: Doubles  # (outputs,)
    #: The round that fitted it, or 0 for the one that a model starts with.
    added: int
    #: Its mean loss on the held-out rows, or 0 if that is unknown.
    held_loss: float = 0.0
    corrections: tuple[Correction, ...] = ()

    @classmethod
    def even(cls, n_started: int, n_groups: int, n_outputs: int) -> Self:
        """Equal weights for the first `n_started` groups."""
        return cls((np.arange(n_groups) < n_started) / n_started, np.zeros(n_outputs), 0)

    def is_sound(self) -> bool:
        return self.weights.ndim == 1
