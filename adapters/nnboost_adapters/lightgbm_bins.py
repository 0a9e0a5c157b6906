"""Recovers a table from a `lightgbm.Dataset` of which only bins are left.

`save_binary` gives each feature's bins, and the private `_dump_text` each cell's bin. Neither
format is documented, so everything read is checked against the Dataset's public answers.
"""

import struct
import tempfile
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nnboost_adapters.rows import CodedMatrix, ColumnBins

TOKEN = b"______LightGBM_Binary_File_Token______\n"
MOST_CELLS = 500_000_000

_NAN_HAS_A_BIN = 2
_ZERO = 1e-34  # the bin of zero ends at ±1e-35
_LARGEST = 1e300
_CELLS_PER_CHUNK = 1 << 22
_DROPPED = ColumnBins(np.empty(0), np.zeros(1), 0.0)


@dataclass(frozen=True)
class BinMapper:
    """How LightGBM binned one feature."""

    is_categorical: bool
    has_nan_bin: bool
    least: float
    greatest: float
    #: For each bin, its upper bound or its category.
    bounds: NDArray[np.float64]

    @property
    def edges(self) -> NDArray[np.float64]:
        """The bounds between numeric bins. An infinite value gets an empty bin after its own."""
        inner = self.bounds[: len(self.bounds) - 1 - self.has_nan_bin]
        return inner[inner != np.inf]


def read_bins(dataset: Any, surely_typed: set[int]) -> tuple[CodedMatrix, list[int]]:
    """Return the matrix, and which of its columns are categorical."""
    n_rows, n_columns = dataset.num_data(), dataset.num_feature()
    if n_rows * n_columns > MOST_CELLS:
        raise ValueError(f"{n_rows:,} x {n_columns:,} is more than {MOST_CELLS:,} cells")
    names = dataset.get_feature_name()
    is_named = names != [f"Column_{i}" for i in range(n_columns)]
    matrix = CodedMatrix(np.zeros((n_rows, n_columns)), names if is_named else None)
    with tempfile.TemporaryDirectory() as folder:
        binary, text = Path(folder, "bins"), Path(folder, "cells")
        dataset.save_binary(binary)
        features = parse_features(binary.read_bytes())
        counts = [len(features[i].bounds) if i in features else 0 for i in range(n_columns)]
        if counts != [dataset.feature_num_bin(i) for i in range(n_columns)]:
            raise ValueError("their numbers differ from feature_num_bin")
        categories = dataset.pandas_categorical or []
        matrix.categories = _place_categories(categories, features, n_columns, surely_typed)
        matrix.bins = {i: _DROPPED for i in range(n_columns) if i not in features}
        value_of_bin = {}
        for i, feature in features.items():
            if feature.is_categorical:
                value_of_bin[i] = np.where(feature.bounds < 0, np.nan, feature.bounds)
            else:
                matrix.bins[i] = _column_bins(feature, holds_codes=i in matrix.categories)
                value_of_bin[i] = np.full(len(feature.bounds), np.nan)
                value_of_bin[i][: len(matrix.bins[i].values)] = matrix.bins[i].values
        if features:
            dataset._dump_text(text)
            _fill(matrix.values, text, value_of_bin)
    return matrix, sorted(i for i, feature in features.items() if feature.is_categorical)


class _Cursor:
    """Reads values that are mostly padded to 8 bytes, and never past its end."""

    def __init__(self, content: bytes | memoryview) -> None:
        self._rest = memoryview(content)

    def take(self, size: int, is_padded: bool = True) -> memoryview:
        if not 0 <= size <= len(self._rest):
            raise ValueError("a section runs past the end")
        taken, self._rest = self._rest[:size], self._rest[size + is_padded * (-size % 8) :]
        return taken

    def one(self, code: str) -> Any:
        return struct.unpack(code, self.take(struct.calcsize(code)))[0]

    def array(self, code: str, count: int, is_padded: bool = True) -> NDArray[Any]:
        return np.frombuffer(self.take(count * struct.calcsize(code), is_padded), code)

    def section(self) -> "_Cursor":
        return _Cursor(self.take(self.one("q"), is_padded=False))


def parse_features(content: bytes) -> dict[int, BinMapper]:
    """The features in a binary file, by column. LightGBM drops those it cannot split."""
    file = _Cursor(content)
    if file.take(len(TOKEN)) != TOKEN:
        raise ValueError("the binary file has an unknown format")
    header = file.section()
    _, n_features, n_columns = header.one("i"), header.one("i"), header.one("i")
    header.take(7 * 8)  # the label's column and the settings of the binning
    feature_of_column = header.array("i", n_columns)
    n_groups = header.one("i")
    file.section()  # labels, weights and queries
    features = []
    for _ in range(n_groups):
        group = file.section()
        group.take(3 * 8)  # how its cells are stored
        features += [_parse_feature(group) for _ in range(group.one("i"))]
    used = feature_of_column[feature_of_column >= 0]
    if len(features) != n_features or sorted(used.tolist()) != list(range(n_features)):
        raise ValueError("the binary file's features do not match its header")
    return {column: features[i] for column, i in enumerate(feature_of_column.tolist()) if i >= 0}


def _parse_feature(group: _Cursor) -> BinMapper:
    n_bins, missing_type = group.one("i"), group.one("i")
    group.take(2 * 8)  # whether it is trivial, and how sparse
    is_categorical = group.one("i") == 1
    least, greatest = np.clip([group.one("d"), group.one("d")], -_LARGEST, _LARGEST)
    group.take(2 * 8)  # its default bin and its commonest
    bounds = group.array("i" if is_categorical else "d", n_bins, is_padded=False).astype(np.float64)
    has_nan_bin = missing_type == _NAN_HAS_A_BIN
    feature = BinMapper(is_categorical, has_nan_bin, float(least), float(greatest), bounds)
    edges = feature.edges
    is_in_order = np.isfinite(edges).all() and (edges[1:] > edges[:-1]).all() and least <= greatest
    if n_bins <= has_nan_bin or not (is_categorical or is_in_order):
        raise ValueError("a feature's bins are out of order")
    return feature


def _column_bins(feature: BinMapper, holds_codes: bool) -> ColumnBins:
    """Choose a value to stand for each bin: its middle, or its highest code."""
    edges = feature.edges
    lows = np.append(edges.min(initial=feature.least), np.nextafter(edges, np.inf))
    highs = np.append(edges, lows.max(initial=feature.greatest))
    values = np.floor(highs) if holds_codes else np.clip(lows / 2 + highs / 2, lows, highs)
    values[(lows <= 0) & (highs >= 0) & (np.abs(values) < _ZERO)] = 0
    # Where NaN has no bin of its own, LightGBM reads it as zero.
    missing = None if feature.has_nan_bin else float(values[edges.searchsorted(0)])
    return ColumnBins(edges, values, missing)


def _place_categories(
    lists: list[list[Any]], features: dict[int, BinMapper], n_columns: int, sure: set[int]
) -> dict[int, list[Any]]:
    """Find the column of each list of categories. LightGBM keeps only their order.

    Of the placings that the columns' ranges allow, the one that fits best must be the only one.
    """
    # For each number of lists placed so far: the best fit, and up to two placings that reach it.
    Placing = tuple[tuple[int, int], ...]
    best: dict[int, tuple[int, set[Placing]]] = {0: (0, {()})}
    is_sure = len(sure) <= len(lists)
    for column in range(n_columns if lists else 0):
        options = [] if is_sure and column in sure else [(n, *best[n]) for n in best]
        for n, (total, placings) in best.items():
            if n < len(lists) and (fit := _fit(features.get(column), len(lists[n]))) is not None:
                step = ((column, n),) if column in features else ()
                options.append((n + 1, total + fit, {placing + step for placing in placings}))
        best = {}
        for n, total, placings in options:
            if n not in best or total > best[n][0]:
                best[n] = total, placings
            elif total == best[n][0]:
                best[n] = total, set(sorted(best[n][1] | placings)[:2])
    _, placings = best.get(len(lists), (0, set()))
    if len(placings) != 1:
        raise ValueError("it does not record which columns its categories belong to")
    return {column: lists[n] for column, n in placings.pop()}


def _fit(feature: BinMapper | None, n_categories: int) -> int | None:
    """How well a feature suits codes for so many categories, or None if it cannot hold them."""
    if feature is None:
        return 0
    if feature.is_categorical:
        highest = feature.bounds.max()
        return None if highest >= n_categories else 2 + int(highest == n_categories - 1)
    edges = feature.edges
    if not 0 <= feature.least <= feature.greatest < n_categories:
        return None
    doubled = np.append(2 * edges, [feature.least, feature.greatest])  # edges lie midway
    if not np.allclose(doubled, np.round(doubled), rtol=0, atol=1e-6):
        return None
    return 1 + int(feature.least == 0 and feature.greatest == n_categories - 1)


def _fill(values: NDArray[np.float64], text: Path, value_of_bin: dict[int, Any]) -> None:
    n_rows, n_columns = values.shape
    with text.open("rb") as file:
        last_of_header = f"feature {n_columns - 1}: ".encode()
        if not any(line.startswith(last_of_header) for line in iter(file.readline, b"")):
            raise ValueError("the text dump has an unknown format")
        step, used = _CELLS_PER_CHUNK // n_columns + 1, list(value_of_bin)
        for start in range(0, n_rows, step):
            chunk = np.loadtxt(islice(file, step), np.uint32, delimiter=",", usecols=used, ndmin=2)
            if len(chunk) != min(step, n_rows - start):
                raise ValueError(f"the text dump does not have {n_rows} rows")
            for column, bins in zip(used, chunk.T, strict=True):
                if bins.max() >= len(value_of_bin[column]):
                    raise ValueError(f"column {column} has a cell outside its bins")
                values[start : start + step, column] = value_of_bin[column][bins]
