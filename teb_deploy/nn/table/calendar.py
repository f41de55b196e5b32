"""The terms that are read from a row's time."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from teb_deploy.nn.layers import constant
from teb_deploy.nn.table.terms import USUAL_WEIGHT
from teb_deploy.schema import Cycle


class CalendarTerms(nn.Module):
    """The sine and cosine of each harmonic of the calendar's cycles."""

    def __init__(self, cycles: Sequence[Cycle]) -> None:
        super().__init__()
        rates = [2 * math.pi * n / cycle.seconds for cycle in cycles for n in cycle.harmonics]
        self.frequencies = constant(rates * 2, torch.float64)
        self.phases = constant([0.0] * len(rates) + [math.pi / 2] * len(rates), torch.float64)
        self.weights = [USUAL_WEIGHT] * (2 * len(rates))

    def forward(self, time: Tensor) -> Tensor:
        return (time * self.frequencies + self.phases).sin()
