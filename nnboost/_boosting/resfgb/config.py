"""The settings of a ResFGB round, from the user's parameters and rules on the table's shape."""

import math
from dataclasses import dataclass, replace
from typing import Self

from nnboost._boosting.config import USUAL_WIDTH, RoundConfig
from nnboost._params import Params

#: Representations of more values than this crowd memory, so fewer members are used.
_MAX_VALUES = 1 << 29
#: The head's penalty is worth this many rows of the starting curvature.
HEAD_ROWS = 300.0
PAPER_L2 = 1e-3


@dataclass(frozen=True)
class ResFGBConfig(RoundConfig):
    """The members, their networks and the shrinkage are chosen as for the additive methods."""

    head_l2: float = PAPER_L2
    head_rounds: float = math.inf
    #: The share of the way to the best head that a refit goes.
    head_share: float = 1.0

    @classmethod
    def of(cls, params: Params, n_rows: int, n_outputs: int, follows_a_fit: bool) -> Self:
        n_splits, is_paper = params.sample_splits, params.formulation == "paper"
        usual = super().of(params, math.ceil(n_rows / (n_splits or 1)), n_outputs, follows_a_fit)
        n_members = params.num_members or max(
            1, _MAX_VALUES // (n_rows * (USUAL_WIDTH + n_outputs))
        )
        head_rounds = 0 if n_splits else math.inf
        is_endless = params.holdout == "none" and (is_paper or params.step_rule == "fixed")
        return replace(
            usual,
            members=usual.members[:n_members],
            patience=n_splits or usual.patience,
            max_rounds=n_splits or (math.inf if is_endless else usual.max_rounds),
            head_l2=params.head_l2 or (PAPER_L2 if is_paper else HEAD_ROWS / n_rows),
            head_rounds=head_rounds if params.head_rounds is None else params.head_rounds,
            head_share=1.0 if is_paper else min(usual.shrinkage, 1),
        )

    def bytes_per_row(self, width: int, n_outputs: int) -> int:
        """Each member's representation, scores, derivatives and targets, and one's workings."""
        return len(self.members) * (4 * width + 92 * n_outputs) + 80 * n_outputs
