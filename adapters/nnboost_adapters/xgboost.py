"""Reads an `xgboost.DMatrix`."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from nnboost_adapters.rows import CodedMatrix, ColumnBins, ForeignDataset, is_instance


def is_dmatrix(value: object) -> bool:
    return is_instance(value, "xgboost", "DMatrix")


def read_dmatrix(dmatrix: Any) -> ForeignDataset:
    """Return the DMatrix's contents. Raises ValueError where the rows cannot be had."""
    if is_instance(dmatrix, "xgboost", "ExtMemQuantileDMatrix"):
        raise ValueError("its rows are in external memory. Pass a numpy.memmap to nnboost.Dataset")
    missing = getattr(dmatrix, "missing", None)
    matrix = CodedMatrix(
        dmatrix.get_data(),
        dmatrix.feature_names and list(dmatrix.feature_names),
        absent_is_missing=True,
        missing=None if missing is None or np.isnan(missing) else float(missing),
    )
    categorical = [i for i, kind in enumerate(dmatrix.feature_types or []) if kind == "c"]
    if categorical:
        matrix.categories, cut = read_categories(dmatrix)
        for position in cut:
            name = matrix.names[position] if matrix.names else position
            raise ValueError(
                f"XGBoost does not keep the non-ASCII categories of column {name!r} whole. Pass "
                "the table to nnboost.Dataset"
            )
    if is_instance(dmatrix, "xgboost", "QuantileDMatrix"):
        starts, cuts = dmatrix.get_quantile_cut()
        _bin(matrix, starts, cuts, set(categorical))
    return ForeignDataset(matrix, _fields(dmatrix), categorical_feature=categorical or "auto")


def _fields(dmatrix: Any) -> dict[str, Any]:
    group, weight = dmatrix.get_group(), dmatrix.get_weight()
    if len(group) and len(weight) == len(group):  # for ranking, a weight belongs to a query
        weight = np.repeat(weight, group.astype(np.int64))
    fields = {"group": group, "weight": weight}
    for name in ("label_lower_bound", "label_upper_bound"):
        fields[name] = dmatrix.get_float_info(name)
    for name, values in [("label", dmatrix.get_label()), ("init_score", dmatrix.get_base_margin())]:
        fields[name] = values.reshape(dmatrix.num_row(), -1) if values.size else values
    return {name: values for name, values in fields.items() if values.size}


def read_categories(source: Any) -> tuple[dict[int, list[Any]], dict[int, bytes]]:
    """Return the categories of a DMatrix or Booster by column, and what is left of those it cut.

    XGBoost counts characters where it means bytes. So of a column's non-ASCII categories it keeps
    only the start of their joined text, and their list here is empty.
    """
    categories, cut = {}, {}
    stored = source.get_categories(export_to_arrow=True)
    for position, (_, column) in enumerate([] if stored.empty() else stored.to_arrow()):
        if column is not None:
            text = bytes(column.buffers()[2] or b"") if str(column.type) == "string" else b""
            if not text.isascii():
                cut[position] = text
            categories[position] = [] if position in cut else column.to_pylist()
    return categories, cut


def _bin(
    matrix: CodedMatrix, starts: NDArray[Any], cuts: NDArray[np.float32], categorical: set[int]
) -> None:
    """Record the bins. Each cell holds its bin's lower edge, and the first edge is invented."""
    columns = matrix.values.tocsc().astype(np.float64)
    for i in set(range(columns.shape[1])) - categorical:
        inner = cuts[int(starts[i]) + 1 : int(starts[i + 1]) - 1]
        lows = inner.astype(np.float64)
        step = lows[1] - lows[0] if len(lows) > 1 else max([1, *np.abs(lows)])
        values = np.append(lows[0] - step if len(lows) else 0, lows)
        # A bin starts with the first number that rounds to its edge in float32.
        edges = (lows + np.nextafter(inner, np.float32(-np.inf))) / 2
        matrix.bins[i] = ColumnBins(edges, values, None)
        cells = columns.data[columns.indptr[i] : columns.indptr[i + 1]]
        cells[:] = values[edges.searchsorted(cells)]
    matrix.values = columns.tocsr()
