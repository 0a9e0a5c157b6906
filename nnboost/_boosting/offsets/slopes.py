"""The slopes with which numbers' effects go on beyond their training ranges."""

import numpy as np

from nnboost._boosting.offsets.baseline import Baseline
from nnboost._boosting.offsets.linear_fit import Matrix
from nnboost._data.time_column import YEAR
from nnboost._encoding.block import Positions
from nnboost._model.offsets import Offset, Season, Slopes, harmonics

#: Rows are averaged in this many bins, and lines are fitted through the last so many of those.
_N_BINS, _WINDOWS = 64, (8, 16, 32, 64)
#: Slopes that differ by more than this many standard errors are different.
_DISTINCT = 2.5
#: A jump counts if it removes this many times the noise's variance from the squared errors.
_LEAST_JUMP = 16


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
    """The least-squares slope and its standard error, apart from one jump if there is any."""
    n, unit = len(numbers), np.ptp(numbers)
    points = np.column_stack([(numbers - numbers.mean()) / unit, effects - effects.mean(0)])
    # Fit 0 has one intercept. Fit k has one before bin k, one in it, and one after it.
    sides = np.sign(np.arange(n) - np.r_[-1, 1 : n if n >= _WINDOWS[0] else 1][:, None])
    groups = 1.0 * (sides[:, None] == np.c_[-1:2])
    centred = points - groups.swapaxes(1, 2) @ (groups @ points / groups.sum(2)[..., None].clip(1))
    x, y = centred[..., :1], centred[..., 1:]
    spreads = np.square(x).sum(1).clip(min=1e-300)
    slopes = (x * y).sum(1) / spreads
    squares = np.square(y - x * slopes[:, None]).sum(1)
    noise = np.maximum(np.sqrt(squares / (n - 1 - groups.any(2).sum(1))[:, None]), least_noise)
    # A jump must fit far better than a curve does, or any bend would pass for one.
    powers, outputs = np.vander(points[:, 0], 3), np.arange(effects.shape[1])
    bent = np.square(y[0] - powers @ np.linalg.pinv(powers) @ y[0]).sum(0)
    best = squares.argmin(0), outputs
    has_jump = bent - squares[best] > np.maximum(_LEAST_JUMP * noise[best] ** 2, bent / 2)
    best = best[0] * has_jump, outputs
    return slopes[best] / unit, (noise / np.sqrt(spreads))[best] / unit
