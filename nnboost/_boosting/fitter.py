"""Fitting a round's networks, one for each member, in the same way for every method."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.typing import NDArray

from nnboost._boosting import sampling
from nnboost._boosting.config import RoundConfig
from nnboost._encoding.encoder import Encoder
from nnboost._learners.backend import Backend
from nnboost._learners.descent import Limits
from nnboost._learners.fitting import FitTargets, Schedule, fit
from nnboost._learners.learner import stacked, unstacked
from nnboost._learners.monotone import monotone_bounds
from nnboost._model.network import Network
from nnboost._params import Params
from nnboost._utils import logs
from nnboost._utils.streams import random_stream

#: The shares of a full step between which a member chooses, besides none.
STEP_SHARES = (0.25, 0.5, 1.0)
#: Targets have a mean square of 1. A fit that is worse than zero by this much has diverged.
DIVERGED_ERROR = 100.0


@dataclass(frozen=True, eq=False)
class LearnerFitter:
    """The settings and random streams of one round."""

    encoder: Encoder
    #: Of each network, from inputs to outputs. Any inputs past the encoder's come last.
    widths: tuple[int, ...]
    round_number: int
    params: Params
    config: RoundConfig
    backend: Backend

    def fit(self, previous: Mapping[int, Network | None], targets: FitTargets) -> list[Network]:
        """`previous` maps the members to their latest networks."""
        config, members = self.config, list(previous)
        device, peers = self.backend.device, self.backend.peers
        settings = [config.members[member % len(config.members)] for member in members]
        start = stacked([self._start(m, previous[m]) for m in members], device)
        learns = bounds = None
        if self.params.feature_fraction < 1:
            learns = torch.from_numpy(np.stack([self._open_inputs(m) for m in members])).to(device)
        if self.encoder.directions:
            directions = np.stack([self.encoder.input_directions(m) for m in members])
            bounds = monotone_bounds(start, torch.from_numpy(directions).to(device))
        sparsity = start.scale.new_tensor([each.sparsity for each in settings])[:, None, None]
        limits, dtype = Limits(sparsity, learns, bounds), self.backend.fitting_dtype
        descent = config.learner.descent(start, limits, config.weight_decay, dtype, peers)

        # Each rank takes its share of a batch, and the gradients of all add up to a mean.
        n_rows = targets.weight.shape[1]
        share = n_rows / sum(peers.gather(n_rows))
        batch_size = math.ceil(config.batch_size * share)
        schedule = Schedule(config.n_steps, batch_size, config.rate, share / batch_size)
        streams = [self.stream("batches", member, peers.rank) for member in members]
        fit(descent, targets, schedule, [each.dropout for each in settings], self.backend, streams)
        return peers.first(unstacked(descent.network, len(members)))

    def stream(self, purpose: str, *where: int) -> np.random.Generator:
        return random_stream(self.params.seed, purpose, self.round_number, *where)

    def warn_of_divergence(self) -> None:
        logs.warn(
            "A network diverged, and its round was discarded. "
            f"Try an optimizer_rate below {self.config.rate:g}"
        )

    def _start(self, member: int, previous: Network | None) -> Network:
        if self.params.warm_start and previous and previous.widths == self.widths:
            return previous
        activation = "relu" if self.encoder.directions else "silu"
        network = self.config.learner.new(self.widths, activation, self.stream("weights", member))
        first, *later = network.weights
        return replace(network, weights=(first * self._open_inputs(member), *later))

    def _open_inputs(self, member: int) -> NDArray[np.float32]:
        """Shape (inputs, 1): 1 for each input about which this round may learn, and otherwise 0."""
        origins = np.r_[self.encoder.origins(member), [-1] * (self.widths[0] - self.encoder.width)]
        is_open = sampling.open_inputs(origins, self.params, self.round_number - 1, member)
        return is_open.astype(np.float32)[:, None]
