"""A number for each row that follows from its content, not from its place or its rank."""

import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array
from scipy.special import ndtri
from torch import Tensor

from nnboost._data.columns import Columns
from nnboost._objectives.base import Targets
from nnboost._utils.arrays import chunks
from nnboost._utils.peers import Peers

Hashes = NDArray[np.uint64]

_BLOCK_VALUES = 1 << 18


def of_rows(
    columns: Columns, targets: Targets, offset: Tensor | None, holdout_group: Any
) -> Hashes:
    """Hash every cell and field. A dense table and a sparse one of the same values agree."""
    tensors = (targets.label, targets.weight[:, None], offset)
    fields = [each.numpy(force=True) for each in tensors if each is not None]
    layout = columns.layout
    width = sum(each.shape[1] for each in fields) + len(layout.categorical)
    width += len(layout.text) + sum(layout.vectors.values())
    # One odd factor for each column. A random generator's might change with numpy's version.
    factors = _scrambled(np.arange(1, 1 + width + len(layout.numeric), dtype=np.uint64)) | 1
    hashes = np.zeros(columns.n_rows, np.uint64)
    if holdout_group is not None:
        hashes += _scrambled(holdout_group.astype(np.uint64))
    size = 1 + _BLOCK_VALUES // (width if columns.is_sparse else len(factors))
    for rows in chunks(columns.n_rows, size):
        others = [*(each[rows] for each in fields), columns.codes(rows)]
        others += [_checksums(*columns.texts(rows, position)) for position in layout.text]
        others += [columns.vectors(rows, position) for position in layout.vectors]
        hashes[rows] += _bits(np.hstack(others)) @ factors[:width]
        hashes[rows] += _bits_of_numbers(columns, rows) @ factors[width:]
    return _scrambled(hashes)


def of_queries(hashes: Hashes, targets: Targets) -> Hashes:
    """One hash for each query. Without queries, each row stands alone."""
    if targets.query is None:
        return hashes
    starts = np.flatnonzero(np.diff(targets.query.numpy(force=True), prepend=-1))
    return _scrambled(np.add.reduceat(hashes, starts))


def total(hashes: Hashes, peers: Peers) -> str:
    """Stands for all the ranks' hashes, in any order."""
    return f"{sum(peers.gather(int(hashes.sum()))) % 2**64:016x}"


def noise(hashes: Hashes, streams: Sequence[int]) -> NDArray[np.float64]:
    """Standard normal numbers of shape (rows, streams), which a row takes with it."""
    bits = _scrambled(hashes[:, None] + np.array(streams, np.uint64))
    return ndtri(((bits >> 12) + 0.5) / 2**52)


def _checksums(index: NDArray[np.int64], strings: Sequence[str]) -> NDArray[np.int64]:
    """A text that training did not see has no code. A missing cell's index is −1."""
    sums = [zlib.crc32(each.encode(errors="surrogatepass")) for each in strings]
    return np.array([*sums, -1])[index, None]


def _bits_of_numbers(columns: Columns, rows: slice) -> Any:
    if not columns.is_sparse:
        return _bits(columns.numbers(rows))
    block = columns.sparse_numbers(rows)
    return csr_array((_bits(block.data), block.indices, block.indptr), block.shape)


def _bits(values: NDArray[np.float64]) -> Hashes:
    """A hash of each number: 0 for either zero, and the same one for every NaN."""
    plain = np.add(values, 0.0, dtype=np.float64)
    plain[np.isnan(plain)] = np.nan
    return _scrambled(plain.view(np.uint64))


def _scrambled(values: Hashes) -> Hashes:
    """SplitMix64's finaliser, after which every bit depends on all that came in."""
    values = (values ^ values >> 30) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ values >> 27) * np.uint64(0x94D049BB133111EB)
    return values ^ values >> np.uint64(31)
