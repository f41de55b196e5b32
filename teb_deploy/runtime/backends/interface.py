"""What the runtime asks of a file format, on the CPU and on a GPU."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from teb_deploy.data.recording import Array

Call = Callable[[], None]

Memory = Any
"""Bytes that a GPU can reach. A slice is a view, and the last view to go frees them."""


@dataclass(frozen=True)
class Slot:
    """One of the graph's inputs or outputs, at the start of `memory`."""

    memory: Memory
    shape: tuple[int, ...]
    dtype: str

    @property
    def size(self) -> int:
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize


class Device(Protocol):
    """A file opened on a GPU. Copies and replays run in order, and may end only at `wait`.

    It takes `GPU_LOCK` itself to open and to free. Its methods are called with the lock held.
    """

    def allocate(self, size: int) -> Memory:
        """On the GPU, with any contents."""

    def pin(self, size: int) -> tuple[Memory, Array]:
        """Page-locked host memory, and the same as an array of bytes."""

    def copy(self, to: Memory, source: Memory) -> None: ...

    def wait(self) -> None: ...

    def capture(self, inputs: dict[str, Slot], outputs: dict[str, Slot]) -> Call:
        """A call that replays the step at these addresses. Capture may run it several times."""


class Backend(Protocol):
    """An opened file: the step as a pure function, which any number of threads may share."""

    def bind(self, inputs: dict[str, Array], outputs: dict[str, Array]) -> Call:
        """A call that reads `inputs` as they are then, and fills `outputs` in place.

        Both are C-contiguous host arrays, by name and in the order of `Ports`, which the caller
        keeps alive.
        """
