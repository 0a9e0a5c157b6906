"""The three estimators. Dask is imported only to fit and to predict."""

from typing import TYPE_CHECKING, Any, ClassVar, Self

from sklearn.base import clone

from nnboost._params import parse, warn_about_unused
from nnboost.errors import import_extra
from nnboost.sklearn import LGBMClassifier, LGBMModel, LGBMRanker, LGBMRegressor
from nnboost.sklearn.signatures import Method, like

if TYPE_CHECKING:
    from distributed import Client

#: The arguments of `fit` that LightGBM's Dask estimators do not list.
_UNLISTED = (
    *("feature_name", "categorical_feature", "text_feature"),
    *("callbacks", "init_model", "holdout_group"),
)


def _on_cluster(local_fit: Method) -> Method:
    @like(local_fit, in_kwargs=_UNLISTED)
    def fit(self: "DaskModel", **arguments: Any) -> Any:
        """Train on the workers that hold the rows.

        Labels, weights, scores and `holdout_group` are partitioned as `X` is. Each partition of a
        ranker's `group` has the sizes of that partition's queries.

        Args:
            X: A Dask array or frame.
            eval_set: Validation sets, as `[(X, y), ...]`, in any partitions.
            eval_metric: More metrics. A function's values are averaged over the workers.
            **kwargs: Other arguments of the local estimator's `fit`, such as `callbacks`.
        """
        return self._fit(arguments)

    return fit


def _by_partition(local_predict: Method) -> Method:
    def predict(self: "DaskModel", X: Any, **options: Any) -> Any:
        """Predict each partition as the local estimator does, when the result is computed.

        Args:
            X: A Dask array or frame.

        Returns:
            A lazy Dask array.
        """
        from nnboost.dask._partitions import map_rows

        local = self.to_local()
        return map_rows(lambda rows: local_predict(local, rows, **options), X, self.n_features_in_)

    predict.__name__, predict.__qualname__ = local_predict.__name__, local_predict.__qualname__
    return like(local_predict)(predict)


class DaskModel(LGBMModel):
    """What the Dask estimators add to the local ones."""

    _local_class: ClassVar[type[LGBMModel]]

    @like(LGBMModel.__init__)
    def __init__(self, *, client: "Client | None" = None, **params: Any) -> None:
        """Take the arguments of `LGBMModel`, and a client.

        Args:
            objective: A name, a `TorchLoss`, or a function, which sees one worker's rows.
            class_weight: A weight for each class, or `"balanced"` over all the workers' rows.
            n_jobs: Threads on each worker; by default, as many as it has.
            client: The cluster's client; by default the current one. A pickle leaves it out.
            **kwargs: Any other parameter of `train`, and `time_out`: the minutes for which a worker
                waits for another, 10 by default.
        """
        LGBMModel.__init__(self, **params)
        self.client = client

    def to_local(self) -> Any:
        """Leave the cluster behind.

        Returns:
            The ordinary classifier, regressor or ranker with the same parameters and model.
        """
        local = self._unfitted()
        vars(local).update(self._learned())
        return local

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

    def _fit(self, arguments: dict[str, Any]) -> Self:
        client = self._find_client()  # first, since it names the extra if Dask is missing
        from nnboost.dask._cluster import fit_on_cluster

        unfitted = self._unfitted().set_params(random_state=self._draw_seed())
        minutes = getattr(self, "time_out", None)
        fitted = fit_on_cluster(client, unfitted, arguments, minutes)
        self.__dict__.update(fitted._learned())
        used = self.booster_.params  # the workers' own warnings reach only their logs
        warn_about_unused(used, parse(used, self.feature_name_))
        return self

    def _unfitted(self) -> Any:
        params = self.get_params(deep=False)
        return self._local_class(
            **{k: params[k] for k in params if k not in ("client", "time_out")}
        )


class DaskLGBMClassifier(DaskModel, LGBMClassifier):
    """`LGBMClassifier` for Dask arrays and frames. Its predictions are lazy Dask arrays."""

    _local_class = LGBMClassifier
    fit = _on_cluster(LGBMClassifier.fit)
    predict = _by_partition(LGBMClassifier.predict)
    predict_proba = _by_partition(LGBMClassifier.predict_proba)
    decision_function = _by_partition(LGBMClassifier.decision_function)


class DaskLGBMRegressor(DaskModel, LGBMRegressor):
    """`LGBMRegressor` for Dask arrays and frames. Its predictions are lazy Dask arrays."""

    _local_class = LGBMRegressor
    fit = _on_cluster(LGBMRegressor.fit)
    predict = _by_partition(LGBMRegressor.predict)


class DaskLGBMRanker(DaskModel, LGBMRanker):
    """`LGBMRanker` for Dask arrays and frames. Its predictions are lazy Dask arrays."""

    _local_class = LGBMRanker
    fit = _on_cluster(LGBMRanker.fit)
    predict = _by_partition(LGBMRanker.predict)
