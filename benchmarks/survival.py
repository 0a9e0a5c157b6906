"""Time to an event, on six medical tables that scikit-survival ships. Install that first.

Each fifth of a table is once the test part, and the next the validation part. Both libraries run at
their defaults and stop early on it, and so does XGBoost with small trees and a low rate.
"""

import argparse
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import xgboost
from common import markdown
from sksurv import datasets
from sksurv.metrics import concordance_index_censored

import nnboost

TABLES = ("veterans_lung_cancer", "breast_cancer", "whas500", "gbsg2", "aids", "flchain")
TREES = {
    "XGBoost": {},
    "XGBoost, slow": {"eta": 0.03, "max_depth": 3, "subsample": 0.7, "colsample_bytree": 0.7},
}
N_FOLDS = 5


def splits(name: str, args: argparse.Namespace) -> Iterator[list[xgboost.DMatrix]]:
    """The training, validation and test parts, with the labels of both objectives."""
    table, outcome = getattr(datasets, f"load_{name}")()
    table = table.drop(columns="chapter", errors="ignore")  # flchain's cause of death
    event, time = (outcome[field] for field in outcome.dtype.names)
    time = time.clip(min=0.5)  # flchain has deaths on day 0
    fields = {
        "label": np.where(event, time, -time),
        "label_lower_bound": time,
        "label_upper_bound": np.where(event, time, np.inf),
    }
    folds = np.random.default_rng(args.seed).permutation(len(table))
    for turn in ((folds - fold) % N_FOLDS for fold in range(N_FOLDS)):
        yield [
            xgboost.DMatrix(
                table[rows],
                enable_categorical=True,
                nthread=args.threads,
                **{field: values[rows] for field, values in fields.items()},
            )
            for rows in (turn > 1, turn == 1, turn == 0)
        ]


def raw_scores(params: dict[str, Any], *parts: xgboost.DMatrix) -> dict[str, np.ndarray]:
    train, valid, test = parts
    stop = nnboost.early_stopping(50, verbose=False)
    booster = nnboost.train(params | {"verbosity": -1}, train, 3000, [valid], callbacks=[stop])
    scores = {"nnboost": booster.predict(test, raw_score=True)}
    for name, own in TREES.items():
        options = {"evals": [(valid, "valid")], "early_stopping_rounds": 50, "verbose_eval": False}
        trees = xgboost.train(params | own, train, 3000, **options)
        scores[name] = trees[: trees.best_iteration + 1].predict(test, output_margin=True)
    return scores


def measured(params: dict[str, Any], scores: np.ndarray, test: xgboost.DMatrix) -> list[float]:
    """Scikit-survival's concordance, and XGBoost's own metric of these scores."""
    label, sign = test.get_label(), 1 if params["objective"] == "survival:cox" else -1
    judged = test.slice(np.arange(len(label)))
    judged.set_base_margin(scores)
    loss = xgboost.train(params, judged, 0).eval(judged).rpartition(":")[2]
    return [concordance_index_censored(label > 0, abs(label), sign * scores)[0], float(loss)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", nargs="+", default=TABLES, choices=TABLES)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--threads", type=int, default=1)
    args = parser.parse_args()

    for objective in ("survival:cox", "survival:aft"):
        params = {"objective": objective, "seed": args.seed, "nthread": args.threads}
        results = pd.DataFrame(
            [
                [name, model, *measured(params, scores, parts[-1])]
                for name in args.tables
                for parts in splits(name, args)
                for model, scores in raw_scores(params, *parts).items()
            ],
            columns=[objective, "model", "concordance", "nloglik"],
        ).pivot_table(index=objective, columns="model", sort=False)
        results.loc["Mean"] = results.mean()
        results.columns = [f"{model}: {metric}" for metric, model in results.columns]
        print(markdown(results.map("{:.3f}".format)), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
