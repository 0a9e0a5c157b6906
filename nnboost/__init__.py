"""Gradient boosting with neural learners, behind LightGBM's API.

The names in `__all__` are the public ones. Each loads on first use, so that importing nnboost
costs nothing and brings in neither torch nor a tree library.
"""

import sys
from importlib import import_module
from typing import TYPE_CHECKING

from nnboost._compat.finder import OldNameFinder as _OldNameFinder

__version__ = "0.2.0"

# A new name goes in three lists: `__all__`, the imports that editors read, and the lazy table.
__all__ = [
    "Booster",
    "CVBooster",
    "DaskLGBMClassifier",
    "DaskLGBMRanker",
    "DaskLGBMRegressor",
    "Dataset",
    "EarlyStopException",
    "EvalResult",
    "LGBMClassifier",
    "LGBMModel",
    "LGBMRanker",
    "LGBMRegressor",
    "LightGBMError",
    "NNBoostClassifier",
    "NNBoostError",
    "NNBoostModel",
    "NNBoostRanker",
    "NNBoostRegressor",
    "PruningCallback",
    "Sequence",
    "TorchLoss",
    "blend",
    "checkpoint",
    "compare",
    "create_tree_digraph",
    "cv",
    "early_stopping",
    "log_evaluation",
    "plot_importance",
    "plot_metric",
    "plot_shape_function",
    "plot_split_value_histogram",
    "plot_tree",
    "record_evaluation",
    "register_logger",
    "reset_parameter",
    "suggest_params",
    "train",
    "tune",
]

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
    "dask": ["DaskLGBMClassifier", "DaskLGBMRanker", "DaskLGBMRegressor"],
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
        "plot_shape_function",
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

if TYPE_CHECKING:
    from nnboost import basic as basic
    from nnboost._objectives import TorchLoss
    from nnboost._utils.logs import register_logger
    from nnboost.blending import blend
    from nnboost.booster import Booster
    from nnboost.callback import (
        EarlyStopException,
        EvalResult,
        checkpoint,
        early_stopping,
        log_evaluation,
        record_evaluation,
        reset_parameter,
    )
    from nnboost.cross_validation import CVBooster, cv
    from nnboost.dask import DaskLGBMClassifier, DaskLGBMRanker, DaskLGBMRegressor
    from nnboost.dataset import Dataset, Sequence
    from nnboost.engine import train
    from nnboost.errors import LightGBMError, NNBoostError
    from nnboost.leaderboard import compare
    from nnboost.plotting import (
        create_tree_digraph,
        plot_importance,
        plot_metric,
        plot_shape_function,
        plot_split_value_histogram,
        plot_tree,
    )
    from nnboost.sklearn import (
        LGBMClassifier,
        LGBMModel,
        LGBMRanker,
        LGBMRegressor,
        NNBoostClassifier,
        NNBoostModel,
        NNBoostRanker,
        NNBoostRegressor,
    )
    from nnboost.tuning import PruningCallback, suggest_params, tune
else:
    # Hidden from type checkers, which would otherwise accept any attribute.
    def __getattr__(name: str) -> object:
        for module, names in _NAMES_BY_MODULE.items():
            if name in names:
                return getattr(import_module(f"{__name__}.{module}"), name)
        if name in _NAMES_BY_MODULE or name in ("basic", "mlflow"):
            return import_module(f"{__name__}.{name}")
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__


sys.meta_path.insert(0, _OldNameFinder())  # for released pickles
