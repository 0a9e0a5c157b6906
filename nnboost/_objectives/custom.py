"""LightGBM's custom objective: a function that returns gradients and Hessians."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from nnboost._objectives.base import Objective, Targets
from nnboost._objectives.classification import LEAST_CURVATURE, LONGEST_STEP
from nnboost._params.objective import ObjectiveParams
from nnboost._utils import logs
from nnboost.errors import NNBoostError

#: A row's curvature at zero scores, over all outputs: 1/4 for two classes, and 1 for a softmax.
_LOG_ODDS_CURVATURE = (0.1, 2.0)


class Custom(Objective):
    """An objective whose derivatives come from the user's function."""

    name = "custom"
    default_metric = None
    has_loss = is_zero_at_best = False
    needs_all_rows = True
    takes_label_columns = is_sensitive_to_outliers = True

    def __init__(self, params: ObjectiveParams, n_labels: int, dataset: object = None) -> None:
        super().__init__(params, n_labels)
        self._dataset = dataset
        self._has_warned = False
        self._may_be_log_odds = False

    def fit(self, targets: Targets) -> None:
        super().fit(targets)
        label = targets.label
        self._may_be_log_odds = bool(
            torch.isin(label, torch.arange(max(self.params.num_class, 2))).all()
        )

    def derivatives(self, scores: Tensor, targets: Targets) -> tuple[Tensor, Tensor]:
        if self._may_be_log_odds:  # Then it gets the bounds of the built-in losses on classes.
            self._may_be_log_odds = False
            at_zero = self.derivatives(torch.zeros_like(scores), targets)[1].sum(1).mean()
            if _LOG_ODDS_CURVATURE[0] < at_zero / targets.weight.mean() < _LOG_ODDS_CURVATURE[1]:
                self.least_curvature, self.longest_step = LEAST_CURVATURE, LONGEST_STEP
        function = self.params.objective
        if not callable(function):
            raise NNBoostError("objective='custom' cannot train: pass the function as objective")
        with torch.enable_grad():  # the function may use autograd itself
            result = function(scores.squeeze(1).numpy(force=True).copy(), self._dataset)
        if not isinstance(result, tuple | list) or len(result) != 2:
            raise NNBoostError(
                f"a custom objective must return (grad, hess), not {type(result).__name__}. "
                "To give a loss written in torch, wrap it in nnboost.TorchLoss"
            )
        gradient, hessian = _read("grad", result[0], scores), _read("hess", result[1], scores)
        if targets.discount is not None:  # The function applies the Dataset's own weights.
            gradient, hessian = (each * targets.discount[:, None] for each in (gradient, hessian))
        return gradient, self._usable(hessian, gradient)

    def _count_outputs(self) -> int:
        return self.params.num_class if self.params.num_class > 1 else self.n_labels

    def _usable(self, hessian: Tensor, gradient: Tensor) -> Tensor:
        is_flat = (hessian == 0).all(0) & (gradient != 0).any(0)
        if not self._has_warned and (is_flat.any() or (hessian < 0).any()):
            self._has_warned = True
            logs.warn(
                "The custom objective's hess is negative, or zero on every row. Its absolute "
                "value, or else 1, is used; nnboost.TorchLoss finds better steps for such a loss"
            )
        return hessian.abs() + is_flat


def _read(name: str, values: Any, scores: Tensor) -> Tensor:
    """Accept (rows, outputs), or a flat array with one output after another."""
    n_rows, n_outputs = scores.shape
    try:
        array = np.asarray(values, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise NNBoostError(f"the custom objective's {name} is not numbers: {error}") from error
    if array.shape not in ((n_rows, n_outputs), (n_rows * n_outputs,)):
        raise NNBoostError(
            f"the custom objective's {name} has shape {array.shape}, but needs the number of "
            f"rows ({n_rows}) by the number of models per one iteration ({n_outputs})"
        )
    array = array.reshape((n_rows, n_outputs), order="F")
    if not np.isfinite(array).all():
        row, output = np.argwhere(~np.isfinite(array))[0]
        raise NNBoostError(f"the custom objective's {name} is {array[row, output]} at row {row}")
    return torch.from_numpy(array.copy()).to(scores.device)
