"""The time on the rows' own clock, which is the one that a calendar follows.

Pauses are measured in real time, so times are kept in UTC, each beside the offset that it had.
"""

import math
from datetime import datetime, tzinfo
from functools import cache
from typing import NamedTuple
from zoneinfo import ZoneInfo, available_timezones

import numpy as np

from teb_deploy.data.cleaning.pauses import DAY, HOUR, YEAR, as_months, calendar_step, seconds
from teb_deploy.data.recording import Array, Recording
from teb_deploy.errors import TebError
from teb_deploy.schema import MONTH, Clock, Layout, whole_months

NO_OFFSET = math.inf
"""The offset of a time that was written without one. Unlike NaN, it is equal to itself."""

_QUARTER_HOUR = HOUR / 4
"""Clocks change only on one."""
_MOST_SAMPLES = 64
"""Of the rows, and of the changes of offset, that a time zone is tried on."""


class Moments(NamedTuple):
    """Times, with how they were written. Both arrays have one shape."""

    time: Array
    """As datetime64: in UTC where it had an offset, and otherwise as it was written."""
    utc_offset: Array
    """In seconds, or `NO_OFFSET`."""

    @classmethod
    def of(cls, rows: Recording) -> "Moments":
        assert rows.time is not None
        offsets = np.full(len(rows), NO_OFFSET) if rows.utc_offset is None else rows.utc_offset
        return cls(rows.time, offsets)


def clock_of(moments: Moments) -> Clock:
    """What a model remembers of how the times of its training rows were written."""
    months = whole_months(calendar_step(np.diff(seconds(moments.time))) or 0)
    is_known = ~np.isnat(moments.time) & (moments.utc_offset != NO_OFFSET)
    if not is_known.any():
        return Clock(months=months)
    times, offsets = seconds(moments.time[is_known]), moments.utc_offset[is_known]
    return Clock(tuple(np.unique(offsets).tolist()), _zone_of(times, offsets), months)


def step_of(layout: Layout) -> float:
    """The usual step of a model with times, as a multiple of `MONTH` if it follows the calendar."""
    assert layout.step_seconds
    if layout.clock is None:  # Formats 1 and 2 do not say, and months are the likelier.
        return as_months(layout.step_seconds) or layout.step_seconds
    return layout.clock.months * MONTH or layout.step_seconds


def clock_seconds(clock: Clock | None, moments: Moments) -> Array:
    """What a model's `time` input takes: the seconds since 1970 on the clock that it follows."""
    times = np.array(seconds(moments.time))
    if clock is None:
        return times
    offsets = set(moments.utc_offset.ravel().tolist())
    for offset in offsets - {NO_OFFSET}:
        rows = ... if len(offsets) == 1 else moments.utc_offset == offset
        if not _is_respelled(clock, offset):
            times[rows] += offset
        elif clock.zone:
            times[rows] += _offsets_in(_zone(clock.zone), times[rows])
    return times


def doubt_of(clock: Clock | None, offset: float) -> str | None:
    """What to tell the user, if times with this offset may not be on the model's clock."""
    if clock is None or offset in (clock.utc_offsets or (NO_OFFSET,)):
        return None
    if _is_respelled(clock, offset):
        return None
    return (
        f"These times are {in_words((offset,))}, and the model was trained on times "
        f"{in_words(clock.utc_offsets)}. Its calendar takes their time of day as it is written. "
        "If that is not the local time, convert them to it."
    )


def in_words(offsets: tuple[float, ...]) -> str:
    """Such as "in UTC+01:00 and UTC+02:00"."""
    names = [
        f"UTC{'-' if each < 0 else '+'}{abs(each) // HOUR:02.0f}:{abs(each) % HOUR // 60:02.0f}"
        for each in offsets
        if each != NO_OFFSET
    ]
    return f"in {' and '.join(names).replace('+00:00', '')}" if names else "without an offset"


def _is_respelled(clock: Clock, offset: float) -> bool:
    """Whether times are to be put on the model's clock. UTC is a way to write a time, and no place.

    So it is where either side is in UTC, and the model's clock is known.
    """
    if clock.utc_offsets == (0,) and offset != NO_OFFSET:
        # A winter's rows in UTC may be from London, whose summer is an hour ahead.
        return bool(clock.zone) or offset != HOUR
    return offset == 0 and bool(clock.zone)


def _zone_of(times: Array, offsets: Array) -> str | None:
    """A time zone that gives these offsets, if all that do also agree on the year that follows."""
    changes = np.flatnonzero(np.diff(offsets))[-_MOST_SAMPLES:]
    spread = np.linspace(0, len(times) - 1, _MOST_SAMPLES).astype(int)
    tried = np.concatenate([changes, changes + 1, spread])
    samples = list(zip(times[tried].tolist(), offsets[tried].tolist(), strict=True))
    fitting = [
        name
        for name in _zone_names()
        if all(_offset_at(_zone(name), time) == offset for time, offset in samples)
    ]
    later = (times.max() + np.arange(0, YEAR, 7 * DAY)).tolist()
    futures = {tuple(_offset_at(_zone(name), time) for time in later) for name in fitting}
    return fitting[0] if len(futures) == 1 else None


@cache
def _zone_names() -> list[str]:
    """Those of places. Others, such as "localtime", do not mean the same on every machine."""
    return sorted(name for name in available_timezones() if "/" in name)


@cache
def _zone(name: str) -> tzinfo:
    try:
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError) as error:
        raise TebError(
            f"The model's calendar follows the time zone {name!r}, which this machine does not "
            "know.",
            "Install the package tzdata, or give each time with its local offset.",
        ) from error


def _offsets_in(zone: tzinfo, times: Array) -> Array:
    quarters = (times // _QUARTER_HOUR).ravel().tolist()
    found = {quarter: _offset_at(zone, quarter * _QUARTER_HOUR) for quarter in set(quarters)}
    return np.array([found[quarter] for quarter in quarters]).reshape(times.shape)


def _offset_at(zone: tzinfo, time: float) -> float:
    """0 for a time that is missing, or beyond Python's years."""
    try:
        offset = datetime.fromtimestamp(time, zone).utcoffset()
    except (ValueError, OverflowError, OSError):
        return 0.0
    return offset.total_seconds() if offset else 0.0
