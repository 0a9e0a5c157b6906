"""Parameters of ResFGB."""

from functools import partial
from typing import Literal

from nnboost._params.row import Section, row

_row = partial(row, methods=("resfgb",))


class ResFGBParams(Section):
    """ResFGB"""

    formulation: Literal["newton", "paper"] = _row(
        "newton",
        "`paper` fits each network to the gradient's direction, and takes the loss and the head as "
        "they are. `newton` fits it to −g/h, and suits labels of any scale.",
    )
    step_rule: Literal["search", "fixed"] = _row(
        "search", "How a layer's η is found: by a line search, or as `learning_rate` itself."
    )
    head_rounds: int | None = _row(
        None,
        "The first rounds, which end by refitting the head: the paper's T₀ less one. By default "
        "all, or none with `sample_splits`.",
        ge=0,
    )
    head_l2: float | None = _row(None, "λ, the L2 penalty on the head.", gt=0)
    sample_splits: int = _row(
        0,
        "If above zero, the rows are split into this many shares, each round uses one, and the "
        "learning ends when they run out.",
        ge=0,
    )
