"""From a model file of format 1 to one of format 2."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from nnboost._compat.plain import Arrays, Header, Plain, ensembles_of, to_json

#: A date had a feature for its place in the day, the week and the year.
_N_PERIODS = 3


def upgrade(header: Header, arrays: Arrays) -> None:
    """Change the file's header and arrays in place."""
    for prefix, term in ensembles_of(header):
        ensemble = _ensemble(Fragment(term["model"], arrays, f"{prefix}/"))
        term["model"] = to_json(ensemble, arrays, prefix)


@dataclass(frozen=True)
class Fragment:
    """Some JSON, and the arrays whose names start with `prefix`."""

    header: Header
    arrays: Arrays
    prefix: str

    def __getitem__(self, name: str) -> Any:
        return self.header[name] if name in self.header else self.arrays[self.prefix + name]

    def record(self, kind: str, names: str, /, **others: Any) -> Plain:
        """A record of the values with these names, which spaces separate, and of `others`."""
        return {"kind": kind} | {name: self[name] for name in names.split()} | others

    def parts(self, name: str) -> list["Fragment"]:
        headers = enumerate(self.header.get(name, ()))
        return [Fragment(each, self.arrays, f"{self.prefix}{name}.{i}.") for i, each in headers]


def _ensemble(model: Fragment) -> Plain:
    units = [part.record("Units", "score curvature is_paper") for part in model.parts("units")]
    members = [*map(_chain, model.parts("chains"))]
    members += [_tower(part, units[0]) for part in model.parts("towers")]
    encoder = next(map(read_encoder, model.parts("encoder")), None)
    names = "start n_rounds course course_start"
    return model.record("Ensemble", names, encoder=encoder, members=members, mixtures=[])


def _chain(part: Fragment) -> Plain:
    names = "gain keep added revised limit is_stacked share"
    steps = [each.record("Step", names, network=_network(each)) for each in part.parts("learners")]
    return {"kind": "Chain", "steps": steps}


def _tower(part: Fragment, units: Plain) -> Plain:
    layers = [
        each.record("Layer", "matrix added", network=_network(each))
        for each in part.parts("layers")
    ]
    heads = [each.record("Head", "weight bias added") for each in part.parts("heads")]
    return {"kind": "Tower", "layers": layers, "heads": heads, "units": units}


def _network(part: Fragment) -> Plain:
    widths = part["widths"]
    shapes = [(widths[0], 1), *pairwise(widths), *((1, width) for width in widths[1:])]
    flat = np.split(part["values"], np.cumsum(np.prod(shapes, 1))[:-1])
    return network_of([*map(np.reshape, flat, shapes)], part["activation"])


def network_of(arrays: list[Any], activation: str) -> Plain:
    """A network with one head, from its scale, then its weights, then its biases."""
    scale, *rest = (each[None] for each in arrays)
    layers = {"weights": rest[: len(rest) // 2], "biases": rest[len(rest) // 2 :]}
    return {"kind": "Network", "scale": scale, "activation": activation} | layers


def read_encoder(part: Fragment) -> Plain:
    (reader,) = part.parts("reader")
    (numbers,), (levels,), (rest,) = map(reader.parts, ("numbers", "levels", "remainder"))
    direct = reader["numeric"][numbers["which"]]
    dates, n_levels = direct[numbers["dates"]], reader["n_levels"][levels["which"]]
    scales = {name: numbers[name] for name in ("centre", "spread", "low", "high")}
    flagged = np.r_[direct, np.tile(dates, _N_PERIODS)][numbers["flagged"]]
    blocks: list[Plain] = [
        {"kind": "Scaled", "columns": direct} | {n: v[: len(direct)] for n, v in scales.items()},
        {"kind": "Calendar", "columns": dates} | {n: v[len(direct) :] for n, v in scales.items()},
        {"kind": "MissingFlags", "columns": flagged},
        reader.record("Codes", "n_levels", columns=reader["categorical"]),
        levels.record(
            "LevelMeans",
            "table",
            columns=reader["categorical"][levels["which"]],
            n_levels=n_levels,
            starts=np.cumsum(n_levels + 1) - n_levels,
        ),
        rest.record(
            "LinearScore", "centre spread coefficients", columns=reader["numeric"][rest["which"]]
        ),
    ]
    return part.record(
        "Encoder",
        "fingerprint directions",
        blocks=[block for block in blocks if len(block["columns"])],
        expansions=[*map(_expansion, part.parts("expansions"))],
        interactions=[],
    )


def _expansion(part: Fragment) -> Plain:
    ramps = {"sources": part["ramped"], "low": part["low"], "slope": part["slope"]}
    carriers = {"kind": "Ramps"} | {n: v[: len(part["frequency"])] for n, v in ramps.items()}
    mixed = np.full(len(part["phase"]), -1)
    blocks: list[Plain] = [
        {"kind": "Smooth", "sources": part["smooth"]},
        {"kind": "Ramps"} | ramps,
        part.record("OneHot", "code", sources=part["coded"]),
        part.record("Waves", "frequency phase", sources=mixed, ramps=carriers),
    ]
    return part.record("Expansion", "gain shift", blocks=[b for b in blocks if len(b["sources"])])
