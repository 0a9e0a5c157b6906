"""Whatever a tree model's own `predict` depends on is kept in a blend and as `init_model`."""

import pickle
from contextlib import nullcontext

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from small_tasks import small, table

import nnboost
from nnboost import NNBoostError
from nnboost._utils import openmp_clash

lightgbm, xgboost = pytest.importorskip("lightgbm"), pytest.importorskip("xgboost")

FRAME, LABEL = table(200)
NEW, NEW_LABEL = table(80, seed=1)
NEW["colour"] = NEW["colour"].cat.reorder_categories(["blue", "red", "green"])
NEW.loc[::9, "colour"] = np.nan
FOREST = {"boosting": "rf", "bagging_fraction": 0.7, "bagging_freq": 1}
QUIET = {"verbose": -1, "num_threads": 1, "min_data_per_group": 5}
LABELS = {
    "real": lambda y: y,
    "positive": lambda y: np.exp(y / 4),
    "binary": lambda y: 1 * (y > 1.5),
    "class": lambda y: np.digitize(y, [0.5, 2.5]),
}


def trees(params, label=LABEL, frame=FRAME, rounds=6):
    return lightgbm.train(QUIET | params, lightgbm.Dataset(frame, label), rounds)


def matrix(frame=FRAME, label=LABEL, **fields):
    return xgboost.DMatrix(frame, label, enable_categorical=True, **fields)


def blended(model, label=NEW_LABEL, frame=NEW):
    """The model as a blend of one, saved and loaded."""
    return pickle.loads(pickle.dumps(nnboost.blend([model], nnboost.Dataset(frame, label))))


def assert_same(actual, expected):
    assert np.ptp(expected) > 0
    assert_allclose(actual, expected, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize(
    ("kind", "params"),
    [
        ("real", FOREST),
        ("class", FOREST | {"objective": "multiclass", "num_class": 3}),
        ("real", {"boosting": "dart", "drop_rate": 0.5, "skip_drop": 0}),
        ("real", {"linear_tree": True}),
        ("real", {"zero_as_missing": True, "reg_sqrt": True}),
        ("real", {"objective": "huber", "reg_sqrt": True}),
        ("real", {"objective": "quantile", "alpha": 0.2, "reg_sqrt": True}),
        ("positive", {"objective": "poisson", "reg_sqrt": True}),
        ("positive", {"objective": "tweedie"}),
        ("binary", {"objective": "binary", "sigmoid": 2}),
        ("binary", {"objective": "cross_entropy_lambda"}),
        ("class", {"objective": "multiclassova", "num_class": 3, "sigmoid": 0.5}),
    ],
    ids=str,
)
def test_a_lightgbm_model_predicts_as_it_did(kind, params):
    model = trees(params, LABELS[kind](LABEL))
    ours = blended(model, LABELS[kind](NEW_LABEL))
    assert_same(ours.predict(NEW), model.predict(NEW))
    assert_same(ours.predict(NEW, num_iteration=2), model.predict(NEW, num_iteration=2))


@pytest.mark.parametrize(
    ("kind", "params"),
    [
        ("real", {"booster": "dart", "rate_drop": 0.5}),
        ("real", {"num_parallel_tree": 3, "subsample": 0.6, "base_score": 40}),
        ("real", {"objective": "reg:pseudohubererror", "huber_slope": 3}),
        ("real", {"objective": "reg:quantileerror", "quantile_alpha": [0.1, 0.9]}),
        ("positive", {"objective": "reg:squaredlogerror"}),
        ("positive", {"objective": "reg:gamma"}),
        ("binary", {"objective": "reg:logistic"}),
        ("class", {"objective": "multi:softprob", "num_class": 3, "booster": "dart"}),
    ],
    ids=str,
)
def test_an_xgboost_model_predicts_as_it_did(kind, params):
    model = xgboost.train(params | {"nthread": 1}, matrix(label=LABELS[kind](LABEL)), 4)
    ours = blended(model, LABELS[kind](NEW_LABEL))
    assert_same(ours.predict(NEW), model.predict(matrix(NEW, None)))


def test_classes_from_multi_softmax_become_probabilities():
    params = {"objective": "multi:softmax", "num_class": 3, "nthread": 1}
    model = xgboost.train(params, matrix(label=LABELS["class"](LABEL)), 3)
    chances = blended(model, LABELS["class"](NEW_LABEL)).predict(NEW)
    assert_same(chances.argmax(axis=1), model.predict(matrix(NEW, None)))


def test_a_blend_takes_the_best_round_and_init_model_takes_all():
    label, against = LABELS["binary"](LABEL), [(NEW, 1 - LABELS["binary"](NEW_LABEL))]
    options = {"enable_categorical": True, "early_stopping_rounds": 2, "n_jobs": 1}
    estimator = xgboost.XGBClassifier(**options).fit(FRAME, label, eval_set=against, verbose=False)
    assert_same(blended(estimator, against[0][1]).predict(NEW), estimator.predict_proba(NEW)[:, 1])
    booster = trees({"objective": "binary"}, label, rounds=3)
    booster.best_iteration = 1
    assert_same(blended(booster, against[0][1]).predict(NEW), booster.predict(NEW))
    for model in (estimator, booster):
        rows = nnboost.Dataset(FRAME, label)
        ours = nnboost.train(small(objective="binary"), rows, 1, init_model=model)
        assert ours.current_iteration() == 4


@pytest.mark.parametrize("params", [FOREST, {"objective": "huber", "reg_sqrt": True}], ids=str)
def test_training_starts_from_the_models_own_predictions(params):
    model, own = trees(params), {} if params is FOREST else params
    with pytest.warns(UserWarning, match="reg_sqrt") if own else nullcontext():
        ours = nnboost.train(small(**own), nnboost.Dataset(FRAME, LABEL), 1, init_model=model)
    assert_same(ours.predict(NEW, num_iteration=6), model.predict(NEW))
    assert np.mean((ours.predict(FRAME) - LABEL) ** 2) < np.mean(
        (model.predict(FRAME) - LABEL) ** 2
    )


@pytest.mark.parametrize("booster", ["gbtree", "dart"])
def test_base_margin_takes_the_place_of_the_intercept(booster):
    margin = np.linspace(90, 110, len(LABEL))
    rows = matrix(label=LABEL + margin, base_margin=margin)
    model = xgboost.train({"booster": booster, "nthread": 1}, rows, 4)
    for ours in (nnboost.blend([model], rows), nnboost.train(small(), rows, 1, init_model=model)):
        scores = pickle.loads(pickle.dumps(ours)).predict(FRAME, num_iteration=4)
        assert_same(scores + margin, model.predict(rows))


@pytest.mark.parametrize("missing", [-999, 0])
def test_an_estimators_missing_value_is_kept(missing):
    frame, label = FRAME.drop(columns="colour"), LABEL.copy()
    frame.loc[::3, "size"], label[::3] = missing, 20
    model = xgboost.XGBRegressor(n_estimators=4, missing=missing, n_jobs=1).fit(frame, label)
    assert_same(blended(model, label, frame).predict(frame), model.predict(frame))


def test_ordered_and_numbered_categories_are_found_by_label():
    def recoded(frame, order):
        grade = pd.Categorical(10 * np.digitize(frame["size"], [-1, 0, 1]), order, ordered=True)
        return frame.assign(size=grade)

    model = trees({}, frame=recoded(FRAME, [0, 10, 20, 30]))
    new = recoded(NEW, [30, 20, 10, 0])
    assert_same(blended(model, frame=new).predict(new), model.predict(new))


def test_a_slice_of_a_booster_reads_the_datas_own_codes():
    frame = FRAME.assign(colour=FRAME["colour"].cat.rename_categories([2, 0, 1]))
    model = xgboost.train({"nthread": 1}, matrix(frame), 6)[:4]
    assert_same(blended(model, LABEL, frame).predict(frame), model.predict(matrix(frame)))


def test_a_model_that_predicts_otherwise_than_its_trees_is_refused():
    class OfLogarithms(lightgbm.LGBMRegressor):
        def predict(self, X, **options):
            return np.exp(super().predict(X, **options))

    model = OfLogarithms(n_estimators=2, **QUIET).fit(FRAME, LABEL)
    with pytest.raises(NNBoostError, match="own predict differs"):
        blended(model)
    with pytest.raises(NNBoostError, match="own predict differs"):
        nnboost.train(small(), nnboost.Dataset(FRAME, LABEL), 1, init_model=model)


def test_going_on_under_another_link_is_warned_of():
    model = trees({"reg_sqrt": True})
    with pytest.warns(UserWarning, match="do not mean the same"):
        nnboost.train(small(), nnboost.Dataset(FRAME, LABEL), 1, init_model=model)


def test_lightgbm_beside_torch_is_warned_of_on_macos(monkeypatch, recwarn):
    model = trees({})
    saved = pickle.dumps(blended(model))
    monkeypatch.setattr(openmp_clash, "can_clash", lambda: True)
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    for bring_together in (lambda: blended(model), lambda: pickle.loads(saved)):
        with pytest.warns(UserWarning, match="OMP_NUM_THREADS=1"):
            bring_together()
    recwarn.clear()
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    blended(model)
    assert not recwarn.list


@pytest.mark.parametrize("directions", [(1, -1, 0), (0, 0, 0)])
def test_the_monotone_constraints_that_an_xgboost_file_omits_are_kept(directions, tmp_path):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(400, 3))
    y = (X + 1.5 * np.sin(3 * X)) @ [1, -1, 1] + 0.3 * rng.normal(size=400)
    params = {"monotone_constraints": directions, "nthread": 1}
    xgboost.train(params, xgboost.DMatrix(X, y), 10).save_model(tmp_path / "trees.json")
    loaded, data = xgboost.Booster(model_file=tmp_path / "trees.json"), nnboost.Dataset(X, y)
    blend = pickle.loads(pickle.dumps(nnboost.blend([loaded], data)))
    sweep = np.linspace(-3, 3, 200)[:, None] * [1, -1, 0]
    assert (np.diff(blend.predict(sweep)).min() >= 0) == any(directions)
    compacted = blend.compact(data, tolerance=50)
    assert (np.diff(compacted.predict(sweep)).min() >= -1e-6) == any(directions)
