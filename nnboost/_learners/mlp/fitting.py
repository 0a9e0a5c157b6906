"""The one loop that fits networks to targets."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from nnboost._learners.backend import Backend
from nnboost._learners.base import WeightedTargets
from nnboost._learners.mlp.descent import Descent
from nnboost._utils.arrays import take_rows
from nnboost._utils.deadline import NO_DEADLINE, Deadline

WARM_UP_SHARE = 0.1
#: Input values gathered at once: few enough for a CPU's cache, many enough to keep a GPU busy.
_BLOCK_VALUES = {"cpu": 1 << 21, "cuda": 1 << 27, "mps": 1 << 25}
_N_MASK_OFFSETS = 1 << 16


@dataclass(frozen=True)
class BatchPlan:
    """The steps of one fit."""

    n_steps: int
    #: Rows in a step on this rank.
    batch_size: int
    rate: float
    #: This rank's share of all rows.
    share: float = 1.0
    #: Ranks average their weights every so many steps. At 1 they add up their gradients instead.
    interval: int = 1
    deadline: Deadline = NO_DEADLINE
    #: The share of the hidden units that a step drops.
    hidden_dropout: float = 0.0
    #: Is told after each step which share of the fit is done, and returns whether to stop.
    after_step: Callable[[float], bool] | None = None

    def rates(self) -> Iterator[float]:
        """Up from zero and down to zero, in straight lines, by the deadline."""
        for done in self.deadline.progress(self.n_steps):
            yield self.rate * min(done / WARM_UP_SHARE, (1 - done) / (1 - WARM_UP_SHARE))
            if self.after_step and self.after_step(done):
                return


def fit(
    descent: Descent,
    targets: WeightedTargets,
    plan: BatchPlan,
    dropout: Sequence[float],
    backend: Backend,
    streams: Sequence[np.random.Generator],
) -> None:
    """Fit the networks together, each drawing its batches and dropout from its own stream.

    `dropout` is the share of each network's inputs that a step drops.
    """
    device, dtype = backend.device, backend.fitting_dtype
    n_steps, batch_shape = plan.n_steps, (len(streams), plan.batch_size, descent.n_inputs)
    order = _batches(targets.rows, plan, streams).to(targets.weight.device)
    masks = _Masks(dropout, batch_shape, n_steps, streams, device, dtype)
    hidden_dropout = [plan.hidden_dropout] * len(streams)
    hidden_masks = [
        _Masks(hidden_dropout, (*batch_shape[:2], width), n_steps, streams, device, dtype)
        for width in descent.network.widths[1:-1]
        if plan.hidden_dropout
    ]
    peers, is_joint = backend.peers, plan.interval == 1
    row_share = (plan.share if is_joint else 1) / plan.batch_size

    networks = torch.arange(len(streams), device=order.device)[:, None] * targets.weight.shape[1]
    block_steps = max(1, _BLOCK_VALUES[device.type] // int(np.prod(batch_shape)))
    is_averaged = True
    for step, rate in enumerate(plan.rates()):
        if (i := step % block_steps) == 0:
            rows = order[step : step + block_steps].long()
            inputs = targets.inputs(rows).to(device, dtype)
            weight, weighted_target = (
                take_rows(table.flatten(0, 1), rows + networks).to(device) * row_share
                for table in (targets.weight, targets.weighted_target)
            )
        slope = partial(_slope, weight[i], weighted_target[i])
        if targets.true_slope:
            slope = partial(targets.true_slope, rows[i], row_share)
        kept = [each.at(step) for each in hidden_masks]
        descent.differentiate(masks.apply(step, inputs[i]), slope, kept)
        descent.update(rate, peers if is_joint else None)
        if not is_joint and (is_averaged := (n_steps - 1 - step) % plan.interval == 0):
            descent.average(peers, plan.share)
    if not is_averaged:  # The deadline has cut the fit short.
        descent.average(peers, plan.share)


def _batches(
    seen: Sequence[NDArray[np.int64]], plan: BatchPlan, streams: Sequence[np.random.Generator]
) -> Tensor:
    """Row numbers (steps, networks, batch), in 32 bits, since a long fit has many."""
    order = np.empty((plan.n_steps, len(streams), plan.batch_size), np.int32)
    needed = plan.n_steps * plan.batch_size
    for i, (rows, rng) in enumerate(zip(seen, streams, strict=True)):
        # A rank's few rows may all be held out. They weigh nothing.
        own = rows.astype(np.int32) if len(rows) else np.zeros(1, np.int32)
        epochs = np.tile(own, (-(-needed // len(own)), 1))
        rng.permuted(epochs, axis=1, out=epochs)
        order[:, i] = epochs.ravel()[:needed].reshape(plan.n_steps, plan.batch_size)
    return torch.from_numpy(order)


class _Masks:
    """Dropout masks, as windows at random places in one long draw."""

    def __init__(
        self,
        dropout: Sequence[float],
        shape: tuple[int, int, int],
        n_steps: int,
        streams: Sequence[np.random.Generator],
        device: torch.device,
        dtype: torch.dtype,
    ) -> None:
        self._shape, self._draw = shape, None
        if not any(dropout):
            return
        self._length = shape[1] * shape[2]
        size = self._length + _N_MASK_OFFSETS
        noise = np.stack([rng.integers(256, size=size, dtype=np.uint8) for rng in streams])
        dropped = torch.tensor([min(round(p * 256), 255) for p in dropout], dtype=torch.uint8)
        kept = torch.from_numpy(noise).to(device) >= dropped.to(device)[:, None]
        self._draw = kept.to(dtype) * (256 / (256 - dropped.float()))[:, None].to(device, dtype)
        self._offsets = streams[0].integers(_N_MASK_OFFSETS, size=n_steps).tolist()

    def apply(self, step: int, inputs: Tensor) -> Tensor:
        return inputs if self._draw is None else inputs.mul_(self.at(step))

    def at(self, step: int) -> Tensor:
        assert self._draw is not None
        return self._draw.narrow(1, self._offsets[step], self._length).view(self._shape)


def _slope(weight: Tensor, weighted_target: Tensor, outputs: Tensor) -> Tensor:
    return (outputs * weight).sub_(weighted_target)
