"""Many tiny networks as one, since each alone would spend its time on overhead."""

from collections.abc import Iterator
from itertools import pairwise

import torch
from torch import Tensor, nn

_HIDDEN = 32
_SMALL_WEIGHT = 0.3


class Perceptrons(nn.Module):
    """Independent perceptrons: (count, rows, inputs) -> (count, rows, outputs)."""

    def __init__(self, count: int, inputs: int, outputs: int, last_scale: float) -> None:
        super().__init__()
        shapes = list(pairwise((inputs, _HIDDEN, _HIDDEN, outputs)))
        self.weights = nn.ParameterList(
            torch.randn(count, *shape) * scale / shape[0] ** 0.5
            for shape, scale in zip(shapes, (1, 1, last_scale), strict=True)
        )
        self.biases = nn.ParameterList(torch.zeros(count, 1, after) for _, after in shapes)

    def forward(self, values: Tensor) -> Tensor:
        for depth, (weight, bias) in enumerate(zip(self.weights, self.biases, strict=True)):
            values = torch.baddbmm(bias, nn.functional.silu(values) if depth else values, weight)
        return values

    def penalty(self) -> Tensor:
        """Inputs of noise drop out under it. Unlike a lasso, it spares those that count."""
        return (torch.linalg.vector_norm(self.weights[0], dim=2) / _SMALL_WEIGHT).log1p().sum()


class Descent:
    """Adam, with a rate that falls to zero over `steps` calls."""

    def __init__(self, parameters: Iterator[nn.Parameter], rate: float, steps: int) -> None:
        self.parameters, self.rate, self.steps, self.done = list(parameters), rate, steps, 0
        self.optimiser = torch.optim.Adam(self.parameters, betas=(0.9, 0.99), fused=True)

    def __call__(self, loss: Tensor) -> None:
        self.optimiser.param_groups[0]["lr"] = self.rate * min(2 - 2 * self.done / self.steps, 1)
        self.optimiser.zero_grad()
        loss.backward(inputs=self.parameters)
        self.optimiser.step()
        self.done += 1
