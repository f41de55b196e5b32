"""The step module as a TorchScript file."""

import io
import warnings
import zipfile
from pathlib import Path

import torch

from teb_deploy.export.step import StepModule
from teb_deploy.schema import METADATA_KEY


def write_torchscript(step: StepModule, metadata: bytes, path: Path) -> None:
    traced = io.BytesIO()
    with warnings.catch_warnings(action="ignore"), torch.no_grad():  # torch deprecates the format
        module = torch.jit.freeze(torch.jit.trace(step, step.example(3), check_trace=False))
        torch.jit.save(module, traced, _extra_files={METADATA_KEY: metadata})
    with zipfile.ZipFile(traced) as archive, zipfile.ZipFile(path, "w") as stripped:
        for entry in archive.infolist():
            if not entry.filename.endswith(".debug_pkl"):  # source lines and this machine's paths
                stripped.writestr(entry.filename, archive.read(entry))
