"""Measures a training table, over all ranks, for its `Summary`."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nnboost._data.patched_rows import (
    BLOCK_CELLS,
    Floats,
    codes_as_floats,
    differs,
    floats_as_codes,
    lacks_vector,
)
from nnboost._data.prose import WORD
from nnboost._data.views import TableColumns
from nnboost._utils.arrays import chunks
from nnboost._utils.peers import Peers
from nnboost._utils.privacy import MIN_ROWS, without_rare_values
from nnboost._utils.streams import random_stream

Arrays = dict[str, NDArray[Any]]
Rows = NDArray[np.int64]

_MIN_SAMPLE, _MAX_SAMPLE, _SAMPLE_CELLS = 2**10, 2**14, 2**20
_MIN_QUANTILES, MAX_QUANTILES = 16, 256
#: Wide tables get fewer quantiles, to keep about this many values in all.
_VALUES_KEPT = 2**14
#: Of a sparse table with more columns than this, only the common ones are measured.
_MOST_MEASURED = 2**12
_SPARSE_BLOCK_ROWS = 2**14
N_SYNTHETIC_VECTORS, _VECTOR_SAMPLE = 32, 2**10
N_SYNTHETIC_TEXTS, MOST_WORDS = 2**10, 600
#: Words are counted in about this many characters of a column.
_SAMPLE_CHARACTERS = 2**20


def summarise(columns: TableColumns, used: Rows, peers: Peers) -> Arrays:
    """The arrays of a `Summary` of these rows."""
    layout = columns.layout
    baseline, has_no_repeats = np.zeros(len(layout)), np.zeros(len(layout), bool)
    sizes, are_sparse = zip(*peers.gather((len(used), columns.is_sparse)), strict=True)
    if sum(sizes) == 0:
        return {}
    fraction = min(
        np.clip(_SAMPLE_CELLS // len(baseline), _MIN_SAMPLE, _MAX_SAMPLE) / sum(sizes), 1
    )
    samples = [round(fraction * size) for size in sizes]
    n_rows, stream = sum(samples), random_stream(0, "summary")
    rows = used[np.sort(stream.choice(len(used), samples[peers.rank], replace=False))]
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
    for positions, ordered, typical, are_distinct in _sorted_blocks(
        columns, rows, numeric, peers, n_rows
    ):
        baseline[positions], has_no_repeats[positions] = typical, are_distinct
        quantiles = ordered[:, picks]
        kept = differs(quantiles, typical[:, None])
        all_values.append(quantiles[kept])
        all_positions.append(np.repeat(positions, kept.sum(axis=1)))
    values, positions = np.concatenate(all_values), np.concatenate(all_positions)
    order = np.argsort(positions, kind="stable")
    if any(are_sparse) and len(layout.numeric) > _MOST_MEASURED:
        numeric = np.flatnonzero(np.isin(layout.numeric_positions, positions))
    return {
        **_measure(columns, used, peers, numeric, baseline, has_no_repeats),
        **_common_words(columns, rows, peers),
        "baseline": baseline,
        "n_quantiles": np.array(n_quantiles),
        "values": values[order],
        "positions": positions[order].astype(np.int32),
        "vectors": _synthetic_vectors(columns, rows, peers),
    }


def _common_words(columns: TableColumns, rows: Rows, peers: Peers) -> Arrays:
    """The commonest words of the texts that are not in a vocabulary, and their shares of those."""
    layout, found = columns.layout, []
    for column in layout.text:
        index, strings = columns.texts(rows, column)
        is_rare = (index >= 0) & (layout.lookups[column].codes([*strings], index) < 0)
        texts = [strings[i] for i in index[is_rare].tolist()]
        stride = 1 + sum(map(len, texts)) * peers.size // _SAMPLE_CHARACTERS
        texts = texts[:: min(stride, 1 + len(texts) // (8 * MIN_ROWS))]
        own = Counter(word for text in texts for word in set(WORD.findall(text.casefold())))
        sizes, counters = zip(*peers.gather((len(texts), own)), strict=True)
        counts = sorted((-n, word) for word, n in sum(counters, Counter()).items() if n >= MIN_ROWS)
        found += [(column, word, -n / sum(sizes)) for n, word in counts[:MOST_WORDS]]
    positions, words, shares = zip(*found, strict=True) if found else ((), (), ())
    return {
        "words": np.frombuffer(" ".join(words).encode(), np.uint8),
        "word_positions": np.array(positions, np.int32),
        "word_shares": np.array(shares, np.float32),
    }


def _synthetic_vectors(columns: TableColumns, rows: Rows, peers: Peers) -> NDArray[np.float32]:
    """Random mixes of the rows' vectors, which are like them in mean and covariance.

    The mixes of a short column could be solved for what went into them, so that is group means.
    """
    stream = random_stream(0, "made-up vectors", peers.rank)
    parts = [np.zeros((N_SYNTHETIC_VECTORS, 0))]
    rows = stream.permutation(rows)[:_VECTOR_SAMPLE]
    for column, length in columns.layout.vectors.items():
        vectors = columns.vectors(rows, column)
        vectors = vectors[np.isfinite(vectors).all(axis=1)]
        vectors = vectors[len(vectors) % MIN_ROWS :].reshape(-1, MIN_ROWS, length).mean(axis=1)
        mixes = stream.normal(0, MIN_ROWS**0.5, (N_SYNTHETIC_VECTORS, len(vectors)))
        own = len(vectors), vectors.sum(axis=0), mixes @ vectors, mixes.sum(axis=1, keepdims=True)
        count, total, mixed, weight = map(sum, zip(*peers.gather(own), strict=True))
        mean = total / max(count, 1)
        parts.append(mean + (mixed - weight * mean) / max(count, 1) ** 0.5)
    return np.hstack(parts).astype(np.float32)


def _sorted_blocks(
    columns: TableColumns, rows: Rows, numeric: NDArray[np.int64], peers: Peers, n_rows: int
) -> Iterator[tuple[NDArray[np.int64], Floats, Floats, Any]]:
    """Yield a few columns at a time.

    That is their positions, sorted values (columns, rows) and typical values, and whether each
    holds whole numbers that never repeat.
    """

    def pooled(cells: Floats) -> Floats:  # sorted first, so that no row leaves its rank
        return np.sort(np.hstack(peers.gather(np.sort(cells.T))))  # NaN sorts last

    layout = columns.layout
    # Hiding rare values takes several copies of a block, so these blocks are smaller.
    for part in chunks(len(numeric), BLOCK_CELLS // (16 * n_rows)):
        ordered = pooled(columns.numbers(rows, numeric[part]))
        positions = layout.numeric_positions[numeric[part]]
        is_rising = (ordered[:, 1:] > ordered[:, :-1]) & (ordered == ordered.round())[:, 1:]
        is_coded = np.isin(positions, list(layout.vocabularies))
        ordered = np.where(is_coded[:, None], ordered, without_rare_values(ordered))
        n_present = np.count_nonzero(~np.isnan(ordered), axis=1)
        medians = ordered[np.arange(len(ordered)), np.maximum(n_present - 1, 0) // 2]
        typical = np.where(2 * n_present < n_rows, np.nan, medians)
        yield positions, ordered, typical, is_rising.all(axis=1)
    if layout.categorical:
        codes = columns.codes(rows)
        for column in layout.vectors:  # its quantiles are the synthetic vectors
            codes[:, layout.categorical.index(column)] = np.arange(len(rows)) % N_SYNTHETIC_VECTORS
        for column in layout.text:  # synthetic texts follow its vocabulary, and stand for the rest
            own = codes[:, layout.categorical.index(column)]
            is_rare = (own < 0) & columns.has_category(rows, column)
            first = len(layout.vocabularies[column])
            own[is_rare] = first + np.arange(is_rare.sum()) % N_SYNTHETIC_TEXTS
        ordered = pooled(codes_as_floats(codes))
        commonest = np.array(
            [np.bincount(own + 1).argmax() - 1 for own in floats_as_codes(ordered)]
        )
        commonest[np.isin(layout.categorical, [*layout.text, *layout.vectors])] = -1
        yield np.array(layout.categorical), ordered, codes_as_floats(commonest), False


def _measure(
    columns: TableColumns,
    rows: Rows,
    peers: Peers,
    which: NDArray[np.int64],
    baseline: Floats,
    has_no_repeats: NDArray[np.bool_],
) -> Arrays:
    """Ranges and shares over all `rows`, of the numeric columns `which` and of the categories."""
    layout = columns.layout
    numeric = layout.numeric_positions[which]
    own = _tally(columns, rows, which, baseline[numeric])
    sizes, lows, highs, tallies, categories = zip(*peers.gather((len(rows), *own)), strict=True)
    n_rows, low, high = sum(sizes), np.fmin.reduce(lows), np.fmax.reduce(highs)
    counts = [np.sum(each, axis=0) for each in zip(*categories, strict=True)]
    (n_missing, n_other), novelty = np.sum(tallies, axis=0), np.zeros(len(layout))
    # Time goes on, and so do serial numbers: whole, each once, and with few left out.
    novelty[numeric] = np.isin(which, layout.dates) | (
        has_no_repeats[numeric] & (high < low + 10.0 * n_rows)
    )
    positions = np.r_[numeric, layout.categorical].astype(np.int32)
    n_missing = np.r_[n_missing, [each[0] for each in counts]]
    for column, n_rare in _count_rare(columns, rows, peers).items():
        n_missing[positions == column] -= n_rare
        novelty[column] = 0 if column in layout.vectors else n_rare / n_rows
    # Good and Turing: a new row is like a training row that is left out of the counts.
    for column, each in zip(layout.categorical, counts, strict=True):
        novelty[column] += each[1:][each[1:] <= MIN_ROWS].sum() / n_rows
    order = positions.argsort()
    return {
        "n_rows": np.array(n_rows),
        "measured": positions[order],
        "ranges": np.r_[np.c_[low, high], np.full((len(counts), 2), np.nan)][order],
        "missing_shares": n_missing[order] / n_rows,
        "other_shares": np.r_[n_other, np.zeros(len(counts))][order] / n_rows,
        "novelty": novelty[positions[order]],
        "category_shares": np.float32(
            np.concatenate([[], *(each[1:] for each in counts)]) / n_rows
        ),
    }


def _count_rare(columns: TableColumns, rows: Rows, peers: Peers) -> dict[int, int]:
    """The cells that have no code and yet are not missing, in each column with a vocabulary."""
    layout = columns.layout
    counts = np.zeros(len(layout.vocabularies), np.int64)
    for part in chunks(len(rows), max(BLOCK_CELLS // 4 // (1 + sum(layout.vectors.values())), 1)):
        for i, column in enumerate(layout.vocabularies):
            if column in layout.vectors:
                counts[i] += np.count_nonzero(~lacks_vector(columns, rows[part], column))
            else:
                is_unknown = columns.column_codes(rows[part], column) < 0
                counts[i] += np.count_nonzero(columns.has_category(rows[part][is_unknown], column))
    return dict(zip(layout.vocabularies, np.sum(peers.gather(counts), 0).tolist(), strict=True))


def _tally(
    columns: TableColumns, rows: Rows, which: NDArray[np.int64], typical: Floats
) -> tuple[Any, ...]:
    """Some numeric columns' lows, highs, and counts of NaN and of numbers other than `typical`.

    Last, for each categorical column, the rows of each code from −1 on.
    """
    layout, n = columns.layout, len(which)
    low, high, counts = np.full(n, np.nan), np.full(n, np.nan), np.zeros((2, n))
    categories = [np.zeros(size + 1, np.int64) for size in layout.n_categories]
    step = _SPARSE_BLOCK_ROWS if columns.is_sparse else BLOCK_CELLS // 4 // len(layout)
    for part in chunks(len(rows), max(step, 1)):
        own = part if len(rows) == columns.n_rows else rows[part]
        if columns.is_sparse:
            block = columns.sparse_numbers(own)[:, which]
            n_zeros = block.shape[0] - np.bincount(block.indices, None, n)
            has_zero = np.flatnonzero(n_zeros)
            at, values = np.r_[block.indices, has_zero], np.r_[block.data, np.zeros(len(has_zero))]
            np.fmin.at(low, at, values)
            np.fmax.at(high, at, values)
            n_rows = np.r_[np.ones(block.nnz), n_zeros[has_zero]]
            flags = np.isnan(values), ~np.isnan(values) & (values != typical[at])
            counts += [np.bincount(at, each * n_rows, n) for each in flags]
        else:
            values = columns.numbers(own, which)
            low, high = np.fmin(low, np.fmin.reduce(values)), np.fmax(high, np.fmax.reduce(values))
            n_missing = np.isnan(values).sum(axis=0)
            counts += n_missing, (values != typical).sum(axis=0) - n_missing
        for total, codes in zip(categories, columns.codes(own).T, strict=True):
            np.add.at(total, codes + 1, 1)
    return low, high, counts, categories
