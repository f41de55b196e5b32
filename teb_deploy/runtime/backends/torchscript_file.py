"""A TorchScript file's module: its bare step for those who need no more, and the whole monitor."""

import io
import warnings
import zipfile
from base64 import b64decode, b64encode
from typing import Any

import msgspec
import torch
from torch import Tensor, nn

from teb_deploy.answers.tracing.in_torch import InTorch
from teb_deploy.answers.whole import Named, whole_step
from teb_deploy.checksum import CHECKSUM_KEY, PLACEHOLDER, sealed
from teb_deploy.runtime.ports import Port, Ports
from teb_deploy.schema import LEFT_OUT_KEY, METADATA_KEY, ModelInfo

_EXAMPLE_BATCH = 3
"""A tracer would freeze a batch of 1."""


class TorchScriptFile:
    def __init__(self, content: bytes) -> None:
        self._content = content
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            names = (name for name in archive.namelist() if "/extra/" in name)
            stored = {name.rpartition("/")[2]: archive.read(name) for name in names}
        self.metadata = stored.get(METADATA_KEY, b"").decode()
        self.left_out = b64decode(stored.get(LEFT_OUT_KEY, b""))

    def program(self, own: ModelInfo, wanted: ModelInfo) -> bytes:
        """The step that `wanted` describes, from this file, whose info is `own`."""
        if own == wanted:
            return self._content
        module = open_module(self._content)
        bare_step = archived(module.bare_step) if own.is_whole else self._content
        if wanted.is_whole:
            return torchscript_file(bare_step, self.left_out, wanted)
        return bare_step


class WholeStep(nn.Module):
    def __init__(self, bare_step: nn.Module, left_out: nn.Module | None, info: ModelInfo) -> None:
        super().__init__()
        self.bare_step, self.left_out, self.info = bare_step, left_out, info

    def forward(self, *arguments: Tensor) -> tuple[Tensor, ...]:
        ports = Ports.of(self.info)
        inputs: Any = dict(zip(ports.graph_inputs, map(InTorch, arguments), strict=True))
        outputs: Any = whole_step(self.info, self._bare_step, self._left_out, inputs)
        return tuple(
            outputs[n].astype(port.dtype).tensor for n, port in ports.graph_outputs.items()
        )

    def _bare_step(self, inputs: Named) -> Named:
        results = _called(self.bare_step, *inputs.values())
        return dict(zip(Ports.of(self.info.bare).graph_outputs, results, strict=True))

    def _left_out(self, *arguments: Any) -> list[Any]:
        return _called(self.left_out, *arguments)


def torchscript_file(bare_step: bytes, left_out: bytes, info: ModelInfo) -> bytes:
    """The file that `info` describes, from the archives of its two functions."""
    whole = WholeStep(open_module(bare_step), open_module(left_out) if left_out else None, info)
    stored = {METADATA_KEY: msgspec.json.encode(info)}
    stored |= {LEFT_OUT_KEY: b64encode(left_out)} if left_out else {}
    return archived(traced(whole, Ports.of(info).graph_inputs), stored)


def example_arguments(inputs: dict[str, Port]) -> tuple[Tensor, ...]:
    """Zeros to trace with: distinct tensors, since a tracer merges one that is passed twice."""
    return tuple(torch.from_numpy(port.zeros(_EXAMPLE_BATCH)) for port in inputs.values())


def traced(module: nn.Module, inputs: dict[str, Port]) -> Any:
    with warnings.catch_warnings(action="ignore"), torch.no_grad():  # torch deprecates the format
        return torch.jit.trace(module.eval(), example_arguments(inputs), check_trace=False)


def archived(module: Any, stored: dict[str, bytes] | None = None) -> bytes:
    saved, file = io.BytesIO(), io.BytesIO()
    with warnings.catch_warnings(action="ignore"):
        torch.jit.save(module, saved, _extra_files=stored or {})
    with zipfile.ZipFile(saved) as archive, zipfile.ZipFile(file, "w") as stripped:
        for entry in archive.infolist():
            if not entry.filename.endswith(".debug_pkl"):  # source lines and this machine's paths
                stripped.writestr(entry.filename, archive.read(entry))
        stripped.comment = f"{CHECKSUM_KEY} {PLACEHOLDER}".encode()
    return sealed(file.getvalue())


def open_module(content: bytes, device: torch.device | str = "cpu") -> Any:
    with warnings.catch_warnings():
        # The user chose the format; its deprecation is in the manual.
        warnings.filterwarnings("ignore", message=".*torch.jit.load")
        return torch.jit.load(io.BytesIO(content), device)


def _called(module: Any, *arguments: Any) -> list[Any]:
    return [*map(InTorch, module(*(each.tensor for each in arguments)))]
