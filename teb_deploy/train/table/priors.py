"""How a frozen prior reads a table: in which units, and how well."""

import math

import numpy as np
import torch
from torch import Tensor

from teb_deploy.data.recording import Array
from teb_deploy.nn.advice import given_positions
from teb_deploy.nn.architecture import FrozenPrior
from teb_deploy.nn.scaling import StoredScaling, Units
from teb_deploy.nn.table.consulting import Translator
from teb_deploy.nn.table.features import Lags
from teb_deploy.nn.table.members import probe_leads
from teb_deploy.nn.table.model import TablePrior
from teb_deploy.nn.table.standard import View
from teb_deploy.nn.table_architecture import consultant_of
from teb_deploy.schema import Schema
from teb_deploy.train.resources import one_thread
from teb_deploy.train.table.rows.examples import Rows, some_of
from teb_deploy.train.table.rows.folds import FORWARD, IN_THE_FILE
from teb_deploy.train.table.start.survey import Survey
from teb_deploy.train.table.start.units import plain_units

_SAMPLED_FORECASTS = 4000
"""Rows times targets, on which a prior's readings are compared."""
_MOST_TESTED_FORECASTS = 200_000


@torch.no_grad()
def forward_forecasts(prior: FrozenPrior, rows: Rows, lags: Lags) -> tuple[Array, Array, Array]:
    """On the last fifth, by a new prior's forward members: its forecast, the last value, and the
    future. Each is (rows, leads, targets).
    """
    later = rows.usable[rows.folds.is_later[rows.usable]]
    most = _MOST_TESTED_FORECASTS // math.prod(rows.memory.schema.forecast_shape)
    found = []
    with one_thread():
        for part in rows.parts_at(some_of(later, most)):
            own = _forecast(prior, {}, rows.memory.schema, lags, part.view, FORWARD)
            found.append((own, part.view.roles["target"].columns.newest(), rows.future(part)))
    forecast, last, future = (torch.cat(each).numpy() for each in zip(*found, strict=True))
    return forecast, last, future


@torch.no_grad()
def reading_of(
    prior: FrozenPrior, rows: Rows, lags: Lags, survey: Survey, scaling: StoredScaling
) -> tuple[StoredScaling, int]:
    """The conversion to the prior's units that forecasts best, and how many features it gives."""
    best, *others = candidates = _conversions(prior, survey, scaling)
    if others:
        best = min(
            candidates, key=lambda each: np.nanmean(abs(_errors_of(prior, each, rows, lags)))
        )
    if isinstance(prior.network, TablePrior):
        return best, 0
    consultant = consultant_of(prior, survey.schema, lags, best)
    features = consultant(next(rows.parts(1)).view).features
    return best, 0 if features is None else features.shape[1]


@torch.no_grad()
def _errors_of(prior: FrozenPrior, conversion: StoredScaling, rows: Rows, lags: Lags) -> Array:
    """Of its point forecast on some rows, in standard units: (rows, a few leads, targets)."""
    schema, errors = rows.memory.schema, []
    for part in rows.parts(_SAMPLED_FORECASTS // schema.target.size, intact=True):
        forecast = _forecast(prior, conversion, schema, lags, part.view, IN_THE_FILE)
        error = rows.memory.turns(forecast - rows.future(part)) / part.view.roles["target"].spread
        errors.append(error[:, probe_leads(schema.horizon)])
    return torch.cat(errors).numpy()


def _forecast(
    prior: FrozenPrior,
    conversion: StoredScaling,
    schema: Schema,
    lags: Lags,
    view: View,
    members: slice,
) -> Tensor:
    """In the data's units: (batch, horizon, targets). A mere encoder stands for persistence."""
    target = view.roles["target"]
    if isinstance(network := prior.network, TablePrior):
        blind = network.features(Translator(prior.schema, schema, conversion)(view))
        return network.with_members(members).predict(blind)[:, : schema.horizon]
    move = consultant_of(prior, schema, lags, conversion)(view).move
    last = target.columns.newest()
    return last.expand(-1, schema.horizon, -1) if move is None else last + move * target.spread


def _conversions(prior: FrozenPrior, survey: Survey, own: StoredScaling) -> list[StoredScaling]:
    """The ways in which the prior might read this data.

    The data may be in the very units that the prior was trained in. Or it may be in any others, and
    is then standardised as the prior's own data was.
    """
    schema = survey.schema
    if prior.serves_any_series:
        usual = np.nanmean(abs(survey.steps(survey.standard["target"])), 0)
        return [{"target": Units((0.0,) * len(usual), tuple(usual.tolist()))}]
    if prior.scaling is None:
        return [{}]
    columns = {"target": list(range(schema.target.size))}
    if prior.schema.given:
        columns["given"] = given_positions(prior.schema, schema)
    same_units, any_units = {}, {}
    for role, positions in columns.items():
        unscaled = Units((0,) * len(positions), (1,) * len(positions))
        values = survey.recording.values[role][:, positions]
        afresh = plain_units(values, prior.schema.signals[role].columns)
        same_units[role] = _between(own[role], prior.scaling.get(role, unscaled), positions)
        any_units[role] = _between(own[role], afresh, positions)
    if not prior.scaling:  # It was trained on the data as it came, so that is all that it can read.
        return [same_units]
    candidates = [same_units] if same_units == any_units else [same_units, any_units]
    return [{} if all(map(_changes_nothing, each.values())) else each for each in candidates]


def _between(ours: Units, theirs: Units, positions: list[int]) -> Units:
    """From our standard units to theirs, for the columns that they have."""
    centre, spread = np.zeros(len(ours.centre)), np.ones(len(ours.centre))
    our_centre, our_spread = np.take(ours.centre, positions), np.take(ours.spread, positions)
    centre[positions] = (theirs.centre - our_centre) / our_spread
    spread[positions] = theirs.spread / our_spread
    return Units(tuple(centre.tolist()), tuple(spread.tolist()))


def _changes_nothing(units: Units) -> bool:
    return not any(units.centre) and set(units.spread) == {1}
