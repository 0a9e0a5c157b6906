"""Monthly retraining with `init_model`: the time of a prediction and the loss, merged or not.

    python benchmarks/continuing.py [--months 12] [--seed 0] [--drifts concept none ...]

Each line gives the slower of the last two months' predictions over the first's, and the merged loss
over that of a model which keeps every term: on the next month's rows (a mean over the months), and
at the end on new rows like those of the earlier months.
"""

import argparse
import time
import warnings
from itertools import pairwise
from unittest import mock

import numpy as np
import pandas as pd

import nnboost
from nnboost._training import merging

#: Only the first four run by default.
DRIFTS = ("region", "categories", "dates", "binary", "concept", "none")


def rows(drift, month, rng, n_rows=2000):
    """Eight correlated numbers and a category."""
    X = rng.normal(size=(n_rows, 8)) * 0.8 + 0.6 * rng.normal(size=(n_rows, 1))
    if drift == "region":  # round a circle, and back to the start after a year
        X[:, :2] += 3 * np.array([np.cos(month * np.pi / 6), np.sin(month * np.pi / 6)])
    shop = rng.integers(12, size=n_rows) + (4 * month if drift == "categories" else 0)
    effects = np.random.default_rng(0).normal(size=(2, 1000))[:, shop]
    age = {"concept": month, "binary": 2 * month, "dates": month + rng.random(n_rows)}.get(drift, 0)
    score = 2 * np.sin(X[:, 0] + 0.2 * age) + np.cos(X[:, 1]) * X[:, 2] + effects[0]
    score += np.sin(0.25 * age) * X[:, 3] * X[:, 4] + (0.5 * effects[1] + 0.1 * age) * X[:, 5]
    frame = pd.DataFrame(X).add_prefix("x").assign(shop=[f"shop {i}" for i in shop])
    if drift == "dates":
        frame["day"] = pd.Timestamp("2020-01-01") + pd.to_timedelta((30 * age).astype(int), "D")
        score += 0.4 * age
    if drift == "binary":
        return frame, (score + rng.logistic(size=n_rows) > 1).astype(float)
    return frame, score + 0.7 * rng.normal(size=n_rows)


def loss(booster, frame, label):
    """Log loss, or the root of the mean squared error."""
    predicted = booster.predict(frame)
    if booster.params["objective"] == "binary":
        return -np.log(np.where(label, predicted, 1 - predicted)).mean()
    return np.sqrt(np.mean((predicted - label) ** 2))


def seconds(booster, frame):
    times = []
    for _ in range(2):
        start = time.process_time()
        booster.predict(frame[:500])
        times.append(time.process_time() - start)
    return min(times)


def retrain(batches, tests, objective):
    """The training time, each month's prediction time, the next month's losses and the old ones."""
    params = {"objective": objective, "num_threads": 1, "verbosity": -1}
    booster, fitting, times, losses = None, 0.0, [], []
    for batch, following in pairwise(batches):
        start = time.process_time()
        booster = nnboost.train(params, nnboost.Dataset(*batch), init_model=booster)
        fitting += time.process_time() - start
        times.append(seconds(booster, following[0]))
        losses.append(loss(booster, *following))
    return fitting, np.array(times), np.array(losses), np.array([loss(booster, *t) for t in tests])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--months", type=int, default=12)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--drifts", nargs="+", choices=DRIFTS, default=DRIFTS[:4])
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    print("drift       time: kept merged  loss: next    old  fitting")
    for drift in args.drifts:
        rng = np.random.default_rng(args.seed)
        batches = [rows(drift, month, rng) for month in range(args.months + 1)]
        tests = [rows(drift, month, rng) for month in range(args.months)]
        task = batches, tests, "binary" if drift == "binary" else "regression"
        with mock.patch.object(merging, "N_MERGED", np.inf):
            kept = retrain(*task)
        merged = retrain(*task)
        slowing = (each[1][-2:].max() / each[1][0] for each in (kept, merged))
        fitting, _, following, old = (np.mean(a / b) for a, b in zip(merged, kept, strict=True))
        print(f"{drift:16}", *(f"{each:5.1f} " for each in slowing), end="")
        print(f"{following:11.3f} {old:6.3f} {fitting:8.2f}", flush=True)


if __name__ == "__main__":
    main()
