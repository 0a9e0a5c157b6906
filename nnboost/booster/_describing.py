"""A Booster's methods that say what the model is."""

import json
from collections.abc import Callable
from typing import Any, NoReturn

from numpy.typing import NDArray

from nnboost._model.file import describe
from nnboost.booster._base import BoosterBase
from nnboost.errors import NNBoostError


def _tree_only(name: str, instead: str) -> Callable[..., NoReturn]:
    message = f"{name} is only for trees, and this model is made of networks. {instead}"

    def refuse(self: object, *args: Any, **kwargs: Any) -> NoReturn:
        raise NNBoostError(message)

    refuse.__name__ = name
    refuse.__doc__ = (
        f"Raise NNBoostError, as there are no trees. {instead}\n\n"
        "Args:\n    *args: LightGBM's arguments.\n    **kwargs: LightGBM's arguments."
    )
    return refuse


class DescribingMixin(BoosterBase):
    def __repr__(self) -> str:
        predictor = self._predictor
        methods = dict.fromkeys(term.method for term in predictor.model.terms)
        return (
            f"<Booster: {' + '.join(methods) or predictor.params.boosting}, objective "
            f"{predictor.params.objective_name}, {predictor.n_rounds} rounds, "
            f"{len(predictor.schema.names)} columns>"
        )

    def current_iteration(self) -> int:
        """Count the rounds.

        Returns:
            The number of rounds, with those of an `init_model`.
        """
        return self._predictor.n_rounds

    def num_model_per_iteration(self) -> int:
        """Count the raw scores of each row.

        Returns:
            The number of classes, targets or quantiles, or 1.
        """
        return self._predictor.model.n_outputs

    def num_trees(self) -> int:
        """Count the trees that LightGBM would have.

        Returns:
            `current_iteration() * num_model_per_iteration()`.
        """
        return self.current_iteration() * self.num_model_per_iteration()

    def num_feature(self) -> int:
        """Count the columns.

        Returns:
            The number of columns in the training table.
        """
        return len(self._predictor.schema.names)

    def feature_name(self) -> list[str]:
        """Name the columns.

        Returns:
            Their names in order. Columns that had none are `Column_0`, `Column_1` and so on.
        """
        return list(self._predictor.schema.names)

    @property
    def pandas_categorical(self) -> list[list[Any]] | None:
        """For each column of a categorical type, the categories that five training rows share."""
        return self._predictor.schema.pandas_categorical

    @property
    def blend_weights(self) -> list[float] | None:
        """The weight of each model that was given to `blend`, or None if this is no blend."""
        return self._notes.get("blend_weights")

    def feature_importance(
        self, importance_type: str = "split", iteration: int | None = None
    ) -> NDArray[Any]:
        """Measure each column's importance, from its contributions to the raw score.

        Args:
            importance_type: `"split"` for its share of all absolute contributions, in
                ten-thousandths, or `"gain"` for the variance of its contribution.
            iteration: Rounds to use, as `num_iteration` in `predict`.

        Returns:
            One value for each column: int32 for `"split"`, and float64 for `"gain"`.
        """
        return self._explainer(self._rounds(iteration).model, self._hardware).importance(
            importance_type
        )

    def dump_model(
        self,
        num_iteration: int | None = None,
        start_iteration: int = 0,
        importance_type: str = "split",
        object_hook: Callable[[dict[str, Any]], Any] | None = None,
    ) -> dict[str, Any]:
        """Describe the model as JSON.

        Args:
            num_iteration: Rounds to describe, as in `predict`.
            start_iteration: Rounds to leave out first, as in `predict`.
            importance_type: The kind of `feature_importances`, as in `feature_importance`.
            object_hook: Applied to each dict, as in `json.loads`.

        Returns:
            LightGBM's general keys, then the model file's header and a list of its arrays.
        """
        predictor = self._rounds(num_iteration, start_iteration)
        importances = self._of(predictor, self._hardware).feature_importance(importance_type)
        description = describe(predictor, importances.tolist())
        return json.loads(json.dumps(description), object_hook=object_hook)

    trees_to_dataframe = _tree_only("trees_to_dataframe", "Use dump_model or feature_importance.")
    get_leaf_output = _tree_only("get_leaf_output", "Use to_torch to reach the weights.")
    set_leaf_output = _tree_only("set_leaf_output", "Use refit, or to_torch to reach the weights.")
    get_split_value_histogram = _tree_only(
        "get_split_value_histogram", "Use shape_functions to see where a column acts."
    )
    shuffle_models = _tree_only("shuffle_models", "Use another seed for another model.")
    lower_bound = _tree_only("lower_bound", "Take the minimum of predict(raw_score=True).")
    upper_bound = _tree_only("upper_bound", "Take the maximum of predict(raw_score=True).")
