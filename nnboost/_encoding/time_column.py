"""Which date says when each row happened. It is found from the values, never the rows' order."""

import numpy as np
from numpy.typing import NDArray

#: A time column has at least this many values, and a date in at least this share of the rows.
_FEWEST_DATES, _LEAST_SHARE = 16, 0.9


def time_place(dates: NDArray[np.float64]) -> int | None:
    """The time column's place among dates of shape (rows, date columns), if there is one.

    It is the latest. A row's other dates, such as a birth or a first order, are in its past.
    """
    medians = {
        place: np.median(known)
        for place, column in enumerate(dates.T)
        if len(known := column[np.isfinite(column)]) >= _LEAST_SHARE * len(column)
        and len(np.unique(known)) >= _FEWEST_DATES
    }
    return max(medians, key=medians.__getitem__, default=None)
