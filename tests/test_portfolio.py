"""The portfolio: networks that are fitted once, and weighed on held-out rows."""

import math
import pickle
from dataclasses import replace

import numpy as np
import pytest
import torch
from sklearn.metrics import ndcg_score
from test_networks import by_definition, random_networks

import nnboost
from nnboost._boosting import settings
from nnboost._learners.backend import Backend
from nnboost._learners.mlp.architectures import unstacked
from nnboost._learners.mlp.descent import OptimizerSettings
from nnboost._learners.mlp.periodic import EmbeddingShape, PeriodicDescent
from nnboost._model.periodic import PeriodicNetwork

RNG = np.random.default_rng(0)
X = RNG.uniform(-1, 1, (900, 3))
Y = np.sin(9 * X[:, 0]) * X[:, 1] + X[:, 2]
TRAIN, TEST = slice(600), slice(600, None)
PARAMS = {"portfolio_size": 2, "hidden_size": 24, "verbosity": -1, "num_threads": 1}


@pytest.fixture(scope="module", autouse=True)
def _short_fits():
    """Two members in a group, short fits, and three rounds of boosting."""
    short = [replace(g, learner=replace(g.learner, n_steps=150)) for g in settings.PORTFOLIO]
    presets = settings.PRESETS["gbnn"]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(settings, "PORTFOLIO", tuple(short))
        patch.setattr(settings, "_SMALL_ROWS", ())
        patch.setattr(settings, "_ALL_FOLDS_ROWS", 0)
        patch.setitem(presets, "default", replace(presets["default"], max_rounds=3))
        yield


def fit(label=Y, n_rounds=9, callbacks=None, fields=(), **params):
    train_set = nnboost.Dataset(X[TRAIN], label[TRAIN], **dict(fields))
    return nnboost.train(PARAMS | params, train_set, n_rounds, callbacks=callbacks)


def ensemble(booster):
    return booster._predictor.model.terms[0].model


@pytest.fixture(scope="module")
def booster():
    return fit()


def test_the_periodic_backward_pass_is_autograds():
    places, shape = np.array([0, 2]), EmbeddingShape(turns=0.5, n_waves=5, width=2)
    embeddings = [shape.new(places, np.random.default_rng(seed)) for seed in range(3)]
    network, inputs = random_networks((7, 6, 2)), torch.from_numpy(X[:60]).float().view(3, 20, 3)
    descent = PeriodicDescent(network, OptimizerSettings(), torch.float32, embeddings)
    descent.differentiate(inputs, lambda outputs: outputs.clone())

    found = descent.unstacked(descent.embedding_gradient)
    names = ("frequency", "phase", "mixing")
    leaves = [torch.tensor(np.stack([getattr(e, name) for e in embeddings])) for name in names]
    frequency, phase, mixing = (each.requires_grad_() for each in leaves)
    embedded = torch.cos(inputs[..., places].mT[..., None] * frequency + phase) @ mixing
    outputs = by_definition(network, torch.cat([inputs, embedded.transpose(1, 2).flatten(2)], 2))
    gradients = torch.autograd.grad(outputs.square().sum() / 2, leaves)
    for name, expected in zip(names, gradients, strict=True):
        np.testing.assert_allclose([getattr(each, name) for each in found], expected, atol=1e-4)
    model = PeriodicNetwork(embeddings[1], unstacked(network, 3)[1])  # in half precision
    np.testing.assert_allclose(model(inputs[1].numpy()), outputs[1].detach(), atol=2e-4)


def test_it_learns_what_boosting_missed_and_keeps_only_groups_with_weight(booster):
    before, after = (np.std(booster.predict(X[TEST], num_iteration=n) - Y[TEST]) for n in (3, 9))
    assert after < 0.5 * before
    model = ensemble(booster)
    kinds = [type(model.members[model.group(index)[0]].latest) for index in (1, 2)]
    assert kinds == [PeriodicNetwork, type(None)]
    assert model.mixture.weights[2] == 0


def test_it_does_not_fit_noise():
    noise = np.random.default_rng(1).normal(size=900)
    assert fit(noise, portfolio_size=6).predict(X[TEST]).std() < 0.05


def test_earlier_rounds_saved_forms_and_single_rows_agree(booster):
    np.testing.assert_allclose(booster.predict(X, num_iteration=2), fit(n_rounds=2).predict(X))
    text, pickled = booster.model_to_string(), pickle.dumps(booster)
    for copy in (nnboost.Booster(model_str=text), pickle.loads(pickled)):
        np.testing.assert_array_equal(copy.predict(X), booster.predict(X))
    np.testing.assert_allclose(booster.predict(X[:1]), booster.predict(X)[:1], atol=1e-5)


def test_a_checkpoint_resumes_between_its_groups(booster, tmp_path):
    for n_rounds in (3, 4, 9):
        resumed = fit(n_rounds=n_rounds, callbacks=[nnboost.checkpoint(tmp_path / "checkpoint")])
    np.testing.assert_allclose(resumed.predict(X), booster.predict(X), atol=1e-6)


def test_continuing_and_explaining_work(booster):
    more = nnboost.train(PARAMS, nnboost.Dataset(X[:750], Y[:750]), 3, init_model=booster)
    before, after = (np.std(each.predict(X[750:]) - Y[750:]) for each in (booster, more))
    assert after < 1.05 * before
    found = booster.predict(X[:40], pred_contrib=True)
    np.testing.assert_allclose(found.sum(1), booster.predict(X[:40]), atol=1e-5)
    assert np.std(found[:, 2] - X[:40, 2]) < 0.05


def test_it_is_exported(booster, tmp_path):
    found = booster.to_torch()(torch.from_numpy(X)).detach()
    np.testing.assert_allclose(found, booster.predict(X), atol=1e-4)
    runtime = pytest.importorskip("onnxruntime")
    booster.to_onnx(tmp_path / "model.onnx", inputs="matrix", dtype="float64")
    (found,) = runtime.InferenceSession(tmp_path / "model.onnx").run(None, {"features": X})
    np.testing.assert_allclose(found, booster.predict(X), atol=1e-4)


def test_it_is_monotone_where_the_label_is_not():
    booster = fit(Y + np.sin(5 * X[:, 2]), monotone_constraints=[0, 0, 1])
    assert ensemble(booster).mixture.weights[1]
    sweep = [np.c_[X[:50, :2], np.full(50, value)] for value in np.linspace(-1.2, 1.2, 40)]
    assert np.diff([booster.predict(rows) for rows in sweep], axis=0).min() >= 0


def test_it_keeps_columns_apart():
    booster = fit(Y + X[:, 1] * X[:, 2], interaction_constraints=[[0, 1], [2]])
    assert ensemble(booster).mixture.weights[1:].any()
    low, high = (booster.predict(np.c_[X[:, :2], np.full(900, value)]) for value in (-0.5, 0.5))
    assert np.ptp(high - low) < 1e-5


def test_rows_without_weight_are_not_learned():
    is_wrong = np.arange(900) % 4 == 0
    booster = fit(np.where(is_wrong, -Y, Y), fields={"weight": 1.0 - is_wrong[TRAIN]})
    assert math.sqrt(np.mean((booster.predict(X[TEST]) - Y[TEST]) ** 2)) < 0.2


def test_it_ranks():
    label = np.digitize(Y, [-0.5, 0, 0.5])
    booster = fit(label, objective="lambdarank", fields={"group": [10] * 60})
    scores = (booster.predict(X[TEST], num_iteration=n).reshape(30, 10) for n in (3, 9))
    before, after = (ndcg_score(label[TEST].reshape(30, 10), each) for each in scores)
    assert after > before


def test_it_comes_although_the_rate_changes_in_every_round():
    decay = nnboost.reset_parameter(learning_rate=lambda round: 0.1 * 0.99**round)
    assert ensemble(fit(n_rounds=4, callbacks=[decay], portfolio_size=1)).mixture.weights[1]


def continued(booster, n_rounds, **params):
    train_set = nnboost.Dataset(X[TRAIN], Y[TRAIN])
    return nnboost.train(PARAMS | params, train_set, n_rounds, init_model=booster)


def test_rounds_without_a_portfolio_do_not_use_up_its_groups():
    without = continued(fit(n_rounds=3), 2, portfolio_size=0)
    assert ensemble(continued(without, 1)).mixture.weights[1]


def test_a_model_that_has_no_room_for_it_says_so(booster):
    with pytest.warns(UserWarning, match="only 2 of the portfolio's 7 kinds"):
        continued(booster, 1, preset="best", portfolio_size=None)


@pytest.mark.parametrize("other", [{"num_members": 2}, {"holdout": "none"}, {"max_delta_step": 1}])
def test_a_size_that_has_no_effect_is_named(other):
    with pytest.warns(UserWarning, match="portfolio_size has no effect"):
        fit(n_rounds=1, **other)


def test_memory_is_needed_for_one_group_at_a_time(monkeypatch):
    monkeypatch.setattr(Backend, "device_bytes", lambda _: 80 << 20)  # for four such networks
    assert fit(n_rounds=1, portfolio_size=9).current_iteration() == 1
