"""The processes in which runs are made, so that a crash costs one run and libraries stay apart."""

import os
import signal
import traceback
import warnings
from dataclasses import replace
from multiprocessing.connection import Connection
from pathlib import Path
from queue import SimpleQueue
from threading import Thread
from typing import Any

from joblib.externals.loky.backend import get_context

from nnboost._utils.openmp_clash import can_clash
from nnboost.leaderboard.contenders import BLEND, METHODS
from nnboost.leaderboard.job import Job, Outcome
from nnboost.leaderboard.run import perform


class Workers:
    """A process for nnboost, for each tree library and for the blend, started when first needed.

    They are loky's, which unlike `multiprocessing`'s do not import the user's script again.
    """

    def __init__(self, log_path: Path) -> None:
        self._log_path = log_path
        self._running: dict[str, tuple[Any, Connection]] = {}

    def perform(self, job: Job) -> Outcome | str:
        """Wait for a run's outcome, or for the reason why it failed."""
        if job.contender == BLEND and can_clash():  # Its process has both LightGBM and torch.
            job = replace(job, fold=replace(job.fold, config=replace(job.fold.config, threads=1)))
        key = "nnboost" if job.contender in METHODS else job.contender
        process, connection = self._running.get(key) or self._start(key, job.fold.config.threads)
        try:
            connection.send(job)
            return connection.recv()
        except (EOFError, OSError):
            del self._running[key]
            process.join()
        if process.exitcode >= 0:
            return f"Its process ended with exit status {process.exitcode}"
        number = -process.exitcode
        hint = ", which usually means that memory ran out" if number == signal.SIGKILL else ""
        return f"Its process was ended by a signal ({signal.strsignal(number)}){hint}"

    def close(self) -> None:
        for process, _ in self._running.values():
            process.terminate()
            process.join()

    def _start(self, key: str, threads: int) -> tuple[Any, Connection]:
        loky = get_context("loky")
        ours, theirs = loky.Pipe()
        env = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS"), str(threads))
        with theirs:
            process = loky.Process(target=_serve, args=(theirs, self._log_path), env=env)
            process.start()
        return self._running.setdefault(key, (process, ours))


def attempt(job: Job) -> Outcome | str:
    """Make a run in this process. An error becomes the reason why it failed."""
    try:
        return perform(job)
    except Exception as error:
        traceback.print_exc()
        return f"{type(error).__name__}: " + str(error).strip().partition("\n")[0]


def _serve(connection: Connection, log_path: Path) -> None:
    with log_path.open("ab") as log:
        for stream in (1, 2):
            os.dup2(log.fileno(), stream)
    warnings.simplefilter("ignore")  # They may quote cells, and the log lies beside the report.
    jobs: SimpleQueue[Job] = SimpleQueue()

    def receive() -> None:
        try:
            while True:
                jobs.put(connection.recv())
        finally:  # the comparison has gone, so end even in the middle of a run
            os._exit(1)

    Thread(target=receive, daemon=True).start()
    while True:
        connection.send(attempt(jobs.get()))
