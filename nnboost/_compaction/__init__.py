"""Distilling a model into one small network, fitted to its scores on real and augmented rows."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

from nnboost._compaction.teacher import Teacher
from nnboost._learners.backend import Backend
from nnboost._model.ensemble import Ensemble
from nnboost._model.mixture import Mixture
from nnboost._model.predictor import Predictor
from nnboost._model.summary import Summary
from nnboost._model.weighted_sum import Term, WeightedSum
from nnboost._training.student import Student
from nnboost._utils import logs
from nnboost._utils.hardware import Hardware
from nnboost._utils.peers import Peers
from nnboost._utils.streams import random_stream
from nnboost.dataset import Dataset


class Budget(NamedTuple):
    """The size of a student, and of its fit."""

    hidden_size: int
    #: The size of the distillation set as a multiple of the real rows.
    rows_factor: int
    #: Optimiser steps on a table of `_USUAL_ROWS`.
    n_steps: int
    #: It is skipped if the last student added more than this many times the tolerance.
    max_excess: float = math.inf


BUDGETS = (Budget(16, 1, 300), Budget(48, 2, 800), Budget(96, 4, 2000, 8), Budget(96, 8, 4500, 3))
#: The work follows the number of rows between these bounds.
_FEW_ROWS, _USUAL_ROWS, _MANY_ROWS = 3_000, 12_000, 120_000
_STEPS_POWER = 0.4


@dataclass(frozen=True)
class Candidate:
    predictor: Predictor
    widths: tuple[int, ...]
    #: As a share of the original's loss.
    added_loss: float


def compact(
    original: Predictor, dataset: Dataset, tolerance: float, hardware: Hardware
) -> Candidate | None:
    """The smallest student within the tolerance, or else None, with a warning."""
    backend = Backend.named(hardware.device, hardware.n_threads)
    with backend.active():
        tried = list(_candidates(original, dataset._construct(original.schema), tolerance, backend))
    best = min(tried, key=lambda each: each.added_loss, default=None)
    if best is None or best.added_loss > tolerance:
        cause = (
            f"The best small model adds about {best.added_loss:.2%} to the loss, past the "
            f"tolerance of {tolerance:.2%}"
            if best
            else "The model is as small as compact could make it"
        )
        logs.warn(f"{cause}, so the original is kept")
        return None
    if original.params.verbosity > 0:
        logs.info(
            f"Compacted to one network of {' × '.join(map(str, best.widths))} units, which adds "
            f"about {best.added_loss:.2%} to the loss"
        )
    return best


def _candidates(
    original: Predictor, dataset: Dataset, tolerance: float, backend: Backend
) -> Iterator[Candidate]:
    """Ever larger students, until one is within the tolerance or none could be."""
    n_weights = _count_weights(original.model)
    rng = random_stream(original.params.seed, "compaction")
    if n_weights == 0:
        return
    teacher = Teacher(original, dataset, backend.hardware, rng)
    student = Student(teacher.encoder, teacher.examples, backend, rng)
    n_rows, added_loss = min(max(len(teacher.examples), _FEW_ROWS), _MANY_ROWS), 0.0
    for budget in BUDGETS:
        widths = student.widths(budget.hidden_size)
        is_smaller = sum(map(math.prod, pairwise(widths))) < n_weights
        if added_loss / budget.max_excess > tolerance or not is_smaller:
            return
        if (n_lacking := budget.rows_factor * n_rows - len(teacher.examples)) > 0:
            teacher.augment(n_lacking)
        n_steps = round(budget.n_steps * (n_rows / _USUAL_ROWS) ** _STEPS_POWER)
        student.fit(teacher.examples, widths, n_steps)
        model = replace(student.model(original.n_rounds), offsets=teacher.offsets)
        added_loss = teacher.evaluate(model)
        yield Candidate(_as_predictor(original, teacher, model), widths, added_loss)
        if added_loss <= tolerance:
            return


def _as_predictor(original: Predictor, teacher: Teacher, student: Ensemble) -> Predictor:
    """The student keeps the held-out loss, so that it can be compacted in turn."""
    n_outputs, summary = student.n_outputs, original.summary
    mixture = replace(Mixture.even(1, 1, n_outputs), held_loss=teacher.loss.held_out)
    model = WeightedSum((Term("gbnn", replace(student, mixtures=(mixture,))),), n_outputs)
    if teacher.schema is not original.schema:
        summary = Summary.of(teacher.student_columns, Peers())
    return replace(original, model=model, schema=teacher.schema, summary=summary, earlier={})


def _count_weights(model: WeightedSum) -> float:
    """Those of all its networks. Any network is worth trying in place of trees."""
    sizes: list[int] = []
    for term in model.terms:
        if not isinstance(term.model, Ensemble):
            return math.inf
        for member in term.model.members:
            member.map(lambda array: sizes.append(array.size))
    return sum(sizes)
