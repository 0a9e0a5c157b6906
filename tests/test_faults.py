"""Training among kills, divergence, other threads and a caller's own torch settings."""

import random
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
import torch
from killed_runs import DEATHS, N_ROUNDS, checkpointed_run
from numpy.testing import assert_array_equal
from small_tasks import METHODS, dataset, small, table

import nnboost
from nnboost._utils.hardware import BLAS_THREADS

FRAME, LABEL = table()
every_method = pytest.mark.parametrize("boosting", METHODS)


def trained(boosting, n_rounds=2, **params):
    return nnboost.train(
        small(boosting=boosting, epochs_per_round=8, **params), dataset(), n_rounds
    )


def share_left(booster):
    """Of the label's variance."""
    return np.mean((booster.predict(FRAME) - LABEL) ** 2) / LABEL.var()


@pytest.mark.skipif(sys.platform != "linux", reason="forks, and needs SIGKILL")
@pytest.mark.slow
def test_runs_killed_at_any_moment_resume_to_the_same_model(tmp_path):
    script = Path(__file__).with_name("killed_runs.py")
    run = subprocess.run([sys.executable, script, tmp_path], stdout=subprocess.PIPE, check=True)
    assert list(map(int, run.stdout.split())) == [-signal.SIGKILL] * len(METHODS) * len(DEATHS)
    for boosting in METHODS:
        path = tmp_path / boosting
        assert 2 <= nnboost.Booster(model_file=path).current_iteration() < N_ROUNDS
        assert checkpointed_run(boosting, path) == checkpointed_run(boosting, None)


@every_method
@pytest.mark.parametrize("rate", [1e3, 1e30])
def test_a_round_that_diverges_is_discarded_and_training_goes_on(boosting, rate):
    params = small(boosting=boosting, holdout="none", optimizer_rate=0.01)
    booster = nnboost.Booster(params, dataset())
    booster.update()
    before, left = booster.predict(FRAME), share_left(booster)
    with pytest.warns(UserWarning, match="diverged.*optimizer_rate"):
        booster.reset_parameter({"optimizer_rate": rate}).update()
    assert_array_equal(booster.predict(FRAME), before)
    booster.reset_parameter({"optimizer_rate": 0.01}).update()
    assert share_left(booster) < left


@every_method
@pytest.mark.parametrize("holdout", ["random", "none"])
def test_a_learning_rate_that_overshoots_is_never_silent(boosting, holdout, recwarn):
    booster = trained(boosting, 6, learning_rate=50, holdout=holdout)
    assert share_left(booster) < 1.01
    assert share_left(booster) < 0.9 or any("learning_rate" in str(w.message) for w in recwarn)


@every_method
@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_derivatives_that_are_not_finite_are_refused(boosting, bad):
    booster = nnboost.Booster(small(boosting=boosting), dataset())
    with pytest.raises(nnboost.NNBoostError, match=f"grad is {bad} at row 0"):
        booster.update(fobj=lambda scores, _: (np.full_like(scores, bad), np.ones_like(scores)))
    assert booster.current_iteration() == 0


@every_method
@pytest.mark.parametrize(
    ("features", "params"),
    [
        (FRAME, {"optimizer_rate": 1e30}),
        (np.ones((240, 2)), {}),
        (np.full((240, 2), np.nan), {}),
    ],
    ids=["divergence", "constant columns", "empty columns"],
)
def test_an_untrained_model_comes_with_a_warning(boosting, features, params):
    with pytest.warns(UserWarning, match="constant|diverged"):
        booster = nnboost.train(
            small(boosting=boosting, **params), nnboost.Dataset(features, LABEL), 2
        )
    assert np.mean((booster.predict(features) - LABEL) ** 2) <= 1.01 * LABEL.var()


def test_threads_train_and_predict_as_they_would_alone():
    shared, n_threads = dataset(), torch.get_num_threads()
    servers = {boosting: trained(boosting).model_to_string() for boosting in METHODS}

    def jobs():
        for boosting in METHODS:
            server = nnboost.Booster(model_str=servers[boosting])
            for n in (1, 2):
                params = small(boosting=boosting, seed=n, epochs_per_round=8)
                yield lambda params=params: nnboost.train(params, shared, 2).model_to_string()
                yield lambda s=server, n=n: s.predict(FRAME[: 10**n], num_threads=1).tolist()

    with ThreadPoolExecutor(6) as pool:
        together = list(pool.map(lambda job: job(), jobs()))
    assert together == [job() for job in jobs()]
    assert torch.get_num_threads() == n_threads


def test_blas_has_one_thread_until_the_last_caller_leaves():
    usual, later = BLAS_THREADS._read(), BLAS_THREADS.set_to(1)
    with ThreadPoolExecutor(1) as other:
        with BLAS_THREADS.set_to(1):
            other.submit(later.__enter__).result()
        meanwhile = other.submit(BLAS_THREADS._read).result()
        other.submit(later.__exit__, None, None, None).result()
    assert (meanwhile, BLAS_THREADS._read()) == (1, usual)


@every_method
def test_a_thread_predicts_whole_rounds_while_another_trains(boosting):
    booster = nnboost.Booster(small(boosting=boosting, epochs_per_round=8), dataset())
    rounds, seen = {booster.predict(FRAME).tobytes()}, set()

    def train():
        for _ in range(3):
            booster.update()
            rounds.add(booster.predict(FRAME).tobytes())

    with ThreadPoolExecutor(1) as pool:
        training = pool.submit(train)
        while not training.done():
            seen.add(booster.predict(FRAME).tobytes())
            time.sleep(0.001)
    training.result()
    assert seen
    assert seen <= rounds


def global_state():
    return (
        torch.get_rng_state().tolist(),
        np.random.get_state()[1].tolist(),
        random.getstate(),
        torch.get_num_threads(),
        torch.get_default_dtype(),
        torch.get_default_device(),
        torch.get_float32_matmul_precision(),
        torch.is_grad_enabled(),
        torch.is_inference_mode_enabled(),
        torch.is_autocast_enabled("cpu"),
    )


@contextmanager
def changed(read, write, value):
    original = read()
    write(value)
    try:
        yield
    finally:
        write(original)


SETTINGS = {
    "seed": lambda: changed(torch.initial_seed, torch.manual_seed, 5),
    "threads": lambda: changed(torch.get_num_threads, torch.set_num_threads, 3),
    "float64": lambda: changed(torch.get_default_dtype, torch.set_default_dtype, torch.float64),
    "no grad": torch.no_grad,
    "inference": torch.inference_mode,
    "autocast": lambda: torch.autocast("cpu"),
    "default device": lambda: torch.device("meta"),
}


@every_method
def test_the_callers_torch_settings_neither_matter_nor_change(boosting):
    def run():
        params = small(boosting=boosting, feature_fraction=0.8, epochs_per_round=4)
        booster = nnboost.train(params, dataset(), 2, valid_sets=[dataset(40, seed=1)])
        saved = booster.model_to_string()
        loaded = nnboost.Booster(model_str=saved)
        return saved, booster.best_score, loaded.predict(FRAME, num_threads=1).tolist()

    expected = run()
    for name, setting in SETTINGS.items():
        with setting():
            before, result = global_state(), run()
            assert global_state() == before, name
        assert result == expected, name
