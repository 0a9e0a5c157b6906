"""Evaluating a model on fixed rows, round after round."""

import numpy as np
import torch
from torch import Tensor

from nnboost._learners.backend import Backend
from nnboost._metrics import Metric
from nnboost._objectives.base import Objective
from nnboost._training.labelled_rows import LabelledRows
from nnboost._utils.arrays import squeezed
from nnboost.callback import EvalResult, Feval


class Evaluator:
    """The metrics of one data set. In a process group they cover every rank's rows."""

    def __init__(
        self, rows: LabelledRows, objective: Objective, metrics: list[Metric], backend: Backend
    ) -> None:
        self._dataset, self._objective, self._metrics = rows.dataset, objective, metrics
        self._backend = backend
        self._targets = rows.targets_of_all(backend.peers)
        objective.check(self._targets)
        for metric in metrics:
            metric.check(self._targets)
        self._scores: Tensor | None = None
        self._values: list[float] = []

    def builtin_metrics(self, name: str, scores: Tensor) -> list[EvalResult]:
        # Once the learning has ended, every round brings the very same tensor.
        if scores is not self._scores:
            parts = self._backend.peers.gather(scores)
            with self._backend.active():
                whole = parts[0] if len(parts) == 1 else torch.cat(parts)
                self._values = [metric(whole, self._targets) for metric in self._metrics]
            self._scores = scores
        return [
            EvalResult(name, metric.name, value, metric.maximize)
            for metric, value in zip(self._metrics, self._values, strict=True)
        ]

    def custom_metrics(self, name: str, scores: Tensor, feval: Feval) -> list[EvalResult]:
        """Call the user's metrics. Each rank sees its own rows, and the values are averaged."""
        functions = [feval] if callable(feval) else [f for f in feval or () if f is not None]
        if not functions:
            return []
        with self._backend.active():
            predictions = squeezed(self._objective.link(scores).numpy(force=True))
        answers = []
        for function in functions:
            answer = function(predictions.copy(), self._dataset)
            answers += answer if isinstance(answer, list) else [answer]
        for answer in answers:
            if not (isinstance(answer, tuple | list) and len(answer) == 3):
                raise TypeError(
                    f"feval must return (name, value, is_higher_better), not {answer!r}"
                )
        values = [
            float(value.item() if hasattr(value, "item") else value) for _, value, _ in answers
        ]
        if self._backend.peers.size > 1:
            sizes, by_rank = zip(*self._backend.peers.gather((len(scores), values)), strict=True)
            values = np.average(by_rank, axis=0, weights=sizes).tolist()
        return [
            EvalResult(name, metric_name, value, bool(maximize))
            for (metric_name, _, maximize), value in zip(answers, values, strict=True)
        ]
