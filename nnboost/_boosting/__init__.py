"""The boosting methods. Each is a trainer and a model, as `base` describes them."""

from nnboost._boosting.additive.model import AdditiveModel
from nnboost._boosting.additive.trainer import AdditiveTrainer
from nnboost._boosting.base import Model, State, Trainer, TrainingRows
from nnboost._boosting.resfgb.model import ResFGBModel
from nnboost._boosting.resfgb.trainer import ResFGBTrainer
from nnboost._learners.backend import Backend
from nnboost._objectives.base import Objective
from nnboost._params import Params
from nnboost.errors import NNBoostError


def start_trainer(
    rows: TrainingRows,
    params: Params,
    objective: Objective,
    backend: Backend,
    model: Model | None = None,
) -> Trainer:
    """A trainer for `params.boosting`, which goes on from `model` if there is one."""
    if params.boosting == "resfgb":
        assert model is None or isinstance(model, ResFGBModel)
        return ResFGBTrainer(rows, objective, backend, model)
    assert model is None or isinstance(model, AdditiveModel)
    return AdditiveTrainer(rows, objective, backend, model)


def load_model(boosting: str, state: State) -> Model:
    if boosting == "resfgb":
        return ResFGBModel.from_state(state)
    if boosting not in ("gbnn", "grownet"):
        raise NNBoostError(f"The model file is corrupt: it names the method {boosting!r}")
    return AdditiveModel.from_state(state)
