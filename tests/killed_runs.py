"""Checkpointed runs that die by SIGKILL again and again. Prints each one's exit code."""

import itertools
import multiprocessing
import os
import signal
import sys
from pathlib import Path

from small_tasks import METHODS, dataset, small

import nnboost
from nnboost._learners.mlp import fast_paths

N_ROUNDS = 6
#: A run dies at the nth call of a function: before any round, within one, and around a write.
DEATHS = [("_FUSED_ADAMW", 1), ("fsync", 2), ("_FUSED_ADAMW", 50), ("replace", 2)]


def checkpointed_run(boosting, path):
    record = {}
    booster = nnboost.train(
        small(boosting=boosting, epochs_per_round=16, bagging_fraction=0.8, bagging_freq=2),
        dataset(),
        N_ROUNDS,
        valid_sets=[dataset(60, seed=1)],
        callbacks=[
            nnboost.record_evaluation(record),
            *([nnboost.checkpoint(path)] if path else []),
        ],
    )
    return booster.model_to_string(), record


def run_and_die(boosting, path, name, n_calls):
    module = os if hasattr(os, name) else fast_paths
    function, calls = getattr(module, name), itertools.count(1)

    def fatal(*arguments, **options):
        if next(calls) == n_calls:
            os.kill(os.getpid(), signal.SIGKILL)
        return function(*arguments, **options)

    setattr(module, name, fatal)
    checkpointed_run(boosting, path)


if __name__ == "__main__":
    # Training imports much on first use, which each fork would repeat.
    nnboost.train(small(boosting="grownet", corrective_interval=1), dataset(), 2)
    for boosting, death in itertools.product(METHODS, DEATHS):
        arguments = (boosting, Path(sys.argv[1], boosting), *death)
        child = multiprocessing.get_context("fork").Process(target=run_and_die, args=arguments)
        child.start()
        child.join()
        print(child.exitcode, flush=True)
