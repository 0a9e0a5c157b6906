"""A model as a sum of parts, each of which holds some of its members."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from nnboost._explain.shapley import Score
from nnboost._model.ensemble import Ensemble
from nnboost._model.weighted_sum import Term, WeightedSum
from nnboost._utils.hardware import Hardware

#: Each part encodes its rows again, so more would cost more than they gain.
_MOST_PARTS = 4


def part_scores(model: WeightedSum, hardware: Hardware) -> list[Score]:
    """Functions that add up to the model's raw score, but for a constant."""
    n_members = max((len(_used_members(term)) for term in model.terms), default=0)
    if n_members < 2:
        return [partial(model.scores, hardware=hardware)]
    n_parts = min(n_members, _MOST_PARTS)
    parts = (model.with_terms(_terms(model, part, n_parts)) for part in range(n_parts))
    return [partial(part.scores, hardware=hardware) for part in parts]


def _used_members(term: Term) -> list[int]:
    if isinstance(term.model, Ensemble) and term.model.members:
        return np.flatnonzero(term.model.weights).tolist()
    return []


def _terms(model: WeightedSum, part: int, n_parts: int) -> Iterator[Term]:
    """The parts take the members in turn. Trees and corrections go to the first part."""
    for term in model.terms:
        if own := _used_members(term)[part::n_parts]:
            assert isinstance(term.model, Ensemble)
            yield replace(term, model=_with_members(term.model, own, is_corrected=part == 0))
        elif part == 0:
            yield term


def _with_members(model: Ensemble, own: list[int], is_corrected: bool) -> Ensemble:
    assert model.encoder is not None
    mixture = replace(
        model.mixture,
        weights=np.take(model.weights, own),
        corrections=model.corrections if is_corrected else (),
    )
    encoder = replace(model.encoder, expansions=tuple(model.encoder.expansions[i] for i in own))
    members = tuple(model.members[i] for i in own)
    return replace(model, encoder=encoder, members=members, mixtures=(mixture,), offsets=())
