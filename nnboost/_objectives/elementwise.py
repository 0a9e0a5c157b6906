"""Losses that are a sum over a row's outputs, so that one formula serves any number of them."""

from abc import abstractmethod

from torch import Tensor

from nnboost._objectives.base import Objective, Targets


class Elementwise(Objective):
    """Applies the weights and skips missing entries. Subclasses give the bare formulas."""

    takes_label_columns = True

    def loss(self, scores: Tensor, targets: Targets) -> Tensor:
        label, weight = self._entries(targets)
        return (self._loss(scores, label) * weight).sum(1)

    def derivatives(self, scores: Tensor, targets: Targets) -> tuple[Tensor, Tensor]:
        label, weight = self._entries(targets)
        gradient, curvature = self._derivatives(scores, label, weight)
        return gradient * weight, curvature * weight

    def _entries(self, targets: Targets) -> tuple[Tensor, Tensor]:
        """Labels and weights that broadcast against the scores. A missing entry weighs zero."""
        label, weight = targets.label, targets.weight[:, None]
        if self.n_labels == 1:
            return label, weight
        return label.nan_to_num(), weight * ~label.isnan()

    @abstractmethod
    def _loss(self, scores: Tensor, label: Tensor) -> Tensor: ...

    @abstractmethod
    def _derivatives(self, scores: Tensor, label: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
        """Unweighted g and h. The weights are for statistics over the rows."""
