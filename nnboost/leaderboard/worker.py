"""The program that imports one library and then performs runs: `python -m ... LIBRARY`.

It reads the path of a pickled job from each line of its input, and answers with a line of JSON:
null, or why the run failed. On Linux each run is a fork of this process, which saves importing the
library again. Forking is unsafe elsewhere, so there it performs one run and ends.
"""

import json
import os
import pickle
import sys
import threading
import traceback
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import TextIO

from nnboost.leaderboard.processes import FORKS, describe_exit
from nnboost.leaderboard.run import perform


def main(library: str) -> None:
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # what libraries print must not mix with the answers
    # Only imports happen here: a fork of a process that has started OpenMP's threads would hang.
    for module in ("nnboost.engine" if library == "nnboost" else library, "optuna"):
        with suppress(Exception):  # the run that needs it will report this
            import_module(module)
    for line in sys.stdin:
        job_path = Path(json.loads(line))
        if not FORKS:
            print(json.dumps(_attempt(job_path)), file=answers)
            return
        print(json.dumps(_attempt_in_fork(job_path, answers)), file=answers)


def _attempt(job_path: Path) -> str | None:
    try:
        perform(pickle.loads(job_path.read_bytes()))
    except Exception as error:
        traceback.print_exc()
        first_line = str(error).strip().partition("\n")[0]
        return f"{type(error).__name__}: {first_line}"
    return None


def _attempt_in_fork(job_path: Path, answers: TextIO) -> str | None:
    reading, writing = os.pipe()
    pid = os.fork()
    if pid == 0:
        try:
            answers.close()
            threading.Thread(target=_end_with_parent, daemon=True).start()
            os.write(writing, json.dumps(_attempt(job_path)).encode())
        finally:
            os._exit(0)
    os.close(writing)
    with open(reading, "rb") as pipe:
        answer = pipe.read()
    status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    return json.loads(answer) if answer else describe_exit(status)


def _end_with_parent() -> None:
    """No job arrives during a run, so this read returns only when the comparison has gone."""
    os.read(0, 1)
    os._exit(1)


if __name__ == "__main__":
    main(sys.argv[1])
