"""The ablation of the GrowNet paper, beside LightGBM and XGBoost, on smaller data than the paper's.

Every row is one run on one split, cut back to its best round on the validation part.
"""

from typing import Any

import lightgbm
import numpy as np
import pandas as pd
import xgboost
from common import Split, argument_parser, markdown, ndcg_at_10, query_folds, random_split
from sklearn.metrics import roc_auc_score

import nnboost

N_ROUNDS = 40
PAPER = {
    "boosting": "grownet",
    "encoding": "plain",
    "warm_start": False,
    "num_members": 1,
    "holdout": "none",
    "relearn_fraction": 0,
    "corrective_window": 0,
    "learning_rate": 1.0,
    "hidden_size": 32,
    "optimizer_rate": 0.005,
    "weight_decay": 0.001,
    "input_dropout": 0,
    "epochs_per_round": 1,
    # The paper's 2,048 would leave these tables only a few steps in a round.
    "batch_size": 512,
}
ABLATION = {
    "Full": {},
    "Constant boost rate": {"boost_rate": "fixed"},
    "First order": {"second_order": False},
    "No stacked features": {"stacked_features": False},
    "Corrective step every fifth round": {"corrective_interval": 5},
    "No corrective step": {"corrective_interval": 0},
}
XGBOOST_TASKS = {
    "binary": {"objective": "binary:logistic"},
    "regression": {"objective": "reg:squarederror"},
    "lambdarank": {"objective": "rank:ndcg", "eval_metric": "ndcg@10"},
}


def xgboost_predictions(split: Split) -> np.ndarray:
    train, valid, test = (
        xgboost.DMatrix(part.table, part.label, group=part.group)
        for part in (split.train, split.valid, split.test)
    )
    params = XGBOOST_TASKS[split.params["objective"]] | {"nthread": split.params["num_threads"]}
    stop = xgboost.callback.EarlyStopping(rounds=50, save_best=True)
    options: dict[str, Any] = {"evals": [(valid, "valid")], "verbose_eval": False}
    return xgboost.train(
        params | {"eta": 0.05}, train, num_boost_round=5000, callbacks=[stop], **options
    ).predict(test)


def score(split: Split, predicted: np.ndarray) -> str:
    if split.test.group is not None:
        return f"{ndcg_at_10(split.test, predicted):.4f}"
    if split.params["objective"] == "binary":
        return f"{roc_auc_score(split.test.label, predicted):.4f}"
    return f"{split.loss(predicted):.3f}"


def column(split: Split) -> dict[str, str]:
    paper = PAPER | ({} if split.test.group is None else {"objective": "ranknet"})
    models = {name: split.fit(nnboost, paper | row, N_ROUNDS) for name, row in ABLATION.items()}
    models["GrowNet at nnboost's defaults"] = split.fit(nnboost, {"boosting": "grownet"})
    models["LightGBM"] = split.fit(lightgbm, {"learning_rate": 0.05})
    scores = {name: score(split, model.predict(split.test.table)) for name, model in models.items()}
    return scores | {"XGBoost": score(split, xgboost_predictions(split))}


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--rows", type=int, default=20_000)
    args = parser.parse_args()
    splits = {
        "higgs_sample, AUC": random_split(args, "higgs_sample", args.rows),
        "protein, RMSE": random_split(args, "protein", args.rows),
        "mq2008, NDCG@10": query_folds(args, "mq2008")[0],
    }
    print(markdown(pd.DataFrame({name: column(split) for name, split in splits.items()})))


if __name__ == "__main__":
    main()
