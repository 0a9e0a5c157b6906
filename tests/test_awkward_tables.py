"""Whatever the table, training gives a finite model that survives saving, or a clear refusal."""

import awkward
import numpy as np
import pytest
from small_tasks import METHODS, small, table

import nnboost

#: Seeds that once found a fault. Every method gets these, and twelve of its own.
FAULTY = [138, 206, 236, 337, 438]


@pytest.mark.parametrize("boosting", METHODS)
@pytest.mark.slow
def test_a_sound_model_or_a_refusal(boosting):
    first = 12 * list(METHODS).index(boosting)
    seeds, refused = [*range(first, first + 12), *FAULTY], []
    for seed in seeds:
        try:
            if not awkward.trains_soundly(*awkward.case(seed, boosting)):
                refused.append(seed)
        except Exception as error:
            error.add_note(f"The seed is {seed}")
            raise
    assert len(refused) < len(seeds) / 4


@pytest.mark.parametrize("boosting", METHODS)
@pytest.mark.parametrize(
    ("column_unit", "label_unit", "weight"),
    [(1e-290, 1e-90, 1e-30), (1e290, 1e90, 1e90), (1, 1e-30, 1e30)],
)
def test_extreme_units_still_learn(boosting, column_unit, label_unit, weight):
    frame, label = table()
    frame["size"] *= column_unit
    train_set = nnboost.Dataset(frame, label * label_unit, weight=np.full(len(label), weight))
    predicted = nnboost.train(small(boosting=boosting), train_set, 4).predict(frame)
    assert np.mean((predicted / label_unit - label) ** 2) < 0.4 * label.var()
