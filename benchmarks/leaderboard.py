"""Run the leaderboard over a folder of data sets, or over scikit-learn's bundled ones.

    python benchmarks/leaderboard.py
    python benchmarks/leaderboard.py DATA --rows 3000 --folds 1 --timeout 5 --fit-timeout 10

The folder holds NAME.parquet files with the label in `target` and any query id in `qid`. An
optional manifest.json gives each set's `task`, `creators` and `url`, and marks with `yardstick` the
sets to run by default. The same --out resumes, and tuning added later reuses the default runs.
Markdown for the docs goes to standard output.
"""

import argparse
import json
import sys
from pathlib import Path
from typing import Any

import pandas as pd
from common import markdown
from sklearn import datasets

import nnboost

BUNDLED = {
    "breast_cancer": {"task": "binary", "creators": "W. Wolberg, W. N. Street, O. Mangasarian"},
    "diabetes": {
        "task": "regression",
        "creators": "B. Efron, T. Hastie, I. Johnstone, R. Tibshirani",
    },
    "digits": {"task": "multiclass", "creators": "E. Alpaydin, C. Kaynak"},
    "wine": {"task": "multiclass", "creators": "M. Forina and others"},
}


def read_manifest(folder: Path | None) -> dict[str, dict[str, Any]]:
    if folder is None:
        return BUNDLED
    path = folder / "manifest.json"
    described = json.loads(path.read_bytes()) if path.exists() else {}
    return {file.stem: described.get(file.stem, {}) for file in sorted(folder.glob("*.parquet"))}


def load(folder: Path | None, name: str) -> pd.DataFrame:
    if folder is None:
        return getattr(datasets, f"load_{name}")(as_frame=True).frame
    return pd.read_parquet(folder / f"{name}.parquet").drop(columns="split", errors="ignore")


def overall_table(overall: pd.DataFrame) -> pd.DataFrame:
    columns = {
        "Mean rank": overall["mean_rank"].map("{:.1f}".format),
        "Wins": overall["wins"],
        "Sets scored": overall["sets"],
        f"Loss over {overall.attrs['reference']}'s": overall["loss_ratio"].map("{:.3f}".format),
        "Fit time, all sets": overall["fit_seconds"].map("{:.1f} s".format),
    }
    return pd.DataFrame(columns).rename_axis("Contender")


def score_table(rows: pd.DataFrame) -> pd.DataFrame:
    """A row for each set, with the best score in bold and a dagger on fits that ran out of time."""
    rows = rows.dropna(subset="score")
    best = (rows["gap"] == rows.groupby("data")["gap"].transform("min")).map(
        {True: "**", False: ""}
    )
    digits = rows["score"].map(lambda score: f"{score:,.0f}" if score >= 1000 else f"{score:#.4g}")
    cells = best + digits + best + rows["out_of_time"].map({True: "†", False: ""})
    rows = rows.assign(cell=cells, Set=rows["data"] + " (" + rows["metric"] + ")")
    return rows.pivot(index="Set", columns="contender", values="cell")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("data", type=Path, nargs="?", help="the folder; default: scikit-learn's bundled sets")
    add("--out", type=Path, default="leaderboard-report", help="default: %(default)s")
    add("--sets", nargs="+", help="default: those that the manifest marks, or all")
    add("--contenders", nargs="+", help="default: all")
    add("--rows", type=int, default=20_000, help="the most rows of a set (default: %(default)s)")
    add("--folds", type=int, default=3, help="1 for a single split (default: %(default)s)")
    add("--trials", type=int, default=0, help="tuning trials for each contender, set and fold")
    add("--timeout", type=float, help="seconds of tuning for each contender, set and fold")
    add("--fit-timeout", type=float, help="seconds after which any one fit is ended")
    add("--rounds", type=int, default=2000, help="the most rounds (default: %(default)s)")
    add("--early-stopping", type=int, default=50, help="patience (default: %(default)s)")
    add("--threads", type=int)
    add("--seed", type=int, default=0)
    return parser.parse_args()


def main() -> None:
    args = parse_arguments()
    manifest = read_manifest(args.data)
    marked = [name for name, entry in manifest.items() if entry.get("yardstick")]
    names = args.sets or marked or list(manifest)
    if not names or set(names) - set(manifest):
        sys.exit(f"The sets to choose from are: {', '.join(manifest) or 'none'}")
    frames = {name: load(args.data, name) for name in names}
    tasks = {name: manifest[name].get("task") for name in names}
    board = nnboost.compare(
        frames,
        "target",
        out=args.out,
        task={name: "regression" if task == "count" else task for name, task in tasks.items()},
        query={name: "qid" for name, frame in frames.items() if "qid" in frame},
        contenders=args.contenders,
        folds=args.folds,
        max_rows=args.rows,
        trials=args.trials,
        timeout=args.timeout,
        fit_timeout=args.fit_timeout,
        num_boost_round=args.rounds,
        early_stopping_rounds=args.early_stopping,
        threads=args.threads,
        seed=args.seed,
    )

    print(board.verdict)
    if board.overall is not None:
        print(f"\n{markdown(overall_table(board.overall))}")
    for tuned, rows in board.table.groupby("tuned"):
        print(f"\n{'Tuned' if tuned else 'At the defaults'}:\n\n{markdown(score_table(rows))}")
        if rows["out_of_time"].any():
            print("\n† The time limit ended the fit before early stopping did.")
        if tuned:
            trials = rows.groupby("contender")["trials"].median().dropna()
            print("\nMedian trials:", ", ".join(f"{name} {n:g}" for name, n in trials.items()))
    for row in board.table.dropna(subset="failure").itertuples():
        print(f"\nNo score for {row.contender} on {row.data}: {row.failure}")
    print("\nCredits:\n")
    for name in names:
        credit = [manifest[name].get(key) for key in ("creators", "url")]
        print(f"- {name}: {'; '.join(filter(None, credit)) or 'not stated'}")
    print(f"\nReport: {board.report.absolute().as_uri()}", file=sys.stderr)


if __name__ == "__main__":
    try:
        main()
    except nnboost.NNBoostError as error:
        sys.exit(str(error))
