"""Seeded runs keep their predictions, so that a change of behaviour is never an accident.

After a change that is meant, and measured, run this file as a script to pin the new ones.
"""

import json
from pathlib import Path

import numpy as np
import pytest
from scipy.special import softmax
from sklearn.datasets import make_friedman1
from small_tasks import small, table

import nnboost
from nnboost._learners.backend import Backend

PINNED = Path(__file__).with_name("pinned_predictions.json")
N_ROWS = 12
#: Of the predictions' range. Other processors round differently, and training adds that up.
TOLERANCE = 2e-3
DEFAULT = {"verbosity": -1, "num_threads": 1}


def custom_softmax(scores, data):
    p = softmax(scores, axis=1)
    return p - np.eye(3)[data.get_label().astype(int)], 1.5 * p * (1 - p)


def clean():
    """So little noise that the portfolio's first group is fitted."""
    return make_friedman1(900, n_features=5, noise=0.02, random_state=0)


def classes():
    frame, label = table()
    return frame, np.digitize(label, [0, 2.5])


#: The parameters, the table and the rounds of each run.
RUNS = {
    "default": (DEFAULT, clean, 8),
    "fast": (DEFAULT | {"preset": "fast"}, table, 9),
    "multiclass": (small(objective="multiclass", num_class=3), classes, 4),
    "custom": (small(objective=custom_softmax, num_class=3), classes, 3),
    "quantile": (small(objective="quantile", alpha=0.8), table, 3),
    "constrained": (small(monotone_constraints=[1, 0, 0, 0], feature_fraction=0.7), table, 3),
    "grownet": (small(boosting="grownet"), table, 4),
    "resfgb": (small(boosting="resfgb"), table, 4),
}


def run(name):
    params, make_table, n_rounds = RUNS[name]
    X, y = make_table()
    booster = nnboost.train(params, nnboost.Dataset(X, y), n_rounds)
    return booster, booster.predict(X[:N_ROWS], raw_score=True)


@pytest.mark.parametrize("name", RUNS)
def test_a_seeded_run_predicts_as_it_did(name, monkeypatch):
    monkeypatch.setattr(Backend, "has_fast_bfloat16", False)
    booster, found = run(name)
    expected = json.loads(PINNED.read_text())[name]
    np.testing.assert_allclose(found, expected, rtol=0, atol=TOLERANCE * np.ptp(expected))
    if name == "default":
        assert all(member.steps for member in booster._predictor.model.terms[0].model.members)


if __name__ == "__main__":
    Backend.has_fast_bfloat16 = False
    lines = (f'"{name}": {run(name)[1].round(5).tolist()}' for name in RUNS)
    PINNED.write_text("{\n" + ",\n".join(lines) + "\n}\n")
