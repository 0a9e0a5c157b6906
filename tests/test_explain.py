"""Attributions, importances and shape functions of trained models."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import nnboost

SMALL = {"hidden_size": 16, "num_members": 2, "verbosity": -1, "num_threads": 1}


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "strong": rng.normal(size=400),
            "kind": pd.Categorical(rng.choice(["a", "b", "c"], 400)),
            "noise": np.where(rng.random(400) < 0.2, np.nan, rng.normal(size=400)),
            "constant": 1.0,
        }
    )
    return frame, 3 * frame.strong + 3 * (frame.kind == "b")


@pytest.fixture(scope="module", params=["gbnn", "grownet", "resfgb"])
def booster(request, table):
    return nnboost.train(SMALL | {"boosting": request.param}, nnboost.Dataset(*table), 10)


@pytest.mark.parametrize("rounds", [{}, {"num_iteration": 3}, {"start_iteration": 2}])
def test_contributions_add_up_to_the_raw_score(booster, table, rounds):
    rows = table[0].head(30).assign(constant=7.0)
    found = booster.predict(rows, pred_contrib=True, **rounds)
    np.testing.assert_allclose(found.sum(axis=1), booster.predict(rows, **rounds), atol=1e-6)
    np.testing.assert_allclose(found[:, 3], 0, atol=1e-6)
    alone = booster.predict(rows[5:6], pred_contrib=True, **rounds)
    np.testing.assert_allclose(alone[0], found[5], atol=1e-6)


def test_contributions_follow_the_true_effects(booster, table):
    rows = table[0].head(100)
    found = booster.predict(rows, pred_contrib=True)
    assert np.corrcoef(found[:, 0], rows.strong)[0, 1] > 0.95
    assert np.corrcoef(found[:, 1], rows.kind == "b")[0, 1] > 0.9


@pytest.mark.parametrize("kind", ["split", "gain"])
def test_importances_rank_the_columns_and_survive_saving(booster, kind):
    strong, category, noise, constant = found = booster.feature_importance(kind)
    assert strong > category > noise > constant == 0
    loaded = nnboost.Booster(model_str=booster.model_to_string())
    np.testing.assert_array_equal(loaded.feature_importance(kind), found)


@pytest.mark.parametrize("n_classes", [1, 3])
@pytest.mark.parametrize("kind", [np.array, sparse.csr_matrix, sparse.csc_matrix])
def test_shapes_and_types_are_lightgbms(kind, n_classes):
    lightgbm = pytest.importorskip("lightgbm")
    X = kind(sparse.random(90, 6, density=0.3, random_state=0).toarray())
    params = {"objective": "multiclass" if n_classes > 1 else "l2", "num_class": n_classes} | SMALL
    ours, theirs = (
        library.train(params, library.Dataset(X, np.arange(90) % 3), 2)
        for library in (nnboost, lightgbm)
    )
    found, expected = (model.predict(X, pred_contrib=True) for model in (ours, theirs))
    assert type(found) is type(expected)
    if not isinstance(found, list):
        found, expected = [found], [expected]
    assert [(type(m), m.shape) for m in found] == [(type(m), m.shape) for m in expected]
    sums = sparse.hstack([sparse.csr_array(m) for m in found]).toarray().reshape(90, -1, 7).sum(2)
    np.testing.assert_allclose(sums.squeeze(), ours.predict(X, raw_score=True), atol=1e-6)


def test_a_model_that_continues_trees_is_explained_whole(table):
    lightgbm = pytest.importorskip("lightgbm")
    trees = lightgbm.train({"verbosity": -1}, lightgbm.Dataset(*table), 30)
    both = nnboost.train(SMALL, nnboost.Dataset(*table), 2, init_model=trees)
    rows = table[0].head(50)
    found = both.predict(rows, pred_contrib=True)
    np.testing.assert_allclose(found.sum(axis=1), both.predict(rows), atol=1e-6)
    assert np.corrcoef(found[:, 0], trees.predict(rows, pred_contrib=True)[:, 0])[0, 1] > 0.95


def test_shap_explains_predict(table, monkeypatch):
    monkeypatch.setenv("NUMBA_DISABLE_JIT", "1")  # compiling shap takes longer than this file
    shap = pytest.importorskip("shap")
    frame = table[0][["strong", "noise"]].fillna(0)
    booster = nnboost.train(SMALL, nnboost.Dataset(frame, table[1]), 3)
    found = shap.Explainer(booster.predict, frame.head(20))(frame.tail(3))
    totals = found.values.sum(axis=1) + found.base_values
    np.testing.assert_allclose(totals, booster.predict(frame.tail(3)), atol=1e-6)
