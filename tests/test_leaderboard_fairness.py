"""The parts of a comparison that decide whether it is fair. No process is started here."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

import nnboost
from nnboost._data.task import make_task
from nnboost.leaderboard.contenders import Fit, library_of, make_contender
from nnboost.leaderboard.data import BenchmarkData, DataSummary
from nnboost.leaderboard.job import Budget, FinishedRun, Job, Outcome, RunConfig
from nnboost.leaderboard.preparation import for_trees
from nnboost.leaderboard.results import _snippet
from nnboost.leaderboard.run import perform
from nnboost.leaderboard.scoring import METRICS, jackknife, noise_margin
from nnboost.leaderboard.splits import make_splits, sample_rows
from nnboost.leaderboard.standings import Entry, Overall, Standings
from nnboost.leaderboard.verdict import overall_verdict, set_verdict

SMALL = {"hidden_size": 16, "num_members": 2}


def awkward_table(n_rows=300, seed=0):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "size [m²], net": rng.normal(size=n_rows),
            "town": rng.choice(["Ås", "Bø", None], n_rows),
            "sold": pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(0, 60, n_rows), "D"),
            "new": pd.array(rng.choice([True, False, None], n_rows), "boolean"),
            "ratio": np.where(rng.random(n_rows) < 0.05, np.inf, 1.0),
            "blank": pd.array([None] * n_rows, "string"),
            "owner": rng.integers(0, 30, n_rows),
        }
    )
    signal = table["size [m²], net"] + (table["town"] == "Ås") + rng.normal(0, 0.2, n_rows)
    return table, signal.to_numpy()


def task_for(task, weighted=False):
    table, signal = awkward_table()
    grade = np.digitize(signal, [0, 1])
    target = {"regression": signal, "binary": np.where(signal > 0, "yes", "no")}.get(task, grade)
    weight = np.where(table["ratio"] > 1, 0, 1 + 9 * (signal > 1) + table["owner"] % 3)
    query = "owner" if task == "ranking" else None
    return make_task(table, target, task=task, query=query, weight=weight if weighted else None)


def fold_for(task, metric, weighted=False):
    problem = task_for(task, weighted)
    config = RunConfig(task, len(problem.classes), metric, 4, 2, None, 1, 0)
    return BenchmarkData("x", problem, config, 1, None).fold(0)


def regression_data(table, label, **roles):
    config = RunConfig("regression", 0, "rmse", 4, 2, None, 1, 0)
    return BenchmarkData("x", make_task(table, label, **roles), config, 1, None)


def as_given_to(name, fold):
    return fold if name == "gbnn" else for_trees(fold, keep_originals=False)


@pytest.mark.parametrize("n_folds", [1, 2, 5])
@pytest.mark.parametrize("max_rows", [None, 200])
@pytest.mark.parametrize(
    "roles",
    [
        {},
        {"group": "owner"},
        {"time": "sold"},
        {"query": "owner"},
        {"query": "owner", "time": "day"},
    ],
)
def test_no_row_group_or_moment_is_in_two_parts(roles, max_rows, n_folds):
    table, signal = awkward_table(seed=n_folds)
    table["day"] = table["owner"] // 2
    problem = make_task(table, np.digitize(signal, [0, 1]), **roles)
    rows = sample_rows(problem, max_rows, seed=1)
    splits = make_splits(problem, rows, n_folds, seed=1)
    tested = np.concatenate([split.test for split in splits])
    assert len(splits) == n_folds
    assert len(set(tested)) == len(tested)
    assert 0 <= len(rows) - (max_rows or 300) < 40
    if n_folds > 1 and "time" not in roles:
        assert set(tested) == set(rows)
    for split in splits:
        parts = (split.train, split.valid, split.test)
        for column in (table.reset_index()[name] for name in ("index", *roles.values())):
            values = [set(column[part]) for part in parts]
            assert len(set.union(*values)) == sum(map(len, values))
        if "time" in roles:
            train, valid, test = (table[roles["time"]][part] for part in parts)
            assert train.max() < valid.min() <= valid.max() < test.min()


def test_scores_equal_scikit_learns():
    rng = np.random.default_rng(0)
    label, query = rng.integers(0, 3, 200), np.repeat(np.arange(10), 20)
    by_class, tied = rng.dirichlet(np.ones(3), 200), rng.integers(1, 9, 200) / 10
    binary, scores = label % 2, by_class[:, 0]
    for name, truth, predicted, expected in [
        ("rmse", label, tied, metrics.root_mean_squared_error(label, tied)),
        ("mae", label, tied, metrics.mean_absolute_error(label, tied)),
        ("logloss", label, by_class, metrics.log_loss(label, by_class)),
        ("logloss", binary, tied, metrics.log_loss(binary, tied)),
        ("error", label, by_class, metrics.zero_one_loss(label, by_class.argmax(axis=1))),
        ("auc", binary, tied, metrics.roc_auc_score(binary, tied)),
        (
            "ndcg",
            label,
            scores,
            metrics.ndcg_score(2 ** label.reshape(10, 20) - 1, scores.reshape(10, 20), k=10),
        ),
    ]:
        assert METRICS[name].compute(truth, predicted, query) == pytest.approx(expected), name


@pytest.mark.parametrize("name", ["gbnn", "lightgbm", "xgboost", "catboost"])
@pytest.mark.parametrize(
    ("task", "metric"),
    [
        ("regression", "mae"),
        ("binary", "auc"),
        ("binary", "logloss"),
        ("multiclass", "error"),
        ("ranking", "ndcg"),
    ],
)
@pytest.mark.parametrize("weighted", [False, True])
def test_every_library_stops_on_the_score_that_it_is_ranked_by(name, task, metric, weighted):
    pytest.importorskip(library_of(name))
    fold = as_given_to(name, fold_for(task, metric, weighted))
    contender = make_contender(name, fold.config)
    fitted = contender.fit(fold.train, fold.valid, SMALL if name == "gbnn" else {})
    predicted = contender.predict(fitted.model, fold.valid)
    score = METRICS[metric].compute(
        fold.valid.label, predicted, fold.valid.query, fold.valid.weight
    )
    best = min(fitted.history, key=METRICS[metric].loss)
    # CatBoost puts the least relevant of tied rows first, where the others keep the rows' order.
    assert score == pytest.approx(
        best, abs=0.1 if (name, task) == ("catboost", "ranking") else 1e-5
    )


@pytest.mark.parametrize("name", METRICS)
def test_a_weight_counts_as_so_many_copies(name):
    rng, weight = np.random.default_rng(0), np.repeat([1, 3, 1, 2], 10)
    label, predicted, query = rng.integers(2, size=40), rng.random(40).round(1), np.arange(40) // 10
    copied = np.repeat(np.arange(40).reshape(4, 10), [1, 3, 1, 2], axis=0).ravel()
    expected = METRICS[name].compute(label[copied], predicted[copied], np.arange(70) // 10)
    assert METRICS[name].compute(label, predicted, query, weight) == pytest.approx(expected)


def test_weights_are_checked_and_tell_stored_runs_apart():
    def data(weight):
        return regression_data(*awkward_table(), weight=weight)

    ones = np.ones(300)
    assert len({data(weight).fingerprint for weight in (None, ones, 2 * ones)}) == 3
    assert "200 weighted rows" in str(data(np.arange(300) % 3).summary)
    for weight, message in [(0 * ones, "Every weight"), (4 - np.arange(300), "negative.* row 6")]:
        with pytest.raises(nnboost.NNBoostError, match=message):
            data(weight)


def test_trees_get_numbers_for_texts_and_vectors_and_still_blend(tmp_path):
    pytest.importorskip("lightgbm")
    pytest.importorskip("xgboost")
    rng = np.random.default_rng(0)
    is_good, place = rng.random(200) < 0.5, rng.normal(size=(200, 3))
    notes = [
        f"order {i} was {'superb' if good else 'awful'} today" for i, good in enumerate(is_good)
    ]
    table = pd.DataFrame({"note": [None, *notes[1:]], "place": [*place[:-1], None]})
    table["town"] = rng.choice(["Ås", "Bø"], 200)
    task = make_task(table, 4 * is_good + place[:, 1])
    fold = BenchmarkData(
        "x", task, RunConfig("regression", 0, "rmse", 20, 5, None, 1, 0), 1, None
    ).fold(0)
    assert fold.train.features["note"].str.startswith("order").any()

    prepared = for_trees(fold, keep_originals=False)
    assert prepared.test.features.shape == (40, 1 + 64 + 3)
    others = fold.test.tree_features.assign(tree_feature_0="other")
    blind = replace(fold, test=replace(fold.test, tree_features=others))
    assert for_trees(blind, keep_originals=False).train.features.equals(prepared.train.features)

    runs = []
    for name in ("gbnn", "lightgbm", "xgboost", "blend"):
        job = Job(name, fold, SMALL if name == "gbnn" else {}, tmp_path / name, earlier=tuple(runs))
        runs.append(FinishedRun(name, perform(job), job.model_path))
    assert runs[2].outcome.scores["rmse"] < 0.9  # Without either column it would be above 1.
    assert runs[3].outcome.valid_score <= min(run.outcome.valid_score for run in runs[:3]) + 1e-6


def test_nnboost_gets_the_users_columns_and_groups_and_trees_get_the_same_numbers():
    table, signal = awkward_table()
    table["fee"] = [f"{i}%" for i in range(300)]
    fold = regression_data(table, signal, group="owner").fold(0)
    rows = fold.train.features.index
    dataset = make_contender("gbnn", fold.config).dataset(fold.train)
    pd.testing.assert_frame_equal(dataset.data, table.drop(columns="owner").loc[rows])
    groups = pd.factorize(dataset.holdout_group)[0]
    np.testing.assert_array_equal(groups, pd.factorize(table["owner"][rows])[0])

    _, town, sold, *_, fee = (column for _, column in as_given_to("", fold).train.features.items())
    assert list(town.cat.categories) == [0, 1]
    np.testing.assert_array_equal(sold, [day.timestamp() for day in table["sold"][rows]])
    np.testing.assert_allclose(fee, rows / 100)


def test_a_stored_run_is_not_reused_if_only_nnboost_would_see_the_change():
    table, signal = awkward_table()
    in_seconds = table.assign(sold=[day.timestamp() for day in table["sold"]])
    renamed = table.replace({"town": {"Ås": "Ål"}})
    tables = (table, table.copy(), in_seconds, renamed)
    assert len({regression_data(each, signal).fingerprint for each in tables}) == 3


def test_a_fit_ends_when_patience_or_time_runs_out():
    config = RunConfig("binary", 2, "auc", 100, 2, None, 1, 0)
    patient, hurried = Fit(config, {}), Fit(config, {}, deadline=-np.inf)
    assert [patient.should_stop(auc) for auc in (0.6, 0.8, 0.7, 0.8)] == [False, False, False, True]
    assert (patient.best_round, patient.out_of_time) == (2, False)
    assert (hurried.should_stop(0.6), hurried.out_of_time) == (True, True)


def run(name, fold, folder, **options):
    params = SMALL if name == "gbnn" else {}
    job = Job(name, fold, params, folder / f"model{len(options)}", **options)
    return FinishedRun(name, perform(job), job.model_path)


@pytest.mark.parametrize("name", ["gbnn", "lightgbm", "xgboost", "catboost"])
def test_tuning_ignores_test_rows_and_its_pasted_parameters_give_its_model(name, tmp_path):
    library = pytest.importorskip(library_of(name))
    pytest.importorskip("optuna")
    fold = fold_for("regression", "rmse")
    defaults = run(name, fold, tmp_path)
    tuned = run(name, fold, tmp_path, budget=Budget(3, None), earlier=[defaults])
    spoiled = replace(fold, test=replace(fold.test, label=-fold.test.label))
    blind = run(name, spoiled, tmp_path, budget=Budget(3, None), earlier=[defaults])
    assert (tuned.outcome.params, tuned.outcome.rounds) == (
        blind.outcome.params,
        blind.outcome.rounds,
    )
    assert tuned.outcome.trials == 3
    assert tuned.outcome.valid_score <= defaults.outcome.valid_score

    contender, fold = make_contender(name, fold.config), as_given_to(name, fold)
    scope = {library.__name__: library, "train_set": contender.dataset(fold.train)}
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path)  # CatBoost leaves a folder of logs
        exec(_snippet(Entry(name, True, [tuned])), scope)
    predicted = contender.predict(scope["booster"], fold.test)
    rmse = metrics.root_mean_squared_error(fold.test.label, predicted)
    assert rmse == pytest.approx(tuned.outcome.scores["rmse"], rel=1e-3)


@pytest.mark.parametrize("name", ["gbnn", "lightgbm", "xgboost", "catboost"])
def test_a_parameter_fixed_under_an_alias_is_not_searched(name):
    pytest.importorskip(library_of(name))
    assert make_contender(name, None).main_names({"eta": 0.1}) == {"learning_rate"}


def test_equally_good_models_are_called_different_about_one_time_in_twenty():
    rng, label, block = np.random.default_rng(0), np.zeros(300), np.arange(300) // 10
    rmse, false_alarms = METRICS["rmse"], []
    for _ in range(300):
        pair = rng.normal(size=300) + rng.normal(0, 0.3, size=(2, 300))
        gap = rmse.compute(label, pair[0], label) - rmse.compute(label, pair[1], label)
        first, second = ([jackknife(rmse, label, each, label, block)] for each in pair)
        false_alarms.append(abs(gap) > noise_margin([gap], first, second))
    assert 0.02 < np.mean(false_alarms) < 0.1


def standings(name="x", metric="rmse", **scores):
    def saved(score):
        outcome = Outcome({metric: score}, [score] * 2, score, [], {}, 1, 1.0, 1.0, 1, False)
        return FinishedRun("", outcome, Path())

    entries = [
        Entry(contender, False, [saved(score) for score in folds], None if folds else "It broke")
        for contender, folds in scores.items()
    ]
    return Standings(DataSummary(name, "y", "regression", metric, 100, 2, "random", 2), entries)


def test_the_verdict_names_a_winner_only_beyond_the_noise():
    clear = set_verdict(standings(gbnn=[0.89, 1.81], lightgbm=[1.0, 2.0]))
    assert str(clear) == (
        "nnboost gbnn wins.\nnnboost gbnn is 10.0% better than LightGBM in RMSE, "
        "which is beyond the noise (±5.3%)."
    )
    close = set_verdict(standings(gbnn=[0.8, 1.1], lightgbm=[1.0, 1.0]))
    assert close.headline == "No clear winner: nnboost gbnn leads LightGBM within the noise"
    both = set_verdict(standings(gbnn=[0.8, 1.1], blend=[1.0, 1.0], lightgbm=[2.0, 2.0]))
    assert both.headline == "nnboost gbnn beats the trees, and leads Blend within the noise"
    by_auc = set_verdict(standings(metric="auc", gbnn=[0.8, 0.8], lightgbm=[0.9, 0.9]))
    assert by_auc.headline == "LightGBM wins"
    assert set_verdict(standings(gbnn=[])).headline == "No contender finished"


def test_over_several_sets_a_failure_ranks_last_and_few_wins_prove_nothing():
    sets = [standings(f"set {i}", gbnn=[1, 1], lightgbm=[2, 2], xgboost=[3, 3]) for i in range(6)]
    mixed = Overall([sets[0], standings(gbnn=[], lightgbm=[2, 2], xgboost=[8, 8])])
    assert mixed.table["mean_rank"].to_dict() == {
        "LightGBM": 1.5,
        "nnboost gbnn": 2,
        "XGBoost": 2.5,
    }
    assert mixed.table["wins"].tolist() == [1, 1, 0]
    assert mixed.table.loc["XGBoost", "loss_ratio"] == pytest.approx(np.sqrt(1.5 * 4))
    assert overall_verdict(Overall(sets[:5])).headline.startswith("No clear winner")
    assert overall_verdict(Overall(sets)).headline == "nnboost gbnn wins over 6 data sets"


@pytest.mark.parametrize(
    ("request_", "message"),
    [
        ({"target": "prize"}, "did you mean 'price'"),
        ({"target": "town"}, "'town' is missing in data row"),
        ({"contenders": ["lightgmb"]}, "did you mean 'lightgbm'"),
        ({"params": {"lightgmb": {"num_leaves": 3}}}, "did you mean 'lightgbm'"),
        ({"params": {"metric": "l1"}}, "In a comparison"),
        ({"metric": "auc"}, "does not suit a regression"),
        ({"task": "ranking"}, "query"),
        ({"query": "owner"}, "not a grade"),
        ({"folds": 0}, "folds must be at least 1"),
        ({"folds": 40, "group": "owner"}, "too few groups"),
        ({"max_rows": 10}, "at least 30 rows"),
        ({"time": ["01/02/2024"] * 300}, "not a number or a date"),
    ],
)
def test_a_bad_request_is_refused_before_anything_is_written(request_, message, tmp_path):
    table, signal = awkward_table()
    with pytest.raises(nnboost.NNBoostError, match=message):
        nnboost.compare(
            table.assign(price=signal), out=tmp_path / "out", **{"target": "price"} | request_
        )
    assert not (tmp_path / "out").exists()
