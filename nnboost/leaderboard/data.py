"""One data set made ready for every contender: the same rows and the same folds."""

from dataclasses import dataclass
from typing import Any

import joblib
import numpy as np
import pandas as pd
from scipy import sparse

from nnboost._data.schema import Schema
from nnboost._data.task import Task
from nnboost.dataset import Dataset
from nnboost.errors import NNBoostError
from nnboost.leaderboard.job import Fold, Part, RunConfig
from nnboost.leaderboard.splits import blocks_of, kind_of_split, make_splits, sample_rows

_LARGEST = 1e38  # XGBoost refuses what float32 cannot hold


@dataclass(frozen=True)
class DataSummary:
    """What the report says about a data set."""

    name: str
    target: str
    task: str
    metric: str
    n_rows: int
    n_features: int
    split: str
    n_folds: int
    is_weighted: bool = False

    def __str__(self) -> str:
        n_folds, split = self.n_folds, self.split
        folds = f"{n_folds} {split} folds" if n_folds > 1 else f"one {split} split"
        task = self.task + (" classification" if self.task in ("binary", "multiclass") else "")
        rows = "weighted rows" if self.is_weighted else "rows"
        return f"{task}, {self.n_rows:,} {rows}, {self.n_features:,} features, {folds}"


class BenchmarkData:
    """A data set in the form and the folds that every contender gets."""

    def __init__(
        self, name: str, task: Task, config: RunConfig, n_folds: int, max_rows: int | None
    ) -> None:
        if task.offset is not None or task.position is not None:
            raise NNBoostError(
                "A comparison cannot use starting scores or positions: move the data's .init and "
                ".position files away"
            )
        weight = _weights(task)
        rows = sample_rows(task, max_rows, config.seed, None if weight is None else weight > 0)
        self.config, self._task = config, task
        self._splits = make_splits(task, rows, n_folds, config.seed)
        is_ranking = config.task == "ranking"
        query = task.group if is_ranking else np.zeros(len(task.label), int)
        assert query is not None
        group = None if is_ranking else task.group
        features = task.features
        texts: tuple[int, ...] = ()
        vectors: tuple[int, ...] = ()
        if sparse.issparse(features):
            tree_features = features.astype(float)
            tree_features.data.clip(-_LARGEST, _LARGEST, out=tree_features.data)
        else:
            features = features.rename(columns=str).reset_index(drop=True)
            tree_features, texts, vectors = _tree_features(features)
        self._whole = Part(
            features, tree_features, task.label, query, weight, group, texts, vectors
        )
        shape = (len(rows), task.features.shape[1], kind_of_split(task), n_folds)
        self.summary = DataSummary(
            name, task.target_name, config.task, config.metric, *shape, weight is not None
        )
        #: Differs if anything that a run could see differs.
        self.fingerprint = joblib.hash(
            (config, features, task.label, task.group, weight, self._splits), "sha1"
        )

    def fold(self, index: int) -> Fold:
        train, valid, test = map(self._whole.take, self._splits[index])
        return Fold(
            self.config, train, valid, test, blocks_of(self._task, self._splits[index].test)
        )


def _weights(task: Task) -> np.ndarray | None:
    """In ranking, each row has its query's mean, since that is all that every library can take."""
    if task.weight is None:
        return None
    if (task.weight < 0).any():
        raise NNBoostError(f"The weight is negative in data row {np.argmax(task.weight < 0) + 1}")
    if not task.weight.any():
        raise NNBoostError("Every weight is zero")
    if task.kind != "ranking" or task.group is None:
        return task.weight
    return (np.bincount(task.group, task.weight) / np.bincount(task.group))[task.group]


def _tree_features(frame: pd.DataFrame) -> tuple[pd.DataFrame, tuple[int, ...], tuple[int, ...]]:
    """The columns as nnboost reads them, in the types and under names that every library takes.

    Texts and vectors stay, and their positions are returned too. No statistic of the rows is used
    but to tell a column's kind, so nothing leaks from the test part.
    """
    dataset, rows = Dataset(frame), slice(None)
    schema = Schema.fit(dataset)
    read = schema.read(dataset)
    numbers = read.numbers(rows).clip(-_LARGEST, _LARGEST)
    columns: dict[int, Any] = dict(zip(schema.numeric, numbers.T, strict=True))
    for i in schema.vectors:
        columns[i] = pd.Series(list(read.vectors(rows, i).clip(-_LARGEST, _LARGEST)))
    for i in schema.text:
        index, strings = read.texts(rows, i)
        columns[i] = pd.Series(np.array([*strings, None], object)[index], dtype=object)
    named = {
        f"tree_feature_{i}": columns[i] if i in columns else _categories(column)
        for i, (_, column) in enumerate(frame.items())
    }
    return pd.DataFrame(named), tuple(schema.text), tuple(schema.vectors)


def _categories(column: pd.Series) -> pd.Categorical:
    if pd.api.types.infer_dtype(column) not in ("categorical", "string"):
        column = column.map(str, na_action="ignore")
    codes, categories = pd.factorize(column, sort=True)
    return pd.Categorical.from_codes(codes, pd.Index(np.arange(max(len(categories), 1))))
