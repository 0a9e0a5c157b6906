"""Baseline Shapley values, estimated from a few fixed orders of the columns and their reverses.

A walk turns the baseline row into the explained row one column at a time, and credits each column
with the change in score that it brings. So the credits add up to the whole change, and a column
that the model ignores gets none. An order and its reverse together are exact for a model whose
columns interact at most in pairs. Only scores are needed, so categories and trees are no obstacle.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from nnboost._data.patched_rows import BLOCK_CELLS, DenseRows, PatchedRows
from nnboost._utils.streams import random_stream

#: Raw scores of some rows: (rows, outputs), float64.
Score = Callable[[PatchedRows | DenseRows], NDArray[np.float64]]
Floats = NDArray[np.float64]
Integers = NDArray[np.int64]

# A long walk starts with this many strides, and then halves those that change the score most.
_N_STRIDES = 64
_N_PASSES = 16
_HALVINGS_PER_PASS = 8


def shapley_values(
    score: Score, rows: PatchedRows, varies: NDArray[np.bool_]
) -> tuple[Floats, Floats]:
    """Return each patch's share, (patches, outputs), and the baseline's score, (outputs,).

    `varies` marks the columns that were seen to vary in training.
    """
    n_columns = len(rows.baseline)
    bias = score(replace(rows, patches=csr_array((1, n_columns))))[0]
    stream = random_stream(0, "orders of the columns")
    orders = [stream.permutation(n_columns) for _ in range(np.clip(32 // n_columns, 1, 4))]
    orders += [-order for order in orders]

    indptr = rows.patches.indptr
    longest = int(np.diff(indptr).max(initial=1))
    cells_per_row = min(longest, _N_STRIDES) * max(longest, len(bias))
    step = max(BLOCK_CELLS // 4 // cells_per_row, 1)
    shares = np.zeros((indptr[-1], len(bias)))
    for start in range(0, rows.n_rows, step):
        stop = min(start + step, rows.n_rows)
        if indptr[stop] > indptr[start]:
            block = replace(rows, patches=rows.patches[start:stop])
            walks = (_walk(score, block, order, bias, varies) for order in orders)
            shares[indptr[start] : indptr[stop]] = sum(walks) / len(orders)
    return shares, bias


def _walk(
    score: Score, rows: PatchedRows, order: Integers, bias: Floats, varies: NDArray[np.bool_]
) -> Floats:
    """Credit each patch with the change it makes when columns are patched by rising `order`.

    All rows' patches stand in one line. A stride is a run of one row's patches, known by its end.
    """
    patches, row_of_patch = rows.patches, rows.row_of_patch()
    line = np.lexsort((order[patches.indices], row_of_patch))
    values, positions = patches.data[line], patches.indices[line]
    row_starts = patches.indptr.astype(np.int64)

    def scores_at(ends: Integers) -> Floats:
        starts = row_starts[row_of_patch[ends - 1]]
        taken = np.repeat(starts, ends - starts) + _count_up(ends - starts)
        parts = (values[taken], positions[taken], np.r_[0, np.cumsum(ends - starts)])
        partial = csr_array(parts, shape=(len(ends), patches.shape[1]))
        return score(replace(rows, patches=partial))

    def changes_of(ends: Integers, scores: Floats) -> Floats:
        is_first = np.diff(row_of_patch[ends - 1], prepend=-1) > 0
        return scores - np.where(is_first[:, None], bias, np.roll(scores, 1, axis=0))

    n_patches = np.diff(row_starts)
    n_strides = np.minimum(n_patches, _N_STRIDES)
    row = np.repeat(np.arange(rows.n_rows), n_strides)
    ends = row_starts[row] + (_count_up(n_strides) + 1) * n_patches[row] // n_strides[row]
    scores = scores_at(ends)
    for _ in range(_N_PASSES):
        lengths = np.diff(ends, prepend=0)
        long = np.flatnonzero(lengths > 1)
        if len(long) == 0:
            break
        sizes = np.abs(changes_of(ends, scores)[long]).sum(axis=1)
        row = row_of_patch[ends[long] - 1]
        is_largest = _count_up(np.bincount(row)) < _HALVINGS_PER_PASS
        halved = long[np.lexsort((-sizes, row))[is_largest]]
        middles = ends[halved] - lengths[halved] // 2
        scores = np.insert(scores, halved, scores_at(middles), axis=0)
        ends = np.insert(ends, halved, middles)

    # What is still one stride is split evenly, leaving out columns that were constant in training.
    stride = np.repeat(np.arange(len(ends)), np.diff(ends, prepend=0))
    takes_part = varies[positions] | (np.bincount(stride, varies[positions]) == 0)[stride]
    fractions = takes_part / np.bincount(stride, takes_part)[stride]
    shares = np.empty((len(line), len(bias)))
    shares[line] = changes_of(ends, scores)[stride] * fractions[:, None]
    return shares


def _count_up(lengths: Integers) -> Integers:
    """0, 1, … for each length in turn: [2, 3] gives [0, 1, 0, 1, 2]."""
    return np.arange(lengths.sum()) - np.repeat(np.cumsum(lengths) - lengths, lengths)
