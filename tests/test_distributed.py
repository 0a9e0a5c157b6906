"""Two real processes on loopback. One launch of ranks.py serves all the tests."""

import os
import pickle
import re
import subprocess
import sys

import pytest
import ranks
from small_tasks import METHODS

import nnboost

pytestmark = [
    pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals"),
    pytest.mark.xdist_group("ranks"),
    pytest.mark.slow,
]


def torchrun(script, *arguments, folder):
    launcher = "torch.distributed.run --nproc-per-node=2 --local-addr=127.0.0.1"
    meeting = "--rdzv-backend=c10d --rdzv-endpoint=127.0.0.1:0"
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    return subprocess.run(
        [sys.executable, "-m", *launcher.split(), *meeting.split(), script, *arguments],
        env=os.environ | {"GLOO_SOCKET_IFNAME": loopback, "OMP_NUM_THREADS": "1"},
        cwd=folder,
        capture_output=True,
        text=True,
        timeout=600,
    )


@pytest.fixture(scope="module")
def launch(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    return folder, torchrun(ranks.__file__, folder, folder=folder)


@pytest.fixture(scope="module")
def results(launch):
    folder, log = launch[0], launch[1].stderr
    assert (folder / "rank1").exists(), log
    first, second = (pickle.loads((folder / f"rank{i}").read_bytes()) for i in range(2))
    assert "death" in first, log
    return {name: (result, second.get(name)) for name, result in first.items()}


@pytest.mark.parametrize(("boosting", "objective"), ranks.PAIRS)
def test_uneven_shards_give_one_model_as_good_as_one_process(results, boosting, objective):
    first, second = results[boosting, objective]
    assert first == second
    model, curve = first
    assert curve[-1] == pytest.approx(ranks.learn(boosting, objective)[1][-1], rel=0.02)

    # The recorded metric is that of both ranks' rows.
    booster = nnboost.Booster(model_str=model)
    frame, _ = ranks.uneven_rows(objective, 4000, 1)
    valid_set = ranks.shard(objective, 4000, 1)
    valid_set.set_init_score(booster.predict(frame, raw_score=True))
    judge = nnboost.Booster({"objective": objective} | ranks.TASKS[objective], valid_set)
    assert curve[-1] == pytest.approx(judge.eval_train()[0][2], rel=1e-6)


@pytest.mark.parametrize(
    "case", [*((m, "one row") for m in METHODS), "unlike machines", "wide", "estimator"]
)
def test_odd_shards_give_one_model(results, case):
    assert len(set(results[case])) == 1


def test_ranks_whose_rows_are_alike_exchange_far_less_and_learn_as_well(results):
    (alike, few), (in_order, many) = results["alike"][0], results["sorted"][0]
    assert few < many / 2
    assert max(alike, in_order) < 1.04 * ranks.dealt(False)[0]


def test_ranks_stop_together_by_the_metric_of_all_rows(results):
    first, second = results["stop early"]
    assert first == second
    assert first[1:] == (3, {"valid_0": {"scripted": 4.5}})


def test_a_group_without_a_named_back_end_keeps_nccl_and_its_timeout(results):
    assert results["plain group"] == ((True, ranks.TIMEOUT),) * 2


def test_an_estimator_knows_the_classes_of_all_ranks(results):
    assert results["estimator"][0][:2] == ("no", "yes")


def test_all_ranks_resume_from_the_first_ones_checkpoint(results):
    assert results["resume"] == (([2], True), ([2], True))


@pytest.mark.parametrize(
    ("fault", "healthy_says", "faulty_says"),
    [
        ("label", "Rank 1 .*label.*row 7", "label.*row 7"),
        ("columns", "differ in their columns", "differ in their columns"),
        ("empty", "Rank 1 .*0 rows", "0 rows"),
        ("params", "differ in their parameters: learning_rate", "differ in their parameters"),
        ("sets", "out of step", "out of step"),
        ("callback", "Rank 1 failed with ZeroDivisionError", "^ZeroDivisionError"),
    ],
)
def test_a_fault_on_one_rank_is_an_error_on_both(results, fault, healthy_says, faulty_says):
    (healthy, _), (faulty, _) = results[fault]
    assert re.search(f"^NNBoostError: .*{healthy_says}", healthy)
    assert re.search(faulty_says, faulty)


def test_a_killed_rank_ends_the_other_well_before_the_timeout(results):
    (message, seconds), dead = results["death"]
    assert dead is None
    assert "Lost contact with another rank" in message
    assert seconds < 20


def test_the_torchrun_example(launch):
    folder, run = launch
    assert float(re.search(r"AUC: (\S+)", run.stdout)[1]) > 0.9
    assert nnboost.Booster(model_file=folder / "model.nnb").num_feature() == 10
