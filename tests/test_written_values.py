"""Numbers, dates and categories as people write them, in frames and files alike."""

import contextlib
import datetime
import re
import warnings
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from small_tasks import small
from tables import fitted, read

import nnboost
from nnboost import Dataset, NNBoostError
from nnboost._data.file_rows import read_in_pieces
from nnboost._data.readers import open_table
from nnboost._data.schema import Schema
from nnboost._data.task.files import read_task
from nnboost.cli import main

NAN = np.nan


def seconds(*days):
    return [pd.Timestamp(day, tz="UTC").timestamp() for day in days]


@pytest.fixture(params=["frame", "file"])
def column(request, tmp_path):
    """Makes a table of one column, which as a file has a label before it."""

    def make(cells):
        frame, path = pd.DataFrame({"x": cells}), tmp_path / f"{len(list(tmp_path.iterdir()))}.csv"
        pd.DataFrame({"y": 1, "x": cells}).to_csv(path, index=False)
        return frame if request.param == "frame" else path

    make.is_file = request.param == "file"
    return make


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1.5", "?", "2"], [1.5, NAN, 2]),
        ([Decimal("1.5"), 2.5, 3, "4"], [1.5, 2.5, 3, 4]),
        (["US$1,200.00", "-US$5.10", "7"], [1200, -5.1, 7]),
        (["$1,200", "$35,000"], [1200, 35000]),
        ([" $1,200.00 ", " $-   ", "($3.00)", "-", "n/a"], [1200, 0, -3, 0, NAN]),
        (["1.200,50 €", "3 €", "- €"], [1200.5, 3, 0]),
        (["CHF 1'200.50", "CHF 3"], [1200.5, 3]),
        (["₹1,23,456", "₹12"], [123456, 12]),
        (["12.5%", "7 %"], [0.125, 0.07]),
        (["45kg", "50.5 KG", "0"], [45, 50.5, 0]),
        (["1 year", "3 years"], [1, 3]),
        (["-3 °C", "20 °C"], [-3, 20]),
        (["'12", "'3"], [12, 3]),
        (["08:30", "1:05 pm", "23:59:59.5"], [30_600, 47_100, 86_399.5]),
        ([datetime.time(8, 30), datetime.time(0, 0, 1)], [30_600, 1]),
        (["1 days 02:00:00", "0 days 00:00:30"], [93_600, 30]),
        (["24-02-2015 11.35", "01-03-2015 00.05"], seconds("2015-02-24 11:35", "2015-03-01 00:05")),
        (
            ["2015-02-24 11.35", "2015-02-24 11.35.07"],
            seconds("2015-02-24 11:35", "2015-02-24 11:35:07"),
        ),
        (["2023-03-01 10:00:00 UTC", "2023-03-02"], seconds("2023-03-01 10:00", "2023-03-02")),
        (["2021-05", "2021-12"], seconds("2021-05-01", "2021-12-01")),
        (["13/01/2023", "1/2/23 1:05 pm"], seconds("2023-01-13", "2023-02-01 13:05")),
        (["2023/3/1 10:00+02:00", "5 Sept 2023"], seconds("2023-03-01 08:00", "2023-09-05")),
    ],
)
def test_text_that_spells_values_is_read_as_them(column, cells, values):
    table = column(cells)
    schema = fitted(table)
    assert_array_equal(read(schema, table)[:, 0], values)
    for cell, value in zip(
        cells, values, strict=True
    ):  # alone, only training can resolve an ambiguity
        assert_array_equal(read(schema, pd.DataFrame({"x": [cell]})), [[value]])
        assert_array_equal(read(schema, column([cell])), [[value]])


@pytest.mark.parametrize(
    "cells",
    [
        ["shop12", "shop3"],
        ["01234", "80331", "10115"],
        ["1st", "2nd", "3rd", "3rd", "3rd"],
        [f"{row}{seat}" for row in range(1, 30) for seat in "ABCDEF"],
        ["10.0.0.1", "192.168.0.7"],
        ["18-24", "25-34", "65+"],
        ["SKU 123", "SKU 456"],
        [f"{n} {kind}" for n in range(1, 13) for kind in ("BHK", "Bedroom")] * 5,
        ["09:00-12:00", "12:00-13:00"],
        ["(1, 2)", "(2, 1)"] * 3,
        ["[1, 2]", "[3]", "[4, 5, 6]", "[]"],
    ],
)
@pytest.mark.filterwarnings("error")
def test_codes_stay_categories(column, cells):
    assert fitted(column(cells)).vocabularies == {0: sorted(set(cells))}


@pytest.mark.parametrize(("last", "first"), [("0,5", 1.234), ("1.234,5", 1234), ("-7", None)])
def test_the_last_cell_of_a_long_file_can_settle_the_mark(tmp_path, last, first):
    cell = "1.234" if first == 1234 else "1,234"
    (tmp_path / "long.csv").write_text("y;x\n" + f"1;{cell}\n" * 100 + f"1;{last}\n")
    with pytest.raises(NNBoostError) if first is None else contextlib.nullcontext():
        assert open_table(tmp_path / "long.csv").typed().data["x"][0] == first


def test_declared_categories_stay_categories():
    frame = pd.DataFrame({"a": pd.Categorical(["1", "2"]), "b": ["3", "4"], "c": ["5", "6"]})
    assert fitted(frame).categorical == (0,)
    assert fitted(frame, params={"categorical_feature": "name:b"}).categorical == (0, 1)


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        (["1", "2.5", "oops", "4", "bad"], "'x'.*'oops'.*among numbers"),
        (["2024-01-01", "soon", "2024-03-01"], "'x'.*'soon'.*among dates"),
        (["2021-05-14 09:00 EST", "2021-05-15 09:00 EST"], "'x'.*09:00 EST'.*zone"),
        (["01/02/2024", "03/04/2024"], "'x'.*'01/02/2024'.*day or month"),
        (["13/01/2024", "14/01/2024", "01/15/2024"], "'x'.*'01/15/2024'"),
    ],
)
def test_an_ambiguity_names_the_column_and_its_first_cell(column, cells, cause):
    with (pytest.raises if column.is_file else pytest.warns)(
        NNBoostError if column.is_file else UserWarning, match=cause
    ):
        assert fitted(column(cells)).categorical == (0,)


@pytest.mark.parametrize(
    "codes",
    [["1.1", "1.10", "1.2", "1.20"], [f"123456789012345678{n}" for n in range(4)]],
    ids=["versions", "long ids"],
)
@pytest.mark.filterwarnings("error")
def test_different_strings_do_not_become_one_number(codes):
    for table in (pd.DataFrame({"code": codes * 5}), np.array(codes * 5)[:, None]):
        assert_array_equal(read(fitted(table), table)[:4, 0], range(4))


@pytest.mark.parametrize(
    "codes",
    [
        ["1.1", "1.10", "1.2", "1.20"],
        [f"123456789012345678{n}" for n in range(4)],
        [f"1234567890123456789012{n:03}" for n in range(300)],
    ],
    ids=["versions", "long ids", "many longer ids"],
)
def test_different_strings_in_a_file_do_not_become_one_number(tmp_path, codes):
    path, label = tmp_path / "codes.csv", ["1.5", "1.50", "2.5", "2.5"] * len(codes)
    pd.DataFrame({"y": label, "code": np.repeat(codes, 4)}).to_csv(path, index=False)
    dataset, task = Dataset(path), read_task(path, "y", task="regression")
    for schema in (fitted(dataset), fitted(task.features)):
        for rows in (path, dataset.create_valid(path)):
            assert_array_equal(read(schema, rows)[::4, 0], range(len(codes)))
    assert dataset.get_label().tolist() == task.label.tolist() == [*map(float, label)]


@pytest.mark.parametrize("n_numbers", [30, 200])
def test_many_numbers_may_have_two_spellings(column, n_numbers):
    table = column(["1.10", *(f"{n}.1" for n in range(n_numbers))])
    assert Schema.fit(Dataset(table)).categorical == ()


@pytest.mark.parametrize("dtype", ["int64", "uint64", "Int64", object])
def test_integers_that_would_be_one_float_are_categories(dtype):
    frame = pd.DataFrame({"id": pd.array([2**60 + n // 5 for n in range(20)], dtype)})
    for table in (frame, frame.to_numpy()):
        assert_array_equal(read(fitted(table), table)[::5, 0], range(4))


@pytest.mark.parametrize("others", [None, "0"])
def test_a_unit_that_few_rows_state_is_not_stored(column, others):
    for n_rows, is_stored in [(4, False), (5, True)]:
        table = column(["12 smith"] * n_rows + [others] * 20)
        schema = Schema.fit(Dataset(table))
        assert ("smith" in str(schema.state())) == is_stored
        assert_array_equal(read(schema, table), read(schema, Dataset(table)))


@pytest.mark.parametrize("durations", [["765D", "-1D"], ["765D", "-1.5s"]])
def test_durations_are_read_however_pandas_writes_them(column, durations):
    durations = pd.to_timedelta(durations)
    schema = fitted(pd.DataFrame({"x": durations}))
    for cells in (durations, durations.astype(str), [each.isoformat() for each in durations]):
        assert_array_equal(read(schema, column(cells))[:, 0], durations.total_seconds())


def test_durations_are_not_taken_for_a_number_of_days(column):
    with pytest.raises(NNBoostError, match="'x' held numbers in 'day'"):
        read(fitted(column(["3 days", "4 days"])), {"x": pd.Timedelta(days=3)})


@pytest.mark.parametrize(
    ("codes", "number"), [(["1.1", "1.10"], 1.1), (["07", "7"], 7), ([2**60, 2**60 + 1], 2.0**60)]
)
def test_a_number_that_could_be_several_categories_is_refused(tmp_path, codes, number):
    frame = pd.DataFrame({"x": np.repeat(codes, 5)})
    train_set, schema = Dataset(frame, np.ones(10)), fitted(frame)
    for rows in ({"x": number}, pd.DataFrame({"x": [number] * 2}), np.array([[number]])):
        with pytest.raises(NNBoostError, match=r"'x'.*Read the column as strings"):
            read(schema, rows)
    (tmp_path / "valid.csv").write_text(f"y,x\n1,{codes[1]}\n")
    train_set.save_binary(tmp_path / "train.bin")
    assert_array_equal(read(schema, Dataset(tmp_path / "train.bin"))[:, 0], np.repeat([0, 1], 5))
    assert_array_equal(read(schema, {"x": codes[1]}), [[1]])
    assert_array_equal(read(schema, Dataset(tmp_path / "valid.csv")._construct(schema)), [[1]])


def test_nanoseconds_in_a_file_stay_numbers(tmp_path):
    pd.DataFrame({"y": 1, "at": 17 * 10**17 + 999_983 * np.arange(50)}).to_csv(tmp_path / "log")
    assert fitted(tmp_path / "log").categorical == ()


@pytest.mark.parametrize("word", ["unknown", "<5", "see note"])
def test_a_few_stray_words_are_missing_and_named_once(column, word):
    values, table = [NAN, *range(1, 30)], column([word, *range(1, 30)])
    with warnings.catch_warnings(record=True, action="always") as caught:
        dataset = Dataset(table)
        schema = fitted(dataset)
        assert_array_equal(read(schema, dataset)[:, 0], values)
        assert_array_equal(read(schema, dataset.subset([0, 5]))[:, 0], [NAN, 5])
    (warning,) = caught
    assert re.search(f"'x'.*'{word}'.*1 of 30 rows", str(warning.message))
    with pytest.warns(UserWarning, match="'x'.*'other'"):
        assert_array_equal(read(schema, column(["other"])), [[NAN]])


def test_stray_words_may_first_come_at_predict_unless_they_are_most(column):
    schema = fitted(column([1.5, 2.5]))
    with pytest.warns(UserWarning, match="'x'.*'unknown'"):
        assert_array_equal(read(schema, column([7, "unknown", 8]))[:, 0], [7, NAN, 8])
    with pytest.raises(NNBoostError, match=r"'x'.*'Bern'"):
        read(schema, column(["Bern", "Chur", 8]))


def test_words_that_fill_most_rows_are_not_strays_unless_there_is_one(column):
    table = column(["unknown"] * 90 + [*range(30)])
    with pytest.warns(UserWarning, match="'x'.*'unknown'.*missing"):
        assert_array_equal(read(fitted(table), table)[:, 0], [*[NAN] * 90, *range(30)])
    with warnings.catch_warnings(action="error"), pytest.raises(Exception, match=r"'low'.*among"):
        fitted(column(["low", "high"] * 45 + [*range(30)]))


def test_a_date_may_be_given_in_any_form_of_iso_8601():
    schema = fitted(pd.DataFrame({"x": pd.to_datetime(["2024-01-01"])}))
    assert_array_equal(read(schema, {"x": "20240301"})[0], seconds("2024-03-01"))


def test_a_bare_number_among_percentages_is_an_error(column):
    with pytest.raises(NNBoostError, match=r"'x' has '12' beside percentages"):
        fitted(column(["7%", "12", "0", "9%"]))
    with pytest.raises(NNBoostError, match=r"'x' has '12' beside percentages"):
        read(fitted(column(["7%", "0", "9%"])), column(["7%", "12"]))


@pytest.mark.parametrize(
    "write",
    [
        lambda vector: str(vector.tolist()),
        lambda vector: tuple(vector.tolist()),
        lambda vector: ",".join(map(str, vector)),
        tuple,
        str,
        repr,
    ],
)
def test_vectors_may_be_tuples_or_strings(column, write):
    vectors = np.random.default_rng(0).normal(size=(5, 20)).round(3)
    table = column([*map(write, vectors), None])
    columns = fitted(table).read(table)
    assert_array_equal(columns.vectors(slice(None), 0), [*vectors, [NAN] * 20])
    with pytest.raises(NNBoostError, match=r"'x'.*row 10"):
        fitted(column([*map(write, [*vectors, *vectors, vectors[0][:3]])]))


def test_whole_numbers_may_be_vectors_but_an_abridged_array_is_refused(column):
    vectors = [(n, 0, 2) for n in range(120)]
    table = column(vectors)
    assert_array_equal(fitted(table).read(table).vectors(slice(None), 0), vectors)
    with pytest.raises(NNBoostError, match=r"'x' must hold vectors.*row 0"):
        fitted(column([str(np.arange(2000.0)), str(np.ones(2000))]))


def test_dates_without_a_zone_are_read_in_that_of_training(column):
    local = pd.to_datetime(["2024-01-15 09:00", "2024-07-15 09:00"])
    zoned = pd.DataFrame({"x": local.tz_localize("America/New_York")})
    schema, expected = fitted(zoned), seconds("2024-01-15 14:00", "2024-07-15 13:00")
    in_tokyo = zoned["x"].dt.tz_convert("Asia/Tokyo")
    for cells in (local, local.astype(str), in_tokyo, in_tokyo.astype("category")):
        assert_array_equal(read(schema, column(cells))[:, 0], expected)
        assert_array_equal(read(schema, {"x": cells[0]})[0], expected[:1])


def test_offsets_in_strings_are_a_zone_if_they_agree(column):
    schema = fitted(column(["2024-01-15 09:00+02:00", "2024-01-16 09:00+02:00"]))
    assert_array_equal(read(schema, column(["2024-01-15 09:00"]))[0], seconds("2024-01-15 07:00"))
    schema = fitted(column(["2024-01-15 09:00+01:00", "2024-07-15 09:00+02:00"]))
    with pytest.raises(NNBoostError, match=r"'x' has dates without a time zone"):
        read(schema, column(["2024-01-15 09:00"]))


def test_two_digit_years_stay_in_one_run(column):
    with pytest.warns(UserWarning, match="'x' has two-digit years.* 1945 to 1995"):
        schema = fitted(column(["12/31/45", "01/02/70", "01/02/95"]))
    assert_array_equal(read(schema, column(["01/02/46"]))[0], seconds("1946-01-02"))
    assert_array_equal(read(schema, column(["01/02/03"]))[0], seconds("2003-01-02"))


def test_another_unit_than_in_training_is_refused(column):
    for trained in (["45kg", "50kg"], [45, 50]):
        with pytest.raises(NNBoostError, match=r"'x'.*'99 lb'"):
            read(fitted(column(trained)), column(["99 lb"]))


def test_the_order_of_day_and_month_reaches_every_later_file(tmp_path):
    train, early, other = (tmp_path / name for name in ("train.csv", "early.csv", "other.csv"))
    train.write_text("y,sold\n1,13/01/2023\n2,01/02/2023\n")
    early.write_text("y,sold\n1,01/02/2023\n2,03/02/2023\n")
    other.write_text("y,sold\n1,02/01/2023\n2,02/13/2023\n")
    Dataset(train).save_binary(tmp_path / "train.bin")
    task = read_task(train, "y")
    for source in (train, tmp_path / "train.bin", task.features):
        assert_array_equal(read(fitted(source), early)[:, 0], seconds("2023-02-01", "2023-02-03"))
    schema = fitted(train)
    assert_array_equal(read(schema, Dataset(train).create_valid(early)), read(schema, early))
    assert_array_equal(read(schema, other)[:, 0], seconds("2023-02-01", "2023-02-13"))
    with warnings.catch_warnings(action="ignore"):
        booster = nnboost.train(small(), Dataset(train), 1, [Dataset(early)])
        assert nnboost.train(small(), Dataset(early), 1, init_model=booster).num_trees() == 2
        options = ["--target", "y", "--valid", early, "--rounds", 1, "--out", tmp_path / "model"]
        assert main([str(each) for each in ("train", train, *options)]) == 0


@pytest.mark.parametrize(
    ("trained", "given"),
    [
        (np.float32([0.1, 1 / 3]), [0.1, 1 / 3]),
        ([0.1, 1 / 3], np.float32([0.1, 1 / 3])),
        ([0.1, 0.7], np.float16([0.1, 0.7]).astype(np.float32)),
        (np.float32([0.1, 0.7]), ["0.1", "0.7"]),
        ([b"Bern", "Köln".encode()], ["Bern", "Köln"]),
        (["Bern", "Köln"], [b"Bern", "Köln".encode()]),
        (["b'Bern'", r"b'K\xc3\xb6ln'"], [b"Bern", "Köln"]),  # as release 0.1 saved bytes
        (["Bern", "Köln"], ["BERN", " köln "]),
    ],
)
def test_categories_match_in_any_type_or_case(trained, given):
    schema = fitted(pd.DataFrame({"x": pd.Categorical(trained)}))
    assert_array_equal(read(schema, pd.DataFrame({"x": given})), [[0], [1]])


def test_categories_that_differ_only_in_case_stay_apart_and_are_reported():
    frame = pd.DataFrame({"town": ["Bern", "BERN"]})
    with pytest.warns(UserWarning, match="'town' has both 'BERN' and 'Bern'"):
        assert_array_equal(read(fitted(frame), frame), [[1], [0]])


def test_bytes_in_a_parquet_file_are_text(tmp_path):
    pd.DataFrame({"town": ["Köln".encode()], "blob": [b"\xff"]}).to_parquet(tmp_path / "towns")
    assert open_table(tmp_path / "towns").data.iloc[0].tolist() == ["Köln", b"\xff"]


@pytest.mark.parametrize("empty", [NAN, None])
def test_a_column_that_was_empty_may_hold_anything(column, empty):
    schema = fitted(column([empty] * 20))
    assert np.isnan(read(schema, column(["late", "7"]))).all()
    assert fitted(column([*[empty] * 20, 1.5])).of_kind("empty") == ()


def test_a_folder_named_like_a_partition_adds_no_column(tmp_path):
    (folder := tmp_path / "year=2024").mkdir()
    frame = pd.DataFrame({"y": [1, 2], "area": [3, 4]})
    frame.to_csv(folder / "flats.csv", index=False)
    frame.to_parquet(folder / "flats.parquet")
    assert [Dataset(path).get_feature_name() for path in folder.iterdir()] == [["area"]] * 2


@pytest.mark.parametrize("title", ["", "Flats for sale in May\n\n"])
def test_columns_aligned_with_spaces(tmp_path, title):
    frame = pd.DataFrame({"price": [1200.5, 7, 30], "age": [1, 20, 3], "town": ["a", "bb", "c"]})
    (tmp_path / "flats").write_text(title + frame.to_string(index=False, col_space=8))
    assert_array_equal(open_table(tmp_path / "flats").typed().data, frame)


@pytest.mark.parametrize("n_cells", [1, 20, 1000])
@pytest.mark.filterwarnings("ignore:.*empty rows")
def test_pieces_read_like_the_whole_file(tmp_path, n_cells):
    days = pd.date_range("2023-01-01", periods=14)  # only the last two show that days come first
    frame = pd.DataFrame({"day": days, "n": [*[1234] * 13, 0.5], "zip": [*["007"] * 13, "A1"]})
    rows = [f";{d:%d/%m/%Y};1.234;007" for d in days[:-1]] + [";;;", ";14/01/2023;0,5;A1"]
    (tmp_path / "rows.csv").write_text("\n".join([";day;n;zip", *rows]))
    frame.to_parquet(tmp_path / "rows.parquet")
    schema = Schema.fit(Dataset(frame))
    for path in tmp_path.iterdir():
        pieces = list(read_in_pieces(path, schema, n_cells=n_cells))
        assert (len(pieces) > 1) == (n_cells < 1000)
        assert_array_equal(np.vstack([read(schema, t) for _, t in pieces]), read(schema, frame))
        assert [cell for piece, _ in pieces for cell in piece.data["zip"]] == frame["zip"].tolist()
        assert sum(piece.n_empty_rows for piece, _ in pieces) == (path.suffix == ".csv")


@pytest.mark.filterwarnings("ignore:Column 'x'")
def test_mangled_cells_are_read_or_refused_and_never_crash():
    random = np.random.default_rng(0)
    seeds = ["US$1,200.50", "(3,5 €)", "45 kg", "1e-5%", "31 Dec 24 1:05 pm", "1/2/2024 10:00+01"]
    letters = [*"0123456789.,-+/:()$e' T", "²", "٣", "\n", "ſ", "İ", "∞"]
    n_numeric = 0
    for _ in range(160):
        cell = list(random.choice(seeds))
        for _ in range(random.integers(3)):
            at = random.integers(len(cell))
            cell[at : at + random.integers(3)] = random.choice(letters, 1)
        frame = pd.DataFrame({"x": ["".join(cell)]})
        schema = Schema.fit(Dataset(frame))
        assert not np.isnan(schema.read(frame).numbers(slice(None))).any()
        n_numeric += len(schema.numeric)
    assert 40 < n_numeric < 150
