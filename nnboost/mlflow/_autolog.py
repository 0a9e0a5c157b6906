"""Logging every training to MLflow."""

import inspect
import re
from collections.abc import Callable, Mapping
from typing import Any

import mlflow
import numpy as np
import pandas as pd
from mlflow.utils.autologging_utils import (
    INPUT_EXAMPLE_SAMPLE_ROWS,
    autologging_integration,
    batch_metrics_logger,
    picklable_exception_safe_function,
    safe_patch,
)

import nnboost
from nnboost.booster import Booster
from nnboost.callback import CallbackEnv
from nnboost.mlflow._models import FLAVOR_NAME, log_model, signature_of


@autologging_integration(FLAVOR_NAME)
def autolog(
    log_input_examples: bool = False,
    log_model_signatures: bool = True,
    log_models: bool = True,
    log_datasets: bool = True,
    disable: bool = False,
    exclusive: bool = False,
    disable_for_unsupported_versions: bool = False,
    silent: bool = False,
    registered_model_name: str | None = None,
    extra_tags: dict[str, str] | None = None,
) -> None:
    """Log each later call of `nnboost.train` or of an estimator's `fit`, in a run of its own.

    If a run is active, that one is used. It gets the parameters, each round's metrics, the best
    round, the importances and the model. A failure to log is a warning, and training goes on.

    Args:
        log_input_examples: Keep the first training rows with the model.
        log_model_signatures: Infer the model's signature from those rows.
        log_models: Log the model.
        log_datasets: Log the training table's digest and column types. Like the example and the
            signature, this needs a pandas frame or a numpy array.
        disable: Stop logging.
        exclusive: Log nothing to runs that you started yourself.
        disable_for_unsupported_versions: Has no effect, as this flavour comes with nnboost.
        silent: Hide MLflow's messages and warnings.
        registered_model_name: Register each model as a new version under this name.
        extra_tags: Tags for the runs that are started for you.
    """
    from nnboost.sklearn import NNBoostModel

    def logged(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        call = inspect.signature(original).bind(*args, **kwargs)
        call.apply_defaults()
        params, table = _params_and_table(call.arguments)
        mlflow.log_params(params)
        model, step = _with_metrics(original, call)
        _log_importances(model if isinstance(model, Booster) else model.booster_)
        rows = None if table is None else table[:INPUT_EXAMPLE_SAMPLE_ROWS]
        if log_models:
            is_signed = log_model_signatures and rows is not None
            log_model(
                model,
                name="model",
                step=step,
                signature=is_signed and signature_of(model, rows),
                input_example=rows if log_input_examples else None,
                registered_model_name=registered_model_name,
            )
        if log_datasets and table is not None:
            describe = "from_pandas" if isinstance(table, pd.DataFrame) else "from_numpy"
            mlflow.log_input(getattr(mlflow.data, describe)(table), "train")
        return model

    vars(nnboost).setdefault("train", nnboost.train)  # a lazy name cannot be patched
    for owner, name in ((nnboost, "train"), (NNBoostModel, "fit")):
        safe_patch(FLAVOR_NAME, owner, name, logged, manage_run=True, extra_tags=extra_tags)


def _params_and_table(arguments: Mapping[str, Any]) -> tuple[dict[str, Any], Any]:
    """From the arguments of `fit` or of `train`, which may free the table."""
    if "self" in arguments:
        params, table = arguments["self"].get_params(deep=False), arguments["X"]
    else:
        params = {"num_boost_round": arguments["num_boost_round"], **arguments["params"]}
        table = getattr(arguments["train_set"], "data", None)
    return params, table if isinstance(table, pd.DataFrame | np.ndarray) else None


def _with_metrics(original: Callable[..., Any], call: inspect.BoundArguments) -> tuple[Any, int]:
    """Train, and give the model and the step whose metrics are the model's."""
    by_round: dict[int, dict[str, float]] = {}
    with batch_metrics_logger() as logger:

        @picklable_exception_safe_function
        def record(env: CallbackEnv) -> None:
            results = env.evaluation_result_list or ()
            by_round[env.iteration] = {_key(f"{r[0]}-{r[1]}"): r[2] for r in results}
            logger.record_metrics(by_round[env.iteration], env.iteration)

        call.arguments["callbacks"] = [*(call.arguments["callbacks"] or ()), record]
        model = original(*call.args, **call.kwargs)
    best, last = getattr(model, "booster_", model).best_iteration, max(by_round, default=0)
    if best <= 0:
        return model, last
    # MLflow shows a metric's last value, so the best round's are repeated after the end.
    ending = {"best_iteration": best, "stopped_iteration": last + 1}
    mlflow.log_metrics(by_round.get(best - 1, {}) | ending, last + 1)
    return model, last + 1


def _key(name: str) -> str:
    """A name in the characters that MLflow allows."""
    return re.sub(r"[^\w.\- ]", "_", name.replace("@", "_at_"))


def _log_importances(booster: Booster) -> None:
    for kind in ("split", "gain"):
        importances = booster.feature_importance(kind).tolist()
        by_name = dict(zip(booster.feature_name(), importances, strict=True))
        mlflow.log_dict(by_name, f"feature_importance_{kind}.json")
