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
from nnboost._data.schema import Schema
from nnboost._data.task import Task, find_columns, read_task
from nnboost._model.file import saved_params
from nnboost._params import given, overridden, parse
from nnboost.errors import NNBoostError

#: Every other objective predicts numbers. A hinge has two classes or many, so the target decides.
_TASK_BY_OBJECTIVE = {
    "binary": "binary",
    "smooth_hinge": None,
    **dict.fromkeys(("multiclass", "multiclassova"), "multiclass"),
    **dict.fromkeys(("lambdarank", "rank_xendcg", "ranknet", "i_divergence"), "ranking"),
}
#: These end one run, so the next does not take them over from its model.
_STOPPING_PARAMS = ("num_iterations", "early_stopping_round")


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
        roles = {name: getattr(args, name) for name in ("query", "weight", "offset", "drop")}
        roles |= {"task": args.task, "categorical": [*args.categorical, *named_texts(args)]}
        task = read_like(start, args.data, args.target, params, **roles)

        implied: dict[str, Any] = {"objective": task.kind.replace("ranking", "lambdarank")}
        if task.kind == "multiclass":
            implied["num_class"] = len(task.classes)
        if args.text:
            params = overridden(
                params, {"text_feature": find_columns(task.features, named_texts(args))}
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
            if sparse.issparse(valid.features):  # a LibSVM file ends at its last column in use
                valid.features.resize(len(valid.label), task.features.shape[1])
            valid_sets.append(as_dataset(valid, train_set))
        earlier = {} if start is None else start._notes
        notes = {"classes": task.classes, "target": task.target_name, "offset": task.offset_name}
        notes |= {"columns": task.column_names, "query": args.query or earlier.get("query")}
        return cls(task, overridden(implied, params), train_set, valid_sets, notes)


def read_like(booster: Any, path: Path, target: Any, params: dict[str, Any], **roles: Any) -> Task:
    """Read a labelled file for these parameters, and as any booster's training file was read."""
    settings = parse(params)
    if roles.get("task") is None and "objective" in given(params):
        roles["task"] = _TASK_BY_OBJECTIVE.get(settings.objective_name, "regression")
    if booster is None:
        return read_task(path, target, **roles)
    notes, schema = booster._notes, booster._predictor.schema
    numbered = list(range(settings.num_class)) if settings.num_class > 1 else None
    roles["classes"] = notes.get("classes") or numbered
    roles |= {name: roles.get(name) or notes.get(name) for name in ("query", "offset")}
    target = target or (notes["target"] if notes.get("columns") else None)
    task = read_task(path, target, schema, **roles)
    if sparse.issparse(task.features):
        task.features.resize(len(task.label), booster.num_feature())
    return task


def labelled_rows(booster: Any, args: Namespace) -> Any:
    """The Dataset in `args.data`, for a command that examines or remakes a model."""
    roles = {name: getattr(args, name) for name in ("query", "weight", "offset")}
    return as_dataset(read_like(booster, args.data, args.target, model_params(booster), **roles))


def as_dataset(task: Task, reference: Any = None) -> Any:
    features, fields, sizes = task.features, [task.label, task.weight, task.offset], None
    if task.kind == "ranking":  # a query's rows must be adjacent
        assert task.group is not None
        rows, sizes = np.argsort(task.group, kind="stable"), np.bincount(task.group)
        features = features[rows] if sparse.issparse(features) else features.iloc[rows]
        fields = [None if each is None else each[rows] for each in fields]
    label, weight, offset = fields
    return nnboost.Dataset(features, label, reference, weight, sizes, offset)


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
    chosen = {name: value for name, value in options.items() if value is not None}
    inherited = {} if start is None else model_params(start)
    return overridden(overridden(inherited, given_params(args)), chosen)
