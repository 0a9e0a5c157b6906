"""One data set made ready for every contender: the same columns and the same folds."""

import hashlib
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from nnboost._data.frames import frame_table
from nnboost._data.schema import Schema
from nnboost._data.tables import Kind
from nnboost._data.task import Task
from nnboost.dataset import Dataset
from nnboost.errors import NNBoostError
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
        self, name: str, task: Task, rules: Rules, n_folds: int, max_rows: int | None
    ) -> None:
        weight = _weights(task)
        rows = sample_rows(task, max_rows, rules.seed, None if weight is None else weight > 0)
        self.rules, self._task = rules, task
        self._splits = make_splits(task, rows, n_folds, rules.seed)
        query = task.group if rules.task == "ranking" else np.zeros(len(task.label), int)
        assert query is not None
        features, texts, vectors = _common_form(task.features)
        self._whole = Part(features, task.label, query, weight, texts, vectors)
        shape = (len(rows), task.features.shape[1], kind_of_split(task), n_folds)
        self.summary = DataSummary(
            name, task.target_name, rules.task, rules.metric, *shape, weight is not None
        )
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
            plain = features.assign(**dict.fromkeys(self._whole.vectors, 0))
            arrays = [pd.util.hash_pandas_object(plain, index=False).to_numpy()]
            arrays += [np.stack(features[name].to_list()) for name in self._whole.vectors]
        arrays += [self._whole.label, self._whole.query]
        arrays += [] if self._whole.weight is None else [self._whole.weight]
        arrays += [rows for each in self._splits for rows in each]
        for array in arrays:
            digest.update(array.tobytes())
        return digest.hexdigest()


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


def _common_form(features: Any) -> tuple[Any, tuple[str, ...], tuple[str, ...]]:
    """Floats and integer categories under plain names, since each library refuses something else.

    Texts and vectors stay, and their names are returned too. No statistic of the rows is used but
    to tell a column's kind, so nothing leaks from the test part.
    """
    if sparse.issparse(features):
        features = features.astype(float)
        features.data.clip(-_LARGEST, _LARGEST, out=features.data)
        return features, (), ()
    common, texts, vectors = {}, [], []
    for position, (_, column) in enumerate(features.items()):
        name, column = f"f{position}", column.infer_objects()
        if (cells := _as_vectors(column)) is not None:
            vectors.append(name)
        elif (cells := _as_texts(column)) is not None:
            texts.append(name)
        common[name] = _common_column(column) if cells is None else cells
    return pd.DataFrame(common), tuple(texts), tuple(vectors)


def _as_vectors(column: pd.Series) -> pd.Series | None:
    table = frame_table(column.to_frame())
    if table.kinds[0] is not Kind.VECTOR:
        return None
    return pd.Series(list(table.vectors(slice(None), 0).clip(-_LARGEST, _LARGEST)))


def _as_texts(column: pd.Series) -> pd.Series | None:
    """The column's strings, if nnboost would read them as text."""
    if pd.api.types.infer_dtype(column) not in ("string", "categorical", "mixed", "bytes"):
        return None
    dataset = Dataset(column.to_frame())
    if not (schema := Schema.fit(dataset)).text:
        return None
    index, strings = schema.read(dataset).texts(slice(None), 0)
    return pd.Series(np.array([*strings, None], object)[index], dtype=object)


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
