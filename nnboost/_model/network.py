"""Small networks: the form in which they are fitted and saved, and the form in which they run."""

from collections.abc import Callable, Sequence
from typing import Self

import numpy as np

from nnboost._model.weak_model import WeakModel
from nnboost._utils.arrays import Array, Floats, Halves, floats, is_few, namespace, relu, silu
from nnboost._utils.records import Record

ACTIVATIONS = ("silu", "relu")
#: Maps inputs, a weight, a bias and an activation, or None for none, to a layer's outputs.
LayerFunction = Callable[[Array, Array, Array, str | None], Array]


def plain_layer(inputs: Array, weight: Array, bias: Array, activation: str | None) -> Array:
    sums = inputs @ weight
    sums += bias
    return activated(sums, activation)


def activated(sums: Array, activation: str | None) -> Array:
    if activation is None:
        return sums
    return silu(sums) if activation == "silu" else relu(sums)


class Perceptrons(Record):
    """Networks of one shape that read the same inputs. The first axis counts them.

    A layer that is narrower than its inputs is shared: it runs on each head's part of them.
    """

    weights: tuple[Floats, ...]  # each (networks, in, out)
    biases: tuple[Floats, ...]  # each (networks, 1, out)
    activation: str

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        weights = zip(*(part.weights for part in parts), strict=True)
        biases = zip(*(part.biases for part in parts), strict=True)
        join = np.concatenate
        return cls(tuple(map(join, weights)), tuple(map(join, biases)), parts[0].activation)

    def forward(self, inputs: Array, layer: LayerFunction = plain_layer) -> tuple[Array, Array]:
        """Map (rows, inputs) to the outputs and the last hidden layer: (networks, rows, units)."""
        if not is_few(inputs):
            return self.through(inputs, layer)
        outputs, hidden = self.through(inputs[:, None, None], layer)
        return outputs[:, :, 0].swapaxes(0, 1), hidden[:, :, 0].swapaxes(0, 1)

    def through(self, values: Array, layer: LayerFunction = plain_layer) -> tuple[Array, Array]:
        """As `forward`, for any leading axes that broadcast against the weights'."""
        activations = [self.activation] * (len(self.weights) - 1) + [None]
        for weight, bias, activation in zip(self.weights, self.biases, activations, strict=True):
            hidden = values
            if hidden.shape[-1] != weight.shape[-2]:
                hidden = hidden.reshape(*hidden.shape[:-2], -1, weight.shape[-2])
            values = layer(hidden, weight, bias, activation)
        return values, hidden


class Network(WeakModel):
    """A perceptron with a learned scale on each input, kept in half precision.

    It may have several heads, whose mean is its output. Each has its own scales, first biases
    and last layer, and they share the rest.
    """

    scale: Halves  # (heads, inputs, 1)
    weights: tuple[Halves, ...]  # each (1 or heads, in, out)
    biases: tuple[Halves, ...]  # each (1 or heads, 1, out)
    activation: str

    @property
    def widths(self) -> tuple[int, ...]:
        """From the inputs to the outputs."""
        return (self.scale.shape[-2], *(weight.shape[-1] for weight in self.weights))

    @property
    def shape(self) -> tuple[int, tuple[int, ...], str]:
        """What networks must share to run in one product: the heads, widths and activation."""
        return len(self.scale), self.widths, self.activation

    def __call__(self, inputs: Array) -> Array:
        return self.dense().forward(inputs)[0][0]

    def features(self, inputs: Array) -> Array:
        """The last hidden layer, averaged over the heads, which share its weights."""
        hidden = self.dense().forward(inputs)[1][0]
        return hidden.reshape(len(inputs), len(self.scale), self.widths[-2]).mean(1)

    def holding(self, arrays: Sequence[Array]) -> Self:
        """The same kind of network with other values, in the order of `arrays`."""
        remaining = iter(arrays)
        return self.map(lambda _: next(remaining))

    def dense(self) -> Perceptrons:
        """The float32 form that runs, with the scales folded in and the heads side by side."""
        xp, net, n_heads = namespace(self.scale), self.map(floats), len(self.scale)
        first, *middle, last = net.weights
        first_bias, *middle_biases, last_bias = net.biases
        first = xp.permute_dims(first * net.scale, (1, 0, 2)).reshape(1, first.shape[1], -1)
        weights = (first, *middle, last.reshape(1, -1, last.shape[2]) / n_heads)
        last_bias = xp.mean(last_bias, axis=0, keepdims=True)
        return Perceptrons(
            weights, (first_bias.reshape(1, 1, -1), *middle_biases, last_bias), net.activation
        )

    def is_sound(self) -> bool:
        return self.activation in ACTIVATIONS and len(self.weights) == len(self.biases) > 1
