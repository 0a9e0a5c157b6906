"""Seeded tables, labels and parameters that are legal, or nearly, and as unpleasant as can be."""

import warnings

import numpy as np
import pandas as pd
from numpy.testing import assert_array_equal
from scipy import sparse
from small_tasks import small

import nnboost

LARGEST = np.finfo(np.float64).max
NUMBERS = [
    lambda rng, n: rng.normal(size=n),
    lambda rng, n: rng.normal(size=n) * 10.0 ** rng.integers(-320, 300),
    lambda rng, n: rng.normal(size=n) * 10.0 ** rng.integers(-300, 300, n),
    lambda rng, n: 1e15 + rng.integers(3, size=n),
    lambda rng, n: 1 + rng.integers(3, size=n) * 2.0**-52,
    lambda rng, n: rng.choice([-LARGEST, LARGEST, 0, 5e-324][: rng.integers(2, 5)], n),
    lambda rng, n: rng.choice([-np.inf, np.inf, np.nan, 1, 2][: rng.integers(1, 6)], n),
    lambda rng, n: np.where(rng.random(n) < rng.choice([0.1, 0.95, 1]), np.nan, rng.random(n)),
    lambda rng, n: np.where(np.arange(n) == 0, pick(rng, 1, 1e30, -LARGEST), 0.0),
    lambda rng, n: np.full(n, 7.0),
    lambda rng, n: rng.normal(size=n).astype(np.float16),
    lambda rng, n: rng.integers(-128, 128, n, np.int8),
    lambda rng, n: rng.integers(2**64, size=n, dtype=np.uint64),
    lambda rng, n: rng.random(n) < 0.5,
]
OTHERS = [
    lambda rng, n: pd.array(rng.choice([1, -5, None], n), "Int64"),
    lambda rng, n: pd.array(rng.choice([True, False, None], n), "boolean"),
    lambda rng, n: rng.choice(["a", "", "NaN", "é", "1", None], n),
    lambda rng, n: [f"id {i}" for i in range(n)],
    lambda rng, n: [None] * n,
    lambda rng, n: pd.Categorical([None] * n, pick(rng, [], ["unused"])),
    lambda rng, n: pd.Categorical(rng.integers(9, size=n), range(12), pick(rng, True, False)),
    lambda rng, n: pd.to_datetime(rng.choice([0, 9e9, -9e9, 1.7e9, np.nan], n), unit="s"),
    lambda rng, n: pd.to_timedelta(rng.integers(1000, size=n), unit="h"),
]
WEIGHTS = [
    lambda rng, n: rng.random(n) < 0.5,
    lambda rng, n: np.arange(n) == 0,
    lambda rng, n: np.full(n, pick(rng, 0, 1e-300, 1e-30, 1e30, 1e300)),
    lambda rng, n: 10.0 ** rng.integers(-30, 30, n),
]
SETTINGS = {
    "holdout": ["none", "blocks"],
    "learning_rate": [1e-12, 1, 50],
    "encoding": ["plain"],
    "feature_fraction": [0.01, 0.5],
    "bagging_fraction": [0.01, 0.5],
    "lambda_l1": [1, 1e30],
    "lambda_l2": [1, 1e30],
    "batch_size": [7, 10**12],
    "hidden_size": [1],
    "num_layers": [1, 3],
    "num_members": [1, 9],
    "optimizer_rate": [1e-30, 30, 1e30],
    "input_dropout": [0, 0.999],
    "boost_from_average": [False],
}


def pick(rng, *choices):
    return choices[rng.integers(len(choices))]


def features(rng, n_rows):
    form, n_columns = pick(rng, "frame", "frame", "array", "sparse"), rng.integers(1, 6)
    makers = NUMBERS + OTHERS * (form == "frame")
    columns = [pick(rng, *makers)(rng, n_rows) for _ in range(n_columns)]
    if form == "frame":
        return pd.DataFrame({f"x{i}": column for i, column in enumerate(columns)})
    matrix = np.column_stack(columns)
    if form == "array":
        return matrix
    wide = sparse.random_array((n_rows, pick(rng, 1, 1100)), density=0.005, rng=rng)
    return sparse.hstack([sparse.csr_array(matrix.astype(float)), wide], "csr")


def task(rng, n_rows):
    """An objective's parameters, and the fields of a Dataset."""
    kind = pick(rng, "real", "real", "positive", "binary", "classes", "ranking")
    params, fields = {}, {}
    if kind in ("real", "positive"):
        label = rng.normal(size=(n_rows, pick(rng, 1, 1, 1, 2)))
        label *= 10.0 ** pick(rng, 0, 0, -300, -40, 40, 99, rng.integers(-30, 30, label.shape))
        label += pick(rng, 0, 0, 1e12)
        names = ["regression", "l1", "huber", "fair", "quantile", "mape", "normal"]
        if kind == "positive":
            label, names = abs(label), ["poisson", "gamma", "tweedie"]
    elif kind == "binary":
        label = rng.integers(2, size=n_rows)
        names = ["binary", "cross_entropy", "cross_entropy_lambda", "smooth_hinge"]
    elif kind == "classes":
        label, names = rng.integers(3, size=n_rows), ["multiclass", "multiclassova"]
        params["num_class"] = pick(rng, 3, 7)
    else:
        label, names = rng.integers(4, size=n_rows), ["lambdarank", "rank_xendcg"]
        query = np.sort(rng.integers(pick(rng, 1, 20, n_rows), size=n_rows))
        fields["group"] = np.unique(query, return_counts=True)[1]
    label[pick(rng, n_rows, n_rows, n_rows, 0, 1) :] = pick(rng, 0, 1, label[0])
    if rng.random() < 0.4:
        fields["weight"] = pick(rng, *WEIGHTS)(rng, n_rows).astype(float)
    if rng.random() < 0.15:
        fields["init_score"] = rng.normal(size=n_rows) * pick(rng, 1, 1e3)
    return params | {"objective": pick(rng, *names)}, fields | {"label": label}


def case(seed, boosting):
    rng = np.random.default_rng(seed)
    n_rows = pick(rng, 1, 2, 3, 4, 5, 40, 200, 200, 200)
    table, (params, fields) = features(rng, n_rows), task(rng, n_rows)
    params |= {name: pick(rng, *values) for name, values in SETTINGS.items() if rng.random() < 0.08}
    quick = small(boosting=boosting, epochs_per_round=3, bagging_freq=1)
    return quick | params, table, fields


def trains_soundly(params, table, fields):
    """Return False for a clear refusal. Anything but that or a sound model fails."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)
        warnings.simplefilter("error", RuntimeWarning)  # numpy's complaints are not for users
        try:
            train_set = nnboost.Dataset(table, **fields)
            booster = nnboost.train(params, train_set, 3, valid_sets=[train_set])
        except nnboost.NNBoostError:
            return False
        scores = booster.predict(table, raw_score=True)
        assert np.isfinite(scores).all()
        assert np.isfinite(booster.predict(table)).all()
        loaded = nnboost.Booster(model_str=booster.model_to_string())
        assert_array_equal(loaded.predict(table, raw_score=True), scores)
        if isinstance(table, np.ndarray):
            strangers = np.outer([-LARGEST, 0, 1e-300, LARGEST], np.ones(table.shape[1]))
            assert np.isfinite(loaded.predict(strangers)).all()
    return True
