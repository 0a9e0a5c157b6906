"""The training rows as a trainer is given them."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from nnboost._data.columns import Columns
from nnboost._objectives.base import Targets


@dataclass(frozen=True)
class TrainingRows:
    """The rows that a trainer fits. In a process group, these are this rank's alone."""

    columns: Columns
    targets: Targets
    #: (rows, outputs), float64. Added to the model's scores while fitting and never stored.
    offset: Tensor | None = None
    #: The offset comes from a model that was fitted to these rows, so no holdout is honest.
    offset_is_fitted: bool = False
    #: (rows,). Rows with one id belong in one holdout. A label has the same id on every rank.
    holdout_group: NDArray[np.int64] | None = None
