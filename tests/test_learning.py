"""Tables and settings on which a learner can go wrong without a word."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax
from sklearn.datasets import make_blobs
from sklearn.metrics import log_loss, r2_score, root_mean_squared_error
from small_tasks import small

import nnboost

QUIET = {"num_threads": 1, "verbosity": -1}


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def fit(x, y, n_rounds=100, **params):
    return nnboost.train(QUIET | params, nnboost.Dataset(x, y), n_rounds)


def noisy_classes(rng, n_rows):
    x = rng.normal(size=(n_rows, 8))
    return x, 1.0 * (2 * x[:, 0] + 1.5 * x[:, 1] - x[:, 2] + rng.logistic(size=n_rows) > 0)


def test_no_column_is_dropped_for_lack_of_room(rng):
    codes = rng.integers(3, size=(1500, 130))
    x = pd.DataFrame(codes).add_prefix("q").astype("category")
    y = 1.0 * (codes[:, -3:] == 2).sum(1)
    assert r2_score(y[1200:], fit(x[:1200], y[:1200], 6, preset="fast").predict(x[1200:])) > 0.9


@pytest.mark.parametrize("n_levels", [120, 600])
def test_each_of_many_levels_has_its_own_slope(rng, n_levels):
    shop, price = rng.integers(n_levels, size=7000), rng.normal(size=7000)
    y = rng.normal(size=n_levels)[shop] * price + rng.normal(0, 0.1, 7000)
    x = pd.DataFrame({"shop": pd.Categorical(shop), "price": price})
    booster = fit(x[:6000], y[:6000], 4, preset="fast")
    assert root_mean_squared_error(y[6000:], booster.predict(x[6000:])) < 0.35


@pytest.mark.parametrize("kind", ["category", "int64"])
def test_pairs_of_identifiers_are_learned(rng, kind):
    ids = rng.integers(40, size=(9000, 2))
    y = rng.normal(size=(40, 40))[*ids.T] + rng.normal(0, 0.3, 9000)
    x = pd.DataFrame(1000 + ids, columns=["shop", "product"]).astype(kind)
    assert r2_score(y[8000:], fit(x[:8000], y[:8000], 3, preset="fast").predict(x[8000:])) > 0.7


@pytest.mark.parametrize(("n_rows", "signal"), [(40, 0), (120, 0.3), (1000, 0)])
@pytest.mark.parametrize("objective", ["regression", "binary"])
def test_a_small_or_empty_table_is_no_worse_than_the_constant(rng, objective, n_rows, signal):
    loss = log_loss if objective == "binary" else lambda y, guess: np.mean((y - guess) ** 2)
    x = rng.normal(size=(n_rows + 2000, 8))
    y = signal * x[:, 0] + rng.normal(size=len(x))
    y = 1.0 * (y > 0) if objective == "binary" else y
    predicted = fit(x[:n_rows], y[:n_rows], 5, objective=objective).predict(x[n_rows:])
    assert loss(y[n_rows:], predicted) < 1.05 * loss(y[n_rows:], np.full(2000, y[:n_rows].mean()))


def test_repeated_rows_do_not_cause_overfitting(rng):
    x, y = noisy_classes(rng, 4800)
    rows = rng.permutation(np.repeat(np.arange(800), 3))
    jittered = x[rows] + 0.01 * rng.normal(size=(len(rows), 8))
    once, *repeated = (
        log_loss(y[800:], fit(*table, objective="binary").predict(x[800:]))
        for table in ((x[:800], y[:800]), (x[rows], y[rows]), (jittered, y[rows]))
    )
    assert max(repeated) < 1.05 * once


def test_a_plateau_does_not_end_the_learning(rng):
    x = 1.0 * rng.integers(2, size=(2000, 5))
    y = x.sum(1) % 2
    assert np.mean((fit(x, y, 5, objective="binary").predict(x) > 0.5) == y) > 0.99


@pytest.mark.parametrize("kind", ["growth", "jump", "season"])
def test_most_of_a_year_foretells_its_next_weeks(rng, kind):
    days = np.sort(rng.uniform(0, 400, 1000))
    levels = {"growth": days.clip(max=320) / 100, "jump": 3.0 * (days > 260)}
    level = levels.get(kind, 2 * np.cos(2 * np.pi * days / 365))
    x = pd.DataFrame({"day": pd.Timestamp("2024-01-01") + pd.to_timedelta(days, "D")})
    booster = fit(x[days < 320], (level + 0.3 * rng.normal(size=1000))[days < 320])
    assert np.abs(booster.predict(x[days > 370]) - level[days > 370]).mean() < 0.5


def test_an_early_round_is_calibrated(rng):
    x, y = noisy_classes(rng, 6000)
    booster = fit(x[:3000], y[:3000], objective="binary", learning_rate=0.01)
    early, late = (log_loss(y[3000:], booster.predict(x[3000:], num_iteration=k)) for k in (2, 100))
    assert early < 1.03 * late


@pytest.mark.parametrize("objective", ["poisson", "tweedie", "gamma", "regression"])
def test_the_gradients_balance_with_weights_and_offsets(rng, objective):
    x, exposure, weight = rng.normal(size=(900, 3)), *rng.uniform(0.1, 2, (2, 900))
    y = rng.poisson(0.2 * exposure * np.exp(x[:, 0])) + 0.01 * (objective == "gamma")
    data = nnboost.Dataset(x, y, weight=weight, init_score=np.log(exposure))
    scores = nnboost.train(small(objective=objective), data, 4).predict(x, raw_score=True)
    scores += np.log(exposure)
    mean = scores if objective == "regression" else np.exp(scores)
    factor = weight * (mean ** {"tweedie": -0.5, "gamma": -1}.get(objective, 0))
    assert factor @ mean == pytest.approx(factor @ y, rel=0.01)


@pytest.mark.parametrize("objective", ["multiclass", "multiclassova"])
def test_each_classs_probabilities_add_up_to_its_count_in_every_round(rng, objective):
    y = np.minimum(rng.zipf(1.4, 1500), 20) - 1
    x = rng.normal(size=(20, 5))[y] + rng.normal(size=(len(y), 5))
    booster = fit(x, y, 3, **small(objective=objective, num_class=20))
    for n_rounds in (1, 2, 3):
        expected = booster.predict(x, num_iteration=n_rounds).sum(0)
        assert expected == pytest.approx(np.bincount(y), rel=0.01)


@pytest.mark.parametrize("slope", [lambda error: error, np.tanh])
def test_a_custom_objective_reaches_a_mean_far_from_zero(rng, slope):
    def objective(scores, data):
        return slope(scores - data.get_label()), np.ones(len(scores))

    x = rng.normal(size=(1600, 4))
    y = 5000 + x[:, 0] + rng.normal(0, 0.5, 1600)
    predicted = fit(x[:800], y[:800], **small(objective=objective)).predict(x[800:])
    assert root_mean_squared_error(y[800:], predicted) < 0.6


def test_a_custom_softmax_is_as_good_as_the_built_in_one(rng):
    def objective(scores, data):
        p = softmax(scores, axis=1)
        return p - np.eye(3)[data.get_label().astype(int)], 2 * p * (1 - p)

    x = rng.normal(size=(5000, 4))
    y = np.argmax(2 * x[:, :3] + [1, 0, -1] + rng.gumbel(size=(5000, 3)), axis=1)
    custom, own = (
        fit(x[:2000], y[:2000], **small(objective=each, num_class=3)).predict(x[2000:])
        for each in (objective, "multiclass")
    )
    assert log_loss(y[2000:], softmax(custom, 1)) < 1.01 * log_loss(y[2000:], own)


def test_a_custom_softmax_gives_the_built_in_probabilities_on_separate_classes():
    def objective(scores, data):
        p = softmax(scores, axis=1)
        return p - np.eye(3)[data.get_label().astype(int)], 1.5 * p * (1 - p)

    x, y = make_blobs(390, centers=[[-4, -4], [4, 4], [-4, 4]], random_state=1)
    custom, own = (
        fit(x[5:], y[5:], **small(objective=o, num_class=3)) for o in (objective, "multiclass")
    )
    np.testing.assert_allclose(softmax(custom.predict(x), axis=1), own.predict(x), rtol=0.01)


@pytest.mark.filterwarnings("ignore:No column varies")
@pytest.mark.parametrize("boosting", ["gbnn", "grownet", "resfgb"])
@pytest.mark.parametrize("boost_from_average", [True, False])
@pytest.mark.parametrize("n_copies", [1, 50])
@pytest.mark.parametrize(
    ("params", "labels", "expected"),
    [
        ({"objective": "regression"}, [-1.0, 1.0, -2.0, 7.0], 1.25),
        ({"objective": "poisson"}, [0, 1, 2, 9], 3),
        ({"objective": "binary"}, [0, 1, 1, 1], 0.75),
        ({"objective": "multiclass", "num_class": 3}, [0, 1, 2, 0], [0.5, 0.25, 0.25]),
        ({"objective": "multiclassova", "num_class": 3}, [0, 1, 2, 0], [0.5, 0.25, 0.25]),
    ],
)
def test_a_constant_column_gives_the_mean_label(
    boosting, boost_from_average, n_copies, params, labels, expected
):
    x, y = np.ones((4 * n_copies, 1)), np.tile(labels, n_copies)
    params = small(boosting=boosting, boost_from_average=boost_from_average, **params)
    booster = fit(x, y, 2, **params)
    np.testing.assert_allclose(booster.predict(x)[0], expected, rtol=1e-9)


def test_groups_of_columns_can_be_positions_a_string_or_names(rng):
    x = pd.DataFrame(rng.normal(size=(100, 4)), columns=[*"abcd"])
    by_position, by_string, by_name = (
        fit(x, x.sum(axis=1), 1, **small(interaction_constraints=groups)).predict(x)
        for groups in ([[0, 1], [1, 2]], "[0,1],[1,2]", [["a", "b"], {"b", "c"}])
    )
    assert by_position.std() > 0
    np.testing.assert_array_equal(by_string, by_position)
    np.testing.assert_array_equal(by_name, by_position)


def test_columns_interact_only_within_their_groups(rng):
    x = pd.DataFrame(rng.normal(size=(600, 4)), columns=[*"abcd"])
    y = x.a * x.b + x.a * x.c + x.c + x.d
    constraints = {"interaction_constraints": [[0, 1], [1, 2]], "monotone_constraints": {"c": 1}}
    booster = fit(x, y, 6, num_members=4, hidden_size=16, **constraints)

    def change(*names):
        return booster.predict(x.assign(**{name: x[name] + 1 for name in names})) - booster.predict(
            x
        )

    assert not change("d").any()
    assert change("c").min() >= 0 < change("c").mean()
    np.testing.assert_allclose(change("a", "c"), change("a") + change("c"), atol=1e-5)
    assert np.std(change("a", "b") - change("a") - change("b")) > 0.1


def test_an_overfitted_normal_distribution_still_covers_new_rows(rng):
    x = rng.normal(size=(3000, 10))
    y = np.sin(2 * x[:, :5]).sum(1) + 0.3 * rng.normal(size=3000)
    booster = fit(x[:800], y[:800], objective="normal", num_members=2, epochs_per_round=12)
    mean, log_deviation = booster.predict(x[800:], raw_score=True).T
    is_inside = np.abs(y[800:] - mean) < 1.2816 * np.exp(log_deviation)
    assert is_inside.mean() == pytest.approx(0.8, abs=0.08)
