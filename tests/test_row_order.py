"""Sorted tables, recurring rows and row numbers: none of them may hide an effect."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss
from sklearn.metrics import root_mean_squared_error as rmse

import nnboost

QUIET = {"num_threads": 1, "verbosity": -1}


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def normal(rng, n_rows, n_columns=3):
    return pd.DataFrame(rng.normal(size=(n_rows, n_columns))).add_prefix("x")


def error(X, y, sorted_by=None, n_rounds=100, **params):
    """On the second half of the rows, after training on the first."""
    half = len(X) // 2
    order = (
        np.argsort(X[sorted_by][:half].to_numpy(), kind="stable") if sorted_by else np.arange(half)
    )
    booster = nnboost.train(QUIET | params, nnboost.Dataset(X.iloc[order], y[order]), n_rounds)
    return rmse(y[half:], booster.predict(X[half:]))


def test_sorting_by_a_category_does_not_hide_its_effect(rng):
    product = rng.integers(0, 100, 4000)
    X, y = normal(rng, 4000).assign(sku=[f"s{n}" for n in product]), rng.normal(size=100)[product]
    assert error(X, y, "sku") < 0.1 * y.std()


def test_sorting_by_an_integer_id_does_not_make_the_model_a_constant(rng):
    X = normal(rng, 4000).assign(store=rng.integers(0, 150, 4000))
    y = rng.normal(size=150)[X["store"]] + 0.3 * rng.normal(size=4000)
    assert error(X, y, "store") < 0.4 * y.std()


def test_rows_that_all_recur_are_learned(rng):
    product = rng.integers(0, 100, 4000)
    X, y = normal(rng, 100, 6).iloc[product].reset_index(drop=True), rng.normal(size=100)[product]
    assert error(X, y, n_rounds=6) < 0.3 * y.std()


def test_a_row_number_does_not_change_how_copies_are_treated(rng):
    people = normal(rng, 2200, 8)
    labels = (rng.logistic(size=2200) < people["x0"]).to_numpy(int)
    rows, params = rng.integers(0, 200, 2000), QUIET | {"objective": "binary"}

    def loss(X, X_new):
        booster = nnboost.train(params, nnboost.Dataset(X, labels[rows]), 6)
        return log_loss(labels[200:], booster.predict(X_new))

    X, X_new = people.iloc[rows], people[200:]
    numbered = loss(X.assign(row=np.arange(2000)), X_new.assign(row=np.arange(2000, 4000)))
    assert numbered < 1.25 * loss(X, X_new)


def test_an_ordered_timestamp_does_not_hide_the_effect_of_another_date(rng):
    day = rng.integers(0, 20_000, 4000)
    X = normal(rng, 4000).assign(
        at=pd.date_range("2022-01-01", periods=4000, freq="6h"),
        born=pd.Timestamp("1945-01-01") + pd.to_timedelta(day, "D"),
    )
    y = 2 * (day // 2500 % 2) + 0.3 * rng.normal(size=4000)
    assert error(X, y, preset="fast") < 0.6 * y.std()


def test_sorting_by_a_date_does_not_hide_what_happened_on_known_days(rng):
    week = rng.integers(0, 150, 4000)
    X = normal(rng, 4000, 2).assign(day=pd.Timestamp("2020-01-03") + pd.to_timedelta(7 * week, "D"))
    y = 4 * np.isin(week, [11, 34, 58, 77, 101, 129]) + 0.3 * rng.normal(size=4000)
    assert error(X, y, "day", n_rounds=5, preset="fast") < 1.4 * 0.3


def test_sorting_by_any_column_matters_no_more_than_a_seed(rng):
    shop, day = rng.integers(70, size=2000), rng.integers(300, size=2000)
    X = normal(rng, 2000, 2).assign(
        shop=shop, day=pd.Timestamp("2024-01-01") + pd.to_timedelta(day, "D")
    )
    y = (
        X["x0"].to_numpy()
        + rng.normal(size=70)[shop]
        + np.sin(day / 20)
        + 0.5 * rng.normal(size=2000)
    )

    def loss(sorted_by=None, **params):
        return error(X, y, sorted_by, preset="fast", **params)

    by_seed = [loss(seed=each) for each in range(3)]
    for column in ("shop", "day"):
        assert loss(column) < max(by_seed) + np.ptp(by_seed) + 0.01
