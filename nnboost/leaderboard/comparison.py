"""`compare`: check the request, perform the runs, write the report."""

import os
import platform
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from joblib import cpu_count

from nnboost._data.task import make_task
from nnboost._data.task.files import read_task
from nnboost._params import Params, main_name, parse, warn_about_unused
from nnboost._utils.files import write_atomically
from nnboost.errors import NNBoostError, import_extra, nearest
from nnboost.leaderboard.contenders import BLEND, METHODS, NAMES, TREES, library_of
from nnboost.leaderboard.data import BenchmarkData
from nnboost.leaderboard.job import Budget, RunConfig
from nnboost.leaderboard.results import Leaderboard, as_csv, as_html, as_json
from nnboost.leaderboard.runner import Runner, version_of
from nnboost.leaderboard.scoring import METRICS_BY_TASK

_OUTPUTS = {"results.json": as_json, "results.csv": as_csv, "index.html": as_html}
_MAX_DEFAULT_THREADS = 8  # more slow every library down on tables of ordinary size
# Setting these for one contender would make its row mean something else.
_RESERVED = {
    **dict.fromkeys(("metric", "metrics", "eval_metric"), "metric"),
    **dict.fromkeys(("boosting", "boosting_type"), "contenders"),
    **dict.fromkeys(("num_threads", "n_jobs", "nthread", "thread_count"), "threads"),
}


def compare(
    data: Any,
    target: Any = None,
    *,
    out: str | os.PathLike[str] | None = None,
    task: str | Mapping[str, str] | None = None,
    metric: str | Mapping[str, str] | None = None,
    query: Any = None,
    group: Any = None,
    time: Any = None,
    weight: Any = None,
    drop: Sequence[str] | Mapping[str, Sequence[str]] = (),
    categorical: Sequence[str] | Mapping[str, Sequence[str]] = (),
    contenders: Sequence[str] | None = None,
    params: Mapping[str, Any] | None = None,
    folds: int = 3,
    max_rows: int | None = None,
    trials: int = 0,
    timeout: float | None = None,
    fit_timeout: float | None = None,
    num_boost_round: int = 2000,
    early_stopping_rounds: int = 50,
    threads: int | None = None,
    seed: int = 0,
    verbose: bool = True,
) -> Leaderboard:
    """Find out which of nnboost, LightGBM, XGBoost, CatBoost and a blend is best on your data.

    Args:
        data: A table or the path of one; or a dict of those by name, to compare over several.
            Then each argument from `target` to `categorical` may be a dict by the same names.
        target: The name of the column to predict, or an array of its values.
        out: A folder for `index.html`, `results.json`, `results.csv` and the finished runs' scores,
            which a later call with the same folder reuses.
        task: `regression`, `binary`, `multiclass` or `ranking`. Inferred by default.
        metric: What stops, tunes and ranks: `rmse` or `mae`; `logloss`, `auc` or `error`; `ndcg`.
        query: The column of query ids, which makes the task ranking.
        group: A column whose equal values must not be split between training and test. It is also
            nnboost's `holdout_group`.
        time: A column of dates or numbers. Models then learn from earlier rows than they are
            tested on.
        weight: The column of row weights, or an array of them. They count in every fit and score.
            A query counts by its rows' mean, and what weighs zero is left out.
        drop: Columns to leave out.
        categorical: Columns of numbers that are really categories.
        contenders: Some of `gbnn`, `grownet`, `resfgb`, `lightgbm`, `xgboost`, `catboost` and
            `blend`. By default all.
        params: Fixed parameters for nnboost's methods. A key that names a contender holds a
            dict for that contender alone.
        folds: How many test parts there are. With 1, a fifth of the rows is tested.
        max_rows: Use a sample of about this many rows.
        trials: Also tune each contender in each fold, with this many trials.
        timeout: Also tune each contender in each fold, for at most this many seconds.
        fit_timeout: End any one fit after this many seconds, at its best round so far.
        num_boost_round: The most rounds of any fit.
        early_stopping_rounds: End a fit after this many rounds without a better validation score.
        threads: The threads of every contender. By default the physical cores, up to 8.
        seed: Decides the sample, the splits, the tuning and each library's own draws.
        verbose: Show progress on standard error.

    Returns:
        A `Leaderboard`, with the `verdict`, a `table` of scores and the path of the `report`.
        A contender that fails or is not installed has a row that says why.

    Example:
        >>> import nnboost
        >>> board = nnboost.compare("houses.csv", "price", out="report")  # doctest: +SKIP
        >>> board.table[["contender", "score", "within_noise"]]  # doctest: +SKIP
    """
    _require_at_least(0, trials=trials, seed=seed)
    _require_at_least(1, folds=folds, max_rows=max_rows, threads=threads)
    _require_at_least(1, num_boost_round=num_boost_round, early_stopping=early_stopping_rounds)
    _require_at_least(1e-3, timeout=timeout, fit_timeout=fit_timeout)
    names, by_contender = _choose(contenders), _params_by_contender(params or {})
    fixed = {name: by_contender.get(name, {}) for name in names}
    budget = Budget(trials or None, timeout and float(timeout)) if trials or timeout else None
    if budget:
        import_extra("optuna", "optuna")
    threads = threads or min(cpu_count(only_physical_cores=True), _MAX_DEFAULT_THREADS)
    sets = _name_sets(data)
    folder = None if out is None else _check_folder(Path(out), sets)

    roles: dict[str, Any] = {
        "target": target,
        "task": task,
        "query": query,
        "group": group,
        "time": time,
        "weight": weight,
    }
    roles |= {"drop": drop, "categorical": categorical, "metric": metric}
    stopping = (num_boost_round, early_stopping_rounds, fit_timeout and float(fit_timeout))
    prepared = []
    for name, source in sets.items():
        own: Any = {key: x.get(name) if isinstance(x, Mapping) else x for key, x in roles.items()}
        own |= {role: _listed(own[role] or ()) for role in ("drop", "categorical")}
        wanted = own.pop("metric")
        try:
            found = (read_task if _is_path(source) else make_task)(source, **own)
            chosen = _choose_metric(wanted, found.kind)
            config = RunConfig(found.kind, len(found.classes), chosen, *stopping, threads, seed)
            prepared.append(BenchmarkData(name, found, config, folds, max_rows))
        except NNBoostError as error:
            if len(sets) == 1:
                raise
            raise NNBoostError(f"{name}: {error}") from error

    _warn_about_unused(fixed)
    with tempfile.TemporaryDirectory(prefix="nnboost-") as scratch:
        runs = (folder or Path(scratch)).absolute() / "runs"
        standings = Runner(fixed, budget, runs, Path(scratch)).run(prepared, verbose)

    settings: dict[str, Any] = {"trials": trials, "timeout": timeout, "fit_timeout": fit_timeout}
    settings |= {"num_boost_round": num_boost_round, "early_stopping_rounds": early_stopping_rounds}
    settings |= {"threads": threads, "seed": seed}
    settings["machine"] = f"{platform.system()} {platform.machine()}"
    settings["versions"] = {library_of(name): version_of(name) for name in names}
    board = Leaderboard(standings, settings, folder and folder / "index.html")
    if folder is not None:
        texts = {file_name: render(board) for file_name, render in _OUTPUTS.items()}
        for file_name, text in texts.items():
            write_atomically(folder / file_name, text.encode())
    return board


def _require_at_least(least: float, **values: float | None) -> None:
    for name, value in values.items():
        if value is not None and not value >= least:
            raise NNBoostError(f"{name} must be at least {least}, not {value}")


def _choose(contenders: Sequence[str] | None) -> list[str]:
    """The contenders in a fixed order, in which the blend follows its parts."""
    given = NAMES if contenders is None else _listed(contenders)
    wanted = {"gbnn" if name.lower() == "nnboost" else name.lower() for name in given}
    for name in sorted(wanted - set(NAMES)):
        hint = nearest(name, NAMES) or f": choose from {', '.join(NAMES)}"
        raise NNBoostError(f"There is no contender {name!r}{hint}")
    if not wanted - {BLEND}:
        raise NNBoostError("Name at least one contender that is not the blend")
    return [name for name in NAMES if name in wanted]


def _params_by_contender(params: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    common = {key: value for key, value in params.items() if key not in (*NAMES, "nnboost")}
    common |= params.get("nnboost", {})
    by_contender = {method: common | dict(params.get(method, {})) for method in METHODS}
    by_contender |= {tree: dict(params.get(tree, {})) for tree in TREES}
    for contender, own in by_contender.items():
        for key, value in own.items():
            if key in _RESERVED and (contender in METHODS or _RESERVED[key] != "contenders"):
                raise NNBoostError(f"In a comparison, give {_RESERVED[key]!r} instead of {key!r}")
            if callable(value):
                raise NNBoostError(f"{key!r} is a function, which a run's process cannot receive")
            if isinstance(value, Mapping) and (hint := nearest(key, NAMES)):
                raise NNBoostError(f"There is no contender {key!r}{hint}")
    return by_contender


def _warn_about_unused(params: Mapping[str, dict[str, Any]]) -> None:
    """Here, since a run's process shows no warnings. One method may ignore another's parameter."""
    ours = {name: value for method in METHODS for name, value in params.get(method, {}).items()}
    unknown = {name: ours[name] for name in ours if main_name(name) not in Params.model_fields}
    warn_about_unused(unknown, parse({}))


def _name_sets(data: Any) -> dict[str, Any]:
    if not isinstance(data, Mapping):
        return {Path(data).name if _is_path(data) else "data": data}
    if not data:
        raise NNBoostError("There are no data sets to compare on")
    return {str(name): source for name, source in data.items()}


def _check_folder(folder: Path, sets: Mapping[str, Any]) -> Path:
    if folder.exists() and not folder.is_dir():
        raise NNBoostError(f"{folder} is a file, but the report needs a folder")
    written = {(folder / file_name).resolve() for file_name in _OUTPUTS}
    for source in sets.values():
        if _is_path(source) and Path(source).resolve() in written:
            raise NNBoostError(f"The report would overwrite {source}: choose another folder")
    return folder


def _is_path(source: Any) -> bool:
    return isinstance(source, str | os.PathLike)


def _listed(names: Sequence[str]) -> Sequence[str]:
    return [names] if isinstance(names, str) else names


def _choose_metric(metric: str | None, task: str) -> str:
    allowed = METRICS_BY_TASK[task]
    if metric is not None and metric.lower() not in allowed:
        hint = " or ".join(allowed)
        raise NNBoostError(f"The metric {metric!r} does not suit a {task} task: choose {hint}")
    return (metric or allowed[0]).lower()
