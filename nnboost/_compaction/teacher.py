"""The model that is to be compacted, and its scores on real and augmented rows."""

from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from nnboost._compaction.augmentation import MixedRows, neighbours
from nnboost._compaction.encoding import student_encoder, student_schema
from nnboost._compaction.loss import LossEstimator, Positions
from nnboost._data.translation import is_same
from nnboost._encoding.features import read_all
from nnboost._model.correction import total
from nnboost._model.ensemble import Ensemble
from nnboost._model.predictor import Predictor
from nnboost._model.weighted_sum import Scores
from nnboost._objectives.base import Targets
from nnboost._training.labelled_rows import LabelledRows
from nnboost._training.student import DistillationSet
from nnboost._utils.hardware import Hardware
from nnboost.dataset import Dataset
from nnboost.errors import NNBoostError

#: Fewer rows leave too few to validate on. Of more, a sample is used.
_LEAST_ROWS, _MOST_ROWS = 64, 500_000
#: One row or query in so many is held out, to evaluate the student on.
_HELD_ONE_IN = 8


class Teacher:
    """Builds the distillation set, and evaluates students on the rows that it holds out.

    Row numbers here count only the rows that are used.
    """

    def __init__(
        self, predictor: Predictor, dataset: Dataset, hardware: Hardware, rng: np.random.Generator
    ) -> None:
        self._model, self._hardware, self._rng = predictor.model, hardware, rng
        objective = predictor.params.objective_name
        given = LabelledRows.read(dataset, predictor.schema, objective, needs_label=False)
        self._columns = given.columns
        self._used, is_held = _split(given.targets, rng)
        self.schema = student_schema(predictor, self._columns, self._used)
        self.student_columns = self.schema.read(dataset)
        self._train, self._valid = np.flatnonzero(~is_held), np.flatnonzero(is_held)

        rows, index = MixedRows.unmixed(self._columns, self._used), torch.from_numpy(self._used)
        parts = [term.scores(rows, hardware) for term in self._model.terms]
        offset = given.offset(self._model.n_outputs)
        offset = torch.zeros(len(index), 1) if offset is None else offset[index]
        self.loss = LossEstimator(predictor, parts, given.targets.take(index), offset)

        scores = sum(parts[1:], parts[0])[self._train]
        weight, table = self._weight(self._train, scores), self._real(self._train)
        #: The student keeps these, since no rows show it what lies beyond their range.
        self.offsets = tuple(
            each.times(term.weight)
            for term in self._model.terms
            if isinstance(term.model, Ensemble)
            and is_same(term.schema(predictor.schema), self.schema)
            for each in term.model.offsets
        )
        scores = self._without_offsets(scores, table)
        self.encoder = student_encoder(predictor, self.schema, table, scores, weight)
        self.examples = DistillationSet(read_all(self.encoder.blocks, table)[1][:], scores, weight)
        self._neighbours = neighbours(self._inputs, len(self._train), rng)

    def augment(self, count: int) -> None:
        """Add this many examples, each a mixture of a training row and one of its neighbours."""
        (n_train, n_near), rng = self._neighbours.shape, self._rng
        first = np.resize(rng.permutation(n_train), count)
        place = (n_near ** rng.random(count)).astype(int) - 1  # the nearer, the more often
        parents = self._train[first], self._train[self._neighbours[first, place]]
        rows = MixedRows.of(self._columns, self._used[parents[0]], self._used[parents[1]], rng)
        scores = self._model.scores(rows, self._hardware)
        weight, table = self._weight(parents[0], scores), replace(rows, table=self.student_columns)
        features = read_all(self.encoder.blocks, table)[1]
        self.examples += DistillationSet(features[:], self._without_offsets(scores, table), weight)

    def evaluate(self, student: Ensemble) -> float:
        """The share of loss that a student adds, on the held-out rows."""
        scores = student.scores(self._real(self._valid), self._hardware)
        return self.loss.added(self._valid, scores)

    def _without_offsets(self, scores: Scores, table: MixedRows) -> Scores:
        return scores - total(self.offsets, table) if self.offsets else scores

    def _real(self, rows: Positions) -> MixedRows:
        return MixedRows.unmixed(self.student_columns, self._used[rows])

    def _weight(self, rows: Positions, scores: Scores) -> Scores:
        return DistillationSet.damped(self.loss.curvature(rows, scores))

    def _inputs(self, rows: Positions) -> Tensor:
        return torch.from_numpy(self.encoder.expansions[0].transform(self.examples.features[rows]))


def _split(targets: Targets, rng: np.random.Generator) -> tuple[Positions, NDArray[np.bool_]]:
    """The rows to use, and which of them are held out. A query stays whole."""
    weight = targets.weight.numpy()
    unit = np.arange(len(weight)) if targets.query is None else targets.query.numpy()
    units = rng.permutation(np.unique(unit[weight > 0]))
    if (n_rows := np.count_nonzero(weight)) < _LEAST_ROWS:
        raise NNBoostError(f"compact needs at least {_LEAST_ROWS} rows, and has {n_rows}")
    if len(units) < _HELD_ONE_IN:
        raise NNBoostError(f"compact needs at least {_HELD_ONE_IN} queries, and has {len(units)}")
    units = units[: max(len(units) * _MOST_ROWS // n_rows, _HELD_ONE_IN)]
    used = np.flatnonzero(np.isin(unit, units))
    return used, np.isin(unit[used], units[::_HELD_ONE_IN])
