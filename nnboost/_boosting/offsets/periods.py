"""Equally full periods of the time column."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from nnboost._boosting.offsets.linear_fit import Matrix
from nnboost._utils.privacy import MIN_ROWS

_FEWEST = 8
#: The knots of a forecast, in spans of the training rows after their end.
_HORIZONS = np.geomspace(1 / 512, 1, 10)


@dataclass(frozen=True, eq=False)
class Periods:
    starts: Matrix
    #: Each period's middle date, and then the dates of the horizons.
    knots: Matrix
    #: The last date, unless that is far from the others.
    end: float

    @classmethod
    def of(cls, dates: Matrix, most: int) -> Self | None:
        """From every rank's dates. Each period has `MIN_ROWS`, so no knot is one row's date."""
        dates = np.sort(dates[np.isfinite(dates)])
        firsts = np.unique(dates.searchsorted(dates[:: max(-(-len(dates) // most), MIN_ROWS)]))
        firsts = firsts[np.diff(firsts, append=len(dates)) >= MIN_ROWS]
        if len(firsts) < _FEWEST:
            return None
        # So that mistyped years move no knot, the outermost dates are drawn in, and a tenth at each
        # end of a period is left out.
        first, last = dates[MIN_ROWS - 1], dates[-MIN_ROWS]
        reach = (last - first) * 2 * MIN_ROWS / len(dates)
        parts = np.split(dates.clip(first - reach, last + reach), firsts[1:])
        middles = np.array([p[len(p) // 10 : len(p) - len(p) // 10].mean() for p in parts])
        end = np.clip(parts[-1][-1], middles[-1], 2 * middles[-1] - middles[-2])
        knots = np.r_[middles, end + _HORIZONS * (middles[-1] - middles[0])]
        return cls(dates[firsts], knots, end) if (np.diff(knots) > 0).all() else None

    def __len__(self) -> int:
        return len(self.starts)

    def indicators(self, dates: Matrix) -> NDArray[np.bool_]:
        """Map dates (rows, 1) to (rows, periods). A missing date is in no period."""
        places = (self.starts.searchsorted(dates, "right") - 1).clip(min=0)
        return (places == np.arange(len(self))) & np.isfinite(dates)
