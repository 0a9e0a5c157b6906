"""The parameters that say how data is read, and the ways of naming columns in them."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from pydantic import ValidationError

from nnboost._params import aliases_of
from nnboost._params.general import DatasetParams
from nnboost.errors import NNBoostError, nearest

#: LightGBM's own Dataset parameters. They are about bins, so `get_params` is all that they reach.
BINNING_PARAMS = frozenset(
    """
    bin_construct_sample_cnt data_random_seed enable_bundle feature_pre_filter forcedbins_filename
    is_enable_sparse linear_tree max_bin max_bin_by_feature min_data_in_bin pre_partition
    precise_float_parser two_round
    """.split()  # noqa: SIM905
)
#: Every spelling of every parameter that concerns data.
DATA_PARAMS = BINNING_PARAMS.union(*map(aliases_of, DatasetParams.model_fields))


def data_options(params: Mapping[str, Any] | None) -> dict[str, Any]:
    """Return the data parameters that are set, checked and under their main names."""
    options: dict[str, Any] = {}
    for name in DatasetParams.model_fields:
        values: list[Any] = [(params or {}).get(spelling) for spelling in aliases_of(name)]
        for value in filter(_is_set, reversed(values)):  # the main name comes last, and wins
            options[name] = value if isinstance(value, str) or not np.iterable(value) else [*value]
    try:
        checked = DatasetParams.model_validate(options)
    except ValidationError as error:
        name = str(error.errors()[0]["loc"][0])
        raise NNBoostError(f"{name} must be true or false, not {options[name]!r}") from None
    return {name: getattr(checked, name) for name in options}


def find_columns(
    setting: str, columns: Any, names: list[str], other_names: list[str] | None = None
) -> list[int]:
    """Return positions, from a list of names and positions, or LightGBM's "0,2" or "name:a,b".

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


def find_text_columns(
    columns: Any, names: list[str], other_names: list[str] | None
) -> frozenset[int] | None:
    """Return the positions that `text_feature` names, or None if it leaves them to be found."""
    if columns is True or not _is_set(columns):
        return None
    if columns is False or (isinstance(columns, str) and columns.lower() == "none"):
        return frozenset()
    return frozenset(find_columns("text_feature", columns, names, other_names))


class UnknownColumnError(NNBoostError, TypeError):
    """A name that no column has. It is also a TypeError, which is what LightGBM raises."""


def _is_set(value: object) -> bool:
    return value not in ("", "auto") if isinstance(value, str) else value is not None
