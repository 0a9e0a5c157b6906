"""What every method provides: a trainer that grows a model, and the model that predicts."""

from dataclasses import dataclass
from typing import Any, Protocol, Self

import torch
from torch import Tensor

from nnboost._data.columns import Columns
from nnboost._learners.backend import Backend
from nnboost._objectives.base import Objective, Targets
from nnboost._params import Params

#: A model as data: JSON, and named CPU tensors.
State = tuple[dict[str, Any], dict[str, Tensor]]


@dataclass(frozen=True)
class TrainingRows:
    """The rows that a trainer fits. In a process group, these are this rank's alone."""

    columns: Columns
    targets: Targets
    #: (rows, outputs), float64. Added to the model's scores while fitting and never stored.
    offset: Tensor | None = None
    #: The offset comes from a model that was fitted to these rows, so no holdout is honest.
    offset_is_fitted: bool = False


class Model(Protocol):
    """Never changed once made, so threads may share it and a rollback is an older model."""

    @property
    def n_rounds(self) -> int: ...

    @property
    def n_outputs(self) -> int: ...

    def scores(self, columns: Columns, backend: Backend) -> Tensor:
        """Raw scores after the last round: (rows, outputs), float64, on the CPU."""

    def cut(self, n_rounds: int) -> Self:
        """The model as it stood after `n_rounds` rounds, or NNBoostError if that is lost."""

    def module(self) -> torch.nn.Module:
        """Maps a (rows, all columns) float matrix, categories as codes, to raw scores."""

    def state(self) -> State: ...

    @classmethod
    def from_state(cls, state: State) -> Self:
        """Rebuild a model, or raise NNBoostError if the parts do not fit together."""


class Watcher(Protocol):
    """Follows the scores of fixed rows from round to round, reusing what it has computed."""

    def scores(self, model: Model) -> Tensor:
        """Equal to `model.scores` on the watched rows, for any model of this trainer."""


class Trainer(Protocol):
    """Holds what makes the next round cheap. All that decides its result is in the model."""

    @property
    def model(self) -> Model:
        """The model so far. Before the first round it has none, and only the starting score."""

    def boost(self, params: Params, objective: Objective) -> bool:
        """Add one round. Return whether the learning has ended, so that it changed nothing."""

    def rewind(self, model: Model) -> None:
        """Go back to an earlier model of this trainer."""

    def watch(self, columns: Columns) -> Watcher: ...
