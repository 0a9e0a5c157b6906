"""What one round works with."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import Tensor

from nnboost._boosting.holdouts import Holdouts
from nnboost._boosting.newton import Derivatives
from nnboost._boosting.pace import Pace
from nnboost._boosting.presets import LearnerGroup
from nnboost._boosting.settings import Settings
from nnboost._learners.base import FitTask, WeightedTargets
from nnboost._learners.inputs import EncodedRows
from nnboost._model.progress import Progress
from nnboost._model.weak_model import WeakModel
from nnboost._objectives.base import Objective, Targets
from nnboost._params import Params
from nnboost._utils import logs
from nnboost._utils.deadline import Deadline
from nnboost._utils.peers import Peers
from nnboost._utils.streams import random_stream

#: Targets have a mean square of 1. A fit that is worse than zero by this much has diverged.
DIVERGED_ERROR = 100.0


@dataclass(frozen=True, eq=False)
class PreparedRows:
    """The training rows, encoded and split into folds."""

    inputs: EncodedRows
    targets: Targets
    #: The starting score and the offset: (rows, outputs), to which a member's scores are added.
    base: Tensor
    #: (outputs,): the sum of the gradients' sizes at `base`, over all ranks.
    gradient_size: Tensor
    holdouts: Holdouts
    ranks_are_alike: bool


@dataclass(frozen=True, eq=False)
class Round:
    #: Counted from 1.
    number: int
    rows: PreparedRows
    objective: Objective
    params: Params
    settings: Settings
    progress: Progress
    #: The learner groups or members that the schedule lets learn.
    active: list[int]
    #: In a model's first round, the derivatives that all its members share.
    first_derivatives: Derivatives | None
    pace: Pace

    @property
    def deadline(self) -> Deadline:
        """By when the model's training is to end. A fit gets a sooner one."""
        return self.pace.deadline

    @property
    def peers(self) -> Peers:
        return self.rows.inputs.backend.peers

    def derivatives(self, scores: Tensor) -> Derivatives:
        """At one member's raw scores for all the rows."""
        return self.first_derivatives or Derivatives.at(scores, self.rows.targets, self.objective)

    def fit(
        self,
        group: LearnerGroup,
        targets: WeightedTargets,
        previous: dict[int, WeakModel | None],
        n_inputs: int,
        **advice: Any,
    ) -> list[WeakModel]:
        """A new weak model for each member. `advice` fills the last fields of `FitTask`."""
        rows, inputs = self.rows, self.rows.inputs
        with self.pace.fitting() as deadline:
            task = FitTask(
                targets, previous, n_inputs, inputs.encoder, self.params, inputs.backend,
                self.number, rows.holdouts.group_size, rows.ranks_are_alike,
                deadline=deadline, **advice,
            )  # fmt: skip
            return group.learner.fit(task)

    def stream(self, purpose: str, *where: int) -> np.random.Generator:
        return random_stream(self.params.seed, purpose, self.number, *where)


def warn_of_divergence() -> None:
    logs.warn("A network diverged, and its round was discarded. Try a lower optimizer_rate")
