"""Parameters of the objectives and metrics, and every spelling of their names."""

import re
from collections.abc import Callable, Iterable, Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator

from nnboost._params.row import Section, row
from nnboost.errors import nearest

#: Each objective's other names: LightGBM's, then XGBoost's.
OBJECTIVE_ALIASES: dict[str, str] = {
    "regression": "regression_l2 l2 mean_squared_error mse l2_root root_mean_squared_error rmse "
    "reg:squarederror reg:linear",
    "regression_l1": "l1 mean_absolute_error mae reg:absoluteerror",
    "huber": "reg:pseudohubererror",
    "fair": "",
    "quantile": "reg:quantileerror",
    "mape": "mean_absolute_percentage_error",
    "squared_log_error": "reg:squaredlogerror",
    "poisson": "count:poisson",
    "gamma": "reg:gamma",
    "tweedie": "reg:tweedie",
    "normal": "",
    "binary": "binary:logistic",
    "multiclass": "softmax multi:softprob multi:softmax",
    "multiclassova": "multiclass_ova ova ovr",
    "cross_entropy": "xentropy reg:logistic",
    "cross_entropy_lambda": "xentlambda",
    "smooth_hinge": "",
    "lambdarank": "rank:ndcg rank:map",
    "rank_xendcg": "xendcg xe_ndcg xe_ndcg_mart xendcg_mart",
    "ranknet": "rank:pairwise",
    "i_divergence": "",
    "survival:aft": "",
    "survival:cox": "",
    "custom": "none null na",
}

#: Each metric's other names: LightGBM's, then XGBoost's. "none" switches metrics off.
METRIC_ALIASES: dict[str, str] = {
    "l1": "mean_absolute_error mae regression_l1",
    "l2": "mean_squared_error mse regression_l2 regression",
    "rmse": "root_mean_squared_error l2_root",
    "r2": "",
    "quantile": "",
    "mape": "mean_absolute_percentage_error",
    "huber": "",
    "fair": "",
    "poisson": "",
    "gamma": "gamma-nloglik",
    "gamma_deviance": "",
    "tweedie": "tweedie-nloglik",
    "normal_nll": "normal",
    "crps": "",
    "binary_logloss": "binary",
    "binary_error": "",
    "auc": "",
    "average_precision": "",
    "multi_logloss": "multiclass softmax multiclassova multiclass_ova ova ovr mlogloss",
    "multi_error": "merror",
    "auc_mu": "",
    "cross_entropy": "xentropy",
    "cross_entropy_lambda": "xentlambda",
    "kullback_leibler": "kldiv",
    "ndcg": "lambdarank rank_xendcg xendcg xe_ndcg xe_ndcg_mart xendcg_mart",
    "map": "mean_average_precision",
    "concordance": "",
    "torch_loss": "",
    "gradient_norm": "",
    "none": "null na custom",
    **dict.fromkeys(("rmsle", "mphe", "logloss", "error", "aucpr", "pre", "ndcg-", "map-"), ""),
    **dict.fromkeys(("poisson-nloglik", "gamma-deviance"), ""),
    **dict.fromkeys(("aft-nloglik", "interval-regression-accuracy", "cox-nloglik"), ""),
}

#: XGBoost's metrics whose results go under the name of their nearest relative in LightGBM.
REPORTED_AS = {
    "mphe": "huber",
    "logloss": "binary_logloss",
    "error": "binary_error",
    "aucpr": "average_precision",
    "poisson-nloglik": "poisson",
    "gamma-deviance": "gamma_deviance",
}

#: XGBoost's names that are refused, and what to do instead.
_INSTEAD = {
    "binary:logitraw": "train binary:logistic, and predict with raw_score=True",
    "binary:hinge": "smooth_hinge is the nearest, and predicts probabilities",
    "ams": "pass it as feval",
}
_WITH_NUMBER = re.compile(
    r"(ndcg|map)@[1-9]\d*-?|pre@[1-9]\d*|error@-?\d*\.?\d+|tweedie-nloglik@(1(\.\d*)?|2(\.0*)?)"
)

SURVIVAL = ("survival:aft", "survival:cox")
_LOGISTIC = ("binary", "multiclassova")
_PAIRWISE = ("lambdarank", "ranknet")
_RANKING = (*_PAIRWISE, "rank_xendcg", "i_divergence")
_ROOTED = ("regression", "regression_l1", "fair", "quantile", "mape")
_NonNegative = Annotated[float, Field(ge=0)]


class ObjectiveParams(Section):
    """Objective and metrics"""

    objective: str | Callable[..., Any] = row(
        "regression",
        "The loss: a name, a `TorchLoss`, or a function that returns gradients and Hessians.",
        aliases="objective_type app application loss",
    )
    metric: tuple[str, ...] = row(
        (),
        'What is measured on validation sets: by default the objective\'s own; "None" for nothing.',
        aliases="metrics metric_types eval_metric",
    )
    num_class: int = row(
        1, "Classes in a multiclass task.", aliases="num_classes", ge=1, le=100_000
    )
    boost_from_average: bool = row(True, "Start from the best constant score, not from zero.")
    is_unbalance: bool = row(
        False,
        "Weight the rarer class up until both count equally.",
        aliases="unbalance unbalanced_sets",
        objectives=_LOGISTIC,
    )
    scale_pos_weight: float = row(1.0, "Weight of positive rows.", objectives=_LOGISTIC, gt=0)
    sigmoid: float = row(
        1.0, "Slope of the logistic function.", objectives=_LOGISTIC + _PAIRWISE, gt=0
    )
    hinge_margin: float = row(
        1.0, "The margin γ in softplus(γ − y·score).", objectives=("smooth_hinge",), ge=0, le=20
    )
    reg_sqrt: bool = row(
        False, "Fit the label's square root, and square the prediction.", objectives=_ROOTED
    )
    alpha: _NonNegative | tuple[_NonNegative, ...] = row(
        0.9,
        "The quantile, or a list of them; or the residual at which Huber's loss turns linear.",
        aliases="quantile_alpha huber_slope",
        objectives=("quantile", "huber"),
    )
    fair_c: float = row(1.0, "Width of the fair loss.", objectives=("fair",), gt=0)
    poisson_max_delta_step: float = row(
        0.7, "Each unit above 0.7 divides the steps by e.", objectives=("poisson",), gt=0, le=100
    )
    tweedie_variance_power: float = row(
        1.5, "From 1 (Poisson) towards 2 (gamma).", objectives=("tweedie",), ge=1, lt=2
    )
    aft_loss_distribution: Literal["normal", "logistic", "extreme"] = row(
        "normal", "The noise in the time's logarithm.", objectives=("survival:aft",)
    )
    aft_loss_distribution_scale: float = row(
        1.0, "The size of that noise.", objectives=("survival:aft",), ge=1e-6, le=1e6
    )
    lambdarank_truncation_level: int = row(
        30,
        "A pair counts if one of its rows is ranked this high.",
        objectives=("lambdarank",),
        ge=1,
    )
    lambdarank_norm: bool = row(
        True, "Even out the pull of large and small queries.", objectives=("lambdarank",)
    )
    label_gain: tuple[_NonNegative, ...] = row(
        (),
        "Gain of each relevance label; 2^label − 1 by default.",
        objectives=("lambdarank", "ndcg"),
    )
    eval_at: tuple[Annotated[int, Field(ge=1)], ...] = row(
        (1, 2, 3, 4, 5),
        "Ranks at which `ndcg` and `map` are cut.",
        aliases="ndcg_eval_at ndcg_at map_eval_at map_at",
        objectives=("ndcg", "map"),
    )
    multi_error_top_k: int = row(
        1, "A row is right if its class is among this many.", objectives=("multi_error",), ge=1
    )
    auc_mu_weights: tuple[_NonNegative, ...] = row(
        (), "Costs of confusing the classes, a square matrix row by row.", objectives=("auc_mu",)
    )

    @property
    def objective_name(self) -> str:
        """The canonical name, which is "custom" for any function."""
        return self.objective if isinstance(self.objective, str) else "custom"

    @property
    def objective_and_metrics(self) -> set[str]:
        """A row acts if its `objectives`, which may name metrics too, meet this set."""
        own = {"ndcg"} if self.objective_name in _RANKING else ()
        kinds = [name.partition("@")[0].removesuffix("-") for name in self.metric]
        return {self.objective_name, *([REPORTED_AS.get(kind, kind) for kind in kinds] or own)}

    def for_training(self, earlier: "ObjectiveParams | None") -> Self:
        """Without `reg_sqrt` for huber, as in LightGBM, unless the model so far scores in roots."""
        has_roots = earlier is not None and earlier.reg_sqrt
        if self.reg_sqrt and self.objective_name == "huber" and not has_roots:
            return self.model_copy(update={"reg_sqrt": False})
        return self

    @field_validator("objective", mode="before")
    @classmethod
    def _name_objective(cls, value: Any) -> Any:
        if callable(value):
            return value
        return _canonical("objective", str(value), OBJECTIVE_ALIASES)

    @field_validator("metric", mode="before")
    @classmethod
    def _name_metrics(cls, value: Any) -> tuple[str, ...]:
        if any(map(callable, _items(value))):
            raise ValueError("a metric is a name; pass a function as feval")
        names = (_metric_name(str(name)) for item in _items(value) for name in _items(str(item)))
        return tuple(dict.fromkeys(names))

    @field_validator("label_gain", "eval_at", "auc_mu_weights", mode="before")
    @classmethod
    def _read_list(cls, value: Any) -> list[Any]:
        return _items(value)

    @field_validator("alpha", mode="before")
    @classmethod
    def _read_alpha(cls, value: Any) -> Any:
        items = _items(value)
        if not items:
            raise ValueError("give a number or a list of numbers")
        return items[0] if len(items) == 1 else items


def _items(value: Any) -> list[Any]:
    """The entries of a sequence, an array, a set, a comma list or a lone value."""
    if isinstance(value, str):
        return [item.strip() for item in value.strip("[]() ").split(",") if item.strip()]
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, set | frozenset):
        return sorted(value, key=str)
    return list(value) if isinstance(value, Iterable) else [value]


def _metric_name(spelling: str) -> str:
    """XGBoost writes a cut, threshold or power into the name, as in `ndcg@10`."""
    if match := _WITH_NUMBER.fullmatch(spelling.lower()):
        return match[0]
    return _canonical("metric", spelling, METRIC_ALIASES)


def _canonical(kind: str, spelling: str, aliases: Mapping[str, str]) -> str:
    names = {alias: name for name, others in aliases.items() for alias in (name, *others.split())}
    if name := names.get(spelling.strip().lower()):
        return name
    if advice := _INSTEAD.get(spelling.strip().lower().partition("@")[0]):
        raise ValueError(f"nnboost does not have XGBoost's {spelling}: {advice}")
    raise ValueError(f"Unknown {kind} type name: {spelling}{nearest(spelling, names)}")
