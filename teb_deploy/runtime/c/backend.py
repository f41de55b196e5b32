"""Exported files as compiled C, one stream after another."""

import ctypes
import threading
from functools import partial
from pathlib import Path

from teb_deploy.data.recording import Array
from teb_deploy.runtime.backends.interface import Call
from teb_deploy.runtime.c.compiler import load_vector_maths

_STATIC_MEMORY_LOCK = threading.Lock()
"""Held around a step that is too large for the stack. Models of one file share its library."""


class CompiledBackend:
    def __init__(self, library: Path) -> None:
        load_vector_maths()
        self._library = ctypes.CDLL(str(library))
        self._library.teb_step_batch.restype = None
        self._is_reentrant = ctypes.c_bool.in_dll(self._library, "teb_is_reentrant").value

    def bind(self, inputs: dict[str, Array], outputs: dict[str, Array]) -> Call:
        # This is the struct `teb_batch` of `c/library.py`: the count of streams, then the arrays.
        addresses = [array.ctypes.data for array in (inputs | outputs).values()]
        batch = (ctypes.c_size_t * (1 + len(addresses)))(len(inputs["state"]), *addresses)
        call = partial(self._library.teb_step_batch, ctypes.byref(batch))
        return call if self._is_reentrant else partial(_in_turn, call)


def _in_turn(call: Call) -> None:
    with _STATIC_MEMORY_LOCK:
        call()
