"""Columns of text and of vectors, from a table to what an encoder reads."""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal
from tables import fitted

from nnboost import Booster, Dataset, cv
from nnboost._data.patched_rows import PatchedRows
from nnboost._data.translation import Translation, shared_schema
from nnboost._training import state
from nnboost.errors import NNBoostError

ALL = slice(None)
WORDS = ["quiet", "bright", "kitchen", "garden", "station", "narrow", "balcony", "cellar"]


def joined(words, n_words, between=" ", n_rows=120, seed=0):
    random = np.random.default_rng(seed)
    return [between.join(random.choice(words, n_words)) for _ in range(n_rows)]


def flats(seed=0):
    vectors = list(np.random.default_rng(seed).normal(size=(120, 3)))
    frame = pd.DataFrame({"area": np.arange(120.0), "note": joined(WORDS, 6, seed=seed)})
    frame = frame.assign(photo=[None, *vectors[1:]], shop=[f"shop{i}" for i in range(120)])
    frame.loc[1, "note"] = None
    return frame


def cells(columns, column=1, rows=ALL):
    index, strings = columns.texts(rows, column)
    assert len(set(strings)) == len(strings)
    return [None if i < 0 else strings[i] for i in index]


def assert_reads(columns, frame):
    assert cells(columns) == [None if pd.isna(note) else note for note in frame["note"]]
    assert_array_equal(columns.vectors(ALL, 2), [[np.nan] * 3, *frame["photo"][1:]])


@pytest.mark.parametrize(
    ("values", "is_text"),
    [
        (joined(WORDS, 6), True),
        (pd.Categorical(joined(WORDS, 6)), True),
        (joined(WORDS, 2), True),
        (pd.Categorical(joined(WORDS, 2)), False),
        (joined(list("静明厨房花园车站"), 3, ""), True),
        (joined(["บ้าน", "สวน", "ครัว", "เงียบ"], 4, ""), True),
        (joined(["रसोई", "बगीचा", "शांत", "घर"], 5), True),
        ([word[:i] + word[i + 1 :] for word in WORDS for i in range(7)], True),
        (WORDS * 20, False),
        ([f"shop{i}" for i in range(500)], False),
        ([f"店舗 {i}" for i in range(500)], False),
        ([f"{i * 2654435761:x}-{i:04x}" for i in range(500)], False),
        (joined(list("ABCDEFGH"), 3, ""), False),
    ],
)
def test_prose_and_dirty_names_are_text_and_keys_are_not(values, is_text):
    schema = fitted(pd.DataFrame({"a": values}))
    assert (schema.text, schema.categorical) == ((0,) * is_text, (0,))


@pytest.mark.parametrize(
    ("setting", "text"), [("auto", (1,)), (["shop"], (3,)), ([], ()), (False, ()), ("none", ())]
)
def test_text_feature_survives_every_route(setting, text, tmp_path):
    dataset = Dataset(flats(), text_feature=setting).save_binary(tmp_path / "flats.bin")
    routes = [
        dataset,
        Dataset(flats(), params={"text_features": setting}).subset(range(100)),
        Dataset(flats(), text_feature=setting).subset(range(100)),
        Dataset(flats(), text_feature=setting).create_valid(flats(1)),
        Dataset(tmp_path / "flats.bin"),
        pickle.loads(pickle.dumps(dataset)),
    ]
    assert [fitted(each).text for each in routes] == [text] * len(routes)


def test_the_log_says_how_each_column_was_read(capsys):
    booster = Booster({}, Dataset(flats(), np.arange(120)))
    assert capsys.readouterr().out.splitlines() == [
        "Read as numbers: 'area'",
        "Read as text: 'note'",
        "Read as vectors: 'photo'",
        "Unused, as no category sets 5 or more rows apart: 'shop'",
    ]
    booster.update()
    loaded = Booster(model_str=booster.model_to_string())
    assert_array_equal(loaded.predict(flats(1)), booster.predict(flats(1)))


def test_a_text_is_read_whole_or_refused():
    long = "word " * 200_000
    schema = fitted(pd.DataFrame({"a": [long, "short"]}))
    assert cells(schema.read(pd.DataFrame({"a": [long[:-1]]})), 0) == [long[:-1]]
    with pytest.raises(NNBoostError, match="'a' has a text of 1,000,001 characters"):
        cells(schema.read(pd.DataFrame({"a": [long + "!"]})), 0)


def test_a_released_model_still_reads_only_the_start_of_a_text():
    path = Path(__file__).parent / "saved_models" / "format_2" / "text.nnb"
    schema = Booster(model_file=path)._predictor.schema
    row = dict.fromkeys(schema.names) | {schema.names[schema.text[0]]: "word " * 300_000}
    assert cells(schema.read(row), schema.text[0]) == ["word " * 400]


def test_unseen_texts_and_vectors_are_read_from_every_kind_of_table(tmp_path):
    schema, new = fitted(flats()), flats(1)
    assert (schema.vectors, schema.n_categories[1]) == ({2: 3}, 0)
    new.to_parquet(tmp_path / "new.parquet")
    Dataset(new).save_binary(tmp_path / "new.bin")
    arrow = pa.table(new)
    tables = [new, arrow, pl.from_arrow(arrow), arrow.to_pandas(types_mapper=pd.ArrowDtype)]
    for table in [*tables, tmp_path / "new.parquet", Dataset(tmp_path / "new.bin")]:
        assert_reads(schema.read(table), new)
    assert np.isnan(schema.read(new[:1]).vectors(ALL, 2)).all()
    coded = schema.from_matrix(schema.to_matrix(schema.read(flats())))
    assert cells(coded) == cells(schema.read(flats()))


def test_a_vector_of_another_length_is_refused():
    with pytest.raises(NNBoostError, match=r"'v'.* row 2 .*\(1,\), not \(2,\)"):
        fitted(pd.DataFrame({"v": [[1, 2], None, [3]]}))
    with pytest.raises(NNBoostError, match=r"length 3 in training.* length 2"):
        fitted(flats()).read(flats()[:1].assign(photo=[[1, 2]])).vectors(ALL, 2)


def test_translations_and_patches_carry_unseen_texts_and_vectors():
    plain, own = fitted(flats(), text_feature=False), fitted(flats(1))
    shared, new = shared_schema(plain, [own]), pd.concat([flats(2), flats(1)[2:9]])
    empty = PatchedRows.of_baseline(shared, np.full(4, np.nan))
    patched = empty.read(shared.read(new), np.arange(len(new)))
    assert_reads(patched, new)
    assert_array_equal(patched.codes(ALL), shared.read(new).codes(ALL))
    for columns in (shared.read(new), patched):
        ((_, block),) = Translation(shared, own).blocks(columns)
        assert_reads(block, new)
        assert_array_equal(block.codes(ALL), own.read(new).codes(ALL))


def test_holdout_groups_are_the_same_integers_in_any_dataset(tmp_path):
    rows, labels = np.zeros((5, 1)), ["ann", ("bo", 1), "ann", 7.0, 7]
    whole = Dataset(rows, holdout_group=labels).save_binary(tmp_path / "rows.bin")
    ids = whole.get_field("holdout_group")
    assert pd.factorize(ids)[0].tolist() == [0, 1, 0, 2, 2]
    assert_array_equal(Dataset(tmp_path / "rows.bin").construct().holdout_group, ids)
    for part in (whole.subset([2, 3]), Dataset(rows[:2], holdout_group=labels[2:4])):
        assert_array_equal(part.construct().holdout_group, ids[2:4])
    with pytest.raises(NNBoostError, match="row 1 is NaN"):
        Dataset(rows[:2], holdout_group=["ann", None]).construct()


def test_holdout_groups_reach_the_trainer_of_each_fold(monkeypatch):
    seen, make = [], state.TrainingRows
    monkeypatch.setattr(
        state, "TrainingRows", lambda *a, **k: seen.append(make(*a, **k)) or seen[-1]
    )
    ids = np.arange(60) // 3
    cv({"preset": "fast"}, Dataset(ids[:, None], ids % 2, holdout_group=ids), 1, nfold=2)
    assert len(seen) == 2
    for rows in seen:
        assert_array_equal(rows.holdout_group, rows.columns.numbers(ALL)[:, 0])


def test_a_translation_does_not_shift_local_times_again():
    local = pd.DataFrame({"at": pd.date_range("2024-01-01", periods=6, freq="h"), "x": 1.0})
    zoned = local.assign(at=local["at"].dt.tz_localize("America/New_York"))
    shared, own = fitted(zoned), fitted(zoned[["at"]])
    for rows in (local, zoned):
        ((_, block),) = Translation(shared, own).blocks(shared.read(rows))
        assert_array_equal(block.numbers(ALL)[:, 0], [each.timestamp() for each in zoned["at"]])
