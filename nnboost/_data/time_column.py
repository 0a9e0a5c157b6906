"""Which date says when each row happened. It is found from the values, never the rows' order."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from nnboost._data.layout import Column
from nnboost._data.ranks import Gather, on_every_rank
from nnboost._data.views import TableColumns
from nnboost._utils import logs

#: A time column has at least this many values, and a date in at least this share of the rows.
_FEWEST_DATES, _LEAST_SHARE = 16, 0.9
#: In seconds.
YEAR = 31_556_952.0
#: A placeholder lies beyond the other dates by twice their span, and by at least so many years.
_LEAST_YEARS = 5
_SAMPLE_ROWS = 1 << 16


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


def with_date_limits(table: TableColumns, gather: Gather) -> list[Column]:
    """The model's date columns, with limits if the time column has placeholders such as 9999-12-31.

    Taken as dates, those would set the span of time and the latest level.
    """
    layout = table.layout
    rows = np.arange(table.n_rows) if table.weight is None else np.flatnonzero(table.weight)

    def sample() -> NDArray[np.float64]:
        dates = table.numbers(rows, np.array(layout.dates))
        ends = [each.reduce(dates, initial=np.nan) for each in (np.fmin, np.fmax)]
        return np.vstack([dates[::stride], *ends * min(len(rows), 1)])

    stride = 1 + sum(gather(len(rows))) // _SAMPLE_ROWS
    dates = np.concatenate(on_every_rank(gather, sample))
    columns = [layout[i] for i in layout.of_kind("date")]
    # Without its placeholders, a column may no longer be the latest.
    while (place := time_place(dates)) is not None and columns[place].limits is None:
        own, (low, high) = dates[:, place], _limits(dates[:, place])
        is_early, is_late = own < low, own > high
        if not (is_early | is_late).any():
            break
        own[is_early | is_late] = np.nan
        limits = low if is_early.any() else None, high if is_late.any() else None
        columns[place] = replace(columns[place], limits=limits)
        logs.warn(
            f"Column {columns[place].name!r} has dates that are many years from the others. They "
            "are taken for placeholders, and read as missing"
        )
    return columns


def _limits(dates: NDArray[np.float64]) -> tuple[float, float]:
    """In whole years, so that they show no row's date.

    Placeholders are few among the distinct dates, or else few among the rows.
    """
    low, high = -np.inf, np.inf
    for each in (np.unique(dates) / YEAR, dates / YEAR):
        usual = each[(low < each) & (each < high)]
        first, last = np.quantile(usual, [0.05, 0.95], method="nearest")
        margin = max(2 * (last - first), _LEAST_YEARS)
        low, high = np.floor(first - margin), np.ceil(last + margin)
    return float(low * YEAR), float(high * YEAR)
