"""The report's two charts of a data set. The page's style gives each entry its colour."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from nnboost._pages import formats
from nnboost._pages.charts import inline_svg, log_x, tag
from nnboost.leaderboard.standings import Entry, Standings


def learning_curves(standings: Standings) -> str:
    """Validation scores in the first fold, with a dot on the round that was kept."""
    outcomes = {entry: entry.outcomes[0] for entry in standings.ranked if entry.outcomes[0].curve}

    def draw(ax: Axes) -> None:
        for entry, outcome in reversed(outcomes.items()):
            rounds, scores = np.transpose(outcome.curve)
            tooltip = f"{standings.format(outcome.valid_score)} at round {outcome.rounds}"
            _plot(ax, entry, rounds, scores, rounds == outcome.rounds, tooltip)
        # The first rounds are far worse than the last, and would flatten the part that matters.
        finals = [outcome.valid_score for outcome in outcomes.values()]
        reach = max(np.ptp(finals), 0.25 * min(map(standings.metric.loss, finals))) or np.inf
        low, high = np.clip(ax.get_ylim(), min(finals) - reach, max(finals) + reach)
        padding = 0.05 * (high - low)
        ax.set(xlabel="Round", ylabel=f"Validation {standings.metric.title}")
        ax.set_ylim(low - padding, high + padding)
        log_x(ax, 0.9, 1.1 * max(ax.dataLim.x1, 2))

    return inline_svg(draw) if outcomes else ""


def score_against_time(standings: Standings) -> str:
    """Test scores, with a bar for their spread, against the time that a fit takes."""

    def draw(ax: Axes) -> None:
        for entry in reversed(standings.ranked):
            seconds, score = max(entry.mean("fit_seconds"), 1e-4), standings.score(entry)
            bar = score + standings.spread(entry) * np.array([-1, 0, 1])
            tooltip = f"{standings.format(score)} in {formats.duration(seconds)}"
            _plot(ax, entry, [seconds] * 3, bar, [1], tooltip)
        ax.set(xlabel="Seconds to fit", ylabel=f"Test {standings.metric.title}")
        log_x(ax, ax.dataLim.x0 / 1.7, ax.dataLim.x1 * 1.7)

    return inline_svg(draw)


def _plot(ax: Axes, entry: Entry, x: Any, y: Any, dot: Any, tooltip: str) -> None:
    [line] = ax.plot(x, y, "o--" if entry.tuned else "o-", markevery=dot)
    tag(line, f"{entry.title}: {tooltip}", f"series {entry.css_classes}", entry=entry.title)
