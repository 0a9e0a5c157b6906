"""The rule that keeps single training rows out of a model. docs/model-files.md states it."""

import numpy as np
from numpy.typing import NDArray

#: A model stores a category, word or number only if this many training rows share it.
MIN_ROWS = 5


def without_rare_values(ordered: NDArray[np.floating]) -> NDArray[np.float64]:
    """Sorted numbers, of shape (columns, rows), with about the same quantiles but no rare value.

    The extremes, the median, NaN, infinity and the values that `MIN_ROWS` rows share stay. The
    others are pooled with their neighbours in groups of `MIN_ROWS` or more (microaggregation), and
    spread evenly about their group's mean. Those too few for a group are interpolated.
    """
    result = np.array(ordered, np.float64, order="C")
    values, is_rare = result.ravel(), ~_is_kept(result).ravel()
    rare = np.flatnonzero(is_rare)
    if len(rare) == 0:
        return result
    # A run of rare values is cut into groups, of which the last takes the remainder. The kept
    # values before and after it are groups of one.
    starts, ends = 1 + np.flatnonzero(is_rare[1:] != is_rare[:-1]).reshape(-1, 2).T
    counts = (ends - starts) // MIN_ROWS + 2
    before, after = counts.cumsum() - counts, counts.cumsum() - 1
    firsts = (starts - MIN_ROWS * (before + 1)).repeat(counts) + MIN_ROWS * np.arange(counts.sum())
    firsts[before], firsts[after] = starts - 1, ends
    sizes, kept = np.diff(firsts, append=0), np.concatenate([before, after])
    sizes[kept] = 1
    scale = 4 * MIN_ROWS  # so that no sum or slope overflows
    with np.errstate(all="ignore"):  # What lies between two runs is not used.
        means = np.add.reduceat(values / scale, firsts) / sizes
        means[kept], centres = values[firsts[kept]] / scale, firsts + (sizes - 1) / 2
        onward = np.append(np.diff(means) / np.diff(centres), 0)
    # Of the slopes to the groups on either side, the gentler one keeps the values in order.
    slopes = np.minimum(onward, np.roll(onward, 1))
    # A run with no group continues the line from the value before it.
    slopes[before], sizes[before], sizes[after] = onward[before], (ends - starts) * (counts == 2), 0
    offsets = slopes.repeat(sizes) * (rare - centres.repeat(sizes))
    values[rare] = (means.repeat(sizes) + offsets) * scale
    return result


def _is_kept(ordered: NDArray[np.float64]) -> NDArray[np.bool_]:
    bounds = np.array([-np.inf, np.finfo(float).max, np.inf])
    n_up_to = np.array([each.searchsorted(bounds, "right") for each in ordered], int).reshape(-1, 3)
    places = ((n_up_to - (0, 1, 1)) // (1, 1, 2)).clip(0, ordered.shape[1] - 1)
    low, high, median = np.take_along_axis(ordered, places, axis=1).T[:, :, None]
    is_kept = (ordered == median) | ~((low < ordered) & (ordered < high))
    starts_a_tie = ordered[:, MIN_ROWS - 1 :] == ordered[:, : 1 - MIN_ROWS]
    for shift in range(MIN_ROWS):
        is_kept[:, shift : shift + starts_a_tie.shape[1]] |= starts_a_tie
    return is_kept
