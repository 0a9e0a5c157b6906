"""Predicting beyond the training rows: later dates, and numbers outside their range."""

import re
import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.stats import multivariate_normal, norm
from test_process_group import on_ranks

import nnboost
from nnboost._boosting.offsets.forecast import _log_likelihoods
from nnboost._boosting.offsets.periods import Periods
from nnboost._boosting.offsets.slopes import end_slope
from nnboost._utils.privacy import MIN_ROWS

pytestmark = pytest.mark.filterwarnings("ignore:In most of these rows")
ROOT = Path(__file__).parents[1]
FAST = {"preset": "fast", "max_tables": 0, "num_threads": 1, "verbosity": -1}


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def fit(x, y, n_rounds=3, **params):
    return nnboost.train(FAST | params, nnboost.Dataset(x, y), n_rounds)


def rmse(predicted, y):
    return np.sqrt(np.mean(np.square(predicted - y)))


def daily(rng, n_days, rows_a_day):
    day = np.arange(n_days).repeat(rows_a_day)
    dates = pd.Timestamp("2021-01-01") + pd.to_timedelta(day, "D")
    return pd.DataFrame({"x": rng.normal(size=len(day)), "at": dates}), day


@pytest.mark.parametrize("n_days", [270, 730])
def test_a_recent_jump_holds_for_the_next_weeks(rng, n_days):
    x, day = daily(rng, n_days + 30, 3)
    mean, is_old = x.x + 2 * (day >= n_days - 25), day < n_days
    booster = fit(x[is_old], (mean + 0.3 * rng.normal(size=len(x)))[is_old])
    assert rmse(booster.predict(x[~is_old]), mean[~is_old]) < 0.25


def test_an_event_that_has_passed_does_not_hold(rng):
    x, day = daily(rng, 860, 2)
    y = x.x + 4 * (abs(day - 770) < 7) + 0.3 * rng.normal(size=len(x))
    assert rmse(fit(x[day < 800], y[day < 800]).predict(x[day >= 800]), x.x[day >= 800]) < 0.3


def test_steady_growth_goes_on_and_then_flattens(rng):
    x, day = daily(rng, 1100, 1)
    booster = fit(x[:1000], (day / 100 + 0.3 * rng.normal(size=1100))[:1000])
    assert rmse(booster.predict(x[1000:]), day[1000:] / 100) < 0.25
    assert booster.predict(x[:1].assign(at=pd.Timestamp("2060-01-01"))) < 14


def test_a_season_goes_on_in_its_first_year(rng):
    x, day = daily(rng, 365, 4)
    mean = np.sin(2 * np.pi * day / 365)
    booster = fit(x[day < 270], (mean + 0.3 * rng.normal(size=len(x)))[day < 270])
    assert rmse(booster.predict(x[day >= 270]), mean[day >= 270]) < 0.3


def test_a_jump_is_not_credited_to_a_column_that_drifted_too(rng):
    x, day = daily(rng, 900, 2)
    x["fuel"] = np.where(day < 800, day / 800, 0.1) + 0.02 * rng.normal(size=len(x))
    y = 2 * (day > 500) + 0.3 * rng.normal(size=len(x))
    booster = fit(x[day < 800], y[day < 800])
    assert booster.predict(x[day >= 800]).mean() == pytest.approx(2, abs=0.3)


@pytest.mark.parametrize("objective", ["poisson", "binary", "regression_l1"])
def test_the_level_is_in_the_units_of_the_raw_score(rng, objective):
    x, day = daily(rng, 830, 4)
    score = 2.0 * (day > 650) - 1
    y = {
        "poisson": rng.poisson(np.exp(score)),
        "binary": rng.logistic(size=len(x)) < score,
        "regression_l1": score + rng.standard_t(2, len(x)),
    }[objective]
    booster = fit(x[day < 800], y[day < 800], objective=objective)
    assert booster.predict(x[day >= 800], raw_score=True).mean() == pytest.approx(1, abs=0.3)


@pytest.mark.parametrize(("objective", "size"), [("tweedie", 1000.0), ("binary", 1)])
def test_periods_without_an_event_do_not_move_the_level(rng, objective, size):
    x, day = daily(rng, 530, 3)
    y = size * np.isin(np.arange(len(x)), rng.choice(1400, 15, replace=False))
    rates = fit(x[day < 500], y[day < 500], 1, objective=objective).predict(x.assign(x=0.0)) / size
    assert rates == pytest.approx(0.01, rel=0.4)


@pytest.fixture(scope="module")
def shops():
    """Twelve shops whose levels wander apart, and a model with every kind of offset."""
    rng = np.random.default_rng(0)
    x, day = daily(rng, 230, 12)
    x["shop"] = pd.Categorical(np.tile([*"abcdefghijkl"], 230))
    levels = rng.normal(0, 0.1, (230, 12)).cumsum(0).ravel()
    y = x.x + levels + np.sin(day / 58) + 0.3 * rng.normal(size=len(x))
    booster = fit(x[day < 220], y[day < 220], linear_tree=["x"])
    offsets = booster._predictor.model.terms[0].model.offsets
    assert [type(each).__name__ for each in offsets] == ["Level", "Season", "Level", "Slopes"]
    return booster, x, y, day >= 220


def test_each_category_keeps_its_latest_level(shops):
    booster, x, y, is_new = shops
    assert rmse(booster.predict(x[is_new]), y[is_new]) < 0.55


def test_offsets_survive_saving_and_both_exports(shops, tmp_path):
    runtime = pytest.importorskip("onnxruntime")
    booster, x, _, is_new = shops
    rows = x[is_new].assign(x=lambda own: 10 * own.x).reset_index(drop=True)
    for place, name in enumerate(rows):
        rows.loc[place, name] = None
    expected, matrix = booster.predict(rows), booster.to_matrix(rows)
    assert np.isfinite(expected).all()
    loaded = nnboost.Booster(model_str=booster.model_to_string())
    np.testing.assert_array_equal(loaded.predict(rows), expected)
    with torch.no_grad():
        assert booster.to_torch()(torch.tensor(matrix)).numpy() == pytest.approx(expected, abs=1e-4)
    booster.to_onnx(tmp_path / "model.onnx", dtype="float64")
    session = runtime.InferenceSession(tmp_path / "model.onnx")
    (found,) = session.run(None, {session.get_inputs()[0].name: matrix})
    assert found.ravel() == pytest.approx(expected, abs=1e-4)


def test_a_compact_model_makes_the_same_forecast(shops):
    booster, x, y, is_new = shops
    small = booster.compact(nnboost.Dataset(x[~is_new], y[~is_new]), tolerance=0.5)
    rows = x[is_new].assign(x=10.0)
    assert small is not booster
    assert rmse(small.predict(rows), booster.predict(rows)) < 0.4


def test_no_period_is_made_of_a_few_rows(rng):
    dates = np.r_[-1e9, rng.integers(40, size=60), np.full(100, 20.5), np.nan]
    periods = Periods.of(dates, 64)
    assert periods.indicators(dates[:, None]).sum(0).min() >= MIN_ROWS


def test_a_readings_likelihood_is_that_of_a_normal_distribution(rng):
    factors, series = rng.normal(size=(3, 6, 9)), rng.normal(size=(6, 20))
    covariances = factors @ factors.transpose(0, 2, 1)
    expected = [multivariate_normal(cov=each).logpdf(series.T).mean() for each in covariances]
    found = _log_likelihoods(covariances, series) - 3 * np.log(2 * np.pi)
    assert found == pytest.approx(expected)


def test_linear_tree_carries_a_trend_on(rng):
    x, day = daily(rng, 1186, 1)
    y = 100 + 0.2 * day + 10 * (day % 7 > 4) + rng.normal(0, 3, len(day))
    for table in (pd.DataFrame({"day": day, "weekday": day % 7}), x):
        booster = fit(table[:1096], y[:1096], 5, linear_tree=True)
        assert rmse(booster.predict(table[1096:]), y[1096:]) < 4


@pytest.mark.parametrize(
    ("params", "expected"),
    [
        ({"linear_tree": True}, 1),
        ({"linear_tree": ["price"]}, 1),
        ({"linear_tree": True, "monotone_constraints": {"price": -1}}, 1),
        ({"linear_tree": True, "monotone_constraints": {"price": 1}}, 0),
        ({"linear_tree": True, "interaction_constraints": [["x"]]}, 0),
        ({"linear_tree": [0]}, 0),
        ({}, 0),
    ],
)
def test_a_price_response_goes_on_below_the_lowest_price_if_it_may(rng, params, expected):
    x = pd.DataFrame({"x": rng.normal(size=1000), "price": rng.uniform(0, 1, 1000)})
    booster = fit(x, -2.5 * x.price + np.sin(2 * x.x) + 0.3 * rng.normal(size=1000), 1, **params)
    rise = booster.predict(x.assign(price=-0.4)) - booster.predict(x.assign(price=0.0))
    assert rise == pytest.approx(expected, abs=0.25 * expected + 0.01)


def test_linear_tree_does_not_run_away_along_a_column_that_levels_off(rng):
    x = pd.DataFrame({"x": rng.normal(size=3000), "dose": rng.uniform(0, 10, 3000)})
    booster = fit(x, 3 * x.dose.clip(upper=3) + 0.3 * rng.normal(size=3000), linear_tree=True)
    assert booster.predict(x.assign(dose=15.0)).mean() == pytest.approx(9, abs=0.7)


@pytest.mark.parametrize(("knee", "expected"), [(0.3, 0), (0.85, 0), (1, 3)])
def test_the_slope_is_that_of_the_end(rng, knee, expected):
    x = rng.random(5000)
    effects = 3 * x.clip(max=knee) + 0.05 * rng.normal(size=5000)
    assert end_slope(x, effects[:, None], np.ones(5000)) == pytest.approx(expected, abs=0.15)


def test_a_bump_near_the_end_is_no_new_slope(rng):
    x = rng.random(20_000)
    effects = 3 * x + rng.normal(0, 0.15, 100)[(100 * x).astype(int)] - 0.3 * (x > 0.97)
    assert end_slope(x, effects[:, None], np.ones(len(x))) == pytest.approx(3, abs=0.5)


def test_linear_tree_is_never_dropped_silently(rng):
    x = pd.DataFrame({"x": rng.normal(size=100), "town": rng.choice([*"ab"], 100)})
    with pytest.raises(nnboost.NNBoostError, match="linear_tree names 'y'"):
        fit(x, x.x, linear_tree=["y"])
    with pytest.raises(nnboost.NNBoostError, match="linear_tree names column 2"):
        fit(x, x.x, linear_tree=[2])
    with pytest.warns(UserWarning, match="linear_tree has no effect on 'town'"):
        fit(x, x.x, 1, linear_tree=["town"])
    dataset, flat = nnboost.Dataset(x, x.x), fit(x, x.x, 1)
    with pytest.warns(UserWarning, match="linear_tree has no effect"):
        nnboost.train(FAST | {"linear_tree": True}, dataset, 1, init_model=flat)


def bounds(booster, x):
    """Of an 80% interval."""
    found = booster.predict(x)
    is_normal = booster.params["objective"] == "normal"
    return (norm.ppf([0.1, 0.9], found[:, :1], found[:, 1:]) if is_normal else found).T


INTERVALS = [{"objective": "quantile", "alpha": [0.1, 0.9]}, {"objective": "normal"}]


@pytest.mark.parametrize("params", INTERVALS)
def test_an_interval_covers_the_future_of_a_wandering_level(rng, params):
    covered = []
    for _ in range(18):  # one series' coverage has a deviation of 0.3
        x, day = daily(rng, 430, 3)
        y = x.x + rng.normal(0, 0.1, 430).cumsum()[day] + rng.normal(0, 0.2, len(x))
        low, high = bounds(fit(x[day < 400], y[day < 400], 1, **params), x[day >= 400])
        covered.append(y[day >= 400].between(low, high).mean())
    assert 0.7 < np.mean(covered) < 0.93


@pytest.mark.parametrize("params", INTERVALS)
def test_recalibrating_restores_the_coverage(rng, params):
    x, noise = rng.normal(size=(3000, 2)), rng.normal(size=3000)
    old, y = fit(x[:500], x[:500, 0] + 0.3 * noise[:500], **params), x[:, 0] + 2 + noise
    before = old.predict(x)
    new = old.recalibrate(x[500:1500], y[500:1500])
    low, high = bounds(nnboost.Booster(model_str=new.model_to_string()), x[1500:])
    assert [np.mean(y[1500:] < low), np.mean(y[1500:] > high)] == pytest.approx([0.1] * 2, abs=0.04)
    np.testing.assert_array_equal(old.predict(x), before)
    with torch.no_grad():
        assert new.to_torch()(torch.tensor(x)).numpy() == pytest.approx(new.predict(x), abs=1e-4)


@pytest.mark.parametrize("params", INTERVALS)
def test_a_bias_that_comes_and_goes_widens_an_interval_to_both_sides(rng, params):
    x = rng.normal(size=(1500, 2))
    y, spell = x[:, 0] + 0.3 * rng.normal(size=1500), np.repeat([0, 1.2, 1.2, 0], 125)
    new = fit(x[:500], y[:500], **params).recalibrate(x[500:1000], y[500:1000] + spell)
    low, high = bounds(new, x[1000:])
    assert np.mean((low + high) / 2 - y[1000:]) == pytest.approx(0, abs=0.15)
    assert 0.7 < np.mean((low < y[1000:] + spell) & (y[1000:] + spell < high)) < 0.9


def test_an_estimator_is_recalibrated_with_weights_after_a_refit(rng):
    x, weight = rng.normal(size=(200, 2)), rng.random(200)
    model = nnboost.LGBMRegressor(n_estimators=1, **FAST).fit(x, x[:, 0])
    model._Booster = model.booster_.refit(x, x[:, 1])
    errors = model.recalibrate(x, x[:, 0] + 5, weight).predict(x) - (x[:, 0] + 5)
    assert errors @ weight == pytest.approx(0, abs=1e-6)
    with pytest.raises(nnboost.NNBoostError, match="at least 30 rows"):
        model.recalibrate(x[:29], x[:29, 0])


@pytest.mark.parametrize(
    "params",
    [
        {"objective": "multiclass", "num_class": 3},
        {"objective": "lambdarank"},
        {"objective": lambda scores, data: (scores - data.get_label(), np.ones(len(scores)))},
        {"boosting": "grownet"},
        {"boosting": "resfgb"},
    ],
)
def test_validation_scores_include_the_offsets_under_any_task(rng, params):
    x, day = daily(rng, 100, 3)
    x.loc[::20, "at"], x.loc[7, "at"], x.loc[9, "x"] = pd.NaT, pd.Timestamp("1900-01-01"), np.inf
    y, weight = day // 34, 1.0 * (np.arange(300) % 11 > 0)
    groups = [30] * 10 if params.get("objective") == "lambdarank" else None
    data, seen = nnboost.Dataset(x, y, weight=weight, group=groups), []

    def watch(predicted, _):
        seen.append(predicted.copy())
        return "none", 0, False

    params = FAST | params | {"linear_tree": True, "metric": "none"}
    booster = nnboost.train(params, data, 1, valid_sets=[data], feval=watch)
    assert booster._predictor.model.terms[0].model.offsets
    assert np.isfinite(seen[0]).all()
    assert seen[0] == pytest.approx(booster.predict(x), abs=1e-4)


def test_ranks_that_each_hold_a_part_of_the_time_find_one_level(rng):
    x, day = daily(rng, 430, 3)
    x["shop"] = pd.Categorical(np.tile([*"abc"], 430))
    mean = x.x + 2 * (day > 350)
    y, params = mean + 0.3 * rng.normal(size=len(x)), {"distributed": True, "linear_tree": ["x"]}
    shards = [day < 300, (day >= 300) & (day < 400)]
    first, second = on_ranks(lambda _, own: fit(x[own], y[own], 2, **params), shards)
    assert first.model_to_string() == second.model_to_string()
    assert rmse(first.predict(x[day >= 400]), mean[day >= 400]) < 0.3


def test_the_code_of_the_manual_runs():
    pytest.importorskip("mapie")
    page, found = (ROOT / "docs" / "forecasting.md").read_text(encoding="utf-8"), {}
    code = "\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL))
    exec(code.replace("verbosity=-1", "n_estimators=3, **FAST"), {"FAST": FAST}, found)
    assert max(found["errors"].values()) < 1.5
    assert found["rise"] == pytest.approx(8, abs=1)
    for low, high in ((found["low"], found["high"]), found["intervals"][..., 0].T):
        assert 0.65 < found["y"][700:].between(low, high).mean() < 0.95


def test_the_example_for_mlforecast_and_skforecast():
    """They need an older pandas than the extra `dev` installs, so they are not part of it."""
    pytest.importorskip("mlforecast")
    pytest.importorskip("skforecast")
    found = runpy.run_path(str(ROOT / "examples" / "forecast_libraries.py"))
    assert max(found["mlforecast_error"], found["skforecast_error"]) < 1.5


@pytest.mark.parametrize(
    ("date", "n_rows", "linear_tree"),
    [("2200-01-01", 1, False), ("1970-01-01", 50, True), ("9999-12-31", 50, True)],
)
def test_a_placeholder_date_is_as_good_as_a_missing_one(rng, date, n_rows, linear_tree):
    x, day = daily(rng, 330, 2)
    x["at"], y = x["at"].dt.as_unit("s"), x.x + day / 100 + 0.3 * rng.normal(size=len(x))
    odd, missing, rows = x.copy(), x.copy(), rng.choice(600, n_rows, replace=False)
    odd.loc[rows, "at"], missing.loc[rows, "at"] = pd.Timestamp(date), pd.NaT
    with pytest.warns(UserWarning, match="'at' has dates that are many years from the others"):
        booster = fit(odd[:600], y[:600], 1, linear_tree=linear_tree)
    loaded = nnboost.Booster(model_str=booster.model_to_string())
    expected = fit(missing[:600], y[:600], 1, linear_tree=linear_tree).predict(missing)
    assert loaded.predict(odd) == pytest.approx(expected)
    assert loaded.predict(odd.iloc[rows[0]].to_dict()) == pytest.approx(expected[rows[0]], abs=1e-4)
    assert rmse(expected[600:], y[600:]) < 0.45


def test_only_the_time_column_has_placeholders(rng):
    x, _ = daily(rng, 400, 1)
    x["at"] = x["at"].dt.as_unit("s")
    x["born"] = x["at"].mask(x.index == 3, pd.Timestamp("1900-01-01")) - pd.Timedelta(days=9000)
    x["valid_to"] = x["at"].mask(x.index > 100, pd.Timestamp("9999-12-31"))
    with pytest.warns(UserWarning, match="'valid_to' has dates"):
        booster = fit(x, x.x, 1)
    assert np.isnan(booster.to_matrix(x)).sum(0).tolist() == [0, 0, 0, 299]
    assert booster._predictor.model.terms[0].model.offsets[0].column == [1]


def test_a_mistyped_year_does_not_move_the_end_of_the_training_dates(rng):
    x, day = daily(rng, 600, 2)
    x.loc[1000, "at"] += pd.DateOffset(years=1)
    booster = fit(x[day < 540], (day / 50 + 0.1 * rng.normal(size=1200))[:1080], linear_tree=True)
    assert rmse(booster.predict(x[day >= 540]), day[day >= 540] / 50) < 0.2


def test_infinite_and_missing_dates_have_finite_scores(shops):
    booster, x, _, _ = shops
    matrix = booster.to_matrix(x[:3])
    matrix[:, 1] = np.inf, -np.inf, np.nan
    with torch.no_grad():
        assert booster.to_torch()(torch.tensor(matrix)).abs().max() < 10


@pytest.mark.parametrize("is_date", [True, False])
def test_linear_tree_does_not_read_a_recent_jump_as_a_trend(rng, is_date):
    x, day = daily(rng, 760, 3)
    x, mean = x if is_date else x.assign(at=day), x.x + 2 * (day >= 705)
    booster = fit(x[day < 730], (mean + 0.3 * rng.normal(size=len(x)))[day < 730], linear_tree=True)
    last, later = booster.predict(x.iloc[[2195, -1]].assign(x=0.0))
    assert later == pytest.approx(last, abs=0.05)


@pytest.mark.parametrize("place", [0.5, 0.8, 0.9, 0.966, 0.99])
@pytest.mark.parametrize(("slope", "jump"), [(0, 2), (3, 2), (3, -2)])
def test_a_jump_does_not_change_the_slope(rng, place, slope, jump):
    x = rng.random(2000)
    effects = slope * x + jump * (x > place) + 0.3 * rng.normal(size=2000)
    assert end_slope(x, effects[:, None], np.ones(2000)) == pytest.approx(slope, abs=0.2)


def test_a_bend_near_the_end_is_no_jump(rng):
    x = rng.random(2000)
    effects = 10 * (x - 0.88).clip(min=0) + 0.1 * rng.normal(size=2000)
    assert end_slope(x, effects[:, None], np.ones(2000)) == pytest.approx(10, rel=0.15)
