"""The default method must not get clearly worse. LightGBM, on the same rows, sets the scale."""

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_breast_cancer, load_diabetes, load_digits, make_friedman1
from sklearn.metrics import log_loss, mean_squared_error
from sklearn.model_selection import train_test_split

import nnboost
from nnboost._learners.backend import Backend

ROUNDS = 20


def shop(n_rows=1200):
    """What trees are good at: steps, a skewed column, categories, telling gaps and idle columns."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(n_rows, 6)), columns=[*"abcdef"])
    town, is_gap = rng.integers(30, size=n_rows), rng.random(n_rows) < 0.2
    y = 2 * (X["a"] > 0.5) + X["b"] + rng.normal(size=30)[town] + 2 * is_gap
    X = X.assign(b=np.exp(3 * X["b"]), c=X["c"].mask(is_gap), town=pd.Categorical(town))
    return X, y + rng.normal(scale=0.5, size=n_rows)


def digits():
    """Under 400 training rows, so the portfolio does not start. It does on `friedman`."""
    X, y = load_digits(return_X_y=True)
    return X[:660], y[:660]


#: Each table, its parameters, and the most that the loss may be as a multiple of LightGBM's.
#: That is about 10% above the measured ratios: 0.81, 0.59, 0.88, 1.11 and 0.32.
TABLES = {
    "diabetes": (lambda: load_diabetes(return_X_y=True), {}, 0.89),
    "friedman": (lambda: make_friedman1(1000, noise=1, random_state=0), {}, 0.65),
    "shop": (shop, {}, 0.97),
    "cancer": (lambda: load_breast_cancer(return_X_y=True), {"objective": "binary"}, 1.23),
    "digits": (digits, {"objective": "multiclass", "num_class": 10}, 0.35),
}


def held_out_loss(library, X, y, params, n_rounds):
    X, test_X, y, test_y = train_test_split(X, y, test_size=0.4, random_state=0)
    params = params | {"verbosity": -1, "num_threads": 1}
    booster = library.train(params, library.Dataset(X, y), n_rounds)
    loss = log_loss if "objective" in params else mean_squared_error
    return loss(test_y, booster.predict(test_X))


@pytest.mark.parametrize("name", TABLES)
def test_the_default_method_keeps_up_with_lightgbm(name, monkeypatch):
    lightgbm = pytest.importorskip("lightgbm")
    monkeypatch.setattr(Backend, "has_fast_bfloat16", False)  # as when the ratios were measured
    make, params, most = TABLES[name]
    X, y = make()
    theirs = held_out_loss(lightgbm, X, y, params, 100)
    assert held_out_loss(nnboost, X, y, params, ROUNDS) < most * theirs
