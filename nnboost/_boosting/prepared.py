"""The training rows as a trainer keeps them."""

from dataclasses import dataclass

import numpy as np
from torch import Tensor

from nnboost._boosting.holdouts import Holdouts
from nnboost._encoding.features import BaseFeatures
from nnboost._learners.inputs import EncodedRows
from nnboost._objectives.base import Targets
from nnboost._utils.arrays import soft_clip
from nnboost._utils.peers import Peers

#: Ranks are alike if, on about this many rows each, their means differ by less than this many
#: spreads beyond what chance explains. A rank with far fewer rows is like no other.
_COMPARED_ROWS, _ALIKE_SPREADS = 4096, 0.2


@dataclass(frozen=True, eq=False)
class PreparedRows:
    """The training rows, encoded and dealt into holdouts."""

    inputs: EncodedRows
    targets: Targets
    #: The starting score and the offset: (rows, outputs), to which a member's scores are added.
    base: Tensor
    #: (outputs,): the sum of the gradients' sizes at `base`, over all ranks.
    gradient_size: Tensor
    holdouts: Holdouts
    #: Whether every rank's rows are like the others', so that ranks can go some way alone.
    ranks_are_alike: bool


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
