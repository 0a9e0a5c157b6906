"""The report's metrics, each as a function of the rows' weights, which a bootstrap redraws.

They are numpy's, as a report needs no torch, and they sort the rows only once.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from nnboost._explain.shapley import Floats, Integers
from nnboost._utils.privacy import MIN_ROWS
from nnboost._utils.streams import random_stream

Metric = Callable[[Floats], float]

NDCG_CUT = 10
#: Resamples get fewer, within these limits, so that they read about this many cells in all.
_FEWEST_RESAMPLES, _MOST_RESAMPLES, _RESAMPLED_CELLS = 200, 1000, 10**7


def mean_of(values: Any) -> Metric:
    """Rows with NaN are left out."""
    is_known = ~np.isnan(values)
    known, values = is_known.astype(np.float64), np.where(is_known, values, 0.0)
    return lambda weight: weight @ values / (weight @ known)


def of_numbers(mean: Floats, median: Floats, actual: Floats) -> dict[str, Metric]:
    """A model gives one prediction as both, but the best constants differ."""
    centred = actual - np.nanmedian(actual)
    squared, first, second = map(mean_of, ((actual - mean) ** 2, centred, centred**2))
    found: dict[str, Metric] = {}
    if np.nanmax(abs(centred)) > 0:
        found["R²"] = lambda weight: 1 - squared(weight) / (second(weight) - first(weight) ** 2)
    found["RMSE"] = lambda weight: squared(weight) ** 0.5
    return found | {"MAE": mean_of(abs(actual - median))}


def of_quantile(predicted: Floats, actual: Floats, alpha: float) -> dict[str, Metric]:
    errors = actual - predicted
    return {
        f"Pinball loss at {alpha:g}": mean_of(np.maximum(alpha * errors, (alpha - 1) * errors)),
        f"Coverage at {alpha:g}": mean_of(np.heaviside(-errors, 1)),
    }


def of_probabilities(predicted: Floats, actual: Floats) -> dict[str, Metric]:
    p = predicted.clip(1e-15, 1 - 1e-15)
    log_loss = mean_of(-actual * np.log(p) - (1 - actual) * np.log1p(-p))
    losses = {"Log loss": log_loss, "Brier score": mean_of((actual - predicted) ** 2)}
    return of_order(predicted, actual) | losses


def of_order(predicted: Floats, actual: Floats) -> dict[str, Metric]:
    """AUC and KS, if the labels are 0 and 1 and enough rows have each."""
    counts = (actual == 0).sum(), (actual == 1).sum()
    if min(counts) < MIN_ROWS or sum(counts) < (~np.isnan(actual)).sum():
        return {}
    distinct, rank = np.unique(predicted, return_inverse=True)
    cell = rank + len(distinct) * np.nan_to_num(actual, nan=2).astype(np.int64)

    def shares(weight: Floats) -> Floats:
        """Of the negative and of the positive rows, at each distinct prediction."""
        totals = np.bincount(cell, weight, 3 * len(distinct)).reshape(3, -1)[:2]
        return totals / totals.sum(axis=1, keepdims=True)

    def auc(weight: Floats) -> float:
        negative, positive = shares(weight)
        return positive @ (negative.cumsum() - negative / 2)

    return {"AUC": auc, "KS": lambda weight: abs(np.subtract(*shares(weight)).cumsum()).max()}


def of_classes(predicted: Floats, actual: Floats) -> dict[str, Metric]:
    """Both have a column for each class."""
    orders = map(of_order, predicted.T, actual.T)
    areas = [each["AUC"] for each in orders if each]
    of_label = (actual * predicted).sum(axis=1) / predicted.sum(axis=1)
    found: dict[str, Metric] = {"Accuracy": mean_of(actual.argmax(1) == predicted.argmax(1))}
    if areas:
        found["Mean AUC"] = lambda weight: sum(area(weight) for area in areas) / len(areas)
    return found | {"Log loss": mean_of(-np.log(of_label.clip(1e-15)))}


def of_queries(predicted: Floats, gain: Floats, query: Integers) -> dict[str, Metric]:
    """Tied rows share their gains, so a constant gets the mean over all orders."""
    rows = pd.DataFrame({"query": query, "predicted": predicted, "gain": gain})
    query = np.unique(query, return_inverse=True)[1]

    def discounted(key: str) -> Floats:
        place = rows.groupby("query")[key].rank(method="first", ascending=False).to_numpy()
        gains = rows.groupby(["query", key])["gain"].transform("mean").to_numpy()
        return np.bincount(query, gains * (place <= NDCG_CUT) / np.log2(place + 1)).astype(float)

    found, ideal, sizes = discounted("predicted"), discounted("gain"), np.bincount(query)
    ndcg = mean_of(np.divide(found, ideal, out=np.ones(len(ideal)), where=ideal > 0))
    return {f"NDCG@{NDCG_CUT}": lambda weight: ndcg(np.bincount(query, weight) / sizes)}


def count_resamples(n_cells: int) -> int:
    return int(np.clip(round(_RESAMPLED_CELLS // n_cells, -2), _FEWEST_RESAMPLES, _MOST_RESAMPLES))


def intervals(metrics: list[Metric], weight: Floats, unit: Integers, n_resamples: int) -> Floats:
    """(metrics, 2): the 95% percentile bootstrap, which draws rows of one `unit` together."""
    stream, n_units = random_stream(0, "bootstrap"), int(unit.max()) + 1
    values = np.empty((n_resamples, len(metrics)))
    with np.errstate(all="ignore"):  # a resample may lack a class
        for row in values:
            drawn = (
                weight * np.bincount(stream.integers(n_units, size=n_units), None, n_units)[unit]
            )
            row[:] = [metric(drawn) for metric in metrics]
    return pd.DataFrame(values).where(np.isfinite(values)).quantile([0.025, 0.975]).to_numpy().T
