"""Output distributions d(y'|z, c), and the paper's Gaussian.

A likelihood handles several variants of a forecast at once, such as with the source and without.
Outcomes and results have all leads side by side on their last axis: horizon × values.
"""

import math
from abc import ABC, abstractmethod

from torch import Tensor, nn

PAPER_VARIANCE = 0.1

Forecast = tuple[Tensor, ...]
"""A distribution's parameters, in whatever layout suits the likelihood that made them."""


class Likelihood(nn.Module, ABC):
    size: int
    """Of a decoder's raw output."""
    memory_size: int
    calibrated = False
    """Whether the distribution is fitted to the data, so that mean gain is a transfer entropy."""

    @abstractmethod
    def resolve(self, raw: Tensor, origin: Tensor | None) -> Forecast:
        """From raw outputs, (variants, batch, `size`)."""

    @abstractmethod
    def log_prob(self, forecast: Forecast, outcome: Tensor) -> Tensor:
        """Of each value of `outcome`, (batch, values): (variants, batch, values)."""

    @abstractmethod
    def moments(self, forecast: Forecast) -> tuple[Tensor, Tensor]:
        """Mean and standard deviation in the data's units: (variants, batch, horizon × values)."""

    @abstractmethod
    def remember(self, forecast: Forecast) -> Tensor:
        """The first lead of two variants, as a stream's state keeps it: (batch, `memory_size`)."""

    @abstractmethod
    def recall(self, memory: Tensor) -> Forecast:
        """What `remember` kept."""

    def gain(self, memory: Tensor, outcome: Tensor) -> Tensor:
        """Log-likelihood of the next step under the first variant, less the second's: (batch,)."""
        informed, blind = self.log_prob(self.recall(memory), outcome.flatten(1)).split(1)
        return (informed - blind).sum((0, 2))

    def score(self, forecast: Forecast, future: Tensor) -> Tensor:
        """What training raises, in the units that β weighs: (variants, batch)."""
        return self.log_prob(forecast, future).sum(-1)

    def standardise(self, future: Tensor, origin: Tensor | None) -> Tensor:
        """The future as a network's input."""
        return future


class FixedGaussian(Likelihood):
    """The paper's output: independent normals of variance 0.1. `squash` keeps means in (0, 1)."""

    def __init__(self, horizon: int, values: int, *, squash: bool) -> None:
        super().__init__()
        self.size, self.memory_size, self.values = horizon * values, 2 * values, values
        self.link = nn.Sigmoid() if squash else nn.Identity()

    def resolve(self, raw: Tensor, origin: Tensor | None) -> Forecast:
        return (self.link(raw),)

    def log_prob(self, forecast: Forecast, outcome: Tensor) -> Tensor:
        error = outcome - forecast[0]
        return error * error * (-0.5 / PAPER_VARIANCE) - math.log(2 * math.pi * PAPER_VARIANCE) / 2

    def moments(self, forecast: Forecast) -> tuple[Tensor, Tensor]:
        return forecast[0], forecast[0] * 0 + math.sqrt(PAPER_VARIANCE)

    def remember(self, forecast: Forecast) -> Tensor:
        return leading(forecast[0], self.values).transpose(0, 1).flatten(1)

    def recall(self, memory: Tensor) -> Forecast:
        return (memory.unflatten(1, (2, self.values)).transpose(0, 1),)


def leading(tensor: Tensor, count: int) -> Tensor:
    """The first `count` entries of the last axis, with no graph node where that is all of them."""
    return tensor if tensor.shape[-1] == count else tensor[..., :count]
