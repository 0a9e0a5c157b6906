"""LightGBM's own callback objects, made to work with a booster that is not LightGBM's."""

from collections.abc import Callable
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

from nnboost_adapters.rows import is_instance


def is_early_stop(error: BaseException) -> bool:
    """Whether this is LightGBM's `EarlyStopException`."""
    return is_instance(error, "lightgbm", "EarlyStopException")


def is_early_stopping(callback: object) -> bool:
    return is_instance(callback, "lightgbm", "_EarlyStoppingCallback")


def has_memory(callback: object) -> bool:
    """Whether this is one of LightGBM's callbacks that must see every round from the first."""
    return is_early_stopping(callback) or is_instance(
        callback, "lightgbm", "_RecordEvaluationCallback"
    )


def adapt(
    callback: Callable[[Any], object], training_name: str, warn: Callable[[str], None]
) -> Callable[[Any], object]:
    """Wrap the callbacks that test for LightGBM's Booster class, and leave all others alone."""
    history: dict[int, Any] = {}

    def reset_parameter(env: Any) -> None:
        # It takes any foreign model for a CVBooster.
        callback(replace(env, model=SimpleNamespace(boosters=[env.model])))

    def early_stopping(env: Any) -> None:
        # It cannot tell which is the training set, and would stop on that too.
        results = history[env.iteration] = env.evaluation_result_list
        held_out = [result for result in results if result[0] != training_name]
        if results and not held_out:
            if env.iteration == env.begin_iteration:
                warn("Only training set found, disabling early stopping.")
            return
        try:
            callback(replace(env, evaluation_result_list=held_out))
        except Exception as error:
            if is_early_stop(error):
                vars(error)["best_score"] = history[vars(error)["best_iteration"]]
            raise

    if is_instance(callback, "lightgbm", "_ResetParameterCallback"):
        return reset_parameter
    return early_stopping if is_early_stopping(callback) else callback
