"""Parses one string: a number, a date, a time of day, a vector, a missing value or a word."""

import contextlib
import math
import re
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from typing import Any, Literal, NamedTuple

Cell = str | int | float | bool
Form = Literal["numbers", "dates", "vectors", "booleans", "missing", "words"]
#: What a cell may leave open: the decimal mark, or which part of a date comes first.
CHOICES: dict[Form, tuple[str, ...]] = {"numbers": (".", ","), "dates": ("day", "month")}
#: Two-digit years lie in the hundred from this one, unless a column shows otherwise.
USUAL_FIRST_YEAR = 1969
#: The unit of a time of day or a duration, whose value is in seconds.
CLOCK = "hh:mm:ss"
SECONDS_PER_DAY = 86_400

DASHES = ("-", "--", "–", "—")
MISSING = (
    *("", "na", "n/a", "n.a.", "<na>", "nan", "-nan", "nat", "null", "none", "\\n", "?", "."),
    *(*DASHES, "#n/a", "#nv", "#div/0!", "#value!", "#num!", "#ref!"),
)
_LONGEST_VALUE = 400  # the largest float, written out

_CURRENCY = (
    r"(?:[A-Z]{0,3}[$€£¥₹₩₽₺₪₫฿₱₦₴￥]|Fr\.|Rs\.?|kr\.?|zł|Kč|USD|EUR|GBP|JPY|CNY|CHF|CAD|AUD|NZD"
    r"|INR|BRL|MXN|SEK|NOK|DKK|PLN|CZK|HUF|RUB|ZAR|HKD|SGD|KRW)"
)
_UNIT = r"(?!st\b|nd\b|rd\b|th\b)(?:[%‰°℃]|[^\W\d_]){1,12}[23]?(?:[/ ][^\W\d_]{1,6}[23]?)?\.?"
_SIGN, _GROUPING = r"[-+−(]?\s*", " \u00a0\u202f'’"
_AMOUNT = re.compile(
    rf"'?(?P<outer>{_SIGN})(?P<before>{_CURRENCY})?\s*(?P<inner>{_SIGN})"
    rf"(?P<digits>[.,]?\d(?:[\d.,]|[{_GROUPING}](?=\d))*(?:[eE][-+]?\d+)?|(?ai:inf(?:inity)?)|[-–—])"
    rf"(?P<close>[-)]?)\s*(?:(?P<after>{_CURRENCY})|(?P<unit>{_UNIT}))?(?P<last>\)?)",
)
_THOUSANDS = {".": "," + _GROUPING, ",": "." + _GROUPING}
_DIGITS = {
    mark: re.compile(
        rf"(\d*|[1-9]\d{{0,2}}([{others}]\d{{3}})+|[1-9]\d?([{others}]\d\d)+[{others}]\d{{3}})"
        rf"([{mark}]\d*)?([eE][-+]?\d+)?|(?ai:inf(inity)?)"
    )
    for mark, others in _THOUSANDS.items()
}
_BARE = {mark: str.maketrans(mark, ".", others) for mark, others in _THOUSANDS.items()}
# Numbers however malformed, such as "<5" and "1.2.3".
_NUMBER_LIKE = re.compile(rf'[-+−(<>~="$€£¥₹ ]*[.,]?\d[\d.,{_GROUPING}]*[-%$€£¥₹)"]*')

_MONTHS = {
    name[:length]: number
    for number, name in enumerate(
        "january february march april may june july august september october november "  # noqa: SIM905
        "december".split(),
        start=1,
    )
    for length in (3, 4, 9)
}
_YEAR, _NTH = r"(?P<year>\d{4}|\d\d)", r"(?:st|nd|rd|th|\.)?"
_DAYS = [
    re.compile(rf"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?{day}(?P<time>,?[ T].*)?", re.I)
    for day in (
        r"(?P<year>\d{4})[-/.](?P<month>\d\d?)[-/.](?P<day>\d\d?)",
        rf"(?P<day>\d\d?)(?P<between>[-/.])(?P<month>\d\d?)(?P=between){_YEAR}",
        rf"(?P<day>\d\d?){_NTH}[- /]?(?P<month>[a-z]{{3,9}})\.?,?[- /]?{_YEAR}",
        rf"(?P<month>[a-z]{{3,9}})\.? (?P<day>\d\d?){_NTH},? {_YEAR}",
    )
]
_MONTH = re.compile(r"(?:19|20)\d\d-\d\d")
_TIME = re.compile(
    r"(?:,?[ T]\s*(\d\d?)[:.h](\d\d)(?:[:.](\d\d)(?:[.,](\d+))?)?\s*(?:([ap])\.?m\.?)?)?"
    r"\s*(z|utc|gmt)?\s*(?:([-+])(\d\d?):?(\d\d)?)?(?: utc)?",
    re.I,
)
# A time of day, or a duration as pandas and Python print it.
_CLOCK = re.compile(r"(?:(-?\d{1,6}) days?,? \+?)?(\d\d?(?::\d\d.*|\.\d\d ?[ap]\.?m\.?))", re.I)
_ISO_DURATION = re.compile(r"P(-?\d{1,6})DT(\d\d?)H(\d\d?)M(\d\d?(?:\.\d+)?)S")
# A list, a tuple, an array or a tensor as Python prints it, or several bare decimal numbers.
_SCALAR_TYPE = re.compile(r"np\.\w+\(([^()]*)\)")
_VECTOR = re.compile(
    r"(?:array|tensor)\(\[([^][]+)\].*\)|\[([^][]+)\]|\(([^(),]++,[^()]*+)\)|\{([^{}]+)\}"
    r"|((?:-?\d++\.\d[-+\de]*+[,;\s]++)++-?\d++\.\d[-+\de]*+)",
    re.S,
)
_EPOCH, _SECOND = datetime(1970, 1, 1, tzinfo=UTC), timedelta(seconds=1)


class CellFormat(NamedTuple):
    """How a cell is written, apart from its value. Most cells of a column share one format."""

    form: Form
    #: The `CHOICES` under which it can be read. A malformed number or date has none.
    fits: tuple[str, ...] = ()
    #: The character whose meaning changes its value, if it fits both choices.
    ambiguous_mark: str = ""
    unit: str = ""
    style: Literal[
        "", "zero", "digits", "padded", "long", "plain", "money", "percent", "brackets", "dash"
    ] = ""
    short_year: int | None = None
    #: A date's offset from UTC, as "+02:00", if it states one.
    zone: str = ""
    #: How many numbers a vector has.
    length: int = 0


#: A cell's format, and its value under each choice that fits. Dates are seconds since 1970.
Parsed = tuple[CellFormat, dict[str, float]]
WORD = CellFormat("words")


def parse_cell(cell: Cell, first_year: int = USUAL_FIRST_YEAR) -> Parsed:
    if not isinstance(cell, str) or cell == "0":
        number = 0 if isinstance(cell, str) else cell
        values = dict.fromkeys(CHOICES["numbers"], number)
        return _parsed("numbers", values, style="plain" if number else "zero")
    if vector := parse_vector((cell := cell.strip()).replace("...", "nan")):  # as numpy abridges
        style: Any = "plain" if "." in cell else "digits"
        return CellFormat("vectors", style=style, length=len(vector)), {}
    if len(cell) > _LONGEST_VALUE:
        return WORD, {}
    if (lower := cell.lower()) in MISSING:
        return CellFormat("missing", style="dash" if cell in DASHES else ""), {}
    if lower in ("true", "false"):
        return _parsed("booleans", dict.fromkeys(CHOICES["numbers"], lower == "true"))
    # Python would take the ".35" of the time "11.35" for a fraction of a second.
    if cell[4:5] == "-" and "." not in cell[:17] and (date := _as_iso_date(cell)):
        return date
    amount = _AMOUNT.fullmatch(cell)
    if amount and (parsed := _as_amount(amount))[1]:
        return parsed
    for pattern in _DAYS:
        if (day := pattern.fullmatch(cell)) and (date := _as_date(day, first_year)):
            return date
    if (seconds := _as_seconds(cell)) is not None:
        return _parsed("numbers", dict.fromkeys(CHOICES["numbers"], seconds), unit=CLOCK)
    return CellFormat("numbers") if _NUMBER_LIKE.fullmatch(cell) else WORD, {}


def parse_vector(cell: str) -> list[float] | None:
    """Return the numbers in a string such as "[0.1, 0.2]", or None if it holds anything else."""
    match = _VECTOR.fullmatch(_SCALAR_TYPE.sub(r"\1", cell) if "np." in cell else cell)
    amount = match and cell[0] == "(" and _AMOUNT.fullmatch(cell)
    if match is None or (amount and _as_amount(amount)[1]):
        return None  # "(1,200)" is a negative amount
    inside = "".join(match.groups("")).replace(";", ",")
    parts = [part.strip() for part in inside.split("," if "," in inside else None)]
    try:
        return [math.nan if part in ("None", "null") else float(part) for part in parts] or None
    except ValueError:
        return None


def is_missing(cell: str) -> bool:
    return cell.lower() in MISSING


def is_value(cell: str) -> bool:
    """Whether a cell is a number, a date or a boolean, and so hardly a column's name."""
    cell_format, _ = parse_cell(cell)
    return cell_format.form not in ("words", "missing") and not has_measure(cell_format)


def has_measure(cell_format: CellFormat) -> bool:
    """Whether it has a unit such as "kg", which could as well be the end of a code or a name."""
    return bool(cell_format.unit) and cell_format.style != "money"


def is_free_text(unit: str) -> bool:
    """Whether a unit is whatever the cells said, and not from a list that is known here."""
    return unit not in ("", CLOCK) and not re.fullmatch(_CURRENCY, unit)


def _as_iso_date(cell: str) -> Parsed | None:
    try:
        instant = datetime.fromisoformat(f"{cell}-01" if _MONTH.fullmatch(cell) else cell)
    except ValueError:
        return None
    whole, rest = divmod(instant.replace(tzinfo=instant.tzinfo or UTC) - _EPOCH, _SECOND)
    values = dict.fromkeys(CHOICES["dates"], whole + rest.microseconds / 1e6)
    offset = instant.utcoffset()
    zone = "" if offset is None else _zone(int(offset.total_seconds() / 60))
    return _parsed("dates", values, style="plain", zone=zone)


def _zone(minutes_ahead: int) -> str:
    hours, minutes = divmod(abs(minutes_ahead), 60)
    return f"{'-' if minutes_ahead < 0 else '+'}{hours:02}:{minutes:02}"


def _parsed(form: Form, values: dict[str, float], mark: str = "", **traits: object) -> Parsed:
    ambiguous_mark = mark if len(set(values.values())) > 1 else ""
    return CellFormat(form, tuple(values), ambiguous_mark, **traits), values  # type: ignore[arg-type]


def _as_amount(match: re.Match[str]) -> Parsed:
    digits, currency, unit = match["digits"], match["before"] or match["after"], match["unit"] or ""
    signs = "".join(match[part].strip() for part in ("outer", "inner", "close", "last"))
    if signs not in ("", "+", "-", "−", "()") or (currency and unit):
        return WORD, {}
    if digits in DASHES:  # an accountant's zero
        values = dict.fromkeys(_DIGITS if currency else (), 0.0)
    else:
        divisor = (1 if signs in ("", "+") else -1) * (100 if unit == "%" else 1)
        fits = (mark for mark, pattern in _DIGITS.items() if pattern.fullmatch(digits))
        values = {mark: float(digits.translate(_BARE[mark])) / divisor for mark in fits}
    mark = "," if "," in digits else "."
    if currency:
        if mark == "," and "." in values and (match["before"] or "€")[-1] in "$£¥₹":
            values = {".": values["."]} if values.get(",") != values["."] else values
        return _parsed("numbers", values, mark, unit=currency.replace("US$", "$"), style="money")
    if unit == "%":
        return _parsed("numbers", values, mark, style="percent")
    if digits.isdigit() and not signs:
        is_padded, is_long = digits[0] == "0" and len(digits) > 1, int(digits) > 2**53
        style = "padded" if is_padded else "long" if is_long else "digits"
    else:
        style = "brackets" if signs == "()" else "plain" if mark == "." else ""
    unit = unit.casefold().rstrip(".")
    singular = unit.removesuffix("s") if len(unit) > 2 else unit
    return _parsed("numbers", values, mark, unit=singular, style=style)


def _as_date(match: re.Match[str], first_year: int) -> Parsed | None:
    time = match["time"] or ""
    day = _midnights(match.re, match.string.removesuffix(time), first_year)
    clock = _since_midnight(time)
    if day is None or (clock is None and ":" not in time):
        return None
    if clock is None:
        return CellFormat("dates", style="plain"), {}  # a real day, at a time that cannot be read
    cell_format, midnights = day
    values = {first: start + clock[0] + clock[1] for first, start in midnights.items()}
    return cell_format._replace(zone=clock[2]) if clock[2] else cell_format, values


@lru_cache(maxsize=1 << 14)  # Many cells share a day.
def _midnights(pattern: re.Pattern[str], text: str, first_year: int) -> Parsed | None:
    match = pattern.fullmatch(text)
    assert match is not None
    day, year, name = int(match["day"]), int(match["year"]), match["month"].lower()
    if (month := int(name) if name.isdecimal() else _MONTHS.get(name)) is None:
        return None
    short_year = year if len(match["year"]) == 2 else None
    if short_year is not None:
        year = first_year + (year - first_year) % 100
    swapped = (day, month) if match.groupdict().get("between") in ("-", "/") else (month, day)
    values = {}
    for first, parts in (("day", (month, day)), ("month", swapped)):
        with contextlib.suppress(ValueError):
            values[first] = datetime(year, *parts, tzinfo=UTC).timestamp()
    return _parsed("dates", values, "/", short_year=short_year)


def _as_seconds(cell: str) -> float | None:
    """A time of day or a duration."""
    if duration := _ISO_DURATION.fullmatch(cell):
        days, hours, minutes, seconds = map(float, duration.groups())
        return SECONDS_PER_DAY * days + 3600 * hours + 60 * minutes + seconds
    clock = _CLOCK.fullmatch(cell)
    # "09:00-12:00" is rather a range than a time with an offset.
    if clock and "-" not in clock[2][:7] and (time := _since_midnight(f" {clock[2]}")):
        return SECONDS_PER_DAY * float(clock[1] or 0) + time[0] + time[1]
    return None


def _since_midnight(time: str) -> tuple[int, float, str] | None:
    """Whole seconds in UTC, their fraction, and the stated offset from UTC."""
    if (clock := _TIME.fullmatch(time)) is None:
        return None
    hour, minute, second, fraction, half, utc, sign, zone_hours, zone_minutes = clock.groups("")
    hours, minutes, seconds = int(hour or 0), int(minute or 0), int(second or 0)
    if hours > 23 or minutes > 59 or seconds > 60 or int(zone_hours or 0) > 14:
        return None
    if half:
        hours = hours % 12 + 12 * (half.lower() == "p")
    ahead = int(f"{sign}1") * (60 * int(zone_hours or 0) + int(zone_minutes or 0))
    zone = _zone(ahead) if utc or sign else ""
    return 3600 * hours + 60 * (minutes - ahead) + seconds, float(f"0.{fraction}"), zone
