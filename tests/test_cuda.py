"""Training on CUDA. Each test runs on a real device if there is one, and on the simulated one."""

import pickle
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import numpy as np
import pytest
import torch
from simulated_gpu import SimulatedGpu
from small_tasks import METHODS, dataset, small, table

import nnboost
from nnboost._utils.hardware import Hardware

FRAME, LABEL = table(300, seed=1)
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")


class RealGpu:
    """The counters of `SimulatedGpu`, from CUDA itself."""

    @property
    def n_results(self):
        return torch.cuda.memory_stats()["allocation.all.allocated"]

    def count_waits(self, work):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            torch.cuda.set_sync_debug_mode("warn")
            try:
                work()
            finally:
                torch.cuda.set_sync_debug_mode("default")
        return sum("called a synchronizing" in str(each.message) for each in caught)

    def in_this_thread(self):
        return nullcontext()


@pytest.fixture(autouse=True, params=[pytest.param("real", marks=needs_cuda), "simulated"])
def gpu(request, monkeypatch):
    if request.param == "real":
        yield RealGpu()
        return
    answers = {"is_available": True, "device_count": 1, "current_device": 0}
    answers |= {"get_device_capability": (7, 5), "mem_get_info": (1 << 33, 1 << 33)}
    answers |= {"memory_reserved": 0, "memory_allocated": 0, "is_current_stream_capturing": False}
    for name, answer in answers.items():
        monkeypatch.setattr(torch.cuda, name, lambda *_, answer=answer: answer)
    with SimulatedGpu(torch.device("cuda:0")) as simulated:
        yield simulated


def train(n_rounds=2, **params):
    params = small(**{"device": "cuda", "epochs_per_round": 2} | params)
    return nnboost.train(params, dataset(), n_rounds)


def error(booster):
    return np.std(booster.predict(FRAME) - LABEL)


@pytest.mark.parametrize("boosting", METHODS)
def test_cuda_learns_what_the_cpu_learns_and_its_model_loads_there(boosting, gpu):
    on_cuda, on_cpu = train(boosting=boosting), train(boosting=boosting, device="cpu")
    predicted = on_cuda.predict(FRAME)
    assert gpu.n_results > 100
    assert error(on_cuda) < min(1.15 * error(on_cpu), np.std(LABEL))
    loaded = nnboost.Booster(model_str=on_cuda.model_to_string())
    np.testing.assert_allclose(loaded.predict(FRAME), predicted, atol=1e-4)
    np.testing.assert_array_equal(train(boosting=boosting).predict(FRAME), predicted)


@pytest.mark.parametrize("boosting", METHODS)
@pytest.mark.parametrize("objective", ["multiclass", "lambdarank", "ranknet", "normal", "poisson"])
def test_recorded_metrics_are_those_of_the_cpu(boosting, objective):
    classes = np.digitize(LABEL, [0, 2.5])
    group = [10] * 30 if "rank" in objective else None
    data = nnboost.Dataset(FRAME, classes, group=group, free_raw_data=False)
    params = small(boosting=boosting, objective=objective, bagging_fraction=0.8, bagging_freq=1)
    params |= {"epochs_per_round": 1} | ({"num_class": 3} if objective == "multiclass" else {})
    booster = nnboost.train(params | {"device": "cuda"}, data, 2, valid_sets=[data])
    on_cpu = nnboost.train(params, data, 1, init_model=booster, keep_training_booster=True)
    on_cpu.rollback_one_iter()
    for _, name, value, _ in on_cpu.eval_train():
        assert booster.best_score["training"][name] == pytest.approx(value, abs=1e-3)


@pytest.mark.parametrize("boosting", METHODS)
def test_more_steps_make_the_host_wait_no_more(boosting, gpu):
    def n_waits(batch_size):
        params = {"boosting": boosting, "epochs_per_round": 1, "holdout": "none"}
        return gpu.count_waits(lambda: train(1, **params, batch_size=batch_size))

    # 60 steps against 2. The search for the intercept may take a few more waits, or fewer.
    assert 0 < n_waits(4) < n_waits(120) + 10


@pytest.mark.parametrize("boosting", METHODS)
def test_rows_that_do_not_fit_are_streamed_from_the_host(boosting, monkeypatch):
    resident = train(boosting=boosting)
    monkeypatch.setattr("nnboost._learners.inputs.DEVICE_SHARE", 0)
    assert error(train(boosting=boosting)) == pytest.approx(error(resident), rel=0.1)


def test_threads_train_at_once(gpu):
    def predictions(_):
        with gpu.in_this_thread():
            return train().predict(FRAME)

    alone = train().predict(FRAME)
    with ThreadPoolExecutor(3) as pool:
        for predicted in pool.map(predictions, range(3)):
            np.testing.assert_array_equal(predicted, alone)


def test_tf32_does_not_reach_the_scores():
    booster = train()
    exact = booster.predict(FRAME)
    torch.backends.cuda.matmul.fp32_precision = "tf32"
    try:
        np.testing.assert_array_equal(booster.predict(FRAME), exact)
        np.testing.assert_array_equal(train().predict(FRAME), exact)
    finally:
        torch.backends.cuda.matmul.fp32_precision = "none"


def test_a_torch_loss_that_holds_a_tensor_of_the_host():
    factor = torch.tensor([2.0])
    loss = nnboost.TorchLoss(lambda score, label: factor * (score - label) ** 2)
    assert error(train(3, objective=loss, epochs_per_round=20)) < 0.7 * np.std(LABEL)


def test_one_row_and_a_pickled_estimator_leave_the_device_alone(gpu):
    params = small(device="cuda", n_estimators=1, epochs_per_round=2)
    model = nnboost.LGBMRegressor(**params).fit(FRAME, LABEL)
    on_cuda, n_results = model.predict(FRAME), gpu.n_results
    np.testing.assert_allclose(model.predict(FRAME[:1]), on_cuda[:1], atol=1e-4)
    np.testing.assert_allclose(pickle.loads(pickle.dumps(model)).predict(FRAME), on_cuda, atol=1e-4)
    assert gpu.n_results == n_results


def test_auto_and_gpu_find_the_device(monkeypatch):
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
    assert Hardware.named("auto").device == Hardware.named("gpu").device == "cuda:0"
