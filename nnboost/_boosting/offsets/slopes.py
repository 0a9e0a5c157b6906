"""The slopes with which numbers' effects go on beyond their training ranges."""

import numpy as np

from nnboost._boosting.offsets.baseline import Baseline
from nnboost._boosting.offsets.linear_fit import Matrix
from nnboost._encoding.block import Positions
from nnboost._encoding.blocks.calendar import YEAR
from nnboost._model.offsets import Offset, Season, Slopes, harmonics

#: The shares of the rows, nearest to the end, through which lines are fitted.
_WINDOWS, _FEWEST_ROWS = (1 / 16, 1 / 8, 1 / 4, 1 / 2, 1), 8
#: Slopes that differ by more than this many standard errors are different.
_DISTINCT = 2.0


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
    straight effect uses all the rows, and one that has levelled off only the last. It is drawn
    towards zero as far as chance could explain it.
    """
    is_known = np.isfinite(numbers)
    numbers, effects, weight = numbers[is_known], effects[is_known], weight[is_known]
    best, error = np.zeros((2, effects.shape[1]))
    low, high, is_open = -np.inf, np.inf, np.True_
    for share in _WINDOWS if len(numbers) else ():
        is_in = numbers >= np.quantile(numbers, 1 - share, method="lower")
        if is_in.sum() >= _FEWEST_ROWS and np.ptp(numbers[is_in]) > 0:
            slope, own_error = _line(numbers[is_in], effects[is_in], weight[is_in])
            is_open = is_open & (low <= slope) & (slope <= high)
            best, error = np.where(is_open, (slope, own_error), (best, error))
            low = np.maximum(low, slope - _DISTINCT * own_error)
            high = np.minimum(high, slope + _DISTINCT * own_error)
    return best * (
        1 - np.square(_DISTINCT * error / np.maximum(abs(best), _DISTINCT * error + 1e-300))
    )


def _line(numbers: Matrix, effects: Matrix, weight: Matrix) -> tuple[Matrix, Matrix]:
    """The weighted least-squares slope, and its sandwich standard error."""
    unit = np.ptp(numbers)
    x, y = ((each - np.average(each, 0, weight)) for each in (numbers / unit, effects))
    influence = weight * x / (weight @ x**2)
    slope = influence @ y
    return slope / unit, np.sqrt(influence**2 @ (y - np.outer(x, slope)) ** 2) / unit
