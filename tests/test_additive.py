"""The default method: its Newton target, and what each parameter does."""

from functools import cache
from itertools import pairwise

import numpy as np
import pytest
import torch
from small_tasks import dataset, small, table

import nnboost
from nnboost._boosting import newton
from nnboost._boosting.settings import resolve
from nnboost._learners.backend import Backend
from nnboost._params import parse
from nnboost._params.learning import LearningParams
from nnboost._utils.peers import Peers


@cache
def predictions(n_rounds=3, **params):
    return nnboost.train(small(**params), dataset(), n_rounds).predict(table(seed=1)[0])


@pytest.mark.parametrize("chunk_values", [1 << 21, 16])
def test_the_target_is_the_damped_newton_step_plus_the_relearned_score(chunk_values, monkeypatch):
    monkeypatch.setattr(newton, "_CHUNK_VALUES", chunk_values)
    monkeypatch.setattr("nnboost._utils.arrays._CHUNK_VALUES", chunk_values)
    rng = np.random.default_rng(0)
    g, own = rng.normal(size=(2, 50, 2)) * [1, 1e6]
    h, is_seen = rng.random((50, 2)), np.arange(50) >= 10
    position = newton.Derivatives(*map(torch.from_numpy, (own, g, h)))
    weight, pull = torch.empty(2, 50, 2)
    ones, relearned = torch.ones(50, dtype=torch.float64), (0.3, position.scores)
    unit = newton.write_targets(
        position, relearned, ones, torch.from_numpy(is_seen), parse({}), Peers(), weight, pull
    )
    damped = h[10:] + newton.DAMPING * h[10:].mean(0)
    expected = -g[10:] / damped + 0.3 * own[10:]
    np.testing.assert_allclose((pull / weight)[10:] * unit, expected, rtol=1e-5)
    np.testing.assert_allclose(weight[10:] / weight[10], damped / damped[0], rtol=1e-5)
    assert not weight[:10].any()
    assert not pull[:10].any()


def test_no_target_is_further_than_the_longest_step():
    chance = np.geomspace(1e-6, 0.01, 50)[:, None]
    g, h = chance - (np.arange(50) % 10 == 0)[:, None], chance * (1 - chance)
    position = newton.Derivatives(*map(torch.from_numpy, (0 * g, g, h)), 0.0, longest_step=10.0)
    weight, pull = torch.empty(2, 50, 1)
    ones, relearned = torch.ones(50, dtype=torch.float64), (0.0, position.scores)
    unit = newton.write_targets(
        position, relearned, ones, ones > 0, parse({}), Peers(), weight, pull
    )
    np.testing.assert_allclose(pull / weight * unit, np.minimum(-g / h, 10), rtol=1e-5)


@pytest.fixture(scope="module")
def ended():
    return nnboost.train(small(), dataset(), 100)


def test_the_learning_ends_and_further_rounds_store_nothing(ended):
    long, (frame, _) = nnboost.train(small(), dataset(), 3000), table(seed=1)
    assert long.current_iteration() == 3000
    np.testing.assert_array_equal(ended.predict(frame), long.predict(frame))
    assert len(long.model_to_string()) < len(ended.model_to_string()) + 100


def test_new_data_starts_the_learning_again(ended):
    frame, label = table(seed=1)
    same = nnboost.train(small(), dataset(), 5, init_model=ended)
    moved = nnboost.train(small(), nnboost.Dataset(frame, label + 10), 12, init_model=ended)
    np.testing.assert_array_equal(same.predict(frame), ended.predict(frame))
    assert np.mean(moved.predict(frame) - label) > 7


def test_a_label_of_pure_noise_is_not_fitted():
    rng = np.random.default_rng(0)
    x, label = rng.normal(size=(1200, 10)), rng.normal(size=1200)
    booster = nnboost.train(small(), nnboost.Dataset(x[:600], label[:600]), 200)
    assert np.std(booster.predict(x[600:]) - label[600:]) < 1.03 * np.std(label[600:])


CHANGES = {
    "learning_rate": 0.03,
    "preset": "fast",
    "num_members": 3,
    "hidden_size": 24,
    "num_layers": 1,
    "encoding": "plain",
    "warm_start": False,
    "relearn_fraction": 0.2,
    "optimizer_rate": 0.003,
    "weight_decay": 1.0,
    "input_dropout": 0.4,
    "epochs_per_round": 5,
    "batch_size": 32,
    "holdout": "blocks",
    "bagging_fraction": 0.5,
    "bagging_freq": 2,
    "feature_fraction": 0.5,
    "lambda_l1": 10.0,
    "lambda_l2": 10.0,
    "max_delta_step": 0.5,
}


#: These act only after more rounds, and have their own files of tests.
LATER = {"max_tables", "portfolio_size"}


@pytest.mark.parametrize("name", sorted(LearningParams.model_fields.keys() - LATER))
def test_every_learning_parameter_changes_the_model(name):
    usual = {"bagging_fraction": 0.9, "bagging_freq": 1}
    usual |= {"num_members": None} if name == "preset" else {}
    change = predictions(2, **usual | {name: CHANGES[name]}) - predictions(2, **usual)
    assert np.abs(change).max() > 0.01


@pytest.mark.parametrize(
    ("name", "values"),
    [("learning_rate", [0.3, 0.1, 0.01]), ("lambda_l2", [0, 10, 1e3]), ("lambda_l1", [0, 5, 20])],
)
def test_more_caution_moves_less(name, values):
    spreads = [predictions(1, holdout="none", **{name: value}).std() for value in values]
    assert all(bold > cautious for bold, cautious in pairwise(spreads))


def test_max_delta_step_bounds_every_round():
    booster = nnboost.train(small(max_delta_step=0.5, boost_from_average=False), dataset(), 4)
    frame, _ = table(seed=1)
    moves = [booster.predict(frame, start_iteration=k, num_iteration=1) for k in range(4)]
    assert np.abs(moves).max() == pytest.approx(0.5 * 0.1)


def test_rows_of_weight_zero_have_no_say():
    frame, label = table()
    weight = 1.0 * (np.arange(len(label)) % 4 > 0)
    clean, spoiled = (
        nnboost.train(small(), nnboost.Dataset(frame, y, weight=weight), 3).predict(frame)
        for y in (label, np.where(weight > 0, label, 1e6))
    )
    np.testing.assert_allclose(clean, spoiled, atol=1e-9)


@pytest.mark.parametrize(("scale", "shift"), [(1e-9, 0), (1e9, 0), (1, 1e9)])
def test_a_labels_origin_and_unit_do_not_matter(scale, shift):
    frame, label = table()
    booster = nnboost.train(small(), nnboost.Dataset(frame, label * scale + shift), 3)
    found = (booster.predict(table(seed=1)[0]) - shift) / scale
    np.testing.assert_allclose(found, predictions(), atol=0.1)


def test_bfloat16_fits_as_well_as_float32(monkeypatch):
    errors, (frame, label) = [], table(seed=1)
    for has_bfloat16 in (False, True):
        monkeypatch.setattr(Backend, "has_fast_bfloat16", has_bfloat16)
        booster = nnboost.train(small(), dataset(), 8)
        errors.append(np.std(booster.predict(frame) - label))
    assert errors[0] != errors[1]
    assert errors[1] == pytest.approx(errors[0], rel=0.05)


def test_a_few_rows_score_as_they_do_in_a_batch():
    booster, (frame, _) = nnboost.train(small(), dataset(), 6), table(seed=1)
    singly = np.concatenate([booster.predict(frame[row : row + 1]) for row in range(20)])
    np.testing.assert_allclose(singly, booster.predict(frame)[:20], atol=1e-6)
    np.testing.assert_allclose(singly, booster.predict(frame[:20]), atol=1e-9)


@pytest.mark.parametrize("objective", ["regression", "binary"])
def test_monotone_constraints_hold_far_outside_the_data_and_against_it(objective):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(600, 3))
    score = x[:, 0] + np.sin(4 * x[:, 0]) + x[:, 1] * x[:, 2] - x[:, 1] + np.cos(2 * x[:, 2])
    x[::11, 0] = np.nan
    params = small(objective=objective, monotone_constraints=[1, -1, 0])
    label = score if objective == "regression" else score > 0
    booster = nnboost.train(params, nnboost.Dataset(x, label), 10)
    line = np.r_[-np.inf, -1e30, np.linspace(-5, 5, 196), 1e30, np.inf]
    for column, direction in enumerate([1, -1, 0]):
        grid = np.repeat(2 * rng.normal(size=(20, 3)), len(line), axis=0)
        grid[:, column] = np.tile(line, 20)
        rises = np.diff(booster.predict(grid).reshape(20, -1))
        assert (direction * rises >= 0).all()
        assert (rises > 0).any() == (direction >= 0)
        assert (rises < 0).any() == (direction <= 0)


def test_constraints_cannot_be_added_to_a_trained_model():
    booster = nnboost.train(small(), dataset(), 1)
    with pytest.raises(nnboost.NNBoostError, match="monotone_constraints"):
        nnboost.train(small(monotone_constraints=[1, 0, 0, 0]), dataset(), 1, init_model=booster)


def test_an_overfitted_interval_still_covers_new_rows():
    def coverage(rng):
        table = rng.normal(size=(3000, 10))
        label = np.sin(2 * table[:, :5]).sum(1) + 0.3 * rng.normal(size=3000)
        params = small(objective="quantile", alpha=[0.1, 0.9], hidden_size=32)
        booster = nnboost.train(params, nnboost.Dataset(table[:800], label[:800]), 12)
        low, high = booster.predict(table[800:]).T
        return np.mean((low <= label[800:]) & (label[800:] <= high))

    # 200 held-out rows set the width, so one table's coverage varies by about 0.04.
    coverages = [coverage(np.random.default_rng(seed)) for seed in range(3)]
    assert np.mean(coverages) == pytest.approx(0.8, abs=0.04)


def test_a_parameter_of_another_method_has_no_effect():
    frame, label = table()
    params, data = small(objective="poisson"), nnboost.Dataset(frame, np.exp(label / 3))
    with pytest.warns(UserWarning, match="no effect.*second_order"):
        booster = nnboost.train(params | {"second_order": False}, data, 1)
    usual = nnboost.train(params, data, 1)
    np.testing.assert_array_equal(booster.predict(frame), usual.predict(frame))


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"max_delta_step": 1, "relearn_fraction": 0.5}, "relearn_fraction has no effect"),
        ({"max_delta_step": 1, "boosting": "grownet"}, "corrective_window=1"),
        ({"holdout": "blocks"}, "'blocks' has no effect"),
    ],
)
def test_a_parameter_that_cannot_act_is_named(params, message):
    with pytest.warns(UserWarning, match=message):
        nnboost.train(small(**params), dataset(12), 1)


def test_the_full_encoding_cannot_be_taken_from_a_trained_model():
    full, plain = (nnboost.train(small(encoding=e), dataset(), 1) for e in ("full", "plain"))
    assert nnboost.train(small(encoding="plain"), dataset(), 1, init_model=plain).num_trees() == 2
    with pytest.raises(nnboost.NNBoostError, match="encoding cannot change"):
        nnboost.train(small(encoding="plain"), dataset(), 1, init_model=full)


def test_networks_that_never_leave_zero_are_a_warning():
    with pytest.warns(UserWarning, match="learned nothing"):
        nnboost.train(small(optimizer_rate=1e-12), dataset(60), 1)


@pytest.mark.parametrize(
    ("params", "n_rows", "width", "rate"),
    [
        ({}, 10_000, 32, 0.024),
        ({}, 50_000, 64, 0.02),
        ({"preset": "best"}, 10_000, 64, 0.02),
        ({"interaction_constraints": [[0], [1]]}, 10_000, 64, 0.02),
        ({}, 400_000, 128, 0.01),
        ({"hidden_size": 160}, 10_000, 160, 0.008),
        ({"hidden_size": 8}, 10_000, 8, 0.02),
        ({"boosting": "grownet"}, 400_000, 256, 0.005),
        ({"optimizer_rate": 0.03}, 400_000, 128, 0.03),
    ],
)
def test_wider_layers_get_a_lower_rate_unless_it_is_given(params, n_rows, width, rate):
    learner = resolve(parse(params), n_rows, 1).groups[0].learner
    assert (learner.hidden_widths[0], learner.rate) == (width, pytest.approx(rate))
