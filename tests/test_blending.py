"""Sums that hold other libraries' trees, or models with other columns: `blend` and `init_model`."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from small_tasks import dataset, small, table

import nnboost
from nnboost import NNBoostError

FRAME, LABEL = table(150, seed=1)


class Trees:
    """The same few calls on either library."""

    def __init__(self, name):
        self.library, self.is_lightgbm = pytest.importorskip(name), name == "lightgbm"

    def train(self, data, label, rounds=5, **params):
        if self.is_lightgbm:
            params |= {"verbose": -1, "min_data_per_group": 5, "num_threads": 1}
            return self.library.train(params, self.library.Dataset(data, label), rounds)
        matrix = self.library.DMatrix(data, label, enable_categorical=True)
        return self.library.train(params | {"nthread": 1, "max_depth": 3}, matrix, rounds)

    def raw(self, booster, data, rounds=0):
        if self.is_lightgbm:
            return booster.predict(data, raw_score=True, num_iteration=rounds)
        matrix = self.library.DMatrix(data, enable_categorical=True)
        return booster.predict(matrix, output_margin=True, iteration_range=(0, rounds))


@pytest.fixture(params=["lightgbm", "xgboost"])
def trees(request):
    return Trees(request.param)


def error_of(predictions):
    return np.mean((predictions - LABEL) ** 2)


def test_networks_go_on_from_trees_and_predict_the_sum(trees):
    frame, label = table()
    base = trees.train(frame, label)
    # The networks never see red, and get their columns as text and in another order.
    rows = frame["colour"] != "red"
    rest = frame[rows].astype({"colour": str}).iloc[:, ::-1]
    booster = nnboost.train(
        small(),
        nnboost.Dataset(rest, label[rows]),
        2,
        valid_sets=nnboost.Dataset(FRAME, LABEL),
        init_model=base,
    )
    assert booster.current_iteration() == 7
    assert booster.best_score["valid_0"]["l2"] == pytest.approx(error_of(booster.predict(FRAME)))
    assert error_of(booster.predict(FRAME)) < error_of(trees.raw(base, FRAME))

    loaded = pickle.loads(pickle.dumps(booster))
    for rounds in (2, 5):
        expected = trees.raw(base, FRAME, rounds)
        assert_allclose(loaded.predict(FRAME, num_iteration=rounds), expected, atol=1e-6)
    contributions = loaded.predict(FRAME[:5], pred_contrib=True)
    assert_allclose(contributions.sum(axis=1), booster.predict(FRAME[:5]), atol=1e-5)
    with pytest.raises(NNBoostError, match="trees"):
        loaded.to_torch()


def test_a_saved_sum_goes_on_as_one_run_would(trees):
    base = trees.train(*table())
    first = nnboost.train(small(), dataset(), 1, init_model=base)
    resumed = nnboost.train(small(), dataset(), 1, init_model=pickle.loads(pickle.dumps(first)))
    whole = nnboost.train(small(), dataset(), 2, init_model=base)
    assert_array_equal(resumed.predict(FRAME), whole.predict(FRAME))


def test_non_ascii_labels_reach_the_trees_whole(trees):
    frame = FRAME.assign(colour=FRAME["colour"].cat.rename_categories(["röd", "grön", "青"]))
    base = trees.train(frame, LABEL)
    booster = nnboost.train(small(), nnboost.Dataset(frame, LABEL), 1, init_model=base)
    assert_allclose(booster.predict(frame, num_iteration=5), trees.raw(base, frame), atol=1e-6)


def test_each_library_reads_a_sparse_matrixs_gaps_in_its_own_way(trees):
    matrix = sparse.random(300, 5, density=0.6, format="csr", random_state=0)
    matrix.data -= 0.5
    label = np.digitize(matrix[:, 0].toarray().ravel(), [-0.1, 0.1])
    objective = "multiclass" if trees.is_lightgbm else "multi:softprob"
    base = trees.train(matrix, label, objective=objective, num_class=3)
    params = small(objective=objective, num_class=3)
    booster = nnboost.train(params, nnboost.Dataset(matrix, label), 1, init_model=base)
    for data in (matrix, matrix.toarray()):
        scores = booster.predict(data, num_iteration=5, raw_score=True)
        assert_allclose(scores, trees.raw(base, matrix), atol=1e-6)
    with pytest.raises(NNBoostError, match="init_model has 3 outputs"):
        nnboost.train(small(), nnboost.Dataset(matrix, label), 1, init_model=base)


def test_the_dataset_that_lightgbm_has_freed_serves_both_models():
    lightgbm = pytest.importorskip("lightgbm")
    shared = lightgbm.Dataset(*table())
    base = lightgbm.train({"verbose": -1, "min_data_per_group": 5}, shared, 5)
    with pytest.warns(UserWarning, match="free_raw_data"):
        booster = nnboost.train(small(), shared, 2, init_model=base)
    assert_allclose(booster.predict(FRAME, num_iteration=5), base.predict(FRAME))
    assert error_of(booster.predict(FRAME)) < error_of(base.predict(FRAME))


def test_a_blend_is_the_best_weighted_mean_and_survives_saving(trees, tmp_path):
    ours, theirs = nnboost.train(small(), dataset(), 1), trees.train(*table(seed=2), rounds=12)
    blended = nnboost.blend([theirs, ours], nnboost.Dataset(FRAME, LABEL))
    a, b = trees.raw(theirs, FRAME), ours.predict(FRAME)
    least_squares = np.clip((LABEL - b) @ (a - b) / ((a - b) @ (a - b)), 0, 1)
    assert_allclose(blended.blend_weights, [least_squares, 1 - least_squares], atol=1e-3)

    blended.save_model(tmp_path / "blend")
    loaded = nnboost.Booster(model_file=tmp_path / "blend")
    assert_allclose(loaded.predict(FRAME), loaded.blend_weights @ np.array([a, b]), atol=1e-6)


def test_trees_alone_blend_with_their_own_link(trees):
    objective = "binary" if trees.is_lightgbm else "binary:logistic"
    frame, label = table()
    models = [trees.train(frame, label > 2, rounds, objective=objective) for rounds in (3, 9)]
    blended = nnboost.blend(models, nnboost.Dataset(FRAME, LABEL > 2))
    raw = blended.blend_weights @ np.array([trees.raw(model, FRAME) for model in models])
    assert_allclose(blended.predict(FRAME), 1 / (1 + np.exp(-raw)), atol=1e-6)


def test_our_models_blend_though_their_columns_and_labels_differ():
    frame, label = table()
    models = [
        nnboost.train(small(), nnboost.Dataset(frame[rows][names], label[rows]), 3)
        for rows, names in [
            (frame["colour"] != "red", ["size", "unit price", "noise", "colour"]),
            (frame["colour"] != "blue", ["colour", "size"]),
        ]
    ]
    parts = np.array([model.predict(FRAME) for model in models])
    blended = nnboost.blend(models, nnboost.Dataset(FRAME, 0.25 * parts[0] + 0.75 * parts[1]))
    assert blended.blend_weights == [0.25, 0.75]
    loaded = pickle.loads(pickle.dumps(blended))
    assert_allclose(loaded.predict(FRAME), [0.25, 0.75] @ parts, atol=1e-6)


def test_a_blend_of_like_models_exports_to_torch():
    import torch

    matrix = FRAME.drop(columns="colour").to_numpy()
    models = [nnboost.train(small(seed=seed), nnboost.Dataset(matrix, LABEL), 1) for seed in (0, 1)]
    mean = np.mean([model.predict(matrix) for model in models], axis=0)
    module = nnboost.blend(models, nnboost.Dataset(matrix, mean)).to_torch()
    assert_allclose(module(torch.tensor(matrix)).detach().ravel(), mean, atol=1e-4)


def test_ranking_models_blend_by_ndcg():
    relevance = np.digitize(LABEL, [0, 2, 4])
    queries = nnboost.Dataset(FRAME, relevance, group=[10] * 15)
    backwards = nnboost.Dataset(FRAME, 3 - relevance, group=[10] * 15)
    models = [nnboost.train(small(objective="lambdarank"), d, 2) for d in (backwards, queries)]
    assert nnboost.blend(models, queries).blend_weights[1] > 0.5


def test_what_cannot_be_blended_is_named():
    frame, label = table()
    regressor = nnboost.train(small(), dataset(), 1)
    classifier = nnboost.train(small(objective="binary"), nnboost.Dataset(frame, label > 2), 1)
    with pytest.raises(NNBoostError, match="Model 1 has objective='binary'"):
        nnboost.blend([regressor, classifier], dataset())
    with pytest.raises(NNBoostError, match="at least one"):
        nnboost.blend([], dataset())
    with pytest.raises(TypeError, match="not str"):
        nnboost.blend(["model"], dataset())
    with pytest.raises(TypeError, match="valid_set"):
        nnboost.blend([regressor], frame)
