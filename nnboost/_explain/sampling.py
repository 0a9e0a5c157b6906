"""Shapley values against a background, as the mean credits of as many walks as the model needs.

- References and orders come from a Sobol sequence. That divides the error by 1.2 to 2.
- Each term of the model, such as one head of a network, has other references.
- A few pilot rows tell how many walks each part needs.
- The true values have a mean of zero over the background, so the estimates' mean is subtracted.
  That leaves no error in an additive model.
- A row whose two largest values are too close to rank takes more walks.

What is left falls with the square root of the time. It lies mostly in high-order interactions that
differ from head to head, so neither a fitted control variate nor a regression on the mixtures, as
in KernelSHAP, is worth it.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import repeat

import numpy as np

from nnboost._data.patched_rows import DenseRows, PatchedRows, differs
from nnboost._explain.designs import herded_rows, quantile_rows, sobol_points
from nnboost._explain.shapley import Floats, Integers
from nnboost._explain.walks import Part, Walks

#: The mean error that is aimed at, as a share of the mean absolute value. It came to 1.5 to 2.2%.
_TOLERANCE = 0.017
#: A row may cost this much, in the parts' units, or else this many walks for each term. But it may
#: not cost more than this many scores of the whole model, unless its largest values are close.
_MOST_COST, _MOST_EACH, _MOST_SCORES = 1e7, 16, 1152
_ROUGH_WALKS = 4
#: The pilot's rows, the walks that it takes through a part at first, and the share of the expected
#: cost at which it then tries the estimate.
_PILOT_ROWS, _PILOT_WALKS, _TRIAL_SHARE = 32, 16, 1 / 8
_TRIAL_SEEDS = 10, 11, 12
#: Values are close within this many standard errors, and then add this many times the walks.
_CLOSE_ERRORS, _CLOSE_FACTOR = 1.5, 3
#: Centring takes each usual walk to this many rows, from this many shuffles of the quantiles.
_CENTRING_ROWS, _N_SHUFFLES = 32, 8
_TINY = 1e-100


@dataclass(frozen=True)
class _Pilot:
    #: The walks for each term of each part.
    counts: Integers
    #: Each column's standard error with these.
    errors: Floats


class Sampler:
    """Estimates for the sum of `parts`. Columns at `blank` are measured from an empty cell."""

    def __init__(
        self,
        parts: Sequence[Part],
        background: PatchedRows,
        blank: list[int],
        is_given: bool,
        n_outputs: int,
    ) -> None:
        self._parts, self._background, self._is_given = parts, background, is_given
        self._cells, self._n_outputs = background.cells(), n_outputs
        self._cells[:, blank] = np.nan
        self._is_fixed = ~differs(self._cells, self._cells[0]).any(axis=0)
        #: Of one more walk for each term.
        self._costs = np.array([2 * part.columns.size * part.cost for part in parts])
        self._centred: dict[int, tuple[list[Walks], Floats]] = {}

    @cached_property
    def origin(self) -> DenseRows:
        """The rows that values are measured from. Their mean score is the bias."""
        cells = self._cells
        if not self._is_given:
            points = np.split(
                sobol_points(_N_SHUFFLES * len(cells), cells.shape[1], 1), _N_SHUFFLES
            )
            cells = np.vstack([quantile_rows(cells, each) for each in points])
        return self._background.dense(cells)

    def values(self, given: PatchedRows, scores: Floats, bias: Floats) -> Floats:
        """(rows, columns, outputs), which add up to the rows' scores less the bias."""
        rows = given.dense(given.cells())
        values = self._estimate(rows, 1)
        if len(close := self._close_rows(values, scores)):
            more = self._estimate(rows.take(close), _CLOSE_FACTOR)
            values[close] = (values[close] + _CLOSE_FACTOR * more) / (1 + _CLOSE_FACTOR)
        values[~differs(rows.matrix, self._cells[0]) & self._is_fixed] = 0  # whatever was rounded
        # Centring sees only some of the origin. What that misses goes to the least sure columns.
        variances = (values != 0) * (self._pilot.errors[:, None] ** 2 + _TINY)
        shares = variances / variances.sum(axis=1, keepdims=True).clip(min=_TINY)
        return np.asarray(values + shares * (scores - bias - values.sum(axis=1))[:, None])

    def rough_values(self, rows: PatchedRows) -> Floats:
        """From few walks, and not centred: good enough to be averaged over many rows."""
        walks = self._walks(np.full(len(self._parts), _ROUGH_WALKS), seed=0)
        return _sum(walks, rows.dense(rows.cells()))

    def _estimate(self, rows: DenseRows, factor: int) -> Floats:
        """From this many times the usual walks. Each factor has others."""
        if factor not in self._centred:
            counts, size = self._pilot.counts, len(self._cells)
            parts = self._walks(factor * counts, seed=factor)
            # Each part meets other rows of the origin, in whole shuffles.
            totals = [size * math.ceil(min(_CENTRING_ROWS, size) * n / size) for n in counts]
            starts = np.cumsum(totals) + factor * size
            means = map(Walks.mean, parts, repeat(self.origin), starts, totals)
            self._centred[factor] = parts, np.sum(list(means), axis=0)
        parts, mean = self._centred[factor]
        return _sum(parts, rows) - mean

    def _walks(self, counts: Integers, seed: int) -> list[Walks]:
        cells, walks = self._cells, []
        sizes = counts * [len(part.columns) for part in self._parts]
        places, orders = np.hsplit(sobol_points(int(sizes.sum()), 2 * cells.shape[1], seed), 2)
        if self._is_given:
            references = self._herded[(np.arange(len(places)) + seed * len(places)) % len(cells)]
        else:
            references = quantile_rows(cells, places)
        for part, size, end in zip(self._parts, sizes, sizes.cumsum(), strict=True):
            own = slice(end - size, end)
            starts = self._background.dense(references[own])
            walks.append(Walks(part, starts, orders[own], self._n_outputs))
        return walks

    @cached_property
    def _herded(self) -> Floats:
        return herded_rows(self._cells, seed=0)

    @cached_property
    def _pilot(self) -> _Pilot:
        (n_rows, n_columns), costs = self._cells.shape, self._costs
        most = max(_MOST_COST, _MOST_EACH * costs.sum())
        most = min(most, _MOST_SCORES * costs.sum() / (2 * n_columns))
        if n_rows < _PILOT_ROWS:  # Too few to judge by. A term meets each of them equally often.
            count = max(int(most / costs.sum()), 1)
            count -= count % n_rows if count > n_rows else 0
            return _Pilot(np.full(len(costs), count), np.zeros(n_columns))
        picks = np.linspace(0, n_rows - 1, _PILOT_ROWS).astype(np.int64)
        rows = self._background.dense(self._background.cells()[picks])
        size, variances = self._spread(rows)
        tolerance = _TOLERANCE * size + _TINY
        weights = np.sqrt(variances.mean(axis=1) / costs) + _TINY  # Neyman (1934)

        def counts_at(cost: float) -> Integers:
            return np.rint(weights * cost / (weights @ costs)).clip(min=1).astype(np.int64)

        def errors_at(cost: float) -> Floats:
            """Each column's standard error, if the walks were independent."""
            return np.asarray(np.sqrt(1 / counts_at(cost) @ variances) + _TINY)

        # They do better than that, by as much as some cheap estimates show.
        cheap = min(most, (weights @ costs / tolerance) ** 2) * _TRIAL_SHARE + 1
        trials = (self._walks(counts_at(cheap), seed) for seed in _TRIAL_SEEDS)
        misses = np.array([_sum(each, rows) for each in trials])
        misses -= misses.mean(axis=1, keepdims=True)
        misses = (misses - np.roll(misses, 1, axis=0)) / (np.sqrt(2) * errors_at(cheap).mean())
        for cost in np.geomspace(cheap, most, 64):
            if abs(misses).mean() * errors_at(cost).mean() <= tolerance:
                break
        return _Pilot(counts_at(cost), misses.std(axis=(0, 1, 3)).mean() * errors_at(cost))

    def _spread(self, rows: DenseRows) -> tuple[float, Floats]:
        """The mean absolute value, and (parts, columns): the variance with one walk a term."""
        counts = [max(_PILOT_WALKS // len(part.columns), _ROUGH_WALKS) for part in self._parts]
        values: Floats = np.zeros(())
        variances = []
        for walks in self._walks(np.array(counts), seed=0):
            credits = walks.credits(rows)
            credits -= credits.mean(axis=2, keepdims=True)
            values = values + credits.mean(axis=0)
            variances.append(credits.var(axis=0, ddof=1).mean(axis=(1, 2)))
        return float(abs(values).mean()), np.array(variances)

    def _close_rows(self, values: Floats, scores: Floats) -> Integers:
        """The rows whose largest value, for their highest output, may belong to another column."""
        row, output = np.arange(len(values)), scores.argmax(axis=1)
        sizes, errors = abs(values[row, :, output]), self._pilot.errors
        top = sizes.argmax(axis=1)
        gaps = sizes[row, top, None] - sizes
        is_close = gaps < _CLOSE_ERRORS * np.hypot(errors[top, None], errors)
        is_close[row, top] = False
        return np.flatnonzero(is_close.any(axis=1))


def _sum(parts: list[Walks], rows: DenseRows) -> Floats:
    return np.asarray(sum(walks.values(rows) for walks in parts))
