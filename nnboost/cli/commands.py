"""What each command does. Results go to standard output, and all else to standard error."""

import json
import sys
from argparse import Namespace
from collections.abc import Iterable
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

import nnboost
from nnboost._data.task import Task, read_task
from nnboost._params import given, overridden, parse
from nnboost._utils.files import write_atomically
from nnboost._utils.spreadsheet import to_csv
from nnboost.cli.predictions import predict_file
from nnboost.errors import NNBoostError

_PATIENCE = 20
#: Every other objective predicts numbers. A hinge has two classes or many, so the target decides.
_TASK_BY_OBJECTIVE = {
    "binary": "binary",
    "smooth_hinge": None,
    **dict.fromkeys(("multiclass", "multiclassova"), "multiclass"),
    **dict.fromkeys(("lambdarank", "rank_xendcg", "ranknet", "i_divergence"), "ranking"),
}


def train(args: Namespace) -> None:
    _check_output(args.out, [args.data, args.valid])
    task, params, train_set, valid_sets = _prepare(args)
    if valid_sets and "early_stopping_round" not in given(params):
        params["early_stopping_round"] = _PATIENCE
    n_rounds = args.rounds or (1000 if valid_sets else 100)
    with redirect_stdout(sys.stderr):
        booster = nnboost.train(params, train_set, n_rounds, valid_sets, ["valid"])
    _describe(task, args)
    for metric, value in booster.best_score.get("valid", {}).items():
        print(f"Validation {metric}: {value:.6g}")
    _save(booster, task, args)


def tune(args: Namespace) -> None:
    _check_output(args.out, [args.data, args.valid, args.storage and Path(args.storage)])
    task, params, train_set, valid_sets = _prepare(args)
    _describe(task, args)
    search = _options(args, "timeout", "storage", "study_name")
    search |= {"n_trials": args.trials, "nfold": args.folds}
    with redirect_stdout(sys.stderr):
        result = nnboost.tune(params, train_set, args.rounds or 1000, valid_sets, **search)
    result.best_params.pop("verbosity", None)
    print(json.dumps(result.best_params, indent=2))
    if args.out:
        _save(result.booster, task, args)


def predict(args: Namespace) -> None:
    _check_output(args.out, [args.model, args.data])
    booster = nnboost.Booster(model_file=args.model)
    table = predict_file(booster, args)
    if args.out is None:
        print(to_csv(table), end="", flush=True)
        return
    suffix = args.out.suffix.lower()
    if suffix == ".parquet":
        write_atomically(args.out, table.to_parquet(index=False))
    else:
        write_atomically(args.out, to_csv(table, "\t" if suffix == ".tsv" else ",").encode())
    _tell(args, f"Wrote {len(table):,} rows to {args.out}")


def compare(args: Namespace) -> None:
    params: dict[str, Any] = {}
    for key, value in _given_params(args).items():
        contender, _, name = key.rpartition(".")
        (params.setdefault(contender, {}) if contender else params)[name] = value
    has_twins = len({path.name for path in args.data}) < len(args.data)
    alike = "out task metric query group time drop categorical folds trials timeout fit_timeout"
    board = nnboost.compare(
        {str(path) if has_twins else path.name: path for path in args.data},
        args.target,
        contenders=args.contenders and ",".join(args.contenders).split(","),
        params=params,
        max_rows=args.rows,
        num_boost_round=args.rounds,
        verbose=not args.quiet,
        **_options(args, *alike.split(), "threads", "seed"),
    )
    assert board.report is not None
    print(f"{board}\n\nReport: {board.report.absolute().as_uri()}")
    if board.table["score"].isna().all():
        raise NNBoostError(f"No contender finished: {board.table['failure'].iloc[0]}")


def _prepare(args: Namespace) -> tuple[Task, dict[str, Any], Any, list[Any]]:
    """The task, the parameters that suit it, the training set and any validation set."""
    options = {"boosting": args.boosting, "seed": args.seed, "num_threads": args.threads}
    options |= {"verbosity": -1 if args.quiet else None, "num_iterations": args.rounds}
    chosen = {name: value for name, value in options.items() if value is not None}
    params = overridden(_given_params(args), chosen)
    kind, settings = args.task, parse(params)
    if kind is None and "objective" in given(params):
        kind = _TASK_BY_OBJECTIVE.get(settings.objective_name, "regression")

    roles = _options(args, "query", "weight", "drop", "categorical")
    task = read_task(args.data, args.target, task=kind, **roles)
    implied: dict[str, Any] = {"objective": "lambdarank" if task.kind == "ranking" else task.kind}
    if task.kind == "multiclass":
        implied["num_class"] = len(task.classes)
    train_set, valid_sets = _dataset(task), []
    if args.valid:
        roles |= {"task": task.kind, "classes": task.classes or None}
        roles["categorical"] = [*args.categorical, *task.text_columns]
        try:
            valid = read_task(args.valid, args.target, **roles)
        except NNBoostError as error:
            raise NNBoostError(f"In the validation file: {error}") from error
        if sparse.issparse(valid.features):  # a LibSVM file ends at its last column in use
            valid.features.resize(len(valid.label), task.features.shape[1])
        valid_sets.append(_dataset(valid, train_set))
    return task, overridden(implied, params), train_set, valid_sets


def _dataset(task: Task, reference: Any = None) -> Any:
    features, label, weight, sizes = task.features, task.label, task.weight, None
    if task.kind == "ranking":  # a query's rows must be adjacent
        assert task.group is not None
        rows, sizes = np.argsort(task.group, kind="stable"), np.bincount(task.group)
        features = features[rows] if sparse.issparse(features) else features.iloc[rows]
        label, weight = label[rows], None if weight is None else weight[rows]
    return nnboost.Dataset(features, label, reference, weight, sizes)


def _options(args: Namespace, *names: str) -> dict[str, Any]:
    return {name: getattr(args, name) for name in names}


def _given_params(args: Namespace) -> dict[str, Any]:
    params = {}
    if args.params:
        is_inline = args.params.lstrip().startswith("{")
        try:
            params = json.loads(args.params if is_inline else Path(args.params).read_bytes())
        except ValueError as error:
            raise NNBoostError(f"--params is not valid JSON: {error}") from None
        if not isinstance(params, dict):
            raise NNBoostError("--params must hold one JSON object")
    return overridden(params, dict(args.param))


def _describe(task: Task, args: Namespace) -> None:
    hint = " (--task overrides this)" if args.task is None and task.group is None else ""
    _tell(args, f"{args.data}: {task.describe()}{hint}")


def _save(booster: Any, task: Task, args: Namespace) -> None:
    # `predict_file` reads new files by these.
    booster._notes.update(classes=task.classes, target=task.target_name)
    booster._notes.update(columns=task.column_names, text_columns=task.text_columns)
    booster.save_model(args.out)
    _tell(args, f"FinishedRun the model to {args.out}")


def _check_output(out: Path | None, inputs: Iterable[Path | None]) -> None:
    """Find out before the work, not after it, that the result has nowhere to go."""
    if out is None:
        return
    if out.is_dir():
        raise NNBoostError(f"{out} is a folder: --out takes the name of a file")
    if not out.parent.is_dir():
        raise NNBoostError(f"The folder {out.parent} does not exist")
    if any(path and path.resolve() == out.resolve() for path in inputs):
        raise NNBoostError(f"--out would overwrite the input {out}")


def _tell(args: Namespace, message: str) -> None:
    if not args.quiet:
        print(message, file=sys.stderr)
