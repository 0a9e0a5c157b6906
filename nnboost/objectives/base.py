"""What every objective provides. Scores are float64 tensors of shape (rows, outputs)."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor


@dataclass(frozen=True)
class Targets:
    """What an objective knows about some rows."""

    label: Tensor  # (rows, label columns), float64
    weight: Tensor  # (rows,), float64
    query: Tensor | None = None  # (rows,), int64; the rows of one query are adjacent

    def take(self, rows: Tensor | slice) -> "Targets":
        """Select rows. With queries, select whole ones and keep each one's rows together."""
        query = None if self.query is None else self.query[rows]
        return Targets(self.label[rows], self.weight[rows], query)

    def to(self, device: torch.device) -> "Targets":
        query = None if self.query is None else self.query.to(device)
        return Targets(self.label.to(device), self.weight.to(device), query)


class Objective(ABC):
    """The mathematics of one task. Methods use nothing but this interface."""

    name: str
    n_outputs: int
    default_metric: str | None
    #: False where only derivatives are known. Steps are then judged by Σ g·Δ + ½ h·Δ².
    has_loss: bool = True
    #: True where `derivatives` must be given every training row at once, in order.
    needs_all_rows: bool = False

    @abstractmethod
    def check(self, targets: Targets) -> None:
        """Raise NNBoostError, naming the first bad row, unless these labels are valid."""

    @abstractmethod
    def starting_score(self, targets: Targets) -> Tensor:
        """The best constant score, of shape (outputs,)."""

    @abstractmethod
    def loss(self, scores: Tensor, targets: Targets) -> Tensor:
        """Each row's weighted loss, of shape (rows,), differentiable in the scores.

        A query's loss is spread over its rows, so a sum over whole queries is exact.
        """

    @abstractmethod
    def derivatives(self, scores: Tensor, targets: Targets) -> tuple[Tensor, Tensor]:
        """The weighted gradient g and curvature h ≥ 0, both shaped like the scores.

        Where the second derivative is zero or negative, h is a stand-in for which a fit to
        −g/h, weighted by h, is still a sound step in the units of the score.
        """

    def link(self, scores: Tensor) -> Tensor:
        """Turn raw scores into predictions."""
        return scores

    def strata(self, targets: Targets) -> Tensor:
        """A key of shape (rows,). Holdouts take rows evenly along its order."""
        return targets.label[:, 0].nan_to_num()

    def state(self) -> dict[str, Any]:
        """What was learned from the training labels, as JSON, for the model file."""
        return {}
