"""Each series' last row and its reading, which is given again if that row comes twice."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from teb_deploy.data.recording import Array, Recording
from teb_deploy.runtime.inputs import as_numbers
from teb_deploy.runtime.results import Reading
from teb_deploy.runtime.series import Grouping
from teb_deploy.schema import Schema

LastRow = tuple[list[bytes], Reading, int | None]
"""Its numbers by role, and its reading, or else a run's readings and its place among them."""


class LastRows:
    """For a model that does not skip repeats, it keeps nothing."""

    def __init__(self, schema: Schema, inputs: Mapping[str, Array]) -> None:
        """`inputs` are the buffers in which each single step leaves its numbers."""
        self._schema, self._inputs = schema, [inputs[role] for role in schema.signals]
        self._last: dict[str | None, LastRow] = {}

    def keep(self, reading: Reading) -> Reading:
        """Remember the step that has just been taken."""
        if self._schema.skips_repeats:
            self._last[reading.series] = [each.tobytes() for each in self._inputs], reading, None
        return reading

    def repeated(self, series: str | None, time: Any, *values: Any) -> Reading | None:
        """The series' last reading, if it had this time, source, target and given."""
        if series not in self._last:
            return None
        numbers, reading, place = self._last[series]
        last_time = reading.time if place is None or reading.time is None else reading.time[place]
        if last_time is None or last_time != np.datetime64(time, "us"):
            return None
        signals = self._schema.signals.items()
        for (role, signal), value, last in zip(signals, values, numbers, strict=False):
            new = as_numbers(role, signal, value, ()).ravel()
            if not np.array_equal(new, np.frombuffer(last, self._schema.dtype), equal_nan=True):
                return None
        return reading if place is None else reading.take(place)

    def run(
        self,
        rows: Recording,
        advance: Callable[[Recording], Reading],
        series_of: Callable[[str | None], str | None],
    ) -> Reading:
        """The readings of `rows`, of which `advance` gets all but those that repeat a last row."""
        if not self._schema.skips_repeats:
            return advance(rows)
        grouping = Grouping(rows)
        names = [series_of(name) for name in grouping.names]
        again = self._repeats_among(rows, grouping.first_rows, names)
        place = rows.is_own().cumsum() - 1
        if again:
            is_new = ~np.isin(np.arange(len(rows)), list(again))
            is_step = is_new[rows.is_own()]
            readings = advance(rows[is_new]).placed(np.where(is_step, is_step.cumsum() - 1, -1))
            readings = _filled(readings, {place[row]: each for row, each in again.items()})
        else:
            readings = advance(rows)
        if not len(readings.step):
            return readings
        last_rows = grouping.order[grouping.is_last]
        # This copy lets the readings of all the other rows be freed.
        last_readings = readings.take(place[last_rows])
        for at, (name, row) in enumerate(zip(names, last_rows, strict=True)):
            if rows.is_absent is not None and rows.is_absent[row]:
                self._last.pop(name, None)
            else:
                numbers = [rows.values[role][row].tobytes() for role in self._schema.signals]
                self._last[name] = numbers, last_readings, at
        return readings

    def _repeats_among(
        self, rows: Recording, first_rows: Array, names: list[str | None]
    ) -> dict[int, Reading]:
        again = {}
        for row, name in zip(first_rows.tolist(), names, strict=True):
            if rows.time is None or rows.breaks[row]:
                continue
            values = [rows.values[role][row] for role in self._schema.signals]
            if (reading := self.repeated(name, rows.time[row], *values)) is not None:
                again[row] = reading
        return again


def _filled(readings: Reading, by_place: dict[int, Reading]) -> Reading:
    """`readings`, with these in place of their undefined rows."""
    if readings.series is None and any(each.series for each in by_place.values()):
        vars(readings)["series"] = np.full(len(readings.step), None)
    for field, values in vars(readings).items():
        if isinstance(values, np.ndarray):
            for place, reading in by_place.items():
                values[place] = getattr(reading, field)
    return readings
