"""What fewer than five training rows share must not be readable from anything that is saved."""

import base64
import json
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import nnboost
from nnboost._data.fingerprints import PRIME, canonical, fingerprints, weights
from nnboost._data.schema import Schema
from nnboost._encoding.blocks.category_effects import CategoryEffects
from nnboost._encoding.blocks.linear_score import LinearScore
from nnboost._encoding.blocks.ramps import Ramps
from nnboost._encoding.blocks.text import Text
from nnboost._encoding.cells import TableCells
from nnboost._encoding.terms import terms
from nnboost._utils.privacy import without_rare_values

FAST = {"preset": "fast", "verbosity": -1, "num_threads": 1}
WORDS = ["alpha", "beta", "gamma", "delta", "parcel", "box", "late", "early", "blue", "red"]


def customers(seed=0, n_rows=300):
    """A table, its labels, and what in it is rare. Every rare string starts with "zq"."""
    rng = np.random.default_rng(seed)
    keys = [f"zq{n}" for n in rng.integers(1e8, size=n_rows)]
    fours, is_good = np.arange(n_rows) // 4, rng.random(n_rows) < 0.5
    mostly_common = [key if i < 30 else "abc"[i % 3] for i, key in enumerate(keys)]
    X = pd.DataFrame(
        {
            "x": rng.normal(size=n_rows),
            "mail": [f"{key}@example.com" for key in keys],
            "family": pd.Categorical([keys[i] for i in fours], dict.fromkeys(keys)),
            "owner": mostly_common,
            "rank": pd.Categorical(mostly_common, dict.fromkeys(mostly_common), ordered=True),
            "note": [
                f"{' '.join(rng.choice(WORDS, 5))} {'great' if good else 'awful'} {keys[i]}"
                for good, i in zip(is_good, fours, strict=True)
            ],
        }
    )
    return X, 3 * is_good + X["x"] + 2 * rng.normal(size=n_rows)[fours]


def fit(X, y, n_rounds=2, weight=None, **params):
    return nnboost.train(FAST | params, nnboost.Dataset(X, y, weight=weight), n_rounds)


def saved(booster):
    return base64.b64decode(booster.model_to_string())


def blocks(booster, kind):
    encoder = booster._predictor.model.terms[-1].model.encoder
    return [block for block in encoder.blocks if isinstance(block, kind)]


@pytest.fixture(scope="module")
def booster():
    return fit(*customers())


def checkpoint(booster, folder):
    nnboost.train(
        FAST, nnboost.Dataset(*customers()), 1, callbacks=[nnboost.checkpoint(folder / "c")]
    )
    return (folder / "c").read_bytes()


def updated(booster, folder):
    growing = nnboost.Booster(FAST, nnboost.Dataset(*customers()))
    growing.update(nnboost.Dataset(*customers(1)))
    return saved(growing)


def folds(booster, folder):
    found = nnboost.cv(
        FAST, nnboost.Dataset(*customers()), 1, nfold=2, stratified=False, return_cvbooster=True
    )
    return b"".join(map(saved, found["cvbooster"].boosters))


def onnx(booster, folder):
    pytest.importorskip("onnx")
    X, y = customers()
    fit(X.drop(columns="note"), y, 1).to_onnx(folder / "model.onnx")
    return (folder / "model.onnx").read_bytes()


FORMS = {
    "file": lambda booster, _: saved(booster),
    "pickle": lambda booster, _: pickle.dumps(booster),
    "dump": lambda booster, _: json.dumps(booster.dump_model()).encode(),
    "shapes": lambda booster, _: booster.shape_functions().to_csv().encode(),
    "report": lambda booster, folder: booster.report(path=folder / "r").read_bytes(),
    "report on rows": lambda b, folder: b.report(customers()[0], folder / "r").read_bytes(),
    "compact": lambda b, _: saved(b.compact(nnboost.Dataset(*customers()), tolerance=10)),
    "init_model": lambda b, _: saved(
        nnboost.train(FAST, nnboost.Dataset(*customers(1)), 1, init_model=b)
    ),
    "refit": lambda booster, _: saved(booster.refit(*customers(1))),
    "checkpoint": checkpoint,
    "update": updated,
    "cv": folds,
    "onnx": onnx,
}


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("form", FORMS)
def test_no_form_spells_out_a_rare_category_word_or_text(booster, form, tmp_path):
    content = FORMS[form](booster, tmp_path)
    assert b"owner" in content
    for X, _ in (customers(), customers(1)):
        assert not [mail for mail in X["mail"] if mail.split("@")[0].encode() in content]


def test_common_categories_and_words_stay_readable(booster, tmp_path):
    assert booster.pandas_categorical == [[], ["a", "b", "c"]]
    assert booster.shape_functions("owner")["value"].tolist() == [None, "a", "b", "c", None]
    assert "awful" in booster.report(path=tmp_path / "report.html").read_text("utf-8")


def test_a_text_keeps_only_terms_that_five_rows_share(booster):
    text = blocks(booster, Text)[-1]
    owners, hashes = terms(customers()[0]["note"].tolist(), text.has_letter_groups)
    n_rows = pd.Series(owners).groupby(hashes).nunique()
    assert_array_equal(text.hashes, n_rows.index[n_rows >= 5])


def test_only_rare_categories_with_an_effect_are_hashed(booster):
    X, y = customers()
    lookups = booster._predictor.schema.lookups
    assert {X.columns[i]: len(each.hashed) for i, each in lookups.items() if each.hashed} == {
        "family": 75
    }
    assert not Schema.fit(nnboost.Dataset(X, X["x"])).vocabularies[2]
    strangers = X.assign(family=X["family"].astype(str) + "!")
    errors = [np.std(booster.predict(rows) - y) for rows in (X, strangers)]
    assert errors[0] < errors[1]


def test_a_hashed_id_is_found_however_it_is_written():
    ids = 1000 + np.arange(200) // 2
    data = nnboost.Dataset(ids[:, None], ids % 7, categorical_feature=[0])
    schema = Schema.from_state(json.loads(json.dumps(Schema.fit(data).state())))
    assert not schema.lookups[0].readable
    cells = pd.DataFrame({"Column_0": [1003, "1003", " 1003 ", "1003.0", 1003.0, 1004, 99]})
    codes = schema.read(cells).codes(slice(None))[:, 0].tolist()
    assert codes[0] >= 0
    assert codes[5] not in (-1, codes[0])
    assert codes == [codes[0]] * 5 + [codes[5], -1]


def test_fingerprints_follow_their_formula():
    texts = ["", " Zürich", "ZÜRICH", "a" * 2000, "\ud800"]
    own = [[*map(ord, canonical(text))] for text in texts]
    expected = [sum(int(weights(7)[i % 1021]) * p for i, p in enumerate(ps)) % PRIME for ps in own]
    assert fingerprints(texts, 7) == expected
    assert expected[1] == expected[2] != fingerprints(texts, 8)[1]


def test_a_blend_reads_hashed_and_readable_categories_as_its_parts_do(booster):
    X, y = customers()
    other = fit(pd.concat([X[:100]] * 2), pd.concat([y[:100]] * 2), 1)  # to which they are common
    blend = nnboost.blend([booster, other], nnboost.Dataset(X, y))
    for term, part in zip(blend._predictor.model.terms, (booster, other), strict=False):
        ((_, columns),) = term.translation.blocks(blend._predictor.schema.read(X))
        assert_array_equal(
            columns.codes(slice(None)), part._predictor.schema.read(X).codes(slice(None))
        )


def test_rows_of_weight_zero_do_not_count():
    X = pd.DataFrame({"town": ["Bern", "Chur", "Zug"] * 20, "pay": np.arange(60.0) % 3 * 1234.5})
    weight = (X["town"] != "Zug") | (X.index < 12)
    booster = fit(X, X["pay"], 1, weight=1.0 * weight)
    assert b"Bern" in saved(booster)
    assert b"Zug" not in saved(booster)
    booster = fit(X, X["pay"], 1, weight=1.0 * (X["town"] != "Zug"))
    assert np.float64(2469).tobytes() not in saved(booster)


def test_rows_are_counted_over_all_ranks():
    data = nnboost.Dataset(pd.DataFrame({"town": ["Bern"] * 3 + ["Chur"] * 2}))
    assert Schema.fit(data).vocabularies == {0: []}
    assert Schema.fit(data, lambda value: [value] * 2).vocabularies == {0: ["Bern"]}


def test_an_unused_column_keeps_no_vocabulary():
    rng = np.random.default_rng(0)
    notes = [" ".join(rng.choice(WORDS, 8)) for _ in range(300)]
    X = pd.DataFrame({"x": rng.normal(size=300), "firm": "Acme", "note": notes})
    X["town"] = pd.Categorical(rng.choice(["Bern", "Chur"], 300))
    booster = fit(X, X["x"], 1)
    assert b"Acme" not in saved(booster)
    assert b"parcel" not in saved(booster)
    assert blocks(booster, Text)[0].hashes.tolist() == [0]
    params = FAST | {"interaction_constraints": [["x"]]}
    first = nnboost.train(params, nnboost.Dataset(X, X["x"] + X["note"].str.count("red")), 1)
    second = nnboost.train(params, nnboost.Dataset(X[:200], X["x"][:200]), 1, init_model=first)
    assert b"Bern" not in saved(second)
    assert b"parcel" not in saved(second)


@pytest.mark.parametrize("n_rows", [20, 300])
def test_quantiles_and_knots_are_no_copy_of_a_column(n_rows):
    phones = np.random.default_rng(0).integers(41e9, 42e9, n_rows).astype(float)
    booster = fit(phones[:, None], np.sin(phones / 1e8), 1, preset="default")
    allowed = np.sort(phones)[[0, (n_rows - 1) // 2, -1]]
    assert {each for each in phones if each.tobytes() in saved(booster)} <= set(allowed)
    encoder = booster._predictor.model.terms[0].model.encoder
    scaled = encoder.blocks[0]
    features = ((np.setdiff1d(phones, allowed) - scaled.centre) / scaled.spread).astype(np.float32)
    knots = [b.low for e in encoder.expansions for b in e.blocks if isinstance(b, Ramps)]
    assert len(np.concatenate(knots)) > 10
    assert not np.isin(np.concatenate(knots), features).any()


@pytest.mark.parametrize("seed", range(20))
def test_hiding_rare_values_keeps_the_order_the_common_values_and_the_mean(seed):
    rng = np.random.default_rng(seed)
    n_rows = rng.integers(1, 200)
    values = rng.standard_cauchy((4, n_rows))
    is_tied = rng.random((2, n_rows)) < 0.4
    values[:2][is_tied] = rng.choice([0, 1, np.nan, np.inf, -1e308, 1e308], is_tied.sum())
    ordered = np.sort(values)
    hidden = without_rare_values(ordered)
    assert_array_equal(hidden, np.sort(hidden))
    for before, after in zip(ordered, hidden, strict=True):
        is_common = (before == before[:, None]).sum(0) >= 5
        assert_array_equal(after[is_common], before[is_common])
        assert_array_equal(np.isfinite(after), np.isfinite(before))
        assert len(np.intersect1d(before[~is_common & np.isfinite(before)], after)) <= 3
    if n_rows >= 13:
        assert_allclose(hidden[2:].mean(1), ordered[2:].mean(1))


def test_an_integer_id_gets_an_effect_only_with_five_rows():
    rng = np.random.default_rng(0)
    ids = np.r_[rng.integers(140, size=2960), 1000 + np.arange(40) // 4]
    X = pd.DataFrame({"id": ids} | {n: pd.Categorical(rng.integers(140, size=3000)) for n in "ab"})
    booster = fit(X, ids % 5, 1)
    (block,) = blocks(booster, CategoryEffects)
    cells = TableCells(booster._predictor.schema.read(X), slice(None))
    main_effect = block.terms.T.tolist().index([3, 0, 0])  # after the two categorical columns
    keys = block._keys(block._read(cells)[0])[:, main_effect]
    assert_array_equal(np.isin(keys, block.keys), ids < 1000)


def test_a_lone_entry_of_a_sparse_column_is_not_its_scale():
    X = sparse.random_array((100, 3000), density=0.003, rng=0, format="csr")
    (block,) = blocks(fit(X, np.arange(100), 1), LinearScore)
    assert not np.isclose(block.spread[:, None], X.data, rtol=1e-9).any()


def test_the_vectors_of_a_short_column_cannot_be_solved_for():
    vectors = np.random.default_rng(0).normal(size=(20, 50))
    booster = nnboost.Booster(
        FAST, nnboost.Dataset(pd.DataFrame({"v": list(vectors)}), vectors[:, 0])
    )
    assert np.linalg.matrix_rank(booster._predictor.summary.vectors, tol=1e-4) == 4


def test_a_blend_of_trees_keeps_no_hashes_of_the_rows_that_weighed_it():
    lightgbm = pytest.importorskip("lightgbm")
    X, y = customers()
    trees = [lightgbm.train({"verbosity": -1}, lightgbm.Dataset(X[["x"]], y), n) for n in (1, 2)]
    assert b"hash:" not in saved(nnboost.blend(trees, nnboost.Dataset(X, y)))


def test_one_rows_value_is_not_the_scale_of_a_column_of_mostly_zeros():
    amounts = np.sort(np.random.default_rng(0).uniform(1e4, 9e4, 120))
    X = np.zeros((300, 2))
    X[:9, 0], X[:120, 1] = amounts[-9:], amounts
    content = saved(fit(X, X.sum(1), 1))
    assert [each for each in amounts if each.tobytes() in content] == [amounts.max()]


def test_the_rare_categories_of_trees_reach_neither_a_report_nor_a_compact_model(tmp_path):
    lightgbm = pytest.importorskip("lightgbm")
    X = customers()[0][["x", "owner"]].astype({"owner": "category"})
    data = nnboost.Dataset(X, y := X["x"] + 3 * (X["owner"] == "a"))
    trees = lightgbm.train({"verbosity": -1, "num_threads": 1}, lightgbm.Dataset(X, y), 30)
    blend = nnboost.blend([trees], data)
    assert b"zq" in saved(blend)
    small, page = blend.compact(data, tolerance=50), blend.report(path=tmp_path / "r").read_bytes()
    assert b">a <" in page
    for rare in X["owner"][:30]:
        assert rare.encode() not in page + saved(small)
    assert (small.predict(X.assign(owner="a")) - small.predict(X.assign(owner="b"))).min() > 2
