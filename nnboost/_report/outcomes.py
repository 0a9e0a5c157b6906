"""The labels of the rows that a report is given, and their weights, offsets and queries."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from nnboost._data.fields import survival_label, time_bounds
from nnboost._data.readers import open_table
from nnboost._data.sources import is_path
from nnboost._data.task import make_task
from nnboost._data.task.named_columns import find_names
from nnboost._explain.shapley import Floats, Integers
from nnboost._model.predictor import Predictor
from nnboost._params.objective import SURVIVAL
from nnboost.dataset import Dataset


@dataclass(frozen=True)
class Outcomes:
    label: Floats  # (rows, targets)
    weight: Floats
    init_score: Floats | None  # (rows, outputs)
    query: Integers | None

    def take(self, rows: Any) -> "Outcomes":
        fields: Any = (None if each is None else each[rows] for each in vars(self).values())
        return Outcomes(*fields)


def read_outcomes(data: Any, label: Any, n_rows: int, predictor: Predictor) -> Outcomes | None:
    """From `label`, which may name a column of the model's classes, and from a Dataset's fields."""
    fields: dict[str, Any] = dict.fromkeys(("label", "weight", "init_score", "group"))
    notes, is_survival = predictor.notes, predictor.params.objective_name in SURVIVAL
    if isinstance(data, Dataset):
        fields = {name: getattr(data.construct(), name) for name in fields}
        fields["label"] = survival_label(data) if is_survival else fields["label"]
    if isinstance(label, str):
        censoring = {role: notes[role] for role in ("event", "upper") if notes.get(role)}
        if is_path(data):
            file = open_table(data)
            numbers = find_names(file.data, [label, *censoring.values()])
            others = set(getattr(file.data, "columns", ())) - {*numbers}
            data = file.typed(others).data
        classes = notes.get("classes", [])
        task = "multiclass" if classes else "regression"
        label = make_task(data, label, task=task, classes=classes, **censoring).label
    if label is not None:
        fields["label"] = label
    if fields["label"] is None:
        return None
    checked = Dataset(np.empty((n_rows, 1)), **fields).construct()
    label, weight, start, sizes = (getattr(checked, name) for name in fields)
    label = np.array(label, np.float64).reshape(n_rows, -1)
    return Outcomes(
        time_bounds(label) if is_survival else label,
        np.ones(n_rows) if weight is None else np.array(weight, np.float64),
        None if start is None else np.array(start, np.float64).reshape(n_rows, -1),
        None if sizes is None else np.arange(len(sizes)).repeat(sizes),
    )
