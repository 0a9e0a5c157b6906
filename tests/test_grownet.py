"""GrowNet: stacked features, the corrective step and the boost rates."""

import numpy as np
import pytest
import torch
from small_tasks import dataset, small, table

import nnboost
from nnboost._boosting.corrective import whole_query_batches
from nnboost._encoding.cells import TableCells
from nnboost._encoding.encoder import read_features
from nnboost._model.network import Perceptrons

PAPER = {
    "boosting": "grownet",
    "encoding": "plain",
    "warm_start": False,
    "holdout": "none",
    "num_members": 1,
    "relearn_fraction": 0,
    "corrective_window": 0,
    "epochs_per_round": 1,
    "batch_size": 32,
}


def train(n_rounds, data=None, **params):
    return nnboost.train(small(**PAPER | params), data or dataset(), n_rounds)


def chain(booster):
    return booster._predictor.model.terms[0].model.members[0].steps


def training_loss(booster):
    frame, label = table()
    return np.mean((booster.predict(frame) - label) ** 2)


@pytest.mark.parametrize(("window", "n_unchanged"), [(0, 0), (2, 2), (1, 3)])
def test_a_corrective_step_changes_the_networks_in_its_window(window, n_unchanged):
    before, after = (chain(train(n_rounds, corrective_window=window)) for n_rounds in (3, 4))
    is_same = [
        np.array_equal(old.model.weights[0], new.model.weights[0])
        for old, new in zip(before, after[:3], strict=True)
    ]
    assert is_same == [True] * n_unchanged + [False] * (3 - n_unchanged)


def test_a_corrective_step_lowers_the_training_loss():
    corrected, uncorrected = (train(3, corrective_interval=interval) for interval in (3, 0))
    frame, _ = table()
    np.testing.assert_array_equal(
        corrected.predict(frame, num_iteration=2), uncorrected.predict(frame, num_iteration=2)
    )
    assert training_loss(corrected) < 0.98 * training_loss(uncorrected)


def test_only_learned_boost_rates_move():
    first = chain(train(1, corrective_interval=0))[0].gain
    assert np.array_equal(chain(train(2, boost_rate="fixed"))[0].gain, first)
    assert not np.array_equal(chain(train(2, boost_rate="learned"))[0].gain, first)


def test_the_score_is_the_papers_sum_over_stacked_networks():
    booster, (frame, label) = train(3), table()
    encoder = booster._predictor.model.terms[0].model.encoder
    cells = TableCells(booster._predictor.schema.read(frame), slice(None))
    inputs = encoder.expansions[0].transform(read_features(encoder.blocks, cells))
    score, hidden = label.mean(), np.zeros((len(frame), 16))
    for learner in chain(booster):
        network = learner.model.map(lambda tensor: tensor[0].astype(float))
        hidden = np.hstack([inputs, hidden / np.sqrt(1 + hidden**2 / 9)]) * network.scale.T
        for weight, bias in zip(network.weights[:-1], network.biases, strict=False):
            hidden = hidden @ weight + bias
            hidden /= 1 + np.exp(-hidden)
        score = score + learner.gain * (hidden @ network.weights[-1] + network.biases[-1])
    np.testing.assert_allclose(booster.predict(frame), score[:, 0], atol=1e-5)


@pytest.mark.parametrize("switch", ["second_order", "stacked_features"])
def test_each_switch_changes_a_multiclass_model_that_still_learns(switch):
    frame, label = table()
    classes = np.digitize(label, [0, 2.5])
    task = {"objective": "multiclass", "num_class": 3}
    on, off = (
        train(6, nnboost.Dataset(frame, classes), **task, **{switch: value}).predict(frame)
        for value in (True, False)
    )
    assert np.abs(on - off).max() > 0.01
    assert min((on.argmax(1) == classes).mean(), (off.argmax(1) == classes).mean()) > 0.7


def test_a_round_costs_the_same_however_many_came_before(monkeypatch):
    calls, infer, counts = [], Perceptrons.forward, []
    monkeypatch.setattr(
        Perceptrons, "forward", lambda *arguments: calls.append(1) or infer(*arguments)
    )
    nnboost.train(
        small(**PAPER | {"corrective_window": 2, "corrective_interval": 2, "batch_size": 240}),
        dataset(),
        24,
        valid_sets=[dataset(seed=1)],
        callbacks=[lambda _: counts.append(len(calls))],
    )
    assert counts[23] - counts[19] == counts[7] - counts[3] > 0


@pytest.mark.parametrize("n_batches", [1, 4, 50])
def test_batches_hold_every_row_once_and_whole_queries(n_batches):
    rng = np.random.default_rng(0)
    query = np.repeat(np.arange(30), rng.integers(1, 9, 30))
    rows = np.flatnonzero(query % 5 > 0)
    batches = list(whole_query_batches(rows, torch.from_numpy(query), n_batches, rng))
    assert len(batches) == n_batches
    assert sorted(np.concatenate(batches)) == rows.tolist()
    runs = sum(len(torch.from_numpy(query[batch]).unique_consecutive()) for batch in batches)
    assert runs == 24


def test_stacking_that_starts_late_predicts_what_training_saw():
    frame, label = table()
    frame = frame.drop(columns="colour")
    data, seen = nnboost.Dataset(frame, label), []
    switch = nnboost.reset_parameter(stacked_features=[False, True])

    def record(predicted, _):
        seen.append(predicted)
        return "nothing", 0, False

    booster = nnboost.train(
        small(**PAPER | {"stacked_features": False}),
        data,
        2,
        valid_sets=[data],
        feval=record,
        callbacks=[switch],
    )
    np.testing.assert_allclose(booster.predict(frame), seen[-1], atol=1e-6)
    matrix = torch.tensor(frame.to_numpy())
    np.testing.assert_allclose(booster.to_torch()(matrix).detach().ravel(), seen[-1], atol=1e-5)


def test_a_warm_started_step_adds_at_most_five_times_its_moves_on_the_training_rows():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(300, 12))
    booster = train(4, nnboost.Dataset(x, x.sum(1)), warm_start=True, corrective_interval=0)
    rounds = [booster.predict(x, num_iteration=n_rounds) for n_rounds in range(1, 5)]
    largest_moves = abs(np.diff([np.full(300, x.sum(1).mean()), *rounds], axis=0)).max(1)
    # No table's encoding gives such inputs in four rounds, but a long chain's hidden layers can.
    member = booster._predictor.model.terms[0].model.members[0]
    wild = 1e3 * rng.normal(size=(200, 16)).astype(np.float32)
    scores = [np.zeros((200, 1)), *(member.cut(n).function(1)(wild) for n in range(1, 5))]
    wild_moves = abs(np.diff(scores, axis=0)).max((1, 2))
    np.testing.assert_allclose(wild_moves, 5 * largest_moves, rtol=1e-3)
