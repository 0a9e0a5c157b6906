"""What `compare` returns, and its forms as a table, as text, as JSON and as a page."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import pandas as pd

from nnboost._pages import formats, render
from nnboost._utils.spreadsheet import to_csv
from nnboost.leaderboard.contenders import BLEND, library_of
from nnboost.leaderboard.scoring import METRICS, METRICS_BY_TASK
from nnboost.leaderboard.standings import Entry, Overall, Standings
from nnboost.leaderboard.verdict import overall_verdict, set_verdict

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
        table: A frame with a row for each data set and contender, tuned or not, best first.
            `score` is the mean test `metric` over folds, and `spread` its standard deviation or,
            with one split, its standard error. `gap` is how far the row is behind the best, as a
            share of the worse score, and `noise` is two standard errors of that. Times, sizes,
            `rounds` and `trials` are means over folds, and `params` are the first fold's. A row
            with no score says why in `failure`.
        overall: With several data sets, a frame of mean ranks and wins; otherwise None.
            Its `loss_ratio` is to the contender in `attrs["reference"]`.
        report: The path of `index.html`, or None if no folder was given.
    """

    def __init__(
        self, sets: Sequence[Standings], settings: Mapping[str, Any], report: Path | None
    ) -> None:
        self._sets = sets
        self._settings = settings
        self._overall = Overall(sets) if len(sets) > 1 else None
        self._verdict = overall_verdict(self._overall) if self._overall else set_verdict(sets[0])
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
    sets = []
    for each in board._sets:
        entries = (*each.ranked, *each.failed)
        rows = [_row(each, e) | {"folds": list(map(asdict, e.outcomes))} for e in entries]
        sets.append(asdict(each.facts) | {"verdict": str(set_verdict(each)), "entries": rows})
    document = {"format": _FORMAT, "verdict": board.verdict, "settings": board._settings}
    if board.overall is not None:
        document["overall"] = json.loads(board.overall.to_json(orient="index"))
    return json.dumps(document | {"data": sets}, indent=1, ensure_ascii=False, default=str)


def as_csv(board: Leaderboard) -> str:
    params = board.table["params"].map(json.dumps, na_action="ignore")
    return to_csv(board.table.assign(params=params))


def as_html(board: Leaderboard) -> str:
    from nnboost.leaderboard import charts  # only here, so that workers load no matplotlib

    helpers = {"charts": charts, "set_verdict": set_verdict, "snippet": _snippet, "log": math.log}
    helpers |= {"metrics": METRICS, "metrics_by_task": METRICS_BY_TASK}
    return render("nnboost.leaderboard", "index.html", board=board, **helpers)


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


def _row(standings: Standings, entry: Entry) -> dict[str, Any]:
    facts = standings.facts
    row: dict[str, Any] = dict.fromkeys(_COLUMNS)
    row |= {"data": facts.name, "contender": entry.contender, "tuned": entry.tuned}
    row |= {"metric": facts.metric, "failure": entry.failure}
    if entry.failure:
        return row
    gap = standings.gap(entry)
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


def _set_as_text(standings: Standings) -> str:
    rows = [["", "Contender", standings.metric.title, "±", "Behind", "Fit", "Predict/1k", "Size"]]
    notes = [""]
    for place, entry in enumerate(standings.ranked):
        row = _row(standings, entry)
        cells = [
            str(row["rank"]),
            entry.title,
            *map(standings.format, (row["score"], row["spread"])),
        ]
        cells.append(formats.percent(row["gap"]) if place else "")
        cells += [formats.duration(row[figure]) for figure in _MEANS[:2]]
        rows.append([*cells, formats.size(row["model_bytes"])])
        flags = {"within noise": place and row["within_noise"], "out of time": entry.out_of_time}
        notes.append(", ".join(note for note, applies in flags.items() if applies))
    lines = [f"{line}  {note}".rstrip() for line, note in zip(_aligned(rows), notes, strict=True)]
    lines += [f"-  {entry.title}: {entry.failure}" for entry in standings.failed]
    return "\n".join(map(formats.printable, [f"{standings.facts.name}: {standings.facts}", *lines]))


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
