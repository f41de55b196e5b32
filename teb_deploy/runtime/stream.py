"""One sequence's state in a model."""

from typing import Any

import numpy as np

from teb_deploy.data.grouping import Grouping
from teb_deploy.data.recording import Array
from teb_deploy.errors import TebError
from teb_deploy.runtime.batches import Batches
from teb_deploy.runtime.extra_inputs import ExtraInputs, series_name
from teb_deploy.runtime.inputs import as_state, writers
from teb_deploy.runtime.ports import FORECASTS
from teb_deploy.runtime.results import KEPT_AS, Step
from teb_deploy.runtime.rows import as_rows, own_steps

_blank = object.__new__


class Stream:
    """Made by `Model.stream`. Streams share nothing, so each thread can step its own."""

    def __init__(self, batches: Batches, series: Any = None) -> None:
        self.engine = engine = batches.engines(1)
        self._batches, self._info = batches, engine.info
        self._alarm_state = np.zeros(batches.file.info.alarm_state_size, engine.info.schema.dtype)
        """The end of the file's state, which a bare step leaves as it is."""
        self._inputs = {name: buffer[0] for name, buffer in engine.inputs.items()}
        self._source, self._target, self._given = writers(engine.info.schema, self._inputs)
        self._extras = ExtraInputs(engine.info.schema)
        self._takes_extras = bool(self._extras.signals.keys() - {"series"})
        self.series = series
        self._forecasts = engine.forecasts[:, 0]
        outputs = {
            KEPT_AS.get(n, n): each for n, each in engine.outputs.items() if n not in FORECASTS
        }
        self._arrays = [(field, each[0]) for field, each in outputs.items() if each.ndim > 1]
        if self._info.freedom:
            self._arrays.append(("target", self._inputs["target"]))
        # Indexing a memoryview is the quickest way to a Python scalar.
        self._scalars = [(field, each.data) for field, each in outputs.items() if each.ndim == 1]

    def __reduce__(self) -> tuple[Any, ...]:
        return Stream, (self._batches, self.series), self.get_state()

    def __setstate__(self, state: Array) -> None:
        self.set_state(state)

    @property
    def series(self) -> Any:
        """The name of the series that the model takes this stream for, or None."""
        return self._series

    @series.setter
    def series(self, name: Any) -> None:
        for input_name, number in self._extras.of_series(1, name).items():
            self.engine.inputs[input_name][...] = number
        self._series = series_name(name)

    @property
    def last_inputs(self) -> dict[str, Array]:
        """By name, the numbers that `step` last took, until it is called again."""
        return self._inputs

    def step(
        self, source: Any, target: Any, given: Any = None, *, ahead: Any = None, time: Any = None
    ) -> Step:
        """Take this tick's values and forecast the next. Bad input leaves the stream as it was.

        `ahead` holds the next values of the columns that the model knows ahead, and `time` is this
        tick's, for a model with a calendar.
        """
        self._source(source)
        self._target(target)
        self._given(given)
        if self._takes_extras or ahead is not None:
            for name, values in self._extras.of_tick((), ahead, time).items():
                self._inputs[name][...] = values
        self.engine.advance()
        # A frozen dataclass's own constructor would take a third as long as a compiled model.
        step, forecasts = _blank(Step), self._forecasts.copy()
        fields = step.__dict__
        fields["prediction"] = forecasts[0]
        fields["scale"] = forecasts[1]
        fields["baseline"] = forecasts[2]
        fields["info"] = self._info
        fields["left_out"] = self._batches.left_out
        for field, scalar in self._scalars:
            fields[field] = scalar[0]
        for field, buffer in self._arrays:
            fields[field] = buffer.copy()
        return step

    def run(
        self,
        source: Any,
        target: Any = None,
        given: Any = None,
        *,
        ahead: Any = None,
        time: Any = None,
    ) -> Step:
        """Take many ticks at once, as `Model.run` does, but carrying on from the last one."""
        rows, places = as_rows(self._info.schema, source, target, given, ahead=ahead, time=time)
        grouping = Grouping(rows)
        if len({self.series, *grouping.names} - {None}) > 1:
            raise TebError(
                "A stream follows one series, and these rows hold another.",
                "Score a long table with `Model.run`, or in chunks with `Monitor.run`.",
            )
        rows = self._extras.added_to(rows, self.series)
        steps, states = self._batches.run(rows, grouping, self.engine.read_state(slice(1)))
        if states is not None and len(rows):
            self.engine.write_state(slice(1), states)
            self.series = grouping.names[0] or self.series
        return own_steps(steps, rows).placed(places)

    def reset(self) -> None:
        """Forget every step so far."""
        self.set_state(np.zeros(self._batches.file.info.state_size))

    def get_state(self) -> Array:
        """A copy of all that the stream remembers: `info.state_size` numbers."""
        return np.concatenate([self.engine.read_state(slice(1))[0], self._alarm_state])

    def set_state(self, state: Any) -> None:
        """Carry on from a state of the same model file, taken on any device."""
        state, own = as_state(self._batches.file.info, state, ()), self._info.state_size
        self.engine.write_state(slice(1), state[:own])
        self._alarm_state[...] = state[own:]
