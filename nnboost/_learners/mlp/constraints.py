"""Bounds on the weights under which a network honours its constraints, whatever it learns."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from nnboost._model.network import Network

#: The fewest hidden units, in each layer, for a group of columns that may interact.
UNITS_PER_GROUP = 6


def weight_bounds(
    like: Network,
    origins: NDArray[np.int64],
    directions: NDArray[np.int64],
    groups: Sequence[Sequence[int]],
) -> tuple[Network, Network]:
    """The least and greatest weights, given each input's column and direction (1, −1 or 0)."""
    high = like.map(lambda array: np.full(array.shape, np.inf))
    low = high.map(np.negative)
    if directions.any():
        _bound_signs(low, high, directions)
    if groups:
        _separate(low, high, origins, groups)
    return low, high


def _bound_signs(low: Network, high: Network, directions: NDArray[np.int64]) -> None:
    """Make a ReLU network monotone.

    Hidden units take turns to rise with the constrained inputs, to fall with them, and to ignore
    them. Rising units give the convex shapes and falling ones, subtracted, the concave.
    """
    _, *hidden, n_outputs = low.widths
    signs = [directions, *(np.resize([1, -1, 0], width) for width in hidden), np.ones(n_outputs)]
    low.scale[:, directions != 0] = 0
    for layer, (lowest, highest) in enumerate(zip(low.weights, high.weights, strict=True)):
        source, unit = signs[layer][:, None], signs[layer + 1]
        lowest[:, (source != 0) & (source * unit >= 0)] = 0
        highest[:, (source != 0) & (source * unit <= 0)] = 0


def _separate(
    low: Network, high: Network, origins: NDArray[np.int64], groups: Sequence[Sequence[int]]
) -> None:
    """Give each group its own units in every layer, so that the output is a sum over groups."""
    reads = np.array([np.isin(origins, group) for group in groups]).T
    for lowest, highest in zip(low.weights[:-1], high.weights, strict=False):
        width = lowest.shape[2]
        owners = np.arange(width) * len(groups) // width
        is_cut = ~reads[:, owners]
        lowest[:, is_cut] = highest[:, is_cut] = 0
        reads = owners[:, None] == np.arange(len(groups))
