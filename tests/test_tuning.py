import itertools
import subprocess
import sys
from functools import partial

import numpy as np
import pytest

import nnboost
from nnboost._boosting.settings import resolve
from nnboost._params import details, parse
from nnboost._params.search_space import METHOD_SPACES, Range

optuna = pytest.importorskip("optuna")

SMALL = {"hidden_size": 16, "num_members": 2, "verbosity": -1, "num_threads": 1}
X = np.random.default_rng(0).normal(size=(300, 4))
Y = X[:, 0] * X[:, 1] + X[:, 2]


def tune(params=(), label=Y, **options):
    train, valid = nnboost.Dataset(X[:200], label[:200]), nnboost.Dataset(X[200:], label[200:])
    return nnboost.tune(SMALL | dict(params), train, 3, [valid], **options)


def finished(study):
    return [trial for trial in study.trials if trial.state.name in ("COMPLETE", "PRUNED")]


def test_the_first_trial_is_the_defaults_and_the_best_is_refitted():
    best_params, booster, study = tune(n_trials=3)
    history = {}
    train, valid = nnboost.Dataset(X[:200], Y[:200]), nnboost.Dataset(X[200:], Y[200:])
    nnboost.train(SMALL, train, 3, [valid], callbacks=[nnboost.record_evaluation(history)])
    assert study.trials[0].value == pytest.approx(min(history["valid_0"]["l2"]))
    assert len({trial.value for trial in study.trials}) == 3
    predicted = booster.predict(X[200:])
    assert np.mean((predicted - Y[200:]) ** 2) == pytest.approx(study.best_value, rel=1e-5)
    np.testing.assert_array_equal(nnboost.train(best_params, train).predict(X[200:]), predicted)


def test_what_the_user_sets_is_not_searched_under_any_alias():
    best_params, _, study = tune({"eta": 0.2, "early_stopping_rounds": 2}, n_trials=2)
    assert study.trials[1].params
    assert not {"learning_rate", "hidden_size"} & set(study.trials[1].params)
    assert best_params["learning_rate"] == 0.2


def test_without_a_validation_set_trials_are_cross_validated_in_the_metrics_direction():
    params, data = SMALL | {"objective": "binary", "metric": "auc"}, nnboost.Dataset(X, Y > 0)
    study = nnboost.tune(params, data, 2, n_trials=1, nfold=2).study
    assert study.direction.name == "MAXIMIZE"
    assert study.best_value == pytest.approx(
        max(nnboost.cv(params, data, 2, nfold=2)["valid auc-mean"])
    )


def test_a_time_budget_that_is_already_spent_still_gives_the_defaults():
    assert [trial.params for trial in tune(timeout=1e-6).study.trials] == [{}]


def test_a_resumed_study_equals_an_uninterrupted_one(tmp_path):
    tune(n_trials=2, storage=tmp_path / "study.db")
    resumed = tune(n_trials=3, storage=f"sqlite:///{tmp_path}/study.db").study
    whole = tune(n_trials=3).study
    assert [(t.params, t.value) for t in resumed.trials] == [
        (t.params, t.value) for t in whole.trials
    ]
    with pytest.raises(nnboost.NNBoostError, match="differs from this one in its data"):
        tune(label=-Y, n_trials=4, storage=tmp_path / "study.db")


def test_a_stored_study_notices_one_cell_a_weight_or_other_folds_and_holds_no_rows(tmp_path):
    def run(rows=X, weight=None, cut=100):
        folds = [(np.arange(cut), np.arange(cut, 300))]
        params = SMALL | {"objective": partial(squared_error, label=Y[:cut]), "metric": "l2"}
        data = nnboost.Dataset(rows, Y, weight=weight)
        return nnboost.tune(params, data, 1, n_trials=1, folds=folds, storage=tmp_path / "s.db")

    def squared_error(scores, data, label):
        return scores - data.get_label(), np.ones(len(scores))

    assert len(run().study.trials) == len(run().study.trials) == 1
    assert f"{Y[0]:.8f}"[:7].encode() not in (tmp_path / "s.db").read_bytes()
    changed = X.copy()
    changed[7, 3] += 1e-9
    for change in ({"rows": changed}, {"weight": 1 + (Y > 0)}):
        with pytest.raises(nnboost.NNBoostError, match="differs from this one in its data:"):
            run(**change)
    with pytest.raises(nnboost.NNBoostError, match="folds"):
        run(cut=101)


def test_the_defaults_run_again_if_their_trial_died(tmp_path):
    calls = itertools.count()

    def dying(predicted, data):
        if next(calls) == 1:
            raise KeyboardInterrupt
        return "zero", 0.0, False

    with pytest.raises(KeyboardInterrupt):
        tune(n_trials=2, storage=tmp_path / "study.db", feval=dying)
    study = tune(n_trials=2, storage=tmp_path / "study.db", feval=dying).study
    assert [bool(trial.params) for trial in finished(study)] == [True, False]


@pytest.mark.slow
def test_two_processes_share_a_new_study_and_load_no_lightgbm(tmp_path):
    search = f"""
x = np.random.default_rng(0).normal(size=(100, 2))
data, storage = nnboost.Dataset(x, x[:, 0]), {str(tmp_path / "study.db")!r}
nnboost.tune({SMALL}, data, 1, nfold=2, n_trials=4, storage=storage)
"""
    script = f"""
import sys, numpy as np, optuna.storages, sklearn.model_selection, nnboost.tuning
print(flush=True)
{search}
assert "lightgbm" not in sys.modules
"""
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as other:
        other.stdout.readline()  # it has done its imports, so the two start together
        exec(search)
    assert other.returncode == 0
    study = optuna.load_study(study_name="nnboost", storage=f"sqlite:///{tmp_path}/study.db")
    drawn = [str(trial.params) for trial in finished(study) if trial.params]
    assert len(finished(study)) in (4, 5)
    assert len(set(drawn)) == len(drawn) >= 2


def _extremes(values):
    return (values.low, values.high) if isinstance(values, Range) else (values.value,)


def test_every_tenth_trial_tries_the_best_preset_unless_one_is_set():
    study = optuna.create_study()
    drawn = [nnboost.suggest_params(study.ask()).get("preset") for _ in range(19)]
    assert drawn == [None] * 9 + ["best"] + [None] * 9
    assert study.trials[9].params["preset"] == "best"
    assert nnboost.suggest_params(study.ask(), fixed={"preset": "fast"})["preset"] == "fast"


@pytest.mark.parametrize("method", METHOD_SPACES)
def test_every_searched_parameter_acts_on_its_method_and_is_in_range(method):
    for name, values in METHOD_SPACES[method].items():
        assert method in (details(name)["methods"] or [method])
        for value in values if isinstance(values, tuple) else _extremes(values):
            assert getattr(parse({"boosting": method, name: value}), name) == value
    params = nnboost.suggest_params(optuna.create_study().ask(), method, fixed=SMALL)
    assert params.items() >= (SMALL | {"boosting": method}).items()
    predicted = nnboost.train(params, nnboost.Dataset(X, Y), 2).predict(X)
    assert np.mean((predicted - Y) ** 2) < Y.var()


@pytest.mark.parametrize("method", METHOD_SPACES)
def test_the_searched_ranges_hold_the_defaults(method):
    space, group = METHOD_SPACES[method], resolve(parse({"boosting": method}), 10_000, 1).groups[0]
    defaults = {
        "optimizer_rate": group.learner.rate,
        "weight_decay": group.learner.weight_decay,
        "input_dropout": group.learner.dropout[0],
        "relearn_fraction": group.relearn_fraction,
    }
    assert method == "gbnn" or group.learner.hidden_widths[0] in space["hidden_size"]
    for name in defaults.keys() & space.keys():
        assert space[name].low <= defaults[name] < space[name].high


def pruning_callback(source, trial):
    if source == "ours":
        return nnboost.PruningCallback(trial, "l2")
    pytest.importorskip("lightgbm")
    return pytest.importorskip("optuna_integration").LightGBMPruningCallback(trial, "l2")


@pytest.mark.parametrize("source", ["ours", "optuna's"])
@pytest.mark.parametrize("in_cv", [False, True])
def test_a_poor_trial_is_pruned(source, in_cv):
    trial = optuna.create_study(pruner=optuna.pruners.ThresholdPruner(upper=0.0)).ask()
    data, callbacks = nnboost.Dataset(X, Y), [pruning_callback(source, trial)]
    options = (
        {"nfold": 2, "stratified": False} if in_cv else {"valid_sets": [data.subset(range(50))]}
    )
    with pytest.raises(optuna.TrialPruned):
        (nnboost.cv if in_cv else nnboost.train)(SMALL, data, 3, callbacks=callbacks, **options)
    assert list(trial.study.trials[0].intermediate_values) == [0]


@pytest.mark.parametrize(
    ("direction", "metric", "message"),
    [("maximize", "l2", "direction='minimize'"), ("minimize", "auc", "reports l2 on valid_0")],
)
def test_pruning_on_the_wrong_metric_is_refused(direction, metric, message):
    callback = nnboost.PruningCallback(optuna.create_study(direction=direction).ask(), metric)
    with pytest.raises(nnboost.NNBoostError, match=message):
        nnboost.train(
            SMALL, nnboost.Dataset(X, Y), 1, [nnboost.Dataset(X, Y)], callbacks=[callback]
        )


def test_bad_requests_are_refused_and_harm_no_file(tmp_path):
    other = tmp_path / "notes.txt"
    other.write_text("not a database\n" * 20)
    with pytest.raises(nnboost.NNBoostError, match="n_trials must be positive"):
        tune(n_trials=0)
    with pytest.raises(nnboost.NNBoostError, match="needs a metric"):
        tune({"metric": "None"}, n_trials=1)
    with pytest.raises(nnboost.NNBoostError, match="not a database"):
        tune(n_trials=1, storage=other)
    assert other.read_text() == "not a database\n" * 20
