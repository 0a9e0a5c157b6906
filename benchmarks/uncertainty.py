"""Prediction intervals, pinball loss and monotone constraints, beside LightGBM.

Both libraries run at their defaults, and stop early on the same validation rows. LightGBM needs a
model for each quantile.
"""

import argparse
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

import lightgbm
import numpy as np
import pandas as pd
from scipy.stats import norm
from sklearn.metrics import mean_pinball_loss, root_mean_squared_error
from sklearn.model_selection import train_test_split

import nnboost

LEVELS = [0.1, 0.5, 0.9]
#: The columns with which each set's target may only rise.
RISING = {
    "california": ["median_income"],
    "diamonds": ["carat", "x", "y", "z"],
    "protein": ["F3"],
}


@dataclass(frozen=True)
class Split:
    train: pd.DataFrame
    valid: pd.DataFrame
    test: pd.DataFrame
    params: dict[str, Any]

    @property
    def test_features(self) -> pd.DataFrame:
        return self.test.drop(columns="target")

    def fit(self, library: ModuleType, **params: Any) -> Any:
        train_set, valid_set = (
            library.Dataset(part.drop(columns="target"), part.target)
            for part in (self.train, self.valid)
        )
        stop = library.early_stopping(50, verbose=False)
        return library.train(
            self.params | params, train_set, 5000, valid_sets=[valid_set], callbacks=[stop]
        )


def interval_rows(name: str, split: Split) -> list[str]:
    X, y = split.test_features, split.test.target.to_numpy()
    trees = [split.fit(lightgbm, objective="quantile", alpha=level) for level in LEVELS]
    mean, deviation = split.fit(nnboost, objective="normal").predict(X).T
    quantiles_by_model = {
        "LightGBM, three models": np.column_stack([booster.predict(X) for booster in trees]),
        "nnboost, `quantile`": split.fit(nnboost, objective="quantile", alpha=LEVELS).predict(X),
        "nnboost, `normal`": mean[:, None] + deviation[:, None] * norm.ppf(LEVELS),
    }
    rows, losses = [], []
    for model, quantiles in quantiles_by_model.items():
        pairs = zip(quantiles.T, LEVELS, strict=True)
        losses.append(np.mean([mean_pinball_loss(y, q, alpha=level) for q, level in pairs]))
        covered = np.mean((quantiles[:, 0] <= y) & (y <= quantiles[:, -1]))
        crossed = np.mean((np.diff(quantiles) < 0).any(axis=1))
        rows.append(
            f"| {name} | {model} | {covered:.1%} | {crossed:.1%} "
            f"| {losses[-1]:.5g} | {losses[-1] / losses[0]:.3f} |"
        )
    return rows


def monotone_row(name: str, split: Split) -> str:
    X, y = split.test_features, split.test.target
    directions = [int(column in RISING[name]) for column in X]
    trees, networks = (
        split.fit(library, objective="regression", monotone_constraints=directions)
        for library in (lightgbm, nnboost)
    )
    theirs, ours = (root_mean_squared_error(y, model.predict(X)) for model in (trees, networks))
    sample, falls = X.head(200), 0
    for column in RISING[name]:
        values = X[column].quantile(np.linspace(0, 1, 21))
        sweep = np.array([networks.predict(sample.assign(**{column: value})) for value in values])
        falls += np.count_nonzero(np.diff(sweep, axis=0) < -1e-6 * y.std())
    return (
        f"| {name} | {', '.join(RISING[name])} | {theirs:.5g} | {ours:.5g} "
        f"| {ours / theirs:.3f} | {falls} |"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder with a parquet file for each set")
    parser.add_argument("--sets", nargs="+", choices=list(RISING), default=list(RISING))
    parser.add_argument("--rows", type=int, help="use a sample of this many rows of each set")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--threads", type=int, default=0)
    args = parser.parse_args()

    splits = {}
    for name in args.sets:
        table = pd.read_parquet(args.data / f"{name}.parquet")
        table = table.sample(frac=1, random_state=args.seed).iloc[: args.rows]
        train, test = train_test_split(table, test_size=0.2, shuffle=False)
        train, valid = train_test_split(train, test_size=0.125, shuffle=False)
        params = {"seed": args.seed, "num_threads": args.threads, "verbosity": -1}
        splits[name] = Split(train, valid, test, params)

    print("| Set | Model | In the 80% interval | Crossed | Mean pinball loss | Over LightGBM's |")
    print("|---|---|---|---|---|---|")
    for name, split in splits.items():
        print(*interval_rows(name, split), sep="\n", flush=True)
    print("\n| Set | Rising columns | LightGBM's RMSE | nnboost's | Ratio | Falls in a sweep |")
    print("|---|---|---|---|---|---|")
    for name, split in splits.items():
        print(monotone_row(name, split), flush=True)


if __name__ == "__main__":
    main()
