"""The step module as a TorchScript file."""

import io
import warnings
import zipfile
from pathlib import Path

import msgspec
import torch

from teb_deploy.export.step import blank_arguments
from teb_deploy.schema import METADATA_KEY, ModelInfo


def write_torchscript(step: torch.nn.Module, info: ModelInfo, path: Path) -> None:
    traced, example = io.BytesIO(), blank_arguments(info.schema, info.state_size, 3)
    with warnings.catch_warnings(action="ignore"), torch.no_grad():  # torch deprecates the format
        module = torch.jit.freeze(torch.jit.trace(step, example, check_trace=False))
        torch.jit.save(module, traced, _extra_files={METADATA_KEY: msgspec.json.encode(info)})
    with zipfile.ZipFile(traced) as archive, zipfile.ZipFile(path, "w") as stripped:
        for entry in archive.infolist():
            if not entry.filename.endswith(".debug_pkl"):  # source lines and this machine's paths
                stripped.writestr(entry.filename, archive.read(entry))
