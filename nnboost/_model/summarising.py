"""Measures a training table, over all ranks, for its `Summary`."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from nnboost._data.columns import Columns, Layout
from nnboost._data.patched_rows import (
    BLOCK_CELLS,
    Floats,
    PatchedRows,
    codes_as_floats,
    differs,
    floats_as_codes,
    lacks_vector,
)
from nnboost._utils.arrays import chunks
from nnboost._utils.peers import Peers
from nnboost._utils.streams import random_stream

Arrays = dict[str, NDArray[Any]]

_MIN_SAMPLE, _MAX_SAMPLE, _SAMPLE_CELLS = 2**10, 2**14, 2**20
_MIN_QUANTILES, MAX_QUANTILES = 16, 256
#: Wide tables get fewer quantiles, to keep about this many values in all.
_VALUES_KEPT = 2**14
#: Of a sparse table with more columns than this, only the common ones are measured.
_MOST_MEASURED = 2**12
_SPARSE_BLOCK_ROWS = 2**14
N_MADE_UP_VECTORS, _VECTOR_SAMPLE = 32, 2**10


def n_columns_of(layout: Layout) -> int:
    return len(layout.numeric) + len(layout.categorical)


def read_off_quantiles(arrays: Arrays, layout: Layout) -> Arrays:
    """The measures of a file that has only quantiles, taken as if those were all the rows."""
    baseline, positions = arrays["baseline"], arrays["positions"]
    n_quantiles = int(arrays["n_quantiles"].item())
    numeric = layout.numeric_positions
    which = np.arange(len(numeric))
    if len(numeric) > _MOST_MEASURED:
        which = np.flatnonzero(np.isin(numeric, positions))
    rows = np.arange(len(positions)) - positions.searchsorted(positions)
    patches = csr_array((arrays["values"], (rows, positions)), shape=(n_quantiles, len(baseline)))
    table = PatchedRows(layout, baseline, patches, is_sparse=False)
    measures = _measure(table, Peers(), which, np.zeros(len(baseline), bool))
    return measures | {
        "n_rows": np.array(0),
        "vectors": np.zeros((N_MADE_UP_VECTORS, 0), np.float32),
    }


def summarise(columns: Columns, peers: Peers) -> Arrays:
    layout = columns.layout
    baseline, has_no_repeats = np.zeros(n_columns_of(layout)), np.zeros(n_columns_of(layout), bool)
    sizes, are_sparse = zip(*peers.gather((columns.n_rows, columns.is_sparse)), strict=True)
    if sum(sizes) == 0:
        return {}
    fraction = min(
        np.clip(_SAMPLE_CELLS // len(baseline), _MIN_SAMPLE, _MAX_SAMPLE) / sum(sizes), 1
    )
    samples = [round(fraction * size) for size in sizes]
    n_rows, stream = sum(samples), random_stream(0, "summary")
    rows = np.sort(stream.choice(columns.n_rows, samples[peers.rank], replace=False))
    numeric, width = np.arange(len(layout.numeric)), len(baseline)
    if any(are_sparse):
        own = np.bincount(columns.sparse_numbers(rows).indices, minlength=len(numeric))
        counts = np.sum(peers.gather(own), axis=0)
        width = int(counts.sum()) // n_rows + len(layout.categorical) + 1
        if len(numeric) > _MOST_MEASURED:  # every quantile of a rarer column is zero
            numeric = np.flatnonzero(counts >= max(n_rows // (2 * MAX_QUANTILES), 1))
    n_quantiles = min(int(np.clip(_VALUES_KEPT // width, _MIN_QUANTILES, MAX_QUANTILES)), n_rows)
    picks = (2 * np.arange(n_quantiles) + 1) * n_rows // (2 * n_quantiles)

    all_values, all_positions = [np.empty(0)], [np.empty(0, np.int64)]
    for positions, ordered, typical in _sorted_blocks(columns, rows, numeric, peers, n_rows):
        baseline[positions] = typical
        is_rising = (ordered[:, 1:] > ordered[:, :-1]) & (ordered == ordered.round())[:, 1:]
        has_no_repeats[positions] = is_rising.all(axis=1)
        quantiles = ordered[:, picks]
        kept = differs(quantiles, typical[:, None])
        all_values.append(quantiles[kept])
        all_positions.append(np.repeat(positions, kept.sum(axis=1)))
    values, positions = np.concatenate(all_values), np.concatenate(all_positions)
    order = np.argsort(positions, kind="stable")
    if any(are_sparse) and len(layout.numeric) > _MOST_MEASURED:
        numeric = np.flatnonzero(np.isin(layout.numeric_positions, positions))
    return _measure(columns, peers, numeric, has_no_repeats) | {
        "baseline": baseline,
        "n_quantiles": np.array(n_quantiles),
        "values": values[order],
        "positions": positions[order].astype(np.int32),
        "vectors": _made_up_vectors(columns, rows, peers),
    }


def _made_up_vectors(
    columns: Columns, rows: NDArray[np.int64], peers: Peers
) -> NDArray[np.float32]:
    """Random mixes of the rows' vectors: alike in mean and covariance, yet none of them."""
    stream, parts = (
        random_stream(0, "made-up vectors", peers.rank),
        [np.zeros((N_MADE_UP_VECTORS, 0))],
    )
    rows = rows[:: len(rows) // _VECTOR_SAMPLE + 1]
    for column in columns.layout.vectors:
        vectors = columns.vectors(rows, column)
        vectors = vectors[np.isfinite(vectors).all(axis=1)]
        mixes = stream.normal(size=(N_MADE_UP_VECTORS, len(vectors)))
        own = len(vectors), vectors.sum(axis=0), mixes @ vectors, mixes.sum(axis=1, keepdims=True)
        count, total, mixed, weight = map(sum, zip(*peers.gather(own), strict=True))
        mean = total / max(count, 1)
        parts.append(mean + (mixed - weight * mean) / max(count, 1) ** 0.5)
    return np.hstack(parts).astype(np.float32)


def _sorted_blocks(
    columns: Columns, rows: NDArray[np.int64], numeric: NDArray[np.int64], peers: Peers, n_rows: int
) -> Iterator[tuple[NDArray[np.int64], Floats, Floats]]:
    """Yield some columns' positions, sorted values (columns, rows) and typical values."""

    def pooled(cells: Floats) -> Floats:  # sorted first, so that no row leaves its rank
        return np.sort(np.hstack(peers.gather(np.sort(cells.T))))  # NaN sorts last

    layout = columns.layout
    for part in chunks(len(numeric), BLOCK_CELLS // n_rows):
        ordered = pooled(columns.numbers(rows, numeric[part]))
        n_present = np.count_nonzero(~np.isnan(ordered), axis=1)
        medians = ordered[np.arange(len(ordered)), np.maximum(n_present - 1, 0) // 2]
        typical = np.where(2 * n_present < n_rows, np.nan, medians)
        yield layout.numeric_positions[numeric[part]], ordered, typical
    if layout.categorical:
        codes = columns.codes(rows)
        for column in layout.vectors:  # its quantiles are the made-up vectors
            codes[:, layout.categorical.index(column)] = np.arange(len(rows)) % N_MADE_UP_VECTORS
        ordered = pooled(codes_as_floats(codes))
        commonest = np.array(
            [np.bincount(own + 1).argmax() - 1 for own in floats_as_codes(ordered)]
        )
        commonest[np.isin(layout.categorical, [*layout.text, *layout.vectors])] = -1
        yield np.array(layout.categorical), ordered, codes_as_floats(commonest)


def _measure(
    columns: Columns, peers: Peers, which: NDArray[np.int64], has_no_repeats: NDArray[np.bool_]
) -> Arrays:
    """Ranges and shares over every row, of the numeric columns `which` and of the categories."""
    layout = columns.layout
    sizes, lows, highs, gaps, levels = zip(*peers.gather(_tally(columns, which)), strict=True)
    n_rows, low, high = sum(sizes), np.fmin.reduce(lows), np.fmax.reduce(highs)
    counts = [np.sum(each, axis=0) for each in zip(*levels, strict=True)]
    numeric = layout.numeric_positions[which]
    # Time goes on, and so do serial numbers: whole, each once, and with few left out.
    goes_on = np.isin(which, layout.dates) | (
        has_no_repeats[numeric] & (high < low + 10.0 * n_rows)
    )
    # Good and Turing: new levels come as often as those that were seen once.
    n_single = [np.count_nonzero(each[1:] == 1) for each in counts]
    positions = np.r_[numeric, layout.categorical].astype(np.int32)
    order = positions.argsort()
    return {
        "n_rows": np.array(n_rows),
        "measured": positions[order],
        "ranges": np.r_[np.c_[low, high], np.full((len(counts), 2), np.nan)][order],
        "missing_shares": np.r_[sum(gaps), [each[0] for each in counts]][order] / n_rows,
        "novelty": np.r_[goes_on, np.divide(n_single, n_rows)][order],
        "level_shares": np.float32(np.concatenate([[], *(each[1:] for each in counts)]) / n_rows),
    }


def _tally(columns: Columns, which: NDArray[np.int64]) -> tuple[Any, ...]:
    """The rows; some numeric columns' lows, highs and gaps; each category's gaps, then levels."""
    low, high, gaps = np.full(len(which), np.nan), np.full(len(which), np.nan), np.zeros(len(which))
    layout = columns.layout
    levels = [np.zeros(n + 1, np.int64) for n in layout.n_levels]
    width = n_columns_of(layout) + sum(layout.vectors.values())
    step = _SPARSE_BLOCK_ROWS if columns.is_sparse else BLOCK_CELLS // 4 // width
    for rows in chunks(columns.n_rows, max(step, 1)):
        if columns.is_sparse:
            block = columns.sparse_numbers(rows)[:, which]
            has_zero = np.flatnonzero(np.bincount(block.indices, None, len(which)) < block.shape[0])
            at, values = np.r_[block.indices, has_zero], np.r_[block.data, np.zeros(len(has_zero))]
            np.fmin.at(low, at, values)
            np.fmax.at(high, at, values)
            gaps += np.bincount(at, np.isnan(values), len(which))
        else:
            numbers = columns.numbers(rows, which)
            low, high = (
                np.fmin(low, np.fmin.reduce(numbers)),
                np.fmax(high, np.fmax.reduce(numbers)),
            )
            gaps += np.isnan(numbers).sum(axis=0)
        for total, codes in zip(levels, columns.codes(rows).T, strict=True):
            np.add.at(total, codes + 1, 1)
        for column in layout.vectors:  # which has no code even where it has a vector
            levels[layout.categorical.index(column)][0] -= (
                ~lacks_vector(columns, rows, column)
            ).sum()
    return columns.n_rows, low, high, gaps, levels
