"""Tables and comparisons that the tests of data share."""

import copy
import json

import numpy as np
import pandas as pd

from nnboost._data.schema import Schema
from nnboost.dataset import Dataset, as_dataset


def mixed_frame(n_rows=300, seed=0):
    """Exact in float32, with gaps, and with categories that are not in sorted order."""
    random = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "net income": random.normal(size=n_rows).astype(np.float32).astype(float),
            "colour": pd.Categorical(
                random.choice(np.array(["red", "blue", "green", None]), n_rows),
                ["red", "green", "blue"],
            ),
            "gaps": np.where(random.random(n_rows) < 0.2, np.nan, random.integers(-9, 9, n_rows)),
            "count": random.integers(0, 20, n_rows),
        }
    )


def fitted(data, **arguments):
    """A schema that has been through a model file. Five ranks had these rows, so none is rare."""
    is_dataset = type(data).__name__.endswith(("Dataset", "DMatrix"))
    dataset = as_dataset(data) if is_dataset else Dataset(data, **arguments)
    schema = Schema.fit(dataset, lambda value: [copy.deepcopy(value) for _ in range(5)])
    return Schema.from_state(json.loads(json.dumps(schema.state(), allow_nan=False)))


def read(schema, data):
    return schema.to_matrix(schema.read(data))


def damaged(value, random, is_whole=True):
    """A copy of some JSON with one part replaced."""
    if isinstance(value, dict | list) and value and (is_whole or random.random() < 0.85):
        keys = list(value) if isinstance(value, dict) else range(len(value))
        key, changed = keys[random.integers(len(keys))], copy.copy(value)
        changed[key] = damaged(value[key], random, is_whole=False)
        return changed
    return [None, -1, 99, 1e300, "x", [], [[]], {}, True, np.inf][random.integers(10)]


def assert_same_rows(dataset, expected):
    """Both give the same layout, vocabularies and values."""
    ours, theirs = fitted(dataset), fitted(expected)
    assert (ours.categorical, ours.dates) == (theirs.categorical, theirs.dates)
    assert ours.vocabularies == theirs.vocabularies
    np.testing.assert_array_equal(read(ours, as_dataset(dataset)), read(theirs, expected))
