"""Train on large and oddly shaped tables, and report time, peak memory and test error.

Each case runs in a process of its own. The exit status is 1 if one misses its bound or learns
nothing. Memory is read from /proc, so this needs Linux.
"""

import argparse
import multiprocessing
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

import nnboost

GB = 1e9
N_TEST_ROWS = 5_000
#: A case, the one that it is compared with, and how many times as long it may take.
MAX_SLOWDOWNS = [
    ("2m", "200k", 13),
    ("ids-2m", "ids-200k", 13),
    ("ids-vocabulary", "ids-200k", 2),
    ("sparse-index", "sparse", 2),
]
#: What predicting may take besides its output, and the most of a constant's error left over.
MAX_PREDICTION_OVERHEAD, MAX_ERROR = 0.1 * GB, 0.9


@dataclass
class Task:
    x: Any
    y: np.ndarray
    x_test: Any
    y_test: np.ndarray
    max_bytes: float = 4 * GB
    params: dict[str, Any] = field(default_factory=dict)


def long_table(n_rows: int, rng: np.random.Generator, is_mapped: bool = False) -> Task:
    def label(x: np.ndarray) -> np.ndarray:
        return x[:, 0] + x[:, 1] * x[:, 2] + np.sin(2 * x[:, 3]) + rng.normal(0, 0.3, len(x))

    with tempfile.TemporaryFile() as file:
        shape = (n_rows, 50)
        x = np.memmap(file, np.float32, shape=shape) if is_mapped else np.empty(shape, np.float32)
    rng.standard_normal(dtype=np.float32, out=x)
    x_test = rng.standard_normal((N_TEST_ROWS, 50))
    return Task(x, label(x), x_test, label(x_test), 3 * x.nbytes + GB)


def sparse_table(rng: np.random.Generator, spacing: int = 1) -> Task:
    """Like text: 50 words a row out of 100,000, by Zipf's law, of which one in ten matters.

    A `spacing` spreads the same cells over that many times the columns.
    """
    n_rows, n_columns = 100_000 + N_TEST_ROWS, 100_000
    odds = 1 / (np.arange(n_columns) + 100)
    words = rng.choice(n_columns, n_rows * 50, p=odds / odds.sum()).astype(np.int32)
    entries = (np.ones(len(words), np.float32), words * spacing, np.arange(n_rows + 1) * 50)
    x = sparse.csr_array(entries, (n_rows, n_columns * spacing))
    effects = rng.normal(size=n_columns) * (rng.random(n_columns) < 0.1)
    return split(x, x @ effects.repeat(spacing) + rng.normal(0, 0.3, n_rows))


def wide_table(rng: np.random.Generator) -> Task:
    """Three columns with strong effects, and 500 with slight ones."""
    x = rng.standard_normal((20_000 + N_TEST_ROWS, 5_000), np.float32)
    y = x[:, 1] + np.abs(x[:, 2]) + np.sin(2 * x[:, 3]) + x[:, ::10].sum(1) / 30
    return split(x, y + rng.normal(0, 0.3, len(x)))


def many_classes(rng: np.random.Generator) -> Task:
    y = rng.integers(1_000, size=50_000 + N_TEST_ROWS)
    x = rng.normal(size=(1_000, 50))[y] + rng.normal(size=(len(y), 50))
    return split(x.astype(np.float32), y, objective="multiclass", num_class=1_000)


def many_levels(rng: np.random.Generator) -> Task:
    """Every one of a million users occurs, and some often. Only the user says anything."""
    n_levels = 1_000_000
    regulars = (n_levels ** rng.random(n_levels + N_TEST_ROWS)).astype(int) - 1
    user = np.r_[np.arange(n_levels), regulars]
    x = pd.DataFrame(rng.standard_normal((len(user), 4), np.float32), columns=list("abcd"))
    x["user"] = pd.Categorical.from_codes(user, [f"user {i}" for i in range(n_levels)])
    return split(x, rng.normal(size=n_levels)[user] + rng.normal(0, 0.3, len(user)))


def identifiers(n_rows: int, rng: np.random.Generator, n_levels: int = 10_000) -> Task:
    """10,000 users rate 1,000 items. Any further levels of the user's column have no rows."""
    user, item = (rng.integers(size, size=n_rows + N_TEST_ROWS) for size in (10_000, 1_000))
    (mood, taste), (quality, style) = rng.normal(size=(2, 10_000)), rng.normal(size=(2, 1_000))
    y = mood[user] + quality[item] + taste[user] * style[item] + rng.normal(0, 0.3, len(user))
    users = pd.Categorical.from_codes(user, [f"user {i}" for i in range(n_levels)])
    return split(pd.DataFrame({"user": users, "item": pd.Categorical(item)}), y)


def split(x: Any, y: np.ndarray, **params: Any) -> Task:
    train, test = slice(-N_TEST_ROWS), slice(-N_TEST_ROWS, None)
    return Task(x[train], y[train], x[test], y[test], params=params)


CASES: dict[str, Callable[[np.random.Generator], Task]] = {
    "200k": partial(long_table, 200_000),
    "2m": partial(long_table, 2_000_000),
    "2m-mapped": partial(long_table, 2_000_000, is_mapped=True),
    "sparse": sparse_table,
    "sparse-index": partial(sparse_table, spacing=10),
    "wide": wide_table,
    "classes": many_classes,
    "levels": many_levels,
    "ids-200k": partial(identifiers, 200_000),
    "ids-2m": partial(identifiers, 2_000_000),
    "ids-vocabulary": partial(identifiers, 200_000, n_levels=1_000_000),
}


def memory(kind: str) -> int:
    """`VmHWM` is the peak of all resident bytes. `RssAnon` leaves out those of mapped files."""
    return int(Path("/proc/self/status").read_text().split(f"{kind}:")[1].split()[0]) * 1024


@contextmanager
def watching_memory() -> Iterator[list[int]]:
    samples, done = [memory("RssAnon")], threading.Event()

    def watch() -> None:
        while not done.wait(0.01):
            samples.append(memory("RssAnon"))

    threading.Thread(target=watch, daemon=True).start()
    yield samples
    samples.append(memory("RssAnon"))
    done.set()


def relative_error(task: Task, predicted: np.ndarray) -> float:
    """Squared error or log loss, as a share of a constant's."""
    if predicted.ndim == 1:
        return float(np.mean((predicted - task.y_test) ** 2) / task.y_test.var())
    chances = predicted[np.arange(len(predicted)), task.y_test]
    return float(-np.log(chances).mean() / np.log(predicted.shape[1]))


def measure(name: str, params: dict[str, Any], predicts: bool) -> dict[str, Any]:
    task, train = CASES[name](np.random.default_rng(0)), nnboost.train  # the import is not timed
    start, cpu_start = time.perf_counter(), time.process_time()
    with watching_memory() as training:
        booster = train(params | task.params, nnboost.Dataset(task.x, task.y))
    seconds, cpu_seconds = time.perf_counter() - start, time.process_time() - cpu_start
    peak = memory("VmHWM")
    error, overhead = relative_error(task, booster.predict(task.x_test)), np.nan
    if predicts:
        with watching_memory() as predicting:
            output = booster.predict(task.x)
        overhead = max(max(predicting) - predicting[0] - output.nbytes, 0)
    has_failed = peak > task.max_bytes or error > MAX_ERROR or overhead > MAX_PREDICTION_OVERHEAD
    return {
        "seconds": seconds,
        "CPU seconds": cpu_seconds,
        "peak GB": peak / GB,
        "bound GB": task.max_bytes / GB,
        "unmapped GB": max(training) / GB,
        "predict GB": overhead / GB,
        "error": error,
        "passes": not has_failed,
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--boosting", default="gbnn")
    parser.add_argument("--preset", default="default")
    parser.add_argument("--num_iterations", type=int, default=2)
    parser.add_argument("--num_threads", type=int, default=0)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--predict", action=argparse.BooleanOptionalAction, default=True)
    params = vars(parser.parse_args()) | {"verbosity": -1}
    names, predicts, results = params.pop("cases"), params.pop("predict"), {}
    with ProcessPoolExecutor(
        1, multiprocessing.get_context("spawn"), max_tasks_per_child=1
    ) as pool:
        for name in names:
            results[name] = pool.submit(measure, name, params, predicts).result()
            print(name, results[name], file=sys.stderr)
    table = pd.DataFrame.from_dict(results, orient="index")
    print(table.to_string(float_format="%.2f"))
    passes = list(table["passes"])
    for name, other, bound in MAX_SLOWDOWNS:
        if name in results and other in results:
            time_ratio, peak_ratio = (
                results[name][key] / results[other][key] for key in ("seconds", "peak GB")
            )
            print(
                f"{name} takes {time_ratio:.1f} times as long as {other} (the bound is {bound}), "
                f"and {peak_ratio:.1f} times the memory"
            )
            passes.append(time_ratio <= bound)
    return int(not all(passes))


if __name__ == "__main__":
    sys.exit(main())
