"""How a model's predictions compare with the labels of some rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn import metrics

from nnboost._data.readers import open_table
from nnboost._data.sources import is_path
from nnboost._data.task import make_task
from nnboost._data.task.named_columns import find_names
from nnboost._explain.shapley import Floats
from nnboost._model.link import Link
from nnboost._pages import formats
from nnboost.dataset import Dataset
from nnboost.errors import NNBoostError

_OF_CLASSES = ("binary", "multiclass", "multiclassova", "smooth_hinge")
_OF_RANKS = ("lambdarank", "rank_xendcg", "ranknet", "i_divergence")
_N_GROUPS = 10


@dataclass(frozen=True)
class Outcomes:
    label: Floats  # (rows, targets)
    weight: Floats
    init_score: Floats


def read_outcomes(data: Any, label: Any, n_rows: int, classes: Sequence[Any]) -> Outcomes | None:
    """From `label`, which may name a column that holds `classes`, and from a Dataset's fields."""
    fields: dict[str, Any] = dict.fromkeys(("label", "weight", "init_score"))
    if isinstance(data, Dataset):
        fields = {name: data.construct().get_field(name) for name in fields}
    if isinstance(label, str):
        if is_path(data):
            file = open_table(data)
            others = set(getattr(file.data, "columns", ())) - {*find_names(file.data, [label])}
            data = file.typed(others).data
        task = "multiclass" if classes else "regression"
        label = make_task(data, label, task=task, classes=classes).label
    if label is not None:
        fields["label"] = label
    if fields["label"] is None:
        return None
    checked = Dataset(np.empty((n_rows, 1)), **fields).construct()
    label, weight, start = checked.get_label(), checked.get_weight(), checked.get_init_score()
    return Outcomes(
        np.array(label, np.float64).reshape(n_rows, -1),
        np.ones(n_rows) if weight is None else np.array(weight, np.float64),
        np.zeros(1) if start is None else np.array(start, np.float64).reshape(n_rows, -1),
    )


class Series:
    """One class's or target's predictions and labels, from the highest prediction down."""

    def __init__(self, name: str, predicted: Floats, actual: Floats, weight: Floats) -> None:
        rows = np.flatnonzero(~np.isnan(actual) & (weight > 0))
        rows = rows[np.argsort(-predicted[rows])]
        self.name, self.predicted, self.actual = name, predicted[rows], actual[rows]
        self.weight = weight[rows] / weight[rows].sum()
        # Rows with one prediction share a group, or their order in the table would pass for skill.
        before = (self.weight.cumsum() - self.weight)[
            (-self.predicted).searchsorted(-self.predicted)
        ]
        group = np.unique((before * _N_GROUPS + 1e-9).astype(np.int64), return_inverse=True)[1]
        #: Of each tenth of the rows: its share of the weight, mean prediction and mean label.
        self.shares = np.bincount(group, self.weight)
        self.mean_predicted = np.bincount(group, self.weight * self.predicted) / self.shares
        self.mean_actual = np.bincount(group, self.weight * self.actual) / self.shares


class Accuracy:
    def __init__(
        self, link: Link, scores: Floats, outcomes: Outcomes, outputs: dict[int, str]
    ) -> None:
        self.is_probability = link.name in (*_OF_CLASSES, "cross_entropy")
        self.is_ranking = link.name in _OF_RANKS
        predicted, actual = link.estimate(scores + outcomes.init_score), outcomes.label
        is_multiclass = link.name in _OF_CLASSES and link.params.num_class > 1
        if is_multiclass:
            actual = (actual[:, :1] == np.arange(predicted.shape[1])).astype(np.float64)
            if not actual.any(axis=1).all():
                raise NNBoostError(f"The labels must be classes from 0 to {predicted.shape[1] - 1}")
        elif link.name in _OF_CLASSES:
            actual = np.where(np.isnan(actual), np.nan, actual > 0)
        if actual.shape != predicted.shape:
            raise NNBoostError(f"The label has {actual.shape[1]} columns, not {predicted.shape[1]}")
        self.series = [
            Series(name, predicted[:, k], actual[:, k], outcomes.weight)
            for k, name in (outputs if predicted.shape[1] > 1 else {0: ""}).items()
            if not np.isnan(actual[:, k]).all()
        ]
        figures = {}
        if is_multiclass:
            of_label = (actual * predicted).sum(axis=1) / predicted.sum(axis=1)
            is_right = actual.argmax(axis=1) == predicted.argmax(axis=1)
            figures["log loss"] = np.average(-np.log(of_label.clip(1e-15)), weights=outcomes.weight)
            figures["accuracy"] = np.average(is_right, weights=outcomes.weight)
        elif not self.is_ranking:
            for each in self.series:
                of_target = f" of {each.name}" if each.name else ""
                figures |= {name + of_target: value for name, value in self._measure(each).items()}
        self.figures = {name: formats.number(value) for name, value in figures.items()}

    def _measure(self, series: Series) -> dict[str, float]:
        actual, predicted, weight = series.actual, series.predicted, series.weight
        if not self.is_probability:
            errors = actual - predicted
            return {"RMSE": (weight @ errors**2) ** 0.5, "MAE": weight @ abs(errors)}
        p = predicted.clip(1e-15, 1 - 1e-15)
        figures = {"log loss": -weight @ (actual * np.log(p) + (1 - actual) * np.log1p(-p))}
        if set(np.unique(actual)) == {0, 1}:
            figures["AUC"] = metrics.roc_auc_score(actual, predicted, sample_weight=weight)
        return figures
