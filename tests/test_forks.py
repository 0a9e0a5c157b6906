"""Workers forked from a process that has used several threads, as gunicorn's preload makes them."""

import multiprocessing
import sys
import threading

import numpy as np
import pytest
from small_tasks import SMALL, dataset, table
from threadpoolctl import threadpool_limits

import nnboost
from nnboost._utils.hardware import BLAS_THREADS

pytestmark = [
    pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks safely"),
    pytest.mark.filterwarnings("ignore:.*multi-threaded:DeprecationWarning"),
]
ROWS, _ = table(2000, seed=1)


def in_a_fork(work):
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    child = context.Process(target=lambda: sender.send(work()))
    child.start()
    sender.close()
    try:
        assert receiver.poll(60), "the child hangs"
        return receiver.recv()
    finally:
        child.kill()
        child.join()


def test_a_child_trains_and_predicts_on_several_threads_as_its_parent_did():
    def work():
        params = SMALL | {"num_threads": 2, "epochs_per_round": 1}
        return nnboost.train(params, dataset(), 1).predict(ROWS, num_threads=2)

    before = work()
    np.testing.assert_array_equal(in_a_fork(work), before)
    np.testing.assert_array_equal(work(), before)


def test_a_child_predicts_with_trees_in_the_model():
    lightgbm = pytest.importorskip("lightgbm")
    trees = lightgbm.train({"verbosity": -1, "num_threads": 1}, lightgbm.Dataset(*table()), 2)
    booster = nnboost.train(SMALL, dataset(), 1, init_model=trees)
    before = booster.predict(ROWS, num_threads=2)
    np.testing.assert_array_equal(in_a_fork(lambda: booster.predict(ROWS, num_threads=2)), before)


def test_a_child_forked_while_another_thread_predicts_has_the_usual_blas_threads():
    has_begun, may_end = threading.Event(), threading.Event()

    def predicting():
        with BLAS_THREADS.set_to(1):
            has_begun.set()
            may_end.wait()

    with threadpool_limits(2, "blas"):
        (thread := threading.Thread(target=predicting)).start()
        has_begun.wait()
        try:
            assert in_a_fork(BLAS_THREADS._read) == 2
        finally:
            may_end.set()
            thread.join()
