"""Train alone and then with every rank, and report the share of time spent communicating.

torchrun --standalone --nproc-per-node=2 benchmarks/distributed.py
"""

import argparse
import time

import numpy as np
import torch.distributed as dist
from scale import long_table, relative_error

import nnboost


def measure(n_rows: int, params: dict[str, object], n_rounds: int) -> dict[str, float]:
    task, rank, size = (
        long_table(n_rows, np.random.default_rng(0)),
        dist.get_rank(),
        dist.get_world_size(),
    )

    def run(rows: slice, distributed: bool) -> tuple[float, float, float]:
        train_set, start = nnboost.Dataset(task.x[rows], task.y[rows]), time.perf_counter()
        booster = nnboost.train(
            params | {"distributed": distributed}, train_set, n_rounds, keep_training_booster=True
        )
        seconds, peers = time.perf_counter() - start, booster._active().backend.peers
        error = relative_error(task, booster.predict(task.x_test))
        return seconds, error, getattr(peers, "seconds_communicating", 0.0) / seconds

    alone = run(slice(None), distributed=False) if rank == 0 else (np.nan,) * 3
    dist.barrier()
    together = run(slice(rank, None, size), distributed=True)
    return {
        "seconds alone": alone[0],
        "seconds together": together[0],
        "share communicating": together[2],
        "error alone": alone[1],
        "error together": together[1],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[5_000, 100_000])
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--boosting", default="gbnn")
    parser.add_argument("--threads", type=int, default=1, help="for each rank, and for one alone")
    options = parser.parse_args()
    params = {"boosting": options.boosting, "num_threads": options.threads, "verbosity": -1}
    dist.init_process_group("gloo")
    measure(500, params, 1)  # imports and first calls are not timed
    for n_rows in options.rows:
        result = measure(n_rows, params, options.rounds)
        if dist.get_rank() == 0:
            print(f"{n_rows:,} rows:", *(f"{k} {v:.3f};" for k, v in result.items()), flush=True)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
