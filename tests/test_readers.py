import csv
import gzip
import tracemalloc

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
    "windows-1252": CLEAN.encode("cp1252"),
    "utf-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "big-endian": ("\ufeff" + CLEAN).encode("utf-16-be"),
    "a separator after each row of data": CLEAN.replace("\n", ",\n").replace(",\n", "\n", 1),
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
        ("a,b\n1,大阪\n".encode("shift_jis"), "not text in UTF-8, UTF-16 or Windows-1252"),
        ("a,b\nx,y\n\ufeffa,b\nx,z\n", "data row 2 repeats the header"),
        ("a,b\n1,x\0\n", "NUL characters"),
        (b"PK\x03\x04", "no .xlsx workbook"),
        (gzip.compress(b"a,b\n1,2\n", mtime=0), "end its name with .gz"),
        ("1 0:1 200000000:1\n", "limit of 16,777,216"),
        ("1 0:1 20000000000:1\n", "limit of 16,777,216"),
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


def test_text_columns_stay_as_typed(write):
    path = write('zip,n\n007,1\n,\n"two\nlines",2\n12,3\n,\n')
    frame = read_table(path, text_columns=["zip"]).data
    assert frame.zip.fillna("").tolist() == ["007", "two\nlines", "12"]


def test_blocks_join_in_order_and_long_cells_stay_whole(write, monkeypatch):
    monkeypatch.setattr("nnboost._data.readers.layout._BLOCK_CELLS", 6)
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


def test_a_libsvm_index_past_the_limit_is_refused_before_memory_is_taken(write):
    Dataset(write("1 0:1\n")).construct()  # so that imports do not count
    tracemalloc.start()
    try:
        with pytest.raises(NNBoostError, match="16,777,216"):
            Dataset(write("1 0:1 200000000:1\n0 1:2\n")).construct()
        assert tracemalloc.get_traced_memory()[1] < 50e6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("block_bytes", [2, 10, 1000])
@pytest.mark.filterwarnings("ignore:.*read as Windows-1252")
def test_the_encoding_is_found_wherever_the_first_accent_is(
    write, monkeypatch, encoding, block_bytes
):
    monkeypatch.setattr("nnboost._data.readers.text._BLOCK_BYTES", block_bytes)
    cells = [*"abcdefg", "Genève", "12 €", "½°±", "it’s"]
    path = write("\n".join(["n,cell", *(f"1,{cell}" for cell in cells)]).encode(encoding))
    assert open_table(path).data["cell"].tolist() == cells
    assert_array_equal(open_table(write("1 0:5\r\n2 0:6".encode(encoding))).label, [1, 2])


def test_another_code_page_is_not_silently_read_as_windows_1252(write):
    with pytest.warns(UserWarning, match="garbled"):
        open_table(write("n,town\n1,Москва\n2,Казань\n".encode("cp1251")))


def test_a_workbook_reads_like_the_clean_file(write, tmp_path):
    expected, path = read_table(write(CLEAN)).data, tmp_path / "sales"
    with pd.ExcelWriter(path.with_suffix(".xlsx")) as book:
        for name in ("Notes", "2024"):
            pd.DataFrame([["Sales"]]).to_excel(book, sheet_name=name, header=False, index=False)
        expected.to_excel(book, sheet_name="2024", startrow=2, startcol=1, index=False)
        expected.to_excel(book, sheet_name="2023")
    with pytest.warns(UserWarning, match="only the sheet '2024' is read, and not 'Notes', '2023'"):
        found = read_table(path.with_suffix(".xlsx").rename(path)).data
    pd.testing.assert_frame_equal(found, expected)


def test_a_workbook_tells_numbers_from_text_that_spells_them(tmp_path):
    cells = {"number": [1.234, 5], "text": ["1,5", "2,25"], "thousands": ["1.620", "7"]}
    pd.DataFrame(cells).to_excel(tmp_path / "a.xlsx", index=False)
    with pytest.raises(NNBoostError, match=r"'1\.620'.*decimals or thousands"):
        read_table(tmp_path / "a.xlsx")
    found = read_table(tmp_path / "a.xlsx", ["thousands"]).data
    assert_array_equal(found[["number", "text"]], [[1.234, 1.5], [5, 2.25]])


def test_a_workbook_with_one_far_cell_is_refused_at_once(tmp_path):
    from openpyxl import Workbook

    book = Workbook()
    book.active["A1"] = book.active["XFD1000000"] = 1
    book.save(tmp_path / "far.xlsx")
    with pytest.raises(NNBoostError, match="over 100,000,000 cells"):
        open_table(tmp_path / "far.xlsx")


@pytest.mark.parametrize(
    "texts",
    [
        ['"Never again" I said', "fine", 'a 5" screen'],
        ['"Opened and never closed', "fine", 'ends with a mark"'],
    ],
)
def test_a_quotation_mark_in_a_tab_separated_text_is_part_of_it(write, texts):
    path = write("y\treview\n" + "".join(f"{i}\t{text}\n" for i, text in enumerate(texts)))
    assert open_table(path).data["review"].tolist() == texts


@pytest.mark.parametrize("text", ['say "a"', "two\nlines", "a\tb", '"a"\n\n"b"'])
def test_quoted_cells_between_tabs_are_still_unquoted(write, text):
    frame = pd.DataFrame({"y": [1, 2, 3], "review": ["a", text, "b"]})
    assert_array_equal(read_table(write(frame.to_csv(sep="\t", index=False))).data, frame)


def test_repeated_names_are_numbered_as_pandas_does(write):
    path = write("y,a,a,a.1,a\n1,2,3,4,5\n")
    assert list(open_table(path).data) == list(pd.read_csv(path))
    assert_array_equal(read(fitted(path), path), [[2, 3, 4, 5]])
    with pytest.raises(NNBoostError, match="several columns 'a'"):
        read(fitted(pd.DataFrame({"a": [1, 2]})), path)
    with pytest.raises(NNBoostError, match="More than one column is named 'a'"):
        Dataset(path, params={"label": "name:a"}).construct()


ROWS = pd.DataFrame({"y": [0.5, 1.5, 2.5], "a": [4, 5, 7], "b": [9, 8, 8]})
INDEXED = {
    "pandas": ROWS.to_csv(),
    "twice": ROWS.rename_axis("Unnamed: 0").reset_index().to_csv(),
    "two levels": ROWS.set_index([["p", "p", "q"], [1, 2, 1]]).to_csv(),
    "printed": ROWS.to_string(),
    "write.csv": '"","y","a","b"\n"1",0.5,4,9\n"2",1.5,5,8\n"3",2.5,7,8\n',
    "write.table": '"y" "a" "b"\n"1" 0.5 4 9\n"2" 1.5 5 8\n"3" 2.5 7 8\n',
    "row names": "y\ta\tb\nFiat\t0.5\t4\t9\nSaab\t1.5\t5\t8\nVolvo\t2.5\t7\t8\n",
    "parquet": ROWS.set_axis([7, 3, 5]).to_parquet(),
    "bare parquet": ROWS.assign(__index_level_0__=[7, 3, 5]).to_parquet(index=False),
}


@pytest.mark.parametrize("content", INDEXED.values(), ids=INDEXED)
@pytest.mark.parametrize("params", [{}, {"label": "name:y"}])
def test_a_row_index_is_neither_label_nor_feature(write, content, params):
    dataset = Dataset(path := write(content), params=params)
    assert dataset.get_feature_name() == ["a", "b"]
    assert_array_equal(dataset.get_label(), ROWS.y)
    for schema in (fitted(dataset), fitted(ROWS[["a", "b"]].to_numpy())):
        assert_array_equal(read(schema, path), ROWS[["a", "b"]])


def test_row_numbers_under_no_header_are_not_silently_the_label(write):
    with pytest.warns(UserWarning, match="only counts the rows"):
        Dataset(write(pd.DataFrame(np.eye(20)).to_csv(header=False))).construct()


def test_positions_in_parameters_count_a_row_index(write):
    path = write(ROWS.to_csv())
    dataset = Dataset(path, params={"label": 1, "weight": 2})
    assert_array_equal(read(fitted(dataset), dataset), [[0, 4, 0], [0, 5, 0], [0, 7, 0]])
    assert_array_equal(dataset.get_weight(), ROWS.b)
    with pytest.raises(NNBoostError, match="row index"):
        Dataset(path, params={"label": 0}).construct()


def test_names_that_look_like_data_are_recognised_at_prediction(write):
    path = write("2022,2020,2021\n1,2,3\n")
    assert_array_equal(read(fitted(Dataset(path, params={"header": True})), path), [[2, 3]])
