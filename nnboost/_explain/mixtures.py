"""Shapley values and interactions as weighted differences between the scores of mixed rows.

A mixture takes some cells from the explained row and the rest from a reference row, which stands
for the background. A plan lists the mixtures and their weights, the same for every explained row.
"""

from collections.abc import Iterable, Iterator
from itertools import combinations
from math import comb

import numpy as np
from scipy.sparse import csr_array

from nnboost._data.patched_rows import BLOCK_CELLS, PatchedRows
from nnboost._explain.shapley import Floats, Score
from nnboost._explain.walks import distinct_scores
from nnboost._utils.arrays import chunks

#: (target, weight, reference, taken, column): result `target` gains `weight` times the change
#: in score as `column` joins `taken`, the columns, as bits, that do not come from `reference`.
Step = tuple[int, float, int, int, int]


class Plan:
    """The mixtures that some steps need, each once, and how their scores become results."""

    def __init__(
        self, score: Score, references: PatchedRows, steps: Iterable[Step], n_targets: int
    ) -> None:
        self._score, self.n_outputs = score, score(references).shape[1]
        n_columns = len(references.baseline)
        places: dict[tuple[int, int], int] = {}

        def place(reference: int, taken: int) -> int:
            is_whole = taken.bit_count() == n_columns
            return places.setdefault((0 if is_whole else reference, taken), len(places))

        table = [(t, w, place(a, bits), place(a, bits | 1 << j)) for t, w, a, bits, j in steps]
        targets, weights, self._before, self._after = map(np.array, zip(*table, strict=True))
        self._weights = csr_array((weights, (targets, range(len(table)))), (n_targets, len(table)))
        self._references = references.cells()[[reference for reference, _ in places]]
        self._taken = (
            np.array([[bits >> j & 1 for j in range(n_columns)] for _, bits in places]) > 0
        )
        self._block_rows = BLOCK_CELLS // 4 // (len(places) * (n_columns + self.n_outputs)) + 1

    def run(self, rows: PatchedRows) -> Floats:
        """The results, of shape (rows, targets, outputs)."""
        parts = chunks(rows.n_rows, self._block_rows)
        return np.concatenate([self._run_block(rows.take(part)) for part in parts])

    def _run_block(self, rows: PatchedRows) -> Floats:
        mixed = np.where(self._taken, rows.cells()[:, None], self._references)
        scores = distinct_scores(self._score, rows.dense(mixed[0]), mixed)
        return np.stack([self._weights @ (own[self._after] - own[self._before]) for own in scores])


def all_walks(n_references: int, n_columns: int) -> Iterator[Step]:
    """The definition of Shapley values."""
    for column in range(n_columns):
        for reference, taken, weight in _all_contexts(n_references, n_columns, {column}):
            yield column, weight, reference, taken, column


def pair_steps(
    n_references: int, n_columns: int, pairs: Iterable[tuple[int, int]], is_exact: bool
) -> Iterator[Step]:
    """Half of what one column of a pair changes in the other's effect, as SHAP counts it.

    An estimate takes all other columns from the reference, and at the next reference from the row.
    """
    for target, (i, j) in enumerate(pairs):
        others = (1 << n_columns) - 1 - (1 << i) - (1 << j)
        contexts = (
            _all_contexts(n_references, n_columns, {i, j})
            if is_exact
            else (
                (reference, others * (reference % 2), 1 / n_references)
                for reference in range(n_references)
            )
        )
        for reference, taken, weight in contexts:
            yield target, -weight / 2, reference, taken, j
            yield target, weight / 2, reference, taken | 1 << i, j


def _all_contexts(
    n_references: int, n_columns: int, without: set[int]
) -> Iterator[tuple[int, int, float]]:
    """Each reference and set of the other columns, with its chance of coming first in an order."""
    others = [1 << j for j in range(n_columns) if j not in without]
    for size in range(len(others) + 1):
        weight = 1 / (n_references * (len(others) + 1) * comb(len(others), size))
        for chosen in combinations(others, size):
            for reference in range(n_references):
                yield reference, sum(chosen), weight
