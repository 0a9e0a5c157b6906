"""Harrell's concordance index, for times that are known only to lie within bounds."""

import numpy as np
from numpy.typing import NDArray

Values = NDArray[np.float64]


def concordance(risk: Values, lower: Values, upper: Values, weight: Values) -> float:
    """Of the pairs whose order in time is known, the share in which the earlier has more risk.

    A pair weighs the product of its weights, and a tie in risk counts half. A right-censored row
    has an infinite upper bound. With no such pair the result is ½.
    """
    # Each row enters as the earlier of a pair at its upper bound, and as the later at its lower.
    # A row that was censored at the time of an event outlived it, but a second event there did not.
    place_in_tie = np.r_[np.ones(len(risk)), 2.0 * (lower < upper)]
    order = np.lexsort((place_in_tie, np.r_[upper, lower]))
    earlier, later = np.r_[weight, 0 * weight][order], np.r_[0 * weight, weight][order]
    rank = np.tile(np.unique(risk, return_inverse=True)[1], 2)[order]
    total, net = later @ earlier.cumsum(), 0.0
    # Two ranks are compared at the highest bit in which they differ, so the time is n log² n.
    for bit in reversed(range(int(rank.max()).bit_length())):
        prefix, is_high = rank >> bit + 1, rank >> bit & 1
        counts = np.bincount(prefix)
        first = (counts.cumsum() - counts)[prefix]
        for sign, side in ((1, is_high), (-1, 1 - is_high)):
            before = np.r_[0, (earlier * side).cumsum()]
            net += sign * (later * (1 - side)) @ (before[:-1] - before[first])
        order = (rank >> bit).argsort(kind="stable")
        rank, earlier, later = rank[order], earlier[order], later[order]
    return float(0.5 + net / total / 2) if total > 0 else 0.5
