"""Hashed lookup tables on grids of a few columns, as in Müller et al. (2022)."""

from dataclasses import replace
from functools import cached_property
from typing import Annotated, Any, Self

import numpy as np

from nnboost._encoding.cells import Cells
from nnboost._model.correction import Correction
from nnboost._utils.arrays import (
    FEW_ROWS,
    Array,
    Doubles,
    Floats,
    Indices,
    chunks,
    floats,
    namespace,
    take_columns,
    take_rows,
    transposed,
)
from nnboost._utils.records import Record

#: The coordinate of a missing number. Those of the others lie between 0 and 1.
MISSING = 2.0
#: A grid with this many cells along a number tells its exact values apart.
EXACT_SCALE = 2.0**22
#: So many (row, table) pairs at a time stay in the processor's cache.
_CHUNK_LOOKUPS = 1 << 15


class NumberRanks(Record):
    """Each number's quantile in its column, by linear interpolation between some knots."""

    columns: Indices
    #: Whether a column is first rounded to float32, so that an input of that type finds its cells.
    is_rounded: Annotated[Array, np.bool_]
    low: Doubles
    span: Doubles

    is_date: Annotated[Array, np.bool_]
    #: Column j's knots lie between 2j and 2j + 1, so that one search serves all the columns.
    origins: Doubles
    knots: Doubles
    quantiles: Doubles
    slopes: Doubles

    def __call__(self, cells: Cells) -> Array:
        """Shape (rows, columns). A date outside its training range gives NaN."""
        numbers = cells.numbers(self.columns)
        xp = namespace(numbers)
        with np.errstate(over="ignore"):
            numbers = xp.where(self.is_rounded, xp.astype(floats(numbers), numbers.dtype), numbers)
            scaled = (numbers - self.low) / self.span
        is_missing = xp.isnan(scaled)
        placed = xp.where(is_missing, 0.0, scaled).clip(0, 1) + self.origins
        after = xp.searchsorted(self.knots, placed)
        ranks = self.quantiles[after] + (placed - self.knots[after]) * self.slopes[after]
        is_outside = self.is_date & ((scaled < 0) | (scaled > 1))
        return floats(xp.where(is_outside, np.nan, xp.where(is_missing, MISSING, ranks)))

    def only(self, is_kept: Array) -> Self:
        is_own = np.isin(self.knots // 2 * 2, self.origins[is_kept])
        by_column = (self.columns, self.is_rounded, self.low, self.span, self.is_date, self.origins)
        by_knot = (self.knots, self.quantiles, self.slopes)
        return type(self)(
            *(each[is_kept] for each in by_column), *(each[is_own] for each in by_knot)
        )


class Entities(Record):
    """The entities of the training rows, as short hashes of the coordinates that identify them."""

    places: Indices
    scales: Floats
    multipliers: Doubles
    modulus: int
    #: In rising order. An entity's code is its place here.
    keys: Indices

    def hashes(self, coordinates: Array) -> Array:
        xp, own = namespace(coordinates), take_columns(coordinates, self.places)
        cells = xp.astype(xp.floor(own * self.scales), self.multipliers.dtype)
        return xp.astype(xp.sum(cells * self.multipliers, axis=1), xp.int64) % self.modulus

    def __call__(self, coordinates: Array) -> Array:
        """Shape (rows, 1): each row's code, or NaN for an entity that training did not have."""
        xp, hashes = namespace(coordinates), self.hashes(coordinates)
        codes = xp.searchsorted(self.keys, hashes).clip(max=len(self.keys) - 1)
        return xp.where(self.keys[codes] == hashes, floats(codes), np.nan)[:, None]


class Coordinates(Record):
    """Where a row lies: its numbers' quantiles, then its categories' codes, then its entity."""

    numbers: NumberRanks | None
    categorical: Indices
    n_categories: Indices
    entities: Entities | None = None

    def __call__(self, cells: Cells) -> Array:
        """Float32, of shape (rows, coordinates)."""
        parts = [] if self.numbers is None else [self.numbers(cells)]
        if len(self.categorical):
            parts.append(floats(cells.codes(self.categorical, self.n_categories) + 1))
        xp = namespace(parts[0])
        plain = xp.concat(parts, axis=1)
        return plain if self.entities is None else xp.concat([plain, self.entities(plain)], axis=1)

    def only(self, places: Array) -> tuple[Self, Array]:
        """Without the coordinates that those at `places` do not need, and their new places."""
        numbers, entities = self.numbers, self.entities
        n_numbers = 0 if numbers is None else len(numbers.columns)
        is_kept = np.isin(np.arange(n_numbers + len(self.categorical) + 1), places)
        if entities is not None and is_kept[-1]:
            is_kept[entities.places] = True
        moved, is_coded = is_kept.cumsum() - 1, is_kept[n_numbers:-1]
        kept = type(self)(
            numbers.only(is_kept[:n_numbers]) if numbers and is_kept[:n_numbers].any() else None,
            self.categorical[is_coded],
            self.n_categories[is_coded],
            replace(entities, places=moved[entities.places]) if entities and is_kept[-1] else None,
        )
        return kept, moved[places]


class LookupTables(Correction):
    """score = Σ over the tables of unit · values[start + hash of the row's cell].

    Along each axis of a table's grid, the cell is ⌊coordinate · scale + offset⌋. The hash is
    Σ cell · multiplier, modulo the table's size. A coordinate of NaN is in no cell, and adds zero.
    """

    coordinates: Coordinates
    #: All are (axes, tables). A grid with fewer axes repeats one with a multiplier of zero.
    places: Indices
    scales: Floats
    offsets: Floats
    multipliers: Doubles
    #: (tables,)
    starts: Indices
    sizes: Indices
    #: (tables, outputs), and (slots, outputs) after a first slot of zeros.
    units: Doubles
    values: Annotated[Array, np.int8]

    def __call__(self, cells: Cells) -> Array:
        coordinates = transposed(self.coordinates(cells))
        n_rows = coordinates.shape[1]
        at_once = max(_CHUNK_LOOKUPS // max(n_rows, 1), 8)
        is_split = isinstance(coordinates, np.ndarray) and n_rows > FEW_ROWS
        return sum(
            tables._total(coordinates, some)
            for tables in (self._by_axes if is_split else [self])
            for some in chunks(len(tables.sizes), at_once)
        )

    def _total(self, coordinates: Array, some: slice) -> Array:
        """Some tables' sum, from (coordinates, rows). Rows come last, for long inner loops."""
        xp = namespace(coordinates)
        along = take_rows(coordinates, self.places[:, some])
        along *= self.scales[:, some, None]
        along += self.offsets[:, some, None]
        along = xp.astype(xp.floor(along), self.multipliers.dtype)
        along *= self.multipliers[:, some, None]
        hashes = xp.sum(along, axis=0)
        # An integer remainder is slow. With the half, no quotient rounds past a whole number.
        sizes = xp.astype(self.sizes[some, None], hashes.dtype)
        hashes -= xp.floor((hashes + 0.5) / sizes) * sizes
        hashes += xp.astype(self.starts[some, None], hashes.dtype)
        slots = xp.where(hashes > 0, hashes, 0.0).clip(max=len(self.values) - 1)
        values = take_rows(self.values, xp.astype(slots, xp.int64))
        return xp.sum(xp.astype(values, self.units.dtype) * self.units[some, None], axis=0)

    @cached_property
    def _by_axes(self) -> list[Self]:
        """The tables in groups, each without the axes that only pad its grids."""
        axes = np.arange(1, len(self.places) + 1)[:, None]
        counts, groups = np.where(self.multipliers, axes, 1).max(0), []
        for n in np.unique(counts):
            grids = (self.places, self.scales, self.offsets, self.multipliers)
            own = [each[:n, counts == n] for each in grids]
            own += [each[counts == n] for each in (self.starts, self.sizes, self.units)]
            fields: list[Any] = [self.coordinates, *own, self.values]
            groups.append(type(self)(*fields))
        return groups

    def is_sound(self) -> bool:
        is_inside = (
            (self.starts > 0) & (self.sizes > 0) & (self.starts + self.sizes <= len(self.values))
        )
        return bool(is_inside.all())
