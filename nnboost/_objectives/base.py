"""What every objective provides. Scores are float64 tensors of shape (rows, outputs)."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from nnboost._model.link import Link
from nnboost._params.objective import ObjectiveParams
from nnboost.errors import NNBoostError

#: Weighted squares of larger labels, or with larger weights, could overflow.
LARGEST_LABEL = 1e100


@dataclass(frozen=True)
class Targets:
    """What an objective knows about some rows."""

    label: Tensor  # (rows, label columns), float64
    weight: Tensor  # (rows,), float64
    query: Tensor | None = None  # (rows,), int64; the rows of one query are adjacent
    #: (rows,). The factor by which `weight` is below the Dataset's, if it is for any row.
    discount: Tensor | None = None

    def take(self, rows: Tensor | slice) -> "Targets":
        """Select rows. With queries, select whole ones and keep each one's rows together."""
        return self._map(lambda field: field[rows])

    def to(self, device: torch.device) -> "Targets":
        return self._map(lambda field: field.to(device))

    def _map(self, change: Callable[[Tensor], Tensor]) -> "Targets":
        fields: Any = (None if each is None else change(each) for each in vars(self).values())
        return Targets(*fields)


class Objective(ABC):
    """The mathematics of one task. Methods use nothing but this interface."""

    name: str
    n_outputs: int
    default_metric: str | None
    #: False where only derivatives are known. Steps are then evaluated by Σ g·Δ + ½ h·Δ².
    has_loss: bool = True
    #: Whether a perfect model's loss is zero, so that a share of the loss means something.
    is_zero_at_best: bool = True
    #: True where `derivatives` must be given every training row at once, in order.
    needs_all_rows: bool = False
    #: True where a row's loss depends on rows that another rank would hold.
    needs_one_process: bool = False
    #: The share of the mean h that a fit adds to every row's, or rare classes would blow −g/h up.
    damping: float = 0.05
    #: A fit raises a row's h until −g/h is within this. A rare class would overshoot by far.
    longest_step: float | None = None
    #: A floor on h, as a share of the mean weight, so that certainty does not grow without end.
    least_curvature: float = 0.0
    #: True where overfitting biases the scores, so that held-out rows set the intercept.
    needs_calibration: bool = False
    #: True where a row's gradient grows without bound as its label moves away.
    is_sensitive_to_outliers: bool = False
    #: Whether the label may have several columns.
    takes_label_columns: bool = False
    #: What `_learn` returns: vectors with one entry for each output.
    _learns: tuple[str, ...] = ("start",)

    def __init__(self, params: ObjectiveParams, n_labels: int) -> None:
        if n_labels > 1 and not self.takes_label_columns:
            raise NNBoostError(f"objective={self.name!r} takes one label column, not {n_labels}")
        self.params = params
        self.link = Link(self.name, params)
        self.n_labels = n_labels
        self.n_outputs = self._count_outputs()
        self._learned: dict[str, Tensor] = {}
        self._copies: dict[tuple[str, torch.device], Tensor] = {}

    @classmethod
    def default_metric_for(cls, params: ObjectiveParams) -> str | None:
        return cls.default_metric

    def check(self, targets: Targets) -> None:
        """Raise NNBoostError, naming the first bad row, unless these labels are valid."""
        label = targets.label
        if label.shape[1] != self.n_labels:
            raise NNBoostError(
                f"label has {label.shape[1]} columns, but the model's has {self.n_labels}"
            )
        if self.n_labels == 1:
            refuse_labels(label, label.isnan(), "only a 2-D label may have missing entries")
        refuse_labels(label, label.abs() > LARGEST_LABEL, f"the limit is ±{LARGEST_LABEL:g}")
        if (heaviest := float(targets.weight.max())) > LARGEST_LABEL:
            raise NNBoostError(f"a weight is {heaviest:g}: the limit is {LARGEST_LABEL:g}")

    def starting_score(self) -> Tensor:
        """The best constant score for the training rows, of shape (outputs,), on the CPU."""
        start = self._learned["start"]
        return start.clone() if self.params.boost_from_average else torch.zeros_like(start)

    def loss(self, scores: Tensor, targets: Targets) -> Tensor:
        """Each row's weighted loss, of shape (rows,), differentiable in the scores.

        A query's loss is spread over its rows, so a sum over whole queries is exact.
        """
        raise NotImplementedError(f"objective={self.name!r} has derivatives but no loss")

    @abstractmethod
    def derivatives(self, scores: Tensor, targets: Targets) -> tuple[Tensor, Tensor]:
        """The weighted gradient g and curvature h ≥ 0, both shaped like the scores.

        Where the second derivative would mislead, h is a stand-in for which a fit to −g/h,
        weighted by h, is still a sound step in the units of the score.
        """

    def strata(self, targets: Targets) -> Tensor:
        """A key of shape (rows,). Holdouts take rows evenly along its order."""
        return targets.label[:, 0].nan_to_num()

    def fit(self, targets: Targets) -> None:
        """Learn the starting score, and any scales, from the training labels."""
        self.check(targets)
        totals = targets.weight @ (~targets.label.isnan()).double()
        if not (totals > 0).all():
            column = f" in column {int(totals.argmin())}" if self.n_labels > 1 else ""
            raise NNBoostError(f"no row has both a label{column} and a weight above zero")
        self._learned = self._learn(targets.to(torch.device("cpu")))
        self._copies.clear()

    def state(self) -> dict[str, Any]:
        """What was learned from the training labels, as JSON, for the model file."""
        learned = {name: self._learned[name].tolist() for name in self._learns}
        return {"name": self.name, "n_labels": self.n_labels, "learned": learned}

    def restore(self, learned: dict[str, list[float]]) -> None:
        """Take the place of `fit`, given what `state` says that it learned."""
        self._learned = {k: torch.tensor(learned[k], dtype=torch.float64) for k in self._learns}
        self._copies.clear()

    def _count_outputs(self) -> int:
        if self.params.num_class != 1:
            raise NNBoostError(
                f"Number of classes must be 1 for non-multiclass training: objective={self.name!r} "
                f"cannot take num_class={self.params.num_class}"
            )
        return self.n_labels

    def _learn(self, targets: Targets) -> dict[str, Tensor]:
        return {"start": torch.zeros(self.n_outputs, dtype=torch.float64)}

    def _recall(self, name: str, device: torch.device) -> Tensor:
        """A learned vector, copied once to each device so that no step waits for the host."""
        if (name, device) not in self._copies:
            self._copies[name, device] = self._learned[name].to(device)
        return self._copies[name, device]


def refuse_labels(label: Tensor, is_bad: Tensor, rule: str) -> None:
    """Raise NNBoostError at the first entry of a (rows, columns) label that breaks the rule."""
    if is_bad.any():
        row, column = is_bad.nonzero()[0].tolist()
        place = f"row {row}" + (f", column {column}" if label.shape[1] > 1 else "")
        raise NNBoostError(f"label is {float(label[row, column]):.15g} at {place}: {rule}")


def refuse_all_but_indices(label: Tensor, count: int, rule: str) -> None:
    """Raise NNBoostError unless every label is a whole number from 0 to `count` − 1."""
    refuse_labels(label, (label < 0) | (label >= count) | (label != label.floor()), rule)
