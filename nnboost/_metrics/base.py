"""What a metric is."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from nnboost._objectives.base import Targets
from nnboost.errors import NNBoostError


def _accept(targets: Targets) -> None:
    """For a metric that takes any label."""


@dataclass(frozen=True)
class Metric:
    name: str
    #: Gets raw scores of shape (rows, outputs) and checked targets, both on the CPU.
    measure: Callable[[Tensor, Targets], Tensor | float]
    maximize: bool = False
    #: Raises NNBoostError unless these labels can be measured.
    check: Callable[[Targets], object] = _accept

    def __call__(self, raw_scores: Tensor, targets: Targets) -> float:
        targets = targets.to(torch.device("cpu"))
        self.check(targets)
        if not targets.weight @ (~targets.label.isnan()).any(1).double() > 0:
            raise NNBoostError(f"metric {self.name!r} needs a labelled row with weight above zero")
        return float(self.measure(raw_scores.detach().cpu(), targets))


def average(values: Tensor, weight: Tensor) -> Tensor:
    return values @ weight / weight.sum()
