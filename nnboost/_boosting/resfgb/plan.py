"""The settings of a ResFGB round, from the user's parameters and rules on the table's shape."""

import math
from dataclasses import dataclass, replace
from typing import Self

from nnboost._boosting.preparation import USUAL_WIDTH
from nnboost._boosting.recipe import RoundConfig
from nnboost._params import Params

#: Representations of more values than this crowd memory, so fewer members are used.
_MAX_VALUES = 1 << 29
#: The head's penalty is worth this many rows of the starting curvature.
HEAD_ROWS = 300.0
PAPER_L2 = 1e-3


@dataclass(frozen=True)
class Plan:
    #: The members, their networks and the shrinkage are chosen as for the additive methods.
    recipe: RoundConfig
    head_l2: float
    head_rounds: float
    #: The share of the way to the best head that a refit goes.
    head_share: float
    max_rounds: float

    @classmethod
    def of(cls, params: Params, n_rows: int, n_outputs: int, follows_a_fit: bool) -> Self:
        n_splits, is_paper = params.sample_splits, params.formulation == "paper"
        n_seen = math.ceil(n_rows / (n_splits or 1))
        recipe = RoundConfig.of(params, n_seen, n_outputs, follows_a_fit)
        if params.num_members is None:
            n_members = max(1, _MAX_VALUES // (n_rows * (USUAL_WIDTH + n_outputs)))
            recipe = replace(recipe, members=recipe.members[:n_members])
        if n_splits:
            recipe = replace(recipe, patience=n_splits)
        head_rounds = 0 if n_splits else math.inf
        is_endless = params.holdout == "none" and (is_paper or params.step_rule == "fixed")
        return cls(
            recipe,
            head_l2=params.head_l2 or (PAPER_L2 if is_paper else HEAD_ROWS / n_rows),
            head_rounds=head_rounds if params.head_rounds is None else params.head_rounds,
            head_share=1.0 if is_paper else min(recipe.shrinkage, 1),
            max_rounds=n_splits or (math.inf if is_endless else recipe.max_rounds),
        )

    def bytes_per_row(self, width: int, n_outputs: int) -> int:
        """Each member's representation, scores, derivatives and targets, and one's workings."""
        return len(self.recipe.members) * (4 * width + 88 * n_outputs) + 80 * n_outputs
