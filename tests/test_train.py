import copy
import io
import sys

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from small_tasks import METHODS, dataset, small, table

import nnboost
from nnboost import NNBoostError

FRAME, LABEL = table(120, seed=1)


def test_recorded_metrics_are_those_of_each_rounds_predictions():
    train_set, record = dataset(), {}
    booster = nnboost.train(
        small(metric=["mae", "l2"]),
        train_set,
        4,
        valid_sets=[train_set, nnboost.Dataset(FRAME, LABEL)],
        feval=lambda predictions, data: ("top", np.max(predictions - data.get_label()), False),
        callbacks=[nnboost.record_evaluation(record)],
    )
    errors = np.array([booster.predict(FRAME, num_iteration=k) - LABEL for k in range(1, 5)])
    assert list(record) == ["training", "valid_1"]
    assert_allclose(record["valid_1"]["l1"], np.abs(errors).mean(axis=1), rtol=1e-6)
    assert_allclose(record["valid_1"]["top"], errors.max(axis=1), atol=1e-5)
    assert record["valid_1"]["l2"][-1] < LABEL.var() / 2
    assert booster.best_iteration == 0
    assert booster.best_score["valid_1"]["l2"] == record["valid_1"]["l2"][-1]


def test_validation_sets_only_watch_and_the_caller_is_left_alone():
    params, rng_state = small(n_estimators=2), torch.get_rng_state()
    before = copy.deepcopy(params)
    watched = nnboost.train(params, dataset(), 50, valid_sets=dataset(seed=1))
    assert watched.current_iteration() == 2
    assert watched.model_to_string() == nnboost.train(params, dataset()).model_to_string()
    assert params == before
    assert torch.equal(torch.get_rng_state(), rng_state)


@pytest.mark.parametrize("boosting", METHODS)
def test_going_on_from_a_file_equals_one_run(boosting, tmp_path):
    params = small(boosting=boosting)
    nnboost.train(params, dataset(), 2).save_model(tmp_path / "model")
    seen = []
    continued = nnboost.train(
        params, dataset(), 1, init_model=tmp_path / "model", callbacks=[seen.append]
    )
    assert [(env.begin_iteration, env.iteration, env.end_iteration) for env in seen] == [(2, 2, 3)]
    assert_array_equal(continued.predict(FRAME), nnboost.train(params, dataset(), 3).predict(FRAME))


def test_another_method_goes_on_top_of_an_init_model():
    first = nnboost.train(small(), dataset(), 1)
    both = nnboost.train(small(boosting="grownet"), dataset(), 2, init_model=first)
    assert both.current_iteration() == 3
    assert_array_equal(both.predict(FRAME, num_iteration=1), first.predict(FRAME))
    assert np.mean((both.predict(FRAME) - LABEL) ** 2) < np.mean(
        (first.predict(FRAME) - LABEL) ** 2
    )


def test_init_score_counts_in_metrics_but_not_in_predictions():
    frame, label = table()
    booster = nnboost.train(
        small(),
        nnboost.Dataset(frame, label + 100, init_score=np.full(len(label), 100)),
        2,
        valid_sets=nnboost.Dataset(FRAME, LABEL + 50, init_score=np.full(len(LABEL), 50)),
    )
    error = np.mean((booster.predict(FRAME) - LABEL) ** 2)
    assert booster.best_score["valid_0"]["l2"] == pytest.approx(error, rel=1e-6)
    assert error < LABEL.var()


def test_a_custom_objective_gives_raw_scores_and_keeps_no_data():
    train_set, seen = dataset(), []

    def squared_error(scores, data):
        seen.append((scores.copy(), data))
        return scores - data.get_label(), np.ones_like(scores)

    booster = nnboost.train(small(objective=squared_error), train_set, 3)
    assert not seen[0][0].any()
    assert seen[0][1] is train_set
    assert booster.params["objective"] == "none"
    assert np.mean((booster.predict(FRAME) - LABEL) ** 2) < LABEL.var()
    assert_array_equal(booster.predict(FRAME), booster.predict(FRAME, raw_score=True))


def test_rounds_after_the_learning_has_ended_count_but_are_not_measured_again(monkeypatch):
    from nnboost._metrics import Metric

    calls, measure = [], Metric.__call__
    monkeypatch.setattr(Metric, "__call__", lambda *args: calls.append(1) or measure(*args))
    noise = nnboost.Dataset(table()[0], np.random.default_rng(0).normal(size=240))
    record = {}
    booster = nnboost.train(
        small(),
        noise,
        300,
        valid_sets=dataset(seed=1),
        callbacks=[nnboost.record_evaluation(record)],
    )
    assert booster.current_iteration() == len(record["valid_0"]["l2"]) == 300
    assert len(calls) < 100


def test_after_ctrl_c_the_finished_rounds_can_be_had_and_trained_on():
    def interrupt(env):
        if env.iteration == 1:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt) as caught:
        nnboost.train(small(), dataset(), 5, callbacks=[interrupt])
    booster = caught.value.booster
    assert booster.current_iteration() == 2
    booster.update()
    assert_array_equal(booster.predict(FRAME), nnboost.train(small(), dataset(), 3).predict(FRAME))


def test_one_warning_names_the_unused_parameters_of_run_and_dataset():
    with pytest.warns(UserWarning, match="max_bin, num_leaves") as caught:
        nnboost.train(small(num_leaves=7), dataset(params={"max_bin": 63}), 1)
    assert [warning.filename for warning in caught] == [__file__]


def test_without_a_process_group_distributed_warns_and_trains_locally():
    with pytest.warns(UserWarning, match="needs a process group"):
        booster = nnboost.train(small(tree_learner="data"), dataset(), 1)
    assert_array_equal(booster.predict(FRAME), nnboost.train(small(), dataset(), 1).predict(FRAME))


@pytest.mark.parametrize(
    ("is_terminal", "verbosity", "shows"), [(True, 1, True), (True, -1, False), (False, 1, False)]
)
def test_the_progress_bar_shows_only_in_a_terminal(monkeypatch, is_terminal, verbosity, shows):
    stream = io.StringIO()
    stream.isatty = lambda: is_terminal
    monkeypatch.setattr(sys, "stderr", stream)
    nnboost.train(small(verbosity=verbosity), dataset(), 1)
    assert ("0/1" in stream.getvalue()) == shows


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"train_set": FRAME}, TypeError, "only accepts Dataset"),
        ({"valid_sets": [(FRAME, LABEL)]}, TypeError, "Item 0 has type 'tuple'"),
        ({"num_boost_round": 0}, NNBoostError, "greater than 0. Got 0"),
        ({"num_boost_round": "many"}, TypeError, "num_boost_round"),
        ({"init_model": 3}, TypeError, "init_model"),
        ({"callbacks": [3]}, TypeError, "callable"),
        ({"params": {"early_stopping_round": "None"}}, TypeError, "should be an integer"),
        ({"params": {"mc": [0, 0, 0, 1]}}, NNBoostError, "'colour'"),
        ({"train_set": nnboost.Dataset(FRAME)}, NNBoostError, "no label"),
        ({"valid_sets": [dataset()], "feval": lambda p, d: 0.5}, TypeError, "feval must return"),
    ],
)
def test_a_bad_argument_is_named(arguments, error, message):
    with pytest.raises(error, match=message):
        nnboost.train(**{"params": small(), "train_set": dataset(), **arguments})
