"""The monotone and interaction constraints that a whole model honours."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from nnboost._data.names import match_columns
from nnboost._data.schema import Schema
from nnboost._model.trees import Trees
from nnboost._model.weighted_sum import Term
from nnboost.errors import NNBoostError


@dataclass(frozen=True)
class Constraints:
    """The fields are the parameters of those names, by position. Empty ones constrain nothing."""

    monotone_constraints: tuple[int, ...] = ()
    interaction_constraints: tuple[tuple[int, ...], ...] = ()

    @classmethod
    def of(cls, terms: tuple[Term, ...], schema: Schema) -> Self:
        """What holds for the sum of these terms, because each was trained under it.

        The sum is monotone in a column if all terms that read it are, in one direction. Its groups
        of interacting columns are those of all its terms, unless one of them has none.
        """
        told = [(term, own) for term in terms if (own := _trained_under(term)) is not None]
        if not all(any(own) for _, own in told):
            return cls()
        directions = np.full(len(schema.names), np.nan)  # NaN until a term reads the column
        groups = []
        for term, (own_directions, own_groups) in told:
            positions = match_columns(schema.names, term.schema(schema).names)
            own = np.sign(term.weight) * np.array(own_directions or 0)
            so_far = directions[positions]
            directions[positions] = np.where(np.isnan(so_far) | (so_far == own), own, 0)
            groups.append([tuple(positions[i] for i in group) for group in own_groups])
        monotone = tuple(np.nan_to_num(directions).astype(int).tolist())
        joined = dict.fromkeys(group for own in groups for group in own) if all(groups) else {}
        return cls(monotone if any(monotone) else (), tuple(joined))

    @property
    def params(self) -> dict[str, Any]:
        """The constraints that are not empty, as parameters."""
        return {name: value for name, value in vars(self).items() if value}

    def lacks(self, wanted: "Constraints") -> list[str]:
        """The names of the constraints in `wanted` that do not follow from these."""
        directions, allowed = wanted.monotone_constraints, wanted.interaction_constraints
        own = self.monotone_constraints or (0,) * len(directions)
        fits = [any(map(set(group).issubset, allowed)) for group in self.interaction_constraints]
        follows = {
            "monotone_constraints": all(each in (0, own[i]) for i, each in enumerate(directions)),
            "interaction_constraints": bool(fits) and all(fits),
        }
        return [name for name in wanted.params if not follows[name]]


def require_ordered(directions: tuple[int, ...], schema: Schema) -> None:
    """Refuse a monotone constraint on a categorical column."""
    for position in schema.categorical if directions else ():
        if directions[position]:
            raise NNBoostError(
                f"monotone_constraints cannot apply to {schema.names[position]!r}, whose "
                "categories have no order"
            )


def _trained_under(term: Term) -> tuple[Any, Any] | None:
    """A term's directions and groups, by its own columns. None for a constant."""
    if isinstance(term.model, Trees):
        return term.model.model.constraints if term.model.n_rounds else None
    encoder = term.model.encoder
    return (encoder.directions, encoder.interactions) if encoder else None
