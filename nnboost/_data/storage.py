"""Loads a Dataset from text or parquet with its side files, and saves and loads binary ones."""

import os
from dataclasses import replace
from itertools import takewhile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

from nnboost._compat import datasets
from nnboost._data.categories import Category, Vocabulary, in_order, saved_categories, saved_names
from nnboost._data.contents import DatasetContents
from nnboost._data.conventions import IGNORED, Conventions
from nnboost._data.fields import FIELDS, sizes_of_runs
from nnboost._data.frames import frame_table
from nnboost._data.notation import AS_CATEGORIES
from nnboost._data.options import find_columns, find_text_columns
from nnboost._data.readers import TableFile, open_table
from nnboost._data.roles import (
    SIDE_FILES,
    find_roles,
    read_side_file,
    training_frame,
    typings_like,
    unused_index,
)
from nnboost._data.schema import Schema, default_names
from nnboost._data.sources import from_libsvm
from nnboost._data.tables import LABELLED, TYPED, Kind, matrix_table
from nnboost._utils import files
from nnboost.errors import NNBoostError

_KIND = "Dataset"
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
    """Read a Dataset's file. Its columns are labels, or are written, as those of `reference`."""
    if Path(path).is_file():
        with open(path, "rb") as stream:
            if files.is_packed(stream.read(files.SIGNATURE_BYTES)):
                return _load_binary(Path(path).read_bytes())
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


def _as_integers_if_lossless(labels: pd.Series) -> pd.Series:
    """Return labels that are all whole numbers as numbers, as an array would hold them."""
    if not pd.api.types.is_string_dtype(labels.dropna()):
        return labels
    numbers = labels.mask(labels.str.lower().isin(["na", "nan"]))
    is_whole = numbers.dropna().str.fullmatch(_WHOLE_NUMBER).all()
    return numbers.astype(np.float64) if is_whole else labels


def save(path: str | os.PathLike[str], contents: DatasetContents) -> None:
    """Write the file of `save_binary`: one matrix, in which labels are codes, and the fields."""
    table, everything = contents.table, slice(None)
    labels: dict[int, list[Category]] = {}
    codes = {}
    arrays = {name: values for name, values in contents.fields.items() if values is not None}
    for i, kind in enumerate(table.kinds):
        if kind is Kind.VECTOR:
            arrays[f"vectors/{i}"] = table.vectors(everything, i)
            codes[i] = np.zeros((table.n_rows, 1))
        elif kind in LABELLED or (contents.categorical and i in contents.categorical):
            index, seen = table.factorize(everything, i)
            labels[i] = table.declared(i) if kind in TYPED else in_order(seen)
            coded = Vocabulary(labels[i]).codes(seen, index)
            codes[i] = np.where(coded < 0, np.nan, coded)[:, None]
    plain = np.array([i for i in range(table.n_columns) if i not in codes], np.int64)
    order = np.argsort([*plain.tolist(), *codes])
    if table.is_sparse:
        blocks = [table.sparse_numbers(everything, plain), *map(sparse.csr_array, codes.values())]
        matrix = sparse.hstack(blocks, format="csr")[:, order]
        arrays |= {"values": matrix.data, "indices": matrix.indices, "indptr": matrix.indptr}
    else:
        arrays["values"] = np.hstack([table.numbers(everything, plain), *codes.values()])[:, order]
    header = {
        "names": contents.names,
        "table_names": table.names,
        "kinds": table.kinds,
        "labels": list(labels.items()),
        "categorical": None if contents.categorical is None else contents.categorical_positions(),
        "text": None if contents.text is None else sorted(contents.text),
        "conventions": table.conventions.state(),
    }
    files.write_atomically(path, files.pack(_KIND, header, arrays))


def _load_binary(content: bytes) -> DatasetContents:
    header, arrays = files.unpack(_KIND, content)
    try:
        datasets.upgrade(header, files.format_of(content))
        kinds = [Kind(kind) for kind in header["kinds"]]
        labels = {int(i): saved_categories(column) for i, column in header["labels"]}
        names = saved_names(header["names"], len(kinds))
        table_names = header["table_names"]
        table_names = None if table_names is None else saved_names(table_names, len(kinds))
        values = _stored_matrix(arrays, len(kinds))
        conventions = Conventions.from_state(header["conventions"])
        categorical = header["categorical"]
        categorical = None if categorical is None else frozenset(map(int, categorical))
        text = None if header["text"] is None else frozenset(map(int, header["text"]))
        vectors = {i: arrays[f"vectors/{i}"] for i, kind in enumerate(kinds) if kind is Kind.VECTOR}
        if not (
            all(i in labels for i, kind in enumerate(kinds) if kind in LABELLED)
            and all(0 <= i < len(kinds) for i in [*labels, *conventions.bins])
            and all(each.ndim == 2 and len(each) == values.shape[0] for each in vectors.values())
        ):
            raise ValueError("its columns do not agree")
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        raise NNBoostError(f"The {_KIND} file is corrupt: {error}") from error
    table = matrix_table(values, table_names, kinds, labels, vectors=vectors)
    table.conventions = conventions
    fields = {name: arrays.get(name) for name in FIELDS}
    return DatasetContents(table, fields, names, categorical, text)


def _stored_matrix(arrays: dict[str, NDArray[Any]], n_columns: int) -> Any:
    matrix: Any = arrays["values"].astype(np.float64, copy=False)
    if "indptr" in arrays:
        parts = (matrix, arrays["indices"], arrays["indptr"])
        matrix = sparse.csr_array(parts, shape=(len(arrays["indptr"]) - 1, n_columns))
        matrix.check_format(full_check=True)
        if (np.diff(matrix.indptr) < 0).any():  # scipy skips this check when there are no values
            raise ValueError("its rows overlap")
    if matrix.ndim != 2 or matrix.shape[1] != n_columns:
        raise ValueError(f"its values have shape {matrix.shape}")
    return matrix
