"""Exported files on TorchScript. Loading one can run code, so the file must be trusted."""

import io
import warnings

import torch

from teb_deploy.data.recording import Array
from teb_deploy.errors import TebError
from teb_deploy.schema import METADATA_KEY
from teb_deploy.serve.backend import Call


class TorchScriptBackend:
    def __init__(self, content: bytes, device: str, threads: int | None) -> None:
        self._device = torch.device(device)
        if device != "cpu" and (self._device.index or 0) >= torch.cuda.device_count():
            raise TebError(f"PyTorch finds no GPU at {device}. Use the device 'cpu'.")
        extra_files = {METADATA_KEY: ""}
        with warnings.catch_warnings():
            # The user chose the format; its deprecation is in the manual.
            warnings.filterwarnings("ignore", message=".*torch.jit.load")
            self._module = torch.jit.load(io.BytesIO(content), self._device, extra_files)
        self.metadata: str | bytes = extra_files[METADATA_KEY]
        if threads is not None:  # only on request: torch has one setting for the whole process
            torch.set_num_threads(threads)

    def bind(self, inputs: dict[str, Array], outputs: dict[str, Array]) -> Call:
        arguments = [torch.from_numpy(array) for array in inputs.values()]
        buffers = [torch.from_numpy(array) for array in outputs.values()]

        def call() -> None:
            with torch.inference_mode():
                results = self._module(*[tensor.to(self._device) for tensor in arguments])
                for buffer, result in zip(buffers, results, strict=True):
                    buffer.copy_(result)

        return call
