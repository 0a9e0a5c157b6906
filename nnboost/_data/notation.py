"""Infers how a column of strings writes its numbers or dates, from the formats of all its cells."""

import math
from collections import Counter
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from nnboost._data.spelling import (
    CHOICES,
    CLOCK,
    SECONDS_PER_DAY,
    USUAL_FIRST_YEAR,
    WORD,
    Cell,
    CellFormat,
    Form,
    has_measure,
    parse_cell,
)
from nnboost._utils import logs
from nnboost.errors import NNBoostError

#: The zone of dates that differ in their offsets from UTC.
SEVERAL_ZONES = "several"

#: Stray words are at most one row in this many, or one distinct cell in this many.
_VALUES_PER_WORD = 10
#: Up to this many distinct cells can be learned as categories, if they repeat.
_FEW_CATEGORIES = 100
#: More units than this are the letters of codes, as in the seat "12A".
_MOST_UNITS = 3
#: Beside a unit with this share of the rows, another is a mistake and not a category.
_USUAL_UNIT_SHARE = 0.97
#: Distinct cells are counted up to this many for each format. So many words decide a column.
ENOUGH_CELLS = 1000
#: A float holds every whole number of this many digits.
_EXACT_DIGITS = 15
#: Two-digit years that are as likely to be birthdays as to lie ahead.
_AMBIGUOUS_YEARS = range(35, 69)

_AMBIGUITIES = {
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
    #: The time zone of dates that state none, as "Europe/Zurich" or "+02:00". Empty is UTC.
    zone: str = ""
    #: Whether training had stray words, so that later rows may have nothing else.
    has_words: bool = False

    def read(self, cell: Cell, form: Form) -> float:
        """Return a number, or a date in seconds since 1970, and NaN for what is neither.

        Raise ValueError for one that is written in another notation.
        """
        if form == "numbers" and (self.choice != "," or not isinstance(cell, str)):
            try:
                return float(cell)
            except (ValueError, OverflowError):
                pass
        found, values = parse_cell(cell, self.first_year or USUAL_FIRST_YEAR)
        if found.form == "missing":
            return 0.0 if self.dash_is_zero and found.style == "dash" else math.nan
        if not _is_value(found, form):
            may_be_iso = form == "dates" and isinstance(cell, str) and cell[:4].isdigit()
            if may_be_iso and not self.has_words:
                date = pd.to_datetime(cell, format="ISO8601", utc=True, errors="coerce")
                return math.nan if date is pd.NaT else float(date.timestamp())  # as "20240301"
            return math.nan
        factor = _factor(found.unit, self.unit)
        is_foreign = not factor and (self.unit or has_measure(found))
        choice: str = self.choice or next(iter(values))
        is_ambiguous = not self.choice and found.ambiguous_mark not in ("", ".")
        if (found.unit and is_foreign) or is_ambiguous or choice not in values:
            raise ValueError(cell)
        return float(values[choice]) * (factor or 1)

    def to_utc(self, local: NDArray[np.float64], name: str) -> NDArray[np.float64]:
        """Convert seconds since 1970 on the clock of `zone`. A repeated hour is its first."""
        if self.zone == SEVERAL_ZONES and not np.isnan(local).all():
            raise NNBoostError(
                f"Column {name!r} has dates without a time zone, but in training they had several "
                "offsets from UTC. Give each date its zone or offset"
            )
        if self.zone in ("", "UTC", "+00:00", SEVERAL_ZONES):
            return local
        whole = np.floor(np.nan_to_num(local))
        zoned = pd.DatetimeIndex(whole.astype("datetime64[s]")).tz_localize(
            self.zone, ambiguous=np.ones(len(local), bool), nonexistent="shift_forward"
        )
        return local + (zoned.as_unit("s").asi8 - whole)

    def __str__(self) -> str:
        """The end of a sentence such as "It held numbers"."""
        ways = {",": " with decimal commas", "day": " with the day first"}
        ways["month"] = " with the month first"
        return ways.get(self.choice, "") + (f" in {self.unit!r}" if self.unit else "")


#: What a column holds, and how it is written if it holds numbers or dates.
Typing = tuple[Form, Notation]
AS_CATEGORIES: Typing = ("words", Notation())
AS_VECTORS: Typing = ("vectors", Notation())


@dataclass
class _Count:
    """The first cell of some format, and how many there are."""

    row: int
    cell: Cell
    n_rows: int = 0
    #: The first distinct cells. Ranks and pieces may share some.
    cells: dict[Cell, None] = field(default_factory=dict)


class AmbiguousFormatError(ValueError):
    """A cell that keeps its column from being read as numbers or dates."""

    def __init__(self, first: _Count, problem: str, remedy: str = "Correct the data") -> None:
        super().__init__(
            f"{problem}. {remedy} or, if these are categories, name the column as categorical"
        )
        self.cell, self.row = first.cell, first.row


class FormatCounts:
    """Counts a column's cells by their format, and infers its form and `Notation` from that.

    The counts of a file's pieces, or of several ranks, add up to those of the whole column.
    """

    def __init__(self, name: str) -> None:
        self.name = name
        self._counts: dict[CellFormat, _Count] = {}

    def add(self, cells: Iterable[tuple[Cell, int, int]]) -> None:
        """Count distinct cells, each given with its first row and its number of rows."""
        for cell, row, n_rows in cells:
            found, _ = parse_cell(cell)
            count = self._counts.get(found) or self._counts.setdefault(found, _Count(row, cell))
            count.n_rows += n_rows
            if len(count.cells) < ENOUGH_CELLS:
                count.cells[cell] = None
            elif found is WORD:
                return

    def merge(self, other: "FormatCounts") -> None:
        for found, theirs in other._counts.items():
            count = self._counts.setdefault(found, _Count(theirs.row, theirs.cell))
            count.n_rows += theirs.n_rows
            count.cells |= theirs.cells

    @property
    def form(self) -> Form:
        """What most cells are. Codes such as "007", "12A" and "2 BHK" are words."""
        present = self._present()
        if not (forms := {each.form for each in present}):
            return "missing"
        if forms == {"booleans"}:
            return "booleans"
        repeats = _repeat(_cells(present), _n_rows(present))
        length = max(present, key=lambda each: present[each].n_rows).length
        # Lists of many lengths, and a few tuples of integers, are rather tags or keys.
        if length > 1 and self._are_few(lambda each: each.length != length):
            is_key = repeats and all(each.style != "plain" for each in present)
            return "words" if is_key else "vectors"
        if self._are_most(lambda each: each.form == "dates"):
            has_days = any(each.fits or each.style == "plain" for each in present)
            return "dates" if has_days else "words"
        numbers = [each for each in present if each.form == "numbers" and each.fits]
        styles = {each.style for each in numbers}
        if not numbers or ("padded" in styles and styles <= {"padded", "digits", "long", "zero"}):
            return "words"
        if len(numbers) == len(present) and len({n.unit for n in numbers if n.style != "zero"}) < 2:
            return "numbers"
        n_distinct: Counter[str] = Counter()
        for each in filter(has_measure, numbers):
            n_distinct[each.unit] += len(present[each].cells)
        units = {unit for unit, count in n_distinct.items() if count >= _VALUES_PER_WORD}
        units = units if len(units) <= _MOST_UNITS else set()
        if CLOCK in units and not self._are_few(lambda each: each.unit != CLOCK):
            return "words"  # scores or ratios, some of which look like times
        if len(n_distinct) > 1 and repeats:  # as "2 BHK" and "4 Bedroom" do
            n_rows = [sum(present[f].n_rows for f in numbers if f.unit == u) for u in n_distinct]
            if max(n_rows) < _USUAL_UNIT_SHARE * sum(n_rows):
                return "words"
        is_mostly_numbers = self._are_most(
            lambda each: each.form == "numbers" and (each.unit in units or not has_measure(each))
        )
        return "numbers" if is_mostly_numbers else "words"

    @property
    def would_merge_as_numbers(self) -> bool:
        """Whether these are ids too long for a float, or a few codes such as "1.1" and "1.10"."""
        styles = {each.style for each in self._values("numbers")}
        if "long" in styles and styles <= {"long", "digits", "zero"}:
            return True
        return would_merge(_cells(self._present()), _n_rows(self._present()))

    @property
    def sure_mark(self) -> str:
        """The decimal mark, if the cells allow only one."""
        fitting = self._fitting("numbers")
        return fitting[0] if len(fitting) == 1 else ""

    def notation(
        self, form: Form, marks: set[str], separator: str = "", trained: Notation | None = None
    ) -> Notation:
        """Infer how the cells are written, or raise AmbiguousFormatError.

        What they leave open is taken from `marks`, the `sure_mark`s of the table's columns, then
        from what training decided, and last from the file's separator.
        """
        self.check(form, trained)
        values, known = self._values(form), trained or Notation()
        choice: Any = self._choice(form, marks - {""}, separator, known)
        styles = {each.style for each in values}
        unit = self._unit(form, trained)
        if choice == "." and not unit and styles <= {"zero", "digits", "padded", "long", "plain"}:
            choice = ""
        zones = {each.zone for each in values}
        zone = "" if "" in zones else SEVERAL_ZONES if len(zones) > 1 else min(zones, default="")
        return Notation(
            choice,
            unit,
            known.dash_is_zero or not styles.isdisjoint(("money", "brackets")),
            known.first_year or self._first_year(),
            known.zone or zone,
            known.has_words or bool(self._strays(form)),
        )

    def check(self, form: Form, trained: Notation | None) -> None:
        """Raise if too many cells are no values, or if a bare number stands among percentages."""
        values, strays = self._values(form), self._strays(form)
        if trained:
            n_words = len(_cells(strays))
            is_usual = trained.has_words and n_words <= _VALUES_PER_WORD  # One row may be all.
            are_few = is_usual or _n_rows(strays) <= _n_rows(values)
        else:
            are_few = self._are_few(strays.__contains__)
        if not are_few:
            found, first = next(iter(strays.items()))
            has_bad_time = found.form == form == "dates" and found.style == "plain"
            problem = "whose time or zone cannot be read" if has_bad_time else f"among {form}"
            raise AmbiguousFormatError(first, problem)
        percent = [count.cell for each, count in values.items() if each.style == "percent"]
        for each, count in values.items():
            if percent and each.style not in ("percent", "zero"):
                raise NNBoostError(
                    f"Column {self.name!r} has {count.cell!r} beside percentages such as "
                    f"{percent[0]!r}. Write the % sign in every cell or in none"
                )

    def warn_of_strays(self, form: Form) -> None:
        if strays := self._strays(form):
            shown = ", ".join(f"{cell!r:.40}" for cell in list(_cells(strays))[:3])
            logs.warn(
                f"Column {self.name!r} holds {form}, so other cells such as {shown} are read as "
                f"missing values ({_n_rows(strays):,} of {_n_rows(self._counts):,} rows)"
            )

    def _present(self) -> dict[CellFormat, _Count]:
        return {each: count for each, count in self._counts.items() if each.form != "missing"}

    def _values(self, form: Form) -> dict[CellFormat, _Count]:
        return {each: count for each, count in self._counts.items() if _is_value(each, form)}

    def _strays(self, form: Form) -> dict[CellFormat, _Count]:
        return {each: n for each, n in self._present().items() if not _is_value(each, form)}

    def _split(self, test: Callable[[CellFormat], bool]) -> tuple[list[int], list[int]]:
        """The numbers of rows and of distinct cells that fail and that pass a test."""
        n_rows, n_distinct = [0, 0], [0, 0]
        for each, count in self._present().items():
            n_rows[test(each)] += count.n_rows
            n_distinct[test(each)] += len(count.cells)
        return n_rows, n_distinct

    def _are_most(self, test: Callable[[CellFormat], bool]) -> bool:
        """Whether half of the rows pass, or nearly all distinct cells, as beside "unknown"."""
        n_rows, n_distinct = self._split(test)
        return n_rows[1] >= n_rows[0] or n_distinct[1] >= _VALUES_PER_WORD * n_distinct[0]

    def _are_few(self, test: Callable[[CellFormat], bool]) -> bool:
        """Whether few rows pass, or few distinct cells that are not the column's main content."""
        n_rows, n_distinct = self._split(test)
        is_minor = n_distinct[1] == 1 or n_rows[1] <= n_rows[0]
        counts = [n_rows, n_distinct] if is_minor else [n_rows]
        return any(_VALUES_PER_WORD * n[1] <= sum(n) for n in counts)

    def _fitting(self, form: Form) -> list[str]:
        values = self._values(form)
        return [choice for choice in CHOICES[form] if all(choice in each.fits for each in values)]

    def _choice(self, form: Form, marks: set[str], separator: str, trained: Notation) -> str:
        values, fitting = self._values(form), self._fitting(form)
        if len(fitting) == 1:
            return fitting[0]
        if not fitting:
            best = max(
                CHOICES[form], key=lambda c: sum(values[f].n_rows for f in values if c in f.fits)
            )
            odd = next(count for each, count in values.items() if best not in each.fits)
            raise AmbiguousFormatError(odd, f"which is not written like the column's other {form}")
        ambiguous = {each.ambiguous_mark: count for each, count in reversed(values.items())}
        ambiguous.pop("", None)
        has_only_points = ambiguous.keys() == {"."}
        is_usual = has_only_points and separator == ","
        if form == "numbers" and (marks == {"."} or (marks == {","} and not is_usual)):
            return min(marks)
        if trained.choice or not ambiguous:
            return trained.choice
        if is_usual or (has_only_points and "," not in marks and separator != ";"):
            return "."
        first = min(ambiguous.values(), key=lambda count: count.row)
        raise AmbiguousFormatError(first, *_AMBIGUITIES[form])

    def _unit(self, form: Form, trained: Notation | None) -> str:
        """The one unit or currency. A currency may be left out, but "950" is not "950k"."""
        values = self._values(form)
        n_rows: Counter[str] = Counter()
        for each, count in values.items():
            n_rows[each.unit] += count.n_rows * (each.style != "zero")
        is_measured = any(map(has_measure, values))
        units = [unit for unit, _ in n_rows.most_common() if unit or is_measured]
        unit = units[0] if units else ""
        if trained and (trained.unit or is_measured):
            unit = trained.unit
        for each, count in values.items():
            may_be_bare = trained or not is_measured or each.style == "zero"
            if not _factor(each.unit, unit) and (each.unit or not may_be_bare):
                usual = f"in {unit!r}" if unit else "with no unit"
                raise AmbiguousFormatError(count, f"where the column's numbers are {usual}")
        return unit

    def _first_year(self) -> int | None:
        """Centre a century on the two-digit years, so that they stay in one run."""
        years = sorted({each.short_year for each in self._counts if each.short_year is not None})
        if not years:
            return None
        gap, first = max(((b - a - 1) % 100 + 1, b) for a, b in zip([years[-1], *years], years))  # noqa: B905
        span = 100 - gap
        first += 1900 + 100 * (first + span // 2 < 40)
        if any(year in _AMBIGUOUS_YEARS for year in years):
            logs.warn(
                f"Column {self.name!r} has two-digit years, which are read as {first} to "
                f"{first + span}. If the century is wrong, write the years in full"
            )
        return first - (gap - 1) // 2


def would_merge(distinct: Collection[Cell], n_rows: int) -> bool:
    """Whether two of a column's distinct cells are different codes, but the same float.

    Codes are long ids, or a few strings that repeat, as the versions "1.1" and "1.10" do.
    """
    strings = (cell.strip() for cell in distinct if isinstance(cell, str))
    codes = {each for each in strings if each.replace(".", "", 1).isdecimal()}
    if not _repeat(distinct, n_rows):
        codes = {each for each in codes if each.isdecimal() and len(each) > _EXACT_DIGITS}
    return len({*map(float, codes)}) < len(codes)


def _factor(unit: str, wanted: str) -> int | None:
    """What converts one unit to another. pandas writes durations of whole days as "3 days"."""
    if (unit, wanted) == ("day", CLOCK):
        return SECONDS_PER_DAY
    return 1 if unit == wanted else None


def _repeat(distinct: Collection[Cell], n_rows: int) -> bool:
    """Whether there are few distinct cells, with several rows for each."""
    return len(distinct) <= min(_FEW_CATEGORIES, n_rows / 2)


def _n_rows(counts: dict[CellFormat, _Count]) -> int:
    return sum(count.n_rows for count in counts.values())


def _cells(counts: dict[CellFormat, _Count]) -> dict[Cell, CellFormat]:
    return {cell: found for found, count in counts.items() for cell in count.cells}


def _is_value(found: CellFormat, form: Form) -> bool:
    is_of_form = found.form == form or (found.form, form) == ("booleans", "numbers")
    return is_of_form and (bool(found.fits) or form == "vectors")
