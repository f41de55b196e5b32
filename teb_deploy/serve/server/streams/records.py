"""Steps as packed bytes, so that many streams' become one array with one `join`.

A row is one step's inputs and time. A record is a row followed by its results. Records are saved
with a description of their fields. Format 1 saved none: its records are these less `blamed`.
"""

from collections.abc import Iterable, Sequence

import numpy as np

from teb_deploy.answers.alarms.columns import watched_names
from teb_deploy.answers.distributions.distribution import Distribution
from teb_deploy.answers.whole import BAND
from teb_deploy.data.recording import Array, Recording
from teb_deploy.monitor.lines import Columns, Questions, named_chances
from teb_deploy.monitor.stream import MonitoredStream
from teb_deploy.runtime.batches import MAX_BATCH
from teb_deploy.runtime.ports import FORECASTS
from teb_deploy.runtime.results import Step
from teb_deploy.runtime.tabular import SCORES_BY_SOURCE, by_source_name, label
from teb_deploy.schema import FIELDS, ModelInfo
from teb_deploy.serve.server.limits import MAX_BODY_BYTES, MAX_ROWS, Refusal
from teb_deploy.serve.server.streams.packed_alarms import AlarmPacking

RECENT_STEPS = 200
FEWEST_RECORDS = 2
"""A forecast, and the row that it was made for."""

_RECENT_BYTES = 64 << 10
_BATCH_BYTES = 512 << 10
_OBJECT_BYTES = 50
"""What Python takes for a `bytes` in a list, beside its content."""


class Records:
    """The layout of one model's rows and records."""

    def __init__(self, info: ModelInfo) -> None:
        schema, number = info.schema, info.schema.dtype
        signals = schema.signals | {n: s for n, s in schema.extras.items() if n == "ahead"}
        derived = info.derived_scores if info.format_version > 1 else ()
        self.info, self.inputs = info, tuple(signals)
        self.scores_by_source = SCORES_BY_SOURCE if info.sources_told_apart else ()
        self._of_a_step = (*FIELDS, *derived, *self.scores_by_source)
        self.fields = (*self._of_a_step, "step")
        self._has_chances = bool(info.freedom) and any(c.classes for c in schema.target.columns)
        row = [
            *((name, number, signal.shape) for name, signal in signals.items()),
            ("time", "M8[us]"),
        ]
        forecasts = [(field, number, schema.forecast_shape) for field in FORECASTS]
        if info.freedom:  # a retry may ask for any quantile
            numbers = sum(column.parameters for column in schema.target.columns)
            forecasts.append(("parameters", number, (schema.horizon, numbers)))
        self.levels = (info.quantile_levels or BAND) if info.freedom else ()
        """Those of the band that each step gives. NumPy would take far longer to find it."""
        self._band = {level: f"quantile_{label(level)}" for level in self.levels}
        forecasts += [(field, number, schema.forecast_shape) for field in self._band.values()]
        by_source = [(name, number, signals["source"].shape) for name in self.scores_by_source]
        scores: list[tuple[str, str]] = [(name, number) for name in (*derived, "kl", "gain")]
        scores += [("ready", "?"), ("step", "i8"), ("alarm", "u1")]
        self.row = np.dtype(row)
        self.column_names = tuple(dict.fromkeys(watched_names(schema)))
        """Those that an alarm can name."""
        self.alarms = AlarmPacking(self.column_names)
        blamed = ("blamed", self.alarms.dtype)
        self.record = np.dtype([*row, *forecasts, *by_source, *scores, blamed])
        self.size = self.record.itemsize
        self.scores = np.dtype(scores)
        """What format 1 kept of each step for the live page."""
        self.has_distribution = bool(info.freedom) or not schema.is_table
        self.working_bytes = self.row.itemsize + 2 * self.size + 2 * _OBJECT_BYTES
        """A row of a long request is held as itself, as an answer, and for a retry."""
        self.depth = min(max(_RECENT_BYTES // self.size, FEWEST_RECORDS), RECENT_STEPS)
        """The most records that a stream keeps, for retries and for the live page."""
        self.max_rows = min(max(MAX_BODY_BYTES // self.size, 1), MAX_ROWS)
        self.max_batch = min(max(_BATCH_BYTES // self.size, 1), MAX_BATCH)
        """Nothing else is answered while a batch runs, so one of frames is kept small."""

    def check_count(self, rows: int) -> None:
        if rows > self.max_rows:
            raise Refusal(
                413, f"One request takes up to {self.max_rows:,} rows, not {rows:,}. Send fewer."
            )

    def rows_of(self, recording: Recording) -> list[bytes]:
        rows = np.empty(len(recording), self.row)
        for name in self.inputs:
            rows[name] = recording.values[name]
        rows["time"] = "NaT" if recording.time is None else recording.time
        return split(rows.tobytes(), self.row.itemsize)

    def of(self, rows: Array, steps: Step, streams: Sequence[MonitoredStream]) -> Array:
        """The records of a batch, whose `streams` have just taken these `steps`."""
        records = np.zeros(len(rows), self.record)
        for field in (*self.inputs, "time"):
            records[field] = rows[field]
        for field in self._of_a_step:
            records[field] = getattr(steps, field)
        if self.info.freedom:
            records["parameters"] = steps.parameters[:, 0]
        for at, field in enumerate(self._band.values()):
            records[field] = steps.quantiles[:, at]
        records["step"] = [stream.steps - 1 for stream in streams]
        self.alarms.write(records, [stream.active for stream in streams])
        return records

    def unpack(self, records: Iterable[bytes | bytearray]) -> Array:
        return np.frombuffer(b"".join(records), self.record)

    def columns(self, records: Array, asked: Questions) -> Columns:
        """What the lines of `records` hold."""
        columns: Columns = {field: records[field] for field in self.fields}
        for score in self.scores_by_source:
            columns[score] = by_source_name(self.info, records[score])
        columns |= self.alarms.read(records)
        if any(times := records["time"].tolist()):
            columns["time"] = times
        if self._has_chances:
            columns["chances"] = named_chances(self.info.schema, records["parameters"])
        if asked.quantiles and len(records):
            columns["quantiles"] = self._quantiles(records, asked.quantiles)
        if asked.above and len(records):
            columns |= Questions(above=asked.above).answers(self._forecast(records))
        return columns

    def with_band(self, answers: list[bytes]) -> list[bytes]:
        """Records that an earlier model or release wrote may lack this one's band."""
        records = self.unpack(answers).copy()
        for level, field in self._band.items():
            is_lacking = records["ready"] & np.isnan(records[field]).all((1, 2))
            if is_lacking.any():
                records[field][is_lacking] = self._forecast(records[is_lacking]).quantile(level)
        return split(records.tobytes(), self.size)

    def _quantiles(self, records: Array, levels: tuple[float, ...]) -> Columns:
        found = {level: records[field] for level, field in self._band.items()}
        if others := [level for level in levels if level not in found]:
            found.update(zip(others, self._forecast(records).quantile(others), strict=True))
        return {label(level): found[level] for level in levels}

    def _forecast(self, records: Array) -> Distribution:
        if self.info.freedom:
            return Distribution.of_table(self.info, records["parameters"])
        return Distribution.of_frames(self.info.schema, records["prediction"], records["scale"])


def split(packed: bytes, size: int) -> list[bytes]:
    return [packed[start : start + size] for start in range(0, len(packed), size)]
