"""Walks through lookup tables, whose hashes are sums over the few columns that each reads."""

from collections.abc import Iterator
from typing import Self

import numpy as np

from nnboost._data.patched_rows import DenseRows
from nnboost._encoding.cells import TableCells
from nnboost._explain.shapley import Integers
from nnboost._explain.walks import Bools, Part, Walker, mixtures
from nnboost._model.lookup import LookupTables
from nnboost._utils.arrays import Array, chunks

#: So many lookups at a time stay in the cache.
_CHUNK_LOOKUPS = 1 << 15
#: The cell of a NaN coordinate, which makes the hash negative.
_NO_CELL = -1e30


class Tables(Part):
    """Those of some tables that read equally many columns. They must have no entities."""

    cost = 12

    def __init__(self, tables: LookupTables, factor: float, some: Integers, reads: Bools) -> None:
        self._tables, self._some, self._units = tables, some, tables.units[some] * factor
        self.columns = np.nonzero(reads.any(axis=2))[1].reshape(len(some), -1)
        #: (tables, columns, axes)
        own = np.take_along_axis(reads, self.columns[..., None], axis=1)
        self._multipliers = own * tables.multipliers.T[some, None]

    @classmethod
    def of(cls, tables: LookupTables, factor: float, n_columns: int) -> Iterator[Self]:
        numbers, categorical = tables.coordinates.numbers, tables.coordinates.categorical
        origins = np.r_[numbers.columns, categorical] if numbers else categorical
        origins = np.where(tables.multipliers, origins[tables.places], -1)
        reads = origins.T[:, None] == np.arange(n_columns)[:, None]
        counts = reads.any(axis=2).sum(axis=1)
        for count in np.unique(counts[counts > 0]):
            yield cls(tables, factor, np.flatnonzero(counts == count), reads[counts == count])

    def walker(self, references: DenseRows, steps: Integers) -> Walker:
        tables, is_taken = self._tables, mixtures(steps)
        own = self._hashes(references, np.arange(references.n_rows).reshape(len(steps), -1))
        rest, taken = ~is_taken @ own.swapaxes(1, 2)[..., None], is_taken.astype(float)
        sizes, starts = (
            each[self._some, None, None, None] for each in (tables.sizes, tables.starts)
        )

        def scores(rows: DenseRows, picks: Integers) -> Array:
            shares = self._hashes(rows, picks.T.reshape(1, -1))
            shares = shares.reshape(*shares.shape[:2], *picks.T.shape).swapaxes(1, 2)
            out = np.empty((*taken.shape[:3], len(picks), self._units.shape[1]))
            for some in chunks(len(out), _CHUNK_LOOKUPS // out[0].size + 1):
                hashes = taken[some] @ shares[some]
                hashes += rest[some]
                is_lost = hashes < 0
                # An integer remainder is slow. With the half, no quotient rounds past a whole one.
                hashes -= np.floor((hashes + 0.5) / sizes[some]) * sizes[some] - starts[some]
                hashes[is_lost] = 0
                values = tables.values.take(hashes.astype(np.int64), axis=0)
                np.multiply(values, self._units[some, None, None, None], out[some])
            return out

        return scores

    def _hashes(self, rows: DenseRows, picks: Integers) -> Array:
        """(tables, columns, any): each column's share, for the rows at (tables or 1, any)."""
        tables, some = self._tables, self._some
        coordinates = tables.coordinates(TableCells(rows, slice(0, rows.n_rows)))
        along = coordinates[picks[:, None], tables.places.T[some, :, None]]
        cells = np.floor(along * tables.scales.T[some, :, None] + tables.offsets.T[some, :, None])
        return self._multipliers @ np.nan_to_num(cells, nan=_NO_CELL).astype(float)
