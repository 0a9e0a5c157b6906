"""Train one model on the shards of a Ray Dataset. Needs `pip install "ray[train]"`.

Ray Train makes the process group. This joins the cluster at RAY_ADDRESS, or starts a local one.
"""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import ray
from ray.train import Checkpoint, RunConfig, ScalingConfig
from ray.train.torch import TorchTrainer, get_device

import nnboost as lgb


def make_rows(n_rows, seed):
    rng = np.random.default_rng(seed)
    rows = pd.DataFrame(rng.normal(size=(n_rows, 5)), columns=list("abcde"))
    return rows.assign(label=rows.a + rows.b * rows.c > rng.normal(scale=0.3, size=n_rows))


def load_shard(name):
    batches = ray.train.get_dataset_shard(name).iter_batches(batch_size=None)
    rows = pd.concat(map(pd.DataFrame, batches))
    return lgb.Dataset(rows.drop(columns="label"), rows["label"])


def train_on_worker(params):
    booster = lgb.train(
        params | {"distributed": True, "device": str(get_device())},
        load_shard("train"),
        num_boost_round=6,
        valid_sets=[load_shard("valid")],
        callbacks=[lgb.early_stopping(2, verbose=False)],
    )
    with tempfile.TemporaryDirectory() as folder:
        booster.save_model(Path(folder, "model.nnb"))
        is_first = ray.train.get_context().get_world_rank() == 0  # all have the same model
        checkpoint = Checkpoint.from_directory(folder) if is_first else None
        ray.train.report(booster.best_score["valid_0"], checkpoint)


if __name__ == "__main__":
    ray.init(include_dashboard=False)
    result = TorchTrainer(
        train_on_worker,
        train_loop_config={"objective": "binary", "metric": "auc", "preset": "fast"},
        datasets={
            "train": ray.data.from_pandas(make_rows(4000, seed=0)),
            "valid": ray.data.from_pandas(make_rows(1000, seed=1)),
        },
        # Half a core each leaves a small machine room for Ray to move the data.
        scaling_config=ScalingConfig(num_workers=2, resources_per_worker={"CPU": 0.5}),
        # On a cluster, this must be storage that all the machines share.
        run_config=RunConfig(storage_path=str(Path("ray-results").absolute())),
    ).fit()
    with result.checkpoint.as_directory() as folder:
        booster = lgb.Booster(model_file=Path(folder, "model.nnb"))
    print(f"AUC: {result.metrics['auc']:.4f} after {booster.current_iteration()} rounds")
