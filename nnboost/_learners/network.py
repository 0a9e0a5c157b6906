"""Several small networks of one shape, held and evaluated as one."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from itertools import pairwise
from typing import Literal, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from nnboost._utils.records import Stored

Activation = Literal["silu", "relu"]
ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "silu": functional.silu,
    "relu": functional.relu,
}
_ONEDNN_NAMES = {"silu": "swish", "relu": "relu", None: "none"}
_HAS_ONEDNN = torch.backends.mkldnn.is_available() and hasattr(
    torch.ops.mkldnn, "_linear_pointwise"
)


@dataclass(frozen=True, eq=False)
class Network:
    """Perceptrons with a learned scale on each input. The first axis counts the networks."""

    scale: Tensor  # (networks, inputs, 1)
    weights: tuple[Tensor, ...]  # each (networks, in, out)
    biases: tuple[Tensor, ...]  # each (networks, 1, out)
    activation: Activation

    @classmethod
    def random(
        cls, widths: Sequence[int], activation: Activation, rng: np.random.Generator
    ) -> Self:
        """One network whose output starts at zero. `widths` runs from inputs to outputs."""

        def uniform(bound: float, *shape: int) -> Tensor:
            return torch.from_numpy(rng.random((1, *shape), np.float32) * 2 - 1) * bound

        weights = [uniform(d_in**-0.5, d_in, d_out) for d_in, d_out in pairwise(widths)]
        biases = [uniform(0.0 if i else 0.3, 1, d_out) for i, d_out in enumerate(widths[1:])]
        weights[-1].zero_()
        scale = torch.ones(1, widths[0], 1, dtype=torch.float32)
        return cls(scale, tuple(weights), tuple(biases), activation)

    @classmethod
    def stack(cls, networks: Sequence[Self]) -> Self:
        columns = zip(*(network.tensors for network in networks), strict=True)
        return networks[0].holding([torch.cat(column) for column in columns])

    @property
    def widths(self) -> tuple[int, ...]:
        return (self.scale.shape[1], *(weight.shape[2] for weight in self.weights))

    @property
    def tensors(self) -> tuple[Tensor, ...]:
        return (self.scale, *self.weights, *self.biases)

    def holding(self, tensors: Sequence[Tensor]) -> Self:
        """The same kind of network with other values, in the order of `tensors`."""
        n = len(self.weights) + 1
        return type(self)(tensors[0], tuple(tensors[1:n]), tuple(tensors[n:]), self.activation)

    def map(self, change: Callable[[Tensor], Tensor]) -> Self:
        return self.holding([change(tensor) for tensor in self.tensors])

    def pick(self, index: int) -> Self:
        """One of the networks, on the CPU, rounded to the half precision that files keep."""
        return self.map(lambda tensor: tensor[index : index + 1].detach().half().float().cpu())

    def is_finite(self) -> bool:
        return all(bool(tensor.isfinite().all()) for tensor in self.tensors)

    def forward(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """Outputs and last hidden layer, for inputs ([networks,] rows, inputs).

        This is the plain, differentiable path that the fast ones are tested against.
        """
        return apply_layers(self.layers(), self.activation, inputs)

    def infer(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """`forward` for one network and inputs (rows, inputs), without the networks' axis."""
        if inputs.device.type != "cpu" or not _HAS_ONEDNN:
            outputs, hidden = self.on(inputs.device).forward(inputs)
            return outputs[0], hidden[0]
        # oneDNN fuses the activation, and its float32 product is twice as fast as MKL's on AMD.
        hidden = inputs
        for weight, bias in self._transposed_layers[:-1]:
            hidden = _fused_layer(hidden, weight, bias, self.activation)
        return _fused_layer(hidden, *self._transposed_layers[-1], None), hidden

    def on(self, device: torch.device) -> Self:
        """A copy on a device, made once."""
        if device == self.scale.device:
            return self
        if device not in self._copies:
            self._copies[device] = self.map(lambda tensor: tensor.to(device))
        return self._copies[device]

    def store(self, stored: Stored) -> None:
        """Keep a network that `pick` has rounded."""
        stored.header.update(activation=self.activation, widths=list(self.widths))
        stored.put("values", torch.cat([tensor.flatten() for tensor in self.tensors]).half())

    @classmethod
    def restore(cls, stored: Stored) -> Self:
        widths, activation = stored.counts("widths"), stored.header["activation"]
        stored.require(len(widths) >= 3 and min(widths) > 0 and activation in ACTIVATIONS)
        shapes = [(widths[0], 1), *pairwise(widths), *((1, width) for width in widths[1:])]
        sizes = [rows * columns for rows, columns in shapes]
        parts = stored.get("values", torch.float16, sum(sizes)).float().split(sizes)
        tensors = [part.view(1, *shape) for part, shape in zip(parts, shapes, strict=True)]
        n = len(widths)
        return cls(tensors[0], tuple(tensors[1:n]), tuple(tensors[n:]), activation)

    def layers(self) -> list[tuple[Tensor, Tensor]]:
        """Each layer's weight and bias, with the input scales folded into the first."""
        first = self.weights[0] * self.scale
        return list(zip((first, *self.weights[1:]), self.biases, strict=True))

    def __getstate__(self) -> dict[str, object]:
        """Without the cached copies, or an exported module would need the GPU that trained it."""
        return {each.name: getattr(self, each.name) for each in fields(self)}

    @cached_property
    def _transposed_layers(self) -> list[tuple[Tensor, Tensor]]:
        return [(weight[0].T.contiguous(), bias.flatten()) for weight, bias in self.layers()]

    @cached_property
    def _copies(self) -> dict[torch.device, Self]:
        return {}


def apply_layers(
    layers: Sequence[tuple[Tensor, Tensor]], activation: Activation, inputs: Tensor
) -> tuple[Tensor, Tensor]:
    *hidden_layers, (output_weight, output_bias) = layers
    for weight, bias in hidden_layers:
        inputs = ACTIVATIONS[activation](inputs @ weight + bias)
    return inputs @ output_weight + output_bias, inputs


class SideBySide:
    """Networks that read the same few rows on the CPU, where moving the weights is the cost.

    Their first layers are one product, with weights laid out once as oneDNN wants them.
    """

    def __init__(self, networks: Network) -> None:
        (weight, bias), *self._later_layers = networks.layers()
        self._activation, self._shape = networks.activation, (len(bias), bias.shape[2])
        self._weight, self._bias = weight.mT.flatten(0, 1).contiguous(), bias.flatten()
        if _HAS_ONEDNN:
            self._weight = torch.ops.mkldnn._reorder_linear_weight(self._weight, 4)

    def outputs(self, inputs: Tensor) -> Tensor:
        """Map (rows, inputs) to (networks, rows, outputs)."""
        if _HAS_ONEDNN:
            hidden = _fused_layer(inputs, self._weight, self._bias, self._activation)
        else:
            sums = functional.linear(inputs, self._weight, self._bias)
            hidden = ACTIVATIONS[self._activation](sums)
        hidden = hidden.unflatten(1, self._shape).transpose(0, 1)
        return apply_layers(self._later_layers, self._activation, hidden)[0]


def _fused_layer(inputs: Tensor, weight: Tensor, bias: Tensor, activation: str | None) -> Tensor:
    name = _ONEDNN_NAMES[activation]
    return torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, name, [], "")
