"""A Booster's method that makes a small model of it."""

from numbers import Real
from typing import Any, Self

from nnboost.booster._base import BoosterBase
from nnboost.dataset import as_dataset, is_dataset
from nnboost.errors import NNBoostError


class CompactingMixin(BoosterBase):
    def compact(self, data: Any, tolerance: float = 0.01) -> Self:
        """Make one small network that gives nearly this model's scores, and is cheap to serve.

        The result keeps the monotone and interaction constraints, holds no trees, and can be an
        `init_model`. It has no earlier rounds.

        Args:
            data: A Dataset of the training rows or others. The small model learns only what such
                rows show, so they should cover all that it will be asked. They need labels, except
                for most `gbnn` models of a squared error or of classes.
            tolerance: The most loss that may be added, as a share of this model's loss on new
                rows. A squared error counts by its root.

        Returns:
            The smallest model that was found within the tolerance, with its `added_loss`. If there
            is none, this booster, with a warning.
        """
        from nnboost._compaction import compact

        if not is_dataset(data):
            raise TypeError(f"compact takes a Dataset, not {type(data).__name__}")
        if not (isinstance(tolerance, Real) and float(tolerance) >= 0):
            raise NNBoostError(f"tolerance must be a share of 0 or more, not {tolerance!r}")
        original = self._rounds(None).without_data()
        best = compact(original, as_dataset(data), float(tolerance), self._hardware)
        if best is None:
            return self
        small = self._of(best.predictor, self._hardware)
        small.params, small.best_iteration = dict(self.params), self.best_iteration
        small._notes = self._notes | {"added_loss": best.added_loss}
        small._notes.pop("blend_weights", None)
        return small

    @property
    def added_loss(self) -> float | None:
        """The share of loss that `compact` estimated it to add, or None for any other model."""
        return self._notes.get("added_loss")
