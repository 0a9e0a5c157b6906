"""What the labels say about how the columns should be read, before any block is fitted."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from nnboost._data.columns import Columns
from nnboost._encoding.additive import AdditiveFit, BinnedColumn
from nnboost._encoding.cells import TableCells
from nnboost._encoding.cross_search import Cross, find_crosses
from nnboost._encoding.identifiers import Identifier, find_identifiers
from nnboost._encoding.noise import column_factors
from nnboost._encoding.target import EncodingTarget
from nnboost._utils.peers import Peers
from nnboost._utils.privacy import MIN_ROWS
from nnboost._utils.streams import random_stream

Positions = NDArray[np.int64]

#: The search reads up to this many rows, or this share of a large table.
_SEARCHED_ROWS, _SEARCHED_SHARE = 10_000, 1 / 8
_FEWEST_ROWS = 64


@dataclass(frozen=True, eq=False)
class Findings:
    """Columns are named by their positions among all."""

    #: The numbers that are also read as categories.
    identifiers: dict[int, Identifier] = field(default_factory=dict)
    crosses: list[Cross] = field(default_factory=list)
    #: A factor for each column's inputs, which is below 1 if it looks like noise.
    factors: dict[int, float] = field(default_factory=dict)
    #: Of the variance that the other columns leave, the share that each explains.
    importance: dict[int, float] = field(default_factory=dict)


def search_columns(
    table: Columns,
    target: EncodingTarget,
    rows: Positions,
    direct: Positions,
    constrained: Positions,
    may_cross: bool,
    peers: Peers,
) -> Findings:
    """Search some of these `rows`, in the categorical columns and the `direct` numbers."""
    n_rows, n_given = peers.total(np.array([np.count_nonzero(target.weight), len(rows)]))
    if n_given < _FEWEST_ROWS:
        return Findings()
    share = max(_SEARCHED_ROWS, _SEARCHED_SHARE * n_rows) / n_given
    rows = rows[random_stream(0, "findings", peers.rank).random(len(rows)) < share]
    values, sample = _shuffled_sample(table, target, rows, direct, peers)

    layout = table.layout
    columns = [*direct.tolist(), *layout.categorical]
    # The tests see nothing of a date's seasons, a text's words or a vector's entries.
    dates = [layout.numeric[i] for i in layout.dates]
    is_free = ~np.isin(columns, [*constrained, *dates, *layout.text, *layout.vectors])
    numbers = np.flatnonzero(is_free[: len(direct)])

    fit, identifiers = _additive_fit(values, sample, len(direct), numbers, n_rows, peers)
    free_dates = np.flatnonzero(np.isin(direct, np.setdiff1d(dates, constrained)))
    crosses = find_crosses(fit, values, sample, numbers, free_dates) if may_cross else []
    factors = np.where(is_free, column_factors(fit, n_rows), 1.0)
    lookups = {columns[i]: _lookup(table, target, columns[i], peers) for i in identifiers}
    findings = Findings(
        {column: each for column, each in lookups.items() if len(each.values)},
        [Cross(operation, columns[a], columns[b]) for operation, a, b in crosses],
        dict(zip(columns, factors.tolist(), strict=True)),
        dict(zip(columns, fit.importance.tolist(), strict=True)),
    )
    return peers.first(findings)


def _shuffled_sample(
    table: Columns, target: EncodingTarget, rows: Positions, direct: Positions, peers: Peers
) -> tuple[NDArray[np.float64], EncodingTarget]:
    """All ranks' numbers and then codes, of shape (columns, rows), and their target."""
    own = np.hstack([TableCells(table, rows).numbers(direct), table.codes(rows)], dtype=float)
    order = random_stream(0, "ties").permutation(sum(peers.gather(len(rows))))
    sample = EncodingTarget.joined(peers.gather(target.take(rows)))
    return np.concatenate(peers.gather(own))[order].T.copy(), sample.take(order)


def _additive_fit(
    values: NDArray[np.float64],
    target: EncodingTarget,
    n_numbers: int,
    candidates: Positions,
    n_rows: int,
    peers: Peers,
) -> tuple[AdditiveFit, list[int]]:
    """The fit, and the identifiers among the candidates, which it takes as categories."""
    # Weights and the few most extreme labels would leave the tests a handful of rows.
    labels = target.weighted.T / target.weight
    ordered = np.sort(labels)
    labels = labels.clip(ordered[:, [MIN_ROWS]], ordered[:, [-1 - MIN_ROWS]])
    columns = [BinnedColumn.of(each, i < n_numbers) for i, each in enumerate(values)]
    fit = AdditiveFit.of(columns, labels)
    identifiers = peers.first(find_identifiers(fit, target.folds, candidates, n_rows))
    for i in identifiers:
        columns[i] = BinnedColumn.of(values[i], is_number=False)
    return AdditiveFit.of(columns, labels) if identifiers else fit, identifiers


def _lookup(table: Columns, target: EncodingTarget, column: int, peers: Peers) -> Identifier:
    place = table.layout.numeric_positions.searchsorted([column])
    return Identifier.of(table.numbers(slice(None), place)[target.weight > 0, 0], peers)
