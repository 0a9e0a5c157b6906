"""Writes the parameters' page: `python -m nnboost._params.page docs/parameters.md`."""

import sys
import textwrap
from inspect import get_annotations
from pathlib import Path
from types import NoneType
from typing import Any, Literal, get_args, get_origin

from pydantic.fields import FieldInfo

from nnboost._params import Params, details
from nnboost._params.foreign import TREE_ONLY, WITHOUT_COUNTERPART
from nnboost._params.search_space import METHOD_SPACES, Occasional, Range, Values

_INTRODUCTION = """\
# Parameters

<!-- Generated: python -m nnboost._params.page docs/parameters.md -->

A main name beats its aliases. Numbers and booleans may be given as strings, and `None` means the
default. A value out of range is an `NNBoostError`. A parameter that has no effect on a run is
named in one warning: one that is misspelled, is only for trees, or belongs to another method or
objective."""

_SIGNS = {"gt": ">", "ge": "≥", "lt": "<", "le": "≤"}


def render() -> str:
    blocks = [_INTRODUCTION]
    for section in Params.__bases__:
        rows = [_row(name, Params.model_fields[name]) for name in get_annotations(section)]
        head = ["| Name and aliases | Default | Values | Meaning |", "|---|---|---|---|"]
        blocks += [f"## {section.__doc__}", "\n".join(head + rows)]
    blocks += [
        "## Search spaces",
        "What `tune`, `suggest_params` and `compare` vary for each method.",
        _search_spaces(),
        "## Accepted without effect",
        "Only for trees:",
        _listing(TREE_ONLY),
        "Without a counterpart in nnboost:",
        _listing(WITHOUT_COUNTERPART),
    ]
    return "\n\n".join(blocks) + "\n"


def _row(name: str, field: FieldInfo) -> str:
    about = details(name)
    names = "<br>".join([f"**`{name}`**", *(f"`{alias}`" for alias in about["aliases"])])
    default = "" if field.default in (None, ()) else f"`{field.default}`"
    limits = [
        f"{sign} {getattr(limit, key):g}"
        for limit in field.metadata
        for key, sign in _SIGNS.items()
        if hasattr(limit, key)
    ]
    values = ", ".join(filter(None, [_describe(field.annotation), *limits]))
    where = ", ".join(f"`{place}`" for place in (*about["methods"], *about["objectives"]))
    meaning = f"{field.description} For {where}." if where else str(field.description)
    return (
        "| "
        + " | ".join(cell.replace("|", r"\|") for cell in (names, default, values, meaning))
        + " |"
    )


def _describe(annotation: Any) -> str:
    if get_origin(annotation) is Literal:
        return ", ".join(f"`{choice}`" for choice in get_args(annotation))
    if get_origin(annotation) is tuple:
        return "list"
    if annotation in (int, float, bool, str):
        return str(annotation.__name__)
    members = (member for member in get_args(annotation) if member is not NoneType)
    return " or ".join(filter(None, map(_describe, members)))


def _search_spaces() -> str:
    methods: dict[tuple[str, Values], list[str]] = {}
    for method, space in METHOD_SPACES.items():
        for entry in space.items():
            methods.setdefault(entry, []).append(f"`{method}`")
    rows = ["| Parameter | Values | Methods |", "|---|---|---|"]
    for (name, values), users in methods.items():
        if isinstance(values, Range):
            shown = f"{values.low:g} to {values.high:g}" + (", log scale" if values.log else "")
        elif isinstance(values, Occasional):
            shown = f"{values.value}, in every {values.interval}th trial"
        else:
            shown = ", ".join(map(str, values))
        rows.append(f"| `{name}` | {shown} | {', '.join(users)} |")
    return "\n".join(rows)


def _listing(names: frozenset[str]) -> str:
    unclaimed = sorted(names - Params.model_fields.keys())
    return textwrap.fill(", ".join(f"`{name}`" for name in unclaimed) + ".", 100)


if __name__ == "__main__":
    Path(sys.argv[1]).write_text(render(), encoding="utf-8")
