"""Cells to times: dates as dateutil reads them, and numbers that stand for times."""

import re
from dataclasses import dataclass, replace
from datetime import date, datetime
from functools import lru_cache
from itertools import pairwise
from typing import TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from dateutil import parser

from teb_deploy.data.clock import NO_OFFSET, Moments
from teb_deploy.data.recording import Array
from teb_deploy.data.table.raw import HEAD_ROWS
from teb_deploy.data.table.spelling.cells import (
    FEW_CELLS,
    BadCells,
    Numbers,
    as_text,
    cast_or_none,
    first_cells,
    is_number,
    is_text,
    matching,
    refuse,
    respelled,
)
from teb_deploy.errors import TebError, option

TIME = "datetime64[us]"
CLOCK = (
    r"(?P<hour>[01]?\d|2[0-4]):(?P<minute>[0-5]\d)(?::(?P<second>[0-5]\d(?:[.,]\d+)?)?)?"
    r"(?: ?(?P<half>[AaPp])[Mm])?"
)
PLAIN_NUMBER = re.compile(r"[-+]?\d*[.,]?\d+(e[-+]?\d+)?", re.I)
_CLOCK_IN_DATE = rf"[ T_]{CLOCK}"
_OPEN_ORDER = re.compile(r"(?<![-/.:\d])(\d\d?)([-/. ])\d\d?\2\d\d(?!:)")
_SHORT_YEAR = re.compile(r"\d\d?([-/. ])\w+\1\d\d(?![\d:])")
MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_YEAR, _MONTH, _DAY = r"(?:1[6-9]|20)\d\d", "(?:0[1-9]|1[0-2])", r"[0-3]\d"
_PERIODS = [
    re.compile(pattern, re.I)
    for pattern in (
        r"(?P<year>\d{4})[-_ :/]?(?P<kind>[QMHSW])(?P<number>\d\d?)(-?(?P<weekday>[1-7]))?",
        r"(?P<kind>[QHW])(?P<number>\d\d?)[-_ /](?P<year>\d{4}|\d\d)",
        r"(?P<number>[1-4])(?P<kind>Q)[- ]?(?P<year>\d{4}|\d\d)",
        rf"(?P<year>{_YEAR})(?P<kind>-)(?P<number>[0-3]\d\d)",
        rf"(?P<month>{'|'.join(MONTHS)})[a-z]{{0,6}}[-' ]'?(?P<year>\d\d)",
        rf"(?P<year>\d\d)-(?P<month>{'|'.join(MONTHS)})",
    )
]
"""Dates that dateutil does not know: 2019Q4, 2023M04, 2023-W05-3, Q4 2019, 2023-045, Apr-23."""
MONTHS_IN = {"M": 1, "Q": 3, "H": 6, "S": 6}
DIGIT_DATES = {
    "compact": (rf"({_YEAR}{_MONTH}{_DAY}(?:\d{{4}}|\d{{6}})?)", r"\1"),
    "hour": (rf"((?:19|20)\d\d{_MONTH}{_DAY})([01]\d|2[0-4])", r"\1 \2:00"),
    "week": (rf"({_YEAR})(0[1-9]|[1-4]\d|5[0-3])", r"\1W\2"),
    "month": (rf"({_YEAR})\.?({_MONTH})", r"\1M\2"),
    "month first": (rf"({_MONTH})\.({_YEAR})", r"\2M\1"),
    "ordinal": (rf"({_YEAR})(00[1-9]|0[1-9]\d|[12]\d\d|3[0-5]\d|36[0-6])", r"\1-\2"),
    "open order": (rf"(\d\d)({_DAY})({_YEAR}|\d\d)", r"\1/\2/\3"),
}
"""Dates written as plain numbers, each with how to respell it as text."""
_RESPELLINGS = (
    (r"^(.*\d:\d\d) - .*", r"\1"),  # An interval stands for its start.
    (r"^(.*[-+]\d{4}) (UTC|\(.*\))$", r"\1"),  # An offset needs no name of its zone.
    (r"^(\d{4})[年년] ?(\d\d?)[月월] ?(\d\d?)[日일]", r"\1-\2-\3"),
    (r"^(\d{8})[ T_:]?(\d\d):?(\d\d):?(\d\d)", r"\1 \2:\3:\4"),
    (r"^(\d{8})[ T_:]?(\d\d):?(\d\d)", r"\1 \2:\3"),
    (r"^([^: ]{8,11})[-:](\d\d:\d\d:\d\d)", r"\1 \2"),  # 31Jan2024:18:00:00
    (r"^(.*) @ ", r"\1 "),
    (r"^(.{5,}\d)[ T_](\d\d?)[-.](\d\d)[-.](\d\d)(\.\d+)?( [AP]M)?$", r"\1 \2:\3:\4\5\6"),
    (r"^(.*\d:\d\d:\d\d):(\d{3})$", r"\1.\2"),  # milliseconds after a colon
    (r"^(.{6,}[ T]\d\d?)[.h](\d\d)$", r"\1:\2"),
)
"""What brings a date to a form that dateutil knows, and its time of day to that of `CLOCK`."""
_CLOCK_RESPELLINGS = (
    (r"^(\d\d?)\.(\d\d)\.", r"\1:\2:"),
    (r"^(\d\d?:\d\d) ?- ?\d\d?:\d\d$", r"\1"),  # An interval stands for its start.
    (r"^(\d\d?)( ?[AaPp][Mm])$", r"\1:00\2"),
)
"""The same for a time of day in a column of its own: 18.00.00, 18:00-19:00 and 6 PM."""
_NAME_NEEDED = {"week": "week|ww", "open order": "^(date|datum)$"}
"""202405 is a month, and 240131 a time of day or a count, unless the name says otherwise."""
_CELLS_TO_TELL_SPELLING = 16
"""More than one, since the first may be a bad one."""
_WHOLE_DATE, _PADDED_DATE = re.compile(r"\w+\W+\w+\W+\w"), re.compile(r"\d{4}-(0\d-|\d\d-0\d)")
_CUT_DATE, _CUT_PADDED_DATE = r"^\w{1,4}(\W\w{0,3}\W?)?$", r"^\d{4}-\d\d-\d(\d[T ]\d)?$"
"""dateutil reads 1999-01 and 1999-01-1, but among such dates as 1999-01-09 they are cut short."""
_ROWS_TO_SHOW_A_RATE = 12
_NAME_OF_DAYS = re.compile("dat|^ds$", re.I)
_SECOND = np.timedelta64(1, "s")
_MICROSECONDS = {"days": 86_400e6, "s": 1e6, "ms": 1e3, "us": 1, "ns": 1e-3}


Years = TypeVar("Years", int, Array)


def full_year(year: Years) -> Years:
    """69 is 1969 and 68 is 2068, as in POSIX. dateutil's own pivot moves with the calendar."""
    return 1969 + (year - 69) % 100


class _FixedCentury(parser.parserinfo):
    def convertyear(self, year: int, century_specified: bool = False) -> int:
        return year if year > 99 or century_specified else full_year(year)


_PARSER = parser.parser(_FixedCentury())


def _start_of_period(cell: str) -> datetime | None:
    """Raises a ValueError for a period that does not exist."""
    day, _, clock = cell.partition(" 00:00")
    found = next(filter(None, (pattern.fullmatch(day) for pattern in _PERIODS)), None)
    if found is None:
        return None
    fields = found.groupdict()
    year = int(found["year"]) if len(found["year"]) == 4 else full_year(int(found["year"]))
    if "month" in fields:
        start = date(year, MONTHS.index(found["month"].lower()) + 1, 1)
    elif (kind := found["kind"].upper()) == "W":
        start = date.fromisocalendar(year, int(found["number"]), int(fields.get("weekday") or 1))
    elif kind == "-":
        start = datetime.strptime(f"{year} {found['number']}", "%Y %j").date()
    else:
        start = date(year, (int(found["number"]) - 1) * MONTHS_IN[kind] + 1, 1)
    return datetime.fromisoformat(f"{start} 00:00{clock}")


@lru_cache(2**15)
def _date(cell: str, order: str) -> datetime | None:
    """With any offset that is given. None unless the cell has a year and a month, in `order`."""
    open_order = _OPEN_ORDER.search(cell)

    def parse(default: datetime) -> datetime:
        return _PARSER.parse(
            re.sub("(GMT|UTC)(?=[-+])", "", cell),  # dateutil takes GMT+2 for two hours west
            default,
            dayfirst=bool(open_order) and order == "dmy",
            yearfirst=order == "ymd",
            tzinfos=lambda _name, offset: offset,
        )

    try:
        if start := _start_of_period(cell):
            return start
        time = parse(datetime(4, 1, 1))
        if time.year < 1000 or (time.month == 1 and parse(datetime(4, 3, 1)).month != 1):
            return None
        # dateutil would swap the fields of just those rows that do not fit the order.
        first = {"dmy": time.day, "mdy": time.month, "ymd": time.year % 100}[order]
        if open_order and int(open_order[1]) != first:
            return None
        time.utcoffset()  # This refuses an offset of a day or more.
        return time
    except (ValueError, ArithmeticError):
        return None


def is_date(cell: str) -> bool:
    """dateutil finds a date even in 10-50, so a short year counts only after two other fields."""
    if len(cell) >= 80 or is_number(cell):
        return False
    if not re.search(r"\d{4}|\w\W+\w+\W+\d\d", cell) and not any(
        p.fullmatch(cell) for p in _PERIODS
    ):
        return False
    for pattern, replacement in _RESPELLINGS:
        cell = re.sub(pattern, replacement, cell)
    day = re.sub(_CLOCK_IN_DATE, " 00:00", cell, count=1)
    return bool(_date(day, "dmy") or _date(day, "mdy"))


def are_days_of_months(samples: list[str]) -> bool:
    """Whether Apr-29 is a day, as it is if Apr-30 and May-01 follow, and not April 2029."""
    found = (pattern.fullmatch(cell) for cell in dict.fromkeys(samples) for pattern in _PERIODS)
    months = [match["month"] for match in found if match and "month" in match.groupdict()]
    return len(set(months)) > 1 and any(month == later for month, later in pairwise(months))


def unit_of(name: str, numbers: list[str]) -> str | None:
    """How numbers stand for dates: in digits as 20240131, a spreadsheet's days, or Unix time."""
    spellings = [_plain_digits(number) for number in numbers]
    for unit, (pattern, _) in DIGIT_DATES.items():
        fitting = sum(bool(re.fullmatch(pattern, spelling)) for spelling in spellings)
        # A slip in a long date leaves no doubt of the rest. Short numbers fit by chance.
        is_plain = fitting > len(numbers) / 2 if unit == "compact" else fitting == len(numbers)
        if is_plain and re.search(_NAME_NEEDED.get(unit, ""), name, re.I):
            return unit
    size = float(numbers[0].replace(",", "."))
    if 1e4 < size < 1e5 and _NAME_OF_DAYS.search(name):
        return "days"
    least = {"ns": 1e17, "us": 1e14, "ms": 1e11, "s": 1e8}
    return next((unit for unit in least if size >= least[unit]), None)


def _plain_digits(number: str) -> str:
    """As a number, October 1990 loses the last digit of 1990.10, and 199010 may gain a .0."""
    return re.sub(r"^(\d{4})\.1$", r"\1.10", number.removesuffix(".0"))


def _times(text: pa.Array, order: str) -> Array:
    return _moments(text, order).time


def _moments(text: pa.Array, order: str) -> Moments:
    """NaT where a cell is unreadable. dateutil is slow, so it sees each day only once."""
    if moments := _in_iso_8601(text):
        return moments
    first = text.drop_null()[:_CELLS_TO_TELL_SPELLING].to_pylist()
    # A column has one spelling, so a pass over it is spared unless its first cells call for one.
    for pattern, replacement in _RESPELLINGS:
        if any(re.match(pattern, cell) for cell in first):
            text = respelled(text, pattern, replacement)
    days = respelled(text, _CLOCK_IN_DATE, " 00:00").dictionary_encode()
    midnights = [_date(day[:64], order) for day in days.dictionary.to_pylist()]
    written = pa.array([day and day.replace(tzinfo=None) for day in midnights], pa.timestamp("us"))
    offsets = pa.array([day and day.utcoffset() for day in midnights], pa.duration("us"))
    times, east = (each.take(days.indices).to_numpy(False) for each in (written, offsets))
    has_offset = ~np.isnat(east)
    times = np.where(has_offset, times - east, times) + _time_in_date(text)
    return Moments(times, np.where(has_offset, east / _SECOND, NO_OFFSET))


def _in_iso_8601(text: pa.Array) -> Moments | None:
    """Arrow reads these quickly, if all of them are such, and end in one way."""
    if (times := cast_or_none(text, pa.timestamp("us"))) is not None:
        return _as_written(times.to_numpy(zero_copy_only=False))
    if text.null_count or (times := cast_or_none(text, pa.timestamp("us", "UTC"))) is None:
        return None
    for ending, length in (("Z$", 1), (r"[-+]\d\d:\d\d$", 6)):
        if not matching(text, ending).false_count:
            local = pc.utf8_slice_codeunits(text, 0, -length).cast(pa.timestamp("us"))
            return Moments(times.to_numpy(), (local.to_numpy() - times.to_numpy()) / _SECOND)
    return None


def _as_written(times: Array) -> Moments:
    return Moments(times, np.full(len(times), NO_OFFSET))


def _of_timestamps(cells: pa.Array) -> Moments:
    times = cells.to_numpy(zero_copy_only=False).astype(TIME)
    if cells.type.tz is None:
        return _as_written(times)
    local = cells.to_pandas().dt.tz_localize(None).to_numpy().astype(TIME)
    return Moments(times, np.where(np.isnat(times), NO_OFFSET, (local - times) / _SECOND))


def is_clock(cell: str) -> bool:
    for pattern, replacement in _CLOCK_RESPELLINGS:
        cell = re.sub(pattern, replacement, cell)
    return bool(re.fullmatch(CLOCK, cell))


def time_of_day(text: pa.Array) -> Array:
    """A column of clock times, such as 18:00 or 18.00.00; NaT where a cell is none."""
    coded = text.dictionary_encode()
    clocks = coded.dictionary
    for pattern, replacement in _CLOCK_RESPELLINGS:
        clocks = pc.replace_substring_regex(clocks, pattern, replacement)
    fits = np.asarray(pc.match_substring_regex(clocks, f"^{CLOCK}$"))
    spans = pa.array(_time_in_date(pc.binary_join_element_wise("", clocks, " ")), mask=~fits)
    return spans.take(coded.indices).to_numpy(zero_copy_only=False)


def _clock_fields(text: pa.Array) -> tuple[Array, Array, Array]:
    """Each cell's hour, minute and second, as (3, cells), and whether it says AM, or PM."""
    if len(text) <= FEW_CELLS:
        found = (re.search(_CLOCK_IN_DATE, cell or "", re.ASCII) for cell in text.to_pylist())
        fields = [match.groups("") if match else ("",) * 4 for match in found]
        clocks = [[float(part.replace(",", ".") or 0) for part in own[:3]] for own in fields]
        halves = np.array([own[3].lower() for own in fields], str)
        return np.reshape(clocks, (-1, 3)).T, halves == "a", halves == "p"
    *parts, half = (f.fill_null("") for f in pc.extract_regex(text, _CLOCK_IN_DATE).flatten())
    digits = (pc.utf8_lpad(pc.replace_substring(part, ",", "."), 1, "0") for part in parts)
    am, pm = (np.asarray(pc.equal(pc.utf8_lower(half), letter)) for letter in "ap")
    return np.array([part.cast(pa.float64()).to_numpy() for part in digits]), am, pm


def _time_in_date(text: pa.Array) -> Array:
    (hour, minute, second), am, pm = _clock_fields(text)
    hour = hour - 12 * (am & (hour == 12)) + 12 * (pm & (hour < 12))
    return np.round((hour * 3600 + minute * 60 + second) * 1e6).astype("timedelta64[us]")


@dataclass(frozen=True)
class DateFormat:
    """How a column of dates is written, with every order of day and month that fits it so far."""

    name: str
    sample: str
    unit: str
    """Either "text", or what its numbers count, or the way in which their digits spell a date."""
    is_counter: bool
    orders: tuple[str, ...]
    may_be_year_first: bool
    cut_short: str
    """A pattern for the cells that are only the start of such a date."""

    @classmethod
    def of(cls, name: str, head: pa.Array, order: str | None) -> "DateFormat":
        samples = first_cells(head, HEAD_ROWS)
        sample = next(iter(samples), "")
        numbers = list(filter(PLAIN_NUMBER.fullmatch, samples))
        unit = unit_of(name, numbers) if PLAIN_NUMBER.fullmatch(sample) else "text"
        spelled = (
            _digits_as_dates(pa.array([sample]), unit)[0].as_py() if unit in DIGIT_DATES else sample
        )
        may_be_year_first = not order and bool(_SHORT_YEAR.match(spelled))
        # No custom writes the month first with dots.
        either = _OPEN_ORDER.search(spelled) and not re.match(r"\d\d?\.", spelled)
        orders = [order] if order else ["dmy", "mdy"] if either else ["dmy"]
        if unit == "open order" and may_be_year_first:
            orders.append("ymd")
        cut = {_CUT_DATE: _WHOLE_DATE, _CUT_PADDED_DATE: _PADDED_DATE}
        typical = sorted(samples, key=len)[len(samples) // 2] if samples else ""
        cut_short = "|".join(short for short, whole in cut.items() if whole.match(typical))
        return cls(name, sample, unit or "s", not unit, tuple(orders), may_be_year_first, cut_short)

    def settled_by(self, cells: pa.Array) -> "DateFormat":
        """An order must read the cells. Of two that do, only one may let the time run evenly."""
        if len(self.orders) == 1:
            return self
        times = {order: _times(self._spelled(as_text(cells)), order) for order in self.orders}
        unread = {order: np.isnat(times[order]).sum() for order in times}
        orders = [order for order in times if unread[order] == min(unread.values())]
        if len(cells) >= _ROWS_TO_SHOW_A_RATE:
            turns = {order: _steps_against(times[order]) for order in orders}
            straightest = [order for order in turns if turns[order] == min(turns.values())]
            orders = [order for order in straightest if not _leaps(times[order])] or orders
        return replace(self, orders=tuple(orders))

    def _spelled(self, text: pa.Array) -> pa.Array:
        return _digits_as_dates(text, self.unit) if self.unit in DIGIT_DATES else text

    def moments(self, cells: pa.Array, rows: Array) -> Moments:
        if pa.types.is_timestamp(cells.type):
            return _of_timestamps(cells)
        if self.unit in _MICROSECONDS:
            times = self._from_numbers(cells, rows)
            is_unix_time = self.unit != "days" and not self.is_counter
            return Moments(times, np.zeros(len(times))) if is_unix_time else _as_written(times)
        if self.unit == "text" and is_text(cells) and (moments := _in_iso_8601(cells)):
            return moments
        text = as_text(cells)
        times, offsets = _moments(self._spelled(text), self.orders[0])
        others = [_times(self._spelled(text), order) for order in self.orders[1:]]
        is_no_date = np.isnat(times) & np.asarray(text.is_valid())
        refuse(is_no_date, self.name, text, rows, "is not a date", remedy_for_a_time())
        if self.cut_short:
            is_cut = matching(text, self.cut_short)
            refuse(
                is_cut, self.name, text, rows, "is only the start of a date", "Correct that row."
            )
        for other in others:
            is_unsure = (other != times) & ~np.isnat(times)
            self._doubt(is_unsure, text, rows, "may be day or month first", "dmy or mdy")
        if self.may_be_year_first and len(times) > 2:
            steps = np.abs(np.diff(times))
            yearly = steps > np.timedelta64(360, "D")
            if 2 * yearly.sum() > len(steps):  # days that were taken for years
                self._doubt(yearly, text, rows, "may be year first", "ymd, dmy or mdy")
        return Moments(times, offsets)

    def _doubt(self, unsure: Array, text: pa.Array, rows: Array, reason: str, orders: str) -> None:
        """This is no fault of one row, so not even a live feed can go on."""
        try:
            refuse(unsure, self.name, text, rows, reason)
        except BadCells as error:
            raise TebError(error.cause, f"Pass {orders} as {option('date_order')}.") from None

    def _from_numbers(self, cells: pa.Array, rows: Array) -> Array:
        numbers = Numbers(self.name, "," if "," in self.sample else ".")(cells, rows)
        if self.unit == "days":  # to the millisecond; day 25569 is 1970-01-01
            numbers = np.round((numbers - 25569) * 86_400e3) / 86_400e3
        micros = np.round(numbers * _MICROSECONDS[self.unit])
        reason, remedy = "is too large for a time", f"See {option('time')}."
        refuse(np.abs(micros) > 2.5e17, self.name, cells, rows, reason, remedy)
        return micros.astype(TIME)


def _steps_against(times: Array) -> int:
    """How many steps go against the direction of most."""
    steps = np.diff(times[~np.isnat(times)]).view(np.int64)
    return int(min((steps > 0).sum(), (steps < 0).sum()))


def _leaps(times: Array) -> bool:
    """Whether some step is far longer than the usual one.

    Read in the wrong order, hours leap a month at midnight, and months a year after December.
    """
    steps = np.diff(np.unique(times[~np.isnat(times)]))
    return len(steps) > 0 and bool(steps.max() > 20 * np.median(steps))


def _digits_as_dates(digits: pa.Array, unit: str) -> pa.Array:
    coded = digits.dictionary_encode()
    pattern, replacement = DIGIT_DATES[unit]
    numbers = map(_plain_digits, coded.dictionary.to_pylist())
    dates = [re.sub(f"^{pattern}$", replacement, number) for number in numbers]
    return pa.array(dates, pa.string()).take(coded.indices)


def remedy_for_a_time() -> str:
    return f"Correct that row, or pass {option('time', 0)} to ignore times."
