"""Output distributions d(y'|z, c).

`resolve` turns a decoder's raw output, (..., `size`), into the parameters of a forecast,
(..., horizon, parameters), in the data's own units and precision. The other methods read those.
"""

import math
from abc import ABC, abstractmethod

import torch
from torch import Tensor, nn

from teb_deploy.nn.layers import constant

PAPER_VARIANCE = 0.1


class Likelihood(nn.Module, ABC):
    size: int
    parameters_per_lead: int
    calibrated = False
    """Whether the distribution is fitted to the data, so that mean gain is a transfer entropy."""

    @abstractmethod
    def resolve(self, raw: Tensor, origin: Tensor | None) -> Tensor: ...

    @abstractmethod
    def log_prob(self, forecast: Tensor, outcome: Tensor) -> Tensor:
        """Of each value in `outcome`, whose last axis holds one step's values, flattened."""

    @abstractmethod
    def moments(self, forecast: Tensor) -> tuple[Tensor, Tensor]:
        """The mean and the standard deviation: (..., horizon, values)."""

    def score(self, forecast: Tensor, future: Tensor) -> Tensor:
        """What training raises, over all leads, in the units that β weighs: (batch,)."""
        return self.log_prob(forecast, future).sum((-2, -1))

    def standardise(self, future: Tensor, origin: Tensor | None) -> Tensor:
        """The future as a network's input: (batch, horizon × values)."""
        return future.flatten(1)


class FixedGaussian(Likelihood):
    """The paper's output: independent normals of variance 0.1. `squash` keeps means in (0, 1)."""

    def __init__(self, horizon: int, values: int, *, squash: bool) -> None:
        super().__init__()
        self.size, self.parameters_per_lead = horizon * values, values
        self.link = nn.Sigmoid() if squash else nn.Identity()

    def resolve(self, raw: Tensor, origin: Tensor | None) -> Tensor:
        return self.link(raw).unflatten(-1, (-1, self.parameters_per_lead))

    def log_prob(self, forecast: Tensor, outcome: Tensor) -> Tensor:
        error = outcome - forecast
        return error * error * (-0.5 / PAPER_VARIANCE) - math.log(2 * math.pi * PAPER_VARIANCE) / 2

    def moments(self, forecast: Tensor) -> tuple[Tensor, Tensor]:
        return forecast, torch.full_like(forecast, math.sqrt(PAPER_VARIANCE))


class StudentMixture(Likelihood):
    """For each value, a mixture of Student's t: skewed, heavy-tailed or many-peaked as needed.

    A decoder gives a shift and a log spread for the whole, then each component's logit, offset
    and log scale. Lengths are in `unit`s from the origin. No scale falls below `floor`, since a
    density on repeated values would be unbounded.
    """

    calibrated = True
    FREEDOM = (3.0, 30.0, 30.0, 30.0)
    COMPONENTS = len(FREEDOM)
    SQUARED_ERROR_WEIGHT = 0.5

    def __init__(self, horizon: int, values: int) -> None:
        super().__init__()
        self.horizon, self.values = horizon, values
        self.size = horizon * values * (2 + 3 * self.COMPONENTS)
        self.parameters_per_lead = values * 3 * self.COMPONENTS
        self.unit = nn.Buffer(torch.ones(horizon, values, 1, dtype=torch.float64))
        self.floor = nn.Buffer(torch.zeros(horizon, values, 1, dtype=torch.float64))
        limits = torch.tensor([1e30, *[15.0] * (1 + 3 * self.COMPONENTS)]).repeat(horizon * values)
        self.low, self.high = nn.Buffer(-limits), nn.Buffer(limits)
        freedom = torch.tensor(self.FREEDOM, dtype=torch.float64)
        log_peak = ((freedom + 1) / 2).lgamma() - (freedom / 2).lgamma()
        self.peak = constant(log_peak.exp() / math.sqrt(math.pi))
        self.freedom = constant(freedom)

    def resolve(self, raw: Tensor, origin: Tensor | None) -> Tensor:
        assert origin is not None
        k = self.COMPONENTS
        raw = (
            raw.maximum(self.low).minimum(self.high).unflatten(-1, (self.horizon, self.values, -1))
        )
        shift, log_spread, logit, offset, log_scale = raw.split([1, 1, k, k, k], -1)
        spread = log_spread.exp()
        scale = (spread * log_scale.exp()).double() * self.unit + self.floor
        origin = origin.unflatten(-1, (self.horizon, self.values, 1))
        location = origin + (shift + spread * offset).double() * self.unit
        weight = logit.softmax(-1).double()
        return torch.cat([weight, location, scale], -1).flatten(-2)

    def confine(self, raw: Tensor) -> None:
        """Hold all but the shifts to their range in `raw`, since exponents must not extrapolate."""
        is_shape = torch.arange(self.size) % (2 + 3 * self.COMPONENTS) > 0
        self.low[is_shape] = raw.amin(0).maximum(self.low)[is_shape]
        self.high[is_shape] = raw.amax(0).minimum(self.high)[is_shape]

    def log_prob(self, forecast: Tensor, outcome: Tensor) -> Tensor:
        weight, location, scale = self._components(forecast)
        width = scale * self.freedom.sqrt()
        distance = (outcome.unsqueeze(-1) - location) / width
        # In float64 the heaviest tail cannot underflow, so the sum needs no logarithms.
        density = self.peak / width * (1 + distance * distance) ** (-(self.freedom + 1) / 2)
        return (weight * density).sum(-1).log()

    def moments(self, forecast: Tensor) -> tuple[Tensor, Tensor]:
        weight, location, scale = self._components(forecast)
        mean = (weight * location).sum(-1)
        apart = location - mean.unsqueeze(-1)
        variance = apart * apart + scale * scale * (self.freedom / (self.freedom - 2))
        return mean, (weight * variance).sum(-1).sqrt()

    def score(self, forecast: Tensor, future: Tensor) -> Tensor:
        """Likelihood alone neglects the mean in rare, wide forecasts, such as a river's floods.

        Squared error is a proper score too, so adding it leaves the best forecast as it is.
        """
        weight, location, _ = self._components(forecast)
        error = ((weight * location).sum(-1) - future) / self.unit[..., 0]
        fit = super().score(forecast, future) + self.unit.log().sum()
        return (fit - self.SQUARED_ERROR_WEIGHT * error.square().sum((-2, -1))) / PAPER_VARIANCE

    def standardise(self, future: Tensor, origin: Tensor | None) -> Tensor:
        assert origin is not None
        return ((future.flatten(1) - origin) / self.unit.flatten()).asinh().float()

    def _components(self, forecast: Tensor) -> tuple[Tensor, ...]:
        return forecast.unflatten(-1, (self.values, -1)).split(self.COMPONENTS, -1)
