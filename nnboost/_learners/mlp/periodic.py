"""Fitting periodic embeddings together with the networks that read them."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from nnboost._learners.mlp.backpropagation import product
from nnboost._learners.mlp.descent import Descent, OptimizerSettings
from nnboost._learners.mlp.fast_paths import adamw
from nnboost._model.network import Network
from nnboost._model.periodic import PeriodicEmbedding
from nnboost._utils.arrays import floats
from nnboost._utils.peers import Peers


@dataclass(frozen=True)
class EmbeddingShape:
    #: The deviation of the first frequencies, in turns for one spread of a number.
    turns: float
    n_waves: int = 16
    width: int = 4
    #: Only so many numbers are embedded, the most relevant first.
    max_numbers: int = 24

    def new(self, places: NDArray[np.int64], rng: np.random.Generator) -> PeriodicEmbedding:
        shape = (len(places), 1, self.n_waves)
        frequency = rng.normal(0, 2 * math.pi * self.turns, shape)
        mixing = rng.normal(0, 0.5 * self.n_waves**-0.5, (len(places), self.n_waves, self.width))
        phase = rng.uniform(0, 2 * math.pi, shape)
        return PeriodicEmbedding(places, floats(frequency), floats(phase), floats(mixing))


class PeriodicDescent(Descent):
    """Each network's last inputs are its embeddings, which AdamW moves."""

    def __init__(
        self,
        start: Network,
        settings: OptimizerSettings,
        dtype: torch.dtype,
        embeddings: Sequence[PeriodicEmbedding],
    ) -> None:
        super().__init__(start, settings, dtype)
        device = start.scale.device
        self._places = torch.from_numpy(np.stack([each.places for each in embeddings])).to(device)
        joined = [np.concatenate([e.frequency, e.phase, e.mixing.mT], 1) for e in embeddings]
        #: (networks, numbers, 2 + width, waves): the frequencies, the phases, and then the mixing.
        self.embedding = torch.from_numpy(np.ascontiguousarray(joined)).to(device)
        self.embedding_gradient, *self._embedding_moments = self.embedding.new_zeros(
            3, *self.embedding.shape
        )
        # The first step sizes these buffers.
        self._workings = [self.embedding.new_empty(0) for _ in range(4)]
        self._joined = self.embedding.new_empty(0, dtype=dtype)
        self.n_inputs -= self._places.shape[1] * (self.embedding.shape[2] - 2)

    def differentiate(
        self, inputs: Tensor, loss_slope: Callable[[Tensor], Tensor], masks: Sequence[Tensor] = ()
    ) -> Tensor:
        n_networks, n_rows, _ = inputs.shape
        angle_weights, mixing = self.embedding.flatten(0, 1).tensor_split([2], 1)
        numbers = inputs.mT.gather(1, self._places[:, :, None].expand(-1, -1, n_rows)).float()
        # With a row of ones, one product makes the angles, and another both of their gradients.
        numbers = torch.nn.functional.pad(numbers.view(-1, 1, n_rows), (0, 0, 0, 1), value=1)
        # Each is (networks · numbers, waves or width, rows).
        angles, waves, at_angles, embedded = self._workings
        torch.cos(torch.bmm(angle_weights.mT, numbers, out=angles), out=waves)
        embedded = torch.bmm(mixing, waves, out=embedded).view(n_networks, -1, n_rows)
        torch.cat([inputs, embedded.mT.to(inputs.dtype)], 2, out=self._joined)
        delta = super().differentiate(self._joined, loss_slope, masks)

        first = self.network.weights[0][:, self.n_inputs :] * self.network.scale[:, self.n_inputs :]
        at_embedded = product(first, delta.float().mT, embedded).view(len(mixing), -1, n_rows)
        torch.bmm(-mixing.mT, at_embedded, out=at_angles).mul_(angles.sin_())
        slopes = product(numbers, at_angles.mT), product(at_embedded, waves.mT)
        torch.cat(slopes, 1, out=self.embedding_gradient.flatten(0, 1))
        return delta

    def update(self, rate: float, peers: Peers | None = None) -> None:
        super().update(rate, peers)
        if peers:
            peers.total(self.embedding_gradient)
        buffers = self.embedding, self.embedding_gradient, *self._embedding_moments
        adamw(buffers, self._n_steps, self._rates[0], 0.0)

    def average(self, peers: Peers, share: float) -> None:
        super().average(peers, share)
        peers.total(self.embedding.mul_(share))

    def unstacked(self, values: Tensor) -> list[PeriodicEmbedding]:
        """Each network's embedding, from a tensor like `embedding`."""
        pairs = zip(self._places.numpy(force=True), values.numpy(force=True), strict=True)
        return [
            PeriodicEmbedding(places, own[:, :1].copy(), own[:, 1:2].copy(), own[:, 2:].mT.copy())
            for places, own in pairs
        ]
