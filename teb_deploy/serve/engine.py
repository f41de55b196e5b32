"""The buffers of a batch of streams, bound to a backend once."""

import numpy as np

from teb_deploy.data.recording import Array
from teb_deploy.schema import FIELDS, ModelInfo
from teb_deploy.serve.backend import Backend


class Engine:
    """Write to `inputs`, `advance`, and read `outputs`. Nothing is checked or allocated."""

    def __init__(self, backend: Backend, info: ModelInfo, width: int) -> None:
        schema = info.schema
        self.backend, self.info, self.width = backend, info, width
        self.inputs = {
            role: np.zeros((width, *signal.shape), schema.dtype)
            for role, signal in schema.signals.items()
        }
        # One block, so that one copy takes all three forecasts out.
        self.forecasts = np.zeros((3, width, *schema.forecast_shape), schema.dtype)
        scores, ready = np.zeros((2, width), schema.dtype), np.zeros(width, bool)
        self.outputs: dict[str, Array] = dict(
            zip(FIELDS, (*self.forecasts, *scores, ready), strict=True)
        )
        # Two states take turns as input and output, so that none is ever copied.
        self.state, self.previous_state = np.zeros((2, width, info.state_size), schema.dtype)
        self._call, self._next_call = (
            backend.bind({**self.inputs, "state": before}, {**self.outputs, "next_state": after})
            for before, after in (
                (self.state, self.previous_state),
                (self.previous_state, self.state),
            )
        )

    def advance(self) -> None:
        self._call()
        self._call, self._next_call = self._next_call, self._call
        self.state, self.previous_state = self.previous_state, self.state
