"""A model in training: its trainer, and the sets on which it is evaluated."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from nnboost._boosting.capacity import require_room_for_classes
from nnboost._boosting.config_hash import config_hash
from nnboost._boosting.gbnn import GBNNTrainer
from nnboost._boosting.grownet import GrowNetTrainer
from nnboost._boosting.newton import Derivatives
from nnboost._boosting.pace import Pace
from nnboost._boosting.resfgb.trainer import ResFGBTrainer
from nnboost._boosting.rows import TrainingRows
from nnboost._boosting.score_cache import ScoreCache
from nnboost._boosting.significance import significant_change
from nnboost._boosting.trainer import Trainer
from nnboost._compat import identities
from nnboost._data import row_hashes
from nnboost._data.schema import Schema
from nnboost._data.translation import is_same, shared_schema
from nnboost._learners.backend import Backend
from nnboost._metrics import make_metrics
from nnboost._model import score_bands
from nnboost._model.constraints import require_ordered
from nnboost._model.ensemble import Ensemble
from nnboost._model.file import saved_params
from nnboost._model.marginals import Marginals
from nnboost._model.predictor import Predictor
from nnboost._model.summary import Summary
from nnboost._model.weighted_sum import Term, WeightedSum
from nnboost._objectives import make_objective
from nnboost._params import Params, given, overridden, parse
from nnboost._params.objective import SURVIVAL, ObjectiveParams
from nnboost._training import continuation, file_roles, merging, outliers
from nnboost._training.evaluation import Evaluator
from nnboost._training.foreign_trees import import_trees
from nnboost._training.labelled_rows import LabelledRows, joined
from nnboost._training.survival import ByRound, fit_curves, inherited_curves
from nnboost._utils import logs
from nnboost._utils.deadline import Deadline
from nnboost._utils.peers import Peers
from nnboost.callback import EvalResult, Feval
from nnboost.dataset import Dataset, as_dataset
from nnboost.errors import NNBoostError
from nnboost_adapters.tree_models import TreeModel

_TRAINERS: dict[str, Callable[..., Trainer]] = {
    "gbnn": GBNNTrainer,
    "grownet": GrowNetTrainer,
    "resfgb": ResFGBTrainer,
}
#: What cannot change between the rounds of one booster.
_FIXED_PARAMS = (
    "boosting",
    "num_class",
    "encoding",
    "monotone_constraints",
    "interaction_constraints",
    "distributed",
    "device",
    "time_limit",
)


@dataclass
class EvalSet:
    """A data set, and what is kept to score it cheaply. All of that is made when first needed."""

    #: The user's own object, which may be LightGBM's or XGBoost's.
    given: Any
    rows: LabelledRows
    evaluator: Evaluator | None = None
    cache: ScoreCache | None = None
    #: The scores that no round changes: `init_score`, and the terms before the last.
    fixed: Tensor | None = None
    #: The last term's latest scores, and their sum with `fixed`.
    last: tuple[Tensor, Tensor] | None = None


class TrainingState:
    """A training run, which adds rounds to the last term of a weighted sum:

        scores (rows, outputs) = init_score + earlier terms + last term

    The earlier terms come from `init_model` or from earlier training sets, and are the trainer's
    fixed offset. An encoder knows only the rows that it was fitted to, so other rows get a term of
    their own, if they bring more than noise, and such terms are merged from time to time. Wrap any
    change in `all_or_nothing`.
    """

    #: The model so far. It is replaced, never changed.
    predictor: Predictor
    #: What the sum reads, and what its last term does.
    _schema: Schema
    _own_schema: Schema
    #: The earlier terms, the last one, its trainer and that trainer's rows.
    _base: WeightedSum
    _last_term: Term
    _trainer: Trainer
    _rows: TrainingRows

    def __init__(
        self,
        settings: Mapping[str, Any],
        train_set: Any,
        start: Predictor | TreeModel | None,
        peers: Peers,
    ) -> None:
        params = parse(settings)
        self.backend = Backend.named(params.device, params.num_threads, peers)
        self.valid_sets: tuple[EvalSet, ...] = ()
        with self._on_backend():
            earlier = start if isinstance(start, Predictor) else None
            #: The parameters as the user spelled them, and the constraints of `init_model`.
            self.settings = dict(settings)
            self._file_roles = file_roles.of_model(start)
            dataset = self._training_dataset(train_set, earlier.schema if earlier else None)
            self._schema, terms = self._choose_schema(dataset, start)
            self.settings = continuation.with_constraints(settings, terms, self._schema)
            self._earlier_params = earlier.params if earlier else None
            self.params = self._parsed(self.settings)
            self._check_params(dataset)
            if earlier:
                continuation.warn_of_other_link(earlier.link, self.params)
            self._set_train_set(train_set, self._read(dataset))
            self._has_init_model = bool(terms)
            self._curves = inherited_curves(earlier, self.params)
            self._make_objective()
            self._summary = Summary.of(self.train_set.rows.columns, peers)
            self._earlier = earlier and (earlier.schema, earlier.summary)
            self._start_trainer(terms)
        self._first_round = self.predictor.n_rounds
        if self.params.verbosity > 0 and peers.rank == 0 and (kinds := self._own_schema.describe()):
            logs.info(kinds)

    @contextmanager
    def all_or_nothing(self) -> Iterator[None]:
        """A block that leaves the training as it was if it raises."""
        parts = (self, self.train_set, *self.valid_sets)
        before, model = [dict(vars(part)) for part in parts], self._trainer.model
        try:
            yield
        except BaseException:
            for part, attributes in zip(parts, before, strict=True):
                vars(part).update(attributes)
            self._trainer.model = model
            raise

    def boost(self, pace: Pace | None = None) -> bool:
        """Add one round. Return whether the learning has ended."""
        if pace is None and self.params.time_limit:
            logs.warn("time_limit has no effect on update, only on train, cv and fit")
        with self.backend.peers.together(), nullcontext() if self._rests else self.backend.active():
            if self.train_set.rows.is_stale:
                self.replace_train_set(self.train_set.given)
            if self._needs_significance_test:
                has_ended = self._add_significant_change(pace := pace or Pace())
                if self._trainer.model.encoder and merging.can_merge(self._own_schema):
                    self._note_marginals()
                    self._merge_earlier_terms(pace.deadline)
            else:
                has_ended = self._trainer.boost(self.params, self._objective, pace)
            self._update_predictor()
            if self.params.objective_name in SURVIVAL and not (has_ended and self._curves):
                self._curves = self._curves | self.new_curves()
                self._update_predictor()
        return has_ended

    def roll_back(self) -> None:
        """Undo the last round, if it is one of this training's own."""
        if self.predictor.n_rounds > self._first_round:
            with self._on_backend():
                # A round on an earlier training set, or a batch's first, changed the earlier terms.
                if self._trainer.model.n_rounds <= bool(self._last_term.marginals):
                    self._start_trainer(self.predictor.model.cut(self.predictor.n_rounds - 1).terms)
                    return
                self._trainer.model = self._trainer.model.cut(self._trainer.model.n_rounds - 1)
                self._update_predictor()

    def resume_from(self, saved: Predictor) -> None:
        """Take over the model of a checkpoint that an identical training wrote."""
        with self._on_backend():
            terms = saved.model.terms
            if not is_same(saved.schema, self._schema):  # The saved reading of the columns stays.
                self._schema, terms = self._choose_schema(self.train_set.rows.dataset, saved)
                self._read_again(self.train_set, *self.valid_sets)
                self._summary = Summary.of(self.train_set.rows.columns, self.backend.peers)
            self._earlier_params, self._curves = saved.params, dict(saved.curves)
            if (params := self._parsed(self.settings)) != self.params:
                self.params = params
                self._make_objective()
            # A released checkpoint knows these same rows by other hashes.
            if identities.is_released(old := continuation.last_fingerprint(terms) or ""):
                rows = LabelledRows.read(self.train_set.rows.dataset, saved.schema)
                self._fingerprint = old
                self._hashes = identities.holdout_hashes(rows, old, self.backend.peers)
            self._start_trainer(terms)
        self.predictor = replace(self.predictor, earlier=saved.earlier)

    def replace_train_set(self, train_set: Any) -> None:
        """Go on with other rows."""
        with self._on_backend():
            dataset, peers = self._training_dataset(train_set, self._schema), self.backend.peers
            old = self._schema
            self._schema, self._own_schema, terms = continuation.extend_schemas(
                old, self._own_schema, self._terms, dataset, self.settings, peers
            )
            if self._schema is not old:
                self._read_again(*self.valid_sets)
            rows, fingerprint = self._read(dataset), self._fingerprint
            self._set_train_set(train_set, rows)
            if self._fingerprint != fingerprint:
                self._has_init_model, self._summary = bool(terms), Summary.of(rows.columns, peers)
                self._earlier = (old, self.predictor.summary) if terms else None
            self._make_objective()
            self._start_trainer(terms)

    def reset(self, changes: Mapping[str, Any]) -> None:
        """Change parameters, and refuse now what the next round or evaluation would."""
        settings = overridden(self.settings, changes)
        params, old = self._parsed(settings), self.params
        changed = {name for name, value in params if value != getattr(old, name)}
        for name in changed.intersection(_FIXED_PARAMS):
            raise NNBoostError(f"Cannot change {name} during training")
        self.settings, self.params = settings, params
        self.backend = replace(self.backend, n_threads=params.num_threads)
        with self._on_backend():
            if not changed.isdisjoint(ObjectiveParams.model_fields):
                in_use = [*self.valid_sets, *([self.train_set] if self.train_set.evaluator else [])]
                targets = self._targets
                self._make_objective()
                self._require_outputs(self._terms)
                # Before the first round, the starting score is not yet final.
                if self._last_term.model.n_rounds == 0 or self._targets is not targets:
                    self._start_trainer(self._terms)
                for eval_set in in_use:
                    self._prepare(eval_set)
            self._trainer.check(params)
        self._update_predictor()

    def add_valid(self, valid_set: Any) -> EvalSet:
        with self._on_backend():
            # A file is laid out as the training file is. The schema knows the categories.
            options = given(self.train_set.rows.dataset.get_params())
            options.pop("categorical_feature", None)
            dataset = as_dataset(valid_set)
            options |= given(dataset.get_params())
            file_roles.applied(dataset, options, self._file_roles)._construct(self._schema)
            eval_set = EvalSet(valid_set, self._read(dataset))
            self._prepare(eval_set)  # so that bad labels are refused before the first round
        self.valid_sets += (eval_set,)
        return eval_set

    def evaluate(self, eval_set: EvalSet, name: str, feval: Feval) -> list[EvalResult]:
        with self.backend.peers.together():
            is_cached = eval_set.cache and eval_set.cache.has(self._trainer.model)
            is_known = is_cached and eval_set.evaluator and not eval_set.rows.is_stale
            with nullcontext() if is_known else self.backend.active():
                evaluator, scores = self._prepare(eval_set), self._scores(eval_set)
            return [
                *evaluator.builtin_metrics(name, scores),
                *evaluator.custom_metrics(name, scores, feval),
            ]

    def holdout_metrics(self) -> dict[str, float]:
        """Each metric on this rank's held-out rows, or nothing where none are held out."""
        with self.backend.active():
            if (held := self._trainer.holdout_scores()) is None:
                return {}
            targets = self.train_set.rows.targets.take(held[0])
            return {metric.name: metric(held[1], targets) for metric in self._metrics}

    def new_curves(self, mixed: Callable[[Tensor, Tensor], Tensor] = lambda _, own: own) -> ByRound:
        """Survival curves for `mixed(rows, scores)`, from held-out rows if there are any."""
        if (held := self._trainer.holdout_scores()) is None:
            if any(n <= self._base.n_rounds for n in self._curves):
                return {}  # Those of the earlier terms are the better guess.
            scores = self.train_set.rows.scores(self.predictor.model, self.backend.hardware)
            held = torch.arange(len(scores)), scores
        known = self._targets, mixed(*held), held[0], self.backend.peers
        return fit_curves(self.predictor.n_rounds, self._objective, *known)

    def holdout_scores(self, n_rounds: int) -> tuple[Tensor, Tensor] | None:
        """This rank's held-out rows, if any, and their scores at that round without init_score."""
        trainer, init_score = self._trainer, self.train_set.rows.init_score
        terms, latest = self.predictor.between(0, n_rounds).terms, trainer.model
        then = terms[-1].model if terms and n_rounds > self._last_term.first_round else None
        if not isinstance(then, Ensemble):
            return None
        with self._on_backend():
            trainer.prepare(self.params, self._objective)
            try:
                trainer.model = then
                held = trainer.holdout_scores()
            finally:
                trainer.model = latest
        if held is None or init_score is None:
            return held
        return held[0], held[1] - init_score[held[0]]

    def score_note(self, n_rounds: int) -> dict[str, Any]:
        """The predictions from which a report measures drift."""
        rows, held = self.train_set.rows, self.holdout_scores(n_rounds)
        hardware, peers = self.backend.hardware, self.backend.peers
        with self._on_backend():
            then = self.predictor.only(0, n_rounds)
            # Fitted rows are the last resort: on 1,500 reviews, the PSI of new rows was 0.31
            # against them, and 0.01 against held-out rows.
            if held is None:
                return score_bands.of_rows(then, rows.columns, hardware, peers, is_fitted=True)
            scores = held[1][rows.targets.weight[held[0]] > 0]
            return score_bands.of_scores(then, scores.numpy(), peers)

    @contextmanager
    def _on_backend(self) -> Iterator[None]:
        with self.backend.peers.together(), self.backend.active():
            yield

    def _set_train_set(self, given: Any, rows: LabelledRows) -> None:
        peers = self.backend.peers
        self.train_set, self._fingerprint = EvalSet(given, rows), rows.fingerprint(peers)
        self._hashes = row_hashes.of_queries(rows.hashes, rows.query) if peers.is_group else None

    @property
    def _rests(self) -> bool:
        """Whether the next round computes nothing. Setting up torch would be most of its time."""
        may_work = self.train_set.rows.is_stale or self.params.objective_name in SURVIVAL
        return not may_work and self._trainer.has_ended(self.params)

    @property
    def _needs_significance_test(self) -> bool:
        """Whether the next round would start a term after one of the same method."""
        is_first = bool(self._base.terms) and self._trainer.model.n_rounds == 0
        return is_first and not self._rows.offset_is_fitted

    def _add_significant_change(self, pace: Pace) -> bool:
        """Add the first round of a term, or else a constant. Return whether nothing changed."""
        params, base = self.params, self._base
        self._trainer.check(params)
        # A schedule of rates must not have the same rows tested in every round.
        config = config_hash(self._fingerprint, params.model_copy(update={"learning_rate": 1.0}))
        shift, constant = np.zeros(base.n_outputs), continuation.last_constant(base)
        if constant is None or constant.config_hash != config:
            plain = params.model_copy(update={"boosting": "gbnn", "max_delta_step": 0.0})
            if plain.holdout == "none":
                plain = plain.model_copy(update={"holdout": "auto"})
            found = significant_change(
                self._rows, self._objective, self.backend, plain, pace.deadline
            )
            if found.networks and plain == params:
                self._trainer.model = found.networks
                return False
            if found.networks or (found.shift.any() and params.max_delta_step > 0):
                return self._trainer.boost(params, self._objective, pace)
            shift = found.shift
        self._base = continuation.with_constant_round(base, shift, params.boosting, config)
        self._last_term = replace(self._last_term, first_round=self._base.n_rounds)
        if shift.any():
            self._start_trainer(self._base.terms)
        return not shift.any()

    def _note_marginals(self) -> None:
        """Keep where the last term's rows lie and, in the first such term, the rows before."""
        own, peers = self._own_schema, self.backend.peers
        summary = self._summary if own is self._schema else Summary.of(self._rows.columns, peers)
        marginals = [Marginals.of(summary, self._trainer.model.encoder)]
        is_first = not any(each.marginals or each.retired for each in self._base.terms)
        if is_first and self._earlier and self._earlier[0].categorical == own.categorical:
            marginals.append(Marginals.of(self._earlier[1]))
        self._last_term = replace(self._last_term, marginals=tuple(marginals))
        self._update_predictor()

    def _merge_earlier_terms(self, deadline: Deadline) -> None:
        """Do so if it is due. Later rounds then repair the student's errors on these rows."""
        if self.params.max_delta_step > 0 or not (due := merging.due_terms(self._base)):
            return
        peers, last = self.backend.peers, self._last_term
        scores = self.train_set.rows.scores(self.predictor.model, self.backend.hardware)
        batch = merging.Batch(
            self._own_schema,
            self._rows.columns,
            self._targets.weight.numpy(),
            last.marginals[0],
            Derivatives.at(scores, self._targets, self._objective),
            self._trainer.model.mixture.held_loss,
        )
        alone = replace(self.backend, peers=Peers()), replace(deadline.share(0.5), peers=Peers())
        term = None if peers.rank else merging.merged(due, self._schema, batch, self.params, *alone)
        if term := peers.first(term):
            self._start_trainer((*self._base.terms[: -len(due)], term, last))

    def _parsed(self, settings: Mapping[str, Any]) -> Params:
        return parse(settings, self._schema.names).for_training(self._earlier_params)

    def _training_dataset(self, train_set: Any, schema: Schema | None) -> Dataset:
        dataset = file_roles.applied(train_set, self.settings, self._file_roles)._construct(schema)
        file_roles.require_fields(dataset, self._file_roles)
        self._file_roles = self._file_roles | file_roles.of_dataset(dataset)
        return dataset

    def _choose_schema(
        self, dataset: Dataset, start: Predictor | TreeModel | None
    ) -> tuple[Schema, tuple[Term, ...]]:
        """Return the sum's schema and its terms so far. The networks may read another schema."""
        if isinstance(start, Predictor):
            own = continuation.networks_schema(start.schema, start.model.terms)
            schema, self._own_schema, terms = continuation.extend_schemas(
                start.schema, own, start.model.terms, dataset, self.settings, self.backend.peers
            )
            return schema, terms
        used = continuation.used_columns(self.settings, dataset.get_feature_name())
        own = self._own_schema = Schema.fit(dataset, self.backend.peers.gather, used)
        if start is None:
            return own, ()
        params = parse(self.settings).for_training(None)
        of_trees, trees = import_trees(start, dataset, own, self.backend.peers, params)
        shared = shared_schema(own, [of_trees])
        return shared, (Term(start.library, trees).moved(of_trees, shared),)

    def _check_params(self, dataset: Dataset) -> None:
        first, *others = self.backend.peers.gather(saved_params(self.params))
        for other in others:
            if names := sorted(n for n in first | other if first.get(n) != other.get(n)):
                raise NNBoostError(f"The ranks differ in their parameters: {', '.join(names)}")
        require_ordered(self.params.monotone_constraints, self._own_schema)
        if dataset.get_position() is not None:
            logs.warn("The Dataset's position has no effect: nnboost does not model position bias")

    def _make_objective(self) -> None:
        rows, params, peers = self.train_set.rows, self.params, self.backend.peers
        if any(peers.gather(self._has_init_model or rows.init_score is not None)):
            params = params.model_copy(update={"boost_from_average": False})
        require_room_for_classes(rows.columns.n_rows, params.num_class)
        targets = rows.targets_of_all(peers)
        self._objective = make_objective(params, targets, dataset=rows.dataset)
        if self._objective.needs_one_process and peers.size > 1:
            raise NNBoostError(
                f"objective={params.objective_name!r} compares every row with all the others, so "
                "it cannot train on several ranks. Use one process, or survival:aft"
            )
        self._targets, self._intercept_targets = outliers.bounded(
            rows, targets, self._objective, peers
        )
        if self._targets is not rows.targets:
            self._objective.fit(joined(self._targets, peers))
        if peers.size > 1:
            self._objective.restore(peers.first(self._objective.state()["learned"]))
        self._metrics = make_metrics(params, self._objective)
        for eval_set in (self.train_set, *self.valid_sets):
            eval_set.evaluator = None

    def _require_outputs(self, terms: tuple[Term, ...]) -> None:
        for term in terms:
            if term.model.n_outputs != self._objective.n_outputs:
                raise NNBoostError(
                    f"init_model has {term.model.n_outputs} outputs, but objective="
                    f"{self.params.objective_name!r} has {self._objective.n_outputs} here"
                )

    def _start_trainer(self, terms: tuple[Term, ...]) -> None:
        """Go on with the last of `terms` if that can be done, or else start a term after them."""
        whole, rows = WeightedSum(terms, self._objective.n_outputs), self.train_set.rows
        self._require_outputs(terms)
        old = terms[-1] if terms and self._can_grow(terms[-1], whole) else None
        self._base = whole.with_terms(terms[:-1]) if old else whole
        # A method follows itself when the rows have changed, and then holdouts are unbiased.
        follows_a_fit = any(term.method != self.params.boosting for term in self._base.terms[-1:])
        own = continuation.with_ranges_of(
            self._summary, self._earlier[1] if self._earlier else None
        )
        is_read = rows.columns.layout is self._own_schema
        self._rows = TrainingRows(
            rows.columns if is_read else self._own_schema.read(rows.dataset),
            self._targets,
            self._fixed_scores(rows),
            intercept_targets=self._intercept_targets,
            offset_is_fitted=follows_a_fit,
            holdout_group=rows.dataset.holdout_group,
            fingerprint=self._fingerprint,
            hashes=self._hashes,
            summary=own,
        )
        kind = _TRAINERS[self.params.boosting]
        model = old.model if old and isinstance(old.model, Ensemble) else None
        self._trainer = kind(self._rows, self._objective, self.backend, model)
        new = Term(self.params.boosting, self._trainer.model, first_round=whole.n_rounds)
        self._last_term = old or new.moved(self._own_schema, self._schema)
        for eval_set in (self.train_set, *self.valid_sets):
            eval_set.cache = eval_set.last = None
        #: The model's summary while these rows have no networks of their own, and once they have.
        self._summaries = self._summary, self._summary
        if self._earlier:
            schema, earlier = self._earlier
            kept = continuation.with_ranges_of(earlier, own) if schema is self._schema else own
            self._summaries = kept, own
        notes = {file_roles.NOTE: self._file_roles} if self._file_roles else {}
        self.predictor = Predictor(whole, self._schema, {}, self._summary, self.params, notes=notes)
        self._update_predictor()

    def _read(self, dataset: Dataset) -> LabelledRows:
        return LabelledRows.read(dataset, self._schema, self.params.objective_name)

    def _read_again(self, *sets: EvalSet) -> None:
        for eval_set in sets:
            eval_set.rows = self._read(eval_set.rows.dataset)
            eval_set.evaluator = eval_set.cache = eval_set.last = None

    @property
    def _terms(self) -> tuple[Term, ...]:
        """The starting score belongs to the first round, so a term with no round is left out."""
        return self._base.terms + ((self._last_term,) if self._last_term.model.n_rounds else ())

    def _can_grow(self, term: Term, whole: WeightedSum) -> bool:
        if (term.method, term.weight, term.last_round) != (self.params.boosting, 1, whole.n_rounds):
            return False
        encoder = term.model.encoder if isinstance(term.model, Ensemble) else None
        constraints = self.params.monotone_constraints, self.params.interaction_constraints
        return (
            encoder is not None
            and encoder.fingerprint == self._fingerprint
            and (encoder.directions, encoder.interactions) == constraints
            and is_same(term.schema(self._schema), self._own_schema)
        )

    def _update_predictor(self) -> None:
        self._last_term = replace(self._last_term, model=self._trainer.model)
        model = self._base.with_terms(self._terms)
        earlier = {n: each for n, each in self.predictor.earlier.items() if n <= model.n_rounds}
        self._curves = {n: each for n, each in self._curves.items() if n <= model.n_rounds}
        self.predictor = replace(
            self.predictor,
            model=model,
            objective=self._objective.state(),
            params=self.params,
            summary=self._summaries[self._trainer.model.n_rounds > 0],
            earlier=earlier,
            curves=self._curves,
        )

    def _fixed_scores(self, rows: LabelledRows) -> Tensor | None:
        if not self._base.terms:
            return rows.offset(self._base.n_outputs)
        return rows.scores(self._base, self.backend.hardware)

    def _prepare(self, eval_set: EvalSet) -> Evaluator:
        if eval_set.rows.is_stale and eval_set is not self.train_set:
            self._read_again(eval_set)
        if eval_set.cache is None:
            eval_set.cache = self._trainer.watch(self._own_schema.read(eval_set.rows.dataset))
            eval_set.fixed = self._fixed_scores(eval_set.rows)
        if eval_set.evaluator is None:
            eval_set.evaluator = Evaluator(
                eval_set.rows, self._objective, self._metrics, self.backend
            )
        return eval_set.evaluator

    def _scores(self, eval_set: EvalSet) -> Tensor:
        """The set's raw scores, as the very same tensor for as long as they do not change."""
        assert eval_set.cache is not None
        own = eval_set.cache.scores(self._trainer.model)
        if self._last_term.model.n_rounds == 0:
            own = own.new_zeros(own.shape)
        if eval_set.last is None or eval_set.last[0] is not own:
            eval_set.last = own, own.cpu() if eval_set.fixed is None else own.cpu() + eval_set.fixed
        return eval_set.last[1]
