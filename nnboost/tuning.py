"""Tuning with Optuna: a whole study in one call, or the parts for an objective of your own."""

import hashlib
import os
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np

from nnboost._params import given, overridden, parse
from nnboost._params.search_space import METHOD_SPACES, seeded_sampler, suggest
from nnboost._utils import logs
from nnboost.booster import Booster
from nnboost.callback import CallbackEnv, early_stopping
from nnboost.cross_validation import cv
from nnboost.dataset import as_dataset
from nnboost.engine import train
from nnboost.errors import NNBoostError, import_extra

if TYPE_CHECKING:
    import optuna

_DEFAULT_TRIALS = 20
_DEFAULT_PATIENCE = 20
_BY_CLASS = ("binary", "multiclass", "multiclassova", "smooth_hinge")
# These may differ between the processes that share a study.
_PLACEMENT = ("device", "num_threads", "verbosity")


def suggest_params(
    trial: "optuna.Trial", boosting: str | None = None, fixed: Mapping[str, Any] | None = None
) -> dict[str, Any]:
    """Draw parameters for `train` from the search space of a boosting method.

    What `fixed` sets, under any alias, is not searched and is part of the result. `boosting`
    defaults to the method in `fixed`, and then to `"gbnn"`.
    """
    chosen = _by_main_name(fixed or {}) | ({} if boosting is None else {"boosting": boosting})
    return chosen | suggest(trial, METHOD_SPACES[parse(chosen).boosting], chosen)


class PruningCallback:
    """Report a validation metric to an Optuna trial, and end the trial if it should be pruned.

    It works in `train` and `cv`. By default it watches the first metric of the first validation
    set, every round.
    """

    order = 25  # before early stopping, which raises, so that the last round is reported too
    before_iteration = False

    def __init__(
        self,
        trial: "optuna.Trial",
        metric: str | None = None,
        valid_name: str | None = None,
        report_interval: int = 1,
    ) -> None:
        if report_interval < 1:
            raise NNBoostError(f"report_interval must be at least 1, not {report_interval}")
        self._trial = trial
        self._metric = metric
        self._valid_name = valid_name
        self._report_interval = report_interval

    def __call__(self, env: CallbackEnv) -> None:
        if (env.iteration + 1) % self._report_interval:
            return
        metric, value, maximize = _watched(env, self._metric, self._valid_name)
        if self._trial.study.direction.name.lower() != _direction(maximize):
            raise NNBoostError(f"{metric} needs a study with direction={_direction(maximize)!r}")
        self._trial.report(value, step=env.iteration)
        if self._trial.should_prune():
            pruned = import_extra("optuna", "optuna").TrialPruned
            raise pruned(f"Pruned after round {env.iteration + 1}")


class TuneResult(NamedTuple):
    #: Complete: `train(best_params, train_set)` gives `booster`.
    best_params: dict[str, Any]
    booster: Booster
    study: "optuna.Study"


def tune(
    params: Mapping[str, Any],
    train_set: Any,
    num_boost_round: int = 1000,
    valid_sets: Any = None,
    *,
    n_trials: int | None = None,
    timeout: float | None = None,
    storage: "str | os.PathLike[str] | optuna.storages.BaseStorage | None" = None,
    study_name: str = "nnboost",
    nfold: int = 3,
    folds: Any = None,
    feval: Any = None,
    space: "Callable[[optuna.Trial], Mapping[str, Any]] | None" = None,
    sampler: "optuna.samplers.BaseSampler | None" = None,
    pruner: "optuna.pruners.BasePruner | None" = None,
) -> TuneResult:
    """Search for better parameters with Optuna, and refit with the best.

    The first trial is the defaults. Each is early-stopped and judged by the first metric.

    Args:
        params: As for `train`. What is set here is not searched.
        train_set: The training rows, all of which the final booster is fitted on.
        num_boost_round: The most rounds in a trial.
        valid_sets: One held-out set, or a list of one. Without it trials are cross-validated.
        n_trials: Finished trials at which the study is done, counting those already in `storage`.
            It is 20 if there is no `timeout`.
        timeout: Seconds after which this call starts no further trial.
        storage: The path of a SQLite file, a database URL or an Optuna storage. Calls that name
            the same storage and `study_name` resume or share one study.
        nfold, folds: As for `cv`.
        feval: As for `train`. Set `metric="None"` to have trials judged by it.
        space: A function from a trial to parameters, in place of `suggest_params`.
        sampler, pruner: In place of a TPE sampler seeded by `seed`, and a median pruner.
    """
    import_extra("optuna", "optuna")
    import optuna

    if not isinstance(params, Mapping):
        raise TypeError(f"params must be a dict, not {type(params).__name__}")
    for name, budget in {"n_trials": n_trials, "timeout": timeout}.items():
        if budget is not None and not budget > 0:
            raise NNBoostError(f"{name} must be positive, not {budget}")
    if n_trials is None and timeout is None:
        n_trials = _DEFAULT_TRIALS
    deadline = time.monotonic() + (timeout or float("inf"))

    fixed = _by_main_name(params)
    settings = parse(fixed)
    # A trial's rounds are chosen here, and the refit has no validation set to stop on.
    n_rounds = int(fixed.pop("num_iterations", num_boost_round))
    patience = max(int(fixed.pop("early_stopping_round", 0)), 0) or _DEFAULT_PATIENCE
    min_delta = float(fixed.pop("early_stopping_min_delta", 0))
    judge = _Judge(train_set, _only_set(valid_sets), nfold, folds, feval)
    # One round shows up bad input before anything is stored, and which way the metric points.
    probe = judge.run(fixed, 1)
    if np.isnan(probe.value):
        raise NNBoostError(f"The metric {probe.metric} is NaN, so it cannot judge trials")

    def objective(trial: "optuna.Trial") -> float:
        if sampler is None:
            # Seeding by trial keeps resumed and parallel searches from repeating earlier draws.
            trial.study.sampler = seeded_sampler(settings.seed + trial.number)
        drawn: dict[str, Any] = {}
        stopper = early_stopping(patience, True, verbose=False, min_delta=min_delta)
        callbacks: list[Any] = [stopper]
        if _is_turn_of_defaults(trial):
            trial.set_user_attr("defaults", True)
            callbacks.append(partial(_report, trial))
        else:
            drawn = _by_main_name(space(trial)) if space else suggest_params(trial, fixed=fixed)
            callbacks.append(PruningCallback(trial))
        best = judge.run(drawn | fixed, n_rounds, callbacks)
        searched = {name: value for name, value in drawn.items() if name not in fixed}
        trial.set_user_attr("params", searched | {"num_iterations": best.n_rounds})
        return best.value

    with _quiet(optuna):
        study = optuna.create_study(
            storage=_open(storage),
            study_name=study_name,
            direction=_direction(probe.maximize),
            sampler=sampler,
            pruner=pruner or optuna.pruners.MedianPruner(n_startup_trials=3, n_warmup_steps=5),
            load_if_exists=True,
        )
        _claim(study, fixed, probe.metric, judge.fingerprint())
        while not _is_done(study, n_trials, deadline):
            study.optimize(objective, n_trials=1)
            if settings.verbosity > 0:
                logs.info(_progress(study, probe.metric))

    best_params = fixed | study.best_trial.user_attrs["params"]
    return TuneResult(best_params, train(best_params, train_set), study)


def _report(trial: "optuna.Trial", env: CallbackEnv) -> None:
    """Give the pruner the curve of a trial that must itself run to the end."""
    trial.report(_watched(env)[1], step=env.iteration)


@dataclass
class _BestRound:
    """A callback that remembers the round at which the watched metric was best."""

    metric: str = ""
    value: float = float("nan")
    maximize: bool = False
    n_rounds: int = 0
    order = 20

    def __call__(self, env: CallbackEnv) -> None:
        self.metric, value, self.maximize = _watched(env)
        if np.isnan(self.value) or (value > self.value if self.maximize else value < self.value):
            self.value, self.n_rounds = value, env.iteration + 1


@dataclass
class _Judge:
    """Scores parameters on the validation set or, with none, by cross-validation."""

    train_set: Any
    valid_set: Any
    nfold: int
    folds: Any
    feval: Any

    def __post_init__(self) -> None:
        if isinstance(self.folds, Iterator):
            self.folds = list(self.folds)  # every trial needs them again

    def run(self, params: dict[str, Any], n_rounds: int, callbacks: Any = ()) -> _BestRound:
        best = _BestRound()
        quiet = params | {"verbosity": -1}
        options: dict[str, Any] = {"feval": self.feval, "callbacks": [best, *callbacks]}
        if self.valid_set is not None:
            train(quiet, self.train_set, n_rounds, valid_sets=[self.valid_set], **options)
        else:
            label = as_dataset(self.train_set)._update_params(params).construct().get_label()
            stratified = parse(params).objective_name in _BY_CLASS and np.ndim(label) == 1
            cv(quiet, self.train_set, n_rounds, self.folds, self.nfold, stratified, **options)
        return best

    def fingerprint(self) -> str:
        """Tells data sets apart by their columns' names and their labels."""
        digest = hashlib.sha256(repr(self.valid_set is None and self.nfold).encode())
        for given_set in (self.train_set, self.valid_set):
            if given_set is not None:
                dataset = as_dataset(given_set).construct()
                digest.update(repr(dataset.get_feature_name()).encode())
                digest.update(np.asarray(dataset.get_label(), dtype=float).tobytes())
        return digest.hexdigest()[:16]


def _by_main_name(params: Mapping[str, Any]) -> dict[str, Any]:
    """Resolve aliases. Unknown names stay, for `train` to warn about."""
    known = overridden(params, given(params))
    return {name: value for name, value in known.items() if value is not None}


def _only_set(valid_sets: Any) -> Any:
    sets = valid_sets if isinstance(valid_sets, list | tuple) else [valid_sets]
    if len(sets) > 1:
        raise NNBoostError(f"tune judges trials on one validation set, but got {len(sets)}")
    return sets[0] if sets else None


def _watched(
    env: CallbackEnv, metric: str | None = None, valid_name: str | None = None
) -> tuple[str, float, bool]:
    """The name, value and direction of the first validation result that matches."""
    results = env.evaluation_result_list or []
    training = ("training", "train") if valid_name is None else ()
    for set_name, name, value, maximize, *_ in results:
        is_wanted = metric in (None, name) and valid_name in (None, set_name)
        if is_wanted and set_name not in training:
            return name, float(value), bool(maximize)
    found = ", ".join(f"{entry[1]} on {entry[0]}" for entry in results) or "nothing"
    wanted = f"{metric or 'a metric'} on {valid_name or 'a validation set'}"
    raise NNBoostError(f"Tuning needs {wanted}, but training reports {found}")


def _direction(maximize: bool) -> Literal["maximize", "minimize"]:
    return "maximize" if maximize else "minimize"


def _trials(study: "optuna.Study", *states: str) -> "list[optuna.trial.FrozenTrial]":
    return [trial for trial in study.get_trials(deepcopy=False) if trial.state.name in states]


def _is_turn_of_defaults(trial: "optuna.Trial") -> bool:
    """The defaults go first, and again if their trial was killed while others have finished."""
    finished = _trials(trial.study, "COMPLETE", "PRUNED")
    has_lost_them = bool(finished) and not any("defaults" in each.user_attrs for each in finished)
    return trial.number == 0 or has_lost_them


def _is_done(study: "optuna.Study", n_trials: int | None, deadline: float) -> bool:
    if not _trials(study, "COMPLETE"):
        return False
    n_finished = len(_trials(study, "COMPLETE", "PRUNED"))
    return time.monotonic() >= deadline or (n_trials is not None and n_finished >= n_trials)


def _progress(study: "optuna.Study", metric: str) -> str:
    n_finished = len(_trials(study, "COMPLETE", "PRUNED"))
    if not _trials(study, "COMPLETE"):
        return f"Trials finished: {n_finished}"
    best = study.best_trial
    source = "the defaults" if "defaults" in best.user_attrs else f"trial {best.number}"
    return f"Trials finished: {n_finished}, best {metric}: {best.value:.6g} ({source})"


def _open(storage: Any) -> Any:
    if not isinstance(storage, str | os.PathLike):
        return storage
    url = os.fspath(storage)
    if "://" not in url:
        if not Path(url).parent.is_dir():
            raise NNBoostError(f"The folder of the storage {url!r} does not exist")
        url = f"sqlite:///{url}"
    from optuna.storages import RDBStorage
    from sqlalchemy.exc import IntegrityError, OperationalError, SQLAlchemyError

    try:
        # Processes that start together race to create the tables, and the losers fail.
        for pause in (0.1, 0.2, 0.4, 0.8, 1.6):
            with suppress(IntegrityError, OperationalError):
                return RDBStorage(url)
            time.sleep(pause)
        return RDBStorage(url)
    except SQLAlchemyError as error:
        cause = getattr(error, "orig", error)
        raise NNBoostError(f"Cannot open the study's storage: {cause}") from error


def _claim(study: "optuna.Study", fixed: dict[str, Any], metric: str, data: str) -> None:
    """Refuse a stored study whose trials answer another question."""
    shown = {name: getattr(value, "__name__", None) or str(value) for name, value in fixed.items()}
    params = {name: value for name, value in shown.items() if name not in _PLACEMENT}
    question = {"parameters": params, "metric": metric, "data": data}
    if not study.get_trials(deepcopy=False):
        study.set_user_attr("nnboost", question)
    stored = study.user_attrs.get("nnboost", {})
    if changed := [key for key, value in question.items() if stored.get(key) != value]:
        raise NNBoostError(
            f"The stored study {study.study_name!r} differs from this one in its "
            f"{' and '.join(changed)}: choose another study name or storage"
        )


@contextmanager
def _quiet(optuna: Any) -> Iterator[None]:
    level = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        yield
    finally:
        optuna.logging.set_verbosity(level)
