import numpy as np
import pandas as pd
import pytest
from small_tasks import small

import nnboost
from nnboost import NNBoostError

pyplot = pytest.importorskip("matplotlib.pyplot")
pyplot.switch_backend("agg")


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


@pytest.fixture(scope="module")
def model():
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(300, 2)), columns=["$a^$", "b"])
    X["constant"] = 1
    y = 3 * X["$a^$"] + X["b"]
    estimator = nnboost.NNBoostRegressor(
        n_estimators=4, importance_type="gain", hidden_size=16, num_members=2, n_jobs=1, verbose=-1
    )
    return estimator.fit(X, y, eval_set=[(X, y), (X[:50], y[:50])], eval_metric="l1")


def test_bars_are_the_importances_with_the_largest_on_top(model):
    ax = nnboost.plot_importance(model, xlabel="By @importance_type@", precision=1)
    ax.figure.canvas.draw()  # fails if a name is read as a formula
    gains = model.feature_importances_[[1, 0]]
    assert [label.get_text() for label in ax.get_yticklabels()] == ["b", "$a^$"]
    assert [bar.get_width() for bar in ax.patches] == list(gains)
    assert [text.get_text() for text in ax.texts] == [f"{gain:.1f}" for gain in gains]
    assert ax.get_xlabel() == "By gain"


def test_the_bars_can_be_chosen(model):
    assert len(nnboost.plot_importance(model.booster_, ignore_zero=False).patches) == 3
    _, ax = pyplot.subplots()
    assert nnboost.plot_importance(model.booster_, ax, max_num_features=1, title=None) is ax
    assert [bar.get_width() for bar in ax.patches] == [model.booster_.feature_importance()[0]]
    assert ax.get_title() == ""


def test_a_shape_function_is_drawn_as_a_curve_or_as_bars(model):
    ax = nnboost.plot_shape_function(model, "$a^$")
    ax.figure.canvas.draw()
    x, y = ax.lines[0].get_data()
    assert list(y) == model.booster_.shape_functions("$a^$")["effect"][1:-1].tolist()
    assert np.corrcoef(x, y)[0, 1] > 0.9

    frame = pd.DataFrame({"kind": ["$a^$", "b"] * 50, "day": pd.date_range("2020", periods=100)})
    targets = np.tile([[1, 0], [0, 1]], (50, 1))
    booster = nnboost.train(small(), nnboost.Dataset(frame, targets), 3)
    ax = nnboost.plot_shape_function(booster, "kind")
    ax.figure.canvas.draw()
    assert [label.get_text() for label in ax.get_yticklabels()] == ["b", "$a^$"]
    assert [np.sign(bar.get_width()) for bar in ax.patches] == [-1, 1, 1, -1]
    assert nnboost.plot_shape_function(booster, "day").lines[1].get_xdata()[0] == frame.day[0]


def test_lines_are_the_recorded_metric(model):
    ax = nnboost.plot_metric(model, "l1")
    curves = {line.get_label(): list(line.get_ydata()) for line in ax.lines}
    assert curves == {name: metrics["l1"] for name, metrics in model.evals_result_.items()}
    with pytest.warns(UserWarning, match="More than one metric"):
        ax = nnboost.plot_metric(model.evals_result_, dataset_names=["valid_1"])
    assert (len(ax.lines), ax.get_ylabel()) == (1, "l2")


def test_mistakes_are_named_before_a_figure_opens(model):
    with pytest.raises(TypeError, match="record_evaluation"):
        nnboost.plot_metric(model.booster_)
    with pytest.raises(NNBoostError, match="validation set"):
        nnboost.plot_metric({})
    with pytest.raises(KeyError, match="auc"):
        nnboost.plot_metric(model, "auc")
    with pytest.raises(TypeError, match="xlim must be a tuple"):
        nnboost.plot_importance(model, xlim=3)
    assert not pyplot.get_fignums()


@pytest.mark.parametrize("name", ["plot_tree", "create_tree_digraph", "plot_split_value_histogram"])
def test_tree_plots_name_the_nearest_thing(model, name):
    with pytest.raises(NNBoostError, match=r"needs trees.*(plot_importance|to_onnx|plot_shape)"):
        getattr(nnboost, name)(model)
