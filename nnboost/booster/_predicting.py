"""A Booster's methods that score rows."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from nnboost._data.views import TableColumns
from nnboost._explain.drift import FEWEST_CHECKED, drifted_columns
from nnboost._model.summary import Summary
from nnboost._utils import logs
from nnboost._utils.arrays import squeezed, value_chunks
from nnboost.booster._base import BoosterBase
from nnboost.dataset import Dataset
from nnboost.errors import NNBoostError

_MOST_COLUMNS_IN_A_WARNING = 5


class PredictingMixin(BoosterBase):
    def predict(
        self,
        data: Any,
        start_iteration: int = 0,
        num_iteration: int | None = None,
        raw_score: bool = False,
        pred_leaf: bool = False,
        pred_contrib: bool = False,
        data_has_header: bool = False,
        validate_features: bool = False,
        **kwargs: Any,
    ) -> Any:
        """Predict the rows of a table or a file.

        It warns, once for each column, if most of 100 or more rows are missing, unseen or outside
        the training range there, or if 10 or more rows all lack a column that training had.

        Args:
            data: Any table or file that a `Dataset` takes, or one row as a Series or a dict.
            start_iteration: Leave out what the model had learned after this many rounds.
            num_iteration: Rounds to use. None means up to `best_iteration`, and 0 or less all.
            raw_score: Skip the objective's link.
            pred_leaf: Refused, as there are no trees.
            pred_contrib: Give each column's contribution to the raw score, and then the bias.
                They are Shapley values, measured from the training distribution.
            data_has_header: Say that a text file's first row holds names. It is found unasked.
            validate_features: Has no effect: named columns are always matched by name.
            **kwargs: `device` and `num_threads`, for this call.

        Returns:
            float64 of shape (rows,), or (rows, outputs) with several outputs. Contributions have
            shape (rows, outputs × (columns + 1)); for sparse data, a sparse matrix for each output.

        Example:
            >>> import numpy as np, nnboost
            >>> X = np.random.default_rng(0).normal(size=(200, 3))
            >>> params = {"objective": "binary", "verbosity": -1}
            >>> booster = nnboost.train(params, nnboost.Dataset(X, X[:, 0] > 0), 3)
            >>> booster.predict([[2.0, 0.0, 0.0], [-2.0, 0.0, 0.0]]).round()
            array([1., 0.])
        """
        if pred_leaf:
            raise NNBoostError(
                "pred_leaf is only for trees. For learned features, use Booster.transform with "
                "boosting='resfgb'; to explain predictions, use pred_contrib=True"
            )
        if isinstance(data, Dataset):
            raise TypeError(
                "Cannot use Dataset instance for prediction, please use raw data instead"
            )
        predictor, hardware = self._predictor, self._hardware_for(kwargs, "predict")
        columns = predictor.schema.read(data, data_has_header or None)
        if columns.n_rows >= FEWEST_CHECKED:
            self._warn_about_drift(predictor.summary, columns)
        model = predictor.between(*self._span(predictor, num_iteration, start_iteration))
        if pred_contrib:
            return self._explainer(model, hardware).contributions(columns, like=data)
        scores = model.scores(columns, hardware)
        for rows in () if raw_score else value_chunks(scores):
            scores[rows] = predictor.link(scores[rows])
        return squeezed(scores)

    def transform(self, data: Any, num_iteration: int | None = None) -> NDArray[np.float64]:
        """Give the representation that a ResFGB model has learned.

        Args:
            data: Rows, as `predict` takes them.
            num_iteration: Rounds to use, as in `predict`.

        Returns:
            An array of shape (rows, width). The raw score is an affine function of it.
        """
        predictor = self._rounds(num_iteration)
        return predictor.model.representation(predictor.schema.read(data), self._hardware)

    def _warn_about_drift(self, summary: Summary, columns: TableColumns) -> None:
        found = drifted_columns(summary, columns)
        news = [
            f"{columns.layout.names[column]!r} {what}"
            for column, what in found.items()
            if column not in self._drifted
        ]
        self._drifted.update(found)
        if news:
            n_more = len(news) - _MOST_COLUMNS_IN_A_WARNING
            listed = "; ".join(news[:_MOST_COLUMNS_IN_A_WARNING])
            more = f"; and so on for {n_more} more columns" if n_more > 0 else ""
            logs.warn(f"In most of these rows, {listed}{more}. Booster.drift(data) shows more")
