"""Forecasts of short series, by forward validation of many readings of them.

A series has one value for each period of the training rows. It is taken as a sum of these parts:

    one-off    independent from period to period
    transient  fades within a few periods
    drift      a random walk, whose latest value carries on
    jump       one step, which stays
    trend      a straight line, which flattens beyond the last period
    season     repeats every year, smoothly or with sharp peaks

A reading gives each part a variance, which may be zero. Its weight is its prior times the density
with which it forecasts each period from those before: its likelihood as a Gaussian process.
"""

from dataclasses import dataclass
from itertools import product
from typing import Self

import numpy as np
import torch
from scipy.special import softmax

from nnboost._boosting.offsets.linear_fit import Matrix
from nnboost._data.time_column import YEAR
from nnboost._encoding.blocks.calendar import LEAST_TURNS
from nnboost._model.offsets import harmonics

ONE_OFF, TRANSIENT, DRIFT, JUMP, TREND, SMOOTH, SHARP, CONSTANT = range(8)
#: Each row gives the variances of the parts, as shares of that of the series.
_READINGS = np.array(
    [
        (*parts, *season, 100)
        for season in ((0, 0), (0.1, 0), (1, 0), (0, 0.1), (0, 0.6))
        for parts in (
            *product((0.004, 0.04, 0.25, 0.8), (0, 0.1, 0.6), (0, 0.07, 0.7, 6), [0], (0, 6)),
            # A jump must be most of what happens, or the end of any peak would pass for one.
            *product((0.004, 0.04), [0], (0, 0.05), [8] * (season[1] == 0), [0]),
        )
    ]
)
#: The log odds that each part is there. Real series mostly come back: over 50 windows of five
#: tables, odds like these took 5% off the error of even ones, and added 2% on generated series.
_LOG_ODDS = np.array([0, 0, -4, -4, -3, 1.5, 1.5, 0])
#: In spans of the training rows, how long a transient and a trend take to fade by a factor of e.
_TRANSIENT_LIFE, _TREND_LIFE = 0.03, 0.3
#: The sizes of the harmonics of a smooth season and of a sharp one.
_SPECTRA = np.tile(np.arange(1.0, 25) ** np.array([[-2], [-1]]), 2)
#: Between these shares of the periods, what passes goes from the networks to the path.
_RECENT = (0.75, 0.9)
_LEAST_WEIGHT = 2e-4


@dataclass(frozen=True, eq=False)
class Forecast:
    """The readings' weighted mean, at the periods' dates and then at some later ones.

    One-off and transient parts are left to the networks, which may find that they come every year.
    Recent ones are not, as the networks would carry them on.
    """

    path: Matrix  # (dates, series), without the season
    trend: Matrix  # (later dates, series): what the trend adds after the last period
    season: Matrix  # (2 × harmonics, series)
    variance: Matrix  # (later dates,), of the error of the lasting parts

    @classmethod
    def of(cls, dates: Matrix, series: Matrix, errors: Matrix, n_independent: int = 1) -> Self:
        """Each column of `series` was measured at the first dates, with the covariance `errors`.

        The columns share their readings, and count as `n_independent` ones in weighting them.
        """
        n, series = len(series), series - series.mean(0)
        parts = _covariances(dates, series)
        can_repeat = dates[n - 1] - dates[0] > LEAST_TURNS * YEAR
        readings = _READINGS[can_repeat | ~_READINGS[:, [SMOOTH, SHARP]].any(1)]
        # Only what exceeds the errors is signal, as far as so few periods can measure that. With
        # rare labels, this took 5% off the error of the forecast level.
        error = errors.diagonal().mean() - errors.mean()
        variances = readings * max(series.var(0).mean() - error, error / np.sqrt(n))
        known = np.tensordot(variances, parts[:, :n, :n], 1) + errors
        evidence = n_independent * _log_likelihoods(known, series)
        # The odds are a bet for the mean. Its error must also allow for the readings bet against.
        weights, even = softmax([evidence + (readings > 0) @ _LOG_ODDS, evidence], axis=1)
        is_kept = np.maximum(weights, even) > _LEAST_WEIGHT
        weights, even = (each[is_kept] / each[is_kept].sum() for each in (weights, even))
        variances, inverses = variances[is_kept], np.linalg.inv(known[is_kept])

        pulls = np.tensordot(variances.T * weights, inverses, 1) @ series
        means = parts[:, :, :n] @ pulls
        means[:DRIFT, :n] *= np.interp(np.arange(n) / n, _RECENT, (0, 1))[:, None]
        waves = harmonics(dates[:n, None], YEAR, _SPECTRA.shape[1] // 2)
        season = (_SPECTRA[:, :, None] ** 2 * (waves.T @ pulls[[SMOOTH, SHARP]])).sum(0)

        lasting = variances[:, DRIFT:]
        across = np.tensordot(lasting, parts[DRIFT:, n:, :n], 1)
        gains = across @ inverses
        within = lasting @ parts[DRIFT:, n:, n:].diagonal(0, 1, 2) - (gains * across).sum(2)
        between = np.square((gains - np.tensordot(weights, gains, 1)) @ series).mean(2)
        path = means[:SMOOTH].sum(0) + means[CONSTANT]
        trend = means[TREND, n:] - means[TREND, n - 1]
        # The trend may also go on in full.
        lives = (dates[n:] - dates[n - 1]) / (dates[n - 1] - dates[0]) / _TREND_LIFE
        missed = np.square(trend).mean(1) * (lives / np.expm1(-lives) + 1) ** 2
        return cls(path, trend, season, (even @ (within + between)).clip(min=0) + missed)


def _covariances(dates: Matrix, series: Matrix) -> Matrix:
    """Shape (parts, dates, dates), for a variance of 1."""
    n = len(series)
    times = (dates - dates[0]) / (dates[n - 1] - dates[0])
    line = times.clip(max=1) - 0.5 - _TREND_LIFE * np.expm1((1 - times).clip(max=0) / _TREND_LIFE)
    # The jump is where the three periods after differ most from the three before.
    padded = np.pad(series, ((3, 3), (0, 0)), "edge")
    change = np.sum([padded[3 + k :][:n] - padded[3 - k :][:n] for k in (1, 2, 3)], 0)
    step = np.sign(np.arange(len(dates)) - np.square(change).sum(1).argmax()) / 2
    waves = harmonics(dates[:, None], YEAR, _SPECTRA.shape[1] // 2)
    return np.array(
        [
            np.eye(len(dates)),
            np.exp(-abs(times[:, None] - times) / _TRANSIENT_LIFE),
            np.minimum(times[:, None], times),
            np.outer(step, step) + np.diag(step == 0) / 4,
            np.outer(line, line),
            *(waves * spectrum**2 @ waves.T for spectrum in _SPECTRA),
            np.ones((len(dates), len(dates))),
        ]
    )


def _log_likelihoods(covariances: Matrix, series: Matrix) -> Matrix:
    """For each covariance, the mean over the series. numpy has no batched triangular solver."""
    factors = torch.linalg.cholesky(torch.from_numpy(covariances))
    # Any columns with the same products give the same sum, so no more than the periods are needed.
    columns = torch.from_numpy(np.linalg.qr(series.T).R.T)
    surprises = torch.linalg.solve_triangular(factors, columns, upper=False).square().sum((1, 2))
    return (-surprises / (2 * series.shape[1]) - factors.diagonal(0, 1, 2).log().sum(1)).numpy()
