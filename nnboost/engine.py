"""`train`. LightGBM scripts import `cv` and `CVBooster` from here too."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from nnboost._training.rounds import resolve_params, run_rounds, sorted_callbacks
from nnboost._utils.deadline import now
from nnboost._utils.openmp_clash import warn_of_clash
from nnboost.booster import Booster, starting_point
from nnboost.callback import Callback, EvalResult, Feval
from nnboost.cross_validation import CVBooster, cv
from nnboost.dataset import is_dataset

__all__ = ["CVBooster", "cv", "train"]


def train(
    params: Mapping[str, Any],
    train_set: Any,
    num_boost_round: int = 100,
    valid_sets: Any = None,
    valid_names: Sequence[str] | str | None = None,
    feval: Feval = None,
    init_model: str | os.PathLike[str] | Any = None,
    keep_training_booster: bool = False,
    callbacks: Iterable[Callback] | None = None,
) -> Booster:
    """Train a model, as `lightgbm.train` does.

    Args:
        params: See the parameters' page. A round count here beats `num_boost_round`.
        train_set: An `nnboost.Dataset`, a `lightgbm.Dataset` or an `xgboost.DMatrix`.
        num_boost_round: Rounds to add.
        valid_sets: Sets to measure after each round. They reach the model only through callbacks.
        valid_names: Their names; by default `training` and `valid_0`, `valid_1` and so on.
        feval: Functions `(predictions, dataset) -> (name, value, is_higher_better)`.
        init_model: A model to go on from: a Booster, its file, or LightGBM's or XGBoost's booster.
        keep_training_booster: Keep the data and all rounds, so that `update` and `eval` work.
        callbacks: Ours, LightGBM's, or any function of a `CallbackEnv`.

    Returns:
        The booster, cut back to its best round if a callback stopped the run. After Ctrl-C, the
        `KeyboardInterrupt` has the finished rounds as its attribute `booster`.

    Example:
        >>> import numpy as np, nnboost
        >>> X = np.random.default_rng(0).normal(size=(300, 3))
        >>> y = X[:, 0] * X[:, 1]
        >>> train_set = nnboost.Dataset(X[:200], y[:200])
        >>> valid_set = nnboost.Dataset(X[200:], y[200:])
        >>> booster = nnboost.train({"metric": "l1", "verbosity": -1}, train_set, 3, [valid_set])
        >>> list(booster.best_score["valid_0"])
        ['l1']
    """
    started = now()  # before torch is imported
    from nnboost._training.checkpoints import RunHistory, RunModel
    from nnboost._training.process_group import find_peers
    from nnboost._training.state import TrainingState
    from nnboost._training.timekeeper import Timekeeper

    if not is_dataset(train_set):
        raise TypeError(
            f"train() only accepts Dataset object, train_set has type '{type(train_set).__name__}'."
        )
    warn_of_clash()
    named_sets = _name_sets(train_set, valid_sets, valid_names)
    resolved, parsed = resolve_params(params, num_boost_round, train_set)
    callbacks = sorted_callbacks(callbacks, parsed)
    peers = find_peers(parsed.distributed)

    with peers.together():
        start = starting_point(init_model)
        training = TrainingState(resolved, train_set, start, peers)
        booster = Booster._in_training(training)
        evaluates_training = False
        for name, dataset in named_sets:
            if dataset is train_set:
                booster.set_train_data_name(name)
                evaluates_training = True
            else:
                booster.add_valid(dataset, name)
        booster.best_iteration = 0

        begin = booster.current_iteration()
        rounds = range(begin, begin + parsed.num_iterations)
        model = RunModel(training, [name for name, _ in named_sets], booster.reset_parameter)
        run = RunHistory([model], callbacks, len(rounds), is_cv=False)
        run.resume(start)

        def evaluate() -> list[EvalResult]:
            on_training = booster.eval_train(feval) if evaluates_training else []
            results = on_training + booster.eval_valid(feval)
            run.history.append([results])
            return results

        try:
            booster.best_iteration, results = run_rounds(
                booster,
                Timekeeper([training], started, parsed.time_limit),
                evaluate,
                run.callbacks,
                dict(booster.params),
                rounds,
                verbose=parsed.verbosity > 0,
                replayed=[results for (results,) in run.history],
            )
        except KeyboardInterrupt as interrupt:
            interrupt.booster = booster  # type: ignore[attr-defined]
            interrupt.add_note(
                f"nnboost finished {booster.current_iteration()} rounds. They are this exception's "
                "`.booster`, which at a prompt is `sys.last_value.booster`."
            )
            raise

    for dataset_name, metric_name, value, *_ in results:
        booster.best_score.setdefault(dataset_name, {})[metric_name] = value
    booster._notes |= training.score_note(booster._rounds(None).n_rounds)
    if not keep_training_booster:
        booster._finish()
    return booster


def _name_sets(
    train_set: Any, valid_sets: Any, valid_names: Sequence[str] | str | None
) -> list[tuple[str, Any]]:
    if valid_sets is None:
        return []
    datasets = list(valid_sets) if isinstance(valid_sets, list | tuple) else [valid_sets]
    names = [valid_names] if isinstance(valid_names, str) else list(valid_names or ())
    for position, dataset in enumerate(datasets):
        if not is_dataset(dataset):
            raise TypeError(
                "Every item in valid_sets must be a Dataset object. "
                f"Item {position} has type '{type(dataset).__name__}'."
            )
        if position >= len(names):
            names.append("training" if dataset is train_set else f"valid_{position}")
    return list(zip(names, datasets, strict=False))
