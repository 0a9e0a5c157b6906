"""The estimator that the regressor, classifier and ranker share."""

import copy
from collections.abc import Callable
from inspect import Parameter, signature
from typing import Any, Self

import numpy as np
from joblib import cpu_count
from numpy.typing import NDArray
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags

from nnboost._params import details, given, overridden, parse
from nnboost._utils import logs
from nnboost._utils.peers import Peers
from nnboost.booster import Booster
from nnboost.callback import record_evaluation
from nnboost.dataset import Dataset, is_dataset
from nnboost.engine import train
from nnboost.errors import NNBoostError
from nnboost.sklearn import inputs
from nnboost.sklearn.learning_tasks import LearningTask

Function = Callable[..., Any]
Metrics = str | Function | list[str | Function] | None


class LGBMModel(BaseEstimator):
    """Boosted networks as a scikit-learn estimator, for any objective.

    The arguments are those of `lightgbm.LGBMModel`. Unlike its subclasses, it needs an `objective`.

    Example:
        >>> import numpy as np
        >>> import nnboost
        >>> X = np.linspace(-1, 1, 100).reshape(-1, 1)
        >>> model = nnboost.LGBMModel(objective="poisson", n_estimators=2, verbosity=-1)
        >>> model.fit(X, np.exp(X[:, 0])).predict(X).shape
        (100,)
    """

    _default_task = LearningTask(default_objective=None, default_metric=None)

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
        **kwargs: Any,
    ) -> None:
        """Keep the parameters, which `fit` checks.

        Args:
            boosting_type: `"gbnn"`, `"grownet"` or `"resfgb"`. LightGBM's `"gbdt"` means the first.
            num_leaves: Only for trees. It warns if changed.
            max_depth: Only for trees. It warns if changed.
            learning_rate: How cautious each round is.
            n_estimators: Boosting rounds.
            subsample_for_bin: Only for trees. It warns if changed.
            objective: An objective's name, a `TorchLoss`, or a function that takes
                `(y_true, y_pred[, weight[, group]])` and returns the gradients and Hessians.
            class_weight: A dict of a weight for each class, or `"balanced"`. It multiplies
                `sample_weight`.
            min_split_gain: Only for trees. It warns if changed.
            min_child_weight: Only for trees. It warns if changed.
            min_child_samples: Only for trees. It warns if changed.
            subsample: The share of rows that a round's networks see. Needs `subsample_freq`.
            subsample_freq: Rounds between draws of those rows; 0 for no bagging.
            colsample_bytree: The share of columns about which a round learns anything new.
            reg_alpha: Draws each network's target towards zero by an amount.
            reg_lambda: Draws each network's target towards zero by a factor.
            random_state: The seed, or a generator from which each fit draws one.
            n_jobs: Threads. As in joblib, −2 is all cores but one.
            importance_type: The kind of `feature_importances_`, as in `Booster.feature_importance`.
            **kwargs: Any other parameter of `train`. It survives `get_params` and `clone`.
        """
        self.boosting_type = boosting_type
        self.num_leaves = num_leaves
        self.max_depth = max_depth
        self.learning_rate = learning_rate
        self.n_estimators = n_estimators
        self.subsample_for_bin = subsample_for_bin
        self.objective = objective
        self.class_weight = class_weight
        self.min_split_gain = min_split_gain
        self.min_child_weight = min_child_weight
        self.min_child_samples = min_child_samples
        self.subsample = subsample
        self.subsample_freq = subsample_freq
        self.colsample_bytree = colsample_bytree
        self.reg_alpha = reg_alpha
        self.reg_lambda = reg_lambda
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.importance_type = importance_type
        self._keyword_names: tuple[str, ...] = ()
        self.set_params(**kwargs)

    @classmethod
    def _get_param_names(cls) -> list[str]:
        """A subclass that passes `**kwargs` on has its parents' parameters too."""
        names = set()
        for base in cls.__mro__:
            if issubclass(base, LGBMModel):
                _, *parameters = signature(base.__init__).parameters.values()
                named = [p.name for p in parameters if p.kind != Parameter.VAR_KEYWORD]
                names.update(named)
                if len(named) == len(parameters):
                    break
        return sorted(names)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Get the named parameters and those given by keyword.

        Args:
            deep: Include the parameters of parameters that are estimators.

        Returns:
            The values, by name.
        """
        keywords = {name: getattr(self, name) for name in self._keyword_names}
        return super().get_params(deep) | keywords

    def set_params(self, **params: Any) -> Self:
        """Set parameters, whether or not the constructor names them.

        Args:
            **params: New values, by name.

        Returns:
            This estimator.
        """
        for name, value in params.items():
            setattr(self, name, value)
        self._keyword_names = tuple(dict.fromkeys([*self._keyword_names, *params]))
        return self

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        init_score: Any = None,
        group: Any = None,
        eval_set: Any = None,
        eval_names: list[str] | None = None,
        eval_sample_weight: Any = None,
        eval_class_weight: Any = None,
        eval_init_score: Any = None,
        eval_group: Any = None,
        eval_metric: Metrics = None,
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
        """Train a model. If training fails, the last model is kept.

        Args:
            X: The rows: any table that `Dataset` takes.
            y: The labels, in one column or several.
            sample_weight: A weight for each row.
            init_score: Raw scores that boosting starts from, which `predict` does not add back.
            group: The number of rows in each query, in row order.
            eval_set: Validation sets, as `[(X, y), ...]`. The other `eval_` lists follow its order.
            eval_names: Their names; by default `valid_0`, `valid_1` and so on.
            eval_sample_weight: Their rows' weights.
            eval_class_weight: Their classes' weights, each like `class_weight`.
            eval_init_score: Their starting scores.
            eval_group: Their queries' sizes.
            eval_metric: Names or functions to measure beside the default metric. A function takes
                `(y_true, y_pred[, weight[, group]])` and returns `(name, value, maximize)`.
            feature_name: The columns' names, or `"auto"` for the table's own.
            categorical_feature: Names or positions, or `"auto"` for text and unordered categories.
            callbacks: Callbacks as `train` takes them, such as `early_stopping`.
            init_model: A model to go on from: a fitted estimator, or whatever `train` takes.
            eval_X: A validation table or a tuple of them, in place of `eval_set`.
            eval_y: The labels of `eval_X`, in the same form.
            text_feature: The columns to learn from by their words, as in `Dataset`.
            holdout_group: An id for each row, such as its customer's, as in `Dataset`.

        Returns:
            This estimator, fitted.
        """
        peers = Peers()
        if parse(self._given("distributed", "tree_learner")).distributed:
            from nnboost._training.process_group import current_peers  # predicting needs no torch

            peers = current_peers()
        with peers.together():
            table = inputs.checked_table(X, min_rows=1 if peers.size > 1 else 2)
            labels = inputs.label_array(y)
            # One rank may lack a class.
            task = self._find_task(np.concatenate(peers.gather(labels)), init_model)
            metrics = list(eval_metric) if isinstance(eval_metric, list | tuple) else [eval_metric]
            objective = self._choose_objective(task)
            params = self._train_params(task, objective, [m for m in metrics if isinstance(m, str)])
            train_set = Dataset(
                table,
                **inputs.row_fields(task, peers, labels, sample_weight, self.class_weight),
                group=group,
                init_score=init_score,
                feature_name=feature_name,
                categorical_feature=categorical_feature,
                text_feature=text_feature,
                holdout_group=holdout_group,
            )

            pairs = inputs.validation_pairs(eval_set, eval_X, eval_y)
            entries = inputs.for_each_set(
                len(pairs),
                sample_weight=eval_sample_weight,
                class_weight=eval_class_weight,
                init_score=eval_init_score,
                group=eval_group,
            )
            valid_sets = []
            for (valid_X, valid_y), own in zip(pairs, entries, strict=True):
                if valid_X is X and valid_y is y:
                    valid_sets.append(train_set)
                    continue
                fields = inputs.row_fields(task, peers, valid_y, **own)
                valid_sets.append(train_set.create_valid(inputs.checked_table(valid_X), **fields))

            history: dict[str, dict[str, list[Any]]] = {}
            booster = train(
                params,
                train_set,
                self.n_estimators,
                valid_sets=valid_sets,
                valid_names=eval_names,
                feval=[inputs.LabelsFirst(metric) for metric in metrics if callable(metric)],
                init_model=init_model,
                callbacks=[*(callbacks or []), record_evaluation(history)],
            )
        booster.free_dataset()
        self._Booster, self._history, self._task = booster, history, task
        self._objective, self.fitted_ = objective, True
        return self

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
        """Predict as `Booster.predict` does, with the estimator's `n_jobs`.

        Args:
            X: The rows to predict.
            raw_score: Skip the objective's link.
            start_iteration: Leave out what the model had learned after this many rounds.
            num_iteration: Rounds to use. None means up to `best_iteration_`, and 0 or less all.
            pred_leaf: Raises if set, as there are no leaves.
            pred_contrib: Give each column's contribution to the raw score, then the expected value.
            validate_features: As in `Booster.predict`. Named columns are always matched by name.
            **kwargs: `device` and `num_threads`, for this call.

        Returns:
            An array with an entry for each row, or a column for each output if there are several.
        """
        booster, table = self.booster_, inputs.checked_table(X)
        if not inputs.is_frame(table) and table.shape[1] != self.n_features_in_:
            raise NNBoostError(
                f"X has {table.shape[1]} features, but {type(self).__name__} is expecting "
                f"{self.n_features_in_} features as input."
            )
        own = self._given("num_threads", "device")
        # The booster knows the device of its fit, unless a pickle has taken it to another machine.
        if own.get("device") == given(booster.params).get("device"):
            own.pop("device", None)
        settings = _with_thread_count(overridden(own, kwargs))
        options = start_iteration, num_iteration, raw_score, pred_leaf, pred_contrib
        return booster.predict(table, *options, validate_features=validate_features, **settings)

    def explain(self, X: Any, background: Any = None, interactions: bool = False) -> Any:
        """Explain the raw scores, as `Booster.explain` does. This needs the extra `shap`.

        Args:
            X: The rows to explain.
            background: Rows to measure from, in place of the training distribution.
            interactions: Give each row a matrix of columns by columns.

        Returns:
            A `shap.Explanation`.
        """
        explanation = self.booster_.explain(X, background, interactions)
        if explanation.base_values.ndim == 2 and hasattr(self, "classes_"):
            explanation.output_names = list(map(str, self.classes_))
        return explanation

    def compact(
        self,
        X: Any,
        y: Any = None,
        tolerance: float = 0.01,
        *,
        sample_weight: Any = None,
        init_score: Any = None,
        group: Any = None,
    ) -> Self:
        """Make an estimator whose model is one small network, as `Booster.compact` does.

        Args:
            X: The training rows or others, as `fit` takes them, or else a Dataset.
            y: Their labels.
            tolerance: The most loss that may be added, as a share of this model's.
            sample_weight: A weight for each row.
            init_score: Raw scores that are added to the model's, as in `fit`.
            group: The number of rows in each query, in row order.

        Returns:
            A fitted copy with the small model. If none is within the tolerance, this estimator.
        """
        booster, fields = self.booster_, {"weight": sample_weight}
        if y is not None:
            fields = inputs.row_fields(self._task, Peers(), y, sample_weight, self.class_weight)
        if not is_dataset(X):
            X = Dataset(inputs.checked_table(X), **fields, init_score=init_score, group=group)
        elif any(each is not None for each in (y, sample_weight, init_score, group)):
            raise NNBoostError("A Dataset brings its own labels, weights, scores and groups")
        if (small := booster.compact(X, tolerance)) is booster:
            return self
        twin = copy.copy(self)
        twin._Booster = small
        return twin

    def _given(self, *wanted: str) -> dict[str, Any]:
        """Those of these parameters that were set, under any of their names."""
        own = given({name: getattr(self, name) for name in ("n_jobs", *self._keyword_names)})
        return {name: own[name] for name in wanted if name in own}

    def _learned(self) -> dict[str, Any]:
        """The attributes that `fit` has set."""
        names = ("_Booster", "_history", "_task", "_objective", "fitted_")
        return {name: value for name, value in vars(self).items() if name in names}

    def _draw_seed(self) -> int | None:
        if isinstance(self.random_state, np.random.RandomState):
            return int(self.random_state.randint(2**31 - 1))
        if isinstance(self.random_state, np.random.Generator):
            return int(self.random_state.integers(2**31 - 1))
        return self.random_state

    def _find_task(self, labels: NDArray[Any], init_model: Any) -> LearningTask:
        return self._default_task

    def _choose_objective(self, task: LearningTask) -> str | Function:
        objective = self.objective or task.default_objective
        for alias in details("objective")["aliases"]:
            if alias in self._keyword_names and getattr(self, alias) is not None:
                logs.warn(f"Found '{alias}' in params. Will use it instead of 'objective' argument")
                objective = getattr(self, alias)
        if objective is None:
            raise NNBoostError(f"{type(self).__name__} needs an objective, such as 'regression'")
        return objective

    def _train_params(
        self, task: LearningTask, objective: str | Function, added_metrics: list[str]
    ) -> dict[str, Any]:
        from nnboost._objectives import TorchLoss, default_metric_of  # predicting needs no torch

        # An argument left at its default must neither warn nor override its alias.
        params = {
            name: value
            for name, value in self.get_params(deep=False).items()
            if name not in ("n_estimators", "class_weight", "importance_type")
            and not (name in _DEFAULTS and np.array_equal(value, _DEFAULTS[name]))
        }
        if "random_state" in params:
            params["random_state"] = self._draw_seed()

        changes = task.params(objective)
        changes["objective"], gives_derivatives = objective, False
        if callable(objective) and not isinstance(objective, TorchLoss):
            changes["objective"], gives_derivatives = inputs.LabelsFirst(objective), True
        chosen = parse(changes | {"objective": objective, "metric": given(params).get("metric")})
        if added_metrics or (gives_derivatives and not chosen.metric):
            default = task.default_metric if gives_derivatives else default_metric_of(chosen)
            names = [task.metric_name(name, objective) for name in added_metrics]
            names += chosen.metric or [default or "none"]
            metrics = parse({"metric": names}).metric
            changes["metric"] = [name for name in metrics if name != "none"] or "None"
        return _with_thread_count(overridden(params, changes))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        tags.target_tags.required = tags.target_tags.one_d_labels = True
        return tags

    def _more_tags(self) -> dict[str, Any]:
        """Where LightGBM's estimators list the estimator checks that they waive."""
        not_repeats = "A row's weight does not change the quantiles that encode the columns"
        return {
            "allow_nan": True,
            "X_types": ["2darray", "sparse", "1dlabels"],
            "_xfail_checks": {
                "check_no_attributes_set_in_init": "Keyword arguments become attributes",
                "check_sample_weight_equivalence_on_dense_data": not_repeats,
                "check_sample_weight_equivalence_on_sparse_data": not_repeats,
            },
        }

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "fitted_")

    def _require_fit(self, wanted: str) -> None:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"No {wanted} found. Need to call fit beforehand.")

    @property
    def booster_(self) -> Booster:
        """The trained model."""
        self._require_fit("booster")
        return self._Booster

    @property
    def evals_result_(self) -> dict[str, dict[str, list[Any]]]:
        """Each validation set's metrics, round by round."""
        self._require_fit("results")
        return self._history

    @property
    def objective_(self) -> str | Function:
        """The objective that was used."""
        self._require_fit("objective")
        return self._objective

    @property
    def best_iteration_(self) -> int:
        """The round that early stopping chose, counted from 1; without it, 0."""
        return self.booster_.best_iteration

    @property
    def best_score_(self) -> dict[str, dict[str, float]]:
        """Each validation set's metrics at the best round, or else the last."""
        return self.booster_.best_score

    @property
    def n_estimators_(self) -> int:
        """The rounds in the model."""
        return self.booster_.current_iteration()

    @property
    def n_features_in_(self) -> int:
        """The number of columns."""
        return self.booster_.num_feature()

    n_iter_ = n_estimators_
    n_features_ = n_features_in_

    @property
    def feature_name_(self) -> list[str]:
        """The columns' names, which are `Column_0` and so on if none were given."""
        self._require_fit("feature_name")
        return self._Booster.feature_name()

    @property
    def feature_names_in_(self) -> NDArray[np.object_]:
        """The columns' names, present only if some were given."""
        self._require_fit("feature_names_in_")
        names = self.feature_name_
        if all(name == f"Column_{i}" for i, name in enumerate(names)):
            raise AttributeError(
                f"{type(self).__name__!r} object has no attribute 'feature_names_in_'. The "
                "training data did not have feature names"
            )
        return np.array(names, dtype=object)

    @property
    def feature_importances_(self) -> NDArray[Any]:
        """`Booster.feature_importance` of the kind that `importance_type` names."""
        return self.booster_.feature_importance(self.importance_type)


NNBoostModel = LGBMModel
_DEFAULTS = dict(LGBMModel.__init__.__kwdefaults__ or {})


def _with_thread_count(params: dict[str, Any]) -> dict[str, Any]:
    """As in joblib, −2 is all cores but one. −1 is left to torch, which skips hyperthreads."""
    count = given(params).get("num_threads")
    if isinstance(count, int | np.integer) and count < -1:
        return overridden(params, {"num_threads": max(cpu_count() + 1 + count, 1)})
    return params
