"""Where tensors live on a GPU, checked without one. test_cuda.py has what needs the hardware."""

import numpy as np
import pytest
import torch
from simulated_gpu import SimulatedGpu
from small_tasks import METHODS, dataset, small, table

import nnboost
from nnboost._learners.backend import Backend

FRAME, _ = table()


def simulate(name, monkeypatch):
    monkeypatch.setattr("nnboost._utils.hardware._find_device", str)
    monkeypatch.setattr(Backend, "device_bytes", lambda _: 1 << 33)
    monkeypatch.setattr(Backend, "has_fast_bfloat16", False)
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
    monkeypatch.setattr("nnboost._learners.inputs.DEVICE_SHARE", share)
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


@pytest.mark.parametrize("boosting", ["gbnn", "resfgb"])
def test_an_exported_module_holds_nothing_of_the_device(boosting, monkeypatch):
    with simulate("cuda:0", monkeypatch) as gpu:
        booster = nnboost.train(small(boosting=boosting, device="cuda:0"), dataset(60), 1)
        booster.predict(FRAME)
        n_before = gpu.n_results
        booster.to_torch()
    assert gpu.n_results == n_before
