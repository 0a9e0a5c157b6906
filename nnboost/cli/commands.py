"""What each command does. Results go to standard output, and all else to standard error."""

import io
import json
import sys
from argparse import Namespace
from collections.abc import Iterable
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import nnboost
from nnboost._data.roles import SIDE_FILES
from nnboost._data.task import Task
from nnboost._model.ensemble import Ensemble
from nnboost._params import given
from nnboost._utils import logs
from nnboost.cli.output import write_pieces
from nnboost.cli.predictions import predict_file
from nnboost.cli.training import Training, given_params, labelled_rows
from nnboost.errors import NNBoostError

_PATIENCE = 20


def train(args: Namespace) -> None:
    from nnboost._training.continuation import last_constant
    from nnboost.cli.leaks import warn_of_leaks
    from nnboost.cli.scores import score_lines  # it needs torch, and `predict` does not

    _check_output(args.out, [args.data, args.valid, args.init_model])
    start = args.init_model and nnboost.Booster(model_file=args.init_model)
    run = Training.of(args, start)
    _describe(run.task, args, start.num_feature() if start else run.task.features.shape[1])
    if run.valid_sets and "early_stopping_round" not in given(run.params):
        run.params["early_stopping_round"] = _PATIENCE
    n_rounds = args.rounds or (1000 if run.valid_sets else 100)
    with redirect_stdout(sys.stderr):
        booster = nnboost.train(
            *(run.params, run.train_set, n_rounds, run.valid_sets, ["valid"]),
            init_model=start,
            keep_training_booster=True,
        )
    _save(booster, args, run.notes)
    if lines := score_lines(booster, run.task.kind, run.valid_sets):
        print(*lines, sep="\n")
        # The tables are fitted to all the rows, so no held-out row can score them.
        last = booster._predictor.model.terms[-1].model
        if not run.valid_sets and isinstance(last, Ensemble) and last.mixture.corrections:
            _tell(args, "These scores leave out the lookup tables' gain. To count it, give --valid")
    elif start and last_constant(booster._predictor.model):
        _tell(args, "New networks did not help on these rows. For a score, give --valid")
    elif not run.valid_sets:
        _tell(args, "No rows were held out, so there is no score. For one, give --valid")
    warn_of_leaks(booster, run.task, run.train_set)


def tune(args: Namespace) -> None:
    _check_output(args.out, [args.data, args.valid, args.storage and Path(args.storage)])
    run = Training.of(args)
    _describe(run.task, args, run.task.features.shape[1])
    search = _options(args, "timeout", "storage", "study_name")
    search |= {"n_trials": args.trials, "nfold": args.folds}
    n_rounds = args.rounds or 1000
    with redirect_stdout(sys.stderr):
        result = nnboost.tune(run.params, run.train_set, n_rounds, run.valid_sets, **search)
    result.best_params.pop("verbosity", None)
    print(json.dumps(result.best_params, indent=2))
    if args.out:
        _save(result.booster, args, run.notes)


def report(args: Namespace) -> None:
    _check_output(args.out, [args.model, args.data])
    if args.target and not args.data:
        raise NNBoostError("--target needs the file that has that column, after the model")
    for name, value in _options(args, "weight", "offset", "query", "event", "upper", "by").items():
        if value and not args.target:
            raise NNBoostError(f"--{name} needs --target")
    booster = _load(args)
    rows = labelled_rows(booster, args) if args.target else args.data
    page = booster.report(rows, args.out, by=args.by)
    print(f"Report: {page.absolute().as_uri()}")


def compact(args: Namespace) -> None:
    _check_output(args.out, [args.model, args.data])
    booster = _load(args)
    with redirect_stdout(io.StringIO() if args.quiet else sys.stderr):
        small = booster.compact(labelled_rows(booster, args), args.tolerance)
    _save(small, args, {})
    print(f"Added loss: {0 if small is booster else small.added_loss:.2%}")
    print(f"File: {args.out.stat().st_size:,} bytes, from {args.model.stat().st_size:,}")


def export(args: Namespace) -> None:
    _check_output(args.out, [args.model])
    booster = _load(args)
    typed = {name: value for name, value in _options(args, "inputs", "dtype").items() if value}
    booster.to_onnx(args.out, raw_score=args.raw_score, **typed)
    if booster._notes.get("offset") or "init_score" in booster._notes.get("side_files", ()):
        logs.warn("The graph leaves out the model's offset, which belongs on the raw score")
    _tell(args, f"Wrote the graph to {args.out}")


def predict(args: Namespace) -> None:
    _check_output(args.out, [args.model, args.data])
    booster = _load(args)
    n_rows = write_pieces(predict_file(booster, args), args.out)
    if args.out:
        _tell(args, f"Wrote {n_rows:,} rows to {args.out}")


def compare(args: Namespace) -> None:
    params: dict[str, Any] = {}
    for key, value in given_params(args).items():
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
        **_options(args, *alike.split(), "weight", "threads", "seed"),
    )
    assert board.report is not None
    print(f"{board}\n\nReport: {board.report.absolute().as_uri()}")
    if board.table["score"].isna().all():
        raise NNBoostError(f"No contender finished: {board.table['failure'].iloc[0]}")


def _load(args: Namespace) -> Any:
    return nnboost.Booster({"num_threads": args.threads or 0}, model_file=args.model)


def _options(args: Namespace, *names: str) -> dict[str, Any]:
    return {name: getattr(args, name) for name in names}


def _describe(task: Task, args: Namespace, n_features: int) -> None:
    is_inferred = args.task is None and task.group is None and task.label.ndim == 1
    hint = " (--task overrides this)" if is_inferred else ""
    _tell(args, f"{args.data}: {task.describe(n_features)}{hint}")
    for field in task.side_files:
        _tell(args, f"Read {args.data}{SIDE_FILES[field]}")


def _save(booster: Any, args: Namespace, notes: dict[str, Any]) -> None:
    booster._notes.update(notes)
    booster.save_model(args.out)
    _tell(args, f"Saved the model to {args.out}")


def _check_output(out: Path | None, inputs: Iterable[Path | None]) -> None:
    """Find out before the work, not after it, that the result has nowhere to go."""
    if out is None:
        return
    if out.is_dir():
        raise NNBoostError(f"{out} is a folder: --out takes the name of a file")
    if not out.parent.is_dir():
        raise NNBoostError(f"The folder {out.parent} does not exist")
    if any(path and _is_same_file(path, out) for path in inputs):
        raise NNBoostError(f"--out would overwrite the input {out}")


def _is_same_file(first: Path, second: Path) -> bool:
    """Some file systems ignore case, so that two spellings can name one file."""
    if first.exists() and second.exists():
        return first.samefile(second)
    return first.resolve() == second.resolve()


def _tell(args: Namespace, message: str) -> None:
    if not args.quiet:
        print(message, file=sys.stderr)
