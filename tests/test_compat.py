"""The means by which old files open. test_saved_models.py opens the files themselves."""

import io
import pickle
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import pytest
import torch

from nnboost._compat import format_2
from nnboost._compat.paths import IN_TORCH_MODULES, MOVED
from nnboost._compat.plain import renamed

SAVED = Path(__file__).parent / "saved_models"


@pytest.mark.parametrize("old", MOVED)
def test_an_old_name_leads_to_its_new_place(old):
    for name, path in MOVED[old].items():
        module, _, new_name = f"nnboost.{path}".rpartition(".")
        found = pickle.Unpickler(io.BytesIO()).find_class(f"nnboost.{old}", name)
        assert found is getattr(import_module(module), new_name)
    assert not hasattr(import_module(f"nnboost.{old}"), "absent")


def test_a_class_inside_a_torch_module_is_known_by_its_old_name():
    for old, names in IN_TORCH_MODULES.items():
        module = import_module(f"nnboost.{old}")
        assert [getattr(module, name).__name__ for name in names.split()] == names.split()


def test_an_old_module_is_made_only_when_it_is_asked_for():
    program = (
        "import sys, nnboost\n"
        "assert all(hasattr(m, '__file__') for n, m in sys.modules.items() if 'nnboost.' in n)\n"
        "import nnboost.features.tables\n"
        "assert not {'numpy', 'pandas', 'torch', 'sklearn'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program], check=True)
    with pytest.raises(ModuleNotFoundError):
        import_module("nnboost.features.absent")


def test_the_package_can_be_imported_afresh():
    program = (
        "import sys, nnboost\n"
        "[sys.modules.pop(name) for name in [*sys.modules] if name.startswith('nnboost')]\n"
        "import nnboost.features.tables"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


def test_records_are_renamed_at_any_depth(monkeypatch):
    monkeypatch.setitem(format_2._RECORDS, "Leaf", renamed("Tip", size="length", colour=None))
    old = {"kind": "Twig", "size": 1, "leaves": [{"kind": "Leaf", "size": 2, "colour": "red"}]}
    new = {"kind": "Twig", "size": 1, "leaves": [{"kind": "Tip", "length": 2}]}
    assert format_2.upgrade_records(old) == new


def test_a_torch_module_keeps_the_tensors_that_its_optimizer_holds(monkeypatch):
    """So the two can be pickled together, and frozen weights stay frozen."""
    rebuild, stored = torch._utils._rebuild_parameter, []

    def rebuild_and_note(*arguments):
        stored.append(rebuild(*arguments))
        return stored[-1]

    monkeypatch.setattr(torch._utils, "_rebuild_parameter", rebuild_and_note)
    saved = torch.load(SAVED / "format_2" / "modules.pt", weights_only=False)
    found = [each for module, _, _ in saved.values() for each in module.parameters()]
    assert len(stored) > 10
    assert set(map(id, found)) == set(map(id, stored))
