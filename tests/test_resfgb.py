"""ResFGB against the paper's mathematics, and against the contracts that every method keeps."""

from itertools import pairwise

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit, softmax
from sklearn.linear_model import LogisticRegression
from small_tasks import dataset, small, table

import nnboost
from nnboost import NNBoostError
from nnboost._boosting.resfgb import embedding, head
from nnboost._learners.mlp.learner import NetworkLearner
from nnboost._params import details
from nnboost._params.learning import LearningParams
from nnboost._params.resfgb import ResFGBParams

PAPER = {
    "formulation": "paper",
    "step_rule": "fixed",
    "encoding": "plain",
    "holdout": "none",
    "num_members": 1,
    "warm_start": False,
    "input_dropout": 0,
}
FRAME, LABEL = table()
NEW_FRAME, NEW_LABEL = table(400, seed=1)

X = np.random.default_rng(0).normal(size=(300, 5))
CLASSES = np.digitize(X[:, 0] + X[:, 1] * X[:, 2], [-0.5, 0.5])
ONE_HOT = np.eye(3)[CLASSES]
WEIGHT = np.random.default_rng(1).uniform(0.5, 2, len(X))


def train(n_rounds, data=None, init_model=None, callbacks=None, **params):
    params = small(boosting="resfgb", **params)
    data = data or dataset()
    return nnboost.train(params, data, n_rounds, init_model=init_model, callbacks=callbacks)


def classify(n_rounds, **params):
    params = PAPER | {"objective": "multiclass", "num_class": 3} | params
    return train(n_rounds, nnboost.Dataset(X, CLASSES, weight=WEIGHT), **params)


def model_of(booster):
    return booster._predictor.model.terms[-1].model


def tower_of(booster):
    return model_of(booster).members[0]


@pytest.fixture
def seen_rows(monkeypatch):
    """The rows from which the first member's network learns, in each round."""
    rounds, fit = [], NetworkLearner.fit

    def recording(self, *arguments):
        rounds.append(arguments[-1].targets.rows[0])
        return fit(self, *arguments)

    monkeypatch.setattr(NetworkLearner, "fit", recording)
    return rounds


GRADIENTS = {
    "multiclass": lambda scores: softmax(scores, axis=1) - ONE_HOT,
    "smooth_hinge": lambda scores: (1 - 2 * ONE_HOT) * expit(1 + (1 - 2 * ONE_HOT) * scores),
}


@pytest.mark.parametrize("n_splits", [0, 4])
@pytest.mark.parametrize("objective", GRADIENTS)
def test_a_layer_is_the_papers_formula(objective, n_splits, seen_rows, monkeypatch):
    """φ − η A ι(φ), where A is the mean of ∂l/∂φ · ιᵀ, with a full d × d matrix."""
    embedded, paper_matrix = [], embedding.paper_matrix

    def recording(weight, gradient, iota, sample):
        embedded.append(iota.numpy())
        return paper_matrix(weight, gradient, iota, sample)

    monkeypatch.setattr(embedding, "paper_matrix", recording)
    settings = {"objective": objective, "hinge_margin": 1, "sample_splits": n_splits}
    if objective == "multiclass":
        del settings["hinge_margin"]
    before, after = (classify(n, learning_rate=0.7, **settings) for n in (1, 2))
    phi, w, rows = before.transform(X), tower_of(before).head.weight, seen_rows[-1]

    network = tower_of(after).layers[1].network.dense()
    outputs = network.forward(phi)[0][0]
    unit = (embedded[-1] * outputs[rows]).sum(0) / np.square(outputs[rows]).sum(0)
    iota = (outputs * unit) @ np.linalg.svd(w, full_matrices=False)[0].T  # as d coordinates
    slopes = GRADIENTS[objective](before.predict(X, raw_score=True)) @ w.T
    a = np.average(slopes[rows, :, None] * iota[rows, None, :], axis=0, weights=WEIGHT[rows])
    assert np.abs(after.transform(X) - phi).max() > 1e-3
    assert_allclose(after.transform(X), phi - 0.7 * iota @ a.T, atol=1e-5)


def test_the_embeddings_target_has_the_kernel_of_the_normalised_gradients():
    rng = np.random.default_rng(0)
    w, g = torch.from_numpy(rng.normal(size=(9, 3))), torch.from_numpy(rng.normal(size=(20, 3)))
    full = g @ w.T / (g @ w.T).norm(dim=1, keepdim=True)
    short = embedding.gradient_directions(w, g)
    assert_allclose(short @ short.T, full @ full.T, atol=1e-12)


def test_the_head_is_the_penalised_logistic_regression_on_the_representation(monkeypatch):
    monkeypatch.setattr(head, "TOLERANCE", 1e-9)
    booster = classify(2, head_l2=0.01, learning_rate=1)
    phi = booster.transform(X)
    reference = LogisticRegression(C=1 / (0.01 * WEIGHT.sum()), tol=1e-10, max_iter=1000)
    reference.fit(phi, CLASSES, sample_weight=WEIGHT)
    assert_allclose(booster.predict(X), reference.predict_proba(phi), atol=1e-4)


@pytest.mark.parametrize("head_rounds", [0, 6])
def test_the_objective_falls_in_every_round_under_a_small_eta(head_rounds):
    booster = classify(6, learning_rate=0.2, head_l2=0.01, head_rounds=head_rounds)

    def risk(k):
        loss = -np.log(booster.predict(X, num_iteration=k)[np.arange(len(X)), CLASSES])
        w = tower_of(booster).cut(k).head.weight
        return np.average(loss, weights=WEIGHT) + 0.01 / 2 * np.square(w).sum()

    assert all(later < earlier - 1e-4 for earlier, later in pairwise(map(risk, range(1, 7))))


def test_the_gradient_norm_falls_and_bounds_the_gap_in_probability_and_the_error():
    """Proposition 2, and what the paper draws from it."""
    data, record = nnboost.Dataset(X, CLASSES), {}
    params = small(boosting="resfgb", objective="multiclass", num_class=3, metric="gradient_norm")
    callbacks = [nnboost.record_evaluation(record)]
    booster = nnboost.train(params, data, 6, valid_sets=[data], callbacks=callbacks)
    norms = record["training"]["gradient_norm"]
    assert norms[-1] < 0.7 * norms[0]
    for k, norm in enumerate(norms, 1):
        predicted = booster.predict(X, num_iteration=k)
        assert norm >= np.abs(ONE_HOT - predicted).mean(0).sum() / np.sqrt(3)
        assert np.mean(predicted.argmax(1) != CLASSES) <= 2 * np.sqrt(3) * norm


def test_the_head_is_refitted_for_head_rounds_only():
    assert [each.added for each in tower_of(classify(4, head_rounds=2)).heads] == [1, 2]


def test_sample_splitting_uses_each_row_once_and_then_ends(seen_rows):
    schedule = nnboost.reset_parameter(learning_rate=lambda i: 0.5 / (i + 1))
    booster = classify(6, sample_splits=4, callbacks=[schedule])
    assert [len(rows) for rows in seen_rows] == [75] * 4
    assert_array_equal(np.sort(np.concatenate(seen_rows)), np.arange(300))
    assert (len(tower_of(booster).layers), len(tower_of(booster).heads)) == (4, 1)


def test_shares_and_holdouts_keep_queries_whole(seen_rows):
    train(2, nnboost.Dataset(X, CLASSES, group=[10] * 30), objective="ranknet", sample_splits=2)
    assert [set(np.bincount(rows // 10)) for rows in seen_rows] == [{0, 10}] * 2


def test_a_label_that_no_linear_head_can_see_is_learned():
    corners = np.tile([[0, 0], [0, 1], [1, 0], [1, 1]], (40, 1))
    label = corners[:, 0] ^ corners[:, 1]
    booster = train(6, nnboost.Dataset(corners, label), objective="binary")
    assert np.abs(booster.predict(corners) - label).max() < 0.3


@pytest.mark.parametrize(
    ("params", "label"),
    [
        ({"objective": "l1"}, LABEL),
        ({"objective": "poisson"}, np.exp(LABEL / 2)),
        ({"objective": "normal"}, LABEL * 1e6),
        ({"objective": "quantile", "alpha": [0.1, 0.5, 0.9]}, LABEL),
        ({"objective": "smooth_hinge"}, LABEL > 1),
        ({"objective": "lambdarank"}, np.digitize(LABEL, [0, 2, 4])),
        ({"objective": "rank_xendcg"}, np.digitize(LABEL, [0, 2, 4])),
    ],
)
@pytest.mark.parametrize("formulation", ["newton", "paper"])
def test_layers_improve_on_the_first_head_for_other_objectives(params, label, formulation):
    group = [10] * 24 if "rank" in params["objective"] else None
    data, record = nnboost.Dataset(FRAME, label, group=group), {}
    params = small(boosting="resfgb", formulation=formulation, head_rounds=0, **params)
    params["holdout"] = "none"  # or 30 held rows would decide whether there are layers at all
    nnboost.train(params, data, 6, valid_sets=[data], callbacks=[nnboost.record_evaluation(record)])
    name, curve = list(record["training"].items())[-1]
    assert curve[-1] > curve[0] if name.startswith("ndcg") else curve[-1] < curve[0]


def test_targets_of_any_unit_are_all_learned():
    units = np.array([1e-30, 1, 1e30])
    booster = train(8, nnboost.Dataset(FRAME, LABEL[:, None] * units))
    assert np.std(booster.predict(NEW_FRAME) / units - NEW_LABEL[:, None], axis=0).max() < 0.7


def test_a_custom_objective_is_called_once_for_each_member_and_learns_as_the_built_in_does():
    calls = []

    def squared_error(scores, data):
        calls.append(len(scores))
        return scores - data.get_label(), np.ones_like(scores)

    custom = train(5, objective=squared_error).predict(NEW_FRAME)
    # Two calls find the starting score, and the members share the first round's.
    assert calls == [240] * (2 + 1 + 2 * 4)
    built_in = train(5, boost_from_average=False).predict(NEW_FRAME)
    assert np.std(custom - NEW_LABEL) < 1.15 * np.std(built_in - NEW_LABEL)


def test_rows_of_weight_zero_have_no_say():
    weight = np.arange(240) % 3 > 0
    first, second = (
        train(3, nnboost.Dataset(FRAME, np.where(weight, LABEL, junk), weight=weight))
        for junk in (0, 1e6)
    )
    assert_allclose(first.predict(NEW_FRAME), second.predict(NEW_FRAME), atol=1e-6)


def test_init_score_is_not_learned_again():
    offset = 10 * FRAME["size"].to_numpy()
    booster = train(8, nnboost.Dataset(FRAME, LABEL + offset, init_score=offset))
    assert np.std(booster.predict(NEW_FRAME) - NEW_LABEL) < 0.7


@pytest.mark.parametrize("params", [{}, PAPER, {"sample_splits": 5}])
def test_a_saved_model_has_every_round_and_resumes_exactly(params):
    whole, part = train(4, **params), train(2, **params)
    loaded = nnboost.Booster(model_str=whole.model_to_string())
    assert_array_equal(loaded.predict(NEW_FRAME, num_iteration=2), part.predict(NEW_FRAME))
    resumed = train(2, init_model=nnboost.Booster(model_str=part.model_to_string()), **params)
    assert_array_equal(resumed.predict(NEW_FRAME), whole.predict(NEW_FRAME))


def test_a_rollback_undoes_the_layer_that_moved_the_rows_in_place():
    booster = nnboost.Booster(small(boosting="resfgb"), dataset())
    for _ in range(3):
        booster.update()
    expected = booster.predict(NEW_FRAME), booster.eval_train()
    booster.rollback_one_iter()
    assert booster.eval_train() != expected[1]
    booster.update()
    assert_array_equal(booster.predict(NEW_FRAME), expected[0])
    assert booster.eval_train() == expected[1]


def test_one_row_scores_as_it_does_in_a_batch():
    data = nnboost.Dataset(X, CLASSES)
    booster = train(8, data, objective="multiclass", num_class=3, hidden_size=128)
    rows = np.tile(X, (8, 1))[:2051]
    alone = np.vstack([booster.predict(row[None], raw_score=True) for row in rows[-20:]])
    assert_allclose(alone, booster.predict(rows, raw_score=True)[-20:], rtol=0, atol=1e-6)


def test_the_learning_ends_and_new_rows_start_it_again(seen_rows):
    booster = train(200, epochs_per_round=2)
    n_learning_rounds = len(seen_rows)
    assert booster.current_iteration() == 200
    assert n_learning_rounds < 50
    frame, label = table(seed=2)
    later = train(3, nnboost.Dataset(frame, -label), init_model=booster)
    assert np.std(later.predict(frame) + label) < np.std(booster.predict(frame) + label) / 2


@pytest.mark.parametrize(
    "params", [{"optimizer_rate": 1e6}, {"step_rule": "fixed", "learning_rate": 1e6}]
)
def test_a_round_that_diverges_is_discarded(params):
    sound = train(2)
    with pytest.warns(UserWarning, match="diverged"):
        booster = train(2, init_model=sound, **params)
    assert_array_equal(booster.predict(NEW_FRAME), sound.predict(NEW_FRAME))


CHANGES = {
    "learning_rate": 0.03,
    "preset": "fast",
    "num_members": 3,
    "hidden_size": 24,
    "num_layers": 1,
    "encoding": "plain",
    "warm_start": False,
    "relearn_fraction": 0.9,
    "optimizer_rate": 0.003,
    "weight_decay": 1.0,
    "input_dropout": 0.4,
    "epochs_per_round": 5,
    "batch_size": 32,
    "holdout": "blocks",
    "bagging_fraction": 0.5,
    "bagging_freq": 2,
    "feature_fraction": 0.5,
    "lambda_l1": 2.0,
    "lambda_l2": 10.0,
    "max_delta_step": 0.5,
    "formulation": "paper",
    "step_rule": "fixed",
    "head_rounds": 0,
    "head_l2": 0.01,
    "sample_splits": 3,
    "max_tables": 1,
    "portfolio_size": 1,
}
BAGGING = {"bagging_fraction": 0.9, "bagging_freq": 1}


@pytest.fixture(scope="module")
def unchanged():
    return train(2, **BAGGING).predict(FRAME)


@pytest.mark.parametrize("name", [*LearningParams.model_fields, *ResFGBParams.model_fields])
def test_every_parameter_changes_the_model_or_is_named(name, unchanged):
    changed = BAGGING | {name: CHANGES[name]}
    if "resfgb" in (details(name)["methods"] or ["resfgb"]):
        assert np.abs(train(2, **changed).predict(FRAME) - unchanged).max() > 0.01
    else:
        with pytest.warns(UserWarning, match=name):
            assert_array_equal(train(2, **changed).predict(FRAME), unchanged)


def test_what_cannot_be_is_refused():
    for params, message in [
        ({"hidden_size": 10**6}, "Lower hidden_size"),
        ({"sample_splits": 241}, "more than the 240 rows"),
        ({"formulation": "paper", "init_model": train(1)}, "formulation cannot change"),
    ]:
        with pytest.raises(NNBoostError, match=message):
            train(1, **params)
