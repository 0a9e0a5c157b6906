"""A model together with all that is needed to use it."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import Any, Self

import nnboost
from nnboost._data.schema import Schema
from nnboost._encoding.projection import Projection
from nnboost._model.ensemble import Ensemble
from nnboost._model.link import Link
from nnboost._model.summary import Summary
from nnboost._model.survival import Curves
from nnboost._model.weighted_sum import WeightedSum
from nnboost._params import Params


@dataclass(frozen=True)
class Predictor:
    """A model with its columns and link. It never changes, so threads may share it."""

    model: WeightedSum
    schema: Schema
    #: What the objective learned from the labels, as JSON.
    objective: Mapping[str, Any]
    summary: Summary
    params: Params
    #: Earlier rounds that are saved beside the model, since they could not be rebuilt from it.
    earlier: Mapping[int, WeightedSum] = field(default_factory=dict)
    #: JSON for the command line, such as the labels of the classes.
    notes: Mapping[str, Any] = field(default_factory=dict)
    #: The version of nnboost that trained its last round.
    version: str = field(default_factory=lambda: nnboost.__version__)
    #: A survival model's curves, by the round from which they hold.
    curves: Mapping[int, Curves] = field(default_factory=dict)

    @cached_property
    def n_rounds(self) -> int:
        return self.model.n_rounds

    @cached_property
    def link(self) -> Link:
        return Link(self.params.objective_name, self.params)

    def between(self, start: int, end: int) -> WeightedSum:
        """What the rounds after `start`, up to `end`, add to the score."""
        if start == 0:
            return self._after(end)
        if start >= end:
            return self.model.with_terms(())
        return self._after(end).since(self._after(start))

    def only(self, start: int, end: int) -> Self:
        """A predictor whose whole model is those rounds."""
        kept = {n: model for n, model in self.earlier.items() if start == 0 and n < end}
        curves = {n: each for n, each in self.curves.items() if start == 0 and n <= end}
        return replace(self, model=self.between(start, end), earlier=kept, curves=curves)

    def keeping(self, rounds: Iterable[int]) -> Self:
        """A predictor that can go back to these rounds, and only needs to, after it is saved."""
        # GrowNet changes earlier weights, and saves only the latest.
        if not any(term.method == "grownet" for term in self.model.terms):
            return self
        earlier = {n: self._after(n) for n in sorted(set(rounds)) if 0 < n < self.n_rounds}
        return replace(self, earlier=earlier)

    @property
    def saved_summary(self) -> Summary:
        """The summary without the words of the text columns that no network reads by them."""
        used = {
            term.schema(self.schema).names[block.columns[0]]
            for term in self.model.terms
            if isinstance(term.model, Ensemble) and term.model.encoder
            for block in term.model.encoder.blocks
            if isinstance(block, Projection) and block.is_used
        }
        names = self.schema.names
        return self.summary.with_words_of([i for i in self.schema.text if names[i] in used])

    def without_data(self) -> Self:
        """Without a custom objective, which is code and may hold on to its rows."""
        if not callable(self.params.objective):
            return self
        return replace(self, params=self.params.model_copy(update={"objective": "custom"}))

    def _after(self, n_rounds: int) -> WeightedSum:
        if n_rounds >= self.n_rounds:
            return self.model
        return self.earlier.get(n_rounds) or self._cut(n_rounds)

    @cached_property
    def _cut(self) -> Callable[[int], WeightedSum]:
        """A server asks for the same rounds again and again."""
        return lru_cache(maxsize=2)(self.model.cut)
