"""A weighted sum of models. Every booster holds one, most often with a single term.

Terms may run side by side, as in a blend or a refit, or one after another, as when networks go on
from a tree model. Both are said by the round at which each term starts.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np
from numpy.typing import NDArray

from nnboost._data.columns import Columns
from nnboost._data.schema import Schema
from nnboost._data.translation import Translation, is_same
from nnboost._model.ensemble import Ensemble
from nnboost._model.marginals import Marginals
from nnboost._model.trees import Trees
from nnboost._utils.hardware import Hardware

Scores = NDArray[np.float64]


@dataclass(frozen=True)
class Term:
    #: The value of `boosting`, or the name of a tree library.
    method: str
    model: Ensemble | Trees
    weight: float = 1.0
    #: How many of the sum's rounds come before this model's first. Negative in a slice.
    first_round: int = 0
    #: None where the model reads the sum's own schema.
    translation: Translation | None = None
    #: Where the batch that added it lay and, in the first such term, the rows before.
    marginals: tuple[Marginals, ...] = ()
    #: The runs of terms that it was distilled from, the oldest first, kept for the rounds before.
    #: Each run begins with what was distilled from the one before. Such a term has no round of
    #: its own: it counts from the first round of the term that follows it.
    retired: "tuple[tuple[Term, ...], ...]" = ()

    @property
    def last_round(self) -> int:
        return self.first_round + self.model.n_rounds

    def scores(self, columns: Columns, hardware: Hardware) -> Scores:
        score = partial(self.model.scores, hardware=hardware)
        scores = self.apply(score, self.model.n_outputs, columns)
        return scores if self.weight == 1 else scores * self.weight

    def apply(self, function: Callable[[Columns], Scores], width: int, columns: Columns) -> Scores:
        """A function's results, of shape (rows, width), on the columns as this term reads them."""
        if self.translation is None:
            return function(columns)
        results = np.empty((columns.n_rows, width))
        for rows, block in self.translation.blocks(columns):
            results[rows] = function(block)
        return results

    def moved(self, own: Schema, shared: Schema) -> "Term":
        """This term of a sum that reads `own`, as a term of a sum that reads `shared`."""
        return self.map(lambda term: term.moved_alone(own, shared))

    def moved_alone(self, own: Schema, shared: Schema) -> Self:
        if isinstance(self.model, Ensemble) and self.model.encoder is None and self.model.n_rounds:
            return self  # A constant reads nothing.
        target = self.schema(own)
        needs_translation = isinstance(self.model, Trees) or not is_same(target, shared)
        return replace(self, translation=Translation(shared, target) if needs_translation else None)

    def schema(self, of_sum: Schema) -> Schema:
        return of_sum if self.translation is None else self.translation.target

    def with_retired(self) -> "list[Term]":
        return [*(term for run in self.retired for term in run), self]

    def map(self, change: "Callable[[Term], Term]") -> "Term":
        """Change this term and the retired ones alike."""
        return replace(change(self), retired=tuple(tuple(map(change, r)) for r in self.retired))

    def retiring(self, run: "tuple[Term, ...]") -> Self:
        """This term in the place of a run."""
        return replace(self, retired=(*run[0].retired, (replace(run[0], retired=()), *run[1:])))

    def as_of(self, n_rounds: int) -> "tuple[Term, ...]":
        """The terms that stood in its place after so many rounds."""
        for i, (first, *others) in enumerate(self.retired):
            if n_rounds <= self.retired[i][-1].last_round:
                return replace(first, retired=self.retired[:i]), *others
        return (self,)


@dataclass(frozen=True)
class WeightedSum:
    """The raw score is the sum of each term's, times its weight."""

    terms: tuple[Term, ...]
    n_outputs: int

    @property
    def n_rounds(self) -> int:
        return max((term.last_round for term in self.terms), default=0)

    def scores(self, columns: Columns, hardware: Hardware) -> Scores:
        if not self.terms:
            return np.zeros((columns.n_rows, self.n_outputs))
        hardware = hardware.suited_to(columns.n_rows)
        parts = (term.scores(columns, hardware) for term in self.terms)
        return sum(parts, next(parts))

    def cut(self, n_rounds: int) -> Self:
        return self.with_terms(
            term
            if term.last_round <= n_rounds
            else replace(term, model=term.model.cut(n_rounds - term.first_round))
            for latest in self.terms
            for term in latest.as_of(n_rounds)
            if term.first_round < n_rounds
        )

    def since(self, earlier: "WeightedSum") -> Self:
        """What was added after `earlier`, with the rounds counted from there."""
        skipped = earlier.n_rounds
        return self.with_terms(
            term.map(lambda each: replace(each, first_round=each.first_round - skipped))
            for term in self.terms + earlier.times(-1).terms
        )

    def times(self, factor: float) -> Self:
        """Scale every term. A factor of zero leaves none."""
        scaled = (term.map(lambda t: replace(t, weight=t.weight * factor)) for term in self.terms)
        return self.with_terms(scaled if factor else ())

    def with_terms(self, terms: Iterable[Term]) -> Self:
        return type(self)(tuple(terms), self.n_outputs)
