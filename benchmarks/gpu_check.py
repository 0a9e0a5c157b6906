"""Run the CUDA tests and each method's throughput, within seven minutes, and print a summary."""

import subprocess
import sys
import time
from pathlib import Path

import torch

ROOT = Path(__file__).parents[1]
SECONDS_A_STEP = 210
#: Each step's arguments to Python, and how many of its last lines the summary repeats.
STEPS = {
    "CUDA tests": (["-m", "pytest", "-q", "--tb=short", "tests/test_cuda.py", "-k", "real"], 1),
    "Throughput": (["benchmarks/throughput.py", "--devices", "cuda"], 5),
}


def run(title: str, arguments: list[str], n_lines: int) -> tuple[bool, str]:
    """Return whether the step passed, and its part of the summary."""
    print(f"{title}...", flush=True)
    start = time.perf_counter()
    try:
        step = subprocess.run(
            [sys.executable, *arguments],
            cwd=ROOT,
            stdout=subprocess.PIPE,
            text=True,
            timeout=SECONDS_A_STEP,
        )
    except subprocess.TimeoutExpired as error:
        print((error.stdout or b"").decode(errors="replace"))
        return False, f"{title}: FAILED, as it was not done after {SECONDS_A_STEP} s"
    has_passed, seconds = step.returncode == 0, time.perf_counter() - start
    if not has_passed:
        print(step.stdout)
    verdict = f"{title}: {'passed' if has_passed else 'FAILED'} in {seconds:.0f} s"
    return has_passed, "\n".join([verdict, *step.stdout.splitlines()[-n_lines:]])


def main() -> None:
    if not torch.cuda.is_available():  # The tests would be skipped, and so seem to pass.
        sys.exit(f"torch {torch.__version__} finds no CUDA device, so nothing was checked")
    passes, summaries = zip(*(run(title, *step) for title, step in STEPS.items()), strict=True)
    machine = f"{torch.cuda.get_device_name()}, torch {torch.__version__}"
    print("", machine, *summaries, sep="\n\n")
    sys.exit(0 if all(passes) else 1)


if __name__ == "__main__":
    main()
