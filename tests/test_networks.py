"""The fast paths of the networks, against autograd and torch's own optimiser."""

import numpy as np
import pytest
import torch

from nnboost._learners.backend import Backend, Peers
from nnboost._learners.descent import BETAS, SCALE_SPEEDUP, Descent, Limits
from nnboost._learners.fitting import FitTargets, Schedule, fit, take
from nnboost._learners.monotone import monotone_bounds
from nnboost._learners.network import Network, SideBySide


def random_networks(widths, activation="silu", count=3, seed=0):
    rng = np.random.default_rng(seed)
    stacked = Network.stack([Network.random(widths, activation, rng) for _ in range(count)])
    return stacked.map(lambda t: t + torch.from_numpy(rng.normal(0, 0.1, t.shape)).float())


def random_batch(network, n_rows=40, seed=1):
    generator = torch.Generator().manual_seed(seed)
    shape = (len(network.scale), n_rows)
    inputs = torch.randn(*shape, network.widths[0], generator=generator)
    weight = torch.rand(*shape, network.widths[-1], generator=generator)
    return inputs, weight, torch.randn(weight.shape, generator=generator)


def squared_error(network, inputs, weight, pull):
    outputs, _ = network.forward(inputs)
    return (weight * (outputs - pull / weight) ** 2).sum() / 2


@pytest.mark.parametrize("widths", [(7, 5, 1), (16, 12, 12, 3), (4, 6, 6, 6, 2)])
@pytest.mark.parametrize(
    ("activation", "dtype", "tolerance"),
    # With ReLU, bfloat16 moves a few units across the kink, where no gradient is comparable.
    [("silu", torch.float32, 1e-4), ("relu", torch.float32, 1e-4), ("silu", torch.bfloat16, 0.05)],
)
def test_the_backward_pass_is_autograds(widths, activation, dtype, tolerance):
    network = random_networks(widths, activation)
    inputs, weight, pull = random_batch(network)
    descent = Descent(network, Limits(), 0.0, dtype, Peers())
    descent.differentiate(inputs.to(dtype), lambda outputs: outputs * weight - pull)

    leaves = network.map(lambda tensor: tensor.double().requires_grad_())
    loss = squared_error(leaves, inputs.double(), weight.double(), pull.double())
    expected = torch.autograd.grad(loss, leaves.tensors)
    for found, wanted in zip(descent.gradient.tensors, expected, strict=True):
        assert (found - wanted).norm() < tolerance * wanted.norm()


def test_steps_are_those_of_torchs_adamw():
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
    torch.testing.assert_close(descent.network.tensors, leaves.tensors, atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize("activation", ["silu", "relu"])
@pytest.mark.parametrize("lacks_onednn", [False, True])
def test_inference_is_the_plain_forward_pass(activation, lacks_onednn, monkeypatch):
    if lacks_onednn:
        monkeypatch.setattr("nnboost._learners.network._HAS_ONEDNN", False)
    networks = random_networks((16, 12, 12, 3), activation)
    inputs = random_batch(networks)[0][0]
    expected = networks.map(torch.Tensor.double).forward(inputs.double())
    first = networks.map(lambda tensor: tensor[:1])
    for found, wanted in zip(first.infer(inputs), expected, strict=True):
        torch.testing.assert_close(found.double(), wanted[0], atol=1e-5, rtol=0)
    together = SideBySide(networks).outputs(inputs)
    torch.testing.assert_close(together.double(), expected[0], atol=1e-5, rtol=0)


@pytest.mark.parametrize("has_bfloat16", [False, True])
def test_each_network_learns_its_own_target_from_its_own_rows(has_bfloat16, monkeypatch):
    monkeypatch.setattr(Backend, "has_fast_bfloat16", has_bfloat16)
    rng = np.random.default_rng(0)
    inputs = torch.from_numpy(rng.normal(size=(600, 4))).float()
    truth = torch.stack([inputs[:, :1] * inputs[:, 1:2], inputs[:, 2:3].abs()])
    pull = truth.clone()
    pull[:, 400:] = 1000.0
    lesson = FitTargets(
        lambda rows: take(inputs, rows),
        torch.ones_like(pull),
        pull,
        [np.arange(400)] * 2,
        [0, 0.01],
    )
    start = Network.stack([Network.random((4, 32, 32, 1), "silu", rng) for _ in range(2)])
    fitted = fit(start, lesson, Schedule(200, 64, 0.02, 0.0), Limits(), Backend(), rng.spawn(2))
    errors = (fitted.forward(inputs[400:])[0] - truth[:, 400:]).square().mean((1, 2))
    assert (errors < 0.05 * truth.var((1, 2))).all()


@pytest.mark.parametrize("seed", range(5))
def test_any_weights_within_the_monotone_bounds_give_slopes_of_the_right_sign(seed):
    network = random_networks((4, 24, 24, 2), "relu", count=1, seed=seed)
    low, high = monotone_bounds(network, torch.tensor([[1, -1, 0, 0]]))
    triples = zip(network.tensors, low.tensors, high.tensors, strict=True)
    bounded = network.holding([values.clamp(least, most) for values, least, most in triples])
    inputs = (3 * random_batch(network, 500)[0][0]).requires_grad_()
    (slopes,) = torch.autograd.grad(bounded.forward(inputs)[0][0, :, seed % 2].sum(), inputs)
    assert slopes[:, 0].min() >= 0 >= slopes[:, 1].max()
    assert slopes[:, 0].max() > 0 > slopes[:, 1].min()
