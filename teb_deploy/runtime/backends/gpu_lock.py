"""Taking turns on the GPU.

Streams share a graph's buffers. And while a graph is being captured, CUDA forbids calls such as
allocating and freeing to every thread. So all GPU work, from loading to teardown, holds one lock.
"""

import threading
import weakref
from collections import deque
from collections.abc import Callable


class GpuLock:
    """A reentrant lock, whose holder also frees what has become garbage during its turn."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._unfreed: deque[Callable[[], object]] = deque()
        self.depth = 0
        """How many times it is held."""

    def __enter__(self) -> None:
        self._lock.acquire()
        self.depth += 1

    def __exit__(self, *_: object) -> None:
        try:
            while self._unfreed and self.depth == 1:
                self._unfreed.popleft()()
        finally:
            self.depth -= 1
            self._lock.release()

    def free_with(self, owner: object, free: Callable[[], object]) -> None:
        """Call `free` once `owner` has gone, under the lock and never in the midst of a capture."""
        weakref.finalize(owner, self._free_soon, free).atexit = False

    def _free_soon(self, free: Callable[[], object]) -> None:
        self._unfreed.append(free)
        # Any thread may collect garbage, even one that the holder waits for. So this cannot wait.
        if self._lock.acquire(blocking=False):
            self.depth += 1
            self.__exit__()


GPU_LOCK = GpuLock()
