"""The `Conventions` in a pickled Dataset of format 1."""

from typing import Any

from nnboost._data.conventions import Conventions


class Format1Conventions:
    """Becomes today's class, which also has notations."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, notations={})
        self.__class__ = Conventions  # type: ignore[assignment]
