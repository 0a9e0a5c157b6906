"""Report on the results files of accuracy.py, as markdown and as a picture.

python benchmarks/results.py a.jsonl b.jsonl --picture docs/loss-and-time.png

A file has a line of JSON for each figure, with `rows`, `seed`, `kind`, `set`, `contender` and
`loss`, and perhaps `megabytes`, `threads` and the seconds of `fit`, `predict` and `one row`. Where
lines overlap, the later one counts. Times are compared with LightGBM's in the same file.

Means are geometric: first over the seeds that a contender has for a set, then over the sets. A mean
loss that would lack a set is left blank, and a seed that lacks one is in brackets.
"""

import argparse
import json
import sys
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from common import markdown
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

REFERENCE = "lightgbm"
#: Each table's title, and the contenders with the best of whom it compares losses.
COMPARISONS = {
    "Loss over LightGBM's": [REFERENCE],
    "Loss over the better of CatBoost and tuned LightGBM": ["catboost", "lightgbm-tuned"],
    "Loss over additive LightGBM's": ["lightgbm-additive"],
}
PLACE, TIMES = ["kind", "set", "seed"], ["fit", "predict", "one row"]
LABELS = {
    "lightgbm": "LightGBM",
    "lightgbm-tuned": "LightGBM, tuned",
    "lightgbm-additive": "LightGBM, additive",
    "catboost": "CatBoost",
    "realmlp": "RealMLP",
}


def records(path: Path) -> list[dict[str, Any]]:
    return [json.loads(line) for line in path.read_bytes().splitlines() if line.strip()]


def read(args: argparse.Namespace) -> pd.DataFrame:
    """A row for each place, and the columns (figure, contender). Times are already ratios."""
    figures = ["loss", "megabytes", *TIMES]
    lines = pd.DataFrame(
        [each | {"file": i} for i, path in enumerate(args.results) for each in records(path)],
        columns=["file", "rows", "threads", *PLACE, "contender", *figures],
    )
    chosen = {"rows": [args.rows], "seed": args.seeds, "kind": args.kinds, "set": args.sets}
    chosen["contender"] = args.only and [REFERENCE, *args.only]
    for key, values in chosen.items():
        lines = lines[lines[key].isin(values)] if values else lines
    is_reference = lines["contender"] == REFERENCE
    if not is_reference.any():
        sys.exit(f"The files hold no figure of {REFERENCE} for {chosen}")
    runs = [lines[key] for key in ("file", "threads", *PLACE)]
    lines[TIMES] /= lines[TIMES].where(is_reference).groupby(runs, dropna=False).transform("last")
    table = lines.groupby([*PLACE, "contender"])[figures].last().unstack()
    return table.astype(float)


def loss_ratios(figures: pd.DataFrame, rivals: list[str]) -> pd.DataFrame:
    best = figures["loss"].reindex(columns=rivals).min(axis=1, skipna=False)
    return figures["loss"].div(best, axis=0).dropna(how="all").dropna(axis=1, how="all")


def by_set(ratios: pd.DataFrame) -> pd.DataFrame:
    return np.exp(np.log(ratios).groupby(["kind", "set"]).mean())


def mean(ratios: pd.DataFrame, skipna: bool = False) -> pd.Series:
    return np.exp(np.log(by_set(ratios)).mean(skipna=skipna))


def loss_table(ratios: pd.DataFrame) -> pd.DataFrame:
    def details(own: pd.Series) -> dict[str, str]:
        sets, counts = by_set(own).droplevel("kind"), own.groupby("seed").size()
        return {
            "Wins": f"{(sets < 1).sum()} of {len(sets)}",
            "Worst": f"{sets.max():.3f} {sets.idxmax()}",
            "Seeds": " ".join(f"{s}" if n == len(sets) else f"({s})" for s, n in counts.items()),
        }

    means = {kind: mean(own) for kind, own in ratios.groupby("kind")} | {"All": mean(ratios)}
    table = pd.DataFrame(means).sort_values("All").map("{:.3f}".format, na_action="ignore")
    return table.join(pd.DataFrame({name: details(ratios[name].dropna()) for name in ratios}).T)


def cost_table(figures: pd.DataFrame) -> pd.DataFrame:
    times = {key.capitalize(): mean(figures[key], skipna=True) for key in TIMES}
    table = pd.DataFrame(times).map("{:.1f}×".format, na_action="ignore")
    table["Sets timed"] = by_set(figures["fit"]).count()
    sizes = by_set(figures["megabytes"]).median().dropna()
    table["Median file"] = sizes.map("{:.2f} MB".format)
    return table[(table["Sets timed"] > 0) | table["Median file"].notna()]


def draw(figures: pd.DataFrame, path: Path) -> None:
    """A point for each contender that has every set, or a line if it has no timings."""
    ratios = loss_ratios(figures, [REFERENCE])
    seconds, figure = mean(figures["fit"], skipna=True), Figure((7.5, 4.5), layout="constrained")
    axes = figure.subplots()
    losses, side = mean(ratios).dropna().sort_values(), 1
    for name, loss in losses.items():
        label, colour = (LABELS[name], "#555") if name in LABELS else (f"nnboost {name}", "#1565c0")
        style = {"textcoords": "offset points", "color": colour, "fontsize": 9}
        if np.isnan(seconds[name]):
            axes.axhline(loss, color=colour, linestyle="--", linewidth=0.8)
            # Neighbouring lines have their labels at opposite ends.
            side = 1 - side
            place = {"xycoords": ("axes fraction", "data"), "ha": ("left", "right")[side]}
            axes.annotate(f"{label} (not timed)", (side, loss), (4 - 8 * side, 3), **place, **style)
        else:
            axes.plot(seconds[name], loss, "o", color=colour)
            axes.annotate(label, (seconds[name], loss), (6, -3), **style)
    axes.set(
        xscale="log",
        xlim=(np.fmin(seconds.min(), 1) / 1.5, np.fmax(seconds.max(), 1) * 2.5),
        xlabel="Fit time over LightGBM's",
        ylabel="Test loss over LightGBM's",
        title=f"Mean of {len(by_set(ratios))} tables; lower left is better",
    )
    axes.margins(y=0.1)
    axes.xaxis.set(major_locator=LogLocator(subs=(1, 2, 5)), minor_formatter=NullFormatter())
    axes.xaxis.set_major_formatter("{x:g}×")
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=150)


def report(args: argparse.Namespace) -> None:
    figures, tables = read(args), {}
    for title, rivals in COMPARISONS.items():
        ratios = loss_ratios(figures, rivals).drop(columns=rivals, errors="ignore")
        if not ratios.empty:
            tables[title] = loss_table(ratios)
    tables["Time over LightGBM's, and size"] = cost_table(figures)
    sets = by_set(loss_ratios(figures, [REFERENCE]).drop(columns=REFERENCE))
    sets = sets.map("{:.3f}".format, na_action="ignore").reset_index("kind")
    tables["Loss over LightGBM's on each set"] = sets
    for title, table in tables.items():
        print(f"### {title}\n\n{markdown(table.rename_axis(None))}\n")
    if args.picture:
        draw(figures, args.picture)


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--sets", nargs="+")
    parser.add_argument("--kinds", nargs="+", help="classic, business, small, ids, text or time")
    parser.add_argument("--seeds", nargs="+", type=int)
    parser.add_argument("--rows", type=int, default=20_000, help="the most rows of a set")
    parser.add_argument("--only", nargs="+", help="the contenders to report; default: all")
    parser.add_argument("--picture", type=Path, help="draw loss against fit time here")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("results", nargs="+", type=Path)
    add_options(parser)
    report(parser.parse_args())


if __name__ == "__main__":
    main()
