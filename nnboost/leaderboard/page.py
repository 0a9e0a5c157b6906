"""The report as one HTML file that needs nothing else."""

import math

from jinja2 import Environment, PackageLoader, StrictUndefined

from nnboost.leaderboard import charts, formats
from nnboost.leaderboard.contenders import BLEND, TITLES, library_of
from nnboost.leaderboard.results import Leaderboard
from nnboost.leaderboard.scoring import METRICS, METRICS_BY_TASK
from nnboost.leaderboard.standings import Entry, Standings
from nnboost.leaderboard.verdict import judge_set


def as_html(board: Leaderboard) -> str:
    environment = Environment(
        loader=PackageLoader("nnboost.leaderboard"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(
        charts=charts,
        formats=formats,
        titles=TITLES,
        metrics=METRICS,
        metrics_by_task=METRICS_BY_TASK,
        judge_set=judge_set,
        gap_bar=_gap_bar,
        shade=_shade,
        snippet=_snippet,
    )
    return environment.get_template("index.html").render(
        verdict=board._verdict, sets=board._sets, overall=board._overall, settings=board._settings
    )


def _gap_bar(standings: Standings, entry: Entry) -> tuple[float, float]:
    """The lengths of an entry's gap to the leader and of its noise, in percent of the cell."""
    gaps = {each: standings.gap(each, standings.ranked[0]) for each in standings.ranked}
    longest = max(max(gap.size, gap.margin) for gap in gaps.values()) or 1.0
    return round(100 * gaps[entry].size / longest, 1), round(100 * gaps[entry].margin / longest, 1)


def _shade(ratio: float) -> tuple[str, int]:
    """Whether a loss ratio is better or worse than 1, and how strongly to colour it."""
    if math.isnan(ratio):
        return "better", 0
    return "better" if ratio < 1 else "worse", round(min(abs(math.log(ratio)) * 150, 40))


def _snippet(entry: Entry) -> str:
    """Python that fits the entry's model of the first fold."""
    outcome = entry.outcomes[0]
    if entry.contender == BLEND:
        models = ", ".join(f"{name}_booster" for name in outcome.params["models"])
        return f"booster = nnboost.blend([{models}], valid_set)"
    rows = "".join(f"    {name!r}: {value!r},\n" for name, value in outcome.params.items())
    call = f"{library_of(entry.contender)}.train(params, train_set, {outcome.rounds})"
    if entry.contender == "catboost":
        call = f"catboost.train(train_set, params, iterations={outcome.rounds})"
    return f"params = {{\n{rows}}}\nbooster = {call}"
