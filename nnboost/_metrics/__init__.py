"""The metrics, and how those named in the parameters are fitted to an objective."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from torch import Tensor

from nnboost._metrics import columnwise, rowwise, survival, xgboosts
from nnboost._metrics.base import Metric
from nnboost._metrics.columnwise import Formula
from nnboost._objectives.base import Objective, Targets, refuse_labels
from nnboost._objectives.classification import check_classes, check_probabilities
from nnboost._objectives.queries import Queries, check_relevance, gain_table
from nnboost._objectives.regression import huber_width, quantile_alphas
from nnboost._params.objective import REPORTED_AS, SURVIVAL, ObjectiveParams
from nnboost._utils.arrays import softplus
from nnboost.errors import NNBoostError

__all__ = ["Metric", "make_metrics"]

_FORMULAS: dict[str, Callable[[ObjectiveParams], Formula]] = {
    "l1": lambda params: columnwise.l1,
    "l2": lambda params: columnwise.l2,
    "rmse": lambda params: columnwise.rmse,
    "r2": lambda params: columnwise.r2,
    "mape": lambda params: columnwise.mape,
    "huber": columnwise.huber,
    "fair": columnwise.fair,
    "poisson": lambda params: columnwise.tweedie(1),
    "tweedie": lambda params: columnwise.tweedie(params.tweedie_variance_power),
    "gamma": lambda params: columnwise.tweedie(2),
    "gamma_deviance": lambda params: columnwise.gamma_deviance,
    "binary_logloss": lambda params: columnwise.binary_logloss,
    "binary_error": lambda params: columnwise.binary_error,
    "auc": lambda params: columnwise.auc,
    "average_precision": lambda params: columnwise.average_precision,
    "cross_entropy": lambda params: columnwise.cross_entropy,
    "cross_entropy_lambda": lambda params: columnwise.cross_entropy_lambda,
    "kullback_leibler": lambda params: columnwise.kullback_leibler,
    "rmsle": lambda params: xgboosts.rmsle,
    "mphe": lambda params: xgboosts.pseudo_huber(_huber_slope(params)),
    "logloss": lambda params: xgboosts.logloss,
    "error": lambda params: xgboosts.error(0.5),
    "aucpr": lambda params: xgboosts.aucpr,
    "poisson-nloglik": lambda params: xgboosts.poisson_nloglik,
    "gamma-deviance": lambda params: xgboosts.mean_gamma_deviance,
}
#: Those with a number after an @ in their name.
_FORMULAS_AT: dict[str, Callable[[float], Formula]] = {
    "error": xgboosts.error,
    "tweedie-nloglik": columnwise.tweedie,
}
_BY_ORDER = ("auc", "average_precision", "aucpr")
_MAXIMIZED = ("r2", *_BY_ORDER)
_XGBOOSTS_CUT = 32  # where its ranking metrics end unless their name says


def make_metrics(params: ObjectiveParams, objective: Objective) -> list[Metric]:
    """The metrics in `params`, or else the objective's own, with one for each cut in `eval_at`."""
    names = []
    for name in params.metric or [objective.default_metric_for(params) or "none"]:
        if name in ("ndcg", "map"):
            names += [f"{name}@{cut}" for cut in sorted(params.eval_at)]
        elif name != "none":
            names.append(name)
    metrics = [_make_metric(name, params, objective) for name in dict.fromkeys(names)]
    free = {own: name for own, name in REPORTED_AS.items() if name not in names}
    return [replace(metric, name=free.get(metric.name, metric.name)) for metric in metrics]


def _make_metric(name: str, params: ObjectiveParams, objective: Objective) -> Metric:
    if name in ("torch_loss", "gradient_norm"):
        return _of_objective(name, objective)
    if name in survival.NAMES or objective.name in SURVIVAL:
        return survival.survival_metric(name, objective)
    if name in ("multi_logloss", "multi_error", "auc_mu"):
        return _of_classes(name, params, objective)
    if name == "aucpr" and params.num_class > 1:
        return _of_classes(name, params, objective)
    if name in ("normal_nll", "crps"):
        _require(objective.name == "normal", name, "objective='normal'")
        formula = rowwise.crps if name == "crps" else rowwise.normal_nll
        return Metric(name, lambda scores, targets: formula(objective.link(scores), targets))
    if name.partition("@")[0].removesuffix("-") in ("ndcg", "map", "pre"):
        return _of_queries(name, params, objective)
    return _of_columns(name, params, objective)


def _of_objective(name: str, objective: Objective) -> Metric:
    def mean_loss(scores: Tensor, targets: Targets) -> Tensor:
        return objective.loss(scores, targets).sum() / targets.weight.sum()

    def gradient_norm(scores: Tensor, targets: Targets) -> Tensor:
        return objective.derivatives(scores, targets)[0].norm(dim=1).sum() / targets.weight.sum()

    if name == "torch_loss":
        _require(objective.default_metric == name, name, "a TorchLoss as the objective")
        return Metric(name, mean_loss, check=objective.check)
    _require(not objective.needs_all_rows, name, "a built-in objective or a TorchLoss")
    return Metric(name, gradient_norm, check=objective.check)


def _of_classes(name: str, params: ObjectiveParams, objective: Objective) -> Metric:
    is_by_class = params.num_class > 1 and objective.n_labels == 1
    _require(is_by_class, name, "a multiclass objective and num_class", of_classes=True)

    def check(targets: Targets) -> None:
        check_classes(targets.label, params.num_class)

    if name == "auc_mu":
        return Metric(
            name, partial(rowwise.auc_mu, costs=rowwise.confusion_costs(params)), True, check
        )
    formula: Callable[[Tensor, Targets], Tensor | float] = rowwise.multi_logloss
    if name == "aucpr":
        formula = partial(rowwise.one_versus_rest, formula=xgboosts.aucpr)
    elif name == "multi_error":
        top_k = params.multi_error_top_k
        formula = partial(rowwise.multi_error, top_k=top_k)
        name += f"@{top_k}" if top_k > 1 else ""
    return Metric(
        name,
        lambda scores, targets: formula(objective.link(scores), targets),
        name in _MAXIMIZED,
        check,
    )


def _of_queries(name: str, params: ObjectiveParams, objective: Objective) -> Metric:
    _require(objective.n_outputs == objective.n_labels == 1, name, "one score and label a row")
    kind, _, at = name.removesuffix("-").partition("@")
    cut = int(at or _XGBOOSTS_CUT)
    if kind == "pre":
        return Metric(name, partial(rowwise.precision_at, cut=cut), True, Queries)
    if_none = 0 if name.endswith("-") else 1
    if kind == "map":
        measure = partial(rowwise.mean_average_precision, cut=cut, if_none=if_none)
        return Metric(name, measure, True, Queries)
    gains = gain_table(params)

    def check(targets: Targets) -> None:
        Queries(targets)
        check_relevance(targets.label, gains)

    return Metric(
        name, partial(rowwise.ndcg, cut=cut, gain_table=gains, if_none=if_none), True, check
    )


def _of_columns(name: str, params: ObjectiveParams, objective: Objective) -> Metric:
    """The mean over a label's columns, or over the quantiles of one."""
    has_estimate = objective.n_outputs == objective.n_labels or objective.name in (
        "normal",
        "quantile",
    )
    need = f"one score for each label, not {objective.n_outputs}"
    _require(has_estimate, name, need, of_classes=params.num_class > 1)
    predict: Callable[[Tensor], Tensor] = objective.link.estimate
    if name == "quantile":
        formulas = [columnwise.quantile(alpha) for alpha in quantile_alphas(params)]
        if len(formulas) > 1:
            _require(objective.name == "quantile", name, "one alpha with this objective")
            predict = objective.link
    else:
        kind, _, at = name.partition("@")
        formulas = [_FORMULAS_AT[kind](float(at)) if at else _FORMULAS[name](params)]
    if name in _BY_ORDER and objective.n_outputs == objective.n_labels:
        predict = Tensor.detach  # a link can round distinct scores to a tie
    elif name == "cross_entropy_lambda" and objective.name == "custom":
        predict = softplus

    def measure(scores: Tensor, targets: Targets) -> float:
        return _mean_over_columns(formulas * objective.n_labels, predict(scores), targets)

    return Metric(name, measure, name in _MAXIMIZED, partial(_check_labels, name))


def _mean_over_columns(formulas: Sequence[Formula], prediction: Tensor, targets: Targets) -> float:
    values = []
    labels = targets.label.expand_as(prediction)
    for formula, predicted, label in zip(formulas, prediction.T, labels.T, strict=True):
        counts = ~label.isnan() & (targets.weight > 0)
        if counts.all():
            values.append(float(formula(predicted, label, targets.weight)))
        elif counts.any():
            values.append(float(formula(predicted[counts], label[counts], targets.weight[counts])))
    return sum(values) / len(values)


def _check_labels(name: str, targets: Targets) -> None:
    if name in ("cross_entropy", "cross_entropy_lambda", "kullback_leibler"):
        check_probabilities(targets.label, f"the metric {name}")
    elif name in ("gamma_deviance", "gamma-deviance"):
        refuse_labels(targets.label, targets.label <= 0, f"{name} takes labels above zero")
    elif name == "rmsle":
        refuse_labels(targets.label, targets.label <= -1, "rmsle takes labels above -1")


def _huber_slope(params: ObjectiveParams) -> float:
    is_given = "alpha" in params.model_fields_set and params.objective_name != "quantile"
    return huber_width(params) if is_given else 1.0


def _require(holds: bool, name: str, need: str, of_classes: bool = False) -> None:
    if not holds:
        # Code that was written for LightGBM looks for these words.
        prefix = "Multiclass objective and metrics don't match. " if of_classes else ""
        raise NNBoostError(f"{prefix}Metric {name!r} does not match the objective: it needs {need}")
