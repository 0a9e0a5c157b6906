"""Distilling the terms that batches have added into one, so that predictions do not slow down.

A student learns those terms' scores on the new batch, and on synthetic rows where each earlier
batch lay. It learns no label, so the new batch's holdouts stay honest.
"""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from nnboost._boosting.newton import Derivatives
from nnboost._data.patched_rows import DenseRows
from nnboost._data.schema import Schema
from nnboost._data.views import TableColumns
from nnboost._encoding.block import Positions, Style
from nnboost._encoding.cells import MAX_DIRECT
from nnboost._encoding.features import read_all
from nnboost._learners.backend import Backend
from nnboost._model.constraints import Constraints
from nnboost._model.correction import total
from nnboost._model.ensemble import Ensemble
from nnboost._model.marginals import Marginals, extrapolated, transported
from nnboost._model.offsets import summed
from nnboost._model.weighted_sum import Scores, Term, WeightedSum
from nnboost._params import Params
from nnboost._training.continuation import is_appended
from nnboost._training.student import DistillationSet, Student, fit_student_encoder
from nnboost._utils.deadline import Deadline
from nnboost._utils.streams import random_stream

#: So many added terms with networks are merged when a batch brings another.
N_MERGED = 3
#: The shares of the loss that a student should add at most, and may, where any one batch lay.
#: That is if the terms are exactly right. Much of what it misses is their noise: on nycflights13,
#: with gaps of 1 to 3%, the error on earlier months fell by 4%.
_AIM, TOLERANCE = 0.03, 0.1
#: The students that are tried in turn: hidden units, and steps for a batch of `_FEW_ROWS`.
_STUDENTS, _STEPS_POWER = ((48, 600), (96, 1200)), 0.4
#: Each term has cut its own range finely. With `compact`'s style, gaps were 30% larger.
_STYLE = Style(bins=64, max_ramps=256, thresholds=96, focus=0.4)
#: The work follows the batch's rows between the last two, and a smaller batch than the first
#: merges nothing.
_LEAST_ROWS, _FEW_ROWS, _MANY_ROWS = 64, 3_000, 20_000
_SYNTHETIC_PER_ROW, _HELD_ONE_IN, _CHECKED_ROWS = 5, 6, 256
#: The share of the synthetic rows that lie further out, where later batches may. On
#: california by latitude, that took a fifth to two fifths off the gaps in the next bands.
_BEYOND = 0.1


@dataclass(frozen=True, eq=False)
class Batch:
    """The new rows, as their networks read them."""

    schema: Schema
    columns: TableColumns
    weight: NDArray[np.float64]
    marginals: Marginals
    #: At the scores of the model that has learned from them, and its holdout loss or 0.
    derivatives: Derivatives
    held_loss: float

    @property
    def loss(self) -> float:
        """A row's, on average."""
        total_loss = max(self.held_loss * self.weight.sum(), self.derivatives.removable_loss())
        return float(total_loss / np.count_nonzero(self.weight))


def can_merge(schema: Schema) -> bool:
    """Marginals cannot say where texts, vectors or the rows of a very wide table lay."""
    return not (schema.text or schema.vectors) and len(schema.numeric) <= MAX_DIRECT


def due_terms(model: WeightedSum) -> tuple[Term, ...]:
    """The last terms, if a batch added each after all before it, and if it is time to merge."""
    start, n_with_networks = len(model.terms), 0
    while start > 1:
        *before, term = model.terms[:start]
        follows = term.with_retired()[0].first_round == model.with_terms(before).n_rounds
        has_networks = bool(term.marginals or term.retired)
        is_constant = isinstance(term.model, Ensemble) and term.model.encoder is None
        if not (follows and term.weight == 1 and (has_networks or is_constant)):
            break
        start, n_with_networks = start - 1, n_with_networks + has_networks
        if term.retired:
            break
    # After a failure, as many batches pass before the next attempt.
    return model.terms[start:] if n_with_networks and n_with_networks % N_MERGED == 0 else ()


def merged(
    terms: tuple[Term, ...],
    schema: Schema,
    batch: Batch,
    params: Params,
    backend: Backend,
    deadline: Deadline,
) -> Term | None:
    """One term for these of a sum that reads `schema`, or None if no student is close enough."""
    n_rounds = terms[-1].last_round
    # Marginals know columns by their places, which a blend may have changed.
    is_alike = all(term.schema(schema).names == batch.schema.names for term in terms)
    if np.count_nonzero(batch.weight) < _LEAST_ROWS or not is_alike:
        return None
    rng = random_stream(params.seed, "merging", n_rounds)
    teacher, examples = _Teacher(terms, schema, batch, backend, rng), None
    # A quarter of the first rows lie where the new batch does. Later ones go where the gaps are.
    gaps = np.r_[teacher.n_earlier / 3, np.ones(teacher.n_earlier)]
    for hidden_size, n_steps in _STUDENTS:
        if deadline.has_passed():
            return None
        table, scores, weight = teacher.lesson(gaps / gaps.sum(), with_real_rows=examples is None)
        if examples is None:
            encoder = fit_student_encoder(
                table, scores, weight, teacher.constraints, params, _STYLE
            )
        new = DistillationSet(read_all(encoder.blocks, table)[1][:], scores, weight)
        examples = new if examples is None else examples + new
        student = Student(encoder, examples, backend, rng)
        n_steps = round(n_steps * (teacher.n_rows / _FEW_ROWS) ** _STEPS_POWER)
        student.fit(examples, student.widths(hidden_size), n_steps, deadline)
        gaps = teacher.gaps(model := student.model(n_rounds=0))
        if gaps.max() <= _AIM * batch.loss:
            break
    if not gaps.max() <= TOLERANCE * batch.loss:
        return None
    term = Term(terms[-1].method, replace(model, offsets=teacher.offsets), first_round=n_rounds)
    return term.moved(batch.schema, schema).retiring(terms)


class _Teacher:
    """The terms' scores, without their offsets. The new batch is the first of the batches."""

    def __init__(
        self,
        terms: tuple[Term, ...],
        schema: Schema,
        batch: Batch,
        backend: Backend,
        rng: np.random.Generator,
    ) -> None:
        own, used = batch.schema, rng.permutation(np.flatnonzero(batch.weight))[:_MANY_ROWS]
        self._schema, self._hardware, self._rng = own, backend.hardware, rng
        self._real = own.to_matrix(batch.columns, used)
        self._curvature = batch.derivatives.curvature.numpy()[used]
        moved = tuple(term.moved_alone(schema, own) for term in terms)
        self._model = WeightedSum(moved, self._curvature.shape[1])
        self.constraints = Constraints.of(moved, own)
        #: The student takes these over, since no rows show it what lies beyond their range.
        self.offsets = summed(
            offset
            for term in moved
            if isinstance(term.model, Ensemble) and is_appended(term.schema(own), own)
            for offset in term.model.offsets
        )
        earlier = [each for t in terms for part in t.with_retired() for each in part.marginals]
        self._batches, self.n_earlier = [batch.marginals, *earlier], len(earlier)
        self.n_rows = max(len(used), _FEW_ROWS)
        held, self._fitted = np.split(np.arange(len(used)), [len(used) // _HELD_ONE_IN])

        parents = np.tile(np.resize(held, _CHECKED_ROWS), len(earlier))
        sources = np.arange(len(parents)) // _CHECKED_ROWS + 1
        self._checked = self._scored(held, parents, sources, is_varied=False)
        self._checked_sources = np.r_[0 * held, sources]

    def lesson(self, shares: Scores, with_real_rows: bool) -> tuple[DenseRows, Scores, Scores]:
        """Rows from the batches in these shares, their scores, and the weights of those."""
        parents = self._rng.choice(self._fitted, _SYNTHETIC_PER_ROW * self.n_rows)
        sources = self._rng.choice(len(shares), len(parents), p=shares)
        real = self._fitted if with_real_rows else self._fitted[:0]
        table, scores, curvature = self._scored(real, parents, sources, is_varied=True)
        return table, scores, DistillationSet.damped(curvature)

    def gaps(self, student: Ensemble) -> Scores:
        """For each batch, the loss that a student adds to a row that it has not seen."""
        (table, scores, curvature), sources = self._checked, self._checked_sources
        added = (curvature * (student.scores(table, self._hardware) - scores) ** 2).sum(1) / 2
        return np.bincount(sources, added) / np.bincount(sources)

    def _scored(
        self, real: Positions, parents: Positions, sources: Positions, is_varied: bool
    ) -> tuple[DenseRows, Scores, Scores]:
        """Some real rows and then synthetic ones, with their scores and the loss's curvature."""
        synthetic = transported(self._real, parents, self._batches, sources, is_varied, self._rng)
        beyond = slice(int(len(parents) * _BEYOND * is_varied)), list(self._schema.numeric)
        synthetic[beyond] = extrapolated(synthetic[beyond], self._rng)
        places = list(self._schema.categorical)
        # A model of trees may have known more categories than the networks do.
        codes = synthetic[:, places]
        synthetic[:, places] = np.where(codes < self._schema.n_categories, codes, np.nan)
        table = DenseRows(self._schema, np.vstack([self._real[real], synthetic]), {})
        scores = self._model.scores(table, self._hardware)
        scores = scores - total(self.offsets, table) if self.offsets else scores
        return table, scores, self._curvature[np.r_[real, parents]]
