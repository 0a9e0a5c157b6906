"""A program written against a release keeps working: the surface may grow, but never break."""

import ast
import inspect
import json
import subprocess
import sys
from importlib import import_module
from importlib.machinery import PathFinder
from pathlib import Path

import pytest
from public_surface import arguments_of, describe

import nnboost
from nnboost._utils.moved import MOVED

SAVED = Path(__file__).parent / "saved_models"
RELEASES = [json.loads(path.read_text()) for path in sorted(SAVED.glob("surface_*.json"))]
BY_POSITION = ("POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD")
BY_NAME = ("POSITIONAL_OR_KEYWORD", "KEYWORD_ONLY")


@pytest.fixture(scope="module")
def today():
    return describe()


def released(section):
    entries = [entry for release in RELEASES for entry in release[section].items()]
    assert entries
    return entries


def takes_every_call(old, new):
    """Whether `new` accepts all that `old` did. Each is a list of `[name, kind, default]`."""
    for i, (name, kind, default) in enumerate(old):
        if kind.startswith("VAR_"):
            candidates = [each for each in new if each[1] == kind]
        else:
            candidates = new[i : i + 1] if kind in BY_POSITION else new
            candidates = [
                each
                for each in candidates
                if each[0] == name
                and (kind not in BY_POSITION or each[1] in BY_POSITION)
                and (kind not in BY_NAME or each[1] in BY_NAME)
                and default in (None, each[2])
            ]
        if not candidates:
            return False
    known = {name for name, _, _ in old}
    return all(name in known or default or kind.startswith("VAR_") for name, kind, default in new)


@pytest.mark.parametrize(
    ("arguments", "is_compatible"),
    [
        ("a, b=1, *, c=2, **rest", True),
        ("a=0, b=1, c=2, d=3, *, e=4, **others", True),
        ("a, d=3, b=1, *, c=2, **rest", False),
        ("a, b=2, *, c=2, **rest", False),
        ("a, b, *, c=2, **rest", False),
        ("x, b=1, *, c=2, **rest", False),
        ("a, /, b=1, *, c=2, **rest", False),
        ("a, *, b=1, c=2, **rest", False),
        ("a, b=1, *, c=2, d, **rest", False),
        ("a, b=1, **rest", False),
        ("a, b=1, *, c=2", False),
    ],
)
def test_a_break_is_told_from_an_addition(arguments, is_compatible):
    old, new = (eval(f"lambda {text}: 0") for text in ("a, b=1, *, c=2, **rest", arguments))
    assert takes_every_call(arguments_of(old), arguments_of(new)) == is_compatible


def test_released_names_take_the_same_calls(today):
    names = today["names"]
    assert [name for name, _ in released("names") if name not in names] == []
    changed = {
        name: names[name]
        for name, old in released("names")
        if old is not None and (names[name] is None or not takes_every_call(old, names[name]))
    }
    assert changed == {}


def test_modules_keep_their_names():
    for module, names in released("modules"):
        assert set(names) <= set(dir(import_module(f"nnboost.{module}")))


def test_parameters_keep_their_spellings(today):
    for name, spellings in released("parameters"):
        assert set(spellings) <= set(today["parameters"][name])


def test_commands_keep_their_flags(today):
    for flag, old in released("flags"):
        new = today["flags"][flag]
        assert (new["nargs"], new["default"]) == (old["nargs"], old["default"]), flag
        assert not new["choices"] or set(old["choices"] or [None]) <= set(new["choices"]), flag
    commands = {flag.rpartition(" ")[0] for flag, _ in released("flags")}
    required = {flag for flag, new in today["flags"].items() if new["required"]}
    was_required = {flag for flag, old in released("flags") if old["required"]}
    assert not [flag for flag in required - was_required if flag.rpartition(" ")[0] in commands]


def test_editors_and_the_interpreter_see_the_same_names():
    tree = ast.parse(inspect.getsource(nnboost))
    (for_editors,) = (node.body for node in tree.body if isinstance(node, ast.If))
    seen = {
        alias.name: getattr(import_module(node.module), alias.name)
        for node in for_editors
        for alias in node.names
        if node.module != "nnboost"
    }
    assert seen == {name: getattr(nnboost, name) for name in nnboost.__all__}
    lazy = [name for names in nnboost._NAMES_BY_MODULE.values() for name in names]
    assert sorted(lazy) == sorted(nnboost.__all__)


@pytest.mark.parametrize("old", MOVED)
def test_a_moved_name_resolves_and_hides_no_real_module(old):
    module = import_module(f"nnboost.{old}")
    for name, path in MOVED[old].items():
        assert getattr(module, name).__name__ == path.rpartition(".")[2]
    assert not hasattr(module, "absent")
    folder = Path(nnboost.__file__).parent.joinpath(*old.split(".")[:-1])
    found = PathFinder.find_spec(old.rpartition(".")[2], [str(folder)])
    assert found is None or found.origin is None  # a folder of stale caches is no module


def test_an_old_path_can_be_the_first_import_and_loads_no_library():
    program = (
        "import sys, nnboost.objectives.torch_loss, nnboost.dataset.core\n"
        "from nnboost.logs import register_logger\n"
        "assert register_logger is nnboost.register_logger is nnboost.logs.register_logger\n"
        "assert not {'numpy', 'pandas', 'torch', 'sklearn'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program], check=True)
