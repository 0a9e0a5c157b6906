"""`init_model`, `update` and `refit` on rows that have what the first training rows lacked."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from small_tasks import dataset, small, table

import nnboost
from nnboost import Booster, Dataset, NNBoostError

PARAMS = small(learning_rate=0.3)
N_OLD, N_NEW = 3, 8

pytestmark = pytest.mark.filterwarnings("ignore:In most of these rows")


def rows(change, is_new, seed=0):
    """A table whose label, in the new rows, follows a column that has changed."""
    rng = np.random.default_rng(seed)
    size, signal = rng.normal(size=400), rng.integers(3, size=400)
    names, grades = np.array(["ant", "bee", "cow"]), ["poor", "fair", "good", "fine"]
    old, new = {
        "levels": (rng.choice(["yak", "elk"], 400), names[signal]),
        "range": (rng.random(400), signal + 5.0),
        "constant": (np.ones(400), signal + 5.0),
        "empty, then numbers": (np.full(400, np.nan), signal + 5.0),
        "empty, then labels": ([None] * 400, names[signal]),
        "empty, then dates": ([None] * 400, [f"13/0{i + 1}/2024" for i in signal]),
        "vectors": (list(np.zeros((400, 2))), list(np.eye(3)[signal, 1:])),
        "order": (
            pd.Categorical(rng.choice(["poor", "fine"], 400), ["poor", "fine"], ordered=True),
            pd.Categorical.from_codes(signal, grades, ordered=True),
        ),
    }[change]
    frame = pd.DataFrame({"changed": new if is_new else old, "size": size})
    return frame, size + is_new * np.array([3.0, -2, 1])[signal]


def going_on(route, old, new):
    """The first model, and the one that has gone on with the new rows."""
    first = nnboost.train(PARAMS, Dataset(*old), N_OLD, keep_training_booster=True)
    kept = Booster(model_str=first.model_to_string())
    if route == "init_model":
        return kept, nnboost.train(PARAMS, Dataset(*new), N_NEW, init_model=kept)
    if route == "refit":
        return kept, kept.refit(*new, decay_rate=0.05, num_threads=1)
    train_set = Dataset(*new)
    for _ in range(N_NEW):
        first.update(train_set)
    return kept, first


@pytest.mark.parametrize(
    ("route", "change"),
    [
        *(("update", change) for change in ("levels", "range", "constant", "empty, then numbers")),
        *(("init_model", change) for change in ("levels", "range", "order", "empty, then dates")),
        *((route, "empty, then labels") for route in ("init_model", "update", "refit")),
        ("update", "vectors"),
        ("refit", "levels"),
    ],
)
def test_the_change_is_learned_and_the_old_rounds_stay(route, change):
    old, (frame, label) = rows(change, False), rows(change, True, seed=2)
    first, later = going_on(route, old, rows(change, True, seed=1))
    later = Booster(model_str=later.model_to_string())
    assert np.std(first.predict(frame) - label) > 0.8 * label.std()
    assert np.sqrt(np.mean((later.predict(frame) - label) ** 2)) < 0.3 * label.std()
    for each in (old[0], frame) * (route != "refit"):
        assert_array_equal(later.predict(each, num_iteration=N_OLD), first.predict(each))


@pytest.mark.filterwarnings("error")
def test_neither_the_old_range_nor_the_new_is_reported_as_drift():
    old, new = (rows("range", is_new) for is_new in (False, True))
    _, later = going_on("refit", old, new)
    assert np.isfinite([later.predict(old[0]), later.predict(new[0])]).all()


def test_a_grown_model_explains_and_exports():
    torch = pytest.importorskip("torch")
    old, new = (rows("empty, then labels", is_new) for is_new in (False, True))
    _, later = going_on("init_model", old, new)
    frame, schema = new[0][:9], later._predictor.schema
    assert_allclose(later.predict(frame, pred_contrib=True).sum(1), later.predict(frame), atol=1e-4)
    matrix = torch.from_numpy(schema.to_matrix(schema.read(frame)))
    assert_allclose(later.to_torch()(matrix).detach(), later.predict(frame), atol=1e-4)


def test_new_texts_and_vectors_join_the_schema():
    notes = [f"the flat {i} is bright and quiet" for i in range(60)]
    old = pd.DataFrame({"note": ["none", "old"] * 30, "photo": None, "size": range(60)})
    new = old.assign(note=notes, photo=list(np.eye(60, 2)))
    first = nnboost.train(small(), Dataset(old, old["size"]), 1)
    later = nnboost.train(small(), Dataset(new, old["size"]), 1, init_model=first)
    schema = later._predictor.schema
    assert (schema.text, schema.vectors) == ((0,), {1: 2})
    assert schema.vocabularies[0] == ["none", "old"]
    assert_array_equal(later.predict(new, num_iteration=1), first.predict(new))


def test_new_levels_are_learned_on_top_of_trees():
    lightgbm = pytest.importorskip("lightgbm")
    (old, old_label), (new, label) = (rows("levels", is_new) for is_new in (False, True))
    old = old.astype({"changed": "category"})
    trees = lightgbm.train({"verbose": -1, "num_threads": 1}, lightgbm.Dataset(old, old_label), 20)
    first = nnboost.train(PARAMS, Dataset(old, old_label), 1, init_model=trees)
    later = nnboost.train(PARAMS, Dataset(new, label), N_NEW, init_model=first)
    assert np.std(later.predict(new) - label) < 0.3 * label.std()
    assert_allclose(later.predict(new, num_iteration=21), first.predict(new))


def test_like_batches_share_a_term_and_rounds_roll_back_across_terms():
    valid = dataset(seed=9)
    booster = Booster(small(), dataset()).add_valid(valid, "valid")
    scores = []
    for seed in range(4):
        booster.update(dataset(seed=seed))
        scores.append(booster.eval_valid()[0][2])
    assert len(booster._predictor.model.terms) == 1
    frame, label = table()
    booster.update(Dataset(frame.assign(colour="pink"), label))
    assert len(booster._predictor.model.terms) == 2
    for expected in scores[:-3:-1]:
        assert booster.rollback_one_iter().eval_valid()[0][2] == pytest.approx(expected)


def test_going_on_in_two_steps_equals_going_on_in_one():
    first = nnboost.train(small(), dataset(), 2)
    part = nnboost.train(small(), dataset(seed=1), 1, init_model=first)
    steps = nnboost.train(small(), dataset(seed=1), 1, init_model=part)
    whole = nnboost.train(small(), dataset(seed=1), 2, init_model=first)
    assert_allclose(steps.predict(table()[0]), whole.predict(table()[0]), atol=1e-6)
    with pytest.raises(NNBoostError, match="monotone_constraints cannot change"):
        nnboost.train(small(monotone_constraints=[1, 0, 0, 0]), dataset(seed=2), 1, init_model=part)


def test_refused_rows_leave_the_training_as_it_was():
    old, (new, label) = (rows("empty, then labels", is_new) for is_new in (False, True))
    boosters = [Booster(small(objective="poisson"), Dataset(old[0], abs(old[1]))) for _ in "ab"]
    for booster in boosters:
        booster.update()
    with pytest.raises(NNBoostError):
        boosters[0].update(Dataset(new, -abs(label)))
    for booster in boosters:
        booster.update()
    assert boosters[0].model_to_string() == boosters[1].model_to_string()
