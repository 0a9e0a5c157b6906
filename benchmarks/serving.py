"""What a model costs to serve on one thread, beside LightGBM's on the same tables.

python benchmarks/serving.py DATA
python benchmarks/serving.py DATA --sets adult diamonds

A cold start is a new Python that imports the library, loads the file and predicts a frame's row,
and memory is what that process then holds. LightGBM imports scikit-learn where it is installed.
Only a table of numbers has a row of an array. The last table has each figure's median over the sets
and the geometric mean of its ratios to LightGBM's.
"""

import os
import subprocess
import sys
import timeit
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import lightgbm
import numpy as np
import pandas as pd
from common import Split, argument_parser, manifest, markdown, random_split, timed

import nnboost

COLD_START = """
import time
start = time.perf_counter()
import pandas, {library}
{library}.Booster(model_file="model").predict(pandas.read_pickle("row"), num_threads=1)
seconds = time.perf_counter() - start
import psutil
print(seconds, psutil.Process().memory_info().rss)
"""


def cold_start(library: str, folder: Path) -> np.ndarray:
    """Seconds and bytes. The best of three finds its files in the disk's cache."""
    command = [sys.executable, "-c", COLD_START.format(library=library)]
    env = os.environ | {"OMP_NUM_THREADS": "1"}
    runs = [subprocess.check_output(command, cwd=folder, env=env).split()[-2:] for _ in range(3)]
    return np.array(runs, float).min(axis=0)


def seconds_a_call(work: Callable[[], object]) -> float:
    work()  # the first call prepares the model
    number = 1 + int(0.05 / timed(work)[1])
    return float(np.median(timeit.repeat(work, number=number, repeat=5))) / number


def measure(library: Any, trained: Any, split: Split) -> dict[str, float]:
    table = split.test.table
    row = table[:1].to_numpy()
    with TemporaryDirectory() as temporary:
        folder = Path(temporary)
        trained.save_model(folder / "model")
        table[:1].to_pickle(folder / "row")
        booster = library.Booster(model_file=folder / "model")
        file_bytes = (folder / "model").stat().st_size
        seconds, memory = cold_start(library.__name__, folder)
    predict = partial(booster.predict, num_threads=1)
    return {
        "Test loss": split.loss(predict(table)),
        "File, MB": file_bytes / 1e6,
        "Cold start, s": seconds,
        "Memory, MB": memory / 1e6,
        "Row of an array, ms": 1e3 * seconds_a_call(partial(predict, row))
        if row.dtype == float
        else np.nan,
        "Row of a frame, ms": 1e3 * seconds_a_call(partial(predict, table[:1])),
        "Batch, µs a row": 1e6 * seconds_a_call(partial(predict, table)) / len(table),
    }


def measure_all(split: Split) -> pd.DataFrame:
    trees, tree_seconds = timed(partial(split.fit, lightgbm, {}))
    full, fit_seconds = timed(partial(split.fit, nnboost, {}))
    small, compact_seconds = timed(partial(full.compact, split.train.dataset(nnboost)))
    return pd.DataFrame(
        {
            "LightGBM": measure(lightgbm, trees, split) | {"Making it, s": tree_seconds},
            "nnboost": measure(nnboost, full, split) | {"Making it, s": fit_seconds},
            "Compacted": measure(nnboost, small, split) | {"Making it, s": compact_seconds},
        }
    )


def summary(tables: list[pd.DataFrame]) -> pd.DataFrame:
    figures = pd.concat(tables)
    medians = figures.groupby(level=0, sort=False).median()
    logs = np.log(figures.div(figures["LightGBM"], axis=0))
    ratios = np.exp(logs.groupby(level=0, sort=False).mean())
    cells = medians.map("{:.3g}".format) + ratios.map(" ({:.3g}×)".format)
    cells["LightGBM"] = medians["LightGBM"].map("{:.3g}".format)
    cells.loc["Test loss"] = ratios.loc["Test loss"].map("{:.3f}×".format)  # its units differ
    return cells


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--sets", nargs="+", help="default: those that the manifest marks")
    parser.add_argument("--rows", type=int, default=20_000)
    args = parser.parse_args()

    tables = []
    for name in args.sets or [n for n, entry in manifest(args.data).items() if entry["yardstick"]]:
        tables.append(measure_all(random_split(args, name, args.rows)))
        print(markdown(tables[-1].map("{:.3g}".format).rename_axis(name)), end="\n\n", flush=True)
    print(markdown(summary(tables)))


if __name__ == "__main__":
    main()
