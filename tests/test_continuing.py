"""A model keeps its constraints and its file's roles, and a refused call changes nothing."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from small_tasks import dataset, flats, small, table

import nnboost
from nnboost import Booster, Dataset, NNBoostError

CONSTRAINTS = {"monotone_constraints": [1, 0, 0], "interaction_constraints": [[0], [1], [2]]}
SWEEP = pd.DataFrame({"a": np.linspace(-3, 3, 100), "b": 0.0, "c": 0.0})
CORNERS = pd.DataFrame({"a": 0.0, "b": [1.0, -1, 1, -1], "c": [1.0, -1, -1, 1]})


def rows(seed, n_rows=400):
    """The label falls with `a` in places, and `b` and `c` interact."""
    X = pd.DataFrame(np.random.default_rng(seed).normal(size=(n_rows, 3)), columns=list("abc"))
    return X, X["a"] + 2 * np.sin(3 * X["a"]) + X["b"] + 2 * X["b"] * X["c"]


@cache
def first_networks(*names):
    return nnboost.train(small(**{n: CONSTRAINTS[n] for n in names}), Dataset(*rows(0)), 2)


def first_model(library, constraints=CONSTRAINTS, columns="abc"):
    if library == "nnboost":
        return first_networks(*constraints)
    X, y = rows(0)
    X = X[list(columns)]
    module = pytest.importorskip(library)
    if library == "lightgbm":
        params = {"verbose": -1, "num_threads": 1} | constraints
        return module.train(params, module.Dataset(X, y), 10)
    params = {
        "nthread": 1,
        "monotone_constraints": tuple(constraints["monotone_constraints"]),
        "interaction_constraints": [["b"], ["c"]],  # A column in no group stands alone.
    }
    return module.train(params, module.DMatrix(X, y), 10)


def reloaded(booster):
    return Booster(model_str=booster.model_to_string())


def assert_constrained(booster):
    along = booster.predict(SWEEP)
    assert np.ptp(along) > 0.5
    assert np.diff(along).min() >= -1e-6
    assert abs(booster.predict(CORNERS) @ [1, 1, -1, -1]) < 1e-4


@pytest.mark.parametrize("library", ["nnboost", "lightgbm", "xgboost"])
def test_every_way_of_going_on_keeps_the_constraints(library):
    first, (X, y) = first_model(library), rows(1)
    later = nnboost.train(small(), Dataset(X, y), 2, init_model=first, keep_training_booster=True)
    later.reset_parameter({"learning_rate": 0.5}).update(Dataset(X, y + 9 * X["a"]))
    assert later._predictor.model.terms[-1].model.encoder
    assert_constrained(later)
    assert_constrained(reloaded(later).refit(*rows(2), decay_rate=0.1))


def test_an_estimator_and_a_resumed_run_keep_the_constraints(tmp_path):
    first, checkpoint = first_model("nnboost"), nnboost.checkpoint(tmp_path / "run")
    for n_rounds in (1, 3):
        model = nnboost.LGBMRegressor(n_estimators=n_rounds, **small())
        model.fit(*rows(1), init_model=first, callbacks=[checkpoint])
    assert model.n_iter_ == 5
    assert_constrained(model)


@pytest.mark.parametrize("library", ["nnboost", "lightgbm"])
@pytest.mark.parametrize("name", CONSTRAINTS)
def test_a_constraint_can_be_given_up_but_not_added(library, name):
    data, free = Dataset(*rows(1)), first_model(library, {})
    with pytest.raises(NNBoostError, match=f"{name} cannot change"):
        nnboost.train(small(**{name: CONSTRAINTS[name]}), data, 1, init_model=free)
    first = first_model(library)
    with pytest.raises(NNBoostError, match="'grownet' cannot honour"):
        nnboost.train(small(boosting="grownet"), data, 1, init_model=first)
    later = reloaded(nnboost.train(small(**{name: []}), data, 1, init_model=first))
    assert later.params.keys() & CONSTRAINTS == CONSTRAINTS.keys() - {name}


def test_constraints_that_xgboosts_file_omits_can_be_restored():
    trees, data = first_model("xgboost"), Dataset(*rows(1))
    loaded = type(trees)(model_file=trees.save_raw())
    with pytest.raises(NNBoostError, match="set_param"):
        nnboost.train(small(**CONSTRAINTS), data, 1, init_model=loaded)
    groups = str(CONSTRAINTS["interaction_constraints"])
    loaded.set_param({"monotone_constraints": (1, 0, 0), "interaction_constraints": groups})
    later = nnboost.train(small(), data, 1, init_model=loaded)
    assert np.diff(later.predict(SWEEP)).min() >= -1e-6


def test_compact_keeps_the_constraints_of_a_saved_blend_of_trees():
    mirrored = CONSTRAINTS | {"monotone_constraints": [0, 0, 1]}
    models = [first_model("lightgbm"), first_model("xgboost", mirrored, "cba")]
    X, _ = rows(1)
    mean = (models[0].predict(X) + models[1].inplace_predict(X[list("cba")])) / 2
    blend = reloaded(nnboost.blend(models, Dataset(X, mean)))
    assert min(blend.blend_weights) > 0.4
    compact = blend.compact(Dataset(*rows(0)), tolerance=10)
    assert compact is not blend
    assert_constrained(compact)
    assert compact.dump_model()["monotone_constraints"] == [1, 0, 0]


def test_a_blend_names_the_constraints_that_it_loses():
    models, (X, _) = [first_model("nnboost"), first_model("lightgbm", {})], rows(1)
    mean = (models[0].predict(X) + models[1].predict(X)) / 2
    with pytest.warns(UserWarning, match="interaction_constraints and monotone_constraints"):
        blend = nnboost.blend(models, Dataset(X, mean))
    assert not blend.params.keys() & CONSTRAINTS


def test_going_on_without_the_models_objective_is_warned_of():
    X, y = rows(0, 60)
    first = nnboost.train(small(objective="binary"), Dataset(X, y > 0), 1)
    with pytest.warns(UserWarning, match="init_model has objective='binary'"):
        nnboost.train(small(), Dataset(X, y > 0), 1, init_model=first)


def weighted_rows(seed):
    """The label's mean is 5, and its weighted mean 9.5."""
    rng = np.random.default_rng(seed)
    is_heavy = np.arange(300) % 2
    return pd.DataFrame({"x": rng.normal(size=300), "y": 10 * is_heavy, "w": 1 + 18 * is_heavy})


@pytest.mark.parametrize("route", ["init_model", "update", "refit", "cv"])
def test_going_on_with_another_file_keeps_the_label_and_weight_columns(route, tmp_path):
    may, june = tmp_path / "may.csv", tmp_path / "june.csv"
    weighted_rows(0).to_csv(may, index=False)
    weighted_rows(1)[["w", "x", "y"]].to_csv(june, index=False)
    data = Dataset(may, params={"label_column": "name:y", "weight_column": 1})
    params = small(learning_rate=1)
    later = nnboost.train(params, data, 1, keep_training_booster=True)
    if route == "update":
        later.update(Dataset(june))
    elif route == "refit":
        later = reloaded(later).refit(june, None, decay_rate=0)
    elif route == "cv":
        options = {"nfold": 2, "init_model": later, "return_cvbooster": True}
        later = nnboost.cv(params, Dataset(june), 1, **options)["cvbooster"].boosters[0]
    else:
        later = nnboost.train(params, Dataset(june), 1, init_model=reloaded(later))
    table = weighted_rows(2)
    assert later.predict(table).mean() == pytest.approx(9.5, abs=0.5)
    with pytest.raises(NNBoostError, match="weight_column='w'"):
        nnboost.train(params, Dataset(table[["x", "w"]], table["y"]), 1, init_model=later)


def not_finite(scores, data):
    return scores * np.nan, np.ones(len(scores))


REFUSED_CALLS = {
    "training labels": lambda b: b.reset_parameter({"objective": "poisson", "eta": 0.9}),
    "metric": lambda b: b.reset_parameter({"metric": "ndcg"}),
    "outputs": lambda b: b.reset_parameter({"objective": "quantile", "alpha": [0.1, 0.9]}),
    "members": lambda b: b.reset_parameter({"num_members": 3}),
    "memory": lambda b: b.reset_parameter({"hidden_size": 10**6}),
    "derivatives": lambda b: b.update(fobj=not_finite),
    "derivatives on new rows": lambda b: b.update(Dataset(*table(seed=3)), not_finite),
    "rows with fobj": lambda b: b.update(Dataset(np.eye(3), [1, 2, 3]), not_finite),
    "feval": lambda b: b.eval(dataset(seed=4), "new", lambda *_: None),
}


def after_one_round():
    booster = Booster(small(), dataset()).add_valid(dataset(seed=1), "valid")
    booster.update()
    return booster


@pytest.fixture(scope="module")
def twin():
    booster = after_one_round()
    booster.update()
    return booster


@pytest.mark.parametrize("call", REFUSED_CALLS)
def test_a_refused_call_leaves_the_booster_as_it_was(call, twin):
    refused = after_one_round()
    with pytest.raises((NNBoostError, TypeError)):
        REFUSED_CALLS[call](refused)
    assert refused.params == twin.params
    refused.update()
    assert refused.model_to_string() == twin.model_to_string()
    assert refused.eval_valid() == twin.eval_valid()


def test_what_one_fold_refuses_changes_no_fold():
    X, y = rows(0, 60)
    y = y.abs().mask(y.index == 59, -1)
    folds = [(range(20), range(20, 40)), (range(40, 60), range(20))]
    folds = nnboost.cv(small(), Dataset(X, y), 1, folds, return_cvbooster=True)["cvbooster"]
    before = folds.model_to_string()
    with pytest.raises(NNBoostError):
        folds.reset_parameter({"objective": "poisson"})
    assert folds.model_to_string() == before


def with_one_cell_changed(frame, column):
    cells = list(frame[column])
    cells[7] = {
        "area": 0.123,
        "sold": pd.Timestamp("2021-03-04 05:06"),
        "owner": "someone else",
        "note": frame["note"][7] + " quiet",
        "photo": frame["photo"][7] + [0, 1e-6, 0],
    }[column]
    return frame.assign(**{column: cells})


@pytest.mark.parametrize("column", [None, "area", "sold", "owner", "note", "photo"])
def test_one_changed_cell_is_noticed(column, tmp_path):
    frame, label = flats(130)
    frame["owner"] = [f"owner{i}" for i in range(130)]
    changed = with_one_cell_changed(frame, column) if column else frame.copy()
    checkpoint = [nnboost.checkpoint(tmp_path / "run")]
    first = nnboost.train(
        small(), Dataset(frame, label), 1, keep_training_booster=True, callbacks=checkpoint
    )
    later = nnboost.train(small(), Dataset(changed, label), 1, init_model=reloaded(first))
    assert len(later._predictor.model.terms) == (2 if column else 1)
    before = first._active()._fingerprint
    first.update(Dataset(changed, label))
    assert (first._active()._fingerprint != before) == bool(column)
    if column:
        with pytest.raises(NNBoostError, match="other training data"):
            nnboost.train(small(), Dataset(changed, label), 2, callbacks=checkpoint)
    else:
        assert_array_equal(later.predict(frame), first.predict(frame))


def test_new_feature_values_with_the_same_labels_are_learned():
    rng = np.random.default_rng(0)
    y = rng.normal(size=300)
    noise = pd.DataFrame({"vector": list(rng.normal(size=(300, 4))), "x": rng.normal(size=300)})
    useful = Dataset(noise.assign(vector=[np.r_[each, 0, 0, 1] for each in y]), y)
    booster = nnboost.train(small(), Dataset(noise, y), keep_training_booster=True)
    for _ in range(8):
        booster.update(useful)
    assert booster.eval_train()[0][2] < 0.25


@pytest.mark.parametrize(
    ("first", "then"),
    [({}, {"preset": "default"}), ({"hidden_size": 64}, {"hidden_size": None})],
)
def test_the_fast_presets_networks_go_on_learning_under_other_settings(first, then):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(3000, 4))
    y = np.sin(2 * x[:, 0] * x[:, 1]) + (x[:, 2] > 0) * x[:, 3]
    params = {"preset": "fast", "max_tables": 0, "verbosity": -1, "num_threads": 1}
    rows = nnboost.Dataset(x[:2000], y[:2000], free_raw_data=False)
    before = nnboost.train(params | first, rows, 4)
    after = nnboost.train(params | then, rows, 3, init_model=before)
    (term,) = after._predictor.model.terms
    assert len({step.model.widths for step in term.model.members[0].steps}) == 1
    errors = [np.mean((each.predict(x[2000:]) - y[2000:]) ** 2) for each in (before, after)]
    assert errors[1] < 0.8 * errors[0]
