"""XGBoost's objectives, metrics and `alpha`, against XGBoost itself."""

import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose
from objective_cases import N_ROWS, SIZES, draw_scores, draw_targets
from small_tasks import small

import nnboost
from nnboost import NNBoostError
from nnboost._metrics import make_metrics
from nnboost._objectives import make_objective
from nnboost._params import overridden, parse, warn_about_unused
from nnboost.tuning import _by_main_name

xgboost = pytest.importorskip("xgboost")

THREE = {"num_class": 3}
QUANTILE = {"objective": "reg:quantileerror"}


def untrained(params, targets, scores):
    """XGBoost's booster without a tree, and rows on which its raw scores are `scores`."""
    rows = xgboost.DMatrix(np.zeros((N_ROWS, 1)), targets.label.numpy(), base_margin=scores.numpy())
    if targets.query is not None:
        rows.set_group(SIZES)
    else:
        rows.set_weight(targets.weight.numpy())
    return xgboost.train(params | {"nthread": 1, "verbosity": 0}, rows, 0), rows


@pytest.mark.parametrize(
    ("kind", "params", "names"),
    [
        ("real", {"objective": "reg:squarederror"}, "rmse mae mphe"),
        ("real", {"objective": "reg:pseudohubererror"}, "mphe"),
        ("real", {"objective": "reg:absoluteerror", "huber_slope": 2.5}, "mphe"),
        ("real", QUANTILE | {"quantile_alpha": 0.3, "alpha": 0.7}, "quantile mphe"),
        ("count", {"objective": "count:poisson"}, "poisson-nloglik rmsle"),
        ("count", {"objective": "reg:tweedie"}, "tweedie-nloglik@1.2 tweedie-nloglik@1.5"),
        ("positive", {"objective": "reg:gamma"}, "gamma-nloglik gamma-deviance"),
        ("binary", {"objective": "binary:logistic"}, "logloss error error@0.7 auc aucpr"),
        ("chance", {"objective": "reg:logistic"}, "logloss error rmse"),
        ("class", {"objective": "multi:softprob", **THREE}, "mlogloss aucpr"),
        ("grade", {"objective": "rank:ndcg"}, "ndcg@3 ndcg@3- ndcg-"),
        ("hit", {"objective": "rank:map"}, "map@3 map@3- map- pre@4 pre"),
    ],
    ids=str,
)
@pytest.mark.parametrize("tied", [False, True])
def test_metrics_have_xgboosts_values(kind, params, names, tied):
    targets = draw_targets(kind.replace("hit", "grade"), weighted=kind not in ("grade", "hit"))
    if kind == "hit":
        targets.label.clamp_(max=1)
    scores = draw_scores(params.get("num_class", 1))
    scores = scores.round() if tied else scores
    for name in names.split() + ["merror"] * (kind == "class" and not tied):
        booster, rows = untrained(params | {"eval_metric": name}, targets, scores)
        expected = float(booster.eval(rows).rpartition(":")[2])
        parsed = parse(params | {"eval_metric": name})
        [metric] = make_metrics(parsed, make_objective(parsed, targets))
        assert metric(scores, targets) == pytest.approx(expected, rel=1e-3 if tied else 1e-5), name
        assert metric.maximize == name.startswith(("auc", "ndcg", "map", "pre"))


def test_a_result_takes_lightgbms_name_unless_that_is_asked_for_too():
    def names(metric):
        parsed = parse({"objective": "poisson", "metric": metric})
        objective = make_objective(parsed, draw_targets("count"))
        return [each.name for each in make_metrics(parsed, objective)]

    assert names("poisson-nloglik") == ["poisson"]
    assert names("poisson-nloglik,poisson") == ["poisson-nloglik", "poisson"]


@pytest.mark.parametrize(
    ("kind", "params", "tolerance"),
    [
        ("real", {"objective": "reg:squarederror"}, 1e-3),
        ("real", {"objective": "reg:absoluteerror"}, 0.05),
        ("real", {"objective": "reg:pseudohubererror", "huber_slope": 4}, 0.05),
        ("real", QUANTILE | {"quantile_alpha": 0.8}, 0.05),
        ("positive", {"objective": "reg:squaredlogerror"}, 1e-3),
        ("positive", {"objective": "reg:gamma"}, 1e-3),
        ("count", {"objective": "count:poisson"}, 1e-3),
        ("count", {"objective": "reg:tweedie", "tweedie_variance_power": 1.3}, 1e-3),
        ("chance", {"objective": "reg:logistic"}, 1e-3),
        ("binary", {"objective": "binary:logistic", "scale_pos_weight": 3}, 1e-3),
        ("class", {"objective": "multi:softprob", **THREE}, 1e-3),
    ],
    ids=str,
)
def test_an_objectives_best_constant_is_where_xgboost_ends(kind, params, tolerance):
    targets = draw_targets(kind)
    rows = xgboost.DMatrix(np.zeros((N_ROWS, 1)), targets.label.numpy(), weight=targets.weight)
    booster = xgboost.train(params | {"nthread": 1, "eta": 0.7}, rows, 25)
    objective = make_objective(parse(params), targets)
    ours = objective.link(objective.starting_score()[None])[0]
    assert_allclose(ours, booster.predict(rows)[0], rtol=tolerance)


@pytest.mark.parametrize("name", ["rank:ndcg", "rank:map", "rank:pairwise"])
def test_a_ranking_objective_pulls_rows_the_way_xgboosts_does(name):
    targets, scores = draw_targets("grade", weighted=False), 0 * draw_scores(1)
    targets.label.clamp_(max=1)
    rows = xgboost.DMatrix(targets.label.numpy(), targets.label.numpy(), group=SIZES)
    theirs = xgboost.train({"objective": name, "nthread": 1}, rows, 1).predict(rows)
    gradient, _ = make_objective(parse({"objective": name}), targets).derivatives(scores, targets)
    pulled = gradient[:, 0] != 0
    assert pulled.sum() > N_ROWS / 2
    assert_allclose(-gradient[pulled, 0].sign(), np.sign(theirs[pulled]))


def test_squared_log_error_learns_labels_of_many_sizes():
    x = np.random.default_rng(0).normal(size=(400, 2))
    y = np.exp(1 + x[:, 0])
    rows = nnboost.Dataset(x, y)
    booster = nnboost.train(small(objective="reg:squaredlogerror"), rows, 15, [rows])
    assert booster.best_score["training"]["rmsle"] < 0.4 * np.log1p(y).std()


@pytest.mark.parametrize(
    "params",
    [{"objective": name} for name in ("binary:logitraw", "binary:hinge")]
    + [{"metric": "ams@0.15"}],
    ids=str,
)
def test_the_rest_is_refused_with_what_to_do(params):
    with pytest.raises(NNBoostError, match=r"does not have XGBoost's \S+: \w+"):
        parse(params)


def test_alpha_beside_xgboosts_names_is_the_penalty():
    def read(params):
        parsed = parse(params)
        with warnings.catch_warnings(action="error"):
            warn_about_unused(params, parsed)
        return parsed.alpha, parsed.lambda_l1

    both = QUANTILE | {"quantile_alpha": 0.8, "alpha": 0.1}
    assert read(both) == read(_by_main_name(both)) == (0.8, 0.1)
    assert read(overridden(both, {"alpha": 0.2})) == (0.8, 0.2)
    assert read(overridden(both, {"quantile_alpha": 0.3})) == (0.3, 0.1)
    assert read(overridden({"objective": "quantile", "alpha": 0.8}, both)) == (0.8, 0.1)
    assert read({"objective": "reg:pseudohubererror", "huber_slope": 2, "alpha": 3}) == (2, 3)
    assert read({"objective": "reg:pseudohubererror"}) == (1, 0)
    assert parse(both | {"huber_slope": 0.5}).alpha == 0.8


@pytest.mark.parametrize("objective", ["reg:quantileerror", "reg:squarederror"])
def test_alpha_alone_is_lightgbms_with_a_warning(objective):
    params = {"objective": objective, "alpha": 0.1}
    parsed = parse(params)
    assert (parsed.alpha, parsed.lambda_l1) == (0.1, 0)
    with pytest.warns(UserWarning, match="L1 penalty. Write reg_alpha"):
        warn_about_unused(params, parsed)
