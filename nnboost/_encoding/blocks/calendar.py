"""A date's place in the day, the week and the year."""

from dataclasses import replace
from typing import ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from nnboost._encoding.block import Positions, Role, TrainingTable
from nnboost._encoding.blocks.scaled import Scaled, is_time
from nnboost._encoding.cells import TableCells
from nnboost._utils.arrays import Array, namespace

#: In seconds.
PERIODS = (86_400.0, 604_800.0, 31_556_952.0)
#: With fewer turns than these, a period is only the date under another name.
_LEAST_TURNS = 0.5
#: The label's path is that of its means in so many spans of time.
_N_SPANS = 8
#: Half a turn of a season mostly ends within this share of its path from the start, and more of a
#: turn ends nearer. A random walk mostly ends further away, and steady growth always does.
_SEASONS_REACH = 0.4


class Calendar(Scaled):
    """How far each date is through each period, in UTC."""

    @classmethod
    def fit(cls, data: TrainingTable) -> list[Self]:
        sample = data.sample[:, data.is_date]
        blocks = cls._fit_to(data.direct[data.is_date], sample)
        if not blocks:
            return blocks
        repeats = ((_turns(data) >= 1) | _is_season(data) | ~is_time(data)[data.is_date]).ravel()
        return [replace(each, low=each.low * repeats, high=each.high * repeats) for each in blocks]

    def origins(self) -> Positions:
        return np.tile(self.columns, len(PERIODS))

    @staticmethod
    def _values(numbers: Array) -> Array:
        xp = namespace(numbers)
        return xp.concat([numbers - xp.floor(numbers / each) * each for each in PERIODS], axis=1)


class Trend(Scaled):
    """Dates, for a model that looks ahead. Steps and waves would tell nothing of the future."""

    role: ClassVar[Role] = "plain"

    @classmethod
    def fit(cls, data: TrainingTable) -> list[Self]:
        if not data.is_date.any():
            return []
        is_read = np.flatnonzero(data.is_date)[
            ~_is_season(data).any(0) & is_time(data)[data.is_date]
        ]
        return cls._fit_to(data.direct[is_read], data.sample[:, is_read])


def _turns(data: TrainingTable) -> NDArray[np.float64]:
    """Shape (periods, dates): how often each period comes round in the training rows."""
    dates = data.sample[:, data.is_date]
    return (np.fmax.reduce(dates) - np.fmin.reduce(dates)) / np.array(PERIODS)[:, None]


def _is_season(data: TrainingTable) -> NDArray[np.bool_]:
    """Shape (periods, dates): whether most of a first turn is read as a season, or else as a trend.

    Either fits the training rows, but they foretell opposite things, so only one is read.
    """
    turns = _turns(data)
    is_season = (turns > _LEAST_TURNS) & (turns < 1)
    for period, date in np.argwhere(is_season):
        means = _span_means(data, np.flatnonzero(data.is_date)[date])
        path = np.linalg.norm(np.diff(means, axis=0), axis=1).sum()
        reach = _SEASONS_REACH * np.sin(np.pi * turns[period, date] * (1 - 1 / _N_SPANS))
        is_season[period, date] = np.linalg.norm(means[-1] - means[0]) < reach * path
    return is_season


def _span_means(data: TrainingTable, place: int) -> NDArray[np.float64]:
    """Shape (spans, components): the target's means over equally full spans of one date."""
    edges = np.nanquantile(data.sample[:, place], np.arange(1, _N_SPANS) / _N_SPANS)
    dates = TableCells(data.table, slice(None)).numbers(data.direct[[place]])[:, 0]
    spans, is_dated = edges.searchsorted(dates), np.isfinite(dates)
    amounts = (data.target.weight, *data.target.weighted.T)
    totals = data.peers.total(
        np.column_stack([np.bincount(spans, each * is_dated, _N_SPANS) for each in amounts])
    )
    totals = totals[totals[:, 0] >= totals[:, 0].max() / _N_SPANS]
    return totals[:, 1:] / totals[:, :1].clip(min=1)
