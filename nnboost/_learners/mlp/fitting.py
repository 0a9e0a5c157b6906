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
    order = _Order(targets.rows, streams, home := targets.weight.device)
    masks = _Masks(dropout, batch_shape, n_steps, streams, device, dtype)
    hidden_dropout = [plan.hidden_dropout] * len(streams)
    hidden_masks = [
        _Masks(hidden_dropout, (*batch_shape[:2], width), n_steps, streams, device, dtype)
        for width in descent.network.widths[1:-1]
        if plan.hidden_dropout
    ]
    peers, is_joint = backend.peers, plan.interval == 1
    row_share = (plan.share if is_joint else 1) / plan.batch_size

    networks = torch.arange(len(streams), device=home)[:, None] * targets.weight.shape[1]
    block_steps = max(1, _BLOCK_VALUES[device.type] // int(np.prod(batch_shape)))
    output_slopes = torch.empty(
        *batch_shape[:2], targets.weight.shape[2], dtype=dtype, device=device
    )
    is_averaged = True
    for step, rate in enumerate(plan.rates()):
        if (i := step % block_steps) == 0:
            rows = order.batches(step, min(block_steps, n_steps - step), plan.batch_size)
            inputs = targets.inputs(rows).to(device, dtype)
            weight, offset = (
                take_rows(table.flatten(0, 1), rows + networks).to(device) * (sign * row_share)
                for table, sign in ((targets.weight, 1), (targets.weighted_target, -1))
            )
        slope = partial(torch.addcmul, offset[i], weight[i], out=output_slopes)
        if targets.true_slope:
            slope = partial(targets.true_slope, rows[i], row_share)
        kept = [each.at(step) for each in hidden_masks]
        descent.differentiate(masks.apply(step, inputs[i]), slope, kept)
        descent.update(rate, peers if is_joint else None)
        if not is_joint and (is_averaged := (n_steps - 1 - step) % plan.interval == 0):
            descent.average(peers, plan.share)
    if not is_averaged:  # The deadline has cut the fit short.
        descent.average(peers, plan.share)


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
