"""scikit-learn estimators with the signatures and attributes of LightGBM's."""

from nnboost.sklearn.estimators import NNBoostClassifier, NNBoostRanker, NNBoostRegressor
from nnboost.sklearn.model import NNBoostModel

LGBMModel = NNBoostModel
LGBMRegressor = NNBoostRegressor
LGBMClassifier = NNBoostClassifier
LGBMRanker = NNBoostRanker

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
