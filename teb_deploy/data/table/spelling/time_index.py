"""The time of each row, from one column or from several that each hold a part of it."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from teb_deploy.data.clock import NO_OFFSET, Moments
from teb_deploy.data.recording import Array
from teb_deploy.data.table.raw import HEAD_ROWS, RawTable
from teb_deploy.data.table.spelling.cells import as_text, first_cells, refuse
from teb_deploy.data.table.spelling.dates import (
    MONTHS,
    MONTHS_IN,
    TIME,
    DateFormat,
    full_year,
    remedy_for_a_time,
    time_of_day,
)

TimeColumns = dict[str, int]
"""By what it holds, each column's index: "date", "clock", or one of `_RANGES`."""

_RANGES = {
    "year": (0, 2999),
    "quarter": (1, 4),
    "month": (1, 12),
    "period": (1, 12),
    "week": (1, 53),
    "day": (1, 366),
    "day_of_year": (1, 366),
    "hour": (0, 24),
    "minute": (0, 59),
    "second": (0, 60),
}
LETTERED_PERIOD = re.compile(r"([mqhs])([0-9]{1,2})", re.I)
"""M01, Q1, H1 or S01. The letter gives the length of the period, which stands for its start."""
_WHOLE = re.compile(r"[qmw]?([0-9]{1,6})([.,]0+)?")
_FRACTION = re.compile(r"[0-9]{1,2}[.,][0-9]+")
_QUARTER_HOUR = re.compile(r"[0-9]{1,2}[.,](25|50?|75)0*")
"""Other decimals of an hour, as in 13.30, may be a clock's minutes."""
_MILLISECOND = np.timedelta64(1000, "us")


@dataclass(frozen=True)
class TimeIndex:
    """The columns that hold a table's time, and how they are written."""

    columns: TimeColumns
    names: dict[str, str]
    dates: DateFormat | None
    hour_digits: int
    """Loggers write the hour and the minute as one number, such as 930."""

    @classmethod
    def of(cls, table: RawTable, columns: TimeColumns, order: str | None) -> "TimeIndex":
        names = {part: table.names[index] for part, index in columns.items()}
        dates = None
        if "date" in columns:
            dates = DateFormat.of(names["date"], table.head[columns["date"]], order)
        hours = first_cells(table.head[columns["hour"]], HEAD_ROWS) if "hour" in columns else []
        hour_digits = max((len(re.split("[.,]", hour)[0]) for hour in hours), default=0)
        return cls(columns, names, dates, hour_digits)

    @property
    def is_counter(self) -> bool:
        """A counter's numbers, or a clock alone, are good for order and gaps, but are no dates."""
        return self.dates.is_counter if self.dates else "year" not in self.columns

    @property
    def orders(self) -> tuple[str, ...]:
        """The orders of day and month that fit the dates so far."""
        return self.dates.orders if self.dates else ()

    def settled_by(self, batch: pa.RecordBatch) -> "TimeIndex":
        if self.dates is None or len(self.orders) == 1:
            return self
        return replace(self, dates=self.dates.settled_by(batch[str(self.columns["date"])]))

    def moments(self, batch: pa.RecordBatch) -> Moments:
        cells = {part: batch[str(index)] for part, index in self.columns.items()}
        rows = batch["row"].to_numpy()
        if not self.dates:
            return Moments(self.from_parts(cells, rows), np.full(len(rows), NO_OFFSET))
        days, offsets = self.dates.moments(cells.pop("date"), rows)
        return Moments(days + self._time_of_day(cells, rows) if cells else days, offsets)

    def from_parts(self, cells: Mapping[str, pa.Array], rows: Array) -> Array:
        """The time, without the "date" column. With no year either, it falls on 1970-01-01."""
        days = self._days(cells, rows) if "year" in cells else np.datetime64(0, "us")
        return days + self._time_of_day(cells, rows)

    def _days(self, cells: Mapping[str, pa.Array], rows: Array) -> Array:
        def counted_from_zero(part: str) -> Array | int:
            return self._numbers(part, cells[part], rows) - 1 if part in cells else 0

        years = self._numbers("year", cells["year"], rows)
        years = np.where(years < 100, full_year(years), years)
        months = 12 * (years - 1970) + counted_from_zero("month") + 3 * counted_from_zero("quarter")
        start = (months + counted_from_zero("period")).astype("datetime64[M]")
        days = start.astype("datetime64[D]")
        if "week" in cells:  # ISO's first week is the one with 4 January.
            days = np.busday_offset(days + 3, 0, "backward", weekmask="Mon")
        later = counted_from_zero("day") + counted_from_zero("day_of_year")
        days = days + np.asarray(later + 7 * counted_from_zero("week")).astype("timedelta64[D]")
        if "day" in cells and "month" in cells:
            too_late = days.astype(start.dtype) > start
            self._refuse(too_late, "day", cells["day"], rows)
        return days.astype(TIME)

    def _time_of_day(self, cells: Mapping[str, pa.Array], rows: Array) -> Array:
        if "clock" in cells:
            text = as_text(cells["clock"])
            clock = time_of_day(text)
            self._refuse(np.isnat(clock) & np.asarray(text.is_valid()), "clock", text, rows)
            return clock
        total = np.zeros(())
        for part, size in (("hour", 3600), ("minute", 60), ("second", 1)):
            if part in cells:
                total = total + size * self._numbers(part, cells[part], rows)
        return np.round(total * 1000) * _MILLISECOND

    def _numbers(self, part: str, cells: pa.Array, rows: Array) -> Array:
        """NaN where a cell is missing."""
        coded = pc.utf8_lower(as_text(cells)).dictionary_encode()
        numbers = [self._number(part, spelling) for spelling in coded.dictionary.to_pylist()]
        values = pa.array(numbers, pa.float64()).take(coded.indices).to_numpy(zero_copy_only=False)
        low, high = _RANGES[part]
        self._refuse((values < low) | (values > high), part, cells, rows)
        return values

    def _number(self, part: str, spelling: str) -> float:
        """−1 for a cell that is no such part."""
        if part == "month" and spelling[:3] in MONTHS:
            return MONTHS.index(spelling[:3]) + 1
        if part == "period":
            found = LETTERED_PERIOD.fullmatch(spelling)
            return (int(found[2]) - 1) * MONTHS_IN[found[1].upper()] + 1 if found else -1
        fraction = {"hour": _QUARTER_HOUR, "second": _FRACTION}.get(part)
        if fraction and fraction.fullmatch(spelling):
            return float(spelling.replace(",", "."))
        if not (whole := _WHOLE.fullmatch(spelling)):
            return -1
        digits = max(self.hour_digits, len(whole[1]))
        if part != "hour" or digits <= 2:
            return int(whole[1])
        clock = whole[1].zfill(6) if digits > 4 else whole[1].zfill(4) + "00"
        hour, minute, second = int(clock[:2]), int(clock[2:4]), int(clock[4:])
        return hour + minute / 60 + second / 3600 if max(minute, second) < 60 else -1

    def _refuse(self, wrong: Array, part: str, cells: pa.Array, rows: Array) -> None:
        in_words = {"clock": "time of day", "period": "period of a year"}
        what = in_words.get(part, part.replace("_", " "))
        refuse(wrong, self.names[part], cells, rows, f"is no {what}", remedy_for_a_time())


def in_one_date_order(
    files: Sequence[tuple[TimeIndex | None, Iterable[pa.RecordBatch]]],
) -> dict[int, TimeIndex]:
    """By place, the time of each file that may have the day or the month first, given its cells.

    A file of a single day cannot show which, but the others can. ISO dates show nothing of it.
    """
    settled = {}
    for place, (time, chunks) in enumerate(files):
        if time and len(time.orders) > 1:
            for cells in chunks:
                time = time.settled_by(cells)
            settled[place] = time
    shared = tuple(o for o in ("dmy", "mdy") if all(o in time.orders for time in settled.values()))
    return {
        place: replace(time, dates=replace(time.dates, orders=shared or time.orders))
        for place, time in settled.items()
        if time.dates
    }
