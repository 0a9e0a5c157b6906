"""Numbers of any size, brought to where float32 can tell them apart."""

import numpy as np
from numpy.typing import NDArray

from nnboost._utils.arrays import Array, namespace
from nnboost._utils.privacy import without_rare_values

#: Scaled values stop here, so that their squares are finite in float32.
FARTHEST = 1e15


def standardised(numbers: Array, centre: Array, spread: Array, *bounds: Array) -> Array:
    """Each number's distance from the centre, in spreads, and between any two bounds.

    A missing one is at the centre.
    """
    xp = namespace(numbers)
    with np.errstate(over="ignore"):
        scaled = (xp.where(xp.isnan(numbers), centre, numbers) - centre) / spread
    if bounds:
        scaled = xp.maximum(scaled, bounds[0])  # apart, so that only two copies exist at once
        return xp.minimum(scaled, bounds[1])
    return scaled.clip(-FARTHEST, FARTHEST)


@np.errstate(over="ignore", invalid="ignore")
def centre_and_spread(numbers: NDArray[np.float64]) -> tuple[Array, Array]:
    """Each column's median and interquartile range, or another spread where that is zero."""
    # Beside a median of zero, the spread would be one row's own value.
    finite = without_rare_values(np.sort(np.where(np.isfinite(numbers), numbers, np.nan).T.copy()))
    lower, centre, upper = np.nan_to_num(_quantiles(finite, [0.25, 0.5, 0.75]))
    spread, is_flat = upper - lower, upper <= lower
    distances = np.abs(finite[is_flat] - centre[is_flat, None])
    # A mostly constant column is measured by its other values, whose outliers must not count.
    (usual,) = _quantiles(np.sort(np.where(distances > 0, distances, np.nan)), [0.5])
    spread[is_flat] = usual
    return centre.copy(), np.where(np.isfinite(spread) & (spread > 0), spread, 1.0)


def _quantiles(columns: NDArray[np.float64], shares: list[float]) -> NDArray[np.float64]:
    """`nanquantile` along each sorted row, which numpy would take one row at a time."""
    last = (np.count_nonzero(~np.isnan(columns), axis=1) - 1).clip(min=0)
    return np.take_along_axis(columns, np.outer(last, shares).astype(int), 1).T
