"""Which numeric columns the networks read one by one, when there are too many for all."""

import numpy as np
from numpy.typing import NDArray

from nnboost._data.columns import Columns
from nnboost._encoding import cells
from nnboost._encoding.blocks.linear_score import LinearScore
from nnboost._encoding.target import EncodingTarget
from nnboost._utils.peers import Peers

#: A wide table has only this many of its numeric columns read one by one.
N_SELECTED = 256


def direct_columns(
    table: Columns, target: EncodingTarget, required: NDArray[np.int64], peers: Peers
) -> NDArray[np.int64]:
    numeric = table.layout.numeric_positions
    if len(numeric) <= cells.MAX_DIRECT:
        return numeric
    everything = LinearScore.unfitted(table, numeric, 0, peers)
    best = np.argsort(-_relevance(everything, table, target, peers), kind="stable")[:N_SELECTED]
    return np.union1d(everything.columns[best], required)


def _relevance(
    everything: LinearScore, table: Columns, target: EncodingTarget, peers: Peers
) -> NDArray[np.float64]:
    """How much of the target each column, or its square, explains alone."""
    is_used = target.is_held.sum(0) == 0  # choosing among thousands would flatter the holdouts
    if peers.total(np.array([is_used.sum() - len(is_used) / 5])) < 0:
        is_used = np.ones_like(is_used)
    amounts = np.column_stack([target.weighted, target.weight]) * is_used[:, None]
    sums = np.zeros((2, len(everything.columns), amounts.shape[1] + 1))
    for rows, block in everything.design(table, slice(None)):
        for power in sums:
            power[:, :-1] += block.T @ amounts[rows]
            block = block * block
            power[:, -1] += block.T @ amounts[rows, -1]
    sums, totals = peers.total(sums), peers.total(amounts.sum(0))
    mean = sums[..., -2] / max(totals[-1], 1e-9)
    covariance = sums[..., :-2] - mean[..., None] * totals[:-1]
    variance = sums[..., -1] - mean * sums[..., -2]
    return ((covariance**2).sum(2) / (variance + 20)).max(0)
