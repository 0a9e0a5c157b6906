"""Reads a `lightgbm.Dataset` in any state, and leaves it in that state.

Most of its getters construct it, free its data or cache their result, so attributes are read.
"""

import os
import sys
from typing import Any

from nnboost_adapters.lightgbm_bins import TOKEN, read_bins
from nnboost_adapters.rows import ForeignDataset, is_instance

_FIELDS = ("label", "weight", "init_score", "group", "position")


def is_dataset(value: object) -> bool:
    return is_instance(value, "lightgbm", "Dataset")


def read_dataset(dataset: Any) -> ForeignDataset:
    """Return the Dataset's contents. Raises ValueError where the rows cannot be recovered."""
    fields, params = _fields(dataset), dict(dataset.params or {})
    if dataset.used_indices is not None and dataset.reference is not None:
        parent = read_dataset(dataset.reference)
        return ForeignDataset(None, fields, parent=parent, used_indices=dataset.used_indices)
    if _is_binary_file(dataset.data) and dataset._handle is None:
        twin = sys.modules["lightgbm"].Dataset(dataset.data, params=params).construct()
        rows = read_dataset(twin)
        rows.fields |= fields
        return rows
    root = next((link for link in dataset.get_ref_chain() if link.reference is None), dataset)
    if dataset._handle is not None and (dataset.data is None or _is_binary_file(dataset.data)):
        try:
            matrix, categorical = read_bins(dataset, _surely_typed(root))
        except (AttributeError, ValueError) as error:
            raise ValueError(
                f"its raw data was freed and its bins cannot be used ({error}). Make it with "
                "free_raw_data=False, or pass the table to nnboost.Dataset"
            ) from error
        return ForeignDataset(matrix, fields, categorical_feature=categorical)
    if dataset.data is None:
        raise ValueError("it has no data")
    names, categorical = dataset.feature_name, root.categorical_feature
    if dataset._handle is not None:
        names = _names_as_given(dataset)
    if root._handle is not None and isinstance(categorical, list):
        position = {name: i for i, name in enumerate(root.feature_name)}
        categorical = [
            position.get(column.replace(" ", "_"), column) if isinstance(column, str) else column
            for column in categorical
        ]
    return ForeignDataset(
        dataset.data, fields, names, categorical, dict(root.params or {}) | params
    )


def _fields(dataset: Any) -> dict[str, Any]:
    if dataset._handle is None:
        fields = {name: getattr(dataset, name, None) for name in _FIELDS}
    else:
        fields = {name: dataset.get_field(name) for name in _FIELDS}
        if (boundaries := fields["group"]) is not None:
            is_whole = boundaries[-1] == dataset.num_data()  # not so in a subset of a subset
            fields["group"] = boundaries[1:] - boundaries[:-1] if is_whole else None
        if dataset._predictor is not None:  # it holds the predictions of an init_model
            fields["init_score"] = None
    return {name: values for name, values in fields.items() if values is not None}


def _surely_typed(root: Any) -> set[int]:
    """Columns that LightGBM made categorical by itself, so that they had a categorical type."""
    listed = (root.params or {}).get("categorical_column")
    is_auto = root.categorical_feature == "auto" and root.pandas_categorical
    return set(listed) if is_auto and isinstance(listed, list) else set()


def _names_as_given(dataset: Any) -> Any:
    """Return the names, or "auto" if the data has them without LightGBM's underscores."""
    data = dataset.data
    own = getattr(data, "column_names", None) or getattr(data, "columns", [])
    is_same = [str(name).replace(" ", "_") for name in own] == dataset.feature_name
    return "auto" if is_same or isinstance(data, str | os.PathLike) else dataset.feature_name


def _is_binary_file(data: object) -> bool:
    if not (isinstance(data, str | os.PathLike) and os.path.isfile(data)):
        return False
    with open(data, "rb") as file:
        return file.read(len(TOKEN)) == TOKEN
