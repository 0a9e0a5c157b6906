"""Shapley interaction values: the part of two columns' values that needs them both."""

from functools import cached_property
from itertools import combinations
from typing import Self

import numpy as np

from nnboost._data.patched_rows import PatchedRows
from nnboost._explain.explainer import MOST_BACKGROUND, Explainer, sample_of_rows
from nnboost._explain.mixtures import Plan, pair_steps
from nnboost._explain.shapley import Floats

Pair = tuple[int, int]

#: Up to this many columns, every pair is measured.
_FEW_COLUMNS = 12
#: Past that, this many pairs are: the strongest among this many columns.
_MOST_PAIRS, _MOST_PAIRED_COLUMNS = 24, 24
_WIDE_REFERENCES, _SAMPLE_ROWS, _SCREENING_ROWS = 4, 96, 48


class Interactions:
    """The interactions of the strongest pairs of columns, against an explainer's background."""

    def __init__(self, explainer: Explainer) -> None:
        self._explainer, background = explainer, explainer.background
        self._sample = background.take(sample_of_rows(background.n_rows, _SAMPLE_ROWS))

    @classmethod
    def of(cls, explainer: Explainer) -> Self:
        """Made once, since choosing and centring the pairs costs as much as hundreds of rows."""
        if cls not in explainer.cache:
            explainer.cache[cls] = cls(explainer)
        return explainer.cache[cls]

    @cached_property
    def pairs(self) -> list[Pair]:
        explainer = self._explainer
        columns = np.arange(explainer.n_columns)
        if len(columns) > _MOST_PAIRED_COLUMNS:
            columns = np.argsort(-explainer.sizes().sum(axis=1), kind="stable")
        pairs = list(combinations(sorted(columns[:_MOST_PAIRED_COLUMNS].tolist()), 2))
        if len(columns) <= _FEW_COLUMNS:
            return pairs
        rows = self._sample.take(sample_of_rows(self._sample.n_rows, _SCREENING_ROWS))
        sizes = abs(self._plan_for(pairs, explainer.strata(2)).run(rows)).sum(axis=(0, 2))
        return [pairs[i] for i in np.argsort(-sizes, kind="stable")[:_MOST_PAIRS]]

    def sizes(self) -> dict[Pair, float]:
        """Each pair's mean absolute interaction, both halves, over some rows of the background."""
        if not self.pairs:
            return {}
        halves = self._plan.run(self._sample)
        sizes = 2 * abs(halves - halves.mean(axis=0)).sum(axis=2).mean(axis=0)
        return dict(zip(self.pairs, sizes, strict=True))

    def spread(self, rows: PatchedRows, values: Floats) -> Floats:
        """Move each pair's interaction out of its columns' values, which become the diagonal."""
        diagonal = np.arange(values.shape[1])
        matrices = np.zeros((len(values), len(diagonal), *values.shape[1:]))
        if self.pairs:
            first, second = np.transpose(self.pairs)
            halves = self._plan.run(rows) - self._offsets
            matrices[:, first, second] = matrices[:, second, first] = halves
        matrices[:, diagonal, diagonal] = values - matrices.sum(axis=2)
        return matrices

    @cached_property
    def _plan(self) -> Plan:
        explainer = self._explainer
        rows = explainer.references if explainer.is_narrow else explainer.strata(_WIDE_REFERENCES)
        return self._plan_for(self.pairs, rows)

    def _plan_for(self, pairs: list[Pair], references: PatchedRows) -> Plan:
        explainer = self._explainer
        steps = pair_steps(references.n_rows, explainer.n_columns, pairs, explainer.is_exact)
        return Plan(explainer.score, references, steps, len(pairs))

    @cached_property
    def _offsets(self) -> Floats | float:
        """The references' error in each pair's mean over the background.

        That mean is zero where columns are independent. Otherwise it is twice what their
        dependence adds to the mean as measured from any references.
        """
        explainer, background = self._explainer, self._explainer.background
        uses_all_rows = explainer.is_given and background.n_rows <= explainer.n_references
        if explainer.is_exact or uses_all_rows:
            return 0.0
        offsets = self._plan.run(background).mean(axis=0)
        if explainer.is_given:
            return 2 * self._plan.run(explainer.strata(MOST_BACKGROUND)).mean(axis=0) - offsets
        offsets[np.isin(self.pairs, explainer.blank).any(axis=1)] = 0
        return offsets
