"""Embeddings of one frame."""

import math

import torch
from torch import Tensor, nn

from teb_deploy.nn.encoders import Embedding, Inputs
from teb_deploy.nn.layers import hidden_layers
from teb_deploy.schema import Signal


class DenseFrames(Embedding):
    """A step's values, less `low` and over `span`, through fully connected layers."""

    def __init__(self, role: str, signal: Signal, sizes: tuple[int, ...], low: float, span: float):
        super().__init__()
        self.role, self.axes, self.width = role, len(signal.shape), sizes[-1]
        self.low, self.span = low, span
        self.layers = hidden_layers(signal.size, *sizes)

    def forward(self, inputs: Inputs) -> Tensor:
        values = inputs[self.role].flatten(-self.axes)
        return self.layers(
            values if (self.low, self.span) == (0, 1) else (values - self.low) / self.span
        )


class PooledFrames(Embedding):
    """The mean of a frame's RGB groups, as a shape and a colour.

    The shape is its brightness at half the size, through fully connected layers.
    """

    def __init__(self, role: str, signal: Signal, sizes: tuple[int, ...]) -> None:
        super().__init__()
        self.role, self.width = role, sizes[-1] + 3
        self.layers = hidden_layers(math.prod(signal.shape[1:]) // 4, *sizes)

    def forward(self, inputs: Inputs) -> Tensor:
        frames = inputs[self.role].unflatten(-3, (-1, 3)).mean(-4)
        brightness = frames.amax(-3)
        small = nn.functional.avg_pool2d(brightness.reshape(-1, 1, *frames.shape[-2:]), 2)
        colour = frames.sum((-2, -1)) / (brightness.sum((-2, -1))[..., None] + 1)
        shape = self.layers(small.reshape(*frames.shape[:-3], -1))
        return torch.cat([shape, 10 * (colour - 0.7)], -1)  # centred, and as large as the shape


class Contrast(Embedding):
    """Attends to the pixels at which the two streams differ, wherever those are.

    RGB groups are pooled, so their order means nothing. What is read there is the source's total
    less the target's, and the target's mean.
    """

    width = 6

    def forward(self, inputs: Inputs) -> Tensor:
        source, target = (
            inputs[role].unflatten(-3, (-1, 3)).flatten(-2) for role in ("source", "target")
        )
        totals = source.sum(-3), target.sum(-3)
        means = totals[0] / source.shape[-3], totals[1] / target.shape[-3]
        apart = (means[0] - means[1]).square().sum(-2, keepdim=True)
        attention = apart / (apart.sum(-1, keepdim=True) + 1e-9)
        return (torch.cat([totals[0] - totals[1], means[1]], -2) * attention).sum(-1)


class ResNetFrames(Embedding):
    """torchvision's ResNet-18, untrained, with as many input channels as the frame has."""

    def __init__(self, role: str, signal: Signal, width: int) -> None:
        from torchvision.models import resnet18

        super().__init__()
        self.role, self.shape, self.width = role, signal.shape, width
        self.network = resnet18(num_classes=width)
        self.network.conv1 = nn.Conv2d(signal.shape[0], 64, 7, stride=2, padding=3, bias=False)

    def forward(self, inputs: Inputs) -> Tensor:
        frames = inputs[self.role]
        return self.network(frames.reshape(-1, *self.shape)).reshape(*frames.shape[:-3], -1)
