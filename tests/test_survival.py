"""Time to an event. test_objectives.py holds these objectives' gradients to autograd's."""

import pickle

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from objective_cases import boost_cells, draw_scores, draw_targets, objective_for, targets_of
from scipy import stats
from small_tasks import METHODS, small

import nnboost
from nnboost import Dataset, NNBoostError
from nnboost._metrics import make_metrics
from nnboost._objectives.survival import bounds
from nnboost._utils.concordance import concordance

AFT, COX = "survival:aft", "survival:cox"
NOISES = {"normal": stats.norm, "logistic": stats.logistic, "extreme": stats.gumbel_l}
TIMES = np.array([0.3, 1, 2])


def patients(n_rows=600, seed=0):
    """Weibull times, which suit both models, censored sooner where the first column is high."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, 3))
    centre = 0.6 * X[:, 0] + 0.4 * X[:, 1]
    time = np.exp(centre) * rng.weibull(2, n_rows)
    end = rng.exponential(3, n_rows) * np.exp(-0.3 * X[:, 0])
    truth = np.exp(-np.square(TIMES / np.exp(centre)[:, None]))
    return X, np.where(time < end, time, -end), truth


def as_bounds(signed):
    return {
        "label_lower_bound": abs(signed),
        "label_upper_bound": np.where(signed > 0, signed, np.inf),
    }


def params_of(objective, **params):
    noise = {"aft_loss_distribution": "extreme"} if objective == AFT else {}
    return small(objective=objective, **noise | params)


X, Y, _ = patients()
NEW_X, NEW_Y, TRUTH = patients(2000, seed=1)


def curve_error(booster):
    return np.abs(booster.predict_survival(NEW_X, TIMES) - TRUTH).mean()


def measured(targets, scores, **params):
    objective = objective_for(targets, **params)
    return {m.name: m(scores, targets) for m in make_metrics(objective.params, objective)}


@pytest.fixture(scope="module", params=[AFT, COX])
def booster(request):
    return nnboost.train(params_of(request.param), Dataset(X, Y), 4)


@pytest.mark.parametrize("noise", NOISES)
def test_aft_loss_is_scipys_and_curvature_autograds(noise):
    targets, scores = draw_targets("bounds"), draw_scores(1).requires_grad_()
    params = {"aft_loss_distribution": noise, "aft_loss_distribution_scale": 1.2}
    objective = objective_for(targets, objective=AFT, **params)
    lower, upper = (each.log().numpy() for each in bounds(targets))
    own = NOISES[noise](scores.detach()[:, 0], 1.2)
    likelihood = np.where(lower == upper, own.pdf(lower), own.sf(lower) - own.sf(upper))
    loss = objective.loss(scores, targets)
    assert_allclose(loss.detach() / targets.weight, -np.log(likelihood), atol=1e-9)
    (first,) = torch.autograd.grad(loss.sum(), scores, create_graph=True)
    (second,) = torch.autograd.grad(first.sum(), scores)
    curvature = objective.derivatives(scores.detach(), targets)[1]
    assert (curvature >= second - 1e-9).all()
    is_short = first.abs() < 2 * second  # longer steps are bounded
    assert is_short.sum() > 50
    torch.testing.assert_close(curvature[is_short], second[is_short])


@pytest.mark.parametrize("noise", NOISES)
@pytest.mark.parametrize("scale", [0.01, 1])
def test_aft_reaches_times_that_are_many_scales_apart(noise, scale):
    cell = np.arange(400) % 4
    time = np.array([1e-3, 1, 50, 1e5])[cell]
    targets = targets_of(time)
    params = {"aft_loss_distribution": noise, "aft_loss_distribution_scale": scale}
    found = boost_cells(objective_for(targets, objective=AFT, **params), targets, cell, 80)
    assert_allclose(found[:, 0], time, rtol=0.05)


@pytest.mark.parametrize("noise", [*NOISES, None])
def test_metrics_are_xgboosts(noise):
    xgboost = pytest.importorskip("xgboost")
    targets, scores = draw_targets("bounds" if noise else "time", bool(noise)), 2 * draw_scores(1)
    label, params = targets.label.numpy(), {"objective": COX, "eval_metric": ["cox-nloglik"]}
    fields = {"label": label[:, 0]}  # XGBoost's cox-nloglik ignores weights
    if noise:
        params = {"objective": AFT, "eval_metric": ["aft-nloglik", "interval-regression-accuracy"]}
        params |= {"aft_loss_distribution": noise, "aft_loss_distribution_scale": 0.8}
        fields = {"label_lower_bound": label[:, 0], "label_upper_bound": label[:, 1]}
    rows = xgboost.DMatrix(scores, weight=targets.weight, base_margin=scores, nthread=1, **fields)
    theirs, own = {}, params | {"eta": 0, "nthread": 1}
    trees = xgboost.train(own, rows, 1, evals=[(rows, "")], evals_result=theirs, verbose_eval=False)
    params["metric"] = params.pop("eval_metric")
    expected = {name: values[0] for name, values in theirs[""].items()}
    assert measured(targets, scores, **params) == pytest.approx(expected, rel=1e-4)
    predicted = objective_for(targets, **params).link(scores)[:, 0]
    assert_allclose(predicted, trees.predict(rows), rtol=1e-5)


@pytest.mark.parametrize("seed", range(4))
def test_concordance_counts_every_pair_whose_order_is_known(seed):
    targets = draw_targets("bounds", seed=seed)
    (lower, upper), weight = (each.numpy() for each in bounds(targets)), targets.weight.numpy()
    risk = np.random.default_rng(seed).integers(3**seed, size=len(weight)) / 7
    is_known = (upper[:, None] < lower) | ((upper[:, None] == lower) & (lower < upper))
    right = (1 + np.sign(risk[:, None] - risk)) / 2
    expected = np.average(right, weights=is_known * np.outer(weight, weight))
    assert concordance(risk, lower, upper, weight) == pytest.approx(expected)


@pytest.mark.parametrize("boosting", METHODS)
@pytest.mark.parametrize("objective", [AFT, COX])
def test_every_method_learns_the_order_and_the_curves(objective, boosting):
    params = params_of(objective, boosting=boosting, metric="concordance")
    booster = nnboost.train(params, Dataset(X, Y), 7, [Dataset(NEW_X, NEW_Y)])
    assert booster.best_score["valid_0"]["concordance"] > 0.74
    assert curve_error(booster) < 0.06  # The best curve for all rows has 0.2.


def test_a_dmatrix_and_every_form_of_the_label_give_one_model(booster):
    xgboost = pytest.importorskip("xgboost")
    features, signed = X[:200].astype(np.float32), Y[:200].astype(np.float32)
    both = np.column_stack([*as_bounds(signed).values()])
    forms = [
        Dataset(features, **as_bounds(signed)),
        Dataset(features, both),
        xgboost.DMatrix(features, abs(signed), nthread=1, **as_bounds(signed)),
        Dataset(features, signed),
    ]
    params = params_of(booster.params["objective"])
    first, *others = (nnboost.train(params, each, 1).predict(X) for each in forms)
    for other in others:
        assert_allclose(other, first, rtol=1e-5)


def test_other_objectives_read_the_label_and_not_the_bounds():
    assert nnboost.train(small(), Dataset(X, Y, **as_bounds(Y)), 1).predict(X).ndim == 1
    with pytest.raises(NNBoostError, match="no label"):
        nnboost.train(small(), Dataset(X, **as_bounds(Y)), 1)


def test_bounds_survive_a_file_and_cv(tmp_path):
    Dataset(X, **as_bounds(Y)).save_binary(tmp_path / "rows.bin")
    curves = nnboost.cv(params_of(AFT), Dataset(tmp_path / "rows.bin"), 2, nfold=2)
    first, second = curves["valid aft-nloglik-mean"]
    assert second < first


@pytest.mark.parametrize(("objective", "factor"), [(AFT, 0.6), (COX, -1.2)])
def test_curves_take_the_init_score(objective, factor):
    rows = Dataset(X[:, 1:], Y, init_score=factor * X[:, 0])
    booster = nnboost.train(params_of(objective), rows, 2)
    found = booster.predict_survival(NEW_X[:, 1:], TIMES, init_score=factor * NEW_X[:, 0])
    assert np.abs(found - TRUTH).mean() < 0.06


@pytest.mark.parametrize("objective", [AFT, COX])
def test_the_regressors_score_is_the_concordance(objective):
    weight, both = 1.0 + (NEW_X[:, 2] > 0), np.column_stack([*as_bounds(NEW_Y).values()])
    model = nnboost.LGBMRegressor(n_estimators=1, **params_of(objective, metric="concordance"))
    model.fit(X, Y, eval_set=[(NEW_X, NEW_Y)], eval_sample_weight=[weight])
    expected = pytest.approx(model.best_score_["valid_0"]["concordance"], abs=1e-4)
    assert [model.score(NEW_X, label, weight) for label in (NEW_Y, both)] == [expected] * 2


def test_a_given_scale_is_that_of_the_curves():
    params = small(objective=AFT, aft_loss_distribution_scale=0.7)
    booster = nnboost.train(params, Dataset(X[:100], Y[:100]), 1)
    expected = stats.lognorm(0.7, scale=booster.predict(X)[:, None]).sf([0, 1, np.inf])
    assert_allclose(booster.predict_survival(X, [0, 1, np.inf]), expected)


def test_curves_are_saved_and_belong_to_their_round(booster, tmp_path):
    params, path = params_of(booster.params["objective"]), tmp_path / "run.nnb"
    short = nnboost.train(params, Dataset(X, Y), 2, callbacks=[nnboost.checkpoint(path, 1)])
    resumed = nnboost.train(params, Dataset(X, Y), 4, callbacks=[nnboost.checkpoint(path, 1)])
    continued = nnboost.train(params, Dataset(X, Y), 2, init_model=short)
    loaded = nnboost.Booster(model_str=booster.model_to_string())
    for copy in (loaded, pickle.loads(pickle.dumps(booster)), resumed, continued):
        for expected, n_rounds in ((short, 2), (booster, None)):
            found = copy.predict_survival(X, TIMES, n_rounds)
            assert_array_equal(found, expected.predict_survival(X, TIMES))


def test_a_changed_model_has_curves_that_suit_it(booster):
    rows, labels, _ = patients(seed=2)
    params = params_of(booster.params["objective"])
    with pytest.warns(UserWarning, match="too few"):
        censored = nnboost.train(params, Dataset(X[:20], -abs(Y[:20])), 1, init_model=booster)
    blended = nnboost.blend([booster, censored], Dataset(rows, labels))
    for changed in (censored, blended, booster.refit(rows, labels, 0.5)):
        assert curve_error(changed) < 0.06
    slower = booster.recalibrate(rows, 3 * labels).predict_survival(NEW_X, 3 * TIMES)
    assert np.abs(slower - TRUTH).mean() < 0.06


def test_xgboosts_model_joins_a_blend_only_under_its_own_objective(booster):
    xgboost = pytest.importorskip("xgboost")
    rows, valid = xgboost.DMatrix(X, Y, nthread=1, **as_bounds(Y)), Dataset(NEW_X, NEW_Y)
    for objective in (AFT, COX):
        trees = xgboost.train({"objective": objective, "max_depth": 2, "nthread": 1}, rows, 10)
        if objective == booster.params["objective"]:
            assert curve_error(nnboost.blend([trees], valid)) < 0.08
        else:  # Both links are exp, but a longer time is a lower hazard.
            with pytest.raises(NNBoostError, match="do not mean the same"):
                nnboost.blend([trees, booster], valid)


def test_attributions_and_exports_give_the_prediction(booster, tmp_path):
    expected = booster.predict(X[:20])
    assert_allclose(np.exp(booster.predict(X[:20], pred_contrib=True).sum(1)), expected, rtol=1e-5)
    assert_allclose(booster.to_torch()(torch.from_numpy(X[:20])).detach(), expected, rtol=1e-4)
    runtime = pytest.importorskip("onnxruntime")
    booster.to_onnx(tmp_path / "model.onnx", dtype="float64")
    (found,) = runtime.InferenceSession(tmp_path / "model.onnx").run(None, {"features": X[:20]})
    assert_allclose(found, expected, rtol=1e-4)


@pytest.mark.parametrize("decimals", [0, 1, 9])
@pytest.mark.parametrize("n_rows", [18, 25, 90, 3000])
def test_the_baseline_is_kaplan_and_meiers_in_steps_of_five_events(n_rows, decimals):
    time = patients(n_rows)[1]
    time = np.sign(time) * (abs(time).round(decimals) + 1)
    targets, events = targets_of(time), time[time > 0]
    curves = objective_for(targets, objective=COX).curves(0 * targets.label, targets, targets)
    knots = curves.times[1:]
    assert np.diff((events[:, None] <= curves.times).sum(0)).min() >= 5
    if decimals == 9:
        assert not np.isin(knots, abs(time)).any()
    known = stats.CensoredData.right_censored(abs(time), time < 0)
    expected = stats.ecdf(known).sf.evaluate(knots)
    assert_allclose(curves(np.zeros((1, 1)), knots)[0], expected, atol=1e-5)


def test_the_baseline_counts_a_weight_of_two_as_two_rows():
    counts = np.arange(len(Y)) % 3
    sets = targets_of(np.ceil(2 * Y), counts), targets_of(np.ceil(2 * Y).repeat(counts))
    scores = X[:, :1], X[:, :1].repeat(counts, 0)
    weighted, repeated = (
        objective_for(each, objective=COX).curves(torch.tensor(own), each, each)
        for each, own in zip(sets, scores, strict=True)
    )
    assert_allclose(weighted(X[:, :1], TIMES), repeated(X[:, :1], TIMES), atol=1e-5)


@pytest.mark.parametrize(
    ("params", "fields", "message"),
    [
        ({}, {"label_lower_bound": [1, 2]}, "needs both"),
        ({}, {"label_lower_bound": [1, np.nan], "label_upper_bound": [1, 2]}, "row 1 is NaN"),
        ({}, {"label": [[1, 1], [3, 2]]}, "2 at row 1, column 1: bounds must"),
        ({}, {"label": [[-1, 1], [1, 2]]}, "-1 at row 0, column 0"),
        ({}, {"label": [[1, 1], [np.nan, 2]]}, "nan at row 1"),
        ({}, {"label": [[2, 2], [0, 0]]}, "row 1.*above zero"),
        ({}, {"label": [[1, 1, 1]] * 2}, "two of bounds, not 3"),
        ({}, {"label": [[0, 5], [1, 8]]}, "event flag"),
        ({}, {"label": [[5, 0], [8, 1]]}, "event flag"),
        ({"objective": COX}, {"label": [0, 1]}, "event flag"),
        ({}, {"label": [-1, -2]}, "needs an event"),
        ({"objective": COX}, {"label": [1, -2], "weight": [0, 1]}, "needs an event"),
        ({"objective": COX}, {"label": [[1, 1], [1, 2]]}, "row 1.*use survival:aft"),
        ({"objective": COX, "metric": "aft-nloglik"}, {"label": [1, 2]}, "has concordance, cox"),
        ({"metric": "l2"}, {"label": [1, 2]}, "does not match"),
        ({"objective": "l2", "metric": "concordance"}, {"label": [1, 2]}, "no survival metric"),
        ({"objective": "l2"}, {"label": [[1, 1], [1, np.inf]]}, "inf at row 1"),
        ({"aft_loss_distribution": "weibull"}, {"label": [1, 2]}, "'extreme'"),
    ],
)
def test_bad_input_names_its_cause(params, fields, message):
    with pytest.raises(NNBoostError, match=message):
        nnboost.train({"objective": AFT} | params, Dataset([[0], [1]], **fields), 1)


def test_curves_that_cannot_be_drawn_are_refused(booster):
    for times in (-1, [np.nan], [[1, 2]], ["1"], np.timedelta64(1, "D")):
        with pytest.raises(NNBoostError, match="times must"):
            booster.predict_survival(X[:2], times)
    with pytest.raises(NNBoostError, match="needs objective"):
        nnboost.train(small(), Dataset(X[:9], Y[:9]), 1).predict_survival(X[:2], 1)
    few = nnboost.train(params_of(booster.params["objective"]), Dataset(X[:9], Y[:9]), 1)
    with pytest.raises(NNBoostError, match="10 events"):
        few.predict_survival(X[:2], 1)
