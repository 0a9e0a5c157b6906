"""From a table and the roles of its columns to features, labels and a task."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from nnboost._data.frames import frame_table, is_arrow, to_pandas
from nnboost._data.row_index import index_columns
from nnboost._data.tables import Kind
from nnboost._data.task.named_columns import (
    find_names,
    is_name,
    read_numbers,
    refuse_rows,
    role_values,
)
from nnboost._data.task.target import TASKS, infer_task, read_bounds, read_label
from nnboost.errors import NNBoostError


@dataclass(frozen=True)
class Task:
    """A table split into features, labels and the other roles, and what is to be predicted."""

    features: Any  # a pandas frame or a CSR matrix
    #: Numbers, or positions in `classes`. Two columns bound the time to an event.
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
    #: The name of the column that has each of the roles "query", "weight", "offset",
    #: "event" and "upper".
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
        words |= {"regression": "time to an event"} if self.label.ndim == 2 else {}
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
    event: str | None = None,
    upper: str | None = None,
    drop: Sequence[str] = (),
    categorical: Sequence[str] = (),
    index: Sequence[Any] | None = None,
) -> Task:
    """Give columns their roles. Each is a column's name or an array with a value for every row.

    `classes` are those of the training rows, when these are validation rows. `index` lists the
    columns of a saved row index, which by default are found. With `event` or `upper`, which are
    names, the target is the time until which a row is known to have had no event.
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

    values = role_values(table, target, "target")
    if is_name(target) and values.name in find_names(table, drop):
        raise NNBoostError(f"{values.name!r} is the target, so it cannot be dropped")
    if event is None and upper is None:
        task = task or infer_task(values)
        label, classes = read_label(values, task, classes)
    elif task in (None, "regression"):
        flags = None if event is None else role_values(table, event, "event")
        ends = None if upper is None else table[find_names(table, [upper])[0]]
        task, label, classes = "regression", read_bounds(values, flags, ends), []
    else:
        raise NNBoostError(f"A time to an event is not a {task} task")
    unused = [role for role in (target, group, weight, offset, event, upper) if is_name(role)]
    if index is None:
        index = [] if sparse.issparse(table) else index_columns(table)
    unused += [column for column in index if column not in find_names(table, categorical)]
    named = {"query": query, "weight": weight, "offset": offset, "event": event, "upper": upper}
    return Task(
        _features(table, [*unused, *drop], categorical),
        label,
        task,
        classes,
        str(values.name),
        [] if sparse.issparse(table) else [str(name) for name in table.columns],
        weight=None
        if weight is None
        else read_numbers(role_values(table, weight, "weight"), "weight"),
        group=None if group is None else pd.factorize(role_values(table, group, "group"))[0],
        time=None if time is None else _times(role_values(table, time, "time")),
        offset=None
        if offset is None
        else read_numbers(role_values(table, offset, "offset"), "offset"),
        role_columns={
            role: str(find_names(table, [name])[0]) for role, name in named.items() if is_name(name)
        },
    )


def _as_table(data: Any) -> Any:
    if sparse.issparse(data):
        return sparse.csr_matrix(data)
    frame = to_pandas(data) if is_arrow(data) else data
    if isinstance(frame, np.ndarray | list):
        frame = pd.DataFrame(frame).infer_objects()
    if not isinstance(frame, pd.DataFrame):
        raise TypeError(f"data must be a table, an array or a path, not {type(data).__name__}")
    for name in frame.columns[frame.columns.duplicated()]:
        raise NNBoostError(f"More than one column is named {name!r}")
    return frame


def _times(values: pd.Series) -> np.ndarray:
    if pd.api.types.infer_dtype(values) in ("datetime64", "datetime", "date"):
        return pd.DatetimeIndex(pd.to_datetime(values, utc=True)).asi8
    if pd.api.types.is_numeric_dtype(values):
        return values.to_numpy()
    # Other spellings do not sort by time, and may not say which of two numbers is the month.
    moments = pd.to_datetime(values.astype(str), format="ISO8601", utc=True, errors="coerce")
    complaint = f"The time {values.name!r} is not a number or a date like 2024-01-31"
    refuse_rows(values, moments.isna(), complaint)
    return pd.DatetimeIndex(moments).asi8


def _features(table: Any, unused: Sequence[Any], categorical: Sequence[str]) -> Any:
    unused, categorical = find_names(table, unused), find_names(table, categorical)
    if sparse.issparse(table):
        return table
    features = table.astype(dict.fromkeys(categorical, "category")).drop(columns=unused)
    if features.shape[1] == 0:
        raise NNBoostError("No columns are left to learn from")
    return features
