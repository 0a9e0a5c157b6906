"""The file of `Dataset.save_binary`: one matrix, in which categories are codes, and the fields."""

import os
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from nnboost._compat import datasets
from nnboost._data.categories import Category, Vocabulary, in_order, saved_categories
from nnboost._data.column_types import merging_ids
from nnboost._data.contents import DatasetContents
from nnboost._data.conventions import Conventions
from nnboost._data.fields import FIELDS
from nnboost._data.names import saved_names
from nnboost._data.tables import CATEGORICAL, TYPED, Kind, matrix_table
from nnboost._utils import files
from nnboost.errors import NNBoostError

_KIND = "Dataset"


def save(path: str | os.PathLike[str], contents: DatasetContents) -> None:
    table, everything = contents.table, slice(None)
    categories: dict[int, list[Category]] = {}
    codes = {}
    arrays = {name: values for name, values in contents.fields.items() if values is not None}
    ids = merging_ids(table).difference(contents.categorical or ())  # The matrix has only floats.
    for i, kind in enumerate(table.kinds):
        if kind is Kind.VECTOR:
            arrays[f"vectors/{i}"] = table.vectors(everything, i)
            codes[i] = np.zeros((table.n_rows, 1))
        elif kind in CATEGORICAL or i in ids or i in (contents.categorical or ()):
            index, seen = table.factorize(everything, i)
            categories[i] = table.declared(i) if kind in TYPED else in_order(seen)
            coded = Vocabulary(categories[i]).codes(seen, index)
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
        "kinds": [Kind.CATEGORY if i in ids else kind for i, kind in enumerate(table.kinds)],
        "labels": list(categories.items()),
        "categorical": None if contents.categorical is None else contents.categorical_positions(),
        "text": None if contents.text is None else sorted(contents.text),
        "conventions": table.conventions.state(),
    }
    files.write_atomically(path, files.pack(_KIND, header, arrays))


def is_binary(path: str | os.PathLike[str]) -> bool:
    if not Path(path).is_file():
        return False
    with open(path, "rb") as stream:
        return files.is_packed(stream.read(files.SIGNATURE_BYTES))


def load(path: str | os.PathLike[str]) -> DatasetContents:
    content = Path(path).read_bytes()
    header, arrays = files.unpack(_KIND, content)
    try:
        datasets.upgrade(header, files.format_of(content))
        kinds = [Kind(kind) for kind in header["kinds"]]
        categories = {int(i): saved_categories(column) for i, column in header["labels"]}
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
            all(i in categories for i, kind in enumerate(kinds) if kind in CATEGORICAL)
            and all(0 <= i < len(kinds) for i in [*categories, *conventions.bins])
            and all(each.ndim == 2 and len(each) == values.shape[0] for each in vectors.values())
        ):
            raise ValueError("its columns do not agree")
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        raise NNBoostError(f"The {_KIND} file is corrupt: {error}") from error
    table = matrix_table(values, table_names, kinds, categories, vectors=vectors)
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
