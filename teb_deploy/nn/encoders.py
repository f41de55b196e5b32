"""From a window to features, in two stages: embed each step once, then encode the whole window."""

from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor, nn

from teb_deploy.nn.layers import constant, hidden_layers
from teb_deploy.schema import Signal

Inputs = Mapping[str, Tensor]
"""By role: (batch, *shape) for one step, or (batch, history, *shape) for a window."""


class Embedding(nn.Module):
    """Inputs -> (..., width)."""

    width: int


class OneHotColumns(Embedding):
    """The columns of some roles side by side, with a categorical column as one-hot."""

    def __init__(self, signals: Mapping[str, Signal]) -> None:
        super().__init__()
        self.roles = tuple(signals)
        columns = [column for signal in signals.values() for column in signal.columns]
        slots = [(i, k) for i, column in enumerate(columns) for k in range(column.width)]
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


class FlatFrames(Embedding):
    """All the values of a frame, through any fully connected layers."""

    def __init__(self, role: str, signal: Signal, sizes: tuple[int, ...]) -> None:
        super().__init__()
        self.role, self.axes, self.width = role, len(signal.shape), (signal.size, *sizes)[-1]
        self.layers = hidden_layers(signal.size, *sizes)

    def forward(self, inputs: Inputs) -> Tensor:
        return self.layers(inputs[self.role].flatten(-self.axes))


class Joined(Embedding):
    """Several embeddings side by side."""

    def __init__(self, *parts: Embedding) -> None:
        super().__init__()
        self.parts, self.width = nn.ModuleList(parts), sum(part.width for part in parts)

    def forward(self, inputs: Inputs) -> Tensor:
        return torch.cat([part(inputs) for part in self.parts], -1)


class Encoding(NamedTuple):
    features: Tensor
    linear: Tensor | None = None
    """For tables, the part of the forecast that is linear in the window."""


class Encoder(nn.Module):
    """(batch, history × width), oldest step first -> an `Encoding` with `size` features."""

    size: int


class Lags(Encoder):
    """Standardised lags and a linear forecast, from one float64 product with a table's window.

    Tables of format 1 or 2 have this. Features are clipped to the sizes that were usual in
    training, so that only the linear forecast extrapolates.
    """

    def __init__(self, inputs: int, features: int, clip: float, outputs: int) -> None:
        super().__init__()
        self.size, self.clip, self.outputs = features, clip, outputs
        self.weight = nn.Buffer(torch.zeros(inputs, features + outputs, dtype=torch.float64))
        self.bias = nn.Buffer(torch.zeros(features + outputs, dtype=torch.float64))

    def forward(self, window: Tensor) -> Encoding:
        product = torch.addmm(self.bias, window, self.weight)
        features, linear = product.split([self.size, self.outputs], -1)
        return Encoding(features.float().clamp(-self.clip, self.clip), linear)


class DenseEncoder(Encoder):
    """The whole window through fully connected layers."""

    def __init__(self, *sizes: int) -> None:
        super().__init__()
        self.size = sizes[-1]
        self.layers = hidden_layers(*sizes)

    def forward(self, window: Tensor) -> Encoding:
        return Encoding(self.layers(window))


class Amplified(Encoder):
    """The window itself, scaled up, since a few small values are lost beside a large context."""

    def __init__(self, size: int, factor: float) -> None:
        super().__init__()
        self.size, self.factor = size, factor

    def forward(self, window: Tensor) -> Encoding:
        return Encoding(window * self.factor)
