"""Any differentiable loss written in torch."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Integral

import torch
from scipy.optimize import brentq
from torch import Tensor

from nnboost._objectives.base import Objective, Targets
from nnboost._objectives.numerics import cushion, typical_size, weighted_quantile
from nnboost._params.objective import ObjectiveParams
from nnboost.errors import NNBoostError

#: A row has gone far enough once its gradient has fallen to this share.
_FADED = 0.1
#: The distances tried for each row, in units of the typical one.
_LADDER = [2.0**power for power in range(-5, 8)]


@dataclass(frozen=True)
class TorchLoss:
    """A differentiable loss, to be given as `params["objective"]`.

    `function(scores, labels)` gets float64 tensors and returns each row's loss, which must depend
    on that row alone. Scores have shape `(rows,)`, or `(rows, num_outputs)` with several outputs;
    labels have the Dataset's shape. Losses of shape `(rows, k)` are summed along each row, and a
    function that reduces to one number is applied row by row. nnboost applies the weights, and
    `predict` returns the scores as they are. Keep any tensors of the function's own on the CPU,
    where it then runs even if the networks train on a GPU.

        params = {"objective": nnboost.TorchLoss(lambda score, y: (score - y).abs() ** 1.5)}

    Args:
        function: The loss, of `(scores, labels)`.
        num_outputs: The scores that the model gives for each row.
    """

    function: Callable[[Tensor, Tensor], Tensor]
    num_outputs: int = 1

    def __post_init__(self) -> None:
        if not callable(self.function):
            raise TypeError(f"function must be callable, not {type(self.function).__name__}")
        if not isinstance(self.num_outputs, Integral):
            raise TypeError(f"num_outputs must be an int, not {type(self.num_outputs).__name__}")
        if self.num_outputs < 1:
            raise NNBoostError(f"num_outputs must be at least 1, not {self.num_outputs}")

    def __call__(self, scores: Tensor, labels: Tensor) -> Tensor:
        return self.function(scores, labels)


class Autograd(Objective):
    """h is autograd's second derivative, raised wherever the step would be too long.

    A step is too long if it goes well past the point where the row's own gradient has faded,
    which is found by trying a ladder of distances. That needs no curvature and no units.
    """

    name = "custom"
    default_metric = "torch_loss"
    is_zero_at_best = False
    takes_label_columns = is_sensitive_to_outliers = True
    _learns = ("start", "spread")

    def __init__(self, params: ObjectiveParams, n_labels: int, function: TorchLoss) -> None:
        self._function, self._needs_host = function, False
        super().__init__(params, n_labels)

    def loss(self, scores: Tensor, targets: Targets) -> Tensor:
        return self._row_losses(scores, targets.label) * targets.weight

    def derivatives(self, scores: Tensor, targets: Targets) -> tuple[Tensor, Tensor]:
        weight, spread = targets.weight[:, None], self._recall("spread", scores.device)
        gradient, hessian = self._two_derivatives(scores, targets.label)
        distance = torch.full_like(scores, torch.inf)
        for output, unit in enumerate(self._learned["spread"].tolist()):
            rows = torch.arange(len(scores), device=scores.device)
            for rung in _LADDER:
                faded = self._has_faded(
                    scores[rows], targets.label[rows], gradient[rows], output, rung * unit
                )
                distance[rows[faded], output] = rung * unit
                rows = rows[~faded]
                if len(rows) == 0:
                    break
        # Beyond the ladder, a positive second derivative is the only guide.
        distance = distance.where(hessian > 0, distance.minimum(_LADDER[-1] * spread))
        least = gradient.abs() / (distance + cushion(distance, weight, spread))
        return gradient * weight, hessian.maximum(least) * weight

    def _count_outputs(self) -> int:
        n_outputs = int(self._function.num_outputs)
        if self.params.num_class not in (1, n_outputs):
            raise NNBoostError(
                f"num_class={self.params.num_class}, but the TorchLoss has num_outputs={n_outputs}"
            )
        return n_outputs

    def _row_losses(self, scores: Tensor, label: Tensor) -> Tensor:
        is_missing = label.isnan() if self.n_labels > 1 else None
        if is_missing is not None:
            # Any finite stand-in will do if its loss is finite too, so prefer a real label.
            label = label.where(~is_missing, label.nanmedian(0).values.nan_to_num(1.0))
        losses = self._call_where_it_runs(scores.squeeze(1), label.squeeze(1))
        if is_missing is not None and losses.shape == label.shape:
            losses = losses.masked_fill(is_missing, 0)
        elif is_missing is not None and is_missing.any():
            raise NNBoostError("to skip missing labels, a TorchLoss must return a loss for each")
        return (losses.sum(1) if losses.ndim == 2 else losses).to(scores.dtype)

    def _call_where_it_runs(self, scores: Tensor, label: Tensor) -> Tensor:
        """Only a trial shows that a function holds CPU tensors. Other faults recur on the CPU."""
        if scores.device.type != "cpu" and not self._needs_host:
            try:
                return self._call(scores, label)
            except Exception:
                self._needs_host = True
        return self._call(scores.cpu(), label.cpu()).to(scores.device)

    def _call(self, scores: Tensor, label: Tensor) -> Tensor:
        losses = self._function(scores, label)
        if not isinstance(losses, Tensor):
            raise NNBoostError(f"a TorchLoss must return a tensor, not {type(losses).__name__}")
        if losses.ndim == 0:
            try:
                losses = torch.vmap(self._function)(scores[:, None], label[:, None])
            except RuntimeError as error:
                raise NNBoostError(
                    "a TorchLoss should return each row's loss, as with reduction='none'"
                ) from error
        widest = max(self.n_outputs, self.n_labels)
        if len(losses) != len(scores) or losses.ndim > 2 or losses.numel() > widest * len(scores):
            raise NNBoostError(
                f"a TorchLoss must return each row's loss, but gave shape {tuple(losses.shape)} "
                f"for scores of shape {tuple(scores.shape)} and labels of {tuple(label.shape)}"
            )
        return losses

    @torch.enable_grad()
    def _gradient(self, scores: Tensor, label: Tensor) -> Tensor:
        scores = scores.detach().requires_grad_()
        return self._differentiate(scores, label, keep_graph=False)

    @torch.enable_grad()
    def _two_derivatives(self, scores: Tensor, label: Tensor) -> tuple[Tensor, Tensor]:
        scores = scores.detach().requires_grad_()
        gradient = self._differentiate(scores, label, keep_graph=True)
        hessian = torch.zeros_like(gradient)
        for output in range(self.n_outputs if gradient.requires_grad else 0):
            (row,) = torch.autograd.grad(
                gradient[:, output].sum(), scores, retain_graph=True, materialize_grads=True
            )
            hessian[:, output] = row[:, output]
        # At a cusp, such as that of √|x|, autograd gives no number.
        return gradient.detach().nan_to_num(0, 0, 0), hessian.nan_to_num(0, 0, 0)

    def _differentiate(self, scores: Tensor, label: Tensor, keep_graph: bool) -> Tensor:
        total = self._row_losses(scores, label).sum()
        if not total.requires_grad:
            raise NNBoostError("a TorchLoss must be computed from the scores with torch operations")
        return torch.autograd.grad(total, scores, create_graph=keep_graph)[0]

    def _has_faded(
        self, scores: Tensor, label: Tensor, gradient: Tensor, output: int, distance: float
    ) -> Tensor:
        """Whether each row's gradient has faded, turned or failed, this far downhill."""
        uphill = gradient[:, output].sign()
        moved = scores.clone()
        moved[:, output] -= distance * uphill
        remaining = uphill * self._gradient(moved, label)[:, output]
        return ~(remaining > _FADED * gradient[:, output].abs())

    def _learn(self, targets: Targets) -> dict[str, Tensor]:
        targets = targets.take(targets.weight > 0)
        label, weight = targets.label.nan_to_num(), targets.weight[:, None] * ~targets.label.isnan()
        median = weighted_quantile(label, weight, 0.5)
        # A score may be in the label's units or in none, so searches span both.
        shortest = 1e-3 * min(1.0, float(typical_size(label - median, weight).min()))
        longest = 1e3 * max(1.0, float(label.abs().max()))
        start = self._first_guess(median, targets)
        for output in [*range(self.n_outputs)] * 2:
            start[output] = self._best_entry(start, output, targets, shortest, longest)

        scores = start.repeat(len(label), 1)
        gradient = self._gradient(scores, targets.label).nan_to_num(0, 0, 0)
        spread = torch.full_like(start, shortest)
        for output, moves in enumerate((gradient != 0).T):
            while spread[output] < longest and moves.any():
                distance = float(spread[output])
                faded = self._has_faded(scores, targets.label, gradient, output, distance)
                if faded[moves].double().mean() >= 0.5:
                    break
                spread[output] *= 2
        return {"start": start, "spread": spread}

    def _first_guess(self, median: Tensor, targets: Targets) -> Tensor:
        guesses = [median.new_zeros(self.n_outputs)]
        if self.n_outputs == self.n_labels:
            guesses.append(median)
        totals = torch.stack(
            [self.loss(guess.repeat(len(targets.label), 1), targets).sum() for guess in guesses]
        )
        if not totals.isfinite().any():
            raise NNBoostError("the TorchLoss is not finite at a score of 0 or the median label")
        return guesses[int(totals.nan_to_num(torch.inf, torch.inf, torch.inf).argmin())]

    def _best_entry(
        self, start: Tensor, output: int, targets: Targets, shortest: float, longest: float
    ) -> float:
        """Walk downhill along one output in growing strides, then find where the slope turned."""

        def slope(shift: float) -> float:
            scores = start.repeat(len(targets.label), 1)
            scores[:, output] += shift
            gradient = self._gradient(scores, targets.label)[:, output]
            return float(gradient.nan_to_num(0, 0, 0) @ targets.weight)

        first_slope = slope(0)
        near, far = 0.0, math.copysign(shortest, -first_slope)
        while abs(far) < longest:
            far_slope = slope(far)
            if first_slope * far_slope < 0:
                shift = brentq(slope, near, far, xtol=1e-9 * abs(far), disp=False)
                return float(start[output]) + shift
            if not first_slope * far_slope > 0:
                break
            near, far = far, 4 * far
        # No constant is best along this output, as for a class that never occurs.
        return float(start[output])
