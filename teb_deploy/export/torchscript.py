"""The step module as a TorchScript file."""

import warnings

import torch

from teb_deploy.export.table_step import TableStep
from teb_deploy.runtime.backends.torchscript_file import archived, torchscript_file, traced
from teb_deploy.runtime.ports import Port, Ports
from teb_deploy.schema import ModelInfo


def to_torchscript(step: torch.nn.Module, info: ModelInfo) -> bytes:
    left_out = b""
    if isinstance(step, TableStep) and step.by_source:
        left_out = _frozen(step.by_source, Ports.of_left_out(info)[0])
    return torchscript_file(_frozen(step, Ports.of(info.bare).graph_inputs), left_out, info)


def _frozen(module: torch.nn.Module, inputs: dict[str, Port]) -> bytes:
    with warnings.catch_warnings(action="ignore"):  # torch deprecates the format
        return archived(torch.jit.freeze(traced(module, inputs)))
