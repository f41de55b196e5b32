"""An exported file's content, and the engines that run it where the user asked."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from teb_deploy.checksum import checked_info
from teb_deploy.data.recording import Array
from teb_deploy.errors import TebError, option
from teb_deploy.extras import needs
from teb_deploy.runtime.backends.onnx import OnnxBackend
from teb_deploy.runtime.backends.onnx_cuda import OnnxDevice
from teb_deploy.runtime.c.backend import CompiledBackend
from teb_deploy.runtime.comparison import check_agreement
from teb_deploy.runtime.engine import Engines, cpu_engines
from teb_deploy.runtime.fastest import fastest_of
from teb_deploy.runtime.gpu_engine import CAPTURED_AT_LOAD, gpu_engines
from teb_deploy.runtime.ports import Ports
from teb_deploy.schema import ModelInfo

REMEDY = "Pass a file that `teb-deploy export` or `teb-deploy fit` wrote, whole and undamaged."
_WARM_UP_STEPS = 3  # TorchScript profiles a call and compiles on the next


@dataclass(frozen=True)
class Opening:
    """All that it takes to open a model, in this process or in another."""

    file: Path
    """It is named in errors, and never read."""
    content: bytes
    is_torchscript: bool = False
    device: str = "cpu"
    threads: int | None = None
    compile: bool = False


class _Format(NamedTuple):
    file: Any
    on_cpu: Any
    on_gpu: Any


class OpenedFile:
    def __init__(self, opening: Opening) -> None:
        self.opening, self._format = opening, _format_of(opening)
        self.digest = hashlib.sha256(opening.content).hexdigest()
        with self._loading():
            self._file = self._format.file(opening.content)
            if not self._file.metadata:
                raise TebError(f"Cannot load {opening.file}: it is not a teb-deploy model.", REMEDY)
            self.info = checked_info(opening.file, opening.content, self._file.metadata)
            self.left_out = None
            if self.info.context_size:
                self.left_out = FileFunction(self._format.on_cpu, self._file.left_out, self.info)

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle holds the file's content, and is opened as the file was."""
        return OpenedFile, (self.opening,)

    def engines(self, wanted: ModelInfo) -> Engines:
        """For the bare step or a whole one. On a GPU or as C, they are checked first."""
        opening, gpu = self.opening, None
        with self._loading():
            program = self._file.program(self.info, wanted)
            if opening.device != "cpu":
                gpu = self._format.on_gpu(program, gpu_index(opening.device))
            engines = cpu_engines(self._format.on_cpu(program, opening.threads), wanted)
            # This pays for the slow first calls, and finds out whether graph and metadata agree.
            scratch = engines(1)
            for _ in range(_WARM_UP_STEPS):
                scratch.advance()
        if gpu:
            with _explaining(f"Cannot run {opening.file} as a CUDA graph", "Use the device 'cpu'."):
                engines, reference = gpu_engines(gpu, wanted), engines
                check_agreement(
                    engines, reference, "the CPU's", CAPTURED_AT_LOAD[:2], self.left_out
                )
        return fastest_of(self._compiled(program, engines), engines) if opening.compile else engines

    def _compiled(self, program: bytes, reference: Engines) -> Engines:
        from teb_deploy.runtime.c.library import library_for

        info, digest = reference.info, hashlib.sha256(program).hexdigest()
        remedy = f"Run it without {option('compile', True)}."
        with _explaining(f"Cannot compile {self.opening.file}", remedy):
            library = library_for(program, digest, Ports.of(info))
            compiled = cpu_engines(CompiledBackend(library), info)
            check_agreement(compiled, reference, "ONNX Runtime's", (2,), self.left_out)
        return compiled

    def _loading(self) -> Any:
        return _explaining(f"Cannot load {self.opening.file} on {self.opening.device}", REMEDY)


class FileFunction:
    """The `LeftOutFunction` of an exported file. It runs on the CPU, for any number of threads."""

    def __init__(self, backend: Any, content: bytes, info: ModelInfo) -> None:
        self._arguments = backend, content, info
        self._backend, self._ports = backend(content, None), Ports.of_left_out(info)

    def __call__(self, *arguments: Array) -> list[Array]:
        inputs, outputs = self._ports
        results = {name: port.zeros(len(arguments[0])) for name, port in outputs.items()}
        self._backend.bind(dict(zip(inputs, arguments, strict=True)), results)()
        return [*results.values()]

    def __reduce__(self) -> tuple[Any, ...]:
        """A step holds its model's function, and can still be pickled."""
        return FileFunction, self._arguments


def gpu_index(device: str) -> int:
    return int(device.partition(":")[2] or 0)


def _format_of(opening: Opening) -> _Format:
    if opening.is_torchscript:
        with needs("train"):
            from teb_deploy.runtime.backends.torchscript import (
                TorchScriptBackend,
                TorchScriptDevice,
            )
            from teb_deploy.runtime.backends.torchscript_file import TorchScriptFile
        return _Format(TorchScriptFile, TorchScriptBackend, TorchScriptDevice)
    with needs("cpu" if opening.device == "cpu" else "gpu"):
        from teb_deploy.runtime.backends.onnx_file import OnnxFile
    return _Format(OnnxFile, OnnxBackend, OnnxDevice)


@contextmanager
def _explaining(failure: str, remedy: str) -> Iterator[None]:
    try:
        yield
    except (TebError, MemoryError):
        raise
    except Exception as error:  # the two libraries' errors have no narrower base
        cause = str(error).strip().partition("\n")[0][:200]
        raise TebError(f"{failure}: {cause.rstrip('.')}.", remedy) from error
