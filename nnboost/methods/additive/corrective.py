"""GrowNet's corrective step: training a chain's latest networks together on the real loss."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from nnboost.backend import Backend
from nnboost.methods.additive.chain import Chain, Learner
from nnboost.methods.additive.watcher import Trace
from nnboost.networks.fitting import Schedule

#: The paper corrects at a half to a third of the rate at which it fits.
RATE_SHARE = 1 / 3


@dataclass(frozen=True)
class Rows:
    """What a corrective step needs to know about one member's training rows."""

    #: Where the learners before the window leave them.
    settled: Trace
    inputs: Callable[[Tensor], Tensor]
    #: The total loss of some rows at the chain's scores, in units that make it about 1 a row.
    loss: Callable[[Tensor, Tensor], Tensor]


def correct(
    window: Chain,
    rows: Rows,
    batches: Iterator[NDArray[np.int64]],
    schedule: Schedule,
    learns_rates: bool,
    round_number: int,
    backend: Backend,
) -> Chain:
    """Return the window's learners after one pass of Adam over `batches`."""
    networks = [each.network.map(lambda t: t.to(backend.device, copy=True)) for each in window]
    log_rates = torch.zeros(len(window), dtype=torch.float32, device=backend.device)
    trained = [t for net in networks for t in (*net.weights, *net.biases)] + [
        log_rates
    ] * learns_rates
    optimizer = torch.optim.Adam(
        [t.requires_grad_() for t in trained], betas=(0.9, 0.95), fused=True
    )

    def current() -> Iterator[Learner]:
        for learner, network, rate in zip(window, networks, log_rates.exp(), strict=True):
            gain = learner.gain.to(backend.score_device) * rate.to(backend.score_device)
            yield replace(learner, network=network, gain=gain)

    def loss_of(batch: Tensor) -> Tensor:
        inputs, hidden = rows.inputs(batch), rows.settled.hidden
        scores = rows.settled.scores[batch].to(backend.score_device)
        hidden = None if hidden is None else hidden[batch]
        for learner in current():
            fast = learner.network.map(lambda tensor: tensor[0].to(inputs.dtype))
            outputs, hidden = fast.forward(learner.read(inputs, hidden))
            scores = learner.add_to(scores, outputs)
        return rows.loss(batch, scores) / schedule.batch_size

    for rate, batch in zip(schedule.rates(), batches, strict=True):
        slopes = [torch.zeros_like(tensor) for tensor in trained]
        if len(batch):
            with torch.enable_grad():
                slopes = list(torch.autograd.grad(loss_of(torch.from_numpy(batch)), trained))
        total = backend.peers.total(torch.cat([slope.flatten() for slope in slopes]))
        for tensor, slope in zip(trained, total.split([t.numel() for t in trained]), strict=True):
            tensor.grad = slope.view_as(tensor)
        optimizer.param_groups[0]["lr"] = float(rate) * RATE_SHARE
        optimizer.step()
    corrected = backend.peers.first([(new.network.pick(0), new.gain.cpu()) for new in current()])
    return tuple(
        replace(old, network=network, gain=gain, revised=round_number, before=old)
        for old, (network, gain) in zip(window, corrected, strict=True)
    )


def whole_query_batches(
    rows: NDArray[np.int64], query: Tensor | None, n_batches: int, rng: np.random.Generator
) -> Iterator[NDArray[np.int64]]:
    """Deal shuffled rows into batches of about one size, never splitting a query."""
    if query is None or len(rows) == 0:
        return iter(np.array_split(rng.permutation(rows), n_batches))
    _, unit, sizes = np.unique(
        query.numpy(force=True)[rows], return_inverse=True, return_counts=True
    )
    place = rng.permutation(len(sizes))
    starts = np.r_[0, sizes[np.argsort(place)].cumsum()]
    cuts = starts[np.searchsorted(starts, np.arange(1, n_batches) * len(rows) / n_batches)]
    return iter(np.split(rows[np.argsort(place[unit], kind="stable")], cuts))
