"""A quick additive model of a sample of the rows, on whose residuals new inputs are evaluated."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from nnboost._utils.arrays import Array, dense_ranks

Matrix = NDArray[np.float64]
Codes = NDArray[np.int64]

#: A number's effect has up to this many straight pieces, each over at least so many values.
_MOST_PIECES, _VALUES_PER_PIECE = 12, 4
#: Effects within chance are left out. Hundreds of them would together fit the noise.
_MIN_Z_SCORE = 3.0
_N_SWEEPS, _PRIOR_ROWS = 2, 2.0


@dataclass(frozen=True, eq=False)
class BinnedColumn:
    """One column, whose effect is a constant for each bin and, for a number, a slope within it."""

    #: (rows,). The place of each row's value among the distinct ones. A missing number is last.
    codes: Codes
    #: (rows,), between −½ and ½.
    ranks: Matrix
    bins: Codes

    @classmethod
    def of(cls, values: Matrix, is_number: bool) -> Self:
        counts = np.bincount(codes := dense_ranks(values))
        ranks, bins = (counts.cumsum() - counts / 2) / len(codes), np.arange(len(counts))
        if is_number and len(counts) > _VALUES_PER_PIECE:
            by_value = bins // _VALUES_PER_PIECE
            by_rank = (ranks * _MOST_PIECES).astype(np.int64)
            bins = by_value if by_value[-1] < _MOST_PIECES else by_rank
            if np.isnan(values).any():
                bins[-1] = _MOST_PIECES
        return cls(codes, (ranks - 0.5).take(codes), bins.take(codes))

    @cached_property
    def n_values(self) -> int:
        return int(self.codes.max()) + 1

    @cached_property
    def n_parameters(self) -> int:
        sizes, _, spreads = self._design
        return int((sizes >= 1).sum() - 1 + (spreads > 1e-6).sum())

    def fit(self, target: Matrix) -> tuple[Matrix, float]:
        """The least-squares fit to a centred target, of shape (components, rows), and its χ².

        Its shape is (levels and any slopes, components, bins).
        """
        bins, (sizes, offsets, spreads) = self.bins, self._design
        parts = [target, target * offsets] if spreads.max() > 1e-6 else [target]
        sums = np.array([[np.bincount(bins, each) for each in part] for part in parts])
        fit = sums / np.array([sizes, spreads])[: len(parts), None]
        return fit, float(np.vdot(fit, sums) * target.size / max(np.vdot(target, target), 1e-30))

    def effect(self, fit: Matrix) -> Matrix:
        """Shape (components, rows)."""
        levels, *slopes = fit.take(self.bins, 2)
        return levels + slopes[0] * self._design[1] if slopes else levels

    @cached_property
    def _design(self) -> tuple[Matrix, Matrix, Matrix]:
        """Each bin's rows, each rank less its bin's mean, and each bin's sum of their squares."""
        sizes = np.bincount(self.bins).clip(min=1e-9)
        offsets = self.ranks - (np.bincount(self.bins, self.ranks) / sizes)[self.bins]
        return sizes, offsets, np.bincount(self.bins, offsets**2).clip(min=1e-9)


@dataclass(frozen=True, eq=False)
class AdditiveFit:
    """target ≈ Σ over columns of an effect, by backfitting with James–Stein shrinkage."""

    columns: list[BinnedColumn]
    #: (components, rows), both centred.
    target: Matrix
    residual: Matrix
    #: (2, columns). The sum of squares that each explains, in units of the variance of one
    #: component of what is to be explained: alone, and beside the other columns.
    chi_squares: Matrix

    @classmethod
    def of(cls, columns: list[BinnedColumn], target: Matrix) -> Self:
        target = target - target.mean(1, keepdims=True)
        alone = np.array([each.fit(target)[1] for each in columns])
        expected = len(target) * np.array([each.n_parameters for each in columns])
        residual, beside = target.copy(), np.zeros(len(columns))
        effects: dict[int, Matrix] = {}
        for i in np.tile(np.argsort(expected - alone, kind="stable"), _N_SWEEPS).tolist():
            residual += effects.pop(i, 0)
            fit, beside[i] = columns[i].fit(residual)
            if beside[i] > expected[i] + _MIN_Z_SCORE * np.sqrt(2 * expected[i]):
                effects[i] = columns[i].effect((1 - expected[i] / beside[i]) * fit)
                residual -= effects[i]
        return cls(columns, target, residual, np.array([alone, beside]))

    @cached_property
    def importance(self) -> Matrix:
        """Of the variance that the others leave, the share that each explains beyond chance."""
        by_chance = len(self.target) * np.array([each.n_parameters for each in self.columns])
        return (self.chi_squares[1] - by_chance) / self.target.size

    @property
    def by_importance(self) -> Codes:
        return np.argsort(-self.importance, kind="stable")


def out_of_fold_gain(
    cells: Codes, folds: Codes, residual: Matrix, from_neighbours: bool = False
) -> tuple[float, float]:
    """How well each row's residual is predicted by the mean of its cell's rows in other folds.

    Returns the share of the residuals' variance that this removes, and its z-score. With
    `from_neighbours`, the mean is that of the two cells beside the row's own.
    """
    if len(cells) == 0:
        return 0.0, 0.0
    n_folds, n_cells = int(folds.max()) + 1, int(cells.max()) + 1

    def by_fold(amounts: Matrix | None) -> Array:
        sums = np.bincount(folds * n_cells + cells, amounts, n_folds * n_cells)
        return sums.reshape(n_folds, n_cells)

    def in_other_folds(sums: Matrix) -> Matrix:
        others = sums.sum(0) - sums
        return np.roll(others, 1, 1) + np.roll(others, -1, 1) if from_neighbours else others

    counts = by_fold(None)
    divisors = in_other_folds(counts) + _PRIOR_ROWS
    agreement = variance = size = 0.0
    for sums in map(by_fold, residual - residual.mean(1, keepdims=True)):
        means = in_other_folds(sums) / divisors
        agreement += np.vdot(sums, means)
        variance += 2 * np.vdot(sums**2, in_other_folds(sums**2) / divisors**2)
        size += np.vdot(counts, means**2)
    if agreement <= 1e-9:
        return 0.0, 0.0
    return agreement**2 / size / np.vdot(residual, residual), agreement / np.sqrt(variance)
