"""The names that LightGBM scripts import from `lightgbm.basic`."""

from nnboost.booster import Booster
from nnboost.dataset import Dataset, Sequence
from nnboost.errors import LightGBMError
from nnboost.evaluation import EvalResult
from nnboost.logs import register_logger

__all__ = ["Booster", "Dataset", "EvalResult", "LightGBMError", "Sequence", "register_logger"]
