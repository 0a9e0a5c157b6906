"""A model as a sum of parts, such as its networks and its lookup tables."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from nnboost._data.columns import Columns
from nnboost._encoding.cells import TableCells
from nnboost._explain.shapley import Floats, Score
from nnboost._model.chain import Chain, n_retired
from nnboost._model.ensemble import Ensemble, Member
from nnboost._model.weighted_sum import Term, WeightedSum
from nnboost._utils.arrays import chunks
from nnboost._utils.hardware import Hardware

#: Each part encodes its rows again, so members are cut into no more than this many in all.
_MOST_PARTS = 32


def part_scores(model: WeightedSum, hardware: Hardware) -> list[Score]:
    """Functions that add up to the model's raw score, but for a constant."""
    ensembles = [term.model for term in model.terms if isinstance(term.model, Ensemble)]
    n_members = sum(int(np.count_nonzero(each.weights)) for each in ensembles if each.members)
    n_pieces = max(_MOST_PARTS // max(n_members, 1), 1)
    scores: list[Score] = []
    for term in model.terms:
        if not isinstance(term.model, Ensemble):
            scores.append(partial(term.scores, hardware=hardware))
            continue
        for piece in _ensembles(term.model, n_pieces):
            part = model.with_terms([replace(term, model=piece)])
            scores.append(partial(part.scores, hardware=hardware))
        if term.model.corrections:
            scores.append(partial(_correction_scores, term, term.model))
    return scores


def _correction_scores(term: Term, model: Ensemble, columns: Columns) -> Floats:
    def score(own: Columns) -> Floats:
        cells, zeros = TableCells(own, slice(0, own.n_rows)), np.zeros((own.n_rows, 1))
        return sum((correction(cells) for correction in model.corrections), zeros)

    return term.weight * term.apply(score, model.n_outputs, columns)


def _ensembles(model: Ensemble, n_pieces: int) -> Iterator[Ensemble]:
    """One for each piece of each member, without the corrections."""
    if model.encoder is None:
        return
    for i, weight in enumerate(model.weights):
        encoder = replace(model.encoder, expansions=model.encoder.expansions[i : i + 1])
        for piece, share in _pieces(model.members[i], n_pieces) if weight else ():
            mixture = replace(model.mixture, weights=np.array([weight * share]), corrections=())
            yield replace(model, encoder=encoder, members=(piece,), mixtures=(mixture,), offsets=())


def _pieces(member: Member, most: int) -> Iterator[tuple[Member, float]]:
    """Runs of a chain's steps, each with the share of it that the later steps keep."""
    if not isinstance(member, Chain) or any(step.is_stacked for step in member.steps):
        yield member, 1.0
        return
    steps = [replace(step, n_retired=0) for step in member.steps[n_retired(member.steps) :]]
    for run in chunks(len(steps), max(math.ceil(len(steps) / most), 1)):
        yield Chain(tuple(steps[run])), math.prod(step.keep for step in steps[run.stop :])
