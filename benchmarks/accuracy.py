"""Test loss and time on real tables, as ratios to an early-stopped but untuned LightGBM.

python benchmarks/accuracy.py DATA
python benchmarks/accuracy.py DATA --contenders fast best --kinds small --results a.jsonl

Each figure is appended to the first results file as soon as it is known, and what any of the files
already holds is not measured again. So start a new file when the code has changed.
"""

import argparse
import json
import sys
import timeit
from functools import partial
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

import lightgbm
import numpy as np
import pandas as pd
import results
from common import Split, argument_parser, manifest, raw_splits, timed
from contenders import CONTENDERS

import nnboost


def measure(contender: str, split: Split, is_timed: bool) -> dict[str, float]:
    fitted, fit_seconds = timed(CONTENDERS[contender], split)
    table = split.test.table
    figures = {"loss": split.loss(fitted.predict(table))}
    if fitted.save:
        with TemporaryDirectory() as folder:
            fitted.save(f"{folder}/model")
            figures["megabytes"] = Path(folder, "model").stat().st_size / 1e6
    if not is_timed:
        return figures
    return figures | {
        "fit": fit_seconds,
        "predict": min(timeit.repeat(partial(fitted.predict, table), number=1, repeat=3)),
        "one row": min(timeit.repeat(partial(fitted.predict, table[:1]), number=1, repeat=20)),
    }


def finished(args: argparse.Namespace) -> set[tuple[int, str, str]]:
    """Timings count only in the file being written, where they have LightGBM's beside them."""
    paths = args.results[:1] if args.timings else args.results
    return {
        (record["seed"], record["set"], record["contender"])
        for path in paths
        for record in results.records(path)
        if record["rows"] == args.rows
        and (not args.timings or ("fit" in record and record["threads"] == args.threads))
    }


def run(args: argparse.Namespace) -> None:
    entries = manifest(args.data)
    args.sets = args.sets or [name for name, entry in entries.items() if entry["yardstick"]]
    names = [name for name in args.sets if not args.kinds or entries[name]["kind"] in args.kinds]
    contenders = dict.fromkeys([results.REFERENCE, *args.contenders])
    args.results[0].touch()
    done = finished(args)

    noise = np.random.default_rng(0).normal(size=(300, 2))
    for library, method in [(lightgbm, "gbdt"), (nnboost, "grownet")]:  # so that no import is timed
        library.train({"boosting": method, "verbosity": -1}, library.Dataset(noise, noise[:, 0]), 1)
    for seed, name, contender in product(args.seeds, names, contenders):
        if (seed, name, contender) in done:
            continue
        splits = raw_splits(args, name, args.rows, seed)
        figures = pd.DataFrame(measure(contender, split, args.timings) for split in splits).mean()
        place = {"rows": args.rows, "seed": seed, "kind": entries[name]["kind"], "set": name}
        line = json.dumps({**place, "contender": contender, "threads": args.threads, **figures})
        with args.results[0].open("a", encoding="utf-8") as file:
            file.write(f"{line}\n")
        print(line, file=sys.stderr)
    results.report(args)


def main() -> None:
    parser = argument_parser(__doc__, has_seed=False)
    parser.add_argument("--contenders", nargs="+", choices=CONTENDERS, default=["default"])
    parser.add_argument("--results", nargs="+", type=Path, help="default: keep nothing")
    parser.add_argument(
        "--no-timings", dest="timings", action="store_false", help="for runs that share a machine"
    )
    results.add_options(parser)
    parser.set_defaults(seeds=[0])
    args = parser.parse_args()
    with TemporaryDirectory() as folder:
        args.results = args.results or [Path(folder, "results.jsonl")]
        run(args)


if __name__ == "__main__":
    main()
