"""Chooses, among candidate walks, the few whose mean is closest to the mean of them all.

Each part's `credits` have the shape (candidates, pilot rows, columns), and the estimate is the sum
over the parts of each one's mean over its chosen candidates.
"""

from collections.abc import Sequence

import numpy as np

from nnboost._explain.shapley import Floats, Integers

_N_PASSES = 3


def allocation(credits: Sequence[Floats], total: int, most: int) -> Integers:
    """Share out walks, from 1 to `most` to a part, more where they vary more (Neyman, 1934)."""
    variances = np.array([own.var(axis=0, ddof=1).mean() for own in credits])
    # A part's variance falls by 1 / (n (n + 1)) of one walk's as it goes from n walks to n + 1.
    n = np.arange(1, most)
    gains = variances[:, None] / (n * (n + 1))
    best = np.argsort(-gains, axis=None, kind="stable")[: total - len(credits)]
    return 1 + np.bincount(best // len(n), minlength=len(credits))


def chosen_walks(credits: Sequence[Floats], counts: Integers) -> list[Integers]:
    """So many of each part's walks. A part with no candidates to spare takes its first ones."""
    chosen = [np.arange(count) for count in counts]
    choices = [
        ((own - own.mean(axis=0)).reshape(len(own), -1), picks)
        for own, picks in zip(credits, chosen, strict=True)
        if len(picks) < len(own)
    ]
    error = sum(own[picks].mean(axis=0) for own, picks in choices)
    for own, picks in choices * _N_PASSES:
        squares = np.square(own).sum(axis=1)
        for i in range(len(picks)):  # each pick gives way to the one that leaves the least error
            error -= own[picks[i]] / len(picks)
            rises = 2 * own @ error + squares / len(picks)
            rises[np.delete(picks, i)] = np.inf
            picks[i] = rises.argmin()
            error += own[picks[i]] / len(picks)
    return chosen


def held_out_errors(credits: Sequence[Floats], counts: Integers) -> Floats:
    """(pilot rows, columns): the standard error, with walks that other rows have chosen.

    It includes that of the mean of all candidates, which the difference of their halves tells.
    """
    errors = -np.sum([own.mean(axis=0) for own in credits], axis=0)
    for fold in range(2):
        chosen = chosen_walks([own[:, 1 - fold :: 2] for own in credits], counts)
        for own, picks in zip(credits, chosen, strict=True):
            errors[fold::2] += own[picks, fold::2].mean(axis=0)
    halves = np.array([np.mean(np.split(own, 2), axis=1) for own in credits])
    misses = np.square(halves[:, 0] - halves[:, 1]).sum(axis=0) / 4
    return np.asarray(np.sqrt(np.square(errors) + misses))
