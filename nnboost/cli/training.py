"""From the options of `train` and `tune` to their parameters and data sets."""

import json
from argparse import Namespace
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from scipy import sparse

import nnboost
from nnboost._data.frames import NOTATIONS
from nnboost._data.names import default_names
from nnboost._data.options import data_options
from nnboost._data.schema import Schema
from nnboost._data.task import Task
from nnboost._data.task.files import read_task
from nnboost._data.task.named_columns import find_names
from nnboost._model.file import saved_params
from nnboost._params import given, overridden, parse
from nnboost._params.objective import SURVIVAL
from nnboost._utils import logs
from nnboost.errors import NNBoostError

#: Every other objective predicts numbers. A hinge has two classes or many, so the target decides.
_TASK_BY_OBJECTIVE = {
    "binary": "binary",
    "smooth_hinge": None,
    **dict.fromkeys(("multiclass", "multiclassova"), "multiclass"),
    **dict.fromkeys(("lambdarank", "rank_xendcg", "ranknet", "i_divergence"), "ranking"),
}
#: The options that say which times are censored, and the objective that each implies.
_CENSORING = {"event": "survival:cox", "upper": "survival:aft"}
_ROLES = ("query", "weight", "offset", *_CENSORING)
#: These end one run, so the next does not take them over from its model.
_STOPPING_PARAMS = ("num_iterations", "early_stopping_round")
#: The parameter that gives a column the same role as each of these options.
_COLUMN_PARAMS = {"target": "label_column", "query": "group_column", "weight": "weight_column"}


@dataclass(frozen=True)
class Training:
    task: Task
    params: dict[str, Any]
    train_set: Any
    valid_sets: list[Any]
    #: What the model keeps, so that later commands read files as this one did.
    notes: dict[str, Any]

    @classmethod
    def of(cls, args: Namespace, start: Any = None) -> Self:
        """A booster to `start` from supplies whatever the options leave unsaid."""
        params = _params(args, start)
        roles = {name: getattr(args, name) for name in (*_ROLES, "drop")}
        roles |= {"task": args.task, "categorical": [*args.categorical, *named_texts(args)]}
        roles["no_weight"] = args.no_weight
        task = read_like(start, args.data, args.target, params, **roles)
        if start is not None and _lacks_weights(start, task) and not args.no_weight:
            raise NNBoostError(
                f"{args.init_model} was trained with {_lacks_weights(start, task)}, and "
                f"{args.data} has none: name them with --weight, or give --no-weight"
            )

        implied: dict[str, Any] = {"objective": task.kind.replace("ranking", "lambdarank")}
        if task.kind == "multiclass":
            implied["num_class"] = len(task.classes)
        for role in _CENSORING.keys() & task.role_columns.keys():
            implied["objective"] = _CENSORING[role]
        is_survival = parse(params).objective_name in SURVIVAL
        if is_survival and task.label.ndim == 1 and (task.label >= 0).all():
            logs.warn("Every time counts as an event. If some are censored, give --event COLUMN")
        if args.text:
            params = overridden(
                params, {"text_feature": find_names(task.features, named_texts(args))}
            )
        train_set, valid_sets = as_dataset(task), []
        if args.valid:
            roles |= {"task": task.kind, "classes": task.classes or None}
            roles["categorical"] = task.text_columns
            if start is None and NOTATIONS in getattr(task.features, "attrs", ()):
                roles["schema"] = Schema.fit(train_set)
            try:
                valid = read_like(start, args.valid, args.target, params, **roles)
            except NNBoostError as error:
                raise NNBoostError(f"In the validation file: {error}") from error
            if task.offset is not None and valid.offset is None:
                raise NNBoostError(f"{args.data} has initial scores, but {args.valid} has none")
            if sparse.issparse(valid.features):  # a LibSVM file ends at its last column in use
                valid.features.resize(len(valid.label), task.features.shape[1])
            valid_sets.append(as_dataset(valid, train_set))
        if start is not None and args.no_weight:  # or `nnboost.train` would ask for them
            start._notes.get("file_roles", {}).pop("weight_column", None)
        notes = _notes(task, _file_options(params, start).get("header"))
        return cls(task, overridden(implied, params), train_set, valid_sets, notes)


def read_like(
    booster: Any,
    path: Path,
    target: Any,
    params: dict[str, Any],
    no_weight: bool = False,
    **roles: Any,
) -> Task:
    """Read a labelled file for these parameters, and as any booster's training file was read."""
    settings = parse(params)
    if roles.get("task") is None and "objective" in given(params):
        roles["task"] = _TASK_BY_OBJECTIVE.get(settings.objective_name, "regression")
    has_censoring = any(map(roles.get, _CENSORING))
    if has_censoring and "objective" in given(params) and settings.objective_name not in SURVIVAL:
        raise NNBoostError(f"--event and --upper need the objective {' or '.join(SURVIVAL)}")
    if booster is None:
        return read_task(path, target, options=data_options(params), **roles)

    notes, schema = booster._notes, booster._predictor.schema
    options, roles["target"] = _file_options(params, booster), target
    for role in ("target", "query", "offset"):
        if not (roles.get(role) or _COLUMN_PARAMS.get(role) in options) and notes.get("columns"):
            roles[role] = notes.get(role)
    if not has_censoring:
        roles |= {role: notes.get(role) for role in _CENSORING}
    for role, parameter in _COLUMN_PARAMS.items():
        if roles.get(role) or (role == "weight" and no_weight):
            options.pop(parameter, None)
    numbered = list(range(settings.num_class)) if settings.num_class > 1 else None
    roles["classes"] = notes.get("classes") or numbered
    weight = None if no_weight else notes.get("weight")
    task = read_task(path, schema=schema, options=options, usual_weight=weight, **roles)
    if "init_score" in notes.get("side_files", ()) and task.offset is None:
        raise NNBoostError(f"The model was trained on initial scores: it needs {path}.init")
    if sparse.issparse(task.features):
        task.features.resize(len(task.label), booster.num_feature())
    return task


def labelled_rows(booster: Any, args: Namespace) -> Any:
    """The Dataset in `args.data`, for a command that examines or remakes a model."""
    roles = {name: getattr(args, name) for name in (*_ROLES, "no_weight")}
    task = read_like(booster, args.data, args.target, model_params(booster), **roles)
    if (weights := _lacks_weights(booster, task)) and not args.no_weight:
        logs.warn(f"The model was trained with {weights}, but the rows of {args.data} count alike")
    return as_dataset(task)


def _file_options(params: dict[str, Any], booster: Any) -> dict[str, Any]:
    """The data parameters, with those of a booster that Python trained on a file as defaults."""
    notes = {} if booster is None else booster._notes
    earlier = notes.get("file_roles", {})
    if "columns" in notes:  # The command has noted the same roles by its own names.
        earlier = {"header": earlier.get("header")}
    return earlier | data_options(params)


def _notes(task: Task, header: bool | None) -> dict[str, Any]:
    """Names of columns and classes, and no other cell of the training rows."""
    names = {"target": task.target_name, **task.role_columns}
    notes: dict[str, Any] = dict.fromkeys(_ROLES) | names
    notes |= {"classes": task.classes, "columns": task.column_names}
    # So that `nnboost.train` goes on from this model with the same roles.
    file_roles: dict[str, Any] = {} if header is None else {"header": header}
    if task.column_names != default_names(len(task.column_names)):
        file_roles |= {
            name: [names[role]] for role, name in _COLUMN_PARAMS.items() if role in names
        }
    for role in _CENSORING.keys() & names.keys():
        file_roles["censoring_column"] = names[role]
    return notes | {"side_files": list(task.side_files), "file_roles": file_roles}


def _lacks_weights(booster: Any, task: Task) -> str:
    """The weights of the booster's training, in words, if these rows have none."""
    if task.weight is not None:
        return ""
    if name := booster._notes.get("weight"):
        return f"the weights in the column {name!r}"
    return "a .weight file" if "weight" in booster._notes.get("side_files", ()) else ""


def as_dataset(task: Task, reference: Any = None) -> Any:
    features, sizes = task.features, None
    fields = [task.label, task.weight, task.offset, task.position]
    if task.kind == "ranking":  # a query's rows must be adjacent
        assert task.group is not None
        rows, sizes = np.argsort(task.group, kind="stable"), np.bincount(task.group)
        features = features[rows] if sparse.issparse(features) else features.iloc[rows]
        fields = [None if each is None else each[rows] for each in fields]
    label, weight, offset, position = fields
    return nnboost.Dataset(features, label, reference, weight, sizes, offset, position=position)


def named_texts(args: Namespace) -> list[str]:
    return [] if args.text == ["none"] else args.text


def given_params(args: Namespace) -> dict[str, Any]:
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


def model_params(booster: Any) -> dict[str, Any]:
    saved = saved_params(booster._predictor.params)
    return {name: value for name, value in saved.items() if name not in _STOPPING_PARAMS}


def _params(args: Namespace, start: Any) -> dict[str, Any]:
    options = {"boosting": args.boosting, "seed": args.seed, "num_threads": args.threads}
    options |= {"verbosity": -1 if args.quiet else None, "num_iterations": args.rounds}
    options["time_limit"] = args.time_limit
    chosen = {name: value for name, value in options.items() if value is not None}
    inherited = {} if start is None else model_params(start)
    return overridden(overridden(inherited, given_params(args)), chosen)
