"""Exported files on TorchScript. Loading one can run code, so the file must be trusted."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from typing import Any

import torch

from teb_deploy.data.recording import Array
from teb_deploy.errors import TebError
from teb_deploy.runtime.backends.gpu_lock import GPU_LOCK
from teb_deploy.runtime.backends.interface import Call, Slot
from teb_deploy.runtime.backends.torchscript_file import open_module

_RUNS_BEFORE_CAPTURE = 3  # libraries set themselves up on first use, which cannot be captured


class TorchScriptBackend:
    def __init__(self, content: bytes, threads: int | None) -> None:
        self._module = open_module(content)
        if threads is not None:  # only on request: torch has one setting for the whole process
            torch.set_num_threads(threads)

    def bind(self, inputs: dict[str, Array], outputs: dict[str, Array]) -> Call:
        arguments, buffers = ([*map(torch.from_numpy, side.values())] for side in (inputs, outputs))
        return _bound(self._module, arguments, buffers)


class TorchScriptDevice:
    def __init__(self, content: bytes, index: int) -> None:
        with GPU_LOCK:
            self._device = _gpu(index)
            self._module = open_module(content, self._device)

    def allocate(self, size: int) -> torch.Tensor:
        with torch.inference_mode(False):  # or only a caller in that mode could write to it
            return torch.empty(size, dtype=torch.uint8, device=self._device)

    def pin(self, size: int) -> tuple[torch.Tensor, Array]:
        with torch.inference_mode(False):
            memory = torch.empty(size, dtype=torch.uint8, device="cpu", pin_memory=True)
        return memory, memory.numpy()

    def copy(self, to: torch.Tensor, source: torch.Tensor) -> None:
        to.copy_(source, non_blocking=True)

    def wait(self) -> None:
        torch.cuda.current_stream(self._device).synchronize()

    def capture(self, inputs: dict[str, Slot], outputs: dict[str, Slot]) -> Call:
        call = _bound(self._module, *([*map(_tensor, side.values())] for side in (inputs, outputs)))
        graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream(self._device)
        with (
            torch.cuda.stream(stream),
            # The optimiser might recompile in the midst of capture.
            torch.jit.optimized_execution(False),  # type: ignore[attr-defined]
            _without_tf32(),
        ):
            for _ in range(_RUNS_BEFORE_CAPTURE):
                call()
            with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
                call()
        held = [graph]

        def replay() -> None:
            held[0].replay()

        # Tensors need no such care, since their memory only goes back to torch's cache.
        GPU_LOCK.free_with(replay, held.clear)
        return replay


@contextmanager
def _without_tf32() -> Iterator[None]:
    """TF32 moves results by about 1e-3. A graph keeps the kernels that it was captured with.

    `cudnn.flags` would miss matrix products, and raises where the host has used these settings.
    """
    backends: Any = torch.backends
    with ExitStack() as restore:
        for kernels in (backends.cuda.matmul, backends.cudnn.conv, backends.cudnn.rnn):
            if kernels.fp32_precision == "tf32":
                restore.callback(setattr, kernels, "fp32_precision", "tf32")
                kernels.fp32_precision = "ieee"
        yield


def _gpu(index: int) -> torch.device:
    if index >= torch.cuda.device_count():
        raise TebError(f"PyTorch finds no GPU at cuda:{index}.", "Use the device 'cpu'.")
    return torch.device("cuda", index)


def _bound(module: Any, arguments: list[torch.Tensor], buffers: list[torch.Tensor]) -> Call:
    kind = arguments[0].device.type

    def call() -> None:
        # The host's autocast would round to 16 bits. Asking is cheaper than turning it off.
        rounds = torch.is_autocast_enabled(kind)
        with (
            torch.inference_mode(),
            torch.autocast(kind, enabled=False) if rounds else nullcontext(),
        ):
            for buffer, result in zip(buffers, module(*arguments), strict=True):
                buffer.copy_(result)

    return call


def _tensor(slot: Slot) -> torch.Tensor:
    return slot.memory[: slot.size].view(getattr(torch, slot.dtype)).view(slot.shape)
