"""The regressor, the classifier and the ranker."""

import copy
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils import Tags, check_consistent_length

from nnboost._data.fields import time_bounds
from nnboost._params import aliases_of
from nnboost._params.objective import SURVIVAL
from nnboost._utils import logs
from nnboost._utils.concordance import concordance
from nnboost.errors import NNBoostError
from nnboost.sklearn.inputs import checked_table
from nnboost.sklearn.learning_tasks import Classification, LearningTask, MultiLabel
from nnboost.sklearn.model import Function, LGBMModel, Metrics
from nnboost.sklearn.signatures import documented_like, like

_DEFAULT_CUTS = (1, 2, 3, 4, 5)

#: The options of `predict` that ask for no probabilities.
_RAW_OPTIONS = ("raw_score", "output_margin", "pred_contrib")


class LGBMRegressor(RegressorMixin, LGBMModel):
    """A scikit-learn regressor for one target or several.

    It takes the arguments of `LGBMModel`, and has its attributes. The default objective is
    `"regression"`.

    Example:
        >>> import numpy as np
        >>> import nnboost
        >>> X = np.linspace(-1, 1, 100).reshape(-1, 1)
        >>> model = nnboost.LGBMRegressor(n_estimators=5, verbosity=-1).fit(X, 3 * X[:, 0])
        >>> model.score(X, 3 * X[:, 0]) > 0.5
        True
    """

    _default_task = LearningTask("regression", "l2")

    @like(LGBMModel.fit, without=("group", "eval_group", "eval_class_weight"))
    def fit(self, **arguments: Any) -> Self:
        """Train a regressor.

        Args:
            y: The targets. If there are several columns, NaN in them is skipped.
        """
        return super().fit(**arguments)

    def recalibrate(
        self, X: Any, y: Any, sample_weight: Any = None, init_score: Any = None
    ) -> Self:
        """Refit the intercepts to recent rows, as `Booster.recalibrate` does.

        Args:
            X: At least 30 rows that the model was not trained on, in the order of time if any.
            y: Their targets.
            sample_weight: A weight for each row.
            init_score: Raw scores that are added to the model's, as in `fit`.

        Returns:
            A fitted copy. This estimator stays as it is.
        """
        twin = copy.copy(self)
        twin._Booster = self.booster_.recalibrate(checked_table(X), y, sample_weight, init_score)
        return twin

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Measure R², averaged over the targets and skipping their missing entries.

        Of a distribution it scores the mean, and of several quantiles the most central. Of a
        survival model it measures the concordance instead.

        Args:
            X: The rows to predict.
            y: Their true labels.
            sample_weight: A weight for each row.

        Returns:
            R², which is 1 at best and 0 for always predicting the mean.
        """
        labels, estimates = np.asarray(y, dtype=np.float64), np.asarray(self.predict(X))
        weights = np.ones(len(labels)) if sample_weight is None else np.asarray(sample_weight)
        if (link := self.booster_._predictor.link).name in SURVIVAL:
            check_consistent_length(labels, estimates, weights)
            lower, upper = time_bounds(labels.reshape(len(labels), -1)).T
            return concordance(estimates * (1 if link.is_of_hazards else -1), lower, upper, weights)
        if estimates.ndim == 2 and labels.shape[1:] in [(), (1,)]:
            raw_scores = np.asarray(self.predict(X, raw_score=True))
            estimates = link.estimate(raw_scores)
        if labels.ndim == 1 or labels.shape != estimates.shape or not np.isnan(labels).any():
            return r2_score(labels, estimates, sample_weight=weights)
        by_target = [
            r2_score(labels[known, i], estimates[known, i], sample_weight=weights[known])
            for i, known in enumerate(~np.isnan(labels.T))
        ]
        return float(np.mean(by_target))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags


class LGBMClassifier(ClassifierMixin, LGBMModel):
    """A binary, multiclass or multi-label scikit-learn classifier.

    It takes the arguments of `LGBMModel`, and has its attributes. The default objective
    follows from `y`.

    Example:
        >>> import numpy as np
        >>> import nnboost
        >>> X = np.linspace(-1, 1, 100).reshape(-1, 1)
        >>> y = np.where(X[:, 0] > 0, "high", "low")
        >>> model = nnboost.LGBMClassifier(n_estimators=3, verbosity=-1).fit(X, y)
        >>> model.predict([[-0.9], [0.9]]).tolist()
        ['low', 'high']
    """

    _task: Classification | MultiLabel

    @like(LGBMModel.fit, without=("group", "eval_group"))
    def fit(self, **arguments: Any) -> Self:
        """Train a classifier.

        Args:
            y: A class for each row, of any type; or several columns of 0, 1 and NaN.
        """
        return super().fit(**arguments)

    @like(LGBMModel.predict)
    def predict(self, X: Any, **options: Any) -> Any:
        """Predict classes.

        Returns:
            Each row's class, or with several labels a 0 or 1 for each. With `raw_score`,
            `pred_contrib` or a custom objective, what `predict_proba` gives.
        """
        result = self.predict_proba(X, **options)
        if any(map(options.get, _RAW_OPTIONS)) or callable(self._objective):
            return result
        return self._task.decode(result)

    @like(LGBMModel.predict)
    def predict_proba(self, X: Any, **options: Any) -> Any:
        """Predict probabilities.

        Returns:
            A column for each of `classes_`. Under a custom objective, whose link is unknown, raw
            scores and a warning.
        """
        result = super().predict(X, **options)
        if any(map(options.get, _RAW_OPTIONS)):
            return result
        if callable(self._objective):
            logs.warn(
                "Cannot compute class probabilities or labels under a custom objective, whose "
                "link is unknown. These are raw scores"
            )
            return result
        return np.column_stack([1 - result, result]) if result.ndim == 1 else result

    @documented_like(LGBMModel.predict)
    def decision_function(
        self,
        X: Any,
        *,
        start_iteration: int = 0,
        num_iteration: int | None = None,
        validate_features: bool = False,
        **kwargs: Any,
    ) -> NDArray[np.float64]:
        """Predict raw scores.

        Returns:
            A score for each row with two classes, and otherwise a column for each of `classes_`.
        """
        return super().predict(
            X, True, start_iteration, num_iteration, validate_features=validate_features, **kwargs
        )

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Measure accuracy. With several labels, a row is right if all that are not missing are.

        Args:
            X: The rows to predict.
            y: Their true labels.
            sample_weight: A weight for each row.

        Returns:
            The weighted share of rows that are right.
        """
        labels, predicted = np.asarray(y), np.asarray(self.predict(X))
        weights = np.ones(len(labels)) if sample_weight is None else np.asarray(sample_weight)
        is_missing = pd.isna(labels)
        if labels.ndim != 2 or labels.shape[1] == 1 or not is_missing.any():
            return accuracy_score(labels, predicted, sample_weight=weights)
        filled = np.where(is_missing, predicted, labels).astype(float)
        return accuracy_score(filled, predicted, sample_weight=weights * ~is_missing.all(axis=1))

    @property
    def classes_(self) -> NDArray[Any]:
        """The sorted classes, or with several labels a row their columns' positions."""
        self._require_fit("classes")
        return self._task.classes

    @property
    def n_classes_(self) -> int:
        """The length of `classes_`."""
        return len(self.classes_)

    def _find_task(self, labels: NDArray[Any], init_model: Any) -> LearningTask:
        if labels.ndim == 2:
            return MultiLabel.of(labels)
        return Classification.of(labels, getattr(init_model, "classes_", None))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags


class LGBMRanker(LGBMModel):
    """A scikit-learn estimator that ranks the rows of each query.

    It takes the arguments of `LGBMModel`, and has its attributes. The default objective is
    `"lambdarank"`.

    Example:
        >>> import numpy as np
        >>> import nnboost
        >>> X = np.linspace(-1, 1, 100).reshape(-1, 1)
        >>> relevance = (X[:, 0] > 0).astype(int)
        >>> model = nnboost.LGBMRanker(n_estimators=3, verbosity=-1)
        >>> scores = model.fit(X, relevance, group=[100]).predict([[-0.9], [0.9]])
        >>> int(scores.argmax())
        1
    """

    _default_task = LearningTask("lambdarank", "ndcg")

    @documented_like(LGBMModel.fit)
    def fit(  # type: ignore[override]
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        init_score: Any = None,
        group: Any = None,
        eval_set: Any = None,
        eval_names: list[str] | None = None,
        eval_sample_weight: Any = None,
        eval_init_score: Any = None,
        eval_group: Any = None,
        eval_metric: Metrics = None,
        eval_at: Sequence[int] = _DEFAULT_CUTS,
        feature_name: Any = "auto",
        categorical_feature: Any = "auto",
        callbacks: list[Function] | None = None,
        init_model: Any = None,
        *,
        eval_X: Any = None,
        eval_y: Any = None,
        text_feature: Any = "auto",
        holdout_group: Any = None,
    ) -> Self:
        """Train a ranker. It needs `group`, and with validation sets `eval_group`.

        Args:
            y: Each row's relevance: a whole number from 0, where more is better.
            eval_at: The positions at which ranking metrics are cut.
        """
        if group is None:
            raise NNBoostError("Should set group for ranking task: the size of each query")
        if eval_group is None and any(x is not None for x in (eval_set, eval_X, eval_y)):
            raise NNBoostError(
                "eval_group cannot be None if any of eval_set, eval_X, or eval_y are provided"
            )
        arguments = dict(locals())
        self._eval_at = arguments.pop("eval_at")
        return LGBMModel.fit(**arguments)

    def _train_params(self, *args: Any) -> dict[str, Any]:
        params = super()._train_params(*args)
        for name in aliases_of("eval_at"):
            if params.get(name) is not None:
                logs.warn(f"Found '{name}' in params. Will use it instead of 'eval_at' argument")
                return params
        return params if self._eval_at is _DEFAULT_CUTS else params | {"eval_at": self._eval_at}


NNBoostRegressor = LGBMRegressor
NNBoostClassifier = LGBMClassifier
NNBoostRanker = LGBMRanker
