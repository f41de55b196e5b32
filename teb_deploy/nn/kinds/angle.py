"""Angles, such as the wind's direction: a mixture of von Mises distributions."""

import math

import torch
from numpy.polynomial import Chebyshev, Polynomial
from scipy.special import i0e
from torch import Tensor, nn

from teb_deploy.nn.kinds.family import TINY, Family, Parameters, log_mixture
from teb_deploy.schema import COMPONENTS

_COUNT = COMPONENTS["angle"]
_LEAST_SQUARED_LENGTH = 1e-24
"""It keeps the direction of a vector of length zero from being NaN."""
_NEWTON_STEPS = 3
"""Each cubes the error of a direction, which starts under 0.34 radians."""
_KNEE = 3.0
_BESSEL_TERMS = (
    Chebyshev.interpolate(lambda t: i0e(_KNEE / t - _KNEE) / t**0.5, deg=8, domain=[0, 1])
    .convert(kind=Polynomial)
    .coef.tolist()
)
"""exp(−κ)·I₀(κ) falls as 1/√κ. Over √t, it is nearly a polynomial in t = knee / (knee + κ)."""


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
        x = precision * _cos(turned) + pull * pull_x
        y = precision * turned.sin() + pull * pull_y
        direction, concentration = _polar(x, y)
        return odds / odds.sum(0), direction / self.to_radians, concentration

    def around(self, raw: Tensor, origin: Tensor, length: Tensor, floor: Tensor) -> Parameters:
        weight, direction, concentration = self.resolve(raw, origin, length)
        least_variance = (floor * self.to_radians).square()
        return weight, direction, concentration / (1 + concentration * least_variance)

    def log_prob(self, parameters: Parameters, outcome: Tensor) -> Tensor:
        weight, direction, concentration = parameters
        closeness = _cos((outcome - direction) * self.to_radians) - 1
        density = (concentration * closeness).exp() / (self.turn * _scaled_bessel(concentration))
        return log_mixture(weight, density)

    def moments(self, parameters: Parameters) -> tuple[Tensor, Tensor]:
        """The circular mean, and the angular deviation √(2(1 − R)) for a resultant of length R."""
        weight, direction, concentration = parameters
        # Amos's bound on I₁/I₀, which is exact for small and for large κ.
        length = weight * concentration / (0.5 + (concentration * concentration + 2.25).sqrt())
        radians = direction * self.to_radians
        mean, resultant = _polar((length * _cos(radians)).sum(0), (length * radians.sin()).sum(0))
        deviation = (2 * (1 - resultant)).clamp(min=TINY).sqrt()
        return self._wrap(mean / self.to_radians, self.start), deviation / self.to_radians

    def _wrap(self, angle: Tensor, start: float) -> Tensor:
        # ONNX Runtime has no floor in float64, and the number of turns is small.
        return angle - self.turn * ((angle - start) / self.turn).float().floor().double()


def _cos(radians: Tensor) -> Tensor:
    """ONNX Runtime has a sine in float64, but not every version has a cosine."""
    return (radians + math.pi / 2).sin()


def _polar(x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    """Direction and length. ONNX Runtime has no arctangent on a GPU, so this is Newton's method."""
    length = (x * x + y * y).clamp(min=_LEAST_SQUARED_LENGTH).sqrt()
    cosine, sine = x / length, y / length
    angle = math.pi / 2 * torch.where(sine < 0, cosine - 1, 1 - cosine)
    for _ in range(_NEWTON_STEPS):
        angle = angle + sine * _cos(angle) - cosine * angle.sin()
    return angle, length


def _scaled_bessel(concentration: Tensor) -> Tensor:
    """exp(−κ)·I₀(κ), within 0.01%. ONNX has no such operator."""
    t = _KNEE / (_KNEE + concentration)
    total = t * _BESSEL_TERMS[-1]
    for term in reversed(_BESSEL_TERMS[1:-1]):
        total = (total + term) * t
    return (total + _BESSEL_TERMS[0]) * t.sqrt()
