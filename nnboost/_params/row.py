"""What a row of the parameter table holds."""

from typing import Any

from pydantic import BaseModel, ConfigDict, Field


class Section(BaseModel):
    """Rows on one topic. `Params` inherits every section, and the docs give each a heading."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)


def row(
    default: Any,
    meaning: str,
    *,
    aliases: str = "",
    methods: tuple[str, ...] = (),
    objectives: tuple[str, ...] = (),
    **limits: Any,
) -> Any:
    """Declare a parameter. Spaces separate its `aliases`, as they do those of an objective.

    `methods` and `objectives` say where it acts; empty means everywhere.
    """
    extra: Any = {"aliases": tuple(aliases.split()), "methods": methods, "objectives": objectives}
    return Field(default, description=meaning, json_schema_extra=extra, **limits)
