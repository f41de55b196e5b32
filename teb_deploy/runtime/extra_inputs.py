"""What some models take beside their streams: values known ahead, the time, and the series."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from teb_deploy.console import note
from teb_deploy.data.clock import NO_OFFSET, Moments, clock_seconds, doubt_of
from teb_deploy.data.extras import with_extras
from teb_deploy.data.grouping import Grouping
from teb_deploy.data.recording import Array, Recording
from teb_deploy.data.values import decode_time
from teb_deploy.errors import TebError, option
from teb_deploy.runtime.inputs import as_numbers
from teb_deploy.schema import Schema, Signal

note_once = cache(note)
"""Each stream checks its own times, and thousands must not all say the same."""


class ExtraInputs:
    """Checks callers' values for one model's `schema.extras`, and turns them into its numbers."""

    def __init__(self, schema: Schema) -> None:
        self._schema, self.signals = schema, schema.extras
        self.tell: Callable[[str], None] = note_once
        """Where a doubt about the rows' clock goes."""
        self._offsets_seen: set[float] = set()

    def of_tick(self, lead: tuple[int, ...], ahead: Any, time: Any) -> dict[str, Array]:
        """`ahead` and `time`, as far as the model takes them, with the leading axes `lead`."""
        values = {}
        if ahead is not None or "ahead" in self.signals:
            values["ahead"] = self.ahead(lead, ahead)
        if "time" in self.signals:
            if time is None:
                raise TebError(
                    f"This model has a calendar, so each step needs its {option('time')}."
                )
            moments = as_moments(time, lead)
            self._check_clock(moments)
            values["time"] = clock_seconds(self._schema.clock, moments)[..., None]
        return values

    def of_series(self, count: int, names: Any) -> dict[str, Array]:
        """`series`, if the model takes it, from one name for all `count` streams or one each."""
        names = np.asarray(names, object)
        if names.shape not in ((), (count,)):
            raise TebError(f"{option('series')} takes one name, or {count:,}: one for each stream.")
        if "series" not in self.signals:
            return {}
        numbers = [self._schema.series_number(series_name(name)) for name in names.flat]
        return {"series": np.broadcast_to(np.array(numbers, float)[:, None], (count, 1))}

    def ahead(self, lead: tuple[int, ...], values: Any) -> Array:
        """(*lead, horizon, columns). A lone column or a lone lead needs no axis of its own."""
        signal = self.signals.get("ahead")
        if signal is None:
            raise TebError("This model knows no column ahead.", f"Leave out {option('ahead')}.")
        if values is None:
            raise TebError(
                f"This model also needs {option('ahead')}: the next {signal.shape[0]} values of "
                f"{', '.join(signal.names)}. Where one is not known, pass NaN."
            )
        return as_numbers("ahead", signal, values, lead, _short_shapes(signal))

    def added_to(self, rows: Recording, series: str | None = None) -> Recording:
        """`rows` with the extras that they lack. `series` names rows that name none themselves.

        Values known ahead come from the later rows of the same series.
        """
        if "series" in self.signals and rows.series is None:
            rows = replace(rows, values=self.of_series(len(rows), series) | rows.values)
        if self.signals.keys() <= rows.values.keys():
            return rows
        if "time" in self.signals and rows.time is None:
            raise TebError(
                "This model has a calendar, so its rows need dates: "
                f"a table's time column, or {option('time')}."
            )
        if "time" in self.signals:
            self._check_clock(Moments.of(rows))
        grouping = Grouping(rows)
        grouped = rows[grouping.order]
        grouped = replace(grouped, breaks=grouped.breaks | grouping.is_first)
        values = with_extras(grouped, self._schema).values
        made = {name: grouping.ungrouped(values[name]) for name in self.signals}
        return replace(rows, values=rows.values | made)

    def _check_clock(self, moments: Moments) -> None:
        """Say so, once for each offset, if times may be on another clock than the model's."""
        if self._offsets_seen.issuperset(moments.utc_offset.ravel().tolist()):
            return
        offsets = set(moments.utc_offset[~np.isnat(moments.time)].tolist())
        for offset in sorted(offsets - self._offsets_seen):
            if doubt := doubt_of(self._schema.clock, offset):
                self.tell(doubt)
        self._offsets_seen |= offsets


def series_name(name: Any) -> str | None:
    """A name as a table's cell gives it, where 7 and 7.0 are both "7"."""
    if isinstance(name, float) and name.is_integer():
        name = int(name)
    return None if name is None else str(name).strip()


def as_moments(time: Any, lead: tuple[int, ...]) -> Moments:
    """One time for all of `lead`, or one each. A missing one is NaT. `Moments` pass as they are."""
    if isinstance(time, Moments):
        return time
    times = np.asarray(time)
    offsets = np.full(times.shape, NO_OFFSET)
    if times.dtype.kind != "M":
        decoded = [decode_time(each) for each in np.asarray(time, object).flat]
        offsets = np.reshape([offset for _, offset in decoded], times.shape)
        times = np.array([each for each, _ in decoded], "M8[us]").reshape(times.shape)
    if times.shape == lead:
        return Moments(times.astype("M8[us]"), offsets)
    if times.shape:
        raise TebError(f"{option('time')} has the shape {times.shape}. It takes {lead or 'one'}.")
    return Moments(np.full(lead, times, "M8[us]"), np.full(lead, offsets))


def _short_shapes(signal: Signal) -> list[tuple[int, ...]]:
    needed = tuple(length for length in signal.shape if length > 1)
    return [needed, needed or (1,)]
