"""A server loads a model and predicts with numpy alone."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from small_tasks import METHODS, dataset, small, table

import nnboost

SERVER = """
import sys

sys.modules.update(dict.fromkeys(["torch", "sklearn", "duckdb"]))  # as if they were not installed
import numpy as np, pandas as pd
import nnboost

rows = pd.read_csv("rows.csv", parse_dates=["sold"])
for method in ("gbnn", "grownet", "resfgb"):
    booster = nnboost.Booster(model_file=f"{method}.nnb")
    for each in (booster, nnboost.Booster(model_str=booster.model_to_string())):
        np.testing.assert_allclose(each.predict(rows), rows[method], atol=1e-5)
        assert each.predict(rows[:2], pred_contrib=True).shape == (2, each.num_feature() + 1)
"""


def test_every_method_loads_and_predicts_where_torch_and_scikit_learn_are_absent():
    folder = Path(__file__).parent / "saved_models" / "format_1"
    subprocess.run([sys.executable, "-c", SERVER], cwd=folder, check=True)


@pytest.mark.parametrize("method", METHODS)
def test_numpy_on_any_threads_agrees_with_torch(method):
    booster, (frame, _) = nnboost.train(small(boosting=method), dataset(), 4), table(700, seed=1)
    schema, scores = booster._predictor.schema, booster.predict(frame)
    np.testing.assert_array_equal(booster.predict(frame, num_threads=3), scores)
    on_torch = booster.to_torch()(torch.from_numpy(schema.to_matrix(schema.read(frame))))
    np.testing.assert_allclose(on_torch.detach(), scores, atol=1e-5 * scores.std(), rtol=0)
