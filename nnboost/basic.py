"""The names that LightGBM scripts import from `lightgbm.basic`."""

from nnboost._utils.logs import register_logger
from nnboost.booster import Booster
from nnboost.callback import EvalResult
from nnboost.dataset import Dataset, Sequence
from nnboost.errors import LightGBMError

__all__ = ["Booster", "Dataset", "EvalResult", "LightGBMError", "Sequence", "register_logger"]
