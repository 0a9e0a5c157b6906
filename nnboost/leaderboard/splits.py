"""Cutting rows into training, validation and test parts."""

import warnings
from typing import NamedTuple

import numpy as np
from sklearn.model_selection import GroupKFold, KFold, StratifiedKFold

from nnboost._data.task import Task
from nnboost.errors import NNBoostError

_PARTS = 5  # a single split tests on one part in five, and validation takes one in five of the rest
_MIN_ROWS = 30
_MAX_BLOCKS = 30


class Split(NamedTuple):
    """Row numbers. In ranking a query's rows are adjacent."""

    train: np.ndarray
    valid: np.ndarray
    test: np.ndarray


def kind_of_split(task: Task) -> str:
    if task.time is not None:
        return "time-ordered"
    return "random" if task.group is None else "grouped"


def sample_rows(
    task: Task, max_rows: int | None, seed: int, counts: np.ndarray | None = None
) -> np.ndarray:
    """The rows to use, shuffled: whole groups, and the latest ones if there is a time.

    `counts` marks the rows that may be used.
    """
    rng = np.random.default_rng(seed)
    rows = rng.permutation(len(task.label))
    rows = rows if counts is None else rows[counts[rows]]
    unit = _units(task)
    if task.time is None:
        unit = rng.permutation(unit.max() + 1)[unit]
    # Tied scores keep their order, so the shuffle within a query keeps sorted labels from helping.
    query = np.zeros_like(unit) if task.group is None else task.group
    rows = rows[np.lexsort((query[rows], unit[rows]))]
    if max_rows is None or max_rows >= len(rows):
        return rows
    return rows[unit[rows] >= unit[rows[-max_rows]]]


def make_splits(task: Task, rows: np.ndarray, n_folds: int, seed: int) -> list[Split]:
    """Split `rows`, as `sample_rows` gave them. No row is tested twice."""
    if len(rows) < _MIN_ROWS:
        raise NNBoostError(f"A comparison needs at least {_MIN_ROWS} rows, not {len(rows)}")
    splits = []
    for rest, test in _hold_out(task, rows, n_folds, seed):
        [(train, valid)] = _hold_out(task, rest, 1, seed)
        splits.append(Split(train, valid, test))
        if blocks_of(task, test).max() == 0:  # one block shows no noise
            raise _too_few(task)
        if len(np.unique(task.label[train])) < 2:
            raise NNBoostError("All the training rows of a fold have the same target")
    return splits


def blocks_of(task: Task, rows: np.ndarray) -> np.ndarray:
    """Number test rows by block. A block holds whole groups, or rows that are close in time."""
    unit = rows if task.group is None else task.group[rows]
    position = np.concatenate([[0], np.cumsum(unit[1:] != unit[:-1])])
    n_units = position[-1] + 1
    return position * min(_MAX_BLOCKS, n_units) // n_units


def _units(task: Task) -> np.ndarray:
    """Number the sets of rows that must stay together, in order of time if there is one."""
    if task.time is None:
        return np.arange(len(task.label)) if task.group is None else task.group
    timestamp = np.unique(task.time, return_inverse=True)[1]
    if task.group is None:
        return timestamp
    start = np.full(task.group.max() + 1, len(timestamp))
    np.minimum.at(start, task.group, timestamp)
    return start[task.group]


def _hold_out(
    task: Task, rows: np.ndarray, n_folds: int, seed: int
) -> list[tuple[np.ndarray, np.ndarray]]:
    unit = _units(task)[rows]
    n_units = len(np.unique(unit))
    if n_units < max(n_folds, 2):
        raise _too_few(task)
    if task.time is not None:
        return _hold_out_latest(task, rows, unit, n_folds)
    n_parts, label = n_folds if n_folds > 1 else min(_PARTS, n_units), task.label[rows]
    is_stratified = task.classes and np.bincount(label).max() >= n_parts
    kind = GroupKFold if task.group is not None else StratifiedKFold if is_stratified else KFold
    with warnings.catch_warnings():  # a class may well have fewer rows than there are parts
        warnings.filterwarnings("ignore", "The least populated class|The groups parameter")
        parts = list(kind(n_parts, shuffle=True, random_state=seed).split(rows, label, unit))
    return [(rows[rest], rows[held]) for rest, held in parts][:n_folds]


def _hold_out_latest(
    task: Task, rows: np.ndarray, timestamp: np.ndarray, n_folds: int
) -> list[tuple[np.ndarray, np.ndarray]]:
    """Hold out successive late periods, each with everything before it to learn from."""
    share = min(1 / _PARTS, 0.5 / n_folds)
    wanted = len(rows) * (1 - share * np.arange(n_folds, 0, -1))
    _, starts = np.unique(timestamp, return_index=True)
    # A period starts at a new timestamp. If two would share a start, the earlier one moves back.
    firsts = np.maximum(np.searchsorted(starts, wanted, "right") - 1, 1) - np.arange(n_folds)
    firsts = np.minimum.accumulate(firsts[::-1])[::-1] + np.arange(n_folds)
    if firsts[0] < 1:
        raise _too_few(task)
    cuts = starts[firsts].tolist()
    return [(rows[:a], rows[a:b]) for a, b in zip(cuts, [*cuts[1:], len(rows)], strict=True)]


def _too_few(task: Task) -> NNBoostError:
    units = {"time-ordered": "distinct times", "grouped": "groups or queries", "random": "rows"}
    return NNBoostError(
        f"There are too few {units[kind_of_split(task)]} to give each fold its own training, "
        "validation and test parts: use fewer folds or more data"
    )
