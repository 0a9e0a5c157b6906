"""A linear model with an effect for each category, and for the pairs and slopes that matter."""

from dataclasses import replace
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.sparse import csr_array

from nnboost._data.columns import Columns
from nnboost._encoding import screening
from nnboost._encoding.block import Positions, TrainingTable
from nnboost._encoding.blocks.codes import Codes
from nnboost._encoding.cells import CHUNK_ROWS, Cells, TableCells, as_codes
from nnboost._encoding.identifiers import merged_counts
from nnboost._encoding.ridge import PartlyDense, RidgeScore
from nnboost._encoding.scaling import centre_and_spread, standardised
from nnboost._utils.arrays import (
    Array,
    Doubles,
    Indices,
    chunks,
    floats,
    namespace,
    soft_clip,
    take_columns,
    take_rows,
)
from nnboost._utils.privacy import MIN_ROWS
from nnboost._utils.streams import random_stream

#: The score is worth having if two columns have this many categories, whose target encodings would
#: confound each other, or if a pair or slope of an identifier has this z-score, or if an identifier
#: has this importance: its target encoding alone left 6% more error.
_MANY_CATEGORIES, _STRONG_Z_SCORE, _STRONG_IMPORTANCE = 128, 15.0, 0.5
_MOST_COLUMNS, _MOST_CELLS = 48, 1 << 20
_SCREENED_ROWS, _BLOCK_ROWS = 50_000, 1 << 16
#: Codes stay below this, so that their products with multipliers below `_PRIME` fit in int64.
_SPAN, _PRIME = 1 << 27, 2**34 - 41
#: Past so many more lookups than keys, a hash table repays its making.
_LEAST_HASHED = 4096
#: Whole numbers are categories if each has this many rows, on average.
_ROWS_PER_VALUE = 8


class CategoryEffects(RidgeScore):
    """A ridge score with main effects, interactions of two categories, and slopes within one:

        score = Σ over terms (a, b, x) of  coefficient[term, category in a, category in b] · x

    Any of a, b and x may be absent. Only the combinations that training rows have are stored, by
    their keys. `columns` are those with codes; whole numbers that repeat count as categories too.
    """

    strengths = (1, 1 / 4, 1 / 16, 1 / 64)

    codes: Codes
    numeric: Indices
    centre: Doubles
    spread: Doubles
    #: Which of the numbers are categories, and the least of each.
    whole: Indices
    least: Doubles
    #: (3, terms). Each term's a, b and x, counted from 1, or 0 for none.
    terms: Indices
    #: The combinations that have coefficients, in rising order.
    keys: Indices
    #: A key is a salted hash: (term, a, b) · multipliers mod modulus.
    multipliers: Indices
    modulus: int

    @classmethod
    def fit(cls, data: TrainingTable) -> list[Self]:
        codes, none = Codes.of(data), np.zeros(0, np.int64)
        sizes, is_left_out = codes.n_categories, np.isin(codes.columns, _weak_fractions(data))
        usable = np.flatnonzero((sizes > 1) & (sizes < _SPAN) & ~is_left_out)
        codes = codes.take(usable[np.argsort(-sizes[usable], kind="stable")[:_MOST_COLUMNS]])
        free = np.flatnonzero(~np.isin(data.direct, data.constrained))[:_MOST_COLUMNS]
        sample = data.sample[:, free]
        n_values = np.array([_count_whole_values(each) for each in sample.T], np.int64)
        whole = np.flatnonzero(n_values * ~np.isin(data.direct[free], codes.columns))
        sizes = np.r_[codes.n_categories, n_values[whole]]
        if sizes.max(initial=0) < screening.IDENTIFIER_CATEGORIES:
            return []
        centre, spread = centre_and_spread(sample)
        block = cls(
            columns=codes.columns,
            coefficients=np.zeros((0, data.target.n_components), np.float32),
            codes=codes,
            numeric=data.direct[free],
            centre=centre,
            spread=spread,
            whole=whole,
            least=np.nanmin(sample[:, whole], 0),
            terms=none,
            keys=none,
            multipliers=random_stream(data.n_rows, "keys").integers(1, _PRIME, 3),
            modulus=_PRIME,
        )
        found = data.peers.first(block._screen(data, sizes))
        strong = [term[0] - 1 for term, evidence in found.items() if evidence > _STRONG_Z_SCORE]
        importance = np.array([data.findings.importance.get(i, 0) for i in codes.columns.tolist()])
        strong += np.flatnonzero(importance > _STRONG_IMPORTANCE).tolist()
        has_identifier = (sizes[strong] >= screening.IDENTIFIER_CATEGORIES).any()
        if not has_identifier and (codes.n_categories > _MANY_CATEGORIES).sum() < 2:
            return []
        numbers = [(0, 0, 1 + number) for number in range(len(free))]
        main_effects = [(1 + kind, 0, 0) for kind in range(len(sizes))]
        block = replace(block, terms=np.array([*numbers, *main_effects, *found]).T.copy())
        block = replace(block, keys=block._common_keys(data))
        return [block] if len(block.keys) else []

    def design_blocks(self, table: Columns) -> list[PartlyDense]:
        """A slope within no category has one key, so its column is dense."""
        design, index, is_dense = [], pd.Index(self.keys), ~self.terms[:2].any(0)

        def placed(keys: Positions, values: Array) -> csr_array:
            places = index.get_indexer(keys.ravel()).astype(np.int32)
            starts = np.arange(len(keys) + 1, dtype=np.int32) * keys.shape[1]
            parts = (values.ravel() * (places >= 0), places.clip(min=0), starts)
            matrix = csr_array(parts, (len(keys), len(index)))
            matrix.eliminate_zeros()
            return matrix

        def read(rows: slice) -> tuple[Array, Array, Array]:
            codes, numbers = self._read(TableCells(table, rows))
            values = (numbers.take(self.terms[2, own], 1) for own in (~is_dense, is_dense))
            return self._keys(codes, np.flatnonzero(~is_dense)), *values

        keys = self._keys(np.zeros((1, 1), np.int64), np.flatnonzero(is_dense))
        where = placed(keys.T, np.ones(is_dense.sum(), np.float32))
        for rows in chunks(table.n_rows, _BLOCK_ROWS):
            starts = range(rows.start, rows.stop, CHUNK_ROWS)
            parts = (read(slice(start, min(start + CHUNK_ROWS, rows.stop))) for start in starts)
            keys, values, dense = map(np.concatenate, zip(*parts, strict=True))
            design.append(PartlyDense(placed(keys, values), dense, where))
        return design

    def transform(self, cells: Cells) -> Array:
        places, values = self._entries(cells)
        terms = take_rows(self.coefficients, places) * values[:, :, None]
        return namespace(values).sum(terms, axis=1)

    def is_sound(self) -> bool:
        is_hash = self.modulus > 0 and self.multipliers.shape == (3,)
        return is_hash and len(self.keys) == len(self.coefficients) and bool(all(self.spread > 0))

    def _read(self, cells: Cells) -> tuple[Array, Array]:
        """Codes from 1 after a column of zeros, and scaled numbers after a column of ones."""
        codes = self._read_codes(cells)
        numbers = [floats(codes[:, :1] + 1)]
        if len(self.numeric):
            raw = cells.numbers(self.numeric)
            numbers.append(floats(soft_clip(standardised(raw, self.centre, self.spread))))
        return codes, namespace(codes).concat(numbers, axis=1)

    def _read_codes(self, cells: Cells) -> Array:
        codes = [self.codes.read(cells)] if len(self.columns) else []
        if len(self.whole):
            whole = take_columns(cells.numbers(self.numeric), self.whole)
            codes.append(as_codes(whole - self.least, _SPAN))
        return namespace(codes[0]).concat([codes[0][:, :1] * 0 - 1, *codes], axis=1) + 1

    def _keys(self, codes: Array, only: Positions | None = None) -> Array:
        """Shape (rows, terms), for all the terms or only some."""
        terms, m = self.terms if only is None else self.terms[:, only], self.multipliers
        first, second = take_columns(codes, terms[0]), take_columns(codes, terms[1])
        own = np.arange(terms.shape[1]) if only is None else only
        number = namespace(codes).asarray(own, device=codes.device)
        return (number * m[:1] + first * m[1:2] + second * m[2:]) % self.modulus

    def _entries(self, cells: Cells) -> tuple[Array, Array]:
        """Each term's row of `coefficients` and its factor, which is zero for an unknown key."""
        codes, numbers = self._read(cells)
        keys = self._keys(codes)
        if isinstance(keys, np.ndarray) and keys.size > len(self.keys) + _LEAST_HASHED:
            places = pd.Index(self.keys).get_indexer(keys.ravel()).reshape(keys.shape)
        else:
            places = namespace(keys).searchsorted(self.keys, keys).clip(max=len(self.keys) - 1)
        return places, take_columns(numbers, self.terms[2]) * floats(self.keys[places] == keys)

    def _screen(self, data: TrainingTable, sizes: Positions) -> dict[screening.Term, float]:
        rows = np.flatnonzero(data.target.weight > 0)
        rows = rows[:: 1 + len(rows) * data.peers.size // _SCREENED_ROWS]
        own = (*self._read(TableCells(data.table, rows)), data.target.weighted[rows])
        parts = zip(*data.peers.gather((*own, data.target.weight[rows])), strict=True)
        codes, numbers, weighted, weight = map(np.concatenate, parts)
        return screening.best_terms(codes, numbers, weighted, weight, sizes, len(self.columns))

    def _common_keys(self, data: TrainingTable) -> Positions:
        """The commonest of the combinations that repeat.

        Pairs were chosen for their effect, and so were the rare categories of a vocabulary. Whole
        numbers were not, so they need `MIN_ROWS` rows.
        """
        rows = np.flatnonzero(data.target.weight > 0)
        is_number = (self.terms[1] == 0) & (self.terms[0] > len(self.columns))
        is_dense = ~self.terms[:2].any(0)
        others = np.flatnonzero(~(is_number | is_dense))
        of_numbers: list[tuple[Positions, Positions]] = []
        of_others: list[tuple[Positions, Positions]] = []
        for part in chunks(len(rows), _BLOCK_ROWS):
            codes = self._read_codes(TableCells(data.table, rows[part]))
            of_numbers.append(np.unique_counts(self._keys(codes, np.flatnonzero(is_number))))
            of_others.append(np.unique_counts(self._keys(codes, others)))
            # A slope within no category has the same key in every row.
            keys = self._keys(codes[:1], np.flatnonzero(is_dense))[0]
            of_others.append((keys, np.full(len(keys), len(codes))))
        common = []
        for found, min_rows in ((of_numbers, MIN_ROWS), (of_others, 2)):
            keys, counts = merged_counts(data.peers.gather(merged_counts(found)))
            common.append((keys[counts >= min_rows], counts[counts >= min_rows]))
        keys, counts = merged_counts(common)
        return np.sort(keys[np.argsort(-counts, kind="stable")[:_MOST_CELLS]])


def _weak_fractions(data: TrainingTable) -> list[int]:
    """Identifiers that are more likely recurring prices. One as a category cost 3% more error."""
    return [
        column
        for column, each in data.findings.identifiers.items()
        if (each.values % 1).any() and data.findings.importance[column] <= _STRONG_IMPORTANCE
    ]


def _count_whole_values(numbers: NDArray[np.float64]) -> int:
    """The count of distinct values if they are whole numbers that can be categories, or else 0."""
    values = np.unique(numbers[~np.isnan(numbers)])
    is_few = 1 < len(values) < len(numbers) / _ROWS_PER_VALUE and values[-1] < values[0] + _SPAN
    return len(values) if is_few and (values == np.floor(values)).all() else 0
