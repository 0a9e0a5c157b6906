"""The one loop that fits networks to targets."""

import math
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
from nnboost._utils.arrays import chunks, take_rows
from nnboost._utils.deadline import NO_DEADLINE, Deadline

WARM_UP_SHARE = 0.1
#: The input values of the batches that are drawn at once, and of those that are gathered at once:
#: few enough for a CPU's cache, many enough to keep a GPU busy.
_BLOCK_VALUES = {"cpu": (1 << 23, 1 << 18), "cuda": (1 << 27,) * 2, "mps": (1 << 25,) * 2}
_N_MASK_OFFSETS, _N_STRIDES = 1 << 16, 1 << 9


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
    order = _Order(targets.rows, streams, targets.weight.device)
    masks = _Masks(dropout, batch_shape, n_steps, streams, device, dtype)
    hidden_dropout = [plan.hidden_dropout] * len(streams)
    hidden_masks = [
        _Masks(hidden_dropout, (*batch_shape[:2], width), n_steps, streams, device, dtype)
        for width in descent.network.widths[1:-1]
        if plan.hidden_dropout
    ]
    peers, is_joint = backend.peers, plan.interval == 1
    row_share = (plan.share if is_joint else 1) / plan.batch_size

    output_slopes = torch.empty(
        *batch_shape[:2], targets.weight.shape[2], dtype=dtype, device=device
    )
    batches, is_averaged = _batches(order, targets, batch_shape, n_steps, row_share, backend), True
    for step, rate in enumerate(plan.rates()):
        rows, inputs, weight, offset = next(batches)
        if step == 0:
            descent.whiten(inputs, peers)
        slope = partial(torch.addcmul, offset, weight, out=output_slopes)
        if targets.true_slope:
            slope = partial(targets.true_slope, rows, row_share)
        kept = [each.at(step) for each in hidden_masks]
        descent.differentiate(masks.apply(step, inputs), slope, kept)
        descent.update(rate, peers if is_joint else None)
        if not is_joint and (is_averaged := (n_steps - 1 - step) % plan.interval == 0):
            descent.average(peers, plan.share)
    if not is_averaged:  # The deadline has cut the fit short.
        descent.average(peers, plan.share)


def _batches(
    order: "_Order",
    targets: WeightedTargets,
    shape: tuple[int, int, int],
    n_steps: int,
    row_share: float,
    backend: Backend,
) -> Iterator[tuple[Tensor, ...]]:
    """Each step's rows and inputs, and the factor and offset that take outputs to their slopes."""
    device, dtype, (n_networks, n_rows, _) = backend.device, backend.fitting_dtype, shape
    firsts = torch.arange(n_networks, device=targets.weight.device) * targets.weight.shape[1]
    n_drawn, n_gathered = (max(n // math.prod(shape), 1) for n in _BLOCK_VALUES[device.type])
    for steps in chunks(n_steps, n_drawn):
        rows = order.batches(steps.start, steps.stop - steps.start, n_rows)
        weights, offsets = (
            take_rows(table.flatten(0, 1), rows + firsts[:, None]).to(device) * (sign * row_share)
            for table, sign in ((targets.weight, 1), (targets.weighted_target, -1))
        )
        parts = (each.split(n_gathered) for each in (rows, weights, offsets))
        for some, *others in zip(*parts, strict=True):
            inputs = targets.inputs(some).to(device, dtype)
            yield from zip(some, inputs, *others, strict=True)


class _Order:
    """Each network's rows are shuffled once, and every epoch visits them with another stride.

    So a batch takes only whole-number arithmetic, which gives the same rows on any device.
    """

    def __init__(
        self,
        seen: Sequence[NDArray[np.int64]],
        streams: Sequence[np.random.Generator],
        device: torch.device,
    ) -> None:
        # A rank's few rows may all be held out. They weigh nothing.
        own = [rng.permutation(r if len(r) else 1) for r, rng in zip(seen, streams, strict=True)]
        sizes = np.array([[len(each)] for each in own])
        strides = streams[0].integers(1, 1 << 24, size=_N_STRIDES)
        strides = np.append(strides[(np.gcd(strides, sizes) == 1).all(0)], 1)
        arrays = (
            np.concatenate(own, dtype=np.int32),
            sizes,
            sizes.cumsum()[:, None] - sizes,
            strides,
        )
        self._rows, self._sizes, self._starts, self._strides = (
            torch.from_numpy(each).to(device) for each in arrays
        )

    def batches(self, first_step: int, n_steps: int, size: int) -> Tensor:
        """Row numbers (steps, networks, size)."""
        count = torch.arange(
            first_step * size, (first_step + n_steps) * size, device=self._rows.device
        ).view(-1, 1, size)
        strides = self._strides[(count // self._sizes).remainder_(len(self._strides))]
        return self._rows[strides.mul_(count).remainder_(self._sizes).add_(self._starts)].long()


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
