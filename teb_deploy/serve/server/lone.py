"""A row that arrives by itself, from its bytes to its record, its point and its line.

A batch makes those with about a hundred NumPy calls. A thousand streams share their cost, but for
one row they take as long as the model. This gives the same bytes without arrays, and is tested
against the batch.
"""

import struct
from operator import itemgetter

import numpy as np
from msgspec import UNSET, UnsetType

from teb_deploy.data.recording import Array
from teb_deploy.monitor.lines import Forecast, Line
from teb_deploy.monitor.stream import NO_TIME, MonitoredStream, Stepper
from teb_deploy.runtime.results import Reading
from teb_deploy.runtime.tabular import by_source_name
from teb_deploy.schema import ModelInfo
from teb_deploy.serve.server.drawings import class_places
from teb_deploy.serve.server.records import Records


def can_step_alone(info: ModelInfo) -> bool:
    """Whether a model's steps are plain enough: the others take the batch's way, even alone.

    Frames' records are rounded and their points reduced, and a class target adds to both point and
    line. With a calendar, `Stepper.step` would refuse a row without a time, which a batch takes.
    """
    is_table_of_format_2 = info.schema.is_table and bool(info.freedom)
    return is_table_of_format_2 and not class_places(info) and not info.schema.calendar


class LoneStepper:
    """Steps one model's streams, one at a time."""

    def __init__(self, stepper: Stepper, records: Records, point: np.dtype[np.void]) -> None:
        self._stepper, self._records = stepper, records
        # Each row is copied into these bytes, so that the views of its fields are made only once.
        self._row = bytearray(records.row.itemsize)
        fields = np.frombuffer(self._row, records.row)
        self._source, self._target, self._given, self._ahead = (
            fields[name][0] if name in records.inputs else None
            for name in ("source", "target", "given", "ahead")
        )
        self._microseconds = fields["time"].view(np.int64)
        # The end of a record: four scores, `ready`, `step`, `alarm` and `blamed`. This must
        # follow the order and the types of `Records.record`.
        self._pack_scores = struct.Struct(f"=4d?qB{records.alarms.dtype.itemsize}s").pack
        self._parts_of_point = itemgetter(*(_span(records.record, n) for n in point.names or ()))

    def step(self, stream: MonitoredStream, row: bytes) -> Reading:
        self._row[:] = row
        microseconds = self._microseconds.item()
        time = None if microseconds == NO_TIME else microseconds
        return self._stepper.step(
            stream, self._source, self._target, self._given, time, self._ahead
        )

    def record(self, row: bytes, reading: Reading) -> bytes:
        scores = self._pack_scores(
            reading.expected_gain,
            reading.surprise,
            reading.kl,
            reading.gain,
            reading.ready,
            reading.step,
            *self._records.alarms.pack(reading.alarms),
        )
        arrays = [reading.prediction, reading.scale, reading.baseline, reading.parameters[0]]
        arrays += [getattr(reading, score) for score in self._records.scores_by_source]
        return b"".join([row, *map(np.ndarray.tobytes, arrays), scores])

    def point(self, record: bytes) -> bytes:
        return b"".join(self._parts_of_point(record))

    def line(self, reading: Reading) -> Line:
        alarms = self._records.alarms.as_recorded(reading.alarms)
        return Line(
            series=UNSET,
            step=reading.step,
            time=UNSET if reading.time is None else reading.time.item(),
            prediction=_as_forecast(reading.prediction),
            scale=_as_forecast(reading.scale),
            baseline=_as_forecast(reading.baseline),
            chances=UNSET,
            quantiles=UNSET,
            above=UNSET,
            expected_gain=reading.expected_gain,
            surprise=reading.surprise,
            kl=reading.kl,
            gain=reading.gain,
            ready=reading.ready,
            expected_gain_by_source=self._by_source(reading, "expected_gain_by_source"),
            gain_by_source=self._by_source(reading, "gain_by_source"),
            alarm=reading.alarm,
            alarm_columns=alarms.get(reading.alarm, ()),
            alarms=alarms,
            error=UNSET,
        )

    def _by_source(self, reading: Reading, score: str) -> dict[str, float] | UnsetType:
        if score not in self._records.scores_by_source:
            return UNSET
        scores = by_source_name(reading.info, getattr(reading, score))
        return {source: value.item() for source, value in scores.items()}


def _as_forecast(values: Array) -> Forecast:
    return values.item() if values.size == 1 else values.tolist()


def _span(layout: np.dtype[np.void], name: str) -> slice:
    """Where a field's bytes lie."""
    assert layout.fields
    field, offset = layout.fields[name][:2]
    return slice(offset, offset + field.itemsize)
