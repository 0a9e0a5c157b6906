"""What explanations need to know about the training table. It holds no rows."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from nnboost._data.columns import Columns, Layout
from nnboost._data.patched_rows import BLOCK_CELLS, PatchedRows, codes_as_floats, differs
from nnboost._utils.peers import Peers
from nnboost._utils.streams import random_stream
from nnboost.errors import NNBoostError

_SAMPLE_ROWS = 1024
_MIN_QUANTILES, _MAX_QUANTILES = 16, 256
#: Wide tables get fewer quantiles, to keep about this many values in all.
_VALUES_KEPT = 2**14


@dataclass(frozen=True)
class Summary:
    """Each column's typical value, and those of its evenly spaced quantiles that differ from it."""

    layout: Layout
    #: (all columns,): the median number or commonest category, or NaN where most are missing.
    baseline: NDArray[np.float64]
    n_quantiles: int
    #: The quantiles that are not the baseline's value, and the column of each, in rising order.
    values: NDArray[np.float64]
    positions: NDArray[np.int32]

    @classmethod
    def of(cls, columns: Columns, peers: Peers) -> Self:
        """Summarise a sample of the rows. All ranks take the summary of the largest shard."""
        own = (columns.n_rows, _summarise(columns))
        _, arrays = max(peers.gather(own), key=lambda pair: pair[0])
        return cls.from_state(arrays, columns.layout)

    @property
    def varies(self) -> NDArray[np.bool_]:
        return np.bincount(self.positions, minlength=len(self.baseline)) > 0

    def made_up_rows(self) -> PatchedRows:
        """Rows in which each column takes each of its quantiles once, in a shuffled order."""
        stream = random_stream(0, "made-up rows")
        counts = np.unique(self.positions, return_counts=True)[1]
        shuffles = [stream.permutation(self.n_quantiles)[:count] for count in counts]
        rows = np.concatenate([np.empty(0, np.int64), *shuffles])
        shape = (self.n_quantiles, len(self.baseline))
        patches = csr_array((self.values, (rows, self.positions)), shape=shape)
        mostly_zero = np.count_nonzero(self.baseline) + patches.nnz / shape[0] < shape[1] / 10
        return PatchedRows(self.layout, self.baseline, patches, is_sparse=bool(mostly_zero))

    def state(self) -> dict[str, NDArray[Any]]:
        return _state(self.baseline, self.n_quantiles, self.values, self.positions)

    @classmethod
    def from_state(cls, arrays: dict[str, NDArray[Any]], layout: Layout) -> Self:
        try:
            baseline, values, positions = (arrays[k] for k in ("baseline", "values", "positions"))
            n_quantiles = int(arrays["n_quantiles"].item())
        except (KeyError, ValueError, OverflowError) as error:
            raise NNBoostError("The model's summary of its columns is incomplete") from error
        n_columns = len(layout.numeric) + len(layout.categorical)
        if not (
            baseline.shape == (n_columns,)
            and baseline.dtype == values.dtype == np.float64
            and positions.dtype == np.int32
            and positions.shape == values.shape == (values.size,)
            and 1 <= n_quantiles <= _MAX_QUANTILES
            and np.all(np.diff(np.r_[0, positions, n_columns - 1]) >= 0)
            and np.bincount(positions).max(initial=0) <= n_quantiles
            and _has_only_known_codes(layout, np.arange(n_columns), baseline)
            and _has_only_known_codes(layout, positions, values)
        ):
            raise NNBoostError("The model's summary of its columns does not fit those columns")
        return cls(layout, baseline, n_quantiles, values, positions)


def _state(
    baseline: NDArray[Any], n_quantiles: int, values: NDArray[Any], positions: NDArray[Any]
) -> dict[str, NDArray[Any]]:
    return {
        "baseline": baseline,
        "n_quantiles": np.array([n_quantiles], np.int32),
        "values": values,
        "positions": positions,
    }


def _has_only_known_codes(layout: Layout, positions: NDArray[Any], values: NDArray[Any]) -> bool:
    n_levels = np.full(len(layout.numeric) + len(layout.categorical), np.nan)
    n_levels[list(layout.categorical)] = layout.n_levels
    limits = n_levels[positions]
    return not np.any(~np.isnan(limits) & ((values < 0) | (values >= limits)))


def _summarise(columns: Columns) -> dict[str, NDArray[Any]]:
    layout = columns.layout
    baseline = np.zeros(len(layout.numeric) + len(layout.categorical))
    n_rows = min(columns.n_rows, _SAMPLE_ROWS)
    if n_rows == 0:
        return {}
    rows = np.sort(random_stream(0, "summary").choice(columns.n_rows, n_rows, replace=False))
    numeric, width = np.arange(len(layout.numeric)), len(baseline)
    if columns.is_sparse:
        counts = np.bincount(columns.sparse_numbers(rows).indices, minlength=len(numeric))
        width = int(counts.sum()) // n_rows + len(layout.categorical) + 1
        # Every quantile of a rarer column is zero.
        numeric = np.flatnonzero(counts >= n_rows // (2 * _MAX_QUANTILES))
    n_quantiles = min(int(np.clip(_VALUES_KEPT // width, _MIN_QUANTILES, _MAX_QUANTILES)), n_rows)
    picks = (2 * np.arange(n_quantiles) + 1) * n_rows // (2 * n_quantiles)

    all_values, all_positions = [np.empty(0)], [np.empty(0, np.int64)]
    for positions, ordered, typical in _sorted_blocks(columns, rows, numeric):
        baseline[positions] = typical
        quantiles = ordered[:, picks]
        kept = differs(quantiles, typical[:, None])
        all_values.append(quantiles[kept])
        all_positions.append(np.repeat(positions, kept.sum(axis=1)))
    values, positions = np.concatenate(all_values), np.concatenate(all_positions)
    order = np.argsort(positions, kind="stable")
    return _state(baseline, n_quantiles, values[order], positions[order].astype(np.int32))


def _sorted_blocks(
    columns: Columns, rows: NDArray[np.int64], numeric: NDArray[np.int64]
) -> Iterator[tuple[NDArray[np.int64], NDArray[np.float64], NDArray[np.float64]]]:
    """Yield some columns' positions, sorted values (columns, rows) and typical values."""
    layout, step = columns.layout, BLOCK_CELLS // len(rows)
    for start in range(0, len(numeric), step):
        which = numeric[start : start + step]
        ordered = np.sort(columns.numbers(rows, which).T)  # NaN sorts last
        n_present = np.count_nonzero(~np.isnan(ordered), axis=1)
        medians = ordered[np.arange(len(which)), np.maximum(n_present - 1, 0) // 2]
        typical = np.where(2 * n_present < len(rows), np.nan, medians)
        yield np.array(layout.numeric)[which], ordered, typical
    if layout.categorical:
        codes = columns.codes(rows).T
        commonest = np.array([np.bincount(column + 1).argmax() - 1 for column in codes])
        ordered = np.sort(codes_as_floats(codes))
        yield np.array(layout.categorical), ordered, codes_as_floats(commonest)
