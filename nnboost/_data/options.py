"""The parameters that say how data is read, and the ways of naming columns in them."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from pydantic import TypeAdapter, ValidationError

from nnboost.errors import NNBoostError, nearest

#: Each main name with its aliases.
DATA_PARAMS = {
    "categorical_feature": (
        "cat_feature",
        "categorical_column",
        "cat_column",
        "categorical_features",
    ),
    "group_column": ("group", "group_id", "query_column", "query", "query_id"),
    "header": ("has_header",),
    "ignore_column": ("ignore_feature", "blacklist"),
    "label_column": ("label",),
    "use_missing": (),
    "weight_column": ("weight",),
    "zero_as_missing": (),
}

#: LightGBM's own Dataset parameters. They are about bins, so `get_params` is all that they reach.
BINNING_PARAMS = (
    "bin_construct_sample_cnt",
    "data_random_seed",
    "enable_bundle",
    "feature_pre_filter",
    "forcedbins_filename",
    "is_enable_sparse",
    "linear_tree",
    "max_bin",
    "max_bin_by_feature",
    "min_data_in_bin",
    "pre_partition",
    "precise_float_parser",
    "two_round",
)

_FLAGS = ("header", "use_missing", "zero_as_missing")
_FLAG = TypeAdapter(bool)


def data_options(params: Mapping[str, Any] | None) -> dict[str, Any]:
    """The data parameters that are set, under their main names."""
    options = {}
    for name, aliases in DATA_PARAMS.items():
        values = [(params or {}).get(key) for key in (name, *aliases)]
        value = next((v for v in values if v is not None and not _is_blank(v)), None)
        if value is None:
            continue
        try:
            options[name] = _FLAG.validate_python(value) if name in _FLAGS else value
        except ValidationError:
            raise NNBoostError(f"{name} must be true or false, not {value!r}") from None
        if isinstance(value, Iterable) and not isinstance(value, str):
            options[name] = list(value)
    return options


def find_columns(
    setting: str, columns: Any, names: list[str], other_names: list[str] | None = None
) -> list[int]:
    """Positions from a list of names and positions, or LightGBM's "0,2" or "name:a,b".

    `other_names` are what the same columns are also called.
    """
    if isinstance(columns, str):
        if columns.startswith("name:"):
            columns = columns.removeprefix("name:").split(",")
        elif all(part.strip().isdecimal() for part in columns.split(",")):
            columns = [int(part) for part in columns.split(",")]
    if isinstance(columns, str) or not isinstance(columns, Iterable):
        columns = [columns]
    if len(columns := list(columns)) == 0:
        return []
    position_of = {
        name: i
        for known in (other_names or [], names)
        for i, name in enumerate(known[: len(names)])
    }
    positions = []
    for column in columns:
        if isinstance(column, str):
            if column not in position_of:
                raise UnknownColumnError(
                    f"Wrong type(str) or unknown name({column}) in {setting}"
                    + nearest(column, names)
                )
            positions.append(position_of[column])
        elif isinstance(column, bool) or not isinstance(column, int | np.integer):
            raise TypeError(
                f"Wrong type({type(column).__name__}) or unknown name({column}) in {setting}"
            )
        elif 0 <= column < len(names):
            positions.append(int(column))
        else:
            raise NNBoostError(f"{setting} has column {column}, but there are {len(names)} columns")
    return positions


class UnknownColumnError(NNBoostError, TypeError):
    """A bad value to nnboost and a TypeError to LightGBM, so handlers for either catch it."""


def _is_blank(value: object) -> bool:
    return isinstance(value, str) and value in ("", "auto")
