"""The arithmetic behind the published figures, on results that can be worked out on paper."""

import json
import subprocess
import sys
from pathlib import Path

SCRIPT = Path(__file__).parents[1] / "benchmarks" / "results.py"


def write(path, *lines):
    keys = ("seed", "set", "contender", "loss", "fit")
    records = (dict(zip(keys, line, strict=False), rows=20_000, kind="small") for line in lines)
    path.write_text("\n".join(map(json.dumps, records)))
    return path


def test_files_combine_into_ratios_of_like_to_like(tmp_path):
    timed = write(
        tmp_path / "timed.jsonl",
        *[(0, "a", "lightgbm", 1, 2), (0, "a", "default", 0.25, 4)],
        *[(0, "b", "lightgbm", 10, 1), (0, "b", "default", 20, 8)],
    )
    others = write(
        tmp_path / "others.jsonl",
        *[(0, "a", "lightgbm", 1, 100), (1, "a", "lightgbm", 3), (1, "a", "default", 3)],
        *[(0, "a", "catboost", 0.5), (0, "a", "lightgbm-tuned", 2), (0, "b", "catboost", 5)],
    )
    command = [sys.executable, SCRIPT, timed, others, "--picture", tmp_path / "loss.png"]
    report = subprocess.check_output(command, encoding="utf-8")
    assert "| default | 1.000 | 1.000 | 1 of 2 | 2.000 b | 0 (1) |" in report
    assert "| lightgbm-tuned | - | - | 0 of 1 | 2.000 a | 0 |" in report  # it lacks a set
    assert "| default | 0.500 | 0.500 | 1 of 1 | 0.500 a | 0 |" in report  # to the better rival
    assert "| default | 4.0× | - | - | 2 | - |" in report  # to LightGBM in the same file
    assert (tmp_path / "loss.png").read_bytes().startswith(b"\x89PNG")
