"""One round: fit a network for each member, add it as a layer, and refit the head."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from nnboost._boosting import sampling
from nnboost._boosting.holdouts import Holdouts
from nnboost._boosting.newton import DAMPING, Derivatives
from nnboost._boosting.resfgb.member import Aim, Member
from nnboost._boosting.resfgb.model import ResFGBModel
from nnboost._boosting.resfgb.plan import Plan
from nnboost._boosting.resfgb.representation import Representation
from nnboost._boosting.resfgb.sample import Sample
from nnboost._boosting.resfgb.tower import Tower
from nnboost._boosting.teacher import LearnerFitter
from nnboost._encoding import EncodedRows
from nnboost._learners.backend import Backend
from nnboost._learners.fitting import take
from nnboost._learners.network import Network
from nnboost._objectives.base import Objective, Targets
from nnboost._params import Params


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


class Round:
    def __init__(
        self, model: ResFGBModel, ground: Ground, params: Params, plan: Plan, objective: Objective
    ) -> None:
        self._model, self._ground, self._plan, self._objective = model, ground, plan, objective
        widths = (model.towers[0].width, *plan.recipe.hidden_widths, model.n_outputs)
        self._teacher = LearnerFitter(
            ground.rows, widths, model.n_rounds + 1, params, plan.recipe, ground.backend
        )

    def run(self, indices: list[int], first_position: Derivatives | None) -> tuple[Tower, ...]:
        """Return every tower after this round. A new model's members share `first_position`."""
        members = {index: self._begin(index, first_position) for index in indices}
        aims = [member.aim() for member in members.values()]
        fitted, towers = self._fit(members, aims), list(self._model.towers)
        for i, index in enumerate(indices):
            member, aim = members.pop(index), aims.pop(0)  # so that their tables can be freed
            is_sound = member.add_layer(self._ground.backend.peers.first(fitted.pick(i)), aim)
            if is_sound and self._model.n_rounds < self._plan.head_rounds:
                member.refit_head(member.seen)
            towers[index] = member.tower
        return tuple(towers)

    def _begin(self, index: int, origin: Derivatives | None) -> Member:
        ground, model, peers = self._ground, self._model, self._ground.backend.peers
        tower, features = model.towers[index], ground.representations[index]
        features.follow(tower.layers)
        if origin is None:
            scores = features.scores(tower.head).add_(ground.base)
            origin = Derivatives.at(scores, ground.targets, self._objective)
        if not self._objective.has_loss:  # where h vanishes, the quadratic model has no bottom
            weight = ground.targets.weight[:, None]
            mean = peers.total(origin.curvature.sum(0)) / peers.total(weight.sum())
            origin = replace(origin, curvature=origin.curvature + DAMPING * weight * mean)

        def sample(is_in: NDArray[np.bool_]) -> Sample:
            return Sample.of(is_in, origin, ground.targets, self._objective, peers)

        is_held, params = ground.holdouts.is_held[index], self._teacher.params
        is_seen = ~is_held & sampling.bag(ground.targets, params, model.n_rounds, index, peers.rank)
        if params.sample_splits:
            shares = sampling.shares(ground.targets, params, index, peers.rank)
            is_seen &= shares == model.n_rounds - model.course_start
        seen, held = sample(is_seen), sample(is_held) if ground.holdouts.exist else None
        assert model.units is not None
        member = Member(
            tower, features, origin.scores, seen, held, model.units, self._plan, self._teacher
        )
        if not tower.head.added:
            member.refit_head(sample(~is_held))
        return member

    def _fit(self, members: dict[int, Member], aims: list[Aim]) -> Network:
        rows, seen = self._ground.rows, []
        shape = (2, len(members), rows.n_rows, self._model.n_outputs)
        weight, pull = torch.zeros(shape, dtype=torch.float32, device=rows.home)
        for i, (member, aim) in enumerate(zip(members.values(), aims, strict=True)):
            target, places = aim.target, member.seen.rows.to(rows.home)
            weight[i, places], pull[i, places] = target.weight.to(weight), target.pull.to(pull)
            seen.append(member.seen.rows[member.seen.targets.weight > 0].numpy(force=True))
        previous = {
            index: member.tower.layers[-1].network if member.tower.layers else None
            for index, member in members.items()
        }
        inputs = partial(self._inputs, [member.features.table for member in members.values()])
        return self._teacher.fit(previous, inputs, weight, pull, seen)

    def _inputs(self, tables: list[Tensor], rows: Tensor) -> Tensor:
        shape, dtype = (*rows.shape, tables[0].shape[1]), self._ground.backend.fitting_dtype
        inputs = tables[0].new_empty(shape, dtype=dtype)
        for i, table in enumerate(tables):
            inputs[:, i] = take(table, rows[:, i])
        return inputs
