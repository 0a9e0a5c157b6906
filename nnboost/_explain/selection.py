"""Chooses, among candidate walks, the few whose mean is closest to the mean of them all.

`credits` has the shape (parts, candidates, pilot rows, columns), and the estimate is the sum over
the parts of each one's mean over its chosen candidates.
"""

import numpy as np

from nnboost._explain.shapley import Floats, Integers

_N_PASSES = 3


def chosen_walks(credits: Floats, count: int) -> list[Integers]:
    """Each part's candidates: `count` on average, and more where they vary more (Neyman, 1934)."""
    n_parts, n_candidates = credits.shape[:2]
    deviations = credits.reshape(n_parts, n_candidates, -1)
    deviations = deviations - deviations.mean(axis=1, keepdims=True)
    squares = np.square(deviations).sum(axis=2)
    # A part's variance falls by 1 / (n (n + 1)) of one walk's as it goes from n walks to n + 1.
    n = np.arange(1, n_candidates)
    gains = squares.mean(axis=1, keepdims=True) / (n * (n + 1))
    best = np.argsort(-gains, axis=None, kind="stable")[: (count - 1) * n_parts]
    chosen = [np.arange(1 + more) for more in np.bincount(best // len(n), minlength=n_parts)]

    error = sum(own[picks].mean(axis=0) for own, picks in zip(deviations, chosen, strict=True))
    for _ in range(_N_PASSES):  # each pick in turn gives way to the one that leaves the least error
        for own, own_squares, picks in zip(deviations, squares, chosen, strict=True):
            for i in range(len(picks)):
                error -= own[picks[i]] / len(picks)
                rises = 2 * own @ error + own_squares / len(picks)
                rises[np.delete(picks, i)] = np.inf
                picks[i] = rises.argmin()
                error += own[picks[i]] / len(picks)
    return chosen


def held_out_errors(credits: Floats, count: int) -> Floats:
    """(pilot rows, columns): the size of the error, with walks that other rows have chosen.

    It includes that of the mean of all candidates, which the difference of their halves tells.
    """
    halves = credits.sum(axis=0).reshape(2, -1, *credits.shape[2:]).mean(axis=1)
    errors = -halves.mean(axis=0)
    for fold in range(2):
        chosen = chosen_walks(credits[:, :, 1 - fold :: 2], count)
        for own, picks in zip(credits, chosen, strict=True):
            errors[fold::2] += own[picks, fold::2].mean(axis=0)
    return np.hypot(errors, (halves[0] - halves[1]) / 2)
