"""A model as a torch module."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from nnboost._data.conventions import Conventions
from nnboost._data.schema import Schema
from nnboost._model.ensemble import Ensemble
from nnboost._model.predictor import Predictor
from nnboost._model.weighted_sum import Term
from nnboost._utils.records import Record
from nnboost.errors import NNBoostError

#: Rounds whose networks run as one product. More would export sooner, but take more memory a row.
_MOST_AT_ONCE = 8


class PredictorModule(nn.Module):
    """A copy of a model that maps one matrix of all the columns to what `predict` returns."""

    def __init__(self, predictor: Predictor, raw_score: bool) -> None:
        super().__init__()
        terms = predictor.model.terms
        self.terms = nn.ModuleList(map(_module_of, terms))
        self.reader = _SchemaModule(predictor.schema)
        self._weights = [term.weight for term in terms]
        self._link = None if raw_score else predictor.without_data().link
        self._shape = len(predictor.schema.names), predictor.model.n_outputs

    def forward(self, features: Tensor) -> Tensor:
        n_columns, n_outputs = self._shape
        if features.ndim != 2 or features.shape[1] != n_columns:
            raise NNBoostError(
                f"Expected a matrix of {n_columns} columns, got shape {tuple(features.shape)}"
            )
        matrix = self.reader(features.double())
        scores = matrix.new_zeros(matrix.shape[0], n_outputs)
        for weight, term in zip(self._weights, self.terms, strict=True):
            scores = scores + weight * term(matrix)
        scores = scores if self._link is None else self._link(scores)
        return scores[:, 0] if n_outputs == 1 else scores


class RecordModule(nn.Module):
    """Runs a callable record on a copy of its arrays. Weights and biases are the parameters."""

    def __init__(self, record: Record) -> None:
        super().__init__()
        self._record: Any = record.map_named(self._register)

    def forward(self, matrix: Tensor) -> Tensor:
        return self._record.map_named(lambda path, _: getattr(self, _name_of(path)))(matrix)

    def _register(self, path: str, array: np.ndarray) -> np.ndarray:
        if "weight" in path or "bias" in path:
            self.register_parameter(_name_of(path), nn.Parameter(torch.tensor(array)))
        else:
            self.register_buffer(_name_of(path), torch.tensor(array))
        return np.empty(0)


def _name_of(path: str) -> str:
    return path[1:].replace(".", "_")


def _module_of(term: Term) -> nn.Module:
    if not isinstance(term.model, Ensemble):
        raise NNBoostError(
            f"This model holds {term.method}'s trees, which torch and ONNX cannot run"
        )
    if term.translation:
        raise NNBoostError(
            "The models in this sum read their columns differently: export them one by one"
        )
    return RecordModule(term.model.function(_MOST_AT_ONCE))


class _SchemaModule(nn.Module):
    """What a schema does to the numeric columns, among which are the ordered categories."""

    is_numeric: Tensor
    n_levels: Tensor  # (columns,), zero for a column that has no vocabulary

    def __init__(self, schema: Schema) -> None:
        super().__init__()
        conventions = schema.conventions
        is_numeric = np.isin(np.arange(len(schema.names)), schema.numeric)
        self.register_buffer("is_numeric", torch.from_numpy(is_numeric))
        n_levels = [len(schema.vocabularies.get(i, ())) for i in range(len(schema.names))]
        self.register_buffer("n_levels", torch.tensor(n_levels, dtype=torch.float64))
        self._missing, self._missing_is_zero = conventions.missing, conventions.missing_is_zero
        self.bins = (
            _BinsModule(conventions, len(schema.names)) if conventions.bins else nn.Identity()
        )

    def forward(self, features: Tensor) -> Tensor:
        is_unknown = (self.n_levels > 0) & ((features < 0) | (features >= self.n_levels))
        numbers = features.masked_fill(is_unknown, torch.nan)
        if self._missing is not None:
            numbers = numbers.masked_fill(numbers.float() == self._missing, torch.nan)
        if self._missing_is_zero:
            numbers = numbers.masked_fill(numbers.isnan(), 0)
        return torch.where(self.is_numeric, self.bins(numbers), features)


class _BinsModule(nn.Module):
    """Replaces each number by the value of its bin. ONNX has no sorted search, so it bisects."""

    edges: Tensor  # (bins, columns), padded with infinity
    values: Tensor  # (bins, columns)
    missing: Tensor  # (columns,)
    is_binned: Tensor  # (columns,)

    def __init__(self, conventions: Conventions, n_columns: int) -> None:
        super().__init__()
        self._depth = max(len(bins.edges) for bins in conventions.bins.values()).bit_length()
        tables: dict[str, Any] = {
            "edges": np.full((2**self._depth, n_columns), np.inf),
            "values": np.zeros((2**self._depth, n_columns)),
            "missing": np.full(n_columns, np.nan),
            "is_binned": np.isin(np.arange(n_columns), list(conventions.bins)),
        }
        for column, bins in conventions.bins.items():
            tables["edges"][: len(bins.edges), column] = bins.edges
            tables["values"][: len(bins.values), column] = bins.values
            tables["missing"][column] = np.nan if bins.missing is None else bins.missing
        for name, table in tables.items():
            self.register_buffer(name, torch.from_numpy(table))

    def forward(self, numbers: Tensor) -> Tensor:
        index = torch.zeros_like(numbers, dtype=torch.int64)
        for step in (2**power for power in reversed(range(self._depth))):
            index = index + step * (numbers > self.edges.gather(0, index + step - 1))
        binned = torch.where(numbers.isnan(), self.missing, self.values.gather(0, index))
        return torch.where(self.is_binned, binned, numbers)
