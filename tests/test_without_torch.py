"""Prediction runs on numpy alone."""

import numpy as np
import pytest
import torch
from small_tasks import METHODS, dataset, small, table

import nnboost


@pytest.mark.parametrize("method", METHODS)
def test_numpy_on_any_threads_agrees_with_torch(method):
    booster, (frame, _) = nnboost.train(small(boosting=method), dataset(), 4), table(700, seed=1)
    schema, scores = booster._predictor.schema, booster.predict(frame)
    np.testing.assert_array_equal(booster.predict(frame, num_threads=3), scores)
    on_torch = booster.to_torch()(torch.from_numpy(schema.to_matrix(schema.read(frame))))
    np.testing.assert_allclose(on_torch.detach(), scores, atol=1e-5 * scores.std(), rtol=0)
