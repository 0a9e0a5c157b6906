"""The parts of a score that are fitted before the networks, and go on beyond the training rows."""

import math
from abc import abstractmethod
from collections.abc import Iterable
from dataclasses import fields, replace
from typing import ClassVar, Self

import numpy as np

from nnboost._data.time_column import YEAR
from nnboost._encoding.blocks.codes import Codes
from nnboost._encoding.cells import Cells
from nnboost._model.correction import Correction
from nnboost._utils.arrays import Array, Doubles, Indices, floats, namespace

#: Larger numbers count as this, so that infinity has a finite score.
_LARGEST = 1e100


class Offset(Correction):
    #: The fields in which the score is linear.
    coefficients: ClassVar[tuple[str, ...]]

    def times(self, factor: float) -> Self:
        return replace(self, **{name: getattr(self, name) * factor for name in self.coefficients})

    @abstractmethod
    def plus(self, other: Self) -> Self | None:
        """One offset that scores as both do together, if there is one."""


class Level(Offset):
    """A score for each date, which is straight between the knots and flat outside them.

    The last knots lie in the future, and hold a forecast. A missing date scores zero.
    """

    coefficients = ("paths",)

    column: Indices  # (1,)
    knots: Doubles  # (knots,), rising
    paths: Doubles  # (paths × knots, outputs)
    #: One column. Each of its categories has a path of its own, after one for all the others.
    categories: Codes | None = None

    def __call__(self, cells: Cells) -> Array:
        dates, is_known = _known(cells.numbers(self.column))
        xp, n_knots = namespace(dates), len(self.knots)
        knot = xp.searchsorted(self.knots, dates[:, 0]).clip(1, n_knots - 1) - 1
        start, end = self.knots[knot][:, None], self.knots[knot + 1][:, None]
        share = ((dates - start) / (end - start)).clip(0, 1)
        if self.categories is not None:
            knot = knot + (self.categories.read(cells)[:, 0] + 1) * n_knots
        scores = (1 - share) * self.paths[knot] + share * self.paths[knot + 1]
        return xp.where(is_known, scores, 0.0)

    def plus(self, other: Self) -> Self | None:
        codes = [each.categories for each in (self, other) if each.categories]
        # Ids in a column of numbers get other codes in every encoder.
        is_alike = not codes or (
            len(codes) == 2 and codes[0].n_declared == 1 and codes[0].columns == codes[1].columns
        )
        if self.column != other.column or not is_alike:
            return None
        knots = np.union1d(self.knots, other.knots)
        fewer, more = sorted((self, other), key=lambda each: len(each.paths) // len(each.knots))
        added, paths = fewer._at(knots), more._at(knots)
        paths[: len(added)] += added
        paths[len(added) :] += added[0]
        return replace(more, knots=knots, paths=np.concatenate(paths))

    def _at(self, dates: Doubles) -> Doubles:
        """Shape (paths, dates, outputs)."""
        paths = self.paths.reshape(-1, len(self.knots), self.paths.shape[1])
        return np.apply_along_axis(lambda path: np.interp(dates, self.knots, path), 1, paths)

    def is_sound(self) -> bool:
        n_paths = 1 if self.categories is None else 1 + int(self.categories.n_categories[0])
        is_rising = len(self.knots) > 1 and bool((self.knots[1:] > self.knots[:-1]).all())
        return is_rising and len(self.paths) == n_paths * len(self.knots)


class Season(Offset):
    """harmonics(date) @ amplitudes, which repeats every year. It is zero without a date."""

    coefficients = ("amplitudes",)

    column: Indices  # (1,)
    amplitudes: Doubles  # (2 × harmonics, outputs)

    def __call__(self, cells: Cells) -> Array:
        return (
            harmonics(cells.numbers(self.column), YEAR, len(self.amplitudes) // 2) @ self.amplitudes
        )

    def plus(self, other: Self) -> Self | None:
        is_alike = self.column[0] == other.column[0] and len(self.amplitudes) == len(
            other.amplitudes
        )
        return replace(self, amplitudes=self.amplitudes + other.amplitudes) if is_alike else None


class Slopes(Offset):
    """score = min(x − low, 0) @ below + max(x − high, 0) @ above, which is zero in the range."""

    coefficients = ("below", "above")

    columns: Indices
    low: Doubles  # (columns,)
    high: Doubles
    below: Doubles  # (columns, outputs)
    above: Doubles

    def __call__(self, cells: Cells) -> Array:
        numbers = cells.numbers(self.columns)
        xp = namespace(numbers)
        under = xp.where(numbers < self.low, numbers - self.low, 0.0).clip(min=-_LARGEST)
        over = xp.where(numbers > self.high, numbers - self.high, 0.0).clip(max=_LARGEST)
        return under @ self.below + over @ self.above

    def plus(self, other: Self) -> Self:
        pairs = ((getattr(self, each.name), getattr(other, each.name)) for each in fields(self))
        return type(self)(*map(np.concatenate, pairs))


def summed(offsets: Iterable[Offset]) -> tuple[Offset, ...]:
    """As few offsets as possible that score as these do together."""
    kept: list[Offset] = []
    for offset in offsets:
        for i, other in enumerate(kept):
            if type(other) is type(offset) and (both := other.plus(offset)):
                kept[i] = both
                break
        else:
            kept.append(offset)
    return tuple(kept)


def harmonics(dates: Array, cycle: float, count: int) -> Array:
    """Map dates (rows, 1) to the cosines and then the sines of a cycle's first harmonics."""
    xp, (dates, is_known) = namespace(dates), _known(dates)
    speeds = xp.asarray(np.arange(1, count + 1) / cycle, dtype=dates.dtype, device=dates.device)
    turns = dates * speeds
    angles = floats((turns - xp.floor(turns)) * (2 * math.pi))  # float64's cosine is slow
    waves = xp.concat([xp.cos(angles), xp.sin(angles)], axis=1)
    return xp.astype(waves * floats(is_known), dates.dtype)


def _known(dates: Array) -> tuple[Array, Array]:
    """The dates with zeros for the missing ones, and which are not missing."""
    is_known = abs(dates) < _LARGEST
    return namespace(dates).where(is_known, dates, 0.0), is_known
