"""Groups of rows that would leak across folds, found from their values and never their order."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from nnboost._data.columns import Columns, RowIndex
from nnboost._encoding.cells import CHUNK_ROWS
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
#: An entity's column has at least this many values. It is sought in about so many rows.
_FEWEST_ENTITIES, _SCREENED_ROWS = 64, 1 << 14
#: A group is a common kind of row if it has more than this share of the rows, or of the repeats.
_MOST_OF_ROWS, _MOST_OF_REPEATS = 1 / 16, 1 / 4
_CHUNK_ROWS, _GOLDEN_RATIO = 1 << 15, (1 + 5**0.5) / 2


def leaking_groups(table: Columns, labels: Labels) -> Groups | None:
    """A number for each row that its copies, or the other rows of its entity, share."""
    found = [
        each for each in (_copies(table, labels), _entities(table, labels)) if each is not None
    ]
    return min(found, key=np.max, default=None)


def most_outliers(n_rows: int) -> int:
    """More rows than these are a part of the table, and enough to learn from."""
    return min(math.isqrt(n_rows), n_rows // 10)


def first_rows(groups: Groups) -> NDArray[np.int64]:
    """The first row of each group. Their numbers start at zero, and leave none out."""
    firsts = np.full(groups.max(initial=-1) + 1, len(groups))
    np.minimum.at(firsts, groups, np.arange(len(groups)))
    return firsts


def _copies(table: Columns, labels: Labels) -> Groups | None:
    """Exact and near copies, or None if there are few."""
    groups = _without_common(_near(_points(table, shuffles=False)))
    if not _leak(groups, labels):
        return None
    # Few columns, or few values, make rows alike by chance. New rows will then be alike too.
    by_chance = len(groups) - _near(_points(table, shuffles=True)).max() - 1
    return groups if len(groups) - groups.max() - 1 > _OVER_CHANCE * by_chance else None


def _entities(table: Columns, labels: Labels) -> Groups | None:
    """The values of the column whose equal cells share their label, as a patient's visits do.

    Copies that differ only in a row number or a timestamp are found this way too.
    """
    if table.is_sparse:
        return None
    share = min(_SCREENED_ROWS / table.n_rows, 1)
    rows = np.flatnonzero(random_stream(0, "entities").random(table.n_rows) < share)
    counts = {}
    for column, values in _columns(table, rows):
        may_repeat = _FEWEST_ENTITIES <= len(np.unique(values, equal_nan=False)) < len(rows)
        if may_repeat and _leak(groups := _equal_cells(values), labels[rows], share):
            counts[column] = groups.max()
    if not counts:
        return None
    ((_, values),) = _columns(table, slice(None), min(counts, key=counts.__getitem__))
    return groups if _leak(groups := _equal_cells(values), labels) else None


def _equal_cells(values: NDArray[np.float64]) -> Groups:
    """A gap equals no other cell."""
    groups = pd.factorize(values)[0]
    return _without_common(np.where(groups < 0, groups.max() + (groups < 0).cumsum(), groups))


def _leak(groups: Groups, labels: Labels, sampled_share: float = 1.0) -> bool:
    """Repeated measurements do not: each has its own label, and later rows will repeat them too."""
    n_repeats = len(groups) - groups.max() - 1
    is_common = n_repeats >= max(_LEAST_SHARE * sampled_share * len(groups), 1)
    return is_common and _share_labels(groups, labels)


def _without_common(groups: Groups) -> Groups:
    """Split the groups that would fill a fold. Later rows will be like theirs too."""
    sizes, rows = np.bincount(groups), np.arange(len(groups))
    most = min(_MOST_OF_ROWS * len(groups), _MOST_OF_REPEATS * (len(groups) - len(sizes)))
    leaders = np.where(sizes[groups] > most, rows, first_rows(groups)[groups])
    return ((leaders == rows).cumsum() - 1)[leaders]


def _share_labels(groups: Groups, labels: Labels) -> bool:
    firsts = first_rows(groups)[groups]
    repeats = np.flatnonzero(firsts != np.arange(len(groups)))
    # A wild label would make all the others look alike.
    ordered, n_wild = np.sort(labels, axis=0), most_outliers(len(labels))
    tolerance = _SAME_LABEL * labels.clip(ordered[n_wild], ordered[-1 - n_wild]).std(0)
    within = (abs(labels[repeats] - labels[firsts[repeats]]) > tolerance).sum()
    if within > _DIFFERING_SHARE * len(repeats) * labels[0].size:  # too many for any `between`
        return False
    strangers = random_stream(0, "strangers").permutation(len(groups))
    between = (abs(labels[repeats] - labels[strangers[repeats]]) > tolerance).sum()
    return bool(between >= 1 / _DIFFERING_SHARE and within <= _DIFFERING_SHARE * between)


def _some(columns: Sequence[int]) -> NDArray[np.int64]:
    """The places of some columns, evenly spread."""
    return np.arange(0, len(columns), 1 + len(columns) // (_MOST_COLUMNS + 1))


def _columns(
    table: Columns, rows: RowIndex, only: int | None = None
) -> Iterator[tuple[int, NDArray[np.float64]]]:
    """Each column's position and values, with NaN for a gap. Rare categories count too."""
    layout = table.layout
    for place in _some(layout.numeric).tolist():
        if only in (None, layout.numeric[place]):
            yield layout.numeric[place], table.numbers(rows, np.array([place]))[:, 0]
    for column in (layout.categorical[i] for i in _some(layout.categorical)):
        if only in (None, column) and column not in layout.vectors:
            index = table.texts(rows, column)[0]
            yield column, np.where(index < 0, np.nan, index)


def _points(table: Columns, shuffles: bool) -> NDArray[np.float64]:
    """Each row as a point, at a usual distance of about 1. Shuffling parts the columns."""
    rng, points = random_stream(0, "copies"), np.empty((table.n_rows, _N_DIRECTIONS))
    numeric, coded = _some(table.layout.numeric), _some(table.layout.categorical)
    sample = np.arange(0, table.n_rows, 1 + table.n_rows // _SCALE_ROWS)
    scales = centre_and_spread(table.numbers(sample, numeric))
    directions = rng.normal(size=(len(numeric) + len(coded), _N_DIRECTIONS))
    for rows in chunks(table.n_rows, _CHUNK_ROWS):
        values = np.empty((rows.stop - rows.start, len(directions)))
        for part in chunks(len(values), CHUNK_ROWS):
            own = slice(rows.start + part.start, rows.start + part.stop)
            numbers = soft_clip(standardised(table.numbers(own, numeric), *scales))
            # Any two categories are far apart, but for a small chance.
            turns = table.codes(own)[:, coded] * _GOLDEN_RATIO
            np.concatenate([numbers, 3 * (turns - np.floor(turns))], 1, values[part])
        values = rng.permuted(values, axis=0) if shuffles else values
        np.einsum("rc,dc->rd", values, directions.T.copy(), out=points[rows])
    points /= max(np.sqrt(2 * points.var(0).sum()), 1e-300)
    return points


def _near(points: NDArray[np.float64]) -> Groups:
    exact = np.unique(points.sum(1), return_inverse=True)[1]
    first = first_rows(exact)
    if not 1 < len(first) <= _MOST_SEARCHED_ROWS:
        return exact
    tree = KDTree(points[first], balanced_tree=False)
    nearest = tree.query(tree.data, (2, 3), distance_upper_bound=_NEAR)[1]
    rows, place = np.nonzero(nearest < tree.n)
    links = coo_array((np.ones(len(rows)), (rows, nearest[rows, place])), (tree.n, tree.n))
    return connected_components(links, directed=False)[1].astype(np.int64)[exact]
