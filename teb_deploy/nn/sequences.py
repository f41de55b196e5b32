"""Encoders of an embedded window, for the paper's tasks and for frames."""

import torch
from torch import Tensor, nn

from teb_deploy.nn.encoders import Encoder, Encoding
from teb_deploy.nn.layers import hidden_layers


class Dense(Encoder):
    """The whole window through fully connected layers."""

    def __init__(self, *sizes: int) -> None:
        super().__init__()
        self.size = sizes[-1]
        self.layers = hidden_layers(*sizes)

    def forward(self, window: Tensor) -> Encoding:
        return Encoding(self.layers(window))


class Amplified(Encoder):
    """The window itself, scaled up: a few small values are lost beside a large context."""

    def __init__(self, size: int, factor: float) -> None:
        super().__init__()
        self.size, self.factor = size, factor

    def forward(self, window: Tensor) -> Encoding:
        return Encoding(window * self.factor)


class Exchangeable(Encoder):
    """For columns whose order means nothing: one network reads each, and the results are summed.

    It sees each column's moving averages, from the newest step alone to the whole window.
    """

    _DECAYS = (0.0, 0.5, 0.9, 1.0)

    def __init__(self, history: int, sizes: tuple[int, ...], centre: float, factor: float) -> None:
        super().__init__()
        self.history, self.size, self.centre, self.factor = history, sizes[-1], centre, factor
        kernels = torch.tensor(self._DECAYS) ** torch.arange(history).flip(0)[:, None]
        self.averages = nn.Buffer(kernels / kernels.sum(0))
        self.layers = hidden_layers(len(self._DECAYS), *sizes)

    def forward(self, window: Tensor) -> Encoding:
        averages = window.unflatten(1, (self.history, -1)).transpose(1, 2) @ self.averages
        return Encoding(self.layers((averages - self.centre) * self.factor).sum(1))


class Recurrent(Encoder):
    """An LSTM's last hidden state. It starts afresh on every window, so a stream cannot drift."""

    def __init__(self, width: int, size: int) -> None:
        super().__init__()
        self.size = size
        self.lstm = nn.LSTM(width, size, batch_first=True)

    def forward(self, window: Tensor) -> Encoding:
        return Encoding(self.lstm(window.unflatten(1, (-1, self.lstm.input_size)))[0][:, -1])
