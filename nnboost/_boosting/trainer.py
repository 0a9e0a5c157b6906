"""Growing a model one round at a time. The methods share all of this, and differ in their round."""

from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
import torch
from numpy.typing import NDArray

from nnboost._boosting import identity
from nnboost._boosting.capacity import require_room
from nnboost._boosting.config import USUAL_WIDTH, RoundConfig
from nnboost._boosting.holdouts import Holdouts
from nnboost._boosting.level import gradient_size, level
from nnboost._boosting.newton import Derivatives
from nnboost._boosting.prepared import PreparedRows, ranks_are_alike
from nnboost._boosting.rows import TrainingRows
from nnboost._boosting.score_cache import MemberCache, ScoreCache
from nnboost._data.columns import Columns
from nnboost._encoding.encoder import Encoder
from nnboost._encoding.features import read_all
from nnboost._encoding.fitting import fit_encoder
from nnboost._encoding.target import EncodingTarget
from nnboost._learners.backend import Backend
from nnboost._learners.inputs import EncodedRows
from nnboost._model.ensemble import Ensemble, Member
from nnboost._objectives.base import Objective
from nnboost._params import Params, details
from nnboost._utils import logs
from nnboost.errors import NNBoostError


class Trainer(ABC):
    """Holds what makes the next round cheap. All that decides its result is in `model`."""

    config_kind: ClassVar[type[RoundConfig]] = RoundConfig
    cache_kind: ClassVar[type[MemberCache]]

    def __init__(
        self, rows: TrainingRows, objective: Objective, backend: Backend, model: Ensemble | None
    ) -> None:
        #: The model so far. To go back to an earlier one of this trainer, assign it.
        self.model = model or Ensemble(objective.starting_score().numpy())
        self._rows, self._backend = rows, backend
        self._fingerprint, self._hashes = identity.of_rows(rows, backend.peers, self.model.encoder)
        self._n_rows = sum(backend.peers.gather(int((rows.targets.weight > 0).sum())))
        self._plan: tuple[Params, Params, RoundConfig, str] | None = None
        self._prepared: PreparedRows | None = None
        self._prepared_for: tuple[object, ...] = ()
        self._caches: list[Any] = []

    def boost(self, params: Params, objective: Objective) -> bool:
        """Add one round. Return whether the learning has ended, so that it changed nothing."""
        params, config, course = self._plan_for(params)
        model = self.model
        if course != model.course:
            model = replace(model, course=course, course_start=model.n_rounds)
        has_ended = bool(model.members) and not self._learning(model, config)
        if not has_ended:
            model, rows, shared = self._prepare(model, params, config, objective)
            model = self._round(model, rows, shared, params, config, objective)
        self.model = replace(model, n_rounds=model.n_rounds + 1)
        return has_ended

    def watch(self, columns: Columns) -> ScoreCache:
        return ScoreCache(columns, self.cache_kind, self._backend)

    def holdout_scores(self) -> tuple[torch.Tensor, torch.Tensor] | None:
        """The rows that some members did not fit, and those members' mixed scores for them."""
        if self._prepared is None or not self._prepared.holdouts.exist:
            return None
        is_held = torch.from_numpy(self._prepared.holdouts.is_held)
        rows = is_held.any(0).nonzero()[:, 0]
        shares = is_held[:, rows, None].double() / is_held[:, rows, None].sum(0)
        model = self.model
        scores = self._prepared.base.cpu()[rows] + torch.from_numpy(model.mixture.shift)
        for team, weight in enumerate(model.mixture.weights.tolist()):
            for member, share in zip(model.team(team), shares, strict=True):
                own = self._caches[member].scores(model.members[member])
                scores += weight * share * own.cpu()[rows]
        return rows, scores

    @abstractmethod
    def _new_member(self, encoder: Encoder, derivatives: Derivatives, params: Params) -> Member:
        """A member before its first round. `derivatives` are those at the starting score."""

    @abstractmethod
    def _round(
        self,
        model: Ensemble,
        rows: PreparedRows,
        shared: Derivatives | None,
        params: Params,
        config: Any,
        objective: Objective,
    ) -> Ensemble:
        """The model after one more round. A new model's members share their derivatives."""

    @abstractmethod
    def _check(self, params: Params, config: Any) -> None:
        """Refuse, or warn of, what this method cannot do."""

    def _learning(self, model: Ensemble, config: Any) -> list[int]:
        """The members that have not yet run out of rounds or of patience."""
        if model.n_rounds - model.course_start >= config.max_rounds:
            return []
        changes = (max(model.course_start, each.last_change) for each in model.members)
        return [i for i, last in enumerate(changes) if model.n_rounds - last < config.patience]

    def _plan_for(self, given: Params) -> tuple[Params, RoundConfig, str]:
        if self._plan is None or self._plan[0] is not given:
            params, model = _without_other_methods(given), self.model
            config = self.config_kind.of(
                params, self._n_rows, model.n_outputs, self._rows.offset_is_fitted
            )
            if model.encoder:
                _refuse_changes(model.encoder, params)
            self._check(params, config)
            self._require_room(config, 0)
            self._plan = given, params, config, identity.course(self._fingerprint, params)
        return self._plan[1:]

    def _require_room(self, config: RoundConfig, width: int) -> int:
        """Return the bytes that each row takes. A width of 0 is one that is not yet known."""
        n_outputs = self.model.n_outputs
        widths, each = (
            (USUAL_WIDTH, *config.hidden_widths, n_outputs),
            config.bytes_per_row(width, n_outputs),
        )
        sizes = (len(config.members), config.batch_size, self._rows.columns.n_rows * each)
        require_room(widths, *sizes, self._backend, config.n_steps)
        return each

    def _prepare(
        self, model: Ensemble, params: Params, config: RoundConfig, objective: Objective
    ) -> tuple[Ensemble, PreparedRows, Derivatives | None]:
        """Encode the rows if that is still to do. A new model gets its encoder and members."""
        if self._prepared and self._prepared_for == (model.encoder, params.holdout, params.seed):
            return model, self._prepared, None
        self._prepared, self._caches = None, []  # so that two sets of tables are never held
        rows, encoder, peers = self._rows, model.encoder, self._backend.peers
        team_size = model.team_size or config.team_size
        holdouts = Holdouts.draw(
            rows, team_size, config.fewest_rows, params, objective, peers, self._hashes
        )
        if encoder is None and params.boost_from_average and not config.limit:
            model = replace(model, start=self._levelled(model, objective))
        base = self._base(model)
        first, shared, target = Derivatives.at(base, rows.targets, objective), None, None
        if encoder is None or encoder.fingerprint == self._fingerprint:
            known = (first.gradient.numpy(), rows.targets.weight.numpy(), holdouts.is_held)
            target = EncodingTarget.of(*known, peers, holdouts.groups)
        if encoder is not None:
            features = read_all(encoder.blocks, rows.columns, target, peers)[1]
        else:
            assert target is not None
            encoder, features = fit_encoder(
                rows.columns,
                target,
                [member.style for member in config.members],
                directions=params.monotone_constraints,
                interactions=params.interaction_constraints,
                looks_ahead=holdouts.looks_ahead,
                fingerprint=self._fingerprint,
                seed=params.seed,
                peers=peers,
            )
            if not any(expansion.gain.any() for expansion in encoder.expansions):
                logs.warn("No column varies in a useful way, so the model will be a constant")
            members = (self._new_member(encoder, first, params),) * encoder.n_members
            mixtures, shared = config.first_mixtures(model.n_outputs), first
            model = replace(model, encoder=encoder, members=members, mixtures=mixtures)

        extra = self._require_room(config, encoder.width)
        inputs = EncodedRows(encoder, team_size, features, self._backend, extra)
        device, size = inputs.score_device, gradient_size(first, peers)
        self._caches = [self.cache_kind(inputs, i, model) for i in range(encoder.n_members)]
        on_device = rows.targets.to(device), base.to(device), size.to(device)
        are_alike = ranks_are_alike(features, first.gradient, peers)
        self._prepared = PreparedRows(inputs, *on_device, holdouts, are_alike)
        self._prepared_for = (encoder, params.holdout, params.seed)
        return model, self._prepared, shared and shared.to(device)

    def _base(self, model: Ensemble) -> torch.Tensor:
        base = torch.from_numpy(model.start).expand(self._rows.columns.n_rows, -1)
        return base if self._rows.offset is None else base + self._rows.offset

    def _levelled(self, model: Ensemble, objective: Objective) -> NDArray[np.float64]:
        """The best starting score. A custom objective does not know it, nor any with an offset."""
        rows, peers = self._rows, self._backend.peers
        has_offset = any(peers.gather(rows.offset is not None))
        if rows.offset_is_fitted or not (has_offset or objective.needs_all_rows):
            return model.start
        return model.start + level(self._base(model), rows.targets, objective, peers).numpy()


def _without_other_methods(params: Params) -> Params:
    """Shared code reads some parameters of other methods, which are to have no effect."""
    defaults = {
        name: field.default
        for name, field in Params.model_fields.items()
        if params.boosting not in (details(name)["methods"] or [params.boosting])
    }
    return params.model_copy(update=defaults)


def _refuse_changes(encoder: Encoder, params: Params) -> None:
    """Raise if the parameters contradict what a model's first round settled."""
    settled = {
        "monotone_constraints": encoder.directions,
        "interaction_constraints": encoder.interactions,
    }
    for name, value in settled.items():
        if getattr(params, name) != value:
            raise NNBoostError(
                f"{name} cannot change once a model has rounds: its networks were trained under "
                f"{list(value) or 'none'}"
            )
    if params.num_members not in (None, encoder.n_members):
        raise NNBoostError(
            f"num_members cannot change once a model has rounds: it has {encoder.n_members}"
        )
    if params.encoding == "plain" and not encoder.is_plain:
        raise NNBoostError("encoding cannot change once a model has rounds: it has the full one")
