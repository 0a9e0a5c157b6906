"""What boosting asks of a weak learner: a weighted least-squares fit."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from nnboost._encoding.encoder import Encoder
from nnboost._learners.backend import Backend
from nnboost._model.weak_model import WeakModel
from nnboost._params import Params
from nnboost._utils.deadline import NO_DEADLINE, Deadline
from nnboost._utils.streams import random_stream


@dataclass(frozen=True)
class WeightedTargets:
    """For each member, minimise Σ weight · (f(inputs) − target)² over its `rows`."""

    #: Maps row numbers (batches, members, rows) to inputs (batches, members, rows, inputs).
    inputs: Callable[[Tensor], Tensor]
    #: Both are (members, all rows, outputs). A target is kept times its weight, which may be zero.
    weight: Tensor
    weighted_target: Tensor
    #: The rows that each member may see.
    rows: Sequence[NDArray[np.int64]]
    #: Replaces the slope of the squares by that of the loss which they approximate. It takes row
    #: numbers (members, rows), a factor, and f on those rows.
    true_slope: Callable[[Tensor, float, Tensor], Tensor] | None = None


@dataclass(frozen=True, eq=False)
class FitTask:
    """One round's fit, for some members of one learner group."""

    targets: WeightedTargets
    #: Each member's place in the model, and its latest weak model.
    previous: dict[int, WeakModel | None]
    #: Any inputs past the encoder's come last.
    n_inputs: int
    encoder: Encoder
    params: Params
    backend: Backend
    round_number: int
    group_size: int
    #: Whether every rank's rows are like the others', so that ranks can go some way alone.
    ranks_are_alike: bool
    #: The schedule's advice, which a learner is free to ignore. See `Progress`.
    step_multiplier: float = 1.0
    underfit: float | None = None
    #: Whether nothing has been learned so far, so that a fresh start may do better.
    restarts: bool = False
    #: A fit that would pass it is to be shortened, and must still give a usable model.
    deadline: Deadline = NO_DEADLINE
    #: For a group that is fitted only once: by what share the held-out loss of some weak models,
    #: one for each member, is above that of the model so far.
    excess_loss: Callable[[Sequence[WeakModel]], float] | None = None

    def stream(self, purpose: str, *where: int) -> np.random.Generator:
        return random_stream(self.params.seed, purpose, self.round_number, *where)


class Learner(ABC):
    """Anything that fits weighted targets, and returns arrays that score rows.

    A new learner returns its own kind of `WeakModel`, and is listed as a `LearnerGroup` in
    `_boosting/presets.py`.
    """

    @abstractmethod
    def fit(self, task: FitTask) -> list[WeakModel]:
        """A weak model for each member, the same on every rank.

        It must honour the encoder's monotone and interaction constraints, or raise.
        """

    def configured(self, params: Params, n_rows: int) -> Self:
        """The learner with the user's parameters, and with defaults for a table of this size."""
        return self

    def can_continue(self, model: WeakModel) -> bool:
        """Whether a member whose latest weak model is this one should go on with this learner."""
        return True
