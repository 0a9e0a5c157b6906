"""Readings that are fitted to labels: level statistics, and a linear score of leftover columns.

A network would trust such a reading too far if a row's own label had gone into it. So each
training row gets the value that was fitted to the other inner folds.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.sparse import csr_array, issparse, vstack
from torch import Tensor

from nnboost._data.columns import Columns
from nnboost._encoding.reader import Levels, Remainder
from nnboost._encoding.signal import EncodingTarget
from nnboost._learners.backend import Peers, random_stream

Floats = NDArray[np.float64]

#: A level's mean is drawn towards the overall one as if by this many rows.
PRIOR_ROWS = 20.0
_LEVEL_FOLDS, _RIDGE_FOLDS = 8, 4
_RIDGE_STEPS = 12
_GAIN = 2.0


def fit_levels(
    codes: Tensor,
    which: Tensor,
    n_levels: Tensor,
    signal: EncodingTarget,
    peers: Peers,
    out: Tensor,
) -> Levels:
    """Fit smoothed means, and write the training rows' readings to `out`."""
    n_members, (n_rows, n_components) = len(signal.is_held), signal.pull.shape
    width = n_members * n_components
    inner = _inner_folds(n_rows, _LEVEL_FOLDS, peers)
    amounts = np.column_stack([signal.pull, signal.weight])
    tables = [np.zeros((0, width), np.float32)]
    for position, column in enumerate(which.tolist()):
        level, size = codes[:, column].long().numpy() + 1, int(n_levels[column]) + 1
        cell, table = level * _LEVEL_FOLDS + inner, np.empty((size, width), np.float32)
        for member, is_held in enumerate(signal.is_held):
            sums = [np.bincount(cell, each * ~is_held, size * _LEVEL_FOLDS) for each in amounts.T]
            by_cell = peers.total(torch.from_numpy(np.stack(sums, 1))).numpy()
            by_level = by_cell.reshape(size, _LEVEL_FOLDS, -1).sum(1)
            others = by_level[level] - by_cell[cell] * ~is_held[:, None]
            first = member * n_components
            table[:, first : first + n_components] = _smoothed_mean(by_level)
            first += position * width
            out[:, first : first + n_components] = torch.from_numpy(_smoothed_mean(others))
        tables.append(table)
    starts = Levels.starts_of(n_levels[which])
    return Levels(which, starts, torch.from_numpy(np.concatenate(tables)))


def fit_remainder(
    remainder: Remainder, columns: Columns, signal: EncodingTarget, peers: Peers, out: Tensor
) -> Remainder:
    """Fit ridge regressions, and write the training rows' readings to `out`."""
    blocks = [block.astype(np.float32) for _, block in remainder.blocks(columns)]
    if issparse(blocks[0]):
        blocks = [csr_array(vstack(blocks))]
    bounds = np.cumsum([block.shape[0] for block in blocks])[:-1]

    def forward(coefficients: Floats) -> Floats:
        narrow = coefficients.astype(np.float32)
        return np.concatenate([block @ narrow for block in blocks])

    def backward(values: Floats) -> Floats:
        parts = np.split(values.astype(np.float32), bounds)
        total = sum(block.T @ part for block, part in zip(blocks, parts, strict=True))
        return peers.total(torch.from_numpy(total).double()).numpy()

    n_rows, n_components = signal.pull.shape
    in_fold = _inner_folds(n_rows, _RIDGE_FOLDS, peers)[:, None] == np.arange(_RIDGE_FOLDS)
    energy = sum(
        (block * block).T @ w
        for block, w in zip(blocks, np.split(signal.weight, bounds), strict=True)
    )
    energy = peers.total(torch.from_numpy(energy)).numpy()
    # Shrink as a prior would under which the columns together explain half of the variance.
    penalty = energy.sum() / peers.total(torch.tensor(signal.weight.sum())).item() + 1e-9
    tables = []
    for member, is_held in enumerate(signal.is_held):
        is_used = (~in_fold & ~is_held[:, None]).repeat(n_components, 1)
        weight = signal.weight[:, None] * is_used
        solutions = _GAIN * _conjugate_gradients(
            lambda b, weight=weight: backward(weight * forward(b)) + penalty * b,  # type: ignore[misc]
            backward(np.tile(signal.pull, _RIDGE_FOLDS) * is_used),
            energy[:, None] + penalty,
        )
        scores = forward(solutions).reshape(n_rows, _RIDGE_FOLDS, n_components)
        own = np.where(is_held[:, None], scores.mean(1), scores[in_fold])
        out[:, member * n_components : (member + 1) * n_components] = torch.from_numpy(own)
        tables.append(solutions.reshape(-1, _RIDGE_FOLDS, n_components).mean(1))
    return replace(remainder, coefficients=torch.from_numpy(np.hstack(tables)).float())


def _inner_folds(n_rows: int, n_folds: int, peers: Peers) -> NDArray[np.int64]:
    return random_stream(0, "inner folds", peers.rank).integers(n_folds, size=n_rows)


def _smoothed_mean(sums: Floats) -> Floats:
    return _GAIN * sums[:, :-1] / (sums[:, -1:] + PRIOR_ROWS)


def _conjugate_gradients(
    apply: Callable[[Floats], Floats], right: Floats, diagonal: Floats
) -> Floats:
    """Solve apply(x) = right for all columns at once, which scipy's solver cannot."""
    solution, residual = np.zeros_like(right), right
    direction = residual / diagonal
    size = (residual * direction).sum(0)
    for _ in range(_RIDGE_STEPS):
        image = apply(direction)
        step = size / np.maximum((direction * image).sum(0), 1e-30)
        solution, residual = solution + step * direction, residual - step * image
        size, previous = (residual**2 / diagonal).sum(0), size
        direction = residual / diagonal + size / np.maximum(previous, 1e-30) * direction
    return solution
