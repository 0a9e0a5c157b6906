import numpy as np
import pytest
import torch
import torch.nn.functional as F
from objective_cases import (
    N_ROWS,
    boost_cells,
    draw_scores,
    draw_targets,
    objective_for,
    targets_of,
)

from nnboost import NNBoostError, TorchLoss
from nnboost._objectives import make_objective, restore_objective
from nnboost._params.objective import ObjectiveParams


@torch.no_grad()
def derivatives_of(function, n_outputs=1):
    targets = draw_targets("class")
    params = ObjectiveParams(objective=function, num_class=n_outputs)
    objective = make_objective(params, targets, dataset="the rows")
    return objective.derivatives(draw_scores(n_outputs), targets)


@pytest.mark.parametrize("n_outputs", [1, 3])
def test_function_gets_numpy_scores_and_owns_the_weights(n_outputs):
    def function(scores, dataset):
        assert dataset == "the rows"
        assert torch.is_grad_enabled()
        assert scores.shape == ((N_ROWS, 3) if n_outputs == 3 else (N_ROWS,))
        return scores, np.exp(scores).ravel(order="F").tolist()

    scores = draw_scores(n_outputs)
    torch.testing.assert_close(derivatives_of(function, n_outputs), (scores, scores.exp()))


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda scores, _: scores, "TorchLoss"),
        (lambda scores, _: (scores[1:], scores), r"grad has shape \(199,\)"),
        (lambda scores, _: (scores, 1.0), r"hess has shape.*models per one iteration \(1\)"),
        (lambda scores, _: (scores, "ones"), "hess is not numbers"),
        (lambda scores, _: (np.append(scores[1:], np.nan), scores), "nan at row 199"),
        ("none", "pass the function"),
    ],
)
def test_bad_results_are_named(function, message):
    with pytest.raises(NNBoostError, match=message):
        derivatives_of(function)


@pytest.mark.parametrize(("given", "used"), [(0, 1), (-2, 2)])
def test_unusable_hessians_are_replaced_with_a_warning(given, used):
    with pytest.warns(UserWarning, match="hess"):
        _, curvature = derivatives_of(lambda scores, _: (scores, np.full(N_ROWS, given)))
    assert (curvature == used).all()


def test_a_loaded_torch_loss_keeps_its_outputs():
    loss = TorchLoss(lambda scores, y: (scores - y[:, None]) ** 2, num_outputs=4)
    state = objective_for(draw_targets("real"), objective=loss).state()
    assert restore_objective(ObjectiveParams(objective="custom"), state).n_outputs == 4


@pytest.mark.parametrize(
    "function", [lambda score, y: (score - y) ** 2 / 2, lambda score, y: F.mse_loss(score, y) / 2]
)
def test_squared_torch_loss_is_regression(function):
    targets, scores = draw_targets("real"), draw_scores(1)
    ours, built_in = objective_for(targets, objective=TorchLoss(function)), objective_for(targets)
    torch.testing.assert_close(ours.starting_score(), built_in.starting_score())
    torch.testing.assert_close(ours.loss(scores, targets), built_in.loss(scores, targets))
    torch.testing.assert_close(
        ours.derivatives(scores, targets), built_in.derivatives(scores, targets)
    )


@pytest.mark.parametrize("scale", [1e-6, 1e9])
@pytest.mark.parametrize("shape", ["flat", "pinball", "concave", "log_cosh", "log_link"])
def test_torch_loss_converges_without_usable_curvature(shape, scale):
    function = {
        "flat": lambda score, y: (score - y).abs(),
        "pinball": lambda score, y: (score - y).relu() - 0.9 * (score - y),
        "concave": lambda score, y: ((score - y) / (2 * scale)).square().log1p(),
        "log_cosh": lambda score, y: torch.logaddexp(score - y, y - score),
        "log_link": lambda score, y: score.exp() - y * score,
    }[shape]
    cell = np.arange(800) % 4
    truth = np.array([10, 12, 20, 40])[cell]
    targets = targets_of(scale * np.random.default_rng(0).normal(truth, 0.5))
    scores = boost_cells(objective_for(targets, objective=TorchLoss(function)), targets, cell, 30)
    prediction = (np.exp(scores) if shape == "log_link" else scores)[:, 0] / scale
    np.testing.assert_allclose(prediction, truth + 0.64 * (shape == "pinball"), atol=0.2)


def test_torch_loss_fits_a_distribution_whose_outputs_differ_in_units():
    def nll(scores, y):
        return -torch.distributions.Laplace(scores[:, 0], scores[:, 1].exp()).log_prob(y)

    cell = np.arange(1000) % 2
    targets = targets_of(1e6 * np.random.default_rng(0).laplace(20 + 30 * cell, 1 + 2 * cell))
    scores = boost_cells(objective_for(targets, objective=TorchLoss(nll, 2)), targets, cell, 30)
    np.testing.assert_allclose(scores[:2, 0], [20e6, 50e6], rtol=0.01)
    np.testing.assert_allclose(np.exp(scores[:2, 1]), [1e6, 3e6], rtol=0.15)


def test_torch_loss_fits_classes():
    cell = np.arange(300) % 2
    targets = targets_of(np.where(np.arange(300) % 10 < 8, cell, 2))
    loss = TorchLoss(lambda scores, y: F.cross_entropy(scores, y.long()), num_outputs=3)
    scores = boost_cells(objective_for(targets, objective=loss), targets, cell, 20)
    chances = torch.tensor(scores[:2]).softmax(1)
    np.testing.assert_allclose(chances, [[0.8, 0, 0.2], [0, 0.8, 0.2]], atol=0.01)


def test_torch_loss_skips_missing_labels():
    targets = draw_targets("positive_columns")
    loss = TorchLoss(lambda scores, y: (scores - y.log()) ** 2, num_outputs=3)
    gradient, _ = objective_for(targets, objective=loss).derivatives(draw_scores(3), targets)
    assert torch.equal(gradient == 0, targets.label.isnan())


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda score, y: 1.0, "must return a tensor"),
        (lambda score, y: (score[:, None] - y) ** 2, r"shape \(200, 200\)"),
        (lambda score, y: (score.detach() - y) ** 2, "torch operations"),
        (lambda score, y: score * torch.nan, "not finite"),
        (lambda score, y: (score - y)[y > 0].square().mean(), "reduction='none'"),
    ],
)
def test_bad_torch_losses_are_named(function, message):
    with pytest.raises(NNBoostError, match=message):
        objective_for(draw_targets("real"), objective=TorchLoss(function))
