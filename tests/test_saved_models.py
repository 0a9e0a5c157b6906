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
from saved_models.recipes_2 import (
    N_KNOWN_ORDERS,
    ORDER_MODELS,
    checkpointed_cv,
    read_orders,
    stored_study,
)
from saved_models.recipes_2_rare import TABLES, continued_run, dataset_of
from sklearn.base import clone
from small_tasks import METHODS

import nnboost

SAVED = Path(__file__).parent / "saved_models"
FORMAT_2 = SAVED / "format_2"
SALES, ORDERS = read_sales(FORMAT_2), read_orders(FORMAT_2)
X = SALES[FEATURES]


@pytest.fixture(params=sorted(SAVED.glob("format_*")), ids=lambda path: path.name)
def folder(request):
    return request.param


def released(folder, name):
    """What the release predicted."""
    return np.load(folder / "predictions.npz")[name]


def unpickle(folder, name):
    return pickle.loads((folder / f"{name}.pkl").read_bytes())


def assert_as_released(found, expected):
    assert np.ptp(expected) > 0
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-5 * np.ptp(expected))


@pytest.mark.parametrize("method", METHODS)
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
def test_each_kind_of_model_predicts_as_it_did_and_can_be_saved_again(folder, name):
    booster = nnboost.Booster(model_file=folder / f"{name}.nnb")
    rows = read_wide(folder) if name == "wide" else X
    for model in (booster, nnboost.Booster(model_str=booster.model_to_string())):
        assert_as_released(model.predict(rows, raw_score=True), released(folder, name))


def test_a_model_records_the_version_that_last_trained_it(folder):
    def saved_version(booster):
        return nnboost.Booster(model_str=booster.model_to_string()).dump_model()["nnboost_version"]

    old = nnboost.Booster(model_file=folder / "monotone.nnb")
    assert saved_version(old) == "0.1.0"
    continued = nnboost.train(SMALL, nnboost.Dataset(X, SALES["price"]), 1, init_model=old)
    for booster in (continued, old.refit(X, SALES["price"])):
        assert saved_version(booster) == nnboost.__version__ != "0.1.0"


def test_a_pickled_booster_keeps_its_scores(folder):
    booster = unpickle(folder, "booster")
    assert_as_released(booster.predict(X), released(folder, "booster"))
    squared_error = np.mean((released(folder, "booster") - SALES["price"]) ** 2)
    assert booster.best_score["training"]["l2"] == pytest.approx(squared_error, rel=1e-4)


def test_a_cvbooster_opens_from_its_pickle_and_its_file(folder):
    for cvbooster in (unpickle(folder, "cvbooster"), nnboost.CVBooster(folder / "cvbooster.json")):
        assert_as_released(cvbooster.predict(X), released(folder, "cvbooster"))


@pytest.mark.parametrize("name", ["regressor", "ranker", "model", "torch_loss", "custom"])
def test_a_pickled_estimator_predicts_as_it_did(folder, name):
    estimator = unpickle(folder, name)
    assert_as_released(estimator.predict(X, raw_score=True), released(folder, name))
    assert_as_released(estimator.predict(X), released(folder, f"{name}_predict"))
    assert list(estimator.feature_names_in_) == FEATURES


@pytest.mark.parametrize("name", ["classifier", "multilabel"])
def test_a_pickled_classifier_keeps_its_classes(folder, name):
    estimator = unpickle(folder, name)
    assert_as_released(estimator.decision_function(X), released(folder, name))
    np.testing.assert_array_equal(
        estimator.predict(X), released(folder, f"{name}_predict"), strict=True
    )


@pytest.mark.parametrize("name", ["regressor", "torch_loss", "custom"])
def test_a_pickled_estimator_trains_on(folder, name):
    old = unpickle(folder, name)
    continued = clone(old).set_params(n_estimators=1)
    continued.fit(X, SALES["price"], init_model=old)
    assert continued.n_iter_ == old.n_iter_ + 1
    assert_as_released(continued.predict(X, num_iteration=old.n_iter_), released(folder, name))


def test_a_checkpoint_is_resumed_and_keeps_its_rounds(folder, tmp_path):
    path, history = shutil.copy(folder / "checkpoint.nnb", tmp_path), {}
    booster = checkpointed_run(SALES, path, nnboost.record_evaluation(history))
    assert booster.current_iteration() >= CHECKPOINT_ROUNDS
    for k, expected in enumerate(released(folder, "checkpoint"), 1):
        assert_as_released(booster.predict(X, num_iteration=k), expected)
    losses = np.mean(
        (released(folder, "checkpoint") - SALES["price"].to_numpy())[:, 180:] ** 2, axis=1
    )
    assert len(history["valid_0"]["l2"]) == 7
    np.testing.assert_allclose(history["valid_0"]["l2"][:CHECKPOINT_ROUNDS], losses, rtol=1e-4)
    assert nnboost.Booster(model_file=path).current_iteration() == 7


def test_a_checkpoint_is_refused_by_a_run_on_other_rows(folder, tmp_path):
    path = shutil.copy(folder / "checkpoint.nnb", tmp_path)
    with pytest.raises(nnboost.NNBoostError, match="other training data"):
        checkpointed_run(SALES.assign(size=SALES["size"] + 1), path)


def test_a_saved_or_pickled_dataset_trains_as_its_rows_do(folder):
    fresh = nnboost.Dataset(X, SALES["price"], weight=SALES["grade"] + 1)
    expected = nnboost.train(SMALL, fresh, 1).predict(X)
    for dataset in (nnboost.Dataset(folder / "dataset.bin"), unpickle(folder, "dataset")):
        assert_as_released(nnboost.train(SMALL, dataset, 1).predict(X), expected)


def test_a_pickled_subset_of_an_array_trains_as_its_rows_do(folder):
    rows = X[FEATURES[:2]].to_numpy()
    expected = nnboost.train(SMALL, nnboost.Dataset(rows[:100], SALES["price"][:100]), 3)
    found = nnboost.train(SMALL, unpickle(folder, "subset"), 3)
    assert_as_released(found.predict(rows), expected.predict(rows))


def test_a_pickled_comparison_prints_its_table(folder):
    board = unpickle(folder, "leaderboard")
    assert list(board.table["contender"]) == ["lightgbm"]
    assert "LightGBM" in repr(board)
    assert board.verdict in repr(board)


@pytest.mark.parametrize("path", sorted(SAVED.glob("*/*.pt")), ids=lambda p: "/".join(p.parts[-2:]))
def test_pickled_torch_modules_keep_their_weights_and_can_be_pickled_again(path):
    for module, rows, expected in torch.load(path, weights_only=False).values():
        for each in (module, pickle.loads(pickle.dumps(module))):
            assert_as_released(each(rows).detach().numpy(), expected.numpy())
        module(rows).sum().backward()
        assert all(parameter.grad.isfinite().all() for parameter in module.parameters())


@pytest.mark.parametrize("name", [*ORDER_MODELS, "blend", "teams", "interactions"])
def test_a_model_of_format_2_predicts_as_it_did_and_can_be_saved_again(name):
    booster = nnboost.Booster(model_file=FORMAT_2 / f"{name}.nnb")
    rows = ORDERS if name in ORDER_MODELS else X
    for model in (booster, nnboost.Booster(model_str=booster.model_to_string())):
        assert_as_released(model.predict(rows), released(FORMAT_2, name))


@pytest.mark.parametrize("name", ORDER_MODELS)
def test_a_model_of_format_2_trains_on(name):
    booster = nnboost.Booster(model_file=FORMAT_2 / f"{name}.nnb")
    changed = ORDERS["label"] + 4 * (ORDERS["amount"] > ORDERS["amount"].median())
    more = nnboost.Dataset(ORDERS[ORDER_MODELS[name]], changed)
    continued = nnboost.train(SMALL, more, 1, init_model=booster)
    at_release = continued.predict(ORDERS, num_iteration=booster.current_iteration())
    assert_as_released(at_release, released(FORMAT_2, name))
    assert np.std(continued.predict(ORDERS) - at_release) > 0.5


def test_a_dataset_with_every_kind_of_column_trains_as_its_rows_do():
    known = ORDERS[:N_KNOWN_ORDERS]
    fresh = nnboost.Dataset(known.drop(columns="label"), known["label"])
    expected = nnboost.train(SMALL, fresh, 1).predict(ORDERS)
    for dataset in (nnboost.Dataset(FORMAT_2 / "orders.bin"), unpickle(FORMAT_2, "orders")):
        assert_as_released(nnboost.train(SMALL, dataset, 1).predict(ORDERS), expected)


@pytest.mark.parametrize("table", TABLES)
def test_a_pickled_dataset_of_any_table_trains_as_its_rows_do(table):
    rows = X[FEATURES[:2]].to_numpy()
    datasets = unpickle(FORMAT_2, f"dataset_{table}"), dataset_of(table, FORMAT_2)
    assert_as_released(*(nnboost.train(SMALL, each, 1).predict(rows) for each in datasets))


def test_a_checkpoint_of_a_run_with_an_init_model_is_resumed(tmp_path):
    path = shutil.copy(FORMAT_2 / "continued_checkpoint.nnb", tmp_path)
    expected = nnboost.Booster(model_file=path).predict(X)
    booster = continued_run(FORMAT_2, path, 3)
    assert booster.current_iteration() == 6
    assert_as_released(booster.predict(X, num_iteration=5), expected)


def test_a_checkpoint_of_cv_is_resumed_and_keeps_its_rounds(tmp_path):
    losses = checkpointed_cv(SALES, shutil.copy(FORMAT_2 / "cv.nnb", tmp_path), 3)["valid l2-mean"]
    assert len(losses) == 3
    assert_as_released(losses[:2], released(FORMAT_2, "cv_checkpoint"))


def test_a_stored_study_keeps_its_trials_and_goes_on(tmp_path):
    optuna = pytest.importorskip("optuna")
    path = shutil.copy(FORMAT_2 / "study.db", tmp_path)
    before = optuna.load_study(study_name=None, storage=f"sqlite:///{path}").trials
    after = stored_study(SALES, path, 3).trials
    assert len(after) > len(before) == 2
    assert [trial.value for trial in after[:2]] == [trial.value for trial in before]


def test_an_mlflow_model_opens_in_both_flavours():
    flavour, pyfunc = pytest.importorskip("nnboost.mlflow"), pytest.importorskip("mlflow.pyfunc")
    for load in (flavour.load_model, pyfunc.load_model):
        assert_as_released(load(str(FORMAT_2 / "mlflow")).predict(X), released(FORMAT_2, "teams"))
