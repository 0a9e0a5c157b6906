"""A few wild labels or weights do not decide the model, and true tails keep their weight."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array
from scipy.stats import iqr
from small_tasks import METHODS, flats, small
from test_process_group import on_ranks

import nnboost
from nnboost import Booster, Dataset
from nnboost._training.state import TrainingState

N_ROWS, N_ROUNDS = 600, 3

pytestmark = pytest.mark.filterwarnings("ignore:The (label|weight) at row")


def rows(seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(N_ROWS, 3))
    return X, 50 + 3 * X[:, 0] + X[:, 1] + 0.5 * rng.normal(size=N_ROWS)


def replaced(values, places, value):
    values = np.array(values, float)
    values[places] = value
    return values


def fit(params, label, weight=None, n_rounds=N_ROUNDS):
    return nnboost.train(small(**params), Dataset(rows(0)[0], label, weight=weight), n_rounds)


def squared_error(scores, data):
    weight = np.ones(N_ROWS) if data.get_weight() is None else data.get_weight()
    return weight * (scores - data.get_label()), weight


def fitted_weights(X, label, weight=None, **params):
    return Booster(small(**params), Dataset(X, label, weight=weight))._active()._targets.weight


CASES = {
    **{method: {"boosting": method} for method in METHODS},
    **{name: {"objective": name} for name in ("poisson", "gamma", "tweedie")},
    "custom": {"objective": squared_error},
    "torch": {"objective": nnboost.TorchLoss(lambda scores, label: (scores - label) ** 2)},
}


@cache
def clean_model(case):
    return fit(CASES[case], rows(0)[1])


@pytest.mark.parametrize("case", CASES)
def test_mistyped_labels_move_the_mean_and_nothing_else(case):
    (X, y), (X_new, y_new) = rows(0), rows(1)
    mistyped = replaced(y, [5, 6, 7], [9999, 99_999, 5000])
    model, clean = fit(CASES[case], mistyped), clean_model(case)
    truth = np.log(y_new) if case in ("poisson", "gamma", "tweedie") else y_new
    errors = [iqr(each.predict(X_new, raw_score=True) - truth) for each in (model, clean)]
    assert errors[0] < 1.2 * errors[1] < 0.7 * iqr(truth)
    # Gamma and Tweedie balance relative errors, so their means agree less closely.
    tolerance = 0.1 if case in ("gamma", "tweedie") else 1e-4
    assert model.predict(X).mean() == pytest.approx(mistyped.mean(), rel=tolerance)


def test_a_mistyped_label_widens_no_interval():
    (_, y), (X_new, _) = rows(0), rows(1)
    labels = replaced(y, 5, -9999), y
    model, clean = (fit({"objective": "normal"}, each, n_rounds=12) for each in labels)
    assert_allclose(model.predict(X_new).mean(0), clean.predict(X_new).mean(0), rtol=0.1)


def test_a_mistyped_label_silences_neither_its_target_nor_another():
    (X, y), (X_new, y_new) = rows(0), rows(1)
    labels = np.column_stack([replaced(y, 5, 1e6), replaced(X[:, 2], 9, np.nan)])
    truth = np.column_stack([y_new, X_new[:, 2]])
    assert all(iqr(fit({}, labels).predict(X_new) - truth, axis=0) < 0.4 * iqr(truth, axis=0))


@pytest.mark.parametrize("case", [*METHODS, "custom", "binary"])
def test_a_huge_weight_does_not_spoil_the_other_predictions(case):
    (_, y), (X_new, y_new) = rows(0), rows(1)
    if case == "binary":
        y, y_new = y > 50, y_new > 50
    params, weight = CASES.get(case, {"objective": case}), replaced(np.ones(N_ROWS), 7, 1e6)
    models = fit(params, y, weight), clean_model(case) if case in CASES else fit(params, y)
    heavy, even = (each.predict(X_new) - y_new for each in models)
    assert np.linalg.norm(heavy) < 1.15 * np.linalg.norm(even)


def test_wild_values_are_named_and_every_round_has_the_true_mean():
    (X, y), weight = rows(0), replaced(np.ones(N_ROWS), 7, 1e6)
    with pytest.warns(UserWarning, match="weight at row 7 .* as 10\\."):
        fit({}, y, weight, n_rounds=1)
    with pytest.warns(UserWarning, match="label at row 5 "):
        model = fit({"boosting": "resfgb"}, y := replaced(y, 5, 9999))
    model = Booster(model_str=model.model_to_string())
    assert model.predict(X, num_iteration=1).mean() == pytest.approx(y.mean())


def test_tails_rare_effects_and_usual_weights_are_left_alone():
    rng, (X, y), ones = np.random.default_rng(0), rows(0), np.ones(N_ROWS)
    is_rare = np.arange(N_ROWS) < 3
    for label, weight, params in [
        (rng.lognormal(0, 1.5, N_ROWS), ones, {}),
        (rng.lognormal(8, 2, N_ROWS) * (rng.random(N_ROWS) < 0.01), ones, {"objective": "tweedie"}),
        (replaced(y, X[:, 2].argsort()[:6], 9999), ones, {}),
        (replaced(y, 5, 9999), ones, {"objective": "quantile"}),
        (is_rare, ones, {"objective": squared_error}),
        (is_rare, 1 + 200.0 * is_rare, {"objective": "binary"}),
        (y, rng.lognormal(0, 1.5, N_ROWS).round(), {}),
        (is_rare, (1 + 200.0 * is_rare) * rng.lognormal(size=N_ROWS), {"objective": "binary"}),
        (y, replaced(ones, range(20), 30), {}),
        (y, 0.97 ** np.arange(N_ROWS), {}),
    ]:
        assert_array_equal(fitted_weights(X, label, weight, **params), weight.astype("f4"))


@pytest.mark.parametrize("count", [10, 30, "tail"])
def test_many_huge_weights_cost_less_than_they_cost_lightgbm(count):
    lightgbm = pytest.importorskip("lightgbm")
    (X, y), (X_new, y_new) = rows(0), rows(1)
    weight = np.random.default_rng(0).lognormal(0, 5, N_ROWS)
    if count != "tail":
        weight = replaced(np.ones(N_ROWS), range(count), 1e6)
    trees = lightgbm.train(
        {"verbosity": -1, "num_threads": 1}, lightgbm.Dataset(X, y, weight=weight)
    )
    own, theirs = (each.predict(X_new) - y_new for each in (fit({}, y, weight, 8), trees))
    assert np.linalg.norm(own) < np.linalg.norm(theirs)
    used = fitted_weights(X, y, weight)
    assert used.sum() ** 2 / (used @ used) > 47.99  # 2⌊√600⌋ effective rows


@pytest.mark.parametrize("wild", [[9999] * 6, [-999] * 20, np.geomspace(1e3, 1e6, 12)])
def test_many_mistyped_labels_leave_the_rest_to_be_learned(wild):
    (_, y), (X_new, y_new) = rows(0), rows(1)
    models = fit({}, replaced(y, range(len(wild)), wild)), clean_model("gbnn")
    mistyped, clean = (iqr(each.predict(X_new) - y_new) for each in models)
    assert mistyped < 1.2 * clean


@pytest.mark.parametrize("cause", [None, "town", "note", "sold", "photo", "init_score"])
def test_extreme_labels_are_kept_if_any_kind_of_column_explains_them(cause):
    (frame, y), is_extreme = flats(N_ROWS), np.arange(N_ROWS) < 12
    frame.loc[20, "area"] = np.inf
    causes = {
        "town": frame.town.mask(is_extreme, "Gstaad"),
        "note": frame.note.mask(is_extreme, frame.note + " castle"),
        "sold": frame.sold + pd.to_timedelta(is_extreme * 1, "h"),
        "photo": [photo + 5 * each for photo, each in zip(frame.photo, is_extreme, strict=True)],
    }
    frame = frame.assign(**{cause: causes[cause]} if cause in causes else {})
    data = Dataset(
        frame, y + 1e4 * is_extreme, init_score=1e4 * is_extreme * (cause == "init_score")
    )
    weight = Booster(small(), data)._active()._targets.weight
    assert_array_equal(weight < 1, is_extreme & (cause is None))


@pytest.mark.parametrize("seed", range(3))
def test_large_losses_are_kept_if_their_chance_rises_with_a_column(seed):
    rng = np.random.default_rng(seed)
    X, y = rng.normal(size=(N_ROWS, 12)), rng.gamma(4, size=N_ROWS)
    chances = np.exp(1.4 * X[:, 2])
    y[rng.choice(N_ROWS, 22, replace=False, p=chances / chances.sum())] = 5000
    assert (fitted_weights(X, y, objective="tweedie") == 1).all()
    assert (fitted_weights(X[::-1], y, objective="tweedie") < 1).sum() == 22


@pytest.mark.parametrize("objective", ["regression", "quantile"])
def test_a_heavy_stratum_keeps_its_share_of_the_level(objective):
    (X, y), is_heavy = rows(0), np.arange(N_ROWS) < 12
    y, weight = y + 20 * is_heavy, 1 + 99.0 * is_heavy  # They stand for two thirds of all.
    assert fitted_weights(X, y, weight).max() < 30
    params = {"objective": objective} | ({"alpha": 0.5} if objective == "quantile" else {})
    errors = y - fit(params, y, weight).predict(X)
    if objective == "quantile":  # It lies among them.
        assert np.median(errors[~is_heavy]) == pytest.approx(-20, abs=4)
    else:
        assert np.average(errors, weights=weight) == pytest.approx(0, abs=1e-3)


def test_a_sparse_column_can_explain_extreme_labels():
    (X, y), is_extreme = rows(0), np.arange(N_ROWS) < 12
    for flag, is_kept in [(is_extreme, True), (is_extreme[::-1], False)]:
        table = csr_array(np.column_stack([X, flag]))
        assert (fitted_weights(table, y + 1e4 * is_extreme) == 1).all() == is_kept


def test_a_frequency_table_keeps_the_rate_of_its_commonest_cell():
    cells = pd.DataFrame({"age": np.arange(100) // 2})
    counts = replaced(np.full(100, 5), [0, 1], [1e5, 40])
    weight = fitted_weights(cells, np.arange(100) % 2, counts, objective="binary")
    assert weight[0] < 1000
    assert weight[1] / weight[0] == pytest.approx(40 / 1e5)


def test_ranks_agree_on_outliers_that_only_one_of_them_has():
    (X, y), weight = rows(0), replaced(np.ones(N_ROWS), range(407, 415), 1e6)
    y = replaced(y, range(5, 13), 9999)

    def work(peers, part):
        training = TrainingState(
            small(), Dataset(X[part], y[part], weight=weight[part]), None, peers
        )
        training.boost()
        return training._targets.weight, training.predictor.model.terms[0].model.intercept

    weights, intercepts = zip(*on_ranks(work, [slice(300), slice(300, None)]), strict=True)
    assert_array_equal(np.hstack(weights), fitted_weights(X, y, weight))
    assert_array_equal(*intercepts)
