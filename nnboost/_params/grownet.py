"""Parameters of GrowNet: one for each row of its paper's ablation."""

from typing import Literal

from nnboost._params.row import Section, row

_ONLY = ("grownet",)


class GrowNetParams(Section):
    """GrowNet"""

    second_order: bool = row(
        True, "Fit each network to −g/h, weighted by h. If false, fit it to −g.", methods=_ONLY
    )
    stacked_features: bool = row(
        True, "Give each network the last hidden layer of the one before.", methods=_ONLY
    )
    corrective_interval: int = row(
        1, "Rounds between corrective steps; 0 for none.", methods=_ONLY, ge=0
    )
    corrective_window: int = row(
        2, "Most recent networks that a corrective step trains; 0 for all.", methods=_ONLY, ge=0
    )
    boost_rate: Literal["learned", "fixed"] = row(
        "learned", "Whether corrective steps also train each network's rate.", methods=_ONLY
    )
