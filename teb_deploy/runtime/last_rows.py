"""Each series' last row and its reading, which is given again if that row comes twice."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple, Protocol

import msgspec
import numpy as np

from teb_deploy.answers.alarms.names import Active
from teb_deploy.data.cleaning.repeats import repeats
from teb_deploy.data.grouping import Grouping
from teb_deploy.data.recording import Array, Recording
from teb_deploy.runtime.batches import Batches
from teb_deploy.runtime.inputs import as_numbers
from teb_deploy.runtime.results import Reading, Step

_OF_THE_STREAM = ("step", "time", "series")
"""The fields of a reading that its stream's own snapshot tells, as it does the alarms."""
_NUMBERS = (np.ndarray, np.generic, float, bool)


class SavedRow(msgspec.Struct, frozen=True):
    """A last row in a snapshot."""

    series: str | None
    numbers: bytes
    outputs: dict[str, tuple[str, tuple[int, ...], bytes]]
    """The numbers of its reading by field, each with its dtype and shape."""
    quantile_levels: tuple[float, ...]


class _Stream(Protocol):
    """What a monitored stream remembers of its last reading."""

    series: str | None
    steps: int
    last_time: int | None
    active: Active


class _LastRow(NamedTuple):
    numbers: bytes
    """Those of all the roles, in their order."""
    readings: Reading
    place: int | None = None
    """Its place among the `readings`, if those are a run's."""

    @property
    def reading(self) -> Reading:
        return self.readings if self.place is None else self.readings.take(self.place)


class LastRows:
    """For a model that does not skip repeats, it keeps nothing."""

    def __init__(self, batches: Batches, inputs: Mapping[str, Array]) -> None:
        """`inputs` are the buffers in which each single step leaves its numbers."""
        self._batches, self._schema = batches, batches.info.schema
        self._inputs = [inputs[role] for role in self._schema.signals]
        self._last: dict[str | None, _LastRow] = {}

    def keep(self, reading: Reading) -> Reading:
        """Remember the step that has just been taken."""
        if self._schema.skips_repeats:
            numbers = b"".join([each.tobytes() for each in self._inputs])
            self._last[reading.series] = _LastRow(numbers, reading)
        return reading

    def repeated(self, series: str | None, time: Any, *values: Any) -> Reading | None:
        """The series' last reading, if it had this time, source, target and given."""
        if series not in self._last:
            return None
        numbers, readings, place = last = self._last[series]
        last_time = (
            readings.time if place is None or readings.time is None else readings.time[place]
        )
        # Most rows have a new time, and their numbers then need not be read.
        if last_time is None or last_time != (time := np.datetime64(time, "us")):
            return None
        signals = zip(self._schema.signals.items(), values, strict=False)
        cells = np.hstack(
            [as_numbers(role, signal, value, ()) for (role, signal), value in signals]
        )
        last_cells = np.frombuffer(numbers, self._schema.dtype)
        return last.reading if repeats(time, cells, last_time, last_cells) else None

    def saved(self) -> tuple[SavedRow, ...]:
        """Those that have a time, since no other can be repeated."""
        saved = []
        for series, last in self._last.items():
            reading = last.reading
            if reading.time is None or np.isnat(reading.time):
                continue
            arrays = {
                name: np.asarray(values)
                for name, values in sorted(vars(reading).items())
                if name not in _OF_THE_STREAM and isinstance(values, _NUMBERS)
            }
            outputs = {
                name: (own.dtype.str, own.shape, own.tobytes()) for name, own in arrays.items()
            }
            saved.append(SavedRow(series, last.numbers, outputs, reading.info.quantile_levels))
        return tuple(saved)

    def restore(self, row: SavedRow, stream: _Stream) -> None:
        """`stream` is the restored one, which ended with that row."""
        outputs = {}
        for name, (dtype, shape, numbers) in row.outputs.items():
            values = np.frombuffer(numbers, dtype).reshape(shape)
            outputs[name] = values.copy() if shape else values.item()
        info = replace(self._batches.info, quantile_levels=row.quantile_levels)
        step = Step.of(info, outputs, None, self._batches.left_out)
        time = np.datetime64(stream.last_time, "us")
        reading = Reading.after(step, stream.steps - 1, time, stream.active, stream.series)
        self._last[stream.series] = _LastRow(row.numbers, reading)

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
                self._last[name] = _LastRow(b"".join(numbers), last_readings, at)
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
