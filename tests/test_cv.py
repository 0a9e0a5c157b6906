import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import KFold
from small_tasks import dataset, scripted_metric, small, table

import nnboost
from nnboost import NNBoostError

FRAME, LABEL = table()


class FoldsSeen(Exception):
    pass


def first_test_rows(library, objective, group, **arguments):
    def report(train_set, valid_set, params):
        raise FoldsSeen(list(valid_set.used_indices))

    data = library.Dataset(FRAME, LABEL > 2, group=group, params={"verbose": -1})
    with pytest.raises(FoldsSeen) as seen:
        library.cv({"objective": objective, "verbose": -1}, data, fpreproc=report, **arguments)
    return seen.value.args[0]


@pytest.mark.parametrize(
    ("objective", "group", "arguments"),
    [
        ("binary", None, {"seed": 3}),
        ("regression", None, {"stratified": False, "nfold": 7, "seed": 4}),
        ("regression", None, {"stratified": False, "shuffle": False}),
        ("lambdarank", [10, 30] * 6, {"nfold": 3}),
    ],
)
def test_the_folds_are_lightgbms(objective, group, arguments):
    lightgbm = pytest.importorskip("lightgbm")
    expected = first_test_rows(lightgbm, objective, group, **arguments)
    assert first_test_rows(nnboost, objective, group, **arguments) == expected


def test_the_result_is_that_of_separate_runs_on_each_fold():
    folds, errors = list(KFold(2).split(FRAME)), []
    for train, test in folds:
        booster = nnboost.train(small(), nnboost.Dataset(FRAME.iloc[train], LABEL[train]), 2)
        errors.append(np.abs(booster.predict(FRAME.iloc[test]) - LABEL[test]).mean())
    record = {}
    result = nnboost.cv(
        small(eval_metric="l2"),
        dataset(),
        2,
        folds=iter(folds),
        metrics="mae",
        eval_train_metric=True,
        callbacks=[nnboost.record_evaluation(record)],
    )
    assert list(result) == ["train l1-mean", "train l1-stdv", "valid l1-mean", "valid l1-stdv"]
    assert_allclose(result["valid l1-mean"][-1], np.mean(errors), rtol=1e-6)
    assert_allclose(result["valid l1-stdv"][-1], np.std(errors), atol=1e-6)
    assert record["valid"]["l1-mean"] == result["valid l1-mean"]


@pytest.mark.parametrize("library", ["nnboost", "lightgbm"])
def test_early_stopping_cuts_the_curves_and_the_boosters_survive_saving(library, tmp_path):
    library = pytest.importorskip(library)
    result = nnboost.cv(
        small(metric="None"),
        dataset(),
        folds=KFold(2),
        feval=scripted_metric([2, 4, 1, 3, 2, 2]),
        callbacks=[
            library.early_stopping(1, verbose=False),
            library.reset_parameter(eta=[0.2] * 100),
        ],
        return_cvbooster=True,
    )
    cvbooster = result.pop("cvbooster")
    assert result == {"valid scripted-mean": [3, 2], "valid scripted-stdv": [1, 1]}
    assert (cvbooster.best_iteration, cvbooster.current_iteration()) == (2, [3, 3])
    cvbooster.save_model(tmp_path / "folds")
    for loaded in (
        nnboost.CVBooster(tmp_path / "folds"),
        nnboost.CVBooster().model_from_string(cvbooster.model_to_string()),
        pickle.loads(pickle.dumps(cvbooster)),
    ):
        assert loaded.best_iteration == 2
        assert_array_equal(loaded.predict(FRAME), cvbooster.predict(FRAME, num_iteration=2))


def test_each_folds_best_round_counts_those_of_the_init_model():
    result = nnboost.cv(
        small(metric="None", early_stopping_round=1),
        dataset(),
        folds=KFold(2),
        feval=scripted_metric([1, 1, 2, 2]),
        init_model=nnboost.train(small(), dataset(seed=1), 2),
        return_cvbooster=True,
    )
    assert [booster.best_iteration for booster in result["cvbooster"].boosters] == [3, 3]


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({}, NNBoostError, "stratified=False"),
        ({"nfold": 1}, NNBoostError, "nfold=1"),
        ({"folds": []}, NNBoostError, "empty"),
        ({"folds": 3}, AttributeError, "folds should be"),
    ],
)
def test_a_bad_argument_is_named(arguments, error, message):
    with pytest.raises(error, match=message):
        nnboost.cv(small(), dataset(), 1, **arguments)
