"""The objectives, and how one is made from the parameters."""

from collections.abc import Mapping
from typing import Any

from nnboost._objectives import aft, classification, cox, likelihood, normal, ranking, regression
from nnboost._objectives.base import Objective, Targets
from nnboost._objectives.custom import Custom
from nnboost._objectives.torch_loss import Autograd, TorchLoss
from nnboost._params.objective import ObjectiveParams

__all__ = [
    "Objective",
    "Targets",
    "TorchLoss",
    "default_metric_of",
    "make_objective",
    "restore_objective",
]

_BUILT_IN: tuple[type[Objective], ...] = (
    regression.SquaredError,
    regression.AbsoluteError,
    regression.PercentageError,
    regression.Huber,
    regression.Fair,
    regression.Quantile,
    regression.SquaredLogError,
    likelihood.Poisson,
    likelihood.Gamma,
    likelihood.Tweedie,
    normal.Normal,
    classification.Binary,
    classification.Softmax,
    classification.OneVersusAll,
    classification.CrossEntropy,
    classification.CrossEntropyLambda,
    classification.SmoothHinge,
    ranking.LambdaRank,
    ranking.RankNet,
    ranking.CrossEntropyNDCG,
    ranking.IDivergence,
    aft.AcceleratedFailureTime,
    cox.Cox,
)
_BY_NAME = {kind.name: kind for kind in _BUILT_IN}


def make_objective(
    params: ObjectiveParams, targets: Targets, *, dataset: object = None
) -> Objective:
    """The objective for these training labels. `dataset` is what a custom function receives."""
    objective = _construct(params, targets.label.shape[1], dataset)
    objective.fit(targets)
    return objective


def restore_objective(params: ObjectiveParams, state: Mapping[str, Any]) -> Objective:
    """A trained model's objective, from what its `state()` gave."""
    objective = _construct(params, state["n_labels"], None)
    objective.n_outputs = len(state["learned"]["start"])  # a TorchLoss chose its own
    objective.restore(state["learned"])
    return objective


def default_metric_of(params: ObjectiveParams) -> str | None:
    """The metric that is measured when the parameters name none."""
    if isinstance(params.objective, TorchLoss):
        return Autograd.default_metric
    return _BY_NAME.get(params.objective_name, Custom).default_metric_for(params)


def _construct(params: ObjectiveParams, n_labels: int, dataset: object) -> Objective:
    if isinstance(params.objective, TorchLoss):
        return Autograd(params, n_labels, params.objective)
    if params.objective_name == "custom":
        return Custom(params, n_labels, dataset)
    return _BY_NAME[params.objective_name](params, n_labels)
