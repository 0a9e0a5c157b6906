"""Reading the networks of a model file of format 1."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nnboost._encoding.block import FeatureBlock
from nnboost._encoding.blocks.calendar import PERIODS, Calendar
from nnboost._encoding.blocks.level_means import LevelMeans
from nnboost._encoding.blocks.levels import Codes, OneHot
from nnboost._encoding.blocks.linear_score import LinearScore
from nnboost._encoding.blocks.missing_flags import MissingFlags
from nnboost._encoding.blocks.ramps import Ramps
from nnboost._encoding.blocks.scaled import Scaled, Smooth
from nnboost._encoding.blocks.waves import Waves
from nnboost._encoding.encoder import Encoder
from nnboost._encoding.expansion import Expansion
from nnboost._model.chain import Chain, Step
from nnboost._model.ensemble import Ensemble
from nnboost._model.network import Network
from nnboost._model.tower import Head, Layer, Tower, Units


@dataclass(frozen=True)
class Fragment:
    """Some JSON, and the arrays whose names start with `prefix`."""

    header: dict[str, Any]
    arrays: Mapping[str, NDArray[Any]]
    prefix: str

    def get(self, names: str) -> list[Any]:
        """The values and arrays of these names, which spaces separate."""
        found = (self.header.get(n, self.arrays.get(self.prefix + n)) for n in names.split())
        return list(found)

    def parts(self, name: str) -> list["Fragment"]:
        headers = enumerate(self.header.get(name, ()))
        return [Fragment(each, self.arrays, f"{self.prefix}{name}.{i}.") for i, each in headers]


def read_ensemble(header: dict[str, Any], arrays: Mapping[str, Any], prefix: str) -> Ensemble:
    """A term's model. Nothing is checked yet."""
    model = Fragment(header, arrays, prefix)
    units = [Units(*part.get("score curvature is_paper")) for part in model.parts("units")]
    chains = [Chain(tuple(map(_step, part.parts("learners")))) for part in model.parts("chains")]
    towers = [_tower(part, units[0]) for part in model.parts("towers")]
    encoder = next(map(read_encoder, model.parts("encoder")), None)
    start, *rounds = model.get("start n_rounds course course_start")
    return Ensemble(start, encoder, (*chains, *towers), *rounds)


def _step(part: Fragment) -> Step:
    return Step(_network(part), *part.get("gain keep added revised limit is_stacked share"))


def _tower(part: Fragment, units: Units) -> Tower:
    layers = tuple(
        Layer(_network(each), *each.get("matrix added")) for each in part.parts("layers")
    )
    return Tower(
        layers, tuple(Head(*h.get("weight bias added")) for h in part.parts("heads")), units
    )


def _network(part: Fragment) -> Network:
    widths, values, activation = part.get("widths values activation")
    shapes = [(widths[0], 1), *pairwise(widths), *((1, width) for width in widths[1:])]
    flat = np.split(values, np.cumsum(np.prod(shapes, 1))[:-1])
    scale, *rest = (each.reshape(1, *shape) for each, shape in zip(flat, shapes, strict=True))
    return Network(
        scale, tuple(rest[: len(widths) - 1]), tuple(rest[len(widths) - 1 :]), activation
    )


def read_encoder(part: Fragment) -> Encoder:
    (reader,) = part.parts("reader")
    (numbers,), (levels,), (rest,) = map(reader.parts, ("numbers", "levels", "remainder"))
    numeric, categorical, n_levels = reader.get("numeric categorical n_levels")
    which, dates, flagged, *scales = numbers.get("which dates flagged centre spread low high")
    direct, (summarised, table) = numeric[which], levels.get("which table")
    leftover, *linear = rest.get("which centre spread coefficients")
    blocks: list[FeatureBlock] = [
        Scaled(direct, *(each[: len(direct)] for each in scales)),
        Calendar(direct[dates], *(each[len(direct) :] for each in scales)),
        MissingFlags(np.r_[direct, np.tile(direct[dates], len(PERIODS))][flagged]),
        Codes(categorical, n_levels),
        LevelMeans.of(categorical[summarised], n_levels[summarised], table),
        LinearScore(numeric[leftover], *linear),
    ]
    fingerprint, directions = part.get("fingerprint directions")
    used = tuple(block for block in blocks if len(block.columns))
    return Encoder(
        used, tuple(map(_expansion, part.parts("expansions"))), fingerprint, (*directions,)
    )


def _expansion(part: Fragment) -> Expansion:
    ramps, (frequency, phase) = Ramps(*part.get("ramped low slope")), part.get("frequency phase")
    carriers = ramps.map(lambda array: array[: len(frequency)])
    waves = Waves(np.full(len(phase), -1), carriers, frequency, phase)
    blocks = (Smooth(*part.get("smooth")), ramps, OneHot(*part.get("coded code")), waves)
    return Expansion(tuple(each for each in blocks if len(each.sources)), *part.get("gain shift"))
