import csv
import gzip

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from tables import assert_same_rows, fitted, mixed_frame, read

from nnboost._data.readers import open_table
from nnboost.dataset import Dataset
from nnboost.errors import NNBoostError

NAN = np.nan
CLEAN = "price,area,town,sold\n1250.5,3,Köln,2024-01-31\n-2.25,,NA,2024-02-01\n7,5,,\n"


def read_table(path, text_columns=(), **options):
    return open_table(path, **options).typed(text_columns)


@pytest.fixture
def write(tmp_path):
    def write(content, name="table [1].csv"):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


def test_a_clean_file(write):
    frame = read_table(write(CLEAN)).data
    assert_array_equal(frame[["price", "area"]], [[1250.5, 3], [-2.25, NAN], [7, 5]])
    assert frame.town.fillna("gap").tolist() == ["Köln", "NA", "gap"]
    assert frame.sold.tolist() == [pd.Timestamp(2024, 1, 31), pd.Timestamp(2024, 2, 1), pd.NaT]


SEMICOLONS = CLEAN.replace(",", ";")
SAVED = {
    "tabs": CLEAN.replace(",", "\t"),
    "semicolons": SEMICOLONS,
    "decimal commas": SEMICOLONS.replace(".", ","),
    "european": SEMICOLONS.replace(".", ",").replace("1250", "1.250"),
    "byte-order mark": "\ufeff" + CLEAN,
    "windows": CLEAN.replace("\n", "\r\n"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 2),
    "title": "Sales, by town\n\n" + CLEAN,
    "quoted title": '\ufeff"Sales, by town",,,\nExported,2024-03-01,,\n,,,\n' + CLEAN,
    "separator line": "sep=;\n" + SEMICOLONS,
    "empty rows": "\n" + CLEAN.replace("\n", "\n\n,,,\n  \n"),
    "margins": "".join(f",{line},,\n" for line in CLEAN.splitlines()),
    "spaces": CLEAN.replace(",", " , "),
    "padded quotes": CLEAN.replace("Köln", ' "Köln" ').replace("sold", '"sold" '),
    "ragged margin": CLEAN.replace("-31", "-31,,"),
    "markers": CLEAN.replace(",,NA", ",#N/A,NA"),
    "money": CLEAN.replace("1250.5", '"$1,250.50"').replace("-2.25", "($2.25)"),
    "day first": CLEAN.replace("2024-01-31", "31/01/2024").replace("2024-02-01", "1/2/2024"),
    "dollars": CLEAN.replace("1250.5", '"US$1,250.50"').replace("-2.25", " $(2.25)"),
    "units": CLEAN.replace(",3,", ",3 m²,").replace(",5,", ",5M²,").replace("-2.25", "2.25-"),
    "zones": CLEAN.replace("-31", "-31 00:00:00 UTC").replace("02-01", "01-31 7:00 PM -05:00"),
    "month names": CLEAN.replace("2024-01-31", '"Wed, Jan 31st, 2024"').replace(
        "2024-02-01", "01FEB24"
    ),
    "aligned": (
        "  price area  town  sold\n"
        "1,250.5    3  Köln  31 Jan 2024\n"
        "  -2.25       NA     1 Feb 2024\n"
        "      7    5\n"
    ),
    "month first": CLEAN.replace("2024-01-31", "1/31/24").replace("2024-02-01", "2/1/24 0:00"),
}


@pytest.mark.parametrize("content", SAVED.values(), ids=SAVED)
def test_a_file_as_spreadsheets_save_it_reads_like_the_clean_one(write, content):
    expected = read_table(write(CLEAN)).data
    pd.testing.assert_frame_equal(read_table(write(content)).data, expected, check_dtype=False)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("a,b\n1,2\n3,4\n5,oops\n", "'b' has 'oops' in data row 3, among numbers"),
        ("a\n" + "unknown\n" * 20 + "".join(f"{i}.5\n" for i in range(10)), "'unknown'.*numbers"),
        ("a,b\n1,9 lb\n" + "".join(f"1,{i}.5 kg\n" for i in range(30)), "'0.5 kg'|'9 lb'"),
        ("a,b\n1,950\n" + "".join(f"1,{i}.5k\n" for i in range(10)), "'950' in data row 1.*'k'"),
        ("a,b\n1,$5\n2,$6\n3,€7\n", r"'€7' in data row 3.*in '\$'"),
        ("% Flats\n\n@RELATION flats\n@attribute a numeric\n@data\n1\n", "ARFF"),
        ("a,b\nx,1\ny,2\nz,4\nGrand total,7\n", "data row 4, holds the totals"),
        ("a,b,c\n" + "x,1,2.5\n" * 20 + "Gesamt,20,50\n", "data row 21, holds the totals"),
        ("a;b\n1;2.5\n3;4,5\n5;6.5\n", "'4,5' in data row 2"),
        ('a,b\n1,"1,234"\n2,5\n', "'1,234'.*decimals or thousands"),
        ("a;b\n1;1.234\n", "'1.234'.*decimals or thousands"),
        ("a,b\n1,01/02/2024\n", "day or month"),
        ("a,b\n1,2024-01-01\n2,2024-13-45\n", "'2024-13-45' in data row 2"),
        ("a,b,c\n1,2,3\n4,5\n6,7,8\n", "data row 2.*2 cells where most have 3"),
        ("a,b\n1,2\n4,5,6\n6,7\n", "data row 2.*3 cells where most have 2"),
        ("a,b\n" + "1,2\n" * 300 + "4,5,6\n", "data row 301.*3 cells where most have 2"),
        ("x\n1,5\n2,5\n3,5\n", "1 cells where most have 2"),
        ('a,b\n1,"x\n2,y\n3,z\n', "near row 2 is never closed"),
        ('a,b\n1,2\n"x,3\n4,5\n', "near row 3 is never closed"),
        ('a,b\n1,"x\n2,y\n3,"z"\n', "near row 2 is never closed"),
        (CLEAN.encode("cp1252"), "not UTF-8"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        (b"PK\x03\x04", "save the table as CSV"),
        (b"PAR1\0\0", "Cannot read"),
        ("1 0:1 1:2\n0 1:x\n", "Cannot read"),
        ("", "empty"),
        ("a,b\n", "no rows"),
    ],
)
def test_a_doubtful_file_is_refused_with_the_cause(write, content, cause):
    with pytest.raises(NNBoostError, match=cause):
        read_table(write(content))


@pytest.mark.parametrize(
    ("content", "has_header", "values"),
    [
        ("1,5;2\n3;4,25\n", False, [[1.5, 2], [3, 4.25]]),
        ("NA,1\n2,3\n", False, [[NAN, 1], [2, 3]]),
        ("1,,\n2,3,4\n", False, [[1, NAN, NAN], [2, 3, 4]]),
        ("1e3 2\n3 -inf\n", False, [[1000, 2], [3, -np.inf]]),
        ("0,target\n5,6\n", True, [[5, 6]]),
        ("a,b\nTRUE,50%\nfalse,7 %\n", True, [[1, 0.5], [0, 0.07]]),
        ("a;b\n1.234;0,5\n", True, [[1234, 0.5]]),
        ("a\n1\n\n3\n", True, [[1], [NAN], [3]]),
    ],
)
def test_headers_and_numbers(write, content, has_header, values):
    file = read_table(write(content))
    assert file.has_header == has_header
    assert_array_equal(file.data.to_numpy(float), values)


def test_text_columns_stay_as_typed_and_empty_rows_can_be_kept(write):
    path = write('zip,n\n007,1\n,\n"two\nlines",2\n12,3\n,\n')
    frame = read_table(path, text_columns=["zip"], keep_empty_rows=True).data
    assert frame.zip.fillna("").tolist() == ["007", "", "two\nlines", "12"]


def test_blocks_join_in_order_and_long_cells_stay_whole(write, monkeypatch):
    monkeypatch.setattr("nnboost._data.readers.delimited._BLOCK_CELLS", 6)
    frame = pd.DataFrame({"n": range(11), "note": [*"abcdefghi", 'say "a" , b', "x" * 200_000]})
    usual_limit = csv.field_size_limit()
    assert_array_equal(read_table(write(frame.to_csv(index=False))).data, frame)
    assert csv.field_size_limit() == usual_limit


def test_floats_survive_to_the_last_digit(write):
    x = np.random.default_rng(0).normal(size=(50, 3)) * [1e-9, 1, 1e12]
    path = write(
        gzip.compress(pd.DataFrame(x).to_csv(header=False, index=False).encode()), "x.csv.gz"
    )
    assert_array_equal(read_table(path).data, x)


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_a_file_trains_and_predicts_like_its_frame(tmp_path, suffix):
    frame, path = mixed_frame(), tmp_path / f"rows.{suffix}"
    getattr(frame.assign(y=range(300)), f"to_{suffix}")(path, index=False)
    dataset = Dataset(path, params={"label_column": "name:y"}, categorical_feature=[1, "count"])
    assert_same_rows(dataset, Dataset(frame, categorical_feature=[1, 3]))
    assert_array_equal(dataset.get_label(), range(300))
    schema = fitted(frame.iloc[:, ::-1])
    assert_array_equal(read(schema, path), read(schema, frame))


def test_predicting_reads_only_the_models_columns_in_the_models_way(write):
    schema = fitted(pd.DataFrame({"zip": ["007", "7", "A1"], "n": 1}))
    path = write("note,N,zip\n1,1,7\n2,,007\n,,\nx,3,A1\n")
    with pytest.warns(UserWarning, match="1 empty row"):
        assert_array_equal(read(schema, path), [[1, 1], [0, NAN], [2, 3]])


def test_a_file_without_a_header_may_still_have_its_label(write):
    schema = fitted(Dataset(write("1,9,2\n3,9,4\n"), params={"label": 1}))
    for content in ("5,9,6\n", "5,6\n"):
        assert_array_equal(read(schema, write(content)), [[5, 6]])


@pytest.mark.parametrize(
    ("content", "params"),
    [
        ("1\t5\t6\n0\t7\t8\n2\t9\t1\n", {}),
        ("1 0:5 2:6\n0 1:7\n2 3:1\n", {}),
        (
            "w,y,q,x\n2,1,7,5\n3,0,7,6\n4,2,8,7\n",
            {"header": True, "label": "name:y", "weight": 0, "query": 1},
        ),
    ],
)
@pytest.mark.filterwarnings("ignore:.* keyword has been found")
def test_fields_of_a_file_equal_lightgbms(write, content, params):
    lightgbm = pytest.importorskip("lightgbm")
    path = write(content, "rows.txt")
    write("0.5\n1\n2\n", "rows.txt.weight")
    write("1\n2\n", "rows.txt.query")
    write("1\t2\n3\t4\n5\t6\n", "rows.txt.init")
    ours = Dataset(path, params=params).construct()
    theirs = lightgbm.Dataset(path, params=params | {"verbose": -1}).construct()
    assert ours.get_feature_name() == theirs.get_feature_name()
    for field in ("label", "weight", "group", "init_score"):
        assert_array_equal(ours.get_field(field), theirs.get_field(field), strict=True)


def test_columns_with_another_role_are_never_features(write):
    params = {"weight_column": "name:w", "ignore_column": "name:id"}
    dataset = Dataset(write("y,id,w,x\n1,7,2,5\n0,8b,3,6\n"), params=params)
    schema = fitted(dataset)
    assert_array_equal(read(schema, dataset), [[0, 0, 5], [0, 0, 6]])
    for new in ({"x": [4]}, {"id": ["z"], "w": [9], "x": [4]}):
        assert_array_equal(read(schema, pd.DataFrame(new)), [[0, 0, 4]])


@pytest.mark.parametrize("header", ["y,zip,n\n", ""])
def test_a_validation_file_keeps_as_labels_what_its_reference_does(write, header):
    train_set = Dataset(write("y,zip,n\n1,007,5\n2,A1,6\n3,B2,7\n4,7,8\n5,C,9\n", "train.csv"))
    valid_set = train_set.create_valid(write(header + "1,007,5\n2,7,6\n"))
    assert_array_equal(read(fitted(train_set), valid_set), [[0, 5], [1, 6]])


def test_libsvm_has_queries_and_as_many_columns_as_the_model(write):
    dataset = Dataset(write("# note\n2 qid:7 0:1 2:3\n0 qid:7\n1 qid:3 1:5 # id\n")).construct()
    assert_array_equal(dataset.get_group(), [2, 1])
    schema = fitted(dataset)
    assert_array_equal(read(schema, write("0 1:4\n")), [[0, 4, 0]])
    with pytest.warns(UserWarning, match="indices up to 3.*counts from 1"):
        read(schema, write("0 1:4 3:1\n"))
    assert_array_equal(read(schema, dataset.create_valid(write("0 2:4 9:1\n"))), [[0, 0, 4]])
