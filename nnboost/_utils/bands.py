"""Cutting numbers into bands of about equal size, at round edges that give no row away."""

import math

import numpy as np
from numpy.typing import NDArray

from nnboost._utils.privacy import MIN_ROWS

Floats = NDArray[np.float64]
TENTHS = np.arange(1, 10) / 10
#: Predictions within this share of their spread may differ only by rounding.
PRECISION = 1e-5


def band_edges(
    values: Floats, shares: Floats, weight: Floats | None = None, tolerance: float = 0
) -> Floats:
    """Rising edges, with about these `shares` of the weight below them.

    An edge belongs to the band above it. Each band has `MIN_ROWS` rows or more, and values within
    `tolerance` stay together, or their order in the table would pass for skill.
    """
    order = np.argsort(values)
    ordered, n_rows = values[order], len(values)
    below = (np.ones(n_rows) if weight is None else weight[order]).cumsum()
    gaps = 1 + np.flatnonzero(ordered[1:] > ordered[:-1] + tolerance)
    gaps = gaps[(gaps >= MIN_ROWS) & (gaps <= n_rows - MIN_ROWS)]
    edges, n_before = [], 0
    for share in shares if len(gaps) else ():
        gap = gaps[abs(below[gaps - 1] - share * below[-1]).argmin()]
        reach = max(MIN_ROWS // 2, int(n_rows * min(share, 1 - share) / 20))
        low, high = ordered[np.clip([gap - 1 - reach, gap + reach], 0, n_rows - 1)]
        edge = _roundest(low + tolerance / 2, high - tolerance / 2)
        if n_before + MIN_ROWS <= (n_below := int(ordered.searchsorted(edge))) <= n_rows - MIN_ROWS:
            edges.append(edge)
            n_before = n_below
    return np.array(edges)


def band_of(values: Floats, edges: Floats) -> NDArray[np.int64]:
    return np.searchsorted(edges, values, "right")


def _roundest(low: float, high: float) -> float:
    """The number with the fewest digits that is above `low` and not above `high`."""
    low, high = max(float(low), -1e300), min(float(high), 1e300)
    first = -1 - math.floor(math.log10(max(abs(low), abs(high), 1e-300)))
    rounded = (round((low + high) / 2, digits) + 0.0 for digits in range(first, first + 18))
    return next((each for each in rounded if low < each <= high), high)
