"""Opening a module from `to_torch` that release 0.1 pickled. `_utils/moved.py` leads here."""

from typing import Any

import numpy as np
from torch import Tensor

from nnboost._data.conventions import Bins
from nnboost._export.function import BinLookup, ExportedFunction, SchemaRules, scoring_step
from nnboost._export.torch_module import RecordModule
from nnboost._model.chain import Chain, Step
from nnboost._model.ensemble import Ensemble
from nnboost._model.format_1 import Fragment, read_encoder
from nnboost._model.link import Link
from nnboost._model.network import Network
from nnboost._model.tower import Head, Layer, Tower, Units
from nnboost._params.objective import ObjectiveParams


class Remains:
    """An object whose class is gone: its attributes, with a module's children and tensors."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        for name in ("__dict__", "_modules", "_parameters", "_buffers"):  # the first is pydantic's
            state = state | state.get(name, {})
        vars(self).update({name: _plain(value) for name, value in state.items()})


class ReleasedModule(RecordModule):
    """Becomes today's module, with the pickled one's weights, which may have been trained on."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        reader, model = state["_modules"]["reader"], state["_modules"]["model"]
        terms, shares = (model.terms, model.weights) if hasattr(model, "terms") else ([model], [1])
        ensembles = [_ensemble(term) for term in terms]
        function = ExportedFunction(
            _reader(reader),
            tuple((scoring_step(each),) for each in ensembles),
            tuple(map(float, shares)),
            state["_objective"] and _link(state["_objective"].params),
            state["_n_columns"],
            ensembles[0].n_outputs,
        )
        super().__init__(function)
        self.to(reader._buffers["n_levels"].device).train(state["training"])
        self.__class__ = RecordModule  # type: ignore[assignment]


def _plain(value: Any) -> Any:
    return value.numpy(force=True) if isinstance(value, Tensor) else value


def _link(old: Any) -> Link:
    names = ("objective", "alpha", "hinge_margin", "num_class", "reg_sqrt", "sigmoid")
    params = ObjectiveParams.model_construct(**{name: getattr(old, name) for name in names})
    return Link(params.objective_name, params)


def _reader(old: Any) -> tuple[Any, ...]:
    rules = SchemaRules(old.is_numeric, old.n_levels, old._missing, old._missing_is_zero)
    if not hasattr(table := old.bins, "is_binned"):
        return (rules,)
    bins = {
        i: Bins(table.edges[:-1, i], table.values[:, i], table.missing[i])
        for i in np.flatnonzero(table.is_binned & old.is_numeric).tolist()
    }
    return (rules, BinLookup.of(bins, len(old.n_levels))) if bins else (rules,)


def _ensemble(old: Any) -> Ensemble:
    if old.encoder is None:
        return Ensemble(old.start)
    members = map(_chain, old.chains) if hasattr(old, "chains") else map(_tower, old.towers)
    # The buffers, under the names that they have in a model file of that release.
    n_members, arrays = len(old.encoder._parts) - 1, {}
    for name in old.encoder._buffers:
        part, *path = name.removeprefix("p").split("_", 1 if name == "p0_n_levels" else 2)
        owner = f"expansions.{int(part) - 1}" if int(part) else "reader.0"
        arrays[f"{owner}.{'.0.'.join(path)}"] = getattr(old.encoder, name)
    reader: dict[str, Any] = {name: [{}] for name in ("numbers", "levels", "remainder")}
    header = {"reader": [reader], "expansions": [{}] * n_members, "directions": ()}
    return Ensemble(old.start, read_encoder(Fragment(header, arrays, "")), tuple(members))


def _chain(old: Any) -> Chain:
    """Each group of steps held its total `keep`, and the share of each step that then remained."""
    steps = []
    for group in old._modules.values():
        first = group._first
        for i, remaining in enumerate(group.remaining.ravel().tolist()):
            network = _network([each[i] for each in group.values], first.network.activation)
            gain, keep = group.gains[i, 0] * remaining, 1.0 if i else group._keep
            limit = first.limit and first.limit * remaining
            steps.append(Step(network, gain, keep, 0, 0, limit, first.is_stacked))
    return Chain(tuple(steps))


def _tower(old: Any) -> Tower:
    layers = (
        Layer(_network(each.values, each._network.activation), each.matrix, 0)
        for each in old.layers
    )
    ones = np.ones_like(old.bias)
    return Tower(tuple(layers), (Head(old.weight, old.bias, 0),), Units(ones, ones, False))


def _network(tensors: Any, activation: str) -> Network:
    scale, *rest = (_plain(each)[None] for each in tensors)
    return Network(scale, tuple(rest[: len(rest) // 2]), tuple(rest[len(rest) // 2 :]), activation)
