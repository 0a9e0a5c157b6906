"""From raw scores to predictions, for numpy arrays and tensors of shape (rows, outputs)."""

from dataclasses import dataclass

from nnboost._params.objective import ObjectiveParams
from nnboost._utils.arrays import Array, bounded_exp, namespace, softplus, sorted_rows

_DISTANCES = ("regression", "regression_l1", "mape", "huber", "fair", "quantile")


@dataclass(frozen=True)
class Link:
    """The link of the objective `name`. A custom one has none, nor do most ranking objectives."""

    name: str
    params: ObjectiveParams

    def __call__(self, scores: Array) -> Array:
        xp, params = namespace(scores), self.params
        if len(alphas := self._alphas) > 1:  # sorting can only lower the quantiles' total loss
            ranks = [sorted(alphas).index(alpha) for alpha in alphas]
            scores = sorted_rows(scores)[:, ranks]
        match self.name:
            case name if name in _DISTANCES and params.reg_sqrt:
                return scores * abs(scores)
            case "poisson" | "gamma" | "tweedie" | "survival:aft" | "survival:cox":
                return bounded_exp(scores)
            case "normal":
                return xp.concat([scores[:, :1], bounded_exp(scores[:, 1:])], axis=1)
            case "binary" | "multiclassova":
                return _sigmoid(params.sigmoid * scores)
            case "cross_entropy":
                return _sigmoid(scores)
            case "cross_entropy_lambda":
                return softplus(scores)
            case "multiclass":
                return _softmax(scores)
            case "smooth_hinge":  # the probability for which this score has the least expected loss
                margin = params.hinge_margin
                odds = softplus(scores - margin) - softplus(-scores - margin)
                return _softmax(-softplus(-odds)) if params.num_class > 1 else _sigmoid(odds)
        return scores

    def estimate(self, scores: Array) -> Array:
        """The predictions that stand for the label itself: a mean, or the most central quantile."""
        if len(alphas := self._alphas) > 1:
            central = min(alphas, key=lambda alpha: abs(alpha - 0.5))
            return self(scores)[:, [alphas.index(central)]]
        return scores[:, :1] if self.name == "normal" else self(scores)

    @property
    def is_of_hazards(self) -> bool:
        """Whether a higher score means a smaller label, unlike under any other log link."""
        return self.name == "survival:cox"

    @property
    def _alphas(self) -> tuple[float, ...]:
        alpha = self.params.alpha
        return alpha if self.name == "quantile" and isinstance(alpha, tuple) else ()


def _sigmoid(x: Array) -> Array:
    return 1 / (1 + bounded_exp(-x))


def _softmax(x: Array) -> Array:
    xp = namespace(x)
    odds = xp.exp(x - xp.max(x, axis=1, keepdims=True))
    return odds / xp.sum(odds, axis=1, keepdims=True)
