"""Which ratios, differences and products of two numbers explain what a smooth model leaves."""

from itertools import combinations
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from nnboost._encoding.additive import AdditiveFit, Codes, Matrix, out_of_fold_gain
from nnboost._encoding.target import EncodingTarget
from nnboost._utils.arrays import Array
from nnboost._utils.streams import random_stream

#: Crosses took polish_companies_bankruptcy from 0.86 to 0.29 of LightGBM's error. On fewer rows
#: than these a search finds mostly noise.
_FEWEST_ROWS, _FEWEST_VALUES = 1500, 16
#: Pairs are made of the most important numbers, and of numbers whose ranks correlate this much.
_N_IMPORTANT, _CORRELATED = 9, 0.7
#: All crosses are ranked on so many rows, and the best of them tested on all.
_RANKED_ROWS, _MOST_PAIRS, _N_BINS, _N_TESTED, _N_TESTED_BINS = 4096, 128, 16, 12, 24
#: A cross must remove this share of the residual variance, by so many standard errors.
_MIN_GAIN, _MIN_Z_SCORE, _MOST_CROSSES = 0.003, 4.5, 6
#: Without a member's holdout, fewer rows must show it.
_MIN_MEMBER_Z_SCORE = 3.5
_N_UNITS, _N_UNIT_INPUTS, _PENALTY = 128, 12, 3.0

OPERATIONS = ("ratio", "difference", "product")


class Cross(NamedTuple):
    operation: str
    first: int
    second: int


@np.errstate(all="ignore")
def crossed(operation: str, first: Array, second: Array) -> Array:
    if operation == "ratio":
        return first / second
    return first - second if operation == "difference" else first * second


def find_crosses(
    fit: AdditiveFit, numbers: Matrix, target: EncodingTarget, candidates: Codes, dates: Codes
) -> list[Cross]:
    """The crosses of `numbers`, of shape (columns, rows), that predict residuals out of fold.

    Each must do so without any one member's holdout, so that no holdout is flattered by the choice.
    The rows must be in a random order, which breaks ties. Two `dates` have only a difference.
    """
    varied, times = (
        [i for i in each if fit.columns[i].n_values >= _FEWEST_VALUES]
        for each in (candidates, dates)
    )
    if max(len(varied), len(times)) < 2 or numbers.shape[1] < _FEWEST_ROWS:
        return []
    crosses = [Cross(each, *pair) for pair in _pairs(fit, varied) for each in OPERATIONS]
    crosses += [Cross("difference", *pair) for pair in _pairs(fit, times)]
    units = _random_units(fit)
    residual = _ridge_residual(units, fit.residual)
    bins = {each: _bins(each, numbers) for each in _promising(crosses, numbers, residual)}
    found = _forward_selection(bins, target.folds, residual)
    for rows in ~target.is_held:
        if found:
            own, folds = _ridge_residual(units[:, rows], fit.residual[:, rows]), target.folds[rows]
            z_scores = {each: out_of_fold_gain(bins[each][rows], folds, own)[1] for each in found}
            found = [each for each in found if z_scores[each] > _MIN_MEMBER_Z_SCORE]
    return found[:_MOST_CROSSES]


def _forward_selection(bins: dict[Cross, Codes], folds: Codes, residual: Matrix) -> list[Cross]:
    """Take the best cross, remove its effect, and test the others again."""

    def gain(cross: Cross) -> float:
        share, z_score = out_of_fold_gain(bins[cross], folds, residual)
        return share if share > _MIN_GAIN and z_score > _MIN_Z_SCORE else 0.0

    found, left = [], list(bins)
    while gains := {cross: share for cross in left if (share := gain(cross))}:
        best, *left = sorted(gains, key=lambda cross: -gains[cross])
        found.append(best)
        sizes = np.bincount(own := bins[best]).clip(min=1)
        residual = residual - [(np.bincount(own, each) / sizes)[own] for each in residual]
    return found


def _random_units(fit: AdditiveFit) -> NDArray[np.float32]:
    """ReLUs of a few important columns each. Networks need no help with what these can fit."""
    ranks = [fit.columns[i].ranks for i in fit.by_importance[:_N_UNIT_INPUTS]]
    inputs = np.vstack([ranks, fit.target - fit.residual], dtype=np.float32)
    inputs /= inputs.std(1, keepdims=True) + 1e-6
    rng, shape = random_stream(0, "smooth model"), (_N_UNITS, len(inputs))
    weights = rng.standard_normal(shape, np.float32) * (rng.random(shape) < 3 / len(inputs))
    units = (weights @ inputs + rng.standard_normal((_N_UNITS, 1), np.float32)).clip(min=0)
    return units - units.mean(1, keepdims=True)


def _ridge_residual(units: NDArray[np.float32], target: Matrix) -> Matrix:
    gram = units @ units.T + _PENALTY * np.eye(len(units))
    coefficients = np.linalg.solve(gram, units @ target.T.astype(np.float32))
    return target - coefficients.T.astype(np.float32) @ units


def _pairs(fit: AdditiveFit, candidates: list[int]) -> list[tuple[int, int]]:
    """Networks are slowest to see the small difference between two columns that are alike."""
    if len(candidates) < 2:
        return []
    ordered = fit.by_importance[np.isin(fit.by_importance, candidates)][:_MOST_PAIRS].tolist()
    ranks = np.array([fit.columns[i].ranks for i in ordered], np.float32)
    likeness = abs(np.triu(np.corrcoef(ranks, dtype=np.float32), 1))
    likest = np.argsort(-likeness, axis=None, kind="stable")[: len(ordered)]
    places = zip(*np.unravel_index(likest, likeness.shape), strict=True)
    alike = [(ordered[i], ordered[j]) for i, j in places if likeness[i, j] > _CORRELATED]
    return list(dict.fromkeys([*combinations(ordered[:_N_IMPORTANT], 2), *alike]))[:_MOST_PAIRS]


def _promising(crosses: list[Cross], numbers: Matrix, residual: Matrix) -> list[Cross]:
    """Those in whose equally filled bins the residuals' sums are largest."""
    n_rows = min(numbers.shape[1], _RANKED_ROWS) // _N_BINS * _N_BINS
    some, scores = numbers[:, :n_rows], []
    for operation, first, second in crosses:
        # One NaN would make numpy take its slow sort.
        order = np.fmin(crossed(operation, some[first], some[second]), np.inf).argsort()
        sums = residual.take(order, 1).reshape(-1, n_rows // _N_BINS).sum(1)
        scores.append(-sums @ sums)
    return [crosses[i] for i in np.argsort(scores, kind="stable")[:_N_TESTED]]


def _bins(cross: Cross, numbers: Matrix) -> Codes:
    values = crossed(cross.operation, numbers[cross.first], numbers[cross.second])
    quantiles = np.sort(values)[len(values) * np.arange(1, _N_TESTED_BINS) // _N_TESTED_BINS]
    return np.asarray(np.unique(quantiles).searchsorted(values))
