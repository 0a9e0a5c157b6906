"""Table 1 and Figure 1 of the ResFGB paper (Nitanda and Suzuki, 2018), by its protocol.

Each method tries a small grid on a fifth of the training rows, is refitted on all of them with the
best setting and number of rounds, and is scored on the official test rows. mnist gets one untuned
run. Finished runs are kept in the results file, so the command can be stopped and started again.
"""

import argparse
import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import lightgbm
import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

import nnboost
from nnboost._utils.files import write_atomically

Settings = dict[str, Any]

SETS = ("letter", "usps", "ijcnn1", "mnist")
METHODS = {
    "logistic": "nnboost, logistic",
    "hinge": "nnboost, smooth hinge",
    "paper": 'nnboost, logistic, `formulation="paper"`',
    "defaults": "nnboost, logistic, defaults and 30 rounds",
    "lightgbm": "LightGBM",
}
PUBLISHED = {
    "Published, logistic": (0.976, 0.953, 0.989, 0.986),
    "Published, smooth hinge": (0.975, 0.952, 0.989, 0.987),
    "Published, LightGBM": (0.964, 0.938, 0.982, 0.981),
}

NETWORKS = {
    "boosting": "resfgb",
    "num_iterations": 15,
    "learning_rate": 0.2,
    "encoding": "plain",
    "holdout": "none",
    "num_members": 2,
    "num_layers": 3,
    "head_rounds": 0,
    "optimizer_rate": 0.01,
    "weight_decay": 0.2,
    "batch_size": 256,
}
NETWORK_GRID = (
    {"hidden_size": 128, "input_dropout": 0.0},
    {"hidden_size": 256, "input_dropout": 0.03},
    {"hidden_size": 256, "input_dropout": 0.2},
)
#: A round makes four passes over the rows, or fewer where that would show it more than this.
ROWS_PER_ROUND = 90_000
PAPER = {"formulation": "paper", "num_members": 1, "head_rounds": 15}
MNIST = {"hidden_size": 512, "input_dropout": 0.2, "num_members": 1, "num_layers": 2}
TREES = {"num_iterations": 300, "learning_rate": 0.1, "feature_fraction": 0.3, "max_bin": 63}
TREE_GRID = ({"num_leaves": 16}, {"num_leaves": 64})


@dataclass
class Task:
    name: str
    folder: Path

    @cached_property
    def table(self) -> pd.DataFrame:
        table = pd.read_parquet(self.folder / f"{self.name}.parquet")
        table["target"] = pd.factorize(table.target, sort=True)[0]
        return table

    @property
    def train(self) -> pd.DataFrame:
        return self.table[self.table.split == "train"]

    def parts(self, stage: str) -> tuple[pd.DataFrame, pd.DataFrame]:
        """The rows to fit and the rows to score."""
        if stage == "test":
            return self.train, self.table[self.table.split == "test"]
        valid = self.train.sample(frac=0.2, random_state=0)
        return self.train.drop(valid.index), valid

    def grid(self, method: str) -> list[Settings]:
        n_classes = int(self.table.target.max()) + 1
        common: Settings = {"objective": "binary", "metric": "binary_error"}
        if n_classes > 2:
            common = {"objective": "multiclass", "num_class": n_classes, "metric": "multi_error"}
        is_mnist = self.name == "mnist"
        if method == "lightgbm":
            return [common | TREES | each for each in TREE_GRID[: 1 if is_mnist else None]]
        if is_mnist and method in ("paper", "defaults"):
            return []
        if method == "defaults":
            return [common | {"boosting": "resfgb", "num_iterations": 30}]
        common |= NETWORKS | {"epochs_per_round": min(4, ROWS_PER_ROUND / len(self.train))}
        common |= {"hinge": {"objective": "smooth_hinge"}, "paper": PAPER}.get(method, {})
        return [common | each for each in ([MNIST] if is_mnist else NETWORK_GRID)]


class Runs:
    """Accuracy after each round, for every run that has been asked for."""

    def __init__(self, path: Path, device: str, n_threads: int) -> None:
        self._path, self._device, self._n_threads = path, device, n_threads
        self._known = json.loads(path.read_text()) if path.exists() else {}

    def curves(self, task: Task, stage: str, settings: Settings) -> dict[str, list[float]]:
        key = json.dumps([task.name, stage, settings], sort_keys=True)
        if key not in self._known:
            self._known[key] = self._run(task, stage, settings)
            write_atomically(self._path, json.dumps(self._known).encode())
            print(key, f"{self._known[key][stage][-1]:.4f}", flush=True)
        return self._known[key]

    def _run(self, task: Task, stage: str, settings: Settings) -> dict[str, list[float]]:
        library = nnboost if "boosting" in settings else lightgbm
        params = settings | {"num_threads": self._n_threads, "verbosity": -1}
        params |= {"device": self._device} if library is nnboost else {}
        fitted, scored = (
            library.Dataset(part.drop(columns=["target", "split"]), part.target)
            for part in task.parts(stage)
        )
        watched = {stage: scored}
        if library is nnboost and (stage, settings.get("seed")) == ("test", 0):
            watched["training"] = fitted
        errors: dict[str, dict[str, list[float]]] = {}
        library.train(
            params,
            fitted,
            valid_sets=list(watched.values()),
            valid_names=list(watched),
            callbacks=[library.record_evaluation(errors)],
        )
        return {name: [1 - e for e in errors[name][settings["metric"]]] for name in watched}


def tuned(task: Task, grid: list[Settings], runs: Runs) -> Settings:
    """The setting and rounds with the best validation accuracy. More rounds win a tie."""
    if len(grid) == 1:
        return grid[0]
    _, n_rounds, best = max(
        (accuracy, n_rounds, index)
        for index, settings in enumerate(grid)
        for n_rounds, accuracy in enumerate(runs.curves(task, "valid", settings)["valid"], 1)
    )
    return grid[best] | {"num_iterations": n_rounds}


def draw(curves: dict[str, dict[str, dict[str, list[float]]]], path: Path) -> None:
    figure = Figure(figsize=(3.2 * len(curves), 3.6), layout="constrained")
    all_axes = figure.subplots(1, len(curves), squeeze=False)[0]
    for axes, (name, by_method) in zip(all_axes, curves.items(), strict=True):
        for method, colour, label in [("logistic", "C0", "newton"), ("paper", "C1", "paper")]:
            for part, accuracy in by_method.get(method, {}).items():
                rounds, style = range(1, len(accuracy) + 1), "-" if part == "test" else ":"
                axes.plot(rounds, accuracy, style, color=colour, label=f"{label}, {part}")
        published = PUBLISHED["Published, logistic"][SETS.index(name)]
        axes.axhline(published, color="grey", linewidth=0.8, label="published, test")
        axes.set(title=name, xlabel="round", ylim=(1 - 3 * (1 - published), 1.001))
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    all_axes[0].set_ylabel("accuracy")
    figure.legend(*all_axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=5)
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "data", type=Path, help="a folder of NAME.parquet, with columns `target` and `split`"
    )
    parser.add_argument("--sets", nargs="+", choices=SETS, default=SETS)
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    parser.add_argument("--results", type=Path, default=Path("resfgb-results.json"))
    parser.add_argument("--figure", type=Path, default=Path("resfgb-curves.png"))
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--threads", type=int, default=0)
    args = parser.parse_args()

    runs = Runs(args.results, args.device, args.threads)
    cells = {row: dict(zip(SETS, map(str, v), strict=True)) for row, v in PUBLISHED.items()}
    curves: dict[str, dict[str, dict[str, list[float]]]] = {name: {} for name in args.sets}
    for name in args.sets:
        task = Task(name, args.data)
        for method in args.methods:
            if not (grid := task.grid(method)):
                continue
            settings, seeds = tuned(task, grid, runs), range(3 if len(grid) > 1 else 1)
            results = [runs.curves(task, "test", settings | {"seed": seed}) for seed in seeds]
            accuracies = [result["test"][-1] for result in results]
            spread = f" ({np.std(accuracies, ddof=1):.4f})" if len(seeds) > 1 else ""
            cells.setdefault(METHODS[method], {})[name] = f"{np.mean(accuracies):.4f}{spread}"
            curves[name][method] = results[0]

    print("", "| Test accuracy | " + " | ".join(args.sets) + " |", sep="\n")
    print("|---" * (1 + len(args.sets)) + "|")
    for row, by_set in cells.items():
        print(f"| {row} | " + " | ".join(by_set.get(name, "") for name in args.sets) + " |")
    draw(curves, args.figure)


if __name__ == "__main__":
    main()
