"""What `compare` returns, and its forms as a table, as text and as JSON."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import pandas as pd

from nnboost._utils.spreadsheet import to_csv
from nnboost.leaderboard import formats
from nnboost.leaderboard.scoring import METRICS_BY_TASK
from nnboost.leaderboard.standings import Entry, Overall, Standings
from nnboost.leaderboard.verdict import judge_overall, judge_set

_FORMAT = 1
_MEANS = ("fit_seconds", "predict_seconds_per_1000_rows", "model_bytes", "rounds", "trials")
_COLUMNS = (
    *("data", "contender", "tuned", "rank", "metric", "score", "spread", "gap", "noise"),
    *("within_noise", *_MEANS, "tuning_seconds", "out_of_time", "params", "failure"),
)


class Leaderboard:
    """The result of a comparison. Print it for the verdict and the table.

    Attributes:
        verdict: The result in a few sentences.
        table: A frame with a row for each data set and contender, tuned or not.
        overall: With several data sets, a frame of mean ranks and wins; otherwise None.
            Its `loss_ratio` is to the contender in `attrs["reference"]`.
        report: The path of `index.html`, if a folder was given.
    """

    def __init__(
        self, sets: Sequence[Standings], settings: Mapping[str, Any], report: Path | None
    ) -> None:
        self._sets = sets
        self._settings = settings
        self._overall = Overall(sets) if len(sets) > 1 else None
        self._verdict = judge_overall(self._overall) if self._overall else judge_set(sets[0])
        rows = [_row(each, entry) for each in sets for entry in (*each.ranked, *each.failed)]
        self.verdict = str(self._verdict)
        self.table = pd.DataFrame(rows, columns=list(_COLUMNS)).astype({"rank": "Int64"})
        self.overall = self._overall.table if self._overall else None
        self.report = report

    def __repr__(self) -> str:
        blocks = [_set_as_text(each) for each in self._sets]
        if self._overall and not self._overall.table.empty:
            blocks.append(_overall_as_text(self._overall))
        return "\n\n".join([*blocks, self.verdict])


def as_json(board: Leaderboard) -> str:
    sets = [
        asdict(each.facts)
        | {
            "verdict": str(judge_set(each)),
            "entries": [
                _row(each, entry) | {"folds": [asdict(outcome) for outcome in entry.outcomes]}
                for entry in (*each.ranked, *each.failed)
            ],
        }
        for each in board._sets
    ]
    document = {"format": _FORMAT, "verdict": board.verdict, "settings": board._settings}
    if board.overall is not None:
        document["overall"] = json.loads(board.overall.to_json(orient="index"))
    return json.dumps(document | {"data": sets}, indent=1, ensure_ascii=False, default=str)


def as_csv(board: Leaderboard) -> str:
    params = board.table["params"].map(json.dumps, na_action="ignore")
    return to_csv(board.table.assign(params=params))


def _row(standings: Standings, entry: Entry) -> dict[str, Any]:
    facts = standings.facts
    row: dict[str, Any] = dict.fromkeys(_COLUMNS)
    row |= {"data": facts.name, "contender": entry.contender, "tuned": entry.tuned}
    row |= {"metric": facts.metric, "failure": entry.failure}
    if entry.failure:
        return row
    gap = standings.gap(entry, standings.ranked[0])
    return row | {
        "rank": standings.rank(entry),
        "score": standings.score(entry),
        "spread": standings.spread(entry),
        "gap": gap.size,
        "noise": gap.margin,
        "within_noise": gap.is_noise,
        **{figure: entry.mean(figure) for figure in (*_MEANS, "tuning_seconds")},
        "out_of_time": entry.out_of_time,
        "params": entry.outcomes[0].params,
    }


def other_metrics(standings: Standings) -> list[str]:
    facts = standings.facts
    return [name for name in METRICS_BY_TASK[facts.task] if name != facts.metric]


def _set_as_text(standings: Standings) -> str:
    facts = standings.facts
    rows = [["", "Contender", standings.metric.title, "±", "Behind", "Fit", "Predict/1k", "Size"]]
    notes = [""]
    for entry in standings.ranked:
        gap = standings.gap(entry, standings.ranked[0])
        is_leader = entry is standings.ranked[0]
        rows.append(
            [
                str(standings.rank(entry)),
                entry.title,
                formats.score(standings.score(entry), standings),
                formats.score(standings.spread(entry), standings),
                "" if is_leader else formats.percent(gap.size),
                formats.duration(entry.mean("fit_seconds")),
                formats.duration(entry.mean("predict_seconds_per_1000_rows")),
                formats.size(entry.mean("model_bytes")),
            ]
        )
        flags = {"within noise": gap.is_noise and not is_leader, "out of time": entry.out_of_time}
        notes.append(", ".join(note for note, applies in flags.items() if applies))
    lines = [f"{line}  {note}".rstrip() for line, note in zip(_aligned(rows), notes, strict=True)]
    failures = [f"-  {entry.title}: {entry.failure}" for entry in standings.failed]
    heading = f"{facts.name}: {formats.summary(facts)}"
    return "\n".join(formats.printable(line) for line in (heading, *lines, *failures))


def _overall_as_text(overall: Overall) -> str:
    rows = [["", "Contender", "Mean rank", "Wins", "Sets", "Loss ratio"]]
    for place, (title, row) in enumerate(overall.table.iterrows(), 1):
        counts = [f"{row.mean_rank:.2f}", f"{row.wins:.0f}", f"{row.sets:.0f}"]
        rows.append([str(place), title, *counts, formats.ratio(row.loss_ratio)])
    return "\n".join([f"All data sets (loss as a ratio to {overall.reference})", *_aligned(rows)])


def _aligned(rows: list[list[str]]) -> list[str]:
    """Names, which are the second column, go to the left and figures to the right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        "  ".join(
            (str.ljust if i == 1 else str.rjust)(cell, widths[i]) for i, cell in enumerate(row)
        )
        for row in rows
    ]
