import copy
import json
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import Ridge
from small_tasks import METHODS, dataset, small, table

import nnboost
from nnboost import NNBoostError

FRAME, LABEL = table(60, seed=1)


def error_of(booster, label=LABEL):
    return np.mean((booster.predict(FRAME) - label) ** 2)


@pytest.fixture(scope="module")
def booster():
    return nnboost.train(small(), dataset(), 3)


def test_every_public_name_of_lightgbms_booster_is_here_with_its_signature():
    from inspect import signature

    lightgbm = pytest.importorskip("lightgbm", "4.7")
    pairs = [(lightgbm.train, nnboost.train), (lightgbm.cv, nnboost.cv)]
    for name in ("early_stopping", "log_evaluation", "record_evaluation", "Booster", "CVBooster"):
        pairs.append((getattr(lightgbm, name), getattr(nnboost, name)))
    for name in vars(lightgbm.Booster):
        if not name.startswith("_"):
            pairs.append((getattr(lightgbm.Booster, name), getattr(nnboost.basic.Booster, name)))
    for theirs, ours in pairs:
        if not ours.__doc__.startswith("Raise NNBoostError"):
            defaults = [
                [(p.name, p.default) for p in signature(f).parameters.values()]
                for f in (theirs, ours)
            ]
            assert defaults[0] == defaults[1], theirs


@pytest.mark.parametrize("boosting", METHODS)
def test_round_k_is_round_k_and_a_rollback_returns_to_it(boosting):
    growing, after = nnboost.Booster(small(boosting=boosting), dataset()), [0]
    growing.add_valid(nnboost.Dataset(FRAME, LABEL), "held out")
    for _ in range(3):
        growing.update()
        after.append(growing.predict(FRAME))
    assert_allclose(growing.predict(FRAME, num_iteration=2), after[2], atol=1e-6)
    assert_allclose(growing.predict(FRAME, 1, 1), after[2] - after[1], atol=1e-6)
    assert_allclose(growing.predict(FRAME, 1, 99), after[3] - after[1], atol=1e-6)
    assert not growing.predict(FRAME, start_iteration=3).any()

    growing.eval_valid()
    assert_allclose(growing.rollback_one_iter().predict(FRAME), after[2], atol=1e-6)
    assert growing.eval_valid() == [("held out", "l2", pytest.approx(error_of(growing)), False)]
    growing.update()
    assert_allclose(growing.predict(FRAME), after[3], atol=1e-6)


def test_multiclass_shapes_and_counts():
    frame, label = table()
    params = small(objective="multiclass", num_class=3)
    classifier = nnboost.train(params, nnboost.Dataset(frame, np.digitize(label, [0, 2])), 2)
    raw = classifier.predict(FRAME, raw_score=True)
    assert_allclose(classifier.predict(FRAME), np.exp(raw) / np.exp(raw).sum(axis=1, keepdims=True))
    contributions = classifier.predict(FRAME[:4], pred_contrib=True)
    assert_allclose(contributions.reshape(4, 3, 5).sum(axis=2), raw[:4], atol=1e-5)
    assert (classifier.num_model_per_iteration(), classifier.num_trees()) == (3, 6)
    assert classifier.predict(FRAME[:0]).shape == (0, 3)


def test_the_model_describes_itself(booster):
    assert booster.feature_name() == list(FRAME.columns)
    assert booster.pandas_categorical == [["red", "green", "blue"]]
    assert booster.feature_importance("gain").argmax() == 0
    dump = booster.dump_model(num_iteration=2)
    assert json.loads(json.dumps(dump)) == dump
    assert (dump["num_iterations"], dump["max_feature_idx"]) == (2, booster.num_feature() - 1)


def test_threads_predict_at_once(booster):
    rounds = [1, 2, 3] * 8
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(lambda k: booster.predict(FRAME, num_iteration=k), rounds))
    assert_array_equal(together, [booster.predict(FRAME, num_iteration=k) for k in rounds])


def test_update_follows_new_data_and_changed_labels():
    train_set = dataset()
    growing = nnboost.Booster(small(), train_set)
    growing.update()
    start = growing.predict(FRAME).mean()
    train_set.set_label(train_set.get_label() + 10)
    growing.update()
    raised = growing.predict(FRAME).mean()
    frame, label = table(seed=2)
    growing.update(nnboost.Dataset(frame, label - 10))
    assert raised > max(start, growing.predict(FRAME).mean()) + 0.5
    assert growing.eval_train()[0][2] == pytest.approx(
        np.mean((growing.predict(frame) - label + 10) ** 2), rel=1e-6
    )


def test_update_with_fobj_equals_a_custom_objective():
    def fobj(scores, data):
        return scores - data.get_label(), np.ones_like(scores)

    growing = nnboost.Booster(small(), dataset())
    growing.update(fobj=fobj)
    expected = nnboost.train(small(objective=fobj), dataset(), 1)
    assert_array_equal(growing.predict(FRAME), expected.predict(FRAME))
    with pytest.raises(NNBoostError, match="null objective"):
        growing.update()


def test_eval_adds_a_new_set_once_and_follows_the_metric():
    growing, valid_set = nnboost.Booster(small(), dataset()), nnboost.Dataset(FRAME, LABEL)
    growing.update()
    assert growing.eval(valid_set, "a")[0].metric_value == pytest.approx(error_of(growing))
    growing.reset_parameter({"metric": "rmse"})
    assert growing.eval(valid_set, "b") == [
        ("b", "rmse", pytest.approx(error_of(growing) ** 0.5), False)
    ]
    assert (growing.valid_sets, growing.name_valid_sets) == ([valid_set], ["a"])
    with pytest.raises(NNBoostError, match="Cannot change boosting"):
        growing.reset_parameter({"boosting": "grownet"})


def test_refit_mixes_in_a_model_of_the_new_data(booster):
    frame, label = table(seed=2)
    before = booster.predict(FRAME)
    fresh = nnboost.train(small(), nnboost.Dataset(frame, -label), 3).predict(FRAME)
    refitted = booster.refit(frame, -label, decay_rate=0.75)
    assert_array_equal(refitted.train_set.get_label(), -label)
    refitted = pickle.loads(pickle.dumps(refitted))
    assert_allclose(refitted.predict(FRAME), 0.75 * before + 0.25 * fresh, atol=1e-6)
    assert refitted.current_iteration() == 3
    assert_array_equal(booster.predict(FRAME), before)


@pytest.mark.parametrize("boosting", METHODS)
@pytest.mark.parametrize(
    "duplicate", [copy.copy, copy.deepcopy, lambda b: pickle.loads(pickle.dumps(b))]
)
def test_a_duplicate_keeps_the_best_round_and_is_independent(boosting, duplicate):
    growing = nnboost.train(small(boosting=boosting), dataset(), 2, keep_training_booster=True)
    growing.best_iteration, growing.best_score = 1, {"valid": {"l2": 0.5}}
    twin = duplicate(growing)
    growing.update()
    assert (twin.current_iteration(), twin.best_score) == (2, growing.best_score)
    assert_array_equal(twin.predict(FRAME), growing.predict(FRAME))


def test_resfgbs_score_is_affine_in_its_features():
    learned = nnboost.train(small(boosting="resfgb"), dataset(), 2)
    representation = learned.transform(FRAME)
    design = np.column_stack([learned.transform(table(2000)[0]), np.ones(2000)])
    head = np.linalg.lstsq(design, learned.predict(table(2000)[0]), rcond=None)[0]
    assert_allclose(representation @ head[:-1] + head[-1], learned.predict(FRAME), atol=1e-3)


@pytest.mark.parametrize("boosting", ["gbnn", "grownet"])
def test_a_linear_model_does_well_on_the_learned_features(boosting):
    """It learns another label, which neither the columns nor the score give linearly."""
    X = np.random.default_rng(0).uniform(-1, 1, (1500, 3))
    parts = np.column_stack([np.abs(X[:, 0]), X[:, 1] * X[:, 2]])
    params = {"boosting": boosting, "num_members": 2, "num_threads": 1, "verbosity": -1}
    booster = nnboost.train(params, nnboost.Dataset(X[:1000], parts[:1000].sum(1)), 4)
    features, other = booster.transform(X), parts @ [1, -1]

    def r2(inputs):
        return Ridge(1e-2).fit(inputs[:1000], other[:1000]).score(inputs[1000:], other[1000:])

    assert r2(features) > 0.9
    assert r2(np.column_stack([X, features[:, -1]])) < 0.1
    assert_array_equal(features[:, -1], booster.predict(X))
    assert_allclose(booster.transform(X[:3]), features[:3], atol=1e-4)
    assert booster.transform(X[:0]).shape == (0, features.shape[1])
    early = booster.transform(X, num_iteration=1)
    assert_array_equal(early[:, -1], booster.predict(X, num_iteration=1))


def test_what_cannot_be_done_names_the_alternative(booster):
    for call, error, message in [
        (booster.trees_to_dataframe, NNBoostError, "dump_model"),
        (lambda: booster.predict(FRAME, pred_leaf=True), NNBoostError, "transform"),
        (lambda: booster.predict(dataset()), TypeError, "raw data"),
        (booster.update, NNBoostError, "keep_training_booster"),
        (nnboost.Booster, TypeError, "Need at least one"),
    ]:
        with pytest.raises(error, match=message):
            call()
    with pytest.warns(UserWarning, match="no effect on predict: pred_early_stop$"):
        booster.predict(FRAME, pred_early_stop=True, n_jobs=1)


def test_the_starting_score_belongs_to_the_first_round():
    growing = nnboost.Booster(small(), nnboost.Dataset(FRAME, LABEL))
    growing.update()
    for empty in (growing.rollback_one_iter(), pickle.loads(pickle.dumps(growing))):
        assert not empty.predict(FRAME).any()
        assert not empty.feature_importance().any()
    assert growing.eval_train()[0].metric_value == pytest.approx(np.mean(LABEL**2))


def test_a_series_is_one_row(booster):
    assert_allclose(booster.predict(FRAME.iloc[3]), booster.predict(FRAME)[3:4], atol=1e-6)


def test_params_and_train_set_are_as_lightgbm_leaves_them(booster):
    train_set = dataset(params={"max_bin": 150})
    growing = nnboost.Booster(small(), train_set)
    assert (growing.params, growing.train_set) == (small(max_bin=150), train_set)
    assert not hasattr(copy.copy(growing), "train_set")
    assert not hasattr(growing.free_dataset(), "train_set")
    assert nnboost.Booster(model_str=booster.model_to_string()).params["categorical_feature"] == [3]


def test_feval_finds_what_the_user_hung_on_lightgbms_dataset():
    train_set = pytest.importorskip("lightgbm").Dataset(FRAME, LABEL)
    train_set.cost = np.array([2.0])
    growing = nnboost.Booster(small(metric="None"), train_set)
    results = growing.eval_train(lambda _, data: [["cost", data.cost, False]])
    assert results == [nnboost.EvalResult("training", "cost", 2.0, False)]


def test_validation_scores_follow_a_round_that_only_mixes_the_teams_anew():
    booster = nnboost.Booster(small(metric="l2"), dataset())
    booster.add_valid(nnboost.Dataset(FRAME, LABEL), "valid")
    for _ in range(4):
        booster.update()
    before = booster.eval_valid()[0][2]
    # No network learns under this penalty, but the intercept moves to the quantile.
    booster.reset_parameter({"objective": "quantile", "alpha": 0.9, "lambda_l1": 1e9}).update()
    assert booster.eval_valid()[0][2] == pytest.approx(error_of(booster), rel=1e-5)
    assert error_of(booster) > 1.05 * before
