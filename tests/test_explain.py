"""Attributions, importances and shape functions of trained models."""

from itertools import permutations, product

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from small_tasks import flats
from test_parts import checked_parts

import nnboost
from nnboost._explain import explainer, explanation
from nnboost._utils import logs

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


@pytest.mark.parametrize("most", [1, 8])
def test_the_parts_of_a_model_add_up_to_it_but_for_a_constant(booster, table, most, monkeypatch):
    monkeypatch.setattr("nnboost._explain.parts._MOST_RUNS", most)
    assert len(checked_parts(booster, table[0])) > 1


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


def test_a_common_level_has_a_contribution_as_in_lightgbm():
    lightgbm, rng = pytest.importorskip("lightgbm"), np.random.default_rng(0)
    frame = pd.DataFrame({"sex": pd.Categorical(rng.choice(list("mmf"), 600))})
    frame["age"] = rng.exponential(size=600)
    label = (frame.sex == "m") + frame.age
    trees = lightgbm.train({"verbosity": -1, "min_data_in_leaf": 2}, lightgbm.Dataset(frame, label))
    ours = nnboost.train(SMALL, nnboost.Dataset(frame, label), 1, init_model=trees)
    found, expected = (
        model.predict(frame[:50], 0, 100, pred_contrib=True) for model in (ours, trees)
    )
    assert abs(found - expected).mean(axis=0).max() < 0.03


def test_the_table_of_shape_functions_rebuilds_an_additive_model():
    lightgbm, rng = pytest.importorskip("lightgbm"), np.random.default_rng(0)
    frame = pd.DataFrame({"rooms": rng.choice([1, 2, 3, 5, np.nan], 200)})
    frame["town"] = pd.Categorical(rng.choice(["x", "y", None], 200))
    label = frame.rooms.fillna(9) * (1 + (frame.town == "x"))
    stumps = lightgbm.train({"verbosity": -1, "num_leaves": 2}, lightgbm.Dataset(frame, label))
    booster = nnboost.train(SMALL, nnboost.Dataset(frame, label), 1, init_model=stumps)
    booster.best_iteration = stumps.current_iteration()
    table = booster.shape_functions()
    assert table.columns.tolist() == ["column", "value", "effect"]
    assert table["value"].tolist() == [None, 1, 2, 3, 5, None, "x", "y", None]
    effects = {(row.column, row.value): row.effect for row in table[1:].itertuples()}
    cells = np.where(frame.isna(), None, frame)
    looked_up = [[effects["rooms", a], effects["town", b], table.effect[0]] for a, b in cells]
    np.testing.assert_allclose(np.sum(looked_up, axis=1), stumps.predict(frame), atol=1e-6)
    np.testing.assert_allclose(looked_up, booster.predict(frame, pred_contrib=True), atol=1e-6)
    with pytest.raises(nnboost.NNBoostError, match="did you mean 'town'"):
        booster.shape_functions("twon")


@pytest.fixture(scope="module")
def shap():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("NUMBA_DISABLE_JIT", "1")  # compiling shap takes longer than this file
        return pytest.importorskip("shap")


@pytest.fixture(scope="module")
def raw():
    frame, label = flats()
    return nnboost.train(SMALL, nnboost.Dataset(frame, label), 3), flats(30, seed=1)[0]


def test_an_explanation_has_the_contributions_and_shap_plots_it(shap, raw):
    from matplotlib import pyplot

    booster, rows = raw
    found = booster.explain(rows.assign(town=["Ur", *rows.town[1:]]))
    assert found.feature_names == list(rows)
    assert found.display_data[0, 1] == "Ur"
    assert found.display_data[5, 2] == rows.sold[5]
    expected = booster.predict(rows, pred_contrib=True)
    np.testing.assert_allclose(np.c_[found.values, found.base_values][1:], expected[1:], atol=1e-6)
    pyplot.switch_backend("agg")
    for plot in (
        lambda: shap.plots.beeswarm(found, show=False),
        lambda: shap.plots.waterfall(found[0], show=False),
        lambda: shap.plots.scatter(found[:, "town"], color=found[:, "sold"], show=False),
    ):
        plot()
        pyplot.gcf().canvas.draw()
        assert pyplot.gcf().axes[0].has_data()
        labels = [label.get_text() for label in pyplot.gcf().axes[0].get_xticklabels()]
        pyplot.close()
    assert {"Ur", "Bern", "missing"} <= set(labels)


def test_a_text_or_a_vector_is_measured_from_an_empty_cell(raw):
    booster, rows = raw
    found = booster.predict(rows.assign(note=None, photo=None), pred_contrib=True)
    assert not found[:, 3:5].any()
    found = booster.predict(rows, pred_contrib=True)
    np.testing.assert_allclose(found.sum(axis=1), booster.predict(rows), atol=1e-5)


def test_a_small_table_gets_the_exact_values_for_its_background(shap, raw):
    booster, rows = raw
    row, background = rows[:1], flats(6, seed=2)[0]
    subsets = list(product([False, True], repeat=5))
    mixed = [
        background.assign(**{name: [row[name][0]] * 6 for name in rows.columns[list(s)]})
        for s in subsets
    ]
    worth = dict(
        zip(subsets, booster.predict(pd.concat(mixed)).reshape(32, 6).mean(1), strict=True)
    )
    expected = np.zeros(5)
    for order in permutations(range(5)):
        steps = [worth[tuple(j in order[:n] for j in range(5))] for n in range(6)]
        expected[list(order)] += np.diff(steps) / 120
    np.testing.assert_allclose(booster.explain(row, background).values[0], expected, atol=1e-5)
    matrix = booster.explain(row, background, interactions=True).values[0]
    np.testing.assert_allclose(matrix.sum(axis=0), expected, atol=1e-5)


def test_a_classifier_explains_each_class(shap, table):
    frame, label = table
    grades = np.array(["low", "mid", "high"])[np.digitize(label, [0, 2])]
    model = nnboost.NNBoostClassifier(n_estimators=2, **SMALL).fit(frame, grades)
    plain = model.explain(frame[:5])
    assert plain.output_names == ["high", "low", "mid"]
    np.testing.assert_array_equal(plain[:, :, "low"].values, plain.values[:, :, 1])
    assert model.booster_.explain(frame[:5]).output_names == ["class 0", "class 1", "class 2"]
    found = model.explain(frame[:5], interactions=True)
    assert (found.shape, found.output_names) == ((5, 4, 4, 3), plain.output_names)
    totals = found.values.sum(axis=(1, 2)) + found.base_values
    np.testing.assert_allclose(totals, model.predict(frame[:5], raw_score=True), atol=1e-5)
    with pytest.raises(nnboost.NNBoostError, match="background has no rows"):
        model.explain(frame[:5], frame[:0])


def test_long_work_shows_progress_and_too_much_is_refused(shap, raw, monkeypatch, capsys):
    booster, rows = raw
    monkeypatch.setattr(logs, "is_watched", lambda: True)
    monkeypatch.setattr(explainer, "_QUIET_SECONDS", 0)
    booster.explain(rows)
    assert "30/30" in capsys.readouterr().err
    booster.predict(rows[:5], pred_contrib=True)
    assert "5/5" in capsys.readouterr().err
    monkeypatch.setattr(explanation, "_MOST_VALUES", 500)
    with pytest.raises(nnboost.NNBoostError, match="fewer rows"):
        booster.explain(rows, interactions=True)


@pytest.mark.parametrize(("usual", "rare"), [(0.0, 1.0), (np.nan, 2.0), ("no", "yes")])
def test_a_rare_flag_that_moves_predictions_has_its_importance(usual, rare):
    rng = np.random.default_rng(0)
    is_set, x = np.arange(3000) < 5, rng.normal(size=3000)
    X = pd.DataFrame({"x": x, "flag": np.where(is_set, rare, usual)})
    params = {"preset": "fast", "verbosity": -1}
    booster = nnboost.train(params, nnboost.Dataset(X, 8 * is_set + x), 6)
    effect = (booster.predict(X[5:95].assign(flag=rare)) - booster.predict(X[5:95])).mean()
    assert effect > 1
    assert booster.feature_importance("gain")[1] == pytest.approx(effect**2 * 5 / 3000, rel=0.3)
    assert booster.feature_importance("split")[1] > 0
