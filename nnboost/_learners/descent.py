"""One step of AdamW, with the backward pass written by hand.

Steps on small networks are bound by dispatch, not arithmetic. So all members share each product,
all parameters share one flat buffer, and autograd is left out.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from nnboost._learners.fast_paths import activation_backward, adamw
from nnboost._model.network import Network
from nnboost._utils.peers import Peers

_ACTIVATIONS = {"silu": torch.nn.functional.silu, "relu": torch.relu}
#: Input scales learn faster than weights, so that a useless input fades within a round.
SCALE_SPEEDUP = 6.0


@dataclass(frozen=True)
class Limits:
    """What a fit may do to the networks. Tensors have the networks on their first axis."""

    #: (networks, 1, 1). An L1 penalty on the input scales.
    sparsity: Tensor | None = None
    #: (networks, inputs, 1). Zero for inputs whose weights are to learn nothing.
    learns: Tensor | None = None
    #: The least and the greatest value of every parameter.
    bounds: tuple[Network, Network] | None = None


class Descent:
    """Networks being fitted, with their optimiser's state. `start` holds them as tensors."""

    def __init__(
        self, start: Network, limits: Limits, weight_decay: float, dtype: torch.dtype, peers: Peers
    ) -> None:
        self._limits, self._weight_decay, self._peers = limits, weight_decay, peers
        self._values = _flatten(start)
        self._bounds = limits.bounds and (_flatten(limits.bounds[0]), _flatten(limits.bounds[1]))
        self._slopes = torch.zeros_like(self._values)
        # With float32 these are the same buffers, and copying between them does nothing.
        self._fast_values, self._fast_slopes = self._values.to(dtype), self._slopes.to(dtype)
        self.network = _views(self._values, start)
        self._fast = _views(self._fast_values, start)
        self.gradient = _views(self._fast_slopes, start)
        self._moments = self._values.new_zeros(2, len(self._values))
        self._n_steps = self._values.new_zeros(())
        n_scales = start.scale.numel()
        self._groups = [
            [buffer[part] for buffer in (self._values, self._slopes, *self._moments)]
            for part in (slice(n_scales), slice(n_scales, None))
        ]
        self._project()

    def differentiate(self, inputs: Tensor, loss_slope: Callable[[Tensor], Tensor]) -> None:
        """Set `gradient`, from inputs (networks, rows, width) and the loss's slope at outputs."""
        net, slope = self._fast, self.gradient
        weights = (net.weights[0] * net.scale, *net.weights[1:])
        layer_inputs, sums = [inputs], []
        for matrix, bias in zip(weights[:-1], net.biases, strict=False):
            sums.append(torch.baddbmm(bias, layer_inputs[-1], matrix))
            layer_inputs.append(_ACTIVATIONS[net.activation](sums[-1]))
        outputs = torch.baddbmm(net.biases[-1], layer_inputs[-1], weights[-1])

        delta = loss_slope(outputs).to(inputs.dtype)
        for layer in reversed(range(len(weights))):
            torch.bmm(layer_inputs[layer].mT, delta, out=slope.weights[layer])
            torch.sum(delta, 1, keepdim=True, out=slope.biases[layer])
            if layer == 0:
                break
            delta = torch.bmm(delta, weights[layer].mT)
            delta = activation_backward(delta, sums[layer - 1], net.activation)
        if self._limits.learns is not None:
            slope.weights[0].mul_(self._limits.learns)
        torch.sum(slope.weights[0] * net.weights[0], 2, keepdim=True, out=slope.scale)
        slope.weights[0].mul_(net.scale)

    def update(self, rate: float) -> None:
        """Move along `gradient`, summed over the ranks."""
        self._peers.total(self._slopes.copy_(self._fast_slopes))
        self._n_steps += 1
        settings = ((rate * SCALE_SPEEDUP, 0.0), (rate, self._weight_decay))
        for group, (group_rate, decay) in zip(self._groups, settings, strict=True):
            adamw(group, self._n_steps, group_rate, decay)
        if self._limits.sparsity is not None:
            self.network.scale.sub_(self._limits.sparsity * settings[0][0])
        self._project()

    def _project(self) -> None:
        self.network.scale.clamp_(min=0)
        if self._bounds:
            self._values.clamp_(*self._bounds)
        self._fast_values.copy_(self._values)


def _flatten(network: Network) -> Tensor:
    return torch.cat([tensor.flatten() for tensor in network.arrays])


def _views(flat: Tensor, like: Network) -> Network:
    parts = flat.split([tensor.numel() for tensor in like.arrays])
    return like.holding([p.view(t.shape) for p, t in zip(parts, like.arrays, strict=True)])
