"""From runs to places: means, spreads, gaps and whether they exceed the noise."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from scipy.stats import binomtest

from nnboost._pages import formats
from nnboost.leaderboard.contenders import TITLES, TREES
from nnboost.leaderboard.data import DataSummary
from nnboost.leaderboard.job import FinishedRun, Outcome
from nnboost.leaderboard.scoring import METRICS, noise_margin


@dataclass(eq=False)
class Entry:
    """A row of the leaderboard: one contender, tuned or not, on one data set."""

    contender: str
    tuned: bool
    runs: list[FinishedRun] = field(default_factory=list)
    failure: str | None = None

    @property
    def title(self) -> str:
        return TITLES[self.contender] + (" (tuned)" if self.tuned else "")

    @property
    def css_classes(self) -> str:
        return self.contender + (" tuned" if self.tuned else "")

    @property
    def outcomes(self) -> list[Outcome]:
        return [run.outcome for run in self.runs]

    @property
    def out_of_time(self) -> bool:
        return any(outcome.out_of_time for outcome in self.outcomes)

    def scores(self, metric: str) -> np.ndarray:
        return np.array([outcome.scores[metric] for outcome in self.outcomes])

    def mean(self, figure: str) -> float:
        return float(np.mean([getattr(outcome, figure) for outcome in self.outcomes]))


@dataclass(frozen=True)
class Gap:
    """How much worse one entry is than another, as a share of the worse score."""

    size: float
    margin: float

    @property
    def is_noise(self) -> bool:
        return abs(self.size) <= self.margin


class Standings:
    """The entries on one data set, best first."""

    def __init__(self, facts: DataSummary, entries: Sequence[Entry]) -> None:
        self.facts = facts
        self.metric = METRICS[facts.metric]
        self.entries = list(entries)
        self.ranked = sorted((each for each in entries if not each.failure), key=self.loss)
        self.failed = [each for each in entries if each.failure]

    def find(self, contenders: Sequence[str], tuned: bool) -> Entry | None:
        """The first of these contenders that has a score."""
        scored = {each.contender: each for each in self.ranked if each.tuned == tuned}
        return next((scored[name] for name in contenders if name in scored), None)

    def score(self, entry: Entry) -> float:
        return float(entry.scores(self.facts.metric).mean())

    def format(self, score: float) -> str:
        return formats.aligned(score, self.score(self.ranked[0]))

    def loss(self, entry: Entry) -> float:
        return self.metric.loss(self.score(entry))

    def rank(self, entry: Entry) -> int:
        return 1 + sum(self.loss(other) < self.loss(entry) for other in self.ranked)

    def spread(self, entry: Entry) -> float:
        """The standard deviation over folds or, with one split, the standard error."""
        if self.facts.n_folds > 1:
            return float(entry.scores(self.facts.metric).std(ddof=1))
        left_out = entry.outcomes[0].jackknife
        return float(np.sqrt((len(left_out) - 1) * np.var(left_out)))

    def gap(self, entry: Entry, other: Entry | None = None) -> Gap:
        """How far an entry is behind another, by default the best."""
        other = other or self.ranked[0]
        gaps = entry.scores(self.facts.metric) - other.scores(self.facts.metric)
        first, second = ([each.jackknife for each in side.outcomes] for side in (entry, other))
        scale = self.score(max(entry, other, key=self.loss)) or 1.0
        size = self.loss(entry) - self.loss(other)
        return Gap(size / scale, noise_margin(gaps.tolist(), first, second) / scale)

    def longest_gap(self) -> float:
        return max((max(gap.size, gap.margin) for gap in map(self.gap, self.ranked)), default=0)


class Overall:
    """The entries over several data sets. One that failed on a set comes last there."""

    def __init__(self, sets: Sequence[Standings]) -> None:
        def by_set(figure: Callable[[Standings, Entry], float]) -> pd.DataFrame:
            columns = {s.facts.name: {e.title: figure(s, e) for e in s.ranked} for s in sets}
            return pd.DataFrame(columns, dtype=float).dropna(axis=1, how="all")

        #: A row for each entry and a column for each data set.
        self.losses = by_set(Standings.loss)
        self.entries = {entry.title: entry for each in sets for entry in each.entries}
        everywhere = list(self.losses.dropna().index)
        trees = [TITLES[tree] for tree in TREES if TITLES[tree] in everywhere]
        #: The entry whose loss the others' are divided by.
        self.reference = next(iter(trees + everywhere), None)
        divisor = np.nan if self.reference is None else self.losses.loc[self.reference]
        self.ratios = (self.losses / divisor).replace([0, np.inf], np.nan)
        columns = {
            "mean_rank": self.losses.rank(na_option="bottom").mean(axis=1),
            "wins": self.losses.eq(self.losses.min()).sum(axis=1),
            "sets": self.losses.notna().sum(axis=1),
            "loss_ratio": np.exp(np.log(self.ratios).mean(axis=1)),
            "fit_seconds": by_set(lambda _, entry: entry.mean("fit_seconds")).sum(axis=1),
        }
        self.table = pd.DataFrame(columns).sort_values(["mean_rank", "loss_ratio"], kind="stable")
        self.table.attrs["reference"] = self.reference

    def sign_test(self, title: str, other: str) -> tuple[int, int, bool]:
        """Sets won and lost against another entry, and whether a sign test puts that to chance."""
        gaps = (self.losses.loc[title] - self.losses.loc[other]).dropna()
        won, lost = int((gaps < 0).sum()), int((gaps > 0).sum())
        return won, lost, won + lost == 0 or bool(binomtest(won, won + lost).pvalue > 0.05)
