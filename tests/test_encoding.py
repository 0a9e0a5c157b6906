"""From columns to the inputs of networks."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import torch
from sklearn.linear_model import Ridge
from small_tasks import small

import nnboost
from nnboost._data.schema import Schema
from nnboost._encoding import cells, selection
from nnboost._encoding.block import Style
from nnboost._encoding.encoder import read_features
from nnboost._encoding.fitting import fit_encoder
from nnboost._encoding.target import EncodingTarget
from nnboost._learners import inputs as rows
from nnboost._learners.backend import Backend
from nnboost._learners.inputs import EncodedRows
from nnboost._utils.peers import Peers

RICH = Style(bins=8, thresholds=4, waves=3, focus=0.3)


def encode(table, label, styles=(RICH, RICH)):
    """Member 0 holds out the first quarter of the rows, and member 1 the second."""
    dataset = nnboost.Dataset(table, label, text_feature=False).construct()
    columns = Schema.fit(dataset).read(dataset)
    is_held = np.arange(len(label)) * 4 // len(label) == np.arange(len(styles))[:, None]
    gradient = -np.asarray(label, float)[:, None]
    target = EncodingTarget.of(gradient, np.ones(len(label)), is_held, Peers())
    encoder, features = fit_encoder(columns, target, styles, fingerprint="", seed=0, peers=Peers())
    return encoder, features, columns


def test_a_threshold_lands_on_the_jump():
    x = np.random.default_rng(0).integers(100, size=(800, 3)).astype(float)
    encoder, features, _ = encode(x, 1.0 * (x[:, 1] > 62), [Style(thresholds=1)])
    step = encoder.expansions[0].blocks[-1].transform(features)
    np.testing.assert_allclose(step[:, 0], x[:, 1] > 62, atol=1e-5)


def test_a_rows_own_label_is_not_in_its_level_statistic():
    rng = np.random.default_rng(0)
    label = rng.normal(size=4000)
    frame = pd.DataFrame({"id": pd.Categorical(np.arange(4000) % 800)})
    encoder, features, columns = encode(frame, label)
    statistic = 1  # after the code
    at_prediction = read_features(encoder.blocks, cells.TableCells(columns, slice(None)))[
        :, statistic
    ]
    assert abs(np.corrcoef(features[1000:, statistic], label[1000:])[0, 1]) < 0.08
    assert np.corrcoef(at_prediction[1000:], label[1000:])[0, 1] > 0.4


def test_held_out_labels_do_not_reach_a_members_inputs():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {"x": rng.normal(size=800), "town": pd.Categorical(rng.integers(20, size=800))}
    )
    label = np.sin(3 * frame.x.to_numpy()) + rng.normal(size=800)
    shuffled = np.r_[rng.permutation(label[:200]), label[200:]]
    first, second = (
        [encoder.expansions[member].transform(features) for member in (0, 1)]
        for encoder, features, _ in (encode(frame, label), encode(frame, shuffled))
    )
    torch.testing.assert_close(first[0], second[0], atol=1e-4, rtol=0)
    assert not np.allclose(first[1], second[1], atol=0.01)


@pytest.mark.parametrize("change", [lambda x: x + 1e9, lambda x: x * 1e-20, lambda x: x * 1e25])
def test_a_columns_origin_and_unit_do_not_matter(change):
    rng = np.random.default_rng(0)
    x = rng.integers(1000, size=(400, 2)) / 16
    label = x[:, 0] + rng.normal(size=400)
    inputs = [
        e.expansions[0].transform(features)
        for e, features, _ in (encode(x, label), encode(change(x), label))
    ]
    torch.testing.assert_close(*inputs, atol=1e-3, rtol=0)


def test_extreme_values_leave_the_other_rows_their_resolution():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(400, 1))
    label = x[:, 0].copy()
    x[:4, 0] = np.inf, -np.inf, 1e300, np.nan
    encoder, features, _ = encode(x, label)
    inputs = encoder.expansions[0].transform(features)
    assert abs(inputs).max() < 10
    assert np.corrcoef(inputs[4:, 0], label[4:])[0, 1] > 0.99


def test_inputs_are_the_same_whether_kept_or_made_again(monkeypatch):
    rng = np.random.default_rng(0)
    encoder, features, _ = encode(rng.normal(size=(301, 3)), rng.normal(size=301))
    kept = EncodedRows(encoder, 2, features, Backend())
    monkeypatch.setattr(rows, "HOST_CACHE_BYTES", 0)
    redone = EncodedRows(encoder, 2, features, Backend())
    order = torch.from_numpy(rng.integers(301, size=(3, 2, 16)))
    torch.testing.assert_close(kept.batches([1, 0], order), redone.batches([1, 0], order))
    [(_, first)], [(_, second)] = kept.chunks(1), redone.chunks(1)
    torch.testing.assert_close(first[:301], second[:301])


@pytest.mark.parametrize("is_sparse", [True, False])
def test_leftover_columns_score_about_as_well_as_a_ridge_regression(is_sparse, monkeypatch):
    monkeypatch.setattr(cells, "MAX_DIRECT", 8)
    monkeypatch.setattr(selection, "N_SELECTED", 4)
    rng = np.random.default_rng(0)
    x = 1.0 * (rng.random((2400, 200)) < 0.1)
    label = x @ rng.normal(size=200) + rng.normal(size=2400)
    table = scipy.sparse.csr_matrix(x) if is_sparse else x
    booster = nnboost.train(small(), nnboost.Dataset(table[:2000], label[:2000]), 12)
    error = np.std(booster.predict(table[2000:]) - label[2000:])
    ridge = Ridge().fit(x[:2000], label[:2000])
    assert error < 1.3 * np.std(ridge.predict(x[2000:]) - label[2000:])
    sparse_rows = scipy.sparse.csr_matrix(x[:50])
    np.testing.assert_allclose(booster.predict(sparse_rows), booster.predict(x[:50]), atol=1e-5)


def test_the_hour_of_a_timestamp_is_learned_beyond_the_training_dates():
    moments = pd.Series(pd.date_range("2024-01-01", periods=1200, freq="113min"))
    label = 1.0 * moments.dt.hour.between(9, 17)
    frame = moments.to_frame("when")
    booster = nnboost.train(small(), nnboost.Dataset(frame[:1000], label[:1000]), 8)
    assert ((booster.predict(frame[1000:]) > 0.5) == label[1000:]).mean() > 0.93


def test_the_gradient_of_a_weightless_row_is_not_in_the_target():
    gradient = np.array([[1.0], [-1.0], [5.0]])
    target = EncodingTarget.of(gradient, np.array([1.0, 1.0, 0.0]), np.zeros((1, 3), bool), Peers())
    np.testing.assert_allclose(target.weighted[:, 0], [-1, 1, 0])
