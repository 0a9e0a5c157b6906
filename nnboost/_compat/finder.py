"""An import hook that serves the names in `paths` when unpickling asks for them."""

import sys
from collections.abc import Sequence
from functools import partial
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from nnboost._compat.paths import IN_TORCH_MODULES, MOVED

_MODULES = {f"nnboost.{path}" for path in MOVED | IN_TORCH_MODULES}
_PACKAGES = {name.rsplit(".", n)[0] for name in _MODULES for n in range(1, name.count("."))}


class OldClass:
    """Stands for a class that is gone. It has that class's name, and its objects' fields."""


class OldNameFinder:
    """Gives a module of today its old names, and makes an empty one for a module that is gone."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in _MODULES and name not in _PACKAGES:
            return None
        # By name, since importing the package afresh makes a second class.
        others = (each for each in sys.meta_path if type(each).__name__ != type(self).__name__)
        found = (each.find_spec(name, path, target) for each in others)
        spec = next(filter(None, found), ModuleSpec(name, None))
        spec.loader = _Loader(spec.loader)  # type: ignore[assignment]
        return spec


class _Loader:
    """Wraps a module's own loader, if it has one."""

    def __init__(self, own: Any) -> None:
        self._own = own

    def create_module(self, spec: ModuleSpec) -> None:
        """Python's default will do."""

    def exec_module(self, module: Any) -> None:
        if self._own:
            module.__loader__ = module.__spec__.loader = self._own  # tracebacks ask it for source
            self._own.exec_module(module)
        if module.__name__ in _MODULES:
            module.__getattr__ = partial(_old_name, module.__name__)
        if module.__name__ in _PACKAGES:  # `dataset` was a package, and is now one file
            vars(module).setdefault("__path__", [])


def _old_name(module: str, name: str) -> Any:
    path = module.removeprefix("nnboost.")
    if new_path := MOVED.get(path, {}).get(name):
        new_module, _, new_name = f"nnboost.{new_path}".rpartition(".")
        return getattr(import_module(new_module), new_name)
    if name in IN_TORCH_MODULES.get(path, "").split():
        return type(name, (OldClass,), {})
    raise AttributeError(f"module {module!r} has no attribute {name!r}")
