"""Asking a frozen prior about a stream's past, in the prior's own terms."""

import math
from bisect import bisect_left
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from teb_deploy.nn.advice import Adviser, given_positions
from teb_deploy.nn.layers import constant
from teb_deploy.nn.scaling import Numbers, StoredScaling
from teb_deploy.nn.table import series
from teb_deploy.nn.table.members import interpolation
from teb_deploy.nn.table.series import SeriesPrior
from teb_deploy.nn.table.standard import View
from teb_deploy.schema import Schema


class Counsel(NamedTuple):
    """What a frozen prior says, in standard units. It may have only some of these."""

    move: Tensor | None
    """(batch, horizon, targets): its forecast, less the newest value."""
    features: Tensor | None
    length: Tensor | None = None
    raw: Tensor | None = None
    """These two are as in a `Draft`, for a mixture of Student's t."""


class SeriesConsultant(nn.Module):
    """For `series-prior`, which is asked about each target by itself.

    Its one feature for each is the logarithm of the next step's length.
    """

    def __init__(
        self, prior: SeriesPrior, schema: Schema, periods: Sequence[int], usual_step: Numbers
    ) -> None:
        super().__init__()
        assert schema.recent is not None
        self.prior, self.size = prior, schema.target.size
        self.usual_step = constant(usual_step, torch.float64)
        by_period = [
            series.season_lags(period, schema.horizon, range(1, schema.horizon + 1))
            for period in series.periods_read(periods)
        ]
        self.season_shape = np.shape(by_period)
        lags = np.concatenate([range(series.WINDOW), np.ravel(by_period)])
        # What the history does not hold is read as the newest row, and then marked as unseen.
        self.places = constant(lags * (lags < schema.history))
        # The newest row counts as seen even before the target's first value, so nothing is NaN.
        self.lags = constant([-1, *lags[1:]])
        masked = np.arange(series.MASKED)
        self.is_masked = constant((masked < schema.recent)[:, None], torch.float64)
        self.masked = constant(masked * (masked < schema.recent))
        first_target = schema.source.size if schema.source else 0
        self.targets = slice(first_target, first_target + self.size)

        knots = [knot - 1 for knot in series.KNOTS]
        needed = knots[: 1 + bisect_left(knots, schema.horizon - 1)]
        self.to_leads = constant(interpolation(needed, schema.horizon))
        self.root_leads = constant(np.sqrt(range(1, schema.horizon + 1)), torch.float32)

    def forward(self, view: View) -> Counsel:
        target = view.roles["target"]
        columns, unit = target.columns, target.spread * self.usual_step
        apart = ((columns.window.at(self.places) - columns.newest()) / unit).float()
        apart = torch.where(columns.is_known(self.lags), apart, math.nan)
        window, seasons = _by_series(apart).split([series.WINDOW, math.prod(self.season_shape)], 1)
        doubts = view.doubts.at(self.masked)[..., self.targets]
        is_blank = _by_series(doubts.clamp(max=1) * self.is_masked * columns.is_known(self.masked))
        glimpse = series.Glimpse(window, is_blank.float(), seasons.unflatten(1, self.season_shape))
        outlook = self.prior(glimpse, self.to_leads, self.root_leads)

        move, length, raw = (each.unflatten(0, (-1, self.size)).transpose(1, 2) for each in outlook)
        move, length = (each.double() * self.usual_step for each in (move, length))
        return Counsel(move, length[:, 0].log(), length, raw.flatten(2))


def _by_series(values: Tensor) -> Tensor:
    """From (batch, lags, targets) to (batch × targets, lags)."""
    return values.transpose(1, 2).flatten(0, 1)


class Consultant(nn.Module):
    """For a prior that reads one plain window: an outside one, or one of ours from before
    format 3. Its forecast is where the control starts, and its features are inputs.
    """

    def __init__(self, adviser: Adviser, schema: Schema, history: int, features: int) -> None:
        super().__init__()
        self.adviser, self.size, self.horizon = adviser, features, schema.horizon
        self.roles = tuple(schema.without_source().signals)
        self.lags = constant(range(history - 1, -1, -1))
        ahead = [at for role, at in schema.ahead_columns if role == "given"]
        self.given_ahead = constant(ahead, torch.int64)

    def forward(self, view: View) -> Counsel:
        padding = math.nan if self.adviser.takes_short_windows else None
        inputs = {role: view.roles[role].padded(self.lags, padding) for role in self.roles}
        if len(self.given_ahead):
            inputs["given_ahead"] = view.roles["given"].standard_ahead(self.given_ahead)
        extras = {"time": view.time, "series": view.series}
        inputs |= {name: values for name, values in extras.items() if values is not None}
        forecast, features = self.adviser.opinion(inputs)
        if forecast is not None:
            forecast = forecast.unflatten(1, (self.horizon, -1))
            forecast = forecast - view.roles["target"].newest()
        return Counsel(forecast, features)


class Translator(nn.Module):
    """For one of our priors of format 3: a `View` of the data, as that prior would have it.

    The data may have other units, other series, and given columns that the prior never saw.
    """

    def __init__(self, own: Schema, schema: Schema, conversion: StoredScaling) -> None:
        """`conversion` takes each role from the data's standard units to the prior's."""
        super().__init__()
        self.converted = list(conversion)
        for role, units in conversion.items():
            setattr(self, f"{role}_units", constant([units.centre, units.spread], torch.float64))

        given = given_positions(own, schema)
        self.selects_given = bool(given) and given != list(range(schema.signals["given"].size))
        self.given = constant(given, torch.int64)
        known_ahead = [at for role, at in schema.ahead_columns if role == "given"]
        own_ahead = [given[at] for role, at in own.ahead_columns if role == "given"]
        self.given_ahead = constant([known_ahead.index(at) for at in own_ahead], torch.int64)

        self.has_same_series = own.known_series == schema.known_series
        matches = [[ours == theirs for ours in own.known_series] for theirs in schema.known_series]
        self.series_matches = constant(matches, torch.float64)

    def forward(self, view: View) -> View:
        roles = dict(view.roles)
        for role in self.converted:
            roles[role] = roles[role].converted(*self.get_buffer(f"{role}_units"))
        if self.selects_given:
            columns, *units, _ = given = roles["given"]
            centre, spread = (each.index_select(-1, self.given) for each in units)
            roles["given"] = given._replace(
                columns=columns.select(self.given), centre=centre, spread=spread
            )
        if len(self.given_ahead):
            given = roles["given"]
            assert given.ahead is not None
            roles["given"] = given._replace(ahead=given.ahead.index_select(-1, self.given_ahead))
        series = view.series
        if series is not None and not self.has_same_series:
            series = series @ self.series_matches if self.series_matches.numel() else None
        return view._replace(roles=roles, series=series)
