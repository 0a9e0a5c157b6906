"""One member: its residual layers, and the heads that it has had."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor
from torch.nn import functional

from nnboost._learners.network import Network
from nnboost._utils.records import Stored


@dataclass(frozen=True, eq=False)
class Layer:
    """φ ← φ − η A ι(φ), where the network ι has as many outputs as the score."""

    network: Network
    #: −η Aᵀ: (outputs, width), float32.
    matrix: Tensor
    #: The round that added it.
    added: int

    def move(self, features: Tensor, embedded: Tensor | None = None) -> Tensor:
        """Take φ (rows, width) through the layer, in place. Give ι(φ) if it is known."""
        if embedded is None:
            embedded, _ = self.network.infer(features)
        return features.addmm_(embedded, self.matrix.to(features.device))


@dataclass(frozen=True, eq=False)
class Head:
    weight: Tensor  # (width, outputs), float64
    bias: Tensor  # (outputs,), float64
    #: The round that fitted it, or 0 for a head that was never fitted.
    added: int

    def scores(self, features: Tensor, device: torch.device) -> Tensor:
        """In float64, on a device that has it, so that no score depends on its batch."""
        return features.to(device).double() @ self.weight.to(device) + self.bias.to(device)

    def towards(self, other: "Head", share: float) -> "Head":
        weight, bias = self.weight.lerp(other.weight, share), self.bias.lerp(other.bias, share)
        return Head(weight, bias, other.added)


@dataclass(frozen=True, eq=False)
class Tower:
    layers: tuple[Layer, ...]
    #: The last one is in use. The others let the model go back to any round.
    heads: tuple[Head, ...]

    @property
    def head(self) -> Head:
        return self.heads[-1]

    @property
    def width(self) -> int:
        return len(self.head.weight)

    @property
    def last_change(self) -> int:
        return max(self.head.added, self.layers[-1].added if self.layers else 0)

    def represent(self, inputs: Tensor) -> Tensor:
        features = widen(inputs, self.width)
        for layer in self.layers:
            layer.move(features)
        return features

    def cut(self, n_rounds: int) -> Self:
        return type(self)(
            tuple(layer for layer in self.layers if layer.added <= n_rounds),
            tuple(head for head in self.heads if head.added <= n_rounds),
        )

    def store(self, stored: Stored) -> None:
        for layer in self.layers:
            part = stored.add("layers")
            part.header["added"] = layer.added
            part.put("matrix", layer.matrix)
            layer.network.store(part)
        for head in self.heads:
            part = stored.add("heads")
            part.header["added"] = head.added
            part.put_fields(head, "weight", "bias")

    @classmethod
    def restore(cls, stored: Stored, width: int, n_outputs: int, n_rounds: int) -> Self:
        layers = tuple(
            Layer(
                Network.restore(part),
                part.get("matrix", torch.float32, n_outputs, width),
                part.count("added"),
            )
            for part in stored.parts("layers")
        )
        heads = tuple(
            Head(
                part.get("weight", torch.float64, width, n_outputs),
                part.get("bias", torch.float64, n_outputs),
                part.count("added"),
            )
            for part in stored.parts("heads")
        )
        ends = {(layer.network.widths[0], layer.network.widths[-1]) for layer in layers}
        stored.require(ends <= {(width, n_outputs)} and bool(heads) and heads[0].added <= 1)
        for rounds in ([layer.added for layer in layers], [head.added for head in heads]):
            stored.require(rounds == sorted(rounds) and max(rounds, default=0) <= n_rounds)
        return cls(layers, heads)


def widen(inputs: Tensor, width: int) -> Tensor:
    """φ₀: a copy of the encoded inputs, followed by any spare coordinates, which start at zero."""
    return functional.pad(inputs, (0, width - inputs.shape[1]))
