"""The estimators, against `train`, LightGBM's estimators and scikit-learn's checks."""

import inspect
import pickle
import re

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.datasets import make_blobs, make_multilabel_classification, make_regression
from sklearn.ensemble import StackingClassifier
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, r2_score
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import compute_sample_weight
from sklearn.utils.estimator_checks import parametrize_with_checks

import nnboost
from nnboost import NNBoostClassifier, NNBoostError, NNBoostModel, NNBoostRanker, NNBoostRegressor

SMALL = {"hidden_size": 16, "num_members": 2, "verbosity": -1, "num_threads": 1}
QUICK = SMALL | {"n_estimators": 2, "epochs_per_round": 4, "optimizer_rate": 0.05}
TREES = {"n_estimators": 2, "n_jobs": 1, "verbosity": -1}

X, Y = make_regression(200, 4, n_informative=2, random_state=0)
BLOBS, BLOB = make_blobs(150, centers=3, cluster_std=0.5, random_state=0)
NAMES = np.array(["oak", "ash", "elm"])[BLOB]


def squared_error(y_true, y_pred):
    return y_pred - y_true, np.ones_like(y_true)


@parametrize_with_checks([NNBoostRegressor(**QUICK), NNBoostClassifier(**QUICK)])
def test_scikit_learns_checks(estimator, check):
    name, waived = check.func.__name__, estimator._more_tags()["_xfail_checks"]
    if name in waived:
        pytest.xfail(waived[name])
    if name.endswith("_train"):  # these want an accurate model
        estimator = type(estimator)(**SMALL, n_estimators=3)
    check(estimator)


@pytest.mark.parametrize("name", ["LGBMModel", "LGBMRegressor", "LGBMClassifier", "LGBMRanker"])
def test_signatures_and_attributes_are_lightgbms(name):
    theirs, ours = getattr(pytest.importorskip("lightgbm", "4.7"), name), getattr(nnboost, name)
    public = [name for name in dir(theirs) if not name.startswith("_")]
    assert set(public) <= set(dir(ours))
    assert set(ours()._more_tags()["_xfail_checks"]) <= set(theirs()._more_tags()["_xfail_checks"])
    for method in {"__init__", "fit", "predict", "predict_proba", "decision_function"}:
        if hasattr(theirs, method):
            found, expected = (
                [(p.name, p.kind, p.default) for p in inspect.signature(f).parameters.values()]
                for f in (getattr(ours, method), getattr(theirs, method))
            )
            assert found[: len(expected)] == expected
            assert all(kind == kind.KEYWORD_ONLY for _, kind, _ in found[len(expected) :])


@pytest.mark.parametrize("kind", ["Model", "Regressor", "Classifier", "Ranker"])
def test_the_estimators_carry_lightgbms_class_names(kind):
    """Wrappers such as MAPIE recognise a quantile regressor by that name."""
    assert type(getattr(nnboost, f"LGBM{kind}")()).__name__ == f"LGBM{kind}"
    assert getattr(nnboost, f"NNBoost{kind}") is getattr(nnboost, f"LGBM{kind}")


@pytest.mark.parametrize("name", [name for name in nnboost.__all__ if "LGBM" in name])
def test_a_method_documents_and_routes_just_the_arguments_that_it_takes(name):
    estimator = getattr(nnboost, name)()
    for method in {"fit", "predict", "predict_proba", "decision_function"} & set(dir(estimator)):
        bound = getattr(estimator, method)
        names = list(inspect.signature(bound).parameters)
        assert bound.__name__ == method
        assert re.findall(r"^ {4}\**(\w+):", inspect.getdoc(bound), re.M) == names
        routed = getattr(estimator.get_metadata_routing(), method).requests
        assert set(routed) == set(names) - {"X", "y", "kwargs"}


def test_an_argument_of_another_estimator_is_refused():
    with pytest.raises(TypeError, match=r"LGBMRegressor.fit\(\) got an unexpected .* 'group'"):
        NNBoostRegressor().fit(X, Y, group=[len(Y)])


@pytest.mark.filterwarnings("error")
def test_the_regressor_is_train_and_its_defaults_are_silent():
    estimator = NNBoostRegressor(**QUICK, random_state=3, eta=0.2).fit(X, Y)
    booster = nnboost.train(QUICK | {"seed": 3, "learning_rate": 0.2}, nnboost.Dataset(X, Y))
    np.testing.assert_array_equal(estimator.predict(X), booster.predict(X))
    np.testing.assert_array_equal(estimator.feature_importances_, booster.feature_importance())
    assert (estimator.n_iter_, estimator.n_features_, estimator.objective_) == (2, 4, "regression")
    assert not hasattr(estimator, "feature_names_in_")


def test_a_changed_tree_argument_warns():
    with pytest.warns(UserWarning, match=r"only for trees: num_leaves\)"):
        NNBoostRegressor(**QUICK, num_leaves=7).fit(X, Y)


def test_keywords_and_a_subclass_survive_clone():
    class Huber(NNBoostRegressor):
        def __init__(self, *, alpha=0.5, **kwargs):
            self.alpha = alpha
            super().__init__(**kwargs)

    params = clone(Huber(alpha=2, n_estimators=7, hidden_size=8).set_params(seed=1)).get_params()
    changes = {"alpha": 2, "n_estimators": 7, "hidden_size": 8, "seed": 1}
    assert params == NNBoostRegressor().get_params() | changes


@pytest.mark.parametrize("name", ["booster_", "classes_", "evals_result_", "n_features_in_"])
def test_attributes_need_a_fit(name):
    with pytest.raises(NotFittedError):
        getattr(NNBoostClassifier(), name)


def test_a_failed_fit_keeps_the_last_model():
    estimator = NNBoostClassifier(**QUICK).fit(BLOBS, NAMES)
    before = estimator.predict(BLOBS)
    with pytest.raises(NNBoostError, match="unseen labels: 'oak' in row"):
        estimator.fit(BLOBS, BLOB, eval_set=[(BLOBS[BLOB == 0], NAMES[BLOB == 0])])
    np.testing.assert_array_equal(estimator.predict(BLOBS), before)


def test_both_forms_of_validation_sets_take_labels_weights_and_metrics():
    def n_rows(y_true, y_pred, weight):
        return "rows", len(weight), True

    valid_X, valid_y, weights = BLOBS[:50], NAMES[:50], {"oak": 3.0}
    options = {"eval_metric": ["error", n_rows], "eval_class_weight": [weights]}
    old = NNBoostClassifier(**QUICK).fit(BLOBS, NAMES, eval_set=[(valid_X, valid_y)], **options)
    new = NNBoostClassifier(**QUICK).fit(BLOBS, NAMES, eval_X=valid_X, eval_y=valid_y, **options)
    assert old.evals_result_ == new.evals_result_
    scores = pickle.loads(pickle.dumps(new)).best_score_["valid_0"]
    assert list(scores) == ["multi_error", "multi_logloss", "rows"]
    row_weights = compute_sample_weight(weights, valid_y)
    expected = log_loss(valid_y, new.predict_proba(valid_X), sample_weight=row_weights)
    assert scores["multi_logloss"] == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(
    ("params", "added"),
    [
        ({}, None),
        ({}, ["l2", "mape"]),
        ({"metric": "None"}, "mape"),
        ({"metric": ["l1", "huber"]}, "mape"),
        ({"objective": "regression_l1"}, "mape"),
        ({"objective": squared_error}, None),
        ({"objective": squared_error}, "mape"),
        ({"objective": squared_error, "metric": "None"}, None),
    ],
)
def test_the_metrics_reported_are_lightgbms(params, added):
    lightgbm = pytest.importorskip("lightgbm", "4.7")
    ours, theirs = (
        model.fit(X, Y, eval_X=X, eval_y=Y, eval_metric=added).evals_result_
        for model in (
            NNBoostRegressor(**QUICK, **params),
            lightgbm.LGBMRegressor(**TREES, **params),
        )
    )
    assert {k: list(v) for k, v in ours.items()} == {k: list(v) for k, v in theirs.items()}


@pytest.mark.parametrize("labels", [NAMES, BLOB + 1, BLOB.astype(str), BLOB > 0])
def test_class_weights_are_row_weights(labels):
    by_class = NNBoostClassifier(**QUICK, class_weight={labels[0]: 5}).fit(BLOBS, labels)
    by_row = NNBoostClassifier(**QUICK).fit(BLOBS, labels, np.where(labels == labels[0], 5, 1))
    np.testing.assert_array_equal(by_class.predict_proba(BLOBS), by_row.predict_proba(BLOBS))
    with pytest.raises(NNBoostError, match="class_weight names 'yew'"):
        by_class.set_params(class_weight={"yew": 5}).fit(BLOBS, labels)


def test_a_continued_classifier_keeps_classes_that_the_new_rows_lack():
    first = NNBoostClassifier(**QUICK).fit(BLOBS, NAMES)
    second = clone(first).fit(BLOBS[BLOB != 1], NAMES[BLOB != 1], init_model=first)
    assert (list(second.classes_), second.n_iter_) == (["ash", "elm", "oak"], 4)
    earlier = second.predict_proba(BLOBS, num_iteration=2)
    np.testing.assert_allclose(earlier, first.predict_proba(BLOBS), atol=1e-6)


def test_a_custom_objective_gives_a_classifier_raw_scores_and_says_so():
    estimator = NNBoostClassifier(**QUICK, objective=squared_error).fit(X, Y > 0)
    with pytest.warns(UserWarning, match="raw scores"):
        np.testing.assert_array_equal(estimator.predict(X), estimator.decision_function(X))


def test_frames_are_read_by_name_and_text_is_a_category():
    frame = pd.DataFrame({"tree kind": NAMES, "noise": X[:150, 0]})
    estimator = NNBoostRegressor(**SMALL, n_estimators=10).fit(frame, BLOB)
    assert list(estimator.feature_names_in_) == ["tree kind", "noise"]
    assert estimator.score(frame[["noise", "tree kind"]], BLOB) > 0.9
    np.testing.assert_allclose(estimator.predict(frame.to_numpy()), estimator.predict(frame))


def test_several_targets_with_gaps():
    targets = np.column_stack([Y, 1e-4 * X[:, 0]])
    gappy = np.where(np.arange(400).reshape(200, 2) % 7 == 0, np.nan, targets)
    estimator = NNBoostRegressor(**SMALL, n_estimators=12).fit(X, gappy)
    by_target = r2_score(targets, estimator.predict(X), multioutput="raw_values")
    assert min(by_target) > 0.8
    assert estimator.score(X, gappy) == pytest.approx(by_target.mean(), abs=0.02)


@pytest.mark.parametrize(
    ("params", "column"),
    [({"objective": "normal"}, 0), ({"objective": "quantile", "alpha": [0.1, 0.5, 0.9]}, 1)],
)
def test_the_score_of_a_distribution_is_that_of_its_centre(params, column):
    estimator = NNBoostRegressor(**QUICK, **params).fit(X, Y)
    assert estimator.score(X, Y) == r2_score(Y, estimator.predict(X)[:, column])


def test_several_labels_a_row():
    table, labels = make_multilabel_classification(200, n_classes=3, random_state=0)
    estimator = NNBoostClassifier(**SMALL, n_estimators=10).fit(table, labels)
    np.testing.assert_array_equal(estimator.predict(table), estimator.predict_proba(table) > 0.5)
    assert np.mean(estimator.predict(table) == labels) > 0.75
    gappy = labels.astype(float)
    gappy[:, 0] = gappy[:50] = np.nan
    is_right = (estimator.predict(table) == labels)[50:, 1:].all(axis=1)
    assert estimator.score(table, gappy) == pytest.approx(is_right.mean())
    with pytest.raises(NNBoostError, match="only 0, 1"):
        estimator.fit(table, labels + 1)


def test_the_ranker_reports_its_cuts_and_needs_groups():
    relevance, group = np.digitize(Y, [0, 50]), [20] * 10
    ranker = NNBoostRanker(**SMALL, n_estimators=5)
    ranker.fit(
        X, relevance, group=group, eval_X=X, eval_y=relevance, eval_group=[group], eval_at=[3]
    )
    assert list(ranker.best_score_["training"]) == ["ndcg@3"]
    assert ranker.best_score_["training"]["ndcg@3"] > 0.8
    with pytest.raises(NNBoostError, match="group"):
        ranker.fit(X, relevance)
    with pytest.raises(NNBoostError, match="eval_group"):
        ranker.fit(X, relevance, group=group, eval_X=X, eval_y=relevance)


def test_the_base_model_needs_an_objective():
    with pytest.raises(NNBoostError, match="needs an objective"):
        NNBoostModel().fit(X, Y)


def test_grid_search_over_a_pipeline_and_a_keyword():
    pipeline = make_pipeline(StandardScaler(), NNBoostRegressor(**QUICK))
    grid = {"lgbmregressor__max_delta_step": [1e-3, 0]}
    search = GridSearchCV(pipeline, grid, cv=2, error_score="raise").fit(X, Y)
    assert search.best_index_ == 1


def test_stacking():
    members = [("networks", NNBoostClassifier(**QUICK)), ("linear", LogisticRegression())]
    stack = StackingClassifier(members, NNBoostClassifier(**SMALL, n_estimators=5), cv=2)
    assert stack.fit(BLOBS, NAMES).score(BLOBS, NAMES) > 0.9


def test_fit_hands_text_columns_and_holdout_groups_to_its_dataset():
    frame, seen = pd.DataFrame({"note": ["red door", "blue door"] * 20}), []
    NNBoostRegressor(**QUICK).fit(
        frame,
        np.arange(40) % 2,
        text_feature=["note"],
        holdout_group=np.arange(40) // 4,
        callbacks=[lambda env: seen.append(env.model.train_set)],
    )
    assert seen[0].text_feature == ["note"]
    np.testing.assert_array_equal(seen[0].get_field("holdout_group"), np.arange(40) // 4)
