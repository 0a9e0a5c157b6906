"""One round: fit a network for each member, add it as a layer, and refit the head."""

import math
from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from nnboost import logs
from nnboost.backend import Backend, random_stream
from nnboost.features.encoding import EncodedRows
from nnboost.methods import sampling
from nnboost.methods.additive import recipe as recipes
from nnboost.methods.holdouts import Holdouts
from nnboost.methods.newton import DAMPING, Position, write_lesson
from nnboost.methods.resfgb import embedding
from nnboost.methods.resfgb.head import Penalty, fit_head
from nnboost.methods.resfgb.model import ResFGBModel
from nnboost.methods.resfgb.plan import Plan
from nnboost.methods.resfgb.representation import Representation
from nnboost.methods.resfgb.sample import Sample
from nnboost.methods.resfgb.tower import Layer, Tower
from nnboost.networks.descent import Limits
from nnboost.networks.fitting import Lesson, Schedule, fit, take
from nnboost.networks.network import Network
from nnboost.objectives.base import Objective, Targets
from nnboost.params import Params

#: The shares of a full step between which a member chooses, besides none.
STEP_SHARES = (0.25, 0.5, 1.0)
#: Targets have a mean square of 1. A fit that is worse than zero by this much has diverged.
_DIVERGED_ERROR = 100.0


@dataclass(frozen=True, eq=False)
class Ground:
    """The training rows as the trainer keeps them."""

    rows: EncodedRows
    representations: list[Representation]
    targets: Targets
    #: The starting score and the offset: (rows, outputs), to which a head's scores are added.
    base: Tensor
    holdouts: Holdouts
    backend: Backend


@dataclass(frozen=True, eq=False)
class _Target:
    """Least squares on unit · pull / weight, as `write_lesson` leaves it."""

    weight: Tensor
    pull: Tensor
    unit: Tensor


@dataclass(eq=False)
class _Member:
    """One member as the round goes on."""

    index: int
    tower: Tower
    features: Representation
    #: Of all rows.
    scores: Tensor
    seen: Sample
    held: Sample | None


class Round:
    def __init__(
        self, model: ResFGBModel, ground: Ground, params: Params, plan: Plan, objective: Objective
    ) -> None:
        assert model.units is not None
        self._model, self._units, self._ground = model, model.units, ground
        self._params = params.model_copy(update={"second_order": True})
        self._plan, self._recipe, self._objective = plan, plan.recipe, objective
        self._peers, self._encoder = ground.backend.peers, ground.rows.encoder
        self._number = model.n_rounds + 1
        self._widths = (model.towers[0].width, *plan.recipe.hidden_widths, model.n_outputs)

    def run(self, indices: list[int], first_position: Position | None) -> tuple[Tower, ...]:
        """Return every tower after this round. A new model's members share `first_position`."""
        members = [self._begin(index, first_position) for index in indices]
        gradients, newtons, targets = zip(*map(self._targets, members), strict=True)
        fitted = self._fit(members, targets)
        towers = list(self._model.towers)
        for i, member in enumerate(members):
            is_sound = self._add_layer(member, fitted.pick(i), gradients[i], newtons[i], targets[i])
            if is_sound and self._number <= self._plan.head_rounds:
                self._refit_head(member, member.seen)
            towers[member.index] = member.tower
        return tuple(towers)

    def _begin(self, index: int, origin: Position | None) -> _Member:
        ground, tower = self._ground, self._model.towers[index]
        features = ground.representations[index]
        features.follow(tower.layers)
        if origin is None:
            scores = features.scores(tower.head).add_(ground.base)
            origin = Position.at(scores, ground.targets, self._objective)
        if not self._objective.has_loss:  # where h vanishes, the quadratic model has no bottom
            row_weight = ground.targets.weight
            mean = self._peers.total(origin.curvature.sum(0)) / self._peers.total(row_weight.sum())
            origin = replace(
                origin, curvature=origin.curvature + DAMPING * row_weight[:, None] * mean
            )

        def sample(is_in: NDArray[np.bool_]) -> Sample:
            return Sample.of(is_in, origin, ground.targets, self._objective, self._peers)

        is_held = ground.holdouts.is_held[index]
        bag = sampling.bag(ground.targets, self._params, self._number - 1, index, self._peers.rank)
        seen = sample(bag & ~is_held & self._share(index))
        held = sample(is_held) if ground.holdouts.exist else None
        member = _Member(index, tower, features, origin.scores, seen, held)
        if tower.head.added == 0:
            self._refit_head(member, sample(~is_held))
        return member

    def _share(self, index: int) -> NDArray[np.bool_]:
        """Algorithm 2: the rows, in whole queries, that are this round's and no other's."""
        targets, n_splits = self._ground.targets, self._params.sample_splits
        unit = np.arange(len(targets.weight))
        if not n_splits:
            return np.ones(len(unit), bool)
        if targets.query is not None:
            unit = torch.unique_consecutive(targets.query, return_inverse=True)[1].numpy(force=True)
        rng = random_stream(self._params.seed, "shares", index, self._peers.rank)
        shares = rng.permutation(int(unit[-1]) + 1) % n_splits
        return np.asarray(shares[unit] == self._model.n_rounds - self._model.course_start)

    def _targets(self, member: _Member) -> tuple[Tensor, _Target, _Target]:
        """For the seen rows: the gradient, the Newton step, and what the network is to learn."""
        seen = member.seen
        position = seen.at(member.scores[seen.rows])
        newton = target = self._target(position, seen)
        if self._units.is_paper:
            directions = embedding.gradient_directions(member.tower.head.weight, position.gradient)
            weight = seen.targets.weight[:, None].expand_as(directions)
            target = self._target(Position(position.scores, -directions * weight, weight), seen)
        return position.gradient, newton, target

    def _target(self, position: Position, seen: Sample) -> _Target:
        row_weight, home = seen.targets.weight, self._ground.rows.home
        weight, pull = torch.empty((2, *position.scores.shape), dtype=torch.float32, device=home)
        relearned = (0.0, position.scores)
        unit = write_lesson(
            position, relearned, row_weight, row_weight > 0, self._params, self._peers, weight, pull
        )
        return _Target(weight, pull, unit)

    def _fit(self, members: list[_Member], targets: tuple[_Target, ...]) -> Network:
        recipe, peers, backend = self._recipe, self._peers, self._ground.backend
        rows = self._ground.rows
        shape = (2, len(members), rows.n_rows, self._model.n_outputs)
        weight, pull = torch.zeros(shape, dtype=torch.float32, device=rows.home)
        for i, (member, target) in enumerate(zip(members, targets, strict=True)):
            places = member.seen.rows.to(rows.home)
            weight[i, places], pull[i, places] = target.weight, target.pull

        def inputs(batches: Tensor) -> Tensor:
            result = rows_of.new_empty(
                (*batches.shape, self._widths[0]), dtype=backend.fitting_dtype
            )
            for i, member in enumerate(members):
                result[:, i] = take(member.features.table, batches[:, i])
            return result

        rows_of = weight
        indices = [member.index for member in members]
        settings = [recipe.members[index % len(recipe.members)] for index in indices]
        networks = Network.stack([self._starting_network(m) for m in members]).on(backend.device)
        learns = None
        if self._params.feature_fraction < 1:
            learns = torch.stack([self._open_inputs(index) for index in indices])[:, :, None]
            learns = learns.to(backend.device)
        sparsity = networks.scale.new_tensor([each.sparsity for each in settings])[:, None, None]
        share = rows.n_rows / sum(peers.gather(rows.n_rows))
        batch_size = math.ceil(recipe.batch_size * share)
        schedule = Schedule(
            recipe.n_steps, batch_size, recipe.rate, recipe.weight_decay, share / batch_size
        )
        seen = [m.seen.rows[m.seen.targets.weight > 0].numpy(force=True) for m in members]
        lesson = Lesson(inputs, weight, pull, seen, [each.dropout for each in settings])
        streams = [self._stream("batches", index, peers.rank) for index in indices]
        return fit(networks, lesson, schedule, Limits(sparsity, learns), backend, streams)

    def _starting_network(self, member: _Member) -> Network:
        layers = member.tower.layers
        if self._params.warm_start and layers and layers[-1].network.widths == self._widths:
            return layers[-1].network
        network = Network.random(self._widths, "silu", self._stream("weights", member.index))
        network.weights[0].mul_(recipes.INIT_GAIN)
        if self._params.feature_fraction < 1:
            network.weights[0].mul_(self._open_inputs(member.index)[:, None])
        return network

    def _open_inputs(self, member: int) -> Tensor:
        origins = self._encoder.origins(member)
        is_open = sampling.open_inputs(origins, self._params, self._number - 1, member)
        return torch.nn.functional.pad(is_open, (0, self._widths[0] - len(is_open)), value=1)

    def _add_layer(
        self, member: _Member, network: Network, gradient: Tensor, newton: _Target, target: _Target
    ) -> bool:
        """Add the network as a layer if some step helps. Return False if it diverged."""
        seen, weight, unit = member.seen, member.tower.head.weight, target.unit
        if not unit.any():
            return True
        padded = member.features.embed(network)
        outputs = padded[: len(member.scores)].to(member.scores.device).double()
        if not (network.is_finite() and self._is_near(outputs[seen.rows], target)):
            logs.warn(
                "A network diverged, and its round was discarded. "
                f"Try an optimizer_rate below {self._recipe.rate:g}"
            )
            return False

        embedded = outputs[seen.rows] * unit
        if self._units.is_paper:
            matrix = embedding.paper_matrix(weight, gradient, embedded, seen)
        else:
            matrix = embedding.whitened_matrix(weight, gradient, embedded, seen, self._units)
        matrix = -(matrix * unit.cpu()).T
        move = outputs @ (matrix @ weight).to(outputs.device)
        in_units = (move[seen.rows] / newton.unit).nan_to_num(0, 0, 0)
        if self._params.step_rule == "search":
            curvature, slope = self._fit_of(in_units, newton)
            eta = self._recipe.shrinkage * slope / curvature if curvature > 0 else 0.0
        else:
            eta = self._params.learning_rate
            if not self._is_near(in_units * eta, newton):
                logs.warn(
                    "A layer diverged, and its round was discarded. "
                    f"Try a learning_rate below {eta:g}, or step_rule='search'"
                )
                return False

        judge = member.held or (seen if self._params.step_rule == "search" else None)
        if judge is not None and eta > 0:
            # A member's first layer always counts, so that no model stays linear by chance.
            shares = (0.0, *STEP_SHARES) if member.tower.layers else STEP_SHARES
            eta *= judge.best_share(member.scores, eta * move, shares)
        if eta > 0:
            layer = Layer(network, self._peers.gather((eta * matrix).float())[0], self._number)
            member.features.add(layer, padded)
            member.tower = replace(member.tower, layers=(*member.tower.layers, layer))
            member.scores = member.scores + eta * move
        return True

    def _fit_of(self, steps: Tensor, target: _Target) -> tuple[float, float]:
        """Σ weight · step² and Σ pull · step, over all ranks."""
        weight, pull = target.weight.to(steps.device), target.pull.to(steps.device)
        sums = torch.stack([(steps.square() * weight).sum(), (steps * pull).sum()])
        curvature, slope = self._peers.total(sums).tolist()
        return curvature, slope

    def _is_near(self, steps: Tensor, target: _Target) -> bool:
        curvature, slope = self._fit_of(steps, target)
        total_weight = float(self._peers.total(target.weight.sum()))
        return curvature - 2 * slope <= _DIVERGED_ERROR * total_weight

    def _refit_head(self, member: _Member, sample: Sample) -> None:
        old, units = member.tower.head, self._units
        strength = self._plan.head_l2 * units.curvature
        strength = strength + 31 * self._params.lambda_l2 / sample.total_weight
        penalty = Penalty(strength, units.resting_weight(self._encoder.width))
        best, move = fit_head(
            old, member.features.table, member.scores, sample, penalty, self._number
        )
        share, is_first = self._plan.head_share, old.added == 0
        if member.held is not None:
            shares = STEP_SHARES if is_first else (0.0, *STEP_SHARES)
            share *= member.held.best_share(member.scores, share * move, shares)
        if share and not (best.weight.equal(old.weight) and best.bias.equal(old.bias)):
            # Only a round's last head is ever needed again.
            kept = tuple(h for h in member.tower.heads if h.added < self._number)
            member.tower = replace(member.tower, heads=(*kept, old.towards(best, share)))
            member.scores = member.scores + share * move

    def _stream(self, purpose: str, *where: int) -> np.random.Generator:
        return random_stream(self._params.seed, purpose, self._number, *where)
