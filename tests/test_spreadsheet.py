import csv
import io

import pandas as pd
import pytest

from nnboost._utils.spreadsheet import to_csv

BREAKS = ["\r", "\n", "\r\n", '"\r\n"', "\t", " \n ", "\x0b", "\x00", "\xa0", "\u2028", "\ufeff"]


@pytest.mark.parametrize("separator", [",", "\t"])
@pytest.mark.parametrize("gap", BREAKS, ids=repr)
def test_no_line_break_or_blank_lets_a_cell_start_a_formula(gap, separator):
    cells = [f"{gap}=1+1", f"a{gap}=1+1", f"a{gap}", "-1.5"]
    text = to_csv(pd.DataFrame({f"a{gap}@b": cells, "n": -1}), separator)
    header, *rows = csv.reader(io.StringIO(text, newline=""), delimiter=separator)
    assert header == [f"a{gap}@b", "n"]
    first = cells[0] if gap.startswith('"') else f"'{cells[0]}"
    assert rows == [[cell, "-1"] for cell in (first, *cells[1:])]
    assert text.endswith("-1\n")
