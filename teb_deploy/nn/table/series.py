"""`series-prior`: one network that forecasts any scalar series from the shape of its own past.

It reads every value as a distance from the newest, in units of the series' recent steps. So it has
no use for a level or a unit, and a series that grows or shrinks looks the same throughout.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from teb_deploy.nn.kinds.real import FIRST_OFFSETS, FIRST_SCALES, FREEDOM
from teb_deploy.nn.layers import constant, hidden_layers, zero_linear
from teb_deploy.nn.series import fourier_matrices
from teb_deploy.nn.table.members import compressed
from teb_deploy.nn.table.terms import SEASONS_AVERAGED, first_season_lag
from teb_deploy.schema import MAX_HISTORY

WINDOW = 96
"""The newest rows, which are read whatever the seasons are."""
MASKED = 8
"""The rows of which it is told whether they were blank. Older blanks are read as filled in."""
PERIODS = 2
KNOTS = (1, 2, 3, 4, 6, 9, 13, 18, 24, 48)
"""The leads for which the network has outputs. Others lie between these, or repeat the last."""

_STEPS_READ, _LEVELS_READ, _CORRELATIONS = 40, 28, 28
"""Of the window. A day of hourly rows fits in each, with a few to spare."""
_ALIGNED, _RESIDUALS_READ = 24, 4
"""The steps that are compared with those of a season ago, and the differences that are inputs."""
_SIZE_SPANS = (4, 16, 64)
"""In rows: the time constants over which the size of a step is averaged."""
_LEAST_SIZE = 0.01
"""In usual steps. It keeps a flat window's unit from being 0, and lets a series shrink far."""
_LEAST_STEP = 0.05
"""In recent steps. It is added to each size of which a season's features take the logarithm."""
_USUAL_LOG_ROWS = 3
"""It centres the feature that says how many rows have been seen."""
_VIEWS = 2 * PERIODS
"""Of each period: the last season, and the mean of the last few."""
_GUIDES = 2 * _VIEWS + 2
"""The moves that the network mixes: each view's own, each view's return to the level that it had,
and the returns to a quick and a slow mean."""
_COMPONENTS = len(FREEDOM)


class Glimpse(NamedTuple):
    """What is read of a batch of series. Values are less the newest, and in usual steps.

    What a stream has not seen is NaN.
    """

    window: Tensor
    """(batch, `WINDOW`), newest first."""
    is_blank: Tensor
    """(batch, `MASKED`)."""
    seasons: Tensor
    """(batch, `PERIODS`, seasons, values), at the lags that `season_lags` gives."""


class Outlook(NamedTuple):
    """A forecast of a real number, in usual steps."""

    move: Tensor
    """(batch, leads): its mean, less the newest value."""
    length: Tensor
    raw: Tensor
    """(batch, leads, a `StudentMixture`'s raw outputs), in those lengths."""


def periods_read(periods: Sequence[int]) -> list[int]:
    """One that no history holds stands in for each that is lacking."""
    return [*periods, *[MAX_HISTORY] * PERIODS][:PERIODS]


def rows_read(periods: Sequence[int], horizon: int) -> int:
    """The history that it makes use of."""
    by_period = (season_lags(period, horizon, ()) for period in periods_read(periods))
    needs = [max(lags) + 1 for by_season in by_period for lags in by_season]
    return max(rows for rows in (WINDOW, *needs) if rows <= MAX_HISTORY)


def season_lags(period: int, horizon: int, leads: Sequence[int]) -> list[list[int]]:
    """For each of the last few seasons: the row at this phase, those before it, and the leads."""
    first = first_season_lag(period, horizon)
    starts = (first + period * count for count in range(SEASONS_AVERAGED))
    offsets = [*range(_ALIGNED + 1), *(-lead for lead in leads)]
    return [[start + offset for offset in offsets] for start in starts]


class SeriesPrior(nn.Module):
    def __init__(self, hidden: Sequence[int]) -> None:
        super().__init__()
        self.to_spectrum, self.from_spectrum = map(
            constant, fourier_matrices(WINDOW, range(1, _CORRELATIONS + 1))
        )
        weights = [[math.exp(-lag / span) for span in _SIZE_SPANS] for lag in range(WINDOW)]
        self.recency = constant(weights)

        # These count the features that the two `_read` methods list.
        of_window = _STEPS_READ + _LEVELS_READ + 4 * _CORRELATIONS + MASKED
        of_sizes = 3 * len(_SIZE_SPANS) + 3
        of_seasons = _VIEWS * (_RESIDUALS_READ + 7)
        self.layers = hidden_layers(of_window + of_sizes + of_seasons, *hidden)
        self.parts = [1, 1, _GUIDES, _VIEWS, _COMPONENTS, _COMPONENTS, _COMPONENTS]
        self.decoder = zero_linear(hidden[-1], len(KNOTS) * sum(self.parts))
        self.first_offsets = constant(FIRST_OFFSETS)
        widths = (scale * math.sqrt(nu) for scale, nu in zip(FIRST_SCALES, FREEDOM, strict=True))
        self.first_log_widths = constant([math.log(width) for width in widths])

    def forward(self, glimpse: Glimpse, to_leads: Tensor, root_leads: Tensor) -> Outlook:
        """`to_leads` is (leads, the first few knots), and `root_leads` has each lead's root."""
        size, of_window, returns = self._read_window(glimpse)
        of_seasons, moves, levels = self._read_seasons(glimpse, size)
        hidden = self.layers(compressed(torch.cat([*of_window, *of_seasons], 1)))

        # A short horizon pays only for the knots that it needs.
        outputs = slice(to_leads.shape[1] * sum(self.parts))
        decoded = hidden @ self.decoder.weight[outputs].T + self.decoder.bias[outputs]
        by_lead = to_leads @ decoded.unflatten(1, (-1, sum(self.parts)))
        shift, log_length, gates, doubts, offset, logit, log_width = by_lead.split(self.parts, 2)

        of_moves, of_levels = gates.split([_VIEWS, _GUIDES - _VIEWS], 2)
        levels = torch.cat([levels, returns], 1)[:, None]
        guided = (of_moves * moves).sum(2) + (of_levels * levels).sum(2)
        # A forecast is less sure where the season moves far.
        log_length = log_length[..., 0] + (doubts * (1 + moves.abs()).log()).sum(2)
        move, length = shift[..., 0] * root_leads + guided, log_length.clamp(-9, 9).exp()

        # The components lie around the move, so that it is the mean.
        offset = offset + self.first_offsets
        centring = -(logit.softmax(2) * offset).sum(2, keepdim=True)
        no_spread = 0 * centring
        raw = torch.cat([centring, offset, no_spread, logit, log_width + self.first_log_widths], 2)
        return Outlook(size * move, size * length * root_leads, raw)

    def _read_window(self, glimpse: Glimpse) -> tuple[Tensor, list[Tensor], Tensor]:
        """The recent size of a step, features, and the distances to two means in that size."""
        is_seen = glimpse.window == glimpse.window
        path, seen = torch.where(is_seen, glimpse.window, 0), is_seen.float()
        steps = (path[:, :-1] - path[:, 1:]) * seen[:, 1:]
        steps = torch.cat([steps, path[:, :1]], 1)
        weight = seen @ self.recency
        sizes = (steps.abs() @ self.recency) / weight + _LEAST_SIZE
        size = sizes[:, -2:].mean(1, keepdim=True)
        means, trends = (each @ self.recency / weight / size for each in (path, steps))

        centred = (path / size - means[:, -1:]) * seen
        reach = centred.abs().sum(1, keepdim=True) / seen.sum(1, keepdim=True) + _LEAST_SIZE
        features = [(sizes / size).log(), means / reach, trends, glimpse.is_blank]
        features += [size.log(), reach.log(), weight[:, -1:].log() - _USUAL_LOG_ROWS]
        for values, count in ((steps / size, _STEPS_READ), (centred / reach, _LEVELS_READ)):
            bounded = compressed(values)
            spectrum = bounded @ self.to_spectrum
            covariance = (spectrum * spectrum) @ self.from_spectrum
            correlation = 2 * covariance / ((bounded * bounded).sum(1, keepdim=True) + 1)
            # The products are the terms of an autoregression that is fitted to this very window.
            features += [values[:, :count], correlation, correlation * bounded[:, :_CORRELATIONS]]
        return size, features, means[:, ::2]

    def _read_seasons(self, glimpse: Glimpse, size: Tensor) -> tuple[list[Tensor], Tensor, Tensor]:
        """Features that say how well each view has held of late, and then what each foresees.

        That is its move, (batch, leads, views), and how far its level lies above today's.
        """
        oldest = glimpse.seasons[..., _ALIGNED : _ALIGNED + 1]
        is_seen = oldest == oldest
        seasons, seen = torch.where(is_seen, glimpse.seasons, 0), is_seen.float()
        count = seen.sum(2)
        views = torch.cat([seasons[:, :, 0], seasons.sum(2) / count.clamp(min=1)], 1)
        share = torch.cat([seen[:, :, 0], count / SEASONS_AVERAGED], 1)
        views = views / size[..., None]
        past, level, later = (
            views[..., : _ALIGNED + 1],
            views[..., :1],
            views[..., _ALIGNED + 1 :],
        )

        own = glimpse.window[:, None, : _ALIGNED + 1] / size[..., None]
        own = torch.where(share > 0, own, 0)
        steps, own_steps = (each[..., :-1] - each[..., 1:] for each in (past, own))
        residuals, moves = own_steps - steps, later - level

        def total(steps: Tensor) -> Tensor:
            return steps.abs().sum(2, keepdim=True) + _ALIGNED * _LEAST_STEP

        apart = past - own
        usually_apart = apart.mean(2, keepdim=True)
        features = [
            residuals[..., :_RESIDUALS_READ],
            2 * (total(residuals) / total(own_steps + steps)).log(),
            (total(steps) / total(own_steps)).log(),
            ((apart - usually_apart).abs().mean(2, keepdim=True) + _LEAST_STEP).log(),
            level,
            usually_apart,
            moves[..., :1],
            share,
        ]
        return [torch.cat(features, 2).flatten(1)], moves.transpose(1, 2), level[..., 0]
