"""The three estimators. Dask is imported only to fit and to predict."""

from collections.abc import Callable, Sequence
from functools import wraps
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypeVar, cast

import numpy as np
from sklearn.base import clone

from nnboost._params import parse, warn_about_unused
from nnboost.errors import import_extra
from nnboost.sklearn.estimators import (
    _DEFAULT_CUTS,
    NNBoostClassifier,
    NNBoostRanker,
    NNBoostRegressor,
)
from nnboost.sklearn.model import Function, Metrics, NNBoostModel

if TYPE_CHECKING:
    from distributed import Client

Method = TypeVar("Method", bound=Callable[..., Any])


def _lazily(method: Method) -> Method:
    """A local estimator's way to predict, applied to each partition when that is computed."""

    @wraps(method)
    def by_partition(self: "DaskModel", X: Any, *args: Any, **kwargs: Any) -> Any:
        from nnboost.dask._partitions import map_rows

        local = self._local()
        return map_rows(lambda rows: method(local, rows, *args, **kwargs), X, self.n_features_in_)

    return cast(Method, by_partition)


class DaskModel(NNBoostModel):
    """What the Dask estimators add to the local ones."""

    _local_class: ClassVar[type[NNBoostModel]]

    def __init__(
        self,
        *,
        boosting_type: str = "gbdt",
        num_leaves: int = 31,
        max_depth: int = -1,
        learning_rate: float = 0.1,
        n_estimators: int = 100,
        subsample_for_bin: int = 200000,
        objective: str | Function | None = None,
        class_weight: dict[Any, float] | str | None = None,
        min_split_gain: float = 0.0,
        min_child_weight: float = 1e-3,
        min_child_samples: int = 20,
        subsample: float = 1.0,
        subsample_freq: int = 0,
        colsample_bytree: float = 1.0,
        reg_alpha: float = 0.0,
        reg_lambda: float = 0.0,
        random_state: int | np.random.RandomState | np.random.Generator | None = None,
        n_jobs: int | None = None,
        importance_type: str = "split",
        client: "Client | None" = None,
        **kwargs: Any,
    ) -> None:
        """Take the arguments of `NNBoostModel`, and a client.

        Args:
            boosting_type: The method.
            num_leaves: Only for trees.
            max_depth: Only for trees.
            learning_rate: How cautious each round is.
            n_estimators: Boosting rounds.
            subsample_for_bin: Only for trees.
            objective: A name, a `TorchLoss`, or a function, which sees one worker's rows.
            class_weight: Weights by label, or `"balanced"` over all the workers' rows.
            min_split_gain: Only for trees.
            min_child_weight: Only for trees.
            min_child_samples: Only for trees.
            subsample: The share of rows that a round's networks see.
            subsample_freq: Rounds between draws of those rows.
            colsample_bytree: The share of columns about which a round learns.
            reg_alpha: An L1 penalty on each network's target.
            reg_lambda: An L2 penalty on each network's target.
            random_state: The seed, or a generator.
            n_jobs: Threads on each worker; by default, as many as it has.
            importance_type: The kind of `feature_importances_`.
            client: The cluster's client; by default the current one. A pickle leaves it out.
            **kwargs: Any other parameter of `train`, and `time_out`: the minutes for which a worker
                waits for another, 10 by default.
        """
        named = {k: v for k, v in locals().items() if k not in ("self", "client", "kwargs")}
        NNBoostModel.__init__(self, **named, **kwargs)
        self.client = client

    @property
    def client_(self) -> "Client":
        """The client that was given, or else the current one."""
        self._require_fit("client_")
        return self._find_client()

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"client": None}

    def __sklearn_clone__(self) -> Self:
        params = self.get_params(deep=False) | {"client": None}  # a client cannot be copied
        twin = type(self)(**{name: clone(value, safe=False) for name, value in params.items()})
        twin.client = self.client
        return twin

    def _find_client(self) -> "Client":
        return self.client or import_extra("distributed", "dask").default_client()

    def _fit(self, kwargs: dict[str, Any], **arguments: Any) -> Self:
        client = self._find_client()  # first, since it names the extra if Dask is missing
        from nnboost.dask._cluster import fit_on_cluster

        if arguments.get("eval_at") is _DEFAULT_CUTS:  # a worker could not tell it from a choice
            del arguments["eval_at"]
        unfitted = self._unfitted().set_params(random_state=self._draw_seed())
        minutes = getattr(self, "time_out", None)
        fitted = fit_on_cluster(client, unfitted, arguments | kwargs, minutes)
        self.__dict__.update(fitted._learned())
        used = self.booster_.params  # the workers' own warnings reach only their logs
        warn_about_unused(used, parse(used, self.feature_name_))
        return self

    def _unfitted(self) -> Any:
        params = self.get_params(deep=False)
        return self._local_class(
            **{k: params[k] for k in params if k not in ("client", "time_out")}
        )

    def _local(self) -> Any:
        local = self._unfitted()
        vars(local).update(self._learned())
        return local


class DaskLGBMClassifier(DaskModel, NNBoostClassifier):
    """`NNBoostClassifier` for Dask arrays and frames. Its predictions are lazy Dask arrays."""

    _local_class = NNBoostClassifier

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
        eval_metric: Metrics = None,
        *,
        eval_X: Any = None,
        eval_y: Any = None,
        **kwargs: Any,
    ) -> Self:
        """Train a classifier on the workers that hold the rows.

        Args:
            X: A Dask array or frame.
            y: The classes. It and the rows' other fields are partitioned as `X` is.
            sample_weight: A weight for each row.
            init_score: Raw scores that boosting starts from.
            eval_set: Validation sets, as `[(X, y), ...]`, in any partitions.
            eval_names: Their names.
            eval_sample_weight: Their rows' weights.
            eval_class_weight: Their classes' weights.
            eval_init_score: Their starting scores.
            eval_metric: More metrics. A function's values are averaged over the workers.
            eval_X: A validation table or a tuple of them, in place of `eval_set`.
            eval_y: Their labels.
            **kwargs: Other arguments of `NNBoostClassifier.fit`, such as `callbacks` or
                `holdout_group`, which is partitioned as `X` is.

        Returns:
            This estimator, fitted.
        """
        return DaskModel._fit(**locals())

    def to_local(self) -> NNBoostClassifier:
        """Leave the cluster behind.

        Returns:
            An ordinary classifier with the same parameters and model.
        """
        return self._local()

    predict = _lazily(NNBoostClassifier.predict)
    predict_proba = _lazily(NNBoostClassifier.predict_proba)
    decision_function = _lazily(NNBoostClassifier.decision_function)


class DaskLGBMRegressor(DaskModel, NNBoostRegressor):
    """`NNBoostRegressor` for Dask arrays and frames. Its predictions are lazy Dask arrays."""

    _local_class = NNBoostRegressor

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
        eval_metric: Metrics = None,
        *,
        eval_X: Any = None,
        eval_y: Any = None,
        **kwargs: Any,
    ) -> Self:
        """Train a regressor on the workers that hold the rows.

        Args:
            X: A Dask array or frame.
            y: The targets. It and the rows' other fields are partitioned as `X` is.
            sample_weight: A weight for each row.
            init_score: Raw scores that boosting starts from.
            eval_set: Validation sets, as `[(X, y), ...]`, in any partitions.
            eval_names: Their names.
            eval_sample_weight: Their rows' weights.
            eval_init_score: Their starting scores.
            eval_metric: More metrics. A function's values are averaged over the workers.
            eval_X: A validation table or a tuple of them, in place of `eval_set`.
            eval_y: Their labels.
            **kwargs: Other arguments of `NNBoostRegressor.fit`, such as `callbacks` or
                `holdout_group`, which is partitioned as `X` is.

        Returns:
            This estimator, fitted.
        """
        return DaskModel._fit(**locals())

    def to_local(self) -> NNBoostRegressor:
        """Leave the cluster behind.

        Returns:
            An ordinary regressor with the same parameters and model.
        """
        return self._local()

    predict = _lazily(NNBoostRegressor.predict)


class DaskLGBMRanker(DaskModel, NNBoostRanker):
    """`NNBoostRanker` for Dask arrays and frames. Its predictions are lazy Dask arrays."""

    _local_class = NNBoostRanker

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
        *,
        eval_X: Any = None,
        eval_y: Any = None,
        **kwargs: Any,
    ) -> Self:
        """Train a ranker on the workers that hold the rows.

        Args:
            X: A Dask array or frame.
            y: The relevances. It and the rows' other fields are partitioned as `X` is.
            sample_weight: A weight for each row.
            init_score: Raw scores that boosting starts from.
            group: The sizes of each partition's queries. No query spans two partitions.
            eval_set: Validation sets, as `[(X, y), ...]`, in any partitions.
            eval_names: Their names.
            eval_sample_weight: Their rows' weights.
            eval_init_score: Their starting scores.
            eval_group: Their queries' sizes.
            eval_metric: More metrics. A function's values are averaged over the workers.
            eval_at: The positions at which ranking metrics are cut.
            eval_X: A validation table or a tuple of them, in place of `eval_set`.
            eval_y: Their labels.
            **kwargs: Other arguments of `NNBoostRanker.fit`, such as `callbacks` or
                `holdout_group`, which is partitioned as `X` is.

        Returns:
            This estimator, fitted.
        """
        return DaskModel._fit(**locals())

    def to_local(self) -> NNBoostRanker:
        """Leave the cluster behind.

        Returns:
            An ordinary ranker with the same parameters and model.
        """
        return self._local()

    predict = _lazily(NNBoostRanker.predict)
