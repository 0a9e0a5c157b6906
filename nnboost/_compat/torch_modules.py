"""Pickled modules from `to_torch`, rebuilt around the tensors, which may have been trained on."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from nnboost._compat.finder import OldClass
from nnboost._compat.format_1 import Fragment, network_of, read_encoder
from nnboost._compat.format_2 import upgrade_records
from nnboost._compat.plain import Plain
from nnboost._data.conventions import Bins
from nnboost._export.function import BinLookup, scoring_step
from nnboost._export.torch_module import ExportedModule
from nnboost._model import file  # noqa: F401  (it imports every kind of record)
from nnboost._model.link import Link
from nnboost._params.objective import ObjectiveParams
from nnboost._utils.records import Record

_TENSORS = ("_parameters", "_buffers")


class Format2Module(nn.Module):
    """Becomes an ExportedModule. A tensor that keeps its values stays the same object."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        tensors = state["_parameters"] | state["_buffers"]
        arrays = {name: _array(tensor) for name, tensor in tensors.items()}
        originals = {id(arrays[name]): tensor for name, tensor in tensors.items()}
        function = _record(_plain(state["_record"], arrays.__getitem__, ""))
        module = ExportedModule(function).to(next(iter(tensors.values())).device)

        def keep_original(path: str, array: Any) -> None:
            if id(array) in originals:
                setattr(module, path[1:].replace(".", "_"), originals[id(array)])

        function.map_named(keep_original)
        _become(self, module, state | {name: vars(module)[name] for name in ("_record", *_TENSORS)})


class Format1Module(nn.Module):
    """Becomes an ExportedModule."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        old = _attributes(state)
        is_sum = hasattr(old.model, "terms")
        terms, shares = (old.model.terms, old.model.weights) if is_sum else ([old.model], [1])
        function = {
            "kind": "ExportedFunction",
            "reader": _reader(old.reader),
            "terms": [[scoring_step(_record(_ensemble(term)))] for term in terms],
            "shares": [*map(float, shares)],
            "link": old._objective and _link(old._objective.params),
            "n_columns": old._n_columns,
            "n_outputs": len(terms[0].start),
        }
        module = ExportedModule(_record(function)).train(old.training)
        module.to(state["_modules"]["reader"]._buffers["n_levels"].device)
        _become(self, module, vars(module))


def _become(old: nn.Module, new: nn.Module, state: dict[str, Any]) -> None:
    old.__class__ = type(new)
    vars(old).update(state)


def _array(tensor: Tensor) -> Any:
    return (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy(force=True)


def _plain(value: Any, array_of: Callable[[str], Any], path: str) -> Any:
    """A pickled record of format 2, whose arrays are the module's tensors, named by their paths."""
    if type(value).__name__ == "Link":
        return Link(value.name, value.params)
    if isinstance(value, Record | OldClass):
        fields = {n: _plain(each, array_of, f"{path}_{n}") for n, each in vars(value).items()}
        return {"kind": type(value).__name__} | fields
    if isinstance(value, tuple):
        return [_plain(each, array_of, f"{path}_{i}") for i, each in enumerate(value)]
    return array_of(path[1:]) if isinstance(value, np.ndarray) else value


def _record(plain: Plain) -> Any:
    """Today's record for one of format 2. Unlike a file's, its arrays may have any dtype."""

    def build(value: Any) -> Any:
        if isinstance(value, dict):
            fields = {name: build(each) for name, each in value.items() if name != "kind"}
            return Record._kinds[value["kind"]](**fields)
        return tuple(map(build, value)) if isinstance(value, list | tuple) else value

    return build(upgrade_records(plain))


def _attributes(value: Any) -> Any:
    """A pickled object of format 1, with its children and its tensors, as arrays, as attributes."""
    if isinstance(value, nn.ModuleList | nn.Sequential | nn.ParameterList | list):
        return [_attributes(each) for each in value]
    if isinstance(value, OldClass):
        value = vars(value)
    elif not (isinstance(value, dict) and "_modules" in value):
        return _array(value) if isinstance(value, Tensor) else value
    for name in ("__dict__", "_modules", *_TENSORS):  # the first is pydantic's
        value = value | value.get(name, {})
    return SimpleNamespace(**{name: _attributes(each) for name, each in value.items()})


def _link(old: Any) -> Link:
    names = ("objective", "alpha", "hinge_margin", "num_class", "reg_sqrt", "sigmoid")
    params = ObjectiveParams.model_construct(**{name: getattr(old, name) for name in names})
    return Link(params.objective_name, params)


def _reader(old: Any) -> list[Any]:
    rules = {"kind": "SchemaRules", "is_numeric": old.is_numeric, "n_levels": old.n_levels}
    rules |= {"missing": old._missing, "missing_is_zero": old._missing_is_zero}
    if not hasattr(table := old.bins, "is_binned"):
        return [rules]
    bins = {
        i: Bins(table.edges[:-1, i], table.values[:, i], table.missing[i])
        for i in np.flatnonzero(table.is_binned & old.is_numeric).tolist()
    }
    return [rules, BinLookup.of(bins, len(old.n_levels))] if bins else [rules]


def _ensemble(old: Any) -> Plain:
    ensemble = {"kind": "Ensemble", "start": old.start, "encoder": None, "members": []}
    ensemble |= {"n_rounds": 0, "course": "", "course_start": 0, "mixtures": []}
    if old.encoder is None:
        return ensemble
    members = map(_chain, old.chains) if hasattr(old, "chains") else map(_tower, old.towers)
    return ensemble | {"encoder": _encoder(old.encoder), "members": [*members]}


def _encoder(old: Any) -> Plain:
    """Its buffers are renamed to what they are in a model file of format 1."""
    arrays = {}
    for name in old._buffers:
        part, *path = name.removeprefix("p").split("_", 1 if name == "p0_n_levels" else 2)
        owner = f"expansions.{int(part) - 1}" if int(part) else "reader.0"
        arrays[f"{owner}.{'.0.'.join(path)}"] = getattr(old, name)
    reader: dict[str, Any] = {name: [{}] for name in ("numbers", "levels", "remainder")}
    parts = {"reader": [reader], "expansions": [{}] * (len(old._parts) - 1)}
    return read_encoder(Fragment({"fingerprint": "", "directions": []} | parts, arrays, ""))


def _chain(old: Any) -> Plain:
    """Each group of steps held its total `keep`, and the share of each step that then remained."""
    steps = []
    for group in (getattr(old, name) for name in old._modules):
        first = group._first
        for i, remaining in enumerate(group.remaining.ravel().tolist()):
            step = {
                "kind": "Step",
                "network": network_of([each[i] for each in group.values], first.network.activation),
                "gain": group.gains[i, 0] * remaining,
                "keep": 1.0 if i else group._keep,
                "limit": first.limit and first.limit * remaining,
                "is_stacked": first.is_stacked,
            }
            steps.append(step | {"added": 0, "revised": 0, "share": 1.0})
    return {"kind": "Chain", "steps": steps}


def _tower(old: Any) -> Plain:
    layers = [
        {"kind": "Layer", "matrix": each.matrix, "added": 0}
        | {"network": network_of(each.values, each._network.activation)}
        for each in old.layers
    ]
    head = {"kind": "Head", "weight": old.weight, "bias": old.bias, "added": 0}
    ones = np.ones_like(old.bias)
    units = {"kind": "Units", "score": ones, "curvature": ones, "is_paper": False}
    return {"kind": "Tower", "layers": layers, "heads": [head], "units": units}
