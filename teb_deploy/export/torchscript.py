"""The step module as a TorchScript file."""

import io
import warnings
import zipfile
from base64 import b64encode

import msgspec
import torch

from teb_deploy.export.step import blank_arguments
from teb_deploy.export.table_step import TableStep
from teb_deploy.runtime.ports import Port, Ports
from teb_deploy.schema import LEFT_OUT_KEY, METADATA_KEY, ModelInfo


def to_torchscript(step: torch.nn.Module, info: ModelInfo) -> bytes:
    stored = {METADATA_KEY: msgspec.json.encode(info)}
    if isinstance(step, TableStep) and step.by_source:
        inputs, _ = Ports.of_left_out(info)
        stored[LEFT_OUT_KEY] = b64encode(_archive(step.by_source, inputs, {}))
    return _archive(step, Ports.of(info).graph_inputs, stored)


def _archive(module: torch.nn.Module, inputs: dict[str, Port], stored: dict[str, bytes]) -> bytes:
    traced, file, example = io.BytesIO(), io.BytesIO(), blank_arguments(inputs, 3)
    with warnings.catch_warnings(action="ignore"), torch.no_grad():  # torch deprecates the format
        frozen = torch.jit.freeze(torch.jit.trace(module, example, check_trace=False))
        torch.jit.save(frozen, traced, _extra_files=stored)
    with zipfile.ZipFile(traced) as archive, zipfile.ZipFile(file, "w") as stripped:
        for entry in archive.infolist():
            if not entry.filename.endswith(".debug_pkl"):  # source lines and this machine's paths
                stripped.writestr(entry.filename, archive.read(entry))
    return file.getvalue()
