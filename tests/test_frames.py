"""Frames and rows from other libraries: nothing is lost on the way to a table."""

import io
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import torch
from numpy.testing import assert_array_equal
from scipy import sparse
from tables import fitted, mixed_frame, read

from nnboost import Dataset

NAN = np.nan
IDS = [10**18 + 1, 10**18 + 2, 10**18 + 3]


@pytest.mark.parametrize(
    "make",
    [
        pl.DataFrame,
        pa.table,
        dict,
        lambda columns: pa.table(columns).to_pandas(types_mapper=pd.ArrowDtype),
        lambda columns: pd.DataFrame(columns, dtype=object).astype({"id": "Int64"}),
        lambda columns: pl.DataFrame(columns).cast({"id": pl.Int128}),
        lambda columns: {name: pa.array(cells) for name, cells in columns.items()},
        lambda columns: [list(row) for row in zip(*columns.values(), strict=True)],
        lambda columns: pa.table(columns).to_pylist(),
    ],
)
def test_long_ids_keep_their_digits_beside_nulls_and_floats(make):
    schema = fitted(pd.DataFrame({"id": IDS, "x": 0.5}), categorical_feature=["id"])
    table = make({"id": [*IDS, None], "x": [0.5] * 4})
    assert_array_equal(read(schema, table), [[0, 0.5], [1, 0.5], [2, 0.5], [NAN, 0.5]])
    assert_array_equal(read(schema, [[IDS[1], 0.5]]), [[1, 0.5]])
    assert_array_equal(read(schema, {"id": IDS[1], "x": 0.5}), [[1, 0.5]])
    assert_array_equal(read(fitted(table, categorical_feature=[0]), table)[:, 0], [0, 1, 2, NAN])


def test_a_polars_column_of_128_bit_integers_is_a_number():
    table = pl.DataFrame({"count": pl.Series([3, None, 2**100], dtype=pl.Int128)})
    assert_array_equal(read(fitted(table), table)[:, 0], [3, NAN, 2.0**100])


@pytest.mark.parametrize("hold", [list, tuple, lambda v: torch.tensor(v, requires_grad=True)])
def test_a_vector_may_be_held_in_a_frame_or_in_a_list_of_rows(hold):
    vectors = np.random.default_rng(0).normal(size=(4, 3))
    frame = pd.DataFrame({"age": 1.0, "taste": pd.Series(map(hold, vectors), dtype=object)})
    for table in (frame, [[1.0, hold(vector)] for vector in vectors]):
        assert_array_equal(fitted(table).read(table).vectors(slice(None), 1), vectors)


def test_a_saved_row_index_is_no_feature():
    frame = pd.DataFrame({"usage": np.linspace(0, 1, 20)}, index=np.arange(20)[::-1].tolist())
    saved = frame.to_csv()
    for table in (pd.read_csv(io.StringIO(saved)), pl.from_arrow(pa.Table.from_pandas(frame))):
        schema = fitted(table)
        assert_array_equal(read(schema, table).sum(axis=1).round(9), frame["usage"].round(9))
        assert_array_equal(read(schema, frame).round(9), read(schema, table).round(9))


def test_other_columns_that_lack_a_name_are_features():
    frame = pd.DataFrame({"Unnamed: 0": [3, 1, 3, 3, 1, 1], "": [0.5, 1, 2, 3, 4, 5]})
    assert_array_equal(read(fitted(frame), frame), frame)


@pytest.mark.parametrize(
    "data", [mixed_frame(9), np.eye(9), sparse.csr_array(np.eye(9)), [np.eye(9)[:4], np.eye(9)[4:]]]
)
def test_a_pickled_dataset_names_no_private_class(data):
    dataset = Dataset(data).subset([1, 5, 6]).construct()
    content, schema = pickle.dumps(dataset), fitted(dataset)
    assert b"nnboost._" not in content
    assert_array_equal(read(schema, pickle.loads(content)), read(schema, dataset))
