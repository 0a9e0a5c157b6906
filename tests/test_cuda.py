"""What needs a CUDA device. Elsewhere these are skipped."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from small_tasks import METHODS, dataset, small, table

import nnboost
from nnboost._learners import fitting
from nnboost._learners.backend import Backend

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")
FRAME, LABEL = table(600, seed=1)


def train(n_rounds=6, data=None, **params):
    return nnboost.train(small(device="cuda") | params, data or dataset(600), n_rounds)


@pytest.mark.parametrize("boosting", METHODS)
def test_cuda_learns_what_the_cpu_learns_and_its_model_loads_there(boosting):
    on_cuda, on_cpu = train(boosting=boosting), train(boosting=boosting, device="cpu")
    predicted = on_cuda.predict(FRAME)
    assert np.std(predicted - LABEL) < 1.15 * np.std(on_cpu.predict(FRAME) - LABEL)
    loaded = nnboost.Booster(model_str=on_cuda.model_to_string())
    np.testing.assert_allclose(loaded.predict(FRAME), predicted, atol=1e-4)
    np.testing.assert_array_equal(train(boosting=boosting).predict(FRAME), predicted)


@pytest.mark.parametrize("boosting", METHODS)
@pytest.mark.parametrize("objective", ["multiclass", "lambdarank", "ranknet", "normal", "poisson"])
def test_recorded_metrics_are_those_of_the_cpu(boosting, objective):
    classes = np.digitize(LABEL, [0, 2.5])
    group = [10] * 60 if "rank" in objective else None
    data = nnboost.Dataset(FRAME, classes, group=group, free_raw_data=False)
    params = small(boosting=boosting, objective=objective, bagging_fraction=0.8, bagging_freq=1)
    params |= {"num_class": 3} if objective == "multiclass" else {}
    booster = nnboost.train(params | {"device": "cuda"}, data, 3, valid_sets=[data])
    on_cpu = nnboost.train(params, data, 1, init_model=booster, keep_training_booster=True)
    on_cpu.rollback_one_iter()
    for _, name, value, _ in on_cpu.eval_train():
        assert booster.best_score["training"][name] == pytest.approx(value, abs=1e-3)


@pytest.mark.parametrize("boosting", METHODS)
def test_the_steps_of_a_fit_never_wait_for_the_host(boosting, monkeypatch):
    step, rates = fitting._step, []

    def guarded(descent, rate, *batch):
        rates.append(rate)
        torch.cuda.set_sync_debug_mode("error")
        try:
            step(descent, rate, *batch)
        finally:
            torch.cuda.set_sync_debug_mode("default")

    monkeypatch.setattr(fitting, "_step", guarded)
    train(2, boosting=boosting)
    assert len(rates) > 5


@pytest.mark.parametrize("boosting", METHODS)
def test_rows_that_do_not_fit_are_streamed_from_the_host(boosting, monkeypatch):
    resident = train(boosting=boosting).predict(FRAME)
    monkeypatch.setattr("nnboost._learners.inputs.DEVICE_SHARE", 0)
    streamed = train(boosting=boosting).predict(FRAME)
    assert np.std(streamed - LABEL) == pytest.approx(np.std(resident - LABEL), rel=0.1)


def test_threads_train_at_once():
    alone = train().predict(FRAME)
    with ThreadPoolExecutor(3) as pool:
        for booster in pool.map(lambda _: train(), range(3)):
            np.testing.assert_array_equal(booster.predict(FRAME), alone)


def test_tf32_does_not_reach_the_scores(monkeypatch):
    booster = train()
    exact = booster.predict(FRAME)
    monkeypatch.setattr(torch.backends.cuda.matmul, "fp32_precision", "tf32")
    np.testing.assert_array_equal(booster.predict(FRAME), exact)
    np.testing.assert_array_equal(train().predict(FRAME), exact)


def test_a_torch_loss_that_holds_a_tensor_of_the_host():
    factor = torch.tensor([2.0])
    loss = nnboost.TorchLoss(lambda score, label: factor * (score - label) ** 2)
    assert np.std(train(objective=loss).predict(FRAME) - LABEL) < 0.7 * np.std(LABEL)


def test_one_row_and_a_pickled_estimator_leave_the_device_alone():
    model = nnboost.NNBoostRegressor(**small(device="cuda"), n_estimators=3).fit(FRAME, LABEL)
    on_cuda = model.predict(FRAME)
    n_allocations = torch.cuda.memory_stats()["allocation.all.allocated"]
    np.testing.assert_allclose(model.predict(FRAME[:1]), on_cuda[:1], atol=1e-4)
    np.testing.assert_allclose(pickle.loads(pickle.dumps(model)).predict(FRAME), on_cuda, atol=1e-4)
    assert torch.cuda.memory_stats()["allocation.all.allocated"] == n_allocations


def test_auto_and_gpu_find_the_device():
    assert Backend.named("auto").device == Backend.named("gpu").device == torch.device("cuda", 0)
