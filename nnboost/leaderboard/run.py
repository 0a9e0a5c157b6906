"""One run, inside its process: fit, tune or blend on validation rows, then score on test rows."""

import math
import shutil
import time
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

import nnboost
from nnboost._params.search_space import quiet_optuna, seeded_sampler, suggest
from nnboost.errors import NNBoostError
from nnboost.leaderboard.contenders import BLEND, METHODS, SPACES, Contender, Fit, make_contender
from nnboost.leaderboard.job import Budget, Job, Outcome, Part
from nnboost.leaderboard.preparation import for_trees
from nnboost.leaderboard.scoring import METRICS, METRICS_BY_TASK, jackknife

_CURVE_POINTS = 60
_WARM_UP_ROWS = 100


def perform(job: Job) -> Outcome:
    """Make a run, and leave its model at the job's path."""
    contender = make_contender(job.contender, job.fold.config)
    if job.contender not in METHODS:
        job = replace(job, fold=for_trees(job.fold, keep_originals=job.contender == BLEND))
    if job.contender == BLEND:
        return _blend(contender, job)
    _warm_up(job)
    if job.budget:
        return _tune(contender, job, job.budget)
    return _measure(contender, job, contender.fit(job.fold.train, job.fold.valid, job.params))


def _warm_up(job: Job) -> None:
    """Fit one round on a few rows, so that what a library loads on first use is not timed."""
    train, config = job.fold.train, replace(job.fold.config, num_boost_round=1)
    _, one_of_each = np.unique(train.label, return_index=True)
    rows = np.union1d(np.arange(len(train.label))[:_WARM_UP_ROWS], one_of_each[:_WARM_UP_ROWS])
    with suppress(Exception):  # so few rows may be degenerate; a real fault recurs in the real fit
        make_contender(job.contender, config).fit(train.take(rows), train.take(rows), job.params)


def _tune(contender: Contender, job: Job, budget: Budget) -> Outcome:
    [defaults], fold, best = job.earlier, job.fold, None
    loss, fixed = METRICS[fold.config.metric].loss, contender.main_names(job.params)
    with quiet_optuna() as optuna:
        study = optuna.create_study(sampler=seeded_sampler(fold.config.seed))
        study.add_trial(optuna.trial.create_trial(value=loss(defaults.outcome.valid_score)))
        start = time.monotonic()
        deadline = start + (budget.timeout or math.inf)
        while len(study.trials) < (budget.trials or math.inf) and time.monotonic() < deadline:
            trial = study.ask()
            params = suggest(trial, SPACES[job.contender], fixed) | job.params
            fit = contender.fit(fold.train, fold.valid, params, deadline)
            trial_loss = loss(_score(contender, fit.model, fold.valid))
            best = fit if trial_loss < study.best_value else best
            study.tell(trial, trial_loss)
    tuning_seconds = time.monotonic() - start

    if best is None and defaults.model_path.exists():
        shutil.copyfile(defaults.model_path, job.model_path)
    outcome = defaults.outcome if best is None else _measure(contender, job, best)
    return replace(outcome, trials=len(study.trials), tuning_seconds=tuning_seconds)


def _blend(blender: Contender, job: Job) -> Outcome:
    config, parts, blend = job.fold.config, job.earlier, nnboost.blend  # its import is not timed
    models = [make_contender(part.contender, config).load(part.model_path) for part in parts]
    fit = Fit(config, {"models": [part.contender for part in parts]}, best_round=0)
    fit.finish(blend(models, blender.dataset(job.fold.valid)))
    fit.seconds += sum(part.outcome.fit_seconds for part in parts)
    fit.seconds -= job.fold.seconds_before_fit  # which its trees have counted
    return replace(
        _measure(blender, job, fit),
        out_of_time=any(part.outcome.out_of_time for part in parts),
        trials=sum(part.outcome.trials for part in parts),
        tuning_seconds=sum(part.outcome.tuning_seconds for part in parts),
    )


def _score(contender: Contender, model: Any, part: Part) -> float:
    predicted = contender.predict(model, part).astype(float)
    return METRICS[contender.config.metric].compute(part.label, predicted, part.query, part.weight)


def _measure(contender: Contender, job: Job, fit: Fit) -> Outcome:
    config, test = job.fold.config, job.fold.test
    valid_score = _score(contender, fit.model, job.fold.valid)  # which warms prediction up
    timings: list[float] = []
    while len(timings) < 3 and sum(timings) < 0.1:
        start = time.perf_counter()
        predicted = contender.predict(fit.model, test)
        timings.append(time.perf_counter() - start)
    if not (np.isfinite(predicted).all() and math.isfinite(valid_score)):
        raise NNBoostError("Some predictions are not finite")
    contender.save(fit.model, job.model_path)
    answers = (test.label, predicted.astype(float), test.query)
    predict_seconds = min(timings) + job.fold.seconds_before_predict
    shown = {fit.best_round, *np.geomspace(1, len(fit.history) or 1, _CURVE_POINTS).round()}
    return Outcome(
        scores={
            name: METRICS[name].compute(*answers, test.weight)
            for name in METRICS_BY_TASK[config.task]
        },
        jackknife=jackknife(METRICS[config.metric], *answers, job.fold.test_blocks, test.weight),
        valid_score=valid_score,
        curve=[(n, y) for n, y in enumerate(fit.history, 1) if n in shown and math.isfinite(y)],
        params=fit.params,
        rounds=fit.best_round,
        fit_seconds=fit.seconds + job.fold.seconds_before_fit,
        predict_seconds_per_1000_rows=1000 * predict_seconds / len(test.label),
        model_bytes=job.model_path.stat().st_size,
        out_of_time=fit.out_of_time,
    )
