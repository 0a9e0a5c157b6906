"""The options of each command, and their help."""

import argparse
import json
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

from nnboost import __version__

_FILES = "CSV, TSV, xlsx, parquet or LibSVM"
_EXAMPLES = {
    "train": "houses.csv --target price --out houses.nnb",
    "predict": "houses.nnb new.csv --out prices.csv",
    "report": "houses.nnb test.csv --target price --out houses.html",
    "compact": "houses.nnb houses.csv --out small.nnb",
    "export": "houses.nnb --out houses.onnx",
    "tune": "houses.csv --target price --trials 30 --storage study.db --out houses.nnb",
    "compare": "houses.csv --target price --trials 20 --out report",
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"nnboost: error: {message} (see '{self.prog} --help')\n")


def build_parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="nnboost", description="Gradient boosting with neural learners.")
    parser.add_argument("--version", action="version", version=f"nnboost {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for declare, summary in (
        (_train, "fit a model and save it"),
        (_predict, "predict each row of a file"),
        (_report, "write one HTML page about a model"),
        (_compact, "make a small model that predicts nearly the same"),
        (_export, "write a model as an ONNX file"),
        (_tune, "search for better parameters, and print them as JSON"),
        (_compare, "rank nnboost, LightGBM, XGBoost, CatBoost and a blend on your data"),
    ):
        name = declare.__name__.lstrip("_")
        command = commands.add_parser(
            name,
            help=summary,
            description=f"{summary[0].upper()}{summary[1:]}.",
            epilog=f"example:\n  nnboost {name} {_EXAMPLES[name]}",
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )
        declare(command)
        add = command.add_argument
        add("--threads", type=_count, metavar="N", help="processor threads to use")
        add("-q", "--quiet", action="store_true", help="show no progress")
    return parser


def _train(parser: argparse.ArgumentParser) -> None:
    _training(parser, rounds="100, or up to 1000 with --valid")
    _out(parser, "where to save the model (default: %(default)s)", "--model", default="model.nnb")
    meaning = "a model to go on from; its columns' roles and its parameters are the defaults"
    parser.add_argument("--init-model", type=Path, metavar="FILE", help=meaning)
    _no_weight(parser)
    meaning = "fit for at most about this long, and save the best model so far"
    parser.add_argument("--time-limit", type=_seconds, metavar="SECONDS", help=meaning)


def _predict(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", type=Path, help="a saved model")
    add("data", type=Path, help=f"a {_FILES} file; columns are matched by name")
    _out(parser, "a CSV, TSV or parquet file (default: print)")
    _columns(parser, "--keep", "columns to copy beside the predictions, such as an id")
    add("--keep-empty-rows", action="store_true", help="give an empty row for each in the data")
    add("--raw-score", action="store_true", help="give scores before the objective's link")
    add("--contributions", action="store_true", help="add each column's part in the raw score")
    add(
        "--reasons",
        type=_count,
        metavar="K",
        help="add the K columns that speak most for each prediction",
    )
    meaning = "add each row's chance of having had no event by these times, as in 30,365"
    add("--times", type=_times, metavar="T,T", help=meaning)
    add = parser.add_mutually_exclusive_group().add_argument
    add("--offset", metavar="COLUMN", help="add it to the raw score (default: that of training)")
    add("--no-offset", action="store_true", help="leave out the offset of training")


def _report(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", type=Path, help="a saved model")
    add("data", type=Path, nargs="?", help=f"a {_FILES} file, to show its drift")
    _out(parser, "where to write (default: %(default)s)", default="report.html")
    add("--by", metavar="COLUMN", help="also give the metrics for each value of this column")
    _labels(parser, "the labels, to show metrics, cut-offs, calibration or residuals, and lift")


def _labels(parser: argparse.ArgumentParser, meaning: str) -> None:
    group = parser.add_argument_group("columns")
    add = group.add_argument
    add("-t", "--target", metavar="COLUMN", help=meaning)
    add("--query", metavar="COLUMN", help="the query ids (default: as in training)")
    add("--offset", metavar="COLUMN", help="added to the raw score (default: as in training)")
    add("--weight", metavar="COLUMN", help="the row weights (default: as in training)")
    _no_weight(parser)
    _censoring(group)


def _censoring(group: Any) -> None:
    add = group.add_mutually_exclusive_group().add_argument
    meaning = "for a target that is a time: 1 if the event happened then, 0 if it had not yet"
    add("--event", metavar="COLUMN", help=meaning)
    meaning = "for an event between the target and this time; empty if it has not happened"
    add("--upper", metavar="COLUMN", help=meaning)


def _no_weight(parser: argparse.ArgumentParser) -> None:
    meaning = "do without the weights that the model was trained with"
    parser.add_argument("--no-weight", action="store_true", help=meaning)


def _compact(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", type=Path, help="a saved model")
    add("data", type=Path, help=f"a {_FILES} file of the training rows, or of others with labels")
    _out(parser, "where to save the small model (default: %(default)s)", default="compact.nnb")
    meaning = "the most loss to add, as a share of the model's (default: %(default)s)"
    add("--tolerance", type=_share, default=0.01, metavar="SHARE", help=meaning)
    _labels(parser, "the labels (default: as in training)")


def _export(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", type=Path, help="a saved model")
    _out(parser, "where to write (default: %(default)s)", default="model.onnx")
    meaning = "one float matrix, or an input per column (default: columns, given categories)"
    add("--inputs", choices=("matrix", "columns"), help=meaning)
    meaning = "the matrix's type (default: float32 where that loses nothing)"
    add("--dtype", choices=("float32", "float64"), help=meaning)
    add("--raw-score", action="store_true", help="give scores before the objective's link")


def _tune(parser: argparse.ArgumentParser) -> None:
    _training(parser, rounds="up to 1000")
    _out(parser, "save the best model here", "--model")
    parser.set_defaults(no_weight=False, time_limit=None)
    add = parser.add_argument_group("search").add_argument
    add("--trials", type=_count, metavar="N", help="trials in all (default: 20 without --timeout)")
    add("--timeout", type=_seconds, metavar="SECONDS", help="start no trial after this long")
    add("--folds", type=_count, default=3, metavar="N", help="without --valid (default: 3)")
    add("--storage", metavar="FILE", help="a SQLite file or database URL, to resume or share")
    add("--study-name", default="nnboost", metavar="NAME", help="the study within the storage")


def _compare(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", type=Path, nargs="+", help=f"one or more {_FILES} files")
    meaning = "for index.html, JSON and CSV; the same folder resumes (default: %(default)s)"
    _out(parser, meaning, default="report", metavar="FOLDER")
    _roles(parser)

    add = parser.add_argument_group("splits").add_argument
    add("--folds", type=_count, default=3, metavar="N", help="1 for a single split (default: 3)")
    add("--group", metavar="COLUMN", help="never split rows that share this value")
    add("--time", metavar="COLUMN", help="test on rows that are later by this column")
    add("--rows", type=_count, metavar="N", help="use a sample of about this many rows")
    add("--seed", type=int, default=0, metavar="N", help="for splits and models (default: 0)")

    contest = parser.add_argument_group("contest")
    add = contest.add_argument
    names = "gbnn, grownet, resfgb, lightgbm, xgboost, catboost, blend"
    add("--contenders", nargs="+", metavar="NAME", help=f"some of {names} (default: all)")
    add("--metric", help="rmse or mae; logloss, auc or error; ndcg (default: the task's first)")
    add("--trials", type=int, default=0, metavar="N", help="also tune, with N trials in each fold")
    add("--timeout", type=_seconds, metavar="SECONDS", help="also tune, for this long in each fold")
    add("--fit-timeout", type=_seconds, metavar="SECONDS", help="end any one fit after this long")
    add("--rounds", type=_count, default=2000, metavar="N", help="the most rounds (default: 2000)")
    _parameters(contest, "a parameter of nnboost, or of one contender as lightgbm.num_leaves=63")


def _training(parser: argparse.ArgumentParser, rounds: str) -> None:
    parser.add_argument("data", type=Path, help=f"a {_FILES} file")
    group = _roles(parser)
    _columns(group, "--text", "columns to learn from by their words, or none (default: found)")
    meaning = "a column to add to the raw score, such as the logarithm of exposure"
    group.add_argument("--offset", metavar="COLUMN", help=meaning)
    _censoring(group)
    training = parser.add_argument_group("training")
    add = training.add_argument
    add("--valid", type=Path, metavar="FILE", help="held-out rows, to stop early on")
    add("--boosting", choices=("gbnn", "grownet", "resfgb"), help="the method (default: gbnn)")
    add("--rounds", type=_count, metavar="N", help=f"boosting rounds (default: {rounds})")
    add("--seed", type=int, metavar="N", help="decides every random draw (default: 0)")
    _parameters(training, "any parameter of nnboost.train, such as preset=fast; repeatable")


def _roles(parser: argparse.ArgumentParser) -> Any:
    group = parser.add_argument_group("columns")
    add = group.add_argument
    add("-t", "--target", metavar="COLUMN", help="the column to predict; LibSVM has its own")
    tasks = ("regression", "binary", "multiclass", "ranking")
    add("--task", choices=tasks, help="default: inferred from the target")
    add("--query", metavar="COLUMN", help="the column of query ids, which means ranking")
    _columns(group, "--drop", "columns to leave out")
    _columns(group, "--categorical", "columns to read as categories though they hold numbers")
    add("--weight", metavar="COLUMN", help="the column of row weights")
    return group


def _out(parser: Any, meaning: str, *aliases: str, metavar: str = "FILE", **more: str) -> None:
    parser.add_argument("-o", "--out", *aliases, type=Path, metavar=metavar, help=meaning, **more)


def _columns(group: Any, flag: str, meaning: str) -> None:
    group.add_argument(flag, nargs="+", action="extend", default=[], metavar="COLUMN", help=meaning)


def _parameters(group: Any, meaning: str) -> None:
    add, repeated = group.add_argument, {"action": "append", "default": []}
    add("-p", "--param", type=_assignment, metavar="NAME=VALUE", help=meaning, **repeated)
    add("--params", metavar="JSON", help="parameters as a JSON object, or a file that holds one")


def _assignment(text: str) -> tuple[str, Any]:
    name, sign, value = (part.strip() for part in text.partition("="))
    if not (name and sign):
        raise argparse.ArgumentTypeError(f"{text!r} is not NAME=VALUE")
    try:
        return name, json.loads(value)
    except ValueError:
        return name, value


def _times(text: str) -> list[float]:
    return list(dict.fromkeys(map(_time, text.split(","))))


def _positive(kind: type, wanted: str) -> Callable[[str], Any]:
    def convert(text: str) -> Any:
        with suppress(ValueError):
            if 0 < kind(text) < float("inf"):
                return kind(text)
        raise argparse.ArgumentTypeError(f"{text!r} is not {wanted}")

    return convert


_count = _positive(int, "a whole number above 0")
_share = _positive(float, "a share above 0, such as 0.01")
_seconds = _positive(float, "a number of seconds above 0")
_time = _positive(float, "a time above 0")
