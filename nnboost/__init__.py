"""Gradient boosting with neural learners, behind LightGBM's API.

The names in `__all__` are the public ones. Each loads on first use, so that importing nnboost
costs nothing and brings in neither torch nor a tree library.
"""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

_NAMES_BY_MODULE = {
    "blending": ["blend"],
    "booster": ["Booster"],
    "callback": [
        "EarlyStopException",
        "EvalResult",
        "checkpoint",
        "early_stopping",
        "log_evaluation",
        "record_evaluation",
        "reset_parameter",
    ],
    "cross_validation": ["CVBooster", "cv"],
    "dataset": ["Dataset", "Sequence"],
    "engine": ["train"],
    "errors": ["LightGBMError", "NNBoostError"],
    "leaderboard": ["compare"],
    "_utils.logs": ["register_logger"],
    "_objectives": ["TorchLoss"],
    "plotting": [
        "create_tree_digraph",
        "plot_importance",
        "plot_metric",
        "plot_split_value_histogram",
        "plot_tree",
    ],
    "sklearn": [
        "LGBMClassifier",
        "LGBMModel",
        "LGBMRanker",
        "LGBMRegressor",
        "NNBoostClassifier",
        "NNBoostModel",
        "NNBoostRanker",
        "NNBoostRegressor",
    ],
    "tuning": ["PruningCallback", "suggest_params", "tune"],
}
_MODULE_BY_NAME = {name: module for module, names in _NAMES_BY_MODULE.items() for name in names}

__all__ = sorted(_MODULE_BY_NAME)


def __getattr__(name: str) -> Any:
    if name in _MODULE_BY_NAME:
        return getattr(import_module(f"{__name__}.{_MODULE_BY_NAME[name]}"), name)
    if name in _NAMES_BY_MODULE or name == "basic":
        return import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
