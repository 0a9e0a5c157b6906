"""Models saved by earlier releases must keep opening, whole. Never regenerate these files."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from small_tasks import METHODS

import nnboost
from nnboost._utils.files import FORMAT

FOLDER = Path(__file__).parent / "saved_models"


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("file_format", range(1, FORMAT + 1))
def test_a_released_model_predicts_as_it_did_and_trains_on(file_format, method):
    folder = FOLDER / f"format_{file_format}"
    rows = pd.read_csv(folder / "rows.csv", parse_dates=["sold"])
    booster = nnboost.Booster(model_file=folder / f"{method}.nnb")
    np.testing.assert_allclose(booster.predict(rows), rows[method], atol=1e-5)

    more = nnboost.Dataset(rows[booster.feature_name()], rows["label"])
    continued = nnboost.train(booster.params, more, 1, init_model=booster)
    assert continued.current_iteration() > booster.current_iteration()
    at_release = continued.predict(rows, num_iteration=booster.current_iteration())
    np.testing.assert_allclose(at_release, rows[method], atol=1e-5)
