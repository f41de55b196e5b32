"""How a frozen prior reads a table: in which units, and how well."""

import math
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from teb_deploy.data.recording import Array
from teb_deploy.evidence.means import beats, nats_saved
from teb_deploy.nn.advice import given_positions
from teb_deploy.nn.architecture import FrozenPrior
from teb_deploy.nn.scaling import StoredScaling, Units
from teb_deploy.nn.table.architecture import consultant_of
from teb_deploy.nn.table.consulting import Translator
from teb_deploy.nn.table.members import probe_leads
from teb_deploy.nn.table.model import TablePrior
from teb_deploy.nn.table.standard import View
from teb_deploy.train.resources import one_thread
from teb_deploy.train.table.examples import Rows, some_of
from teb_deploy.train.table.folds import FORWARD, IN_THE_FILE
from teb_deploy.train.table.settings import TABLES
from teb_deploy.train.table.start import Survey
from teb_deploy.train.table.units import plain_units

if TYPE_CHECKING:
    from teb_deploy.train.table.learner import Learner

_SAMPLED_FORECASTS = 4000
"""Rows times targets, on which priors and their readings are compared."""
_MOST_TESTED_FORECASTS = 200_000


def is_as_good_as_pretrained(
    new: FrozenPrior, learner: "Learner", pretrained: FrozenPrior, other: "Learner"
) -> bool:
    """Whether `new`, which `learner` trained, is clearly about as good or better. `other` is the
    same rows' learner for the pretrained prior.
    """
    with one_thread():
        conversion, _ = reading_of(pretrained, other.rows, other.survey, other.scaling)
        own = errors_of(new, {}, learner.rows, cross_fitted=True)
        theirs = errors_of(pretrained, conversion, other.rows)
    own, theirs = (np.nan_to_num(each).reshape(len(each), -1) for each in (own, theirs))
    return beats(nats_saved(own, theirs) + TABLES.new_prior_allowance)


@torch.no_grad()
def forward_forecasts(prior: FrozenPrior, rows: Rows) -> tuple[Array, Array, Array]:
    """On the last fifth, by a new prior's forward members: its forecast, the last value, and the
    future. Each is (rows, leads, targets).
    """
    later = rows.usable[rows.folds.is_later[rows.usable]]
    most = _MOST_TESTED_FORECASTS // math.prod(rows.memory.schema.forecast_shape)
    found = []
    with one_thread():
        for part in rows.parts_at(some_of(later, most)):
            own = _forecast(prior, {}, rows, part.view, FORWARD)
            found.append((own, part.view.roles["target"].columns.newest(), rows.future(part)))
    forecast, last, future = (torch.cat(each).numpy() for each in zip(*found, strict=True))
    return forecast, last, future


@torch.no_grad()
def reading_of(
    prior: FrozenPrior, rows: Rows, survey: Survey, scaling: StoredScaling
) -> tuple[StoredScaling, int]:
    """The conversion to the prior's units that forecasts best, and how many features it gives."""
    best, *others = candidates = _conversions(prior, survey, scaling)
    if others:
        best = min(candidates, key=lambda each: np.nanmean(abs(errors_of(prior, each, rows))))
    if isinstance(prior.network, TablePrior):
        return best, 0
    consultant = consultant_of(prior, survey.schema, best)
    _, features = consultant(next(rows.parts(1)).view)
    return best, 0 if features is None else features.shape[1]


@torch.no_grad()
def errors_of(
    prior: FrozenPrior, conversion: StoredScaling, rows: Rows, *, cross_fitted: bool = False
) -> Array:
    """Of its point forecast on some of the rows, in standard units: (rows, a few leads, targets).

    With `cross_fitted`, the prior was trained on these rows, and each is forecast by its member.
    """
    schema, errors = rows.memory.schema, []
    for part in rows.parts(_SAMPLED_FORECASTS // schema.target.size, intact=True):
        forecast = _forecast(prior, conversion, rows, part.view, IN_THE_FILE)
        fold = rows.folds.fold[part.rows]
        for member in np.unique(fold).tolist() if cross_fitted else ():
            own = _forecast(prior, conversion, rows, part.view, slice(member, member + 1))
            forecast[fold == member] = own[fold == member]
        error = rows.memory.turns(forecast - rows.future(part)) / part.view.roles["target"].spread
        errors.append(error[:, probe_leads(schema.horizon)])
    return torch.cat(errors).numpy()


def _forecast(
    prior: FrozenPrior, conversion: StoredScaling, rows: Rows, view: View, members: slice
) -> Tensor:
    """In the data's units: (batch, horizon, targets). A mere encoder stands for persistence."""
    schema, target = rows.memory.schema, view.roles["target"]
    if isinstance(network := prior.network, TablePrior):
        blind = network.features(Translator(prior.schema, schema, conversion)(view))
        return network.with_members(members).predict(blind)[:, : schema.horizon]
    move, _ = consultant_of(prior, schema, conversion)(view)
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
