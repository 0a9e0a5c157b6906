"""Continued training: the constraints that carry over, and what other rows add to a model."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nnboost._data.growth import extended
from nnboost._data.schema import Schema
from nnboost._data.translation import is_same, shared_schema
from nnboost._model.constraints import Constraints
from nnboost._model.ensemble import Ensemble
from nnboost._model.link import Link
from nnboost._model.summary import Summary
from nnboost._model.weighted_sum import Term, WeightedSum
from nnboost._params import Params, given, overridden, parse
from nnboost._utils import logs
from nnboost._utils.peers import Peers
from nnboost.dataset import Dataset
from nnboost.errors import NNBoostError


def networks_schema(schema: Schema, terms: tuple[Term, ...]) -> Schema:
    """The schema that networks read which follow these terms of a sum."""
    networks = [term for term in terms if isinstance(term.model, Ensemble) and term.model.encoder]
    own = networks[-1].schema(schema) if networks else schema
    return own if own.names == schema.names else schema


def used_columns(settings: Mapping[str, Any], names: list[str]) -> set[int]:
    """The columns that `interaction_constraints` name. If there are any, no other is used."""
    return {column for group in parse(settings, names).interaction_constraints for column in group}


def extend_schemas(
    schema: Schema,
    own: Schema,
    terms: tuple[Term, ...],
    dataset: Dataset,
    settings: Mapping[str, Any],
    peers: Peers,
) -> tuple[Schema, Schema, tuple[Term, ...]]:
    """Extend a sum's schema and its networks' by a Dataset. The terms go on reading as they did."""
    used = used_columns(with_constraints(settings, terms, schema), schema.names)
    if (grown := extended(own, dataset, peers.gather, used)) is own:
        return schema, own, terms
    if not is_same(own, schema):
        shared = shared_schema(
            grown, [each.schema(schema) for t in terms for each in t.with_retired()]
        )
        return shared, grown, tuple(term.moved(schema, shared) for term in terms)
    # An encoder takes a code past its own categories for a missing one, so it needs no translation.
    stays = is_appended(own, grown)

    def moved(term: Term) -> Term:
        return term if stays and not term.translation else term.moved_alone(schema, grown)

    return grown, grown, tuple(term.map(moved) for term in terms)


def is_appended(old: Schema, grown: Schema) -> bool:
    """Whether a schema has grown only by categories, so that every cell keeps its meaning."""
    ordered = grown.of_kind("ordered category")
    return grown.numeric == old.numeric and all(grown[i] == old[i] for i in ordered)


def with_constraints(
    settings: Mapping[str, Any], terms: tuple[Term, ...], schema: Schema
) -> dict[str, Any]:
    """The parameters, with the constraints of the model so far where they set none of their own.

    Looser ones may be set. Stricter ones are refused, as later rounds cannot make them hold.
    """
    held, wanted = Constraints.of(terms, schema), parse(settings, schema.names)
    asked = Constraints(wanted.monotone_constraints, wanted.interaction_constraints)
    for name in held.lacks(asked) if terms else ():
        has_xgboost = any(term.method == "xgboost" for term in terms)
        raise NNBoostError(
            f"{name} cannot change once a model has rounds: init_model was trained under "
            f"{list(getattr(held, name)) or 'none'}"
            + has_xgboost
            * ". XGBoost's files omit constraints: restore them with its set_param"
        )
    kept = {name: value for name, value in held.params.items() if name not in given(settings)}
    if kept and wanted.boosting != "gbnn":
        raise NNBoostError(
            f"init_model has {' and '.join(kept)}, which boosting={wanted.boosting!r} cannot "
            "honour. Go on with 'gbnn', or pass an empty list to give them up"
        )
    return overridden(settings, kept)


def warn_of_other_link(own: Link, params: Params) -> None:
    """Warn if `params` read the raw scores of `init_model` otherwise than its own link does."""
    new = Link(params.objective_name, params)
    if "custom" in (own.name, new.name) or own.params.num_class != params.num_class:
        return
    probe = np.linspace(-2, 3, 8).reshape(4, 2)
    is_alike = np.allclose(_one_quantile(own)(probe), _one_quantile(new)(probe))
    if not is_alike or own.is_of_hazards != new.is_of_hazards:
        logs.warn(
            f"init_model has objective={own.name!r}, whose raw scores do not mean the same as "
            f"those of objective={new.name!r} here. Training starts from other predictions than "
            "that model's. See also sigmoid and reg_sqrt"
        )


def _one_quantile(link: Link) -> Link:
    """The link without its sorting of several quantiles, which fixes its width."""
    return Link(link.name, link.params.model_copy(update={"alpha": 0.5}))


def last_fingerprint(terms: tuple[Term, ...]) -> str | None:
    """That of the rows to which the last term's encoder was fitted."""
    model = terms[-1].model if terms else None
    return model.encoder.fingerprint if isinstance(model, Ensemble) and model.encoder else None


def last_constant(model: WeightedSum) -> Ensemble | None:
    """The last term's model, if that is a constant which lasts to the last round."""
    term = model.terms[-1]
    if not isinstance(term.model, Ensemble) or term.last_round < model.n_rounds:
        return None
    return None if term.model.encoder else term.model


def with_constant_round(
    model: WeightedSum, shift: NDArray[np.float64], method: str, config_hash: str
) -> WeightedSum:
    """One more round, which adds `shift`. Rounds that add nothing share a term."""
    *earlier, last = model.terms
    if (constant := last_constant(model)) and last.method == method and not shift.any():
        longer = replace(constant, n_rounds=constant.n_rounds + 1, config_hash=config_hash)
        return model.with_terms([*earlier, replace(last, model=longer)])
    constant = Ensemble(shift, n_rounds=1, config_hash=config_hash)
    return model.with_terms([*model.terms, Term(method, constant, first_round=model.n_rounds)])


def with_ranges_of(new: Summary, old: Summary | None) -> Summary:
    """Widen the ranges to those of earlier training rows, which the model knows too."""
    if old is None:
        return new
    _, ours, theirs = np.intersect1d(new.measured, old.measured, return_indices=True)
    ranges = new.ranges.copy()
    ranges[ours, 0] = np.fmin(ranges[ours, 0], old.ranges[theirs, 0])
    ranges[ours, 1] = np.fmax(ranges[ours, 1], old.ranges[theirs, 1])
    return replace(new, ranges=ranges)
