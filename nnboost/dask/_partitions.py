"""Dask collections as partitions of rows. The client learns only where they are and how long."""

import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Self

import dask.array as da
import dask.dataframe as dd
import numpy as np
from dask import delayed
from dask.dataframe.dispatch import concat
from dask.highlevelgraph import HighLevelGraph
from distributed import Client, wait
from scipy import sparse

from nnboost.errors import NNBoostError

#: `X`, `y` and any other arguments of `fit` that describe the same rows, by name.
Fields = dict[str, Any]


@dataclass(frozen=True)
class Partition:
    """Some rows on the cluster. Its fields are futures."""

    fields: Fields
    worker: str
    #: Queries if there are any, and otherwise rows.
    n_units: int

    @classmethod
    def all_of(cls, client: Client, fields: Fields, title: str) -> list[Self]:
        """Compute a data set's partitions, and return those that have rows."""
        given = {name: value for name, value in fields.items() if value is not None}
        if "y" not in given:
            raise NNBoostError(f"The {title} has no labels: y is None")
        aligned = {name: _aligned(name, each, given["X"]) for name, each in given.items()}
        parts = _split(aligned, title)
        for name, split in parts.items():
            if len(split) != len(parts["X"]):
                raise NNBoostError(
                    f"The {title} has {len(parts['X'])} partitions of X, but {len(split)} of {name}"
                )
        computed = iter(client.compute([part for split in parts.values() for part in split]))
        futures = {name: [next(computed) for _ in split] for name, split in parts.items()}
        wait(futures["X"])
        holders = client.who_has(futures["X"])
        by_partition = [
            dict(zip(futures, each, strict=True)) for each in zip(*futures.values(), strict=True)
        ]
        counts = client.gather(client.map(_count_units, by_partition, title=title, pure=False))
        if not any(counts):
            raise NNBoostError(f"The {title} has 0 rows")
        held = [holders[future.key] for future in futures["X"]]
        if not all(held):
            raise NNBoostError(f"A Dask worker was lost while it held part of the {title}")
        # Of several copies, each partition takes another, so that all their holders get work.
        return [
            cls(fields, sorted(workers)[i % len(workers)], count)
            for i, (fields, workers, count) in enumerate(
                zip(by_partition, held, counts, strict=True)
            )
            if count
        ]


def split_evenly(client: Client, partitions: list[Partition], n_shares: int) -> Iterator[list[Any]]:
    """Cut partitions into shares of nearly equal size. Each share is a list of future `Fields`."""
    ends = np.cumsum([partition.n_units for partition in partitions]).tolist()
    for share in range(n_shares):
        low, high = (ends[-1] * i // n_shares for i in (share, share + 1))
        yield [
            client.submit(_cut, each.fields, max(low - start, 0), high - start, pure=False)
            for each, start, end in zip(partitions, [0, *ends], ends, strict=False)
            if start < high and end > low
        ]


def concatenated(partitions: list[Fields]) -> Fields:
    """On a worker: one data set from its partitions."""
    return {name: _stacked([each[name] for each in partitions]) for name in partitions[0]}


def map_rows(function: Callable[[Any], Any], X: Any, n_columns: int) -> Any:
    """Apply a function of a table lazily. If it gives a list of arrays, so does this."""
    if isinstance(X, dd.DataFrame):
        # Dask merges files of which few columns are read, but only under a further step. This
        # gives the partitions of `X.values`, as LightGBM's predictions have.
        X = X.map_partitions(lambda rows: rows, meta=X._meta).optimize()
    parts = _split({"X": X}, "prediction")["X"]
    lengths = X.chunks[0] if isinstance(X, da.Array) else [np.nan] * len(parts)
    # A dummy row shows the result's shape and type, and any mistake in the arguments.
    is_sparse = sparse.issparse(X._meta)
    example = function(
        type(X._meta)((1, n_columns)) if is_sparse else np.full((1, n_columns), np.nan)
    )
    is_list = isinstance(example, list)
    nothing = [each[:0] for each in example] if is_list else example[:0]

    def of_rows(rows: Any) -> Any:
        return function(rows) if rows.shape[0] else nothing

    shared = delayed(of_rows, traverse=False)  # so that the model is in the graph once
    results = [delayed(operator.call)(shared, part) for part in parts]

    def array(blocks: list[Any], meta: Any) -> da.Array:
        pairs = zip(blocks, lengths, strict=True)
        return da.concatenate(
            [da.from_delayed(b, (n, *meta.shape[1:]), meta=meta) for b, n in pairs]
        )

    if is_list:
        return [array([each[i] for each in results], meta) for i, meta in enumerate(nothing)]
    return array(results, nothing)


def _aligned(name: str, field: Any, X: Any) -> Any:
    """Arrays of one known length need not be chunked alike."""
    are_arrays = isinstance(field, da.Array) and isinstance(X, da.Array)
    if are_arrays and name != "group" and field.shape[0] == X.shape[0]:
        return field.rechunk({0: X.chunks[0]})
    return field


def _split(fields: Fields, title: str) -> dict[str, list[Any]]:
    """Each field's delayed partitions of whole rows.

    Optimised apart, X and y would each repeat the steps that they share, so a shuffle would give
    them different orders. Arrays are optimised together. Frames are not at all, as Dask would also
    merge the files of y, of which it reads one column.
    """
    parts, arrays = {}, {}
    for name, field in fields.items():
        if isinstance(field, dd.DataFrame | dd.Series):
            parts[name] = field.to_delayed(optimize_graph=False)
        elif isinstance(field, da.Array):
            arrays[name] = field.rechunk({1: -1}) if field.ndim == 2 else field
        else:
            raise TypeError(
                f"The {title}'s {name} must be a Dask array or frame, not {type(field).__name__}. "
                "For data in memory, use the estimator's to_local()"
            )
    for name, array in zip(arrays, _optimised_together(list(arrays.values())), strict=True):
        parts[name] = array.to_delayed(optimize_graph=False).ravel().tolist()
    return parts


def _optimised_together(arrays: list[da.Array]) -> list[da.Array]:
    """`dask.optimize` would take them one by one."""
    graph = HighLevelGraph.merge(*(each.dask for each in arrays))
    graph = da.optimize(graph, [each.__dask_keys__() for each in arrays])
    return [da.Array(graph, each.name, each.chunks, meta=each) for each in arrays]


def _count_units(fields: Fields, title: str) -> int:
    n_rows = fields["X"].shape[0]
    for name, values in fields.items():
        if (n_found := int(np.sum(values)) if name == "group" else values.shape[0]) != n_rows:
            raise NNBoostError(
                f"A partition of the {title} has {n_rows} rows in X, but {n_found} in {name}"
            )
    return len(fields["group"]) if n_rows and "group" in fields else n_rows


def _cut(fields: Fields, start: int, stop: int) -> Fields:
    units = rows = slice(start, stop)
    if "group" in fields:
        sizes = np.asarray(fields["group"])
        rows = slice(int(sizes[:start].sum()), int(sizes[:stop].sum()))
    return {
        name: getattr(values, "iloc", _by_rows(values))[units if name == "group" else rows]
        for name, values in fields.items()
    }


def _by_rows(values: Any) -> Any:
    return values.tocsr() if sparse.issparse(values) else values


def _stacked(parts: list[Any]) -> Any:
    if len(parts) == 1:
        return parts[0]
    if sparse.issparse(parts[0]):
        return sparse.vstack(parts, format="csr")
    if isinstance(parts[0], np.ndarray):
        return np.concatenate(parts)
    return concat(parts, ignore_index=True)  # which, unlike pandas's, joins unequal categories
