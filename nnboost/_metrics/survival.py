"""Metrics of the time to an event. All but the concordance are XGBoost's, and have its values."""

from torch import Tensor

from nnboost._metrics.base import Metric, average
from nnboost._objectives.aft import AcceleratedFailureTime
from nnboost._objectives.base import Objective, Targets
from nnboost._objectives.cox import Cox
from nnboost._objectives.survival import Survival, bounds, has_event
from nnboost._utils.concordance import concordance
from nnboost.errors import NNBoostError

NAMES = ("aft-nloglik", "interval-regression-accuracy", "cox-nloglik", "concordance")


def survival_metric(name: str, objective: Objective) -> Metric:
    def aft_nloglik(scores: Tensor, targets: Targets) -> Tensor:
        assert isinstance(objective, AcceleratedFailureTime)
        likelihood = objective.likelihood(scores, targets).clamp(min=1e-12)
        return -average(likelihood.log(), targets.weight)

    def accuracy(scores: Tensor, targets: Targets) -> Tensor:
        (lower, upper), time = bounds(targets), objective.link(scores)[:, 0]
        return average(((lower <= time) & (time <= upper)).double(), targets.weight)

    def cox_nloglik(scores: Tensor, targets: Targets) -> Tensor:
        events = targets.weight[has_event(targets)].sum()
        return objective.loss(scores, targets).sum() / events.clamp(min=1e-300)

    def share_in_order(scores: Tensor, targets: Targets) -> float:
        risk = scores[:, 0] if isinstance(objective, Cox) else -scores[:, 0]
        return concordance(*(each.numpy() for each in (risk, *bounds(targets), targets.weight)))

    own = [Metric("concordance", share_in_order, True)] if isinstance(objective, Survival) else []
    if isinstance(objective, Cox):
        own.append(Metric("cox-nloglik", cox_nloglik))
    elif isinstance(objective, AcceleratedFailureTime):
        own.append(Metric("aft-nloglik", aft_nloglik))
        own.append(Metric("interval-regression-accuracy", accuracy, True))
    for metric in (each for each in own if each.name == name):
        return metric
    has = ", ".join(each.name for each in own) or "no survival metric"
    raise NNBoostError(f"Metric {name!r} does not match the objective: {objective.name} has {has}")
