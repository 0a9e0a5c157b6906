"""A weighted sum of models. Every booster holds one, most often with a single term.

Terms may run side by side, as in a blend or a refit, or one after another, as when networks go on
from a tree model. Both are said by the round at which each term starts.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from nnboost._boosting import load_model
from nnboost._boosting.base import Model, State
from nnboost._data.columns import Columns
from nnboost._data.schema import Schema
from nnboost._data.translation import Translation, is_same
from nnboost._learners.backend import Backend
from nnboost._model.trees import Trees
from nnboost.errors import NNBoostError
from nnboost_adapters.tree_models import LOADERS


@dataclass(frozen=True)
class Term:
    #: The value of `boosting`, or the name of a tree library.
    method: str
    model: Model
    weight: float = 1.0
    #: How many of the sum's rounds come before this model's first. Negative in a slice.
    first_round: int = 0
    #: None where the model reads the sum's own schema.
    translation: Translation | None = None

    @property
    def last_round(self) -> int:
        return self.first_round + self.model.n_rounds

    def scores(self, columns: Columns, backend: Backend) -> Tensor:
        if self.translation is None:
            scores = self.model.scores(columns, backend)
        else:
            scores = torch.empty(columns.n_rows, self.model.n_outputs, dtype=torch.float64)
            for rows, block in self.translation.blocks(columns):
                scores[rows] = self.model.scores(block, backend)
        return scores if self.weight == 1 else scores * self.weight

    def moved(self, own: Schema, shared: Schema) -> Self:
        """This term of a sum that reads `own`, as a term of a sum that reads `shared`."""
        target = self.schema(own)
        needs_translation = isinstance(self.model, Trees) or not is_same(target, shared)
        return replace(self, translation=Translation(shared, target) if needs_translation else None)

    def schema(self, of_sum: Schema) -> Schema:
        return of_sum if self.translation is None else self.translation.target


@dataclass(frozen=True)
class WeightedSum:
    """Like a `Model`, but rebuilt from its state together with a schema."""

    terms: tuple[Term, ...]
    n_outputs: int

    @property
    def n_rounds(self) -> int:
        return max((term.last_round for term in self.terms), default=0)

    def scores(self, columns: Columns, backend: Backend) -> Tensor:
        if not self.terms:
            return torch.zeros(columns.n_rows, self.n_outputs, dtype=torch.float64)
        first, *rest = self.terms
        return sum((term.scores(columns, backend) for term in rest), first.scores(columns, backend))

    def representation(self, columns: Columns, backend: Backend) -> NDArray[np.float64]:
        """What the one ResFGB term has learned to make of the rows."""
        terms = [term for term in self.terms if hasattr(term.model, "representation")]
        if len(terms) != 1:
            raise NNBoostError("transform needs one model that was trained with boosting='resfgb'")
        model: Any = terms[0].model
        translation = terms[0].translation
        blocks = [block for _, block in translation.blocks(columns)] if translation else [columns]
        parts = [model.representation(block, backend).cpu() for block in blocks]
        return torch.cat(parts).double().numpy()

    def cut(self, n_rounds: int) -> Self:
        return self.with_terms(
            term
            if term.last_round <= n_rounds
            else replace(term, model=term.model.cut(n_rounds - term.first_round))
            for term in self.terms
            if term.first_round < n_rounds
        )

    def since(self, earlier: "WeightedSum") -> Self:
        """What was added after `earlier`, with the rounds counted from there."""
        skipped = earlier.n_rounds
        return self.with_terms(
            replace(term, first_round=term.first_round - skipped)
            for term in self.terms + earlier.times(-1).terms
        )

    def times(self, factor: float) -> Self:
        """Scale every term. A factor of zero leaves none."""
        scaled = (replace(term, weight=term.weight * factor) for term in self.terms)
        return self.with_terms(scaled if factor else ())

    def with_terms(self, terms: Iterable[Term]) -> Self:
        return type(self)(tuple(terms), self.n_outputs)

    def module(self) -> torch.nn.Module:
        modules = [term.model.module() for term in self.terms]
        if any(term.translation for term in self.terms):
            raise NNBoostError(
                "The models in this sum read their columns differently: export them one by one"
            )
        weights = [term.weight for term in self.terms]
        return modules[0] if weights == [1] else _SumModule(modules, weights)

    def state(self) -> State:
        headers = []
        tensors: dict[str, Tensor] = {}
        for i, term in enumerate(self.terms):
            header, own = term.model.state()
            tensors |= {f"{i}/{name}": tensor for name, tensor in own.items()}
            headers.append(
                {
                    "method": term.method,
                    "weight": term.weight,
                    "first_round": term.first_round,
                    "schema": term.translation and term.translation.target.state(),
                    "model": header,
                }
            )
        return {"terms": headers, "n_outputs": self.n_outputs}, tensors

    @classmethod
    def from_state(cls, state: State, schema: Schema) -> Self:
        header, tensors = state
        terms = tuple(
            _load_term(term, under(f"{i}/", tensors), schema)
            for i, term in enumerate(header["terms"])
        )
        n_outputs = header["n_outputs"]
        if type(n_outputs) is not int or any(t.model.n_outputs != n_outputs for t in terms):
            raise NNBoostError("The terms differ in their number of outputs")
        return cls(terms, n_outputs)


def under(prefix: str, named: dict[str, Any]) -> dict[str, Any]:
    """The entries whose names start with `prefix`, without it."""
    return {name.removeprefix(prefix): v for name, v in named.items() if name.startswith(prefix)}


def _load_term(header: dict[str, Any], tensors: dict[str, Tensor], schema: Schema) -> Term:
    method, weight, first_round = header["method"], header["weight"], header["first_round"]
    if not math.isfinite(weight) or type(first_round) is not int:
        raise NNBoostError("A term's weight or first round is not valid")
    state = (header["model"], tensors)
    model = Trees.from_state(state) if method in LOADERS else load_model(method, state)
    translation = header["schema"] and Translation(schema, Schema.from_state(header["schema"]))
    return Term(method, model, float(weight), first_round, translation or None)


class _SumModule(torch.nn.Module):
    def __init__(self, modules: list[torch.nn.Module], weights: list[float]) -> None:
        super().__init__()
        self.terms = torch.nn.ModuleList(modules)
        self.weights = weights

    def forward(self, matrix: Tensor) -> Tensor:
        parts = [
            weight * term(matrix) for weight, term in zip(self.weights, self.terms, strict=True)
        ]
        return torch.stack(parts).sum(dim=0)
