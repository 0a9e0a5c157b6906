"""Where tensors live on a GPU, checked without one. test_cuda.py has what a real one runs too."""

import pickle
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pytest
import torch
from simulated_gpu import SimulatedGpu
from small_tasks import METHODS, dataset, small, table

import nnboost
from nnboost._boosting.presets import PRESETS
from nnboost._learners.backend import Backend
from nnboost._learners.mlp.descent import Descent
from nnboost._learners.mlp.fitting import BatchPlan
from nnboost._utils.hardware import Hardware

FRAME, LABEL = table(300)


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


def test_a_step_takes_few_launches_and_never_waits(monkeypatch):
    """The counts of docs/scale.md: in bfloat16, with Muon at full strength and whitening."""
    counts, rates = [], BatchPlan.rates

    def counted(plan):
        for rate in rates(replace(plan, n_steps=2)):
            before = gpu.n_launches, gpu.n_waits
            yield rate
        # Of the second step, since the first gathers the batches of many.
        counts.append((gpu.n_launches - before[0], gpu.n_waits - before[1]))

    gpu = simulate("cuda:0", monkeypatch)
    monkeypatch.setattr(Backend, "has_fast_bfloat16", True)
    monkeypatch.setattr(BatchPlan, "rates", counted)
    monkeypatch.setattr("nnboost._learners.mlp.learner._FULL_MUON_MULTIPLIER", 1)
    monkeypatch.setattr("nnboost._learners.mlp.learner._FEWEST_WHITENED_ROWS", 0)
    short = replace(PRESETS["gbnn"]["default"], max_rounds=1, group_size=1)
    monkeypatch.setitem(PRESETS["gbnn"], "default", short)
    params = {"device": "cuda:0", "verbosity": -1, "max_tables": 0, "portfolio_size": 1}
    with gpu:
        nnboost.train(params | {"batch_size": 200}, dataset(200), 2)
    assert counts == [(48, 0), (93, 0)]


@pytest.mark.parametrize(
    ("large_rows", "given", "is_halved"),
    [(60, {}, True), (61, {}, False), (60, {"batch_size": 8}, False)],
)
def test_a_large_table_takes_half_the_steps_on_cuda(large_rows, given, is_halved, monkeypatch):
    def steps_and_rows(device):
        steps = []

        def differentiate(self, inputs, *others):
            steps.append(inputs.shape[1])
            return original(self, inputs, *others)

        monkeypatch.setattr(Descent, "differentiate", differentiate)
        nnboost.train(small(device=device, max_tables=0, **given), dataset(60), 1)
        return len(steps), steps[0]

    monkeypatch.setattr("nnboost._learners.mlp.learner.LARGE_TABLE_ROWS", large_rows)
    gpu, original = simulate("cuda:0", monkeypatch), Descent.differentiate
    n_steps, n_rows = steps_and_rows("cpu")
    with gpu:
        found = steps_and_rows("cuda:0")
    assert found == ((n_steps / 2, 4 * n_rows) if is_halved else (n_steps, n_rows))


@pytest.mark.parametrize("boosting", ["gbnn", "resfgb"])
def test_an_exported_module_holds_nothing_of_the_device(boosting, monkeypatch):
    with simulate("cuda:0", monkeypatch) as gpu:
        booster = nnboost.train(small(boosting=boosting, device="cuda:0"), dataset(60), 1)
        booster.predict(FRAME)
        n_before = gpu.n_results
        booster.to_torch()
    assert gpu.n_results == n_before


def test_an_estimator_predicts_few_rows_on_the_host_and_its_pickle_all(monkeypatch):
    params = small(device="cuda:0", n_estimators=1, epochs_per_round=1)
    with monkeypatch.context() as patches, simulate("cuda:0", patches) as gpu:
        model = nnboost.NNBoostRegressor(**params).fit(FRAME, LABEL)
        n_before = gpu.n_results
        first, saved = model.predict(FRAME[:1]), pickle.dumps(model)
        assert gpu.n_results == n_before
        predicted = model.predict(FRAME)
        assert gpu.n_results > n_before
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    loaded = pickle.loads(saved)
    np.testing.assert_allclose(loaded.predict(FRAME), predicted, atol=1e-5)
    np.testing.assert_allclose(first, predicted[:1], atol=1e-5)
    with pytest.raises(nnboost.NNBoostError, match="'cuda:1' is not available"):
        loaded.set_params(device="cuda:1").predict(FRAME)


def test_a_torch_loss_that_holds_a_tensor_of_the_host(monkeypatch):
    factor = torch.tensor([2.0])
    loss = nnboost.TorchLoss(lambda score, label: factor * (score - label) ** 2)

    def predictions(device):
        params = small(objective=loss, device=device, epochs_per_round=1)
        return nnboost.train(params, dataset(), 1, [dataset(seed=1)]).predict(FRAME)

    gpu, on_cpu = simulate("cuda:0", monkeypatch), predictions("cpu")
    with gpu:
        np.testing.assert_allclose(predictions("cuda:0"), on_cpu, atol=0.02)


def precisions():
    return torch.backends.cuda.matmul.fp32_precision, torch.backends.mkldnn.matmul.fp32_precision


@pytest.fixture
def torchs_precision_restored():
    yield
    torch.set_float32_matmul_precision("highest")
    for each in (torch.backends, torch.backends.cuda.matmul, torch.backends.mkldnn.matmul):
        each.fp32_precision = "none"


@pytest.mark.usefixtures("torchs_precision_restored")
def test_the_users_tf32_stays_out_until_the_last_thread_is_done():
    torch.set_float32_matmul_precision("medium")
    has_begun, other_has_left, seen = threading.Event(), threading.Event(), []

    def score(_):
        has_begun.set()
        other_has_left.wait(30)
        seen.append(precisions())

    with ThreadPoolExecutor(1) as pool:
        with Backend().active():
            seen.append(precisions())
            pool.submit(Hardware("mps").run, score, [0])
            has_begun.wait(30)
        other_has_left.set()
    assert seen == [("ieee", "ieee")] * 2
    assert (precisions(), torch.get_float32_matmul_precision()) == (("tf32", "bf16"), "medium")


@pytest.mark.usefixtures("torchs_precision_restored")
def test_torchs_general_precision_still_rules_afterwards():
    torch.backends.fp32_precision = "tf32"
    with Backend().active():
        assert precisions() == ("ieee", "ieee")
    assert precisions() == ("tf32", "tf32")
    torch.backends.fp32_precision = "ieee"
    assert precisions() == ("ieee", "ieee")


@pytest.mark.usefixtures("torchs_precision_restored")
@pytest.mark.parametrize(
    "allow",
    [
        lambda: setattr(torch.backends.cuda.matmul, "allow_tf32", True),
        lambda: torch.set_float32_matmul_precision("high"),
        lambda: torch.set_float32_matmul_precision("medium"),
        lambda: setattr(torch.backends.cuda.matmul, "fp32_precision", "tf32"),
        lambda: setattr(torch.backends, "fp32_precision", "tf32"),
    ],
)
def test_an_objective_can_read_tf32_however_it_was_allowed(allow):
    def settings():
        found = list(precisions())
        for read in (
            lambda: torch.backends.cuda.matmul.allow_tf32,
            torch.get_float32_matmul_precision,
        ):
            with suppress(RuntimeError):  # torch's answer if only its newer setting was made
                found.append(read())
        return tuple(found)

    def objective(scores, data):
        seen.add(settings())
        return scores - data.get_label(), np.ones_like(scores)

    allow()
    before, seen = settings(), set()
    nnboost.train(small(objective=objective, epochs_per_round=1), dataset(30), 1)
    assert seen == {("ieee", "ieee", False, "highest")}
    assert settings() == before
