"""Rows with their labels, weights and groups. Nothing here imports torch."""

from nnboost.dataset.core import Dataset
from nnboost.dataset.foreign import as_dataset
from nnboost.dataset.options import DATA_PARAMS
from nnboost.features.tables import Sequence

__all__ = ["DATA_PARAMS", "Dataset", "Sequence", "as_dataset"]
