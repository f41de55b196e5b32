"""Encoders turn a window into features in two stages, so that a stream embeds each step once."""

from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor, nn

from teb_deploy.nn.layers import constant
from teb_deploy.schema import Signal

Inputs = Mapping[str, Tensor]
"""By role: (batch, *shape) for one step, or (batch, history, *shape) for a window."""


class Encoding(NamedTuple):
    features: Tensor
    linear: Tensor | None = None
    """For tables, the part of the forecast that least squares gives."""


class Embedding(nn.Module):
    """Inputs -> (..., width)."""

    width: int


class Encoder(nn.Module):
    """(batch, history × width), oldest step first -> an `Encoding` with `size` features."""

    size: int


class Columns(Embedding):
    """The values as they are, side by side, with a categorical column as one-hot."""

    def __init__(self, signals: Mapping[str, Signal]) -> None:
        super().__init__()
        self.roles = tuple(signals)
        columns = [column for signal in signals.values() for column in signal.columns]
        slots = [(i, k) for i, c in enumerate(columns) for k in range(max(len(c.classes), 1))]
        self.width = len(slots)
        self.categorical = any(column.classes for column in columns)
        self.column = constant([i for i, _ in slots])
        self.level = constant([k for _, k in slots])
        self.is_class = constant([bool(columns[i].classes) for i, _ in slots])

    def forward(self, inputs: Inputs) -> Tensor:
        values = torch.cat([inputs[role] for role in self.roles], -1)
        if not self.categorical:
            return values
        values = values.index_select(-1, self.column)
        one_hot = (values == self.level.to(values.dtype)).to(values.dtype)
        return torch.where(self.is_class, one_hot, values)


class Joined(Embedding):
    """Several embeddings side by side."""

    def __init__(self, *parts: Embedding) -> None:
        super().__init__()
        self.parts, self.width = nn.ModuleList(parts), sum(part.width for part in parts)

    def forward(self, inputs: Inputs) -> Tensor:
        return torch.cat([part(inputs) for part in self.parts], -1)


class Lags(Encoder):
    """Standardised lags and a linear forecast, from one float64 product with a table's window.

    `teb_deploy.train.start` sets the product in closed form. Features are held within `reach`,
    the largest seen in training, so that only the linear forecast extrapolates.
    """

    def __init__(self, inputs: int, features: int, reach: float, outputs: int) -> None:
        super().__init__()
        self.size, self.reach, self.outputs = features, reach, outputs
        self.weight = nn.Buffer(torch.zeros(inputs, features + outputs, dtype=torch.float64))
        self.bias = nn.Buffer(torch.zeros(features + outputs, dtype=torch.float64))

    def forward(self, window: Tensor) -> Encoding:
        product = torch.addmm(self.bias, window, self.weight)
        features, linear = product.split([self.size, self.outputs], -1)
        return Encoding(features.float().clamp(-self.reach, self.reach), linear)
