"""What each of two ranks does under torchrun. It leaves its results for test_distributed.py."""

import os
import pickle
import runpy
import signal
import sys
import time
from datetime import timedelta
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
import torch
import torch.distributed as dist
from scipy import sparse
from small_tasks import METHODS, dataset, small

import nnboost
from nnboost._training.process_group import current_peers

QUERY_ROWS = 10
TASKS = {
    "regression": {"metric": "l2"},
    "multiclass": {"num_class": 3, "metric": "multi_logloss"},
    "lambdarank": {"metric": "ndcg", "eval_at": 10},
}
#: The case of one row takes the other methods through regression.
PAIRS = [*(("gbnn", task) for task in TASKS), ("grownet", "lambdarank"), ("resfgb", "multiclass")]
N_ROUNDS = {"gbnn": 6, "grownet": 4, "resfgb": 4}
TIMEOUT = timedelta(seconds=77)


def uneven_rows(objective, n_rows, seed):
    """Rank 1 gets the last quarter: the largest x0, a colour of its own, no blue and no class 0."""
    rng = np.random.default_rng(seed)
    x, is_last = rng.normal(size=(n_rows, 3)), np.arange(n_rows) >= n_rows * 3 // 4
    x[:, 0].sort()
    colour = np.where(rng.random(n_rows) < 0.5, "red", np.where(is_last, "amber", "blue"))
    label = x[:, 0] + abs(x[:, 1]) + (colour == "amber") - (colour == "blue")
    label += rng.normal(size=n_rows)
    if objective != "regression":
        label = np.digitize(label, [0, 1.5]).clip(min=is_last)
    return pd.DataFrame(x, columns=["x0", "x1", "x2"]).assign(colour=colour), label


def shard(objective, n_rows, seed, rank=None):
    frame, label = uneven_rows(objective, n_rows, seed)
    rows = {0: slice(n_rows * 3 // 4), 1: slice(n_rows * 3 // 4, None), None: slice(None)}[rank]
    sizes = [QUERY_ROWS] * (len(label[rows]) // QUERY_ROWS)
    return nnboost.Dataset(
        frame[rows], label[rows], group=sizes if objective == "lambdarank" else None
    )


def learn(boosting, objective, rank=None):
    """On one rank's shards or, without a rank, on all the rows."""
    params = small(boosting=boosting, objective=objective, distributed=rank is not None)
    record = {}
    booster = nnboost.train(
        params | TASKS[objective] | {"epochs_per_round": 1},
        shard(objective, 4000, 0, rank),
        N_ROUNDS[boosting],
        valid_sets=[shard(objective, 4000, 1, rank)],
        callbacks=[nnboost.record_evaluation(record)],
    )
    [curve] = record["valid_0"].values()
    return booster.model_to_string(), curve


def dealt(is_sorted, rank=None):
    """The networks' error and count of exchanges, for alternate rows or sorted halves."""
    x = np.random.default_rng(0).normal(size=(6000, 3))
    y = x[:, 0] * x[:, 1] + x[:, 2] + np.random.default_rng(1).normal(size=6000)
    halves = np.argsort(y[:3000]).reshape(2, -1) if is_sorted else np.arange(3000).reshape(-1, 2).T
    rows = halves.ravel() if rank is None else halves[rank]
    params = small(distributed=rank is not None, epochs_per_round=8, batch_size=256, max_tables=0)
    train_set = nnboost.Dataset(x[rows], y[rows])
    booster = nnboost.train(params, train_set, 3, keep_training_booster=True)
    n_exchanges = 0 if rank is None else booster._active().backend.peers.traffic.n_exchanges
    return np.mean((booster.predict(x[3000:]) - y[3000:]) ** 2), n_exchanges


def quick(train_set, n_rounds=2, params=None, **arguments):
    params = small(distributed=True, epochs_per_round=2, **params or {})
    return nnboost.train(params, train_set, n_rounds, **arguments)


def stop_early(rank):
    """Rank 1's few validation rows would stop after round 1, and all the rows after round 3."""
    values = iter([[9, 7, 5, 5, 5, 5], [1, 2, 3, 4, 5, 6]][rank])
    booster = nnboost.train(
        small(tree_learner="data", metric="None", early_stopping_round=2, epochs_per_round=2),
        shard("regression", 400, 0, rank),
        6,
        valid_sets=[shard("regression", 80, 1, rank)],
        feval=lambda predictions, data: ("scripted", next(values), False),
    )
    return booster.model_to_string(), booster.best_iteration, booster.best_score


def one_row(boosting, rank):
    booster = quick(dataset([300, 1][rank], rank), params={"boosting": boosting})
    return booster.model_to_string()


def unlike_machines(rank):
    """Two threads add the many labels up in another order than one does."""
    rng = np.random.default_rng(rank)
    train_set = nnboost.Dataset(rng.normal(size=(40_000, 1)), rng.normal(size=40_000))
    params = {"boosting": "grownet", "num_threads": 1 + rank, "batch_size": 20_000}
    return quick(train_set, 1, params | {"encoding": "plain"}).model_to_string()


def wide(rank):
    matrix = sparse.random_array((200, 1200), density=0.02, rng=rank, format="csr")
    return quick(nnboost.Dataset([matrix, matrix.toarray()][rank], matrix.sum(1))).model_to_string()


def plain_group(rank):
    """On a machine with CUDA, torch gives a group without a named back end this configuration."""
    with patch.object(dist, "get_backend_config", return_value="cuda:nccl"):
        peers = current_peers()
    return peers._has_nccl, peers._gloo._get_backend(torch.device("cpu")).options._timeout


def estimator(rank):
    """Each rank has one class."""
    model = nnboost.NNBoostClassifier(**small(distributed=True, epochs_per_round=1), n_estimators=1)
    model.fit(uneven_rows("regression", 40, rank)[0], [["no", "yes"][rank]] * 40)
    return *model.classes_, model.booster_.model_to_string()


def resume(folder, rank):
    train_set, path = shard("regression", 400, 0, rank), folder / f"checkpoint{rank}"
    quick(train_set, 2, callbacks=[nnboost.checkpoint(path)])
    played = []
    callbacks = [nnboost.checkpoint(path), lambda env: played.append(env.iteration)]
    resumed = quick(train_set, 3, callbacks=callbacks).model_to_string()
    return played, resumed == quick(train_set, 3).model_to_string()


def fail(fault, rank):
    """Rank 1 has the fault."""
    frame, label = uneven_rows("regression", 200, rank)
    arguments = {}
    if rank == 1:
        changed = {"columns": frame.rename(columns={"x1": "y1"}), "empty": frame[:0]}
        frame = changed.get(fault, frame)
        label[7] = np.nan if fault == "label" else 0
        arguments = {
            "params": {"params": {"learning_rate": 0.2}},
            "sets": {"valid_sets": [nnboost.Dataset(frame, label)]},
            "callback": {"callbacks": [lambda env: 1 / 0]},
            "death": {"callbacks": [lambda env: os.kill(os.getpid(), signal.SIGKILL)]},
        }.get(fault, {})
    start = time.monotonic()
    try:
        quick(nnboost.Dataset(frame, label), **arguments)
    except (nnboost.NNBoostError, ZeroDivisionError) as error:
        return f"{type(error).__name__}: {error}", time.monotonic() - start
    return "no error", 0


def main(folder):
    # torchrun ends the survivors of a death. They are to notice it on their own.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    runpy.run_path(Path(__file__).parents[1] / "examples" / "distributed_torchrun.py")
    # No back end is named, so nnboost makes a companion group. The example has used gloo itself.
    dist.init_process_group(
        init_method=(folder / "store").as_uri(),
        timeout=TIMEOUT,
        rank=int(os.environ["RANK"]),
        world_size=2,
    )
    faults = ["label", "columns", "empty", "params", "sets", "callback"]
    cases = {
        **{fault: partial(fail, fault) for fault in faults},
        **{pair: partial(learn, *pair) for pair in PAIRS},
        **{(m, "one row"): partial(one_row, m) for m in METHODS},
        "alike": partial(dealt, False),
        "sorted": partial(dealt, True),
        "stop early": stop_early,
        "unlike machines": unlike_machines,
        "wide": wide,
        "plain group": plain_group,
        "estimator": estimator,
        "resume": partial(resume, folder),
        "death": partial(fail, "death"),
    }
    rank, results = dist.get_rank(), {}
    for name, case in cases.items():
        results[name] = case(rank)
        (folder / f"rank{rank}").write_bytes(pickle.dumps(results))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
