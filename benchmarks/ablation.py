"""What each rule of the default gains: the test loss without it, over the loss with it.

python benchmarks/ablation.py DATA --seeds 0 1
python benchmarks/ablation.py DATA --sets california adult --rules "Lookup tables" Muon

Figures are geometric means over the sets and seeds. Above 1, the rule helps. Times are CPU seconds.
"""

import math
import sys
import time
from contextlib import ExitStack
from itertools import product
from typing import Any
from unittest.mock import patch

import numpy as np
import pandas as pd
from common import Split, argument_parser, manifest, markdown, raw_splits

import nnboost

#: What switches each rule off: parameters, and new values for names in the source.
RULES: dict[str, dict[str, Any]] = {
    "Lookup tables": {"max_tables": 0},
    "Varying the grids that paid": {"_learners.lookup.grids._VARIED_SHARE": 0},
    "Piecewise-linear encoding": {"encoding": "plain"},
    "Crosses": {"_encoding.cross_search._FEWEST_ROWS": math.inf},
    "Numbers as identifiers": {"_encoding.identifiers._MIN_GAIN": math.inf},
    "Counts": {"_encoding.blocks.counts._MIN_Z_SCORE": math.inf},
    "Scaling noise columns down": {"_encoding.noise._FEWEST": math.inf},
    "Warm start": {"warm_start": False},
    "Relearning": {"relearn_fraction": 0},
    "Retiring old networks": {"_boosting.proposals.MAX_RECENT_SCORES": 0},
    "Muon": {"_learners.mlp.learner._FULL_MUON_MULTIPLIER": math.inf},
    "Whitening": {"_learners.mlp.learner._FEWEST_WHITENED_ROWS": math.inf},
    "Narrow networks": {"_boosting.settings._NARROW_ROWS": 0},
    "Longer fits after a full step": {"_boosting.settings._GROWTH": 1.0},
    "Periodic networks on clean tables": {"portfolio_size": 0},
    "The short second step": {"_boosting.gbnn._SHORT_FRACTION": 0.5},
    "Steps on a plateau": {"_boosting.gbnn._PLATEAU_ROUNDS": 0},
    "Fitted group weights": {
        "_boosting.mixing.best_weights": lambda _, groups: np.full(len(groups), 1 / len(groups))
    },
    "Holdouts by entity or period": {"holdout": "random"},
    "Eight folds on small tables": {"_boosting.settings._ALL_FOLDS_ROWS": 0},
}


def measure(split: Split, changes: dict[str, Any]) -> tuple[float, float]:
    params = {name: value for name, value in changes.items() if "." not in name}
    with ExitStack() as patches:
        for name in changes.keys() - params.keys():
            patches.enter_context(patch(f"nnboost.{name}", changes[name]))
        start = time.process_time()
        booster = split.fit(nnboost, params)
        seconds = time.process_time() - start
    return split.loss(booster.predict(split.test.table)), seconds


def main() -> None:
    parser = argument_parser(__doc__, has_seed=False)
    parser.add_argument("--sets", nargs="+", help="default: those that the manifest marks")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1])
    parser.add_argument("--rules", nargs="+", choices=RULES, default=list(RULES))
    parser.add_argument("--rows", type=int, default=20_000, help="the most rows of a set")
    args = parser.parse_args()
    names = args.sets or [name for name, each in manifest(args.data).items() if each["yardstick"]]
    noise = np.random.default_rng(0).normal(size=(300, 2))
    nnboost.train(
        {"verbosity": -1}, nnboost.Dataset(noise, noise[:, 0]), 1
    )  # imports are not timed

    lines = []
    for name, seed in product(names, args.seeds):
        splits = list(raw_splits(args, name, args.rows, seed))
        usual = np.mean([measure(split, {}) for split in splits], axis=0)
        for rule in args.rules:
            loss, fit = np.mean([measure(split, RULES[rule]) for split in splits], axis=0) / usual
            lines.append({"rule": rule, "set": name, "loss": loss, "fit": fit})
            print(f"{name}, seed {seed}, {rule}: {loss:.4f} in {fit:.2f}×", file=sys.stderr)

    logs = np.log(pd.DataFrame(lines).set_index(["rule", "set"]))
    by_set = logs.groupby(["rule", "set"], sort=False).mean()
    means, most = (np.exp(by_set.groupby("rule", sort=False).agg(how)) for how in ("mean", "max"))
    table = {
        "Loss without it": means["loss"].map("{:.3f}".format),
        "On the set where it helps most": most["loss"].map("{:.3f}".format),
        "Fit time without it": means["fit"].map("{:.2f}×".format),
    }
    print(markdown(pd.DataFrame(table).rename_axis("Rule")))


if __name__ == "__main__":
    main()
