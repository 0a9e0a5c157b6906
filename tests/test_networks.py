"""The fast paths of the networks, against autograd and torch's own optimiser."""

import numpy as np
import pytest
import torch

from nnboost._learners import fast_paths
from nnboost._learners.backend import CPU, Backend
from nnboost._learners.descent import SCALE_SPEEDUP, Descent, Limits
from nnboost._learners.fast_paths import BETAS, scoring_layer
from nnboost._learners.fitting import FitTargets, Schedule, fit, take
from nnboost._learners.learner import Perceptron, stacked
from nnboost._learners.monotone import monotone_bounds
from nnboost._utils.peers import Peers


def random_networks(widths, activation="silu", count=3, seed=0):
    rng = np.random.default_rng(seed)
    networks = stacked([Perceptron().new(widths, activation, rng) for _ in range(count)], CPU)
    return networks.map(lambda t: t + torch.from_numpy(rng.normal(0, 0.1, t.shape)).float())


@pytest.fixture(params=["private kernels", "public fallbacks"])
def either_path(request, monkeypatch):
    if request.param == "public fallbacks":
        for name in ("_FUSED_ADAMW", "_FUSED_LAYER", "_SILU_BACKWARD"):
            monkeypatch.setattr(fast_paths, name, None)


def random_batch(network, n_rows=40, seed=1):
    generator = torch.Generator().manual_seed(seed)
    shape = (len(network.scale), n_rows)
    inputs = torch.randn(*shape, network.widths[0], generator=generator)
    weight = torch.rand(*shape, network.widths[-1], generator=generator)
    return inputs, weight, torch.randn(weight.shape, generator=generator)


def squared_error(network, inputs, weight, weighted):
    outputs, _ = network.dense().forward(inputs)
    return (weight * (outputs - weighted / weight) ** 2).sum() / 2


@pytest.mark.parametrize("widths", [(7, 5, 1), (16, 12, 12, 3), (4, 6, 6, 6, 2)])
@pytest.mark.parametrize(
    ("activation", "dtype", "tolerance"),
    # With ReLU, bfloat16 moves a few units across the kink, where no gradient is comparable.
    [("silu", torch.float32, 1e-4), ("relu", torch.float32, 1e-4), ("silu", torch.bfloat16, 0.05)],
)
def test_the_backward_pass_is_autograds(widths, activation, dtype, tolerance, either_path):
    network = random_networks(widths, activation)
    inputs, weight, weighted = random_batch(network)
    descent = Descent(network, Limits(), 0.0, dtype, Peers())
    descent.differentiate(inputs.to(dtype), lambda outputs: outputs * weight - weighted)

    leaves = network.map(lambda tensor: tensor.clone().requires_grad_())
    loss = squared_error(leaves, inputs, weight, weighted)
    expected = torch.autograd.grad(loss, leaves.arrays)
    for found, wanted in zip(descent.gradient.arrays, expected, strict=True):
        assert (found - wanted).norm() < tolerance * wanted.norm()


def test_steps_are_those_of_torchs_adamw(either_path):
    network = random_networks((6, 8, 8, 2))
    descent = Descent(network, Limits(), 0.2, torch.float32, Peers())
    leaves = network.map(lambda tensor: tensor.clone().requires_grad_())
    groups = [
        {"params": [leaves.scale], "lr": 0.01 * SCALE_SPEEDUP, "weight_decay": 0.0},
        {"params": [*leaves.weights, *leaves.biases], "lr": 0.01, "weight_decay": 0.2},
    ]
    optimizer = torch.optim.AdamW(groups, betas=BETAS)
    for seed in range(5):
        batch = random_batch(network, seed=seed)
        descent.differentiate(batch[0], lambda outputs, b=batch: outputs * b[1] - b[2])
        descent.update(0.01)
        optimizer.zero_grad()
        squared_error(leaves, *batch).backward()
        optimizer.step()
    torch.testing.assert_close(descent.network.arrays, leaves.arrays, atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize("activation", ["silu", "relu"])
def test_numpy_and_torch_run_the_same_perceptron(activation, either_path):
    network = random_networks((16, 12, 12, 3), activation, count=1)
    expected = inputs = random_batch(network)[0][0]
    for i, (weight, bias) in enumerate(zip(network.weights, network.biases, strict=True)):
        expected = (
            getattr(torch.nn.functional, activation)(expected) if i else expected * network.scale.mT
        )
        expected = expected @ weight + bias
    dense = network.dense()
    np.testing.assert_allclose(dense.forward(inputs, scoring_layer)[0], expected, atol=1e-5)
    np.testing.assert_allclose(
        dense.map(np.asarray).forward(inputs.numpy())[0], expected, atol=1e-5
    )


@pytest.mark.parametrize("has_bfloat16", [False, True])
def test_each_network_learns_its_own_target_from_its_own_rows(has_bfloat16, monkeypatch):
    monkeypatch.setattr(Backend, "has_fast_bfloat16", has_bfloat16)
    rng = np.random.default_rng(0)
    inputs = torch.from_numpy(rng.normal(size=(600, 4))).float()
    truth = torch.stack([inputs[:, :1] * inputs[:, 1:2], inputs[:, 2:3].abs()])
    weighted = truth.clone()
    weighted[:, 400:] = 1000.0
    targets = FitTargets(
        lambda rows: take(inputs, rows),
        torch.ones_like(weighted),
        weighted,
        [np.arange(400)] * 2,
    )
    start = stacked([Perceptron().new((4, 32, 32, 1), "silu", rng) for _ in range(2)], CPU)
    descent = Descent(start, Limits(), 0.0, Backend().fitting_dtype, Peers())
    fit(descent, targets, Schedule(200, 64, 0.02), [0, 0.01], Backend(), rng.spawn(2))
    fitted = descent.network.dense()
    errors = (fitted.forward(inputs[400:])[0] - truth[:, 400:]).square().mean((1, 2))
    assert (errors < 0.05 * truth.var((1, 2))).all()


@pytest.mark.parametrize("seed", range(5))
def test_any_weights_within_the_monotone_bounds_give_slopes_of_the_right_sign(seed):
    network = random_networks((4, 24, 24, 2), "relu", count=1, seed=seed)
    low, high = monotone_bounds(network, torch.tensor([[1, -1, 0, 0]]))
    triples = zip(network.arrays, low.arrays, high.arrays, strict=True)
    bounded = network.holding([values.clamp(least, most) for values, least, most in triples])
    inputs = (3 * random_batch(network, 500)[0][0]).requires_grad_()
    (slopes,) = torch.autograd.grad(
        bounded.dense().forward(inputs)[0][0, :, seed % 2].sum(), inputs
    )
    assert slopes[:, 0].min() >= 0 >= slopes[:, 1].max()
    assert slopes[:, 0].max() > 0 > slopes[:, 1].min()
