"""Test loss and time on real tables, as ratios to an early-stopped but untuned LightGBM.

python benchmarks/accuracy.py DATA
python benchmarks/accuracy.py DATA --contenders fast best unboosted --sets adult letter
"""

import sys
import timeit
from collections.abc import Callable
from functools import partial
from typing import Any

import lightgbm
import numpy as np
import pandas as pd
from common import Split, argument_parser, manifest, markdown, random_split, timed
from unboosted import Unboosted

import nnboost

#: What a LightGBM user might bring along.
TREE_PARAMS = {
    "learning_rate": 0.02,
    "num_leaves": 63,
    "min_data_in_leaf": 50,
    "feature_fraction": 0.8,
    "bagging_fraction": 0.8,
    "bagging_freq": 1,
    "lambda_l2": 1.0,
}


class CatBoost:
    def __init__(self, split: Split) -> None:
        import catboost

        self._threads, objective = split.params["num_threads"], split.params["objective"]
        self._columns = 1 if objective == "binary" else slice(None)
        self._kind = "RawFormulaVal" if objective == "regression" else "Probability"
        loss = {"regression": "RMSE", "binary": "Logloss", "multiclass": "MultiClass"}[objective]
        settings = {"loss_function": loss, "random_seed": split.params["seed"], "verbose": False}
        self._model = catboost.CatBoost(
            settings | {"thread_count": self._threads, "allow_writing_files": False}
        ).fit(
            self._coded(split.train.table),
            split.train.label,
            cat_features=list(split.train.table.select_dtypes("category")),
            eval_set=(self._coded(split.valid.table), split.valid.label),
            early_stopping_rounds=50,
        )

    def predict(self, table: pd.DataFrame, num_threads: int) -> np.ndarray:
        predicted = self._model.predict(self._coded(table), self._kind, thread_count=num_threads)
        return predicted if predicted.ndim == 1 else predicted[:, self._columns]

    @staticmethod
    def _coded(table: pd.DataFrame) -> pd.DataFrame:
        return table.apply(
            lambda column: column.cat.codes if column.dtype == "category" else column
        )


def ours(**params: Any) -> Callable[[Split], Any]:
    return lambda split: split.fit(nnboost, params)


CONTENDERS: dict[str, Callable[[Split], Any]] = {
    "lightgbm": lambda split: split.fit(lightgbm, {"learning_rate": 0.05}),
    "default": ours(),
    "no-validation": lambda split: nnboost.train(split.params, split.train.dataset(nnboost)),
    "tree-params": ours(**TREE_PARAMS),
    "fast": ours(preset="fast"),
    "best": ours(preset="best"),
    "grownet": ours(boosting="grownet"),
    "resfgb": ours(boosting="resfgb"),
    "unboosted": Unboosted,
    "catboost": CatBoost,
}


def measure(contender: str, split: Split) -> dict[str, float]:
    model, fit_seconds = timed(CONTENDERS[contender], split)
    predict, table = (
        partial(model.predict, num_threads=split.params["num_threads"]),
        split.test.table,
    )
    is_ours = isinstance(model, nnboost.Booster)
    return {
        "loss": split.loss(predict(table)),
        "fit": fit_seconds,
        "predict": min(timeit.repeat(partial(predict, table), number=1, repeat=3)),
        "one row": min(timeit.repeat(partial(predict, table[:1]), number=1, repeat=20)),
        "megabytes": len(model.model_to_string()) * 3 / 4 / 1e6 if is_ours else np.nan,
    }


def report(figures: pd.DataFrame) -> None:
    """`figures` has a row for each set, and the columns (figure, contender)."""

    def ratios(figure: str) -> pd.DataFrame:
        return figures[figure].div(figures[figure]["lightgbm"], axis=0).drop(columns="lightgbm")

    def mean(figure: str, pattern: str) -> pd.Series:
        return np.exp(np.log(ratios(figure)).mean()).map(pattern.format)

    loss = ratios("loss")
    summary = {
        "Loss": mean("loss", "{:.3f}"),
        "Median": loss.median().map("{:.3f}".format),
        "Worst": loss.max().map("{:.3f}".format),
        "Wins": (loss < 1).sum(),
        "Fit": mean("fit", "{:.1f}×"),
        "Predict": mean("predict", "{:.1f}×"),
        "One row": mean("one row", "{:.1f}×"),
        "Median file": figures["megabytes"].median().dropna().map("{:.1f} MB".format),
    }
    print(markdown(pd.DataFrame(summary, index=loss.columns)), end="\n\n")
    print(markdown(loss.map("{:.3f}".format)))


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--contenders", nargs="+", choices=CONTENDERS, default=["default"])
    parser.add_argument("--sets", nargs="+", help="default: those that the manifest marks")
    parser.add_argument("--rows", type=int, default=20_000)
    args = parser.parse_args()

    noise = np.random.default_rng(0).normal(size=(300, 2))
    for library, method in [(lightgbm, "gbdt"), (nnboost, "grownet")]:  # so that no import is timed
        library.train({"boosting": method, "verbosity": -1}, library.Dataset(noise, noise[:, 0]), 1)
    figures = {}
    for name in args.sets or [n for n, entry in manifest(args.data).items() if entry["yardstick"]]:
        split = random_split(args, name, args.rows)
        for contender in dict.fromkeys(["lightgbm", *args.contenders]):
            figures[name, contender] = measure(contender, split)
            print(name, contender, figures[name, contender], file=sys.stderr)
    report(pd.DataFrame(figures).T.unstack(sort=False))


if __name__ == "__main__":
    main()
