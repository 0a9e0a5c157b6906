"""Shapley values against a background, from as many walks as the model needs.

A walk turns a *reference* row into the explained row one column at a time, and credits each column
with the change in score. Each reference is walked in one order and its reverse, and the estimate
is the mean over the references. Four things make a few of them enough:

- References and orders come from a Sobol sequence. At 8 references that divided the error of
  random ones by 1.6 to 6.
- Each part of the model has other references. The parts compute much the same function, so their
  errors cancel: the error falls by a factor of 1.6 to 2.2 for the same work in the networks.
- The true values have a mean of zero over the background, so the estimates' mean is subtracted.
  That leaves no error in an additive model.
- A pilot finds how many references this model needs, and a row whose two largest values are too
  close to rank takes more.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np

from nnboost._data.patched_rows import BLOCK_CELLS, PatchedRows, differs
from nnboost._explain.designs import herded_rows, quantile_rows, ranks, sobol_points
from nnboost._explain.shapley import Floats, Integers, Score
from nnboost._utils.arrays import chunks

#: The mean absolute error that is aimed at, as a share of the mean absolute value.
_TOLERANCE = 0.018
#: The most scores that a row may cost, unless its largest values are close.
_BUDGET = 1152
#: What twice the references leave of the error: about this, or less, on three models.
_DOUBLING = 0.66
_FEWEST_REFERENCES, _MOST_REFERENCES, _PILOT_ROWS = 4, 64, 16
#: Values are close within this many standard errors, and then take this many times the references.
_CLOSE_ERRORS, _CLOSE_FACTOR = 2, 4
#: Centring costs as much as this many rows, but pairs rows with references within these limits.
_CENTRING_ROWS, _CENTRING_PAIRS = 32, (512, 2048)


@dataclass(frozen=True)
class Walks:
    """One part of a model, with its references and an order of the columns for each."""

    score: Score
    references: Floats  # (references, columns)
    #: (references, columns): the step at which each column changes.
    steps: Integers

    def values(self, rows: PatchedRows) -> Floats:
        """(rows, columns, outputs): the mean over all references."""
        count = len(self.references)
        row, reference = np.indices((rows.n_rows, count)).reshape(2, -1)
        return self._sums(rows, row, reference, np.full(len(row), 1 / count))

    def mean(self, rows: PatchedRows) -> Floats:
        """An estimate of the mean of `values`, in which a reference meets only some of the rows.

        All rows weigh the same, as do all references, so it is exact for an additive model.
        """
        count = len(self.references)
        n_pairs = int(np.clip(_CENTRING_ROWS * count, *_CENTRING_PAIRS))
        n_slots = rows.n_rows * min(max(n_pairs // rows.n_rows, 1), count)
        # One line is cut evenly among the slots and among the references. Each piece is a pair.
        cuts = np.union1d(np.arange(n_slots + 1) * count, np.arange(count + 1) * n_slots)
        row, reference = cuts[:-1] // count % rows.n_rows, cuts[:-1] // n_slots
        return self._sums(rows, row, reference, np.diff(cuts) / cuts[-1]).sum(axis=0)

    def _sums(
        self, rows: PatchedRows, row: Integers, reference: Integers, weights: Floats
    ) -> Floats:
        """(rows, columns, outputs): the weighted credits of some pairs of a row and a reference."""
        cells = rows.cells()
        ends = self.score(rows.with_cells(np.vstack([cells, self.references])))
        sums = np.zeros((*cells.shape, ends.shape[1]))
        cells_per_pair = 2 * cells.shape[1] * (cells.shape[1] + ends.shape[1])
        for some in chunks(len(row), BLOCK_CELLS // 8 // cells_per_pair + 1):
            own, other = np.tile(row[some], 2), np.tile(reference[some], 2)
            steps = self.steps[reference[some]]
            steps = np.vstack([steps, cells.shape[1] - 1 - steps])
            first, last = ends[len(cells) + other], ends[own]
            credits = self._credits(rows, self.references[other], cells[own], steps, first, last)
            np.add.at(sums, own, credits * np.tile(weights[some], 2)[:, None, None] / 2)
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
            scores[is_midway] = self.score(like.with_cells(mixed))[
                is_new.cumsum()[is_midway.ravel()] - 1
            ]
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
            cells = quantile_rows(cells, sobol_points(len(cells), cells.shape[1], seed=1))
        return self._background.with_cells(cells)

    def values(self, rows: PatchedRows, bias: Floats) -> Floats:
        """(rows, columns, outputs), which add up to each row's score less the bias."""
        values = _centred_values(self._usual, rows)
        if len(close := self._close_rows(values, bias)):
            values[close] = _centred_values(self._finer, rows.take(close))
        return values

    def rough_values(self, rows: PatchedRows) -> Floats:
        """From few references, and not centred: good enough to be averaged over many rows."""
        return _values(self._walks(_FEWEST_REFERENCES), rows)

    def _walks(self, count: int, seed: int = 0) -> list[Walks]:
        cells, n_parts = self._cells, len(self._parts)
        if self._is_given and count > len(cells):
            count -= count % len(cells)
        places, orders = np.hsplit(sobol_points(count * n_parts, 2 * cells.shape[1], seed), 2)
        if self._is_given:
            references = np.resize(herded_rows(cells, seed), places.shape)
        else:
            references = quantile_rows(cells, places)
        own = np.split(references, n_parts), np.split(ranks(orders, axis=1), n_parts)
        return list(map(Walks, self._parts, *own))

    @cached_property
    def _pilot(self) -> tuple[int, Floats]:
        """The number of references, and the standard errors with them, (columns, outputs)."""
        rows = self._background
        rows = rows.take(np.linspace(0, rows.n_rows - 1, _PILOT_ROWS).astype(np.int64))
        estimate = cache(lambda count: _values(self._walks(count, seed=count), rows))
        # Smooth models gain the most from the first doubling, so that one is measured too.
        for count in (_FEWEST_REFERENCES, 2 * _FEWEST_REFERENCES):
            excess, errors = _errors(estimate(count), estimate(2 * count))
            if excess <= 1:
                break
        if self._background.n_rows < _PILOT_ROWS:  # too few to tell the error
            excess = np.inf
        most = min(_BUDGET / max(2 * (self._cells.shape[1] - 1), 1), _MOST_REFERENCES)
        while excess > 1 and 2 * count <= most:
            count, excess, errors = 2 * count, excess * _DOUBLING, errors * _DOUBLING
        return count, errors

    def _close_rows(self, values: Floats, bias: Floats) -> Integers:
        """The rows whose largest value, for their highest output, may belong to another column."""
        row, output = np.arange(len(values)), (bias + values.sum(axis=1)).argmax(axis=1)
        sizes, errors = abs(values[row, :, output]), self._pilot[1].T[output]
        top = row[:, None], sizes.argmax(axis=1, keepdims=True)
        is_close = sizes[top] - sizes < _CLOSE_ERRORS * np.hypot(errors[top], errors)
        is_close[top] = False
        return np.flatnonzero(is_close.any(axis=1))

    @cached_property
    def _usual(self) -> list[tuple[Walks, Floats]]:
        return self._with_means(self._pilot[0])

    @cached_property
    def _finer(self) -> list[tuple[Walks, Floats]]:
        return self._with_means(self._pilot[0] * _CLOSE_FACTOR)

    def _with_means(self, count: int) -> list[tuple[Walks, Floats]]:
        return [(walks, walks.mean(self.origin)) for walks in self._walks(count)]


def _errors(estimate: Floats, doubled: Floats) -> tuple[float, Floats]:
    """An estimate's error in tolerances, and its standard errors, from one with twice the walks."""
    estimate, doubled = estimate - estimate.mean(axis=0), doubled - doubled.mean(axis=0)
    errors = (estimate - doubled) / np.hypot(1, _DOUBLING)
    return abs(errors).mean() / (_TOLERANCE * abs(doubled).mean() or 1), errors.std(axis=0)


def _values(parts: list[Walks], rows: PatchedRows) -> Floats:
    return np.sum([walks.values(rows) for walks in parts], axis=0)


def _centred_values(parts: list[tuple[Walks, Floats]], rows: PatchedRows) -> Floats:
    return np.sum([walks.values(rows) - mean for walks, mean in parts], axis=0)
