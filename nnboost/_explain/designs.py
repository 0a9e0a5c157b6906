"""A few rows that stand for a whole background, and orders of the columns to go with them."""

import numpy as np

from nnboost._explain.shapley import Floats, Integers
from nnboost._utils.streams import random_stream


def sobol_points(count: int, width: int, seed: int) -> Floats:
    """(count, width): points that fill the unit cube evenly, as does each aligned run of them."""
    from scipy.stats import qmc  # slow to import, and needed for nothing else

    sequence = qmc.Sobol(width, seed=random_stream(seed, "Sobol points"))
    return np.asarray(sequence.random_base2((count - 1).bit_length())[:count])


def ranks(values: Floats | Integers, axis: int) -> Integers:
    return values.argsort(axis, kind="stable").argsort(axis, kind="stable")


def quantile_rows(cells: Floats, points: Floats) -> Floats:
    """A row for each point: the columns' evenly spaced quantiles, ranked as the points are."""
    picks = (2 * ranks(points, axis=0) + 1) * len(cells) // (2 * len(points))
    return np.take_along_axis(np.sort(cells, axis=0), picks, axis=0)


def herded_rows(cells: Floats, seed: int) -> Floats:
    """The rows in an order whose every run resembles them all: kernel herding (Chen et al., 2010).

    Unlike `quantile_rows`, this keeps the dependence between the columns.
    """
    cells = random_stream(seed, "herding").permutation(cells)
    kernel = np.ones((len(cells), len(cells)))
    for column in cells.T:
        quantiles = np.sort(column).searchsorted(column) / len(cells)
        kernel *= 1 - abs(quantiles[:, None] - quantiles) / np.sqrt(cells.shape[1] + 1)
    kernel -= kernel.mean(axis=0)
    kernel -= kernel.mean(axis=1, keepdims=True)
    excess, order = kernel.diagonal() / 2, []
    for _ in cells:
        order.append(row := excess.argmin())
        excess += kernel[row]
        excess[row] = np.inf
    return cells[order]
