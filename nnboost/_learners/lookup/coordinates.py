"""Choosing the columns that grids may cut, and placing the training rows along them."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from nnboost._data.columns import Columns
from nnboost._encoding.cells import CHUNK_ROWS, MAX_DIRECT, TableCells
from nnboost._model.lookup import EXACT_SCALE, Coordinates, Entities, NumberRanks
from nnboost._utils.arrays import chunks
from nnboost._utils.peers import Peers
from nnboost._utils.privacy import without_rare_values

Positions = NDArray[np.int64]

_N_KNOTS, _MOST_COLUMNS = 128, 24
#: Knots come from a sample of about this many values.
_SAMPLE_VALUES, _MIN_SAMPLE_ROWS = 1 << 19, 2048
_RELEVANCE_ROWS, _MOST_SIGNALS = 1 << 14, 8
#: Knots stop this many interquartile ranges out, so that float64 tells the others apart.
_FARTHEST = 1e6
#: A new entity is taken for a known one once in so many times.
_SLOTS_PER_ENTITY = 1024
#: With these multipliers, and cells below 2²⁴, a hash is exact in float64.
MOST_MULTIPLIER = 1 << 24


@dataclass(frozen=True, eq=False)
class Placement:
    """The training rows' coordinates, and what a search for grids needs to know of each."""

    coordinates: Coordinates
    #: (coordinates, rows)
    values: NDArray[np.float32]
    #: The column behind each coordinate, or −1 for the entity.
    columns: Positions
    is_number: NDArray[np.bool_]
    n_values: Positions
    #: Whether a new date or entity is in no cell along it.
    is_gated: NDArray[np.bool_]

    @classmethod
    def of(cls, coordinates: Coordinates, table: Columns, peers: Peers) -> Self:
        numbers, columns = coordinates.numbers, _columns_of(coordinates)
        values = np.empty((len(columns), table.n_rows), np.float32)
        for rows in chunks(table.n_rows, CHUNK_ROWS):
            # Only a row of weight zero can have a new date or entity.
            values[:, rows] = np.nan_to_num(coordinates(TableCells(table, rows)).T)
        few = values[:, :: 1 + table.n_rows // (1 << 16)]
        n_values = np.max(peers.gather([len(np.unique(each)) for each in few]), axis=0)
        n_values[columns < 0] = len(coordinates.entities.keys) if coordinates.entities else 0
        is_number, is_gated = np.zeros(len(columns), bool), columns < 0
        if numbers is not None:
            is_number[: len(numbers.columns)] = True
            is_gated[: len(numbers.columns)] = numbers.is_date
        return cls(coordinates, values, columns, is_number, n_values, is_gated)

    def relevance(self, signals: NDArray[np.float64]) -> NDArray[np.float64]:
        """Each coordinate's share of what they explain, one at a time, of (rows, k) signals."""
        some = slice(None, None, 1 + len(signals) // _RELEVANCE_ROWS)
        return _relevance(self.values[:, some], self.is_number, signals[some])


def fit_coordinates(
    table: Columns,
    allowed: Positions,
    is_counted: NDArray[np.bool_],
    signals: NDArray[np.float64],
    groups: Positions | None,
    rng: np.random.Generator,
    peers: Peers,
) -> Coordinates | None:
    """Coordinates along those `allowed` columns that say most about the (rows, k) `signals`.

    With `groups`, the columns that are constant within each group identify an entity.
    """
    layout, rows = table.layout, np.flatnonzero(is_counted)
    numeric = np.intersect1d(layout.numeric_positions, allowed)[:MAX_DIRECT]
    n_categories = dict(zip(layout.categorical, layout.n_categories, strict=True))
    categorical = np.array([i for i in allowed.tolist() if n_categories.get(i)], np.int64)
    wanted = max(_SAMPLE_VALUES // (len(numeric) + len(categorical) + 1), _MIN_SAMPLE_ROWS)
    is_sampled = rng.random(len(rows)) * sum(peers.gather(len(rows))) < wanted
    if layout.dates and len(rows):  # whose range decides which dates are new
        dates = table.numbers(rows, np.array(layout.dates))
        is_sampled[np.nan_to_num(dates, nan=np.inf).argmin(0)] = True
        is_sampled[np.nan_to_num(dates, nan=-np.inf).argmax(0)] = True
    rows = rows[is_sampled]
    sample = np.concatenate(peers.gather(TableCells(table, rows).numbers(numeric)))
    knots = dict(
        zip(numeric.tolist(), map(_knots, without_rare_values(np.sort(sample.T))), strict=True)
    )

    def along(columns: Positions) -> Coordinates:
        own = {i: found for i in columns.tolist() if (found := knots.get(i))}
        coded = np.intersect1d(categorical, columns)
        dates = layout.numeric_positions[list(layout.dates)]
        sizes = np.array([n_categories[i] for i in coded.tolist()], np.int64)
        return Coordinates(_number_ranks(own, dates) if own else None, coded, sizes)

    columns = _columns_of(everything := along(allowed))
    if len(columns) == 0:
        return None
    identifying = _identifying(everything, table, groups, peers)
    if len(columns) > _MOST_COLUMNS:
        placed = np.nan_to_num(everything(TableCells(table, rows))).T
        scores = sum(peers.gather(_relevance(placed, np.isin(columns, numeric), signals[rows])))
        columns = np.union1d(columns[np.argsort(-scores)[:_MOST_COLUMNS]], identifying)
    chosen = along(columns)
    if len(identifying):
        chosen = replace(
            chosen, entities=_entities(chosen, identifying, table, is_counted, rng, peers)
        )
    return peers.first(chosen)


def _relevance(
    values: NDArray[np.float32], is_number: NDArray[np.bool_], signals: NDArray[np.float64]
) -> NDArray[np.float64]:
    signals = signals[:, :_MOST_SIGNALS] / max(abs(signals).max(initial=0), 1e-300)
    centred, explained = (signals - signals.sum(0) / max(len(signals), 1)).T, np.zeros(len(values))
    for i, own in enumerate(values):
        bins = (own * 24 if is_number[i] else own).astype(np.int64)
        sizes = np.bincount(bins, minlength=1) + 5
        explained[i] = sum((np.bincount(bins, each, 1) ** 2 / sizes).sum() for each in centred)
    return explained / max(explained.sum(), 1e-300)


def _columns_of(coordinates: Coordinates) -> Positions:
    numeric = () if coordinates.numbers is None else coordinates.numbers.columns
    entity = [-1] * (coordinates.entities is not None)
    return np.array([*numeric, *coordinates.categorical, *entity], np.int64)


def _knots(ordered: NDArray[np.float64]) -> tuple[NDArray[np.float64], ...] | None:
    """Some values of a sorted column and their mid-ranks, or None if it does not vary."""
    finite = ordered[np.isfinite(ordered)].clip(-1e300, 1e300)
    if len(finite) == 0:
        return None
    lower, upper = finite[len(finite) // 4], finite[3 * len(finite) // 4]
    if upper > lower:
        finite = finite.clip(
            lower - _FARTHEST * (upper - lower), upper + _FARTHEST * (upper - lower)
        )
    knots = np.unique(finite[np.linspace(0, len(finite) - 1, _N_KNOTS + 1).astype(int)])
    ranks = (finite.searchsorted(knots) + finite.searchsorted(knots, "right")) / (2 * len(finite))
    return (knots, ranks) if len(knots) > 1 else None


def _number_ranks(
    knots: dict[int, tuple[NDArray[np.float64], ...]], dates: Positions
) -> NumberRanks:
    columns, origins = np.array(list(knots)), 2.0 * np.arange(len(knots))
    is_date, is_rounded, ends, parts = np.isin(columns, dates), [], [], []
    for (values, ranks), origin, is_a_date in zip(knots.values(), origins, is_date, strict=True):
        size, is_whole = abs(values).max(), (values == values.round()).all()
        is_coarse = size < 2**24 if is_whole else size * 2**-18 < np.median(np.diff(values))
        is_rounded.append(is_coarse and 1e-30 < size < 1e30 and not is_a_date)
        ends.append((values[0], values[-1] - values[0]))
        placed, firsts = np.unique((values - values[0]) / ends[-1][1] + origin, return_index=True)
        parts.append((placed, ranks[firsts], np.r_[0, np.diff(ranks[firsts]) / np.diff(placed)]))
    low, span = np.array(ends).T.copy()
    tables = map(np.concatenate, zip(*parts, strict=True))
    return NumberRanks(columns, np.array(is_rounded), low, span, is_date, origins, *tables)


def _identifying(
    coordinates: Coordinates, table: Columns, groups: Positions | None, peers: Peers
) -> Positions:
    """The columns in which a group's rows agree with its first."""
    columns = _columns_of(coordinates)
    counts = np.zeros(len(columns) + 1)
    if groups is not None:
        firsts = np.unique(groups, return_index=True)[1][groups]
        repeats = np.flatnonzero(firsts != np.arange(len(groups)))
        repeats = repeats[:: 1 + len(repeats) // _MIN_SAMPLE_ROWS]
        one, other = (coordinates(TableCells(table, rows)) for rows in (repeats, firsts[repeats]))
        counts = np.r_[(one == other).sum(0), len(repeats)].astype(float)
    counts = peers.total(counts)
    is_shared = counts[:-1] > 0.9 * counts[-1]
    if coordinates.numbers is not None:
        is_shared[: len(coordinates.numbers.columns)] &= ~coordinates.numbers.is_date
    return columns[is_shared][:_MOST_COLUMNS]


def _entities(
    coordinates: Coordinates,
    identifying: Positions,
    table: Columns,
    is_counted: NDArray[np.bool_],
    rng: np.random.Generator,
    peers: Peers,
) -> Entities:
    columns, n_rows = _columns_of(coordinates), sum(peers.gather(table.n_rows))
    places = np.flatnonzero(np.isin(columns, identifying))
    scales = np.where(np.isin(columns[places], coordinates.categorical), 1, EXACT_SCALE)
    multipliers = peers.first(rng.integers(1, MOST_MULTIPLIER, len(places)).astype(float))
    modulus = _SLOTS_PER_ENTITY * n_rows + 1
    entities = Entities(places, scales.astype(np.float32), multipliers, modulus, places)
    parts = (coordinates(TableCells(table, rows)) for rows in chunks(table.n_rows, CHUNK_ROWS))
    hashes = np.concatenate([places[:0], *map(entities.hashes, parts)])[is_counted]
    return replace(entities, keys=np.unique(np.concatenate(peers.gather(np.unique(hashes)))))
