"""Angles, such as the wind's direction: a mixture of von Mises distributions."""

import math

import torch
from torch import Tensor, nn

from teb_deploy.answers.distributions.angle import log_height
from teb_deploy.answers.distributions.marginal import TINY
from teb_deploy.answers.distributions.special import cos, polar, scaled_bessel
from teb_deploy.nn.kinds.family import Family, Parameters, in_torch, log_mixture
from teb_deploy.schema import COMPONENTS

_COUNT = COMPONENTS["angle"]
_BESSEL_DEGREE = 8
"""It is right to 0.01%, which is enough to train on. Another would change stored heads' `gain`."""


class VonMisesMixture(Family):
    """The parameters are (weight, direction, concentration κ), with κ per square radian.

    Each component turns from the last angle, and is then pulled toward a direction of the
    network's choosing. So a forecast can follow its own past, or another angle, or both.
    """

    def __init__(self, outputs: int, turn: tuple[float, float]) -> None:
        super().__init__(
            {"offset": _COUNT, "pull": 2, "log_pull": 1, "log_spread": 1}
            | {"logit": _COUNT, "log_width": _COUNT}
        )
        self.start, self.turn = turn[0], turn[1] - turn[0]
        self.to_radians = 2 * math.pi / self.turn
        self.floor = nn.Buffer(torch.zeros(_COUNT, 1, 1, outputs))

    def resolve(self, raw: Tensor, origin: Tensor, unit: Tensor) -> Parameters:
        sizes = [1, _COUNT, 1, 1, 2 + 2 * _COUNT]
        shift, offset, pull_x, pull_y, logarithms = raw.double().split(sizes)
        pull, spread, odds, width = logarithms.exp().split([1, 1, _COUNT, _COUNT])
        turned = (origin + unit * (shift + spread * offset)) * self.to_radians
        deviation = (spread * width + self.floor.double()) * unit * self.to_radians
        # Multiplying two von Mises densities adds their vectors κ·(cos, sin).
        precision = 1 / (deviation * deviation)
        x = precision * in_torch(cos, turned) + pull * pull_x
        y = precision * turned.sin() + pull * pull_y
        direction, concentration = in_torch(polar, x, y)
        return odds / odds.sum(0), direction / self.to_radians, concentration

    def around(self, raw: Tensor, origin: Tensor, length: Tensor, floor: Tensor) -> Parameters:
        weight, direction, concentration = self.resolve(raw, origin, length)
        least_variance = (floor * self.to_radians).square()
        return weight, direction, concentration / (1 + concentration * least_variance)

    def log_prob(self, parameters: Parameters, outcome: Tensor) -> Tensor:
        weight, direction, concentration = parameters
        cosine = in_torch(cos, (outcome - direction) * self.to_radians)
        height = in_torch(log_height, concentration, cosine).exp()
        mean_height = in_torch(scaled_bessel, concentration, degree=_BESSEL_DEGREE)
        return log_mixture(weight, height / (self.turn * mean_height))

    def moments(self, parameters: Parameters) -> tuple[Tensor, Tensor]:
        """The circular mean, and the angular deviation √(2(1 − R)) for a resultant of length R."""
        weight, direction, concentration = parameters
        # Amos's bound on I₁/I₀, which is exact for small and for large κ.
        length = weight * concentration / (0.5 + (concentration * concentration + 2.25).sqrt())
        radians = direction * self.to_radians
        x, y = length * in_torch(cos, radians), length * radians.sin()
        mean, resultant = in_torch(polar, x.sum(0), y.sum(0))
        deviation = (2 * (1 - resultant)).clamp(min=TINY).sqrt()
        return self._wrap(mean / self.to_radians, self.start), deviation / self.to_radians

    def _wrap(self, angle: Tensor, start: float) -> Tensor:
        # ONNX Runtime has no floor in float64, and the number of turns is small.
        return angle - self.turn * ((angle - start) / self.turn).float().floor().double()
