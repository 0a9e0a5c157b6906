"""What the objectives for the time to an event share: their labels, and the fit of curves."""

from abc import abstractmethod

import torch
from torch import Tensor

from nnboost._model.survival import FEWEST_EVENTS, Curves
from nnboost._objectives.base import LARGEST_LABEL, Objective, Targets, refuse_labels
from nnboost._params.objective import ObjectiveParams
from nnboost.errors import NNBoostError

#: Curves are fitted to the scores of at most about so many rows.
_MOST_ROWS = 8192


class Survival(Objective):
    """The label is a time, negative if it is censored, or else a lower and an upper bound."""

    is_zero_at_best = False

    def __init__(self, params: ObjectiveParams, n_labels: int) -> None:
        super().__init__(params, 1)

    def check(self, targets: Targets) -> None:
        label = targets.label
        if label.shape[1] not in (1, 2):
            raise NNBoostError(
                f"{self.name} takes one column of times or two of bounds, not {label.shape[1]}"
            )
        super().check(Targets(label[:, :1], targets.weight))
        if label.shape[1] == 2:
            lower, upper = bounds(targets)
            is_bad = [lower < 0, (upper < lower) | (upper.isfinite() & (upper > LARGEST_LABEL))]
            rule = f"bounds must have 0 ≤ lower ≤ upper, and be infinite or below {LARGEST_LABEL:g}"
            refuse_labels(label, torch.stack(is_bad, 1), rule)

    def fit(self, targets: Targets) -> None:
        self.check(targets)
        # A model that goes on learning may well meet a batch without events.
        if self.params.boost_from_average and not has_event(targets).any():
            raise NNBoostError(f"every row is censored or weighs 0: {self.name} needs an event")
        super().fit(targets)

    def strata(self, targets: Targets) -> Tensor:
        lower, upper = bounds(targets)
        return upper.where(upper.isfinite(), -lower)

    def curves(self, scores: Tensor, held: Targets, whole: Targets) -> Curves | None:
        """Curves that are calibrated for the rows `held`, which have these scores, among `whole`.

        A model's scores for the rows that it has fitted would make them too confident.
        """
        if has_event(whole).sum() < FEWEST_EVENTS:
            return None
        rows = held.weight.nonzero()[:, 0]
        rows = rows[:: 1 + len(rows) // _MOST_ROWS]
        return self._curves(scores[rows, 0], held.take(rows), whole.take(whole.weight > 0))

    @abstractmethod
    def _curves(self, scores: Tensor, held: Targets, whole: Targets) -> Curves: ...


def bounds(targets: Targets) -> tuple[Tensor, Tensor]:
    """Between which each row's event lies. The upper one of a right-censored row is infinite."""
    first, last = targets.label[:, 0], targets.label[:, -1]
    if targets.label.shape[1] == 1:
        return first.abs(), first.where(first > 0, torch.inf)
    return first, last.nan_to_num(torch.inf, torch.inf)


def has_event(targets: Targets) -> Tensor:
    return bounds(targets)[1].isfinite() & (targets.weight > 0)
