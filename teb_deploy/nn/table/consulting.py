"""Asking a frozen prior about a stream's past, in the prior's own terms."""

import math

import torch
from torch import Tensor, nn

from teb_deploy.nn.advice import Adviser, given_positions
from teb_deploy.nn.layers import constant
from teb_deploy.nn.scaling import StoredScaling
from teb_deploy.nn.table.standard import View
from teb_deploy.schema import Schema


class Consultant(nn.Module):
    """For a prior that reads one plain window: `series-prior`, an outside one, or one of ours from
    before format 3. Its forecast is where the control starts, and its features are inputs.
    """

    def __init__(self, adviser: Adviser, schema: Schema, history: int, features: int) -> None:
        super().__init__()
        self.adviser, self.size, self.horizon = adviser, features, schema.horizon
        self.roles = tuple(schema.without_source().signals)
        self.lags = constant(range(history - 1, -1, -1))
        ahead = [at for role, at in schema.ahead_columns if role == "given"]
        self.given_ahead = constant(ahead, torch.int64)

    def forward(self, view: View) -> tuple[Tensor | None, Tensor | None]:
        """Its forecast as a move, (batch, horizon, targets), and its features. Either may lack."""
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
        return forecast, features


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
