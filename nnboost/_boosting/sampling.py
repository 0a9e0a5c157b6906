"""The rows that a round draws: bagging and sample splitting."""

import numpy as np
import torch
from numpy.typing import NDArray

from nnboost._objectives.base import Targets
from nnboost._params import Params
from nnboost._utils.streams import random_stream


def bag(
    targets: Targets, params: Params, round_index: int, member: int, rank: int
) -> NDArray[np.bool_]:
    """Which rows are in the bag. Queries stay whole, and one row or query is always in."""
    n_rows = len(targets.weight)
    if params.bagging_freq <= 0 or params.bagging_fraction == 1:
        return np.ones(n_rows, bool)
    unit = _units(targets)
    rng = random_stream(params.seed, "bag", round_index // params.bagging_freq, member, rank)
    count = int(unit[-1]) + 1
    return (rng.permutation(count) < max(1, round(count * params.bagging_fraction)))[unit]


def shares(targets: Targets, params: Params, member: int, rank: int) -> NDArray[np.int64]:
    """Each row's share under `sample_splits`. Queries stay whole."""
    unit, rng = _units(targets), random_stream(params.seed, "shares", member, rank)
    return rng.permutation(int(unit[-1]) + 1)[unit] % params.sample_splits


def _units(targets: Targets) -> NDArray[np.int64]:
    """Each row's query, counted from zero, or else its own number."""
    if targets.query is None:
        return np.arange(len(targets.weight))
    return torch.unique_consecutive(targets.query, return_inverse=True)[1].numpy(force=True)
