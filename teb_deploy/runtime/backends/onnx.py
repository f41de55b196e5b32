"""Exported files on ONNX Runtime."""

import os
from functools import cache, partial
from importlib.metadata import distributions
from pathlib import Path
from typing import Any

from teb_deploy.data.recording import Array
from teb_deploy.errors import TebError
from teb_deploy.extras import needs
from teb_deploy.runtime.backends.interface import Call

CPU = "CPUExecutionProvider"
_WHEELS = ("onnxruntime", "onnxruntime-gpu")
_FATAL = 4  # ONNX Runtime logs each error that it also raises
_TRANSPOSE_OPTIMIZERS = ("TransposeOptimizer", f"TransposeOptimizer_{CPU}")
"""They undo the layouts that a model chose to keep short axes first, which slows a fleet."""


class OnnxBackend:
    def __init__(self, content: bytes, threads: int | None) -> None:
        self._session = open_session(content, CPU, threads)

    def bind(self, inputs: dict[str, Array], outputs: dict[str, Array]) -> Call:
        return bound_call(self._session, inputs, outputs)


def bound_call(session: Any, inputs: dict[str, Array], outputs: dict[str, Array]) -> Call:
    binding = session.io_binding()
    for attach, arrays in ((binding.bind_input, inputs), (binding.bind_output, outputs)):
        for name, array in arrays.items():
            attach(name, "cpu", 0, array.dtype.type, array.shape, array.ctypes.data)
    return partial(session.run_with_iobinding, binding)


def open_session(
    content: bytes, provider: Any, threads: int | None = None, width: int | None = None
) -> Any:
    """With a `width`, the session takes no other batch size, and works out all shapes once."""
    options = _options(threads, width)
    # Planned reuse of tensors costs more for each node than it saves; memory is pooled anyway.
    options.enable_mem_reuse = provider != CPU
    disabled = _TRANSPOSE_OPTIMIZERS if provider == CPU else None
    return import_runtime("cpu").InferenceSession(
        content, options, [provider], enable_fallback=False, disabled_optimizers=disabled
    )


def save_for_one_stream(content: bytes, file: Path) -> None:
    """Write the graph for a batch of one: all arithmetic on shapes is then constant, and goes."""
    runtime, options = import_runtime("cpu"), _options(None, 1)
    # The higher levels bring in operators that only ONNX Runtime has.
    options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = str(file)
    runtime.InferenceSession(content, options, [CPU], enable_fallback=False)


def run_unoptimised(content: bytes, inputs: dict[str, Array]) -> list[Array]:
    """All of a graph's outputs, from each node as it stands."""
    runtime, options = import_runtime("cpu"), _options(None, None)
    options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return runtime.InferenceSession(content, options, [CPU], enable_fallback=False).run(
        None, inputs
    )


def _options(threads: int | None, width: int | None) -> Any:
    options = import_runtime("cpu").SessionOptions()
    # A step is too small to share out: more threads add latency and take the host's cores.
    options.intra_op_num_threads = threads or 1
    options.log_severity_level = _FATAL
    if width:
        options.add_free_dimension_override_by_name("batch", width)
    return options


@cache
def import_runtime(extra: str) -> Any:
    if all(any(distributions(name=wheel)) for wheel in _WHEELS):
        raise TebError(
            "onnxruntime and onnxruntime-gpu are both installed, and overwrite each other's files.",
            f'Run: pip uninstall -y {" ".join(_WHEELS)} && pip install ".[{extra}]"',
        )
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # read once, as the library starts
    with needs(extra):
        import onnxruntime
    return onnxruntime
