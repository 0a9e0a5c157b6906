"""What the benchmarks share: reading a data folder, splitting, timing and printing.

A data folder holds NAME.parquet files with the label in `target` and any query id in `qid`, and a
manifest.json that gives each set's `task`, `kind` and any `text_columns`, and marks with
`yardstick` the sets to run by default. The rows of a set of the kind "time" are in order.
"""

import argparse
import json
import time
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar

import numpy as np
import pandas as pd

T = TypeVar("T")

#: One split of fewer rows than these says too little, so such a set is split several times.
SMALL_ROWS, SMALL_SPLITS = 2_500, 5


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

    def loss(self, predicted: np.ndarray, part: Part | None = None) -> float:
        """RMSE or log loss, of the test part unless another is given."""
        label = (part or self.test).label
        if self.params["objective"] == "regression":
            return float(np.sqrt(np.mean(np.square(predicted - label))))
        if predicted.ndim == 1:
            predicted = np.column_stack([1 - predicted, predicted])
        return float(-np.log(predicted[np.arange(len(label)), label].clip(1e-7)).mean())


def argument_parser(description: str | None, has_seed: bool = True) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path, help="the data folder")
    if has_seed:
        parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--threads", type=int, default=2)
    return parser


def manifest(folder: Path) -> dict[str, dict[str, Any]]:
    return json.loads((folder / "manifest.json").read_bytes())


def raw_splits(args: argparse.Namespace, name: str, max_rows: int, seed: int) -> Iterator[Split]:
    """A seed's splits, with texts and dates as they come. A classic set's dates are seconds."""
    entry, rows = manifest(args.data)[name], _read(args, name)
    raw = list(entry.get("text_columns", ()))
    rows = rows.astype(dict.fromkeys(raw, object))
    if entry["kind"] != "classic":
        raw += list(rows.select_dtypes(["datetime", "datetimetz"]))
    for repeat in range(SMALL_SPLITS if len(rows) < SMALL_ROWS else 1):
        own_seed = seed + 101 * repeat
        if entry["kind"] == "time":  # The future is tested, and each seed cuts 3% off the end.
            kept = rows[: round(len(rows) * (1 - 0.03 * (own_seed % 10)))].tail(max_rows)
        else:
            kept = _shuffled(rows, own_seed).head(max_rows)
        yield _split(kept, entry["task"], _run_params(args, own_seed), raw)


def random_split(args: argparse.Namespace, name: str, max_rows: int) -> Split:
    """Shuffle, keep `max_rows`, and split, in column types that every library takes."""
    rows = _shuffled(_read(args, name), args.seed).head(max_rows)
    return _split(rows, manifest(args.data)[name]["task"], _run_params(args, args.seed))


def named_split(args: argparse.Namespace, name: str, max_rows: int | None) -> Split:
    """`random_split`, with the file's own column names."""
    rows = _read(args, name)
    split, names = random_split(args, name, max_rows or len(rows)), rows.columns.drop("target")
    for part in (split.train, split.valid, split.test):
        part.table.columns = names
    return split


def query_folds(args: argparse.Namespace, name: str, n_folds: int = 5) -> list[Split]:
    """Each fold of queries is once the test part, and the next the validation part."""
    rows = _shuffled(
        _read(args, name), args.seed
    )  # within queries too, since ties keep their order
    rows = rows.assign(qid=pd.factorize(rows["qid"])[0]).sort_values("qid", kind="stable")

    def part(chosen: pd.Series) -> Part:
        own = rows[chosen]
        sizes = own.groupby("qid").size().to_numpy()
        return Part(own.drop(columns=["qid", "target"]), own["target"].to_numpy(), sizes)

    params = _run_params(args, args.seed)
    params |= {"objective": "lambdarank", "metric": "ndcg", "eval_at": [10]}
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


def _read(args: argparse.Namespace, name: str) -> pd.DataFrame:
    return pd.read_parquet(args.data / f"{name}.parquet").drop(columns="split", errors="ignore")


def _shuffled(rows: pd.DataFrame, seed: int) -> pd.DataFrame:
    return rows.sample(frac=1, random_state=seed, ignore_index=True)


def _split(
    rows: pd.DataFrame, task: str, params: dict[str, Any], raw: Collection[str] = ()
) -> Split:
    """Cut the rows 64/16/20 in their order. All but the `raw` columns become plain."""
    rows = rows.reset_index(drop=True)
    target = rows.pop("target")
    columns = (column if name in raw else _plain(column) for name, column in rows.items())
    table = pd.DataFrame({f"f{i}": column for i, column in enumerate(columns)})
    has_classes = task in ("binary", "multiclass")
    label = pd.factorize(target, sort=True)[0] if has_classes else target.to_numpy(float)
    params = params | {"objective": task if has_classes else "regression"}
    if task == "multiclass":
        params["num_class"] = int(label.max()) + 1
    valid, test = int(0.64 * len(table)), int(0.8 * len(table))
    places = (slice(valid), slice(valid, test), slice(test, None))
    return Split(params, *(Part(table[place], label[place]) for place in places))


def _run_params(args: argparse.Namespace, seed: int) -> dict[str, Any]:
    return {"seed": seed, "num_threads": args.threads, "verbosity": -1}


def _plain(column: pd.Series) -> pd.Series:
    if column.dtype.kind == "M":
        return (column - column.min()) / pd.Timedelta(seconds=1)
    return column.astype(float if pd.api.types.is_numeric_dtype(column) else "category")
