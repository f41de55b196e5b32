"""ONNX files as CUDA graphs.

ONNX Runtime's Python API can neither pin memory nor copy a part of a tensor, so the buffers come
from NVIDIA's own bindings, and both work on one CUDA stream.
"""

import ctypes
import sys
import threading
import weakref
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import redirect_stdout
from dataclasses import dataclass
from functools import partial
from queue import SimpleQueue
from typing import Any

import numpy as np

from teb_deploy.data.recording import Array
from teb_deploy.errors import TebError
from teb_deploy.extras import needs
from teb_deploy.runtime.backends.cuda_versions import requirements
from teb_deploy.runtime.backends.gpu_lock import GPU_LOCK
from teb_deploy.runtime.backends.interface import Call, Slot
from teb_deploy.runtime.backends.onnx import import_runtime, open_session

_CUDA = "CUDAExecutionProvider"


@dataclass(frozen=True)
class _Span:
    addresses: range
    owner: Any
    """The memory is freed when this goes."""

    def __getitem__(self, part: slice) -> "_Span":
        return _Span(self.addresses[part], self.owner)


class _Deputy:
    """A thread that makes calls for other threads, and ends when this object goes.

    It is a daemon, since Python shuts a `ThreadPoolExecutor` down as soon as the main thread ends,
    when the host's other threads may still be stepping.
    """

    def __init__(self) -> None:
        self._jobs: SimpleQueue[Call | None] = SimpleQueue()
        threading.Thread(target=self._work, args=[self._jobs], name="teb-cuda", daemon=True).start()
        weakref.finalize(self, self._jobs.put, None).atexit = False

    def call(self, function: Callable[[], Any]) -> Any:
        outcome: Future[Any] = Future()

        def job() -> None:
            try:
                outcome.set_result(function())
            except BaseException as error:
                outcome.set_exception(error)

        self._jobs.put(job)
        return outcome.result()

    @staticmethod
    def _work(jobs: SimpleQueue[Call | None]) -> None:
        while job := jobs.get():
            job()
            del job  # It would keep its model on the GPU while this thread waits.


class OnnxDevice:
    def __init__(self, content: bytes, index: int) -> None:
        self._content, self._index = content, index
        with GPU_LOCK:
            _require_provider()
            with needs("gpu"):
                from cuda.bindings import runtime
            self._cuda, self._either_way = runtime, runtime.cudaMemcpyKind.cudaMemcpyDefault
            self._check(runtime.cudaSetDevice(index))
            flags = runtime.cudaStreamNonBlocking
            self._stream = self._check(runtime.cudaStreamCreateWithFlags(flags))
        GPU_LOCK.free_with(self, partial(runtime.cudaStreamDestroy, self._stream))
        self._deputy = _Deputy()

    def allocate(self, size: int) -> _Span:
        self._check(self._cuda.cudaSetDevice(self._index))  # each thread has its own setting
        return _owned(self._check(self._cuda.cudaMalloc(size)), size, self._cuda.cudaFree)

    def pin(self, size: int) -> tuple[_Span, Array]:
        self._check(self._cuda.cudaSetDevice(self._index))
        span = _owned(self._check(self._cuda.cudaMallocHost(size)), size, self._cuda.cudaFreeHost)
        return span, np.frombuffer(span.owner, np.uint8)

    def copy(self, to: _Span, source: _Span) -> None:
        ends = to.addresses.start, source.addresses.start
        size = len(source.addresses)
        self._check(self._cuda.cudaMemcpyAsync(*ends, size, self._either_way, self._stream))

    def wait(self) -> None:
        self._check(self._cuda.cudaStreamSynchronize(self._stream))

    def capture(self, inputs: dict[str, Slot], outputs: dict[str, Slot]) -> Call:
        """ONNX Runtime ties a graph to the thread that captured it, and on any other thread would
        capture again. So other threads hand their replays to a deputy, which captures now as well.
        """
        local = threading.local()
        local.replay = self._captured(inputs, outputs)
        by_deputy = self._deputy.call(partial(self._captured, inputs, outputs))
        hand_over = partial(self._deputy.call, by_deputy)
        return lambda: getattr(local, "replay", hand_over)()

    def _captured(self, inputs: dict[str, Slot], outputs: dict[str, Slot]) -> Call:
        # A graph points into working memory that its session would reuse for another capture.
        # So each has a session of its own.
        graph = {"enable_cuda_graph": "1", "user_compute_stream": str(int(self._stream))}
        session = cuda_session(self._content, self._index, inputs["state"].shape[0], **graph)
        binding = session.io_binding()
        for attach, slots in ((binding.bind_input, inputs), (binding.bind_output, outputs)):
            for name, slot in slots.items():
                address = slot.memory.addresses.start
                attach(name, "cuda", self._index, np.dtype(slot.dtype).type, slot.shape, address)
        held = [partial(session.run_with_iobinding, binding)]

        def run() -> None:
            held[0]()

        GPU_LOCK.free_with(run, partial(self._close, held))
        run()  # the first call captures
        self.wait()
        return run

    def _close(self, held: list[Any]) -> None:
        """Let a session go, which frees GPU memory. Until then, this call keeps its stream open."""
        held.clear()

    def _check(self, result: tuple[Any, ...]) -> Any:
        """Each of the bindings' calls returns its status, and then any value."""
        if result[0]:
            raise TebError(
                f"CUDA failed on cuda:{self._index} with {result[0].name}. "
                f"{requirements()} Check those and the GPU's free memory, or use the device 'cpu'."
            )
        return result[-1]


def cuda_session(content: bytes, index: int, width: int | None = None, **options: str) -> Any:
    """A session that runs on the GPU, where ONNX Runtime would settle for the CPU."""
    # TF32 moves results by about 1e-3.
    provider = _CUDA, {"device_id": str(index), "use_tf32": "0", **options}
    session = open_session(content, provider, width=width)
    if _CUDA not in session.get_providers():
        raise TebError(
            f"ONNX Runtime could not start on cuda:{index}. "
            f"{requirements()} Check those, or use the device 'cpu'."
        )
    return session


def _require_provider() -> None:
    runtime = import_runtime("gpu")
    # First, since a provider that ships as a plug-in registers only once its libraries load.
    with redirect_stdout(sys.stderr):  # it prints what it misses
        runtime.preload_dlls()  # finds CUDA libraries that were installed by pip
    if _CUDA not in runtime.get_available_providers():
        raise TebError(
            "This ONNX Runtime has no CUDA provider. Use the device 'cpu', "
            'or run: pip uninstall -y onnxruntime && pip install ".[gpu]"\n' + requirements()
        )


def _owned(address: int, size: int, free: Callable[[int], object]) -> _Span:
    owner = (ctypes.c_ubyte * size).from_address(address)  # which reads nothing there
    GPU_LOCK.free_with(owner, partial(free, address))
    return _Span(range(address, address + size), owner)
