import numpy as np
import pytest
import torch
from objective_cases import N_ROWS, draw_scores, draw_targets, targets_of
from scipy import integrate, stats
from sklearn import metrics as reference

from nnboost import NNBoostError
from nnboost._metrics import make_metrics
from nnboost._objectives import make_objective
from nnboost._params.objective import ObjectiveParams

DISTANCES = "l1,l2,rmse,r2,quantile,mape,huber,fair"
LIKELIHOODS = "poisson,gamma,gamma_deviance,tweedie"
BINARY = "binary_logloss,binary_error,auc,average_precision"
CHANCES = "cross_entropy,cross_entropy_lambda,kullback_leibler"
CLASSES = {"num_class": 3, "metric": "multi_logloss,multi_error,auc_mu"}
COSTS = [0, 1, 5, 2, 0, 1, 3, 7, 0]


def measure(scores, targets, **params):
    parsed = ObjectiveParams(**params)
    metrics = make_metrics(parsed, make_objective(parsed, targets))
    return {metric.name: metric(scores, targets) for metric in metrics}


@pytest.mark.parametrize(
    ("kind", "params"),
    [
        ("real", {"objective": "rmse"}),
        ("real", {"objective": "mae"}),
        ("real", {"metric": DISTANCES, "alpha": 0.3, "fair_c": 2}),
        ("real", {"metric": "l2", "reg_sqrt": True}),
        ("positive", {"objective": "gamma", "metric": f"{LIKELIHOODS},l2"}),
        ("count", {"objective": "tweedie", "tweedie_variance_power": 1.2}),
        ("count", {"objective": "regression", "metric": "poisson,tweedie"}),
        ("binary", {"objective": "binary", "metric": f"{BINARY},l2", "sigmoid": 2}),
        ("binary", {"objective": "custom", "metric": f"{BINARY},{CHANCES}"}),
        ("chance", {"objective": "xentropy", "metric": CHANCES}),
        ("chance", {"objective": "xentlambda"}),
        ("class", {"objective": "softmax", **CLASSES}),
        ("class", {"objective": "ova", **CLASSES, "multi_error_top_k": 2, "auc_mu_weights": COSTS}),
        ("class", {"objective": "custom", **CLASSES}),
        ("grade", {"objective": "lambdarank", "metric": "ndcg,map,auc", "eval_at": [10, 1, 100]}),
        ("grade", {"objective": "xendcg", "label_gain": [0, 1, 2, 10]}),
    ],
    ids=str,
)
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("tied", [False, True])
def test_metrics_equal_lightgbms(kind, params, weighted, tied):
    lgb = pytest.importorskip("lightgbm")
    targets = draw_targets(kind, weighted)
    group = None if targets.query is None else targets.query.bincount().numpy()
    if group is not None and weighted:
        # LightGBM forgets the weight of a query with no relevant row.
        targets.label[group.cumsum() - 1] = 1
    scores = draw_scores(params.get("num_class", 1))
    scores = scores.round() if tied else scores
    rows = lgb.Dataset(
        np.zeros((N_ROWS, 1)),
        targets.label[:, 0].numpy(),
        weight=targets.weight.numpy() if weighted else None,
        group=group,
        init_score=scores.squeeze(1).numpy(),
        params={"verbosity": -1},
    )
    expected = lgb.Booster({**params, "verbosity": -1, "num_threads": 1}, rows).eval_train()
    parsed = ObjectiveParams(**params)
    metrics = make_metrics(parsed, make_objective(parsed, targets))
    assert [metric.name for metric in metrics] == [entry[1] for entry in expected]
    for metric, (_, name, value, maximize) in zip(metrics, expected, strict=True):
        assert metric(scores, targets) == pytest.approx(value, rel=1e-6), name
        assert metric.maximize == (maximize or name == "r2")


def test_weighted_ndcg_stays_within_one():
    targets = targets_of([0, 0, 0, 1], weight=[0.1, 0.1, 0.3, 0.3], sizes=[2, 2])
    result = measure(torch.zeros(4, 1).double(), targets, metric="ndcg@1")
    assert result == {"ndcg@1": pytest.approx(0.25)}


@pytest.mark.parametrize(
    ("kind", "name", "function"),
    [
        ("real_columns", "rmse", reference.root_mean_squared_error),
        ("real_columns", "r2", reference.r2_score),
        ("binary_columns", "auc", reference.roc_auc_score),
        ("binary_columns", "average_precision", reference.average_precision_score),
    ],
)
def test_columns_are_averaged_without_their_missing_entries(kind, name, function):
    targets, scores = draw_targets(kind), draw_scores(3)
    expected = [
        function(label[known], score[known], sample_weight=targets.weight[known])
        for label, score, known in zip(
            targets.label.T, scores.T, ~targets.label.T.isnan(), strict=True
        )
    ]
    assert measure(scores, targets, metric=name)[name] == pytest.approx(np.mean(expected))


def test_several_quantiles_give_their_mean_pinball_loss_and_the_medians_error():
    targets, scores, levels = draw_targets("real", weighted=False), draw_scores(3), [0.1, 0.5, 0.8]
    label, predicted = targets.label.numpy(), np.sort(scores.numpy()).T
    losses = [
        reference.mean_pinball_loss(label, column, alpha=level)
        for column, level in zip(predicted, levels, strict=True)
    ]
    result = measure(scores, targets, objective="quantile", alpha=levels, metric="quantile,l1")
    assert result == pytest.approx({"quantile": np.mean(losses), "l1": 2 * losses[1]})


def test_normal_metrics_follow_their_definitions():
    label, mean, deviation = 3.0, 1.0, 2.5
    forecast = stats.norm(mean, deviation)
    below, _ = integrate.quad(lambda x: forecast.cdf(x) ** 2, -30, label)
    above, _ = integrate.quad(lambda x: forecast.sf(x) ** 2, label, 30)
    scores = torch.tensor([[mean, np.log(deviation)]], dtype=torch.float64)
    result = measure(scores, targets_of([label]), objective="normal", metric="normal_nll,crps,l2")
    assert result == pytest.approx(
        {"normal_nll": -forecast.logpdf(label), "crps": below + above, "l2": 4}
    )


@pytest.mark.parametrize("size", [0, 1, 30])
def test_gradient_norm_bounds_the_error_in_probability(size):
    """Proposition 2 of Nitanda and Suzuki, and the bound on accuracy that follows from it."""
    targets, scores = draw_targets("class", weighted=False), size * draw_scores(3)
    result = measure(
        scores, targets, objective="multiclass", num_class=3, metric="gradient_norm,multi_error"
    )
    gaps = torch.eye(3)[targets.label[:, 0].long()] - scores.softmax(1)
    assert result["gradient_norm"] == pytest.approx(float(gaps.square().sum(1).sqrt().mean()))
    assert result["gradient_norm"] >= gaps.abs().mean(0).sum() / np.sqrt(3)
    assert result["multi_error"] <= 2 * np.sqrt(3) * result["gradient_norm"]


@pytest.mark.parametrize(
    ("params", "names"),
    [
        ({"metric": "None"}, []),
        ({"metric": ["na", "mae"]}, ["l1"]),
        ({"metric": ""}, ["l2"]),
        ({"objective": "custom"}, []),
        ({"objective": "binary:logistic", "metric": "logloss"}, ["binary_logloss"]),
        ({"metric": "ndcg@2,ndcg", "eval_at": "2,1"}, ["ndcg@2", "ndcg@1"]),
    ],
)
def test_which_metrics_are_made(params, names):
    assert list(measure(draw_scores(1, 2), targets_of([0, 1], sizes=[2]), **params)) == names


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"metric": "multi_logloss"}, "num_class"),
        ({"objective": "multiclass", "num_class": 3, "metric": "auc"}, "one score"),
        ({"objective": "multiclass", "num_class": 3, "metric": "ndcg"}, "one score"),
        ({"objective": "ova", **CLASSES, "auc_mu_weights": [1, 2]}, "9 entries"),
        ({"metric": "crps"}, "normal"),
        ({"metric": "torch_loss"}, "TorchLoss"),
        ({"objective": "custom", "metric": "gradient_norm"}, "built-in"),
        ({"metric": "quantile", "alpha": [0.1, 0.9]}, "one alpha"),
        ({"metric": "map"}, "group"),
        ({"metric": "kldiv"}, "2 at row 2"),
        ({"metric": "gamma_deviance"}, "0 at row 0"),
    ],
)
def test_a_metric_that_cannot_be_measured_says_why(params, message):
    with pytest.raises(NNBoostError, match=message):
        measure(draw_scores(params.get("num_class", 1), 3), targets_of([0, 1, 2]), **params)
