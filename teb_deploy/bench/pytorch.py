"""The same weights in PyTorch, from the head that a file was exported from."""

import tempfile
from pathlib import Path

import numpy as np
import torch

from teb_deploy.bench.plain import steady_extras
from teb_deploy.bench.timing import Stepper
from teb_deploy.data.recording import Array
from teb_deploy.export.writing import step_of, write_model
from teb_deploy.registry.artifact import Artifact
from teb_deploy.runtime.model import Model, load
from teb_deploy.schema import FIELDS
from teb_deploy.train.resources import pick_device
from teb_deploy.workflow.stored.priors import load_model


class Weights:
    def __init__(self, head: Artifact, device: str) -> None:
        config = head.config
        assert config.calibration is not None
        self._device = pick_device(device)
        network = load_model(head)
        with tempfile.TemporaryDirectory() as scratch:
            write_model(network, head, Path(scratch, "model.pt"))
            self.torchscript: Model = load(Path(scratch, "model.pt"), device)
        self._step = step_of(network, config.schema, config.calibration).to(self._device)

    def eager(self, width: int) -> Stepper:
        """The module called from Python, with its state kept on the device."""
        module, device = self._step, self._device
        info = self.torchscript.info.bare
        state = torch.from_numpy(np.zeros((width, info.state_size), info.schema.dtype)).to(device)
        extras = [torch.from_numpy(part).to(device) for part in steady_extras(info, width).values()]

        @torch.inference_mode()
        def step(*tick: Array) -> object:
            nonlocal state
            inputs = [torch.from_numpy(part).to(device) for part in tick]
            results = [*module(*inputs, state, *extras)]
            state = results.pop(len(FIELDS))
            return [result.numpy(force=True) for result in results]

        return step
