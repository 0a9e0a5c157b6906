import pickle
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from small_tasks import METHODS, dataset, scripted_metric, small, table

import nnboost
from nnboost import NNBoostError
from nnboost.basic import EvalResult
from nnboost.callback import CallbackEnv

FRAME, LABEL = table(60, seed=1)


@pytest.fixture(params=["nnboost", "lightgbm"])
def library(request):
    """The maker of the callbacks."""
    return pytest.importorskip(request.param)


def replay(callback, curves):
    """Show a callback the (rounds, sets, metrics) values. Return where it stops and its best."""
    model = SimpleNamespace(_train_data_name="training")
    for i, values in enumerate(curves):
        results = [
            EvalResult(f"set{s}", f"m{m}", v, m == 1) for (s, m), v in np.ndenumerate(values)
        ]
        try:
            callback(CallbackEnv(model, {}, i, 0, len(curves), results))
        except Exception as stop:
            return i, stop.best_iteration, [tuple(result) for result in stop.best_score]


@pytest.mark.parametrize("seed", range(30))
def test_early_stopping_decides_and_speaks_as_lightgbms_does(seed, capsys):
    lightgbm = pytest.importorskip("lightgbm", "4.7")
    rng = np.random.default_rng(seed)
    curves = (rng.normal(size=(12, 2, 2)) + np.array([-1, 1])).cumsum(axis=0).round()
    arguments = (int(rng.integers(1, 5)), seed % 2 == 0, True, [0.0, 1.0, [0.0, 2.0]][seed % 3])
    ours, said = replay(nnboost.early_stopping(*arguments), curves), capsys.readouterr().out
    assert ours == replay(lightgbm.early_stopping(*arguments), curves)
    assert (
        said.splitlines()[1:] == capsys.readouterr().out.splitlines()[1 - len(said.splitlines()) :]
    )


def test_early_stopping_skips_the_training_set_and_cuts_the_model(library):
    train_set = dataset()
    # The training set's value, then the validation set's, for each round.
    feval = scripted_metric([0, 5, 0, 4, 0, 3, 0, 3, 0, 3, 0, 0])
    booster = nnboost.train(
        small(metric="None"),
        train_set,
        20,
        valid_sets=[train_set, dataset(60, seed=1)],
        valid_names=["fit", "held out"],
        feval=feval,
        callbacks=[library.early_stopping(2, verbose=False)],
    )
    assert booster.best_iteration == booster.current_iteration() == 3
    assert booster.best_score == {"fit": {"scripted": 0}, "held out": {"scripted": 3}}
    assert_array_equal(booster.predict(FRAME), nnboost.train(small(), train_set, 3).predict(FRAME))


def test_early_stopping_needs_a_validation_set(library):
    train_set, stop = dataset(), library.early_stopping(1)
    with pytest.warns(UserWarning, match="Only training set found"):
        booster = nnboost.train(small(), train_set, 2, valid_sets=train_set, callbacks=[stop])
    assert (booster.best_iteration, booster.current_iteration()) == (0, 2)
    with pytest.raises(ValueError, match="at least one dataset and eval metric"):
        nnboost.train(small(), train_set, 2, callbacks=[stop])


def test_early_stopping_from_params_keeps_all_rounds_on_request():
    booster = nnboost.train(
        small(metric="None", n_iter_no_change="2", early_stopping_min_delta=0.5),
        dataset(),
        valid_sets=dataset(60, seed=1),
        feval=scripted_metric([1, 2, 2.2, 2.4], maximize=True),
        keep_training_booster=True,
    )
    assert (booster.best_iteration, booster.current_iteration()) == (2, 4)
    assert_array_equal(booster.predict(FRAME), booster.predict(FRAME, num_iteration=2))


def test_reset_parameter_sets_each_rounds_rate(library):
    scheduled = nnboost.train(
        small(eta=0.9), dataset(), 2, callbacks=[library.reset_parameter(learning_rate=[0.1, 0.02])]
    )
    by_hand = nnboost.Booster(small(), dataset())
    by_hand.update()
    by_hand.reset_parameter({"eta": 0.02}).update()
    assert_array_equal(scheduled.predict(FRAME), by_hand.predict(FRAME))
    assert (scheduled.predict(FRAME) != nnboost.train(small(), dataset(), 2).predict(FRAME)).any()
    with pytest.raises(ValueError, match="Length of list 'eta'"):
        nnboost.train(small(), dataset(), 2, callbacks=[library.reset_parameter(eta=[0.1])])


def test_logging_and_recording(library, capsys):
    record = {"stale": {}}
    nnboost.train(
        small(metric="None"),
        dataset(),
        2,
        valid_sets=dataset(60, seed=1),
        feval=scripted_metric([0.5, 0.25]),
        callbacks=[library.log_evaluation(2), library.record_evaluation(record)],
    )
    assert record == {"valid_0": {"scripted": [0.5, 0.25]}}
    assert capsys.readouterr().out == "[2]\tvalid_0's scripted: 0.25\n"


def test_callbacks_run_by_order_and_any_may_stop_the_run(library):
    calls = []

    def named(name, **attributes):
        def callback(env):
            calls.append((name, env.model.current_iteration()))
            if name == "stop":
                raise library.EarlyStopException(env.iteration, [("mine", "m", 1.0, True)])

        vars(callback).update(attributes)
        return callback

    callbacks = [named("stop", order=5), named("plain"), named("before", before_iteration=True)]
    booster = nnboost.train(small(), dataset(), 5, callbacks=callbacks)
    assert calls == [("before", 0), ("plain", 1), ("stop", 1)]
    assert (booster.best_iteration, booster.best_score) == (1, {"mine": {"m": 1.0}})


def test_callbacks_and_results_survive_pickling():
    stop = pickle.loads(pickle.dumps(nnboost.early_stopping(7)))
    assert (stop.stopping_rounds, stop.order, stop.before_iteration) == (7, 30, False)
    result = pickle.loads(pickle.dumps(EvalResult("valid", "l2", 0.5, False, 0.1)))
    assert (len(result), result.metric_std_dev, result.is_cv_result()) == (5, 0.1, True)


class Crash(Exception):
    pass


def run(path, library=nnboost, crash_at=None, rounds=9, **params):
    """A run whose best round is the second and which stops after the fifth."""
    played, record = [], {}

    def crash(env):
        played.append(env.iteration)
        if env.iteration == crash_at:
            raise Crash

    crash.before_iteration = True
    booster = nnboost.train(
        small(**params),
        dataset(),
        rounds,
        valid_sets=dataset(60, seed=1),
        feval=lambda predictions, data: ("distance", abs(played[-1] - 1), False),
        callbacks=[
            crash,
            library.early_stopping(3, verbose=False),
            library.record_evaluation(record),
            library.reset_parameter(learning_rate=lambda i: 0.1 / (1 + i)),
            *([nnboost.checkpoint(path)] if path else []),
        ],
    )
    predictions = booster.predict(FRAME).tolist()
    return (predictions, booster.best_iteration, booster.best_score, booster.params, record), played


@pytest.mark.parametrize("boosting", METHODS)
def test_a_crashed_run_resumes_to_the_uninterrupted_result(boosting, tmp_path):
    path = tmp_path / "run.nnb"
    with pytest.raises(Crash):
        run(path, crash_at=4, boosting=boosting)
    assert nnboost.Booster(model_file=path).current_iteration() == 4
    expected, _ = run(None, boosting=boosting)
    assert expected[1] == 2
    assert run(path, boosting=boosting) == (expected, [4])
    assert run(path, boosting=boosting) == (expected, [])


def test_lightgbms_callbacks_resume_too(tmp_path):
    lightgbm = pytest.importorskip("lightgbm")
    with pytest.raises(Crash):
        run(tmp_path / "run", lightgbm, crash_at=3, boosting="grownet")
    assert (
        run(tmp_path / "run", lightgbm, boosting="grownet")[0] == run(None, boosting="grownet")[0]
    )


def test_a_checkpoint_can_be_extended_or_resumed_by_hand(tmp_path):
    path, expected = tmp_path / "run", nnboost.train(small(), dataset(), 3).predict(FRAME)
    for rounds, init_model in [(1, None), (2, None), (1, path)]:
        callbacks = [nnboost.checkpoint(path, period=5)]
        booster = nnboost.train(
            small(), dataset(), rounds, init_model=init_model, callbacks=callbacks
        )
    assert_array_equal(booster.predict(FRAME), expected)
    assert_array_equal(nnboost.Booster(model_file=path).predict(FRAME), expected)


def test_a_file_of_another_run_is_refused_and_kept(tmp_path):
    path, callbacks = tmp_path / "run", [nnboost.checkpoint(tmp_path / "run")]
    booster = nnboost.train(small(), dataset(), 2, callbacks=callbacks)
    saved = path.read_bytes()
    for arguments, message in [
        ((small(seed=1), dataset(), 2), "other parameters"),
        ((small(), dataset(seed=1), 2), "other training data"),
        ((small(), dataset(), 2, dataset(seed=1)), "other validation sets"),
        ((small(), dataset(), 1), "already has 2 rounds"),
    ]:
        with pytest.raises(NNBoostError, match=message):
            nnboost.train(*arguments, callbacks=callbacks)
    assert path.read_bytes() == saved
    booster.save_model(path)
    with pytest.raises(NNBoostError, match="not a checkpoint"):
        nnboost.train(small(), dataset(), 2, callbacks=callbacks)


def squared_error(weight_of_low):
    def derivatives(scores, rows):
        weight = np.where(scores < rows.get_label(), weight_of_low, 1.0)
        return weight * (scores - rows.get_label()), weight

    return derivatives


def test_a_checkpoint_knows_every_cell_its_init_model_and_its_objective(tmp_path):
    frame, label = table(600)
    frame["note"], frame["place"] = "a b", [np.ones(2)] * 600
    starts = [nnboost.train(small(), nnboost.Dataset(frame, sign * label), 1) for sign in (1, -1)]

    def train(frame=frame, valid=frame, start=starts[0], weight_of_low=1.0):
        params = small(objective=squared_error(weight_of_low), text_feature=["note"])
        sets = nnboost.Dataset(frame, label), 1, nnboost.Dataset(valid, label)
        callbacks = [nnboost.checkpoint(tmp_path / "run")]
        return nnboost.train(params, *sets, init_model=start, callbacks=callbacks)

    def with_cell(name, value, row=301):
        return frame.assign(**{name: [value if i == row else x for i, x in enumerate(frame[name])]})

    assert_array_equal(train().predict(frame), train().predict(frame))
    for change, message in [
        ({"frame": with_cell("size", 0.5)}, "other training data"),
        ({"frame": with_cell("place", np.zeros(2))}, "other training data"),
        ({"valid": with_cell("note", "c d")}, "other validation sets"),
        ({"start": starts[1]}, "another init_model"),
        ({"weight_of_low": 1.1}, "another custom objective"),
    ]:
        with pytest.raises(NNBoostError, match=message):
            train(**change)


def test_a_crashed_cv_resumes_to_the_uninterrupted_result(tmp_path):
    path, played = tmp_path / "folds", []

    def run_cv(*callbacks, nfold=2):
        callbacks = [lambda env: played.append(env.iteration), *callbacks]
        options = {"nfold": nfold, "stratified": False, "return_cvbooster": True}
        curves = nnboost.cv(small(), dataset(), 3, callbacks=callbacks, **options)
        return np.array(curves.pop("cvbooster").predict(FRAME)).tolist(), curves

    def crash(env):
        if env.iteration == 2:
            raise Crash

    with pytest.raises(Crash):
        run_cv(crash, nnboost.checkpoint(path))
    assert nnboost.CVBooster(model_file=path).current_iteration() == [2, 2]
    played.clear()
    resumed = run_cv(nnboost.checkpoint(path))
    assert played == [2]
    assert resumed == run_cv()
    with pytest.raises(NNBoostError, match="with 2 folds"):
        run_cv(nnboost.checkpoint(path), nfold=3)
    with pytest.raises(NNBoostError, match="folds"):
        nnboost.train(small(), dataset(), 3, callbacks=[nnboost.checkpoint(path)])
