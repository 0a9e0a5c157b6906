"""The objectives, and how one is made from the parameters."""

from typing import Any

from pydantic import BaseModel, ConfigDict, PositiveInt, ValidationError

from nnboost._objectives import classification, likelihood, normal, ranking, regression
from nnboost._objectives.base import Objective, Targets
from nnboost._objectives.custom import Custom
from nnboost._objectives.torch_loss import Autograd, TorchLoss
from nnboost._params.objective import ObjectiveParams
from nnboost.errors import NNBoostError

__all__ = ["Objective", "Targets", "TorchLoss", "default_metric_of", "make_objective"]

_BUILT_IN: tuple[type[Objective], ...] = (
    regression.SquaredError,
    regression.AbsoluteError,
    regression.PercentageError,
    regression.Huber,
    regression.Fair,
    regression.Quantile,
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
)
_BY_NAME = {kind.name: kind for kind in _BUILT_IN}


class _State(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)

    name: str
    n_labels: PositiveInt
    learned: dict[str, list[float]]


def make_objective(
    params: ObjectiveParams,
    targets: Targets | None,
    *,
    dataset: object = None,
    state: dict[str, Any] | None = None,
) -> Objective:
    """Make the objective for these training labels or, without them, from its `state()`.

    `dataset` is what a custom function receives.
    """
    if targets is not None:
        objective = _construct(params, targets.label.shape[1], dataset)
        objective.fit(targets)
        return objective
    try:
        saved = _State.model_validate(state)
    except ValidationError as error:
        raise NNBoostError(f"the model's objective is damaged: {error}") from error
    objective = _construct(params, saved.n_labels, dataset)
    if not objective.restore(saved.name, saved.learned):
        raise NNBoostError(f"the model does not fit objective={params.objective_name!r}")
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
