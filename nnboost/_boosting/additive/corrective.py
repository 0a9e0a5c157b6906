"""GrowNet's corrective step: training a chain's latest networks together on the real loss."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from nnboost._boosting.additive.chain import Chain, Learner
from nnboost._boosting.additive.ground import Ground, Start
from nnboost._boosting.additive.watcher import Trace
from nnboost._boosting.teacher import LearnerFitter
from nnboost._learners.descent import BETAS
from nnboost._learners.fitting import Schedule

#: The paper corrects at a half to a third of the rate at which it fits.
RATE_SHARE = 1 / 3


class Correction:
    """One member's corrective step in one round."""

    def __init__(self, ground: Ground, start: Start, teacher: LearnerFitter) -> None:
        assert start.position is not None
        self._ground, self._start, self._teacher = ground, start, teacher
        self._position = start.position
        energy = start.position.curvature.sum(0) @ start.unit.to(ground.base) ** 2
        sums = torch.stack([energy, energy.new_tensor(len(start.seen))])
        total_energy, n_seen = ground.backend.peers.total(sums).tolist()
        self._loss_scale: float = n_seen / max(total_energy, 1e-300)
        batch_size = teacher.recipe.batch_size * (1 if teacher.params.batch_size else 2)
        n_steps = math.ceil(n_seen / batch_size)
        self._schedule = Schedule(n_steps, batch_size, teacher.recipe.rate, weight_decay=0.0)

    def apply(self, trace: Trace) -> Trace:
        """The corrected chain, or `trace` itself if that is no worse on the holdout."""
        ground, member, judge = self._ground, self._start.member, self._start.judge
        window = trace.learners[-self._teacher.params.corrective_window :]
        settled = ground.tracer.trace(member, trace.learners[: -len(window)])
        corrected = ground.tracer.trace(member, settled.learners + self._train(window, settled))
        if not all(ground.backend.peers.gather(bool(corrected.scores.isfinite().all()))):
            self._teacher.warn_of_divergence()
            return trace
        if not ground.holdouts.exist:
            return corrected
        choices = (trace, corrected)
        return choices[judge.best([each.scores[judge.rows] for each in choices])]

    def _train(self, window: Chain, settled: Trace) -> Chain:
        """The window's learners after one pass of Adam. `settled` is where they take over."""
        device, peers = self._ground.backend.device, self._ground.backend.peers
        networks = [each.network.map(lambda t: t.to(device, copy=True)) for each in window]
        gains = [each.gain.to(settled.scores.device) for each in window]
        log_rates = torch.zeros(len(window), dtype=torch.float32, device=device)
        trained = [tensor for net in networks for tensor in (*net.weights, *net.biases)]
        if self._teacher.params.boost_rate == "learned":
            trained.append(log_rates)
        optimizer = torch.optim.Adam([t.requires_grad_() for t in trained], betas=BETAS, fused=True)

        def current() -> list[Learner]:
            rates = log_rates.exp().to(settled.scores.device)
            return [
                replace(learner, network=network, gain=gain * rate)
                for learner, network, gain, rate in zip(window, networks, gains, rates, strict=True)
            ]

        schedule, sizes = self._schedule, [tensor.numel() for tensor in trained]
        for rate, batch in zip(schedule.rates(), self._batches(schedule.n_steps), strict=True):
            slopes = [torch.zeros_like(tensor) for tensor in trained]
            if len(batch):
                with torch.enable_grad():
                    loss = self._loss(current(), settled, batch) / schedule.batch_size
                    slopes = list(torch.autograd.grad(loss, trained))
            total = peers.total(torch.cat([slope.flatten() for slope in slopes]))
            for tensor, slope in zip(trained, total.split(sizes), strict=True):
                tensor.grad = slope.view_as(tensor)
            optimizer.param_groups[0]["lr"] = float(rate) * RATE_SHARE
            optimizer.step()
        corrected = peers.first([(new.network.pick(0), new.gain.cpu()) for new in current()])
        return tuple(
            replace(old, network=network, gain=gain, revised=self._teacher.round_number, before=old)
            for old, (network, gain) in zip(window, corrected, strict=True)
        )

    def _loss(self, learners: Sequence[Learner], settled: Trace, batch: Tensor) -> Tensor:
        """The total loss of some rows, in units that make it about 1 a row."""
        ground, rows = self._ground, batch.to(settled.scores.device)
        inputs = ground.rows.batches([self._start.member], batch[None, None])[0, 0]
        scores = settled.scores[rows]
        hidden = None if settled.hidden is None else settled.hidden[batch]
        for learner in learners:
            fast = learner.network.map(lambda tensor: tensor[0].to(inputs.dtype))
            outputs, hidden = fast.forward(learner.read(inputs, hidden))
            scores, hidden = learner.add_to(scores, outputs), learner.passed_on(hidden)
        total = self._position.take(rows).loss(
            ground.base[rows] + scores, ground.targets.take(rows), self._start.judge.objective
        )
        return total * self._loss_scale

    def _batches(self, n_batches: int) -> Sequence[Tensor]:
        """All go to the device at once, so that no step waits for the host."""
        ground, start = self._ground, self._start
        rng = self._teacher.stream("corrective batches", start.member, ground.backend.peers.rank)
        batches = list(whole_query_batches(start.seen, ground.targets.query, n_batches, rng))
        rows = torch.from_numpy(np.concatenate(batches)).to(ground.rows.home)
        return rows.split([len(batch) for batch in batches])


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
