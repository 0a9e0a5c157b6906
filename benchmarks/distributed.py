"""Train alone and then with every rank, and estimate what more workers would gain.

torchrun --standalone --nproc-per-node=2 benchmarks/distributed.py
"""

import argparse
import time
from dataclasses import astuple, dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch.distributed as dist
from common import markdown
from scale import long_table, relative_error

import nnboost
from nnboost._training.process_group import FRAME_BYTES, Traffic, current_peers

ESTIMATED_WORKERS = (8, 64)


@dataclass(frozen=True)
class Run:
    seconds: float
    #: The test rows' squared error, as a share of a constant's.
    error: float
    n_ranks: int
    #: The mean over the ranks.
    traffic: Traffic


def run(n_rows: int, params: dict[str, Any], n_rounds: int, is_shared: bool) -> Run:
    task = long_table(n_rows, np.random.default_rng(0))
    rank, size = (dist.get_rank(), dist.get_world_size()) if is_shared else (0, 1)
    train_set = nnboost.Dataset(task.x[rank::size].copy(), task.y[rank::size])
    if is_shared:
        dist.barrier()
    start = time.perf_counter()
    booster = nnboost.train(
        params | {"distributed": is_shared}, train_set, n_rounds, keep_training_booster=True
    )
    seconds, traffic = time.perf_counter() - start, Traffic()
    if is_shared:
        own = astuple(booster._active().backend.peers.traffic)
        traffic = Traffic(*np.mean(current_peers().gather(own), 0))
    return Run(seconds, relative_error(task, booster.predict(task.x_test)), size, traffic)


def bytes_sent(traffic: Traffic, n_ranks: int) -> float:
    """By each rank of a ring, which passes a sum round twice and everything else once."""
    frames = traffic.n_exchanges * FRAME_BYTES * n_ranks
    return (2 * traffic.bytes_summed + traffic.bytes_gathered + frames) * (1 - 1 / n_ranks)


def estimated_seconds(alone: Run, shared: Run, n_ranks: int, network: argparse.Namespace) -> float:
    """Amdahl's law through the two runs, the measured share of waiting, and a ring's traffic."""
    traffic = shared.traffic
    work = shared.seconds - traffic.seconds
    divisible = np.clip((alone.seconds - work) / (1 - 1 / shared.n_ranks), 0, alone.seconds)
    work_each = alone.seconds - divisible * (1 - 1 / n_ranks)
    n_hops = (traffic.n_exchanges + 2 * traffic.n_sums) * (n_ranks - 1)
    return (
        work_each * (1 + traffic.seconds_waiting / work)
        + n_hops * network.microseconds / 1e6
        + bytes_sent(traffic, n_ranks) * 8 / (network.gigabits * 1e9)
    )


def figures(alone: Run, shared: Run, network: argparse.Namespace) -> dict[str, str]:
    traffic = shared.traffic
    measured = {
        "One process": f"{alone.seconds:.1f} s",
        f"{shared.n_ranks} ranks": f"{shared.seconds:.1f} s",
        "Speed-up": f"{alone.seconds / shared.seconds:.2f}×",
        "Error, alone and shared": f"{alone.error:.4f}, {shared.error:.4f}",
        "Exchanges": f"{traffic.n_exchanges:,.0f}",
        "Sent by each": f"{bytes_sent(traffic, shared.n_ranks) / 1e6:,.1f} MB",
        "Sending": f"{traffic.seconds - traffic.seconds_waiting:.2f} s",
        "Waiting": f"{traffic.seconds_waiting:.2f} s",
    }
    return measured | {
        f"Estimate for {n}": f"{alone.seconds / estimated_seconds(alone, shared, n, network):.1f}×"
        for n in ESTIMATED_WORKERS
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[100_000, 400_000])
    parser.add_argument("--rounds", type=int, default=100, help="the learning ends sooner")
    parser.add_argument("--boosting", default="gbnn")
    parser.add_argument("--threads", type=int, default=1, help="for each rank, and for one alone")
    parser.add_argument("--gigabits", type=float, default=10, help="a second, for the estimates")
    parser.add_argument("--microseconds", type=float, default=50, help="from machine to machine")
    options = parser.parse_args()
    params = {"boosting": options.boosting, "num_threads": options.threads, "verbosity": -1}
    dist.init_process_group("gloo")
    if dist.get_world_size() == 1:
        parser.error("start at least two ranks")
    run(500, params, 1, is_shared=True)  # imports and first calls are not timed
    table = {}
    for n_rows in options.rows:
        shared = run(n_rows, params, options.rounds, is_shared=True)
        if dist.get_rank() == 0:  # The others sleep at the next barrier.
            alone = run(n_rows, params, options.rounds, is_shared=False)
            table[f"{n_rows:,} rows"] = figures(alone, shared, options)
    if table:
        print(markdown(pd.DataFrame(table)))
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
