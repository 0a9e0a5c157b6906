"""Parameters of ResFGB."""

from typing import Literal

from nnboost._params.row import Section, row

_ONLY = ("resfgb",)


class ResFGBParams(Section):
    """ResFGB"""

    formulation: Literal["newton", "paper"] = row(
        "newton",
        "`paper` fits each network to the gradient's direction, and takes the loss and the head as "
        "they are. `newton` fits it to −g/h, and suits labels of any scale.",
        methods=_ONLY,
    )
    step_rule: Literal["search", "fixed"] = row(
        "search",
        "How a layer's η is found: by a line search, or as `learning_rate` itself.",
        methods=_ONLY,
    )
    head_rounds: int | None = row(
        None,
        "The first rounds, which end by refitting the head: the paper's T₀ less one. By default "
        "all, or none with `sample_splits`.",
        methods=_ONLY,
        ge=0,
    )
    head_l2: float | None = row(None, "λ, the L2 penalty on the head.", methods=_ONLY, gt=0)
    sample_splits: int = row(
        0,
        "If above zero, the rows are dealt into this many shares, each round uses one, and the "
        "learning ends when they run out.",
        methods=_ONLY,
        ge=0,
    )
