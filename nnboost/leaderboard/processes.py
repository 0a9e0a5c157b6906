"""Giving each run a process of its own.

`multiprocessing` would import the user's script again, which fails with no `__main__` guard and
in notebooks. So the workers are plain subprocesses.
"""

import json
import os
import pickle
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from nnboost.leaderboard.contenders import library_of
from nnboost.leaderboard.job import Job

FORKS = sys.platform == "linux"


class Workers:
    """A worker for each library, started when needed. Runs take turns, to be timed alone."""

    def __init__(self, scratch: Path, log_path: Path, threads: int) -> None:
        self._job_path = scratch / "job.pickle"
        self._log_path = log_path
        self._threads = threads
        self._running: dict[str, subprocess.Popen[str]] = {}

    def perform(self, job: Job) -> str | None:
        """Return why the run failed, if it did."""
        library = library_of(job.contender)
        self._job_path.write_bytes(pickle.dumps(job))
        worker = self._running.get(library) or self._start(library)
        assert worker.stdin and worker.stdout  # noqa: PT018
        with suppress(OSError):  # a worker that has died gives no answer either
            print(json.dumps(str(self._job_path)), file=worker.stdin, flush=True)
        answer = worker.stdout.readline()
        failure = json.loads(answer) if answer else describe_exit(worker.wait())
        if not (answer and FORKS):
            self._stop(library)
        return failure

    def close(self) -> None:
        for library in list(self._running):
            self._stop(library)

    def _start(self, library: str) -> "subprocess.Popen[str]":
        threads = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS"), str(self._threads))
        search_path = os.pathsep.join(os.path.abspath(entry) for entry in sys.path)
        with self._log_path.open("ab") as log:
            self._running[library] = subprocess.Popen(
                [sys.executable, "-P", "-m", "nnboost.leaderboard.worker", library],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                env=os.environ | threads | {"PYTHONPATH": search_path},
                text=True,
            )
        return self._running[library]

    def _stop(self, library: str) -> None:
        # Leaving the block closes the worker's input, which ends a run that it has forked.
        with suppress(OSError), self._running.pop(library) as worker:
            worker.kill()


def describe_exit(status: int) -> str:
    if status >= 0:
        return f"Its process ended with exit status {status}"
    hint = ", which usually means that memory ran out" if -status == signal.SIGKILL else ""
    return f"Its process was ended by a signal ({signal.strsignal(-status)}){hint}"
