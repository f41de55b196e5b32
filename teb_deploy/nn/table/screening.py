"""Which of a row's values are measurements, and which of those can be believed."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from teb_deploy.nn.layers import UNBOUNDED, constant
from teb_deploy.nn.table.recall import Recall, running_mean
from teb_deploy.schema import Signal

SPAN = 8
"""In rows. A new level is believed after about so many, and sooner the nearer it lies."""
ABSURD = 2.5
"""An absurd value lies this much further out than a wild one. An epidemic's wave came near that."""
_SHARE_OF_TWO_ROWS = 2 / SPAN
"""A running mean that has taken two values has just under this share of its full weight."""
_NO_SHARE = 1e-6
"""It keeps the mean of no values at 0."""


class Presence(nn.Module):
    """Which values are measurements: finite, within bounds, no code, and of a known class."""

    def __init__(self, signal: Signal) -> None:
        super().__init__()
        columns = signal.columns
        self.has_classes = any(column.classes for column in columns)
        self.classes = constant([len(column.classes) for column in columns], torch.float64)
        # A column with fewer codes than the others is padded with one that no value can have.
        most = max(len(column.codes) for column in columns)
        codes = [[*c.codes, *[UNBOUNDED] * (most - len(c.codes))] for c in columns]
        self.codes = constant(np.transpose(codes), torch.float64)
        self.limit = nn.Buffer(torch.full((len(columns),), UNBOUNDED, dtype=torch.float64))
        """The size past which a number is a fault's code, and no measurement."""

    def forward(self, values: Tensor) -> Tensor:
        is_present = values.abs() < self.limit  # This is false for NaN.
        for code in self.codes:
            is_present = is_present & (values != code)
        if self.has_classes:
            # ONNX Runtime has no floor in float64.
            is_whole = values.float().floor().double() == values
            is_class = is_whole & (values >= 0) & (values < self.classes)
            is_present = is_present & (is_class | (self.classes == 0))
        return is_present


class Screened(NamedTuple):
    """Each is (batch, columns)."""

    is_impossible: Tensor
    is_wild: Tensor
    is_absurd: Tensor
    """Whether it is so wild that not even a flood or an outbreak would explain it, or is wild and
    a column's first value."""
    drawn_in: Tensor
    """The values, with a wild one brought back to the furthest that would not have been."""
    doubt: Tensor
    """From 0 to 1: the square of what was cut off a value, over what is left of it."""
    strangeness: Tensor
    """The logarithm of how many times further out than the training rows a believed value lies."""
    disowns_first: Tensor
    """Whether this is a column's second value, and shows that its first was wild. Where a column
    has no usual size, nothing else could."""


class Plausibility(nn.Module):
    """A value is impossible beyond its column's bounds, as a flow of −999 is.

    It is wild if it lies several times as far out as both the training rows and the latest rows.
    So a column may grow without end, as long as it does not leap.
    """

    def __init__(self, columns: int, known_series: int) -> None:
        super().__init__()
        self.low, self.high = (
            nn.Buffer(torch.full((columns,), bound, dtype=torch.float64))
            for bound in (-UNBOUNDED, UNBOUNDED)
        )
        self.limits = nn.Buffer(torch.ones(1 + known_series, 4, columns, dtype=torch.float64))
        """For an unknown series and then each known one: the centre; how far from it the training
        rows went; the logarithm of the leeway beyond that; and 1 where a stream's values are
        expected to have those rows' size."""
        self.numbers = constant(range(1, 1 + known_series), torch.float64)
        self.rate = constant(1 / SPAN, torch.float64)

    def forward(
        self, values: Tensor, has_value: Tensor, series: Tensor | None, recall: Recall
    ) -> Screened:
        limits = self.limits
        if series is not None:
            is_known = (series == self.numbers).double()
            is_series = torch.cat([1 - is_known.sum(1, keepdim=True), is_known], 1)
            limits = (is_series @ limits.flatten(1)).unflatten(1, (4, -1))
        centre, farthest, log_leeway, scepticism = limits.unbind(1)

        is_impossible = has_value & ((values < self.low) | (values > self.high))
        counts, apart = has_value & ~is_impossible, values - centre
        log_excess = (apart.abs() / farthest).clamp(min=1).log()
        of_late, share = running_mean(recall, log_excess, counts.double(), self.rate)
        # At the start of a stream, the training rows count as one more of its latest.
        of_late = of_late * share / (share + scepticism * self.rate * (1 - share) + _NO_SHARE)
        too_far = log_excess - of_late - log_leeway
        times_too_far = too_far.relu().exp()
        is_wild = counts & (too_far > 0)
        # A sensor that starts up often sends nonsense, and every mean would begin at that value.
        is_first = share <= self.rate  # One value alone gives a mean just this share.
        is_absurd = is_wild & (is_first | (too_far > math.log(ABSURD)))
        doubt = (times_too_far - 1).clamp(max=1).square() * counts.double()
        strangeness = scepticism * log_excess * (counts & ~is_absurd).double()
        drawn_in = centre + apart / times_too_far
        is_second = counts & (scepticism == 0) & (share < _SHARE_OF_TWO_ROWS)
        disowns_first = is_second & (of_late - log_excess > log_leeway)
        return Screened(
            is_impossible, is_wild, is_absurd, drawn_in, doubt, strangeness, disowns_first
        )
