"""Lower weights for the few rows whose weight or label would otherwise decide every step.

The encoder, the learners and the holdouts all sum over rows, so one such row can drown the rest.
Rows are measured against the sixth most extreme, not against the bulk: a long tail, or an effect
that six rows share, has no outliers, and nearly every table keeps the weights that it was given.
"""

from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray

from nnboost._data import row_hashes
from nnboost._objectives.base import Targets
from nnboost._training.labelled_rows import LabelledRows
from nnboost._utils import logs
from nnboost._utils.peers import Peers

Values = NDArray[np.float64]

#: There are at most this many outliers, and at most one for so many rows.
_MOST_OUTLIERS, _ROWS_PER_OUTLIER = 5, 10
#: An outlier is over this many times as large as any value that cannot be one. On 2,000 rows,
#: one at that limit costs less than it costs LightGBM (RMSE 0.58 to 0.65, against 0.83 to 0.98).
_GAP = 10
#: A value this many times the limit is more likely a mistake than a tail, and is warned of.
_SUSPECT = 10


def with_bounded_weights(rows: LabelledRows, of_all: Targets, peers: Peers) -> Targets:
    """The rows' targets, in which no weight is an outlier. `of_all` are those of every rank."""
    weights, own = of_all.weight.numpy(), rows.targets.weight.numpy()
    is_heavy = weights > (limit := _limit(weights))
    if not is_heavy.any() or _are_whole_classes(of_all.label[:, 0].numpy(), is_heavy):
        return rows.targets
    if own.max() > _SUSPECT * limit:
        logs.warn(
            f"The weight at row {own.argmax()} is far above all the others, so training takes it "
            f"as {limit:g}. If it is a mistake, correct it"
        )
    # Rows with the same features keep their proportions, as the counts of a frequency table must.
    cells, factor = row_hashes.of_rows(rows.columns, [], None), np.ones(len(own))
    for part in peers.gather((cells[own > limit], own[own > limit])):
        for cell, weight in zip(*part, strict=True):
            factor[cells == cell] = factor[cells == cell].clip(max=limit / weight)
    return _discounted(rows.targets, factor)


def with_bounded_labels(targets: Targets, of_all: Targets) -> Targets:
    """`targets`, in which a row's weight falls as the fourth power of its label's excess.

    So its share of the squared error falls too, and a wild label is as good as left out.
    """
    labels = of_all.label[of_all.weight > 0].numpy()
    median = np.nanmedian(labels, axis=0)
    distances = np.abs(labels - median)
    limits = np.array([_limit(column) for column in distances.T])
    if not (distances > limits).any():
        return targets
    excess = np.fmax.reduce(np.abs(targets.label.numpy() - median) / limits, axis=1, initial=1)
    excess[targets.weight.numpy() == 0] = 1
    if excess.max() > _SUSPECT:
        logs.warn(
            f"The label at row {excess.argmax()} is far from all the others, so it can move the "
            "mean of the predictions but is not learned. If it is a mistake, correct it"
        )
    return _discounted(targets, excess**-4)


def _limit(sizes: Values) -> float:
    """The size past which one is an outlier. Zeros do not count, so rare events are none."""
    sizes = sizes[sizes > 0]
    place = len(sizes) - 1 - min(_MOST_OUTLIERS, len(sizes) // _ROWS_PER_OUTLIER)
    return _GAP * float(np.partition(sizes, place)[place]) if len(sizes) else np.inf


def _are_whole_classes(label: Values, is_heavy: NDArray[np.bool_]) -> bool:
    """Whether the heavy rows are all the rows of some classes, which the weights balance."""
    heavy = label[is_heavy]
    return len(set(heavy)) < len(heavy) and not np.isin(label[~is_heavy], heavy).any()


def _discounted(targets: Targets, factor: Values) -> Targets:
    discount = torch.from_numpy(factor)
    total = discount if targets.discount is None else discount * targets.discount
    return replace(targets, weight=targets.weight * discount, discount=total)
