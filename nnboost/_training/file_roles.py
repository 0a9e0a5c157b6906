"""Which columns of a training file held the label, weights and queries. A model remembers them."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from nnboost._data.fields import survival_label
from nnboost._data.options import find_columns
from nnboost._model.predictor import Predictor
from nnboost.dataset import Dataset, as_dataset
from nnboost.errors import NNBoostError

#: The key in `Predictor.notes`.
NOTE = "file_roles"
#: Each parameter, and the argument of `Dataset` that makes it needless.
_FIELDS = {"label_column": "label", "weight_column": "weight", "group_column": "group"}
#: These columns keep their place among the model's, and are never read.
_AMONG_FEATURES = ("weight_column", "group_column")


def of_model(start: object) -> dict[str, Any]:
    return dict(start.notes.get(NOTE, {})) if isinstance(start, Predictor) else {}


def of_dataset(dataset: Dataset) -> dict[str, Any]:
    """The parameters that gave a Dataset's columns their roles, as JSON."""
    options, table = dataset._options(), dataset._constructed()
    as_given = sorted(options.keys() & {"header", "label_column"})
    roles = {name: np.asarray(options[name]).tolist() for name in as_given}
    for name in _AMONG_FEATURES:
        if name in options and table.conventions.ignored:  # Otherwise the data was no file.
            (position,) = find_columns(name, options[name], dataset.feature_name, table.names)
            # By name if it has one, since a later file may have another order.
            roles[name] = [table.names[position] if table.names else position]
    return roles


def applied(data: Any, settings: Mapping[str, Any], roles: Mapping[str, Any]) -> Dataset:
    """A Dataset with a run's parameters, and with the roles that neither of the two gives."""
    dataset = as_dataset(data)._update_params(dict(settings))
    if dataset._table is not None:  # It has been read already.
        return dataset
    as_fields = {name for name, field in _FIELDS.items() if getattr(dataset, field) is not None}
    lacking = roles.keys() - dataset._options().keys() - as_fields
    return dataset._update_params({**settings, **{name: roles[name] for name in lacking}})


def require_fields(dataset: Dataset, roles: Mapping[str, Any]) -> None:
    """Refuse rows that have the model's column of weights, queries or events, but do not use it."""
    if (column := roles.get("censoring_column")) in (dataset._constructed().names or ()):
        label = survival_label(dataset)
        if label is not None and label.ndim == 1 and (label > 0).all():
            raise NNBoostError(
                f"The model was trained on times that the column {column!r} censors. These rows "
                "have that column, but no censored label: give the Dataset the times' bounds"
            )
    for name in _AMONG_FEATURES:
        if name in roles and getattr(dataset, field := _FIELDS[name]) is None:
            (column,) = roles[name]
            names = dataset._constructed().names or range(dataset.num_feature())
            if column in names and dataset.feature_num_bin(names.index(column)) > 1:
                raise NNBoostError(
                    f"The model was trained with {name}={column!r}. These rows have that column, "
                    f"but no {field}: pass it to the Dataset as {field}=, or leave the column out"
                )
