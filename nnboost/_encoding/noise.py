"""Columns in which nothing is found. Many of them would drown the few that matter."""

import numpy as np
from numpy.typing import NDArray
from scipy.special import chdtrc

from nnboost._encoding.additive import AdditiveFit, Matrix

#: With 200 columns of noise beside four, weakening took the error from 0.87 to 0.56.
#: Fewer columns of noise do little harm, and are hard to tell from weak ones.
_FEWEST = 16
#: Columns count as relevant as long as no more than this share of those is expected to be noise.
_FALSE_DISCOVERY_RATE = 0.3
#: All the noise together gets the variance of one column for every so many rows.
_ROWS_PER_COLUMN = 2000


def column_factors(fit: AdditiveFit, n_rows: int) -> Matrix:
    """A factor for each column's inputs: 1, or less for one of many that look like noise.

    A column is relevant if it tells of the target's mean, of its variance, or of either in a
    product with another column. The others are weakened rather than dropped, so that enough rows
    can still teach what these tests miss.
    """
    factors, n_components = np.ones(len(fit.columns)), len(fit.target)
    freedom = n_components * np.array([each.n_parameters for each in fit.columns])
    varies = freedom > 0
    p_values = chdtrc(freedom[varies], fit.chi_squares[:, varies]).min(0)
    if _looks_like_noise(2 * p_values).sum() < _FEWEST:
        return factors
    ranks = np.array([each.ranks for each in fit.columns], np.float32)[varies]
    p_values = 4 * np.min([p_values, *_p_values_of_ranks(ranks, fit)], axis=0)
    is_noise = _looks_like_noise(p_values)
    if (n_noise := is_noise.sum()) >= _FEWEST:
        share = min(n_rows / _ROWS_PER_COLUMN / n_noise, 1)
        factors[np.flatnonzero(varies)[is_noise]] = np.sqrt(share)
    return factors


def _p_values_of_ranks(ranks: NDArray[np.float32], fit: AdditiveFit) -> list[Matrix]:
    """Each column's p-values for a trend, for a changing variance, and for its best product."""
    n_columns, n_rows = ranks.shape
    shapes = _standardised(np.vstack([ranks, abs(ranks)]))
    linear, residual = shapes[:n_columns], _standardised(fit.residual)

    def squared_z_scores(rows: NDArray[np.float32], targets: NDArray[np.float32]) -> Matrix:
        return np.square(rows @ targets.T, dtype=float) / n_rows

    trend = squared_z_scores(linear, _standardised(fit.target)).max(1)
    spread = squared_z_scores(shapes, _standardised(abs(residual))).reshape(2, n_columns, -1)
    pairs = np.zeros((len(shapes), n_columns))
    for each in residual:
        # Where the residuals' size follows a column, all of its products vary more by chance.
        variances = (np.square(shapes) @ np.square(each) / n_rows).clip(min=1)
        scores = squared_z_scores(shapes, linear * each)
        pairs = np.maximum(pairs, scores / np.outer(variances, variances[:n_columns]))
    pairs = np.maximum(pairs[:n_columns], pairs[n_columns:])
    np.fill_diagonal(pairs, 0)
    best = (trend, spread.max((0, 2)), np.maximum(pairs, pairs.T).max(1))
    n_tests = len(residual) * np.array([1, 2, 3 * n_columns])
    return [n * chdtrc(1, each) for n, each in zip(n_tests, best, strict=True)]


def _looks_like_noise(p_values: Matrix) -> NDArray[np.bool_]:
    """The columns that the procedure of Benjamini and Hochberg (1995) does not discover."""
    ordered = np.sort(p_values)
    bounds = _FALSE_DISCOVERY_RATE * np.arange(1, len(ordered) + 1) / len(ordered)
    return p_values > ordered[ordered <= bounds].max(initial=0)


def _standardised(rows: NDArray[np.floating]) -> NDArray[np.float32]:
    centred = (rows - rows.mean(1, keepdims=True)).astype(np.float32, copy=False)
    return centred / (centred.std(1, keepdims=True) + np.float32(1e-6))
