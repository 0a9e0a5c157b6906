"""nnboost's place among TabArena's published results, on that benchmark's first split.

python benchmarks/arena.py ARENA --results arena.csv --picture docs/elo-and-time.png

ARENA holds NAME.parquet files with the columns `target` and `is_test`; a manifest.json with each
table's `task` and `rows`, and `confirmed` for those to run; and TabArena's results.csv, with
`dataset`, `method`, `metric_error` and `time_train_s`. What --results already holds is not
measured again. nnboost's times are CPU seconds.
"""

import sys
import time
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from common import argument_parser, manifest, markdown
from matplotlib.figure import Figure
from scipy.optimize import minimize
from scipy.special import expit
from sklearn.metrics import log_loss, roc_auc_score, root_mean_squared_error

import nnboost

#: Errors are relative to the first, and the second has an Elo of 1,000.
REFERENCE, ANCHOR = "GBM (default)", "RF (default)"
LABELS = {
    REFERENCE: "LightGBM",
    "GBM (tuned + ensemble)": "LightGBM, tuned",
    "CAT (default)": "CatBoost",
    "CAT (tuned + ensemble)": "CatBoost, tuned",
    "TABM_GPU (tuned + ensemble)": "TabM, tuned",
    "REALMLP_GPU (tuned + ensemble)": "RealMLP, tuned",
    "AutoGluon 1.4 (best, 4h)": "AutoGluon 1.4",
    "TABICLV2 (default)": "TabICLv2, pretrained",
    "TA-TABPFN-3 (default)": "TabPFN-3, pretrained",
    "default": "nnboost",
    "best": "nnboost best",
}
PRESETS = ("default", "best")
ERRORS = {
    "regression": root_mean_squared_error,
    "binary": lambda label, predicted: 1 - roc_auc_score(label, predicted),
    "multiclass": log_loss,
}


def measure(path: Path, task: str, params: dict[str, object]) -> dict[str, float]:
    table = pd.read_parquet(path)
    label, is_test = table.pop("target"), table.pop("is_test")
    params = params | {"objective": task, "verbosity": -1}
    if task == "multiclass":
        params["num_class"] = label.nunique()
    train_set = nnboost.Dataset(table[~is_test], label[~is_test])
    start = time.process_time()
    booster = nnboost.train(params, train_set, 5000)
    seconds = time.process_time() - start
    error = ERRORS[task](label[is_test], booster.predict(table[is_test]))
    return {"metric_error": error, "time_train_s": seconds}


def elo(errors: pd.DataFrame) -> pd.Series:
    """Bradley-Terry ratings from errors of shape (tables, methods). A tie is half a win."""
    gaps = errors.to_numpy()[:, None] - errors.to_numpy()[:, :, None]
    wins = np.heaviside(gaps, 0.5).sum(0) + 0.01  # so that no rating is infinite

    def loss_and_gradient(strength: np.ndarray) -> tuple[float, np.ndarray]:
        chance = expit(strength[:, None] - strength)
        return -(wins * np.log(chance)).sum(), ((wins + wins.T) * chance - wins).sum(1)

    strength = minimize(loss_and_gradient, np.zeros(len(wins)), jac=True).x
    rating = pd.Series(strength * 400 / np.log(10), errors.columns)
    return rating - rating[ANCHOR] + 1000


def standings(results: pd.DataFrame, n_rows: pd.Series) -> pd.DataFrame:
    errors, seconds = (
        results.pivot(index="dataset", columns="method", values=figure).dropna(axis=1)
        for figure in ("metric_error", "time_train_s")
    )
    ratios = errors.div(errors[REFERENCE], axis=0)
    table = {
        "Elo": elo(errors),
        "Error": np.exp(np.log(ratios).mean()),
        "Worst table": ratios.max(),
        # Two thirds of a table's rows are for training.
        "Seconds": seconds.div(n_rows[seconds.index] * 2 / 3000, axis=0).median(),
    }
    return pd.DataFrame(table).reindex(LABELS).dropna().rename(LABELS).sort_values("Elo")


def draw(table: pd.DataFrame, path: Path) -> None:
    figure = Figure((7.5, 4.5), layout="constrained")
    axes = figure.subplots()
    for name, row in table.iterrows():
        colour, point = "#1565c0" if "nnboost" in name else "#555", (row["Seconds"], row["Elo"])
        axes.plot(*point, "o", color=colour)
        axes.annotate(name, point, (6, -3), textcoords="offset points", color=colour, fontsize=9)
    axes.set(
        xscale="log", xlabel="Seconds to fit 1,000 rows (others' machines differ)", ylabel="Elo"
    )
    axes.set_xlim(right=table["Seconds"].max() * 8)
    axes.xaxis.set_major_formatter("{x:,g}")
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=150)


def main() -> None:
    parser = argument_parser(__doc__, has_seed=False)
    parser.add_argument("--tables", nargs="+", help="default: those that the manifest confirms")
    parser.add_argument("--presets", nargs="+", choices=PRESETS, default=PRESETS)
    parser.add_argument("--results", type=Path, help="a CSV file that keeps nnboost's figures")
    parser.add_argument("--picture", type=Path, help="draw Elo against fit time here")
    args = parser.parse_args()
    entries, path = manifest(args.data), args.results
    names = args.tables or [name for name, entry in entries.items() if entry["confirmed"]]
    ours = pd.read_csv(path).to_dict("records") if path and path.exists() else []
    done = {(each["dataset"], each["method"]) for each in ours}
    noise = np.random.default_rng(0).normal(size=(300, 2))
    nnboost.train({"verbosity": -1}, nnboost.Dataset(noise, noise[:, 0]), 1)  # untimed imports
    for name, preset in (each for each in product(names, args.presets) if each not in done):
        params = {"preset": preset, "num_threads": args.threads}
        figures = measure(args.data / f"{name}.parquet", entries[name]["task"], params)
        ours.append({"dataset": name, "method": preset, **figures})
        print(ours[-1], file=sys.stderr)
        if path:
            pd.DataFrame(ours).to_csv(path, index=False)

    results = pd.concat([pd.read_csv(args.data / "results.csv"), pd.DataFrame(ours)])
    n_rows = pd.Series({name: entry["rows"] for name, entry in entries.items()})
    table = standings(results[results["dataset"].isin(names)], n_rows)
    formats = {"Elo": ".0f", "Error": ".3f", "Worst table": ".3f", "Seconds": ",.1f"}
    shown = {name: [format(value, spec) for value in table[name]] for name, spec in formats.items()}
    print(markdown(pd.DataFrame(shown, table.index.rename("Method"))))
    if args.picture:
        draw(table, args.picture)


if __name__ == "__main__":
    main()
