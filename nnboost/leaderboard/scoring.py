"""Scores on test rows, computed the same way for every contender, and their uncertainty."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

NDCG_AT = 10
_SMALLEST_PROBABILITY = 1e-7  # about where float32 libraries round to zero

Weight = np.ndarray | None


@dataclass(frozen=True)
class BenchmarkMetric:
    """A score of predictions, whichever library made them."""

    title: str
    #: Takes labels, predictions, sorted query ids, which only matter in ranking, and any weights.
    compute: Callable[..., float]
    maximize: bool = False

    def loss(self, score: float) -> float:
        """The distance from a perfect score, so lower is better for every metric."""
        return 1 - score if self.maximize else score


def _rmse(label: np.ndarray, predicted: np.ndarray, _: np.ndarray, weight: Weight = None) -> float:
    return float(np.sqrt(np.average((label - predicted) ** 2, weights=weight)))


def _mae(label: np.ndarray, predicted: np.ndarray, _: np.ndarray, weight: Weight = None) -> float:
    return float(np.average(np.abs(label - predicted), weights=weight))


def _by_class(predicted: np.ndarray) -> np.ndarray:
    return np.column_stack([1 - predicted, predicted]) if predicted.ndim == 1 else predicted


def _log_loss(
    label: np.ndarray, predicted: np.ndarray, _: np.ndarray, weight: Weight = None
) -> float:
    of_truth = _by_class(predicted)[np.arange(len(label)), label]
    return float(-np.average(np.log(of_truth.clip(_SMALLEST_PROBABILITY, 1)), weights=weight))


def _error(label: np.ndarray, predicted: np.ndarray, _: np.ndarray, weight: Weight = None) -> float:
    return float(np.average(_by_class(predicted).argmax(axis=1) != label, weights=weight))


def _auc(label: np.ndarray, predicted: np.ndarray, _: np.ndarray, weight: Weight = None) -> float:
    _, rank = np.unique(predicted, return_inverse=True)
    weight = np.ones(len(label)) if weight is None else weight
    positive, negative = np.bincount(rank, weight * label), np.bincount(rank, weight * (1 - label))
    n_pairs = positive.sum() * negative.sum()
    if n_pairs == 0:
        return 0.5  # no pair to order: no better or worse than chance
    return float(positive @ (negative.cumsum() - negative / 2) / n_pairs)


def _ndcg(
    label: np.ndarray, predicted: np.ndarray, query: np.ndarray, weight: Weight = None
) -> float:
    """LightGBM's: the gain is 2^label − 1, and a query with no relevant row scores 1."""
    _, starts, index = np.unique(query, return_index=True, return_inverse=True)
    position = np.arange(len(label)) - starts[index]
    discount = (position < NDCG_AT) / np.log2(position + 2)
    gain = 2.0**label - 1

    def discounted_gain(key: np.ndarray) -> np.ndarray:
        return np.bincount(index, gain[np.lexsort((-key, index))] * discount)

    ideal = discounted_gain(label)
    ratio = np.divide(discounted_gain(predicted), ideal, out=np.ones_like(ideal), where=ideal > 0)
    return float(np.average(ratio, weights=None if weight is None else weight[starts]))


METRICS: Mapping[str, BenchmarkMetric] = {
    "rmse": BenchmarkMetric("RMSE", _rmse),
    "mae": BenchmarkMetric("MAE", _mae),
    "logloss": BenchmarkMetric("log loss", _log_loss),
    "error": BenchmarkMetric("error rate", _error),
    "auc": BenchmarkMetric("AUC", _auc, maximize=True),
    "ndcg": BenchmarkMetric(f"NDCG@{NDCG_AT}", _ndcg, maximize=True),
}
#: The first is the default.
METRICS_BY_TASK: Mapping[str, tuple[str, ...]] = {
    "regression": ("rmse", "mae"),
    "binary": ("logloss", "auc", "error"),
    "multiclass": ("logloss", "error"),
    "ranking": ("ndcg",),
}


def jackknife(
    metric: BenchmarkMetric,
    label: np.ndarray,
    predicted: np.ndarray,
    query: np.ndarray,
    block: np.ndarray,
    weight: Weight = None,
) -> list[float]:
    """The score with each block of test rows left out in turn."""
    kept = [block != each for each in np.unique(block)]
    weight = np.ones(len(label)) if weight is None else weight
    return [
        metric.compute(label[rows], predicted[rows], query[rows], weight[rows]) for rows in kept
    ]


def noise_margin(
    gaps: Sequence[float], first: Sequence[Sequence[float]], second: Sequence[Sequence[float]]
) -> float:
    """Two standard errors of the mean gap between two contenders that had the same test rows.

    `gaps` has the gap in each fold; `first` and `second` have each fold's `jackknife`. The noise
    of the test rows shows between blocks, and that of training between folds. The larger counts.
    """
    n_folds = len(gaps)
    left_out = [np.subtract(a, b) for a, b in zip(first, second, strict=True)]
    of_rows = sum((len(each) - 1) * each.var() for each in left_out) / n_folds**2
    of_folds = np.var(gaps, ddof=1) / n_folds if n_folds > 1 else 0.0
    return float(2 * np.sqrt(max(of_rows, of_folds)))
