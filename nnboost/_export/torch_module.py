"""A model outside nnboost: as a torch module, or as an ONNX file."""

import json
import logging
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from nnboost._boosting.base import Model
from nnboost._data.conventions import Conventions
from nnboost._data.schema import Schema
from nnboost._objectives.base import Objective
from nnboost._utils.files import write_atomically
from nnboost.errors import NNBoostError, import_extra

_OPSET = 18
_INPUT_TYPES = {"float32": torch.float32, "float64": torch.float64}


def to_torch(model: Model, schema: Schema, objective: Objective, raw_score: bool) -> nn.Module:
    """A copy of the model that maps one matrix of all the columns to what `predict` returns."""
    # A custom objective has no link, and its function and Dataset would stop the module pickling.
    is_linked = not raw_score and objective.name != "custom"
    return _Predictor(model, schema, objective if is_linked else None).eval()


def to_onnx(
    model: Model,
    schema: Schema,
    objective: Objective,
    raw_score: bool,
    path: str | os.PathLike[str],
    dtype: str = "float32",
) -> None:
    """Write the graph of `to_torch`, for any number of rows of the type `dtype`."""
    if dtype not in _INPUT_TYPES:
        raise NNBoostError(f"dtype must be 'float32' or 'float64', not {dtype!r}")
    import_extra("onnxscript", "onnx")
    example = torch.zeros(3, len(schema.names), dtype=_INPUT_TYPES[dtype])
    with _quiet_exporter():
        program = torch.onnx.export(
            to_torch(model, schema, objective, raw_score),
            (example,),
            input_names=["features"],
            output_names=["prediction"],
            dynamic_shapes=({0: torch.export.Dim("rows")},),
            opset_version=_OPSET,
            custom_translation_table={torch.ops.aten.softplus.default: _softplus},
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # stack traces, with the paths of this installation
    metadata = {
        "feature_names": schema.names,
        "vocabularies": {schema.names[i]: labels for i, labels in schema.vocabularies.items()},
        "dates": [schema.names[schema.numeric[i]] for i in schema.dates],
    }
    program.model.metadata_props.update({key: json.dumps(value) for key, value in metadata.items()})
    write_atomically(path, program.model_proto.SerializeToString())


def _softplus(x: Any, beta: float = 1.0, threshold: float = 20.0) -> Any:
    """ONNX Runtime's own takes no float64. This form is exact, so it needs no threshold."""
    op = import_extra("onnxscript", "onnx").opset18
    zero, one, slope = (op.CastLike(value, x) for value in (0.0, 1.0, float(beta)))
    tail = op.Log(op.Add(one, op.Exp(op.Neg(op.Abs(op.Mul(x, slope))))))
    return op.Add(op.Max(x, zero), op.Div(tail, slope))


@contextmanager
def _quiet_exporter() -> Iterator[None]:
    """The exporter reports on torch's own insides, about which our caller can do nothing."""
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore", category=FutureWarning):
            yield
    finally:
        logger.setLevel(level)


class _Predictor(nn.Module):
    def __init__(self, model: Model, schema: Schema, objective: Objective | None) -> None:
        super().__init__()
        self.reader = _Reader(schema)
        self.model = deepcopy(model.module())  # training it further must not reach the booster
        self._objective = objective
        self._n_columns = len(schema.names)

    def forward(self, features: Tensor) -> Tensor:
        if features.ndim != 2 or features.shape[1] != self._n_columns:
            raise NNBoostError(
                f"Expected a matrix of {self._n_columns} columns, got shape {tuple(features.shape)}"
            )
        scores = self.model(self.reader(features.double()))
        if self._objective is not None:
            scores = self._objective.link(scores)
        return scores[:, 0] if scores.shape[1] == 1 else scores


class _Reader(nn.Module):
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
        self.bins = _Bins(conventions, len(schema.names)) if conventions.bins else nn.Identity()

    def forward(self, features: Tensor) -> Tensor:
        is_unknown = (self.n_levels > 0) & ((features < 0) | (features >= self.n_levels))
        numbers = features.masked_fill(is_unknown, torch.nan)
        if self._missing is not None:
            numbers = numbers.masked_fill(numbers.float() == self._missing, torch.nan)
        if self._missing_is_zero:
            numbers = numbers.masked_fill(numbers.isnan(), 0)
        return torch.where(self.is_numeric, self.bins(numbers), features)


class _Bins(nn.Module):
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
