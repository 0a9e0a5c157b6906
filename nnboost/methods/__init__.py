"""The boosting methods. Each is a trainer and a model, as `base` describes them."""

from nnboost.backend import Backend
from nnboost.errors import NNBoostError
from nnboost.methods.additive.model import AdditiveModel
from nnboost.methods.additive.trainer import AdditiveTrainer
from nnboost.methods.base import Model, State, Trainer, TrainingRows
from nnboost.methods.resfgb.model import ResFGBModel
from nnboost.methods.resfgb.trainer import ResFGBTrainer
from nnboost.objectives.base import Objective
from nnboost.params import Params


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
