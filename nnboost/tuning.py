"""Tuning with Optuna: a whole study in one call, or the parts for an objective of your own."""

import os
import re
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from nnboost._compat import identities
from nnboost._data.row_hashes import digest
from nnboost._data.schema import Schema
from nnboost._params import given, overridden, parse
from nnboost._params.search_space import METHOD_SPACES, quiet_optuna, seeded_sampler, suggest
from nnboost._utils import logs
from nnboost._utils.peers import Peers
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
_MACHINE_PARAMS = ("device", "num_threads", "verbosity")
#: A metric's name, its value, and the direction of a study that improves it.
_Score = tuple[str, float, str]


def suggest_params(
    trial: "optuna.Trial", boosting: str | None = None, fixed: Mapping[str, Any] | None = None
) -> dict[str, Any]:
    """Draw parameters for `train` from the search space of a boosting method.

    Args:
        trial: The Optuna trial to draw from.
        boosting: `"gbnn"`, `"grownet"` or `"resfgb"`. By default the method in `fixed`, or else
            `"gbnn"`.
        fixed: Parameters that are not searched, under any alias.

    Returns:
        The drawn and the fixed parameters, under their main names.

    Example:
        >>> import nnboost, optuna
        >>> trial = optuna.create_study().ask()
        >>> params = nnboost.suggest_params(trial, fixed={"eta": 0.2})
        >>> params["learning_rate"], "weight_decay" in params
        (0.2, True)
    """
    chosen = _by_main_name(fixed or {}) | ({} if boosting is None else {"boosting": boosting})
    return chosen | suggest(trial, METHOD_SPACES[parse(chosen).boosting], chosen)


class PruningCallback:
    """A callback for `train` and `cv` that reports a validation metric to an Optuna trial.

    It raises `optuna.TrialPruned` when the study's pruner gives the trial up.

    Args:
        trial: The running trial. Its study's direction must be the metric's.
        metric: The name of the metric to watch. By default the first.
        valid_name: The name of the validation set to watch. By default the first.
        report_interval: Report once in this many rounds.

    Example:
        >>> import nnboost, optuna
        >>> trial = optuna.create_study(direction="maximize").ask()
        >>> callbacks = [nnboost.PruningCallback(trial, "auc")]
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
        self._trial, self._metric, self._valid_name = trial, metric, valid_name
        self._report_interval = report_interval

    def __call__(self, env: CallbackEnv) -> None:
        """Report the round that `env` describes, and end the trial if it should be pruned."""
        if (env.iteration + 1) % self._report_interval:
            return
        metric, value, direction = _validation_score(env, self._metric, self._valid_name)
        if self._trial.study.direction.name.lower() != direction:
            raise NNBoostError(f"{metric} needs a study with direction={direction!r}")
        self._trial.report(value, step=env.iteration)
        if self._trial.should_prune():
            pruned = import_extra("optuna", "optuna").TrialPruned
            raise pruned(f"Pruned after round {env.iteration + 1}")


class TuneResult(NamedTuple):
    """What `tune` returns.

    Attributes:
        best_params: The fixed and the best searched parameters, with the best number of rounds.
            `train(best_params, train_set)` gives `booster`.
        booster: The model fitted with them on the whole training set.
        study: The Optuna study, with every trial.
    """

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

    The first trial is the defaults. Each is early-stopped and scored by the first metric.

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
        study_name: The study's name within `storage`.
        nfold: The number of folds, when there is no validation set.
        folds: A splitter, or pairs of training and test rows, in place of `nfold`. As for `cv`.
        feval: As for `train`. Set `metric="None"` to have trials scored by it.
        space: A function from a trial to parameters, in place of `suggest_params`.
        sampler: An Optuna sampler, in place of a TPE sampler seeded by the parameter `seed`.
        pruner: An Optuna pruner, in place of a median pruner.

    Returns:
        A `TuneResult`: the tuple of `best_params`, the refitted `booster` and the `study`.

    Example:
        >>> import nnboost, numpy as np
        >>> x = np.random.default_rng(0).normal(size=(100, 2))
        >>> train, valid = nnboost.Dataset(x[:70], x[:70, 0]), nnboost.Dataset(x[70:], x[70:, 0])
        >>> params = {"hidden_size": 16, "verbosity": -1}
        >>> best_params, booster, study = nnboost.tune(params, train, 2, [valid], n_trials=2)
        >>> len(study.trials), best_params["hidden_size"]
        (2, 16)
    """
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
    sets = valid_sets if isinstance(valid_sets, list | tuple) else [valid_sets]
    if len(sets) > 1:
        raise NNBoostError(f"tune scores trials on one validation set, but got {len(sets)}")
    sets = [each for each in sets if each is not None]
    folds = list(folds) if isinstance(folds, Iterator) else folds  # every trial needs them again

    def curve_of(params: dict[str, Any], n_rounds: int, *callbacks: Any) -> list[_Score]:
        curve: list[_Score] = []
        quiet, record = params | {"verbosity": -1}, lambda env: curve.append(_validation_score(env))
        options = {"feval": feval, "callbacks": [record, *callbacks]}
        if sets:
            train(quiet, train_set, n_rounds, sets, **options)
        else:
            label = as_dataset(train_set)._update_params(params).construct().get_label()
            stratified = parse(params).objective_name in _BY_CLASS and np.ndim(label) == 1
            cv(quiet, train_set, n_rounds, folds, nfold, stratified, **options)
        return curve

    def objective(trial: "optuna.Trial") -> float:
        if sampler is None:
            # Seeding by trial keeps resumed and parallel searches from repeating earlier draws.
            trial.study.sampler = seeded_sampler(settings.seed + trial.number)
        drawn: dict[str, Any] = {}
        callbacks: list[Any] = [early_stopping(patience, True, verbose=False, min_delta=min_delta)]
        if _should_run_defaults(trial):  # the pruner gets its curve, but may not end it
            trial.set_user_attr("defaults", True)
            callbacks.append(lambda env: trial.report(_validation_score(env)[1], env.iteration))
        else:
            drawn = _by_main_name(space(trial)) if space else suggest_params(trial, fixed=fixed)
            if space or "preset" not in trial.params:  # Its gain comes in its last rounds.
                callbacks.append(PruningCallback(trial))
        values = [value for _, value, _ in curve_of(drawn | fixed, n_rounds, *callbacks)]
        best = int(np.argsort(np.multiply(values, sign), kind="stable")[0])  # NaN sorts last
        searched = {name: value for name, value in drawn.items() if name not in fixed}
        trial.set_user_attr("params", searched | {"num_iterations": best + 1})
        return values[best]

    with quiet_optuna() as library:
        # One round shows up bad input before anything is stored, and which way the metric points.
        [(metric, first_value, direction)] = curve_of(fixed, 1)
        if np.isnan(first_value):
            raise NNBoostError(f"The metric {metric} is NaN, so it cannot score trials")
        sign = -1 if direction == "maximize" else 1
        pruner = pruner or library.pruners.MedianPruner(n_startup_trials=3, n_warmup_steps=5)
        search = {"study_name": study_name, "sampler": sampler, "pruner": pruner}
        study = library.create_study(
            storage=_open(storage), direction=direction, load_if_exists=True, **search
        )
        _check_stored_study(study, fixed, metric, [train_set, *sets], nfold, folds)
        while not _finished(study, "COMPLETE") or (
            time.monotonic() < deadline and len(_finished(study)) < (n_trials or np.inf)
        ):
            study.optimize(objective, n_trials=1)
            if settings.verbosity > 0:
                logs.info(_progress(study, metric))

    best_params = fixed | study.best_trial.user_attrs["params"]
    return TuneResult(best_params, train(best_params, train_set), study)


def _by_main_name(params: Mapping[str, Any]) -> dict[str, Any]:
    """Resolve aliases. Unknown names stay, for `train` to warn about."""
    # As `alpha`, XGBoost's names for it could be taken for XGBoost's penalty.
    known = overridden(params, {k: v for k, v in given(params).items() if k != "alpha"})
    return {name: value for name, value in known.items() if value is not None}


def _validation_score(
    env: CallbackEnv, metric: str | None = None, valid_name: str | None = None
) -> _Score:
    """The first validation result that matches."""
    results = env.evaluation_result_list or []
    training = ("training", "train") if valid_name is None else ()
    for set_name, name, value, maximize, *_ in results:
        is_wanted = metric in (None, name) and valid_name in (None, set_name)
        if is_wanted and set_name not in training:
            return name, float(value), "maximize" if maximize else "minimize"
    found = ", ".join(f"{entry[1]} on {entry[0]}" for entry in results) or "nothing"
    wanted = f"{metric or 'a metric'} on {valid_name or 'a validation set'}"
    raise NNBoostError(f"Tuning needs {wanted}, but training reports {found}")


def _finished(study: "optuna.Study", *states: str) -> "list[optuna.trial.FrozenTrial]":
    trials = study.get_trials(deepcopy=False)
    return [each for each in trials if each.state.name in (states or ("COMPLETE", "PRUNED"))]


def _should_run_defaults(trial: "optuna.Trial") -> bool:
    """The defaults go first, and again if their trial was killed while others have finished."""
    finished = _finished(trial.study)
    has_lost_them = bool(finished) and not any("defaults" in each.user_attrs for each in finished)
    return trial.number == 0 or has_lost_them


def _progress(study: "optuna.Study", metric: str) -> str:
    n_finished = len(_finished(study))
    if not _finished(study, "COMPLETE"):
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


def _check_stored_study(
    study: "optuna.Study", fixed: dict[str, Any], metric: str, sets: Any, nfold: int, folds: Any
) -> None:
    """Refuse a stored study of other parameters or data. It keeps only digests."""
    from nnboost._training.labelled_rows import LabelledRows

    params = {name: value for name, value in fixed.items() if name not in _MACHINE_PARAMS}
    datasets = [as_dataset(sets[0])._update_params(fixed), *map(as_dataset, sets[1:])]
    schema, is_cv = Schema.fit(datasets[0]), len(sets) == 1
    objective = parse(fixed).objective_name
    identity = {
        "parameters": digest({name: _described(value) for name, value in params.items()}),
        "metric": metric,
        "data": [LabelledRows.read(d, schema, objective).fingerprint(Peers()) for d in datasets],
        "folds": is_cv and digest(_described(nfold if folds is None else folds)),
    }
    released = identities.of_study(params, metric, datasets, is_cv and nfold)
    if not study.get_trials(deepcopy=False) or study.user_attrs.get("nnboost") == released:
        study.set_user_attr("nnboost", identity)
    stored = study.user_attrs.get("nnboost", {})
    if "folds" not in stored:  # so that only what differs from a released study is named
        identity = released
    if changed := [key for key, value in identity.items() if stored.get(key) != value]:
        raise NNBoostError(
            f"The stored study {study.study_name!r} differs from this one in its "
            f"{' and '.join(changed)}: choose another study name or storage"
        )


def _described(value: Any) -> Any:
    """JSON for a parameter, folds or a splitter that is the same in every process."""
    if hasattr(value, "tolist"):  # whose `str` would leave entries out
        return _described(value.tolist())
    if isinstance(value, list | tuple | range):
        return [_described(each) for each in value]
    return getattr(value, "__name__", None) or re.sub(r" at 0x\w+", "", str(value))
