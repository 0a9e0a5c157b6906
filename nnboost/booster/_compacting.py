"""A Booster's method that makes a small model of it."""

from numbers import Real
from typing import Any, Self

from nnboost._utils import logs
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
        from nnboost._compaction import candidates
        from nnboost._learners.backend import Backend

        if not is_dataset(data):
            raise TypeError(f"compact takes a Dataset, not {type(data).__name__}")
        if not (isinstance(tolerance, Real) and float(tolerance) >= 0):
            raise NNBoostError(f"tolerance must be a share of 0 or more, not {tolerance!r}")
        original = self._rounds(None).without_data()
        dataset = as_dataset(data)._construct(original.schema)
        backend = Backend.named(self._hardware.device, self._hardware.n_threads)
        with backend.active():
            tried = list(candidates(original, dataset, float(tolerance), backend))
        best = min(tried, key=lambda each: each.added_loss, default=None)
        if best is None or best.added_loss > tolerance:
            cause = (
                f"The best small model adds about {best.added_loss:.2%} to the loss, past the "
                f"tolerance of {tolerance:.2%}"
                if best
                else "The model is as small as compact could make it"
            )
            logs.warn(f"{cause}, so the original is kept")
            return self
        if original.params.verbosity > 0:
            logs.info(
                f"Compacted to one network of {' × '.join(map(str, best.widths))} units, which "
                f"adds about {best.added_loss:.2%} to the loss"
            )
        small = self._of(best.predictor, self._hardware)
        small.params, small.best_iteration = dict(self.params), self.best_iteration
        small._notes = self._notes | {"added_loss": best.added_loss}
        small._notes.pop("blend_weights", None)
        return small

    @property
    def added_loss(self) -> float | None:
        """The share of loss that `compact` estimated it to add, or None for any other model."""
        return self._notes.get("added_loss")
