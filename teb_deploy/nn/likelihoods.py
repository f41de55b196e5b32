"""Output distributions d(y'|z, c).

A likelihood handles several variants of a forecast at once, such as with the source and without.
Outcomes and results have all leads side by side on their last axis: horizon × values.
"""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

from torch import Tensor, nn

PAPER_VARIANCE = 0.1
"""The fixed variance of the paper's Gaussian outputs (its appendix B)."""

Forecast = tuple[Any, ...]
"""A distribution's parameters, in whatever layout suits the likelihood that made them."""


class OutcomeUnits(NamedTuple):
    """data = standard × spread + centre. Each broadcasts to (batch, horizon × values)."""

    centre: Tensor
    spread: Tensor


class Report(NamedTuple):
    """A forecast as a stream gives it out."""

    mean: Tensor
    deviation: Tensor
    """Both in the data's units: (variants, batch, horizon × values)."""
    distribution: Tensor
    """(batch, variants, horizon, parameters). A stream keeps its first lead, for `gain`."""


class Likelihood(nn.Module, ABC):
    size: int
    """Of a decoder's raw output."""
    values: int
    """How many of a step's values are forecast: its leading ones."""
    memory_size: int
    """Of the first lead of a report's distribution, for two variants."""
    calibrated = False
    """Whether the distribution is fitted to the data, so that mean gain is a transfer entropy."""
    freedom: tuple[float, ...] = ()
    """See `ModelInfo.freedom`."""

    @abstractmethod
    def resolve(self, raw: Tensor, origin: Tensor | None) -> Forecast:
        """From raw outputs, (variants, batch, `size`), to a forecast in standard units."""

    @abstractmethod
    def log_prob(self, forecast: Forecast, outcome: Tensor) -> Tensor:
        """Of each value of `outcome`, (batch, values): (variants, batch, values)."""

    @abstractmethod
    def moments(self, forecast: Forecast) -> tuple[Tensor, Tensor]:
        """Mean and standard deviation: (variants, batch, horizon × values)."""

    @abstractmethod
    def report(self, forecast: Forecast, units: OutcomeUnits | None) -> Report: ...

    @abstractmethod
    def gain(self, memory: Tensor, outcome: Tensor, units: OutcomeUnits | None) -> Tensor:
        """Log-likelihood of the next step under the first variant, less the second's: (batch,).

        `memory` is (batch, `memory_size`), and `outcome` is in the data's units.
        """

    def as_input(self, future: Tensor) -> Tensor:
        """The future as a network's input."""
        return future


def leading(tensor: Tensor, count: int) -> Tensor:
    """The first `count` entries of the last axis, with no graph node where that is all of them."""
    return tensor if tensor.shape[-1] == count else tensor[..., :count]
