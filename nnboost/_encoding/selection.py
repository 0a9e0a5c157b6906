"""Which numeric columns the networks read directly, when there are too many for all."""

import numpy as np
import torch
from numpy.typing import NDArray

from nnboost._data.columns import Columns
from nnboost._encoding.reader import Remainder
from nnboost._encoding.readings import row_chunks
from nnboost._encoding.scaling import centre_and_spread
from nnboost._encoding.signal import EncodingTarget
from nnboost._learners.backend import Peers

#: A table with more numeric columns than this has only `N_SELECTED` of them read directly.
MAX_DIRECT, N_SELECTED = 1024, 256
_SCALE_SAMPLE_VALUES = 1 << 22


def select(
    columns: Columns, signal: EncodingTarget, required: NDArray[np.int64], peers: Peers
) -> tuple[torch.Tensor, Remainder]:
    """Return the positions of the direct columns, and the others as an unfitted remainder."""
    n_numeric = len(columns.layout.numeric)
    is_direct = torch.ones(n_numeric, dtype=torch.bool)
    centre = spread = torch.ones(n_numeric, dtype=torch.float64)
    if n_numeric > MAX_DIRECT:
        centre, spread = _scales(columns, peers)
        everything = Remainder(torch.arange(n_numeric), centre, spread, torch.zeros(0))
        relevance = _relevance(everything, columns, signal, peers)
        is_direct[np.argsort(-relevance, kind="stable")[N_SELECTED:]] = False
        is_direct[required] = True
    rest = (~is_direct).nonzero()[:, 0]
    width = len(signal.is_held) * signal.pull.shape[1]
    coefficients = torch.zeros(len(rest), width, dtype=torch.float32)
    return is_direct.nonzero()[:, 0], Remainder(rest, centre[rest], spread[rest], coefficients)


def _scales(columns: Columns, peers: Peers) -> tuple[torch.Tensor, torch.Tensor]:
    n_numeric = len(columns.layout.numeric)
    if not any(peers.gather(columns.is_sparse)):
        stride = 1 + columns.n_rows * n_numeric * peers.size // _SCALE_SAMPLE_VALUES
        sample = columns.numbers(np.arange(0, columns.n_rows, stride))
        return centre_and_spread(torch.from_numpy(np.concatenate(peers.gather(sample))))
    # Zeros must stay zeros, so the scale is the geometric mean of the other entries.
    sums = np.zeros((2, n_numeric))
    for rows in row_chunks(columns.n_rows):
        block = columns.sparse_numbers(rows)
        counts = np.isfinite(block.data) & (block.data != 0)
        sums[0] += np.bincount(block.indices[counts], np.log(abs(block.data[counts])), n_numeric)
        sums[1] += np.bincount(block.indices[counts], minlength=n_numeric)
    logs, n_entries = peers.total(torch.from_numpy(sums))
    return torch.zeros_like(logs), (logs / n_entries.clamp(min=1)).exp().clamp(1e-300, 1e300)


def _relevance(
    everything: Remainder, columns: Columns, signal: EncodingTarget, peers: Peers
) -> NDArray[np.float64]:
    """How much of the signal each column, or its square, explains alone."""
    is_used = signal.is_held.sum(0) == 0  # choosing among thousands would flatter the holdouts
    if peers.total(torch.tensor([is_used.sum() - len(is_used) / 5])) < 0:
        is_used = np.ones_like(is_used)
    amounts = np.column_stack([signal.pull, signal.weight]) * is_used[:, None]
    sums = np.zeros((2, len(everything.which), amounts.shape[1] + 1))
    for rows, block in everything.blocks(columns):
        for power in sums:
            power[:, :-1] += block.T @ amounts[rows]
            block = block * block
            power[:, -1] += block.T @ amounts[rows, -1]
    sums = peers.total(torch.from_numpy(sums)).numpy()
    totals = peers.total(torch.from_numpy(amounts.sum(0))).numpy()
    mean = sums[..., -2] / max(totals[-1], 1e-9)
    covariance = sums[..., :-2] - mean[..., None] * totals[:-1]
    variance = sums[..., -1] - mean * sums[..., -2]
    return ((covariance**2).sum(2) / (variance + 20)).max(0)
