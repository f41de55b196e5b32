"""One tick of a stream as a pure function: what both file formats hold."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from teb_deploy.nn.forecaster import Forecaster
from teb_deploy.nn.layers import constant
from teb_deploy.schema import Calibration, Schema

_WILDEST = 1e9
"""Standard deviations from the mean, past which a number is a fault's code and no measurement."""


class Guard(nn.Module):
    """Whether a step's inputs are usable: finite, not absurd, and each class a known one."""

    def __init__(self, schema: Schema, calibration: Calibration) -> None:
        super().__init__()
        reach, classes = [], []
        for role, signal in schema.signals.items():
            far = np.abs(calibration.centre[role]) + _WILDEST * np.array(calibration.spread[role])
            reach.append(np.broadcast_to(far, signal.size))
            classes += [len(column.classes) for column in signal.columns] or [0] * signal.size
        dtype = getattr(torch, schema.dtype)
        self.weight = constant(np.concatenate(reach)[:, None] ** -2, dtype)
        self.categorical = constant(np.flatnonzero(classes))
        self.last_class = constant([count - 1 for count in classes if count], dtype)

    def forward(self, inputs: list[Tensor]) -> Tensor:
        """(batch, 1)."""
        values = torch.cat([part.flatten(1) for part in inputs], 1)
        wildness = (values * values) @ self.weight
        if self.categorical.numel():
            index = values.index_select(1, self.categorical)
            nearest = index.float().floor().clamp(min=0).to(index.dtype).minimum(self.last_class)
            wildness = wildness + (index != nearest).to(index.dtype).sum(1, keepdim=True)
        return wildness < 1  # false for NaN


class StepModule(nn.Module):
    """(source, target, [given,] state) -> (prediction, scale, baseline, kl, gain, ready, state).

    The state holds the last forecast with and without the source, a count of usable steps, and
    the prior's and the head's embedded windows. An unusable step returns a fresh, all-zero state.
    """

    def __init__(self, model: Forecaster, schema: Schema, calibration: Calibration) -> None:
        super().__init__()
        self.model, self.schema, self.guard = model, schema, Guard(schema, calibration)
        self.parts = [model.likelihood.memory_size, 1]
        for embed in (model.prior.embed, model.head.embed):
            self.parts += [embed.width, (schema.history - 1) * embed.width]  # oldest step, the rest
        self.state_size = sum(self.parts)

    def forward(self, *arguments: Tensor) -> tuple[Tensor, ...]:
        *inputs, state = arguments
        schema, likelihood = self.schema, self.model.likelihood
        step = dict(zip(schema.signals, inputs, strict=True))
        memory, count, *held = state.split([size for size in self.parts if size], 1)
        windows = list(self.model.embed(step))
        if schema.history > 1:
            windows = [torch.cat(pair, 1) for pair in zip(held[1::2], windows, strict=True)]
        usable = self.guard(inputs)
        count = (count + 1).clamp(max=schema.history + 1)
        ready, scored = usable & (count >= schema.history), usable & (count > schema.history)

        both, kl, _ = self.model(*windows)
        mean, deviation = likelihood.moments(both)
        forecasts = (_defined(ready, part) for part in (mean[0], deviation[0], mean[1]))
        gain = likelihood.gain(memory, step["target"])
        next_state = torch.cat([likelihood.remember(both), count, *windows], 1)
        return (
            *(part.unflatten(1, schema.forecast_shape) for part in forecasts),
            _defined(ready[:, 0], kl.to(state.dtype)),
            _defined(scored[:, 0], gain.to(state.dtype)),
            ready[:, 0],
            torch.where(usable, next_state, 0),
        )


def blank_arguments(schema: Schema, state_size: int, batch: int) -> tuple[Tensor, ...]:
    """Zeros for a step: distinct tensors, since a tracer merges one that is passed twice."""
    shapes = [*(signal.shape for signal in schema.signals.values()), (state_size,)]
    return tuple(torch.zeros(batch, *shape, dtype=getattr(torch, schema.dtype)) for shape in shapes)


def _defined(when: Tensor, values: Tensor) -> Tensor:
    return torch.where(when, values, math.nan)
