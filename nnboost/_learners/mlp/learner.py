"""The learner of all three methods: small perceptrons, each warm-started from the one before."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray

from nnboost._learners.base import FitTask, Learner
from nnboost._learners.mlp.architectures import Architecture, NetworkShape, stacked, unstacked
from nnboost._learners.mlp.constraints import UNITS_PER_GROUP, weight_bounds
from nnboost._learners.mlp.descent import Descent, OptimizerSettings
from nnboost._learners.mlp.fitting import BatchPlan, fit
from nnboost._model.network import Network
from nnboost._model.weak_model import WeakModel
from nnboost._params import Params
from nnboost._utils.arrays import widened
from nnboost._utils.streams import random_stream

#: Defaults are written for the first count of rows. From the second on, layers are twice as wide.
USUAL_ROWS, LARGE_TABLE_ROWS = 16_000, 120_000
#: Muon reaches full strength at this step multiplier. Any sooner, it would fit noise.
_FULL_MUON_MULTIPLIER = 2.8
#: Whitening saves a sixth of the steps. It hastens fine detail, which on fewer rows is noise.
_FEWEST_WHITENED_ROWS = 6_000
#: Factors on the steps, the weight decay and the dropout, where `underfit` is 0 and where it is 1.
_STEPS, _DECAY, _DROPOUT = (0.35, 1.35), (2.0, 0.35), (1.2, 0.75)
#: A restart multiplies the first layer by this, which makes the network far from linear.
_RESTART_GAIN = 6
#: Ranks whose rows are alike average their weights after this many steps.
_LOCAL_STEPS = 16


@dataclass(frozen=True)
class NetworkLearner(Learner):
    """Fits one network for each member, by `n_steps` steps on minibatches of weighted squares."""

    architecture: Architecture
    hidden_widths: tuple[int, ...]
    batch_size: int
    rate: float
    weight_decay: float
    #: `configured` raises `n_steps` until it makes this many passes over the rows.
    epochs: float
    n_steps: int
    #: Members take these in turn: the share of inputs dropped, and an L1 penalty on their scales.
    dropout: tuple[float, ...] = (0.0,)
    sparsity: tuple[float, ...] = (0.0,)
    uses_muon: bool = True
    #: As in `OptimizerSettings`.
    damping: float | None = None
    #: Below each of these counts of rows, batches are half as large.
    halving_rows: tuple[int, ...] = (6_000, 1_500, 300)

    def configured(self, params: Params, n_rows: int) -> Self:
        # Larger tables get larger batches, and fewer passes in a round.
        growth = max(n_rows / USUAL_ROWS, 1)
        batch_size = self.batch_size * min(round(growth**0.4), 4)
        batch_size //= 2 ** sum(n_rows < each for each in self.halving_rows)
        batch_size = min(params.batch_size or batch_size, n_rows)
        n_steps = max(
            self.n_steps, round(self.epochs * growth**-0.25 * 7 / 8 * n_rows / batch_size)
        )
        if params.epochs_per_round is not None:
            n_steps = math.ceil(params.epochs_per_round * n_rows / batch_size)
        narrowness = self.hidden_widths[0] / _hidden_size(self.hidden_widths, params, n_rows)
        return replace(
            self,
            hidden_widths=configured_widths(self.hidden_widths, params, n_rows),
            batch_size=batch_size,
            n_steps=n_steps,
            # A step moves every weight by about the rate, so a unit with more inputs moves further.
            rate=params.optimizer_rate or self.rate * min(narrowness, 1),
            weight_decay=self.weight_decay if params.weight_decay is None else params.weight_decay,
            dropout=self.dropout if params.input_dropout is None else (params.input_dropout,),
            damping=self.damping if n_rows >= _FEWEST_WHITENED_ROWS else None,
            sparsity=(0.0,) if params.encoding == "plain" else self.sparsity,
        )

    def can_continue(self, model: WeakModel) -> bool:
        if not isinstance(model, Network):
            return False
        own = self.architecture.n_heads, self.hidden_widths
        return (len(model.scale), model.widths[1:-1]) == own

    def fit(self, task: FitTask) -> list[WeakModel]:
        own, backend, peers = self._advised(task), task.backend, task.backend.peers
        starts = {member: self._start(task, member) for member in task.previous}
        start = stacked(list(starts.values()), backend.device)
        dropout, sparsity = (
            [values[member % task.group_size % len(values)] for member in starts]
            for values in (own.dropout, own.sparsity)
        )
        penalty = start.scale.new_tensor(sparsity)[:, None, None]
        muon = min(task.step_multiplier / _FULL_MUON_MULTIPLIER, 1) * self.uses_muon
        # A batch shows the inputs' covariance only if it has more rows than there are inputs.
        damping = self.damping if task.n_inputs <= self.batch_size else None
        optimizer = self.architecture.optimizer(own.weight_decay, penalty)
        optimizer = replace(optimizer, muon=muon, damping=damping)
        descent = Descent(start, constrained(optimizer, task, starts), backend.fitting_dtype)

        plan = BatchPlan(own.n_steps, self.batch_size, self.rate)
        plan = rank_plan(plan, task, self.architecture.n_heads)
        streams = [task.stream("batches", member, peers.rank) for member in starts]
        fit(descent, task.targets, plan, dropout, backend, streams)
        return peers.first([*unstacked(descent.network, len(starts))])

    def _advised(self, task: FitTask) -> Self:
        """Longer and less regularised where the schedule says so. What a user set stays."""

        def factor(ends: tuple[float, float], given: float | None) -> float:
            if given is not None or task.underfit is None:
                return 1.0
            return ends[0] ** (1 - task.underfit) * ends[1] ** task.underfit

        params, steps = task.params, task.step_multiplier * factor(_STEPS, None)
        return replace(
            self,
            n_steps=self.n_steps if params.epochs_per_round else round(self.n_steps * steps),
            weight_decay=self.weight_decay * factor(_DECAY, params.weight_decay),
            dropout=tuple(each * factor(_DROPOUT, params.input_dropout) for each in self.dropout),
        )

    def _start(self, task: FitTask, member: int) -> Network:
        encoder, previous = task.encoder, task.previous[member]
        widths = (task.n_inputs, *self.hidden_widths, task.targets.weight.shape[2])
        if (
            task.params.warm_start
            and not task.restarts
            and isinstance(previous, Network)
            and self.can_continue(previous)
            and previous.widths == widths
        ):
            return previous
        inputs = (encoder.is_piece(member), encoder.input_directions(member) != 0)
        shape = NetworkShape(
            widths,
            "relu" if encoder.directions else "silu",
            widened(encoder.variables(member) + 1, task.n_inputs) - 1,
            *(widened(each, task.n_inputs) for each in inputs),
        )
        network = self.architecture.new(shape, task.stream("weights", member))
        first, *later = network.weights
        first = first * _drawn_inputs(task, member) * (_RESTART_GAIN if task.restarts else 1)
        return replace(network, weights=(first, *later))


def _hidden_size(usual: tuple[int, ...], params: Params, n_rows: int) -> int:
    return params.hidden_size or usual[0] * (1 + (n_rows >= LARGE_TABLE_ROWS))


def configured_widths(usual: tuple[int, ...], params: Params, n_rows: int) -> tuple[int, ...]:
    """A preset's hidden layers, for these parameters and so many rows."""
    fewest = UNITS_PER_GROUP * len(params.interaction_constraints)
    return (max(_hidden_size(usual, params, n_rows), fewest),) * (params.num_layers or len(usual))


def rank_plan(plan: BatchPlan, task: FitTask, n_heads: int = 1) -> BatchPlan:
    """The plan for the ranks' devices, with the deadline and this rank's share of each batch."""
    n_rows, peers, params = task.targets.weight.shape[1], task.backend.peers, task.params
    # Ranks may differ in their devices, but must take the same steps.
    counts, devices = zip(*peers.gather((n_rows, task.backend.device.type)), strict=True)
    share = n_rows / sum(counts)
    is_open = not (params.batch_size or params.epochs_per_round or params.optimizer_rate)
    is_large = sum(counts) >= LARGE_TABLE_ROWS
    if set(devices) == {"cuda"} and params.boosting == "gbnn" and is_large and is_open:
        # Half the launches for twice the arithmetic. The log loss on covtype fell by 11%.
        n_steps = math.ceil(plan.n_steps / 2)
        plan = replace(plan, n_steps=n_steps, batch_size=4 * plan.batch_size, rate=2 * plan.rate)
    return replace(
        plan,
        batch_size=math.ceil(plan.batch_size * share / n_heads) * n_heads,
        share=share,
        interval=_LOCAL_STEPS if peers.size > 1 and task.ranks_are_alike else 1,
        deadline=task.deadline,
    )


def constrained(
    optimizer: OptimizerSettings, task: FitTask, starts: dict[int, Network]
) -> OptimizerSettings:
    """The settings with `feature_fraction`, and with the bounds that the constraints need."""
    encoder, device = task.encoder, task.backend.device
    if task.params.feature_fraction < 1:
        learns = np.stack([_drawn_inputs(task, member) for member in starts])
        optimizer = replace(optimizer, learns=torch.from_numpy(learns).to(device))
    if not (encoder.directions or encoder.interactions):
        return optimizer
    bounds = [
        weight_bounds(
            start,
            _origins(task, member),
            widened(encoder.input_directions(member), task.n_inputs),
            encoder.interactions,
        )
        for member, start in starts.items()
    ]
    low, high = (stacked(each, device) for each in zip(*bounds, strict=True))
    return replace(optimizer, bounds=(low, high))


def _origins(task: FitTask, member: int) -> NDArray[np.int64]:
    """The column behind each input, or −1."""
    return widened(task.encoder.origins(member) + 1, task.n_inputs) - 1


def _drawn_inputs(task: FitTask, member: int) -> NDArray[np.float32]:
    """Shape (inputs, 1): 0 where `feature_fraction` leaves an input's column out of this round."""
    columns, position = np.unique(_origins(task, member), return_inverse=True)
    is_drawn, count = columns < 0, int((columns >= 0).sum())
    rng = random_stream(task.params.seed, "columns", task.round_number - 1, member)
    n_drawn = max(1, round(count * task.params.feature_fraction))
    is_drawn[~is_drawn] = rng.permutation(count) < n_drawn
    return is_drawn[position].astype(np.float32)[:, None]
