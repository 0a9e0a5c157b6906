"""The training rows as a trainer is given them."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from nnboost._data.views import TableColumns
from nnboost._encoding.features import BaseFeatures
from nnboost._model.summary import Summary
from nnboost._objectives.base import Targets
from nnboost._utils.arrays import soft_clip
from nnboost._utils.peers import Peers

#: Ranks are alike if, on about this many rows each, their means differ by less than this many
#: spreads beyond what chance explains. A rank with far fewer rows is like no other.
_COMPARED_ROWS, _ALIKE_SPREADS = 4096, 0.2


@dataclass(frozen=True)
class TrainingRows:
    """The rows that a trainer fits. In a process group, these are this rank's alone."""

    columns: TableColumns
    targets: Targets
    #: (rows, outputs), float64. Added to the model's scores while fitting and never stored.
    offset: Tensor | None = None
    #: Where `targets` discount outliers, those that do so less, for an unbiased intercept.
    intercept_targets: Targets | None = None
    #: The offset comes from a model that was fitted to these rows, so no holdout is honest.
    offset_is_fitted: bool = False
    #: (rows,). Rows with one id belong in one holdout. A group has the same id on every rank.
    holdout_group: NDArray[np.int64] | None = None
    #: A hash of all the cells and fields, on all ranks.
    fingerprint: str = ""
    #: In a process group, a hash of each row or query, by which folds are assigned.
    hashes: NDArray[np.uint64] | None = None
    #: Its ranges are those of all ranks, and of any rows that the offset's model was fitted to.
    summary: Summary | None = None


def ranks_are_alike(features: BaseFeatures, gradient: Tensor, peers: Peers) -> bool:
    """Whether the ranks' features and gradients have about the same means."""
    if peers.size == 1:
        return True
    rows = np.arange(0, len(features), 1 + len(features) // _COMPARED_ROWS)
    values = np.hstack([soft_clip(features[rows]), gradient[rows].numpy()])
    moments = peers.gather((len(rows), values.mean(0), values.var(0)))
    counts, means, variances = map(np.array, zip(*moments, strict=True))
    tolerance = (_ALIKE_SPREADS + 6 / counts.min() ** 0.5) * np.sqrt(variances.mean(0))
    return bool(counts.min() >= _COMPARED_ROWS / 8 and (np.ptp(means, axis=0) <= tolerance).all())
