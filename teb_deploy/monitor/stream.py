"""A stream with its clock and alarms, and the three ways to advance one.

`Monitor`, the server and Spark all keep a `MonitoredStream` for each stream, and advance it with
a `Stepper`. So they agree on what a pause means, how steps count, and when an alarm is raised.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress, repeat
from typing import Self

import numpy as np

from teb_deploy.data.absent import with_absent_rows
from teb_deploy.data.clock import NO_OFFSET, Moments
from teb_deploy.data.recording import Array, Recording
from teb_deploy.monitor.alarms import (
    LINK_LOST,
    SURGE,
    Active,
    AlarmRules,
    Alarms,
    Scores,
    scores_by_row,
)
from teb_deploy.monitor.links import Link, LinkStates
from teb_deploy.monitor.snapshot import SavedStream, seal
from teb_deploy.runtime.model import Model
from teb_deploy.runtime.results import Reading, Step
from teb_deploy.runtime.rows import own_steps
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
        links = LinkStates(
            whole=Link(saved.cusum, saved.link_lost),
            sources=[Link(*each) for each in saved.source_links],
            last_misses=saved.last_misses,
            roughness=saved.roughness,
        )
        alarms = Alarms(
            links=links,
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
        alarms, links = self.alarms, self.alarms.links
        return SavedStream(
            state=self.state,
            steps=self.steps,
            last_time=self.last_time,
            cusum=float(links.whole.cusum),
            link_lost=links.whole.is_lost,
            surge_left=alarms.surge_left,
            last_values=tuple(alarms.last_values),
            repeats=tuple(alarms.repeats),
            surprise_cusums=tuple(alarms.surprise_cusums),
            is_surprising=tuple(alarms.is_surprising),
            running_means=tuple(alarms.running_means),
            is_outside=tuple(alarms.is_outside),
            settling=alarms.settling,
            active=alarms.active,
            last_misses=tuple(map(tuple, links.last_misses)),
            roughness=tuple(links.roughness),
            source_links=tuple((each.cusum, each.is_lost, each.harm) for each in links.sources),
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

    def is_interrupted(self, time: int | None, layout: Layout) -> bool:
        """Whether rows are missing before one at `time`, or the clock has gone back."""
        if time is None or self.last_time is None:
            return False
        pause = (time - self.last_time) / _MICROSECONDS_PER_SECOND
        return bool(layout.interrupts(pause, time / _MICROSECONDS_PER_SECOND))

    def record(
        self, rules: AlarmRules, time: int | None, scores: Scores, values: Sequence[float]
    ) -> Active:
        """Move the clock and the alarms on by one row, and give those in force."""
        self.steps += 1
        self.last_time = time
        return self.alarms.update(rules, scores, values, self.series)


class Stepper:
    """Advances any number of one model's streams, with one set of buffers, from one thread.

    A row that is refused leaves its stream as it was.
    """

    def __init__(self, model: Model, sensitivity: float = 1.0) -> None:
        self.model = model
        self.rules = AlarmRules(model.schema, model.info.thresholds.with_sensitivity(sensitivity))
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
        self._load(stream.state)
        step = self._runner.step(source, target, given, ahead=ahead, time=written)
        if stream.is_interrupted(time, model.schema):
            # The row has now been checked. It is taken again, once the pause is accounted for.
            row = {name: own[None] for name, own in self._runner.last_inputs.items()}
            moments = Moments(np.array([moment]), np.array([utc_offset]))
            self._catch_up([stream], _one_row_each(model.schema, row, moments))
            self._load(stream.state)
            step = self._runner.step(source, target, given, ahead=ahead, time=written)
        stream.state = self._unload()
        values = self.rules.values_of_row(self._runner.last_inputs)
        others = (() if each is None else each.tolist() for each in self._later_scores(step))
        active = stream.record(self.rules, time, Scores(step.kl, step.gain, *others), values)
        return Reading.after(step, number, moment, active, stream.series)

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
    ) -> Reading:
        """One row of each stream, as a batch. Its time may be NaT.

        `values` are checked numbers by role, and under "ahead" if the model takes that. They and
        the result have a first axis of streams.
        """
        model, count, times = self.model, len(streams), _microseconds(moments.time)
        numbers = np.array([stream.steps for stream in streams])
        inputs = dict(values)
        if model.extras.signals:
            inputs |= model.extras.of_tick((count,), values.get("ahead"), moments)
            inputs |= model.extras.of_series(count, [stream.series for stream in streams])
        if paused := _interrupted(streams, times, model.schema):
            rows = _one_row_each(model.schema, inputs, moments)
            self._catch_up([streams[at] for at in paused], rows[np.array(paused)])
        step, states = model.batches.step(inputs, self._states(streams))
        _keep_states(streams, states)
        alarms = self.record(streams, times, values, step)
        return Reading.after(step, numbers, moments.time, alarms)

    def record(
        self,
        streams: Sequence[MonitoredStream],
        times: Sequence[int | None],
        values: Mapping[str, Array],
        steps: Step,
    ) -> list[Active]:
        """Record each of `steps` in its stream, and give the alarms in force on each."""
        rules, scores = self.rules, scores_by_row(steps.kl, steps.gain, *self._later_scores(steps))
        return list(
            map(MonitoredStream.record, streams, repeat(rules), times, scores, rules.values(values))
        )

    def _later_scores(self, step: Step) -> tuple[Array | None, ...]:
        """The fields of `Scores` after `gain`, of one row or many, where their alarm is armed."""
        thresholds, misses, source_gains = self.rules.thresholds, step.misses, None
        surprises = step.by_stages().surprise_by_target if thresholds.surprise else None
        if thresholds.source_links and step.left_out:
            source_gains, source_misses = step.against_left_out
            misses = np.concatenate([misses, source_misses], -2)
        return surprises, step.rejected, misses, source_gains

    def _run(
        self, rows: Recording, grouping: Grouping, streams: Sequence[MonitoredStream]
    ) -> Reading:
        """`rows` have their extras, and each series' first follows on from its stream's last."""
        times = [None] * len(rows) if rows.time is None else _microseconds(rows.time)
        steps, last_states = self.model.batches.run(rows, grouping, self._states(streams))
        assert last_states is not None
        _keep_states(streams, last_states)
        group, is_own = grouping.ungrouped(grouping.group), rows.is_own()
        earlier = np.array([stream.steps for stream in streams], int)
        numbers = earlier[group] + grouping.ungrouped(grouping.count_before(is_own))
        alarms = self.record([streams[i] for i in group.tolist()], times, rows.values, steps)
        if rows.is_absent is not None:
            # The alarms have seen the absent rows as blank ones, but they are nobody's steps.
            for at in group[rows.is_absent].tolist():
                streams[at].steps -= 1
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
        packed = np.frombuffer(b"".join([each.state for each in streams]), self.model.schema.dtype)
        return packed.reshape(len(streams), self.model.info.state_size)

    def _load(self, state: bytes) -> None:
        loaded, self._loaded = self._loaded, None  # in case the step is interrupted
        if state is not loaded:
            self._runner.set_state(np.frombuffer(state, self.model.schema.dtype))

    def _unload(self) -> bytes:
        self._loaded = state = self._runner.get_state().tobytes()
        return state


def _interrupted(
    streams: Sequence[MonitoredStream], times: Sequence[int | None], layout: Layout
) -> list[int]:
    """The places of the streams whose next row, at its time, does not follow on."""
    answers = map(MonitoredStream.is_interrupted, streams, times, repeat(layout))
    return list(compress(range(len(streams)), answers))


def _one_row_each(layout: Layout, values: dict[str, Array], moments: Moments) -> Recording:
    time, utc_offset = moments
    return Recording(layout, values, np.zeros(len(time), bool), time, utc_offset=utc_offset)


def _keep_states(streams: Sequence[MonitoredStream], states: Array) -> None:
    for stream, state in zip(streams, states, strict=True):
        stream.state = state.tobytes()


def _microseconds(times: Array) -> list[int | None]:
    integers = times.astype("datetime64[us]").view(np.int64).tolist()
    return [None if time == NO_TIME else time for time in integers]
