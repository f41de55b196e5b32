"""The terms that are read from each kind of column, chosen to carry over to later rows.

A slow column is read by its steps, whose sizes recur even where its levels do not. A term that
would reach before the start of a stream is 0.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from teb_deploy.nn.layers import UNBOUNDED, constant
from teb_deploy.nn.table.memory import SPANS, Turns
from teb_deploy.nn.table.standard import Standard
from teb_deploy.schema import Column, Signal

USUAL_WEIGHT = 0.5
"""Before it sees the rows, a regression expects this much of a term, where it expects 1 of the
newest value, 1/2 of the one before, and so on."""
_LARGEST_SQUARE = 25.0
"""Five standard units. A parabola is not to be followed much further than the usual rows go."""
SEASONS_AVERAGED = 3
"""The mean of a few seasons is less noisy than the last one, and less misled by a holiday."""


class Channels(nn.Module):
    """Columns as plain numbers: a class as one-hot, and an angle as its sine and cosine."""

    def __init__(self, columns: Sequence[Column]) -> None:
        super().__init__()
        slots = [(at, k) for at, c in enumerate(columns) for k in range(2 if c.turn else c.width)]
        owners = [columns[at] for at, _ in slots]
        self.size = len(slots)
        self.has_classes = any(column.classes for column in columns)
        self.has_angles = any(column.turn for column in columns)
        self.column = constant([at for at, _ in slots])
        """Where each channel comes from."""
        self.level = constant([k for _, k in slots], torch.float64)
        self.is_class = constant([bool(column.classes) for column in owners])
        self.is_angle = constant([bool(column.turn) for column in owners])
        turns = [column.turn[1] - column.turn[0] if column.turn else 1 for column in owners]
        self.frequency = constant([2 * math.pi / turn for turn in turns], torch.float64)
        self.plain = [at for at, c in enumerate(owners) if not (c.classes or c.turn)]
        """The channels that are their columns as they stand."""

    def repeated(self, by_column: Tensor) -> Tensor:
        return by_column.index_select(-1, self.column)

    def forward(self, values: Tensor) -> Tensor:
        values = self.repeated(values)
        if self.has_classes:
            values = torch.where(self.is_class, (values == self.level).double(), values)
        if self.has_angles:
            waves = (values * self.frequency + self.level * (math.pi / 2)).sin()
            values = torch.where(self.is_angle, waves, values)
        return values


class ColumnTerms(nn.Module):
    """Of source or given columns: their lags, their running means, and what is known ahead."""

    def __init__(
        self, signal: Signal, lags: Sequence[int], horizon: int, *, means: bool = True
    ) -> None:
        super().__init__()
        self.channels = channels = Channels(signal.columns)
        self.lags, self.references = constant(lags), constant(_references(lags))
        self.is_lagged = constant([[lag > 0] for lag in lags], torch.float64)
        self.plain = constant(channels.plain if means else [], torch.int64)
        """The channels whose running means are read."""

        self.centre = nn.Buffer(torch.zeros(channels.size, dtype=torch.float64))
        self.is_smooth = nn.Buffer(torch.zeros(channels.size, dtype=torch.float64))
        """1 for a channel that is read by its steps, and by its newest level."""
        self.drifts = nn.Buffer(torch.zeros(channels.size, dtype=torch.float64))
        """1 for one whose level is not read at all."""

        ahead = [at for at, column in enumerate(signal.columns) if column.ahead]
        self.leads = Channels([signal.columns[at] for at in ahead]) if ahead else None
        self.ahead_columns = constant(ahead, torch.int64)
        owners = [at for at, c in enumerate(signal.columns) for _ in range(Channels([c]).size)]
        ahead_channels = [channel for channel, at in enumerate(owners) if at in ahead]
        self.ahead_channels = constant(ahead_channels, torch.int64)

        others = len(SPANS) * len(self.plain) + 2 * horizon * len(ahead_channels)
        self.weights = [1 / (rank + 1) for rank in range(len(lags)) for _ in range(channels.size)]
        self.weights += [USUAL_WEIGHT] * others
        """For each term, how much a regression expects of it."""
        self.owners = owners * len(lags) + [owners[at] for at in channels.plain if means] * len(
            SPANS
        )
        self.owners += [owners[at] for at in ahead_channels] * 2 * horizon
        """For each term, the column that it is read from."""

    def forward(self, role: Standard, usual: Tensor | None = None) -> Tensor:
        """(batch, terms). What is `usual` at each lag is taken off the columns first."""
        channels, columns, values = self.channels, role.columns, role.at(self.lags)
        levels = channels(values if usual is None else values - usual) - self.centre
        is_step = self.is_smooth * self.is_lagged + self.drifts * (1 - self.is_lagged)
        lagged = levels - is_step * levels.index_select(1, self.references)
        parts = [lagged * channels.repeated(columns.is_known(self.lags).double())]

        reference = self.centre + self.is_smooth * levels[:, :1]
        if len(self.plain):
            sums = (channels.repeated(role.means()) - reference) * channels.repeated(columns.shares)
            parts.append(sums.index_select(-1, self.plain))
        if self.leads:
            later = self.leads(role.standard_ahead(self.ahead_columns))
            centre, reference, drifts = (
                each.index_select(-1, self.ahead_channels)
                for each in (self.centre, reference, self.drifts)
            )
            # A response such as that of demand to temperature is U-shaped, at every lead.
            squares = (later - centre).square().clamp(max=_LARGEST_SQUARE) * (1 - drifts)
            parts += [later - reference, squares]
        return torch.cat([part.flatten(1) for part in parts], 1)


class TargetTerms(nn.Module):
    """Of each target by itself: how far its lags and running means lie from its newest value."""

    def __init__(self, signal: Signal, lags: Sequence[int]) -> None:
        super().__init__()
        self.turns = Turns(signal)
        self.lags, self.references = constant(lags), constant(_references(lags)[1:], torch.int64)
        self.has_means = constant([not c.turn for c in signal.columns], torch.float64)
        self.farthest = nn.Buffer(torch.full((signal.size,), UNBOUNDED, dtype=torch.float64))
        """The most that a running sum counts for. A wild value lingers in those for long."""
        self.weights = [1 / rank for rank in range(1, len(lags))] + [1.0] * len(SPANS)

    def forward(self, target: Standard) -> Tensor:
        """(batch, terms, targets)."""
        levels, columns = target.at(self.lags), target.columns
        apart = (target.means() - levels[:, :1]).maximum(-self.farthest).minimum(self.farthest)
        sums = apart * columns.shares * self.has_means
        if not len(self.references):
            return sums
        steps = self.turns(levels.index_select(1, self.references) - levels[:, 1:])
        return torch.cat([steps * columns.is_known(self.lags[1:]).double(), sums], 1)


class Season(NamedTuple):
    """Each has the last season, and then the mean of the last few, along its second axis."""

    moves: Tensor
    """(batch, 2, horizon, targets): what the target did over the horizon from this phase."""
    context: Tensor
    """(batch, 4, targets): how far it then lay from where it is now, and its step into there."""
    share: Tensor
    """(batch, 1, targets): the share of those seasons that the stream has seen."""


class SeasonTerms(nn.Module):
    """Of each target by itself: what it did a whole number of periods ago."""

    def __init__(
        self, signal: Signal, period: int, history: int, horizon: int, leads: Sequence[int]
    ) -> None:
        """`leads` count from 0."""
        super().__init__()
        self.turns, self.horizon = Turns(signal), len(leads)
        starts = season_lags(period, history, horizon)
        self.count = len(starts)
        self.oldest = constant([start + 1 for start in starts])
        offsets = [-1, 0, *(lead + 1 for lead in leads)]
        self.lags = constant([start - offset for start in starts for offset in offsets])

    def forward(self, target: Standard) -> Season:
        levels = target.at(self.lags).unflatten(1, (self.count, -1))
        before, start, later = levels.split([1, 1, self.horizon], 2)
        newest = target.newest()[:, None]
        is_known = target.columns.is_known(self.oldest).double()[:, :, None]
        changes = torch.cat([later - start, start - newest, start - before], 2)
        changes = self.turns(changes) * is_known
        seen = is_known.sum(1, keepdim=True)
        both = torch.cat([changes[:, :1], changes.sum(1, keepdim=True) / seen.clamp(min=1)], 1)
        moves, context = both.split([self.horizon, 2], 2)
        return Season(moves, context.flatten(1, 2), seen[:, 0] / self.count)


def season_lags(period: int, history: int, horizon: int) -> list[int]:
    """The multiples of `period` that a whole horizon has followed, and that `history` holds."""
    multiples = (first_season_lag(period, horizon) + period * n for n in range(SEASONS_AVERAGED))
    return [lag for lag in multiples if lag + 2 <= history]


def first_season_lag(period: int, horizon: int) -> int:
    return period * math.ceil(horizon / period)


def _references(lags: Sequence[int]) -> list[int]:
    """For each lag, the place of the one that it is compared with: the next newer, or else 0."""
    return [at - 1 if at and lags[at - 1] == lag - 1 else 0 for at, lag in enumerate(lags)]
