import datetime
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from tables import assert_same_rows, damaged, fitted, mixed_frame, read

from nnboost._data.schema import Schema
from nnboost.dataset import Dataset, Sequence
from nnboost.errors import NNBoostError

NAN = np.nan


class Slices(Sequence):
    batch_size = 7

    def __init__(self, matrix):
        self.matrix = matrix

    def __getitem__(self, index):
        return self.matrix[index]

    def __len__(self):
        return len(self.matrix)


MATRIX_ROUTES = {
    "float32": lambda x: x.astype(np.float32),
    "fortran": np.asfortranarray,
    "objects": lambda x: x.astype(object),
    "masked": lambda x: np.ma.masked_array(np.where(np.isnan(x), 0, x), np.isnan(x)),
    "lists": lambda x: [[None if v != v else v for v in row] for row in x.tolist()],
    "arrays": lambda x: [x[:11], x[11:]],
    "sequences": lambda x: [Slices(x[:20]), Slices(x[20:])],
    "frame": pd.DataFrame,
    "nullable": lambda x: pd.DataFrame(x).astype("Float64"),
    "sparse frame": lambda x: pd.DataFrame(x).astype(pd.SparseDtype(float, 0)),
    "csr": sparse.csr_matrix,
    "csc": sparse.csc_array,
    "coo": sparse.coo_matrix,
}


@pytest.mark.parametrize("route", MATRIX_ROUTES.values(), ids=MATRIX_ROUTES)
def test_any_block_of_any_matrix_has_its_values(route):
    random = np.random.default_rng(0)
    x = random.choice([0, 0, 1.5, -2, NAN, np.inf], (40, 5))
    x[:, 2] = random.integers(0, 4, 40)
    data = route(x)
    columns = fitted(data, categorical_feature=[2]).read(data)
    numeric = np.delete(x, 2, axis=1)
    for rows in (slice(None), slice(5, 99), slice(3, 3), np.array([39, 2, 2, 17])):
        assert_array_equal(columns.numbers(rows), numeric[rows], strict=True)
        assert_array_equal(columns.numbers(rows, np.array([3, 0])), numeric[rows][:, [3, 0]])
        assert_array_equal(columns.sparse_numbers(rows).toarray(), numeric[rows])
        assert_array_equal(columns.codes(rows), x[rows, 2:3].astype(np.int64), strict=True)


FRAME_ROUTES = {
    "strings": lambda f: f.astype({"colour": "string"}),
    "objects": lambda f: f.astype(object),
    "array": lambda f: f.to_numpy(),
    "lists": lambda f: f.to_numpy().tolist(),
    "nullable": lambda f: f.convert_dtypes(),
    "arrow-backed": lambda f: pa.table(f).to_pandas(types_mapper=pd.ArrowDtype),
    "arrow": pa.table,
    "chunked": lambda f: pa.concat_tables([pa.table(f[:9]), pa.table(f[9:])]),
    "polars": lambda f: pytest.importorskip("polars").from_pandas(f),
    "polars enum": lambda f: (
        (pl := pytest.importorskip("polars"))
        .from_pandas(f.astype({"colour": "string"}))
        .cast({"colour": pl.Enum(["green", "red", "blue", "unused"])})
    ),
    "other order": lambda f: f.assign(
        colour=f.colour.cat.set_categories(["x", "blue", "red", "green"])
    ),
}


@pytest.mark.parametrize("route", FRAME_ROUTES.values(), ids=FRAME_ROUTES)
def test_a_mixed_table_reads_the_same_by_any_route(route):
    frame = mixed_frame()
    assert_same_rows(Dataset(route(frame)), Dataset(frame))
    schema = fitted(frame)
    codes = frame.colour.astype(object).map({"blue": 0, "green": 1, "red": 2})
    expected = frame.assign(colour=codes).to_numpy(float)
    assert_array_equal(read(schema, route(frame)), expected)
    for row in range(12):  # alone, a missing value shows no type
        assert_array_equal(read(schema, route(frame[row : row + 1])), expected[row : row + 1])


def test_wide_frames_read_the_same_whatever_their_length():
    frame = pd.DataFrame(np.random.default_rng(0).random((9000, 30))).add_prefix("x")
    frame.insert(3, "text", "a")
    schema = fitted(frame)
    assert_array_equal(read(schema, frame)[:, 4:], frame.iloc[:, 4:])
    assert_array_equal(read(schema, frame[:5]), read(schema, frame)[:5])


def test_columns_are_found_by_name():
    frame = mixed_frame().rename(columns={"gaps": '年 [a,b]: "c"'})
    schema = fitted(frame)
    assert schema.names == list(frame)
    shuffled = frame.iloc[:, ::-1].assign(extra=[[1]] * len(frame))
    assert_array_equal(read(schema, shuffled), read(schema, frame))
    with pytest.raises(NNBoostError, match=r"lacks.*'colour', 'count'"):
        schema.read(frame.rename(columns={"count": "n", "colour": "c"}))
    with pytest.raises(NNBoostError, match="several columns 'count'"):
        schema.read(pd.concat([frame, frame["count"]], axis=1))
    with pytest.raises(NNBoostError, match=r"\(3\) is not the same.*\(4\)"):
        schema.read(np.zeros((1, 3)))


def test_renamed_columns_answer_to_either_name():
    frame = pd.DataFrame({"a": [1.0], "b": [2.0]})
    schema = fitted(frame, feature_name=["x", "y"])
    assert_array_equal(read(schema, frame[["b", "a"]]), [[1, 2]])
    assert_array_equal(read(schema, pd.DataFrame({"y": [2], "x": [1]})), [[1, 2]])
    assert_array_equal(read(fitted(frame.to_numpy()), frame[["b", "a"]]), [[2, 1]])


def test_labels_are_matched_and_codes_are_refused():
    schema = fitted(pd.DataFrame({"text": ["b", "a"], "id": pd.Categorical([30, 10])}))
    new = pd.DataFrame({"text": ["a", "new", None], "id": ["30", "0", "10.0"]})
    assert_array_equal(read(schema, new), [[0, 1], [NAN, NAN], [NAN, 0]])
    assert_array_equal(read(schema, np.array([[NAN, 30], [NAN, 1]])), [[NAN, 1], [NAN, NAN]])
    with pytest.raises(NNBoostError, match=r"'text' holds numbers.*not their codes"):
        read(schema, np.array([[0, 10]]))


def test_ordered_categories_are_numbers_in_their_order():
    sizes = pd.Categorical(["L", "S", "M"], ["S", "M", "L"], ordered=True)
    frame = pd.DataFrame({"size": sizes, "cut": pd.cut([25, 1, 11], [0, 10, 20, 30])})
    schema = fitted(frame)
    assert schema.categorical == ()
    assert schema.pandas_categorical == [["S", "M", "L"], ["(0, 10]", "(10, 20]", "(20, 30]"]]
    for data in (frame, frame.astype(str), frame.to_numpy()):
        assert_array_equal(read(schema, data), [[2, 2], [0, 0], [1, 1]])
    assert fitted(frame, categorical_feature=["size"]).categorical == (0,)


def test_negative_categories_are_missing_and_long_ids_stay_apart():
    ids = np.array([[2**60], [2**60 + 1], [-1]])
    with pytest.warns(UserWarning, match="Negative"):
        schema = fitted(ids, categorical_feature=[0])
    assert_array_equal(read(schema, ids), [[0], [1], [NAN]])


def test_an_instant_is_the_same_in_any_unit_or_zone():
    times = pd.Series(pd.to_datetime(["2021-03-04 05:06:07.123", None, "1960-01-01 00:00:00.000"]))
    schema = fitted(times.to_frame("t"))
    assert schema.dates == (0,)
    zoned = times.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo")
    spellings = [times.dt.as_unit("ms"), times.dt.as_unit("ns"), zoned, zoned.astype(object)]
    spellings += [zoned.astype("string"), times.astype("timestamp[us][pyarrow]")]
    for spelled in spellings:
        assert_array_equal(
            read(schema, spelled.to_frame("t"))[:, 0], [1614834367.123, NAN, -315619200]
        )
    with pytest.raises(NNBoostError, match="held dates in training, but row 0 has 5"):
        read(schema, np.array([[5.0]]))


@pytest.mark.parametrize(
    ("column", "expected"),
    [
        (pd.array([True, None], "boolean"), 1),
        (np.array([True, None]), 1),
        (pd.array([10**9 + 1, None], "Int64"), 10**9 + 1),
        ([Decimal("1.5"), None], 1.5),
        (np.array([2, pd.NA]), 2),
        (pd.to_timedelta(["1h", None]), 3600),
        (np.array([datetime.timedelta(minutes=1), None]), 60),
        ([datetime.date(1970, 1, 2), None], 86400),
        (pd.array([datetime.date(1970, 1, 2), None], "date32[pyarrow]"), 86400),
        (pd.PeriodIndex(["1970-02", None], freq="M"), 31 * 86400),
        (pd.arrays.SparseArray([4, NAN]), 4),
        ([None, None], NAN),
    ],
)
def test_other_types_are_numbers(column, expected):
    frame = pd.DataFrame({"x": column})
    schema = fitted(frame)
    assert schema.categorical == ()
    assert_array_equal(read(schema, frame)[:, 0], [expected, NAN])


def test_numbers_in_an_array_of_text_stay_numbers():
    array = np.array([[1.5, "b"], [NAN, "a"]])
    assert_array_equal(read(fitted(array), array), [[1.5, 1], [NAN, 0]])


def test_words_in_place_of_numbers_are_named():
    schema = fitted(pd.DataFrame({"age": [1.0]}))
    assert_array_equal(read(schema, pd.DataFrame({"age": ["2.5", None]})), [[2.5], [NAN]])
    with pytest.raises(NNBoostError, match="'age' held numbers in training, but row 2 has 'old'"):
        schema.read(pd.DataFrame({"age": [1, None, "old", "older"]})).numbers(slice(1, 3))


@pytest.mark.parametrize(
    "cells",
    [[{}, {}], [["a"], ["b"]], [1j, 2j], pd.array([[1], []], pd.ArrowDtype(pa.list_(pa.int8())))],
)
def test_cells_that_are_not_values_are_refused(cells):
    frame = pd.DataFrame({"odd": cells})
    with pytest.raises(NNBoostError, match="'odd'"):
        read(fitted(frame), frame)


def test_zero_as_missing_makes_one_value_of_both():
    x = np.array([[0, NAN, 2]])
    schema = fitted(x, params={"zero_as_missing": "true"})
    assert_array_equal(read(schema, x), [[0, 0, 2]])
    assert schema.read(sparse.csr_array(x)).sparse_numbers(slice(None)).nnz == 1
    assert np.isnan(x[0, 1])


def test_the_exported_matrix_reads_back():
    frame = mixed_frame().assign(day=pd.Timestamp("2020-01-01"))
    schema = fitted(frame)
    matrix = read(schema, frame)
    assert_array_equal(schema.to_matrix(schema.from_matrix(matrix)), matrix)
    matrix[:3, 1] = [3, -2, np.inf]
    assert_array_equal(schema.from_matrix(matrix).codes(slice(3)), [[-1]] * 3)


@pytest.mark.filterwarnings("ignore")
def test_a_fuzzed_state_reads_or_is_refused():
    frame = mixed_frame(9).assign(day=pd.Timestamp("2020-01-01"), cut=pd.cut(range(9), 2))
    state, random, n_refused = fitted(frame).state(), np.random.default_rng(0), 0
    for _ in range(500):
        try:
            assert len(read(Schema.from_state(damaged(state, random)), frame.iloc[:, ::-1])) == 9
        except NNBoostError:
            n_refused += 1
    assert 250 < n_refused < 500


def test_large_tables_are_not_copied_whole(tmp_path):
    mapped = np.memmap(tmp_path / "x", np.float32, "w+", shape=(500_000, 50))
    wide = sparse.eye_array(20_000, format="csr")
    tracemalloc.start()
    assert fitted(mapped).read(mapped).numbers(np.arange(100)).shape == (100, 50)
    assert Schema.fit(Dataset(wide)).read(wide).sparse_numbers(slice(None)).nnz == 20_000
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < mapped.nbytes / 2


def fit_on_ranks(*frames):
    barrier, slots = threading.Barrier(len(frames), timeout=20), [None] * len(frames)

    def fit(rank):
        def gather(value):
            slots[rank] = value
            barrier.wait()
            values = list(slots)
            barrier.wait()
            return values

        return Schema.fit(Dataset(frames[rank]), gather)

    with ThreadPoolExecutor(len(frames)) as pool:
        return [pool.submit(fit, rank) for rank in range(len(frames))]


def test_ranks_agree_with_one_process():
    first = pd.DataFrame({"a": ["x", "z"], "b": [NAN, NAN], "c": [None, None]})
    second = pd.DataFrame({"a": ["y"], "b": ["k"], "c": pd.to_datetime(["2020-01-01"])})
    schemas = [future.result() for future in fit_on_ranks(*[first, second] * 5)]
    assert schemas[0].state() == schemas[1].state()
    assert (schemas[0].vocabularies, schemas[0].dates) == ({0: ["x", "y", "z"], 1: ["k"]}, (0,))
    assert_array_equal(read(schemas[0], first), [[0, NAN, NAN], [2, NAN, NAN]])


@pytest.mark.parametrize(
    ("other", "cause"),
    [({"a": ["x"]}, "numbers on one and text"), ({"b": [1]}, "'a', 'b'"), ({"a": []}, "empty")],
)
def test_every_rank_fails_when_one_does(other, cause):
    for future in fit_on_ranks(pd.DataFrame({"a": [1]}), pd.DataFrame(other)):
        with pytest.raises(NNBoostError, match=cause):
            future.result()


@pytest.mark.parametrize(("trained", "given"), [("\u00e9", "e\u0301"), ("e\u0301", "\u00e9")])
def test_labels_and_names_match_in_either_unicode_form(trained, given):
    schema = fitted(Dataset(pd.DataFrame({trained: ["a", f"caf{trained}"]})))
    assert_array_equal(read(schema, pd.DataFrame({given: [f"caf{given}", "cafe"]})), [[1], [NAN]])


def test_one_row_reads_the_same_in_any_form():
    frame = mixed_frame(12).assign(
        day=pd.date_range("2020-01-01 10:00:00.5", periods=12, tz="Asia/Tokyo"),
        key=pd.Categorical(2**60 + np.arange(12)),
        cut=pd.cut(range(12), 2).astype(str),
        flag=pd.array([True, None, False] * 4),
    )
    frame.loc[3, "day"] = pd.NaT
    rare = frame.assign(wait=pd.Timedelta("1h"), photo=[[1.0, 2.0]] * 12)
    for table in (frame, rare):
        schema = fitted(table)
        expected, reordered = read(schema, table), table.iloc[:, ::-1].assign(extra=1)
        assert_array_equal(read(schema, reordered.to_dict("list")), expected)
        for i, record in enumerate(reordered.to_dict("records")):
            for row in (
                record,
                [record],
                reordered.iloc[i],
                reordered[i : i + 1],
                table[i : i + 1],
            ):
                assert_array_equal(read(schema, row), expected[i : i + 1])


def test_a_faulty_dict_names_its_fault():
    schema = fitted(pd.DataFrame({"a": [1.0], "b": ["x"]}))
    with pytest.raises(NNBoostError, match="lacks columns of the model: 'b'"):
        schema.read({"a": 1})
    with pytest.raises(NNBoostError, match="columns of one length"):
        schema.read({"a": [1, 2], "b": ["x"]})
    with pytest.raises(NNBoostError, match="'a' held numbers in training, but row 0 has 'x'"):
        read(schema, {"a": "x", "b": "x"})
