"""scikit-learn estimators with the names, signatures and attributes of LightGBM's.

Wrappers such as MAPIE recognise an estimator by its class name. The `NNBoost` names are aliases.
"""

from nnboost.sklearn.estimators import (
    LGBMClassifier,
    LGBMRanker,
    LGBMRegressor,
    NNBoostClassifier,
    NNBoostRanker,
    NNBoostRegressor,
)
from nnboost.sklearn.model import LGBMModel, NNBoostModel

__all__ = [
    "LGBMClassifier",
    "LGBMModel",
    "LGBMRanker",
    "LGBMRegressor",
    "NNBoostClassifier",
    "NNBoostModel",
    "NNBoostRanker",
    "NNBoostRegressor",
]
