"""Shapley values against a distribution, for any model that can score rows.

A small case is computed by the definition (`mixtures`), a narrow table by `sampling`, and a wide
one from a single reference row (`shapley`). What that row misses of a column's own effect is
measured once, as the column's mean attribution over the background, and moved into the bias.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from tqdm import tqdm

from nnboost._data.columns import Columns
from nnboost._data.patched_rows import DenseRows, PatchedRows
from nnboost._explain.mixtures import Plan, all_walks
from nnboost._explain.sampling import Sampler
from nnboost._explain.shapley import Floats, Integers, Score, shapley_values
from nnboost._explain.walks import BlackBox, Part, padded_scores
from nnboost._model.summary import Summary
from nnboost._utils import logs
from nnboost._utils.arrays import chunks
from nnboost._utils.streams import random_stream
from nnboost.errors import NNBoostError

#: The most scores that a row's exact values may cost.
_EXACT_BUDGET = 4096
#: The references of interactions and rare cells hold about this many cells.
_REFERENCE_CELLS = 96
_MOST_REFERENCES, MOST_BACKGROUND = 16, 512
_BLOCK_ROWS, _SAMPLED_BLOCK_ROWS, _QUIET_SECONDS = 64, 512, 2
#: "split" importances are whole numbers that add up to about this.
_SPLIT_TOTAL = 10_000


class Explainer:
    """Attributions of `score`, measured from `background` or else from the training columns.

    `parts` maps the count of columns to parts that add up to `score`, but for a constant.
    """

    def __init__(
        self,
        score: Score,
        summary: Summary,
        background: Columns | None = None,
        parts: Callable[[int], list[Part]] = lambda _: [],
    ) -> None:
        self._score, self._parts, self.summary = score, parts, summary
        self.n_columns = len(summary.baseline)
        self.n_references = min(_REFERENCE_CELLS // self.n_columns, _MOST_REFERENCES)
        #: With more columns there is one reference, and the walks from it adapt to each row.
        self.is_narrow = self.n_references > 1
        self.is_given = background is not None
        #: Columns that are measured from an empty cell.
        self.blank = [] if self.is_given else [*summary.layout.text, *summary.layout.vectors]
        if background is None:
            self.background = summary.synthetic_rows
        elif background.n_rows == 0:
            raise NNBoostError("background has no rows")
        else:
            rows = sample_of_rows(background.n_rows, MOST_BACKGROUND)
            self.background = summary.typical_row.read(background, rows)
        n_mixtures = self.background.n_rows << self.n_columns
        #: Costly results of other modules, which last as long as this explainer.
        self.cache: dict[type, Any] = {}
        self.is_exact = self.is_given and n_mixtures <= _EXACT_BUDGET
        self._is_sampled = self.is_narrow and not self.is_exact

    def against(self, background: Columns) -> Self:
        return type(self)(self._score, self.summary, background, self._parts)

    def score(self, rows: PatchedRows | DenseRows) -> Floats:
        """Raw scores, which are the same for a row whatever comes with it."""
        return padded_scores(self._score, rows)

    @cached_property
    def bias(self) -> Floats:
        """(outputs,): what a row's values start from."""
        if self._is_sampled:
            return self.score(self._sampler.origin).mean(axis=0)
        return self.score(self.references).mean(axis=0) + self._offsets.sum(axis=0)

    def blocks(self, columns: Columns) -> Iterator[tuple[slice, PatchedRows, Floats]]:
        """Some rows at a time: their places, their cells, and values (rows, columns, outputs)."""
        is_quiet = not logs.is_watched()
        size = _SAMPLED_BLOCK_ROWS if self._is_sampled else _BLOCK_ROWS
        with tqdm(total=columns.n_rows, unit="row", delay=_QUIET_SECONDS, disable=is_quiet) as bar:
            for part in chunks(columns.n_rows, size):
                rows = self.references.read(columns, np.arange(part.start, part.stop))
                yield part, rows, self._values(rows)
                bar.update(rows.n_rows)

    def contributions(self, columns: Columns, like: Any = None) -> Any:
        """Each column's part in each raw score, then the bias, as LightGBM lays them.

        That is (rows, outputs × (columns + 1)), or, if `like` is sparse, a matrix for each output.
        """
        if sparse.issparse(like):
            return self._sparse_contributions(columns, like.format)
        table = np.empty((columns.n_rows, len(self.bias), self.n_columns + 1))
        table[:, :, -1] = self.bias
        for part, _, values in self.blocks(columns):
            table[part, :, :-1] = values.swapaxes(1, 2)
        return table.reshape(len(table), table.shape[1] * table.shape[2])

    def sizes(self, rows: PatchedRows | None = None) -> Floats:
        """(columns, outputs): the mean absolute value over these rows, or over the background."""
        column, shares = (self._background_shares if rows is None else self._shares(rows))[1:]
        offsets = self._offsets  # a cell that has no share is left with its column's offset
        totals = self._totals(column, abs(shares - offsets[column]) - abs(offsets[column]))
        sizes = totals / (rows or self.background).n_rows + abs(offsets)
        return sizes + self._rare_moment(1) if rows is None else sizes

    def importance(self, importance_type: str) -> NDArray[Any]:
        """Sum up each column's values over the background.

        "split" is the column's share of all absolute values, in ten-thousandths, as int32.
        "gain" is the variance of its value, summed over the outputs, as float64.
        """
        if importance_type == "split":
            sizes = self.sizes().sum(axis=1)
            return np.rint(_SPLIT_TOTAL * sizes / (sizes.sum() or 1)).astype(np.int32)
        if importance_type == "gain":
            variance = self._moment(2) - self._moment(1) ** 2 + self._rare_moment(2)
            return variance.sum(axis=1).clip(min=0)
        raise NNBoostError(f"importance_type must be 'split' or 'gain', not {importance_type!r}")

    def strata(self, count: int) -> PatchedRows:
        """Rows in which each column takes this many of its quantiles, in a shuffled order."""
        background, stream = self.background, random_stream(0, "anchors")
        varying = np.unique(background.patches.indices).astype(np.int64)
        picks = (2 * np.arange(count) + 1) * background.n_rows // (2 * count)
        cells = stream.permuted(np.sort(background.cells(varying), axis=0)[picks], axis=0)
        cells[:, np.isin(varying, self.blank)] = np.nan
        return background.with_cells(cells, varying)

    @cached_property
    def references(self) -> PatchedRows:
        background = self.background
        if not self.is_narrow:
            baseline = self.strata(1).cells()[0] if self.is_given else background.baseline
            return replace(background, baseline=baseline).with_cells(baseline[None])
        if self.is_exact:
            return background
        if self.is_given and background.n_rows <= self.n_references:
            count = self.n_references - self.n_references % background.n_rows
            return background.take(np.arange(count) % background.n_rows)
        return self.strata(self.n_references)

    @cached_property
    def _plan(self) -> Plan:
        steps = all_walks(self.references.n_rows, self.n_columns)
        return Plan(self.score, self.references, steps, self.n_columns)

    @cached_property
    def _sampler(self) -> Sampler:
        n_outputs = self.score(self.references).shape[1]
        parts = self._parts(self.n_columns) or [BlackBox(self._score, self.n_columns)]
        return Sampler(parts, self.background, self.blank, self.is_given, n_outputs)

    def _values(self, rows: PatchedRows) -> Floats:
        if self._is_sampled:
            return self._sampler.values(rows, self.score(rows), self.bias)
        values = np.zeros((rows.n_rows, *self._offsets.shape))
        row, column, shares = self._shares(rows)
        values[row, column] = shares
        return values - self._offsets

    def _shares(self, rows: PatchedRows) -> tuple[Integers, Integers, Floats]:
        """Values that still hold their offsets: some cells' rows, columns and (cells, outputs)."""
        if self.is_narrow:
            values = self._plan.run(rows) if self.is_exact else self._sampler.rough_values(rows)
            row, column = np.indices(values.shape[:2]).reshape(2, -1)
            return row, column, values[row, column]
        shares, _ = shapley_values(self.score, rows, self.summary.varies)
        return rows.row_of_patch(), rows.patches.indices, shares

    @cached_property
    def _background_shares(self) -> tuple[Integers, Integers, Floats]:
        rows = self.background
        return self._shares(self.references.with_cells(rows.cells()) if self.is_given else rows)

    def _totals(self, column: Integers, shares: Floats) -> Floats:
        totals = np.zeros((self.n_columns, shares.shape[1]))
        np.add.at(totals, column, shares)
        return totals

    def _moment(self, power: int) -> Floats:
        _, column, shares = self._background_shares
        return self._totals(column, shares**power) / self.background.n_rows

    def _rare_moment(self, power: int) -> Floats:
        """What cells too rare for any quantile, such as a flag's, add to an absolute moment."""
        column, shares, effects = self._rare_effects
        return self._totals(column, shares[:, None] * abs(effects) ** power)

    @cached_property
    def _rare_effects(self) -> tuple[Integers, Floats, Floats]:
        """Each rare cell's column and share of the rows, and how far it moves the references."""
        references, (column, cells, shares) = self.references, self.summary.rare_cells()
        before = self.score(references)
        if self.is_given or len(column) == 0:
            return column[:0], shares[:0], before[:0]
        n = references.n_rows
        old = references.patches[np.tile(np.arange(n), len(column))].tocoo()
        where = np.r_[old.row, np.arange(old.shape[0])], np.r_[old.col, column.repeat(n)]
        patches = sparse.csr_array((np.r_[old.data, cells.repeat(n)], where), shape=old.shape)
        after = self.score(replace(references, patches=patches)).reshape(len(column), *before.shape)
        return column, shares, abs(after - before).mean(axis=1)

    @cached_property
    def _offsets(self) -> Floats:
        if self.is_exact:
            return np.zeros((self.n_columns, self._plan.n_outputs))
        offsets = self._moment(1)
        offsets[self.blank] = 0
        return offsets

    def _sparse_contributions(self, columns: Columns, format: str) -> Any:
        """Measured from the typical row, since only that leaves most of them zero."""
        rows = self.summary.typical_row.read(columns, np.arange(columns.n_rows))
        shares, bias = shapley_values(self._score, rows, self.summary.varies)
        matrix_type = sparse.csc_matrix if format == "csc" else sparse.csr_matrix
        patches, matrices = rows.patches, []
        for values, constant in zip(shares.T, bias, strict=True):
            body = sparse.csr_array((values, patches.indices, patches.indptr), shape=patches.shape)
            last = sparse.csr_array(np.full((rows.n_rows, 1), constant))
            matrices.append(matrix_type(sparse.hstack([body, last])))
        return matrices[0] if len(matrices) == 1 else matrices


def sample_of_rows(n_rows: int, most: int) -> Integers:
    """All rows, or always the same random `most` of them, in order."""
    return np.sort(random_stream(0, "rows").choice(n_rows, min(n_rows, most), replace=False))
