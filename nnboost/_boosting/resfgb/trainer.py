"""Growing the ResFGB model, one round at a time."""

from dataclasses import replace

import torch

from nnboost._boosting import identity
from nnboost._boosting.base import Model, TrainingRows
from nnboost._boosting.capacity import require_room
from nnboost._boosting.newton import Derivatives
from nnboost._boosting.preparation import (
    USUAL_WIDTH,
    prepare,
    refuse_changes,
    without_other_methods,
)
from nnboost._boosting.resfgb.model import ResFGBModel
from nnboost._boosting.resfgb.plan import Plan
from nnboost._boosting.resfgb.representation import ResFGBWatcher, represent
from nnboost._boosting.resfgb.round import Ground, Round
from nnboost._boosting.resfgb.tower import Head, Tower
from nnboost._boosting.resfgb.units import Units
from nnboost._data.columns import Columns
from nnboost._encoding import EncodedRows
from nnboost._learners.backend import Backend
from nnboost._objectives.base import Objective
from nnboost._params import Params
from nnboost._utils import logs
from nnboost.errors import NNBoostError


class ResFGBTrainer:
    def __init__(
        self,
        rows: TrainingRows,
        objective: Objective,
        backend: Backend,
        model: ResFGBModel | None = None,
    ) -> None:
        self._rows, self._backend = rows, backend
        self.model = model or ResFGBModel(objective.starting_score())
        self._fingerprint = identity.fingerprint(rows, backend.peers)
        self._n_rows = sum(backend.peers.gather(int((rows.targets.weight > 0).sum())))
        self._ground: Ground | None = None
        self._ground_params: tuple[object, ...] = ()
        self._plan: tuple[Params, Params, Plan, str] | None = None

    def boost(self, params: Params, objective: Objective) -> bool:
        params, plan, course = self._plan_for(params)
        model = self.model
        if course != model.course:
            model = replace(model, course=course, course_start=model.n_rounds)
        if model.towers and not _learning_members(model, plan):
            self.model = replace(model, n_rounds=model.n_rounds + 1)
            return True

        model, ground, first_position = self._prepare(model, params, plan, objective)
        members = _learning_members(model, plan)
        towers = Round(model, ground, params, plan, objective).run(members, first_position)
        if model.n_rounds == model.course_start and not any(tower.layers for tower in towers):
            logs.warn(
                "The first round added no layer, so the model is at most linear. The label may "
                "be constant, the penalties too strong, or a rate too high"
            )
        self.model = replace(model, towers=towers, n_rounds=model.n_rounds + 1)
        return False

    def rewind(self, model: Model) -> None:
        assert isinstance(model, ResFGBModel)
        self.model = model

    def watch(self, columns: Columns) -> ResFGBWatcher:
        return ResFGBWatcher(columns, self._backend)

    def _plan_for(self, given: Params) -> tuple[Params, Plan, str]:
        if self._plan is None or self._plan[0] is not given:
            params = without_other_methods(given)
            plan = Plan.of(params, self._n_rows, self.model.n_outputs, self._rows.offset_is_fitted)
            self._refuse_what_cannot_be(params, plan)
            # A schedule of rates must not hand out the first share again and again.
            steady = {"learning_rate": 1.0} if params.sample_splits else {}
            course = identity.course(self._fingerprint, params.model_copy(update=steady))
            self._plan = given, params, plan, course
        return self._plan[1:]

    def _refuse_what_cannot_be(self, params: Params, plan: Plan) -> None:
        model, query = self.model, self._rows.targets.query
        refuse_changes(model.encoder, params)
        if model.units and model.units.is_paper != (params.formulation == "paper"):
            raise NNBoostError("formulation cannot change once a model has rounds")
        n_units = self._rows.columns.n_rows if query is None else len(query.unique_consecutive())
        if params.sample_splits > (most := max(self._backend.peers.gather(n_units))):
            raise NNBoostError(
                f"sample_splits={params.sample_splits} is more than the {most} "
                f"{'rows' if query is None else 'queries'} that there are to share out"
            )
        width = model.towers[0].width if model.towers else None
        self._require_room(plan, width)

    def _require_room(self, plan: Plan, width: int | None) -> None:
        """Before there is an encoder, the rows are refused only if no width would fit."""
        recipe, n_outputs = plan.recipe, self.model.n_outputs
        widths = (width or USUAL_WIDTH, *recipe.hidden_widths, n_outputs)
        table_bytes = self._rows.columns.n_rows * plan.bytes_per_row(width or 0, n_outputs)
        n_members, backend = len(recipe.members), self._backend
        require_room(widths, n_members, recipe.batch_size, table_bytes, backend, recipe.n_steps)

    def _prepare(
        self, model: ResFGBModel, params: Params, plan: Plan, objective: Objective
    ) -> tuple[ResFGBModel, Ground, Derivatives | None]:
        """Encode the rows if that is still to do. A new model also gets its first derivatives."""
        ground, ground_params = self._ground, (params.holdout, params.seed)
        if ground and ground.rows.encoder is model.encoder and ground_params == self._ground_params:
            return model, ground, None
        self._ground = ground = None  # so that two sets of representations are never held
        rows, backend = self._rows, self._backend
        styles = [member.style for member in plan.recipe.members]
        ready = prepare(
            rows,
            self._fingerprint,
            model.start,
            model.encoder,
            styles,
            params,
            objective,
            backend.peers,
        )
        encoder, position = ready.encoder, ready.position
        if position is not None:
            units = Units.of_paper(model.n_outputs)
            if params.formulation != "paper":
                units = Units.at(position, rows.targets.weight, backend.peers)
            head = Head(units.resting_weight(encoder.width), torch.zeros_like(model.start), added=0)
            towers = (Tower((), (head,)),) * encoder.n_members
            model = replace(model, encoder=encoder, units=units, towers=towers)

        width = model.towers[0].width
        self._require_room(plan, width)
        extra = plan.bytes_per_row(width, model.n_outputs)
        encoded = EncodedRows(encoder, ready.readings, backend, extra)
        device = encoded.score_device
        ground = Ground(
            encoded,
            represent(encoded, width, backend),
            rows.targets.to(device),
            ready.base.to(device),
            ready.holdouts,
            backend,
        )
        self._ground, self._ground_params = ground, ground_params
        return model, ground, position and position.to(device)


def _learning_members(model: ResFGBModel, plan: Plan) -> list[int]:
    if model.n_rounds - model.course_start >= plan.max_rounds:
        return []
    return [
        member
        for member, tower in enumerate(model.towers)
        if model.n_rounds - max(model.course_start, tower.last_change) < plan.recipe.patience
    ]
