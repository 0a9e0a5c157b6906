"""Small tables and parameters for the tests of training, saving and blending."""

import numpy as np
import pandas as pd

import nnboost

SMALL = {"hidden_size": 16, "num_members": 2, "verbosity": -1, "num_threads": 1}
METHODS = ["gbnn", "grownet", "resfgb"]


def small(**params):
    """Quick parameters, without those that the method would warn about."""
    from nnboost._params import details

    method = params.get("boosting", "gbnn")
    used = {k: v for k, v in SMALL.items() if method in (details(k)["methods"] or [method])}
    return used | params


def table(n_rows=240, seed=0):
    """A frame with a categorical column and gaps, and a label that depends on all but `noise`."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.normal(size=(n_rows, 3)), columns=["size", "unit price", "noise"])
    frame["colour"] = pd.Categorical(
        rng.choice(["red", "green", "blue"], n_rows), ["red", "green", "blue"]
    )
    label = 2 * frame["size"] + np.abs(frame["unit price"]) + 2 * (frame["colour"] == "red")
    frame.loc[::17, "noise"] = np.nan
    return frame, label.to_numpy() + rng.normal(scale=0.3, size=n_rows)


def flats(n_rows=300, seed=0):
    """A number, a category, a date, a text and a vector, and a label that depends on each."""
    rng = np.random.default_rng(seed)
    words = ["quiet", "bright", "kitchen", "garden", "station", "narrow", "balcony", "cellar"]
    photos = rng.normal(size=(n_rows, 3))
    frame = pd.DataFrame(
        {
            "area": np.where(rng.random(n_rows) < 0.1, np.nan, rng.normal(size=n_rows)),
            "town": rng.choice(["Bern", "$5 or $x_^", None], n_rows),
            "sold": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 900, n_rows), "D"),
            "note": [" ".join(rng.choice(words, 5)) for _ in range(n_rows)],
            "photo": list(photos),
        }
    )
    label = frame.area.fillna(0) * (1 + 2 * (frame.town == "Bern")) + frame.sold.dt.year - 2020
    return frame, label + 2 * frame.note.str.contains("garden") + photos[:, 0]


def dataset(n_rows=240, seed=0, **fields):
    return nnboost.Dataset(*table(n_rows, seed), **fields)


def scripted_metric(values, name="scripted", maximize=False):
    """A feval that reports `values` one after another."""
    remaining = iter(values)
    return lambda predictions, data: (name, next(remaining), maximize)
