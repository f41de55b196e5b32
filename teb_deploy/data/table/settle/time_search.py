"""Which columns of a table hold its time."""

import re
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from teb_deploy.data.names import any_word, words_of
from teb_deploy.data.recording import Array
from teb_deploy.data.table.raw import HEAD_ROWS, ColumnRef, RawTable, fold
from teb_deploy.data.table.settle.calendar_order import (
    CLOCK_UNITS,
    DATE_UNITS,
    calendar_columns,
    calendar_ranks,
)
from teb_deploy.data.table.spelling.cells import first_cells
from teb_deploy.data.table.spelling.dates import PLAIN_NUMBER, is_clock, unit_of
from teb_deploy.data.table.spelling.signs_of_time import (
    EDIT_NAME,
    TIME_NAME,
    holds_clock,
    holds_dates,
    is_named_time,
)
from teb_deploy.data.table.spelling.time_index import LETTERED_PERIOD, TimeColumns, TimeIndex
from teb_deploy.errors import TebError, option

_PART_NAMES = {
    "year": "yy|yyyy|yr|year|jahr|année|annee|año|ano|anno",
    "month": "mm|mo|mon|mth|mnth|month|monat|mois|mes",
    "day": "dd|dy|da|day|tag|jour|día|dia",
    "day_of_year": "doy|jday|yday|julian|julian ?day|day ?of ?year",
    "week": "wk|week|iso ?week",
    "quarter": "qtr|quarter",
    "period": "period",
    "hour": "hh|hr|hour|he|hour ?ending|hhmm|hrmn|stunde|heure|hora|time",
    "minute": "mm|mn|mi|min|minute",
    "second": "ss|sec|second",
}
_ALSO_MEASURES = ("mm", "min", "mn", "mi")
"""These may as well be millimetres, a minimum, manganese or miles."""
_COUNTERS = (
    "t|time|timestep|timepoint|step|frame|sample|cycles?|tick|iter|iteration|elapsed|seconds|ms"
    "|i|k|n|idx|index|seq|obs|visit|wave|zeit"
)
_COUNTER_NAME = any_word(_COUNTERS)
CALENDAR_NAME = any_word(
    "|".join(_PART_NAMES.values())
    + "|date|timestamp|interval|slot|season|fy|weekday|dow|tz|timezone|dst"
    + "|hours|minutes|seconds|milli[a-z]*|ms|msec"
)
"""A column of such a name divides time, and so it tells no series apart."""
_HOUR_NAME = any_word(_PART_NAMES["hour"] + "|hours")
_BARE_CLOCK_NAME = re.compile(
    r"\W*(time|hour|clock|(uhr)?zeit|heure|hora|tid|column_\d+)[\W_]*(utc|gmt|local|hh.*)?\W*", re.I
)
_FEWEST_STEPS = 10
"""So many are needed before a column is taken for the time on its values alone."""
_HAS_CLOCK = re.compile(r"[T ](?!0?0:00)\d\d?:\d\d")
_YEAR = re.compile(r"[12][0-9]{3}(\.[0-9]+)?")
_LONG_WHOLE_NUMBER = re.compile(r"[0-9]{8,19}")
_UNIX_TIME = re.compile(r"1[0-9]{9}([0-9]{3}){0,3}")
"""From 2001 to 2033, in seconds or in a smaller unit."""


@dataclass(frozen=True)
class TimeFinder:
    table: RawTable
    taken: Collection[int]
    """The columns that have a role."""
    series: Array | None = None
    """In a long table, the series of each of the first rows."""
    step: float | None = None
    """The model's usual step, which settles what a pipe's first row cannot."""

    def find(self, choice: ColumnRef | None) -> TimeColumns:
        """Dates, or else a date in parts, or else a weaker sign of time. Empty for no time."""
        if choice in (0, "0"):
            return {}
        if choice is not None:
            return self._chosen(self.table.indices(choice))
        date = self._dates()
        if date is not None and not (self._is_of_edits(date) and self._calendar_moves_by_row()):
            return self._with_time_of_day({"date": date})
        parts = self._date_in_parts()
        if "period" in parts or (len(parts) > 1 and self._mostly_one_way(parts)):
            return parts
        for index in self.counters():
            if self._tells_time(index):
                return {"date": index}
        return self._years() or self._unnamed_dates()

    def falling_columns(self) -> list[int]:
        """In a table with no time that can be read, the columns that show it is newest first.

        They give no gaps, since a clock starts again at midnight, and a month at the new year.
        """
        columns = calendar_columns(self.table, DATE_UNITS + CLOCK_UNITS)
        steps = self._steps(calendar_ranks(self.table, columns))
        falls, rises = (steps < 0).sum(), (steps > 0).sum()
        # In rows that run forward, too, a unit falls wherever it starts again.
        return columns if len(steps) >= _FEWEST_STEPS and falls > max(2, 4 * rises) else []

    def counters(self) -> list[int]:
        """The free columns that are named as counters of steps are, the likeliest first."""
        names = self.table.names
        named = [i for i in reversed(self._free) if _COUNTER_NAME.search(names[i])]
        return list(dict.fromkeys([i for i in self._free if is_named_time(names[i])] + named))

    @property
    def _free(self) -> list[int]:
        return [index for index in range(len(self.table.names)) if index not in self.taken]

    @property
    def _is_finer_than_days(self) -> bool:
        return self.step is not None and self.step < 86_400

    def _chosen(self, indices: list[int]) -> TimeColumns:
        if len(indices) == 1:
            parts = self._date_in_parts()
            is_year = parts.get("year") == indices[0] and self._head_times(parts) is not None
            return parts if is_year else self._with_time_of_day({"date": indices[0]})
        parts = {}
        order = ["year", "month", "day", "hour", "minute", "second"]
        if holds_dates("date", self.table.head[indices[0]]):
            order[:3] = ["date"]
        if len(indices) > len(order):
            raise TebError(f"{option('time')} takes at most these columns: {', '.join(order)}.")
        for part, index in zip(order, indices, strict=False):
            parts["clock" if holds_clock(self.table.head[index]) else part] = index
        return parts

    def _dates(self) -> int | None:
        """Of several columns of dates, one that moves, is not of edits, and has a time's name."""
        names, head = self.table.names, self.table.head

        def unlikeliness(index: int) -> tuple[bool, bool, bool]:
            constant = len(set(first_cells(head[index], HEAD_ROWS))) == 1
            return constant, self._is_of_edits(index), not TIME_NAME.search(names[index])

        dated = [index for index in self._free if holds_dates(names[index], head[index])]
        # The first wins a tie, and an index would stand first in a file.
        dated.sort(key=lambda index: index not in self.table.of_index)
        return min(dated, key=unlikeliness, default=None)

    def _is_of_edits(self, index: int) -> bool:
        return bool(EDIT_NAME.search(words_of(self.table.names[index])))

    def _calendar_moves_by_row(self) -> bool:
        """Whether columns such as year, month and day give most rows a time of their own."""
        columns = calendar_columns(self.table, DATE_UNITS)
        if columns:
            columns += calendar_columns(self.table, CLOCK_UNITS)
        ranks = calendar_ranks(self.table, columns)
        if len(ranks) == 1:  # A pipe's first row shows no movement, so the model's step decides.
            return not self._is_finer_than_days
        steps = self._steps(ranks)
        return _run_one_way(steps) and bool(np.mean(np.abs(steps) > 0) > 0.5)

    def _named_part(self, part: str, used: Collection[int]) -> int | None:
        """A date's parts may share a prefix, as obs_year, obs_month and obs_day do."""
        names = [
            re.sub(r"[(\[].*", "", fold(name)).replace("_", " ").strip()
            for name in self.table.names
        ]
        prefixes = [name.removesuffix("year") for name in names if name.endswith(" year")]
        plainest_first = sorted(enumerate(names), key=lambda named: named[1] in _ALSO_MEASURES)
        for prefix in ["", *(prefix for prefix in prefixes if f"{prefix}month" in names)]:
            for index, name in plainest_first:
                if index not in used and re.fullmatch(_PART_NAMES[part], name.removeprefix(prefix)):
                    return index
        return None

    def _extended(self, parts: TimeColumns, *finer: str) -> TimeColumns:
        """With each of the `finer` parts in turn, for as long as a column holds the next."""
        for part in finer:
            index = self._named_part(part, parts.values())
            if index is None or self._head_times(parts | {part: index}) is None:
                break
            if part == "minute" and not self._is_minute(index, parts):
                break
            parts = parts | {part: index}
        return parts

    def _is_minute(self, index: int, hour: TimeColumns) -> bool:
        """Beside `hour`, a name such as mm is the minute only if it divides the hours."""
        name, hour_name = (fold(self.table.names[i]) for i in (index, hour["hour"]))
        if re.split(r"[ (\[]", name)[0] not in _ALSO_MEASURES or hour_name == "hh":
            return True
        minutes = self._head_times({"minute": index})
        hours = self._rows_as_text(hour.values())
        if minutes is None or len(minutes) != len(hours):
            return False
        minutes = minutes.astype("datetime64[m]").view(np.int64)
        steps = np.diff(minutes)[hours[1:] == hours[:-1]]
        if not steps.any():  # Rows may be too fast, or too few, for the minute to have moved yet.
            is_finer_than_hours = self.step is not None and self.step < 3600
            return is_finer_than_hours or (len(steps) > 0 and index in self._free)
        times = 60 * np.unique(hours, return_inverse=True)[1] + minutes
        return _run_one_way(steps) or self._is_key(times)

    def _rows_as_text(self, columns: Collection[int]) -> Array:
        cells = [self.table.head[index].to_pylist() for index in columns]
        return np.array([str(row) for row in zip(*cells, strict=False)])

    def _date_in_parts(self) -> TimeColumns:
        year = self._extended({}, "year")
        if not year:
            return {}
        ways = [("month", "day"), ("day_of_year",), ("week",), ("month",), ("day",), ("quarter",)]
        for way in ways:
            parts = self._extended(year, *way)
            if len(parts) > len(way):
                has_day = "day" in parts or "day_of_year" in parts
                return self._with_time_of_day(parts) if has_day else parts
        return year | self._lettered_period()

    def _lettered_period(self) -> TimeColumns:
        """Taken on its spelling alone, so that M13, a year's average among months, is refused."""
        index = self._named_part("period", ())
        cells = [] if index is None else first_cells(self.table.head[index])
        if index is None or not cells or not all(map(LETTERED_PERIOD.fullmatch, cells)):
            return {}
        return {"period": index}

    def _with_time_of_day(self, day: TimeColumns) -> TimeColumns:
        last = max(day.values())
        if any(map(_HAS_CLOCK.search, first_cells(self.table.head[last], HEAD_ROWS))):
            return day
        days = self._rows_as_text(day.values())
        # Where each row has a day of its own, a time may be a measurement, such as the sunrise.
        days_repeat = len(set(days)) < len(days) or self._is_finer_than_days
        for index in (last + 1, min(day.values()) - 1):
            is_beside = index in self._free and holds_clock(self.table.head[index])
            if is_beside and (days_repeat or _BARE_CLOCK_NAME.fullmatch(self.table.names[index])):
                return day | {"clock": index}
        if not days_repeat:
            return day
        if (named := self._extended(day, "hour", "minute", "second")) != day:
            return named
        return day | self._what_orders_each_day(days, day.values())

    def _what_orders_each_day(self, days: Array, used: Collection[int]) -> TimeColumns:
        """A time of day that stands elsewhere or has another name must run one way within days."""
        for index in self._free:
            is_clock_column = holds_clock(self.table.head[index])
            is_named = _HOUR_NAME.search(words_of(self.table.names[index]))
            part = {"clock" if is_clock_column else "hour": index}
            if index in used or not (is_clock_column or is_named):
                continue
            times = self._head_times(part)
            if times is not None and len(times) == len(days):
                steps = np.diff(times.view(np.int64))[days[1:] == days[:-1]]
                if _run_one_way(steps) or (self._is_finer_than_days and not steps.any()):
                    return part
        return {}

    def _head_times(self, parts: TimeColumns) -> Array | None:
        """What the first rows' parts add up to, or None if they are no such parts."""
        parts = {part: index for part, index in parts.items() if part != "date"}
        cells = {part: self.table.head[index] for part, index in parts.items()}
        try:
            times = TimeIndex.of(self.table, parts, None).from_parts(cells, np.arange(HEAD_ROWS))
        except (TebError, pa.ArrowException):
            return None
        return None if np.isnat(times).all() else times

    def _steps(self, ticks: Array) -> Array:
        """From each of the first rows to the next of its series."""
        if self.series is None or len(self.series) != len(ticks):
            return np.diff(ticks)
        order = np.argsort(self.series, kind="stable")
        return np.diff(ticks[order])[np.diff(self.series[order]) == 0]

    def _mostly_one_way(self, parts: TimeColumns) -> bool:
        """A year and a month can also describe a row, as those of a car's making do."""
        times = self._head_times(parts)
        steps = self._steps(np.zeros(0) if times is None else times.view(np.int64) / 1e6)
        forward, backward = (steps > 0).sum(), (steps < 0).sum()
        return times is not None and min(forward, backward) <= (forward + backward) / 4

    def _years(self) -> TimeColumns:
        """Years alone are the time if each row has its own. With decimals they are a counter."""
        index = self._named_part("year", self.taken)
        years = [] if index is None else first_cells(self.table.head[index], HEAD_ROWS)
        if index is None or not years or not all(map(_YEAR.fullmatch, years)):
            return {}
        numbers = np.array(years, float)
        steps = self._steps(numbers)
        if not ((steps > 0).all() or (steps < 0).all() or self._is_key(numbers)):
            return {}
        return {"date" if (numbers % 1).any() else "year": index}

    def _is_key(self, ticks: Array) -> bool:
        """Whether series share these times and have each once, as in a long table in no order."""
        if self.series is None or len(self.series) != len(ticks):
            return False
        pairs = set(zip(self.series.tolist(), ticks.tolist(), strict=True))
        return len(pairs) == len(ticks) >= 2 * len(set(ticks.tolist()))

    def _unnamed_dates(self) -> TimeColumns:
        """Under any name, numbers that all spell dates, or are Unix times at a steady rate."""
        for index in self._free:
            cells = self.table.head[index]
            if not all(map(_LONG_WHOLE_NUMBER.fullmatch, first_cells(cells) or [""])):
                continue
            numbers = first_cells(cells, HEAD_ROWS)
            if not all(map(_LONG_WHOLE_NUMBER.fullmatch, numbers)):
                continue
            ticks = np.array(numbers, float)
            steps = np.diff(np.unique(ticks))
            is_spelled = unit_of("", numbers) in ("compact", "hour")
            if len(steps) < _FEWEST_STEPS:
                is_time = is_spelled and bool(self.step) and len(numbers) <= _FEWEST_STEPS
            else:  # Serial numbers go up by one, and a meter's readings unevenly.
                is_steady = steps.min() > 1 and np.mean(steps == np.median(steps)) > 0.5
                is_unix = is_steady and all(map(_UNIX_TIME.fullmatch, numbers))
                is_time = (is_spelled or is_unix) and _run_one_way(self._steps(ticks))
            if is_time:
                return self._with_time_of_day({"date": index})
        return {}

    def _tells_time(self, index: int) -> bool:
        samples = first_cells(self.table.head[index], HEAD_ROWS)
        plainly_named = is_named_time(self.table.names[index])
        if not all(map(PLAIN_NUMBER.fullmatch, samples)):
            # Taken so as to be refused: unread dates could hide a newest-first order.
            dated = re.search(r"\d{4}", samples[0]) and not is_clock(samples[0])
            return bool(plainly_named and dated)
        ticks = np.array([float(cell.replace(",", ".")) for cell in samples])
        with np.errstate(invalid="ignore"):
            steps = self._steps(ticks)
        if not plainly_named:  # Under a vaguer name, only in a long table, and in equal steps.
            is_even = len(steps) and (steps > 0).all() and np.mean(steps == steps.min()) > 0.5
            return self.series is not None and bool(is_even)
        if not len(steps):
            return bool(samples) and (bool(self.step) or self.series is not None)
        if fold(self.table.names[index]) == "t" and len(steps) == len(ticks) - 1:
            steps = steps[(steps > 0) | (ticks[1:] != ticks[0])]  # It may restart for each run.
        # A counter runs one way, unlike the hour of the day. A capital T may be a temperature.
        is_key = self.table.names[index] != "T" and self._is_key(ticks)
        return is_key or bool((steps > 0).any() != (steps < 0).any())


def _run_one_way(steps: Array) -> bool:
    """Whether some steps move, and at most one in five of those goes against the others."""
    forward, backward = (steps > 0).sum(), (steps < 0).sum()
    return bool(max(forward, backward) > 4 * min(forward, backward))
