"""GrowNet's corrective step: training a chain's latest networks together on the real loss."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from nnboost._boosting.additive.cache import ChainCache, ChainState
from nnboost._boosting.fitter import LearnerFitter
from nnboost._boosting.newton import Derivatives
from nnboost._boosting.prepared import PreparedRows
from nnboost._boosting.sample import Holdout
from nnboost._learners.fast_paths import BETAS
from nnboost._learners.fitting import Schedule
from nnboost._learners.learner import stacked, unstacked
from nnboost._model.chain import Step, advance
from nnboost._objectives.base import Objective

#: The paper corrects at a half to a third of the rate at which it fits.
RATE_SHARE = 1 / 3


@dataclass(frozen=True, eq=False)
class Correction:
    """One member's corrective step in one round."""

    rows: PreparedRows
    member: int
    fitter: LearnerFitter
    objective: Objective
    #: At the start of the round, with the size of each output's target and the rows that it saw.
    derivatives: Derivatives
    unit: Tensor
    seen: NDArray[np.int64]

    def apply(self, state: ChainState, cache: ChainCache, holdout: Holdout | None) -> ChainState:
        """The corrected chain, or `state` itself if that is no worse on the holdout."""
        window = state.steps[-self.fitter.params.corrective_window :]
        settled = cache.after(state.steps[: -len(window)])
        corrected = cache.after(settled.steps + self._train(window, settled))
        if not all(self.fitter.backend.peers.gather(bool(corrected.scores.isfinite().all()))):
            self.fitter.warn_of_divergence()
            return state
        if holdout is None:
            return corrected
        choices = (state, corrected)
        return choices[holdout.best([each.scores[holdout.sample.rows] for each in choices])]

    def _train(self, window: Sequence[Step], settled: ChainState) -> tuple[Step, ...]:
        """The window's steps after one pass of Adam. `settled` is where they take over."""
        fitter, device, peers = self.fitter, self.fitter.backend.device, self.fitter.backend.peers
        energy = self.derivatives.curvature.sum(0) @ self.unit.to(self.rows.base) ** 2
        sums = torch.stack([energy, energy.new_tensor(len(self.seen))])
        total_energy, n_seen = peers.total(sums).tolist()
        batch_size = fitter.config.batch_size * (1 if fitter.params.batch_size else 2)
        loss_scale = n_seen / max(total_energy, 1e-300) / batch_size  # to about 1 a row
        schedule = Schedule(math.ceil(n_seen / batch_size), batch_size, fitter.config.rate)

        networks = [stacked([each.network], device) for each in window]
        gains = [torch.from_numpy(each.gain).to(settled.scores.device) for each in window]
        log_rates = torch.zeros(len(window), dtype=torch.float32, device=device)
        trained = [tensor for net in networks for tensor in (*net.weights, *net.biases)]
        if fitter.params.boost_rate == "learned":
            trained.append(log_rates)
        optimizer = torch.optim.Adam([t.requires_grad_() for t in trained], betas=BETAS, fused=True)

        def current() -> list[Step]:
            rates = log_rates.exp().to(settled.scores.device)
            return [
                replace(step, network=network, gain=gain * rate)
                for step, network, gain, rate in zip(window, networks, gains, rates, strict=True)
            ]

        sizes = [tensor.numel() for tensor in trained]
        for rate, batch in zip(schedule.rates(), self._batches(schedule.n_steps), strict=True):
            slopes = [torch.zeros_like(tensor) for tensor in trained]
            if len(batch):
                with torch.enable_grad():
                    loss = self._loss(current(), settled, batch) * loss_scale
                    slopes = list(torch.autograd.grad(loss, trained))
            total = peers.total(torch.cat([slope.flatten() for slope in slopes]))
            for tensor, slope in zip(trained, total.split(sizes), strict=True):
                tensor.grad = slope.view_as(tensor)
            optimizer.param_groups[0]["lr"] = float(rate) * RATE_SHARE
            optimizer.step()
        corrected = [(*unstacked(new.network, 1), new.gain.numpy(force=True)) for new in current()]
        return tuple(
            replace(old, network=network, gain=gain, revised=fitter.round_number, before=old)
            for old, (network, gain) in zip(window, peers.first(corrected), strict=True)
        )

    def _loss(self, steps: Sequence[Step], settled: ChainState, batch: Tensor) -> Tensor:
        """The total loss of some rows, after steps that hold tensors."""
        rows = batch.to(settled.scores.device)
        inputs = self.rows.inputs.batches([self.member], batch[None, None])[0, 0]
        scores = settled.scores[rows]
        hidden = None if settled.hidden is None else settled.hidden[batch].to(inputs.device)
        for step in steps:
            networks = step.network.dense().map(lambda tensor: tensor.to(inputs.dtype))
            outputs, hidden = step.stage(networks).evaluate(inputs, hidden)
            scores = advance(scores, outputs.to(scores.device), step.gain, step.keep, step.limit)
        targets = self.rows.targets.take(rows)
        return self.derivatives.take(rows).loss(
            self.rows.base[rows] + scores, targets, self.objective
        )

    def _batches(self, n_batches: int) -> Sequence[Tensor]:
        """All go to the device at once, so that no step waits for the host."""
        rng = self.fitter.stream("corrective batches", self.member, self.fitter.backend.peers.rank)
        batches = list(whole_query_batches(self.seen, self.rows.targets.query, n_batches, rng))
        rows = torch.from_numpy(np.concatenate(batches)).to(self.rows.inputs.home)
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
