"""`blend`: one model from several, weighted on held-out rows."""

from collections.abc import Callable, Iterable
from itertools import permutations
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from nnboost._data.schema import Schema
from nnboost._data.translation import shared_schema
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
from nnboost._training.foreign_trees import take_in
from nnboost._training.labelled_rows import LabelledRows
from nnboost._utils import logs
from nnboost._utils.hardware import Hardware
from nnboost._utils.openmp_clash import warn_of_clash
from nnboost.booster import Booster
from nnboost.callback import EvalResult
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
    members = [_copy_of(model) for model in models]
    if not members:
        raise NNBoostError("blend needs at least one model")
    dataset = as_dataset(valid_set).construct()
    boosters = [member for member in members if isinstance(member, Booster)]
    hardware = boosters[0]._hardware if boosters else Hardware()
    backend = Backend.named(hardware.device, hardware.n_threads)

    with backend.active():
        reference = _reference_schema(members, dataset)
        rows = LabelledRows.read(dataset, reference)
        predictors = [_predictor_of(member, reference, rows, backend) for member in members]
        lead = min(predictors, key=_unfitness_to_lead)
        for position, predictor in enumerate(predictors):
            _check_link(position, predictor, lead)

        terms = [(term, each.schema) for each in predictors for term in each.model.terms]
        schema = shared_schema(reference, [term.schema(own) for term, own in terms])
        sums = [
            each.model.with_terms(term.moved(each.schema, schema) for term in each.model.terms)
            for each in predictors
        ]
        rows = LabelledRows.read(dataset, schema)
        measure = _measurer(sums, rows, lead, backend)
        weights = _search(lambda weights: _cost(measure(weights)), len(sums))
        sums = [each.times(weight) for each, weight in zip(sums, weights.tolist(), strict=True)]
        model = lead.model.with_terms(term for each in sums for term in each.terms)
        summary = Summary.of(rows.columns, backend.peers)

    params = _with_constraints(lead.params, sums, schema)
    blended = Booster._of(Predictor(model, schema, lead.objective, summary, params), hardware)
    blended._notes = (boosters[0]._notes if boosters else {}) | {"blend_weights": weights.tolist()}
    return blended


def _copy_of(model: Any) -> Booster | tree_models.TreeModel:
    booster = getattr(model, "booster_", model)
    member = (
        booster if isinstance(booster, Booster) else tree_models.copy_of(model, all_rounds=False)
    )
    if member is None:
        raise TypeError(
            f"blend takes models of nnboost, LightGBM and XGBoost, not {type(model).__name__}"
        )
    return member


def _reference_schema(members: list[Booster | tree_models.TreeModel], dataset: Dataset) -> Schema:
    """The widest of our models' schemas, or the data's if a tree model reads other columns."""
    schemas = [member._predictor.schema for member in members if isinstance(member, Booster)]
    widest = max(schemas, key=lambda schema: len(schema.names), default=None)
    if widest is None:
        return Schema.fit(dataset)
    # LightGBM writes underscores for spaces.
    others = {n.replace(" ", "_") for n in set(dataset.feature_name).difference(widest.names)}
    for trees in (member for member in members if not isinstance(member, Booster)):
        names = (name.replace(" ", "_") for name in trees.names or ())
        is_wider_data = dataset.num_feature() > len(widest.names)
        if trees.n_columns > len(widest.names) or (is_wider_data and others.intersection(names)):
            return Schema.fit(dataset)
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
    member: Booster | tree_models.TreeModel, reference: Schema, rows: LabelledRows, backend: Backend
) -> Predictor:
    if isinstance(member, Booster):
        return member._rounds(None)
    params = parse(member.objective)
    schema, trees = take_in(member, rows.dataset, reference, backend.peers, params)
    model = WeightedSum((Term(member.library, trees),), member.n_outputs)
    objective = make_objective(params, rows.targets).state()
    return Predictor(model, schema, objective, Summary.of(rows.columns, backend.peers), params)


def _unfitness_to_lead(predictor: Predictor) -> tuple[bool, bool]:
    """The blend takes one model's objective and parameters: a built-in one, and ours if it can."""
    has_trees = any(isinstance(term.model, Trees) for term in predictor.model.terms)
    return predictor.params.objective_name == "custom", has_trees


def _check_link(position: int, predictor: Predictor, lead: Predictor) -> None:
    n_outputs = lead.model.n_outputs
    probe = np.linspace(-2, 3, 4 * n_outputs).reshape(4, -1)
    widths = {predictor.model.n_outputs, len(predictor.objective["learned"]["start"]), n_outputs}
    if len(widths) > 1 or not np.allclose(predictor.link(probe), lead.link(probe)):
        raise NNBoostError(
            f"Model {position} has objective={predictor.link.name!r} with "
            f"{predictor.model.n_outputs} outputs, whose raw scores do not mean the same as those "
            f"of objective={lead.link.name!r} with {lead.model.n_outputs}"
        )


def _measurer(
    sums: list[WeightedSum], rows: LabelledRows, lead: Predictor, backend: Backend
) -> Callable[[NDArray[np.float64]], list[EvalResult]]:
    """A function from weights to the metrics of the blend."""
    # The objective's own metric is smoother than a user's may be, such as an error rate.
    objective = restore_objective(lead.params, lead.objective)
    has_own_metric = objective.default_metric is not None
    params = lead.params.model_copy(update={"metric": ()}) if has_own_metric else lead.params
    metrics = make_metrics(params, objective)
    if not metrics:
        raise NNBoostError("blend needs a metric: train a custom objective with one in its params")
    evaluator = Evaluator(rows, objective, metrics, backend)
    scores = np.stack([each.scores(rows.columns, backend.hardware) for each in sums], axis=-1)
    offset = rows.offset(lead.model.n_outputs)

    def measure(weights: NDArray[np.float64]) -> list[EvalResult]:
        blended = torch.from_numpy(scores @ weights)
        return evaluator.measure("valid", blended if offset is None else blended + offset)

    return measure


def _cost(results: list[EvalResult]) -> float:
    total = sum(-value if maximize else value for _, _, value, maximize in results)
    return np.inf if np.isnan(total) else total


def _search(cost: Callable[[NDArray[np.float64]], float], n_models: int) -> NDArray[np.float64]:
    """Start from the best model, and shift ever smaller amounts of weight for as long as it helps.

    This needs no derivatives, so it serves ranking metrics too.
    """
    weights = min(np.eye(n_models), key=cost)
    lowest, step = cost(weights), 0.5
    while step >= _FINEST_STEP:
        has_moved = False
        for giver, taker in permutations(range(n_models), 2):
            if weights[giver] >= step:
                trial = weights.copy()
                trial[[giver, taker]] += (-step, step)
                if (trial_cost := cost(trial)) < lowest:
                    weights, lowest, has_moved = trial, trial_cost, True
        step = step if has_moved else step / 2
    return weights
