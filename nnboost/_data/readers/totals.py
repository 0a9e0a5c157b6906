"""Finds a last row that holds a spreadsheet's totals."""

import numpy as np
import pandas as pd

from nnboost._data.frames import column_array
from nnboost.errors import NNBoostError


def refuse_totals(cells: pd.DataFrame, values: pd.DataFrame) -> None:
    """Raise if the last row adds up the others: in two columns, or in one beside "Total"."""
    n_sums = 0
    for i in (i for i, dtype in enumerate(values.dtypes) if dtype.kind in "if"):
        numbers = column_array(values, i).astype(float)
        with np.errstate(all="ignore"):
            is_sum = np.isclose(np.nansum(numbers[:-1]), numbers[-1], 1e-4, 0)
        # Small whole numbers and amounts that cancel can add up by chance.
        n_sums += bool(is_sum and (abs(numbers[:-1]) < abs(numbers[-1]) / 2).mean() > 0.5)
    is_named = any("total" in cell.lower() or cell.lower() == "sum" for cell in cells.iloc[-1])
    if n_sums and (is_named or (n_sums > 1 and len(values) > 10)):
        raise NNBoostError(
            f"The last row, data row {len(values)}, holds the totals of the others: delete it"
        )
