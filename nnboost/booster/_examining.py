"""A Booster's methods for those who review a model."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from nnboost._explain.drift import drift
from nnboost._explain.effects import effects_table
from nnboost._explain.explainer import Explainer
from nnboost._utils.files import write_atomically
from nnboost.booster._base import BoosterBase, StrPath
from nnboost.errors import NNBoostError, nearest


class ExaminingMixin(BoosterBase):
    def explain(self, data: Any, background: Any = None, interactions: bool = False) -> Any:
        """Split each raw score among the columns, for shap's plots. This needs the extra `shap`.

        Args:
            data: The rows to explain, as `predict` takes them.
            background: Rows to measure from, in place of the training distribution.
            interactions: Give each row a matrix of columns by columns, whose lines add up to the
                plain values.

        Returns:
            A `shap.Explanation`. Its values have shape (rows, columns), or (rows, columns, columns)
            with `interactions`, and then an axis for the outputs if there are several.
        """
        from nnboost._explain.explanation import explanation

        predictor = self._rounds(None)
        schema, explainer = predictor.schema, self._explainer(predictor.model, self._hardware)
        if background is not None:
            explainer = Explainer(explainer.score, predictor.summary, schema.read(background))
        return explanation(explainer, schema, schema.read(data), bool(interactions))

    def shape_functions(self, columns: Sequence[str] | str | None = None) -> pd.DataFrame:
        """Tabulate what each column adds to the raw score, over its values.

        An additive model's raw score is the bias plus one effect for each column. Of another model
        this gives the partial dependence. Texts and vectors have no such table.

        Args:
            columns: The names of the columns. By default all that can have a table.

        Returns:
            A frame of `column`, `value` and `effect`, or `effect_0`, `effect_1` and so on for
            several outputs. The first row, with no column, is the bias. The values are a column's
            categories, or its training quantiles and extremes, and last None for a missing cell.
        """
        predictor = self._rounds(None)
        schema = predictor.schema
        shapeless = {*schema.text, *schema.vectors}
        positions = {name: i for i, name in enumerate(schema.names) if i not in shapeless}
        chosen = [i for i in predictor.summary.measured.tolist() if i not in shapeless]
        if columns is not None:
            names = [columns] if isinstance(columns, str) else list(map(str, columns))
            for name in (name for name in names if name not in positions):
                raise NNBoostError(
                    f"The model has no column of numbers, dates or categories named {name!r}"
                    + nearest(name, positions)
                )
            chosen = [positions[name] for name in names]
        return effects_table(self._explainer(predictor.model, self._hardware), schema, chosen)

    def drift(self, data: Any) -> pd.DataFrame:
        """Measure how far each column has moved from the training rows.

        Args:
            data: Rows, as `predict` takes them.

        Returns:
            A frame with a row for each column, indexed by its name. `psi` is the population
            stability index, in which missing and unseen values are bins of their own. `missing`,
            `unseen` and `out_of_range` are shares of the rows. A category counts as unseen unless
            five training rows had it.
        """
        return drift(self._predictor.summary, self._predictor.schema.read(data))

    def report(self, data: Any = None, path: StrPath = "report.html", *, label: Any = None) -> Path:
        """Write one HTML page about the model, which needs no network.

        It has the columns, settings, importances, effects, interactions and words that matter.
        Data adds drift, and labels add calibration or residuals, and lift.

        Args:
            data: Rows, as `predict` takes them, or a Dataset, whose labels, weights and initial
                scores count. With None the page shows what the model alone can.
            path: Where to write.
            label: The rows' labels, as a Dataset takes them, or the name of their column in `data`.

        Returns:
            The path.
        """
        from nnboost._report import Report
        from nnboost._report.accuracy import read_outcomes

        predictor, columns, outcomes = self._rounds(None), None, None
        if data is not None:
            columns = predictor.schema.read(data)
            outcomes = read_outcomes(data, label, columns.n_rows, self._notes.get("classes", []))
        elif label is not None:
            raise NNBoostError("A label needs the data that it belongs to")
        explainer = self._explainer(predictor.model, self._hardware)
        report = Report(predictor, self._notes, explainer, self._hardware, columns, outcomes)
        write_atomically(path, report.html().encode(errors="replace"))
        return Path(path)
