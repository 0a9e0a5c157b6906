"""A task from a file and its side files."""

import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from nnboost._data.fields import checked
from nnboost._data.readers import TableFile, open_table
from nnboost._data.roles import (
    SIDE_FILES,
    find_roles,
    read_side_file,
    training_frame,
    typings_like,
    unused_index,
)
from nnboost._data.schema import Schema
from nnboost._data.task import Task, make_task
from nnboost._data.task.named_columns import find_names, is_name
from nnboost.errors import NNBoostError


def read_task(
    path: str | os.PathLike[str],
    target: Any,
    schema: Schema | None = None,
    options: Mapping[str, Any] | None = None,
    usual_weight: str | None = None,
    **roles: Any,
) -> Task:
    """`make_task` for a file and its side files. LibSVM brings its own target, and perhaps queries.

    With a model's `schema`, cells are read as they were in its training. `options` are the data
    parameters, such as `weight_column`, and supply the roles that are not given. Failing those,
    the column `usual_weight` holds the weights, if the file has it.
    """
    options = options or {}
    file = open_table(path, options.get("header"))
    roles = {role: given for role, given in roles.items() if given is not None}
    if file.format == "libsvm":
        if clash := {"weight_column", "group_column", "ignore_column"} & options.keys():
            raise NNBoostError(f"{min(clash)} needs a file with columns, and this one is LibSVM")
        table, target = file.data, file.label if target is None else target
    else:
        names = {str(name).casefold() for name in file.data.columns}
        if usual_weight and usual_weight.casefold() in names and "weight_column" not in options:
            roles.setdefault("weight", usual_weight)
        table, target, roles = _typed_table(file, target, schema, options, roles)

    given = {"weight": ["weight"], "init_score": ["offset"], "group": ["query", "group"]}
    sides = {
        field: _checked_side(path, field, values, table.shape[0])
        for field in SIDE_FILES
        if roles.keys().isdisjoint(given.get(field, ()))
        and (field != "group" or file.query is None)
        and (values := read_side_file(path, field)) is not None
    }
    if roles.keys().isdisjoint(given["group"]):
        role = "query" if roles.get("task") in (None, "ranking") else "group"
        sizes = sides.get("group")
        roles[role] = file.query if sizes is None else np.repeat(np.arange(len(sizes)), sizes)
    task = make_task(table, target, **roles)
    return replace(
        task,
        weight=sides.get("weight", task.weight),
        offset=sides.get("init_score", task.offset),
        position=sides.get("position"),
        side_files=tuple(sides),
    )


def _checked_side(path: str | os.PathLike[str], field: str, values: Any, n_rows: int) -> np.ndarray:
    try:
        found = checked(field, values, n_rows)
    except NNBoostError as error:
        raise NNBoostError(f"In {path}{SIDE_FILES[field]}: {error}") from error
    return np.ones(n_rows) if found is None else found  # weights of 1


def _typed_table(
    file: TableFile,
    target: Any,
    schema: Schema | None,
    options: Mapping[str, Any],
    roles: dict[str, Any],
) -> tuple[pd.DataFrame, Any, dict[str, Any]]:
    """The file's values, its target, and `roles` with what `options` and `schema` add."""
    label = find_names(file.data, [target])[0] if is_name(target) else None
    if target is not None:
        options = {name: value for name, value in options.items() if name != "label_column"}
    found = find_roles(file, options, label)
    implied = {"weight": found.weight, "query": found.group}
    roles = {role: column for role, column in implied.items() if column is not None} | roles
    roles["drop"] = [*roles.get("drop", ()), *found.ignored]
    roles["index"] = unused_index(file, schema)
    known = typings_like(schema, list(file.data.columns), has_names=True)

    # What is not a feature or a number may hold anything, and is read as it was typed.
    numeric_roles = ("weight", "offset", "time", "upper")
    numbers = [roles[role] for role in numeric_roles if is_name(roles.get(role))]
    as_typed = [*roles.get("categorical", ()), *roles["drop"], *roles["index"]]
    as_typed += [roles[role] for role in ("query", "group", "event") if is_name(roles.get(role))]
    if known and schema:  # A model reads only its own columns.
        own = schema.positions_by_name([*map(str, file.data.columns)])
        as_typed += [*file.data.columns.delete(own)]
    parsed = {found.label, *find_names(file.data, numbers)}
    table = training_frame(file, find_names(file.data, as_typed), parsed, known)
    if found.label is None:
        return table, target, roles
    # Digits with leading zeros are a code only among the features.
    if file.format == "delimited" and table[found.label].astype(str).str.isdecimal().all():
        table[found.label] = pd.to_numeric(table[found.label])
    return table, found.label, roles
