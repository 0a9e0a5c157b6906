"""One step of the optimiser, for several networks whose parameters share one flat buffer."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from nnboost._learners.mlp.backpropagation import Backpropagation
from nnboost._learners.mlp.fast_paths import adamw
from nnboost._learners.mlp.muon import Muon
from nnboost._model.network import Network
from nnboost._utils.peers import Peers


@dataclass(frozen=True)
class OptimizerSettings:
    """How a fit moves the networks. Tensors have the networks on their first axis."""

    weight_decay: float = 0.0
    #: How many times faster than the weights the input scales learn.
    scale_speedup: float = 1.0
    #: (networks, 1, 1). An L1 penalty on the input scales, which then stay at or above zero.
    sparsity: Tensor | None = None
    #: (networks, inputs, 1). Zero for inputs whose weights are to learn nothing.
    learns: Tensor | None = None
    #: The least and the greatest value of every parameter.
    bounds: tuple[Network, Network] | None = None
    #: The strength of Muon, up to 1, for the hidden layers' weights. At 0 AdamW moves them too.
    muon: float = 0.0
    #: That of `Muon.whiten`, or None to leave the first layer's steps as they are.
    damping: float | None = None


class Descent:
    """Networks being fitted, with their optimiser's state. `start` holds them as tensors."""

    def __init__(self, start: Network, settings: OptimizerSettings, dtype: torch.dtype) -> None:
        self._settings, self.n_inputs = settings, start.widths[0]
        self._values = _flatten(start)
        self._bounds = settings.bounds and (
            _flatten(settings.bounds[0]),
            _flatten(settings.bounds[1]),
        )
        self._slopes = torch.zeros_like(self._values)
        # With float32 these are the same buffers.
        self._fast_values, self._fast_slopes = self._values.to(dtype), self._slopes.to(dtype)
        self.network = _views(self._values, start)
        self._fast = _views(self._fast_values, start)
        self.gradient = _views(self._fast_slopes, start)
        self._passes: dict[int, Backpropagation] = {}
        self._moments = self._values.new_zeros(2, len(self._values))
        self._n_steps = self._values.new_zeros(())
        # Of the weights and of the scales. No later launch of a step then takes a changing number.
        self._speedups = self._values.new_tensor([1, settings.scale_speedup])
        self._rates = torch.zeros_like(self._speedups)
        # A slope that cannot be followed must not turn Muon's step.
        self._is_free = self._bounds and self._bounds[0] < self._bounds[1]
        # The buffers hold the scales, then the matrices that Muon moves, and then the rest.
        shapes = [each.shape for each in start.weights[:-1] if settings.muon]
        cuts = [start.scale.numel(), start.scale.numel() + sum(map(torch.Size.numel, shapes))]
        parts = (each.tensor_split(cuts) for each in (self._values, self._slopes, *self._moments))
        self._scales, matrices, self._others = zip(*parts, strict=True)
        self._muon = Muon(matrices[:3], shapes, settings.muon, dtype) if shapes else None
        self._project()

    def whiten(self, inputs: Tensor, peers: Peers) -> None:
        """Have Muon allow for the correlations of a batch of inputs, if the settings ask for it."""
        if self._muon and (damping := self._settings.damping):
            scale, learns = self.network.scale.mT, self._settings.learns
            scaled = (inputs.view(len(scale), -1, inputs.shape[2]) * scale).view(inputs.shape)
            scaled = scaled if learns is None else scaled.mul_(learns.mT)
            self._muon.whiten(peers.total(scaled.mT @ scaled), damping)

    def differentiate(
        self, inputs: Tensor, loss_slope: Callable[[Tensor], Tensor], masks: Sequence[Tensor] = ()
    ) -> Tensor:
        """Set `gradient`, from inputs (networks, rows, width) and the loss's slope at outputs.

        Any `masks` multiply the hidden layers. Return the slope at the first layer's sums.
        """
        if (n_rows := inputs.shape[1]) not in self._passes:
            learns = self._settings.learns
            self._passes[n_rows] = Backpropagation(self._fast, self.gradient, n_rows, learns)
        return self._passes[n_rows](inputs, loss_slope, masks)

    def update(self, rate: float, peers: Peers | None = None) -> None:
        """Move along `gradient`, or along the sum of the peers' gradients."""
        settings = self._settings
        weight_rate, scale_rate = torch.mul(self._speedups, rate, out=self._rates)
        if self._fast_slopes is not self._slopes:
            self._slopes.copy_(self._fast_slopes)
        if peers:
            peers.total(self._slopes)
        if self._is_free is not None:
            self._slopes.mul_(self._is_free)
        self._n_steps += 1
        if self._muon:
            self._muon.step(weight_rate, settings.weight_decay)
        adamw(self._scales, self._n_steps, scale_rate, 0.0)
        adamw(self._others, self._n_steps, weight_rate, settings.weight_decay)
        if settings.sparsity is not None:
            self.network.scale.addcmul_(settings.sparsity, scale_rate, value=-1).clamp_(min=0)
        self._project()

    def average(self, peers: Peers, share: float) -> None:
        """Move to the mean of the peers' weights, in which this rank's have the given share."""
        peers.total(self._values.mul_(share))
        self._project()

    def _project(self) -> None:
        """Bring the values within their bounds, and into the precision of fitting."""
        if self._bounds:
            self._values.clamp_(*self._bounds)
        if self._fast_values is not self._values:
            self._fast_values.copy_(self._values)


def _flatten(network: Network) -> Tensor:
    return torch.cat([tensor.flatten() for tensor in network.arrays])


def _views(flat: Tensor, like: Network) -> Network:
    parts = flat.split([tensor.numel() for tensor in like.arrays])
    return like.holding([p.view(t.shape) for p, t in zip(parts, like.arrays, strict=True)])
