"""GrowNet's corrective step: training a chain's latest networks together on the real loss."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.optim.adam import adam

from nnboost._boosting.chain_cache import ChainCache, ChainState
from nnboost._boosting.proposals import Start
from nnboost._boosting.round import Round, warn_of_divergence
from nnboost._boosting.validation import Subset
from nnboost._learners.mlp.architectures import stacked, unstacked
from nnboost._learners.mlp.fast_paths import BETAS, EPSILON
from nnboost._learners.mlp.fitting import BatchPlan
from nnboost._learners.mlp.learner import NetworkLearner
from nnboost._model.chain import Stage, Step, advance
from nnboost._model.network import activated

#: The paper corrects at a half to a third of the rate at which it fits.
RATE_SHARE = 1 / 3


@dataclass(frozen=True, eq=False)
class CorrectiveStep:
    """One member's corrective step in one round."""

    this_round: Round
    start: Start

    def apply(self, state: ChainState, cache: ChainCache, held: Subset | None) -> ChainState:
        """The corrected chain, or `state` itself if that is no worse on the held-out rows."""
        window = state.steps[-self.this_round.params.corrective_window :]
        frozen = cache.after(state.steps[: -len(window)])
        corrected = cache.after(frozen.steps + self._train(window, frozen))
        if not all(self.this_round.peers.gather(bool(corrected.scores.isfinite().all()))):
            warn_of_divergence()
            return state
        if held is None:
            return corrected
        base = self.this_round.rows.base[held.rows]
        before, after = (base + each.scores[held.rows] for each in (state, corrected))
        return corrected if held.gains(before, [after])[0] > 0 else state

    def _train(self, window: Sequence[Any], frozen: ChainState) -> tuple[Step, ...]:
        """The window's steps after one pass of Adam. `frozen` is where they take over."""
        this_round, start, peers = self.this_round, self.start, self.this_round.peers
        learner, device = (
            this_round.settings.groups[0].learner,
            this_round.rows.inputs.backend.device,
        )
        assert isinstance(learner, NetworkLearner)
        assert start.derivatives is not None
        energy = start.derivatives.curvature.sum(0) @ start.unit.to(this_round.rows.base) ** 2
        sums = torch.stack([energy, energy.new_tensor(len(start.seen))])
        total_energy, n_seen = peers.total(sums).tolist()
        batch_size = learner.batch_size * (1 if this_round.params.batch_size else 2)
        loss_scale = n_seen / max(total_energy, 1e-300) / batch_size  # to about 1 a row
        plan = BatchPlan(math.ceil(n_seen / batch_size), batch_size, learner.rate)

        networks = [stacked([each.model], device) for each in window]
        gains = [torch.from_numpy(each.gain).to(frozen.scores.device) for each in window]
        log_rates = torch.zeros(len(window), dtype=torch.float32, device=device)
        trained = [tensor for net in networks for tensor in (*net.weights, *net.biases)]
        if this_round.params.boost_rate == "learned":
            trained.append(log_rates)
        # The class `Adam` would import torch's compiler, which takes over a second.
        moments = [[torch.zeros_like(t.requires_grad_()) for t in trained] for _ in BETAS]
        counts = [log_rates.new_zeros(()) for _ in trained]

        def current() -> list[Any]:
            rates = log_rates.exp().to(frozen.scores.device)
            return [
                replace(step, model=network, gain=gain * rate)
                for step, network, gain, rate in zip(window, networks, gains, rates, strict=True)
            ]

        sizes = [tensor.numel() for tensor in trained]
        for rate, batch in zip(plan.rates(), self._batches(plan.n_steps), strict=True):
            slopes = [torch.zeros_like(tensor) for tensor in trained]
            if len(batch):
                with torch.enable_grad():
                    loss = self._loss([step.compiled() for step in current()], frozen, batch)
                    slopes = list(torch.autograd.grad(loss * loss_scale, trained))
            total = peers.total(torch.cat([slope.flatten() for slope in slopes]))
            slopes = [s.view_as(t) for t, s in zip(trained, total.split(sizes), strict=True)]
            adam(
                trained, slopes, moments[0], moments[1], [], counts, fused=True, amsgrad=False,
                lr=rate * RATE_SHARE, beta1=BETAS[0], beta2=BETAS[1], eps=EPSILON,
                weight_decay=0.0, maximize=False,
            )  # fmt: skip
        corrected = [(*unstacked(new.model, 1), new.gain.numpy(force=True)) for new in current()]
        return tuple(
            replace(old, model=network, gain=gain, revised=this_round.number, before=old)
            for old, (network, gain) in zip(window, peers.first(corrected), strict=True)
        )

    def _loss(self, stages: Sequence[Stage], frozen: ChainState, batch: Tensor) -> Tensor:
        """The total loss of some rows, after stages that hold tensors."""
        prepared, rows = self.this_round.rows, batch.to(frozen.scores.device)
        inputs = prepared.inputs.batches([self.start.member], batch[None, None])[0, 0]
        scores = frozen.scores[rows]
        hidden = None if frozen.hidden is None else frozen.hidden[batch].to(inputs.device)
        for stage in stages:
            fast = replace(stage, networks=stage.networks.map(lambda each: each.to(inputs.dtype)))
            outputs, hidden = fast.evaluate(inputs, hidden, _single_layer)
            scores = advance(scores, outputs.to(scores.device), stage.gain, stage.keep, stage.limit)
        assert self.start.derivatives is not None
        known = (prepared.targets.take(rows), self.this_round.objective)
        return self.start.derivatives.take(rows).loss(prepared.base[rows] + scores, *known)

    def _batches(self, n_batches: int) -> Sequence[Tensor]:
        """All go to the device at once, so that no step waits for the host."""
        this_round, start = self.this_round, self.start
        rng = this_round.stream("corrective batches", start.member, this_round.peers.rank)
        batches = list(
            whole_query_batches(start.seen, this_round.rows.targets.query, n_batches, rng)
        )
        rows = torch.from_numpy(np.concatenate(batches)).to(this_round.rows.inputs.home)
        return rows.split([len(batch) for batch in batches])


def _single_layer(inputs: Tensor, weight: Tensor, bias: Tensor, activation: str | None) -> Tensor:
    """One network's layer, as a plain product: autograd's `bmm` could have an inner size of 1."""
    return activated(inputs.flatten(0, -2) @ weight[0] + bias, activation)


def whole_query_batches(
    rows: NDArray[np.int64], query: Tensor | None, n_batches: int, rng: np.random.Generator
) -> Iterator[NDArray[np.int64]]:
    """Split shuffled rows into batches of about one size, never splitting a query."""
    if query is None or len(rows) == 0:
        return iter(np.array_split(rng.permutation(rows), n_batches))
    _, unit, sizes = np.unique(
        query.numpy(force=True)[rows], return_inverse=True, return_counts=True
    )
    place = rng.permutation(len(sizes))
    starts = np.r_[0, sizes[np.argsort(place)].cumsum()]
    cuts = starts[np.searchsorted(starts, np.arange(1, n_batches) * len(rows) / n_batches)]
    return iter(np.split(rows[np.argsort(place[unit], kind="stable")], cuts))
