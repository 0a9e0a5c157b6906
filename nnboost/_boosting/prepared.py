"""The training rows as a trainer keeps them."""

from dataclasses import dataclass

from torch import Tensor

from nnboost._boosting.holdouts import Holdouts
from nnboost._learners.inputs import EncodedRows
from nnboost._objectives.base import Targets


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
