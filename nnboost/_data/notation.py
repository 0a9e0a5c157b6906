"""The one rule for text in frames and files: a column that is mostly numbers or dates is so.

A `Survey` counts how a column's cells are spelled. It shows what the column holds and its
`Notation`, or else the first cell that is in doubt.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Literal

import pandas as pd

from nnboost._data.labels import Label
from nnboost._data.spelling import (
    CHOICES,
    USUAL_FIRST_YEAR,
    WORD,
    Form,
    Spelling,
    has_measure,
    spelled,
)
from nnboost._utils import logs

#: A column with this many different numbers for each different word is one of numbers.
_NUMBERS_PER_WORD = 10
#: More units than this are the letters of codes, as in the seat "12A".
_MOST_UNITS = 3
#: After this many different words, no further cell changes what a survey says.
_ENOUGH_WORDS = 1000
#: Two-digit years that are as likely to be birthdays as to lie ahead.
_DOUBTFUL_YEARS = range(35, 69)

_CORRECT = "Correct the data"
_DOUBTS = {
    "numbers": (
        "where the mark could separate decimals or thousands",
        "Write numbers with decimal points and no thousands separators, and commas between cells",
    ),
    "dates": ("where day or month could come first", "Write dates as 2024-12-31"),
}


@dataclass(frozen=True)
class Notation:
    """How a column's numbers or dates are written. The default is Python's and ISO 8601's way."""

    #: The decimal mark, or the part of a date that comes first, if that is known.
    choice: Literal["", ".", ",", "day", "month"] = ""
    unit: str = ""
    dash_is_zero: bool = False
    #: Two-digit years lie in the hundred from this one.
    first_year: int | None = None

    def read(self, cell: Label, form: Form) -> float:
        """Return a number, or a date in seconds since 1970. Raise ValueError for anything else."""
        if form == "numbers" and (self.choice != "," or not isinstance(cell, str)):
            try:
                return float(cell)
            except (ValueError, OverflowError):
                pass
        spelling, values = spelled(cell, self.first_year or USUAL_FIRST_YEAR)
        if spelling.form == "gaps":
            return 0.0 if self.dash_is_zero and spelling.style == "dash" else math.nan
        if not _is_of(spelling, form):
            if form == "dates" and isinstance(cell, str) and cell[:4].isdigit():  # as "2024-03"
                return float(pd.to_datetime(cell, format="ISO8601", utc=True).timestamp())
            raise ValueError(cell)
        is_foreign = spelling.unit != self.unit and (self.unit or has_measure(spelling))
        choice: str = self.choice or next(iter(values), "")
        is_open = not self.choice and spelling.doubt not in ("", ".")
        if (spelling.unit and is_foreign) or is_open or choice not in values:
            raise ValueError(cell)
        return float(values[choice])

    def __str__(self) -> str:
        """The end of a sentence such as "It held numbers"."""
        ways = {",": " with decimal commas", "day": " with the day first"}
        ways["month"] = " with the month first"
        return ways.get(self.choice, "") + (f" in {self.unit!r}" if self.unit else "")


#: What a column holds, and how it is written if it holds numbers or dates.
Typing = tuple[Form, Notation]
AS_LABELS: Typing = ("words", Notation())


class DoubtError(ValueError):
    """A cell that keeps its column from being read as numbers or dates."""

    def __init__(self, tally: "Tally", problem: str, remedy: str = _CORRECT) -> None:
        super().__init__(
            f"{problem}. {remedy} or, if these are labels, name the column as categorical"
        )
        self.cell, self.row = tally.cell, tally.row


@dataclass
class Tally:
    """The first cell of some spelling, and how many there are."""

    row: int
    cell: Label
    n_rows: int = 0
    n_distinct: int = 0


class Survey:
    """The spellings in a column, in the order of their first cells. It may be filled in parts."""

    def __init__(self, name: str) -> None:
        self.name = name
        self._tallies: dict[Spelling, Tally] = {}

    def add(self, cells: Iterable[tuple[Label, int, int]]) -> None:
        """Count distinct cells, each given with its first row and its number of rows."""
        for cell, row, n_rows in cells:
            spelling, _ = spelled(cell)
            tally = self._tallies.get(spelling) or self._tallies.setdefault(
                spelling, Tally(row, cell)
            )
            tally.n_rows += n_rows
            tally.n_distinct += 1
            if spelling is WORD and tally.n_distinct >= _ENOUGH_WORDS:
                return

    def merge(self, other: "Survey") -> None:
        for spelling, theirs in other._tallies.items():
            tally = self._tallies.setdefault(spelling, Tally(theirs.row, theirs.cell))
            tally.n_rows += theirs.n_rows
            tally.n_distinct += theirs.n_distinct

    @property
    def form(self) -> Form:
        """What most cells are. Codes such as "007" and "12A" are words."""
        present = self._present()
        if not (forms := {spelling.form for spelling in present}):
            return "gaps"
        if forms == {"truth values"}:
            return "truth values"
        if self._are_most(lambda each: each.form == "dates"):
            has_days = any(each.fits or each.style == "plain" for each in present)
            return "dates" if has_days else "words"
        numbers = [each for each in present if each.form == "numbers" and each.fits]
        styles = {each.style for each in numbers}
        if not numbers or ("padded" in styles and styles <= {"padded", "digits", "zero"}):
            return "words"
        if len(numbers) == len(present) and len({n.unit for n in numbers if n.style != "zero"}) < 2:
            return "numbers"
        counts: Counter[str] = Counter()
        for each in filter(has_measure, numbers):
            counts[each.unit] += present[each].n_distinct
        units = {unit for unit, count in counts.items() if count >= _NUMBERS_PER_WORD}
        units = units if len(units) <= _MOST_UNITS else set()
        is_mostly_numbers = self._are_most(
            lambda each: each.form == "numbers" and (each.unit in units or not has_measure(each))
        )
        return "numbers" if is_mostly_numbers else "words"

    @property
    def sure_mark(self) -> str:
        """The decimal mark, if the cells allow only one."""
        fitting = self._fitting("numbers")
        return fitting[0] if len(fitting) == 1 else ""

    def notation(
        self, form: Form, marks: set[str], separator: str = "", trained: Notation | None = None
    ) -> Notation:
        """Settle how the cells are written, or raise DoubtError.

        What they leave open is taken from `marks`, the `sure_mark`s of the table's columns, then
        from what training decided, and last from the file's separator.
        """
        present = self._present()
        for spelling, tally in present.items():
            if not (_is_of(spelling, form) and spelling.fits):
                is_mangled = spelling.form == form == "dates" and spelling.style == "plain"
                problem = "whose time or zone cannot be read" if is_mangled else f"among {form}"
                raise DoubtError(tally, problem)
        choice = self._choice(form, marks - {""}, separator, trained or Notation())
        styles = {spelling.style for spelling in present}
        unit = self._unit(trained)
        if choice == "." and not unit and styles <= {"zero", "digits", "padded", "plain"}:
            choice = ""
        has_accounts = not styles.isdisjoint(("money", "brackets"))
        return Notation(
            choice,  # type: ignore[arg-type]
            unit,
            has_accounts or bool(trained and trained.dash_is_zero),
            (trained and trained.first_year) or self._first_year(),
        )

    def _present(self) -> dict[Spelling, Tally]:
        return {each: tally for each, tally in self._tallies.items() if each.form != "gaps"}

    def _are_most(self, test: Callable[[Spelling], bool]) -> bool:
        """Whether half of the rows pass, or nearly all different cells, as beside "unknown"."""
        n_rows, n_distinct = [0, 0], [0, 0]
        for spelling, tally in self._present().items():
            n_rows[test(spelling)] += tally.n_rows
            n_distinct[test(spelling)] += tally.n_distinct
        return n_rows[1] >= n_rows[0] or n_distinct[1] >= _NUMBERS_PER_WORD * n_distinct[0]

    def _fitting(self, form: Form) -> list[str]:
        present = self._present()
        return [choice for choice in CHOICES[form] if all(choice in each.fits for each in present)]

    def _choice(self, form: Form, marks: set[str], separator: str, trained: Notation) -> str:
        present, fitting = self._present(), self._fitting(form)
        if len(fitting) == 1:
            return fitting[0]
        if not fitting:
            best = max(
                CHOICES[form], key=lambda c: sum(present[s].n_rows for s in present if c in s.fits)
            )
            odd = next(tally for spelling, tally in present.items() if best not in spelling.fits)
            raise DoubtError(odd, f"which is not written like the column's other {form}")
        doubts = {spelling.doubt: tally for spelling, tally in reversed(present.items())}
        doubts.pop("", None)
        has_only_points = doubts.keys() == {"."}
        is_usual = has_only_points and separator == ","
        if form == "numbers" and (marks == {"."} or (marks == {","} and not is_usual)):
            return min(marks)
        if trained.choice or not doubts:
            return trained.choice
        if is_usual or (has_only_points and "," not in marks and separator != ";"):
            return "."
        raise DoubtError(min(doubts.values(), key=lambda tally: tally.row), *_DOUBTS[form])

    def _unit(self, trained: Notation | None) -> str:
        """The one unit or currency. A currency may be left out, but "950" is not "950k"."""
        present = self._present()
        n_rows: Counter[str] = Counter()
        for spelling, tally in present.items():
            n_rows[spelling.unit] += tally.n_rows * (spelling.style != "zero")
        is_measured = any(map(has_measure, present))
        units = [unit for unit, _ in n_rows.most_common() if unit or is_measured]
        unit = units[0] if units else ""
        if trained and (trained.unit or is_measured):
            unit = trained.unit
        for spelling, tally in present.items():
            may_be_bare = trained or not is_measured or spelling.style == "zero"
            if spelling.unit != unit and (spelling.unit or not may_be_bare):
                usual = f"in {unit!r}" if unit else "with no unit"
                raise DoubtError(tally, f"where the column's numbers are {usual}")
        return unit

    def _first_year(self) -> int | None:
        """Centre a century on the two-digit years, so that they stay in one run."""
        years = sorted({s.short_year for s in self._tallies if s.short_year is not None})
        if not years:
            return None
        gap, first = max(((b - a - 1) % 100 + 1, b) for a, b in zip([years[-1], *years], years))  # noqa: B905
        span = 100 - gap
        first += 1900 + 100 * (first + span // 2 < 40)
        if any(year in _DOUBTFUL_YEARS for year in years):
            logs.warn(
                f"Column {self.name!r} has two-digit years, which are read as {first} to "
                f"{first + span}. If the century is wrong, write the years in full"
            )
        return first - (gap - 1) // 2


def _is_of(spelling: Spelling, form: Form) -> bool:
    return spelling.form == form or (spelling.form, form) == ("truth values", "numbers")
