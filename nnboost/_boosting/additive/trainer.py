"""Growing the additive model, one round at a time."""

from dataclasses import replace

from nnboost._boosting import identity
from nnboost._boosting.additive.ground import Ground
from nnboost._boosting.additive.model import AdditiveModel
from nnboost._boosting.additive.pacing import learning_members, paced
from nnboost._boosting.additive.round import Round
from nnboost._boosting.additive.watcher import AdditiveWatcher, Tracer
from nnboost._boosting.base import Model, TrainingRows
from nnboost._boosting.capacity import require_room
from nnboost._boosting.newton import Derivatives
from nnboost._boosting.preparation import (
    USUAL_WIDTH,
    prepare,
    refuse_changes,
    without_other_methods,
)
from nnboost._boosting.recipe import RoundConfig
from nnboost._data.columns import Columns
from nnboost._encoding import EncodedRows
from nnboost._learners.backend import Backend
from nnboost._objectives.base import Objective
from nnboost._params import Params
from nnboost._utils import logs


class AdditiveTrainer:
    def __init__(
        self,
        rows: TrainingRows,
        objective: Objective,
        backend: Backend,
        model: AdditiveModel | None = None,
    ) -> None:
        self._rows, self._backend = rows, backend
        self.model = model or AdditiveModel(objective.starting_score())
        self._fingerprint = identity.fingerprint(rows, backend.peers)
        self._n_rows = sum(backend.peers.gather(int((rows.targets.weight > 0).sum())))
        self._ground: Ground | None = None
        self._ground_params: tuple[object, ...] = ()
        self._plan: tuple[Params, Params, RoundConfig, str] | None = None

    def boost(self, params: Params, objective: Objective) -> bool:
        params, recipe, course = self._plan_for(params)
        model = self.model
        if course != model.course:
            model = replace(model, course=course, course_start=model.n_rounds)
        if model.encoder is not None and not learning_members(model, recipe):
            self.model = replace(model, n_rounds=model.n_rounds + 1)
            return True

        model, ground, first_position = self._prepare(model, params, recipe, objective)
        members = learning_members(model, recipe)
        model = replace(model, n_open=0)
        if params.boosting == "grownet" and params.corrective_interval:
            model = replace(model, n_open=(params.corrective_window or model.n_rounds + 2) - 1)
        recipe = paced(recipe, model, params, ground.holdouts.exist)
        chains = Round(model, ground, params, recipe, objective).run(members, first_position)
        if not any(chains) and model.n_rounds == model.course_start:
            logs.warn(
                "The first round learned nothing, so the model is a constant. The label may be "
                "constant, the penalties too strong, or optimizer_rate far too high or low"
            )
        self.model = replace(model, chains=chains, n_rounds=model.n_rounds + 1)
        return False

    def rewind(self, model: Model) -> None:
        assert isinstance(model, AdditiveModel)
        self.model = model

    def watch(self, columns: Columns) -> AdditiveWatcher:
        return AdditiveWatcher(columns, self._backend)

    def _plan_for(self, given: Params) -> tuple[Params, RoundConfig, str]:
        if self._plan is None or self._plan[0] is not given:
            params = without_other_methods(given)
            recipe = RoundConfig.of(
                params, self._n_rows, self.model.n_outputs, self._rows.offset_is_fitted
            )
            self._refuse_what_cannot_be(params, recipe)
            if recipe.limit:
                _warn_of_clashes_with_a_limit(params)
            self._plan = given, params, recipe, identity.course(self._fingerprint, params)
        return self._plan[1:]

    def _refuse_what_cannot_be(self, params: Params, recipe: RoundConfig) -> None:
        refuse_changes(self.model.encoder, params)
        n_outputs = self.model.n_outputs
        widths = (USUAL_WIDTH, *recipe.hidden_widths, n_outputs)
        n_members = len(recipe.members)
        table_bytes = self._rows.columns.n_rows * recipe.bytes_per_row(n_outputs)
        require_room(
            widths, n_members, recipe.batch_size, table_bytes, self._backend, recipe.n_steps
        )

    def _prepare(
        self, model: AdditiveModel, params: Params, recipe: RoundConfig, objective: Objective
    ) -> tuple[AdditiveModel, Ground, Derivatives | None]:
        """Encode the rows if that is still to do. A new model also gets its first derivatives."""
        ground, ground_params = self._ground, (params.holdout, params.seed)
        if ground and ground.rows.encoder is model.encoder and ground_params == self._ground_params:
            return model, ground, None
        rows, backend, peers = self._rows, self._backend, self._backend.peers
        styles = [member.style for member in recipe.members]
        ready = prepare(
            rows, self._fingerprint, model.start, model.encoder, styles, params, objective, peers
        )
        encoder, readings, position = ready.encoder, ready.readings, ready.position
        if model.encoder is None:
            model = replace(model, encoder=encoder, chains=((),) * encoder.n_members)

        encoded = EncodedRows(encoder, readings, backend, recipe.bytes_per_row(model.n_outputs))
        device = encoded.score_device
        tracer = Tracer(encoded, model.n_outputs)
        ground = Ground(
            encoded, rows.targets.to(device), ready.base.to(device), ready.holdouts, tracer, backend
        )
        self._ground, self._ground_params = ground, ground_params
        return model, ground, position and position.to(device)


def _warn_of_clashes_with_a_limit(params: Params) -> None:
    if params.relearn_fraction:
        logs.warn("relearn_fraction has no effect beside max_delta_step")
    if (
        params.boosting == "grownet"
        and params.corrective_interval
        and params.corrective_window != 1
    ):
        logs.warn(
            "max_delta_step bounds each network, but a corrective step also moves earlier ones. "
            "To bound each round, set corrective_window=1"
        )
