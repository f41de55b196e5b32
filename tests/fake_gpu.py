"""Stand-ins for CUDA under ONNX Runtime and PyTorch, which compute on the CPU but keep its traps.

Fresh memory holds rubbish, nothing happens until someone waits, capture runs the step several
times, and a replay uses the addresses of the capture, whatever has been bound since. Work that
is done while nobody holds the GPU's lock is noted in `unlocked`.
"""

import contextlib
import ctypes
import enum
import sys
import threading
import weakref
from types import SimpleNamespace

import numpy as np
import onnxruntime
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from teb_deploy.runtime.backends import onnx_cuda, torchscript
from teb_deploy.runtime.backends.gpu_lock import GPU_LOCK
from teb_deploy.runtime.backends.onnx import CPU, open_session

Status = enum.IntEnum("Status", {"cudaSuccess": 0, "cudaErrorInvalidDevice": 101})
OK = Status.cudaSuccess
WAITS_FOR_THE_GPU = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}


class FakeDriver:
    """What the two libraries have asked of the GPU."""

    def __init__(self):
        self.work, self.unlocked = [], []

    def note(self, work):
        """An assertion would be lost where the garbage collector is the caller."""
        self.work.append(work)
        if not GPU_LOCK.depth:
            self.unlocked.append(work)


class FakeCuda(FakeDriver):
    """`cuda.bindings.runtime`, with one GPU whose streams share a queue."""

    cudaStreamNonBlocking = 1
    cudaMemcpyKind = SimpleNamespace(cudaMemcpyDefault=4)

    def __init__(self):
        super().__init__()
        self.memory, self.queue, self.log = {}, [], []
        self.sessions_by_stream, self.files = {}, set()

    def place(self, address, size):
        """Where these bytes lie. They must be within one live allocation."""
        for start, (place, array) in list(self.memory.items()):
            if start <= address and address + size <= start + array.size:
                return place
        raise AssertionError("an address that is neither on the GPU nor pinned")

    def cudaSetDevice(self, index):
        self.note("set device")
        return (Status.cudaErrorInvalidDevice if index else OK,)

    def cudaStreamCreateWithFlags(self, flags):
        self.note("create stream")
        stream = len(self.work)
        self.sessions_by_stream[stream] = weakref.WeakSet()
        return OK, stream

    def cudaStreamDestroy(self, stream):
        self.note("destroy stream")
        if not self.sessions_by_stream[stream]:
            del self.sessions_by_stream[stream]

    def cudaMalloc(self, size, place="gpu"):
        self.note("allocate")
        array = np.full(size, 0x42, np.uint8)
        self.memory[array.ctypes.data] = place, array
        return OK, array.ctypes.data

    def cudaMallocHost(self, size):
        return self.cudaMalloc(size, "host")

    def cudaFree(self, address):
        self.note("free")
        del self.memory[address]

    cudaFreeHost = cudaFree

    def cudaMemcpyAsync(self, to, source, size, kind, stream):
        self.note("copy")
        self.log.append((f"{self.place(source, size)} to {self.place(to, size)}", size))
        self.queue.append(lambda: ctypes.memmove(to, source, size))
        return (OK,)

    def cudaStreamSynchronize(self, stream):
        self.note("wait")
        while self.queue:
            self.queue.pop(0)()
        return (OK,)


class FakeSession:
    """An `InferenceSession` with `enable_cuda_graph`."""

    def __init__(self, cuda, content, options):
        assert options["use_tf32"] == "0"
        self.cuda, self.options, self.graph = cuda, options, None
        self.session = open_session(content, CPU)
        self.run = self.session.run
        cuda.files.add(content)
        if "user_compute_stream" in options:
            cuda.sessions_by_stream[int(options["user_compute_stream"])].add(self)
            cuda.note("open session")
            weakref.finalize(self, cuda.note, "close session")

    def get_providers(self):
        return ["CUDAExecutionProvider", CPU]

    def io_binding(self):
        def on_host(bind):
            def attach(name, device, index, dtype, shape, address):
                size = np.empty(shape, dtype).nbytes
                assert (device, self.cuda.place(address, size)) == ("cuda", "gpu")
                bind(name, "cpu", index, dtype, shape, address)

            return attach

        real = self.session.io_binding()
        return SimpleNamespace(
            real=real, bind_input=on_host(real.bind_input), bind_output=on_host(real.bind_output)
        )

    def run_with_iobinding(self, binding):
        assert self.options["enable_cuda_graph"] == "1"
        assert int(self.options["user_compute_stream"]) in self.cuda.sessions_by_stream
        self.cuda.note("run")
        runs = 1 if self.graph else 3
        self.cuda.log.append(("replay" if self.graph else "capture", runs))
        self.graph = self.graph or (binding.real, threading.get_ident())
        captured, thread = self.graph
        assert thread == threading.get_ident()
        self.cuda.queue += [lambda: self.session.run_with_iobinding(captured)] * runs


def under_onnx(patch):
    cuda = FakeCuda()
    patch.setitem(sys.modules, "cuda.bindings", SimpleNamespace(runtime=cuda))
    patch.setattr(onnxruntime, "get_available_providers", lambda: ["CUDAExecutionProvider"])
    patch.setattr(onnxruntime, "preload_dlls", lambda: cuda.note("load libraries"))
    patch.setattr(
        onnx_cuda, "open_session", lambda content, gpu, width: FakeSession(cuda, content, gpu[1])
    )
    return cuda


class FakeGraph(TorchDispatchMode):
    """A `torch.cuda.CUDAGraph`: the operations of the capture, on the very same tensors."""

    def __init__(self, driver):
        super().__init__()
        self.operations = []
        driver.note("create graph")
        weakref.finalize(self, driver.note, "destroy graph")

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        result = operation(*args, **(kwargs or {}))
        assert not WAITS_FOR_THE_GPU & {*operation.tags}, "this cannot be captured"
        if all(map(torch.is_tensor, tree_leaves(result))):
            self.operations.append((operation, args, kwargs or {}, result))
        return result

    @torch.inference_mode()
    def replay(self):
        for operation, args, kwargs, result in self.operations:
            fresh = tree_leaves(operation(*args, **kwargs))
            for old, new in zip(tree_leaves(result), fresh, strict=True):
                if old.data_ptr() != new.data_ptr():
                    old.copy_(new)


def under_torchscript(patch):
    driver, empty, open_file = FakeDriver(), torch.empty, torchscript.open_module
    stream = SimpleNamespace(synchronize=lambda: driver.note("wait"))
    # The index tells this CPU apart from the one that the reference runs on.
    gpu = torch.device("cpu", 0)

    def open_on(content, device="cpu"):
        if device == gpu:
            driver.note("load weights")
        return open_file(content, torch.device("cpu"))

    patch.setattr(torchscript, "_gpu", lambda _: gpu)
    patch.setattr(torchscript, "open_module", open_on)
    patch.setattr(torch, "empty", lambda *a, pin_memory=False, **k: empty(*a, **k).fill_(0x42))
    patch.setattr(torch.cuda, "CUDAGraph", lambda: FakeGraph(driver))
    patch.setattr(torch.cuda, "graph", lambda graph, stream, capture_error_mode: graph)
    patch.setattr(torch.cuda, "stream", contextlib.nullcontext)
    patch.setattr(torch.cuda, "Stream", lambda _: stream)
    patch.setattr(torch.cuda, "current_stream", lambda _: stream)
    return driver
