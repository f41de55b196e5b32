"""Streams on a GPU, whichever library runs the graph.

A captured graph replays fixed addresses. So each batch size has one `Graph` with buffers of its
own, and an engine lends it the state for a step by copies within the GPU. Capture thus never sees
a stream's state, and since the graph writes no buffer that it reads, extra runs change nothing.
"""

import math
import traceback
from functools import cache

import numpy as np

from teb_deploy.data.recording import Array
from teb_deploy.runtime.backends.gpu_lock import GPU_LOCK
from teb_deploy.runtime.backends.interface import Device, Memory, Slot
from teb_deploy.runtime.engine import Engines, Rows
from teb_deploy.runtime.ports import Port, Ports
from teb_deploy.schema import ModelInfo

_ALIGNMENT = 256
"""In bytes, as from CUDA's allocator; kernels with wide loads count on it."""

CAPTURED_AT_LOAD = (1, 16, 128)
"""`Model.step` and `run` use only these widths, so that neither ever captures a graph: a capture
fails if the host program allocates GPU memory meanwhile. Each width holds memory for good."""


def gpu_engines(device: Device, info: ModelInfo) -> Engines:
    @cache
    def graph_for(width: int) -> Graph:
        try:
            return Graph(device, info, width)
        except BaseException as error:
            # The traceback would keep a half-made capture, and free it outside the lock.
            traceback.clear_frames(error.__traceback__)
            raise

    def make(width: int) -> GpuEngine:
        with GPU_LOCK:
            return GpuEngine(device, info, graph_for(width))

    for width in CAPTURED_AT_LOAD:
        with GPU_LOCK:  # Other models get to step between the captures.
            graph_for(width)
    return Engines(info, make, CAPTURED_AT_LOAD)


class Block:
    """Arrays side by side on the GPU, so that one copy moves them all."""

    def __init__(self, device: Device, ports: dict[str, Port], width: int) -> None:
        arrays = {name: ((width, *port.shape), port.dtype) for name, port in ports.items()}
        self.offsets, self.size = {}, 0
        for name, form in arrays.items():
            self.offsets[name] = self.size
            size = Slot(None, *form).size
            self.size += math.ceil(size / _ALIGNMENT) * _ALIGNMENT
        self.memory = device.allocate(self.size)
        self.slots = {n: Slot(self.memory[self.offsets[n] :], *arrays[n]) for n in arrays}
        zeros, host = device.pin(self.size)
        host[...] = 0
        device.copy(self.memory, zeros)
        device.wait()

    def views(self, host: Array) -> dict[str, Array]:
        """The same arrays in a mirror of the block."""
        return {
            name: np.ndarray(slot.shape, slot.dtype, host, self.offsets[name])
            for name, slot in self.slots.items()
        }


class Graph:
    """The step for one batch size, captured on a fresh state that belongs to no stream."""

    def __init__(self, device: Device, info: ModelInfo, width: int) -> None:
        ports, self.width = Ports.of(info), width
        self.inputs = Block(device, ports.inputs, width)
        self.outputs = Block(device, ports.outputs, width)
        self.state = Block(device, {"state": ports.state}, width)
        self.next_state = Block(device, {"next_state": ports.state}, width)
        slots = self.inputs.slots | self.state.slots | self.outputs.slots | self.next_state.slots
        self.replay = device.capture(
            {name: slots[name] for name in ports.graph_inputs},
            {name: slots[name] for name in ports.graph_outputs},
        )


class GpuEngine:
    """Its `inputs` and `outputs` are pinned mirrors of the graph's blocks."""

    def __init__(self, device: Device, info: ModelInfo, graph: Graph) -> None:
        self._device, self._graph = device, graph
        self.info, self.width = info, graph.width
        self._sent, sent = device.pin(graph.inputs.size)
        received, host = device.pin(graph.outputs.size)
        sent[...] = 0
        self.inputs, self.outputs = graph.inputs.views(sent), graph.outputs.views(host)
        first, offsets = self.outputs["prediction"], graph.outputs.offsets
        self.forecasts: Array = np.ndarray(
            (3, *first.shape), first.dtype, host, strides=(offsets["scale"], *first.strides)
        )
        # The scores end the block, so that they too come back in one copy.
        self._everything = received, graph.outputs.memory
        self._scores = received[offsets["kl"] :], graph.outputs.memory[offsets["kl"] :]

        self._state = device.allocate(graph.state.size)
        self._staged, staged = device.pin(graph.state.size)
        self._staged_rows = graph.state.views(staged)["state"]
        self.write_state(slice(None), 0)

    def advance(self, scores_only: bool = False) -> None:
        copy, graph = self._device.copy, self._graph
        with GPU_LOCK:
            copy(graph.inputs.memory, self._sent)
            copy(graph.state.memory, self._state)
            graph.replay()
            copy(self._state, graph.next_state.memory)
            copy(*(self._scores if scores_only else self._everything))
            self._device.wait()

    def read_state(self, rows: Rows) -> Array:
        self._move(self._staged, self._state, rows)
        return self._staged_rows[rows].copy()

    def write_state(self, rows: Rows, state: Array | float) -> None:
        if not isinstance(rows, slice):  # the rows in between travel too, so they must be current
            self._move(self._staged, self._state, rows)
        self._staged_rows[rows] = state
        self._move(self._state, self._staged, rows)

    def _move(self, to: Memory, source: Memory, rows: Rows) -> None:
        """Copy the state from the first of `rows` to the last."""
        chosen, size = np.arange(self.width)[rows], self._staged_rows[0].nbytes
        if chosen.size:
            span = slice(int(chosen.min()) * size, (int(chosen.max()) + 1) * size)
            with GPU_LOCK:
                self._device.copy(to[span], source[span])
                self._device.wait()
