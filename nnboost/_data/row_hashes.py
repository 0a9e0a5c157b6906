"""The one way to recognise rows: a 64-bit hash of each, from all of its cells and fields.

A row's hash depends neither on its position or rank nor on whether its table is sparse.
"""

import hashlib
import json
import zlib
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array
from scipy.special import ndtri

from nnboost._data.columns import Columns
from nnboost._utils.arrays import chunks
from nnboost._utils.peers import Peers

Hashes = NDArray[np.uint64]

_BLOCK_VALUES = 1 << 18


def of_rows(columns: Columns, fields: Iterable[NDArray[Any]], holdout_group: Any) -> Hashes:
    """Hash each row's cells, its `holdout_group` and its `fields`, each of shape (rows, any)."""
    return of_numbers(columns, chain(fields, _string_checksums(columns)), holdout_group)


def of_numbers(columns: Columns, others: Iterable[NDArray[Any]], holdout_group: Any) -> Hashes:
    """Hash each row's numbers and vectors, and `others`, each of shape (rows, any)."""
    layout, hashes, n_done = columns.layout, np.zeros(columns.n_rows, np.uint64), 0
    if holdout_group is not None:
        hashes += _scrambled(holdout_group.astype(np.uint64))
    for values in others:
        hashes += _bits(values) @ _factors(n_done, values.shape[1])
        n_done += values.shape[1]
    width = sum(layout.vectors.values())
    factors = _factors(n_done, width + len(layout.numeric))
    size = 1 + _BLOCK_VALUES // (1 + (width if columns.is_sparse else len(factors)))
    for rows in chunks(columns.n_rows, size):
        if vectors := [columns.vectors(rows, position) for position in layout.vectors]:
            hashes[rows] += _bits(np.hstack(vectors)) @ factors[:width]
        hashes[rows] += _bits_of_numbers(columns, rows) @ factors[width:]
    return _scrambled(hashes)


def of_queries(hashes: Hashes, query: NDArray[np.int64] | None) -> Hashes:
    """One hash for each query. Without queries, each row stands alone."""
    if query is None:
        return hashes
    return _scrambled(np.add.reduceat(hashes, np.flatnonzero(np.diff(query, prepend=-1))))


def total(hashes: Hashes, peers: Peers) -> str:
    """The sum of all ranks' hashes, which no order changes."""
    return f"{sum(peers.gather(int(hashes.sum()))) % 2**64:016x}"


def digest(header: object, *arrays: NDArray[Any]) -> str:
    """The SHA-256 of some JSON and some arrays."""
    result = hashlib.sha256(json.dumps(header, sort_keys=True).encode())
    for array in arrays:
        result.update(array.tobytes())
    return result.hexdigest()


def noise(hashes: Hashes, streams: Sequence[int]) -> NDArray[np.float64]:
    """Standard normal numbers of shape (rows, streams) that depend only on each row's hash."""
    bits = _scrambled(hashes[:, None] + np.array(streams, np.uint64))
    return ndtri(((bits >> 12) + 0.5) / 2**52)


def checksums(index: NDArray[np.int64], strings: Iterable[str]) -> NDArray[np.int64]:
    """Shape (rows, 1): the CRC-32 of `strings[index]`, and −1 where the index is −1."""
    sums = [zlib.crc32(each.encode(errors="surrogatepass")) for each in strings]
    return np.array([*sums, -1])[index, None]


def _string_checksums(columns: Columns) -> Iterator[NDArray[np.int64]]:
    """Of the strings and not of their codes, which all unknown categories share."""
    layout = columns.layout
    for position in sorted(layout.vocabularies.keys() - layout.vectors.keys()):
        blocks = chunks(columns.n_rows, _BLOCK_VALUES)
        yield np.vstack([checksums(*columns.texts(rows, position)) for rows in blocks])


def _factors(start: int, count: int) -> Hashes:
    """An odd factor for each column. A random generator's might change with numpy's version."""
    return _scrambled(np.arange(start + 1, start + 1 + count, dtype=np.uint64)) | np.uint64(1)


def _bits_of_numbers(columns: Columns, rows: slice) -> Any:
    if not columns.is_sparse:
        return _bits(columns.numbers(rows))
    block = columns.sparse_numbers(rows)
    return csr_array((_bits(block.data), block.indices, block.indptr), block.shape)


def _bits(values: NDArray[Any]) -> Hashes:
    """A hash of each number: 0 for either zero, and the same one for every NaN."""
    plain = np.add(values, 0.0, dtype=np.float64)
    plain[np.isnan(plain)] = np.nan
    return _scrambled(plain.view(np.uint64))


def _scrambled(values: Hashes) -> Hashes:
    """SplitMix64's finaliser, after which every bit depends on all that came in."""
    values = (values ^ values >> 30) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ values >> 27) * np.uint64(0x94D049BB133111EB)
    return values ^ values >> np.uint64(31)
