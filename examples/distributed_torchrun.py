"""Train one model on the rows of several processes.

On one machine: torchrun --standalone --nproc-per-node=2 distributed_torchrun.py
On each of two: torchrun --nnodes=2 --rdzv-backend=c10d --rdzv-endpoint=HOST distributed_torchrun.py
"""

import os

import numpy as np
import torch
import torch.distributed as dist

import nnboost as lgb


def load_shard(n_rows, seed):
    """Stands for reading this rank's own files."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, 10))
    return lgb.Dataset(X, X[:, 0] + X[:, 1] * X[:, 2] > rng.normal(scale=0.3, size=n_rows))


local_rank = int(os.environ["LOCAL_RANK"])
has_gpus = torch.cuda.device_count() >= int(os.environ["LOCAL_WORLD_SIZE"])
if has_gpus:
    torch.cuda.set_device(local_rank)
dist.init_process_group("nccl" if has_gpus else "gloo")
rank = dist.get_rank()

booster = lgb.train(
    {
        "objective": "binary",
        "metric": "auc",
        "preset": "fast",
        "distributed": True,
        "device": "cuda" if has_gpus else "cpu",
    },
    load_shard(1000, seed=(rank, 0)),
    num_boost_round=6,
    valid_sets=[load_shard(300, seed=(rank, 1))],
    callbacks=[lgb.early_stopping(2, verbose=False)],
)
if rank == 0:  # every rank has the same model, and the metrics of all the rows
    print(f"AUC: {booster.best_score['valid_0']['auc']:.4f}")
    booster.save_model("model.nnb")
dist.destroy_process_group()
