"""How each library is fitted, asked to predict and saved. Libraries load only when used."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from nnboost._params import main_name
from nnboost._params.search_space import METHOD_SPACES, Range, Space
from nnboost.leaderboard.job import Fold, Part, Rules
from nnboost.leaderboard.scoring import METRICS, NDCG_AT

METHODS = tuple(METHOD_SPACES)
TREES = ("lightgbm", "xgboost", "catboost")
BLEND = "blend"
NAMES = (*METHODS, *TREES, BLEND)
TITLES = {
    **{method: f"nnboost {method}" for method in METHODS},
    "lightgbm": "LightGBM",
    "xgboost": "XGBoost",
    "catboost": "CatBoost",
    BLEND: "Blend",
}


def library_of(contender: str) -> str:
    return contender if contender in TREES else "nnboost"


@dataclass(frozen=True)
class Fitted:
    model: Any
    #: All that is needed to fit it again, but for the rounds.
    params: dict[str, Any]
    rounds: int
    #: The validation score after each round.
    history: Sequence[float]
    out_of_time: bool


class Referee:
    """Ends a fit, by the same rule for every library: patience runs out, or time does."""

    def __init__(self, rules: Rules, deadline: float) -> None:
        self._loss = METRICS[rules.metric].loss
        self._patience = rules.early_stopping_rounds
        self._deadline = deadline
        self.history: list[float] = []
        self.best_round = 1
        self.out_of_time = False

    def is_over(self, score: float) -> bool:
        """Take a round's validation score."""
        self.history.append(float(score))
        if self._loss(score) < self._loss(self.history[self.best_round - 1]):
            self.best_round = len(self.history)
        if len(self.history) - self.best_round >= self._patience:
            return True
        self.out_of_time = time.monotonic() >= self._deadline
        return self.out_of_time

    def result(self, model: Any, params: dict[str, Any]) -> Fitted:
        return Fitted(model, params, self.best_round, self.history, self.out_of_time)


class Contender(ABC):
    space: Space
    #: The library's other spellings of the names in `space`.
    aliases: Mapping[str, str] = {}

    def __init__(self, name: str) -> None:
        self.name = name
        self.library = import_module(library_of(name))

    @abstractmethod
    def fit(self, fold: Fold, params: Mapping[str, Any], referee: Referee) -> Fitted: ...

    @abstractmethod
    def predictor(self, model: Any, rules: Rules) -> Callable[[Any], np.ndarray]:
        """A function from features to values, probabilities or ranking scores."""

    def save(self, model: Any, path: Path) -> None:
        model.save_model(str(path))

    def load(self, path: Path) -> Any:
        return self.library.Booster(model_file=str(path))

    def main_names(self, params: Mapping[str, Any]) -> set[str]:
        """The names in `space` that `params` already settles."""
        return {self.aliases.get(name, name) for name in params}


class LightGBM(Contender):
    space: Space = {  # noqa: RUF012 (a Mapping)
        "learning_rate": Range(0.02, 0.2, log=True),
        "num_leaves": Range(4, 256, log=True),
        "min_data_in_leaf": Range(2, 100, log=True),
        "feature_fraction": Range(0.3, 1.0),
        "bagging_fraction": Range(0.6, 1.0),
        "bagging_freq": (1,),
        "lambda_l2": Range(1e-3, 30.0, log=True),
    }
    aliases: Mapping[str, str] = {
        **dict.fromkeys(("num_leaf", "max_leaves", "max_leaf", "max_leaf_nodes"), "num_leaves"),
        **dict.fromkeys(
            ("min_data_per_leaf", "min_data", "min_child_samples", "min_samples_leaf"),
            "min_data_in_leaf",
        ),
    }

    def base_params(self, rules: Rules) -> dict[str, Any]:
        prefix = "multi" if rules.task == "multiclass" else "binary"
        is_by_class = rules.metric in ("logloss", "error")
        params: dict[str, Any] = {
            "objective": "lambdarank" if rules.task == "ranking" else rules.task,
            "metric": f"{prefix}_{rules.metric}" if is_by_class else rules.metric,
        }
        if rules.task == "multiclass":
            params["num_class"] = rules.n_classes
        if rules.task == "ranking":
            params["eval_at"] = [NDCG_AT]
        return params | {"seed": rules.seed}

    def dataset(self, part: Part, rules: Rules, reference: Any = None) -> Any:
        group = part.query_sizes if rules.task == "ranking" else None
        return self.library.Dataset(part.features, part.label, reference, group=group)

    def fit(self, fold: Fold, params: Mapping[str, Any], referee: Referee) -> Fitted:
        rules, results = fold.rules, []

        def watch(env: Any) -> None:
            results.append(env.evaluation_result_list)
            is_last = env.iteration + 1 == env.end_iteration
            if referee.is_over(results[-1][0][2]) or is_last:
                best = referee.best_round - 1
                raise self.library.EarlyStopException(best, results[best])

        params = {**self.base_params(rules), **params}
        train_set = self.dataset(fold.train, rules)
        booster = self.library.train(
            params | {"num_threads": rules.threads, "verbosity": -1},
            train_set,
            rules.num_boost_round,
            valid_sets=[self.dataset(fold.valid, rules, train_set)],
            callbacks=[watch],
        )
        return referee.result(booster, params)

    def predictor(self, model: Any, rules: Rules) -> Callable[[Any], np.ndarray]:
        return lambda features: model.predict(features, num_threads=rules.threads)

    def main_names(self, params: Mapping[str, Any]) -> set[str]:
        return {main_name(name) for name in super().main_names(params)}


class NNBoost(LightGBM):
    """The same calls as LightGBM's."""

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.space = METHOD_SPACES.get(name, {})

    def base_params(self, rules: Rules) -> dict[str, Any]:
        return {"boosting": self.name} | super().base_params(rules)


class XGBoost(Contender):
    space: Space = {  # noqa: RUF012 (a Mapping)
        "learning_rate": Range(0.02, 0.3, log=True),
        "max_depth": Range(2, 10),
        "min_child_weight": Range(0.1, 30.0, log=True),
        "colsample_bytree": Range(0.3, 1.0),
        "subsample": Range(0.6, 1.0),
        "reg_lambda": Range(1e-3, 30.0, log=True),
    }
    aliases: Mapping[str, str] = {"eta": "learning_rate", "lambda": "reg_lambda"}

    def fit(self, fold: Fold, params: Mapping[str, Any], referee: Referee) -> Fitted:
        rules = fold.rules

        class Watch(self.library.callback.TrainingCallback):  # type: ignore[name-defined]
            def after_iteration(self, model: Any, epoch: int, evals_log: Any) -> bool:
                return referee.is_over(next(iter(evals_log["valid"].values()))[-1])

        def matrix(part: Part) -> Any:
            qid = part.query if rules.task == "ranking" else None
            return self._matrix(part.features, rules, label=part.label, qid=qid)

        params = {**self._base_params(rules), **params}
        booster = self.library.train(
            params | {"nthread": rules.threads, "verbosity": 0},
            matrix(fold.train),
            rules.num_boost_round,
            evals=[(matrix(fold.valid), "valid")],
            callbacks=[Watch()],
            verbose_eval=False,
        )
        return referee.result(booster[: referee.best_round], params)

    def predictor(self, model: Any, rules: Rules) -> Callable[[Any], np.ndarray]:
        model.set_param({"nthread": rules.threads})
        return lambda features: model.predict(self._matrix(features, rules))

    def save(self, model: Any, path: Path) -> None:
        path.write_bytes(model.save_raw("ubj"))

    def load(self, path: Path) -> Any:
        return self.library.Booster(model_file=bytearray(path.read_bytes()))

    def _matrix(self, features: Any, rules: Rules, **fields: Any) -> Any:
        return self.library.DMatrix(
            features, enable_categorical=True, nthread=rules.threads, **fields
        )

    @staticmethod
    def _base_params(rules: Rules) -> dict[str, Any]:
        objective = {
            "regression": "reg:squarederror",
            "binary": "binary:logistic",
            "multiclass": "multi:softprob",
            "ranking": "rank:ndcg",
        }[rules.task]
        params: dict[str, Any] = {"objective": objective, "eval_metric": rules.metric}
        if rules.task == "multiclass":
            params |= {"eval_metric": f"m{rules.metric}", "num_class": rules.n_classes}
        if rules.task == "ranking":
            params["eval_metric"] = f"ndcg@{NDCG_AT}"
        return params | {"seed": rules.seed}


class CatBoost(Contender):
    space: Space = {  # noqa: RUF012 (a Mapping)
        "learning_rate": Range(0.03, 0.3, log=True),
        "depth": Range(3, 8),
        "l2_leaf_reg": Range(0.5, 30.0, log=True),
        "random_strength": Range(0.1, 10.0, log=True),
        "rsm": Range(0.4, 1.0),
    }
    aliases: Mapping[str, str] = {
        "eta": "learning_rate",
        "max_depth": "depth",
        "reg_lambda": "l2_leaf_reg",
        "colsample_bylevel": "rsm",
    }

    def fit(self, fold: Fold, params: Mapping[str, Any], referee: Referee) -> Fitted:
        rules = fold.rules
        params = {**self._base_params(rules), **params}
        metric = params["eval_metric"].partition(":")[0]

        class Watch:
            def after_iteration(self, info: Any) -> bool:
                scores = info.metrics["validation"]
                name = next(name for name in scores if name.partition(":")[0] == metric)
                return not referee.is_over(scores[name][-1])

        def pool(part: Part) -> Any:
            group_id = part.query if rules.task == "ranking" else None
            return self._pool(part.features, rules, label=part.label, group_id=group_id)

        quiet = {"logging_level": "Silent", "allow_writing_files": False}
        limits = {"iterations": rules.num_boost_round, "thread_count": rules.threads}
        model = self.library.CatBoost(params | limits | quiet)
        model.fit(pool(fold.train), eval_set=pool(fold.valid), callbacks=[Watch()])
        # CatBoost derives its default rate from the most rounds, so a refit has to be told it.
        return referee.result(model, params | {"learning_rate": round(model.learning_rate_, 6)})

    def predictor(self, model: Any, rules: Rules) -> Callable[[Any], np.ndarray]:
        kind = "Probability" if rules.n_classes else "RawFormulaVal"

        def predict(features: Any) -> np.ndarray:
            predicted = model.predict(self._pool(features, rules), kind, thread_count=rules.threads)
            return predicted[:, 1] if rules.task == "binary" else predicted

        return predict

    def _pool(self, features: Any, rules: Rules, **fields: Any) -> Any:
        if isinstance(features, pd.DataFrame):
            # CatBoost refuses a missing category, so it gets the codes, where that is −1.
            codes = {
                name: each.cat.codes for name, each in features.select_dtypes("category").items()
            }
            features, fields["cat_features"] = features.assign(**codes), list(codes)
        return self.library.Pool(features, thread_count=rules.threads, **fields)

    @staticmethod
    def _base_params(rules: Rules) -> dict[str, Any]:
        loss = {
            "regression": "RMSE",
            "binary": "Logloss",
            "multiclass": "MultiClass",
            "ranking": "YetiRank",
        }[rules.task]
        others = {
            "mae": "MAE",
            "auc": "AUC",
            "error": "ZeroOneLoss",
            "ndcg": f"NDCG:top={NDCG_AT};type=Exp",
        }
        params: dict[str, Any] = {
            "loss_function": loss,
            "eval_metric": others.get(rules.metric, loss),
        }
        if rules.task == "multiclass":
            params["classes_count"] = rules.n_classes
        return params | {"random_seed": rules.seed}


def make_contender(name: str) -> Contender:
    trees: dict[str, type[Contender]] = {
        "lightgbm": LightGBM,
        "xgboost": XGBoost,
        "catboost": CatBoost,
    }
    return trees.get(name, NNBoost)(name)
