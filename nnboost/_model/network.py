"""Small networks: the form in which they are fitted and saved, and the form in which they run."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Self

import numpy as np

from nnboost._utils.arrays import Array, Floats, Halves, floats, namespace, product, silu
from nnboost._utils.records import Record

ACTIVATIONS = ("silu", "relu")
#: Maps inputs, a weight, a bias and an activation, or None for none, to a layer's outputs.
LayerFunction = Callable[[Array, Array, Array, str | None], Array]


def plain_layer(inputs: Array, weight: Array, bias: Array, activation: str | None) -> Array:
    sums = product(inputs, weight)
    sums += bias
    if activation != "silu":
        return sums if activation is None else sums.clip(min=0)
    return silu(sums)


class Perceptrons(Record):
    """Networks of one shape that read the same inputs. The first axis counts them."""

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
        for weight, bias in zip(self.weights[:-1], self.biases, strict=False):
            inputs = layer(inputs, weight, bias, self.activation)
        return layer(inputs, self.weights[-1], self.biases[-1], None), inputs


class Network(Record):
    """A perceptron with a learned scale on each input, kept in half precision.

    It may have several heads, whose mean is its output. An array whose first axis has length 1 is
    shared between them.
    """

    scale: Halves  # (heads, inputs, 1)
    weights: tuple[Halves, ...]  # each (1 or heads, in, out)
    biases: tuple[Halves, ...]  # each (1 or heads, 1, out)
    activation: str

    @property
    def widths(self) -> tuple[int, ...]:
        """From the inputs to the outputs."""
        return (self.scale.shape[-2], *(weight.shape[-1] for weight in self.weights))

    @cached_property
    def arrays(self) -> list[Array]:
        """Every array, in the order of `map`."""
        arrays: list[Array] = []
        self.map(arrays.append)
        return arrays

    def holding(self, arrays: Sequence[Array]) -> Self:
        """The same kind of network with other values, in the order of `arrays`."""
        remaining = iter(arrays)
        return self.map(lambda _: next(remaining))

    def dense(self) -> Perceptrons:
        """The float32 form that runs, a network for each head with its scales folded in."""
        xp, n_heads = namespace(self.scale), len(self.scale)
        net = self.map(lambda each: xp.broadcast_to(floats(each), (n_heads, *each.shape[1:])))
        weights = (net.weights[0] * net.scale, *net.weights[1:])
        return Perceptrons(weights, net.biases, net.activation)

    def is_finite(self) -> bool:
        return all(np.isfinite(array).all() for array in self.arrays)

    def is_sound(self) -> bool:
        return self.activation in ACTIVATIONS and len(self.weights) == len(self.biases) > 1
