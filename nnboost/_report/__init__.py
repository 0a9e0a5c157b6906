"""One self-contained page about a model, for those who review it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

import nnboost
from nnboost._data.patched_rows import differs
from nnboost._explain.cells import as_given, output_names, readable_codes
from nnboost._explain.drift import drift
from nnboost._explain.effects import Effect, word_effects
from nnboost._explain.explainer import Explainer, sample_of_rows
from nnboost._explain.interactions import Interactions
from nnboost._explain.shapley import Floats, Integers
from nnboost._model import score_bands
from nnboost._model.file import saved_params
from nnboost._model.predictor import Predictor
from nnboost._pages import formats, render
from nnboost._report import charts
from nnboost._report.accuracy import Accuracy
from nnboost._report.outcomes import read_outcomes
from nnboost._report.score_drift import ScoreDrift
from nnboost._report.segments import read_segments
from nnboost._utils import logs
from nnboost._utils.hardware import Hardware
from nnboost._utils.privacy import MIN_ROWS
from nnboost.dataset import as_dataset, is_dataset
from nnboost.errors import NNBoostError

_MOST_OUTPUTS, _MOST_EFFECTS, _MOST_BARS, _MOST_LISTED = 4, 9, 12, 200
_EXPLAINED_ROWS, _READ_TEXTS = 300, 5000
#: Each mixture for a pair's interaction is a dense row.
_WIDEST_PAIRED = 2000
#: An effect below this share of all is rounding.
_NEGLIGIBLE = 1e-4
#: A column with no more values than this gets a bar for each, not a curve.
_FEW_VALUES = 4
#: By custom, a population stability index above the first is some drift, and above the second much.
_PSI_LIMITS = 0.1, 0.25


@dataclass(frozen=True)
class Bars:
    """Some categories or words, with a note on how common each is and its effect on each output."""

    labels: list[str]
    notes: list[str]
    values: Floats

    @property
    def reach(self) -> float:
        return abs(self.values).max() or 1.0


class Report:
    """What the page shows. Without `data` that is only what the model itself holds."""

    def __init__(
        self,
        predictor: Predictor,
        checksum: str,
        explainer: Explainer,
        hardware: Hardware,
        data: Any,
        label: Any,
        by: Any,
    ) -> None:
        self.predictor, self.schema, self.summary = predictor, predictor.schema, predictor.summary
        self.checksum, self._explainer, self._notes = checksum, explainer, predictor.notes
        if data is None and label is not None:
            raise NNBoostError("A label needs the data that it belongs to")
        data = as_dataset(data) if is_dataset(data) else data
        self.columns = columns = None if data is None else self.schema.read(data)
        outcomes = columns and read_outcomes(data, label, columns.n_rows, predictor)
        if by is not None and not outcomes:
            raise NNBoostError("Metrics by segment need data and labels")
        self.drift = None if columns is None else drift(self.summary, columns).reset_index()
        rows = None
        if columns is not None:
            rows = explainer.references.read(
                columns, sample_of_rows(columns.n_rows, _EXPLAINED_ROWS)
            )
        sizes = explainer.sizes(rows)
        self.sizes, self.total = sizes.sum(axis=1), sizes.sum()
        self.ranked: list[int] = np.argsort(-self.sizes, kind="stable")[:_MOST_LISTED].tolist()
        self.used = [i for i in self.ranked if self.sizes[i] > _NEGLIGIBLE * self.total]
        #: The outputs that are shown, with their names.
        largest = np.argsort(-sizes.sum(axis=0), kind="stable")[:_MOST_OUTPUTS]
        names = output_names(predictor) if predictor.model.n_outputs > 1 else [""]
        self.outputs = {k: names[k] for k in sorted(largest.tolist())}
        self.accuracy: Accuracy | None = None
        self.by, self.segments = "", list[tuple[str, Accuracy]]()
        self.score_drifts: list[ScoreDrift] = []
        if columns is None:
            return
        scores = predictor.model.scores(columns, hardware)
        self.score_note = note = self._notes.get(score_bands.NOTE, {})
        if note.get("rounds") == predictor.n_rounds:
            predicted = predictor.link(scores)
            self.score_drifts = [
                ScoreDrift.of(name, predicted[:, k], note, k) for k, name in self.outputs.items()
            ]
        if outcomes:
            counts = (outcomes.weight > 0) & ~np.isnan(outcomes.label).all(axis=1)
            if counts.sum() < MIN_ROWS:
                logs.warn(f"The report has no metrics, as fewer than {MIN_ROWS} rows have a label")
                return
            outcomes = outcomes.take(counts)
            self.accuracy = Accuracy(predictor.link, scores[counts], outcomes, self.outputs)
            if by is not None:
                self.by, names, of_row = read_segments(data, by, columns, np.flatnonzero(counts))
                query = outcomes.query if self.accuracy.is_ranking else None
                if query is not None and np.diff(of_row)[np.diff(query) == 0].any():
                    raise NNBoostError(
                        f"{self.by!r} differs within a query, so it cannot divide them"
                    )
                parts = (self.accuracy.of_rows(of_row == i) for i in range(len(names)))
                self.segments = list(zip(names, parts, strict=True))

    def html(self) -> str:
        values = {"version": nnboost.__version__, "psi_limits": _PSI_LIMITS, "charts": charts}
        return render(__name__, "index.html", report=self, **values)

    @property
    def headline(self) -> str:
        columns = formats.counted(len(self.schema.names), "column")
        if target := self._notes.get("target"):
            return f"A model of {target} from {columns}"
        return f"A {self.predictor.params.objective_name} model of {columns}"

    @property
    def findings(self) -> list[str]:
        names, top = self.schema.names, self.used[:3]
        found = ["Every row gets the same score."]
        if top:
            share = self.sizes[top].sum() / self.total
            listed = ", ".join(names[i] for i in top)
            found = [f"The score moves most with {listed}: {share:.0%} of all importance."]
        if self.accuracy and self.accuracy.figures:
            name, figure = next(iter(self.accuracy.figures.items()))
            value, constant = map(formats.number, (figure.value, figure.constant))
            found.insert(0, f"{name} is {value} on the given rows, and {constant} for a constant.")
        if self.score_drifts:
            psi = max(each.psi for each in self.score_drifts)
            extent = ("little", "somewhat", "much")[np.searchsorted(_PSI_LIMITS, psi)]
            found.append(f"The predictions have drifted {extent}: their PSI is {psi:.3f}.")
        if self.drift is not None:
            moved = self.drifted.loc[self.drifted["psi"] > _PSI_LIMITS[1], "column"].tolist()
            listed = ", ".join(moved[:5]) + " and more" * (len(moved) > 5)
            found.append(f"Much drift in {listed}." if moved else "No column has drifted much.")
        return found

    @property
    def positive(self) -> str:
        """The class whose probability a model of two classes predicts."""
        return str((self._notes.get("classes") or [1])[-1])

    @cached_property
    def drifted(self) -> pd.DataFrame:
        assert self.drift is not None
        return self.drift.dropna().nlargest(_MOST_LISTED, "psi")

    @property
    def settings(self) -> dict[str, Any]:
        methods = dict.fromkeys(term.method for term in self.predictor.model.terms)
        chosen = saved_params(self.predictor.params)
        chosen.pop("num_iterations", None)
        chosen["boosting"] = " + ".join(methods) or chosen["boosting"]
        return chosen | {"rounds": self.predictor.n_rounds}

    def reading(self, column: int) -> tuple[str, str, str]:
        """A column's kind, its values in training, and the share of them that was missing."""
        schema, summary, kind = self.schema, self.summary, self.schema[column].kind
        if column not in summary.measured:
            return kind, "nearly always 0", ""
        index = summary.measured.searchsorted(column)
        if kind == "vector":
            values = f"{schema.vectors[column]:,} numbers"
        elif kind in ("text", "category"):
            noun = "common text" if kind == "text" else "common value"
            values = formats.counted(len(schema.lookups[column].readable), noun)
        else:
            values = " to ".join(dict.fromkeys(self._spelled(column, summary.ranges[index])))
        return kind, values, formats.share(summary.missing_shares[index])

    @property
    def effects(self) -> dict[int, Bars | str]:
        """Bars or a chart for each main column. A vector's numbers mean nothing one by one."""
        unreadable = (i for i, each in self.schema.lookups.items() if not each.readable)
        shapeless = {*self.schema.text, *unreadable}
        main = [i for i in self.used if i not in shapeless][:_MOST_EFFECTS]
        return {i: self._effect(i) for i in main}

    @property
    def words(self) -> dict[int, Bars]:
        found = {i: self._words(i) for i in self.used if i in self.schema.text}
        return {i: bars for i, bars in found.items() if bars.labels}

    @property
    def importances(self) -> list[tuple[str, float]]:
        return [(self.schema.names[i], self.sizes[i]) for i in self.used[: 2 * _MOST_BARS]]

    @cached_property
    def pairs(self) -> list[tuple[str, float]] | None:
        """The strongest interactions and their sizes, or None for too wide a model."""
        if len(self.schema.names) > _WIDEST_PAIRED:
            return None
        names, sizes = self.schema.names, Interactions.of(self._explainer).sizes()
        ranked = sorted(sizes.items(), key=lambda item: -item[1])[:_MOST_BARS]
        return [
            (f"{names[i]} × {names[j]}", size)
            for (i, j), size in ranked
            if size > _NEGLIGIBLE * self.total
        ]

    def _effect(self, column: int) -> Bars | str:
        schema, quantiles = self.schema, self.summary.quantiles(column)
        if column in schema.categorical:
            shares = self.summary.shares_of_categories(column)
            codes = readable_codes(schema, column)
            if n_rows := self.summary.n_rows:  # trees bring their rare categories too
                codes = codes[(shares[codes] * n_rows).round() >= MIN_ROWS]
            commonest = np.sort(codes[np.argsort(-shares[codes], kind="stable")[:_MOST_BARS]])
            effect = Effect.of(self._explainer, column, commonest.astype(np.float64))
            order = np.argsort(-effect.values[:, min(self.outputs)], kind="stable")
            return self._bars(column, effect, np.r_[shares[commonest], 1 - shares.sum()], order)
        kind, is_long = schema[column].kind, len(schema[column].categories) > _MOST_BARS
        grid = quantiles[:: len(quantiles) // _MOST_BARS + 1] if is_long else None
        effect = Effect.of(self._explainer, column, grid)
        if len(effect.grid) > 1 + _FEW_VALUES and kind != "ordered category":
            return charts.effect(effect, quantiles, self.outputs, kind == "date")
        shares = 1 - differs(quantiles, effect.grid[:, None]).mean(axis=1)
        return self._bars(column, effect, shares, np.arange(len(shares)))

    def _bars(self, column: int, effect: Effect, shares: Floats, order: Integers) -> Bars:
        shown = order[(~np.isnan(effect.grid) | (shares > _NEGLIGIBLE))[order]]
        notes = [formats.share(max(share, _NEGLIGIBLE)) for share in shares[shown]]
        values = effect.values[shown][:, list(self.outputs)]
        return Bars(self._spelled(column, effect.grid[shown]), notes, values)

    def _words(self, column: int) -> Bars:
        if self.columns is None:
            stored = self.summary.synthetic_rows.contents[column]
            stored = stored[stored != ""]
            texts = stored[sample_of_rows(len(stored), _READ_TEXTS)].tolist()
        else:
            _, texts = self.columns.texts(sample_of_rows(self.columns.n_rows, _READ_TEXTS), column)
        words, counts, effects = word_effects(self._explainer, column, texts)
        values = effects[:, list(self.outputs)]
        sizes = abs(values).max(axis=1)
        shown = np.argsort(-sizes)[: min(2 * _MOST_BARS, (sizes > _NEGLIGIBLE * self.total).sum())]
        shown = shown[np.argsort(-values[shown, 0])]
        notes = [formats.share(counts[i] / len(texts)) for i in shown]
        return Bars([words[i] for i in shown], notes, values[shown])

    def _spelled(self, column: int, cells: Floats) -> list[str]:
        """A number or date that few rows may share, as an extreme often is, is given roughly."""
        n_sharing = (self.summary.quantiles(column) == cells[:, None]).sum(axis=1)
        low, high = self.summary.ranges[self.summary.measured.searchsorted(column)].tolist()

        def spell(cell: Any, is_common: bool) -> str:
            if cell is None:
                return "(missing or rare)" if self._has_rare(column) else "(missing)"
            if column in self.schema.vocabularies:
                return str(cell)
            if isinstance(cell, pd.Timestamp):
                exact = str(cell.round("s")).removesuffix(" 00:00:00")
                return exact if is_common else f"{cell:%Y-%m}"
            return formats.number(cell) if is_common else formats.roughly(cell, high - low)

        return list(map(spell, as_given(self.schema, column, cells), n_sharing >= MIN_ROWS))

    def _has_rare(self, column: int) -> bool:
        is_novel = self.summary.novelty[self.summary.measured == column].any()
        return column in self.schema.vocabularies and bool(is_novel)
