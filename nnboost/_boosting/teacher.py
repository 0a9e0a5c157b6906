"""Fitting a round's networks, one for each member, in the same way for every method."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from nnboost._boosting import sampling
from nnboost._boosting.recipe import RoundConfig
from nnboost._encoding import EncodedRows
from nnboost._learners.backend import Backend, random_stream
from nnboost._learners.descent import Limits
from nnboost._learners.fitting import FitTargets, InputSource, Schedule, fit
from nnboost._learners.monotone import monotone_bounds
from nnboost._learners.network import Activation, Network
from nnboost._params import Params
from nnboost._utils import logs

#: The shares of a full step between which a member chooses, besides none.
STEP_SHARES = (0.25, 0.5, 1.0)
#: Targets have a mean square of 1. A fit that is worse than zero by this much has diverged.
DIVERGED_ERROR = 100.0
#: Most inputs vary little, so at the usual scale a network would start out nearly linear.
_FIRST_LAYER_GAIN = 3.0


@dataclass(frozen=True, eq=False)
class LearnerFitter:
    rows: EncodedRows
    #: Of each network, from inputs to outputs. Any inputs past the encoder's come last.
    widths: tuple[int, ...]
    round_number: int
    params: Params
    recipe: RoundConfig
    backend: Backend

    def fit(
        self,
        previous: Mapping[int, Network | None],
        inputs: InputSource,
        weight: Tensor,
        pull: Tensor,
        seen: Sequence[NDArray[np.int64]],
    ) -> Network:
        """`previous` maps the members to their latest networks. The rest is as in `FitTargets`."""
        recipe, encoder, members = self.recipe, self.rows.encoder, list(previous)
        device, peers = self.backend.device, self.backend.peers
        settings = [recipe.members[member % len(recipe.members)] for member in members]
        networks = Network.stack([self._start(m, previous[m]) for m in members]).on(device)
        learns = bounds = None
        if self.params.feature_fraction < 1:
            learns = torch.stack([self._open_inputs(m) for m in members])[:, :, None].to(device)
        if encoder.directions:
            directions = torch.stack([encoder.input_directions(m) for m in members])
            bounds = monotone_bounds(networks, directions.to(device))
        sparsity = networks.scale.new_tensor([each.sparsity for each in settings])[:, None, None]

        # Each rank takes its share of a batch, and the gradients of all add up to a mean.
        share = self.rows.n_rows / sum(peers.gather(self.rows.n_rows))
        batch_size = math.ceil(recipe.batch_size * share)
        schedule = Schedule(
            recipe.n_steps, batch_size, recipe.rate, recipe.weight_decay, share / batch_size
        )
        lesson = FitTargets(inputs, weight, pull, seen, [each.dropout for each in settings])
        streams = [self.stream("batches", member, peers.rank) for member in members]
        limits = Limits(sparsity, learns, bounds)
        return fit(networks, lesson, schedule, limits, self.backend, streams)

    def stream(self, purpose: str, *where: int) -> np.random.Generator:
        return random_stream(self.params.seed, purpose, self.round_number, *where)

    def warn_of_divergence(self) -> None:
        logs.warn(
            "A network diverged, and its round was discarded. "
            f"Try an optimizer_rate below {self.recipe.rate:g}"
        )

    def _start(self, member: int, previous: Network | None) -> Network:
        if self.params.warm_start and previous and previous.widths == self.widths:
            return previous
        activation: Activation = "relu" if self.rows.encoder.directions else "silu"
        network = Network.random(self.widths, activation, self.stream("weights", member))
        network.weights[0].mul_(_FIRST_LAYER_GAIN)
        if self.params.feature_fraction < 1:
            network.weights[0].mul_(self._open_inputs(member)[:, None])
        return network

    def _open_inputs(self, member: int) -> Tensor:
        origins = self.rows.encoder.origins(member)
        is_open = sampling.open_inputs(origins, self.params, self.round_number - 1, member)
        return torch.nn.functional.pad(is_open, (0, self.widths[0] - len(is_open)), value=1)
