"""Finding the rows that would give one another away, were only some of them held out."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from nnboost._data.columns import Columns
from nnboost._encoding.scaling import centre_and_spread, standardised
from nnboost._utils.arrays import chunks, soft_clip
from nnboost._utils.streams import random_stream

Groups = NDArray[np.int64]
Labels = NDArray[np.float64]

#: Rows are compared on up to this many columns of each kind, projected onto a few directions.
_MOST_COLUMNS, _N_DIRECTIONS, _SCALE_ROWS = 48, 8, 4096
#: Near copies lie within this share of the usual distance. They are sought in up to so many rows.
_NEAR, _MOST_SEARCHED_ROWS = 0.03, 200_000
#: Copies count if they are this many times as common as chance would make them, and not rare.
_OVER_CHANCE, _LEAST_SHARE = 4.0, 0.02
#: Labels are one if they lie within this many deviations. A group's rows share theirs if they
#: differ at most this share as often as any two rows do.
_SAME_LABEL, _DIFFERING_SHARE = 0.03, 0.1
#: Whole numbers name levels, as a category does, if their runs are this long.
_ROWS_PER_LEVEL = 16
#: A group is a common kind of row if it has more than this share of the rows, or of the repeats.
_MOST_OF_ROWS, _MOST_OF_REPEATS = 1 / 16, 1 / 4
_FEWEST_RUNS, _CHUNK_ROWS, _GOLDEN_RATIO = 64, 1 << 15, (1 + 5**0.5) / 2


def copies(table: Columns, labels: Labels) -> Groups | None:
    """A number for each row that its exact and near copies share, or None if there are few."""
    groups = _without_common(_near(_points(table, shuffles=False)))
    n_repeats = len(groups) - groups.max() - 1
    # Repeated measurements each have a label of their own, and later rows will repeat them too.
    if n_repeats < _LEAST_SHARE * len(groups) or not _share_labels(groups, labels):
        return None
    # Few columns, or few values, make rows alike by chance. New rows will then be alike too.
    by_chance = len(groups) - _near(_points(table, shuffles=True)).max() - 1
    return groups if n_repeats > _OVER_CHANCE * by_chance else None


def runs(table: Columns, labels: Labels) -> Groups | None:
    """A number for each run of rows of one entity: of one value, which no other run has.

    A table that is merely sorted by a column of levels, such as shops, has none. Holdouts of whole
    shops would never reward a shop's own effect.
    """
    if table.is_sparse or table.n_rows < 2 * _FEWEST_RUNS:
        return None
    first = slice(_SCALE_ROWS)
    numbers, codes = table.numbers(first, _some(table.layout.numeric)), table.codes(first)
    for place, values in enumerate([*codes.T, *numbers.T]):
        n_runs = 1 + np.count_nonzero(values[1:] != values[:-1])
        if (
            _FEWEST_RUNS / 2 <= n_runs <= 0.6 * len(values)
            and len(np.unique(values)) > 0.9 * n_runs
        ):
            whole = _column(table, place)
            groups = np.r_[0, (whole[1:] != whole[:-1]).cumsum()]
            if groups[-1] >= _FEWEST_RUNS:
                groups = _without_common(groups)
                is_level = place < codes.shape[1] or (
                    len(values) >= _ROWS_PER_LEVEL * n_runs and (values == values.round()).all()
                )
                return groups if not is_level or _share_labels(groups, labels) else None
    return None


def ordering_dates(table: Columns) -> NDArray[np.float64] | None:
    """The dates along which the rows mostly go, forward or back. Neighbours fill in for gaps."""
    for date in table.layout.dates:
        dates = table.numbers(slice(None), np.array([date]))[:, 0]
        steps = np.diff(dates)
        forward, back = int((steps > 0).sum()), int((steps < 0).sum())
        if max(forward, back) >= max(16, 20 * min(forward, back)):
            known = np.flatnonzero(np.isfinite(dates))
            return np.interp(np.arange(len(dates)), known, dates[known])
    return None


def _without_common(groups: Groups) -> Groups:
    """Part the groups that would fill a fold. Later rows will be like theirs too."""
    _, firsts, sizes = np.unique(groups, return_index=True, return_counts=True)
    most = min(_MOST_OF_ROWS * len(groups), _MOST_OF_REPEATS * (len(groups) - len(sizes)))
    leaders = np.where(sizes[groups] > most, np.arange(len(groups)), firsts[groups])
    return np.unique(leaders, return_inverse=True)[1]


def _share_labels(groups: Groups, labels: Labels) -> bool:
    firsts = np.unique(groups, return_index=True)[1][groups]
    repeats = np.flatnonzero(firsts != np.arange(len(groups)))
    strangers = random_stream(0, "strangers").permutation(len(groups))
    within, between = (
        (abs(labels[repeats] - labels[others[repeats]]) > _SAME_LABEL * labels.std(0)).sum()
        for others in (firsts, strangers)
    )
    return bool(within <= _DIFFERING_SHARE * between)


def _some(columns: Sequence[int]) -> NDArray[np.int64]:
    """The places of some columns, evenly spread."""
    return np.arange(0, len(columns), 1 + len(columns) // (_MOST_COLUMNS + 1))


def _column(table: Columns, place: int) -> NDArray[Any]:
    """A column, counted as `runs` counts them."""
    if (past := place - len(table.layout.categorical)) < 0:
        return table.codes(slice(None))[:, place]
    return table.numbers(slice(None), _some(table.layout.numeric)[[past]])[:, 0]


def _points(table: Columns, shuffles: bool) -> NDArray[np.float64]:
    """Each row as a point, at a usual distance of about 1. Shuffling parts the columns."""
    rng, points = random_stream(0, "copies"), np.empty((table.n_rows, _N_DIRECTIONS))
    numeric, coded = _some(table.layout.numeric), _some(table.layout.categorical)
    sample = np.arange(0, table.n_rows, 1 + table.n_rows // _SCALE_ROWS)
    scales = centre_and_spread(table.numbers(sample, numeric))
    directions = rng.normal(size=(len(numeric) + len(coded), _N_DIRECTIONS))
    for rows in chunks(table.n_rows, _CHUNK_ROWS):
        numbers = soft_clip(standardised(table.numbers(rows, numeric), *scales))
        # Any two levels are far apart, but for a small chance.
        values = np.hstack([numbers, 3 * (table.codes(rows)[:, coded] * _GOLDEN_RATIO % 1)])
        points[rows] = np.einsum(
            "rc,cd->rd", rng.permuted(values, axis=0) if shuffles else values, directions
        )
    return points / max(np.sqrt(2 * points.var(0).sum()), 1e-300)


def _near(points: NDArray[np.float64]) -> Groups:
    _, first, exact = np.unique(points.sum(1), return_index=True, return_inverse=True)
    if not 1 < len(first) <= _MOST_SEARCHED_ROWS:
        return exact
    tree = KDTree(points[first], balanced_tree=False)
    nearest = tree.query(tree.data, (2, 3), distance_upper_bound=_NEAR)[1]
    rows, place = np.nonzero(nearest < tree.n)
    links = coo_array((np.ones(len(rows)), (rows, nearest[rows, place])), (tree.n, tree.n))
    return connected_components(links, directed=False)[1].astype(np.int64)[exact]
