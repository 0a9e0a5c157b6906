"""Describe nnboost's public surface as JSON. A release is recorded by running this file under it:

python tests/public_surface.py > tests/saved_models/surface_VERSION.json
"""

import argparse
import ast
import inspect
import json
from importlib import import_module

import nnboost
from nnboost._params import Params, aliases_of
from nnboost.cli.arguments import build_parser

MODULES = ["basic", "callback", "sklearn"]
PROTOCOLS = ("__call__", "__getitem__", "__len__")


def describe():
    names = {name: getattr(nnboost, name) for name in nnboost.__all__}
    names["CallbackEnv"] = nnboost.callback.CallbackEnv
    for function in ("tune", "compare"):  # users get their results, but never name those classes
        names[f"{function}()"] = inspect.signature(names[function]).return_annotation
    return {
        "names": dict(entry for name, each in names.items() for entry in _entries(name, each)),
        "modules": {name: import_module(f"nnboost.{name}").__all__ for name in MODULES},
        "parameters": {name: list(aliases_of(name)) for name in Params.model_fields},
        "flags": dict(_flags(build_parser(), "nnboost")),
    }


def _entries(name, value):
    """Each name with its arguments, or with None if it is only read."""
    if not inspect.isclass(value) or name.startswith("LGBM"):  # these are aliases
        yield name, arguments_of(value)
        return
    is_built_by_users = not name.endswith("()") and "nnboost" in _constructor_modules(value)
    yield name, arguments_of(value) if is_built_by_users else None
    if hasattr(value, "_fields"):
        yield f"{name}._fields", [[field, "POSITIONAL_ONLY", None] for field in value._fields]
    for base in value.__mro__[::-1]:
        if not base.__module__.startswith("nnboost"):
            continue
        for member in [*inspect.get_annotations(base), *vars(base), *_assigned(base)]:
            if member.startswith("_") and member not in PROTOCOLS:
                continue
            found = inspect.getattr_static(value, member, None)
            is_method = inspect.isfunction(found) or isinstance(found, classmethod | staticmethod)
            yield f"{name}.{member}", arguments_of(getattr(value, member)) if is_method else None


def _assigned(cls):
    """The attributes that the class's methods set on `self`."""
    return [
        node.attr
        for node in ast.walk(ast.parse(inspect.getsource(cls)))
        if isinstance(node, ast.Attribute)
        and isinstance(node.ctx, ast.Store)
        and ast.unparse(node.value) == "self"
    ]


def _constructor_modules(cls):
    return [
        (getattr(f, "__module__", None) or "").split(".")[0] for f in (cls.__init__, cls.__new__)
    ]


def arguments_of(function):
    return [
        [p.name, p.kind.name, None if p.default is p.empty else repr(p.default)]
        for p in inspect.signature(function).parameters.values()
        if p.name != "self"
    ]


def _flags(parser, command):
    for position, action in enumerate(a for a in parser._actions if not a.option_strings):
        if isinstance(action, argparse._SubParsersAction):
            for name, child in action.choices.items():
                yield from _flags(child, f"{command} {name}")
        else:
            yield f"{command} <{position}>", _flag(action)
    for flag, action in parser._option_string_actions.items():
        yield f"{command} {flag}", _flag(action)


def _flag(action):
    return {
        "nargs": action.nargs,
        "default": repr(action.default),
        "required": action.required,
        "choices": action.choices and list(action.choices),
    }


if __name__ == "__main__":
    sections = (
        f"{json.dumps(title)}: {{\n"
        + ",\n".join(f" {json.dumps(key)}: {json.dumps(value)}" for key, value in entries.items())
        + "\n}"
        for title, entries in describe().items()
    )
    print("{" + ",\n".join(sections) + "}")  # an entry a line
