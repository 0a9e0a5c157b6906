"""`init_model`, `update` and `refit` on other rows: what is new is learned, and noise is not."""

import warnings
from dataclasses import replace
from functools import cache
from itertools import repeat

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from small_tasks import METHODS, dataset, small, table
from test_process_group import on_ranks

import nnboost
from nnboost import Booster, Dataset, NNBoostError
from nnboost._boosting.significance import _as_one_round
from nnboost._training.state import TrainingState
from nnboost._utils.hardware import Hardware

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


@cache
def going_on(route, change):
    """The first model, and the one that has gone on with the new rows."""
    old, new = rows(change, False), rows(change, True, seed=1)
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
    first, later = going_on(route, change)
    later = Booster(model_str=later.model_to_string())
    assert np.std(first.predict(frame) - label) > 0.8 * label.std()
    assert np.sqrt(np.mean((later.predict(frame) - label) ** 2)) < 0.3 * label.std()
    for each in (old[0], frame) * (route != "refit"):
        assert_array_equal(later.predict(each, num_iteration=N_OLD), first.predict(each))


@pytest.mark.filterwarnings("error")
def test_neither_the_old_range_nor_the_new_is_reported_as_drift():
    old, new = (rows("range", is_new) for is_new in (False, True))
    _, later = going_on("refit", "range")
    assert np.isfinite([later.predict(old[0]), later.predict(new[0])]).all()


def test_a_grown_model_explains_and_exports():
    torch = pytest.importorskip("torch")
    _, later = going_on("init_model", "empty, then labels")
    frame, schema = rows("empty, then labels", True)[0][:9], later._predictor.schema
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


def n_networks(booster):
    terms = booster._predictor.model.terms
    return sum(term.model.encoder is not None for term in terms)


def batch(rng, n_rows, start=None):
    X = pd.DataFrame(rng.normal(size=(n_rows, 4)), columns=list("abcd"))
    y = 2 * X["a"] + np.sin(2 * X["b"]) + X["c"] * X["d"] + 0.5 * rng.normal(size=n_rows)
    if start is not None:
        X["at"] = pd.Timestamp("2022-01-01") + pd.to_timedelta(start + np.arange(n_rows), "h")
    return X, y


@pytest.mark.parametrize(("route", "has_time"), [("update", True), ("init_model", False)])
def test_small_batches_of_like_rows_neither_erode_a_model_nor_grow_it(route, has_time):
    rng, params = np.random.default_rng(0), {"preset": "fast", "verbosity": -1, "num_threads": 1}
    starts = iter(range(0, 10**6, 2000)) if has_time else repeat(None)
    first = Dataset(*batch(rng, 2000, next(starts)))
    booster = nnboost.train(params, first, keep_training_booster=True)
    kept, n_rounds = Booster(model_str=booster.model_to_string()), booster.current_iteration()
    for _ in range(12):
        train_set = Dataset(*batch(rng, 100, next(starts)))
        if route == "update":
            booster.update(train_set)
        else:
            booster = nnboost.train(params, train_set, 1, init_model=booster)
    X, y = batch(rng, 1000, next(starts))
    errors = [np.linalg.norm(each.predict(X) - y) for each in (booster, kept)]
    assert errors[0] < 1.02 * errors[1]
    assert (n_networks(booster), booster.current_iteration()) == (1, n_rounds + 12)
    assert len(booster.model_to_string()) < 1.05 * len(kept.model_to_string())


def test_batches_that_are_already_predicted_almost_exactly_add_no_networks():
    rng, params = np.random.default_rng(0), {"preset": "fast", "verbosity": -1, "num_threads": 1}
    products, prices = rng.normal(size=(80, 3)), rng.normal(size=80)
    first, *batches = (rng.integers(80, size=n_rows) for n_rows in (2000, 200, 200))
    booster = nnboost.train(
        params, Dataset(products[first], prices[first]), keep_training_booster=True
    )
    for ids in batches:
        booster.update(Dataset(products[ids], prices[ids]))
    assert n_networks(booster) == 1
    booster.update(Dataset(products[first], prices[first] + 0.02 * products[first, 0]))
    assert n_networks(booster) == 2


@pytest.mark.parametrize("method", METHODS)
def test_a_batch_adds_nothing_or_a_constant_or_networks_and_all_roll_back(method):
    rng, params = np.random.default_rng(0), small(boosting=method)

    def rows(mean=0.0, slope=0.0, n_rows=400):
        X = rng.normal(size=(n_rows, 2))
        return X, mean + slope * X[:, 0] + rng.normal(size=n_rows)

    X, y = rows()
    booster = Booster(params, Dataset(*rows(n_rows=2000))).add_valid(Dataset(X, y), "valid")
    history = []
    for change in [None, {}, {"mean": 3}, {"mean": 3}, {"mean": 3, "slope": 2}]:
        has_ended = booster.update(None if change is None else Dataset(*rows(**change)))
        history.append((booster.predict(X), has_ended, n_networks(booster)))
    predictions, *others = zip(*history, strict=True)
    assert others == [(False, True, False, True, False), (1, 1, 1, 1, 2)]
    assert_allclose(predictions[2] - predictions[1], 3, atol=0.2)
    assert np.polyfit(X[:, 0], predictions[4] - predictions[3], 1)[0] > 0.5
    saved = Booster(model_str=booster.model_to_string())
    for number in (5, 4, 3, 2, 1):
        expected = predictions[number - 1]
        assert_allclose(saved.predict(X, num_iteration=number), expected, atol=1e-5)
        assert booster.eval_valid()[0][2] == pytest.approx(np.mean((expected - y) ** 2), rel=1e-5)
        booster.rollback_one_iter()


def test_a_constant_term_explains_exports_and_resumes(tmp_path):
    torch = pytest.importorskip("torch")
    first, frame = nnboost.train(small(), dataset(), 8), table(60, seed=1)[0]
    noise = np.random.default_rng(0).normal(size=60)
    data = Dataset(frame, first.predict(frame) + 5 + noise)
    checkpoint = [nnboost.checkpoint(tmp_path / "run")]
    for n_rounds in (1, 3):
        later = nnboost.train(small(), data, n_rounds, init_model=first, callbacks=checkpoint)
    assert (n_networks(later), later.current_iteration()) == (1, 11)
    assert_allclose(later.predict(frame), first.predict(frame) + 5 + noise.mean())
    expected, schema = later.predict(frame[:5]), later._predictor.schema
    assert_allclose(later.predict(frame[:5], pred_contrib=True).sum(1), expected, atol=1e-4)
    matrix = torch.from_numpy(schema.to_matrix(schema.read(frame[:5])))
    assert_allclose(later.to_torch()(matrix).detach(), expected, atol=1e-4)


def test_a_batch_that_happens_to_have_no_positives_changes_nothing():
    rng, params = np.random.default_rng(0), small(objective="binary")
    X = rng.normal(size=(1000, 2))
    first = nnboost.train(params, Dataset(X, rng.random(1000) < 0.02), 1)
    with pytest.warns(UserWarning, match="to tell a change from chance"):
        later = nnboost.train(params, Dataset(-X[:100], np.zeros(100)), 5, init_model=first)
    assert_array_equal(later.predict(X), first.predict(X))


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


def test_small_batches_of_claims_do_not_lower_the_mean():
    rng = np.random.default_rng(0)

    def claims(n_rows):
        label = (rng.random(n_rows) < 0.08) * rng.lognormal(0, 1.5, n_rows)
        return Dataset(np.zeros((n_rows, 1)), label)

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # No column varies, and some batches have too few claims.
        params = small(objective="tweedie")
        booster = nnboost.train(params, claims(20_000), 1, keep_training_booster=True)
        assert all(booster.update(claims(100)) for _ in range(60))


def test_networks_that_got_no_weight_are_not_stored():
    predictor = nnboost.train(small(), dataset(), 3)._predictor
    model, columns = predictor.model.terms[0].model, predictor.schema.read(table()[0])
    model = replace(model, mixtures=(replace(model.mixture, weights=0 * model.mixture.weights),))
    stored = _as_one_round(model)
    assert model.members[0].steps
    assert not any(each.steps for each in stored.members)
    assert_array_equal(stored.scores(columns, Hardware()), model.scores(columns, Hardware()))


def test_ranks_agree_on_what_a_batch_adds():
    first = nnboost.train(small(), dataset(), 2)._predictor

    def work(peers, seed):
        frame, label = table(seed=seed)
        changed = Dataset(frame, label + 3 * frame["size"])
        training = TrainingState(small(), changed, first, peers)
        training.boost()
        return training.predictor.model.terms[-1].model

    ours, theirs = on_ranks(work, [1, 2])
    assert ours.encoder is not None
    assert_array_equal(ours.intercept, theirs.intercept)
