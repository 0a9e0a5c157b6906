"""From a table and the roles of its columns to features, labels and a task."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy import sparse

from nnboost._data.fields import checked
from nnboost._data.frames import frame_table, to_pandas
from nnboost._data.readers import TableFile, index_columns, open_table
from nnboost._data.roles import (
    SIDE_FILES,
    find_roles,
    read_side_file,
    training_frame,
    typings_like,
    unused_index,
)
from nnboost._data.schema import Schema
from nnboost._data.tables import Kind
from nnboost._utils import logs
from nnboost.errors import NNBoostError
from nnboost_adapters.rows import is_instance

TASKS = ("regression", "binary", "multiclass", "ranking")
#: A target of whole numbers can be classes if it has at most this many values.
MAX_NUMBERED_CLASSES = 20
_MIN_ROWS_PER_CLASS = 5
_MAX_RELEVANCE = 30


@dataclass(frozen=True)
class Task:
    """A table split into features, labels and the other roles, and what is to be predicted."""

    features: Any  # a pandas frame or a CSR matrix
    #: Numbers, or positions in `classes`.
    label: np.ndarray
    #: One of `TASKS`.
    kind: str
    classes: list[Any]
    target_name: str
    #: Of the whole table, features or not.
    column_names: list[str]
    weight: np.ndarray | None = None
    #: Numbers from 0 for the groups, which in ranking are the queries.
    group: np.ndarray | None = None
    time: np.ndarray | None = None
    #: Added to the raw score, as `init_score` is.
    offset: np.ndarray | None = None
    #: In ranking, the position at which each row was shown.
    position: np.ndarray | None = None
    #: The name of the column that has each of the roles "query", "weight" and "offset".
    role_columns: Mapping[str, str] = field(default_factory=dict)
    #: The fields that came from side files, as `SIDE_FILES` names them.
    side_files: tuple[str, ...] = ()

    @property
    def text_columns(self) -> list[str]:
        """The features that hold strings."""
        if sparse.issparse(self.features):
            return []
        kinds = zip(self.features.dtypes.items(), frame_table(self.features).kinds, strict=True)
        return [name for (name, t), kind in kinds if t.kind in "OSU" and kind is not Kind.VECTOR]

    def describe(self, n_features: int) -> str:
        words = {"binary": "binary classification", "multiclass": f"{len(self.classes)} classes"}
        return (
            f"{len(self.label):,} rows, {n_features:,} features, {words.get(self.kind, self.kind)}"
        )


def make_task(
    table: Any,
    target: Any,
    *,
    task: str | None = None,
    classes: Sequence[Any] | None = None,
    query: Any = None,
    group: Any = None,
    time: Any = None,
    weight: Any = None,
    offset: Any = None,
    drop: Sequence[str] = (),
    categorical: Sequence[str] = (),
    index: Sequence[Any] | None = None,
) -> Task:
    """Give columns their roles. Each is a column's name or an array with a value for every row.

    `classes` are those of the training rows, when these are validation rows. `index` lists the
    columns of a saved row index, which by default are found.
    """
    if task not in (None, *TASKS):
        raise NNBoostError(f"task={task!r} is not one of {', '.join(TASKS)}")
    table = _as_table(table)
    if table.shape[0] == 0:
        raise NNBoostError("The data has no rows")
    if query is not None and (group is not None or task not in (None, "ranking")):
        raise NNBoostError("A query column means ranking, so it goes with no group or other task")
    if query is not None:
        task, group = "ranking", query
    if task == "ranking" and group is None:
        raise NNBoostError("Ranking needs the column that names each row's query")
    if task != "ranking" and group is not None and time is not None:
        raise NNBoostError("Choose grouped or time-ordered splits: both at once are not supported")

    values = _column(table, target, "target")
    if _is_name(target) and values.name in find_columns(table, drop):
        raise NNBoostError(f"{values.name!r} is the target, so it cannot be dropped")
    task = task or infer_task(values)
    label, classes = _read_label(values, task, classes)
    unused = [role for role in (target, group, weight, offset) if _is_name(role)]
    if index is None:
        index = [] if sparse.issparse(table) else index_columns(table)
    unused += [column for column in index if column not in find_columns(table, categorical)]
    named = {"query": query, "weight": weight, "offset": offset}
    return Task(
        _features(table, [*unused, *drop], categorical),
        label,
        task,
        classes,
        str(values.name),
        [] if sparse.issparse(table) else [str(name) for name in table.columns],
        weight=None if weight is None else read_numbers(_column(table, weight, "weight"), "weight"),
        group=None if group is None else pd.factorize(_column(table, group, "group"))[0],
        time=None if time is None else _times(_column(table, time, "time")),
        offset=None if offset is None else read_numbers(_column(table, offset, "offset"), "offset"),
        role_columns={
            role: str(find_columns(table, [name])[0])
            for role, name in named.items()
            if _is_name(name)
        },
    )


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

    has_queries = "query" in roles or "group" in roles
    is_given = {"weight": "weight" in roles, "init_score": "offset" in roles}
    is_given["group"] = has_queries or file.query is not None
    found = {
        name: _side_field(path, name, table.shape[0])
        for name in SIDE_FILES
        if not is_given.get(name)
    }
    sides = {name: values for name, values in found.items() if values is not None}
    if not has_queries:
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


def _side_field(path: str | os.PathLike[str], name: str, n_rows: int) -> np.ndarray | None:
    """The checked values of a side file, or None if there is none."""
    values = read_side_file(path, name)
    try:
        found = checked(name, values, n_rows)
    except NNBoostError as error:
        raise NNBoostError(f"In {path}{SIDE_FILES[name]}: {error}") from error
    return np.ones(n_rows) if found is None and values is not None else found  # weights of 1


def _typed_table(
    file: TableFile,
    target: Any,
    schema: Schema | None,
    options: Mapping[str, Any],
    roles: dict[str, Any],
) -> tuple[pd.DataFrame, Any, dict[str, Any]]:
    """The file's values, its target, and `roles` with what `options` and `schema` add."""
    label = find_columns(file.data, [target])[0] if _is_name(target) else None
    if target is not None:
        options = {name: value for name, value in options.items() if name != "label_column"}
    found = find_roles(file, options, label)
    implied = {"weight": found.weight, "query": found.group}
    roles = {role: column for role, column in implied.items() if column is not None} | roles
    roles["drop"] = [*roles.get("drop", ()), *found.ignored]
    roles["index"] = unused_index(file, schema)
    known = typings_like(schema, list(file.data.columns), has_names=True)

    # What is not a feature or a number may hold anything, and is read as it was typed.
    numbers = [roles[role] for role in ("weight", "offset", "time") if _is_name(roles.get(role))]
    as_typed = [*roles.get("categorical", ()), *roles["drop"], *roles["index"]]
    as_typed += [roles[role] for role in ("query", "group") if _is_name(roles.get(role))]
    if known and schema:  # A model reads only its own columns.
        own = schema.positions_by_name([*map(str, file.data.columns)])
        as_typed += [*file.data.columns.delete(own)]
    parsed = {found.label, *find_columns(file.data, numbers)}
    table = training_frame(file, find_columns(file.data, as_typed), parsed, known)
    if found.label is None:
        return table, target, roles
    # Digits with leading zeros are a code only among the features.
    if file.format == "delimited" and table[found.label].astype(str).str.isdecimal().all():
        table[found.label] = pd.to_numeric(table[found.label])
    return table, found.label, roles


def infer_task(target: pd.Series) -> str:
    """Choose one of `TASKS`, with a warning if the target could be classes as well as amounts."""
    n_values = target.nunique()
    if n_values == 2:
        return "binary"
    if not pd.api.types.is_numeric_dtype(target):
        if n_values > max(MAX_NUMBERED_CLASSES, len(target) / 2):
            raise NNBoostError(
                f"The target {target.name!r} holds neither numbers nor classes: it has {n_values} "
                f"different values in {len(target)} rows, such as {str(target.iloc[0])!r}"
            )
        return "multiclass"
    is_few = 2 < n_values <= min(MAX_NUMBERED_CLASSES, len(target) / _MIN_ROWS_PER_CLASS)
    if not (is_few and (target.astype(float) % 1 == 0).all()):
        return "regression"
    is_count = _tails_off(target.value_counts().sort_index().to_numpy(float))
    task, other = ("regression", "multiclass") if is_count else ("multiclass", "regression")
    logs.warn(
        f"The target {target.name!r} has {n_values} whole numbers, which could be classes or "
        f"amounts such as counts. It is read as {'amounts' if is_count else 'classes'}: confirm "
        f"that with --task {task}, or pass --task {other} (in Python, task={other!r})"
    )
    return task


def _tails_off(n_rows: np.ndarray) -> bool:
    """Whether a histogram rises to one peak and then falls to a tenth of it, as counts do."""
    peak, steps = n_rows.argmax(), np.diff(n_rows)
    steps[:peak] *= -1
    noise = 2 * np.sqrt(n_rows[1:] + n_rows[:-1])
    return bool((steps <= noise).all() and n_rows[-1] < n_rows[peak] / 10 and len(steps) > peak + 1)


def find_columns(table: Any, names: Sequence[Any]) -> list[Any]:
    """The table's own spelling of each name. Letter case counts only where it tells two apart."""
    known = [] if sparse.issparse(table) else list(table.columns)
    folded = [str(each).casefold() for each in known]

    def find(name: Any) -> Any:
        key = str(name).casefold()
        if name in known:
            return name
        if folded.count(key) == 1:
            return known[folded.index(key)]
        close = get_close_matches(key, folded, n=1)
        hint = f" (did you mean {known[folded.index(close[0])]!r}?)" if close else _choices(table)
        raise NNBoostError(f"There is no column {name!r}{hint}")

    return [find(name) for name in names]


def _choices(table: Any) -> str:
    if sparse.issparse(table):
        return "; LibSVM files and sparse matrices have no column names"
    more = ", ..." if table.shape[1] > 8 else ""
    return f"; the columns are {', '.join(map(repr, table.columns[:8]))}{more}"


def _as_table(data: Any) -> Any:
    if sparse.issparse(data):
        return sparse.csr_matrix(data)
    is_arrow = isinstance(data, pa.Table | pa.RecordBatch) or is_instance(
        data, "polars", "DataFrame"
    )
    frame = to_pandas(data) if is_arrow else data
    if isinstance(frame, np.ndarray | list):
        frame = pd.DataFrame(frame).infer_objects()
    if not isinstance(frame, pd.DataFrame):
        raise TypeError(f"data must be a table, an array or a path, not {type(data).__name__}")
    for name in frame.columns[frame.columns.duplicated()]:
        raise NNBoostError(f"More than one column is named {name!r}")
    return frame


def _is_name(role: Any) -> bool:
    return isinstance(role, str | int)


def _column(table: Any, given: Any, role: str) -> pd.Series:
    if given is None:
        raise NNBoostError(f"Name the {role} column{_choices(table)}")
    if _is_name(given):
        given = table[find_columns(table, [given])[0]]
    if np.shape(given) != (table.shape[0],):
        raise NNBoostError(f"The {role} has shape {np.shape(given)} for {table.shape[0]} rows")
    values = pd.Series(given).infer_objects()
    values = values.rename(role) if values.name is None else values
    _refuse_rows(values, values.isna(), f"The {role} {values.name!r} is missing")
    return values


def _refuse_rows(values: pd.Series, is_bad: Any, complaint: str) -> None:
    if len(rows := np.flatnonzero(is_bad)):
        value = values.iloc[rows[0]]
        shown = "" if pd.isna(value) else f" ({str(value)!r})"
        others = f" and {len(rows) - 1} more" if len(rows) > 1 else ""
        raise NNBoostError(f"{complaint} in data row {rows[0] + 1}{shown}{others}")


def read_numbers(values: pd.Series, role: str) -> np.ndarray:
    numbers = pd.to_numeric(values.astype(object), errors="coerce").to_numpy(float, na_value=np.nan)
    _refuse_rows(values, ~np.isfinite(numbers), f"The {role} {values.name!r} is not a number")
    return numbers


def _times(values: pd.Series) -> np.ndarray:
    if pd.api.types.infer_dtype(values) in ("datetime64", "datetime", "date"):
        return pd.DatetimeIndex(pd.to_datetime(values, utc=True)).asi8
    if pd.api.types.is_numeric_dtype(values):
        return values.to_numpy()
    # Other spellings do not sort by time, and may not say which of two numbers is the month.
    moments = pd.to_datetime(values.astype(str), format="ISO8601", utc=True, errors="coerce")
    complaint = f"The time {values.name!r} is not a number or a date like 2024-01-31"
    _refuse_rows(values, moments.isna(), complaint)
    return pd.DatetimeIndex(moments).asi8


def _read_label(
    values: pd.Series, task: str, classes: Sequence[Any] | None
) -> tuple[np.ndarray, list[Any]]:
    subject = f"The target {values.name!r}"
    if classes is None and values.nunique() < 2:
        raise NNBoostError(f"{subject} has only one value, so there is nothing to learn")
    if task in ("regression", "ranking"):
        label = read_numbers(values, "target")
        if task == "ranking":
            is_bad = ~np.isin(label, np.arange(_MAX_RELEVANCE + 1))
            _refuse_rows(values, is_bad, f"{subject} is not a grade from 0 to {_MAX_RELEVANCE}")
        return label, []
    if not pd.api.types.is_numeric_dtype(values):
        values = values.astype(str)
    elif pd.api.types.is_float_dtype(values) and (read_numbers(values, "target") % 1 == 0).all():
        values = values.astype(np.int64)
    classes = list(sorted(values.unique().tolist()) if classes is None else classes)
    if task == "binary" and len(classes) != 2:
        raise NNBoostError(f"{subject} has {len(classes)} values, but a binary task has two")
    label = pd.Index(classes).get_indexer(values)
    _refuse_rows(values, label < 0, f"{subject} has a class that the training rows lack")
    return label, classes


def _features(table: Any, unused: Sequence[Any], categorical: Sequence[str]) -> Any:
    unused, categorical = find_columns(table, unused), find_columns(table, categorical)
    if sparse.issparse(table):
        return table
    features = table.astype(dict.fromkeys(categorical, "category")).drop(columns=unused)
    if features.shape[1] == 0:
        raise NNBoostError("No columns are left to learn from")
    return features
