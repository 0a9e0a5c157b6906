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
    values, is_kept = result.ravel(), _is_kept(result).ravel()
    rare = np.flatnonzero(~is_kept)
    if len(rare) == 0:
        return result
    # Each run of rare values lies between two kept ones. Its last group takes the remainder.
    firsts = np.flatnonzero(np.diff(rare, prepend=-2) > 1)
    lengths = np.diff(firsts, append=len(rare))
    place, length = np.arange(len(rare)) - firsts.repeat(lengths), lengths.repeat(lengths)
    is_first, is_grouped = is_kept.copy(), is_kept.copy()
    is_first[rare] = (place % MIN_ROWS == 0) & (length - place >= MIN_ROWS)
    is_grouped[rare] = length >= MIN_ROWS
    members = np.flatnonzero(is_grouped)
    group = is_first[members].cumsum() - 1
    sizes = np.bincount(group)
    scale = 4 * MIN_ROWS  # so that no sum or slope overflows
    means = np.bincount(group, values[members] / scale) / sizes
    centres = np.bincount(group, members) / sizes
    values[rare] = np.interp(rare, centres, means) * scale
    # Of the slopes to the groups on either side, the gentler one keeps the values in order.
    with np.errstate(invalid="ignore"):
        slopes = np.diff(means) / np.diff(centres)
    slopes = np.minimum(slopes[:-1], slopes[1:])
    pooled, group = members[sizes[group] > 1], group[sizes[group] > 1]
    values[pooled] = (means[group] + slopes[group - 1] * (pooled - centres[group])) * scale
    return result


def _is_kept(ordered: NDArray[np.float64]) -> NDArray[np.bool_]:
    finite = np.where(np.isfinite(ordered), ordered, np.nan)
    low, high = (each.reduce(finite, axis=1, keepdims=True) for each in (np.fmin, np.fmax))
    middle = (np.count_nonzero(~np.isnan(ordered), axis=1, keepdims=True) - 1).clip(min=0) // 2
    is_median = ordered == np.take_along_axis(ordered, middle, axis=1)
    is_kept = is_median | ~((low < ordered) & (ordered < high))
    starts_a_tie = ordered[:, MIN_ROWS - 1 :] == ordered[:, : 1 - MIN_ROWS]
    for shift in range(MIN_ROWS):
        is_kept[:, shift : shift + starts_a_tie.shape[1]] |= starts_a_tie
    return is_kept
