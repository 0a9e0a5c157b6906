"""A model as a sum of parts, such as its networks and its lookup tables."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from nnboost._encoding.blocks.crosses import Crosses
from nnboost._explain.heads import Heads
from nnboost._explain.inputs import Inputs
from nnboost._explain.tables import Tables
from nnboost._explain.walks import BlackBox, Part
from nnboost._model.chain import Chain, n_retired
from nnboost._model.correction import Correction
from nnboost._model.ensemble import Ensemble, Member
from nnboost._model.lookup import LookupTables
from nnboost._model.periodic import PeriodicNetwork
from nnboost._model.trees import Trees
from nnboost._model.weighted_sum import Term, WeightedSum
from nnboost._utils.arrays import chunks
from nnboost._utils.hardware import Hardware

#: A black box encodes its rows again, so a chain's steps are joined in this many at most.
_MOST_RUNS = 8


def parts_of(model: WeightedSum, hardware: Hardware, n_columns: int) -> list[Part]:
    """They add up to the model's raw score, but for a constant."""
    parts = []
    for term in model.terms:
        for part in _parts(term, n_columns, replace(hardware, device="cpu")):
            if not isinstance(part, Part):
                score = model.with_terms([replace(term, model=part)]).scores
                part = BlackBox(partial(score, hardware=hardware), n_columns)
            parts.append(part)
    return [part for part in parts if part.columns.size]


def _parts(term: Term, n_columns: int, cpu: Hardware) -> Iterator[Part | Ensemble | Trees]:
    """Those that have no quicker form are left as models."""
    model, is_direct = term.model, term.translation is None
    if not isinstance(model, Ensemble) or (encoder := model.encoder) is None:
        yield model
        return

    def alone(i: int, member: Member, weight: float, *corrections: Correction) -> Ensemble:
        own = replace(encoder, expansions=encoder.expansions[i : i + 1])
        mixture = replace(model.mixture, weights=np.array([weight]), corrections=corrections)
        return replace(model, encoder=own, members=(member,), mixtures=(mixture,), offsets=())

    # A ridge score costs more than the heads, so they had better share its mixtures.
    has_ridge = any(
        min(b.origins(), default=0) < 0 for b in encoder.blocks if not isinstance(b, Crosses)
    )
    for i in np.flatnonzero(model.weights).tolist():
        member, weight = model.members[i], model.weights[i]
        if has_ridge or not is_direct or (summands := member.summands()) is None:
            yield from (alone(i, piece, weight * share) for piece, share in _pieces(member))
            continue
        for network, gain in summands:
            inputs = Inputs(encoder.blocks, encoder.expansions[i], None)
            if isinstance(network, PeriodicNetwork):
                inputs, network = replace(inputs, embedding=network.embedding), network.network
            yield Heads(network, term.weight * weight * gain, inputs, n_columns, cpu)
    others = []
    for each in model.corrections:
        if is_direct and isinstance(each, LookupTables) and each.coordinates.entities is None:
            yield from Tables.of(each, term.weight, n_columns)
        else:
            others.append(each)
    if others:
        yield alone(0, Chain(), 0.0, *others)


def _pieces(member: Member) -> Iterator[tuple[Member, float]]:
    """Runs of a chain's steps, each with the share of it that the later steps keep."""
    if not isinstance(member, Chain) or any(step.is_stacked for step in member.steps):
        yield member, 1.0
        return
    steps = [replace(step, n_retired=0) for step in member.steps[n_retired(member.steps) :]]
    for run in chunks(len(steps), math.ceil(len(steps) / _MOST_RUNS) or 1):
        yield Chain(tuple(steps[run])), math.prod(step.keep for step in steps[run.stop :])
