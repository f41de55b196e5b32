"""Real numbers: a mixture of Student's t, which can be skewed, heavy-tailed or many-peaked."""

import math

import torch
from torch import Tensor, nn

from teb_deploy.answers.distributions.student import Student, base_of, peak_density, student
from teb_deploy.answers.tracing.in_torch import InTorch
from teb_deploy.nn.kinds.family import (
    Family,
    Parameters,
    by_component,
    in_torch,
    log_mixture,
    rough_rank,
    size_of_log_odds,
)
from teb_deploy.nn.layers import constant

FREEDOM = (4.0, 30.0, 30.0, 30.0)
"""Each component's degrees of freedom, ν: one heavy tail, and three nearly normal peaks."""
FIRST_OFFSETS, FIRST_SCALES = (0.0, -0.7, 0.0, 0.7), (1.1, 0.67, 0.55, 0.67)
"""Where the components start, and how wide, in mean absolute errors. Together they have about that
error, and they differ so that training can tell them apart."""


class _StudentInTorch(nn.Module):
    """`Student`, with constants that move to a device with the network."""

    width_per_scale: Tensor

    def __init__(self, freedom: tuple[float, ...]) -> None:
        super().__init__()
        for name, values in student(freedom, ndim=4)._asdict().items():
            setattr(self, name, constant(values.copy()))

    def base(self, distance: Tensor) -> Tensor:
        return in_torch(base_of, distance)

    def density(self, base: Tensor) -> Tensor:
        return in_torch(self._formulas().density, base)

    def mills_ratio(self, distance: Tensor, base: Tensor) -> Tensor:
        return in_torch(self._formulas().mills_ratio, distance, base)

    def _formulas(self) -> Student:
        return Student._make(InTorch(getattr(self, name)) for name in Student._fields)


class StudentMixture(Family):
    """The parameters are (weight, location, scale).

    A decoder gives widths, which are scales times √ν. They stay above `floor`, since a density on
    repeated values would otherwise be unbounded.
    """

    def __init__(self, outputs: int, freedom: tuple[float, ...] = FREEDOM) -> None:
        count = len(freedom)
        super().__init__({"offset": count, "log_spread": 1, "logit": count, "log_width": count})
        self.freedom = freedom
        self.floor = nn.Buffer(torch.zeros(count, 1, 1, outputs))
        self.student = _StudentInTorch(tuple(freedom))
        self.scale_per_width = by_component([math.sqrt(1 / n) for n in freedom])
        self.variance = by_component([n / (n - 2) for n in freedom])
        mean_sizes = (2 * n / (n - 1) * peak_density(n) for n in freedom)
        self.logistic_slope = by_component([math.log(4) / size for size in mean_sizes])

    def resolve(self, raw: Tensor, origin: Tensor, unit: Tensor) -> Parameters:
        count = len(self.freedom)
        shift, offset, logarithms = raw.split([1, count, 1 + 2 * count])
        spread, odds, width = logarithms.exp().split([1, count, count])
        # These lengths are about 1, so float32 holds them, and its exponential is far quicker.
        location = origin + unit * (shift + spread * offset).double()
        scale = (spread * width + self.floor).double() * (unit * self.scale_per_width)
        odds = odds.double()
        return odds / odds.sum(0), location, scale

    def around(self, raw: Tensor, origin: Tensor, length: Tensor, floor: Tensor) -> Parameters:
        weight, location, scale = self.resolve(raw, origin, length)
        return weight, location, scale + floor

    def log_prob(self, parameters: Parameters, outcome: Tensor) -> Tensor:
        weight, location, scale = parameters
        width = scale * self.student.width_per_scale
        density = self.student.density(self.student.base((outcome - location) / width))
        return log_mixture(weight, density / width)

    def moments(self, parameters: Parameters) -> tuple[Tensor, Tensor]:
        weight, location, scale = parameters
        mean = (weight * location).sum(0)
        apart = location - mean
        return mean, (weight * (apart * apart + scale * scale * self.variance)).sum(0).sqrt()

    def remoteness(self, parameters: Parameters, outcome: Tensor) -> tuple[Tensor, Tensor]:
        remoteness = size_of_log_odds(self.rough_rank(parameters, outcome))
        return remoteness, 0 * remoteness + 1

    def rough_rank(self, parameters: Parameters, outcome: Tensor) -> Tensor:
        """Each component is taken for a logistic distribution of the same mean absolute size."""
        weight, location, scale = parameters
        return rough_rank(weight, (outcome - location) / scale * self.logistic_slope)

    def restore(self, parameters: Parameters, centre: Tensor, spread: Tensor) -> Parameters:
        weight, location, scale = parameters
        return weight, location * spread + centre, scale * spread
