"""The contenders of accuracy.py. Each takes a raw split, so any preparation counts as its time."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from types import ModuleType
from typing import Any

import catboost
import lightgbm
import numpy as np
import optuna
import pandas as pd
from common import Split

import nnboost
from nnboost.leaderboard.preparation import text_encoder

N_TRIALS = 50
LIGHTGBM_PARAMS = {"learning_rate": 0.05}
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


@dataclass(frozen=True)
class Fitted:
    predict: Callable[[pd.DataFrame], np.ndarray]
    save: Callable[[str], object] | None = None

    @classmethod
    def of(cls, booster: Any, split: Split) -> "Fitted":
        threads = split.params["num_threads"]
        return cls(partial(booster.predict, num_threads=threads), booster.save_model)


Contender = Callable[[Split], Fitted]


def early_stopped(library: ModuleType, **params: Any) -> Contender:
    return lambda split: Fitted.of(split.fit(library, params), split)


def without_validation(split: Split) -> Fitted:
    return Fitted.of(nnboost.train(split.params, split.train.dataset(nnboost)), split)


def additive(library: ModuleType, **params: Any) -> Contender:
    """No two columns may interact. What `prepared` made of one column counts as that column."""

    def fit(split: Split) -> Fitted:
        origins = pd.Series([name.partition("_")[0] for name in split.train.table])
        groups = [each.tolist() for each in origins.groupby(origins, sort=False).indices.values()]
        return early_stopped(library, interaction_constraints=groups, **params)(split)

    return fit


def tuned_lightgbm(split: Split) -> Fitted:
    """The best of Optuna's trials on the validation part."""
    contender = partial(early_stopped, lightgbm, bagging_freq=1)

    def validation_loss(trial: optuna.Trial) -> float:
        trial.suggest_float("learning_rate", 0.02, 0.2, log=True)
        trial.suggest_int("num_leaves", 4, 256, log=True)
        trial.suggest_int("min_data_in_leaf", 1, 100, log=True)
        trial.suggest_float("feature_fraction", 0.3, 1)
        trial.suggest_float("bagging_fraction", 0.6, 1)
        trial.suggest_float("lambda_l2", 1e-3, 30, log=True)
        return split.loss(contender(**trial.params)(split).predict(split.valid.table), split.valid)

    optuna.logging.set_verbosity(optuna.logging.WARNING)
    study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=split.params["seed"]))
    study.optimize(validation_loss, N_TRIALS)
    return contender(**study.best_params)(split)


def default_catboost(split: Split) -> Fitted:
    objective, threads = split.params["objective"], split.params["num_threads"]
    categories = list(split.train.table.select_dtypes("category"))

    def coded(table: pd.DataFrame) -> pd.DataFrame:
        return table.assign(**{name: table[name].cat.codes for name in categories})

    def predict(table: pd.DataFrame) -> np.ndarray:
        kind = "RawFormulaVal" if objective == "regression" else "Probability"
        return model.predict(coded(table), kind, thread_count=threads)

    loss = {"regression": "RMSE", "binary": "Logloss", "multiclass": "MultiClass"}[objective]
    settings = {"loss_function": loss, "random_seed": split.params["seed"], "thread_count": threads}
    model = catboost.CatBoost(settings | {"verbose": False, "allow_writing_files": False}).fit(
        coded(split.train.table),
        split.train.label,
        cat_features=categories,
        eval_set=(coded(split.valid.table), split.valid.label),
        early_stopping_rounds=50,
    )
    return Fitted(predict, model.save_model)


def prepared(contender: Contender) -> Contender:
    """Trees get what their users make by hand: a date's calendar, and a text's TF-IDF and SVD."""

    def fit(split: Split) -> Fitted:
        encoders: dict[str, Callable[[pd.Series], np.ndarray]] = {}
        for name, column in split.train.table.select_dtypes(["datetime", "datetimetz"]).items():
            encoders[name] = partial(_calendar, column.min())
        for name, column in split.train.table.items():
            if column.dtype == object:
                encoders[name] = text_encoder(column)
        if not encoders:
            return contender(split)

        def numbers(table: pd.DataFrame) -> pd.DataFrame:
            made = [
                pd.DataFrame(encode(table[name]), table.index).add_prefix(f"{name}_")
                for name, encode in encoders.items()
            ]
            return pd.concat([table.drop(columns=list(encoders)), *made], axis=1)

        train, valid = (replace(p, table=numbers(p.table)) for p in (split.train, split.valid))
        fitted = contender(replace(split, train=train, valid=valid))
        return replace(fitted, predict=lambda table: fitted.predict(numbers(table)))

    return fit


def _calendar(start: pd.Timestamp, dates: pd.Series) -> np.ndarray:
    seconds = (dates - start).dt.total_seconds()
    return np.column_stack([seconds, dates.dt.hour, dates.dt.day_of_week, dates.dt.month])


CONTENDERS: dict[str, Contender] = {
    "default": early_stopped(nnboost),
    "no-validation": without_validation,
    "tree-params": early_stopped(nnboost, **TREE_PARAMS),
    "fast": early_stopped(nnboost, preset="fast"),
    "best": early_stopped(nnboost, preset="best"),
    "grownet": early_stopped(nnboost, boosting="grownet"),
    "resfgb": early_stopped(nnboost, boosting="resfgb"),
    "additive": additive(nnboost),
    "lightgbm": prepared(early_stopped(lightgbm, **LIGHTGBM_PARAMS)),
    "lightgbm-additive": prepared(additive(lightgbm, **LIGHTGBM_PARAMS)),
    "lightgbm-tuned": prepared(tuned_lightgbm),
    "catboost": prepared(default_catboost),
}
