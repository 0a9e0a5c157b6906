"""A member of `resfgb`: residual layers, and the linear heads that they have had."""

from dataclasses import replace
from typing import Self

from nnboost._model.ensemble import Member, MemberFunction
from nnboost._model.network import Network, Perceptrons
from nnboost._utils.arrays import Array, Doubles, Floats, namespace, product, widened
from nnboost._utils.records import Record


class Layer(Record):
    """φ ← φ − η A ι(φ), where the network ι has as many outputs as the score."""

    network: Network
    #: −η Aᵀ: (outputs, width).
    matrix: Floats
    #: The round that added it.
    added: int


class Head(Record):
    weight: Doubles  # (width, outputs)
    bias: Doubles  # (outputs,)
    #: The round that fitted it, or 0 for a head that was never fitted.
    added: int

    def scores(self, representation: Array) -> Array:
        """In float64, so that no score depends on its batch."""
        xp = namespace(representation)
        return xp.astype(representation, self.weight.dtype) @ self.weight + self.bias


class Units(Record):
    """The sizes against which scores and their penalties are measured. In the paper, all are 1."""

    #: (outputs,): the size of the first Newton step, and the mean curvature there.
    score: Doubles
    curvature: Doubles
    is_paper: bool

    def is_sound(self) -> bool:
        return bool((self.score > 0).all() and (self.curvature > 0).all())


class TowerFunction(MemberFunction):
    networks: tuple[Perceptrons, ...]
    matrices: tuple[Floats, ...]
    head: Head

    def __call__(self, inputs: Array) -> Array:
        return self.head.scores(self.represent(inputs))

    def represent(self, inputs: Array) -> Array:
        """φ, which starts as the inputs, followed by any spare coordinates at zero."""
        representation = widened(inputs, len(self.head.weight))
        for network, matrix in zip(self.networks, self.matrices, strict=True):
            representation = moved(representation, network.forward(representation)[0][0], matrix)
        return representation


class Tower(Member):
    layers: tuple[Layer, ...]
    #: The last one is in use. The others let the model go back to any round.
    heads: tuple[Head, ...]
    units: Units

    @property
    def head(self) -> Head:
        return self.heads[-1]

    @property
    def width(self) -> int:
        return len(self.head.weight)

    @property
    def last_change(self) -> int:
        return max(self.head.added, self.layers[-1].added if self.layers else 0)

    def cut(self, n_rounds: int) -> Self:
        layers = tuple(layer for layer in self.layers if layer.added <= n_rounds)
        return replace(
            self, layers=layers, heads=tuple(h for h in self.heads if h.added <= n_rounds)
        )

    def function(self, most_at_once: int) -> TowerFunction:
        networks = tuple(layer.network.dense() for layer in self.layers)
        return TowerFunction(networks, tuple(layer.matrix for layer in self.layers), self.head)

    def features(self, inputs: Array) -> Array:
        return self.function(1).represent(inputs)

    def is_sound(self) -> bool:
        rounds = [layer.added for layer in self.layers], [head.added for head in self.heads]
        shapes = {(head.weight.shape, head.bias.shape) for head in self.heads}
        return len(shapes) == 1 and rounds[1][0] <= 1 and all(r == sorted(r) for r in rounds)


def moved(representation: Array, embedded: Array, matrix: Array) -> Array:
    """φ after a layer, given ι(φ). A product over one output is quicker as a broadcast."""
    move = embedded * matrix if matrix.shape[0] == 1 else product(embedded, matrix)
    move += representation
    return move
