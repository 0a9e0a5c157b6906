"""Parameters of the boosting methods and their networks."""

from typing import Literal

from nnboost.params.row import Section, row


class LearningParams(Section):
    """Learning"""

    learning_rate: float = row(
        0.1, "How cautious each round is.", aliases=("shrinkage_rate", "eta"), gt=0
    )
    preset: Literal["fast", "default", "best"] = row("default", "Trades time for accuracy.")
    num_members: int | None = row(None, "Boosting chains that are averaged.", ge=1, le=64)
    hidden_size: int | None = row(None, "Units in each hidden layer.", ge=1)
    num_layers: int | None = row(None, "Hidden layers in each network.", ge=1, le=16)
    optimizer_rate: float | None = row(None, "AdamW's peak rate.", gt=0)
    weight_decay: float | None = row(None, "AdamW's weight decay.", ge=0)
    input_dropout: float | None = row(None, "Share of encoded inputs dropped.", ge=0, lt=1)
    epochs_per_round: float | None = row(None, "Passes over the rows in a round.", gt=0)
    batch_size: int | None = row(None, "Rows in a step.", ge=1)
    holdout: Literal["random", "blocks", "none"] = row("random", "Rows that choose the steps.")
    bagging_fraction: float = row(
        1.0, "Share of rows.", aliases=("sub_row", "subsample", "bagging"), gt=0, le=1
    )
    bagging_freq: int = row(0, "Rounds between draws.", aliases=("subsample_freq",))
    feature_fraction: float = row(
        1.0, "Share of columns.", aliases=("sub_feature", "colsample_bytree"), gt=0, le=1
    )
    lambda_l1: float = row(0.0, "L1 penalty.", aliases=("reg_alpha", "l1_regularization"), ge=0)
    lambda_l2: float = row(
        0.0, "L2 penalty.", aliases=("reg_lambda", "lambda", "l2_regularization"), ge=0
    )
    max_delta_step: float = row(
        0.0, "Limit on a learner's output.", aliases=("max_tree_output", "max_leaf_output")
    )
