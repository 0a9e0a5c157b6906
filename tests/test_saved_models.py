"""Files saved by earlier releases must keep opening, whole. Never regenerate them."""

import pickle
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from saved_models.recipes import (
    CHECKPOINT_ROUNDS,
    FEATURES,
    SMALL,
    checkpointed_run,
    read_sales,
    read_wide,
)
from sklearn.base import clone
from small_tasks import METHODS

import nnboost

SAVED = Path(__file__).parent / "saved_models"
FORMAT_1 = SAVED / "format_1"
SALES = read_sales(FORMAT_1)
X = SALES[FEATURES]
EXPECTED = dict(np.load(FORMAT_1 / "predictions.npz"))


def unpickle(name):
    return pickle.loads((FORMAT_1 / f"{name}.pkl").read_bytes())


def assert_as_released(found, expected):
    assert np.ptp(expected) > 0
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-5 * np.ptp(expected))


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("folder", sorted(SAVED.glob("format_*")), ids=lambda path: path.name)
def test_a_released_model_predicts_as_it_did_and_trains_on(folder, method):
    rows = pd.read_csv(folder / "rows.csv", parse_dates=["sold"])
    booster = nnboost.Booster(model_file=folder / f"{method}.nnb")
    np.testing.assert_allclose(booster.predict(rows), rows[method], atol=1e-5)

    more = nnboost.Dataset(rows[booster.feature_name()], rows["label"])
    continued = nnboost.train(booster.params, more, 1, init_model=booster)
    assert continued.current_iteration() > booster.current_iteration()
    at_release = continued.predict(rows, num_iteration=booster.current_iteration())
    np.testing.assert_allclose(at_release, rows[method], atol=1e-5)


@pytest.mark.parametrize("name", ["monotone", "multiclass", "refit", "wide"])
def test_each_kind_of_model_predicts_as_it_did_and_can_be_saved_again(name):
    booster = nnboost.Booster(model_file=FORMAT_1 / f"{name}.nnb")
    rows = read_wide(FORMAT_1) if name == "wide" else X
    for model in (booster, nnboost.Booster(model_str=booster.model_to_string())):
        assert_as_released(model.predict(rows, raw_score=True), EXPECTED[name])


def test_a_pickled_booster_keeps_its_scores():
    booster = unpickle("booster")
    assert_as_released(booster.predict(X), EXPECTED["booster"])
    squared_error = np.mean((EXPECTED["booster"] - SALES["price"]) ** 2)
    assert booster.best_score["training"]["l2"] == pytest.approx(squared_error, rel=1e-4)


def test_a_cvbooster_opens_from_its_pickle_and_its_file():
    for cvbooster in (unpickle("cvbooster"), nnboost.CVBooster(FORMAT_1 / "cvbooster.json")):
        assert_as_released(cvbooster.predict(X), EXPECTED["cvbooster"])


@pytest.mark.parametrize("name", ["regressor", "ranker", "model", "torch_loss", "custom"])
def test_a_pickled_estimator_predicts_as_it_did(name):
    estimator = unpickle(name)
    assert_as_released(estimator.predict(X, raw_score=True), EXPECTED[name])
    assert_as_released(estimator.predict(X), EXPECTED[f"{name}_predict"])
    assert list(estimator.feature_names_in_) == FEATURES


@pytest.mark.parametrize("name", ["classifier", "multilabel"])
def test_a_pickled_classifier_keeps_its_classes(name):
    estimator = unpickle(name)
    assert_as_released(estimator.decision_function(X), EXPECTED[name])
    np.testing.assert_array_equal(estimator.predict(X), EXPECTED[f"{name}_predict"], strict=True)


@pytest.mark.parametrize("name", ["regressor", "torch_loss", "custom"])
def test_a_pickled_estimator_trains_on(name):
    released = unpickle(name)
    continued = clone(released).set_params(n_estimators=1)
    continued.fit(X, SALES["price"], init_model=released)
    assert continued.n_iter_ == released.n_iter_ + 1
    assert_as_released(continued.predict(X, num_iteration=released.n_iter_), EXPECTED[name])


def test_a_checkpoint_is_resumed_and_keeps_its_rounds(tmp_path):
    path, history = shutil.copy(FORMAT_1 / "checkpoint.nnb", tmp_path), {}
    booster = checkpointed_run(SALES, path, nnboost.record_evaluation(history))
    assert booster.current_iteration() >= CHECKPOINT_ROUNDS
    for k, expected in enumerate(EXPECTED["checkpoint"], 1):
        assert_as_released(booster.predict(X, num_iteration=k), expected)
    losses = np.mean((EXPECTED["checkpoint"] - SALES["price"].to_numpy())[:, 180:] ** 2, axis=1)
    assert len(history["valid_0"]["l2"]) == 7
    np.testing.assert_allclose(history["valid_0"]["l2"][:CHECKPOINT_ROUNDS], losses, rtol=1e-4)
    assert nnboost.Booster(model_file=path).current_iteration() == 7


def test_a_checkpoint_is_refused_by_a_run_on_other_rows(tmp_path):
    path = shutil.copy(FORMAT_1 / "checkpoint.nnb", tmp_path)
    with pytest.raises(nnboost.NNBoostError, match="other training data"):
        checkpointed_run(SALES.assign(size=SALES["size"] + 1), path)


def test_a_saved_or_pickled_dataset_trains_as_its_rows_do():
    fresh = nnboost.Dataset(X, SALES["price"], weight=SALES["grade"] + 1)
    expected = nnboost.train(SMALL, fresh, 1).predict(X)
    for dataset in (nnboost.Dataset(FORMAT_1 / "dataset.bin"), unpickle("dataset")):
        assert_as_released(nnboost.train(SMALL, dataset, 1).predict(X), expected)


def test_a_pickled_subset_of_an_array_trains_as_its_rows_do():
    rows = X[FEATURES[:2]].to_numpy()
    expected = nnboost.train(SMALL, nnboost.Dataset(rows[:100], SALES["price"][:100]), 3)
    found = nnboost.train(SMALL, unpickle("subset"), 3)
    assert_as_released(found.predict(rows), expected.predict(rows))


def test_a_pickled_comparison_prints_its_table():
    board = unpickle("leaderboard")
    assert list(board.table["contender"]) == ["lightgbm"]
    assert "LightGBM" in repr(board)
    assert board.verdict in repr(board)


def test_pickled_torch_modules_keep_their_weights_and_can_be_pickled_again():
    for module, rows, expected in torch.load(FORMAT_1 / "modules.pt", weights_only=False).values():
        for each in (module, pickle.loads(pickle.dumps(module))):
            assert_as_released(each(rows).detach().numpy(), expected.numpy())
        module(rows).sum().backward()
        assert all(parameter.grad.isfinite().all() for parameter in module.parameters())
