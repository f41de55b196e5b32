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
        bounds = []
        for role, signal in schema.signals.items():
            classes = np.array([len(column.classes) for column in signal.columns] or [0])
            centre = np.where(classes, (classes - 1) / 2, calibration.centre[role])
            reach = np.where(classes, classes / 2, _WILDEST * np.array(calibration.spread[role]))
            bounds.append(np.broadcast_to([centre, reach, classes > 0], (3, signal.size)))
        self.centre, self.reach, self.is_class = (
            constant(row, getattr(torch, schema.dtype)) for row in np.hstack(bounds)
        )
        self.categorical = bool(self.is_class.any())

    def forward(self, inputs: tuple[Tensor, ...]) -> Tensor:
        """(batch, 1): 1 or 0."""
        values = torch.cat([part.flatten(1) for part in inputs], 1)
        usable = (values - self.centre).abs() < self.reach  # false for NaN
        if self.categorical:
            index = (values * self.is_class).float()
            usable = usable & (index.floor() == index)
        return usable.to(values.dtype).amin(1, keepdim=True)


class StepModule(nn.Module):
    """(source, target, [given,] state) -> (prediction, scale, baseline, kl, gain, ready, state).

    The state holds the prior's embedded window, the head's, the last forecast with and without
    the source, and a count of usable steps. An unusable step returns a fresh, all-zero state.
    """

    def __init__(self, model: Forecaster, schema: Schema, calibration: Calibration) -> None:
        super().__init__()
        self.model, self.schema, self.guard = model, schema, Guard(schema, calibration)
        self.widths = (model.prior.embed.width, model.head.embed.width)
        windows = [schema.history * width for width in self.widths]
        self.parts = [*windows, 2 * model.likelihood.parameters_per_lead, 1]
        self.state_size = sum(self.parts)

    def forward(self, *arguments: Tensor) -> tuple[Tensor, ...]:
        *inputs, state = arguments
        schema, model = self.schema, self.model
        step = dict(zip(schema.signals, inputs, strict=True))
        *windows, previous, count = state.split(self.parts, 1)
        windows = [
            torch.cat([window[:, width:], newest], 1) if schema.history > 1 else newest
            for window, width, newest in zip(windows, self.widths, model.embed(step), strict=True)
        ]
        usable = self.guard(tuple(inputs))
        count = (count + 1).clamp(max=schema.history + 1) * usable
        ready = count >= schema.history

        both, kl, _ = model(*windows)
        mean, deviation = model.likelihood.moments(both)
        gain = model.gain(previous.unflatten(1, (2, -1)), step["target"])
        forecasts = (mean[:, 0], deviation[:, 0], mean[:, 1])
        next_state = torch.cat([*windows, both[:, :, 0].flatten(1), count], 1)
        return (
            *(_defined(ready, f.flatten(1)).unflatten(1, schema.forecast_shape) for f in forecasts),
            _defined(ready[:, 0], kl.to(state.dtype)),
            _defined(count[:, 0] > schema.history, gain),
            ready[:, 0],
            torch.where(usable > 0, next_state, 0),
        )

    def example(self, batch: int) -> tuple[Tensor, ...]:
        """Arguments for tracing: distinct tensors, since a tracer merges one passed twice."""
        shapes = [*(signal.shape for signal in self.schema.signals.values()), (self.state_size,)]
        dtype = getattr(torch, self.schema.dtype)
        return tuple(torch.zeros(batch, *shape, dtype=dtype) for shape in shapes)


def _defined(when: Tensor, values: Tensor) -> Tensor:
    return torch.where(when, values, math.nan)
