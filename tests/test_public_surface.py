"""The package's names. The manual's examples, in test_readme.py, show that they work."""

import ast
import inspect
from importlib import import_module

import nnboost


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
