"""Many independent streams that advance in one call."""

from typing import Any

import numpy as np

from teb_deploy.data.recording import Array
from teb_deploy.errors import TebError
from teb_deploy.runtime.engine import Engine, Rows
from teb_deploy.runtime.extra_inputs import ExtraInputs
from teb_deploy.runtime.inputs import as_state, writers
from teb_deploy.runtime.left_out import LeftOutFunction
from teb_deploy.runtime.ports import FORECASTS
from teb_deploy.runtime.results import Step


class Fleet:
    """Made by `Model.streams`. Inputs and results have a first axis of streams.

    Streams are chosen by an index, indices or a mask; None is all of them.
    """

    def __init__(self, engine: Engine, series: Any, left_out: LeftOutFunction | None) -> None:
        self._left_out = left_out
        self._engine, self._indices = engine, np.arange(engine.width)
        self._source, self._target, self._given = writers(engine.info.schema, engine.inputs)
        self._extras = ExtraInputs(engine.info.schema)
        self._write(self._extras.of_series(engine.width, series))

    def __len__(self) -> int:
        return self._engine.width

    @property
    def last_inputs(self) -> dict[str, Array]:
        """By name, the numbers that `step` last took, until it is called again."""
        return self._engine.inputs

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
        return Step.of(engine.info, outputs, target, self._left_out)

    def reset(self, streams: Any = None) -> None:
        """Start `streams` afresh."""
        self._engine.write_state(self._rows(streams), 0)

    def get_state(self, streams: Any = None) -> Array:
        """A copy of all that `streams` remember: a row for each, or a lone row for an index."""
        shape = self.indices(streams).shape
        state = self._engine.read_state(self._rows(streams))
        return state.reshape(*shape, self._engine.info.state_size)

    def set_state(self, state: Any, streams: Any = None) -> None:
        """Make `streams` carry on from a state of the same model file, taken on any device."""
        state = as_state(self._engine.info, state, self.indices(streams).shape)
        self._engine.write_state(self._rows(streams), state.reshape(-1, state.shape[-1]))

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
