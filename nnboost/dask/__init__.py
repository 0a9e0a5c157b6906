"""Estimators that train on a Dask cluster, with the names and signatures of LightGBM's.

Fitting and predicting need the extra `dask`. Importing them and `to_local` do not.
"""

from nnboost.dask._estimators import DaskLGBMClassifier, DaskLGBMRanker, DaskLGBMRegressor

__all__ = ["DaskLGBMClassifier", "DaskLGBMRanker", "DaskLGBMRegressor"]
