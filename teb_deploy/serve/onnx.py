"""Exported files on ONNX Runtime."""

import os
from functools import cache, partial
from importlib.metadata import distributions
from typing import Any

from teb_deploy.data.recording import Array
from teb_deploy.errors import TebError
from teb_deploy.extras import needs
from teb_deploy.schema import METADATA_KEY
from teb_deploy.serve.backend import Call

_CUDA = "CUDAExecutionProvider"
_WHEELS = ("onnxruntime", "onnxruntime-gpu")
_FATAL = 4  # ONNX Runtime logs each error that it also raises


class OnnxBackend:
    def __init__(self, content: bytes, device: str, threads: int | None) -> None:
        runtime = _import_runtime("cpu" if device == "cpu" else "gpu")
        options = runtime.SessionOptions()
        # A step is too small to share out: more threads add latency and take the host's cores.
        options.intra_op_num_threads = threads or 1
        options.log_severity_level = _FATAL
        self._on_host = device == "cpu"
        providers = ["CPUExecutionProvider"] if self._on_host else [_cuda(runtime, device)]
        self._session = runtime.InferenceSession(content, options, providers, enable_fallback=False)
        if not self._on_host and _CUDA not in self._session.get_providers():
            raise TebError(
                f"ONNX Runtime could not start on {device}. "
                "Check the driver and the CUDA libraries, or use the device 'cpu'."
            )
        self.metadata = self._session.get_modelmeta().custom_metadata_map.get(METADATA_KEY, "")

    def bind(self, inputs: dict[str, Array], outputs: dict[str, Array]) -> Call:
        if not self._on_host:
            # A host input is copied to the device when it is bound, so a binding would go stale.
            return partial(self._run_and_copy, inputs, outputs)
        binding = self._session.io_binding()
        for attach, arrays in ((binding.bind_input, inputs), (binding.bind_output, outputs)):
            for name, array in arrays.items():
                attach(name, "cpu", 0, array.dtype.type, array.shape, array.ctypes.data)
        return partial(self._session.run_with_iobinding, binding)

    def _run_and_copy(self, inputs: dict[str, Array], outputs: dict[str, Array]) -> None:
        for name, result in zip(outputs, self._session.run(list(outputs), inputs), strict=True):
            outputs[name][...] = result


@cache
def _import_runtime(extra: str) -> Any:
    if all(any(distributions(name=wheel)) for wheel in _WHEELS):
        raise TebError(
            "onnxruntime and onnxruntime-gpu are both installed, and overwrite each other's files. "
            f'Run: pip uninstall -y {" ".join(_WHEELS)} && pip install ".[{extra}]"'
        )
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # read once, as the library starts
    with needs(extra):
        import onnxruntime
    return onnxruntime


def _cuda(runtime: Any, device: str) -> tuple[str, dict[str, str]]:
    if _CUDA not in runtime.get_available_providers():
        raise TebError(
            "This ONNX Runtime has no CUDA provider. Use the device 'cpu', "
            'or run: pip uninstall -y onnxruntime && pip install ".[gpu]"'
        )
    runtime.preload_dlls()  # finds CUDA libraries that were installed by pip
    # TF32 moves results by about 1e-3.
    return _CUDA, {"device_id": device.partition(":")[2] or "0", "use_tf32": "0"}
