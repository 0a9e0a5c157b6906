"""A rolling backtest of each time-ordered set, with and without lags, beside LightGBM and CatBoost.

    python benchmarks/backtest.py DATA [--sets NAME ...] [--origins 5]

At each origin, the models train on the dates before it, stop early on the last tenth of those, and
predict the next twentieth of all the dates. Lags reach back that far, so none is from the future.
Each figure is the geometric mean over the origins of the RMSE over LightGBM's without lags.
"""

import argparse
from collections.abc import Iterator

import numpy as np
import pandas as pd
from common import Part, Split, argument_parser, manifest, markdown
from contenders import CONTENDERS

NAMES = {"default": "nnboost", "lightgbm": "LightGBM", "catboost": "CatBoost"}
HORIZON_SHARE, VALID_SHARE = 0.05, 0.1


def with_lags(rows: pd.DataFrame, date: str, horizon: pd.Timedelta) -> pd.DataFrame:
    """Add each series' labels of the latest three weeks that are known a horizon ahead."""
    keys = [date]
    if rows.duplicated(keys).any():
        keys += list(rows.select_dtypes("category"))
    first = -(-horizon // pd.Timedelta(weeks=1))
    for n_weeks in range(first, first + 3):
        labels = rows.groupby(keys, observed=True, as_index=False)["target"].mean()
        labels[date] += pd.Timedelta(weeks=n_weeks)
        rows = rows.merge(labels.rename(columns={"target": f"lag{n_weeks}"}), "left", keys)
    return rows


def splits(args: argparse.Namespace, name: str, has_lags: bool) -> Iterator[Split]:
    rows = pd.read_parquet(args.data / f"{name}.parquet").tail(args.rows)
    date = rows.select_dtypes("datetime").columns[0]
    others = rows.select_dtypes(exclude=["number", "datetime"])
    rows = rows.astype(dict.fromkeys(others, "category"))
    start, end = rows[date].min(), rows[date].max()
    horizon = (end - start) * HORIZON_SHARE
    if has_lags:
        rows = with_lags(rows, date, horizon)

    def part(after: pd.Timestamp, last: pd.Timestamp) -> Part:
        own = rows[rows[date].between(after, last, "right")]
        return Part(own.drop(columns="target"), own["target"].to_numpy(float))

    params = {"objective": "regression", "seed": args.seed, "num_threads": args.threads}
    for origin in (end - horizon * n for n in range(args.origins, 0, -1)):
        cut = origin - (origin - start) * VALID_SHARE
        parts = part(start - horizon, cut), part(cut, origin), part(origin, origin + horizon)
        yield Split(params | {"verbosity": -1}, *parts)


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--sets", nargs="+", help="default: all of the kind 'time'")
    parser.add_argument("--origins", type=int, default=5)
    parser.add_argument("--rows", type=int, default=20_000)
    args = parser.parse_args()
    timed = [name for name, entry in manifest(args.data).items() if entry["kind"] == "time"]
    results = {}
    for name in args.sets or timed:
        losses = {
            shown + " with lags" * has_lags: [
                split.loss(CONTENDERS[contender](split).predict(split.test.table))
                for split in splits(args, name, has_lags)
            ]
            for has_lags in (False, True)
            for contender, shown in NAMES.items()
        }
        means = np.exp(np.log(pd.DataFrame(losses)).mean())
        results[name] = means / means["LightGBM"]
    print(markdown(pd.DataFrame(results).T.rename_axis("Set").round(3)))


if __name__ == "__main__":
    main()
