"""Finding a column that alone predicts the label almost perfectly, as a leak of the label does."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.stats import rankdata

from nnboost._data.fields import time_bounds
from nnboost._data.task import Task
from nnboost._data.views import TableColumns
from nnboost._explain.shapley import Floats, Integers
from nnboost._params.objective import SURVIVAL
from nnboost._report.metrics import of_order
from nnboost._utils import logs
from nnboost._utils.streams import random_stream

#: The least Gini (2 AUC − 1) for classes, and the least R² of the ranks for numbers.
_ALMOST_PERFECT = 0.96
_SAMPLE, _MOST_NAMED = 5000, 5
#: Among fewer rows of a class, one of many columns can predict them by chance.
_FEWEST_ROWS = 10
#: The rows of a bin. A customer's few rows with one label do not make the id a leak.
_SMALLEST_BIN, _LARGEST_BIN = 10, 20


def warn_of_leaks(booster: Any, task: Task, train_set: Any) -> None:
    predictor, label = booster._predictor, np.asarray(train_set.get_label(), np.float64)
    columns, candidates = predictor.schema.read(train_set), predictor.summary.measured
    parts = {repr(task.target_name): (label, bool(task.classes))}
    if predictor.params.objective_name in SURVIVAL:
        lower, upper = time_bounds(label.reshape(len(label), -1)).T
        parts = {
            repr(task.target_name): (lower, False),
            "the event": (np.isfinite(upper) * 1, True),
        }
    for subject, part in parts.items():
        found = [f"{name!r} ({score})" for name, score in leaks(columns, candidates, *part)]
        if found:
            listed = ", ".join(found[:_MOST_NAMED]) + " and more" * (len(found) > _MOST_NAMED)
            logs.warn(
                f"One column alone predicts {subject} almost perfectly on held-out rows: {listed}. "
                "If it is known only after the label, it is a leak: leave it out with --drop"
            )


def leaks(
    columns: TableColumns, candidates: Integers, label: Floats, is_class: bool
) -> Iterator[tuple[str, str]]:
    """Each such column's name and score.

    A column is cut into bins, and the mean labels of the bins in half of the rows predict the other
    half, and the reverse. Missing cells are a bin.
    """
    stream = random_stream(0, "leaks")
    rows = np.arange(columns.n_rows) if columns.weight is None else np.flatnonzero(columns.weight)
    rows = stream.permutation(rows)
    strata = [rows[label[rows] == each] for each in np.unique(label[rows])] if is_class else [rows]
    strata = [each for each in strata if len(each) >= _FEWEST_ROWS]
    if len(strata) < 1 + is_class:
        return
    # As many rows of a rare class as of a common one, if there are: the AUC stays the same.
    size = max(_SAMPLE // len(strata), 2 * _LARGEST_BIN)
    rows = np.sort(np.concatenate([each[:size] for each in strata]))
    half, label = stream.permutation(len(rows)) % 2, label[rows]
    # Ranks, as the few largest values would decide an R².
    targets = (label == np.unique(label)[:, None]) * 1.0 if is_class else rankdata(label)[None]
    for column in candidates.tolist() if targets.var() else ():
        bins = _bins(columns, rows, column)
        own, other, n_cells = 2 * bins + half, 2 * bins + 1 - half, 2 * bins.max() + 2
        sizes = np.bincount(own, minlength=n_cells)[other]
        sums = np.array([np.bincount(own, each, n_cells)[other] for each in targets])
        predicted = np.where(sizes > 0, sums / sizes.clip(1), targets.mean(axis=1, keepdims=True))
        r2 = 1 - ((targets - predicted) ** 2).mean() / targets.var(axis=1).mean()
        if not is_class and r2 >= _ALMOST_PERFECT:
            yield columns.layout.names[column], f"R² of the ranks {r2:.3f}"
        elif is_class and r2 > 0.1:
            pairs = zip(predicted, targets, strict=True)
            auc = np.mean([of_order(*each)["AUC"](np.ones(len(rows))) for each in pairs])
            if 2 * auc - 1 >= _ALMOST_PERFECT:
                yield columns.layout.names[column], f"AUC {auc:.3f}"


def _bins(columns: TableColumns, rows: Integers, column: int) -> Integers:
    """Neighbouring numbers share a bin, and rare categories do. Bin 0 is for missing cells."""
    layout, size = columns.layout, np.clip(len(rows) // 50, _SMALLEST_BIN, _LARGEST_BIN)
    if column in layout.vectors:
        return np.where(np.isnan(columns.vectors(rows, column)).all(axis=1), 0, 1)
    if column in layout.categorical:
        index = columns.texts(rows, column)[0] + 1
        return np.where((np.bincount(index)[index] < size) & (index > 0), index.max() + 1, index)
    values = columns.numbers(rows, layout.numeric_positions.searchsorted([column]))[:, 0]
    _, index, counts = np.unique(values, return_inverse=True, return_counts=True)
    places = (counts.cumsum() - counts / 2)[index] / len(rows)
    return np.where(np.isnan(values), 0, 1 + places * (len(rows) // size)).astype(np.int64)
