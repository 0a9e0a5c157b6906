"""Fitting a model's offsets: the level along its time column, and the slopes of `linear_tree`.

Networks credit a slow drift to whichever column drifted too, and are flat beyond their range. So
a linear model goes first, with an effect for each period. The offsets are read from it, and the
networks then learn what the offsets leave.
"""

import numpy as np
from torch import Tensor

from nnboost._boosting.offsets.baseline import Baseline
from nnboost._boosting.offsets.levels import fit_levels
from nnboost._boosting.offsets.linear_fit import Matrix
from nnboost._boosting.offsets.slopes import fit_slopes
from nnboost._boosting.rows import TrainingRows
from nnboost._encoding.block import Positions
from nnboost._encoding.blocks.calendar import Trend
from nnboost._encoding.encoder import Encoder
from nnboost._encoding.features import BaseFeatures
from nnboost._model.offsets import Offset
from nnboost._objectives.base import Objective
from nnboost._params import Params
from nnboost._utils import logs
from nnboost._utils.peers import Peers


def fit_offsets(
    rows: TrainingRows,
    base: Tensor,
    encoder: Encoder,
    features: BaseFeatures,
    params: Params,
    objective: Objective,
    peers: Peers,
) -> tuple[Offset, ...]:
    """What to add to the scores `base`. Without a date or `linear_tree`, that is nothing."""
    used = encoder.origins(0)
    if encoder.interactions:
        used = np.intersect1d(used, np.concatenate(encoder.interactions))
    # A level would be a first step, which max_delta_step is to bound.
    trends = [b for b in encoder.blocks if isinstance(b, Trend) and params.max_delta_step <= 0]
    time = np.array([b.columns[0] for b in trends if b.columns[0] in used], np.int64)
    if not (len(time) or params.linear_tree):
        return ()
    sloped, ranges = _sloped_columns(rows, used, params)
    baseline = Baseline.of(rows, base, encoder, features, time, objective, peers)
    offsets = fit_levels(baseline, encoder, has_slope=bool(np.isin(time, sloped).any()))
    if baseline.periods:  # whose end a stray later date does not move
        ranges[sloped == time, 1] = baseline.periods.end
    if len(sloped):
        offsets.append(fit_slopes(baseline, sloped, ranges, offsets, encoder.directions))
    return peers.first(tuple(offsets))


def _sloped_columns(
    rows: TrainingRows, used: Positions, params: Params
) -> tuple[Positions, Matrix]:
    """The columns that `linear_tree` is for, and their ranges, of shape (columns, 2)."""
    assert rows.summary is not None
    layout, columns, ranges = rows.columns.layout, rows.summary.measured, rows.summary.ranges
    is_sloped = np.isin(columns, np.intersect1d(used, layout.numeric_positions))
    is_sloped &= ~np.isin(columns, list(layout.vocabularies)) & ~np.isnan(ranges).any(1)
    if params.linear_tree is not True:
        listed = np.array(params.linear_tree or [], np.int64)
        is_sloped &= np.isin(columns, listed)
        if others := [repr(layout.names[i]) for i in np.setdiff1d(listed, columns[is_sloped])]:
            logs.warn(
                f"linear_tree has no effect on {', '.join(others)}: only the numbers and dates "
                "that the networks read have slopes"
            )
    return columns[is_sloped].astype(np.int64), np.nan_to_num(ranges[is_sloped])
