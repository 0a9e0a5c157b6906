"""Prediction intervals, pinball loss and monotone constraints, beside LightGBM.

Both libraries run at their defaults, and stop early on the same validation rows. LightGBM needs a
model for each quantile.
"""

import lightgbm
import numpy as np
import pandas as pd
from common import Split, argument_parser, markdown, named_split
from scipy.stats import norm
from sklearn.metrics import mean_pinball_loss

import nnboost

LEVELS = [0.1, 0.5, 0.9]
#: The columns with which each set's target may only rise.
RISING = {
    "california": ["median_income"],
    "diamonds": ["carat", "x", "y", "z"],
    "protein": ["F3"],
}


def interval_rows(name: str, split: Split) -> list[dict[str, str]]:
    X, y = split.test.table, split.test.label
    trees = [split.fit(lightgbm, {"objective": "quantile", "alpha": level}) for level in LEVELS]
    networks = split.fit(nnboost, {"objective": "quantile", "alpha": LEVELS})
    mean, deviation = split.fit(nnboost, {"objective": "normal"}).predict(X).T
    quantiles_by_model = {
        "LightGBM, three models": np.column_stack([booster.predict(X) for booster in trees]),
        "nnboost, `quantile`": networks.predict(X),
        "nnboost, `normal`": mean[:, None] + deviation[:, None] * norm.ppf(LEVELS),
    }
    rows, losses = [], []
    for model, quantiles in quantiles_by_model.items():
        pairs = zip(quantiles.T, LEVELS, strict=True)
        losses.append(np.mean([mean_pinball_loss(y, q, alpha=level) for q, level in pairs]))
        covered = np.mean((quantiles[:, 0] <= y) & (y <= quantiles[:, -1]))
        crossed = np.mean((np.diff(quantiles) < 0).any(axis=1))
        rows.append(
            {
                "Set": name,
                "Model": model,
                "In the 80% interval": f"{covered:.1%}",
                "Crossed": f"{crossed:.1%}",
                "Mean pinball loss": f"{losses[-1]:.5g}",
                "Over LightGBM's": f"{losses[-1] / losses[0]:.3f}",
            }
        )
    return rows


def monotone_row(name: str, split: Split) -> dict[str, str]:
    X, y = split.test.table, split.test.label
    params = {"monotone_constraints": [int(column in RISING[name]) for column in X]}
    trees, networks = (split.fit(library, params) for library in (lightgbm, nnboost))
    theirs, ours = (split.loss(model.predict(X)) for model in (trees, networks))
    sample, falls = X.head(200), 0
    for column in RISING[name]:
        values = X[column].quantile(np.linspace(0, 1, 21))
        sweep = np.array([networks.predict(sample.assign(**{column: value})) for value in values])
        falls += np.count_nonzero(np.diff(sweep, axis=0) < -1e-6 * y.std())
    return {
        "Set": name,
        "Rising columns": ", ".join(RISING[name]),
        "LightGBM's RMSE": f"{theirs:.5g}",
        "nnboost's": f"{ours:.5g}",
        "Ratio": f"{ours / theirs:.3f}",
        "Falls in a sweep": str(falls),
    }


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--sets", nargs="+", choices=list(RISING), default=list(RISING))
    parser.add_argument("--rows", type=int, help="use a sample of this many rows of each set")
    args = parser.parse_args()

    splits = {name: named_split(args, name, args.rows) for name in args.sets}
    intervals = [row for name, split in splits.items() for row in interval_rows(name, split)]
    print(markdown(pd.DataFrame(intervals).set_index("Set")), end="\n\n", flush=True)
    monotone = [monotone_row(name, split) for name, split in splits.items()]
    print(markdown(pd.DataFrame(monotone).set_index("Set")))


if __name__ == "__main__":
    main()
