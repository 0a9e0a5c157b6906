"""What the benchmarks share: reading a data folder, splitting, timing and printing.

A data folder holds NAME.parquet files with the label in `target` and any query id in `qid`, and a
manifest.json that gives each set's `task` and marks with `yardstick` the sets to run by default.
"""

import argparse
import json
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar

import numpy as np
import pandas as pd
from sklearn.metrics import log_loss, root_mean_squared_error

T = TypeVar("T")


@dataclass(frozen=True)
class Part:
    table: pd.DataFrame
    label: np.ndarray
    group: np.ndarray | None = None

    def dataset(self, library: ModuleType, **options: Any) -> Any:
        return library.Dataset(self.table, self.label, group=self.group, **options)


@dataclass(frozen=True)
class Split:
    params: dict[str, Any]
    train: Part
    valid: Part
    test: Part

    def fit(self, library: ModuleType, params: dict[str, Any], max_rounds: int = 5000) -> Any:
        """Train until 50 rounds have not helped on the validation part."""
        train_set = self.train.dataset(library)
        return library.train(
            self.params | params,
            train_set,
            max_rounds,
            valid_sets=[self.valid.dataset(library, reference=train_set)],
            callbacks=[library.early_stopping(50, verbose=False)],
        )

    def loss(self, predicted: np.ndarray) -> float:
        """Test RMSE or log loss."""
        if self.params["objective"] == "regression":
            return root_mean_squared_error(self.test.label, predicted)
        if predicted.ndim == 1:
            predicted = np.column_stack([1 - predicted, predicted])
        predicted = predicted.astype(float).clip(1e-7)
        predicted /= predicted.sum(1, keepdims=True)
        return log_loss(self.test.label, predicted, labels=range(predicted.shape[1]))


def argument_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path, help="the data folder")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--threads", type=int, default=2)
    return parser


def manifest(folder: Path) -> dict[str, dict[str, Any]]:
    return json.loads((folder / "manifest.json").read_bytes())


def random_split(args: argparse.Namespace, name: str, max_rows: int) -> Split:
    """Shuffle, keep `max_rows`, and split 64/16/20, in column types that every library takes."""
    rows = _shuffled(args, name)[:max_rows]
    label, task = rows.pop("target"), manifest(args.data)[name]["task"]
    table = pd.DataFrame({f"f{i}": _plain(rows[column]) for i, column in enumerate(rows)})
    params = _run_params(args, task if task in ("binary", "multiclass") else "regression")
    if params["objective"] != "regression":
        label = label.astype("category").cat.remove_unused_categories().cat.codes.astype(int)
    if task == "multiclass":
        params["num_class"] = int(label.max()) + 1
    valid, test = int(0.64 * len(table)), int(0.8 * len(table))
    places = (slice(valid), slice(valid, test), slice(test, None))
    return Split(params, *(Part(table[place], label.to_numpy()[place]) for place in places))


def named_split(args: argparse.Namespace, name: str, max_rows: int | None) -> Split:
    """`random_split`, with the file's own column names."""
    rows = _shuffled(args, name)
    split, names = random_split(args, name, max_rows or len(rows)), rows.columns.drop("target")
    for part in (split.train, split.valid, split.test):
        part.table.columns = names
    return split


def query_folds(args: argparse.Namespace, name: str, n_folds: int = 5) -> list[Split]:
    """Each fold of queries is once the test part, and the next the validation part."""
    rows = _shuffled(args, name)  # within queries too, since ties keep their order
    rows = rows.assign(qid=pd.factorize(rows["qid"])[0]).sort_values("qid", kind="stable")

    def part(chosen: pd.Series) -> Part:
        own = rows[chosen]
        sizes = own.groupby("qid").size().to_numpy()
        return Part(own.drop(columns=["qid", "target"]), own["target"].to_numpy(), sizes)

    params = _run_params(args, "lambdarank") | {"metric": "ndcg", "eval_at": [10]}
    turns = ((rows["qid"] - fold) % n_folds for fold in range(n_folds))
    return [Split(params, part(turn > 1), part(turn == 1), part(turn == 0)) for turn in turns]


def ndcg_at_10(part: Part, scores: np.ndarray) -> float:
    """As LightGBM counts it: a query with no relevant row scores 1."""
    assert part.group is not None
    values, bounds = [], part.group.cumsum()[:-1]
    for gains, own in zip(
        np.split(2.0**part.label - 1, bounds), np.split(scores, bounds), strict=True
    ):
        discount = 1 / np.log2(2 + np.arange(min(len(gains), 10)))
        ideal = np.sort(gains)[::-1][:10] @ discount
        values.append(
            gains[np.argsort(-own, kind="stable")][:10] @ discount / ideal if ideal else 1
        )
    return float(np.mean(values))


def timed(work: Callable[..., T], *arguments: Any) -> tuple[T, float]:
    start = time.perf_counter()
    return work(*arguments), time.perf_counter() - start


def markdown(table: pd.DataFrame) -> str:
    rows = [[table.index.name or "", *table.columns], ["---"] + ["---:"] * table.shape[1]]
    rows += [[name, *cells] for name, *cells in table.fillna("-").itertuples()]
    return "\n".join(f"| {' | '.join(map(str, row))} |" for row in rows)


def _shuffled(args: argparse.Namespace, name: str) -> pd.DataFrame:
    rows = pd.read_parquet(args.data / f"{name}.parquet").drop(columns="split", errors="ignore")
    return rows.sample(frac=1, random_state=args.seed, ignore_index=True)


def _run_params(args: argparse.Namespace, objective: str) -> dict[str, Any]:
    return {"objective": objective, "seed": args.seed, "num_threads": args.threads, "verbosity": -1}


def _plain(column: pd.Series) -> pd.Series:
    if column.dtype.kind == "M":
        return (column - column.min()) / pd.Timedelta(seconds=1)
    return column.astype(float if pd.api.types.is_numeric_dtype(column) else "category")
