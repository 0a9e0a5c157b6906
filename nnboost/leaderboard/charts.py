"""The geometry of the page's charts. The template turns it into SVG."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from nnboost.leaderboard import formats
from nnboost.leaderboard.standings import Entry, Standings

WIDTH, HEIGHT = 520, 300
LEFT, RIGHT, TOP, BOTTOM = 62, 506, 12, 256
_MOST_TICKS = 6


@dataclass(frozen=True)
class Axis:
    title: str
    low: float
    high: float
    pixels: tuple[float, float]
    log: bool = False
    label: Callable[[float], str] = formats.number

    def place(self, value: float) -> float:
        scale: Callable[[float], float] = math.log10 if self.log else float
        share = (scale(value) - scale(self.low)) / (scale(self.high) - scale(self.low))
        share = min(max(share, -20), 20)  # far outside the frame, where SVG clips it anyway
        return round(self.pixels[0] + share * (self.pixels[1] - self.pixels[0]), 1)

    @property
    def ticks(self) -> list[tuple[float, str]]:
        values = self._log_ticks() if self.log else self._even_ticks()
        return [(self.place(value), self.label(value)) for value in values]

    def _even_ticks(self) -> list[float]:
        least = (self.high - self.low) / _MOST_TICKS
        unit = 10.0 ** math.floor(math.log10(least))
        step = next(factor * unit for factor in (1, 2, 5, 10, 20) if factor * unit >= least)
        counts = range(math.ceil(self.low / step), math.floor(self.high / step) + 1)
        return [count * step for count in counts]

    def _log_ticks(self) -> list[float]:
        powers = range(math.floor(math.log10(self.low)), math.ceil(math.log10(self.high)) + 1)
        for factors in ((1, 2, 5), (1, 3), (1,)):
            values = (factor * 10.0**power for power in powers for factor in factors)
            ticks = [value for value in values if self.low <= value <= self.high]
            if len(ticks) <= _MOST_TICKS:
                break
        return ticks


@dataclass(frozen=True)
class Series:
    entry: Entry
    #: The `points` of an SVG polyline.
    line: str
    dot: tuple[float, float]
    tooltip: str


@dataclass(frozen=True)
class Chart:
    x: Axis
    y: Axis
    series: Sequence[Series]


def learning_curves(standings: Standings) -> Chart | None:
    """Validation scores in the first fold, with a dot on the round that was kept."""
    outcomes = {entry: entry.outcomes[0] for entry in standings.ranked if entry.outcomes[0].curve}
    if not outcomes:
        return None
    # The first rounds are far worse than the last, and would flatten the part that matters.
    finals = [outcome.valid_score for outcome in outcomes.values()]
    scores = [score for outcome in outcomes.values() for _, score in outcome.curve]
    reach = max(np.ptp(finals), 0.25 * min(map(standings.metric.loss, finals)))
    low, high = max(min(scores), min(finals) - reach), min(max(scores), max(finals) + reach)
    last = max(outcome.curve[-1][0] for outcome in outcomes.values())
    x = Axis("Round", 1, max(last, 2), (LEFT + 6, RIGHT - 6), log=True)
    y = _score_axis(f"Validation {standings.metric.title}", [low, high, *finals])
    series = [
        Series(
            entry,
            " ".join(f"{x.place(n)},{y.place(score)}" for n, score in outcome.curve),
            (x.place(outcome.rounds), y.place(outcome.valid_score)),
            f"{formats.score(outcome.valid_score, standings)} at round {outcome.rounds}",
        )
        for entry, outcome in outcomes.items()
    ]
    return Chart(x, y, series)


def score_against_time(standings: Standings) -> Chart | None:
    """Test scores, with a bar for their spread, against the time that a fit takes."""
    if not standings.ranked:
        return None
    seconds = [max(entry.mean("fit_seconds"), 1e-4) for entry in standings.ranked]
    scores = np.array([standings.score(entry) for entry in standings.ranked])
    spreads = np.array([standings.spread(entry) for entry in standings.ranked])
    x = Axis("Seconds to fit", min(seconds) / 1.7, max(seconds) * 1.7, (LEFT, RIGHT), log=True)
    y = _score_axis(f"Test {standings.metric.title}", [*(scores - spreads), *(scores + spreads)])
    series = [
        Series(
            entry,
            " ".join(f"{x.place(time)},{y.place(end)}" for end in (score - spread, score + spread)),
            (x.place(time), y.place(score)),
            f"{formats.score(score, standings)} in {formats.duration(time)}",
        )
        for entry, time, score, spread in zip(
            standings.ranked, seconds, scores, spreads, strict=True
        )
    ]
    return Chart(x, y, series)


def _score_axis(title: str, values: Sequence[float]) -> Axis:
    low, high = min(values), max(values)
    padding = max(0.06 * (high - low), 1e-3 * abs(high)) or 1.0
    return Axis(title, low - padding, high + padding, (BOTTOM, TOP))
