"""How each library is fitted, asked to predict and saved. Libraries load only when used."""

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from nnboost._params import main_name
from nnboost._params.search_space import METHOD_SPACES, Range, Space
from nnboost.leaderboard.job import Part, RunConfig
from nnboost.leaderboard.scoring import METRICS, NDCG_AT

METHODS = tuple(METHOD_SPACES)
TREES = ("lightgbm", "xgboost", "catboost")
BLEND = "blend"
NAMES = (*METHODS, *TREES, BLEND)
TITLES = {method: f"nnboost {method}" for method in METHODS}
TITLES |= {"lightgbm": "LightGBM", "xgboost": "XGBoost", "catboost": "CatBoost", BLEND: "Blend"}
SPACES: Mapping[str, Space] = {
    **METHOD_SPACES,
    "lightgbm": {
        "learning_rate": Range(0.02, 0.2, log=True),
        "num_leaves": Range(4, 256, log=True),
        "min_data_in_leaf": Range(2, 100, log=True),
        "feature_fraction": Range(0.3, 1.0),
        "bagging_fraction": Range(0.6, 1.0),
        "bagging_freq": (1,),
        "lambda_l2": Range(1e-3, 30.0, log=True),
    },
    "xgboost": {
        "learning_rate": Range(0.02, 0.3, log=True),
        "max_depth": Range(2, 10),
        "min_child_weight": Range(0.1, 30.0, log=True),
        "colsample_bytree": Range(0.3, 1.0),
        "subsample": Range(0.6, 1.0),
        "reg_lambda": Range(1e-3, 30.0, log=True),
    },
    "catboost": {
        "learning_rate": Range(0.03, 0.3, log=True),
        "depth": Range(3, 8),
        "l2_leaf_reg": Range(0.5, 30.0, log=True),
        "random_strength": Range(0.1, 10.0, log=True),
        "rsm": Range(0.4, 1.0),
    },
}


def library_of(contender: str) -> str:
    return contender if contender in TREES else "nnboost"


@dataclass
class Fit:
    """One fit as it goes. The same rule ends it in every library: patience or time runs out."""

    config: RunConfig
    #: All that is needed to fit the model again, but for the rounds.
    params: dict[str, Any]
    deadline: float = math.inf
    start: float = field(default_factory=time.monotonic)
    #: The validation score after each round.
    history: list[float] = field(default_factory=list)
    best_round: int = 1
    out_of_time: bool = False

    def should_stop(self, score: float) -> bool:
        """Record a round's validation score, and say whether it was the last."""
        self.history.append(float(score))
        loss = METRICS[self.config.metric].loss
        if loss(score) < loss(self.history[self.best_round - 1]):
            self.best_round = len(self.history)
        if len(self.history) - self.best_round >= self.config.early_stopping_rounds:
            return True
        deadline = min(self.deadline, self.start + (self.config.fit_timeout or math.inf))
        self.out_of_time = time.monotonic() >= deadline
        return self.out_of_time

    def finish(self, model: Any) -> "Fit":
        self.model, self.seconds = model, time.monotonic() - self.start
        return self


class Contender(ABC):
    """One library behind the calls that a comparison makes."""

    #: The library's other spellings of the names in its search space.
    aliases: Mapping[str, str] = {}
    seed_name = "seed"

    def __init__(self, name: str, config: RunConfig) -> None:
        self.name, self.config = name, config
        self.library = import_module(library_of(name))

    def fit(
        self, train: Part, valid: Part, params: dict[str, Any], deadline: float = math.inf
    ) -> Fit:
        fit = Fit(
            self.config, self.base_params() | {self.seed_name: self.config.seed} | params, deadline
        )
        return fit.finish(self.train(train, valid, fit))

    @abstractmethod
    def base_params(self) -> dict[str, Any]:
        """The objective and metric in the library's words."""

    @abstractmethod
    def dataset(self, part: Part) -> Any: ...

    @abstractmethod
    def train(self, train: Part, valid: Part, fit: Fit) -> Any:
        """Return the model at its best round."""

    @abstractmethod
    def predict(self, model: Any, part: Part) -> np.ndarray:
        """Values, probabilities or ranking scores."""

    def save(self, model: Any, path: Path) -> None:
        model.save_model(str(path))

    def load(self, path: Path) -> Any:
        return self.library.Booster(model_file=str(path))

    def main_names(self, params: Mapping[str, Any]) -> set[str]:
        """The names in the search space that `params` already settles."""
        return {self.aliases.get(name, name) for name in params}


class LightGBM(Contender):
    """LightGBM, and nnboost's methods and blend, which take the same calls."""

    aliases: Mapping[str, str] = {
        **dict.fromkeys(("num_leaf", "max_leaves", "max_leaf", "max_leaf_nodes"), "num_leaves"),
        **dict.fromkeys(("min_data_per_leaf", "min_data"), "min_data_in_leaf"),
        **dict.fromkeys(("min_child_samples", "min_samples_leaf"), "min_data_in_leaf"),
    }

    def base_params(self) -> dict[str, Any]:
        task, metric = self.config.task, self.config.metric
        if metric in ("logloss", "error"):
            metric = f"{'multi' if task == 'multiclass' else 'binary'}_{metric}"
        by_task: dict[str, dict[str, Any]] = {
            "multiclass": {"num_class": self.config.n_classes},
            "ranking": {"objective": "lambdarank", "eval_at": [NDCG_AT]},
        }
        method = {"boosting": self.name} if self.name in METHODS else {}
        return method | {"objective": task, "metric": metric} | by_task.get(task, {})

    def dataset(self, part: Part, reference: Any = None) -> Any:
        group = np.bincount(part.query) if self.config.task == "ranking" else None
        own: dict[str, Any] = {}  # nnboost's arguments, for which trees never get a value
        if part.texts:
            own["text_feature"] = list(part.texts)
        if part.holdout_group is not None:
            own["holdout_group"] = part.holdout_group
        return self.library.Dataset(part.features, part.label, reference, part.weight, group, **own)

    def train(self, train: Part, valid: Part, fit: Fit) -> Any:
        def watch(env: Any) -> None:
            results = env.evaluation_result_list
            if fit.should_stop(results[0][2]) or env.iteration + 1 == env.end_iteration:
                raise self.library.EarlyStopException(fit.best_round - 1, results)

        params = fit.params | {"num_threads": self.config.threads, "verbosity": -1}
        train_set, n_rounds = self.dataset(train), self.config.num_boost_round
        valid_sets = [self.dataset(valid, train_set)]
        return self.library.train(params, train_set, n_rounds, valid_sets, callbacks=[watch])

    def predict(self, model: Any, part: Part) -> np.ndarray:
        return model.predict(part.features, num_threads=self.config.threads)

    def main_names(self, params: Mapping[str, Any]) -> set[str]:
        return {main_name(name) for name in super().main_names(params)}


class XGBoost(Contender):
    aliases: Mapping[str, str] = {"eta": "learning_rate", "lambda": "reg_lambda"}

    def base_params(self) -> dict[str, Any]:
        metric, n_classes = self.config.metric, self.config.n_classes
        objective, metric, more = {
            "regression": ("reg:squarederror", metric, {}),
            "binary": ("binary:logistic", metric, {}),
            "multiclass": ("multi:softprob", f"m{metric}", {"num_class": n_classes}),
            "ranking": ("rank:ndcg", f"ndcg@{NDCG_AT}", {}),
        }[self.config.task]
        return {"objective": objective, "eval_metric": metric, **more}

    def dataset(self, part: Part, labelled: bool = True) -> Any:
        qid = part.query if self.config.task == "ranking" else None
        weight = part.weight
        if qid is not None and weight is not None:  # XGBoost takes one for each query.
            weight = weight[np.unique(qid, return_index=True)[1]]
        fields = {"label": part.label, "qid": qid, "weight": weight} if labelled else {}
        return self.library.DMatrix(
            part.features, enable_categorical=True, nthread=self.config.threads, **fields
        )

    def train(self, train: Part, valid: Part, fit: Fit) -> Any:
        class Watch(self.library.callback.TrainingCallback):  # type: ignore[name-defined]
            def after_iteration(self, model: Any, epoch: int, evals_log: Any) -> bool:
                return fit.should_stop(next(iter(evals_log["valid"].values()))[-1])

        params = fit.params | {"nthread": self.config.threads, "verbosity": 0}
        options = {"evals": [(self.dataset(valid), "valid")], "callbacks": [Watch()]}
        train_set, n_rounds = self.dataset(train), self.config.num_boost_round
        booster = self.library.train(params, train_set, n_rounds, verbose_eval=False, **options)
        return booster[: fit.best_round]

    def predict(self, model: Any, part: Part) -> np.ndarray:
        return model.predict(self.dataset(part, labelled=False))

    def save(self, model: Any, path: Path) -> None:
        path.write_bytes(model.save_raw("ubj"))

    def load(self, path: Path) -> Any:
        return self.library.Booster(model_file=bytearray(path.read_bytes()))


class CatBoost(Contender):
    aliases: Mapping[str, str] = {
        "eta": "learning_rate",
        "max_depth": "depth",
        "reg_lambda": "l2_leaf_reg",
        "colsample_bylevel": "rsm",
    }
    seed_name = "random_seed"

    def base_params(self) -> dict[str, Any]:
        loss, more = {
            "regression": ("RMSE", {}),
            "binary": ("Logloss", {}),
            "multiclass": ("MultiClass", {"classes_count": self.config.n_classes}),
            "ranking": ("YetiRank", {}),
        }[self.config.task]
        others = {"mae": "MAE", "auc": "AUC", "error": "ZeroOneLoss"}
        metric = (others | {"ndcg": f"NDCG:top={NDCG_AT};type=Exp"}).get(self.config.metric, loss)
        return {"loss_function": loss, "eval_metric": metric, **more}

    def dataset(self, part: Part, labelled: bool = True) -> Any:
        features, group_id = part.features, part.query if self.config.task == "ranking" else None
        fields: dict[str, Any] = {"label": part.label, "group_id": group_id} if labelled else {}
        if labelled:
            fields["weight" if group_id is None else "group_weight"] = part.weight
        if isinstance(features, pd.DataFrame):
            # CatBoost refuses a missing category, so it gets the codes, where that is −1.
            codes = {name: features[name].cat.codes for name in features.select_dtypes("category")}
            features, fields["cat_features"] = features.assign(**codes), list(codes)
        return self.library.Pool(features, thread_count=self.config.threads, **fields)

    def train(self, train: Part, valid: Part, fit: Fit) -> Any:
        metric = fit.params["eval_metric"].partition(":")[0]
        if metric == "AUC" and train.weight is not None and (train.weight != 1).any():
            fit.params["eval_metric"] = "AUC:use_weights=true"  # which is refused without weights

        class Watch:
            def after_iteration(self, info: Any) -> bool:
                scores = info.metrics["validation"]
                name = next(name for name in scores if name.partition(":")[0] == metric)
                return not fit.should_stop(scores[name][-1])

        quiet = {"logging_level": "Silent", "allow_writing_files": False}
        limits = {"iterations": self.config.num_boost_round, "thread_count": self.config.threads}
        model = self.library.CatBoost(fit.params | limits | quiet)
        model.fit(self.dataset(train), eval_set=self.dataset(valid), callbacks=[Watch()])
        # CatBoost derives its default rate from the most rounds, so a refit has to be told it.
        fit.params["learning_rate"] = round(model.learning_rate_, 6)
        return model

    def predict(self, model: Any, part: Part) -> np.ndarray:
        kind = "Probability" if self.config.n_classes else "RawFormulaVal"
        pool = self.dataset(part, labelled=False)
        predicted = model.predict(pool, kind, thread_count=self.config.threads)
        return predicted[:, 1] if self.config.task == "binary" else predicted


def make_contender(name: str, config: RunConfig) -> Contender:
    kinds: dict[str, Any] = {"xgboost": XGBoost, "catboost": CatBoost}
    return kinds.get(name, LightGBM)(name, config)
