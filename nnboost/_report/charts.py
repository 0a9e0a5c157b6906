"""The report's charts. The page's style gives each output its colour."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.ticker import MaxNLocator, PercentFormatter

from nnboost._explain.effects import Effect
from nnboost._explain.shapley import Floats
from nnboost._pages import formats
from nnboost._pages.charts import inline_svg, log_x, tag
from nnboost._report.accuracy import Series

#: matplotlib cannot lay out an axis whose length overflows.
_LARGEST = 1e100


def effect(curve: Effect, quantiles: Floats, outputs: dict[int, str], is_date: bool) -> str:
    """Over the middle 98% of the training rows, with a dot at each decile."""
    present = quantiles[abs(quantiles) < _LARGEST]
    if len(np.unique(present)) < 2:
        present = np.r_[curve.grid[abs(curve.grid) < _LARGEST], 0]
    low, high, *deciles = np.quantile(present, [0.01, 0.99, *np.arange(1, 10) / 10], method="lower")
    low, high = (low, high) if low < high else (present.min(), present.max())
    shown = (low <= curve.grid) & (curve.grid <= high)
    x, values = curve.grid[shown], curve.values[shown]

    def draw(ax: Axes) -> None:
        _guide(ax.axhline(0))
        for i, (output, name) in enumerate(outputs.items()):
            if is_date:  # the hour and the weekday count too, so a line would only zigzag
                _plot(ax, i, name, x.astype("M8[s]"), values[:, output], ".")
            else:
                _plot(ax, i, name, x, values[:, output], markevery=np.isin(x, deciles).tolist())
        _plain_numbers(ax)
        if is_date:
            locator = AutoDateLocator(minticks=3, maxticks=7)
            ax.xaxis.set(major_locator=locator, major_formatter=ConciseDateFormatter(locator))
        elif low > 0 and high > 10 * np.median(present):
            log_x(ax, low / 1.1, high * 1.1)
        if np.isnan(quantiles).any():
            gaps = ", ".join(f"{curve.values[-1, output]:+.3g}" for output in outputs)
            ax.set_xlabel(f"A missing value: {gaps}")

    return inline_svg(draw)


def calibration(series: list[Series]) -> str:
    def draw(ax: Axes) -> None:
        for i, each in enumerate(series):
            _plot(ax, i, each.name, each.mean_predicted, each.mean_actual)
        ends = [0, max(ax.dataLim.max)]
        _guide(*ax.plot(ends, ends))
        ax.set(xlabel="Predicted", ylabel="Observed")
        for axis in (ax.xaxis, ax.yaxis):
            axis.set_major_formatter(PercentFormatter(1))

    return inline_svg(draw)


def residuals(series: list[Series]) -> str:
    def draw(ax: Axes) -> None:
        _guide(ax.axhline(0))
        for i, each in enumerate(series):
            for spread in (each.error_deviation, -each.error_deviation):
                _plot(ax, i, each.name, each.mean_predicted, each.mean_error + spread, "-", "faint")
            _plot(ax, i, each.name, each.mean_predicted, each.mean_error)
        ax.set(xlabel="Predicted", ylabel="Label − prediction")
        _plain_numbers(ax)

    return inline_svg(draw)


def lift(series: list[Series]) -> str:
    """The mean label of the rows with the highest predictions, over that of all if it can be."""
    is_ratio = all(each.actual.min() >= 0 and each.actual.max() > 0 for each in series)

    def draw(ax: Axes) -> None:
        for i, each in enumerate(series):
            means = (each.shares * each.mean_actual).cumsum() / each.shares.cumsum()
            means = means / means[-1] if is_ratio else means
            _guide(ax.axhline(means[-1]))
            _plot(ax, i, each.name, each.shares.cumsum(), means)
        _plain_numbers(ax)
        ax.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
        ax.set(xlim=(0, 1.03), xlabel="Rows with the highest predictions")
        ax.set_ylabel("Times the mean label" if is_ratio else "Mean label")

    return inline_svg(draw)


def _plot(
    ax: Axes, tone: int, name: str, x: Any, y: Any, style: str = "o-", css: str = "", **more: Any
) -> None:
    [line] = ax.plot(x, y, style, markersize=4, **more)
    tag(line, name, f"series tone-{tone} {css}")


def _guide(line: Any) -> None:
    line.set(linewidth=0.8, linestyle="--", zorder=1.9)
    tag(line, "", "series guide")


def _plain_numbers(ax: Axes) -> None:
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
        axis.set_major_formatter(lambda value, _: formats.number(value))
