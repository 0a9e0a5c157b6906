"""Refitting a finished model to other rows."""

from dataclasses import replace

from nnboost._boosting.pace import Pace
from nnboost._model.constraints import Constraints
from nnboost._model.file import saved_params
from nnboost._model.predictor import Predictor
from nnboost._training import continuation, file_roles
from nnboost._training.state import TrainingState
from nnboost._utils.hardware import Hardware
from nnboost._utils.peers import Peers
from nnboost.dataset import Dataset


def refit(old: Predictor, dataset: Dataset, decay_rate: float, hardware: Hardware) -> Predictor:
    """Mix a model with one that is trained afresh, as it was, on other rows."""
    dataset = file_roles.applied(dataset, {}, file_roles.of_model(old))._construct(old.schema)
    schema, _, terms = continuation.extend_schemas(
        old.schema, old.schema, old.model.terms, dataset, {}, Peers()
    )
    settings = saved_params(old.params) | Constraints.of(terms, schema).params
    settings |= {"device": hardware.device, "num_threads": hardware.n_threads}
    no_terms = replace(old, model=old.model.with_terms(()), schema=schema)
    training = TrainingState(settings, dataset, no_terms, Peers())
    for number in range(1, old.n_rounds + 1):
        training.boost(Pace(is_final=number == old.n_rounds))
    fresh = training.predictor.model.times(1 - decay_rate)
    mixed = fresh.with_terms(fresh.with_terms(terms).times(decay_rate).terms + fresh.terms)
    summary, version = training.predictor.summary, training.predictor.version
    new = replace(old, model=mixed, schema=schema, summary=summary, earlier={}, version=version)
    if not old.curves:
        return new
    with training.backend.active():
        scores = training.train_set.rows.scores(fresh.with_terms(terms), hardware)
        curves = training.new_curves(lambda rows, own: own.lerp(scores[rows], decay_rate))
    return replace(new, curves=curves or old.curves)
