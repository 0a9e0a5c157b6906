"""Input examples, signatures and requests: rows must reach `predict` as they were sent."""

import datetime
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from mlflow.models import ModelSignature, infer_signature
from mlflow.types.schema import AnyType, ColSpec, DataType, Schema
from scipy.sparse import issparse

from nnboost._data.categories import to_category
from nnboost._data.schema import Schema as ModelSchema
from nnboost._data.spelling import CLOCK
from nnboost.errors import NNBoostError


def signature_of(model: Any, example: Any) -> ModelSignature:
    """The signature for some rows, or for MLflow's pair of rows and `params`."""
    rows, params = _split(example)
    signature = infer_signature(None, model.predict(rows, **params or {}), params)
    return ModelSignature(_input_schema(rows), signature.outputs, signature.params)


def storable(example: Any) -> Any:
    """The example in the types that MLflow can write as JSON. It predicts the same."""
    rows, params = _split(example)
    if not _is_numeric_matrix(rows):
        frame = _as_frame(rows)
        cells = {name: [*map(_json_cell, column)] for name, column in frame.items()}
        rows = pd.DataFrame(cells, dtype=object)
    return rows if params is None else (rows, params)


def check_request(request: pd.DataFrame, schema: ModelSchema) -> None:
    """Refuse ids that MLflow has rounded, and durations whose unit JSON has lost."""
    names = schema.table_names or schema.names
    columns = {names[i]: column for i, column in schema.special.items()}
    for name, cells in request.items():
        if (column := columns.get(str(name))) is None:
            continue
        if column.notation.unit == CLOCK and any(map(pd.api.types.is_number, cells.dropna())):
            raise NNBoostError(
                f"Column {name!r} holds durations, and a bare number could be seconds or "
                "milliseconds. Send them in ISO 8601, as to_json(date_format='iso') does"
            )
        is_widened = column.is_categorical and cells.dtype == np.float64 and cells.hasnans
        if is_widened and cells.abs().max() >= 2**53:
            raise NNBoostError(
                f"Column {name!r} has a missing value, so MLflow has rounded its long ids to "
                "floats. Send them as strings"
            )


def _split(example: Any) -> tuple[Any, dict[str, Any] | None]:
    has_params = isinstance(example, tuple) and len(example) == 2 and isinstance(example[1], dict)
    return example if has_params else (example, None)


def _input_schema(rows: Any) -> Schema | None:
    if hasattr(rows, "to_pandas"):
        return None  # with any schema, pyfunc would refuse polars' and Arrow's tables
    if issparse(rows) or (_is_numeric_matrix(rows) and rows.dtype.kind == "f"):
        return infer_signature(rows).inputs
    frame = _as_frame(rows)
    # JSON turns other names into strings, which MLflow would not find. `predict` does.
    is_named = all(isinstance(name, str) for name in frame.columns)
    return Schema([ColSpec(_type_of(c), name if is_named else None) for name, c in frame.items()])


def _type_of(column: pd.Series) -> DataType | AnyType:
    """MLflow's other types refuse gaps and zones, or cast a request: 2.7 to 2, "no" to True."""
    if column.dtype == np.float64:
        return DataType.double
    return DataType.string if isinstance(column.dtype, pd.StringDtype) else AnyType()


def _is_numeric_matrix(rows: Any) -> bool:
    return issparse(rows) or (isinstance(rows, np.ndarray) and rows.dtype.kind in "biuf")


def _as_frame(rows: Any) -> pd.DataFrame:
    if hasattr(rows, "to_pandas"):
        return rows.to_pandas(integer_object_nulls=True)
    is_one_row = isinstance(rows, pd.Series) or (
        isinstance(rows, Mapping) and not all(map(pd.api.types.is_list_like, rows.values()))
    )
    return pd.DataFrame([rows] if is_one_row else rows)


def _json_cell(cell: Any) -> Any:
    if pd.api.types.is_list_like(cell):
        return np.asarray(cell, float).tolist()
    if pd.isna(cell):
        return None
    if isinstance(cell, datetime.timedelta):
        return pd.Timedelta(cell).isoformat()
    if isinstance(cell, pd.Period):
        return cell.start_time
    return cell if isinstance(cell, float | datetime.date) else to_category(cell)
