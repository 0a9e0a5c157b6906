"""torch's private kernels. Each is used only where it exists, and has a public fallback."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.nn.functional import silu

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


def activated(
    sums: Tensor, activation: str, mask: Tensor | None = None
) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
    """A layer's activations times any mask, and what takes a slope back through them.

    Both use their input up.
    """

    def masked(values: Tensor) -> Tensor:
        return values if mask is None else values.mul_(mask)

    if activation == "relu":
        # On a CPU, booleans are four times as slow to make and to multiply by.
        derivative = masked(torch.gt(sums, 0, out=torch.empty_like(sums)))
        sums.mul_(derivative)
    elif _SILU_BACKWARD is not None and (sums.device.type != "cpu" or sums.dtype != torch.float32):
        return masked(silu(sums)), lambda slope: _SILU_BACKWARD(masked(slope), sums)
    else:  # In more launches, this takes one exponential and not two.
        sigmoid, kept = sums.sigmoid(), sums.new_ones(()) if mask is None else mask
        derivative = torch.lerp(masked(sums.mul_(sigmoid)), kept, sigmoid, out=sigmoid)
    return sums, lambda slope: slope.mul_(derivative)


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
