"""From the cells of a target column to a task and its labels."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from nnboost._data.task.named_columns import read_numbers, refuse_rows
from nnboost._utils import logs
from nnboost.errors import NNBoostError

TASKS = ("regression", "binary", "multiclass", "ranking")
#: A target of whole numbers can be classes if it has at most this many values.
MAX_NUMBERED_CLASSES = 20
_MIN_ROWS_PER_CLASS = 5
_MAX_RELEVANCE = 30
_EVENT_FLAGS = dict.fromkeys(("1", "1.0", "true", "yes"), True)
_EVENT_FLAGS |= dict.fromkeys(("0", "0.0", "false", "no"), False)
_OPEN_ENDS = ("", "inf", "+inf", "infinity")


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


def read_label(
    values: pd.Series, task: str, classes: Sequence[Any] | None
) -> tuple[np.ndarray, list[Any]]:
    subject = f"The target {values.name!r}"
    if classes is None and values.nunique() < 2:
        raise NNBoostError(f"{subject} has only one value, so there is nothing to learn")
    if task in ("regression", "ranking"):
        label = read_numbers(values, "target")
        if task == "ranking":
            is_bad = ~np.isin(label, np.arange(_MAX_RELEVANCE + 1))
            refuse_rows(values, is_bad, f"{subject} is not a grade from 0 to {_MAX_RELEVANCE}")
        return label, []
    if not pd.api.types.is_numeric_dtype(values):
        values = values.astype(str)
    elif pd.api.types.is_float_dtype(values) and (read_numbers(values, "target") % 1 == 0).all():
        values = values.astype(np.int64)
    classes = list(sorted(values.unique().tolist()) if classes is None else classes)
    if task == "binary" and len(classes) != 2:
        raise NNBoostError(f"{subject} has {len(classes)} values, but a binary task has two")
    label = pd.Index(classes).get_indexer(values)
    refuse_rows(values, label < 0, f"{subject} has a class that the training rows lack")
    return label, classes


def read_bounds(times: pd.Series, event: pd.Series | None, upper: pd.Series | None) -> np.ndarray:
    """(rows, 2): the times between which each event lies. The second is NaN if it is still open."""
    lower = read_numbers(times, "target")
    refuse_rows(times, lower < 0, f"The time {times.name!r} is negative")
    if event is not None:
        flags = event.astype(str).str.strip().str.casefold().map(_EVENT_FLAGS)
        complaint = f"The event {event.name!r} is neither 1 (happened) nor 0 (censored)"
        refuse_rows(event, flags.isna(), complaint)
        return np.column_stack([lower, np.where(flags.astype(bool), lower, np.nan)])
    assert upper is not None
    is_open = upper.isna() | upper.astype(str).str.strip().str.casefold().isin(_OPEN_ENDS)
    ends = np.where(is_open, np.nan, read_numbers(upper.astype(object).mask(is_open, 0), "bound"))
    refuse_rows(upper, ends < lower, f"The upper bound {upper.name!r} is below {times.name!r}")
    return np.column_stack([lower, ends])
