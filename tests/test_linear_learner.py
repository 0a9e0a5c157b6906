"""A new learner is one file. This one is linear, and all of nnboost works with it."""

import pickle

import numpy as np
import pytest
import torch
from sklearn.linear_model import LinearRegression, LogisticRegression

import nnboost
from nnboost._boosting.presets import PRESETS, LearnerGroup, Preset
from nnboost._encoding.block import Style
from nnboost._learners.base import Learner
from nnboost._model.weak_model import WeakModel
from nnboost._utils.arrays import Floats


class Linear(WeakModel):
    weight: Floats  # (inputs, outputs)
    bias: Floats  # (outputs,)

    def __call__(self, inputs):
        return inputs @ self.weight + self.bias


class LinearLearner(Learner):
    def fit(self, task):
        targets, n_members = task.targets, len(task.previous)
        rows = torch.arange(targets.weight.shape[1]).expand(1, n_members, -1)
        design = torch.nn.functional.pad(targets.inputs(rows)[0].double(), (0, 1), value=1)
        gram = torch.einsum("mri,mro,mrj->moij", design, targets.weight.double(), design)
        right = torch.einsum("mri,mro->moi", design, targets.weighted_target.double())
        solved = torch.linalg.solve(gram + 1e-3 * torch.eye(design.shape[2]), right).mT.float()
        return [Linear(each[:-1].numpy().copy(), each[-1].numpy().copy()) for each in solved]


RNG = np.random.default_rng(0)
X = RNG.uniform(-1, 1, (600, 3))
SCORE = X @ [2.0, -1.0, 0.0]
PARAMS = {"verbosity": -1, "num_threads": 1}


@pytest.fixture(autouse=True)
def _linear_preset(monkeypatch):
    group = LearnerGroup(LinearLearner(), (Style(),), shrinkage=0.7)
    preset = Preset((group,), group_size=1, max_rounds=12, min_gain=0.0)
    monkeypatch.setitem(PRESETS["gbnn"], "default", preset)


@pytest.fixture
def booster():
    return nnboost.train(PARAMS, nnboost.Dataset(X, SCORE + 0.1 * np.sin(99 * X[:, 2])), 8)


def inputs(rows):
    """The plain encoding, but for an origin and a unit that a linear model takes up."""
    low, centre, high = np.quantile(X, [0.25, 0.5, 0.75], axis=0)
    scaled = (rows - centre) / (high - low)
    return scaled / np.sqrt(1 + scaled**2 / 9)


def test_boosting_it_is_linear_regression():
    y = SCORE + np.sin(3 * X[:, 0])
    booster = nnboost.train(PARAMS | {"holdout": "none"}, nnboost.Dataset(X, y), 12)
    expected = LinearRegression().fit(inputs(X), y).predict(inputs(X))
    assert np.abs(booster.predict(X) - expected).mean() < 0.005


def test_boosting_it_is_logistic_regression():
    y = SCORE + np.random.default_rng(1).logistic(size=600) > 0
    params = PARAMS | {"holdout": "none", "objective": "binary"}
    expected = LogisticRegression(C=1e6).fit(inputs(X), y).predict_proba(inputs(X))[:, 1]
    found = nnboost.train(params, nnboost.Dataset(X, y), 12).predict(X)
    assert np.abs(found - expected).mean() < 0.002


def test_an_exact_learner_gives_back_all_that_retires(monkeypatch):
    def fit():
        params = PARAMS | {"holdout": "none", "relearn_fraction": 0.9}
        return nnboost.train(params, nnboost.Dataset(X, SCORE + np.sin(9 * X[:, 0])), 5)

    retiring = fit()
    monkeypatch.setattr("nnboost._boosting.proposals.MAX_RECENT_SCORES", 0)
    whole = fit()
    chains = [each._predictor.model.terms[0].model.members[0] for each in (retiring, whole)]
    assert [chain.steps[-1].n_retired for chain in chains] == [2, 0]
    np.testing.assert_allclose(retiring.predict(X), whole.predict(X), atol=1e-4)


def test_it_is_validated_saved_and_cut_back(booster):
    model = booster._predictor.model.terms[0].model
    assert all(isinstance(member.latest, Linear) for member in model.members)
    assert np.std(booster.predict(X) - SCORE) < 0.06
    for copy in (
        nnboost.Booster(model_str=booster.model_to_string()),
        pickle.loads(pickle.dumps(booster)),
    ):
        for n_rounds in (2, 8):
            found, expected = (each.predict(X, num_iteration=n_rounds) for each in (copy, booster))
            np.testing.assert_array_equal(found, expected)


def test_its_attributions_are_its_terms(booster):
    found = booster.predict(X[:50], pred_contrib=True)[:, :3]
    np.testing.assert_allclose(
        found - found.mean(0), (X[:50] - X[:50].mean(0)) * [2, -1, 0], atol=0.15
    )


def test_its_features_are_its_outputs(booster):
    n_members = len(booster._predictor.model.terms[0].model.members)
    assert booster.transform(X).shape == (600, n_members + 1)


def test_it_is_exported_to_torch(booster):
    found = booster.to_torch()(torch.from_numpy(X)).detach()
    np.testing.assert_allclose(found, booster.predict(X), atol=1e-5)


def test_it_is_exported_to_onnx(booster, tmp_path):
    runtime = pytest.importorskip("onnxruntime")
    booster.to_onnx(tmp_path / "model.onnx", inputs="matrix", dtype="float64")
    (found,) = runtime.InferenceSession(tmp_path / "model.onnx").run(None, {"features": X})
    np.testing.assert_allclose(found, booster.predict(X), atol=1e-5)
