"""Where tensors live on a GPU, checked without one. test_cuda.py has what needs the hardware."""

from contextlib import nullcontext
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from simulated_gpu import SimulatedGpu
from small_tasks import METHODS, dataset, small, table
from torch.utils._python_dispatch import TorchDispatchMode

import nnboost
from nnboost import backend
from nnboost.backend import Backend, Peers
from nnboost.networks import fitting
from nnboost.networks.descent import Descent, Limits
from nnboost.networks.network import Network

FRAME, _ = table()


def simulate(name, monkeypatch):
    def run_and_record(self):
        step = partial(fitting._step, self._descent, *self._buffers)
        step()
        return SimpleNamespace(replay=step)

    monkeypatch.setattr(backend, "_find_device", torch.device)
    monkeypatch.setattr(Backend, "device_bytes", lambda _: 1 << 33)
    monkeypatch.setattr(Backend, "has_fast_bfloat16", False)
    monkeypatch.setattr(torch.cuda, "device", nullcontext)
    monkeypatch.setattr(fitting._Replay, "_run_and_record", run_and_record)
    return SimulatedGpu(torch.device(name))


@pytest.mark.parametrize("boosting", METHODS)
@pytest.mark.parametrize(("device", "share"), [("cuda:0", 0.5), ("cuda:0", 0), ("mps", 0.5)])
def test_a_device_gives_the_cpus_model_with_rows_kept_or_streamed(
    boosting, device, share, monkeypatch
):
    def outcome(device):
        params = small(boosting=boosting, device=device, epochs_per_round=2, feature_fraction=0.7)
        booster = nnboost.train(params, dataset(), 3, valid_sets=[dataset(seed=1)])
        return np.append(booster.predict(FRAME), booster.best_score["valid_0"]["l2"])

    gpu, on_cpu = simulate(device, monkeypatch), outcome("cpu")
    monkeypatch.setattr("nnboost.features.encoding.rows.DEVICE_SHARE", share)
    with gpu:
        np.testing.assert_allclose(outcome(device), on_cpu, atol=0.02)
    assert gpu.n_results > 100


@pytest.mark.parametrize("boosting", ["gbnn", "grownet"])
def test_more_steps_make_the_host_wait_no_more(boosting, monkeypatch):
    def n_waits(batch_size):
        params = small(boosting=boosting, device="cuda:0", epochs_per_round=1, holdout="none")
        with simulate("cuda:0", monkeypatch) as gpu:
            nnboost.train(params | {"batch_size": batch_size}, dataset(), 1)
        return gpu.n_waits

    assert n_waits(40) == n_waits(120) > 0


def test_a_rate_in_a_tensor_reaches_the_kernel_as_one():
    """Read as a number, it would stay in a CUDA graph at its first value."""
    called = set()

    class Recorder(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            called.add(func)
            return func(*args, **kwargs or {})

    network = Network.random((2, 2, 1), "silu", np.random.default_rng(0))
    descent, rate = Descent(network, Limits(), 0.1, torch.float32, Peers()), torch.tensor(0.1)
    with Recorder():
        descent.update(rate)
    assert torch.ops.aten._fused_adamw_.tensor_lr in called
    assert torch.ops.aten._local_scalar_dense.default not in called


@pytest.mark.parametrize("boosting", ["gbnn", "resfgb"])
def test_an_exported_module_holds_nothing_of_the_device(boosting, monkeypatch):
    with simulate("cuda:0", monkeypatch) as gpu:
        booster = nnboost.train(small(boosting=boosting, device="cuda:0"), dataset(60), 1)
        booster.predict(FRAME)
        n_before = gpu.n_results
        booster.to_torch()
    assert gpu.n_results == n_before
