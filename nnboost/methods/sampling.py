"""The rows and columns that a round draws: bagging and `feature_fraction`."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from nnboost.backend import random_stream
from nnboost.objectives.base import Targets
from nnboost.params import Params


def bag(
    targets: Targets, params: Params, round_index: int, member: int, rank: int
) -> NDArray[np.bool_]:
    """Which rows are in the bag. Queries stay whole, and one row or query is always in."""
    n_rows = len(targets.weight)
    if params.bagging_freq <= 0 or params.bagging_fraction == 1:
        return np.ones(n_rows, bool)
    unit = np.arange(n_rows)
    if targets.query is not None:
        unit = torch.unique_consecutive(targets.query, return_inverse=True)[1].numpy(force=True)
    rng = random_stream(params.seed, "bag", round_index // params.bagging_freq, member, rank)
    return _drawn(int(unit[-1]) + 1, params.bagging_fraction, rng)[unit]


def open_inputs(origins: Tensor, params: Params, round_index: int, member: int) -> Tensor:
    """1 for each input whose column is drawn in this round, or that has no one column; else 0."""
    columns, position = origins.unique(return_inverse=True)
    is_drawn = (columns < 0).numpy()
    rng = random_stream(params.seed, "columns", round_index, member)
    is_drawn[~is_drawn] = _drawn(int((~is_drawn).sum()), params.feature_fraction, rng)
    return torch.from_numpy(is_drawn)[position].float()


def _drawn(count: int, fraction: float, rng: np.random.Generator) -> NDArray[np.bool_]:
    return rng.permutation(count) < max(1, round(count * fraction))
