"""A number that stops at a floor or a ceiling, as rain does at 0 and humidity at 100."""

import math
from dataclasses import dataclass

import numpy as np

from teb_deploy.answers.distributions.marginal import Marginal, safe_log, stacked, two_sided
from teb_deploy.answers.distributions.quadrature import discrete_divergence
from teb_deploy.answers.distributions.real import StudentMixture
from teb_deploy.answers.distributions.special import directions
from teb_deploy.answers.distributions.student import Components
from teb_deploy.data.recording import Array
from teb_deploy.schema import Bounds


@dataclass(frozen=True)
class CensoredMixture(Marginal):
    """A `StudentMixture`, all of whose chance beyond a bound is a mass at that bound."""

    uncensored: StudentMixture
    bounds: Bounds

    def log_prob(self, parameters: Array, points: Array) -> Array:
        """A reading beyond a bound counts as on it, as a sensor's offset can give one."""
        points = self._within(points)
        log_prob = self.uncensored.log_prob(parameters, points)
        log_masses = self._log_masses_at_bounds(parameters[..., None])
        for place, bound in enumerate(filter(math.isfinite, self.bounds)):
            log_prob = np.where(points == bound, log_masses[:, place], log_prob)
        return log_prob

    def tails(self, parameters: Array, points: Array) -> Array:
        floor, ceiling = self.bounds
        is_under, is_over = points < floor, points >= ceiling
        outside = stacked(is_over, is_under).astype(float)
        return np.where(is_under | is_over, outside, self.uncensored.tails(parameters, points))

    def tail_chance(self, parameters: Array, points: Array) -> Array:
        """From a bound, the tail that leads inward holds all the chance."""
        points = self._within(points)
        leads_inward = points == np.array(self.bounds[::-1])[:, None]
        return two_sided(self.uncensored.tails(parameters, points) + leads_inward)

    def quantiles(self, parameters: Array, levels: Array) -> Array:
        return self._within(self.uncensored.quantiles(parameters, levels))

    def exact_quantiles(self, parameters: Array, levels: Array) -> Array:
        return self._within(self.uncensored.exact_quantiles(parameters, levels))

    def divergence(self, pairs: Array) -> Array:
        inside = self.uncensored.log_masses(pairs, self._within(self.uncensored.cuts(pairs)))
        at_bounds = self._log_masses_at_bounds(pairs).astype(inside.dtype)
        return discrete_divergence(np.concatenate([inside, at_bounds], 2))

    def _within(self, points: Array) -> Array:
        floor, ceiling = self.bounds
        raised = points.clip(min=floor) if math.isfinite(floor) else points
        return raised.clip(max=ceiling) if math.isfinite(ceiling) else raised

    def _log_masses_at_bounds(self, parameters: Array) -> Array:
        """The bounds that there are go along the last axis, on which `parameters` has length 1."""
        exists = np.isfinite(self.bounds)
        bounds, outward = np.array(self.bounds)[exists], directions(0)[exists]
        return safe_log(Components.of(self.uncensored.freedom, parameters, outward).beyond(bounds))
