"""Scores of fixed rows, kept from round to round so that only new learners are evaluated."""

from collections import defaultdict
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from nnboost._boosting.additive.chain import Chain, Learner
from nnboost._boosting.additive.model import AdditiveModel
from nnboost._boosting.base import Model
from nnboost._boosting.newton import value_chunks
from nnboost._data.columns import Columns
from nnboost._encoding import EncodedRows, pad_rows
from nnboost._learners.backend import Backend


@dataclass(frozen=True, eq=False)
class Trace:
    """Where some learners leave one member's rows."""

    learners: Chain
    scores: Tensor  # (rows, outputs), float64, without the starting score
    #: The last learner's hidden layer, if it is stacked.
    hidden: Tensor | None = None

    def then(self, learner: Learner, outputs: Tensor, hidden: Tensor | None) -> "Trace":
        """One learner further, in chunks, since 1,000 classes leave no room for whole workings."""
        scores = self.scores.new_empty(self.scores.shape)
        for rows in value_chunks(scores):
            scores[rows] = learner.add_to(self.scores[rows], outputs[rows])
        return Trace((*self.learners, learner), scores, hidden)


class Tracer:
    """Remembers, for each member, the latest trace and one that corrective steps leave alone."""

    def __init__(self, rows: EncodedRows, n_outputs: int) -> None:
        self.rows = rows
        zero = torch.zeros((), dtype=torch.float64, device=rows.score_device)
        self._origin = Trace((), zero.expand(rows.n_rows, n_outputs))
        self._known: dict[int, list[Trace]] = defaultdict(list)

    def trace(self, member: int, chain: Chain) -> Trace:
        known = [t for t in self._known[member] if chain[: len(t.learners)] == t.learners]
        trace = max([self._origin, *known], key=lambda trace: len(trace.learners))
        for learner in chain[len(trace.learners) :]:
            trace = trace.then(learner, *self.evaluate(member, learner, trace))
        return trace

    def follow(self, member: int, chain: Chain, n_open: int) -> Trace:
        """Trace a chain of which the next round may change the last `n_open` learners."""
        settled = self.trace(member, chain[: max(len(chain) - n_open, 0)])
        self._known[member].append(settled)
        self._known[member] = [settled, self.trace(member, chain)]
        return self._known[member][-1]

    def add(self, member: int, trace: Trace, n_open: int) -> None:
        self._known[member].append(trace)
        self.follow(member, trace.learners, n_open)

    def evaluate(self, member: int, learner: Learner, after: Trace) -> tuple[Tensor, Tensor | None]:
        """A learner's outputs for all rows, and its hidden layer if it is stacked."""
        *_, d_hidden, n_outputs = learner.network.widths
        empty = partial(torch.empty, self.rows.n_rows, dtype=torch.float32, device=self.rows.home)
        outputs, hidden = empty(n_outputs), empty(d_hidden) if learner.is_stacked else None
        for rows, inputs in self.rows.chunks(member):
            previous = None if after.hidden is None else pad_rows(after.hidden[rows])
            results = learner.network.infer(learner.read(inputs, previous))
            for table, result in zip((outputs, hidden), results, strict=True):
                if table is not None:
                    table[rows] = result[: rows.stop - rows.start]
        return outputs, hidden


class AdditiveWatcher:
    def __init__(self, columns: Columns, backend: Backend) -> None:
        self._columns, self._backend = columns, backend
        self._tracer: Tracer | None = None
        self._latest: tuple[tuple[Chain, ...], Tensor] | None = None

    def scores(self, model: Model) -> Tensor:
        assert isinstance(model, AdditiveModel)
        if self._latest is None or self._latest[0] != model.chains:
            self._latest = model.chains, self._evaluate(model)
        return self._latest[1]

    def _evaluate(self, model: AdditiveModel) -> Tensor:
        if model.encoder is None:
            return model.scores(self._columns, self._backend)
        if self._tracer is None or self._tracer.rows.encoder is not model.encoder:
            stacked = (each for chain in model.chains for each in chain if each.is_stacked)
            d_hidden = max((each.network.widths[-2] for each in stacked), default=0)
            # Each member keeps two traces, of float64 scores and a float32 hidden layer.
            extra = 2 * len(model.chains) * (8 * model.n_outputs + 4 * d_hidden)
            rows = EncodedRows.read(model.encoder, self._columns, self._backend, extra)
            self._tracer = Tracer(rows, model.n_outputs)
        total = torch.zeros(self._columns.n_rows, model.n_outputs, dtype=torch.float64)
        for member, chain in enumerate(model.chains):
            total += self._tracer.follow(member, chain, model.n_open).scores.cpu()
        return total.div_(len(model.chains)).add_(model.start)
