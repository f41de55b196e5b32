"""A number that stops at a floor or a ceiling, as rain does at 0 and humidity at 100."""

import math
from typing import Self

import numpy as np

from teb_deploy.data.recording import Array
from teb_deploy.runtime.distributions.marginal import TINY, Marginal, two_sided
from teb_deploy.runtime.distributions.quadrature import discrete_divergence
from teb_deploy.runtime.distributions.real import StudentMixture
from teb_deploy.schema import Bounds


class CensoredMixture(Marginal):
    """A `StudentMixture`, all of whose chance beyond a bound is a mass at that bound."""

    def __init__(self, parameters: Array, freedom: tuple[float, ...], bounds: Bounds) -> None:
        super().__init__(parameters)
        self.uncensored, self.bounds = StudentMixture(parameters, freedom), bounds
        self.floor, self.ceiling = bounds

    def take(self, forecasts: Array) -> Self:
        return type(self)(self.parameters[:, forecasts], self.uncensored.freedom, self.bounds)

    def log_prob(self, points: Array) -> Array:
        """A reading beyond a bound counts as on it, as a sensor's offset can give one."""
        points = points.clip(*self.bounds)
        log_prob = self.uncensored.log_prob(points)
        for bound, log_mass in self._log_masses_at_bounds().items():
            log_prob = np.where(points == bound, log_mass, log_prob)
        return log_prob

    def tails(self, points: Array) -> tuple[Array, Array]:
        at_most, above = self.uncensored.tails(points)
        is_under, is_over = points < self.floor, points >= self.ceiling
        is_outside = is_under | is_over
        return np.where(is_outside, is_over, at_most), np.where(is_outside, is_under, above)

    def tail_chance(self, points: Array) -> Array:
        at_most, above = self.uncensored.tails(points.clip(*self.bounds))
        return two_sided(
            np.where(points < self.ceiling, at_most, 1), np.where(points > self.floor, above, 1)
        )

    def quantile(self, levels: Array) -> Array:
        return self.uncensored.quantile(levels).clip(*self.bounds)

    def divergence(self, other: Self) -> Array:
        at_bounds = [np.hstack([*each._log_masses_at_bounds().values()]) for each in (self, other)]
        inside = self.uncensored.log_masses(other.uncensored, self.bounds)
        return discrete_divergence(*np.concatenate([at_bounds, inside], 2, dtype=inside.dtype))

    def _log_masses_at_bounds(self) -> dict[float, Array]:
        """By each bound that there is: (forecasts, 1)."""
        beyond = {self.floor: self.uncensored.cdf, self.ceiling: self.uncensored.chance_above}
        return {
            bound: np.log(chance(np.array([bound])) + TINY)
            for bound, chance in beyond.items()
            if math.isfinite(bound)
        }
