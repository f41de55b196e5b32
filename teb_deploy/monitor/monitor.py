"""The library's monitor: of one stream, or of each series of a long table."""

from datetime import date
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from teb_deploy.answers.whole import listed_levels
from teb_deploy.console import note
from teb_deploy.data.cleaning.pauses import PAUSES_TO_JUDGE_RATE, other_rate
from teb_deploy.data.values import decode_cell, decode_time
from teb_deploy.errors import TebError, option
from teb_deploy.files import StrPath
from teb_deploy.monitor.fleet import MonitoredFleet
from teb_deploy.monitor.snapshot import SavedMonitor, seal, unseal
from teb_deploy.monitor.stream import MonitoredStream, Stepper
from teb_deploy.runtime.extra_inputs import series_name
from teb_deploy.runtime.last_rows import LastRows
from teb_deploy.runtime.model import Model, load
from teb_deploy.runtime.results import Reading
from teb_deploy.runtime.rows import as_rows

if TYPE_CHECKING:
    from teb_deploy.monitor.keys import RowKeys

_OMITTED: Any = object()
"""For an argument where None is a missing value."""


class Monitor:
    """Follows streams, and raises and clears the alarms that were calibrated in its model.

    It keeps a stream for each series that rows name. Rows that name none belong to `series`.
    A `sensitivity` above 1 raises alarms sooner and more often, and one below 1 more rarely.
    Each step works out the `quantiles` at these levels at once; by default, at the file's.
    With `by_source` it works out `expected_gain_by_source` too, which is slower to read otherwise.
    """

    def __init__(
        self,
        model: Model | StrPath,
        series: object = None,
        *,
        sensitivity: float = 1.0,
        quantiles: Any = None,
        by_source: bool = False,
    ) -> None:
        self.model = model if isinstance(model, Model) else load(model)
        self.series = series_name(series)
        levels = None if quantiles is None else listed_levels(quantiles)
        self._stepper = Stepper(self.model, self.model.whole(sensitivity, levels, by_source))
        self._new = partial(Monitor, sensitivity=sensitivity, quantiles=levels, by_source=by_source)
        self.reset()

    def __reduce__(self) -> tuple[Any, ...]:
        return self._new, (self.model, self.series), self.snapshot()

    def __setstate__(self, snapshot: bytes) -> None:
        self.restore(snapshot)

    def reset(self) -> None:
        """Start again from step 0, with no history and no alarm."""
        self._streams: dict[str | None, MonitoredStream] = {}
        self._first_pauses: list[float] = []
        self._last_rows = LastRows(self._stepper.batches, self._stepper.last_inputs)

    def step(
        self,
        source: Any,
        target: object = _OMITTED,
        given: object = None,
        *,
        ahead: object = None,
        time: str | date | np.datetime64 | None = None,
        series: object = None,
    ) -> Reading:
        """Take one row: its source and target, or one dict of all its cells by column name.

        With a `time`, a few missing rows count as blank ones and more are a break, as in a table.
        An exact repeat of the last row is no step, and gets that row's reading again.
        """
        if target is _OMITTED:
            return self._step_by_name(source, given, ahead, time, series)
        stream, (now, utc_offset) = self._stream(series_name(series)), decode_time(time)
        if now is not None and stream.last_time is not None and now > stream.last_time:
            self._check_rate((now - stream.last_time) / 1e6)
        elif now is not None and now == stream.last_time:
            last = self._last_rows.repeated(stream.series, now, source, target, given)
            if last is not None:
                return last
        reading = self._stepper.step(stream, source, target, given, now, ahead, utc_offset)
        self._streams[stream.series] = stream
        return self._last_rows.keep(reading)

    def run(
        self,
        source: object,
        target: object = None,
        given: object = None,
        *,
        ahead: object = None,
        time: object = None,
    ) -> Reading:
        """Take the next rows at once: arrays, a DataFrame or a Recording. Time comes first."""
        rows, places = as_rows(self.model.schema, source, target, given, ahead=ahead, time=time)
        streams: dict[str | None, MonitoredStream] = {}

        def stream_of(name: str | None) -> MonitoredStream:
            stream = self._stream(name)
            return streams.setdefault(stream.series, stream)

        advance = partial(self._stepper.run, stream_of=stream_of)
        readings = self._last_rows.run(rows, advance, lambda name: stream_of(name).series)
        self._streams |= streams  # only now, so that refused rows leave no trace
        return readings.placed(places)

    def streams(self, count: int, series: object = None) -> MonitoredFleet:
        """As `Model.streams`, with alarms. They are no part of this monitor's own snapshot."""
        return MonitoredFleet(self._stepper.batches, count, series)

    def snapshot(self) -> bytes:
        """All that the monitor remembers, for `restore` with the same model file."""
        own = self._streams.get(self.series) or MonitoredStream.fresh(self.model)
        others = {n: s.saved() for n, s in self._streams.items() if s is not own and n is not None}
        rows = self._last_rows.saved()
        saved = SavedMonitor.of(own.saved(), series=self.series, others=others, last_rows=rows)
        return seal(saved, self.model.digest)

    def restore(self, snapshot: bytes) -> None:
        """Carry on from a snapshot. One that is refused leaves the monitor as it was."""
        saved = unseal(snapshot, SavedMonitor, self.model.digest)
        if None not in (saved.series, self.series) and saved.series != self.series:
            raise TebError(f"This snapshot is of the series {saved.series!r}, not {self.series!r}.")
        self.series = self.series or saved.series
        streams = {self.series: saved} if saved.steps else {}
        self._streams = {
            name: MonitoredStream.from_saved(stream, self.model.schema, name)
            for name, stream in [*streams.items(), *saved.others.items()]
        }
        self._last_rows = LastRows(self._stepper.batches, self._stepper.last_inputs)
        for row in saved.last_rows:
            self._last_rows.restore(row, self._streams[row.series or self.series])

    def _stream(self, name: str | None) -> MonitoredStream:
        """The series' stream, or a fresh one that is not kept yet."""
        name = self.series if name is None else name
        if name is None and self._streams and None not in self._streams:
            if len(self._streams) > 1:
                raise TebError(
                    "This monitor follows several series.",
                    f"Name this one with {option('series')}.",
                )
            [name] = self._streams
        return self._streams.get(name) or MonitoredStream.fresh(self.model, name)

    def _step_by_name(
        self, row: Any, given: object, ahead: object, time: Any, series: object
    ) -> Reading:
        if not hasattr(row, "keys") or given is not None:
            raise TebError(
                "The target is missing.", "Pass source and target, or one dict by column."
            )
        keys, cells = self._keys, self._keys.respelled(dict(row))
        try:
            values = [
                [decode_cell(column, cells[column.name]) for column in signal.columns]
                or cells[role]
                for role, signal in self.model.schema.signals.items()
            ]
        except KeyError as error:
            raise keys.lacking(error) from error
        if time is None:
            time = keys.time(cells, or_any_date=True)
        if series is None:
            series = "/".join(series_name(cell) or "" for cell in keys.series(cells)) or None
        ahead = keys.ahead(cells) if ahead is None else ahead
        return self.step(*values, ahead=ahead, time=time, series=series)

    @cached_property
    def _keys(self) -> "RowKeys":
        from teb_deploy.monitor.keys import RowKeys  # it needs the table reader, which loads slowly

        return RowKeys(self.model.schema)

    def _check_rate(self, pause: float) -> None:
        if len(self._first_pauses) < PAUSES_TO_JUDGE_RATE:
            self._first_pauses.append(pause)
            if rates := other_rate(self.model.schema, np.array(self._first_pauses)):
                note(rates)
