"""Other libraries' data sets as ours."""

from typing import Any

from nnboost.dataset.core import Dataset
from nnboost.dataset.options import data_options
from nnboost.features.sources import foreign_rows
from nnboost_adapters.rows import Rows


def as_dataset(data: Any) -> Dataset:
    """Our Dataset as it is, or a new one with the rows of a lightgbm.Dataset or a DMatrix."""
    if isinstance(data, Dataset):
        return data
    if (rows := foreign_rows(data)) is None:
        raise TypeError(f"Training only accepts Dataset object, got '{type(data).__name__}'")
    dataset = _from_rows(rows)
    # Scripts hang values on a Dataset, for their own objective or metric to find.
    for name, value in vars(data).items():
        if not (name.startswith("_") or hasattr(dataset, name)):
            setattr(dataset, name, value)
    return dataset


def _from_rows(rows: Rows) -> Dataset:
    if rows.parent is None:
        return Dataset(
            rows.data,
            feature_name=rows.feature_name,
            categorical_feature=rows.categorical_feature,
            params=data_options(rows.params),
            free_raw_data=False,
            **rows.fields,
        )
    subset = _from_rows(rows.parent).subset(rows.used_indices)
    for name, values in rows.fields.items():
        subset.set_field(name, values)
    return subset
