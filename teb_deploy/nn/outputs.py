"""Likelihoods that one tensor describes: the paper's Gaussian and Bernoulli, and classes."""

import math

import torch
from torch import Tensor, nn

from teb_deploy.nn.layers import constant
from teb_deploy.nn.likelihoods import (
    PAPER_VARIANCE,
    Forecast,
    Likelihood,
    OutcomeUnits,
    Report,
    leading,
)


class _Simple(Likelihood):
    """A forecast is (variants, batch, horizon × `per_lead`)."""

    def __init__(self, horizon: int, per_lead: int) -> None:
        super().__init__()
        self.size, self.memory_size = horizon * per_lead, 2 * per_lead
        self.per_lead = self.values = per_lead

    def report(self, forecast: Forecast, units: OutcomeUnits | None) -> Report:
        mean, deviation = self.moments(forecast)
        if units:
            mean, deviation = mean * units.spread + units.centre, deviation * units.spread
        return Report(
            mean, deviation, forecast[0].transpose(0, 1).unflatten(2, (-1, self.per_lead))
        )

    def gain(self, memory: Tensor, outcome: Tensor, units: OutcomeUnits | None) -> Tensor:
        outcome = leading(outcome.flatten(1), self.values)
        if units:
            outcome = (outcome - units.centre) / units.spread
        recalled = (memory.unflatten(1, (2, self.per_lead)).transpose(0, 1),)
        informed, blind = self.log_prob(recalled, outcome).split(1)
        return (informed - blind).sum((0, 2))


class FixedGaussian(_Simple):
    """Independent normals of the paper's variance. A `bounded` mean stays between 0 and 1."""

    def __init__(self, horizon: int, values: int, bounded: bool = False) -> None:
        super().__init__(horizon, values)
        self.bounded = bounded

    def resolve(self, raw: Tensor, origin: Tensor | None) -> Forecast:
        return (raw.sigmoid() if self.bounded else raw,)

    def log_prob(self, forecast: Forecast, outcome: Tensor) -> Tensor:
        error = outcome - forecast[0]
        return error * error * (-0.5 / PAPER_VARIANCE) - math.log(2 * math.pi * PAPER_VARIANCE) / 2

    def moments(self, forecast: Forecast) -> tuple[Tensor, Tensor]:
        return forecast[0], forecast[0] * 0 + math.sqrt(PAPER_VARIANCE)


class Bernoulli(_Simple):
    """Each value in [0, 1] as the chance of a bit. The `unscored` ones count for nothing."""

    def __init__(self, horizon: int, values: int, unscored: tuple[int, ...] = ()) -> None:
        super().__init__(horizon, values)
        self.scored = constant([float(i not in unscored) for i in range(values)] * horizon)

    def resolve(self, raw: Tensor, origin: Tensor | None) -> Forecast:
        return (raw,)

    def log_prob(self, forecast: Forecast, outcome: Tensor) -> Tensor:
        log_prob = outcome * forecast[0] - nn.functional.softplus(forecast[0])
        return log_prob * leading(self.scored, outcome.shape[1])

    def moments(self, forecast: Forecast) -> tuple[Tensor, Tensor]:
        # This form keeps its precision where the chance rounds to 1.
        odds = (forecast[0].abs() / -2).exp()
        return forecast[0].sigmoid(), odds / (1 + odds * odds)


class Categorical(_Simple):
    """One class a step. An outcome is the class's index, and the mean is each class's chance."""

    def __init__(self, horizon: int, classes: int) -> None:
        super().__init__(horizon, classes)
        self.values, self.classes = 1, constant(range(classes), torch.float32)

    def resolve(self, raw: Tensor, origin: Tensor | None) -> Forecast:
        return (raw.unflatten(2, (-1, self.per_lead)).log_softmax(-1).flatten(2),)

    def log_prob(self, forecast: Forecast, outcome: Tensor) -> Tensor:
        of_each_class = forecast[0] * self.as_input(outcome)
        return of_each_class.unflatten(2, (-1, self.per_lead)).sum(-1)

    def moments(self, forecast: Forecast) -> tuple[Tensor, Tensor]:
        chance = forecast[0].exp()
        return chance, (chance * (1 - chance)).clamp(min=1e-4).sqrt()

    def as_input(self, future: Tensor) -> Tensor:
        return (future[..., None] == self.classes).float().flatten(1)
