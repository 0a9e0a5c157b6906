"""Random grids on a few coordinates, from coarse cells down to exact values."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from nnboost._learners.lookup.coordinates import MOST_MULTIPLIER, Placement
from nnboost._model.lookup import EXACT_SCALE
from nnboost._utils.arrays import chunks

#: The counts of axes that a new grid may have.
_N_AXES = (1, 2, 2, 3, 3, 4, 6, 8)
#: A new grid has between 2⁻⁷ and 2³ cells for each row.
_LOG2_CELLS_PER_ROW = (-7, 3)
#: The shares of the candidates that vary a grid that paid, and that take one column's exact values.
#: Varying took california's loss from 0.98 of the networks' to 0.96, and adult's from 1.00 to 0.97.
_VARIED_SHARE, _EXACT_SHARE = 0.5, 0.05
_N_CANDIDATES, _N_REMEMBERED = 4, 20
#: A longer table gets fewer grids, so its search is more thorough. Otherwise none was confirmed on
#: one of five splits of fremtpl2, which cost 2%.
_THOROUGH_ROWS, _N_THOROUGH_CANDIDATES = 40_000, 6
#: Grids along a date or an entity begin with so many of its exact values.
_N_FIRST_EXACT = 4
#: A table has this many slots for each cell, but no more than so many for each row, or in all.
_SLOTS_PER_CELL, _SLOTS_PER_ROW, _MOST_SLOTS = 16, 1.25, 1 << 18
#: The workings for so many rows stay in the processor's cache.
NUMPY_CHUNK_ROWS = 1 << 14


@dataclass(frozen=True, eq=False)
class Grid:
    """One table's part of `LookupTables`. The arrays have an entry for each axis."""

    places: NDArray[np.int64]
    scales: NDArray[np.float32]
    offsets: NDArray[np.float32]
    multipliers: NDArray[np.float64]
    size: int
    #: Whether it runs along one number alone, so that its cells would show that column's values.
    is_one_number: bool

    def slots(self, coordinates: Tensor) -> Tensor:
        """Each row's slot, from (coordinates, rows)."""
        if suits_numpy(coordinates):
            return torch.from_numpy(self._numpy_slots(coordinates.numpy()))
        hashes = torch.zeros_like(coordinates[0], dtype=torch.float64)
        axes = (
            each.tolist() for each in (self.places, self.scales, self.offsets, self.multipliers)
        )
        for place, scale, offset, multiplier in zip(*axes, strict=True):
            hashes.add_((coordinates[place] * scale).add_(offset).floor_(), alpha=multiplier)
        return hashes.long().remainder_(self.size)

    def _numpy_slots(self, coordinates: NDArray[np.float32]) -> NDArray[np.int64]:
        slots = np.empty(coordinates.shape[1], np.int64)
        for rows in chunks(len(slots), NUMPY_CHUNK_ROWS):
            along = coordinates[self.places, rows]
            along *= self.scales[:, None]
            along += self.offsets[:, None]
            # An integer remainder is slow. With the half, no quotient rounds past a whole number.
            hashes = self.multipliers.dot(np.floor(along, along).astype(np.float64)) + 0.5
            slots[rows] = hashes - np.floor(hashes * (1 / self.size)) * self.size
        return slots


def suits_numpy(table: Tensor) -> bool:
    """For (any, rows). On a CPU numpy takes half of torch's time, unless threads share the rows."""
    return table.device.type == "cpu" and (table.shape[1] <= 1 << 16 or torch.get_num_threads() < 3)


class GridSampler:
    """Draws candidates: new ones along relevant columns, and variations of those that paid.

    With `anchors`, every grid runs along one of these coordinates.
    """

    def __init__(
        self,
        placement: Placement,
        relevance: NDArray[np.float64],
        interactions: Sequence[Sequence[int]],
        n_rows: int,
        rng: np.random.Generator,
        anchors: Sequence[int] = (),
    ) -> None:
        self._placement, self._n_rows, self._rng, self._anchors = placement, n_rows, rng, anchors
        self._odds = (relevance + 1e-4) ** 0.35 * (placement.columns >= 0)
        self._groups = [np.isin(placement.columns, each) for each in interactions]
        self.is_thorough = n_rows >= _THOROUGH_ROWS
        self._paid: list[Grid] = []
        self._n_exact_left = _N_FIRST_EXACT if anchors else 0

    def candidates(self) -> list[Grid]:
        if self._n_exact_left:
            self._n_exact_left -= 1
            return [self._grid([place], np.array([EXACT_SCALE])) for place in self._anchors]
        count = _N_THOROUGH_CANDIDATES if self.is_thorough else _N_CANDIDATES
        return [self._draw() for _ in range(count)]

    def _draw(self) -> Grid:
        chance = self._rng.random()
        if chance < _VARIED_SHARE and self._paid:
            return self._varied(self._paid[self._rng.integers(len(self._paid))])
        return self._exact() if chance > 1 - _EXACT_SHARE else self._new()

    def _exact(self) -> Grid:
        return self._grid(self._extended([], 1), np.array([EXACT_SCALE]))

    def remember(self, grid: Grid) -> None:
        self._paid = [*self._paid[1 - _N_REMEMBERED :], grid]

    def _new(self) -> Grid:
        places = self._extended([], _N_AXES[self._rng.integers(len(_N_AXES))])
        n_cells = self._n_rows * 2 ** self._rng.uniform(*_LOG2_CELLS_PER_ROW)
        return self._grid(places, n_cells ** (1 / len(places)) * self._jitter(len(places), 0.5))

    def _varied(self, grid: Grid) -> Grid:
        places, scales, chance = grid.places.tolist(), grid.scales.tolist(), self._rng.random()
        if chance < 0.25 and len(places) > 1:
            dropped = self._rng.integers(bool(self._anchors), len(places))
            del places[dropped], scales[dropped]
        elif chance < 0.5 and len(places) < max(_N_AXES):
            places = self._extended(places, len(places) + 1)
            scales = [*scales, 3.0][: len(places)]
        return self._grid(places, self._jitter(len(places), 0.4) * scales)

    def _extended(self, places: list[int], count: int) -> list[int]:
        """With more coordinates, up to `count`, all of which may interact."""
        rng, anchors = self._rng, self._anchors
        places = places or [
            anchors[int(rng.integers(len(anchors)))] if anchors else self._pick(self._odds)
        ]
        odds = self._odds.copy()
        if self._groups:
            allowed = [group for group in self._groups if group[places].all()]
            odds *= allowed[rng.integers(len(allowed))]
        odds[places] = 0
        while len(places) < count and odds.any():
            places = [*places, self._pick(odds)]
            odds[places[-1]] = 0
        return places

    def _pick(self, odds: NDArray[np.float64]) -> int:
        totals = odds.cumsum()
        return int(totals.searchsorted(self._rng.random() * totals[-1], "right"))

    def _jitter(self, count: int, octaves: float) -> NDArray[np.float64]:
        return 2 ** self._rng.normal(0, octaves, count)

    def _grid(self, places: list[int], scales: NDArray[np.float64]) -> Grid:
        rng, axes = self._rng, np.array(places)
        is_number, n_values = self._placement.is_number[axes], self._placement.n_values[axes]
        scales = np.where(is_number, np.minimum(scales, EXACT_SCALE), 1)
        along = np.where(is_number, np.minimum(scales + 2, n_values), n_values)
        n_cells = math.prod(along.tolist())
        most = max(min(_SLOTS_PER_ROW * self._n_rows, _MOST_SLOTS), 2 * max(n_values.tolist()))
        return Grid(
            axes,
            scales.astype(np.float32),
            (rng.random(len(places)) * is_number).astype(np.float32),
            rng.integers(1, MOST_MULTIPLIER, len(places)).astype(float),
            _prime_from(64 * math.ceil(min(_SLOTS_PER_CELL * n_cells, most) / 64)),
            len(places) == 1 and bool(is_number[0]),
        )


@cache
def _prime_from(number: int) -> int:
    while any(number % divisor == 0 for divisor in range(2, math.isqrt(number) + 1)):
        number += 1
    return number
