"""Plots of importances, shape functions and learning curves."""

from collections.abc import Collection
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np
import pandas as pd

import nnboost
from nnboost._utils import logs
from nnboost.errors import NNBoostError, nearest

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Pair = tuple[float, float]

_MOST_CATEGORIES = 30


def plot_importance(
    booster: "nnboost.Booster | nnboost.LGBMModel",
    ax: "Axes | None" = None,
    height: float = 0.2,
    xlim: Pair | None = None,
    ylim: Pair | None = None,
    title: str | None = "Feature importance",
    xlabel: str | None = "Feature importance",
    ylabel: str | None = "Features",
    importance_type: str = "auto",
    max_num_features: int | None = None,
    ignore_zero: bool = True,
    figsize: Pair | None = None,
    dpi: int | None = None,
    grid: bool = True,
    precision: int | None = 3,
    **kwargs: Any,
) -> "Axes":
    """Draw a bar for each column's `Booster.feature_importance`, the largest on top.

    Args:
        booster: A booster or a fitted estimator.
        ax: The axes to draw on. By default those of a new figure.
        height: The thickness of a bar, as a share of the distance between bars.
        xlim: The lowest and highest value on the x axis.
        ylim: The lowest and highest value on the y axis.
        title: The title, or None for none.
        xlabel: The x axis's label, in which `@importance_type@` is replaced, or None.
        ylabel: The y axis's label, or None.
        importance_type: `"split"` or `"gain"`, as for `Booster.feature_importance`. `"auto"` is
            an estimator's own, and `"split"` for a booster.
        max_num_features: Show only this many columns. None or 0 shows all.
        ignore_zero: Leave out columns whose importance is zero.
        figsize: The width and height in inches of a new figure.
        dpi: The resolution of a new figure.
        grid: Draw grid lines.
        precision: The decimals in the labels of gains, or None for all.
        **kwargs: Passed to `Axes.barh`.

    Returns:
        The axes.
    """
    _check_pairs(xlim=xlim, ylim=ylim, figsize=figsize)
    own_type = getattr(booster, "importance_type", None)  # only an estimator has one
    model = booster if own_type is None else booster.booster_  # type: ignore[union-attr]
    if not isinstance(model, nnboost.Booster):
        raise TypeError("booster must be Booster or LGBMModel.")
    kind = (own_type or "split") if importance_type == "auto" else importance_type
    importances, names = model.feature_importance(kind), model.feature_name()
    shown = np.argsort(importances, kind="stable")
    shown = shown[importances[shown] > 0] if ignore_zero else shown
    shown = shown[-max(max_num_features or 0, 0) :]
    if len(shown) == 0:
        raise NNBoostError(
            "No non-zero feature importances found. Use ignore_zero=False to show all features."
        )

    ax = ax or _new_axes(figsize or (6.4, np.clip(1 + len(shown) / 5, 4.8, 40)), dpi)
    values, places = importances[shown], np.arange(len(shown))
    bars = ax.barh(places, values, height=height, **kwargs)
    digits = "" if kind == "split" or precision is None else f".{precision}f"
    ax.bar_label(bars, [format(value, digits) for value in values], padding=3)
    ax.set_yticks(places, [names[i] for i in shown], parse_math=False)
    ax.set(xlim=xlim or (0, 1.15 * values.max() or 1), ylim=ylim or (-1, len(shown)))
    return _finish(ax, title, xlabel and xlabel.replace("@importance_type@", kind), ylabel, grid)


def plot_shape_function(
    booster: "nnboost.Booster | nnboost.LGBMModel",
    column: str,
    ax: "Axes | None" = None,
    figsize: Pair | None = None,
    dpi: int | None = None,
) -> "Axes":
    """Draw what one column adds to the raw score, as `Booster.shape_functions` gives it.

    Numbers and dates get a curve, and a categorical column bars for its 30 strongest categories.

    Args:
        booster: A booster or a fitted estimator.
        column: The column's name.
        ax: The axes to draw on. By default those of a new figure.
        figsize: The width and height in inches of a new figure.
        dpi: The resolution of a new figure.

    Returns:
        The axes.
    """
    _check_pairs(figsize=figsize)
    model = booster if isinstance(booster, nnboost.Booster) else booster.booster_
    table = model.shape_functions(column).iloc[1:-1]  # without the bias and the missing cell
    values, effects = table["value"], table.iloc[:, 2:]
    ax, measure = ax or _new_axes(figsize, dpi), "Effect on the raw score"
    if model.feature_name().index(str(column)) in model._predictor.schema.vocabularies:
        shown = effects.abs().max(axis=1).nlargest(_MOST_CATEGORIES).index.sort_values()[::-1]
        effects.loc[shown].plot.barh(ax=ax, legend=False)
        ax.set_yticks(range(len(shown)), list(map(str, values[shown])), parse_math=False)
        ax.set_xlabel(measure)
    else:
        ax.plot(pd.Index(values.tolist()), effects, label=effects.columns.tolist())
        ax.set_ylabel(measure)
    if effects.shape[1] > 1:
        ax.legend()
    ax.set_title(str(column), parse_math=False)
    return _finish(ax, None, None, None, grid=True)


def plot_metric(
    booster: "dict[str, dict[str, list[float]]] | nnboost.LGBMModel",
    metric: str | None = None,
    dataset_names: Collection[str] | None = None,
    ax: "Axes | None" = None,
    xlim: Pair | None = None,
    ylim: Pair | None = None,
    title: str | None = "Metric during training",
    xlabel: str | None = "Iterations",
    ylabel: str | None = "@metric@",
    figsize: Pair | None = None,
    dpi: int | None = None,
    grid: bool = True,
) -> "Axes":
    """Draw one metric by round, with a line for each validation set.

    Args:
        booster: A fitted estimator, or the dict that `record_evaluation` filled.
        metric: The metric's name. By default the last one recorded.
        dataset_names: The validation sets to show. By default all.
        ax: The axes to draw on. By default those of a new figure.
        xlim: The lowest and highest value on the x axis.
        ylim: The lowest and highest value on the y axis.
        title: The title, or None for none.
        xlabel: The x axis's label, or None.
        ylabel: The y axis's label, in which `@metric@` is replaced, or None.
        figsize: The width and height in inches of a new figure.
        dpi: The resolution of a new figure.
        grid: Draw grid lines.

    Returns:
        The axes.

    Example:
        >>> import nnboost
        >>> from matplotlib.figure import Figure
        >>> history = {"valid": {"l2": [0.9, 0.5, 0.4]}}
        >>> nnboost.plot_metric(history, ax=Figure().add_subplot()).get_ylabel()
        'l2'
    """
    _check_pairs(xlim=xlim, ylim=ylim, figsize=figsize)
    history = booster.evals_result_ if hasattr(booster, "fit") else booster  # type: ignore[union-attr]
    if not isinstance(history, dict):
        raise TypeError(
            "booster must be dict or LGBMModel. For a Booster, pass the dict that the "
            "record_evaluation callback filled"
        )
    if not history:
        raise NNBoostError("eval results cannot be empty. Train with a validation set")
    dataset_names = list(history) if dataset_names is None else dataset_names
    if not isinstance(dataset_names, list | tuple | set) or not dataset_names:
        raise NNBoostError("dataset_names should be iterable and cannot be empty")
    recorded = list(history[next(iter(dataset_names))])
    if metric is None:
        metric = recorded[-1]
        if len(recorded) > 1:
            logs.warn(f"More than one metric available, picking one to plot. It is {metric!r}")
    if metric not in recorded:
        raise KeyError(f"No given metric in eval results. {metric!r}{nearest(metric, recorded)}")
    curves = {name: history[name][metric] for name in dataset_names}

    ax = ax or _new_axes(figsize, dpi)
    for name, curve in curves.items():
        ax.plot(curve, label=name)
    ax.legend()
    ax.locator_params(axis="x", integer=True)
    ax.set_xlim(xlim or (0, max(map(len, curves.values()))))
    if ylim is not None:
        ax.set_ylim(ylim)
    return _finish(ax, title, xlabel, ylabel and ylabel.replace("@metric@", metric), grid)


def plot_tree(*args: Any, **kwargs: Any) -> NoReturn:
    """Raise an error that names the nearest alternative, since nnboost has no trees.

    Args:
        *args: LightGBM's arguments, which are ignored.
        **kwargs: LightGBM's keywords, which are ignored.
    """
    raise NNBoostError("plot_tree needs trees. Use plot_importance, or print Booster.to_torch()")


def create_tree_digraph(*args: Any, **kwargs: Any) -> NoReturn:
    """Raise an error that names the nearest alternative, since nnboost has no trees.

    Args:
        *args: LightGBM's arguments, which are ignored.
        **kwargs: LightGBM's keywords, which are ignored.
    """
    raise NNBoostError(
        "create_tree_digraph needs trees. Booster.to_onnx(path) writes the model as a graph"
    )


def plot_split_value_histogram(*args: Any, **kwargs: Any) -> NoReturn:
    """Raise an error that names the nearest alternative, since nnboost has no splits.

    Args:
        *args: LightGBM's arguments, which are ignored.
        **kwargs: LightGBM's keywords, which are ignored.
    """
    raise NNBoostError(
        "plot_split_value_histogram needs trees. To see where a column matters, use "
        "plot_shape_function"
    )


def _check_pairs(**pairs: Pair | None) -> None:
    for name, pair in pairs.items():
        if pair is not None and not (isinstance(pair, tuple) and len(pair) == 2):
            raise TypeError(f"{name} must be a tuple of 2 elements.")


def _new_axes(figsize: Pair | None, dpi: int | None) -> "Axes":
    from matplotlib import pyplot

    # The tight layout keeps long column names inside the figure.
    return pyplot.subplots(figsize=figsize, dpi=dpi, layout="tight")[1]


def _finish(
    ax: "Axes", title: str | None, xlabel: str | None, ylabel: str | None, grid: bool
) -> "Axes":
    labels = {"title": title, "xlabel": xlabel, "ylabel": ylabel}
    ax.set(**{name: text for name, text in labels.items() if text is not None}, axisbelow=True)
    ax.grid(grid)
    ax.tick_params(grid_alpha=0.3)
    return ax
