"""Exported models against `predict`."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
import torch

import nnboost
from nnboost import NNBoostError

SMALL = {"hidden_size": 16, "num_members": 2, "verbosity": -1, "num_threads": 1}
KINDS = ["ash", "elm", "ötz"]


def make_frame(n_rows, seed):
    rng = np.random.default_rng(seed)
    numbers = rng.normal(size=(n_rows, 2)).astype(np.float32).astype(np.float64)
    numbers[rng.random(n_rows) < 0.1, 1] = np.nan
    kinds = pd.Categorical.from_codes(rng.integers(-1, 3, n_rows), KINDS)
    return pd.DataFrame({"a": numbers[:, 0], "kind": kinds, "b": numbers[:, 1]})


def as_matrix(frame):
    return frame.assign(kind=frame.kind.cat.codes.replace(-1, np.nan)).to_numpy(float, copy=True)


TRAIN, TEST = make_frame(300, 0), make_frame(40, 1)
TEST.loc[:2, "a"] = [np.inf, -(2.0**100), np.nan]
SIGNAL = (TRAIN.a + TRAIN.b.fillna(1) * (TRAIN.kind == "elm")).to_numpy()
CASES = {
    "gbnn": ({"objective": "multiclass", "num_class": 3}, np.digitize(SIGNAL, [-0.5, 0.5])),
    "grownet": ({"objective": "binary", "boosting": "grownet"}, SIGNAL > 0),
    "resfgb": ({"objective": "normal", "boosting": "resfgb"}, SIGNAL),
    "monotone": (
        {"objective": "quantile", "alpha": [0.1, 0.9], "monotone_constraints": [1, 0, 0]},
        SIGNAL,
    ),
}


@pytest.fixture(scope="module", params=CASES)
def booster(request):
    params, label = CASES[request.param]
    return nnboost.train(SMALL | params, nnboost.Dataset(TRAIN, label), 3)


def serve(booster, path, **options):
    pytest.importorskip("onnxscript")
    runtime = pytest.importorskip("onnxruntime")
    booster.to_onnx(path, **options)
    return runtime.InferenceSession(path)


def assert_close(found, expected):
    np.testing.assert_allclose(found, expected, atol=1e-5, rtol=1e-5, strict=True)


@pytest.mark.parametrize("options", [{}, {"raw_score": True}, {"num_iteration": 1}])
def test_the_module_predicts(booster, options):
    module = pickle.loads(pickle.dumps(booster.to_torch(**options)))
    found = module(torch.tensor(as_matrix(TEST), dtype=torch.float32))
    assert_close(found.detach().numpy(), booster.predict(TEST, **options))


def test_the_modules_gradients_are_the_slopes_of_predict(booster):
    matrix = torch.tensor(as_matrix(TEST), requires_grad=True)
    booster.to_torch()(matrix).reshape(len(TEST), -1)[:, 0].sum().backward()
    assert matrix.grad.isfinite().all()
    above, below = (booster.predict(TEST.assign(a=TEST.a + step)) for step in (1e-3, -1e-3))
    slopes = (above - below).reshape(len(TEST), -1)[:, 0] / 2e-3
    assert np.median(np.abs(matrix.grad[:, 0].numpy() - slopes)) < 0.02 * np.abs(slopes).mean()


def test_a_long_chain_of_unlike_learners_predicts():
    params, booster = SMALL | {"holdout": "none", "num_members": 1, "epochs_per_round": 2}, None
    stages = [({}, 10), ({"boosting": "grownet"}, 2), ({"max_delta_step": 0.5}, 2)]
    for changes, n_rounds in stages:
        train_set = nnboost.Dataset(TRAIN, SIGNAL)
        booster = nnboost.train(params | changes, train_set, n_rounds, init_model=booster)
    found = booster.to_torch()(torch.tensor(as_matrix(TEST)))
    assert_close(found.detach().numpy(), booster.predict(TEST))


def test_changing_the_module_leaves_the_booster_alone(booster):
    before = booster.predict(TEST)
    for tensor in booster.to_torch().state_dict().values():
        tensor.zero_()
    np.testing.assert_array_equal(booster.predict(TEST), before)


def test_the_onnx_file_predicts_for_any_number_of_rows(booster, tmp_path):
    session = serve(booster, tmp_path / "model.onnx")
    assert [path.name for path in tmp_path.iterdir()] == ["model.onnx"]
    matrix = as_matrix(TEST).astype(np.float32)
    matrix[np.isnan(matrix[:, 1]), 1] = np.resize([np.nan, -1, 3, 1e20], TEST.kind.isna().sum())
    for n_rows in (1, 40):
        (found,) = session.run(None, {"features": matrix[:n_rows]})
        assert_close(found, booster.predict(TEST[:n_rows]))
    metadata = {k: json.loads(v) for k, v in session.get_modelmeta().custom_metadata_map.items()}
    assert metadata == {"feature_names": list(TEST), "vocabularies": {"kind": KINDS}, "dates": []}


def test_float64_input_keeps_dates_and_the_last_digits_of_huge_numbers(tmp_path):
    seconds = 1.7e9 + 3600 * np.arange(300.0) ** 1.5 // 1
    frame = pd.DataFrame({"huge": 1e9 + SIGNAL, "when": pd.to_datetime(seconds, unit="s")})
    booster = nnboost.train(SMALL, nnboost.Dataset(frame, SIGNAL), 2)
    session = serve(booster, tmp_path / "model.onnx", dtype="float64")
    (found,) = session.run(None, {"features": np.column_stack([frame.huge, seconds])})
    assert_close(found, booster.predict(frame))
    assert session.get_modelmeta().custom_metadata_map["dates"] == '["when"]'


@pytest.mark.filterwarnings("ignore:.*free_raw_data")
def test_a_model_from_lightgbms_bins_exports_them(tmp_path):
    freed = pytest.importorskip("lightgbm").Dataset(TRAIN, SIGNAL, params={"verbosity": -1})
    booster = nnboost.train(SMALL, freed.construct(), 2)
    (found,) = serve(booster, tmp_path / "model.onnx").run(
        None, {"features": as_matrix(TEST).astype(np.float32)}
    )
    assert_close(found, booster.predict(TEST))


def test_a_value_that_means_missing_does_so_in_the_module():
    matrix = np.nan_to_num(as_matrix(TRAIN), nan=-999)
    train_set = pytest.importorskip("xgboost").DMatrix(matrix, SIGNAL, missing=-999)
    booster = nnboost.train(SMALL, train_set, 2)
    found = booster.to_torch()(torch.tensor(matrix))
    assert_close(found.detach().numpy(), booster.predict(as_matrix(TRAIN)))


def test_a_code_outside_an_ordered_vocabulary_is_missing():
    frame = TRAIN.assign(kind=TRAIN.kind.cat.as_ordered())
    booster = nnboost.train(SMALL, nnboost.Dataset(frame, SIGNAL), 2)
    matrix = as_matrix(TEST)
    matrix[:, 1] = np.resize([-1, 3], len(TEST))
    found = booster.to_torch()(torch.tensor(matrix))
    assert_close(found.detach().numpy(), booster.predict(TEST.assign(kind=None)))


def test_a_matrix_of_another_width_is_refused(booster):
    with pytest.raises(NNBoostError, match=r"3 columns, got shape \(5, 4\)"):
        booster.to_torch()(torch.zeros(5, 4))


def test_trees_are_not_exported():
    lightgbm = pytest.importorskip("lightgbm")
    trees = lightgbm.train({"verbosity": -1}, lightgbm.Dataset(TRAIN, SIGNAL), 2)
    with pytest.raises(NNBoostError, match="tree"):
        nnboost.train(SMALL, nnboost.Dataset(TRAIN, SIGNAL), 1, init_model=trees).to_torch()
