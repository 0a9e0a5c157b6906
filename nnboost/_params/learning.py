"""Parameters of the boosting methods and their networks."""

from typing import Literal

from nnboost._params.row import Section, row

_ADDITIVE = ("gbnn", "grownet")


class LearningParams(Section):
    """Learning"""

    learning_rate: float = row(
        0.1,
        "How cautious each round is. A network's full step is a root of it, so values chosen "
        "for trees train well.",
        aliases="shrinkage_rate eta",
        gt=0,
    )
    preset: Literal["fast", "default", "best"] = row(
        "default",
        "Trades time for accuracy. With the table's shape, it decides the rows that default to "
        "`None`.",
    )
    num_members: int | None = row(None, "Boosting chains that are mixed.", ge=1, le=64)
    portfolio_size: int | None = row(
        None,
        "How many other kinds of network are tried when boosting has stopped, one in each round. "
        "They keep their own rate, regularisation and passes. None are tried beside `num_members`.",
        methods=("gbnn",),
        ge=0,
    )
    hidden_size: int | None = row(None, "Units in each hidden layer.", ge=1)
    num_layers: int | None = row(None, "Hidden layers in each network.", ge=1, le=16)
    encoding: Literal["full", "plain"] = row(
        "full", "`plain` gives the networks one scaled copy of each number, without ramps or waves."
    )
    warm_start: bool = row(True, "Start each network from the weights of the one before.")
    relearn_fraction: float | None = row(
        None,
        "The share of its chain's score that each network learns again, and then replaces. "
        "0 is plain boosting; 1 comes close to averaging.",
        methods=_ADDITIVE,
        ge=0,
        le=1,
    )
    optimizer_rate: float | None = row(None, "The optimiser's peak rate within a round.", gt=0)
    weight_decay: float | None = row(None, "The optimiser's weight decay.", ge=0)
    input_dropout: float | None = row(
        None, "The share of encoded inputs that each step drops.", ge=0, lt=1
    )
    epochs_per_round: float | None = row(
        None, "Passes over the training rows in every round.", gt=0, le=10_000
    )
    batch_size: int | None = row(None, "Rows in each step.", ge=1)
    holdout: Literal["auto", "random", "blocks", "none"] = row(
        "auto",
        "The part of the training rows that each member leaves out, to validate steps. `auto` "
        "keeps copies, the rows of one entity and the periods of a date together. `blocks` are "
        "contiguous, and `none` takes every step in full.",
    )
    max_tables: int | None = row(
        None,
        "The most lookup tables in each of their two passes. 0 gives networks alone.",
        methods=("gbnn",),
        ge=0,
        le=10_000,
    )
    bagging_fraction: float = row(
        1.0,
        "The share of rows that a round's networks see. Needs `bagging_freq`.",
        aliases="sub_row subsample bagging",
        gt=0,
        le=1,
    )
    bagging_freq: int = row(
        0, "Rounds between draws of those rows; 0 for no bagging.", aliases="subsample_freq"
    )
    feature_fraction: float = row(
        1.0,
        "The share of columns about which a round's network learns anything new.",
        aliases="sub_feature colsample_bytree",
        gt=0,
        le=1,
    )
    lambda_l1: float = row(
        0.0,
        "Draws each network's target towards zero by an amount, as in a tree of four leaves.",
        aliases="reg_alpha l1_regularization",
        ge=0,
    )
    lambda_l2: float = row(
        0.0,
        "Draws each network's target towards zero by a factor, as in a tree of four leaves.",
        aliases="reg_lambda lambda l2_regularization",
        ge=0,
    )
    max_delta_step: float = row(
        0.0,
        "If above zero, no round moves a raw score by more than this times `learning_rate`.",
        aliases="max_tree_output max_leaf_output",
        methods=_ADDITIVE,
    )
