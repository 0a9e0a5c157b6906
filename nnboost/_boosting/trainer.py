"""Growing a model one round at a time. The methods share all of this, and differ in `_round`."""

from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
import torch

from nnboost._boosting import schedule
from nnboost._boosting.capacity import require_room
from nnboost._boosting.chain_cache import ChainCache
from nnboost._boosting.config_hash import config_hash
from nnboost._boosting.holdouts import Holdouts
from nnboost._boosting.intercept import best_intercept
from nnboost._boosting.line_search import LineSearchResult
from nnboost._boosting.newton import Derivatives
from nnboost._boosting.offsets import fit_offsets
from nnboost._boosting.pace import Pace
from nnboost._boosting.round import PreparedRows, Round
from nnboost._boosting.rows import TrainingRows, ranks_are_alike
from nnboost._boosting.schedule import Outcome
from nnboost._boosting.score_cache import MemberCache, ScoreCache
from nnboost._boosting.settings import Settings, bytes_per_stacked_unit, resolve
from nnboost._data.columns import Columns
from nnboost._encoding.encoder import Encoder
from nnboost._encoding.features import read_all
from nnboost._encoding.fitting import fit_encoder
from nnboost._encoding.target import EncodingTarget
from nnboost._learners.backend import Backend
from nnboost._learners.inputs import EncodedRows
from nnboost._model.chain import Chain
from nnboost._model.correction import Correction, total
from nnboost._model.ensemble import Ensemble, Member
from nnboost._model.mixture import Mixture
from nnboost._model.offsets import Slopes
from nnboost._model.progress import Progress
from nnboost._objectives.base import Objective, Targets
from nnboost._params import Params, details
from nnboost._utils import logs
from nnboost.errors import NNBoostError


class Trainer(ABC):
    """Boosts several members side by side, each of which holds out one fold of the rows.

        model         = start + shift + Σ weight · learner group + corrections
        learner group = the mean of its members
        member        = a chain of steps, or in ResFGB a tower of layers
        step          = one weak model, times a factor

    The first round fits the encoder. Then, in every round:

    1. The schedule says who is still learning.
    2. Each such member takes the gradient g and curvature h at its own scores, and a learner fits
       a weak model to the Newton step −g/h, plus any share of the score that it is to relearn.
    3. A line search on held-out rows takes a fraction of that step, or none.
    4. gbnn refits the groups' weights and the shift.
    5. The schedule takes in what the line searches found.

    When the members have stopped, or the run ends before that, gbnn fits lookup tables to what
    they leave.

    A trainer holds only caches. All that decides the next round is in `model`.
    """

    cache_kind: ClassVar[type[MemberCache]] = ChainCache
    #: Whether steps are chosen and scheduled for each learner group, or else for each member.
    schedules_groups: ClassVar[bool] = False

    def __init__(
        self, rows: TrainingRows, objective: Objective, backend: Backend, model: Ensemble | None
    ) -> None:
        #: The model so far. To go back to an earlier one of this trainer, assign it.
        self.model = model or Ensemble(objective.starting_score().numpy())
        self._rows, self._backend = rows, backend
        self._n_rows = sum(backend.peers.gather(int((rows.targets.weight > 0).sum())))
        self._resolved: tuple[Params, Params, Settings, str] | None = None
        self._prepared: PreparedRows | None = None
        self._prepared_for: tuple[object, ...] = ()
        self._caches: list[Any] = []
        self._own_scores: ScoreCache | None = None

    def boost(self, params: Params, objective: Objective, pace: Pace | None = None) -> bool:
        """Add one round. Return whether the learning has ended, so that it changed nothing."""
        params, settings, config = self.check(params)
        model, number, pace = self.model, self.model.n_rounds + 1, pace or Pace()
        if config != model.config_hash:
            model = replace(model, config_hash=config, config_start=model.n_rounds)
        progress, age = self._progress(model, settings), number - model.config_start
        active = [] if pace.is_over else schedule.active(progress, age - 1, settings.rules)
        if active:
            model, rows, first = self._prepare(model, params, settings, objective)
            this_round = Round(
                number, rows, objective, params, settings, progress, active, first, pace
            )
            pace.begin_round(
                n_fits=len(active) if self.schedules_groups else 1,
                has_tables=settings.max_tables > 0 and rows.holdouts.exist,
            )
            if settings.max_step or any(each.gain.any() for each in rows.inputs.encoder.expansions):
                model, outcome = self._round(model, this_round)
                if age == 1 and not any(each.last_change for each in model.members):
                    logs.warn(
                        "The first round learned nothing, so the model is a constant. The label "
                        "may be constant, the penalties too strong, or optimizer_rate far off"
                    )
            else:
                model, outcome = self._constant_round(model, this_round)
            pace.end_round()
            if not pace.is_over:  # A shortened round that failed must not end a later run too.
                progress = schedule.next_state(progress, outcome, age, settings.rules)
            has_stopped = not schedule.active(progress, age, settings.rules)
            is_last = has_stopped or pace.is_final or pace.is_over
            model = self._corrected(model, this_round, is_last and not pace.deadline.has_passed())
            if self._rows.intercept_targets is not None and not settings.max_step:
                model = self._with_true_mean(model, self._rows.intercept_targets, this_round)
            model = replace(model, progress=(*model.progress, replace(progress, added=number)))
        self.model = replace(model, n_rounds=number)
        return not active

    def has_ended(self, params: Params) -> bool:
        """Whether a round with these parameters would change nothing."""
        model = self.model
        if not model.progress or self.check(params)[2] != model.config_hash:
            return False
        settings, age = self.check(params)[1], model.n_rounds - model.config_start
        return not schedule.active(self._progress(model, settings), age, settings.rules)

    def check(self, given: Params) -> tuple[Params, Settings, str]:
        """Raise if the next round cannot have these parameters, and otherwise resolve them."""
        if self._resolved is None or self._resolved[0] is not given:
            params, model, rows = _without_other_methods(given), self.model, self._rows
            settings = resolve(params, self._n_rows, model.n_outputs, rows.offset_is_fitted)
            if model.encoder:
                _refuse_changes(model.encoder, model.offsets, params)
            is_other = model.holdout and params.holdout not in (model.holdout, "none")
            if is_other and "holdout" in params.model_fields_set:
                logs.warn(f"holdout has no effect: the model's first round drew {model.holdout!r}")
            self._check(params, settings)
            self._require_room(settings, 0)
            self._resolved = given, params, settings, config_hash(rows.fingerprint, params)
        return self._resolved[1:]

    def watch(self, columns: Columns) -> ScoreCache:
        return ScoreCache(columns, self.cache_kind, self._backend)

    def prepare(self, params: Params, objective: Objective) -> None:
        """Encode the rows of a resumed model, if it had nothing left to learn."""
        if self._prepared is None and self.model.encoder is not None:
            self._prepare(self.model, *self.check(params)[:2], objective)

    def holdout_scores(self) -> tuple[torch.Tensor, torch.Tensor] | None:
        """The rows that some members did not fit, and those members' mixed scores for them."""
        if self._prepared is None or not self._prepared.holdouts.exist:
            return None
        is_held = torch.from_numpy(self._prepared.holdouts.is_held)
        rows = is_held.any(0).nonzero()[:, 0]
        shares = is_held[:, rows, None].double() / is_held[:, rows, None].sum(0)
        model = self.model
        scores = self._prepared.base.cpu()[rows] + torch.from_numpy(model.mixture.shift)
        for index, weight in enumerate(model.mixture.weights.tolist()):
            for member, share in zip(model.group(index), shares, strict=True):
                own = self._caches[member].scores(model.members[member])
                scores += weight * share * own.cpu()[rows]
        return rows, scores

    @abstractmethod
    def _round(self, model: Ensemble, this_round: Round) -> tuple[Ensemble, Outcome]:
        """The model with the round's steps, and what the schedule needs to know of them."""

    def _corrected(self, model: Ensemble, this_round: Round, is_last: bool) -> Ensemble:
        """The model with anything that is fitted to what its members leave."""
        return model

    def _new_member(self, encoder: Encoder, derivatives: Derivatives, params: Params) -> Member:
        """A member before its first round. `derivatives` are those at the starting score."""
        return Chain()

    def _check(self, params: Params, settings: Settings) -> None:
        """Refuse, or warn of, what this method cannot do."""
        if settings.max_step and params.relearn_fraction:
            logs.warn("relearn_fraction has no effect beside max_delta_step")

    def _bytes_per_row(self, settings: Settings, width: int) -> int:
        """Each member's scores, targets and hidden layers, and one member's derivatives."""
        hidden = settings.stacked_width * bytes_per_stacked_unit(settings.n_members)
        return (16 * settings.n_members + 32) * self.model.n_outputs + hidden

    def _progress(self, model: Ensemble, settings: Settings) -> Progress:
        if model.progress:
            latest = model.progress[-1]
            return latest if latest.added > model.config_start else schedule.restarted(latest)
        if not self.schedules_groups:
            return schedule.first_state(*[len(model.members) or settings.n_members] * 2)
        if model.members:
            return schedule.first_state(*[len(model.mixture.weights)] * 2)
        return schedule.first_state(settings.n_initial_groups, len(settings.groups))

    def _constant_round(self, model: Ensemble, this_round: Round) -> tuple[Ensemble, Outcome]:
        """With no input, the best constant is all that there is to learn."""
        objective, rows, shift = this_round.objective, this_round.rows, np.zeros(model.n_outputs)
        is_best = objective.params.boost_from_average and self._rows.offset is None
        if not (is_best and np.array_equal(model.start, objective.starting_score())):
            best = best_intercept(rows.base, rows.targets, objective, this_round.peers)
            shift = this_round.peers.first(best.numpy(force=True))
        mixture = replace(model.mixture, shift=shift, added=this_round.number)
        outcome = Outcome(dict.fromkeys(this_round.active, LineSearchResult(0.0)), False)
        return replace(model, mixtures=(*model.mixtures, mixture)), outcome

    def _with_true_mean(self, model: Ensemble, targets: Targets, this_round: Round) -> Ensemble:
        """Shift the scores until the gradients balance, with the outliers at their full weight."""
        self._own_scores = self._own_scores or self.watch(self._rows.columns)
        scores, offset, peers = self._own_scores.scores(model), self._rows.offset, this_round.peers
        scores = scores if offset is None else scores + offset
        best = best_intercept(scores, targets, this_round.objective, peers)
        # Such a shift suits new rows, so only the outliers move it.
        if model.mixture.corrections or this_round.objective.needs_calibration:
            best -= best_intercept(scores, self._rows.targets, this_round.objective, peers)
        shift, number = model.mixture.shift + peers.first(best.numpy()), this_round.number
        earlier = (each for each in model.mixtures if each.added < number)
        return replace(
            model, mixtures=(*earlier, replace(model.mixture, shift=shift, added=number))
        )

    def _require_room(self, settings: Settings, width: int) -> int:
        """Return the bytes that each row takes. A width of 0 is one that is not yet known."""
        each = self._bytes_per_row(settings, width)
        require_room(
            settings, self.model.n_outputs, self._rows.columns.n_rows * each, self._backend
        )
        return each

    def _prepare(
        self, model: Ensemble, params: Params, settings: Settings, objective: Objective
    ) -> tuple[Ensemble, PreparedRows, Derivatives | None]:
        """Encode the rows if that is still to do. A new model gets its encoder and members."""
        # With other holdouts, members would be validated on rows that they have already fitted.
        if not model.holdout and params.holdout != "none":
            model = replace(model, holdout=params.holdout, holdout_seed=params.seed)
        kind = "none" if params.holdout == "none" else model.holdout
        if self._prepared and self._prepared_for == (model.encoder, kind, model.holdout_seed):
            return model, self._prepared, None
        self._prepared, self._caches = None, []  # so that two sets of tables are never held
        rows, encoder, peers = self._rows, model.encoder, self._backend.peers
        group_size, is_new = model.group_size or settings.group_size, encoder is None
        drawn = params.model_copy(update={"holdout": kind, "seed": model.holdout_seed})
        fewest_rows = settings.min_holdout_rows
        holdouts = Holdouts.draw(rows, group_size, fewest_rows, drawn, objective, peers)
        if is_new and params.boost_from_average and not settings.max_step:
            model = self._with_best_start(model, objective)
        base = self._base(model)
        first = Derivatives.at(base, rows.targets, objective)
        known = (first.gradient.numpy(), rows.targets.weight.numpy(), holdouts.is_held)
        target = EncodingTarget.of(*known, peers, holdouts.groups)
        if encoder is not None:
            features = read_all(encoder.blocks, rows.columns, target, peers)[1]
        else:
            encoder, features = fit_encoder(
                rows.columns,
                target,
                settings.styles,
                directions=params.monotone_constraints,
                interactions=params.interaction_constraints,
                fingerprint=rows.fingerprint,
                seed=params.seed,
                peers=peers,
            )
            if not any(expansion.gain.any() for expansion in encoder.expansions):
                logs.warn("No column varies in a useful way, so the model will be a constant")
            members = (self._new_member(encoder, first, params),) * encoder.n_members
            mixture = Mixture.even(settings.n_initial_groups, len(settings.groups), model.n_outputs)
            model = replace(model, encoder=encoder, members=members, mixtures=(mixture,))
            if offsets := fit_offsets(rows, base, encoder, features, params, objective, peers):
                model = replace(model, offsets=offsets)
                base = self._base(model)
                first = Derivatives.at(base, rows.targets, objective)

        extra = self._require_room(settings, encoder.width)
        inputs = EncodedRows(encoder, group_size, features, self._backend, extra)
        device, size = inputs.score_device, peers.total(first.gradient.abs().sum(0))
        self._caches = [self.cache_kind(inputs, i, model) for i in range(encoder.n_members)]
        on_device = rows.targets.to(device), base.to(device), size.to(device)
        are_alike = ranks_are_alike(features, first.gradient, peers)
        self._prepared = PreparedRows(inputs, *on_device, holdouts, are_alike)
        self._prepared_for = (encoder, kind, model.holdout_seed)
        return model, self._prepared, first.to(device) if is_new else None

    def _base(self, model: Ensemble) -> torch.Tensor:
        base = torch.from_numpy(model.start).expand(self._rows.columns.n_rows, -1)
        if model.offsets:
            base = base + torch.from_numpy(total(model.offsets, self._rows.columns))
        return base if self._rows.offset is None else base + self._rows.offset

    def _with_best_start(self, model: Ensemble, objective: Objective) -> Ensemble:
        """A custom objective does not know its best constant, nor does any with an offset."""
        rows, peers = self._rows, self._backend.peers
        has_offset = any(peers.gather(rows.offset is not None))
        if rows.offset_is_fitted or not (has_offset or objective.needs_all_rows):
            return model
        shift = best_intercept(self._base(model), rows.targets, objective, peers)
        return replace(model, start=model.start + shift.numpy())


def _without_other_methods(params: Params) -> Params:
    """Shared code reads some parameters of other methods, which are to have no effect."""
    defaults = {
        name: field.default
        for name, field in Params.model_fields.items()
        if params.boosting not in (details(name)["methods"] or [params.boosting])
    }
    return params.model_copy(update=defaults)


def _refuse_changes(encoder: Encoder, offsets: tuple[Correction, ...], params: Params) -> None:
    """Raise if the parameters contradict what a model's first round settled."""
    if params.num_members not in (None, encoder.n_members):
        raise NNBoostError(
            f"num_members cannot change once a model has rounds: it has {encoder.n_members}"
        )
    if params.encoding == "plain" and not encoder.is_plain:
        raise NNBoostError("encoding cannot change once a model has rounds: it has the full one")
    if params.linear_tree and not any(isinstance(each, Slopes) for each in offsets):
        logs.warn("linear_tree has no effect: the model's first round gave no column a slope")
