"""One run, inside its process: fit, tune or blend on validation rows, then score on test rows."""

import json
import math
import time
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np

from nnboost._params.search_space import seeded_sampler, suggest
from nnboost._utils.files import write_atomically
from nnboost.errors import NNBoostError
from nnboost.leaderboard.contenders import (
    BLEND,
    Contender,
    Fitted,
    NNBoost,
    Referee,
    make_contender,
)
from nnboost.leaderboard.job import Budget, Fold, Job, Outcome, Part, Saved
from nnboost.leaderboard.scoring import METRICS, METRICS_BY_TASK, jackknife

_CURVE_POINTS = 60
_WARM_UP_ROWS = 100


def perform(job: Job) -> None:
    """Leave the model and then the outcome on disk, so an outcome always has its model."""
    contender = make_contender(job.contender)
    if job.contender == BLEND:
        outcome = _blend(job)
    else:
        _warm_up(contender, job)
        if job.tuning is None:
            outcome = _measure(contender, job, *_fit(contender, job.fold, job.params))
        else:
            outcome = _tune(contender, job, *job.tuning)
    write_atomically(job.outcome_path, json.dumps(asdict(outcome), default=_plain).encode())


def _warm_up(contender: Contender, job: Job) -> None:
    """Fit one round on a few rows, so that what a library loads on first use is not timed."""
    train = job.fold.train
    _, one_of_each = np.unique(train.label, return_index=True)
    rows = np.union1d(np.arange(len(train.label))[:_WARM_UP_ROWS], one_of_each[:_WARM_UP_ROWS])
    few = train.take(rows)
    rules = replace(job.fold.rules, num_boost_round=1)
    try:
        _fit(contender, Fold(rules, few, few, few, rows), job.params)
    except Exception as error:  # so few rows may be degenerate; a real fault recurs in the real fit
        print(f"The warm-up failed: {error}")


def _fit(
    contender: Contender, fold: Fold, params: dict[str, Any], deadline: float = math.inf
) -> tuple[Fitted, float]:
    start = time.monotonic()
    deadline = min(deadline, start + (fold.rules.fit_timeout or math.inf))
    fitted = contender.fit(fold, params, Referee(fold.rules, deadline))
    return fitted, time.monotonic() - start


def _tune(contender: Contender, job: Job, budget: Budget, defaults: Saved) -> Outcome:
    import optuna

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    rules = job.fold.rules
    loss = METRICS[rules.metric].loss
    fixed = contender.main_names(job.params)
    study = optuna.create_study(sampler=seeded_sampler(rules.seed))
    study.add_trial(optuna.trial.create_trial(value=loss(defaults.outcome.valid_score)))
    best: tuple[Fitted, float] | None = None
    start = time.monotonic()
    deadline = start + (budget.timeout or math.inf)
    while len(study.trials) < (budget.trials or math.inf) and time.monotonic() < deadline:
        trial = study.ask()
        params = suggest(trial, contender.space, fixed) | job.params
        fitted, seconds = _fit(contender, job.fold, params, deadline)
        trial_loss = loss(_score(contender, fitted.model, job.fold, job.fold.valid))
        if trial_loss < study.best_value:
            best = fitted, seconds
        study.tell(trial, trial_loss)
    tuning_seconds = time.monotonic() - start

    if best is None:
        write_atomically(job.model_path, defaults.model_path.read_bytes())
    outcome = defaults.outcome if best is None else _measure(contender, job, *best)
    return replace(outcome, trials=len(study.trials), tuning_seconds=tuning_seconds)


def _blend(job: Job) -> Outcome:
    from nnboost.blending import blend

    blender, parts = NNBoost(BLEND), job.ingredients
    models = [make_contender(part.contender).load(part.model_path) for part in parts]
    start = time.monotonic()
    model = blend(models, blender.dataset(job.fold.valid, job.fold.rules))
    seconds = time.monotonic() - start + sum(part.outcome.fit_seconds for part in parts)
    params = {"models": [part.contender for part in parts]}
    fitted = Fitted(model, params, 0, [], any(part.outcome.out_of_time for part in parts))
    return replace(
        _measure(blender, job, fitted, seconds),
        trials=sum(part.outcome.trials for part in parts),
        tuning_seconds=sum(part.outcome.tuning_seconds for part in parts),
    )


def _score(contender: Contender, model: Any, fold: Fold, part: Part) -> float:
    predicted = contender.predictor(model, fold.rules)(part.features).astype(float)
    return METRICS[fold.rules.metric].compute(part.label, predicted, part.query)


def _measure(contender: Contender, job: Job, fitted: Fitted, fit_seconds: float) -> Outcome:
    fold, rules, test = job.fold, job.fold.rules, job.fold.test
    valid_score = _score(contender, fitted.model, fold, fold.valid)  # which warms prediction up
    predict = contender.predictor(fitted.model, rules)
    timings: list[float] = []
    while len(timings) < 3 and sum(timings) < 0.1:
        start = time.perf_counter()
        predicted = predict(test.features)
        timings.append(time.perf_counter() - start)
    if not (np.isfinite(predicted).all() and math.isfinite(valid_score)):
        raise NNBoostError("Some predictions are not finite")
    answers = (test.label, predicted.astype(float), test.query)
    return Outcome(
        scores={name: METRICS[name].compute(*answers) for name in METRICS_BY_TASK[rules.task]},
        jackknife=jackknife(METRICS[rules.metric], *answers, fold.test_blocks),
        valid_score=valid_score,
        curve=_thinned(fitted),
        params=fitted.params,
        rounds=fitted.rounds,
        fit_seconds=fit_seconds,
        predict_seconds_per_1000_rows=1000 * min(timings) / len(test.label),
        model_bytes=_save(contender, fitted.model, job.model_path),
        out_of_time=fitted.out_of_time,
    )


def _save(contender: Contender, model: Any, path: Path) -> int:
    contender.save(model, path)
    return path.stat().st_size


def _thinned(fitted: Fitted) -> list[tuple[int, float]]:
    if not fitted.history:
        return []
    spaced = np.geomspace(1, len(fitted.history), _CURVE_POINTS).round().astype(int).tolist()
    curve = [(n, fitted.history[n - 1]) for n in sorted({*spaced, fitted.rounds})]
    return [(n, score) for n, score in curve if math.isfinite(score)]


def _plain(value: Any) -> Any:
    """Users' parameters may be numpy's values."""
    return value.tolist() if hasattr(value, "tolist") else str(value)
