import json

import numpy as np
import pytest
import scipy.stats
import torch
from objective_cases import (
    N_ROWS,
    boost_cells,
    draw_scores,
    draw_targets,
    objective_for,
    targets_of,
)
from pydantic import ValidationError

from nnboost import NNBoostError, TorchLoss
from nnboost._metrics import make_metrics
from nnboost._objectives import Targets, default_metric_of, make_objective, restore_objective
from nnboost._params.objective import METRIC_ALIASES, OBJECTIVE_ALIASES, ObjectiveParams

CASES = [
    ("real", {"objective": "regression"}),
    ("real", {"objective": "regression", "reg_sqrt": True}),
    ("real_columns", {"objective": "regression"}),
    ("real", {"objective": "regression_l1"}),
    ("real_columns", {"objective": "mape"}),
    ("real", {"objective": "huber", "alpha": 1.5}),
    ("real_columns", {"objective": "huber"}),
    ("real", {"objective": "fair", "fair_c": 2}),
    ("real", {"objective": "quantile"}),
    ("real", {"objective": "quantile", "alpha": [0.9, 0.1, 0.5]}),
    ("real_columns", {"objective": "quantile", "alpha": 0.2}),
    ("count", {"objective": "squared_log_error"}),
    ("count", {"objective": "poisson"}),
    ("count_columns", {"objective": "poisson"}),
    ("positive", {"objective": "gamma"}),
    ("count", {"objective": "tweedie", "tweedie_variance_power": 1.3}),
    ("real", {"objective": "normal"}),
    ("binary", {"objective": "binary"}),
    ("binary", {"objective": "binary", "sigmoid": 2, "scale_pos_weight": 3}),
    ("binary_columns", {"objective": "binary", "is_unbalance": True}),
    ("chance", {"objective": "cross_entropy"}),
    ("chance", {"objective": "cross_entropy_lambda"}),
    ("class", {"objective": "multiclass", "num_class": 3}),
    ("class", {"objective": "multiclassova", "num_class": 3, "is_unbalance": True}),
    ("binary", {"objective": "smooth_hinge"}),
    ("class", {"objective": "smooth_hinge", "num_class": 3, "hinge_margin": 2}),
    ("grade", {"objective": "ranknet", "sigmoid": 2}),
    ("grade", {"objective": "rank_xendcg"}),
    ("grade", {"objective": "i_divergence"}),
    ("grade", {"objective": "lambdarank"}),
    ("time", {"objective": "survival:cox"}),
    ("time", {"objective": "survival:aft"}),
    ("bounds", {"objective": "survival:aft", "aft_loss_distribution_scale": 0.3}),
    ("bounds", {"objective": "survival:aft", "aft_loss_distribution": "logistic"}),
    ("bounds", {"objective": "survival:aft", "aft_loss_distribution": "extreme"}),
    ("real", {"objective": TorchLoss(lambda score, y: (score - y).abs() ** 1.5)}),
    ("real_columns", {"objective": TorchLoss(lambda score, y: (score - y) ** 2, 3)}),
]


def over(cases):
    ids = [f"{kind}-{ObjectiveParams(**params).objective_name}" for kind, params in cases]
    return pytest.mark.parametrize(("kind", "params"), cases, ids=ids)


def all_but(*names):
    return [case for case in CASES if case[1]["objective"] not in names]


def test_every_objective_has_a_case():
    assert {ObjectiveParams(**params).objective_name for _, params in CASES} == {*OBJECTIVE_ALIASES}


@over(all_but("lambdarank"))
def test_gradient_is_that_of_the_loss(kind, params):
    targets = draw_targets(kind)
    objective = objective_for(targets, **params)
    scores = draw_scores(objective.n_outputs).requires_grad_()
    loss = objective.loss(scores, targets)
    assert loss.shape == (N_ROWS,)
    with torch.no_grad():
        gradient, _ = objective.derivatives(scores.detach(), targets)
        nudge = 1e-6 * draw_scores(objective.n_outputs, seed=2)
        rise = objective.loss(scores + nudge, targets) - objective.loss(scores - nudge, targets)
    torch.testing.assert_close(gradient, torch.autograd.grad(loss.sum(), scores)[0])
    assert float(rise.sum() / 2) == pytest.approx(float((gradient * nudge).sum()), rel=1e-5)


@over([case for case in CASES if case[1]["objective"] in ("regression", "binary", "smooth_hinge")])
def test_curvature_is_the_second_derivative(kind, params):
    targets = draw_targets(kind)
    objective = objective_for(targets, **params)
    scores = draw_scores(objective.n_outputs).requires_grad_()
    (first,) = torch.autograd.grad(objective.loss(scores, targets).sum(), scores, create_graph=True)
    (second,) = torch.autograd.grad(first.sum(), scores)
    torch.testing.assert_close(objective.derivatives(scores.detach(), targets)[1], second)


@over(all_but("lambdarank", "cross_entropy_lambda"))
def test_no_constant_beats_the_starting_score(kind, params):
    targets = draw_targets(kind)
    objective = objective_for(targets, **params)
    start = objective.starting_score()
    best = objective.loss(start.repeat(N_ROWS, 1), targets).sum()
    for nudge in 0.01 * torch.cat([torch.eye(len(start)), -torch.eye(len(start))]):
        assert best <= objective.loss((start + nudge).repeat(N_ROWS, 1), targets).sum() + 1e-9
    assert not objective_for(targets, **params, boost_from_average=False).starting_score().any()


@over(CASES)
@pytest.mark.parametrize("size", [0, 1, 1e4])
def test_results_are_finite_and_leave_the_inputs_alone(kind, params, size):
    targets = draw_targets(kind)
    targets.weight[:4] = 0
    objective = objective_for(targets, **params)
    scores = size * draw_scores(objective.n_outputs)
    inputs = [scores, targets.label, targets.weight]
    before = [tensor.clone() for tensor in inputs]
    gradient, curvature = objective.derivatives(scores, targets)
    assert gradient.shape == curvature.shape == scores.shape
    assert (curvature >= 0).all()
    assert not gradient[:3].any()
    for result in (gradient, curvature, objective.link(scores)):
        assert result.dtype == torch.float64
        assert result.isfinite().all()
    assert not objective.has_loss or objective.loss(scores, targets).isfinite().all()
    gradient.add_(1)
    curvature.add_(1)
    torch.testing.assert_close(inputs, before, equal_nan=True)


@over(CASES)
def test_state_restores_everything_through_json(kind, params):
    targets, others = draw_targets(kind), draw_targets(kind, seed=5)
    objective = objective_for(targets, **params)
    state = json.loads(json.dumps(objective.state(), allow_nan=False))
    scores = draw_scores(objective.n_outputs)
    restored = restore_objective(ObjectiveParams(**params), state)
    assert torch.equal(restored.starting_score(), objective.starting_score())
    torch.testing.assert_close(
        restored.derivatives(scores, others), objective.derivatives(scores, others)
    )


@over(CASES)
def test_default_metric_works(kind, params):
    targets, parsed = draw_targets(kind), ObjectiveParams(**params)
    objective = make_objective(parsed, targets)
    metric = make_metrics(parsed, objective)[0]
    assert metric.name.startswith(default_metric_of(parsed))
    assert np.isfinite(metric(draw_scores(objective.n_outputs), targets))


@over([case for case in all_but("cross_entropy_lambda") if case[0] != "grade"])
def test_a_weight_of_two_is_a_repeated_row(kind, params):
    params = {**params, "is_unbalance": False}  # it counts rows, as LightGBM's does
    label = draw_targets(kind).label
    counts = torch.arange(N_ROWS) % 3
    weighted, repeated = targets_of(label, counts), targets_of(label.repeat_interleave(counts, 0))
    first, second = objective_for(weighted, **params), objective_for(repeated, **params)
    scores = draw_scores(first.n_outputs)
    torch.testing.assert_close(first.starting_score(), second.starting_score(), atol=1e-4, rtol=0)
    torch.testing.assert_close(
        first.loss(scores, weighted).sum(),
        second.loss(scores.repeat_interleave(counts, 0), repeated).sum(),
    )


@pytest.mark.parametrize("scale", [1e-6, 1, 1e9])
@pytest.mark.parametrize(
    "name", ["regression_l1", "huber", "fair", "mape", "poisson", "gamma", "tweedie", "normal"]
)
def test_forty_rounds_converge_at_any_scale(name, scale):
    cell = np.arange(2000) % 4
    # mape gives large labels so little weight that over a wider range the damping holds them back.
    truth = scale * np.array([1, 2, 4, 10] if name == "mape" else [1, 5, 30, 200])[cell]
    label = truth * np.random.default_rng(0).normal(1, 0.05, len(cell))
    targets = targets_of(label)
    prediction = boost_cells(objective_for(targets, objective=name), targets, cell)
    np.testing.assert_allclose(prediction[:, 0], truth, rtol=0.03)
    if name == "normal":
        np.testing.assert_allclose(prediction[:, 1], 0.05 * truth, rtol=0.15)


@pytest.mark.parametrize("scale", [1e-6, 1e9])
@pytest.mark.parametrize("outlier", [0, 1e12])
def test_quantiles_end_up_calibrated_in_every_cell(scale, outlier):
    levels, cell = [0.02, 0.5, 0.9], np.arange(4000) % 4
    label = scale * (10 * cell + (1 + cell) * np.random.default_rng(0).gamma(2, size=len(cell)))
    label[0] += scale * outlier
    targets = targets_of(label)
    objective = objective_for(targets, objective="quantile", alpha=levels)
    is_below = label[:, None] < boost_cells(objective, targets, cell)
    for each in range(4):
        np.testing.assert_allclose(is_below[cell == each].mean(0), levels, atol=0.015)


def test_median_learns_when_most_labels_tie_with_the_start():
    cell = np.arange(3000) % 3
    label = 100.0 * (np.random.default_rng(0).random(len(cell)) < np.array([0.05, 0.2, 0.8])[cell])
    targets = targets_of(label)
    prediction = boost_cells(objective_for(targets, objective="l1"), targets, cell)
    # Every step also jolts the cells that sit on the kink, so the last stretch is not worth it.
    np.testing.assert_allclose(prediction[:2, 0], 0, atol=1)
    assert 85 < prediction[2, 0] < 101


def test_normal_finds_the_mean_and_deviation_of_normal_errors():
    targets = targets_of(scipy.stats.norm(5, 2).ppf((np.arange(20_000) + 0.5) / 20_000))
    objective = objective_for(targets, objective="normal")
    assert objective.link(objective.starting_score()[None])[0].tolist() == pytest.approx(
        [5, 2], 1e-4
    )


def test_normal_intervals_cover_eighty_percent_of_heavy_tailed_errors():
    label = np.random.default_rng(0).laplace(5, 2, 20_000)
    objective = objective_for(targets_of(label), objective="normal")
    mean, deviation = objective.link(objective.starting_score()[None])[0].tolist()
    # The likelihood alone would cover 83.7%.
    assert np.mean(np.abs(label - mean) < 1.2816 * deviation) == pytest.approx(0.8, abs=0.02)


def test_quantiles_never_cross_and_keep_the_order_of_alpha():
    objective = objective_for(draw_targets("real"), objective="quantile", alpha=[0.5, 0.9, 0.1])
    middle, high, low = objective.link(draw_scores(3)).T
    assert (low <= middle).all()
    assert (middle <= high).all()


@pytest.mark.parametrize("name", ["regression", "regression_l1", "poisson"])
def test_units_of_one_target_do_not_change_its_say(name):
    label, scales = draw_targets("positive_columns").label, torch.tensor([1e-6, 1, 1e9]).double()
    gains = []
    for targets in (targets_of(label), targets_of(label * scales)):
        objective = objective_for(targets, objective=name)
        g, h = objective.derivatives(objective.starting_score().repeat(N_ROWS, 1), targets)
        assert not g[label.isnan()].any()
        assert not h[label.isnan()].any()
        gains.append((g**2 / h).nansum(0))
    torch.testing.assert_close(*gains)


@pytest.mark.parametrize(("kind", "num_class"), [("binary", 1), ("class", 3)])
def test_smooth_hinge_predicts_true_chances(kind, num_class):
    targets = draw_targets(kind, weighted=False)
    objective = objective_for(targets, objective="smooth_hinge", num_class=num_class)
    shares = targets.label[:, 0].long().bincount().double() / N_ROWS
    chances = objective.link(objective.starting_score()[None])[0]
    torch.testing.assert_close(chances, shares[-num_class:])


@pytest.mark.parametrize(("no", "yes"), [(-1, 1), (0, 10)])
def test_binary_takes_one_value_on_each_side_of_zero(no, yes):
    targets, scores = draw_targets("binary"), draw_scores(1)
    signed = Targets(no + (yes - no) * targets.label, targets.weight)
    torch.testing.assert_close(
        objective_for(signed, objective="binary").derivatives(scores, signed),
        objective_for(targets, objective="binary").derivatives(scores, targets),
    )


def test_one_class_is_a_warning():
    with pytest.warns(UserWarning, match="one class"):
        objective = objective_for(targets_of([1, 1, 1]), objective="binary")
    assert 0.999 < objective.link(objective.starting_score()) < 1


def test_poisson_max_delta_step_shortens_steps():
    targets, scores = draw_targets("count"), draw_scores(1)
    usual, cautious = (
        objective_for(targets, objective="poisson", poisson_max_delta_step=value)
        for value in (0.7, 1.7)
    )
    torch.testing.assert_close(
        cautious.derivatives(scores, targets)[1], np.e * usual.derivatives(scores, targets)[1]
    )


@pytest.mark.parametrize(
    ("label", "params", "message"),
    [
        ([1, 2], {"objective": "binary"}, "2 at row 1"),
        ([-1, 0, 1], {"objective": "binary"}, "0 at row 1"),
        ([0, 0.5], {"objective": "smooth_hinge"}, "cross_entropy"),
        ([[0, 1], [1, 3]], {"objective": "binary"}, "row 1, column 1"),
        ([0, 1], {"objective": "binary", "num_class": 2}, "classes must be 1 for non-multiclass"),
        ([0, 1], {"objective": "binary", "is_unbalance": True, "scale_pos_weight": 2}, "both"),
        ([0, 1], {"objective": "multiclass"}, "greater than 1 for multiclass training.*num_class"),
        ([0, 3], {"objective": "multiclass", "num_class": 3}, "3 at row 1"),
        ([0.5, 1], {"objective": "multiclassova", "num_class": 3}, "0.5 at row 0"),
        ([[0, 1]], {"objective": "multiclass", "num_class": 2}, "one label column"),
        ([0, 1.5], {"objective": "cross_entropy"}, "from 0 to 1"),
        ([1, -1], {"objective": "poisson"}, "-1 at row 1"),
        ([0, 0], {"objective": "tweedie"}, "every label is zero"),
        ([0, np.nan], {}, "nan at row 1"),
        ([0, np.inf], {}, "inf at row 1"),
        ([[0, np.nan], [1, np.nan]], {}, "column 1"),
        ([0, 1], {"objective": "quantile", "alpha": 1}, "between 0 and 1"),
        ([0, 1], {"objective": "quantile", "alpha": [0.5, 0.5]}, "repeats"),
        ([[0, 1]], {"objective": "quantile", "alpha": [0.1, 0.5]}, "one label column"),
        ([0, 1], {"objective": "huber", "alpha": [0.1, 0.5]}, "one number"),
        ([0, 1], {"objective": "lambdarank"}, "group"),
    ],
)
def test_bad_input_names_its_cause(label, params, message):
    with pytest.raises(NNBoostError, match=message):
        objective_for(targets_of(label), **params)


@pytest.mark.parametrize(
    ("kind", "params"),
    [
        ("real", {"objective": "regression"}),
        ("binary", {"objective": "binary", "sigmoid": 2, "scale_pos_weight": 3}),
        ("binary", {"objective": "binary", "is_unbalance": True}),
        ("chance", {"objective": "cross_entropy"}),
        ("class", {"objective": "multiclass", "num_class": 3}),
        ("class", {"objective": "multiclassova", "num_class": 3, "is_unbalance": True}),
        ("grade", {"objective": "lambdarank"}),
        ("grade", {"objective": "lambdarank", "lambdarank_norm": False, "sigmoid": 2}),
        ("grade", {"objective": "lambdarank", "lambdarank_truncation_level": 4}),
        ("grade", {"objective": "lambdarank", "label_gain": [0, 1, 2, 10]}),
    ],
    ids=str,
)
@pytest.mark.parametrize("size", [0, 1])
def test_newton_steps_equal_lightgbms(kind, params, size):
    """A tree with one leaf for each cell of rows holds −Σg / (Σh + λ) in each."""
    lgb = pytest.importorskip("lightgbm")
    targets, cell = draw_targets(kind), torch.arange(N_ROWS) % 7
    objective = objective_for(targets, **params)
    scores, features = size * draw_scores(objective.n_outputs), cell.double().numpy()[:, None]
    group = None if targets.query is None else targets.query.bincount().numpy()
    rows = lgb.Dataset(
        features,
        targets.label[:, 0].numpy(),
        weight=targets.weight.numpy(),
        group=group,
        init_score=scores.squeeze(1).numpy(),
    )
    tree = {"learning_rate": 1, "min_data_in_leaf": 1, "lambda_l2": 0.01, "verbosity": -1}
    booster = lgb.train({**params, **tree, "num_threads": 1}, rows, 1)
    leaves = booster.predict(features, pred_leaf=True).reshape(N_ROWS, -1)
    steps = booster.predict(features, raw_score=True).reshape(N_ROWS, -1)
    g, h = (each.numpy() for each in objective.derivatives(scores, targets))
    for output, leaf in enumerate(leaves.T):
        assert leaf.max() > 1
        ours = -np.bincount(leaf, g[:, output]) / (np.bincount(leaf, h[:, output]) + 0.01)
        np.testing.assert_allclose(ours[leaf], steps[:, output], atol=1e-4)


def test_names_are_canonical_and_survive_a_second_parse():
    params = ObjectiveParams(
        objective=" Rank:NDCG",
        metric=["mae, mse", "l1", "NDCG@10", "None"],
        alpha="0.1,0.9",
        eval_at=np.array([3, 1]),
    )
    assert params.objective == "lambdarank"
    assert params.metric == ("l1", "l2", "ndcg@10", "none")
    assert (params.alpha, params.eval_at) == ((0.1, 0.9), (3, 1))
    assert ObjectiveParams(**json.loads(params.model_dump_json())) == params


@pytest.mark.parametrize("aliases", [OBJECTIVE_ALIASES, METRIC_ALIASES])
def test_no_spelling_has_two_meanings(aliases):
    spellings = [*aliases, *" ".join(aliases.values()).split()]
    assert len(spellings) == len(set(spellings))


@pytest.mark.parametrize(
    ("params", "hint"), [({"objective": "binnary"}, "'binary'"), ({"metric": "acu"}, "'auc'")]
)
def test_misspelled_names_get_the_nearest(params, hint):
    with pytest.raises(ValidationError, match=f"did you mean {hint}"):
        ObjectiveParams(**params)


@pytest.mark.parametrize(
    ("params", "phrase"),
    [
        ({"objective": "invalid_obj"}, "Unknown objective type name: invalid_obj"),
        ({"objective": "binary", "metric": "multi_logloss"}, "Multiclass objective and metrics"),
        ({"objective": "multiclass", "num_class": 2, "metric": "auc"}, "and metrics don't match"),
    ],
)
def test_errors_hold_the_phrases_that_code_for_lightgbm_looks_for(params, phrase):
    with pytest.raises(ValueError, match=phrase):
        make_metrics(ObjectiveParams(**params), objective_for(targets_of([0, 1]), **params))
