"""How a model's predictions compare with the labels of some rows."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy.optimize import least_squares

from nnboost._explain.shapley import Floats
from nnboost._model.link import Link
from nnboost._params.objective import SURVIVAL
from nnboost._report import metrics
from nnboost._report.outcomes import Outcomes
from nnboost._utils.bands import PRECISION, TENTHS, band_edges, band_of
from nnboost._utils.concordance import concordance
from nnboost._utils.privacy import MIN_ROWS
from nnboost.errors import NNBoostError

_OF_CLASSES = ("binary", "multiclass", "multiclassova", "smooth_hinge")
_OF_RANKS = ("lambdarank", "rank_xendcg", "ranknet", "i_divergence")
#: The shares of the rows below the cut-offs. A rare class needs the last three.
_BELOW_CUT_OFFS = np.r_[TENTHS, 0.95, 0.98, 0.99]
#: The concordance costs about as much for a row as other metrics do for this many.
_CELLS_OF_A_TIME = 50
#: Predictions of shape (rows, targets): of the label's mean, or else of this quantile.
Predict = Callable[[float | None], Floats]


@dataclass(frozen=True)
class Figure:
    """A metric's value, its interval, and what the best constant scores."""

    value: float
    low: float
    high: float
    constant: float


class Series:
    """One class's or target's predictions and labels, summed up in bands from the highest down."""

    def __init__(self, name: str, predicted: Floats, actual: Floats, weight: Floats) -> None:
        rows = ~np.isnan(actual)
        self.name, self._predicted, self.actual = name, predicted[rows], actual[rows]
        self._weight = weight[rows] / weight[rows].sum()
        errors = self.actual - self._predicted
        #: Of each tenth of the rows: its share of the weight, mean prediction and mean label.
        _, self.shares, sums = self._bands(TENTHS, self._predicted, self.actual, errors**2)
        self.mean_predicted, self.mean_actual, squared = sums / self.shares
        self.mean_error = self.mean_actual - self.mean_predicted
        self.error_deviation = (squared - self.mean_error**2).clip(0) ** 0.5

    @property
    def means(self) -> tuple[float, float]:
        """Of the label and of the prediction."""
        return self._weight @ self.actual, self._weight @ self._predicted

    @property
    def cut_offs(self) -> Floats:
        """Lines of a cut-off, the share it flags, its precision, recall and false positive rate,
        and the rate of positives among the rest."""
        edges, shares, (positives,) = self._bands(_BELOW_CUT_OFFS, self.actual)
        flagged, hits, total = shares.cumsum()[:-1], positives.cumsum()[:-1], positives.sum()
        rates = hits / flagged, hits / total, (flagged - hits) / (1 - total)
        rest = positives[::-1].cumsum()[-2::-1] / shares[::-1].cumsum()[-2::-1]
        return np.column_stack([edges[::-1], flagged, *rates, rest])

    def _bands(self, below: Floats, *values: Floats) -> tuple[Floats, Floats, Floats]:
        """The edges, and from the highest band down its weight and weighted sums of `values`."""
        predicted, weight = self._predicted, self._weight
        edges = band_edges(predicted, below, weight, PRECISION * predicted.std())
        band = len(edges) - band_of(predicted, edges)
        sums = np.array([np.bincount(band, weight * each) for each in (1, *values)], float)
        return edges, sums[0], sums[1:]


class Accuracy:
    """The figures and series of rows that all have a weight above zero."""

    def __init__(
        self, link: Link, scores: Floats, outcomes: Outcomes, outputs: dict[int, str]
    ) -> None:
        self._link, self._scores, self._outcomes, self._outputs = link, scores, outcomes, outputs
        self.n_rows, self.is_weighted = len(scores), np.ptp(outcomes.weight) > 0
        self.is_probability = link.name in (*_OF_CLASSES, "cross_entropy")
        self.is_ranking = link.name in _OF_RANKS
        self._is_multiclass = link.name in _OF_CLASSES and link.params.num_class > 1
        self.has_offset = outcomes.init_score is not None
        self._shifted = scores if outcomes.init_score is None else scores + outcomes.init_score
        self._predicted, actual = link.estimate(self._shifted), outcomes.label
        width = self._predicted.shape[1]
        if self._is_multiclass:
            actual = (actual[:, :1] == np.arange(width)).astype(np.float64)
            if not actual.any(axis=1).all():
                raise NNBoostError(f"The labels must be classes from 0 to {width - 1}")
        elif link.name in _OF_CLASSES:
            if not (np.isin(actual, (-1, 0, 1)) | np.isnan(actual)).all():
                raise NNBoostError("The labels must be 0 and 1, or -1 and 1, as in training")
            actual = np.where(np.isnan(actual), np.nan, actual > 0)
        elif self.is_probability and ((actual < 0) | (actual > 1)).any():
            raise NNBoostError("The labels must be from 0 to 1, as in training")
        #: None unless the labels bound the time to an event.
        self.n_events = int(np.isfinite(actual[:, 1]).sum()) if link.name in SURVIVAL else None
        if self.n_events is not None:  # A censored time is not to be compared with a prediction.
            self._actual, self.series = actual, list[Series]()
            self.n_resamples = metrics.count_resamples(_CELLS_OF_A_TIME * len(scores))
            return
        if actual.shape[1] != width:
            raise NNBoostError(f"The label has {actual.shape[1]} columns, not {width}")
        self._actual, n_labelled = actual, (~np.isnan(actual)).sum(axis=0)
        targets = outputs if width > 1 else {0: ""}
        self._targets = {k: name for k, name in targets.items() if n_labelled[k] >= MIN_ROWS}
        self.series = [
            Series(name, self._predicted[:, k], actual[:, k], outcomes.weight)
            for k, name in self._targets.items()
        ]
        self.n_resamples = metrics.count_resamples(scores.size)

    def of_rows(self, rows: Any) -> "Accuracy":
        part = Accuracy(self._link, self._scores[rows], self._outcomes.take(rows), self._outputs)
        part.n_resamples = self.n_resamples
        return part

    @cached_property
    def figures(self) -> dict[str, Figure]:
        weight, query = self._outcomes.weight, self._outcomes.query
        own, constant = self._metrics(self._of_model), self._metrics(self._of_constant)
        unit = np.arange(self.n_rows) if query is None else np.unique(query, return_inverse=True)[1]
        ends = metrics.intervals([*own.values()], weight, unit, self.n_resamples)
        # A few queries show nothing of the spread, nor do a few rows that are all in order.
        has_no_width = np.isclose(ends[:, 0], ends[:, 1], rtol=1e-12, atol=0)
        ends = np.where(has_no_width[:, None] | (unit.max() + 1 < MIN_ROWS), np.nan, ends)
        return {
            name: Figure(own[name](weight), low, high, round(constant[name](weight), 12) + 0.0)
            for name, (low, high) in zip(own, ends, strict=True)
        }

    def _metrics(self, predict: Predict) -> dict[str, metrics.Metric]:
        actual, query, mean = self._actual, self._outcomes.query, predict(None)
        if self.n_events is not None:
            risk = mean[:, 0] if self._link.is_of_hazards else -mean[:, 0]
            metric = partial(concordance, risk, actual[:, 0], actual[:, 1])
            return {"Concordance": metric} if self.n_events >= MIN_ROWS else {}
        if self._is_multiclass:
            return metrics.of_classes(mean, actual)
        if self.is_ranking:
            return {} if query is None else metrics.of_queries(mean[:, 0], self._gains(), query)
        found: dict[str, metrics.Metric] = {}
        for k, target in self._targets.items():
            if self.is_probability:
                own = metrics.of_probabilities(mean[:, k], actual[:, k])
            elif self._alphas:
                own = {}
                for alpha in self._alphas:
                    own |= metrics.of_quantile(predict(alpha)[:, k], actual[:, k], alpha)
            else:
                own = metrics.of_numbers(mean[:, k], predict(0.5)[:, k], actual[:, k])
            found |= {f"{name} of {target}" if target else name: own[name] for name in own}
        return found

    def _of_model(self, alpha: float | None) -> Floats:
        if len(self._alphas) > 1 and alpha is not None:
            return self._link(self._shifted)[:, [self._alphas.index(alpha)]]
        return self._predicted

    def _of_constant(self, alpha: float | None) -> Floats:
        """The mean label or its quantile. With offsets, the raw score that gives that mean."""
        actual, offset = self._actual, self._outcomes.init_score
        if self.is_ranking or self.n_events is not None:  # only the order counts
            return np.zeros_like(self._scores) if offset is None else offset
        weight = self._outcomes.weight[:, None] * ~np.isnan(actual) + 1e-300

        def mean(values: Floats) -> Floats:
            return np.average(np.nan_to_num(values), axis=0, weights=weight)

        def quantile(values: Floats, alpha: float) -> Floats:
            return np.quantile(
                np.nan_to_num(values), alpha, 0, method="inverted_cdf", weights=weight
            )

        if offset is None:
            return np.broadcast_to(
                mean(actual) if alpha is None else quantile(actual, alpha), actual.shape
            )
        if self._alphas and alpha is not None:
            offset = offset[:, [self._alphas.index(alpha)]] if len(self._alphas) > 1 else offset
            return offset + quantile(actual - offset, alpha)
        scale, estimate = mean(abs(actual)) + 1e-300, self._link.estimate
        start = self._scores.mean(axis=0)
        best = least_squares(
            lambda score: mean(estimate(score + offset) - actual) / scale,
            start,
            x_scale="jac",
            gtol=None,
        )
        return estimate(best.x + offset)

    @property
    def _alphas(self) -> list[float]:
        return np.ravel(self._link.params.alpha).tolist() if self._link.name == "quantile" else []

    def _gains(self) -> Floats:
        table = np.array(self._link.params.label_gain or 2.0 ** np.arange(31) - 1)
        if not np.isin(self._actual, np.arange(len(table))).all():
            raise NNBoostError(f"The labels must be grades from 0 to {len(table) - 1}")
        return table[self._actual[:, 0].astype(np.int64)]
