"""The regressor, the classifier and the ranker."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils import Tags

from nnboost._params import details
from nnboost._utils import logs
from nnboost.errors import NNBoostError
from nnboost.sklearn.model import Function, NNBoostModel
from nnboost.sklearn.tasks import Classification, MultiLabel, Task

_DEFAULT_CUTS = (1, 2, 3, 4, 5)


class NNBoostRegressor(RegressorMixin, NNBoostModel):
    """A regressor for one target or several. `NNBoostModel` describes the arguments."""

    def fit(  # type: ignore[override]
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        init_score: Any = None,
        eval_set: Any = None,
        eval_names: list[str] | None = None,
        eval_sample_weight: Any = None,
        eval_init_score: Any = None,
        eval_metric: str | Function | list[str | Function] | None = None,
        feature_name: Any = "auto",
        categorical_feature: Any = "auto",
        callbacks: list[Function] | None = None,
        init_model: Any = None,
        *,
        eval_X: Any = None,
        eval_y: Any = None,
    ) -> Self:
        """Train as `NNBoostModel.fit` does. If `y` has several columns, NaN in it is skipped."""
        return super().fit(
            X,
            y,
            sample_weight=sample_weight,
            init_score=init_score,
            eval_set=eval_set,
            eval_names=eval_names,
            eval_sample_weight=eval_sample_weight,
            eval_init_score=eval_init_score,
            eval_metric=eval_metric,
            feature_name=feature_name,
            categorical_feature=categorical_feature,
            callbacks=callbacks,
            init_model=init_model,
            eval_X=eval_X,
            eval_y=eval_y,
        )

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R², averaged over the targets and skipping their missing entries.

        Of a distribution it judges the mean, and of several quantiles the most central.
        """
        labels, estimates = np.asarray(y, dtype=np.float64), self.predict(X)
        if estimates.ndim == 2 and labels.shape[1:] in [(), (1,)]:
            raw_scores = torch.from_numpy(self.predict(X, raw_score=True))
            estimates = self.booster_._predictor.objective.estimate(raw_scores).numpy()
        if labels.ndim == 1 or labels.shape != estimates.shape or not np.isnan(labels).any():
            return r2_score(labels, estimates, sample_weight=sample_weight)
        weights = np.ones(len(labels)) if sample_weight is None else np.asarray(sample_weight)
        by_target = [
            r2_score(labels[known, i], estimates[known, i], sample_weight=weights[known])
            for i, known in enumerate(~np.isnan(labels.T))
        ]
        return float(np.mean(by_target))

    def _find_task(self, labels: NDArray[Any], init_model: Any) -> Task:
        return Task("regression", "l2")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags


class NNBoostClassifier(ClassifierMixin, NNBoostModel):
    """A binary, multiclass or multi-label classifier. `NNBoostModel` describes the arguments."""

    _task: Classification | MultiLabel

    def fit(  # type: ignore[override]
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        init_score: Any = None,
        eval_set: Any = None,
        eval_names: list[str] | None = None,
        eval_sample_weight: Any = None,
        eval_class_weight: Any = None,
        eval_init_score: Any = None,
        eval_metric: str | Function | list[str | Function] | None = None,
        feature_name: Any = "auto",
        categorical_feature: Any = "auto",
        callbacks: list[Function] | None = None,
        init_model: Any = None,
        *,
        eval_X: Any = None,
        eval_y: Any = None,
    ) -> Self:
        """Train as `NNBoostModel.fit` does, on any labels or on several columns of 0 and 1."""
        return super().fit(
            X,
            y,
            sample_weight=sample_weight,
            init_score=init_score,
            eval_set=eval_set,
            eval_names=eval_names,
            eval_sample_weight=eval_sample_weight,
            eval_class_weight=eval_class_weight,
            eval_init_score=eval_init_score,
            eval_metric=eval_metric,
            feature_name=feature_name,
            categorical_feature=categorical_feature,
            callbacks=callbacks,
            init_model=init_model,
            eval_X=eval_X,
            eval_y=eval_y,
        )

    def predict(
        self,
        X: Any,
        raw_score: bool = False,
        start_iteration: int = 0,
        num_iteration: int | None = None,
        pred_leaf: bool = False,
        pred_contrib: bool = False,
        validate_features: bool = False,
        **kwargs: Any,
    ) -> Any:
        """Predict each row's class, or with several labels a 0 or 1 for each."""
        options = raw_score, start_iteration, num_iteration, pred_leaf, pred_contrib
        result = self.predict_proba(X, *options, validate_features, **kwargs)
        if raw_score or pred_contrib or callable(self._objective):
            return result
        return self._task.decode(result)

    def predict_proba(
        self,
        X: Any,
        raw_score: bool = False,
        start_iteration: int = 0,
        num_iteration: int | None = None,
        pred_leaf: bool = False,
        pred_contrib: bool = False,
        validate_features: bool = False,
        **kwargs: Any,
    ) -> Any:
        """Predict a probability for each of `classes_`; raw scores under a custom objective."""
        options = raw_score, start_iteration, num_iteration, pred_leaf, pred_contrib
        result = super().predict(X, *options, validate_features, **kwargs)
        if raw_score or pred_contrib:
            return result
        if callable(self._objective):
            logs.warn(
                "Cannot compute class probabilities or labels under a custom objective, whose "
                "link is unknown. These are raw scores"
            )
            return result
        return np.column_stack([1 - result, result]) if result.ndim == 1 else result

    def decision_function(
        self,
        X: Any,
        *,
        start_iteration: int = 0,
        num_iteration: int | None = None,
        validate_features: bool = False,
        **kwargs: Any,
    ) -> NDArray[np.float64]:
        """Predict raw scores."""
        return super().predict(
            X, True, start_iteration, num_iteration, validate_features=validate_features, **kwargs
        )

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Accuracy. With several labels, a row is right if all that are not missing are."""
        labels = np.asarray(y)
        is_missing = pd.isna(labels)
        if labels.ndim != 2 or labels.shape[1] == 1 or not is_missing.any():
            return super().score(X, y, sample_weight)
        predicted, counts = self.predict(X), ~is_missing.all(axis=1)
        filled = np.where(is_missing, predicted, labels).astype(float)
        weights = counts if sample_weight is None else counts * np.asarray(sample_weight)
        return accuracy_score(filled, predicted, sample_weight=weights)

    @property
    def classes_(self) -> NDArray[Any]:
        """The sorted labels, or with several labels a row their columns' positions."""
        self._require_fit("classes")
        return self._task.classes

    @property
    def n_classes_(self) -> int:
        """The length of `classes_`."""
        return len(self.classes_)

    def _find_task(self, labels: NDArray[Any], init_model: Any) -> Task:
        if labels.ndim == 2:
            return MultiLabel.of(labels)
        return Classification.of(labels, getattr(init_model, "classes_", None))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags


class NNBoostRanker(NNBoostModel):
    """A ranker of the rows in each query. `NNBoostModel` describes the arguments."""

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
        eval_metric: str | Function | list[str | Function] | None = None,
        eval_at: Sequence[int] = _DEFAULT_CUTS,
        feature_name: Any = "auto",
        categorical_feature: Any = "auto",
        callbacks: list[Function] | None = None,
        init_model: Any = None,
        *,
        eval_X: Any = None,
        eval_y: Any = None,
    ) -> Self:
        """Train as `NNBoostModel.fit` does. `group` holds the queries' sizes, in row order."""
        if group is None:
            raise NNBoostError("Should set group for ranking task: the size of each query")
        if eval_group is None and any(x is not None for x in (eval_set, eval_X, eval_y)):
            raise NNBoostError(
                "eval_group cannot be None if any of eval_set, eval_X, or eval_y are provided"
            )
        self._eval_at = eval_at
        return super().fit(
            X,
            y,
            sample_weight=sample_weight,
            init_score=init_score,
            group=group,
            eval_set=eval_set,
            eval_names=eval_names,
            eval_sample_weight=eval_sample_weight,
            eval_init_score=eval_init_score,
            eval_group=eval_group,
            eval_metric=eval_metric,
            feature_name=feature_name,
            categorical_feature=categorical_feature,
            callbacks=callbacks,
            init_model=init_model,
            eval_X=eval_X,
            eval_y=eval_y,
        )

    def _find_task(self, labels: NDArray[Any], init_model: Any) -> Task:
        return Task("lambdarank", "ndcg")

    def _train_params(
        self, task: Task, objective: str | Function, added_metrics: list[str]
    ) -> dict[str, Any]:
        params = super()._train_params(task, objective, added_metrics)
        for name in ("eval_at", *details("eval_at")["aliases"]):
            if params.get(name) is not None:
                logs.warn(f"Found '{name}' in params. Will use it instead of 'eval_at' argument")
                return params
        return params if self._eval_at is _DEFAULT_CUTS else params | {"eval_at": self._eval_at}
