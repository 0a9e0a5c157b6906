"""The level of all the rows along the time column, its season, and the levels of categories."""

from collections.abc import Iterator

import numpy as np

from nnboost._boosting.offsets.baseline import Baseline
from nnboost._boosting.offsets.forecast import Forecast
from nnboost._boosting.offsets.linear_fit import Matrix
from nnboost._boosting.offsets.periods import Periods
from nnboost._encoding.blocks.codes import Codes
from nnboost._encoding.encoder import Encoder
from nnboost._model.offsets import Level, Offset, Season
from nnboost._utils.streams import random_stream

#: Categories have fewer periods, and need so many rows to have a level.
_N_CATEGORY_PERIODS, _FEWEST_ROWS = 16, 32
#: So many columns are tried, of those whose categories times outputs are at most so many.
_MOST_COLUMNS, _MOST_SERIES = 4, 2048
#: Their levels are kept if they move the forecast by this share of the noise.
_LEAST_MOVE = 0.05


def fit_levels(baseline: Baseline, encoder: Encoder, has_slope: bool) -> list[Offset]:
    """If the time column `has_slope`, that takes the place of the trend after the last period."""
    if not (periods := baseline.periods):
        return []
    n, fit = len(periods), baseline.fit
    forecast = Forecast.of(
        periods.knots, baseline.period_effects / fit.noise, fit.covariance[:n, :n]
    )
    forecast = baseline.sample.peers.first(forecast)
    path, season = forecast.path * fit.noise, Season(baseline.time, forecast.season * fit.noise)
    path[n:] -= has_slope * forecast.trend * fit.noise
    by_category = list(_category_levels(baseline, encoder))
    if baseline.sample.objective.needs_calibration:
        known = [Level(baseline.time, periods.knots, path), season, *(e for e, _ in by_category)]
        variance = forecast.variance + sum(variance for _, variance in by_category)
        path[n:] += _widening(baseline, known, np.sqrt(variance))
    seasons = [season] if season.amplitudes.any() else []
    return [Level(baseline.time, periods.knots, path), *seasons, *(e for e, _ in by_category)]


def _category_levels(baseline: Baseline, encoder: Encoder) -> Iterator[tuple[Level, Matrix]]:
    """For each column whose categories drift apart, their levels and the forecast's variance."""
    fit, peers, dates = baseline.fit, baseline.sample.peers, baseline.cells.numbers(baseline.time)
    if not (periods := Periods.of(np.concatenate(peers.gather(dates[:, 0])), _N_CATEGORY_PERIODS)):
        return
    residuals, weights = fit.residuals, periods.indicators(dates) * fit.weight[:, None]
    for categories in _candidates(encoder, int(baseline.time[0]), len(fit.noise)):
        codes, size = categories.read(baseline.cells)[:, 0] + 1, categories.n_categories[0] + 1
        is_kept = peers.total(np.bincount(codes, minlength=size)) >= _FEWEST_ROWS
        if is_kept.sum() < 2:
            continue
        amounts = np.column_stack([np.ones(len(codes)), residuals / fit.noise])
        own = [[np.bincount(codes, w * each, size) for each in amounts.T] for w in weights.T]
        sums = peers.total(np.array(own))[:, :, is_kept]  # (periods, 1 + outputs, categories)
        # A mean of fewer rows than usual is drawn towards zero, so none is noisier than usual.
        usual = sums[:, 0].mean()
        series = (sums[:, 1:] / sums[:, :1].clip(min=usual)).reshape(len(periods), -1)
        errors = np.eye(len(periods)) / usual
        forecast = peers.first(Forecast.of(periods.knots, series, errors, int(is_kept.sum())))
        if np.sqrt(np.mean(forecast.path[-1] ** 2)) > _LEAST_MOVE:
            paths = np.zeros((size, len(periods.knots), len(fit.noise)))
            paths[is_kept] = forecast.path.reshape(*paths.shape[1:], -1).transpose(2, 0, 1)
            level = Level(
                baseline.time, periods.knots, np.concatenate(paths * fit.noise), categories
            )
            residuals = residuals - level(baseline.cells)
            yield level, forecast.variance


def _candidates(encoder: Encoder, time: int, n_outputs: int) -> list[Codes]:
    """Columns that may interact with the time column, those of the most categories first."""
    sets = encoder.interactions
    found = [
        block.take(np.array([place]))
        for block in encoder.blocks
        if isinstance(block, Codes)
        for place, column in enumerate(block.columns)
        if block.n_categories[place] * n_outputs <= _MOST_SERIES
        and (not sets or any({time, column} <= set(each) for each in sets))
    ]
    return sorted(found, key=lambda each: -each.n_categories[0])[:_MOST_COLUMNS]


def _widening(baseline: Baseline, offsets: list[Offset], deviations: Matrix) -> Matrix:
    """Shape (horizons, outputs): how far the best constant moves if the level has these errors.

    It moves quantiles apart and raises a normal deviation, so intervals grow with the horizon.
    """
    sample, fit, n = baseline.sample, baseline.fit, len(baseline.period_effects)
    scores = baseline.design[:, n:] @ fit.coefficients[n:] + baseline.period_effects.mean(0)
    scores += sum(each(baseline.cells) for each in offsets)
    errors = random_stream(0, "level errors", sample.peers.rank).normal(size=(len(scores), 1))
    errors = (errors - errors.sum() / max(len(errors), 1)) * fit.noise
    shifts = np.array([sample.best_intercept(scores + each * errors) for each in (0, *deviations)])
    return shifts[1:] - shifts[0]
