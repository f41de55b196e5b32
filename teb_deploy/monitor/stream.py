"""A stream with its clock and alarms, and the three ways to advance one.

`Monitor`, the server and Spark all keep a `MonitoredStream` for each stream, and advance it with
a `Stepper`. So they agree on what a pause means, how steps count, and when an alarm is raised.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress
from typing import Self

import numpy as np

from teb_deploy.answers.alarms.columns import watched_names
from teb_deploy.answers.alarms.names import Active, active_alarms, active_by_row
from teb_deploy.answers.alarms.state import AlarmState, state_size
from teb_deploy.data.cleaning.absent import with_absent_rows
from teb_deploy.data.clock import NO_OFFSET, Moments
from teb_deploy.data.grouping import Grouping
from teb_deploy.data.recording import Array, Recording
from teb_deploy.monitor.long_runs import run_with_alarms
from teb_deploy.monitor.snapshot import SavedStream, seal
from teb_deploy.runtime.batches import Batches
from teb_deploy.runtime.model import Model
from teb_deploy.runtime.results import Reading, Step
from teb_deploy.runtime.rows import own_steps
from teb_deploy.runtime.stream import Stream
from teb_deploy.schema import Layout

NO_TIME = -(1 << 63)
"""NumPy's NaT, as an integer."""

_MICROSECONDS_PER_SECOND = 1e6
_ONE_STREAM = slice(1)


@dataclass(slots=True)
class MonitoredStream:
    """All that is remembered of one stream. It is plain data, so thousands cost little."""

    state: bytes
    """The bare step's, with the last rows and any running sums. All zeros is no history."""
    alarm_state: bytes
    """What follows that in the whole step's state."""
    steps: int = 0
    last_time: int | None = None
    """In microseconds since 1970; None if the last row had no time."""
    active: Active = field(default_factory=dict)
    """The alarms in force on the last row."""
    series: str | None = None
    """Its name, which tells a model that knows series which one it is."""

    @classmethod
    def fresh(cls, model: Model, series: str | None = None) -> Self:
        sizes = model.info.bare.state_size, state_size(model.schema)
        state, alarm_state = (np.zeros(size, model.schema.dtype).tobytes() for size in sizes)
        return cls(state, alarm_state, series=series)

    @classmethod
    def from_saved(cls, saved: SavedStream, layout: Layout, series: str | None = None) -> Self:
        saved, last_time = saved.up_to_date(layout), saved.last_time
        last_time = None if last_time == NO_TIME else last_time
        return cls(saved.state, saved.alarm_state, saved.steps, last_time, saved.active, series)

    def saved(self) -> SavedStream:
        return SavedStream(self.state, self.steps, self.last_time, self.alarm_state, self.active)

    def under(self, model: Model) -> Self:
        """A copy that goes on under another model with the same columns, in the same order.

        Steps, clock and alarms carry on, less any that `model` cannot raise. A state is private to
        its file, so the history starts afresh.
        """
        schema, thresholds = model.schema, model.info.thresholds
        alarms = AlarmState.unpacked(np.frombuffer(self.alarm_state, schema.dtype)[None], schema)
        return replace(
            self,
            state=self.fresh(model).state,
            alarm_state=alarms.under(thresholds).packed(schema).tobytes(),
            active={name: own for name, own in self.active.items() if name in thresholds.armed},
        )

    def snapshot(self, model: Model) -> bytes:
        return seal(self.saved(), model.digest)

    def forget_history(self) -> None:
        """Make the next row the first of a new history, while steps and alarms go on."""
        self.state = bytes(len(self.state))

    def is_interrupted(self, time: int | None, layout: Layout) -> bool:
        """Whether rows are missing before one at `time`, or the clock has gone back."""
        if time is None or self.last_time is None:
            return False
        pause = (time - self.last_time) / _MICROSECONDS_PER_SECOND
        return bool(layout.interrupts(pause, time / _MICROSECONDS_PER_SECOND))


class Stepper:
    """Advances any number of one model's streams, with one set of buffers, from one thread.

    A row that is refused leaves its stream as it was.
    """

    def __init__(self, model: Model, whole: Batches) -> None:
        """`whole` is from `model.whole`, and decides what each step gives."""
        self.model, self.batches = model, whole
        self._names, self._runner = watched_names(model.schema), Stream(self.batches)
        self.last_inputs = self._runner.last_inputs
        self._bare_bytes = len(MonitoredStream.fresh(model).state)
        self._loaded: bytes | None = None
        """The state that the runner holds, which a lone stream need not copy in again."""

    def step(
        self,
        stream: MonitoredStream,
        source: object,
        target: object,
        given: object,
        time: int | None,
        ahead: object = None,
        utc_offset: float = NO_OFFSET,
    ) -> Reading:
        """One row of one stream."""
        model, number = self.model, stream.steps
        moment = None if time is None else np.datetime64(time, "us")
        written = None
        if moment is not None and model.schema.calendar:
            written = Moments(np.asarray(moment), np.asarray(utc_offset))
        if self._runner.series != stream.series:
            self._runner.series = stream.series
        self._load(stream)
        step = self._runner.step(source, target, given, ahead=ahead, time=written)
        if stream.is_interrupted(time, model.schema):
            # The row has now been checked. It is taken again, once the pause is accounted for.
            row = {name: own[None] for name, own in self.last_inputs.items()}
            moments = Moments(np.array([moment]), np.array([utc_offset]))
            self._catch_up([stream], _one_row_each(model.schema, row, moments))
            self._load(stream)
            step = self._runner.step(source, target, given, ahead=ahead, time=written)
        state = self._runner.engine.read_state(_ONE_STREAM).tobytes()
        self._keep(stream, state, 1, time, active_alarms(self._names, step.is_named, step.blame))
        self._loaded = stream.state
        return Reading.after(step, number, moment, stream.active, stream.series)

    def run(self, rows: Recording, stream_of: Callable[[str | None], MonitoredStream]) -> Reading:
        """Rows of any series, with their breaks marked and their absent rows in place.

        The result has a first axis of the rows that came.
        """
        grouping = Grouping(rows)
        streams = [stream_of(name) for name in grouping.names]
        rows = self.model.extras.added_to(rows, streams[0].series if streams else None)
        if rows.time is not None:
            times = _microseconds(rows.time[grouping.first_rows])
            # The rows' own layout judges their pauses, since it may have another max gap.
            if paused := _interrupted(streams, times, rows.layout):
                self._catch_up([streams[at] for at in paused], rows[grouping.first_rows[paused]])
        return self._run(rows, grouping, streams)

    def step_together(
        self, streams: Sequence[MonitoredStream], values: Mapping[str, Array], moments: Moments
    ) -> Step:
        """One row of each stream, as a batch. Its time may be NaT. The streams hold the alarms.

        `values` are checked numbers by role, and under "ahead" if the model takes that. They and
        the result have a first axis of streams.
        """
        model, count, times = self.model, len(streams), _microseconds(moments.time)
        inputs = dict(values)
        if model.extras.signals:
            inputs |= model.extras.of_tick((count,), values.get("ahead"), moments)
            inputs |= model.extras.of_series(count, [stream.series for stream in streams])
        if paused := _interrupted(streams, times, model.schema):
            rows = _one_row_each(model.schema, inputs, moments)
            self._catch_up([streams[at] for at in paused], rows[np.array(paused)])
        step, states = self.batches.step(inputs, self._states(streams))
        for at, active in enumerate(active_by_row(self._names, step.is_named, step.blame)):
            self._keep(streams[at], states[at].tobytes(), 1, times[at], active)
        return step

    def _run(
        self, rows: Recording, grouping: Grouping, streams: Sequence[MonitoredStream]
    ) -> Reading:
        """`rows` have their extras, and each series' first follows on from its stream's last."""
        steps, states = run_with_alarms(
            self.model, self.batches, rows, grouping, self._states(streams)
        )
        alarms = alarms_of(steps)
        # The alarms have seen any absent rows as blank ones, but those are nobody's steps.
        group, is_own = grouping.ungrouped(grouping.group), rows.is_own()
        earlier = np.array([stream.steps for stream in streams], int)
        numbers = earlier[group] + grouping.ungrouped(grouping.count_before(is_own))
        last_rows = grouping.order[grouping.is_last]
        counts = np.bincount(group[is_own], minlength=len(streams)).tolist()
        times = [None] * len(streams) if rows.time is None else _microseconds(rows.time[last_rows])
        for at, stream in enumerate(streams):
            self._keep(stream, states[at].tobytes(), counts[at], times[at], alarms[last_rows[at]])
        names = [stream.series for stream in streams]
        series = np.array(names, object)[group] if any(names) else None
        return own_steps(Reading.after(steps, numbers, rows.time, alarms, series), rows)

    def _catch_up(self, streams: Sequence[MonitoredStream], next_rows: Recording) -> None:
        """Take each stream through the pause before its row: as blank rows, or to a fresh start."""
        assert next_rows.time is not None
        last_times = np.array([stream.last_time for stream in streams], "datetime64[us]")
        pauses = (next_rows.time - last_times) / np.timedelta64(1, "s")
        places = np.arange(len(streams), dtype=np.int32)
        rows = replace(next_rows, series=places, series_names=("",) * len(streams), is_absent=None)
        rows = with_absent_rows(rows, pauses)
        for stream in compress(streams, rows.breaks[rows.is_own()]):
            stream.forget_history()
        if rows.is_absent is not None:
            absent = self.model.extras.added_to(rows[rows.is_absent])
            assert absent.series is not None
            self._run(absent, Grouping(absent), [streams[at] for at in np.unique(absent.series)])

    def _states(self, streams: Sequence[MonitoredStream]) -> Array:
        parts = [part for stream in streams for part in (stream.state, stream.alarm_state)]
        packed = np.frombuffer(b"".join(parts), self.model.schema.dtype)
        return packed.reshape(len(streams), self.batches.info.state_size)

    def _load(self, stream: MonitoredStream) -> None:
        loaded, self._loaded = self._loaded, None  # in case the step is interrupted
        if stream.state is not loaded:
            self._runner.engine.write_state(_ONE_STREAM, self._states([stream]))

    def _keep(
        self, stream: MonitoredStream, state: bytes, steps: int, time: int | None, active: Active
    ) -> None:
        """Move `stream` on by so many `steps`, to the whole step's `state` after the last."""
        stream.state, stream.alarm_state = state[: self._bare_bytes], state[self._bare_bytes :]
        stream.steps += steps
        stream.last_time, stream.active = time, active


def alarms_of(steps: Step) -> list[Active]:
    """Those in force on each of some whole steps."""
    return active_by_row(watched_names(steps.info.schema), steps.is_named, steps.blame)


def _interrupted(
    streams: Sequence[MonitoredStream], times: Sequence[int | None], layout: Layout
) -> list[int]:
    """The places of the streams whose next row, at its time, does not follow on."""
    return [at for at, stream in enumerate(streams) if stream.is_interrupted(times[at], layout)]


def _one_row_each(layout: Layout, values: dict[str, Array], moments: Moments) -> Recording:
    time, utc_offset = moments
    return Recording(layout, values, np.zeros(len(time), bool), time, utc_offset=utc_offset)


def _microseconds(times: Array) -> list[int | None]:
    integers = times.astype("M8[us]", copy=False).view(np.int64).tolist()
    return [None if time == NO_TIME else time for time in integers]
