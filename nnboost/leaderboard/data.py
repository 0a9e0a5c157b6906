"""One data set made ready for every contender: the same columns and the same folds."""

import hashlib
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from nnboost._data.task import Task
from nnboost.leaderboard.job import Fold, Part, Rules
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

    def __str__(self) -> str:
        n_folds, split = self.n_folds, self.split
        folds = f"{n_folds} {split} folds" if n_folds > 1 else f"one {split} split"
        task = self.task + (" classification" if self.task in ("binary", "multiclass") else "")
        return f"{task}, {self.n_rows:,} rows, {self.n_features:,} features, {folds}"


class BenchmarkData:
    """A data set in the form and the folds that every contender gets."""

    def __init__(
        self, name: str, task: Task, rules: Rules, n_folds: int, max_rows: int | None
    ) -> None:
        rows = sample_rows(task, max_rows, rules.seed)
        self.rules, self._task = rules, task
        self._splits = make_splits(task, rows, n_folds, rules.seed)
        query = task.group if rules.task == "ranking" else np.zeros(len(task.label), int)
        assert query is not None
        self._whole = Part(_common_form(task.features), task.label, query)
        shape = (len(rows), task.features.shape[1], kind_of_split(task), n_folds)
        self.summary = DataSummary(name, task.target_name, rules.task, rules.metric, *shape)
        #: Differs if anything that a run could see differs.
        self.fingerprint = self._fingerprint()

    def fold(self, index: int) -> Fold:
        train, valid, test = map(self._whole.take, self._splits[index])
        return Fold(self.rules, train, valid, test, blocks_of(self._task, self._splits[index].test))

    def _fingerprint(self) -> str:
        features = self._whole.features
        digest = hashlib.sha256(repr((self.rules, features.shape)).encode())
        if sparse.issparse(features):
            arrays = [features.data, features.indices, features.indptr]
        else:
            digest.update(repr([dtype.name for dtype in features.dtypes]).encode())
            arrays = [pd.util.hash_pandas_object(features, index=False).to_numpy()]
        arrays += [self._whole.label, self._whole.query]
        arrays += [rows for each in self._splits for rows in each]
        for array in arrays:
            digest.update(array.tobytes())
        return digest.hexdigest()


def _common_form(features: Any) -> Any:
    """Floats and integer categories under plain names, since each library refuses something else.

    No statistic of the rows is used, so nothing leaks from the test part.
    """
    if sparse.issparse(features):
        features = features.astype(float)
        features.data.clip(-_LARGEST, _LARGEST, out=features.data)
        return features
    columns = (column.infer_objects() for _, column in features.items())
    return pd.DataFrame({f"f{i}": _common_column(column) for i, column in enumerate(columns)})


def _common_column(column: pd.Series) -> Any:
    kind = pd.api.types.infer_dtype(column)
    if kind in ("datetime64", "datetime", "date"):
        column = pd.to_datetime(column, utc=True) - pd.Timestamp(0, tz="UTC")
    if pd.api.types.is_timedelta64_dtype(column):
        column = column.dt.total_seconds()
    is_numeric = kind in ("integer", "floating", "mixed-integer-float", "decimal", "boolean")
    if is_numeric or pd.api.types.is_numeric_dtype(column):
        return column.to_numpy(float, na_value=np.nan).clip(-_LARGEST, _LARGEST)
    if kind not in ("categorical", "string"):
        column = column.map(str, na_action="ignore")
    codes, levels = pd.factorize(column, sort=True)
    return pd.Categorical.from_codes(codes, pd.Index(np.arange(max(len(levels), 1))))
