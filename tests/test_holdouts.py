"""Which rows are held out together."""

import numpy as np
import pandas as pd
import pytest
import torch

import nnboost
from nnboost._boosting.holdouts import N_FOLDS, Holdouts
from nnboost._boosting.rows import TrainingRows
from nnboost._data.schema import Schema
from nnboost._objectives import make_objective
from nnboost._objectives.base import Targets
from nnboost._params import parse
from nnboost._utils.peers import Peers

ROWS = np.random.default_rng(0).normal(size=(400, 5))


def draw(table=ROWS, label=None, kind="auto", query=None, group=None):
    label = np.arange(len(table)) % 7 if label is None else label
    dataset = nnboost.Dataset(table, label).construct()
    targets = Targets(torch.tensor(label).double()[:, None], torch.ones(len(label)).double(), query)
    rows = TrainingRows(Schema.fit(dataset).read(dataset), targets, holdout_group=group)
    params = parse({"holdout": kind})
    return Holdouts.draw(rows, 4, 16, params, make_objective(params, targets), Peers())


def keeps_together(holdouts, ids):
    assert len(set(holdouts.folds)) == N_FOLDS
    return len(set(zip(ids.tolist(), holdouts.folds, strict=True))) == len(np.unique(ids))


def test_a_rare_class_is_shared_out():
    folds = draw(label=np.arange(400) < 2 * N_FOLDS).folds
    assert np.bincount(folds[: 2 * N_FOLDS]).tolist() == [2] * N_FOLDS


def test_a_large_table_holds_out_less(monkeypatch):
    assert draw().is_held.mean(1) == pytest.approx(1 / 8)
    monkeypatch.setattr("nnboost._boosting.holdouts._PLENTY", len(ROWS))
    assert draw().is_held.mean(1) == pytest.approx(1 / 32, abs=1 / len(ROWS))


def test_blocks_are_contiguous_and_the_latest_is_used():
    holdouts = draw(kind="blocks")
    assert all((np.diff(np.flatnonzero(is_held)) == 1).all() for is_held in holdouts.is_held)
    assert holdouts.is_held[0, 399]


@pytest.mark.parametrize("kind", ["auto", "blocks"])
def test_queries_stay_whole(kind):
    query = torch.arange(40).repeat_interleave(torch.arange(40) % 5 + 1)
    assert keeps_together(draw(ROWS[: len(query)], kind=kind, query=query), query)


@pytest.mark.parametrize("jitter", [0, 0.005])
def test_copies_stay_together_unless_the_holdout_is_random(jitter):
    rng = np.random.default_rng(1)
    ids = rng.permutation(np.r_[np.arange(400), np.arange(40).repeat(4)])
    table = ROWS[ids] + jitter * rng.normal(size=(len(ids), 5))
    assert keeps_together(draw(table, ids % 7), ids)
    assert not keeps_together(draw(table, ids % 7, kind="random"), ids)


def test_a_wild_label_does_not_hide_copies():
    ids = np.arange(400) % 100
    assert keeps_together(draw(ROWS[ids], np.r_[99_999, ids[1:] % 7]), ids)


def test_repeated_measurements_are_not_copies():
    ids = np.arange(400) % 50
    assert draw(ROWS[ids], ids % 5 + ROWS[:, 0]).groups is None


@pytest.mark.parametrize("ids", [np.arange(400) % 10, np.arange(400).clip(max=200)])
def test_a_common_row_is_in_every_fold(ids):
    assert len(set(draw(ROWS[ids], ids).folds[ids == ids[-1]])) == N_FOLDS


def test_rows_that_are_alike_by_chance_are_not_copies():
    assert draw(ROWS > 0, ROWS[:, 0] > 0).groups is None


@pytest.mark.parametrize("is_sorted", [False, True])
@pytest.mark.parametrize("kind", ["category", int, float, str])
@pytest.mark.parametrize("n_visits", [3, 20])
def test_an_entity_stays_together_only_if_its_rows_share_a_label(is_sorted, kind, n_visits):
    rng = np.random.default_rng(1)
    patients = np.arange(80).repeat(n_visits)
    patients = patients if is_sorted else rng.permutation(patients)
    noise = rng.normal(size=(2, len(patients)))
    table = pd.DataFrame({"x": noise[0], "patient": patients}).astype({"patient": kind})
    assert keeps_together(draw(table, patients % 7), patients)
    assert not keeps_together(draw(table, patients % 7 + noise[1]), patients)


def test_copies_with_row_numbers_stay_together():
    ids = np.random.default_rng(1).integers(100, size=400)
    assert keeps_together(draw(np.column_stack([np.arange(400), ROWS[ids]]), ids % 2), ids)


def test_given_groups_stay_together_if_there_are_enough():
    ids = np.arange(400) % 50 * 1000
    assert keeps_together(draw(group=ids), ids)
    with pytest.warns(UserWarning, match="holdout_group has no effect"):
        assert draw(group=np.arange(400) % 3).exist


def test_the_periods_of_a_date_are_held_out_whatever_the_order_of_the_rows():
    table = pd.DataFrame({"day": pd.date_range("2024-01-01", periods=400), "x": ROWS[:, 0]})
    holdouts, order = draw(table), np.random.default_rng(0).permutation(400)
    assert holdouts.is_held[0, -5:].all()
    assert np.count_nonzero(np.diff(holdouts.folds)) == 63
    np.testing.assert_array_equal(draw(table.iloc[order]).folds, holdouts.folds[order])


def test_the_periods_are_those_of_the_latest_date_that_most_rows_have():
    days = pd.Series(pd.date_range("2024-01-01", periods=400))
    others = pd.to_timedelta(np.random.default_rng(0).integers(9000, size=400), "D")
    table = pd.DataFrame({"born": days - others, "day": days, "left": (days + others)[::3]})
    np.testing.assert_array_equal(draw(table).folds, draw(table[["day"]]).folds)


def test_an_entity_stays_together_beside_a_date():
    patients = np.arange(400) % 80
    table = pd.DataFrame({"day": pd.date_range("2024-01-01", periods=400), "patient": patients})
    assert keeps_together(draw(table, patients % 7), patients)


@pytest.mark.parametrize(("n_days", "n_repeats"), [(32, 12), (133, 3)])
def test_a_day_stays_in_one_fold_if_the_dates_start_again(n_days, n_repeats):
    days = np.tile(np.arange(n_days), n_repeats)
    table = pd.DataFrame({"day": pd.Timestamp("2024-01-01") + pd.to_timedelta(days, "D")})
    assert keeps_together(draw(table), days)


@pytest.mark.parametrize("first", [{"seed": 1}, {"holdout": "blocks"}])
def test_more_rounds_on_the_same_rows_keep_the_models_holdouts(first):
    x = np.random.default_rng(0).normal(size=(200, 2))

    def train(params, start=None):
        params = params | {"objective": "binary", "preset": "fast", "verbosity": -1}
        rows = nnboost.Dataset(x, x[:, 0] > 0)
        booster = nnboost.train(params, rows, 1, init_model=start, keep_training_booster=True)
        saved = nnboost.Booster(model_str=booster.model_to_string())
        return saved, booster._active()._trainer._prepared.holdouts.folds

    saved, folds = train(first)
    assert (train({})[1] != folds).any()
    np.testing.assert_array_equal(train({}, saved)[1], folds)
    with pytest.warns(UserWarning, match="holdout has no effect"):
        train({"holdout": "random"}, saved)
