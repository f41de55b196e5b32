"""Numbers that stop at a floor or a ceiling, as rain does at 0 and humidity at 100."""

import math

import torch
from torch import Tensor, nn

from teb_deploy.answers.distributions.marginal import TINY
from teb_deploy.answers.distributions.student import REACH
from teb_deploy.nn.kinds.family import Parameters, by_component, log_mixture
from teb_deploy.nn.kinds.real import FREEDOM, StudentMixture
from teb_deploy.nn.layers import constant
from teb_deploy.schema import Bounds

_MOST_BEYOND = 0.2
"""The chance of a bound from which a forecast no longer counts toward the tracker of spreads."""


class _Bound(nn.Module):
    """A floor or a ceiling. Measured inward from it, either one is a floor at zero."""

    def __init__(self, value: float, is_ceiling: bool) -> None:
        super().__init__()
        self.value, self.is_ceiling = constant([value], torch.float64), is_ceiling
        self.is_zero = value == 0

    def inward(self, values: Tensor) -> Tensor:
        if self.is_ceiling:
            return self.value - values
        return values if self.is_zero else values - self.value

    def outward(self, distances: Tensor) -> Tensor:
        """Undo `inward`."""
        if self.is_ceiling:
            return self.value - distances
        return distances if self.is_zero else distances + self.value


class CensoredMixture(StudentMixture):
    """A Student mixture U, whose share beyond a bound becomes the chance of exactly that bound.

    So it starts from any prior's forecast of a real number. The bounds are in the data's units,
    and only a floor at zero is the same in standard units.
    """

    def __init__(self, outputs: int, bounds: Bounds) -> None:
        super().__init__(outputs, FREEDOM)
        floor, ceiling = bounds
        has_floor = math.isfinite(floor)
        self.bound = _Bound(floor if has_floor else ceiling, is_ceiling=not has_floor)
        has_both = has_floor and math.isfinite(ceiling)
        self.opposite = _Bound(ceiling, is_ceiling=True) if has_both else None
        """The ceiling, where `bound` is a floor and there are both."""
        self.nu = by_component(list(FREEDOM))

    def log_prob(self, parameters: Parameters, outcome: Tensor) -> Tensor:
        """A density within the bounds, and a chance at each. A value beyond one counts as on it."""
        weight, location, scale = parameters
        location, outcome = self._from_nearer_bound(location, outcome)
        if location.requires_grad and (outcome > 0).all():
            # Training on rows that never touch a bound is quicker this way.
            return super().log_prob((weight, location, scale), outcome)
        student, width = self.student, scale * self.student.width_per_scale
        height = _height(location, width)
        density = student.density(student.base(outcome.clamp(min=0) / width - height))
        mills_ratio = student.mills_ratio(height, student.base(height))
        return log_mixture(
            weight, density * torch.where(outcome > 0, width.reciprocal(), mills_ratio)
        )

    def moments(self, parameters: Parameters) -> tuple[Tensor, Tensor]:
        weight, location, scale = parameters
        means, variances, lift = self._moments_above_zero(self.bound.inward(location), scale)
        if self.opposite:
            # The two bounds cut off different tails, so what each takes from the moments adds up.
            _, under, drop = self._moments_above_zero(self.opposite.inward(location), scale)
            means = means - drop
            variances = variances + under - scale * scale * self.variance + 2 * lift * drop
        mean = (weight * means).sum(0).clamp(min=0)
        apart = means - mean
        deviation = (weight * (apart * apart + variances)).sum(0).clamp(min=TINY).sqrt()
        mean = self.bound.outward(mean)
        return mean.minimum(self.opposite.value) if self.opposite else mean, deviation

    def remoteness(self, parameters: Parameters, outcome: Tensor) -> tuple[Tensor, Tensor]:
        """An outcome on a bound has no one rank, so a forecast that expects one tells nothing."""
        remoteness, tells = super().remoteness(parameters, outcome)
        for bound in filter(None, (self.bound, self.opposite)):
            rank = self.rough_rank(parameters, bound.value)
            beyond = 1 - rank if bound.is_ceiling else rank
            tells = tells * (1 - beyond / _MOST_BEYOND).clamp(min=0)
        return remoteness, tells

    def _from_nearer_bound(self, location: Tensor, outcome: Tensor) -> tuple[Tensor, Tensor]:
        """Both, measured inward from the bound that the outcome is nearer to."""
        inner_location, inner_outcome = self.bound.inward(location), self.bound.inward(outcome)
        if not self.opposite:
            return inner_location, inner_outcome
        under_ceiling = self.opposite.inward(outcome)
        is_high = under_ceiling < inner_outcome
        return (
            torch.where(is_high, self.opposite.inward(location), inner_location),
            torch.where(is_high, under_ceiling, inner_outcome),
        )

    def _moments_above_zero(self, location: Tensor, scale: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Each component's mean and variance of max(0, U), and how far that lifts U's mean."""
        width = scale * self.student.width_per_scale
        height = _height(location, width)
        base = self.student.base(height)
        density = self.student.density(base)
        below = density * self.student.mills_ratio(height, base)
        # For each component, this is the integral of U − location over all U above zero.
        partial_mean = width * density * base / (self.nu - 1)
        # Working from the lift keeps a narrow forecast's variance accurate, where the mean square
        # less the squared mean would not.
        lift = partial_mean - location * below
        means = location + lift
        squares = width * width * (1 - below) - location * partial_mean
        return means, squares / (self.nu - 2) - means * lift, lift


def _height(location: Tensor, width: Tensor) -> Tensor:
    """How many of its widths each component lies above zero."""
    return (location / width).clamp(min=REACH[0])
