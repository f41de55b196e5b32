"""The buffers and state of a batch of streams, bound to a backend once."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from teb_deploy.data.recording import Array
from teb_deploy.runtime.backends.interface import Backend
from teb_deploy.runtime.ports import FORECASTS, Ports
from teb_deploy.schema import ModelInfo

Rows = slice | Array
"""Some of an engine's streams: a slice without a step, or indices from 0."""


class Engine(Protocol):
    """Write to `inputs`, `advance`, and read `outputs`. Nothing is checked or allocated."""

    info: ModelInfo
    width: int
    inputs: dict[str, Array]
    outputs: dict[str, Array]
    forecasts: Array
    """The first three outputs as one array, so that one copy takes them out."""

    def advance(self, scores_only: bool = False) -> None:
        """With `scores_only`, the forecasts in `outputs` may be stale."""

    def read_state(self, rows: Rows) -> Array:
        """A copy, on the host: (rows, state size)."""

    def write_state(self, rows: Rows, state: Array | float) -> None: ...


_BATCH_WIDTHS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128, 192, 256, 384, 512, 768, 1024)
"""Any batch leaves under a third of the next width up unused."""


@dataclass(frozen=True)
class Engines:
    """Makes one model's engine of any width, with fresh state."""

    info: ModelInfo
    make: Callable[[int], Engine]
    batch_widths: tuple[int, ...] = _BATCH_WIDTHS
    """In ascending order, those to choose from where the caller has named no width."""

    def __call__(self, width: int) -> Engine:
        return self.make(width)


def cpu_engines(backend: Backend, info: ModelInfo) -> Engines:
    return Engines(info, lambda width: CpuEngine(backend, info, width))


class CpuEngine:
    def __init__(self, backend: Backend, info: ModelInfo, width: int) -> None:
        ports = Ports.of(info)
        self.info, self.width = info, width
        self.inputs = {name: port.zeros(width) for name, port in ports.inputs.items()}
        self.forecasts = ports.outputs["prediction"].zeros(len(FORECASTS), width)
        self.outputs = {name: port.zeros(width) for name, port in ports.outputs.items()}
        self.outputs.update(zip(FORECASTS, self.forecasts, strict=True))
        # Two states take turns as input and output, so that none is ever copied.
        self._state, self._spare = ports.state.zeros(2, width)
        self._call, self._next_call = (
            backend.bind(
                dict.fromkeys(ports.graph_inputs, before) | self.inputs,
                dict.fromkeys(ports.graph_outputs, after) | self.outputs,
            )
            for before, after in ((self._state, self._spare), (self._spare, self._state))
        )

    def advance(self, scores_only: bool = False) -> None:
        self._call()
        self._call, self._next_call = self._next_call, self._call
        self._state, self._spare = self._spare, self._state

    def read_state(self, rows: Rows) -> Array:
        return self._state[rows].copy()

    def write_state(self, rows: Rows, state: Array | float) -> None:
        self._state[rows] = state
