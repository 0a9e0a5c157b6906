"""Parameters of GrowNet: one for each row of its paper's ablation."""

from functools import partial
from typing import Literal

from nnboost._params.row import Section, row

_row = partial(row, methods=("grownet",))


class GrowNetParams(Section):
    """GrowNet"""

    second_order: bool = _row(
        True, "Fit each network to −g/h, weighted by h. If false, fit it to −g."
    )
    stacked_features: bool = _row(
        True, "Give each network the last hidden layer of the one before."
    )
    corrective_interval: int = _row(1, "Rounds between corrective steps; 0 for none.", ge=0)
    corrective_window: int = _row(
        2, "Most recent networks that a corrective step trains; 0 for all.", ge=0
    )
    boost_rate: Literal["learned", "fixed"] = _row(
        "learned", "Whether corrective steps also train each network's rate."
    )
