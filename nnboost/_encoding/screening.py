"""Which pairs of columns have an effect beyond the sum of their own."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from nnboost._utils.arrays import dense_ranks

Matrix = NDArray[np.float64]
Codes = NDArray[np.int64]

#: Two columns of codes and one of numbers. The first of each is constant, and stands for none.
Term = tuple[int, int, int]

#: With this many categories, a column is an identifier: networks are slow to find its interactions.
IDENTIFIER_CATEGORIES = 32
_MOST_SCREENED, _MOST_TERMS, _MIN_Z_SCORE = 12, 40, 4.0
_PRIOR_ROWS, _N_SWEEPS = 10.0, 2


def best_terms(
    codes: Codes, numbers: Matrix, weighted: Matrix, weight: Matrix, sizes: Codes, n_categories: int
) -> dict[Term, float]:
    """The pairs of categories, and the slopes within categories, for which there is most evidence.

    `sizes` counts the categories of each column of codes but the first. Only categorical columns
    get slopes, and they come first.
    """
    codes = np.array([*map(dense_ranks, codes.T.copy())])
    numbers = numbers.T.astype(float, order="C")
    left = _residuals(weighted, weight, codes[1:], numbers)
    centred, evidence = numbers - numbers.mean(1, keepdims=True), {}
    order = (1 + np.argsort(-sizes, kind="stable")).tolist()
    for place, first in enumerate(order[:_MOST_SCREENED]):
        for second in order[place + 1 :] if sizes[first - 1] >= IDENTIFIER_CATEGORIES else ():
            pairs = codes[first] * (codes[second].max() + 1) + codes[second]
            evidence[first, second, 0] = agreement_z_score(pairs, left)
        for number in range(1, len(numbers)) if first <= n_categories else ():
            evidence[first, 0, number] = agreement_z_score(codes[first], left * centred[number])
    best = sorted(evidence, key=lambda term: -evidence[term])[:_MOST_TERMS]
    return {term: evidence[term] for term in best if evidence[term] > _MIN_Z_SCORE}


def _residuals(weighted: Matrix, weight: Matrix, codes: Codes, numbers: Matrix) -> Matrix:
    """The weighted target, less an effect for each category and a slope for each number.

    `codes` and `numbers` have a row for each column. Codes start at zero.
    """
    left, effects = weighted.T.copy(), [np.zeros((weighted.shape[1], c.max() + 1)) for c in codes]
    gram = (numbers * weight) @ numbers.T + _PRIOR_ROWS * np.eye(len(numbers))
    for _ in range(_N_SWEEPS):
        left -= np.linalg.solve(gram, numbers @ left.T).T @ numbers * weight
        for categories, effect in zip(codes, effects, strict=True):
            n_rows = np.bincount(categories, weight) + _PRIOR_ROWS
            for component, own in zip(left, effect, strict=True):
                change = (np.bincount(categories, component) - _PRIOR_ROWS * own) / n_rows
                own += change
                component -= change[categories] * weight
    return left


def agreement_z_score(cells: Codes, values: Matrix) -> float:
    """By how many standard errors the (components, rows) values of one cell's rows agree."""
    if cells.max() > 8 * len(cells):
        cells = pd.factorize(cells)[0]
    agreement = variance = 0.0
    for component in values:
        squares = component * component
        sums, energies = np.bincount(cells, component), np.bincount(cells, squares)
        agreement += sums @ sums - energies.sum()
        variance += 2 * (energies @ energies - squares @ squares)
    return agreement / np.sqrt(variance) if variance > 1e-9 else 0.0
