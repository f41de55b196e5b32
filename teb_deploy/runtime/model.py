"""Opening an exported file."""

import hashlib
import os
import re
from base64 import b64decode
from collections.abc import Iterator
from contextlib import contextmanager
from numbers import Integral
from pathlib import Path
from typing import Any

import msgspec

from teb_deploy.data.recording import Array
from teb_deploy.errors import TebError, option
from teb_deploy.extras import needs
from teb_deploy.files import StrPath
from teb_deploy.runtime.backends.compiled import CompiledBackend
from teb_deploy.runtime.backends.gpu import CAPTURED_AT_LOAD, gpu_engines
from teb_deploy.runtime.backends.onnx import OnnxBackend
from teb_deploy.runtime.backends.onnx_cuda import OnnxDevice
from teb_deploy.runtime.batches import MAX_BATCH, Batches
from teb_deploy.runtime.comparison import check_agreement
from teb_deploy.runtime.engine import Engine, Engines, cpu_engines
from teb_deploy.runtime.extra_inputs import ExtraInputs
from teb_deploy.runtime.fastest import fastest_of
from teb_deploy.runtime.fleet import Fleet
from teb_deploy.runtime.inputs import as_batch, as_state
from teb_deploy.runtime.left_out import FileFunction, LeftOutFunction
from teb_deploy.runtime.ports import Ports
from teb_deploy.runtime.results import Step
from teb_deploy.runtime.rows import as_rows, own_steps
from teb_deploy.runtime.series import Grouping
from teb_deploy.runtime.stream import Stream
from teb_deploy.schema import FORMAT_VERSION, ModelInfo

MAX_FILE_BYTES = 2 << 30
"""The most that one ONNX file can hold."""
MAX_FLEET = 1 << 20

_WARM_UP_STEPS = 3  # TorchScript profiles a call and compiles on the next
_REMEDY = "Pass a file that `teb-deploy export` or `teb-deploy fit` wrote."


class Model:
    """An exported file, ready to run. It holds no stream's state, so threads can share it."""

    def __init__(
        self,
        engines: Engines,
        info: ModelInfo,
        digest: str,
        left_out: LeftOutFunction | None = None,
    ) -> None:
        self._engines, self.extras = engines, ExtraInputs(info.schema)
        self.batches = Batches(engines, info, left_out)
        """Steps numbers that have been checked already, as the monitor's have."""
        self.info = info
        self.schema = info.schema
        self.digest = digest
        """The file's sha256, in hexadecimal."""

    def stream(self, series: Any = None) -> Stream:
        """A fresh stream. A `series` that the model knows by name gets a forecast of its own."""
        return Stream(self._engines(1), self.batches, series)

    def streams(self, count: int, series: Any = None) -> Fleet:
        """`count` fresh streams that advance together. On a GPU, this captures their graph.

        `series` is one name for all of them, or one each.
        """
        if not isinstance(count, Integral) or not 1 <= int(count) <= MAX_FLEET:
            raise TebError(f"A fleet has from 1 to {MAX_FLEET:,} streams, not {count!r}.")
        return Fleet(self._engines(int(count)), series, self.batches.left_out)

    def step(
        self,
        source: Any,
        target: Any,
        given: Any = None,
        *,
        state: Any,
        ahead: Any = None,
        time: Any = None,
        series: Any = None,
    ) -> tuple[Step, Array]:
        """One tick of up to 1,024 streams whose states the caller keeps, and their next states.

        Everything has a first axis of streams. A row of zeros in `state` is a fresh stream.
        """
        state = as_state(self.info, state, (None,))
        count = len(state)
        if not 1 <= count <= MAX_BATCH:
            raise TebError(f"One call steps from 1 to {MAX_BATCH:,} states, not {count:,}.")
        inputs = as_batch(self.schema, count, source, target, given)
        inputs |= self.extras.of_tick((count,), ahead, time) | self.extras.of_series(count, series)
        return self.batches.step(inputs, state)

    def run(
        self,
        source: Any,
        target: Any = None,
        given: Any = None,
        *,
        ahead: Any = None,
        time: Any = None,
        series: Any = None,
    ) -> Step:
        """What a fresh stream gives row by row, time first, for whole arrays or one DataFrame.

        Each series of a long table is scored by itself, and the result follows the table's rows.
        So is each clip, of arrays that are (clips, time, ...) or of lists of arrays.
        `series` names rows that have no such column. Without `ahead`, later rows give its values.
        """
        rows, places = as_rows(self.schema, source, target, given, ahead=ahead, time=time)
        steps, _ = self.batches.run(self.extras.added_to(rows, series), Grouping(rows))
        return own_steps(steps, rows).placed(places)


def load(
    path: StrPath, device: str = "cpu", threads: int | None = None, *, compile: bool = False
) -> Model:
    """Open an exported file, or a model in a registry.

    `device` is "cpu", "cuda" or "cuda:N": the model runs there, or this raises. `threads` is for
    one call: by default 1 for ONNX, and torch's own setting for TorchScript. With `compile`, the
    model runs as C wherever that is faster; use it only for a file that you trust.
    """
    if not re.fullmatch(r"cpu|cuda(:\d+)?", str(device)):
        raise TebError(f"There is no device {device!r}. Use 'cpu', 'cuda' or 'cuda:N'.")
    if threads is not None and not (isinstance(threads, int) and threads >= 1):
        raise TebError(f"{option('threads')} must be a whole number from 1, not {threads!r}.")
    if compile:
        _check_compilable(path, str(device))
    file = locate(path)
    on_cpu, on_gpu = _torchscript() if is_torchscript(path) else (OnnxBackend, OnnxDevice)
    with _explaining(f"Cannot load {file} on {device}", _REMEDY):
        content = file.read_bytes()
        digest = hashlib.sha256(content).hexdigest()  # now, or it would undo the warm-up
        gpu = None if str(device) == "cpu" else on_gpu(content, gpu_index(str(device)))
        backend = on_cpu(content, threads)
        info = _read_info(file, backend.metadata)
        engines = cpu_engines(backend, info)
        _warm_up(engines(1))
        left_out = (
            FileFunction(on_cpu, b64decode(backend.left_out), info) if info.context_size else None
        )
    if gpu:
        with _explaining(f"Cannot run {file} as a CUDA graph", "Use the device 'cpu'."):
            engines, reference = gpu_engines(gpu, info), engines
            check_agreement(engines, reference, "the CPU's", CAPTURED_AT_LOAD[:2])
    if compile:
        from teb_deploy.runtime.c.library import library_for

        with _explaining(f"Cannot compile {file}", f"Run it without {option('compile', True)}."):
            library = library_for(content, digest, Ports.of(info))
            compiled = cpu_engines(CompiledBackend(library), info)
            check_agreement(compiled, engines, "ONNX Runtime's", (2,))
        engines = fastest_of(compiled, engines)
    return Model(engines, info, digest, left_out)


def is_torchscript(path: StrPath) -> bool:
    """Only a file that the user names as TorchScript is opened so: loading one can run code."""
    return Path(path).suffix == ".pt" and locate(path).suffix == ".pt"  # a registry gives only ONNX


def gpu_index(device: str) -> int:
    return int(device.partition(":")[2] or 0)


def locate(path: StrPath) -> Path:
    """The file that `load` opens for `path`."""
    file = Path(path)
    if not file.is_file():
        from teb_deploy.registry.api import resolve_model

        file = resolve_model(os.fspath(path))
    if file.suffix in (".c", ".h"):
        raise TebError(
            f"{file} is C source, for a host program in C. To run the model as C from here, "
            f"give its model.onnx with {option('compile', True)}."
        )
    if file.stat().st_size > MAX_FILE_BYTES:
        raise TebError(f"{file} is over 2 GiB, more than any exported model. {_REMEDY}")
    return file


def _check_compilable(path: StrPath, device: str) -> None:
    """Refuse before anything is fetched."""
    from teb_deploy.registry.artifact import CONFIG, GRAPH
    from teb_deploy.registry.reference import Folder, as_path, parse

    asked = option("compile", True)
    if device != "cpu":
        raise TebError(f"{asked} is for the CPU, and cannot go with {option('device', device)}.")
    place = as_path(path)
    is_fit_folder = (place / GRAPH).is_file() and not (place / CONFIG).exists()
    if not (place.is_file() or is_fit_folder):
        refusal = f"{os.fspath(path)} is not a local model file. {asked}"
        if isinstance(parse(path), Folder):
            try:
                locate(path)
            except TebError as cause:  # a mistyped name, or the folder of a prior or head
                raise TebError(f"{refusal} needs one.\n{cause}") from None
        raise TebError(
            f"{refusal} runs code that the file decides, so it takes no registry reference. "
            "If you trust the model, pull it and name the model.onnx in its folder."
        )
    if is_torchscript(path):
        raise TebError(f"{asked} needs an ONNX file, and {os.fspath(path)} is TorchScript.")


@contextmanager
def _explaining(failure: str, remedy: str) -> Iterator[None]:
    try:
        yield
    except (TebError, MemoryError):
        raise
    except Exception as error:  # the two libraries' errors have no narrower base
        cause = str(error).strip().partition("\n")[0][:200]
        raise TebError(f"{failure}: {cause}\n{remedy}") from error


def _torchscript() -> tuple[Any, Any]:
    with needs("train"):
        from teb_deploy.runtime.backends.torchscript import TorchScriptBackend, TorchScriptDevice
    return TorchScriptBackend, TorchScriptDevice


def _read_info(file: Path, metadata: str | bytes) -> ModelInfo:
    if not metadata:
        raise TebError(f"{file} is not a teb-deploy model. {_REMEDY}")
    # The version comes first: a newer file may differ in anything else.
    version = msgspec.json.decode(metadata)["format_version"]
    if version > FORMAT_VERSION:
        raise TebError(
            f"{file} has format {version}, and this release reads up to {FORMAT_VERSION}. "
            "Upgrade teb-deploy."
        )
    return msgspec.json.decode(metadata, type=ModelInfo)


def _warm_up(scratch: Engine) -> None:
    """Pay for the slow first calls now, and find out whether graph and metadata agree."""
    for _ in range(_WARM_UP_STEPS):
        scratch.advance()
