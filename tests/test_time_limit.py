"""`time_limit`, by a clock that only the optimiser's steps and these tests move."""

import re
import threading

import lightgbm
import numpy as np
import pytest
from small_tasks import METHODS, dataset, scripted_metric, small, table
from test_lookup_tables import N_ROWS, NEW, NEW_Y, QUICK, X, Y, fit, tables_of
from test_process_group import on_ranks

import nnboost
from nnboost._learners.lookup.booster import TableBooster
from nnboost._learners.mlp.descent import Descent
from nnboost._utils.deadline import Deadline

TEST_X, TEST_Y = table(500, seed=1)


class Clock(threading.local):
    """Each rank's thread has its own."""

    seconds, per_step = 0.0, 1.0


@pytest.fixture
def clock(monkeypatch):
    clock, update = Clock(), Descent.update

    def timed(*args):
        clock.seconds += clock.per_step
        return update(*args)

    monkeypatch.setattr(Descent, "update", timed)
    monkeypatch.setattr("nnboost._utils.deadline.monotonic", lambda: clock.seconds)
    return clock


def limited(time_limit, boosting="gbnn", **params):
    """By this clock lookup tables take no time, so none is to be kept for them."""
    params |= {"max_tables": 0} if boosting == "gbnn" else {"boosting": boosting}
    return small(time_limit=time_limit, epochs_per_round=20, batch_size=100, **params)


def train(time_limit, n_rounds=100, params=None, **arguments):
    return nnboost.train(limited(time_limit, **params or {}), dataset(500), n_rounds, **arguments)


def error(booster):
    return np.mean((booster.predict(TEST_X) - TEST_Y) ** 2) / TEST_Y.var()


@pytest.mark.parametrize(("seconds", "n_steps"), [(1000, 100), (40, 40), (-5, 12)])
def test_a_shortened_loop_still_covers_its_whole_schedule(clock, seconds, n_steps):
    middles = []
    for middle in Deadline(seconds).progress(100):
        middles.append(middle)
        clock.seconds += 1
    edge = 0
    for middle in middles:
        assert middle > edge
        edge = 2 * middle - edge
    assert (len(middles), edge) == (n_steps, pytest.approx(1))


@pytest.mark.parametrize("boosting", METHODS)
def test_a_run_ends_within_a_tenth_of_its_limit(clock, boosting):
    booster = train(150, params={"boosting": boosting})
    assert 135 <= clock.seconds <= 165
    assert error(booster) < 0.15


@pytest.mark.parametrize("boosting", METHODS)
def test_a_limit_that_is_too_short_gives_one_usable_round(clock, boosting):
    booster = train(1e-6, params={"boosting": boosting})
    assert (booster.current_iteration(), clock.seconds) == (1, 12)
    assert error(booster) < 0.8


def test_an_ample_limit_changes_nothing_and_is_not_saved(clock):
    assert train(1e4, 2).model_to_string() == train(None, 2).model_to_string()


def test_the_folds_share_one_limit_evenly(clock):
    found = nnboost.cv(limited(300), dataset(600), nfold=3, stratified=False, return_cvbooster=True)
    assert 270 <= clock.seconds <= 330
    assert max(map(error, found["cvbooster"].boosters)) < 0.15


def test_an_estimator_keeps_to_it_with_the_time_of_its_callbacks(clock):
    def slow(env):
        clock.seconds += 25

    model = nnboost.NNBoostRegressor(**limited(200))
    model.fit(*table(500), callbacks=[slow])
    assert 180 <= clock.seconds <= 220
    assert error(model) < 0.15


def test_ranks_of_unlike_speeds_and_limits_end_with_one_model(clock):
    def work(group, argument):
        clock.seconds, clock.per_step, limit = argument
        booster = nnboost.train(limited(limit, distributed=True), dataset(250, group.rank))
        return booster.model_to_string(), clock.seconds - argument[0]

    (first, _), (second, seconds) = on_ranks(work, [(0, 0.5, 100), (1e6, 1, None)])
    assert first == second
    assert 90 <= seconds <= 110


def test_early_stopping_and_a_checkpoint_know_the_last_round(clock, tmp_path):
    callbacks = [nnboost.checkpoint(tmp_path / "run.nnb", 50)]
    watching = {"valid_sets": [dataset(50, 2)], "feval": scripted_metric([2, 1, *[3] * 20])}
    params = {"metric": "None", "early_stopping_round": 50}
    assert train(100, params=params, callbacks=callbacks, **watching).best_iteration == 2
    first = nnboost.Booster(model_file=tmp_path / "run.nnb")
    resumed = train(100, 8, params, callbacks=callbacks, keep_training_booster=True, **watching)
    assert 2 < first.current_iteration() < resumed.current_iteration()
    with pytest.warns(UserWarning, match="time_limit has no effect on update"):
        resumed.update()


def test_progress_shows_the_held_out_loss_and_the_time_left(clock, capsys):
    times = []
    booster = train(120, params={"verbosity": 1}, callbacks=[lambda _: times.append(clock.seconds)])
    losses, ends = zip(
        *re.findall(r"holdout's l2: (\S+)\t(.*)", capsys.readouterr().out), strict=True
    )
    assert ends == (*(f"{120 - each:.0f} s left" for each in times[:-1]), "time_limit reached")
    assert float(losses[-1]) == pytest.approx(error(booster) * TEST_Y.var(), rel=0.6)


@pytest.mark.parametrize("limit", [0, -1, float("nan"), "soon"])
def test_a_bad_limit_is_refused(limit):
    with pytest.raises(nnboost.NNBoostError, match="time_limit"):
        train(limit)


@pytest.mark.parametrize("params", [{"time_limit": 20, "batch_size": 64}, {"n_rounds": 2}])
def test_a_run_that_ends_early_gets_lookup_tables(clock, params):
    booster = fit(**params, max_tables=16)
    assert booster.current_iteration() < 5
    assert tables_of(booster) is not None


def test_the_search_for_lookup_tables_ends_in_time(clock, monkeypatch):
    def timed(*args, best=TableBooster._best):
        clock.seconds += 1
        return best(*args)

    monkeypatch.setattr(TableBooster, "_best", timed)
    assert tables_of(fit(time_limit=100, batch_size=64)) is not None
    assert 90 <= clock.seconds <= 110


def test_the_test_of_new_rows_after_an_init_model_ends_in_time(clock):
    frame, label = table(500, seed=3)
    first, clock.seconds = train(1e-6), 0
    later = nnboost.train(limited(100), nnboost.Dataset(frame, label), init_model=first)
    assert clock.seconds <= 110
    assert error(later) < error(first) / 2


@pytest.mark.parametrize("library", [nnboost, lightgbm])
def test_early_stopping_sees_lookup_tables_before_it_gives_up(library):
    train_set = nnboost.Dataset(X[:N_ROWS], Y[:N_ROWS])
    # No round of the networks alone gains this much.
    stop = library.early_stopping(2, verbose=False, min_delta=0.3)
    booster = nnboost.train(QUICK, train_set, 6, [nnboost.Dataset(NEW, NEW_Y)], callbacks=[stop])
    assert tables_of(booster) is not None
    l2 = np.mean((booster.predict(NEW) - NEW_Y) ** 2)
    assert booster.best_score["valid_0"]["l2"] == pytest.approx(l2, rel=1e-5)
