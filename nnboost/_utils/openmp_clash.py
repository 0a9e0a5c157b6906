"""On macOS, LightGBM and torch each bring an OpenMP, and threads of the two can crash a process."""

import os
import sys

from nnboost._utils import logs


def can_clash() -> bool:
    return sys.platform == "darwin"


def warn_of_clash() -> None:
    """Call it once the libraries are imported, and before they work."""
    has_threads = os.environ.get("OMP_NUM_THREADS") != "1"
    if can_clash() and has_threads and {"lightgbm", "torch"} <= sys.modules.keys():
        logs.warn(
            "On macOS, LightGBM and torch in one process can crash it, since each has its own "
            "OpenMP. If that happens, set OMP_NUM_THREADS=1 before Python starts, and ask neither "
            "library for more threads"
        )
