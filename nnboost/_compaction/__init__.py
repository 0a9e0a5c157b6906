"""Distilling a model into one small network, which learns its scores on real and made-up rows."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

from nnboost._compaction.student import Student
from nnboost._compaction.teacher import Teacher
from nnboost._learners.backend import Backend
from nnboost._model.ensemble import Ensemble
from nnboost._model.mixture import Mixture
from nnboost._model.predictor import Predictor
from nnboost._model.summary import Summary
from nnboost._model.weighted_sum import Term, WeightedSum
from nnboost._utils.peers import Peers
from nnboost._utils.streams import random_stream
from nnboost.dataset import Dataset


class Form(NamedTuple):
    hidden_size: int
    #: The lessons for each real row, and the steps of the fit on a table of the usual size.
    n_lessons: int
    n_steps: int
    #: It is not worth a try if the form before added more than so many times the tolerance.
    reach: float = math.inf


FORMS = (Form(16, 1, 300), Form(48, 2, 800), Form(96, 4, 2000, 8), Form(96, 8, 4500, 3))
#: The work follows the number of rows between these bounds.
_FEW_ROWS, _USUAL_ROWS, _MANY_ROWS = 3_000, 12_000, 120_000
_STEPS_POWER = 0.4


@dataclass(frozen=True)
class Attempt:
    predictor: Predictor
    widths: tuple[int, ...]
    #: As a share of the original's loss.
    added_loss: float


def attempts(
    original: Predictor, dataset: Dataset, tolerance: float, backend: Backend
) -> Iterator[Attempt]:
    """Ever larger students, until one is within the tolerance or none could be."""
    room, rng = _count_weights(original.model), random_stream(original.params.seed, "compaction")
    if room == 0:
        return
    teacher = Teacher(original, dataset, backend.hardware, rng)
    student = Student(teacher.encoder, teacher.lessons, backend, rng)
    n_rows, added_loss = min(max(len(teacher.lessons), _FEW_ROWS), _MANY_ROWS), 0.0
    for form in FORMS:
        widths = student.widths(form.hidden_size)
        if added_loss / form.reach > tolerance or sum(map(math.prod, pairwise(widths))) >= room:
            return
        if (n_lacking := form.n_lessons * n_rows - len(teacher.lessons)) > 0:
            teacher.make_up(n_lacking)
        n_steps = round(form.n_steps * (n_rows / _USUAL_ROWS) ** _STEPS_POWER)
        student.learn(teacher.lessons, widths, n_steps)
        model = student.model(original.n_rounds)
        added_loss = teacher.examine(model)
        yield Attempt(_predictor(original, teacher, model), widths, added_loss)
        if added_loss <= tolerance:
            return


def _predictor(original: Predictor, teacher: Teacher, student: Ensemble) -> Predictor:
    """The student keeps the loss on new rows, against which it could be compacted in turn."""
    n_outputs, summary = student.n_outputs, original.summary
    mixture = replace(Mixture.even(1, 1, n_outputs), held_loss=teacher.judge.loss)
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
