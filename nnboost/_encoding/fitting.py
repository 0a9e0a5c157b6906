"""Fitting an encoder to the training rows."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from nnboost._data.columns import Columns
from nnboost._encoding import thresholds
from nnboost._encoding.block import FeatureBlock, FeatureSample, Positions, Style, TrainingTable
from nnboost._encoding.blocks import FEATURE_BLOCKS
from nnboost._encoding.cells import TableCells
from nnboost._encoding.encoder import Encoder, feature_origins
from nnboost._encoding.expansion import Expansion, centred
from nnboost._encoding.features import BaseFeatures, read_all
from nnboost._encoding.findings import Findings, search_columns
from nnboost._encoding.selection import direct_columns
from nnboost._encoding.target import EncodingTarget
from nnboost._utils.peers import Peers
from nnboost._utils.streams import random_stream

#: bfloat16 products work on pairs of 16 values.
WIDTH_MULTIPLE = 16
#: Quantiles and thresholds come from a sample of about this many values.
_SAMPLE_VALUES, _MIN_SAMPLE_ROWS = 1 << 21, 4096


def fit_encoder(
    table: Columns,
    target: EncodingTarget,
    styles: Sequence[Style],
    *,
    directions: tuple[int, ...] = (),
    interactions: tuple[tuple[int, ...], ...] = (),
    blocks: Sequence[FeatureBlock] = (),
    fingerprint: str,
    seed: int,
    peers: Peers,
) -> tuple[Encoder, BaseFeatures]:
    """Return an encoder with a member for each style, and the training rows' features.

    The members take turns at the target's holdouts. Any `blocks` are fitted ones, which are kept
    as they are.
    """
    constrained = np.flatnonzero(directions)
    direct = direct_columns(table, target, constrained, peers)
    rows = _sample_rows(target.weight, len(direct) + len(table.layout.categorical), seed, peers)
    numbers = np.concatenate(peers.gather(TableCells(table, rows).numbers(direct)))
    n_rows = sum(peers.gather(table.n_rows))
    findings = Findings()
    if any(style != Style() for style in styles):
        may_cross = not (interactions or blocks)
        findings = search_columns(table, target, rows, direct, constrained, may_cross, peers)
    data = TrainingTable(table, target, peers, n_rows, direct, numbers, constrained, findings)
    chosen = blocks or [block for kind in FEATURE_BLOCKS for block in kind.fit(data)]
    blocks, features = read_all(chosen, table, None if blocks else target, peers)

    sample = np.asfortranarray(np.concatenate(peers.gather(features[rows])))
    sample_target = EncodingTarget.joined(peers.gather(target.take(rows)))
    expansions = _fit_expansions(blocks, sample, sample_target, data, styles, seed)
    return peers.first(Encoder(blocks, expansions, fingerprint, directions, interactions)), features


def _sample_rows(weight: NDArray[np.float64], n_columns: int, seed: int, peers: Peers) -> Positions:
    rows = np.flatnonzero(weight > 0)
    share = max(_MIN_SAMPLE_ROWS, _SAMPLE_VALUES // (n_columns + 8)) / sum(peers.gather(len(rows)))
    return rows[random_stream(seed, "sample", peers.rank).random(len(rows)) < share]


def _fit_expansions(
    blocks: Sequence[FeatureBlock],
    sample: NDArray[np.float32],
    target: EncodingTarget,
    data: TrainingTable,
    styles: Sequence[Style],
    seed: int,
) -> tuple[Expansion, ...]:
    group_size = len(target.is_held)
    roles = np.array([block.role for block in blocks for _ in block.origins()])
    owners = np.concatenate([block.owners(group_size) for block in blocks])
    numbers = sample[:, roles == "number"]
    distributions = [thresholds.Distribution.of(column) for column in numbers.T]
    coded = {
        feature: thresholds.Distribution(*np.unique(sample[:, feature], return_counts=True))
        for feature in np.flatnonzero(roles == "code").tolist()
    }
    origins = feature_origins(blocks)[:-1]
    is_constrained = np.isin(origins[: len(distributions)], data.constrained)
    factors = np.array([data.findings.factors.get(column, 1.0) for column in origins.tolist()])
    expansions, stumps = [], thresholds.search(numbers, distributions, target)
    for member, style in enumerate(styles):
        plain = np.flatnonzero(np.isin(owners, (-1, member % group_size)) & (roles == "plain"))
        own = (stumps[member % group_size], style, random_stream(seed, "waves", member))
        shared = (sample, distributions, is_constrained, factors)
        expansions.append(Expansion.fit(FeatureSample(*shared, coded, plain, *own)))
    widest = (
        np.reshape([len(each.gain) for each in expansions], (-1, group_size)).max(1).clip(min=1)
    )
    widths = (widest + -widest % WIDTH_MULTIPLE).repeat(group_size).tolist()
    return centred(expansions, widths, sample[:: 1 + len(sample) // _MIN_SAMPLE_ROWS])
