"""Lower weights for the few rows whose weight or label would otherwise decide every step.

The encoder, the learners and the holdouts all sum over rows, so one such row can drown the rest.
Rows are measured against the next most extreme, not against the bulk: a long tail, or an effect
that the columns explain, has no outliers, and nearly every table keeps the weights it was given.
"""

from dataclasses import replace

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from scipy.optimize import brentq

from nnboost._boosting.related_rows import most_outliers
from nnboost._data import row_hashes
from nnboost._objectives.base import Objective, Targets
from nnboost._training.labelled_rows import LabelledRows
from nnboost._training.resemblance import resemble_each_other
from nnboost._utils import logs
from nnboost._utils.peers import Peers

Values = NDArray[np.float64]

#: So few rows cannot show an effect, so they are outliers whatever their columns hold.
_FEW = 5
#: An outlier is over this many times as large as a value that is none. On 2,000 rows,
#: one at that limit costs less than it costs LightGBM (RMSE 0.58 to 0.65, against 0.83 to 0.98).
_GAP = 10
#: A value this many times the limit is more likely a mistake than a tail, and is warned of.
_SUSPECT = 10
#: Labels may be classes if there are so many rows for each value.
_ROWS_PER_CLASS = 10


def bounded(
    rows: LabelledRows, of_all: Targets, objective: Objective, peers: Peers
) -> tuple[Targets, Targets | None]:
    """The targets to fit, and any others for the intercept. `of_all` are those of every rank."""
    fitted, balanced = _with_bounded_weights(rows, of_all, peers)
    is_alike = fitted is balanced
    factor = _label_factor(rows, of_all, peers) if objective.is_sensitive_to_outliers else None
    if factor is not None:
        fitted, is_alike = _discounted(fitted, factor), is_alike and objective.needs_calibration
        if objective.needs_calibration:  # An outlier moves a mean, but is not to widen intervals.
            balanced = _discounted(balanced, factor)
    return fitted, None if is_alike else balanced


def _with_bounded_weights(
    rows: LabelledRows, of_all: Targets, peers: Peers
) -> tuple[Targets, Targets]:
    """Targets in which no weight is an outlier, and those in which none is a likely mistake.

    Heavy rows may be a stratum with a mean of its own: of that, the first alone missed up to half.
    """
    weights, own = of_all.weight.numpy(), rows.targets.weight.numpy()
    if weights.max() <= _weight_limit(weights):
        return rows.targets, rows.targets
    label, own_label = of_all.label[:, 0].numpy(), rows.targets.label[:, 0].numpy()
    scales, own_scales = (_class_scales(label, weights, each) for each in (label, own_label))
    if (weights / scales).max() <= (limit := _weight_limit(weights / scales)):
        return rows.targets, rows.targets
    excess = own / own_scales / limit
    if excess[row := excess.argmax()] > _SUSPECT:
        logs.warn(
            f"The weight at row {row} is far above the usual ones, so training takes it as "
            f"{limit * own_scales[row]:g}. If it is a mistake, correct it"
        )
    # Rows with the same features keep their proportions, as the counts of a frequency table must.
    cells = row_hashes.of_rows(rows.columns, [], None)
    heavy = pd.concat(peers.gather(pd.Series(excess, cells)[excess > 1])).groupby(level=0).max()
    factor = 1 / heavy.reindex(cells, fill_value=1).to_numpy()
    fitted, slack = _discounted(rows.targets, factor), _limit(weights / scales, _FEW) / limit
    if slack <= 1:
        return fitted, fitted
    return fitted, _discounted(rows.targets, (factor * min(slack, _SUSPECT)).clip(max=1))


def _label_factor(rows: LabelledRows, of_all: Targets, peers: Peers) -> Values | None:
    """A row's weight falls as the fourth power of its label's excess, if any label has one.

    So its share of the squared error falls too, and a wild label is as good as left out.
    """
    targets, labels = rows.targets, of_all.label[of_all.weight > 0].numpy()
    median = np.nanmedian(labels, axis=0)
    distances = np.abs(labels - median)

    def excess_over(limits: Values) -> Values:
        ratios = np.abs(targets.label.numpy() - median) / limits
        return np.where(targets.weight > 0, np.fmax.reduce(ratios, axis=1, initial=1), 1)

    limits = np.array([_limit(column) for column in distances.T])
    is_many = (distances > limits).any(1).sum() > _FEW
    if is_many and resemble_each_other(rows, excess_over(limits) > 1, peers):
        limits = np.array([_limit(column, _FEW) for column in distances.T])
    if not (distances > limits).any():
        return None
    excess = excess_over(limits)
    if excess.max() > _SUSPECT:
        logs.warn(
            f"The label at row {excess.argmax()} is far from the usual ones, so it can move the "
            "mean of the predictions but is not learned. If it is a mistake, correct it"
        )
    return excess**-4


def _limit(sizes: Values, most: float = np.inf, *, heeds_gaps: bool = True) -> float:
    """The size past which one is an outlier. Zeros do not count, so rare events are none.

    In a tail with a finite mean, the k-th largest falls more slowly than 1/k. So the limit is
    k/5 gaps above it, or just one where the sizes themselves leave that gap.
    """
    if not len(sizes := sizes[sizes > 0]):
        return np.inf
    count = int(min(most_outliers(len(sizes)), most))
    top = -np.sort(np.partition(-sizes, count)[: count + 1])[min(_FEW, count) :]
    factors = 1 + np.arange(len(top)) / _FEW
    factors[1:][heeds_gaps & (top[:-1] > _GAP * top[1:])] = 1
    return _GAP * float((factors * top).min())


def _weight_limit(weights: Values) -> float:
    """It also leaves twice as many effective rows, by Kish's formula, as there can be outliers.

    On 2,000 rows with log-normal weights of σ = 4, RMSE is 0.67, and was 1.43 without that.
    """

    def surplus(log_limit: float) -> float:
        shares = counted.clip(max=np.exp(log_limit)) / np.exp(log_limit)
        return float(shares.sum() ** 2 / (shares @ shares)) - 2 * most_outliers(len(counted))

    counted, limit = weights[weights > 0], _limit(weights, heeds_gaps=False)
    if surplus(highest := np.log(min(counted.max(), limit))) >= 0:
        return limit
    return float(np.exp(brentq(surplus, np.log(counted.min()), highest)))


def _class_scales(label: Values, weights: Values, wanted: Values) -> Values:
    """For each wanted label, how far its class's median weight is above that of all the rows.

    So weights that balance classes are no outliers. A class of one row may be like any other.
    """
    counted = pd.Series(weights, label)[weights > 0]
    classes = counted.groupby(level=0)
    if _ROWS_PER_CLASS * classes.ngroups > len(counted):
        return np.ones(len(wanted))
    medians = classes.quantile(interpolation="lower")[classes.size() > 1]
    scales = (medians / counted.median()).clip(lower=1)
    return np.asarray(scales.reindex(wanted, fill_value=max(scales, default=1)))


def _discounted(targets: Targets, factor: Values) -> Targets:
    discount = torch.from_numpy(factor)
    total = discount if targets.discount is None else discount * targets.discount
    return replace(targets, weight=targets.weight * discount, discount=total)
