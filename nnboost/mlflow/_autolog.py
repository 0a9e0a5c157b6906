"""Logging every training to MLflow."""

import inspect
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import mlflow
import numpy as np
import pandas as pd
from mlflow.utils.autologging_utils import (
    INPUT_EXAMPLE_SAMPLE_ROWS,
    BatchMetricsLogger,
    autologging_integration,
    picklable_exception_safe_function,
    safe_patch,
)
from mlflow.utils.validation import MAX_PARAM_VAL_LENGTH

import nnboost
from nnboost._utils import logs
from nnboost.booster import Booster
from nnboost.callback import CallbackEnv
from nnboost.mlflow._models import FLAVOR_NAME, log_model
from nnboost.mlflow._signatures import signature_of, storable

_MODEL_NAME, _N_FITS_TAG = "model", "nnboost.fits"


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
    round, the importances and the model. A run's second fit starts its names with `fit_2.`, and so
    on, and each fit has its own model. What cannot be logged is a warning, and the rest is logged.

    Args:
        log_input_examples: Keep the first training rows with the model, for anyone to read.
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
        prefix = ""
        with _warning_on_failure("the parameters"):
            prefix = _next_prefix()
            _log_params({prefix + name: value for name, value in params.items()})
        model, step = _with_metrics(original, call, prefix)
        if log_models:
            with _warning_on_failure("the model"):
                signature = example = None
                with _warning_on_failure("the signature and the input example"):
                    if table is not None:
                        rows = getattr(table, "iloc", table)[:INPUT_EXAMPLE_SAMPLE_ROWS]
                        signature = signature_of(model, rows) if log_model_signatures else None
                        example = storable(rows) if log_input_examples else None
                log_model(
                    model,
                    model_id=_new_model_id(params),
                    name=_MODEL_NAME,
                    step=step,
                    signature=signature or False,
                    input_example=example,
                    registered_model_name=registered_model_name,
                )
        with _warning_on_failure("the importances"):
            _log_importances(getattr(model, "booster_", model), prefix)
        if log_datasets and table is not None:
            with _warning_on_failure("the data set's digest"):
                describe = "from_pandas" if isinstance(table, pd.DataFrame) else "from_numpy"
                mlflow.log_input(getattr(mlflow.data, describe)(table), "train")
        return model

    vars(nnboost).setdefault("train", nnboost.train)  # a lazy name cannot be patched
    for owner, name in ((nnboost, "train"), (NNBoostModel, "fit")):
        safe_patch(FLAVOR_NAME, owner, name, logged, manage_run=True, extra_tags=extra_tags)


@contextmanager
def _warning_on_failure(what: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # a tracking store may raise anything
        logs.warn(f"MLflow could not log {what}: {error}")


def _params_and_table(arguments: Mapping[str, Any]) -> tuple[dict[str, str], Any]:
    """From the arguments of `fit` or of `train`, which may free the table."""
    if "self" in arguments:
        params, table = arguments["self"].get_params(deep=False), arguments["X"]
    else:
        params = {"num_boost_round": arguments["num_boost_round"], **arguments["params"]}
        table = getattr(arguments["train_set"], "data", None)
    shown = {_key(name): _shown(value) for name, value in params.items()}
    return shown, table if isinstance(table, pd.DataFrame | np.ndarray) else None


def _shown(value: Any) -> str:
    """A function goes by its name, since the text of a partial or a method may quote rows."""
    text = getattr(value, "__name__", type(value).__name__) if callable(value) else str(value)
    return text[:MAX_PARAM_VAL_LENGTH]


def _next_prefix() -> str:
    """What starts the names of this fit's parameters and metrics: a run holds each name once."""
    number = int(_active_run().data.tags.get(_N_FITS_TAG, 0)) + 1
    mlflow.set_tag(_N_FITS_TAG, number)
    return f"fit_{number}." if number > 1 else ""


def _log_params(params: dict[str, str]) -> None:
    """The user may have logged some of them already."""
    taken = _active_run().data.params
    mlflow.log_params({name: value for name, value in params.items() if name not in taken})


def _new_model_id(params: dict[str, str]) -> str:
    """Left to itself, MLflow would give the model the parameters of the run's first fit."""
    run = _active_run()
    params = run.data.params | params
    return mlflow.initialize_logged_model(_MODEL_NAME, run.info.run_id, params=params).model_id


def _active_run() -> Any:
    """As the store has it now. `mlflow.active_run` gives it as it began."""
    run = mlflow.active_run()
    assert run is not None
    return mlflow.get_run(run.info.run_id)


def _with_metrics(
    original: Callable[..., Any], call: inspect.BoundArguments, prefix: str
) -> tuple[Any, int]:
    """Train, and give the model and the step whose metrics are the model's."""
    by_round: dict[int, dict[str, float]] = {}
    logger = BatchMetricsLogger(_active_run().info.run_id)

    @picklable_exception_safe_function
    def record(env: CallbackEnv) -> None:
        results = env.evaluation_result_list or ()
        by_round[env.iteration] = {_key(f"{prefix}{r[0]}-{r[1]}"): r[2] for r in results}
        logger.record_metrics(by_round[env.iteration], env.iteration)

    call.arguments["callbacks"] = [*(call.arguments["callbacks"] or ()), record]
    model = original(*call.args, **call.kwargs)
    best, last = getattr(model, "booster_", model).best_iteration, max(by_round, default=0)
    with _warning_on_failure("the metrics"):
        logger.flush()
        if best > 0:  # MLflow shows a metric's last value, so the best round's are repeated
            ending = {f"{prefix}best_iteration": best, f"{prefix}stopped_iteration": last + 1}
            mlflow.log_metrics(by_round.get(best - 1, {}) | ending, last + 1)
    return model, last + (best > 0)


def _key(name: str) -> str:
    """A name in the characters that MLflow allows."""
    return re.sub(r"[^\w.\- ]", "_", name.replace("@", "_at_"))


def _log_importances(booster: Booster, prefix: str) -> None:
    for kind in ("split", "gain"):
        importances = booster.feature_importance(kind).tolist()
        by_name = dict(zip(booster.feature_name(), importances, strict=True))
        mlflow.log_dict(by_name, f"{prefix}feature_importance_{kind}.json")
