"""Many independent streams that advance in one call."""

from numbers import Integral
from typing import Any

import numpy as np

from teb_deploy.data.recording import Array
from teb_deploy.errors import TebError
from teb_deploy.runtime.batches import Batches
from teb_deploy.runtime.engine import Rows
from teb_deploy.runtime.extra_inputs import ExtraInputs
from teb_deploy.runtime.inputs import as_state, writers
from teb_deploy.runtime.ports import FORECASTS
from teb_deploy.runtime.results import Step

MAX_FLEET = 1 << 20


class Fleet:
    """Made by `Model.streams`. Inputs and results have a first axis of streams.

    Streams are chosen by an index, indices or a mask; None is all of them.
    """

    def __init__(self, batches: Batches, count: int, series: Any) -> None:
        self._engine = engine = batches.engines(_checked_count(count))
        self._batches, self._series = batches, series
        self._indices = np.arange(engine.width)
        self._alarm_states = np.zeros(
            (count, batches.file.info.alarm_state_size), engine.info.schema.dtype
        )
        """The ends of the file's states, which a bare step leaves as they are."""
        self._source, self._target, self._given = writers(engine.info.schema, engine.inputs)
        self._extras = ExtraInputs(engine.info.schema)
        self._write(self._extras.of_series(engine.width, series))

    def __len__(self) -> int:
        return self._engine.width

    def __reduce__(self) -> tuple[Any, ...]:
        states = self._engine.read_state(slice(None)), self._alarm_states
        return Fleet, (self._batches, len(self), self._series), states

    def __setstate__(self, states: tuple[Array, Array]) -> None:
        self._engine.write_state(slice(None), states[0])
        self._alarm_states[...] = states[1]

    def step(
        self,
        source: Any,
        target: Any,
        given: Any = None,
        *,
        ahead: Any = None,
        time: Any = None,
        active: Any = None,
        scores_only: bool = False,
    ) -> Step:
        """Advance the `active` streams. With `scores_only`, the three forecasts are None.

        `time` is one for all streams, or one each.
        The others keep their state, and their rows of the result are NaN and not ready.
        Bad input leaves every stream as it was.
        """
        engine = self._engine
        idle = None if active is None else np.delete(self._indices, self.indices(active))
        self._source(source)
        self._target(target)
        self._given(given)
        self._write(self._extras.of_tick((engine.width,), ahead, time))
        if idle is None:
            engine.advance(scores_only)
        else:
            self._advance_without(idle, scores_only)
        unwanted = FORECASTS if scores_only else ()
        outputs = {name: out.copy() for name, out in engine.outputs.items() if name not in unwanted}
        target = engine.inputs["target"].copy() if engine.info.freedom else None
        return Step.of(engine.info, outputs, target, self._batches.left_out)

    def reset(self, streams: Any = None) -> None:
        """Start `streams` afresh."""
        rows = self._rows(streams)
        self._engine.write_state(rows, 0)
        self._alarm_states[rows] = 0

    def get_state(self, streams: Any = None) -> Array:
        """A copy of all that `streams` remember: a row for each, or a lone row for an index."""
        rows = self._rows(streams)
        state = np.concatenate([self._engine.read_state(rows), self._alarm_states[rows]], 1)
        return state.reshape(*self.indices(streams).shape, state.shape[1])

    def set_state(self, state: Any, streams: Any = None) -> None:
        """Make `streams` carry on from a state of the same model file, taken on any device."""
        state = as_state(self._batches.file.info, state, self.indices(streams).shape)
        state, rows = state.reshape(-1, state.shape[-1]), self._rows(streams)
        own = self._engine.info.state_size
        self._engine.write_state(rows, state[:, :own])
        self._alarm_states[rows] = state[:, own:]

    def _write(self, inputs: dict[str, Array]) -> None:
        for name, values in inputs.items():
            self._engine.inputs[name][...] = values

    def _advance_without(self, idle: Array, scores_only: bool) -> None:
        engine = self._engine
        held = engine.read_state(idle)
        engine.advance(scores_only)
        engine.write_state(idle, held)
        for output in engine.outputs.values():
            output[idle] = False if output.dtype == bool else np.nan

    def _rows(self, streams: Any) -> Rows:
        return slice(None) if streams is None else self.indices(streams).ravel()

    def indices(self, streams: Any) -> Array:
        """Those of the chosen `streams`."""
        if streams is None:
            return self._indices
        try:
            return self._indices[list(streams) if isinstance(streams, tuple | set) else streams]
        except (IndexError, ValueError) as error:
            raise TebError(
                f"Choose streams by indices below {len(self)}, or by a mask of that length."
            ) from error


def _checked_count(count: object) -> int:
    if not isinstance(count, Integral) or not 1 <= int(count) <= MAX_FLEET:
        raise TebError(f"A fleet has from 1 to {MAX_FLEET:,} streams, not {count!r}.")
    return int(count)
