"""NDCG@10 over five folds of queries, beside LightGBM's lambdarank. All stop early."""

import lightgbm
import numpy as np
import pandas as pd
from common import argument_parser, markdown, ndcg_at_10, query_folds

import nnboost

CONTENDERS = {
    "LightGBM": (lightgbm, {"learning_rate": 0.05}),
    "gbnn": (nnboost, {}),
    "grownet": (nnboost, {"boosting": "grownet"}),
    "resfgb": (nnboost, {"boosting": "resfgb"}),
}


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--set", default="mq2008")
    args = parser.parse_args()
    folds = query_folds(args, args.set)
    scores = pd.DataFrame(
        {
            name: [ndcg_at_10(f.test, f.fit(*contender).predict(f.test.table)) for f in folds]
            for name, contender in CONTENDERS.items()
        }
    )
    gaps = scores.sub(scores["LightGBM"], axis=0)
    table = {
        "NDCG@10": scores.mean().map("{:.4f}".format),
        "Above LightGBM": gaps.mean().map("{:+.4f}".format),
        "Standard error": (gaps.std() / np.sqrt(len(folds))).map("{:.4f}".format),
    }
    print(markdown(pd.DataFrame(table)))


if __name__ == "__main__":
    main()
