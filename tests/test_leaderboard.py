"""Whole comparisons, in real processes, and their page in a real browser."""

import json
import re
import runpy
import signal
import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
from browser import chromium

import nnboost
from nnboost.leaderboard.contenders import NAMES
from nnboost.leaderboard.workers import Workers, attempt

pytest.importorskip("lightgbm")
pytest.importorskip("optuna")

NAME = '=HYPERLINK("x")<img src=x onerror="document.title=1">'
TARGET = "</b><script>document.title=2</script>"
QUICK = {"folds": 2, "num_boost_round": 4, "threads": 1, "verbose": False}


def table(seed=0):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({"x": rng.normal(size=200), "kind": rng.choice(["a", "b"], 200)})
    return frame.assign(**{TARGET: frame["x"] + (frame["kind"] == "a")})


def compare_two_sets(out):
    classes = table().assign(**{TARGET: lambda frame: np.where(frame[TARGET] > 0, "up", "down")})
    return nnboost.compare(
        {NAME: table(), "classes": classes},
        TARGET,
        out=out,
        contenders=["gbnn", "grownet", "lightgbm", "blend"],
        params={"hidden_size": 16, "num_members": 2, "grownet": {"corrective_window": -1}},
        trials=2,
        **QUICK,
    )


@pytest.fixture(scope="module")
def board(tmp_path_factory):
    """Only the blend, which needs both kinds of library, pays for a process of its own."""
    perform = Workers.perform

    def choose(workers, job):
        return perform(workers, job) if job.contender == "blend" else attempt(job)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Workers, "perform", choose)
        return compare_two_sets(tmp_path_factory.mktemp("report"))


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def runs_in_process(monkeypatch):
    """For tests that are not about the workers, each of which takes seconds to start."""
    monkeypatch.setattr(Workers, "perform", lambda _, job: attempt(job))


def finished_runs(out):
    return {path.name: path.stat().st_mtime_ns for path in (out / "runs").glob("*.json")}


def test_every_contender_has_a_score_or_says_why_not(board):
    rows = board.table.query("data == @NAME").set_index(["contender", "tuned"]).sort_index()
    assert len(rows) == 8
    assert rows.loc["grownet", "failure"].str.contains("corrective_window=-1").all()
    scored = rows.drop(index="grownet")
    assert scored["failure"].isna().all()
    assert (scored["score"] < table()[TARGET].std()).all()
    assert rows.loc["blend", "params"].iloc[0] == {"models": ["gbnn", "lightgbm"]}
    assert rows.loc["lightgbm", "trials"].tolist() == [0, 2]
    assert board.overall["sets"].tolist() == [2] * 6
    assert str(board).endswith(board.verdict)


def test_the_json_and_csv_hold_the_table_and_names_stay_text(board):
    document = json.loads(
        (board.report.parent / "results.json").read_bytes(), parse_constant=pytest.fail
    )
    spreadsheet = pd.read_csv(board.report.parent / "results.csv")
    best = document["data"][0]["entries"][0]
    assert document["data"][0]["name"] == NAME
    assert spreadsheet["data"][0] == f"'{NAME}"
    assert spreadsheet["score"][0] == pytest.approx(
        np.mean([f["scores"]["rmse"] for f in best["folds"]])
    )
    assert json.loads(spreadsheet["params"][0]) == best["params"]


def test_a_second_call_redoes_only_what_is_missing(board, runs_in_process):
    before = finished_runs(board.report.parent)
    damaged = min(name for name in before if name.startswith("lightgbm"))
    (board.report.parent / "runs" / damaged).write_text('{"scores":')
    again = compare_two_sets(board.report.parent)
    after = finished_runs(board.report.parent)
    assert [name for name in after if after[name] != before.get(name)] == [damaged]
    pd.testing.assert_series_equal(again.table["score"], board.table["score"])


def test_a_later_blend_refits_its_parts_and_the_folder_holds_no_cell(tmp_path, runs_in_process):
    frame = table().assign(mail=[f"user{i}@example.org" for i in range(200)])
    frame.loc[:, "salary"] = 7654321.0 + 1000 * np.arange(200)
    options = QUICK | {"folds": 1, "params": {"hidden_size": 16, "num_members": 2}}
    parts = ["gbnn", "lightgbm"]
    nnboost.compare(frame, TARGET, contenders=parts, out=tmp_path, **options)
    later, at_once = (
        nnboost.compare(frame, TARGET, contenders=[*parts, "blend"], out=out, **options).table
        for out in (tmp_path, None)
    )
    assert later["failure"].isna().all()
    pd.testing.assert_series_equal(later["score"], at_once["score"])
    for path in tmp_path.rglob("*.*"):
        assert not re.search(rb"example\.org|\b7\d{3}321\b", path.read_bytes()), path.name


def test_nnboost_learns_the_hour_of_a_date(runs_in_process):
    rng = np.random.default_rng(0)
    at = pd.Timestamp("2022-01-01") + pd.to_timedelta(rng.integers(0, 17_000, 600), "h")
    frame = pd.DataFrame({"at": at, "y": 3.5 * ((at.hour >= 8) & (at.hour < 18))})
    frame["y"] += 0.3 * rng.normal(size=600)
    options = QUICK | {"folds": 1, "contenders": ["gbnn"], "params": {"preset": "fast"}}
    assert nnboost.compare(frame, "y", **options).table["score"][0] < frame["y"].std() / 2


def test_a_misspelled_parameter_is_named_to_the_caller(monkeypatch):
    monkeypatch.setattr(Workers, "perform", lambda *_: "Not run")
    with pytest.warns(UserWarning, match="hiden_size.*did you mean 'hidden_size'"):
        nnboost.compare(table(), TARGET, contenders=["gbnn"], params={"hiden_size": 8}, **QUICK)


@pytest.mark.slow
def test_a_killed_script_with_no_main_guard_resumes_and_new_data_starts_afresh(
    tmp_path, runs_in_process
):
    table().to_parquet(tmp_path / "data.parquet")
    options = QUICK | {"folds": 2, "contenders": ["lightgbm"], "out": str(tmp_path)}
    script = tmp_path / "script.py"
    # The script kills itself as its second run is stored, so that the moment is always the same.
    script.write_text(f"""
import os, signal, nnboost
from nnboost.leaderboard import runner
store = runner._store
def store_once(*run):
    runner._store = lambda *_: os.kill(os.getpid(), signal.SIGTERM)
    return store(*run)
runner._store = store_once
nnboost.compare("data.parquet", {TARGET!r}, **{options})
""")
    assert subprocess.run([sys.executable, script], cwd=tmp_path).returncode == -signal.SIGTERM
    before = finished_runs(tmp_path)
    assert len(before) == 1
    nnboost.compare({"same": tmp_path / "data.parquet", "new": table(seed=1)}, TARGET, **options)
    assert finished_runs(tmp_path).items() > before.items()
    assert len(finished_runs(tmp_path)) == 4


def test_torch_and_each_tree_library_have_processes_of_their_own(monkeypatch):
    started = []

    def start(workers, key, threads):
        started.append(key)
        return workers._running.setdefault(key, (Mock(), Mock(**{"recv.return_value": "No"})))

    monkeypatch.setattr(Workers, "_start", start)
    workers = Workers(None)
    for name in NAMES:
        workers.perform(Mock(contender=name))
    assert started == ["nnboost", "lightgbm", "xgboost", "catboost", "blend"]


def test_a_library_that_crashes_or_is_absent_is_a_row_that_says_so(tmp_path, monkeypatch):
    (tmp_path / "xgboost.py").write_text("import os\ndef __getattr__(name):\n"
        "    if name.startswith('__'): raise AttributeError(name)\n    os._exit(7)\n")  # fmt: skip
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(sys.modules, "catboost", None)
    board = nnboost.compare(
        table(), TARGET, contenders=["xgboost", "catboost", "blend"], out=tmp_path, **QUICK
    )
    crashed, absent, blend = board.table["failure"]
    assert "exit status 7" in crashed
    assert "catboost is not installed" in absent
    assert "needs two" in blend
    assert "No contender finished" in board.report.read_text(encoding="utf-8")


def test_the_page_shows_the_results_and_runs_none_of_the_users_text(board, browser):
    browser.open(board.report)
    assert browser.texts("h1") == [board.verdict.splitlines()[0].removesuffix(".")]
    assert browser.texts(".set h2") == [NAME, "classes"]
    assert browser.texts("#set-1 .facts b") == [TARGET]
    assert browser.evaluate("document.title").endswith("nnboost leaderboard")
    assert browser.evaluate("performance.getEntriesByType('resource').length") == 0
    shown = [float(text) for text in browser.texts("#set-1 .scores td:nth-child(3) b")]
    assert shown == pytest.approx(board.table["score"][:6].tolist(), rel=1e-3)
    assert len(browser.texts("#set-1 .failed")) == 2
    assert browser.evaluate("document.querySelectorAll('#set-1 .series').length") == 4 + 6
    assert not re.search(r"\b(nan|inf|None)\b", board.report.read_text(encoding="utf-8"))
    assert browser.errors() == []


def test_the_page_answers_clicks_and_fits_a_phone(board, browser):
    browser.open(board.report, width=390)
    assert browser.evaluate("document.documentElement.scrollWidth") <= 390
    heights = (
        "[...document.querySelectorAll('#set-1 svg text')].map(e => e.getBoundingClientRect())"
    )
    assert min(browser.evaluate(f"{heights}.map(box => box.height)")) > 9
    assert "Seconds to fit" in browser.evaluate("document.querySelector('.charts').textContent")
    browser.click(".ratios a[href='#set-2']")
    browser.click("#set-2 .legend [data-entry='LightGBM']")
    lit = "[...document.querySelectorAll('#set-2 .series:not(.dimmed)')].map(e => e.dataset.entry)"
    assert browser.evaluate(lit) == ["LightGBM"] * 2
    browser.click("#set-2 .params summary")
    browser.click("#set-2 .copy")
    assert "booster = " in browser.evaluate("getSelection().toString()")
    assert browser.errors() == []


def test_the_benchmark_reads_a_folder_and_prints_markdown(
    tmp_path, monkeypatch, capsys, runs_in_process
):
    frame = table().rename(columns={TARGET: "target"})
    frame.to_parquet(tmp_path / "plain.parquet")
    grades = (frame["target"] > 0).astype(int)
    frame.assign(target=grades, qid=np.arange(200) // 10).to_parquet(tmp_path / "ranked.parquet")
    (tmp_path / "manifest.json").write_text(json.dumps({"plain": {"creators": "its makers"}}))
    script = Path(__file__).parents[1] / "benchmarks" / "leaderboard.py"
    options = "--contenders lightgbm --folds 1 --rounds 3 --threads 1 --out report"
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(script.parent)
    monkeypatch.setattr(sys, "argv", [str(script), ".", *options.split()])
    runpy.run_path(str(script), run_name="__main__")
    printed = capsys.readouterr().out
    assert "| LightGBM | 1.0 | 2 | 2 | 1.000 |" in printed
    assert "| ranked (ndcg) | **" in printed
    assert "- plain: its makers" in printed
