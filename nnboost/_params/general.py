"""Parameters of the run as a whole, and of how a Dataset is read."""

import re
from collections.abc import Sized
from typing import Any, Literal, Self

from pydantic import NonNegativeInt, field_validator, model_validator

from nnboost._params.row import Section, row

#: Spellings of plain boosting, which is the default method here.
PLAIN_BOOSTING = ("gbdt", "gbrt", "gbtree")
#: Ways to combine trees. The default method stands in for them, with a warning.
TREE_BOOSTING = ("dart", "goss", "rf", "random_forest")


class GeneralParams(Section):
    """General"""

    boosting: Literal["gbnn", "grownet", "resfgb"] = row(
        "gbnn",
        "The method. `gbdt` means `gbnn`; so do `dart`, `goss` and `rf`, with a warning.",
        aliases="boosting_type boost booster",
    )
    num_iterations: int = row(
        100,
        "Boosting rounds. It beats the argument `num_boost_round`.",
        aliases="num_iteration n_iter num_tree num_trees num_round num_rounds nrounds "
        "num_boost_round n_estimators max_iter",
    )
    time_limit: float | None = row(
        None,
        "Seconds for a call of `train`, `cv` or `fit`, reading and encoding included. Rounds are "
        "shortened or left out to [keep to it](scale.md#a-time-limit).",
        gt=0,
    )
    seed: int = row(
        0,
        "Decides every random draw. Without one, runs still repeat.",
        aliases="random_seed random_state",
    )
    device: str = row(
        "cpu",
        "`cpu`, `cuda`, `cuda:N`, `mps`, `gpu`, or `auto` for a GPU where there is one.",
        aliases="device_type",
    )
    num_threads: int = row(
        0,
        "Threads for torch. Zero or less leaves torch's own count.",
        aliases="num_thread nthread nthreads n_jobs",
        le=1024,
    )
    verbosity: int = row(
        1,
        "Zero or less hides the progress bar and progress messages. Warnings always show.",
        aliases="verbose",
    )
    early_stopping_round: int = row(
        0,
        "Stop when a validation metric has not improved for this many rounds; 0 for never.",
        aliases="early_stopping_rounds early_stopping n_iter_no_change",
    )
    early_stopping_min_delta: float = row(
        0.0, "The least change that early stopping counts as an improvement.", ge=0
    )
    first_metric_only: bool = row(False, "Early stopping watches only the first metric.")
    monotone_constraints: tuple[Literal[-1, 0, 1], ...] = row(
        (),
        "For each column, 1 if predictions may only rise with it, −1 if only fall, 0 if free. "
        "A list, a string such as `(1,0,-1)`, or a dict by column name. "
        "Only `gbnn` honours them; other methods refuse them.",
        aliases="mc monotone_constraint monotonic_cst",
    )
    interaction_constraints: tuple[tuple[NonNegativeInt, ...], ...] = row(
        (),
        "Lists of columns, by position or name. The raw score is a sum of one function of each "
        "list, and a column that is in none is not used. Only `gbnn` honours them.",
    )
    linear_tree: bool | tuple[NonNegativeInt, ...] = row(
        False,
        "Beyond its training range, a number's effect goes on with its slope near that end. A "
        "list of columns, by position or name, limits it to those.",
        aliases="linear_trees",
    )
    distributed: bool = row(
        False, "Train one model on the rows of every rank of the `torch.distributed` group."
    )
    tree_learner: Literal["serial", "feature", "data", "voting"] = row(
        "serial",
        "`data` and `voting` mean `distributed=True`.",
        aliases="tree tree_type tree_learner_type",
    )

    @field_validator("boosting", mode="before")
    @classmethod
    def _name_the_method(cls, value: Any) -> Any:
        name = str(value).strip().lower()
        return "gbnn" if name in PLAIN_BOOSTING + TREE_BOOSTING else name

    @field_validator("tree_learner", mode="before")
    @classmethod
    def _name_the_learner(cls, value: Any) -> str:
        return str(value).strip().lower().removesuffix("_parallel")

    @field_validator("monotone_constraints", mode="before")
    @classmethod
    def _split_directions(cls, value: Any) -> Any:
        if isinstance(value, str):
            return [int(part) for part in value.strip("()[] ").split(",") if part.strip()]
        return value

    @field_validator("interaction_constraints", mode="before")
    @classmethod
    def _split_groups(cls, value: Any) -> Any:
        if isinstance(value, str):  # LightGBM's "[0,1],[2]"
            value = (
                [group.replace(",", " ").split() for group in re.findall(r"\[([^][]*)]", value)]
                or value
                or ()
            )
        return value and [group for group in value if not isinstance(group, Sized) or len(group)]

    @model_validator(mode="after")
    def _refuse_unhonoured_constraints(self) -> Self:
        for name in ("monotone_constraints", "interaction_constraints"):
            if any(getattr(self, name)) and self.boosting != "gbnn":
                raise ValueError(f"boosting={self.boosting!r} cannot honour {name}; 'gbnn' can")
        return self


class DatasetParams(Section):
    """Reading a Dataset"""

    categorical_feature: Any = row(
        None,
        "Columns of numbers that are categories, by position or as `name:a,b`.",
        aliases="cat_feature categorical_column cat_column categorical_features",
    )
    text_feature: Any = row(
        None,
        "The columns to learn from by their words, by position or as `name:a,b`. By default they "
        "are found. `none`, false or an empty list means that there are none.",
        aliases="text_features",
    )
    use_missing: bool = row(True, "If false, missing numbers are read as zero.")
    zero_as_missing: bool = row(False, "Zero and missing are read as one value.")
    header: bool | None = row(
        None, "Whether a text file's first row holds the names.", aliases="has_header"
    )
    label_column: Any = row(
        None, "A file's label column, by position or as `name:y`.", aliases="label"
    )
    weight_column: Any = row(None, "A file's weight column.", aliases="weight")
    group_column: Any = row(
        None,
        "A file's query id column.",
        aliases="group group_id query_column query query_id",
    )
    ignore_column: Any = row(
        None, "A file's columns to leave out.", aliases="ignore_feature blacklist"
    )
