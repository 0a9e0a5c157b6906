"""A linear model of the encoded columns, with an effect for each period of the time column."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from torch import Tensor

from nnboost._boosting.offsets.linear_fit import LinearFit, Matrix, Sample
from nnboost._boosting.offsets.periods import Periods
from nnboost._boosting.rows import TrainingRows
from nnboost._encoding.block import Positions
from nnboost._encoding.blocks.calendar import DAY, WEEK
from nnboost._encoding.cells import TableCells
from nnboost._encoding.encoder import Encoder
from nnboost._encoding.features import BaseFeatures
from nnboost._model.offsets import harmonics
from nnboost._objectives.base import Objective
from nnboost._utils.peers import Peers

#: The size of the design, which decides how many rows are sampled.
_DESIGN_VALUES = 1 << 22
_N_PERIODS = 64
#: With 16 events in all, the level of 64 periods had 1.6 times the error of no level. With 70 to
#: 280 events, asking 16 of each period made forecasts 10% worse.
_EVENTS_PER_PERIOD = 8


@dataclass(frozen=True, eq=False)
class Baseline:
    sample: Sample
    cells: TableCells
    #: The time column, or nothing. Its periods are None if they would be too few.
    time: Positions
    periods: Periods | None
    #: (sampled rows, inputs): first the periods' indicators, or else a constant.
    design: Matrix
    #: The column behind each input, or −1 for the time column's and the constant.
    origins: Positions
    fit: LinearFit

    @classmethod
    def of(
        cls,
        rows: TrainingRows,
        base: Tensor,
        encoder: Encoder,
        features: BaseFeatures,
        time: Positions,
        objective: Objective,
        peers: Peers,
    ) -> Self:
        origins = encoder.origins(0)
        n_rows = _DESIGN_VALUES // (len(origins) + _N_PERIODS)
        sample = Sample.draw(rows, base, n_rows, objective, peers)
        cells = TableCells(rows.columns, sample.rows)
        dates = cells.numbers(time)
        if periods := Periods.of(np.concatenate(peers.gather(dates.ravel())), _n_periods(sample)):
            own = [periods.indicators(dates), harmonics(dates, DAY, 4), harmonics(dates, WEEK, 3)]
        else:
            own, time = [np.ones((len(dates), 1))], time[:0]
        is_read = (origins >= 0) & ~np.isin(origins, time)
        inputs = encoder.expansions[0].transform(features[sample.rows])
        design = np.hstack([*own, inputs[:, is_read]], dtype=np.float64)
        origins = np.r_[np.full(design.shape[1] - is_read.sum(), -1), origins[is_read]]
        fit = LinearFit.of(design, own[0].shape[1], sample)
        return cls(sample, cells, time, periods, design, origins, fit)

    @property
    def period_effects(self) -> Matrix:
        """Shape (periods, outputs)."""
        return self.fit.coefficients[: len(self.periods or ())]

    def effect(self, column: int) -> Matrix:
        """Shape (sampled rows, outputs): one column's part of the scores."""
        is_own = self.origins == column
        return self.design[:, is_own] @ self.fit.coefficients[is_own]


def _n_periods(sample: Sample) -> int:
    """Fewer if most rows share one label, as a period without an event can have the effect −∞."""
    labels = np.concatenate(sample.peers.gather(sample.targets.label.numpy()[sample.rows]))
    n_events = int((labels != np.median(labels, 0)).any(1).sum())
    if 2 * n_events >= len(labels):
        return _N_PERIODS
    return min(max(n_events // _EVENTS_PER_PERIOD, 1), _N_PERIODS)
