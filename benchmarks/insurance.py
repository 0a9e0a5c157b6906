"""Claim frequency on French motor policies (freMTPL2freq), with exposure as an offset.

Both libraries run at their defaults, and stop early on the same validation rows.
"""

from types import ModuleType

import lightgbm
import numpy as np
import pandas as pd
from common import Part, Split, argument_parser, markdown, named_split, timed
from sklearn.metrics import mean_poisson_deviance

import nnboost


def expected_claims(library: ModuleType, split: Split, base_rate: float) -> np.ndarray:
    """For the test policies. The model learns a factor on the claims at the base rate."""

    def dataset(part: Part) -> object:
        offset = np.log(base_rate * part.table["Exposure"])
        return library.Dataset(part.table.drop(columns="Exposure"), part.label, init_score=offset)

    booster = library.train(
        split.params | {"objective": "poisson"},
        dataset(split.train),
        2000,
        valid_sets=[dataset(split.valid)],
        callbacks=[library.early_stopping(50, verbose=False)],
    )
    policies = split.test.table
    return base_rate * policies["Exposure"] * booster.predict(policies.drop(columns="Exposure"))


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--rows", type=int, help="use a sample of this many rows")
    args = parser.parse_args()

    split = named_split(args, "fremtpl2", args.rows)
    train, test = split.train, split.test
    base_rate = train.label.sum() / train.table["Exposure"].sum()
    results = {
        "One rate for all": (base_rate * test.table["Exposure"], 0.0),
        "LightGBM, not tuned": timed(expected_claims, lightgbm, split, base_rate),
        "nnboost": timed(expected_claims, nnboost, split, base_rate),
    }

    reference = mean_poisson_deviance(test.label, results["LightGBM, not tuned"][0])
    rows = {}
    for name, (expected, seconds) in results.items():
        deviance = mean_poisson_deviance(test.label, expected)
        rows[name] = {
            "Poisson deviance": f"{deviance:.5f}",
            "Over LightGBM's": f"{deviance / reference:.4f}",
            "Claims expected over made": f"{expected.sum() / test.label.sum():.3f}",
            "Seconds": f"{seconds:.1f}",
        }
    sizes = (len(part.label) for part in (train, split.valid, test))
    print("{:,} training, {:,} validation and {:,} test policies\n".format(*sizes))
    print(markdown(pd.DataFrame(rows).T.rename_axis("Model")))


if __name__ == "__main__":
    main()
