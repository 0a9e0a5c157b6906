"""Parameters of ResFGB."""

from nnboost.params.row import Section, row


class ResFGBParams(Section):
    """ResFGB"""

    head_rounds: int | None = row(
        None, "T₀, the rounds that refit the head; all by default.", methods=("resfgb",), ge=0
    )
