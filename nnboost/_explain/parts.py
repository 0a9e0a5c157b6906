"""A model as a sum of parts, such as its networks and its lookup tables."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from nnboost._explain.shapley import Score
from nnboost._model.chain import Chain, n_retired
from nnboost._model.correction import Correction
from nnboost._model.ensemble import Ensemble, Member
from nnboost._model.trees import Trees
from nnboost._model.weighted_sum import WeightedSum
from nnboost._utils.arrays import chunks
from nnboost._utils.hardware import Hardware

#: Each part encodes its rows again, so the steps are joined in about this many runs at most.
_MOST_PARTS = 64


def part_scores(model: WeightedSum, hardware: Hardware) -> list[Score]:
    """Functions that add up to the model's raw score, but for a constant."""
    ensembles = [term.model for term in model.terms if isinstance(term.model, Ensemble)]
    used = [each.members[i] for each in ensembles for i in np.flatnonzero(each.weights)]
    length = max(math.ceil(sum(len(list(_pieces(each, 1))) for each in used) / _MOST_PARTS), 1)
    return [
        partial(model.with_terms([replace(term, model=part)]).scores, hardware=hardware)
        for term in model.terms
        for part in _parts(term.model, length)
    ]


def _parts(model: Ensemble | Trees, length: int) -> Iterator[Ensemble | Trees]:
    """The pieces of each member, and then the corrections."""
    if not isinstance(model, Ensemble) or (encoder := model.encoder) is None:
        yield model
        return

    def alone(i: int, member: Member, weight: float, *corrections: Correction) -> Ensemble:
        own = replace(encoder, expansions=encoder.expansions[i : i + 1])
        mixture = replace(model.mixture, weights=np.array([weight]), corrections=corrections)
        return replace(model, encoder=own, members=(member,), mixtures=(mixture,), offsets=())

    for i in np.flatnonzero(model.weights).tolist():
        for piece, share in _pieces(model.members[i], length):
            yield alone(i, piece, model.weights[i] * share)
    if model.corrections:
        yield alone(0, Chain(), 0.0, *model.corrections)


def _pieces(member: Member, length: int) -> Iterator[tuple[Member, float]]:
    """Runs of a chain's steps, each with the share of it that the later steps keep."""
    if not isinstance(member, Chain) or any(step.is_stacked for step in member.steps):
        yield member, 1.0
        return
    steps = [replace(step, n_retired=0) for step in member.steps[n_retired(member.steps) :]]
    for run in chunks(len(steps), length):
        yield Chain(tuple(steps[run])), math.prod(step.keep for step in steps[run.stop :])
