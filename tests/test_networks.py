"""The fast paths of the networks, against autograd and torch's own optimiser."""

import numpy as np
import pytest
import torch
from simulated_gpu import SimulatedGpu
from small_tasks import METHODS, dataset, small
from torch.utils._python_dispatch import TorchDispatchMode

import nnboost
from nnboost._learners.backend import CPU, Backend
from nnboost._learners.base import WeightedTargets
from nnboost._learners.mlp import fast_paths
from nnboost._learners.mlp.architectures import NetworkShape, Perceptron, SharedHeads, stacked
from nnboost._learners.mlp.constraints import weight_bounds
from nnboost._learners.mlp.descent import Descent, OptimizerSettings
from nnboost._learners.mlp.fast_paths import BETAS, scoring_layer
from nnboost._learners.mlp.fitting import BatchPlan, fit
from nnboost._learners.mlp.muon import orthogonalised
from nnboost._utils.arrays import take_rows
from nnboost._utils.peers import Peers


def new(learner, widths, activation, rng):
    none = np.zeros(widths[0], bool)
    return learner.new(NetworkShape(widths, activation, np.arange(widths[0]), none, none), rng)


def random_networks(widths, activation="silu", count=3, seed=0, n_heads=1):
    rng = np.random.default_rng(seed)
    learner = SharedHeads(n_heads) if n_heads > 1 else Perceptron()
    networks = stacked([new(learner, widths, activation, rng) for _ in range(count)], CPU)
    return networks.map(lambda t: t + torch.from_numpy(rng.normal(0, 0.1, t.shape)).float())


@pytest.fixture(params=["private kernels", "public fallbacks"])
def either_path(request, monkeypatch):
    if request.param == "public fallbacks":
        for name in ("_FUSED_ADAMW", "_FUSED_LAYER", "_SILU_BACKWARD"):
            monkeypatch.setattr(fast_paths, name, None)


def random_batch(network, n_rows=40, seed=1):
    generator = torch.Generator().manual_seed(seed)
    shape = (len(network.weights[0]), n_rows)
    inputs = torch.randn(*shape, network.widths[0], generator=generator)
    weight = torch.rand(*shape, network.widths[-1], generator=generator)
    return inputs, weight, torch.randn(weight.shape, generator=generator)


def by_definition(network, inputs):
    """Map each head's own inputs, of shape (heads, rows, width), to its outputs."""
    net = network.map(lambda t: t.repeat_interleave(len(network.scale) // len(t), 0))
    values, activate = inputs * net.scale.mT, getattr(torch.nn.functional, net.activation)
    for i, (weight, bias) in enumerate(zip(net.weights, net.biases, strict=True)):
        values = (activate(values) if i else values) @ weight + bias
    return values


def squared_error(network, inputs, weight, weighted):
    """Each head of each network takes its own part of that network's batch."""
    parts = inputs.view(len(network.scale), -1, inputs.shape[2])
    outputs = by_definition(network, parts).view(weight.shape)
    return (weight * (outputs - weighted / weight) ** 2).sum() / 2


@pytest.mark.parametrize("widths", [(7, 5, 1), (16, 12, 12, 3), (4, 6, 6, 6, 2)])
@pytest.mark.parametrize(
    ("activation", "dtype", "tolerance"),
    # With ReLU, bfloat16 moves a few units across the kink, where no gradient is comparable.
    [("silu", torch.float32, 1e-4), ("relu", torch.float32, 1e-4), ("silu", torch.bfloat16, 0.05)],
)
@pytest.mark.parametrize("n_heads", [1, 4])
def test_the_backward_pass_is_autograds(widths, activation, dtype, tolerance, n_heads, either_path):
    network = random_networks(widths, activation, n_heads=n_heads)
    inputs, weight, weighted = random_batch(network)
    descent = Descent(network, OptimizerSettings(), dtype)
    descent.differentiate(inputs.to(dtype), lambda outputs: outputs * weight - weighted)

    leaves = network.map(lambda tensor: tensor.clone().requires_grad_())
    loss = squared_error(leaves, inputs, weight, weighted)
    expected = torch.autograd.grad(loss, leaves.arrays)
    for found, wanted in zip(descent.gradient.arrays, expected, strict=True):
        assert (found - wanted).norm() < tolerance * wanted.norm()


@pytest.mark.parametrize("activation", ["silu", "relu"])
@pytest.mark.parametrize("device", ["cpu", "cuda:0"])
def test_the_backward_pass_through_dropout_is_autograds(activation, device):
    network = random_networks((5, 8, 8, 2), activation)
    inputs = random_batch(network)[0]
    masks = 2.0 * (torch.rand(2, 3, 40, 8, generator=torch.Generator().manual_seed(0)) < 0.5)
    with SimulatedGpu(torch.device("cuda:0")):
        descent = Descent(network.map(lambda t: t.to(device)), OptimizerSettings(), torch.float32)
        descent.differentiate(inputs.to(device), torch.clone, list(masks.to(device)))

    net = network.map(lambda tensor: tensor.clone().requires_grad_())
    values, activate = inputs * net.scale.mT, getattr(torch.nn.functional, activation)
    for i, (weight, bias) in enumerate(zip(net.weights, net.biases, strict=True)):
        values = (activate(values) * masks[i - 1] if i else values) @ weight + bias
    expected = torch.autograd.grad(values.square().sum() / 2, net.arrays)
    torch.testing.assert_close(tuple(descent.gradient.arrays), expected, atol=1e-4, rtol=1e-4)


def test_every_epoch_shows_a_network_each_of_its_rows_once_in_a_new_order():
    seen, drawn = [np.arange(0, 120, 2), np.arange(1, 91, 2)], []

    def inputs(rows):
        drawn.append(rows)
        return torch.zeros(*rows.shape, 3)

    targets = WeightedTargets(inputs, *torch.ones(2, 2, 120, 1), seen)
    descent = Descent(random_networks((3, 4, 1), count=2), OptimizerSettings(), torch.float32)
    streams = np.random.default_rng(0).spawn(2)
    fit(descent, targets, BatchPlan(20, 9, 0.01), [0, 0], Backend(), streams)
    for own, rows in zip(seen, torch.cat(drawn).transpose(0, 1).numpy(), strict=True):
        epochs = rows.reshape(-1, len(own))
        assert (np.sort(epochs) == own).all()
        assert len(np.unique(epochs, axis=0)) > 1


def test_steps_are_those_of_torchs_adamw(either_path):
    network = random_networks((6, 8, 8, 2))
    descent = Descent(network, OptimizerSettings(0.2, scale_speedup=6), torch.float32)
    leaves = network.map(lambda tensor: tensor.clone().requires_grad_())
    groups = [
        {"params": [leaves.scale], "lr": 0.06, "weight_decay": 0.0},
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


@pytest.mark.parametrize("shape", [(30, 8), (8, 30), (5, 1)])
@pytest.mark.parametrize("size", [1e-4, 1e4])
def test_muon_keeps_the_singular_vectors_and_evens_out_their_values(shape, size):
    random = torch.randn(3, *shape, generator=torch.Generator().manual_seed(0)).double()
    left, values, right = torch.linalg.svd(random, full_matrices=False)
    values = size * torch.logspace(0, -2, values.shape[1]).double()
    found = left.mT @ orthogonalised(left * values @ right, 4) @ right.mT
    evened = found.diagonal(dim1=1, dim2=2)
    torch.testing.assert_close(found, evened.diag_embed())
    assert 0.65 < evened.min() <= evened.max() < 1.25


@pytest.mark.parametrize("widths", [(20, 8, 8, 2), (5, 12, 7, 1)])
def test_muon_takes_the_same_steps_with_its_layers_padded_for_a_gpu(widths, monkeypatch):
    monkeypatch.setattr("nnboost._learners.mlp.muon._FEW_UNITS", 0)

    def stepped(device):
        network = random_networks(widths).map(lambda tensor: tensor.to(device))
        inputs, weight, weighted = (each.to(device) for each in random_batch(network))
        descent = Descent(network, OptimizerSettings(0.1, muon=1.0, damping=1.0), torch.float32)
        descent.whiten(inputs, Peers())
        for _ in range(2):
            descent.differentiate(inputs, lambda outputs: outputs * weight - weighted)
            descent.update(0.01)
        return [each.cpu() for each in descent.network.arrays]

    with SimulatedGpu(torch.device("cuda:0")) as gpu:
        found = stepped(gpu.device)
    torch.testing.assert_close(found, stepped(CPU), atol=1e-4, rtol=0)


@pytest.mark.parametrize("n_heads", [1, 4])
def test_a_whitened_step_is_the_polar_factor_of_the_damped_newton_step(n_heads):
    network = random_networks((12, 4, 4, 2), count=1, n_heads=n_heads)
    inputs, weight, weighted = random_batch(network, 400)
    inputs = inputs.cumsum(2)  # as strongly correlated as ramps
    learns = (torch.arange(12) != 5).float().view(1, 12, 1)
    settings = OptimizerSettings(learns=learns, muon=1.0, damping=0.1)
    descent = Descent(network, settings, torch.float32)
    descent.whiten(inputs, Peers())
    descent.differentiate(inputs, lambda outputs: outputs * weight - weighted)
    gradient = descent.gradient.weights[0][0].clone()
    descent.update(0.01)
    step = (network.weights[0] - descent.network.weights[0])[0]

    seen = (inputs.view(n_heads, -1, 12) * (network.scale * learns).mT).flatten(0, 1)
    covariance = seen.T @ seen
    damped = covariance + 0.1 * covariance.diag().mean() * torch.eye(12)

    def likeness(direction):
        left, _, right = torch.linalg.svd(direction, full_matrices=False)
        return torch.cosine_similarity(step.flatten(), (left @ right).flatten(), 0)

    assert likeness(gradient) < 0.9 < 0.97 < likeness(torch.linalg.solve(damped, gradient))
    assert not step[5].any()


def test_muon_leaves_a_network_without_slopes_where_it_is():
    network = random_networks((6, 8, 8, 2))
    descent = Descent(network, OptimizerSettings(0.0, muon=1.0), torch.float32)
    descent.differentiate(random_batch(network)[0], torch.zeros_like)
    descent.update(0.01)
    torch.testing.assert_close(descent.network.arrays, network.arrays)


@pytest.mark.parametrize("activation", ["silu", "relu"])
@pytest.mark.parametrize(("n_heads", "n_rows"), [(1, 40), (4, 40), (4, 5)])
def test_numpy_and_torch_run_the_same_perceptron(activation, n_heads, n_rows, either_path):
    network = random_networks((16, 12, 12, 3), activation, count=1, n_heads=n_heads)
    inputs = random_batch(network, n_rows)[0][0]
    expected = by_definition(network, inputs).mean(0, keepdim=True)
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
    targets = WeightedTargets(
        lambda rows: take_rows(inputs, rows),
        torch.ones_like(weighted),
        weighted,
        [np.arange(400)] * 2,
    )
    start = stacked([new(Perceptron(), (4, 32, 32, 1), "silu", rng) for _ in range(2)], CPU)
    descent = Descent(start, OptimizerSettings(), Backend().fitting_dtype)
    fit(descent, targets, BatchPlan(200, 64, 0.02), [0, 0.01], Backend(), rng.spawn(2))
    errors = (by_definition(descent.network, inputs[400:]) - truth[:, 400:]).square().mean((1, 2))
    assert (errors < 0.05 * truth.var((1, 2))).all()


@pytest.mark.parametrize("seed", range(5))
def test_any_weights_within_the_monotone_bounds_give_slopes_of_the_right_sign(seed):
    network = random_networks((4, 24, 24, 2), "relu", count=1, seed=seed, n_heads=1 + seed % 3)
    bounds = weight_bounds(network, np.arange(4), np.array([1, -1, 0, 0]), ())
    low, high = (stacked([each], CPU) for each in bounds)
    triples = zip(network.arrays, low.arrays, high.arrays, strict=True)
    bounded = network.holding([values.clamp(least, most) for values, least, most in triples])
    inputs = (3 * random_batch(network, 500)[0][0]).requires_grad_()
    (slopes,) = torch.autograd.grad(
        bounded.dense().forward(inputs)[0][:, :, seed % 2].sum(), inputs
    )
    assert slopes[:, 0].min() >= 0 >= slopes[:, 1].max()
    assert slopes[:, 0].max() > 0 > slopes[:, 1].min()


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("batch_size", [1, 64])
def test_no_batched_product_has_an_inner_size_of_one(method, batch_size):
    """On CUDA, torch 2.13 compiles a kernel for those, and fails without a C compiler."""
    inner_sizes = []

    class Recorder(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, arguments=(), options=None):
            if function.overloadpacket is torch.ops.aten.bmm:
                inner_sizes.append(arguments[0].shape[2])
            return function(*arguments, **options or {})

    with Recorder():
        nnboost.train(
            small(boosting=method, batch_size=batch_size, epochs_per_round=0.2), dataset(20), 2
        )
    assert min(inner_sizes) > 1
