"""What all of a Booster's methods rest on: its predictor, its rounds and its hardware."""

import operator
import os
from collections.abc import Mapping
from functools import partial
from typing import Any, Self

from nnboost._explain.explainer import Explainer
from nnboost._model.file import saved_params
from nnboost._model.predictor import Predictor
from nnboost._model.weighted_sum import WeightedSum
from nnboost._params import given, main_name, parse
from nnboost._utils import logs
from nnboost._utils.hardware import Hardware

StrPath = str | os.PathLike[str]


class BoosterBase:
    """The state of a Booster that needs no training data."""

    params: dict[str, Any]

    @classmethod
    def _of(cls, predictor: Predictor, hardware: Hardware) -> Self:
        booster = cls.__new__(cls)
        booster._adopt(predictor, hardware)
        return booster

    @property
    def _predictor(self) -> Predictor:
        return self._finished

    def _adopt(self, predictor: Predictor, hardware: Hardware) -> None:
        self.params = saved_params(predictor.params)
        if predictor.schema.categorical:
            self.params["categorical_feature"] = list(predictor.schema.categorical)
        self.best_iteration = -1
        self.best_score: dict[str, dict[str, float]] = {}
        self._finished, self._hardware, self._notes = predictor, hardware, dict(predictor.notes)
        #: The columns that `predict` has warned about.
        self._drifted: set[int] = set()
        self._explained: tuple[WeightedSum, Hardware, Explainer] | None = None

    def _explainer(self, model: WeightedSum, hardware: Hardware) -> Explainer:
        """The last one is kept, since its first row costs as much as hundreds of later ones."""
        last, summary = self._explained, self._predictor.summary
        if not (last and last[0] is model and last[1] == hardware and last[2].summary is summary):
            explainer = Explainer(partial(model.scores, hardware=hardware), summary)
            last = self._explained = model, hardware, explainer
        return last[2]

    def _rounds(self, num_iteration: int | None, start_iteration: int = 0) -> Predictor:
        predictor = self._predictor
        return predictor.only(*self._span(predictor, num_iteration, start_iteration))

    def _span(self, predictor: Predictor, count: int | None, start: int) -> tuple[int, int]:
        """`num_iteration` and `start_iteration`, read as LightGBM does, as two rounds."""
        start, n_rounds = max(operator.index(start), 0), predictor.n_rounds
        if count is None:
            count = self.best_iteration if start == 0 else 0
        return start, min(start + count, n_rounds) if operator.index(count) > 0 else n_rounds

    def _hardware_for(self, params: Mapping[str, Any], use: str) -> Hardware:
        """Apply `device` and `num_threads`, the only parameters that a finished model heeds."""
        if not params:
            return self._hardware
        if params == {"num_threads": 1}:  # a server's call, in which parsing would show
            return Hardware(self._hardware.device, 1)
        heeded = ("device", "num_threads", "verbosity")
        if ignored := [
            k for k, v in params.items() if main_name(k) not in heeded and v is not None
        ]:
            logs.warn(f"These parameters have no effect on {use}: {', '.join(ignored)}")
        chosen = {name: value for name, value in given(params).items() if name in heeded}
        current = {"device": self._hardware.device, "num_threads": self._hardware.n_threads}
        parsed = parse(current | chosen)
        return Hardware.named(parsed.device, parsed.num_threads)
