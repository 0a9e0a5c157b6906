"""What a fitted estimator holds beside its booster, as JSON."""

import json
from typing import Any, NoReturn

import numpy as np

from nnboost._params import main_name
from nnboost._utils import logs
from nnboost.booster import Booster
from nnboost.errors import NNBoostError
from nnboost.sklearn import NNBoostClassifier, NNBoostModel, NNBoostRanker, NNBoostRegressor
from nnboost.sklearn.learning_tasks import Classification, MultiLabel

#: By the names under which they are saved. The base class comes last.
_KINDS = {
    "NNBoostClassifier": NNBoostClassifier,
    "NNBoostRanker": NNBoostRanker,
    "NNBoostRegressor": NNBoostRegressor,
    "NNBoostModel": NNBoostModel,
}


def to_json(estimator: NNBoostModel) -> str:
    saved_as, kind = next(each for each in _KINDS.items() if isinstance(estimator, each[1]))
    if type(estimator) is not kind:
        logs.warn(f"{type(estimator).__name__} is saved as {kind.__name__}, without its own code")
    params = {}
    for name, value in estimator.get_params(deep=False).items():
        # As in a model file, the device belongs to the machine. Pairs keep keys that are not text.
        if main_name(name) != "device":
            try:
                params[name] = _plain({"pairs": [*value.items()]} if type(value) is dict else value)
            except (AttributeError, TypeError):
                logs.warn(f"The estimator's {name} is not plain data, so it is not saved")
    state: dict[str, Any] = {
        "kind": saved_as,
        "params": params,
        "objective": None if callable(estimator.objective_) else estimator.objective_,
        "history": estimator.evals_result_,
        "best_iteration": estimator.best_iteration_,
        "best_score": estimator.best_score_,
    }
    if isinstance(task := estimator._task, Classification | MultiLabel):
        classes = task.classes.astype(str) if task.classes.dtype.kind in "MS" else task.classes
        state["classes"] = classes, task.classes.dtype.str
        state["multilabel_dtype"] = task.dtype.str if isinstance(task, MultiLabel) else None
    return json.dumps(_plain(state))


def from_json(text: str, booster: Booster) -> NNBoostModel:
    state = json.loads(text)
    params = state["params"]
    params |= {name: dict(value["pairs"]) for name, value in params.items() if type(value) is dict}
    if state["objective"] is None:
        params["objective"] = _unsaved_objective
    estimator = _KINDS[state["kind"]](**params)
    task = estimator._default_task
    if dtype := state.get("multilabel_dtype"):
        task = MultiLabel.of(np.zeros((1, len(state["classes"][0])), dtype))
    elif "classes" in state:
        task = Classification.of(np.arange(2), known=np.array(*state["classes"]))
    booster.best_iteration, booster.best_score = state["best_iteration"], state["best_score"]
    estimator._Booster, estimator._history, estimator._task = booster, state["history"], task
    estimator._objective, estimator.fitted_ = state["objective"] or _unsaved_objective, True
    return estimator


def _plain(value: Any) -> Any:
    """The value in JSON's types, or an error if it holds more than those and numpy's."""
    return json.loads(json.dumps(value, default=lambda each: each.tolist()))


def _unsaved_objective(y_true: Any, y_pred: Any) -> NoReturn:
    raise NNBoostError("A custom objective is not saved: to fit again, give it to set_params")
