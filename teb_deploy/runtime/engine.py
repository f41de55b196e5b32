"""The buffers and state of a batch of streams, bound to a backend once."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from teb_deploy.data.recording import Array
from teb_deploy.runtime.backends.interface import Backend, Call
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
_FORECASTS_AT_ONCE = 1024
"""In one call on the CPU, whose working memory grows with them. More would be no faster."""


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
            _bound_in_parts(
                backend,
                _streams_at_once(info),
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


def _streams_at_once(info: ModelInfo) -> int:
    """A step that leaves out each source in turn makes a forecast for each of those too."""
    leaves_out = info.is_whole and (info.follows_sources or info.has_expected_gain_by_source)
    return _FORECASTS_AT_ONCE // (1 + len(info.sources_told_apart) if leaves_out else 1)


def _bound_in_parts(
    backend: Backend, at_once: int, inputs: dict[str, Array], outputs: dict[str, Array]
) -> Call:
    def part(arrays: dict[str, Array], start: int) -> dict[str, Array]:
        return {name: array[start : start + at_once] for name, array in arrays.items()}

    starts = range(0, len(inputs["state"]), at_once)
    calls = [backend.bind(part(inputs, start), part(outputs, start)) for start in starts]

    def call_each() -> None:
        for call in calls:
            call()

    return calls[0] if len(calls) == 1 else call_each
