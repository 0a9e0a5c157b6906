"""Callbacks for `train` and `cv`: picklable objects that are called with a `CallbackEnv`.

Those with `before_iteration` set run before each round and the rest after it, by rising `order`.
"""

import operator
import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from operator import itemgetter
from typing import Any, Self

from nnboost._utils import logs
from nnboost.errors import NNBoostError

__all__ = [
    "CallbackEnv",
    "EarlyStopException",
    "checkpoint",
    "early_stopping",
    "log_evaluation",
    "record_evaluation",
    "reset_parameter",
]

Feval = Callable[..., Any] | Sequence[Callable[..., Any] | None] | None


class EvalResult(tuple[Any, ...]):
    """One metric on one data set: a tuple of four, or of five in `cv`, whose items have names.

    Args:
        dataset_name: The data set's name, such as `"valid_0"`.
        metric_name: The metric's name, such as `"l2"`.
        metric_value: Its value, which in `cv` is the mean over the folds.
        maximize: Whether a higher value is better.
        metric_std_dev: In `cv`, the standard deviation over the folds.

    Example:
        >>> result = EvalResult("valid_0", "auc", 0.9, True)
        >>> result.metric_value, len(result)
        (0.9, 4)
    """

    __slots__ = ()

    def __new__(
        cls,
        dataset_name: str,
        metric_name: str,
        metric_value: float,
        maximize: bool,
        metric_std_dev: float | None = None,
    ) -> Self:
        spread = () if metric_std_dev is None else (metric_std_dev,)
        return super().__new__(cls, (dataset_name, metric_name, metric_value, maximize, *spread))

    dataset_name = property(itemgetter(0), doc="The data set's name.")
    metric_name = property(itemgetter(1), doc="The metric's name.")
    metric_value = property(itemgetter(2), doc="The metric's value.")
    maximize = property(itemgetter(3), doc="Whether a higher value is better.")

    @property
    def metric_std_dev(self) -> float | None:
        """The standard deviation over the folds, or None outside `cv`."""
        return self[4] if self.is_cv_result() else None

    def is_cv_result(self) -> bool:
        """Tell whether this result comes from `cv`.

        Returns:
            True if it has a standard deviation.
        """
        return len(self) == 5

    def __getnewargs__(self) -> tuple[Any, ...]:
        return tuple(self)


@dataclass
class CallbackEnv:
    """The state of a run, which is a callback's one argument.

    Args:
        model: The `Booster` being trained, or in `cv` the `CVBooster`.
        params: The run's parameters.
        iteration: The current round, counted from 0.
        begin_iteration: The run's first round, which is above 0 after an `init_model`.
        end_iteration: One more than the last round: the one asked for, or the one that
            `time_limit` has just made the last.
        evaluation_result_list: This round's metrics, or None before the round.
    """

    model: Any
    params: dict[str, Any]
    iteration: int
    begin_iteration: int
    end_iteration: int
    evaluation_result_list: list[EvalResult] | None


Callback = Callable[[CallbackEnv], object]


class EarlyStopException(Exception):
    """The exception that a callback raises to end training.

    Args:
        best_iteration: The best round, counted from 0. The booster's `best_iteration` is one more.
        best_score: That round's `evaluation_result_list`.

    Example:
        >>> import nnboost
        >>> def stop_at_once(env):
        ...     raise nnboost.EarlyStopException(env.iteration, env.evaluation_result_list)
        >>> rows = nnboost.Dataset([[0.0], [1.0], [2.0], [3.0]], [0, 1, 2, 3])
        >>> nnboost.train({"preset": "fast"}, rows, callbacks=[stop_at_once]).best_iteration
        1
    """

    def __init__(self, best_iteration: int, best_score: Iterable[Sequence[Any]]) -> None:
        self.best_iteration = best_iteration
        self.best_score = [EvalResult(*result) for result in best_score]
        super().__init__(self.best_iteration, self.best_score)


def log_evaluation(period: int = 1, show_stdv: bool = True) -> Callback:
    """Make a callback that prints the metrics, or sends them to the registered logger.

    Args:
        period: Rounds between lines. Zero or less prints nothing.
        show_stdv: Whether `cv` also prints the standard deviation over the folds.

    Returns:
        A callback for `train` or `cv`.
    """
    return _LogEvaluationCallback(period, show_stdv)


def record_evaluation(eval_result: dict[str, dict[str, list[Any]]]) -> Callback:
    """Make a callback that records each round's metrics in a dict.

    Args:
        eval_result: The dict, which is emptied in the first round. It then holds a list of values
            at `[data set][metric]`, or in `cv` at `"METRIC-mean"` and `"METRIC-stdv"`.

    Returns:
        A callback for `train` or `cv`.

    Example:
        >>> import nnboost
        >>> rows = nnboost.Dataset([[0.0], [1.0], [2.0], [3.0]], [0, 1, 2, 3])
        >>> history = {}
        >>> callbacks = [nnboost.record_evaluation(history)]
        >>> booster = nnboost.train({"preset": "fast"}, rows, 2, [rows], callbacks=callbacks)
        >>> len(history["training"]["l2"])
        2
    """
    if not isinstance(eval_result, dict):
        raise TypeError("eval_result should be a dictionary")
    return _RecordEvaluationCallback(eval_result)


def reset_parameter(**kwargs: list[Any] | Callable[[int], Any]) -> Callback:
    """Make a callback that sets parameters before each round.

    Args:
        **kwargs: For each parameter, a list with a value for every round, or a function from the
            round, counted from 0, to the value.

    Returns:
        A callback for `train` or `cv`.

    Example:
        >>> import nnboost
        >>> rows = nnboost.Dataset([[0.0], [1.0], [2.0], [3.0]], [0, 1, 2, 3])
        >>> decay = nnboost.reset_parameter(learning_rate=lambda round: 0.2 / (1 + round))
        >>> nnboost.train({"preset": "fast"}, rows, 2, callbacks=[decay]).params["learning_rate"]
        0.1
    """
    return _ResetParameterCallback(kwargs)


def early_stopping(
    stopping_rounds: int,
    first_metric_only: bool = False,
    verbose: bool = True,
    min_delta: float | list[float] = 0.0,
) -> Callback:
    """Make a callback that ends training once any validation metric stops improving.

    The training set is not watched. The best round becomes the booster's `best_iteration`, which
    `predict` and `save_model` then use.

    Args:
        stopping_rounds: Rounds without an improvement that end the run. Zero or less never does.
        first_metric_only: Whether to watch only the first metric.
        verbose: Whether to print when the watching starts, and the best round.
        min_delta: The change that an improvement must exceed: one value, or one for each metric.

    Returns:
        A callback for `train` or `cv`.

    Example:
        These validation labels run against the training labels, so the run ends early.

        >>> import nnboost
        >>> X = [[0.0], [1.0], [2.0], [3.0]]
        >>> rows, valid = nnboost.Dataset(X, [0, 1, 2, 3]), nnboost.Dataset(X, [3, 2, 1, 0])
        >>> stop = nnboost.early_stopping(1, verbose=False)
        >>> nnboost.train({"preset": "fast"}, rows, 100, [valid], callbacks=[stop]).best_iteration
        1
    """
    if not hasattr(stopping_rounds, "__index__"):
        raise TypeError(
            f"early_stopping_round should be an integer. Got '{type(stopping_rounds).__name__}'"
        )
    return _EarlyStoppingCallback(stopping_rounds, first_metric_only, verbose, min_delta)


def checkpoint(path: str | os.PathLike[str], period: int = 1) -> Callback:
    """Make a callback that saves the run to a file, atomically, and resumes from that file.

    If the file is there, the same call goes on from its last round and ends with the model and
    the early stopping of a run that was never interrupted. It is also an ordinary model file.

    Args:
        path: The file. One from another run, by its data, parameters, `init_model` or custom
            objective, is refused and left as it is.
        period: Rounds between saves. The whole model is written each time.

    Returns:
        A callback for `train` or `cv`.

    Example:
        >>> import nnboost
        >>> rows = nnboost.Dataset([[0.0], [1.0], [2.0], [3.0]], [0, 1, 2, 3])
        >>> save = nnboost.checkpoint("run.nnb")
        >>> booster = nnboost.train({"preset": "fast"}, rows, 2, callbacks=[save])
        >>> nnboost.Booster(model_file="run.nnb").current_iteration()
        2
    """
    if operator.index(period) < 1:
        raise NNBoostError(f"checkpoint's period must be at least 1, not {period}")
    return Checkpoint(path, period)


@dataclass(eq=False)
class _LogEvaluationCallback:
    period: int
    show_stdv: bool
    order: int = 10
    before_iteration: bool = False

    def __call__(self, env: CallbackEnv) -> None:
        if (
            self.period > 0
            and env.evaluation_result_list
            and (env.iteration + 1) % self.period == 0
        ):
            logs.info_above_bar(
                _describe(env.iteration, env.evaluation_result_list, self.show_stdv)
            )


@dataclass(eq=False)
class _RecordEvaluationCallback:
    eval_result: dict[str, dict[str, list[Any]]]
    order: int = 20
    before_iteration: bool = False

    def __call__(self, env: CallbackEnv) -> None:
        if env.iteration == env.begin_iteration:
            self.eval_result.clear()
        for dataset, metric, value, _, *spread in env.evaluation_result_list or ():
            curves = self.eval_result.setdefault(dataset, {})
            if spread:
                curves.setdefault(f"{metric}-mean", []).append(value)
                curves.setdefault(f"{metric}-stdv", []).append(spread[0])
            else:
                curves.setdefault(metric, []).append(value)


@dataclass(eq=False)
class _ResetParameterCallback:
    kwargs: dict[str, list[Any] | Callable[[int], Any]]
    order: int = 10
    before_iteration: bool = True

    def __call__(self, env: CallbackEnv) -> None:
        values = {name: self._value(name, env) for name in self.kwargs}
        changes = {name: value for name, value in values.items() if value != env.params.get(name)}
        if changes:
            env.model.reset_parameter(changes)
            env.params.update(changes)

    def _value(self, name: str, env: CallbackEnv) -> Any:
        schedule, position = self.kwargs[name], env.iteration - env.begin_iteration
        if callable(schedule):
            return schedule(position)
        if not isinstance(schedule, list):
            raise NNBoostError(f"reset_parameter needs a list or a function for {name!r}")
        if len(schedule) != env.end_iteration - env.begin_iteration:
            raise NNBoostError(f"Length of list {name!r} has to be equal to 'num_boost_round'.")
        return schedule[position]


@dataclass
class _Best:
    """The best round so far of one entry in the evaluation results."""

    position: int
    min_delta: float
    iteration: int
    results: list[EvalResult]

    def consider(self, iteration: int, results: list[EvalResult]) -> None:
        best, (_, _, value, maximize, *_) = self.results[self.position][2], results[self.position]
        if value > best + self.min_delta if maximize else value < best - self.min_delta:
            self.iteration, self.results = iteration, results


class _EarlyStoppingCallback:
    order = 30
    before_iteration = False

    def __init__(
        self,
        stopping_rounds: int,
        first_metric_only: bool,
        verbose: bool,
        min_delta: float | list[float],
    ) -> None:
        self.stopping_rounds = stopping_rounds
        self.first_metric_only = first_metric_only
        self.verbose = verbose
        self.min_delta = min_delta
        self.enabled = stopping_rounds > 0
        self._watched: list[_Best] = []

    @property
    def best_iter(self) -> list[int]:
        """The rounds, counted from 0, to which this callback may still go back."""
        return [best.iteration for best in self._watched]

    def __call__(self, env: CallbackEnv) -> None:
        if not self.enabled:
            return
        results = env.evaluation_result_list or []
        if env.iteration == env.begin_iteration:
            self._start(env, results)
        for best in self._watched:
            best.consider(env.iteration, results)
            has_stalled = env.iteration - best.iteration >= self.stopping_rounds
            if has_stalled or env.iteration == env.end_iteration - 1:
                self._announce(best, has_stalled)
                raise EarlyStopException(best.iteration, best.results)

    def _start(self, env: CallbackEnv, results: list[EvalResult]) -> None:
        if not results:
            raise NNBoostError(
                "For early stopping, at least one dataset and eval metric is required for "
                "evaluation"
            )
        metrics = list(dict.fromkeys(result[1] for result in results))
        min_delta = dict(zip(metrics, self._deltas(len(metrics)), strict=True))
        self._watched = [
            _Best(position, min_delta[metric], env.iteration, results)
            for position, (dataset, metric, *_) in enumerate(results)
            if dataset != env.model._train_data_name
            and (metric == metrics[0] or not self.first_metric_only)
        ]
        if not self._watched:
            logs.warn("Only training set found, disabling early stopping.")
        elif self.verbose:
            logs.info_above_bar(
                f"Training until validation scores don't improve for {self.stopping_rounds} rounds"
            )

    def _deltas(self, n_metrics: int) -> list[float]:
        given = self.min_delta
        deltas = (list(given) or [0.0]) if isinstance(given, list | tuple) else [given]
        if min(deltas) < 0:
            raise NNBoostError(f"Early stopping min_delta must be non-negative, not {given}")
        if len(deltas) not in (1, n_metrics):
            raise NNBoostError("Must provide a single value for min_delta or as many as metrics.")
        return deltas * (n_metrics // len(deltas))

    def _announce(self, best: _Best, has_stalled: bool) -> None:
        if not self.verbose:
            return
        outcome = "Early stopping, best" if has_stalled else "Did not meet early stopping. Best"
        logs.info_above_bar(
            f"{outcome} iteration is:\n{_describe(best.iteration, best.results, True)}"
        )
        if self.first_metric_only:
            logs.info_above_bar(f"Evaluated only: {best.results[best.position][1]}")


def _describe(iteration: int, results: list[EvalResult], show_stdv: bool) -> str:
    cells = [f"[{iteration + 1}]"]
    for dataset, metric, value, _, *spread in results:
        deviation = f" + {spread[0]:g}" if spread and show_stdv else ""
        cells.append(f"{dataset}'s {metric}: {value:g}{deviation}")
    return "\t".join(cells)


@dataclass(eq=False)
class Checkpoint:
    """What `checkpoint` returns: a request that a run replaces with the real saving."""

    path: str | os.PathLike[str]
    period: int
    #: Ahead of early stopping, which ends the round's callbacks when it fires.
    order: int = 25
    before_iteration: bool = False

    def __call__(self, env: Any) -> None:
        raise NNBoostError("checkpoint works only among the callbacks of nnboost's train or cv")
