"""Numbers that are identifiers: each value has its own effect, unlike its neighbours'."""

from collections.abc import Sequence
from typing import Self

import numpy as np
from numpy.typing import NDArray

from nnboost._encoding.additive import AdditiveFit, BinnedColumn, Codes, Matrix, out_of_fold_gain
from nnboost._encoding.screening import agreement_z_score
from nnboost._utils.arrays import Array, Doubles, namespace
from nnboost._utils.peers import Peers
from nnboost._utils.privacy import MIN_ROWS
from nnboost._utils.records import Record

#: On 250 integer ids, reading them as categories gave 0.62 of LightGBM's error.
#: Exact values must remove this share of the residual variance, by so many standard errors.
_MIN_GAIN, _MIN_Z_SCORE = 0.005, 4.5
#: A curve that is merely finer than the additive model's is predicted by its neighbours too.
_OVER_NEIGHBOURS = 3.0
#: The share of the rows whose values must repeat.
_MIN_COVERED = 0.1
_MOST_IDENTIFIERS, _MOST_VALUES = 16, 1 << 18
_FLOAT32_STEP = 2.0**-23


class Identifier(Record):
    """The values of a numeric column that are read as categories. A code is a value's place."""

    #: In rising order.
    values: Doubles
    #: A fraction is found within this distance, so also after a trip through float32.
    tolerance: float

    @classmethod
    def of(cls, numbers: NDArray[np.float64], peers: Peers) -> Self:
        """The commonest of the values that `MIN_ROWS` of all ranks' numbers share."""
        values, counts = merged_counts(peers.gather(np.unique_counts(numbers)))
        common = np.flatnonzero((counts >= MIN_ROWS) & np.isfinite(values))
        values = np.sort(values[common[np.argsort(-counts[common], kind="stable")[:_MOST_VALUES]]])
        rounding = _FLOAT32_STEP * abs(values[values != values.round()]).max(initial=0)
        return cls(values, float(np.diff(values / 4).min(initial=rounding)))

    def codes(self, numbers: Array) -> Array:
        """Each number's code, or −1."""
        xp = namespace(numbers)
        places = xp.searchsorted(self.values, numbers - self.tolerance)
        places = places.clip(max=len(self.values) - 1)
        return xp.where(abs(self.values[places] - numbers) <= self.tolerance, places, -1)

    @property
    def survives_float32(self) -> bool:
        with np.errstate(over="ignore"):
            return bool((abs(self.values.astype(np.float32) - self.values) <= self.tolerance).all())

    def is_sound(self) -> bool:
        return len(self.values) > 0


def find_identifiers(fit: AdditiveFit, folds: Codes, candidates: Codes, n_rows: int) -> list[int]:
    """The columns whose exact values explain, out of fold, what neighbouring values do not.

    `fit` is to a sample of the `n_rows`. Values that are too rare to be stored do not count.
    """
    fewest = max(2, round(MIN_ROWS * len(folds) / n_rows))
    gains = {i: _gain(fit.columns[i], folds, fit.residual, fewest) for i in candidates.tolist()}
    best = sorted(gains, key=lambda i: -gains[i])[:_MOST_IDENTIFIERS]
    return sorted(i for i in best if gains[i])


def _gain(column: BinnedColumn, folds: Codes, residual: Matrix, fewest_rows: int) -> float:
    counts = np.bincount(column.codes)
    is_covered = counts[counts >= fewest_rows].sum() >= _MIN_COVERED * len(folds)
    if not is_covered or column.n_values <= column.n_parameters + 1:
        return 0.0
    if agreement_z_score(column.codes, residual) < _MIN_Z_SCORE:  # quicker, as it needs no folds
        return 0.0
    is_common = counts[column.codes] >= fewest_rows

    def gain_in(rows: NDArray[np.bool_], from_neighbours: bool = False) -> tuple[float, float]:
        return out_of_fold_gain(column.codes[rows], folds[rows], residual[:, rows], from_neighbours)

    gain, z_score = gain_in(is_common)
    if gain < _MIN_GAIN or z_score < _MIN_Z_SCORE:
        return 0.0
    # A jump or a steep tail is all in one bin, so the worst one does not count.
    rest = is_common & (column.bins != np.bincount(column.bins, (residual**2).sum(0)).argmax())
    own, z_score = gain_in(rest)
    return gain if z_score > _MIN_Z_SCORE and own > _OVER_NEIGHBOURS * gain_in(rest, True)[0] else 0


def merged_counts(parts: Sequence[tuple[Array, Array]]) -> tuple[Array, NDArray[np.int64]]:
    """One pair of distinct values and their counts, from several."""
    none = np.zeros(0, np.int64)
    values, counts = map(np.concatenate, zip((none, none), *parts, strict=True))
    distinct, places = np.unique(values, return_inverse=True)
    return distinct, np.bincount(places, counts).astype(np.int64)
