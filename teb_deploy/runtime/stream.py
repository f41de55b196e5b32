"""One sequence's state in a model."""

from typing import Any

from teb_deploy.data.recording import Array
from teb_deploy.errors import TebError
from teb_deploy.runtime.batches import Batches
from teb_deploy.runtime.engine import Engine
from teb_deploy.runtime.extra_inputs import ExtraInputs, series_name
from teb_deploy.runtime.inputs import as_state, writers
from teb_deploy.runtime.results import KEPT_AS, Step
from teb_deploy.runtime.rows import as_rows, own_steps
from teb_deploy.runtime.series import Grouping

_blank = object.__new__


class Stream:
    """Made by `Model.stream`. Streams share nothing, so each thread can step its own."""

    def __init__(self, engine: Engine, batches: Batches, series: Any = None) -> None:
        self._engine, self._batches, self._info = engine, batches, engine.info
        self._inputs = {name: buffer[0] for name, buffer in engine.inputs.items()}
        self._source, self._target, self._given = writers(engine.info.schema, self._inputs)
        self._extras = ExtraInputs(engine.info.schema)
        self._takes_extras = bool(self._extras.signals.keys() - {"series"})
        self.series = series
        self._forecasts = engine.forecasts[:, 0]
        self._others = [
            (field, engine.outputs[name][0])
            for name, field in KEPT_AS.items()
            if name in engine.outputs
        ]
        if self._others:
            self._others.append(("target", self._inputs["target"]))
        # Indexing a memoryview is the quickest way to a Python scalar.
        self._kl, self._gain, self._ready = (
            engine.outputs[field].data for field in ("kl", "gain", "ready")
        )

    @property
    def series(self) -> Any:
        """The name of the series that the model takes this stream for, or None."""
        return self._series

    @series.setter
    def series(self, name: Any) -> None:
        for input_name, number in self._extras.of_series(1, name).items():
            self._engine.inputs[input_name][...] = number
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
        self._engine.advance()
        # A frozen dataclass's own constructor would take a third as long as a compiled model.
        step, forecasts = _blank(Step), self._forecasts.copy()
        fields = step.__dict__
        fields["prediction"] = forecasts[0]
        fields["scale"] = forecasts[1]
        fields["baseline"] = forecasts[2]
        fields["kl"] = self._kl[0]
        fields["gain"] = self._gain[0]
        fields["ready"] = self._ready[0]
        fields["info"] = self._info
        fields["left_out"] = self._batches.left_out
        for field, buffer in self._others:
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
                "A stream follows one series, and these rows hold another. "
                "Score a long table with `Model.run`, or in chunks with `Monitor.run`."
            )
        rows = self._extras.added_to(rows, self.series)
        steps, states = self._batches.run(rows, grouping, self._engine.read_state(slice(1)))
        if states is not None and len(rows):
            self._engine.write_state(slice(1), states)
            self.series = grouping.names[0] or self.series
        return own_steps(steps, rows).placed(places)

    def reset(self) -> None:
        """Forget every step so far."""
        self._engine.write_state(slice(1), 0)

    def get_state(self) -> Array:
        """A copy of all that the stream remembers: `info.state_size` numbers."""
        return self._engine.read_state(slice(1))[0]

    def set_state(self, state: Any) -> None:
        """Carry on from a state of the same model file, taken on any device."""
        self._engine.write_state(slice(1), as_state(self._info, state, ()))
