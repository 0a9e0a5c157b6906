"""`blend`: one model from several, weighted on held-out rows."""

from collections.abc import Callable, Iterable
from itertools import permutations
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from nnboost._data.schema import Schema
from nnboost._data.translation import shared_schema, without_hashes
from nnboost._learners.backend import Backend
from nnboost._metrics import make_metrics
from nnboost._model.constraints import Constraints
from nnboost._model.predictor import Predictor
from nnboost._model.summary import Summary
from nnboost._model.trees import Trees
from nnboost._model.weighted_sum import Term, WeightedSum
from nnboost._objectives import make_objective, restore_objective
from nnboost._params import Params, parse
from nnboost._training.evaluation import Evaluator
from nnboost._training.foreign_trees import import_trees
from nnboost._training.labelled_rows import LabelledRows
from nnboost._training.survival import fit_curves
from nnboost._utils import logs
from nnboost._utils.hardware import Hardware
from nnboost._utils.openmp_clash import warn_of_clash
from nnboost.booster import Booster
from nnboost.dataset import Dataset, as_dataset, is_dataset
from nnboost.errors import NNBoostError
from nnboost_adapters import tree_models

_FINEST_STEP = 2**-10


def blend(models: Iterable[Any], valid_set: Any) -> Booster:
    """Combine nnboost, LightGBM and XGBoost models into one that predicts and saves.

    The result is a weighted mean of the models' raw scores, so they must have the same link. The
    weights are the best for the objective's own metric on `valid_set`, which none of the models
    may have been trained on. There, the blend is at least as good as the best of them.

    Args:
        models: Boosters or fitted estimators. Each takes part with the rounds that it predicts by.
        valid_set: A Dataset with labels.

    Returns:
        A Booster. Its `blend_weights` has one weight for each model, and they add up to 1.
    """
    if not is_dataset(valid_set):
        raise TypeError(f"valid_set must be a Dataset, not {type(valid_set).__name__}")
    warn_of_clash()
    copies = [_copy_of(model) for model in models]
    if not copies:
        raise NNBoostError("blend needs at least one model")
    dataset = as_dataset(valid_set).construct()
    boosters = [copy for copy in copies if isinstance(copy, Booster)]
    hardware = boosters[0]._hardware if boosters else Hardware()
    backend = Backend.named(hardware.device, hardware.n_threads)

    with backend.active():
        reference = _reference_schema(copies, dataset)
        predictors = [_predictor_of(copy, reference, dataset, backend) for copy in copies]
        primary = min(predictors, key=_rank_as_primary)
        for position, predictor in enumerate(predictors):
            _check_link(position, predictor, primary)

        terms = [(term, each.schema) for each in predictors for term in each.model.terms]
        read = [each.schema(own) for term, own in terms for each in term.with_retired()]
        schema = shared_schema(reference, read)
        sums = [
            each.model.with_terms(term.moved(each.schema, schema) for term in each.model.terms)
            for each in predictors
        ]
        rows = LabelledRows.read(dataset, schema, primary.params.objective_name)
        weights = _search(_loss_of_weights(sums, rows, primary, backend), len(sums))
        sums = [each.times(weight) for each, weight in zip(sums, weights.tolist(), strict=True)]
        model = primary.model.with_terms(term for each in sums for term in each.terms)
        summary = Summary.of(rows.columns, backend.peers)
        objective = restore_objective(primary.params, primary.objective)
        curves = fit_curves(model.n_rounds, objective, rows.targets, rows.scores(model, hardware))

    params = _with_constraints(primary.params, sums, schema)
    predictor = Predictor(model, schema, primary.objective, summary, params, curves=curves)
    blended = Booster._of(predictor, hardware)
    blended._notes = (boosters[0]._notes if boosters else {}) | {"blend_weights": weights.tolist()}
    blended._note_scores(dataset)
    return blended


def _copy_of(model: Any) -> Booster | tree_models.TreeModel:
    booster = getattr(model, "booster_", model)
    copy = booster if isinstance(booster, Booster) else tree_models.copy_of(model, all_rounds=False)
    if copy is None:
        raise TypeError(
            f"blend takes models of nnboost, LightGBM and XGBoost, not {type(model).__name__}"
        )
    return copy


def _reference_schema(copies: list[Booster | tree_models.TreeModel], dataset: Dataset) -> Schema:
    """The widest of our models' schemas, or the data's if a tree model reads other columns."""
    schemas = [copy._predictor.schema for copy in copies if isinstance(copy, Booster)]
    widest = max(schemas, key=lambda schema: len(schema.names), default=None)
    if widest is None:
        return without_hashes(Schema.fit(dataset))
    # LightGBM writes underscores for spaces.
    others = {n.replace(" ", "_") for n in set(dataset.feature_name).difference(widest.names)}
    for trees in (copy for copy in copies if not isinstance(copy, Booster)):
        names = (name.replace(" ", "_") for name in trees.names or ())
        is_wider_data = dataset.num_feature() > len(widest.names)
        if trees.n_columns > len(widest.names) or (is_wider_data and others.intersection(names)):
            return without_hashes(Schema.fit(dataset))
    return widest


def _with_constraints(params: Params, sums: list[WeightedSum], schema: Schema) -> Params:
    """The parameters with the constraints that all the models share. Any others are warned of."""
    held = Constraints.of(tuple(term for each in sums for term in each.terms), schema)
    if lost := {name for each in sums for name in held.lacks(Constraints.of(each.terms, schema))}:
        logs.warn(
            f"The models differ in their {' and '.join(sorted(lost))}, so the blend keeps only "
            "what holds for all of them"
        )
    return params.model_copy(update=vars(held) | ({"boosting": "gbnn"} if held.params else {}))


def _predictor_of(
    copy: Booster | tree_models.TreeModel, reference: Schema, dataset: Dataset, backend: Backend
) -> Predictor:
    if isinstance(copy, Booster):
        return copy._rounds(None)
    params = parse(copy.objective)
    rows = LabelledRows.read(dataset, reference, params.objective_name)
    schema, trees = import_trees(copy, dataset, reference, backend.peers, params)
    model = WeightedSum((Term(copy.library, trees),), copy.n_outputs)
    objective = make_objective(params, rows.targets).state()
    return Predictor(model, schema, objective, Summary.of(rows.columns, backend.peers), params)


def _rank_as_primary(predictor: Predictor) -> tuple[bool, bool]:
    """The blend takes one model's objective and parameters: a built-in one, and ours if it can."""
    has_trees = any(isinstance(term.model, Trees) for term in predictor.model.terms)
    return predictor.params.objective_name == "custom", has_trees


def _check_link(position: int, predictor: Predictor, primary: Predictor) -> None:
    n_outputs = primary.model.n_outputs
    probe = np.linspace(-2, 3, 4 * n_outputs).reshape(4, -1)
    widths = {predictor.model.n_outputs, len(predictor.objective["learned"]["start"]), n_outputs}
    is_alike = len(widths) == 1 and predictor.link.is_of_hazards == primary.link.is_of_hazards
    if not (is_alike and np.allclose(predictor.link(probe), primary.link(probe))):
        raise NNBoostError(
            f"Model {position} has objective={predictor.link.name!r} with "
            f"{predictor.model.n_outputs} outputs, whose raw scores do not mean the same as those "
            f"of objective={primary.link.name!r} with {primary.model.n_outputs}"
        )


def _loss_of_weights(
    sums: list[WeightedSum], rows: LabelledRows, primary: Predictor, backend: Backend
) -> Callable[[NDArray[np.float64]], float]:
    """A function from the models' weights to the blend's metric, signed so that lower is better."""
    # The objective's own metric is smoother than a user's may be, such as an error rate.
    objective, params = restore_objective(primary.params, primary.objective), primary.params
    if objective.default_metric is not None:
        params = params.model_copy(update={"metric": ()})
    metrics = make_metrics(params, objective)
    if not metrics:
        raise NNBoostError("blend needs a metric: train a custom objective with one in its params")
    evaluator = Evaluator(rows, objective, metrics, backend)
    scores = np.stack([each.scores(rows.columns, backend.hardware) for each in sums], axis=-1)
    offset = rows.offset(primary.model.n_outputs)

    def loss(weights: NDArray[np.float64]) -> float:
        blended = torch.from_numpy(scores @ weights)
        results = evaluator.builtin_metrics("", blended if offset is None else blended + offset)
        total = sum(-value if maximize else value for _, _, value, maximize in results)
        return np.inf if np.isnan(total) else total

    return loss


def _search(loss: Callable[[NDArray[np.float64]], float], n_models: int) -> NDArray[np.float64]:
    """Start from the best model, and shift ever smaller amounts of weight for as long as it helps.

    This needs no derivatives, so it serves ranking metrics too.
    """
    weights = min(np.eye(n_models), key=loss)
    lowest, step = loss(weights), 0.5
    while step >= _FINEST_STEP:
        has_moved = False
        for source, target in permutations(range(n_models), 2):
            if weights[source] >= step:
                trial = weights.copy()
                trial[[source, target]] += (-step, step)
                if (trial_loss := loss(trial)) < lowest:
                    weights, lowest, has_moved = trial, trial_loss, True
        step = step if has_moved else step / 2
    return weights
