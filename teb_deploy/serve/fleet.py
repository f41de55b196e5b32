"""Many independent streams that advance in one call."""

from typing import Any

import numpy as np

from teb_deploy.data.recording import Array
from teb_deploy.errors import TebError
from teb_deploy.serve.engine import Engine
from teb_deploy.serve.inputs import writers
from teb_deploy.serve.results import Step


class Fleet:
    """Made by `Model.streams`. Inputs and results have a first axis of streams."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._source, self._target, self._given = writers(engine.info.schema, engine.inputs)

    def __len__(self) -> int:
        return self._engine.width

    def step(self, source: Any, target: Any, given: Any = None, *, active: Any = None) -> Step:
        """Advance the `active` streams (a mask or indices; all by default).

        The others keep their state, and their rows of the result are NaN and not ready.
        Bad input leaves every stream as it was.
        """
        engine = self._engine
        idle = None if active is None else ~self._mask(active)
        self._source(source)
        self._target(target)
        self._given(given)
        engine.advance()
        if idle is not None:
            engine.state[idle] = engine.previous_state[idle]
            for field, output in engine.outputs.items():
                output[idle] = False if field == "ready" else np.nan
        return Step(*[output.copy() for output in engine.outputs.values()])

    def reset(self, streams: Any = None) -> None:
        """Start `streams` afresh (an index, indices or a mask; all by default)."""
        self._engine.state[... if streams is None else self._mask(streams)] = 0

    def _mask(self, streams: Any) -> Array:
        mask = np.zeros(len(self), bool)
        try:
            mask[list(streams) if isinstance(streams, tuple | set) else streams] = True
        except (IndexError, ValueError) as error:
            raise TebError(
                f"Choose streams by indices below {len(self)}, or by a mask of that length."
            ) from error
        return mask
