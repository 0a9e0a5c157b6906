"""torch's private kernels. Each is used only where it exists, and has a public fallback."""

from collections.abc import Sequence

import torch
from torch import Tensor

from nnboost._model.network import plain_layer

BETAS, EPSILON = (0.9, 0.95), 1e-8

_FUSED_ADAMW = getattr(torch, "_fused_adamw_", None)
_FUSED_LAYER = getattr(torch.ops.mkldnn, "_linear_pointwise", None)
_SILU_BACKWARD = getattr(torch.ops.aten, "silu_backward", None)
_ONEDNN_NAMES = {"silu": "swish", "relu": "relu", None: "none"}


def scoring_layer(inputs: Tensor, weight: Tensor, bias: Tensor, activation: str | None) -> Tensor:
    """`plain_layer` for one network. oneDNN fuses the activation, and can be twice as fast."""
    if _FUSED_LAYER is None or inputs.device.type != "cpu":
        return plain_layer(inputs, weight, bias, activation)
    name, rows = _ONEDNN_NAMES[activation], inputs.reshape(-1, inputs.shape[-1])
    return _FUSED_LAYER(rows, weight[0].T, bias.flatten(), name, [], "")[None]


class Activation:
    """A hidden layer's activation, which reads `sums` and may use them up."""

    def __init__(self, sums: Tensor, name: str) -> None:
        self.sums, self._is_relu, self._one = sums, name == "relu", sums.new_ones(())
        # For float32 on a CPU, more launches take one exponential and not two.
        is_usual = sums.device.type == "cpu" and sums.dtype == torch.float32
        self._is_fused = not (self._is_relu or is_usual or _SILU_BACKWARD is None)
        self._derivative = torch.empty_like(sums)
        #: What `forward` writes. `backward` finds the slope there, and takes it back to the sums.
        self.values = self._derivative if self._is_fused else sums

    def forward(self, mask: Tensor | None) -> None:
        sums, derivative = self.sums, self._derivative
        if self._is_fused:
            _masked(torch.ops.aten.silu.out(sums, out=self.values), mask)
        elif self._is_relu:  # On a CPU, booleans are four times as slow to make and to multiply by.
            sums.mul_(_masked(torch.gt(sums, 0, out=derivative), mask))
        else:
            sigmoid, kept = torch.sigmoid(sums, out=derivative), self._one if mask is None else mask
            torch.lerp(_masked(sums.mul_(sigmoid), mask), kept, sigmoid, out=derivative)

    def backward(self, mask: Tensor | None) -> None:
        if _SILU_BACKWARD is not None and self._is_fused:
            _SILU_BACKWARD(_masked(self.values, mask), self.sums, grad_input=self.values)
        else:
            self.values.mul_(self._derivative)


def _masked(values: Tensor, mask: Tensor | None) -> Tensor:
    return values if mask is None else values.mul_(mask)


def adamw(buffers: Sequence[Tensor], n_steps: Tensor, rate: Tensor, decay: float) -> None:
    """One step in place, on the values, their slopes, and the slopes' two running moments."""
    values, slopes, means, squares = buffers
    if _FUSED_ADAMW is not None:  # the kernel of `AdamW(fused=True)`, whose Python costs as much
        _FUSED_ADAMW(
            [values], [slopes], [means], [squares], [], [n_steps], lr=rate, eps=EPSILON,
            beta1=BETAS[0], beta2=BETAS[1], weight_decay=decay, amsgrad=False, maximize=False,
        )  # fmt: skip
        return
    mean = means.lerp_(slopes, 1 - BETAS[0]) / (1 - BETAS[0] ** n_steps)
    square = squares.lerp_(slopes * slopes, 1 - BETAS[1]) / (1 - BETAS[1] ** n_steps)
    values.mul_(1 - rate * decay).addcdiv_(mean.mul_(-rate), square.sqrt_().add_(EPSILON))
