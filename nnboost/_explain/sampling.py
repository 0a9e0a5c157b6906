"""Shapley values against a background, from as many walks as the model needs.

A walk turns a *reference* row into the explained row one column at a time, and credits each column
with the change in score. Each reference is walked in one order and its reverse, and the estimate
is the mean over the references. Five things make a few of them enough:

- References and orders come from a Sobol sequence. At 8 references that divided the error of
  random ones by 1.6 to 6.
- Each network of the model has other references. They compute much the same function, so their
  errors cancel: at 4 references the error is up to 2.2 times smaller.
- Pilot rows try many references, and keep those that stand best for them all. At 4 references
  that divided the error by 1.1 to 2.4. They also tell how many each network needs.
- The true values have a mean of zero over the background, so the estimates' mean is subtracted.
  That leaves no error in an additive model.
- A row whose two largest values are too close to rank takes more references.

A fitted sum of products, whose values have a closed form, is not worth it as a control variate:
it took a quarter off the error on one table, and nothing on another.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from nnboost._data.patched_rows import BLOCK_CELLS, DenseRows, PatchedRows, differs
from nnboost._explain.designs import herded_rows, quantile_rows, ranks, sobol_points
from nnboost._explain.selection import allocation, chosen_walks, held_out_errors
from nnboost._explain.shapley import Floats, Integers, Score
from nnboost._utils.arrays import FEW_ROWS, chunks

#: The mean standard error that is aimed at, as a share of the mean absolute value.
_TOLERANCE = 0.02
#: Past this many references for each part on average, and this many in all, the time is not worth
#: it: twice as many leave 0.7 of the error.
_MOST_EACH, _MOST_IN_ALL = 16, 768
#: Nor is it past this many on average, however few the parts.
_MOST_EVER = 64
#: The references that are laid out for a part. A power of two keeps them evenly spread.
_LAID_OUT = 512
_ROUGH_REFERENCES = 4
#: The most scores of an average part that a row may cost, unless its largest values are close.
_BUDGET = 1152
#: The pilot's rows, the references that it tries for each that it keeps, and how many are enough
#: to choose from: twice that gained little.
_PILOT_ROWS, _PILOT_STEP, _ENOUGH_TRIED = 32, 8, 32
#: It tries this many totals of references, each a fixed multiple of the last.
_N_TOTALS = 16
#: Values are close within this many standard errors, and then take this many times the references.
_CLOSE_ERRORS, _CLOSE_FACTOR = 1, 4
#: Centring pairs each reference with this many rows, from this many shuffles of the quantiles.
_CENTRING_ROWS, _N_SHUFFLES = 32, 8
#: Fewer rows take another path through a model, which differs in the last digits.
_FEWEST_ROWS = FEW_ROWS + 1


def padded_scores(score: Score, rows: PatchedRows | DenseRows) -> Floats:
    if rows.n_rows >= _FEWEST_ROWS:
        return score(rows)
    return score(rows.take(np.arange(_FEWEST_ROWS) % rows.n_rows))[: rows.n_rows]


@dataclass(frozen=True)
class Walks:
    """One part of a model, with its references and an order of the columns for each."""

    score: Score
    references: Floats  # (references, columns)
    #: (references, columns): the step at which each column changes.
    steps: Integers

    def take(self, picks: Integers | slice) -> Self:
        return replace(self, references=self.references[picks], steps=self.steps[picks])

    def values(self, rows: PatchedRows) -> Floats:
        """(rows, columns, outputs): the mean over all references."""
        count = len(self.references)
        row, reference = np.indices((rows.n_rows, count)).reshape(2, -1)
        return self._sums(rows, row, reference, row, np.full(len(row), 1 / count))

    def centred_credits(self, rows: PatchedRows) -> Floats:
        """(references, rows, columns). The rows take the outputs in turn."""
        reference, row = np.indices((len(self.references), rows.n_rows)).reshape(2, -1)
        credits = self._sums(rows, row, reference, np.arange(len(row)), np.ones(len(row)))
        credits = credits.reshape(-1, rows.n_rows, *credits.shape[1:])
        credits -= credits.mean(axis=1, keepdims=True)
        return np.stack([credits[:, i, :, i % credits.shape[3]] for i in range(rows.n_rows)], 1)

    def mean(self, rows: PatchedRows) -> Floats:
        """An estimate of the mean of `values`, in which a reference meets only some of the rows.

        All rows weigh the same, as do all references, so it is exact for an additive model.
        """
        count, n_rows = len(self.references), rows.n_rows
        # One line is cut evenly among the rows and among the references. Each piece is a pair.
        cuts = np.union1d(np.arange(n_rows + 1) * count, np.arange(count + 1) * n_rows)
        row, reference = cuts[:-1] // count, cuts[:-1] // n_rows
        return self._sums(rows, row, reference, 0 * row, np.diff(cuts) / cuts[-1])[0]

    def _sums(
        self, rows: PatchedRows, row: Integers, reference: Integers, slot: Integers, weights: Floats
    ) -> Floats:
        """(slots, columns, outputs): weighted credits of some pairs of a row and a reference."""
        cells = rows.cells()
        ends = padded_scores(self.score, rows.dense(np.vstack([cells, self.references])))
        sums = np.zeros((slot[-1] + 1, cells.shape[1], ends.shape[1]))
        cells_per_pair = 2 * cells.shape[1] * (cells.shape[1] + ends.shape[1])
        for some in chunks(len(row), BLOCK_CELLS // 8 // cells_per_pair + 1):
            own, other = np.tile(row[some], 2), np.tile(reference[some], 2)
            steps = self.steps[reference[some]]
            steps = np.vstack([steps, cells.shape[1] - 1 - steps])
            first, last = ends[len(cells) + other], ends[own]
            credits = self._credits(rows, self.references[other], cells[own], steps, first, last)
            np.add.at(sums, slot[some], sum(np.split(credits, 2)) * weights[some, None, None] / 2)
        return sums

    def _credits(
        self,
        like: PatchedRows,
        starts: Floats,
        goals: Floats,
        steps: Integers,
        first_scores: Floats,
        last_scores: Floats,
    ) -> Floats:
        """(walks, columns, outputs). A step that changes no cell needs no score."""
        is_change = np.take_along_axis(differs(starts, goals), steps.argsort(axis=1), axis=1)
        n_changes = is_change.cumsum(axis=1)
        is_midway = (n_changes > 0) & (n_changes < n_changes[:, -1:])
        scores = np.where(n_changes[..., None] > 0, last_scores[:, None], first_scores[:, None])
        if is_midway.any():
            walk, step = np.nonzero(is_new := is_change & is_midway)
            mixed = np.where(steps[walk] <= step[:, None], goals[walk], starts[walk])
            new_scores = padded_scores(self.score, like.dense(mixed))
            scores[is_midway] = new_scores[is_new.cumsum()[is_midway.ravel()] - 1]
        changes = np.diff(scores, axis=1, prepend=first_scores[:, None])
        return np.take_along_axis(changes, steps[..., None], axis=1)


class Sampler:
    """Estimates for the sum of `parts`. Columns at `blank` are measured from an empty cell."""

    def __init__(
        self, parts: Sequence[Score], background: PatchedRows, blank: list[int], is_given: bool
    ) -> None:
        self._parts, self._background, self._is_given = parts, background, is_given
        self._cells = background.cells()
        self._cells[:, blank] = np.nan

    @cached_property
    def origin(self) -> PatchedRows:
        """The rows that values are measured from. Their mean score is the bias."""
        cells = self._cells
        if not self._is_given:
            points = np.split(
                sobol_points(_N_SHUFFLES * len(cells), cells.shape[1], 1), _N_SHUFFLES
            )
            cells = np.vstack([quantile_rows(cells, each) for each in points])
        return self._background.with_cells(cells)

    def values(self, rows: PatchedRows, scores: Floats, bias: Floats) -> Floats:
        """(rows, columns, outputs), which add up to the rows' scores less the bias."""
        values = _centred_values(self._usual, rows)
        if len(close := self._close_rows(values, scores)):
            values[close] = _centred_values(self._finer, rows.take(close))
        # Centring sees only some of the origin. What that misses goes to the least sure columns.
        variances = (values != 0) * (self._pilot[2][:, None] ** 2 + 1e-100)
        shares = variances / variances.sum(axis=1, keepdims=True).clip(min=1e-100)
        return np.asarray(values + shares * (scores - bias - values.sum(axis=1))[:, None])

    def rough_values(self, rows: PatchedRows) -> Floats:
        """From few references, and not centred: good enough to be averaged over many rows."""
        return np.asarray(sum(walks.values(rows) for walks in self._walks(_ROUGH_REFERENCES)))

    def _walks(self, count: int) -> list[Walks]:
        cells, n_parts = self._cells, len(self._parts)
        if self._is_given and len(cells) < min(count, _PILOT_ROWS):
            count -= count % len(cells)
        places, orders = np.hsplit(sobol_points(count * n_parts, 2 * cells.shape[1], seed=0), 2)
        if self._is_given:
            picks = np.arange(n_parts)[:, None] * len(cells) // n_parts + np.arange(count)
            references = herded_rows(cells, seed=0)[picks.ravel() % len(cells)]
        else:
            references = quantile_rows(cells, places)
        own = np.split(references, n_parts), np.split(ranks(orders, axis=1), n_parts)
        return list(map(Walks, self._parts, *own))

    @cached_property
    def _pilot(self) -> tuple[list[Walks], list[Walks], Floats]:
        """The usual walks, those for close values, and each column's usual standard error."""
        (n_rows, n_columns), n_parts = self._cells.shape, len(self._parts)
        affordable = _BUDGET // max(2 * (n_columns - 1), 1) // _PILOT_STEP * _PILOT_STEP
        most = min(max(_MOST_EACH, _MOST_IN_ALL // n_parts), affordable, _MOST_EVER)
        if n_rows < _PILOT_ROWS:  # too few to choose by
            return self._walks(most), [], np.zeros(n_columns)
        rows = self._background.take(np.linspace(0, n_rows - 1, _PILOT_ROWS).astype(np.int64))
        parts = self._walks(_LAID_OUT)
        credits = [walks.take(slice(_PILOT_STEP)).centred_credits(rows) for walks in parts]
        for total in np.unique(np.geomspace(n_parts, most * n_parts, _N_TOTALS).round()):
            counts = allocation(credits, int(total), _LAID_OUT)
            wanted = np.maximum(np.minimum(_PILOT_STEP * counts, _ENOUGH_TRIED), counts)
            for i, walks in enumerate(parts):
                while (n_tried := len(credits[i])) < wanted[i]:
                    more = walks.take(slice(n_tried, n_tried + _PILOT_STEP))
                    credits[i] = np.vstack([credits[i], more.centred_credits(rows)])
            errors = held_out_errors(credits, counts)
            size = np.abs(sum(own.mean(axis=0) for own in credits)).mean()
            if errors.mean() <= _TOLERANCE * size:
                break
        more_counts = allocation(credits, _CLOSE_FACTOR * int(total), _LAID_OUT)
        usual, finer = (
            list(map(Walks.take, parts, chosen_walks(credits, each)))
            for each in (counts, more_counts)
        )
        return usual, finer, np.sqrt(np.square(errors).mean(axis=0))

    def _close_rows(self, values: Floats, scores: Floats) -> Integers:
        """The rows whose largest value, for their highest output, may belong to another column."""
        row, output = np.arange(len(values)), scores.argmax(axis=1)
        sizes, errors = abs(values[row, :, output]), self._pilot[2]
        top = sizes.argmax(axis=1)
        gaps = sizes[row, top, None] - sizes
        is_close = gaps < _CLOSE_ERRORS * np.hypot(errors[top, None], errors)
        is_close[row, top] = False
        return np.flatnonzero(is_close.any(axis=1))

    @cached_property
    def _usual(self) -> list[tuple[Walks, Floats]]:
        return self._with_means(self._pilot[0])

    @cached_property
    def _finer(self) -> list[tuple[Walks, Floats]]:
        return self._with_means(self._pilot[1])

    def _with_means(self, parts: list[Walks]) -> list[tuple[Walks, Floats]]:
        """Each part meets other rows of the origin, in whole shuffles."""
        size, means, end = len(self._cells), [], 0
        for walks, usual in zip(parts, self._pilot[0], strict=True):
            n_rows = size * math.ceil(min(_CENTRING_ROWS, size) * len(usual.references) / size)
            rows, end = np.arange(end, end + n_rows) % self.origin.n_rows, end + n_rows
            means.append(walks.mean(self.origin.take(rows)))
        return list(zip(parts, means, strict=True))


def _centred_values(parts: list[tuple[Walks, Floats]], rows: PatchedRows) -> Floats:
    return np.asarray(sum(walks.values(rows) - mean for walks, mean in parts))
