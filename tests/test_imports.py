"""No source files import one another in a circle, not even in a function or for a type."""

import ast
from graphlib import CycleError, TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


def import_graph(package):
    """The package's modules, each with those that it imports."""
    paths = {
        ".".join(path.relative_to(package.parent).with_suffix("").parts): path
        for path in package.rglob("*.py")
    }
    modules = {name.removesuffix(".__init__") for name in paths}
    graph = {}
    for name, path in paths.items():
        imported = set()
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                imported |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                base = resolve_name("." * node.level + (node.module or ""), name.rpartition(".")[0])
                parts = (f"{base}.{alias.name}" for alias in node.names)
                imported |= {part if part in modules else base for part in parts}
        graph[name.removesuffix(".__init__")] = imported & modules
    return graph


def circle_in(graph):
    try:
        TopologicalSorter(graph).prepare()
    except CycleError as error:
        return error.args[1][::-1]
    return []


@pytest.mark.parametrize("package", ["nnboost", "adapters/nnboost_adapters"])
def test_no_files_import_one_another_in_a_circle(package):
    graph = import_graph(ROOT / package)
    graph.pop("nnboost", None)  # it lists the public names for editors, and holds the version
    assert any(graph.values())
    assert " -> ".join(circle_in(graph)) == ""


def test_a_hidden_circle_is_found(tmp_path):
    (package := tmp_path / "shop").mkdir()
    (package / "__init__.py").write_text("from shop import orders")
    (package / "orders.py").write_text("def total():\n    import shop.prices")
    (package / "prices.py").write_text("if TYPE_CHECKING:\n    from . import Shop")
    assert set(circle_in(import_graph(package))) == {"shop", "shop.orders", "shop.prices"}
