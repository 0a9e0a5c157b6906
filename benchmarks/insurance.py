"""Claim frequency on French motor policies (freMTPL2freq), with exposure as an offset.

Both libraries run at their defaults, and stop early on the same validation rows.
"""

import argparse
import time
from pathlib import Path
from types import ModuleType

import lightgbm
import numpy as np
import pandas as pd
from sklearn.metrics import mean_poisson_deviance
from sklearn.model_selection import train_test_split

import nnboost


def rate_factors(
    library: ModuleType,
    parts: list[pd.DataFrame],
    base_rate: float,
    params: dict[str, object],
) -> np.ndarray:
    """Train on the first two parts. Return the third's claim rates over the base rate."""
    features = [part.drop(columns=["Exposure", "target"]) for part in parts]
    train_set, valid_set = (
        library.Dataset(table, part.target, init_score=np.log(base_rate * part.Exposure))
        for table, part in zip(features[:2], parts[:2], strict=True)
    )
    stop = library.early_stopping(50, verbose=False)
    booster = library.train(params, train_set, 2000, valid_sets=[valid_set], callbacks=[stop])
    return booster.predict(features[2])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder that holds fremtpl2.parquet")
    parser.add_argument("--rows", type=int, help="use a sample of this many rows")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--threads", type=int, default=0)
    args = parser.parse_args()

    policies = pd.read_parquet(args.data / "fremtpl2.parquet")
    policies = policies.sample(frac=1, random_state=args.seed).iloc[: args.rows]
    train, test = train_test_split(policies, test_size=0.2, shuffle=False)
    train, valid = train_test_split(train, test_size=0.125, shuffle=False)
    base_rate = train.target.sum() / train.Exposure.sum()
    params = {
        "objective": "poisson",
        "seed": args.seed,
        "num_threads": args.threads,
        "verbosity": -1,
    }

    results = {"One rate for all": (base_rate * test.Exposure, 0.0)}
    for name, library in [("LightGBM, not tuned", lightgbm), ("nnboost", nnboost)]:
        started = time.perf_counter()
        factors = rate_factors(library, [train, valid, test], base_rate, params)
        results[name] = (base_rate * test.Exposure * factors, time.perf_counter() - started)

    print(f"{len(train):,} training, {len(valid):,} validation and {len(test):,} test policies\n")
    print("| Model | Poisson deviance | Over LightGBM's | Claims expected over made | Seconds |")
    print("|---|---|---|---|---|")
    reference = mean_poisson_deviance(test.target, results["LightGBM, not tuned"][0])
    for name, (expected, seconds) in results.items():
        deviance = mean_poisson_deviance(test.target, expected)
        print(
            f"| {name} | {deviance:.5f} | {deviance / reference:.4f} "
            f"| {expected.sum() / test.target.sum():.3f} | {seconds:.1f} |"
        )


if __name__ == "__main__":
    main()
