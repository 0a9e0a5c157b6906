"""The contents of a Dataset, from a file and its side files, as LightGBM reads them."""

import os
from dataclasses import replace
from itertools import takewhile
from typing import Any

import numpy as np
import pandas as pd

from nnboost._data import binary
from nnboost._data.contents import DatasetContents
from nnboost._data.conventions import IGNORED, Conventions
from nnboost._data.fields import sizes_of_runs
from nnboost._data.frames import frame_table
from nnboost._data.names import default_names
from nnboost._data.notation import AS_CATEGORIES
from nnboost._data.options import find_columns, find_text_columns
from nnboost._data.readers import TableFile, open_table
from nnboost._data.roles import (
    SIDE_FILES,
    columns_like,
    find_roles,
    read_side_file,
    training_frame,
    typings_like,
    unused_index,
)
from nnboost._data.schema import Schema
from nnboost._data.sources import from_libsvm
from nnboost.errors import NNBoostError

_WHOLE_NUMBER = r"(0|-?[1-9][0-9]{0,14})(\.0*)?|-?[0-9]\.[0-9]{18}e\+\d\d"
_COLUMN_PARAMS = (
    "weight_column",
    "group_column",
    "ignore_column",
    "categorical_feature",
    "text_feature",
)


def load(
    path: str | os.PathLike[str],
    options: dict[str, Any],
    given_names: list[str] | None,
    has_label: bool,
    reference: DatasetContents | Schema | None,
) -> DatasetContents:
    """Read a Dataset's file. Its cells are read as those of `reference` were."""
    if binary.is_binary(path):
        return binary.load(path)
    file = open_table(path, options.get("header"))
    if file.format == "libsvm":
        loaded = _load_libsvm(file, options)
    else:
        loaded = _load_columns(file, options, given_names, has_label, reference)
    for field in SIDE_FILES.keys() - loaded.fields.keys():
        loaded.fields[field] = read_side_file(path, field)
    return loaded


def _load_libsvm(file: TableFile, options: dict[str, Any]) -> DatasetContents:
    table = from_libsvm(file.data)
    names = default_names(table.n_columns) if "ignore_column" in options else []
    if clash := {"weight_column", "group_column"} & options.keys():
        raise NNBoostError(f"A LibSVM file has no {min(clash)}: use a side file")
    ignored = find_columns("ignore_column", options.get("ignore_column", []), names)
    table.conventions = Conventions(bins=dict.fromkeys(ignored, IGNORED))
    query = {} if file.query is None else {"group": sizes_of_runs(file.query)}
    return DatasetContents(table, {"label": file.label} | query)


def _load_columns(
    file: TableFile,
    options: dict[str, Any],
    given_names: list[str] | None,
    has_label: bool,
    reference: DatasetContents | Schema | None,
) -> DatasetContents:
    """Split a file's columns into features and fields.

    As in LightGBM, columns of weights, queries or nothing of use keep their place but are never
    read. A row index keeps its place only where other parameters may have counted it.
    """
    index = unused_index(file, reference)
    if "label_column" not in options:
        file, index = replace(file, data=file.data.drop(columns=index)), []
    is_unlabelled = file.format == "parquet" and has_label
    roles = find_roles(file, options, None if is_unlabelled else next(iter(file.data), None))
    categorical = find_columns(
        "categorical_feature",
        options.get("categorical_feature", []),
        roles.other_names,
        given_names,
    )
    prose = find_text_columns(options.get("text_feature"), roles.other_names, given_names) or ()
    features, listed = roles.others, [roles.others[i] for i in categorical]
    unread = [each for each in (*roles.ignored, roles.weight, roles.group) if each is not None]
    index = [column for column in index if column not in (*listed, roles.label)]
    if options.keys().isdisjoint(_COLUMN_PARAMS) and len(given_names or ()) != len(features):
        features = [column for column in features if column not in index]

    known = typings_like(reference, features, file.has_header)
    listed += [column for column, typing in known.items() if typing == AS_CATEGORIES]
    as_typed = [*listed, *(roles.others[i] for i in prose), *roles.ignored, *index, roles.group]
    whole = training_frame(file, as_typed, {roles.label, roles.weight}, known)
    named = {"label": roles.label, "weight": roles.weight, "group": roles.group}
    fields = {field: whole[column] for field, column in named.items() if column is not None}
    if "group" in fields:
        fields["group"] = sizes_of_runs(pd.factorize(fields["group"])[0])

    frame = whole[features].copy(deep=False)
    if reference is not None:  # Where it has "07", the cell "7" is no mere number.
        own = columns_like(reference, features, file.has_header)
        strings = {column for i, column in own.items() if reference.holds_strings(i)}
        listed = [column for column in listed if column not in strings]
    for column in listed:
        frame[column] = _as_integers_if_lossless(frame[column])
    bins = {i: IGNORED for i, column in enumerate(features) if column in unread or column in index}
    for i in bins:
        frame.isetitem(i, np.zeros(len(frame), np.int8))
    table = frame_table(frame, named=file.has_header)
    before_label = takewhile(lambda column: column != roles.label, whole)
    label_position = 0 if roles.label is None else len({*before_label} & {*features})
    table.conventions = replace(table.conventions, bins=bins, label_position=label_position)
    return DatasetContents(table, fields)


def _as_integers_if_lossless(cells: pd.Series) -> pd.Series:
    """Return categories that are all whole numbers as numbers, as an array would hold them."""
    if not pd.api.types.is_string_dtype(cells.dropna()):
        return cells
    numbers = cells.mask(cells.str.lower().isin(["na", "nan"]))
    is_whole = numbers.dropna().str.fullmatch(_WHOLE_NUMBER).all()
    return numbers.astype(np.float64) if is_whole else cells
