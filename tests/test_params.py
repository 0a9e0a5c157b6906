import warnings
from pathlib import Path

import numpy as np
import pytest

from nnboost import NNBoostError
from nnboost._data.options import data_options
from nnboost._params import Params, aliases_of, overridden, page, parse, warn_about_unused
from nnboost._params.foreign import TREE_ONLY, WITHOUT_COUNTERPART

SPELLINGS = [spelling for name in Params.model_fields for spelling in aliases_of(name)]


def warnings_for(params):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        warn_about_unused(params, parse(params))
    return [str(warning.message) for warning in caught]


def test_the_page_is_current():
    saved = (Path(__file__).parents[1] / "docs" / "parameters.md").read_text(encoding="utf-8")
    assert saved == page.render(), "run: python -m nnboost._params.page docs/parameters.md"


def test_each_spelling_has_one_meaning():
    every = [*SPELLINGS, *TREE_ONLY, *WITHOUT_COUNTERPART]
    assert sorted(every) == sorted(set(every))


def test_data_parameters_come_under_their_main_names():
    params = {"has_header": "true", "cat_column": range(2), "label": 3, "label_column": 1}
    params |= {"weight_column": "", "use_missing": None, "max_bin": 7}
    assert data_options(params) == {
        "header": True,
        "categorical_feature": [0, 1],
        "label_column": 1,
    }
    with pytest.raises(NNBoostError, match="header must be true or false, not 'maybe'"):
        data_options({"has_header": "maybe"})


def test_every_lightgbm_parameter_is_known_with_lightgbms_aliases():
    lightgbm = pytest.importorskip("lightgbm")
    for aliases in lightgbm.basic._ConfigAliases._get_all_param_aliases().values():
        homes = [TREE_ONLY, WITHOUT_COUNTERPART, *map(aliases_of, Params.model_fields)]
        assert any(set(aliases) <= set(home) for home in homes), aliases


def test_a_main_name_beats_its_aliases_and_the_loser_is_named():
    params = {"eta": 0.5, "learning_rate": 0.2, "shrinkage_rate": 0.2}
    assert parse(params).learning_rate == 0.2
    assert warnings_for(params) == [
        "These parameters have no effect (overridden by learning_rate=0.2: eta)"
    ]


def test_strings_numpy_values_and_none_are_understood():
    parsed = parse(
        {"eta": "0.05", "first_metric_only": "true", "seed": np.int64(3), "n_jobs": None}
    )
    assert (parsed.learning_rate, parsed.first_metric_only) == (0.05, True)
    assert (parsed.seed, parsed.num_threads) == (3, 0)


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"eta": -1}, "eta=-1 .* greater than 0"),
        ({"learning_rate": float("nan")}, "learning_rate=nan"),
        ({"boosting": "gblinear"}, "boosting='gblinear'"),
        ({"metric": "rsme"}, "did you mean 'rmse'"),
        ({"mc": [2, 0]}, "mc="),
        ({"mc": "up,down"}, "mc="),
        ({"monotone_constraints": [1], "boosting": "grownet"}, "cannot honour monotone"),
        ({"interaction_constraints": [[0, 1]], "boosting": "grownet"}, "cannot honour interaction"),
        ({"interaction_constraints": [0, 1]}, "interaction_constraints=.*not valid"),
    ],
)
def test_a_bad_value_is_named(params, message):
    with pytest.raises(NNBoostError, match=message):
        parse(params)


@pytest.mark.parametrize(
    "directions", [[1, 0, -1], np.array([1, 0, -1]), "1,0,-1", "(1, 0, -1)", {"c": -1, "a": 1}]
)
def test_monotone_constraints_in_every_spelling(directions):
    assert parse({"mc": directions}, ["a", "b", "c"]).monotone_constraints == (1, 0, -1)


def test_monotone_constraints_must_fit_the_columns():
    assert parse({"mc": [0, 0], "boosting": "resfgb"}, ["a", "b"]).monotone_constraints == ()
    with pytest.raises(NNBoostError, match="3 entries for 2 columns"):
        parse({"mc": [0, 0, 1]}, ["a", "b"])
    with pytest.raises(NNBoostError, match="did you mean 'age'"):
        parse({"mc": {"agee": 1}}, ["age"])


def test_all_that_does_nothing_is_named_in_one_warning():
    unused = {
        "num_leaves": 31,
        "lerning_rate": 0.1,
        "head_rounds": 2,
        "fair_c": 2,
        "subsample": 0.5,
        "gpu_use_dp": True,
        "boosting": "dart",
    }
    (message,) = warnings_for(unused | {"lambda_l2": 1})
    assert all(name in message for name in unused)
    assert "did you mean 'learning_rate'" in message
    assert "lambda_l2" not in message


def test_parameters_that_act_give_no_warning():
    params = {"boosting": "GBDT", "objective": "binary", "metric": "ndcg", "eval_at": 3}
    assert warnings_for(params | {"is_unbalance": True, "max_depth": None}) == []
    assert parse(params).boosting == "gbnn"


def test_tree_learner_data_means_distributed():
    assert parse({"tree_learner": "data_parallel"}).distributed
    assert not parse({"tree_learner": "serial"}).distributed


def test_a_change_replaces_every_spelling():
    assert overridden({"learning_rate": 1, "seed": 2}, {"eta": 3}) == {"seed": 2, "eta": 3}
