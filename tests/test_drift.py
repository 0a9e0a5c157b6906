"""`Booster.drift`, and the warning that `predict` gives for a batch unlike the training rows."""

import copy
import pickle
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import nnboost
from nnboost import NNBoostError

pytestmark = pytest.mark.filterwarnings("error")


def trips(n_rows=3000, seed=0):
    rng, first = np.random.default_rng(seed), 10_000 * seed
    return pd.DataFrame(
        {
            "miles": rng.gamma(3, size=n_rows),
            "airline": rng.choice(["AA", "UA", "DL", None], n_rows, p=[0.5, 0.3, 0.15, 0.05]),
            "is_paid": (rng.random(n_rows) < 0.96) * 0.1,
            "cabin": pd.Categorical(rng.choice(["low", "high"], n_rows), ["low", "high"], True),
            "gate": rng.integers(-1, 4, n_rows),
            "ticket": [f"T{first + i}" for i in range(n_rows)],
            "serial": first + np.arange(n_rows),
            "day": pd.Timestamp("2020-01-01") + pd.to_timedelta(first + np.arange(n_rows), "h"),
        }
    )


def untrained(data, **options):
    label = np.arange(data.shape[0]) % 2
    return nnboost.Booster({"verbosity": -1}, nnboost.Dataset(data, label, **options))


@pytest.fixture(scope="module")
def saved():
    with pytest.warns(UserWarning, match="count as missing"):
        return untrained(trips(), categorical_feature=["gate"]).model_to_string()


@pytest.fixture
def booster(saved):
    return nnboost.Booster(model_str=saved)


def psi(expected, actual):
    expected, actual = np.maximum(expected, 1e-4), np.maximum(actual, 1e-4)
    return np.sum((actual - expected) * np.log(actual / expected))


def test_rows_like_those_of_training_have_not_drifted(booster):
    same, later = booster.drift(trips()), booster.drift(trips(seed=1))
    assert same.index.tolist() == list(trips())
    assert same.columns.tolist() == ["psi", "missing", "unseen", "out_of_range"]
    assert same["psi"].max() < 0.002
    assert not same[["unseen", "out_of_range"]].drop("ticket").any(axis=None)
    assert later["psi"].drop(["serial", "day"]).max() < 0.02
    assert later.loc["ticket", "unseen"] == later.loc["day", "out_of_range"] == 1
    assert later.loc["gate", "missing"] == pytest.approx((trips(seed=1).gate < 0).mean())


def test_the_index_is_the_usual_formula(booster):
    old, new = trips(), trips(seed=1)
    new["miles"] += 1
    new.loc[:599, "airline"], new.loc[600:899, "airline"] = "XX", None
    new.loc[:999, "is_paid"] = 0
    found = booster.drift(new)["psi"]

    edges = np.r_[-np.inf, old.miles.quantile(np.arange(1, 10) / 10), np.inf]
    expected = psi(np.full(10, 0.1), np.histogram(new.miles, edges)[0] / len(new))
    assert found["miles"] == pytest.approx(expected, rel=0.05)
    for name in ("airline", "is_paid"):
        shares = [each[name].fillna("-").value_counts(normalize=True) for each in (old, new)]
        expected = psi(*pd.concat(shares, axis=1).fillna(0).to_numpy().T)
        assert found[name] == pytest.approx(expected, rel=0.05)


def test_missing_unseen_and_out_of_range_cells_are_told_apart(booster):
    rows = trips().head(4)
    rows = rows.assign(miles=[np.nan, 1e3, -np.inf, 3], airline=["AA", "XX", "YY", None])
    found = booster.drift(rows.assign(cabin=["low", "first", None, None], gate=[-1, 9, 9, 9]))
    assert found.drop(columns="psi").T[["miles", "airline", "cabin", "gate"]].to_dict("list") == {
        "miles": [0.25, 0, 0.5],
        "airline": [0.25, 0.5, 0],
        "cabin": [0.5, 0.25, 0],
        "gate": [0.25, 0.75, 0],
    }
    with pytest.raises(NNBoostError, match="no rows"):
        booster.drift(rows[:0])


def test_float32_is_no_drift(booster):
    found = booster.drift(trips().astype({"miles": "float32", "is_paid": "float32"}))
    assert found["psi"].max() < 0.002
    assert not found["out_of_range"].any()


def test_predict_warns_once_about_each_column(booster):
    metres = trips(200, seed=1).assign(miles=lambda frame: frame.miles * 1609)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        booster.predict(metres)
        booster.predict(metres)
        booster.predict(metres.assign(airline="XX", cabin="first"))
    first, second = (str(each.message) for each in caught)
    assert "'miles' is outside its training range" in first
    assert "'airline' has categories unseen in training; 'cabin'" in second
    assert "miles" not in second
    assert caught[0].filename == __file__
    for twin in (copy.copy(booster), pickle.loads(pickle.dumps(booster))):
        with pytest.warns(UserWarning, match="miles"):
            twin.predict(metres)


def test_predict_is_silent_on_few_rows_few_odd_cells_and_columns_that_always_move_on(booster):
    later = trips(seed=1)
    later.loc[:999, "airline"] = "XX"
    assert len(booster.predict(later)) == 3000
    assert len(booster.predict(later[:99])) == 99
    assert len(booster.predict(later[:9].assign(miles=np.nan))) == 9


@pytest.mark.parametrize("n_rows", [10, 3000])
@pytest.mark.parametrize("name", ["miles", "airline", "cabin", "ticket", "day"])
def test_predict_names_a_column_that_arrives_empty(booster, name, n_rows):
    with pytest.warns(UserWarning, match=f"'{name}' is missing"):
        booster.predict(trips(n_rows).assign(**{name: None}))


@pytest.mark.parametrize("n_columns", [30, 5000])
def test_sparse_columns(n_columns):
    X = sparse.random(300, n_columns, density=3 / n_columns, rng=0, format="lil")
    X[::2, 0] = 1
    booster = untrained(X := X.tocsr())
    assert booster.drift(X)["psi"].max() < 0.05
    assert booster.drift(-X).loc["Column_0", "out_of_range"] == pytest.approx(0.5, abs=0.06)


def test_a_released_model_measures_drift_from_its_quantiles():
    folder = Path(__file__).parent / "saved_models" / "format_1"
    booster = nnboost.Booster(model_file=folder / "gbnn.nnb")
    rows = pd.read_csv(folder / "rows.csv", parse_dates=["sold"])
    name = rows[booster.feature_name()].select_dtypes(float).columns[0]
    before, after = booster.drift(rows), booster.drift(rows.assign(**{name: 1e9}))
    assert before.loc[name, "out_of_range"] < 0.2
    assert after.loc[name, "out_of_range"] == 1
    assert after.loc[name, "psi"] > 3 + before.loc[name, "psi"]
