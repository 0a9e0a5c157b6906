"""Fitting a round's networks, one for each member, in the same way for every method."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.typing import NDArray

from nnboost._boosting import sampling
from nnboost._boosting.config import RoundConfig
from nnboost._boosting.prepared import PreparedRows
from nnboost._encoding.encoder import Encoder
from nnboost._learners.backend import Backend
from nnboost._learners.constraints import weight_bounds
from nnboost._learners.descent import Descent, Limits
from nnboost._learners.fitting import FitTargets, Schedule, fit
from nnboost._learners.learner import NetworkShape, stacked, unstacked
from nnboost._model.network import Network
from nnboost._params import Params
from nnboost._utils import logs
from nnboost._utils.arrays import widened
from nnboost._utils.streams import random_stream

#: The shares of a full step between which a member chooses, besides none.
STEP_SHARES = (0.25, 0.5, 1.0)
#: Targets have a mean square of 1. A fit that is worse than zero by this much has diverged.
DIVERGED_ERROR = 100.0
#: Ranks whose rows are alike average their weights after this many steps.
_STEPS_ALONE = 16
_BOLD_GAIN = 6


@dataclass(frozen=True, eq=False)
class LearnerFitter:
    """The settings and random streams of one round."""

    rows: PreparedRows
    #: Of each network, from inputs to outputs. Any inputs past the encoder's come last.
    widths: tuple[int, ...]
    round_number: int
    params: Params
    config: RoundConfig
    backend: Backend

    @property
    def encoder(self) -> Encoder:
        return self.rows.inputs.encoder

    def fit(self, previous: Mapping[int, Network | None], targets: FitTargets) -> list[Network]:
        """`previous` maps the members to their latest networks."""
        config, members, peers = self.config, list(previous), self.backend.peers
        settings = [config.members[member % len(config.members)] for member in members]
        starts = {member: self._start(member, previous[member]) for member in members}
        start = stacked(list(starts.values()), self.backend.device)
        sparsity = start.scale.new_tensor([each.sparsity for each in settings])[:, None, None]
        limits = config.learner.limits(config.weight_decay, sparsity)
        limits = self._constrained(replace(limits, muon=config.muon), starts)
        descent = Descent(start, limits, self.backend.fitting_dtype)

        # Each rank takes its share of a batch.
        n_rows, n_heads = targets.weight.shape[1], config.learner.n_heads
        share = n_rows / sum(peers.gather(n_rows))
        batch_size = math.ceil(config.batch_size * share / n_heads) * n_heads
        interval = _STEPS_ALONE if peers.size > 1 and self.rows.ranks_are_alike else 1
        schedule = Schedule(config.n_steps, batch_size, config.rate, share, interval)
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
        learner, encoder = self.config.learner, self.encoder
        form = previous and (previous.widths, len(previous.scale))
        is_warm = self.params.warm_start and not self.config.is_bold
        if is_warm and previous and form == (self.widths, learner.n_heads):
            return previous
        inputs = (encoder.is_piece(member), encoder.input_directions(member) != 0)
        shape = NetworkShape(
            self.widths,
            "relu" if encoder.directions else "silu",
            self._origins(member),
            *(widened(each, self.widths[0]) for each in inputs),
        )
        network = learner.new(shape, self.stream("weights", member))
        first, *later = network.weights
        first = first * self._open_inputs(member) * (_BOLD_GAIN if self.config.is_bold else 1)
        return replace(network, weights=(first, *later))

    def _constrained(self, limits: Limits, starts: Mapping[int, Network]) -> Limits:
        encoder, device = self.encoder, self.backend.device
        if self.params.feature_fraction < 1:
            learns = np.stack([self._open_inputs(member) for member in starts])
            limits = replace(limits, learns=torch.from_numpy(learns).to(device))
        if not (encoder.directions or encoder.interactions):
            return limits
        bounds = [
            weight_bounds(
                start, self._origins(m), encoder.input_directions(m), encoder.interactions
            )
            for m, start in starts.items()
        ]
        low, high = (stacked(each, device) for each in zip(*bounds, strict=True))
        return replace(limits, bounds=(low, high))

    def _origins(self, member: int) -> NDArray[np.int64]:
        return widened(self.encoder.origins(member) + 1, self.widths[0]) - 1

    def _open_inputs(self, member: int) -> NDArray[np.float32]:
        """Shape (inputs, 1): 1 for each input about which this round may learn, and otherwise 0."""
        is_open = sampling.open_inputs(
            self._origins(member), self.params, self.round_number - 1, member
        )
        return is_open.astype(np.float32)[:, None]
