"""A stream with its clock and alarms, and the three ways to advance one.

`Monitor`, the server and Spark all keep a `MonitoredStream` for each stream, and advance it with
a `Stepper`. So they agree on what breaks a history, how steps count, and when an alarm is raised.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress, repeat
from typing import Self

import numpy as np

from teb_deploy.data.recording import Array, Recording
from teb_deploy.monitor.alarms import LINK_LOST, SURGE, Active, AlarmRules, Alarms
from teb_deploy.monitor.snapshot import SavedStream, seal
from teb_deploy.runtime.model import Model
from teb_deploy.runtime.results import Reading, Step
from teb_deploy.runtime.series import Grouping
from teb_deploy.schema import Layout

NO_TIME = -(1 << 63)
"""NumPy's NaT, as an integer."""

_MICROSECONDS_PER_SECOND = 1e6


@dataclass(slots=True)
class MonitoredStream:
    """All that is remembered of one stream. It is plain data, so thousands cost little."""

    state: bytes
    """The model's state, with the last rows and any running sums. All zeros is no history."""
    steps: int = 0
    last_time: int | None = None
    """In microseconds since 1970; None if the last row had no time."""
    alarms: Alarms = field(default_factory=Alarms)
    series: str | None = None
    """Its name, which tells a model that knows series which one it is."""

    @classmethod
    def fresh(cls, model: Model, series: str | None = None) -> Self:
        return cls(np.zeros(model.info.state_size, model.schema.dtype).tobytes(), series=series)

    @classmethod
    def from_saved(cls, saved: SavedStream, series: str | None = None) -> Self:
        last_time = None if saved.last_time == NO_TIME else saved.last_time
        # Format 1 named no columns. They are filled in at the next row.
        unnamed = {LINK_LOST: saved.link_lost, SURGE: saved.surge_left}
        alarms = Alarms(
            cusum=saved.cusum,
            link_lost=saved.link_lost,
            surge_left=saved.surge_left,
            last_values=list(saved.last_values),
            repeats=list(saved.repeats),
            surprise_cusums=list(saved.surprise_cusums),
            is_surprising=list(saved.is_surprising),
            running_means=list(saved.running_means),
            is_outside=list(saved.is_outside),
            settling=saved.settling,
            active=saved.active or {alarm: () for alarm, is_raised in unnamed.items() if is_raised},
        )
        return cls(saved.state, saved.steps, last_time, alarms, series)

    def saved(self) -> SavedStream:
        alarms = self.alarms
        return SavedStream(
            state=self.state,
            steps=self.steps,
            last_time=self.last_time,
            cusum=float(alarms.cusum),
            link_lost=alarms.link_lost,
            surge_left=alarms.surge_left,
            last_values=tuple(alarms.last_values),
            repeats=tuple(alarms.repeats),
            surprise_cusums=tuple(alarms.surprise_cusums),
            is_surprising=tuple(alarms.is_surprising),
            running_means=tuple(alarms.running_means),
            is_outside=tuple(alarms.is_outside),
            settling=alarms.settling,
            active=alarms.active,
        )

    def under(self, model: Model, recent: Recording | None = None) -> Self:
        """A copy that goes on under another model with the same columns, in the same order.

        Steps, clock and alarms carry on, less any that `model` cannot raise. A state is private to
        its file, so the history is made again from the stream's `recent` rows, or starts afresh.
        """
        state = np.zeros((1, model.info.state_size), model.schema.dtype)
        if recent:
            rows = model.extras.added_to(recent, self.series)
            _, warmed = model.batches.run(rows, Grouping(rows), state)
            assert warmed is not None
            state = warmed
        alarms = self.alarms.under(model.info.thresholds)
        return replace(self, state=state.tobytes(), alarms=alarms)

    def snapshot(self, model: Model) -> bytes:
        return seal(self.saved(), model.digest)

    def forget_history(self) -> None:
        """Make the next row the first of a new history, while steps and alarms go on."""
        self.state = bytes(len(self.state))

    def state_before(self, time: int | None, layout: Layout) -> bytes:
        """The state that a row at `time` starts from: none, after a long pause or a step back."""
        if time is None or self.last_time is None:
            return self.state
        pause = (time - self.last_time) / _MICROSECONDS_PER_SECOND
        breaks = layout.breaks(pause, time / _MICROSECONDS_PER_SECOND)
        return bytes(len(self.state)) if breaks else self.state

    def record(
        self,
        rules: AlarmRules,
        time: int | None,
        kl: float,
        gain: float,
        values: Sequence[float],
        surprises: Sequence[float],
    ) -> Active:
        """Move the clock and the alarms on by one row, and give those in force."""
        self.steps += 1
        self.last_time = time
        return self.alarms.update(rules, kl, gain, values, surprises, self.series)


class Stepper:
    """Advances any number of one model's streams, with one set of buffers, from one thread.

    A row that is refused leaves its stream as it was.
    """

    def __init__(self, model: Model, sensitivity: float = 1.0) -> None:
        self.model = model
        self.rules = AlarmRules(model.schema, model.info.thresholds.with_sensitivity(sensitivity))
        self.last_active: list[Active] = []
        """For each row of the last batch, every alarm in force. A reading has only the gravest."""
        self._runner = model.stream()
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
    ) -> Reading:
        """One row of one stream."""
        model, number = self.model, stream.steps
        moment = None if time is None else np.datetime64(time, "us")
        if self._runner.series != stream.series:
            self._runner.series = stream.series
        self._load(stream.state_before(time, model.schema))
        step = self._runner.step(source, target, given, ahead=ahead, time=moment)
        stream.state = self._unload()
        rules = self.rules
        values = rules.values_of_row(self._runner.last_inputs)
        surprises = step.surprise_by_target.tolist() if rules.thresholds.surprise else ()
        active = stream.record(rules, time, step.kl, step.gain, values, surprises)
        alarm, columns = next(iter(active.items()), (None, ()))
        return Reading.after(step, number, moment, alarm, columns, stream.series)

    def run(self, rows: Recording, stream_of: Callable[[str | None], MonitoredStream]) -> Reading:
        """Rows of any series, with their breaks marked. The result has a first axis of rows."""
        model, grouping = self.model, Grouping(rows)
        streams = [stream_of(name) for name in grouping.names]
        times = [None] * len(rows) if rows.time is None else _microseconds(rows.time)
        first_times = [times[row] for row in grouping.first_rows.tolist()]
        # The rows' own layout judges their pauses, since it may have been given another max gap.
        states = self._states_before(streams, first_times, rows.layout)
        rows = model.extras.added_to(rows, streams[0].series if streams else None)
        steps, last_states = model.batches.run(rows, grouping, states)
        assert last_states is not None
        _keep_states(streams, last_states)
        group = grouping.ungrouped(grouping.group)
        earlier = np.array([stream.steps for stream in streams], int)
        numbers = earlier[group] + grouping.ungrouped(grouping.rows_before())
        alarms = self.record([streams[i] for i in group.tolist()], times, rows.values, steps)
        names = [stream.series for stream in streams]
        series = np.array(names, object)[group] if any(names) else None
        return Reading.after(steps, numbers, rows.time, *alarms, series)

    def step_together(
        self, streams: Sequence[MonitoredStream], values: Mapping[str, Array], time: Array
    ) -> Reading:
        """One row of each stream, as a batch. `time` may hold NaT.

        `values` are checked numbers by role, and under "ahead" if the model takes that. They and
        the result have a first axis of streams.
        """
        model, count, times = self.model, len(streams), _microseconds(time)
        numbers = np.array([stream.steps for stream in streams])
        inputs = dict(values)
        if model.extras.signals:
            inputs |= model.extras.of_tick((count,), values.get("ahead"), time)
            inputs |= model.extras.of_series(count, [stream.series for stream in streams])
        step, states = model.batches.step(inputs, self._states_before(streams, times, model.schema))
        _keep_states(streams, states)
        return Reading.after(step, numbers, time, *self.record(streams, times, values, step))

    def record(
        self,
        streams: Sequence[MonitoredStream],
        times: Sequence[int | None],
        values: Mapping[str, Array],
        steps: Step,
    ) -> tuple[Array, Array]:
        """Record each of `steps` in its stream, and give their `gravest_alarms`."""
        rules = self.rules
        surprises = steps.surprise_by_target.tolist() if rules.thresholds.surprise else repeat(())
        scores = steps.kl.tolist(), steps.gain.tolist(), rules.values(values), surprises
        self.last_active = list(map(MonitoredStream.record, streams, repeat(rules), times, *scores))
        return gravest_alarms(self.last_active)

    def _states_before(
        self, streams: Sequence[MonitoredStream], times: Sequence[int | None], layout: Layout
    ) -> Array:
        pairs = zip(streams, times, strict=True)
        packed = b"".join([stream.state_before(time, layout) for stream, time in pairs])
        return np.frombuffer(packed, layout.dtype).reshape(len(streams), self.model.info.state_size)

    def _load(self, state: bytes) -> None:
        loaded, self._loaded = self._loaded, None  # in case the step is interrupted
        if state is not loaded:
            self._runner.set_state(np.frombuffer(state, self.model.schema.dtype))

    def _unload(self) -> bytes:
        self._loaded = state = self._runner.get_state().tobytes()
        return state


def gravest_alarms(active: Sequence[Active]) -> tuple[Array, Array]:
    """For each of `active`, its gravest alarm or None, and the columns behind that."""
    alarms, columns = np.empty((2, len(active)), object)
    columns.fill(())
    for at in compress(range(len(active)), active):
        alarms[at], columns[at] = next(iter(active[at].items()))
    return alarms, columns


def _keep_states(streams: Sequence[MonitoredStream], states: Array) -> None:
    for stream, state in zip(streams, states, strict=True):
        stream.state = state.tobytes()


def _microseconds(times: Array) -> list[int | None]:
    integers = times.astype("datetime64[us]").view(np.int64).tolist()
    return [None if time == NO_TIME else time for time in integers]
