"""The loop over rounds that `train` and `cv` share: callbacks, stopping and the progress bar."""

from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from contextlib import closing
from typing import TYPE_CHECKING, Any

from tqdm import tqdm

from nnboost._data.options import BINNING_PARAMS
from nnboost._params import Params, given, parse, warn_about_unused
from nnboost._utils import logs
from nnboost.callback import (
    Callback,
    CallbackEnv,
    EarlyStopException,
    EvalResult,
    _EarlyStoppingCallback,
    _RecordEvaluationCallback,
    early_stopping,
)
from nnboost.errors import NNBoostError
from nnboost_adapters import callbacks as lightgbms

if TYPE_CHECKING:
    from nnboost._training.timekeeper import Timekeeper


def resolve_params(
    params: Mapping[str, Any], num_boost_round: int, train_set: Any
) -> tuple[dict[str, Any], Params]:
    """A copy of `params` that holds the number of rounds, and its checked values.

    This is where a run's one warning about unused parameters is given.
    """
    if not isinstance(params, Mapping):
        raise TypeError(f"params must be a dict, not {type(params).__name__}")
    chosen = given(params)
    patience = chosen.get("early_stopping_round")
    if isinstance(patience, str) and not patience.strip().lstrip("-").isdigit():
        raise TypeError("early_stopping_round should be an integer. Got 'str'")
    if "num_iterations" not in chosen and not hasattr(num_boost_round, "__index__"):
        raise TypeError(f"num_boost_round must be an integer, not {type(num_boost_round).__name__}")
    resolved = {key: value for key, value in params.items() if value is not None}
    resolved["num_iterations"] = chosen.get("num_iterations", num_boost_round)
    parsed = parse(resolved)
    if parsed.num_iterations <= 0:
        raise NNBoostError(
            f"Number of boosting rounds must be greater than 0. Got {parsed.num_iterations}."
        )
    of_dataset = getattr(train_set, "params", None) or {}
    binning = {key: value for key, value in of_dataset.items() if key in BINNING_PARAMS}
    warn_about_unused(binning | dict(params), parsed)
    return resolved, parsed


def sorted_callbacks(callbacks: Iterable[Callback] | None, params: Params) -> list[Callback]:
    """Add the early stopping that `params` ask for. Callbacks without an `order` come first."""
    unique = list({id(callback): callback for callback in callbacks or ()}.values())
    for callback in unique:
        if not callable(callback):
            raise TypeError(f"Every callback must be callable, and {callback!r} is not")
    if params.early_stopping_round > 0:
        unique.append(
            early_stopping(
                params.early_stopping_round,
                params.first_metric_only,
                verbose=params.verbosity > 0,
                min_delta=params.early_stopping_min_delta,
            )
        )
    return sorted(unique, key=lambda callback: getattr(callback, "order", -1))


def run_rounds(
    model: Any,
    timekeeper: "Timekeeper",
    evaluate: Callable[[], list[EvalResult]],
    callbacks: Sequence[Callback],
    params: dict[str, Any],
    rounds: range,
    *,
    verbose: bool,
    replayed: Sequence[list[EvalResult]] = (),
) -> tuple[int, list[EvalResult]]:
    """Return the best round, which is 0 unless a callback stopped the run, and its results.

    `replayed` holds the results of rounds that a checkpoint already has. Only the callbacks that
    keep a memory of earlier rounds are shown those.
    """
    before: list[Callback] = []
    after: list[Callback] = []
    stateful: list[Callback] = []
    for callback in callbacks:
        adapted = lightgbms.adapt(callback, model._train_data_name, logs.warn)
        (before if getattr(callback, "before_iteration", False) else after).append(adapted)
        if _is_stateful(callback):
            stateful.append(adapted)

    peers, is_time_up = timekeeper.deadline.peers, False
    with closing(_with_progress(rounds, verbose and peers.rank == 0)) as iterations:
        for position, iteration in enumerate(iterations):
            where = (model, params, iteration, rounds.start)
            if position < len(replayed):
                results, listeners = replayed[position], stateful
            else:
                for callback in before:
                    callback(CallbackEnv(*where, rounds.stop, None))
                may_stop = position > 0 and any(_may_stop(each, iteration) for each in callbacks)
                timekeeper.boost(any(peers.gather(may_stop)) or iteration + 1 == rounds.stop)
                results, listeners = evaluate(), after
                is_time_up = timekeeper.end_round(verbose and peers.rank == 0)
            # Early stopping and checkpoints know the last round by this.
            end = iteration + 1 if is_time_up else rounds.stop
            own_stop = _call_until_stop(listeners, CallbackEnv(*where, end, results))
            # A callback may go by the clock, so the first rank that stops decides for all.
            for stop in filter(None, peers.gather(own_stop)):
                return stop.best_iteration + 1, stop.best_score
            if is_time_up:
                break
    return 0, results


def _may_stop(callback: Any, iteration: int) -> bool:
    """Whether this is early stopping, ours or LightGBM's, that ends unless this round gains."""
    patience = getattr(callback, "stopping_rounds", 0)
    return any(0 < patience <= iteration - best for best in getattr(callback, "best_iter", ()))


def _call_until_stop(callbacks: Iterable[Callback], env: CallbackEnv) -> EarlyStopException | None:
    try:
        for callback in callbacks:
            callback(env)
    except Exception as error:
        if not (isinstance(error, EarlyStopException) or lightgbms.is_early_stop(error)):
            raise
        stop: Any = error
        return EarlyStopException(stop.best_iteration, stop.best_score)
    return None


def _is_stateful(callback: Callback) -> bool:
    ours = isinstance(callback, _EarlyStoppingCallback | _RecordEvaluationCallback)
    return ours or lightgbms.has_memory(callback)


def _with_progress(rounds: range, verbose: bool) -> Generator[int, None, None]:
    if verbose and logs.is_watched():
        with tqdm(rounds, desc="nnboost", unit="round", leave=False, miniters=1) as bar:
            yield from bar
    else:
        yield from rounds
