"""The slopes with which numbers' effects go on beyond their training ranges."""

import numpy as np

from nnboost._boosting.offsets.baseline import Baseline
from nnboost._boosting.offsets.linear_fit import Matrix
from nnboost._encoding.block import Positions
from nnboost._encoding.blocks.calendar import YEAR
from nnboost._model.offsets import Offset, Season, Slopes, harmonics

#: Rows are averaged in this many bins, and lines are fitted through the last so many of those.
_N_BINS, _WINDOWS = 64, (8, 16, 32, 64)
#: Slopes that differ by more than this many standard errors are different.
_DISTINCT = 2.5


def fit_slopes(
    baseline: Baseline,
    columns: Positions,
    ranges: Matrix,
    levels: list[Offset],
    directions: tuple[int, ...],
) -> Slopes:
    """`ranges` is (columns, 2). No slope goes against a monotone constraint."""
    ends = []
    for column in columns.tolist():
        numbers, effects, weight = _points(baseline, column, levels)
        slopes = np.array(
            [-end_slope(-numbers, effects, weight), end_slope(numbers, effects, weight)]
        )
        ends.append(slopes * (slopes * directions[column] >= 0) if directions else slopes)
    return Slopes(columns, *ranges.T.copy(), *np.stack(ends, 1))


def _points(baseline: Baseline, column: int, levels: list[Offset]) -> tuple[Matrix, Matrix, Matrix]:
    """Values of a column, what the other columns leave of the label there, and weights."""
    if baseline.periods and column in baseline.time:
        dates, effects = baseline.periods.knots[: len(baseline.periods)], baseline.period_effects
        for season in (each.amplitudes for each in levels if isinstance(each, Season)):
            effects = effects - harmonics(dates[:, None], YEAR, len(season) // 2) @ season
        return dates, effects, np.ones(len(dates))
    numbers, fit = baseline.cells.numbers(np.array([column]))[:, 0], baseline.fit
    parts = baseline.sample.peers.gather(
        (numbers, baseline.effect(column) + fit.residuals, fit.weight)
    )
    numbers, effects, weight = map(np.concatenate, zip(*parts, strict=True))
    return numbers, effects, weight


def end_slope(numbers: Matrix, effects: Matrix, weight: Matrix) -> Matrix:
    """For each column of `effects` (rows, outputs), its slope along the largest numbers.

    It is that of the widest window that no narrower one contradicts (Lepski's method), so a
    straight effect uses all the bins, and one that has levelled off only the last. It is drawn
    towards zero as far as chance could explain it.
    """
    numbers, effects = _bin_means(numbers, effects, weight)
    best, error = np.zeros((2, effects.shape[1]))
    if len(numbers) < 3:
        return best
    # Real effects are bumpy, far beyond what the rows' noise explains. A bump is no new slope.
    share = ((numbers[1:-1] - numbers[:-2]) / (numbers[2:] - numbers[:-2]))[:, None]
    bumps = effects[1:-1] - (1 - share) * effects[:-2] - share * effects[2:]
    noise = np.sqrt(np.square(bumps).mean(0) / 1.5)
    low, high, is_open = best - np.inf, best + np.inf, np.full(len(best), True)
    for n_bins in _WINDOWS:
        slope, own_error = _line(numbers[-n_bins:], effects[-n_bins:], noise)
        is_open = is_open & (low <= slope) & (slope <= high)
        best, error = np.where(is_open, (slope, own_error), (best, error))
        low = np.maximum(low, slope - _DISTINCT * own_error)
        high = np.minimum(high, slope + _DISTINCT * own_error)
    by_chance = _DISTINCT * error
    return best * (1 - np.square(by_chance / np.maximum(abs(best), by_chance + 1e-300)))


def _bin_means(numbers: Matrix, effects: Matrix, weight: Matrix) -> tuple[Matrix, Matrix]:
    """The mean number and effects in about equally full bins, in rising order."""
    is_known = np.isfinite(numbers)
    ranks = np.sort(numbers[is_known]).searchsorted(numbers[is_known])
    bins = np.unique(ranks * _N_BINS // max(len(ranks), 1), return_inverse=True)[1]
    values, weight = np.column_stack([numbers, effects])[is_known].T, weight[is_known]
    means = np.array(
        [np.bincount(bins, weight * each) / np.bincount(bins, weight) for each in values]
    )
    return means[0], means[1:].T


def _line(numbers: Matrix, effects: Matrix, least_noise: Matrix) -> tuple[Matrix, Matrix]:
    """The least-squares slope and its standard error."""
    unit = np.ptp(numbers)
    x, y = (each - each.mean(0) for each in (numbers / unit, effects))
    slope = x @ y / (x @ x)
    noise = np.sqrt(np.square(y - np.outer(x, slope)).sum(0) / (len(x) - 2))
    return slope / unit, np.maximum(noise, least_noise) / np.sqrt(x @ x) / unit
