"""From a stream's past to what the stages read: terms for a regression, and a network's inputs."""

from typing import NamedTuple

import torch
from msgspec import Struct
from torch import Tensor, nn

from teb_deploy.nn.layers import constant
from teb_deploy.nn.table.calendar import CalendarTerms, SourceHours
from teb_deploy.nn.table.consulting import Consultant, Counsel, SeriesConsultant
from teb_deploy.nn.table.members import compressed, probe_leads, side_by_side
from teb_deploy.nn.table.memory import SPANS
from teb_deploy.nn.table.standard import Standard, View
from teb_deploy.nn.table.terms import (
    USUAL_WEIGHT,
    ColumnTerms,
    SeasonTerms,
    TargetTerms,
)
from teb_deploy.schema import Cycle, Schema

_LEAST_SIZE = 0.2
"""In usual steps. A flat stretch says little about how large the next step will be."""
_LOG_OFFSETS = {"positive": 0.05, "count": 1.0}
"""What is added before a logarithm, so that zero has one. A positive column's mean is 1 by now."""
_BEND_WIDTH, _BEND_WEIGHT = 1.0, 0.1
"""A bend is a ramp, which is flat on both sides and so never extrapolates. A regression expects
little of one, since most targets need none."""
_MASKS = 2
"""The numbers that `_blanks` gives for each column."""
_MOST_CROSS_TERMS = 512
"""That the targets of a wide table read of one another: 8 lags of 64 targets, or 2 of 256."""


class Lags(Struct, frozen=True, forbid_unknown_fields=True):
    """Which of the remembered rows are read. Lag 0 is the newest."""

    target: tuple[int, ...]
    """Of the given columns too. They include the source's, or a source that merely echoes the
    target would seem to inform it."""
    source: tuple[int, ...] = ()
    seasons: tuple[int, ...] = ()
    """The periods of the target."""
    likely: tuple[int, ...] = ()
    """The periods that it may have, though the rows need not prove them. Only `series-prior` reads
    these, and it sees for itself whether they hold."""
    bends: tuple[float, ...] = ()
    """The levels of the target, in standard units, around which a regression's line may bend."""
    source_hours: Cycle | None = None
    """With a calendar: the jumps that the sources take at the same time of every day or week."""

    @property
    def periods(self) -> tuple[int, ...]:
        """All that any network reads."""
        return (*self.seasons, *self.likely)

    def across_targets(self, schema: Schema) -> tuple[int, ...]:
        """Those at which each target reads the others."""
        if not schema.is_wide:
            return self.target
        return self.target[: max(_MOST_CROSS_TERMS // schema.target.width, 1)]


class Anchor(NamedTuple):
    """What ties a forecast to the data's units. Each is (batch, 1, targets)."""

    last: Tensor
    spread: Tensor
    """The origin and the unit of every move."""
    least_scale: Tensor


class Blind(NamedTuple):
    """What is read without the source. In training, a first axis of members comes before these."""

    anchor: Anchor
    log_sizes: Tensor
    """(batch, spans, targets), in float32: of the recent sizes of a step, over the usual one."""
    own: Tensor
    """(batch, terms, targets): for each target's regression alone. Terms are in standard units."""
    shared: Tensor | None
    """(batch, terms): for every target's."""
    seasonal: Tensor | None
    """(batch, terms, horizon, targets): for each lead's and target's alone."""
    inputs: Tensor
    """(batch, inputs), in float32: for a network."""
    series: Tensor | None
    counsel: Counsel
    """Of any prior but a `TablePrior`."""


class Source(NamedTuple):
    terms: Tensor
    inputs: Tensor


class Normaliser(nn.Module):
    """Brings a network's inputs to about unit size, and tames those that lie far out."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.centre = nn.Buffer(torch.zeros(size, dtype=torch.float64))
        self.factor = nn.Buffer(torch.ones(size, dtype=torch.float64))

    def forward(self, inputs: Tensor, places: slice = slice(None)) -> Tensor:
        """The inputs may be only those at some `places`."""
        return compressed(((inputs - self.centre[places]) * self.factor[places]).float())


class BlindFeatures(nn.Module):
    """Of the target, the given columns, the calendar, and any advice of a prior."""

    def __init__(
        self, schema: Schema, lags: Lags, consultant: Consultant | SeriesConsultant | None = None
    ) -> None:
        super().__init__()
        columns, horizon = schema.target.columns, schema.horizon
        self.consultant = consultant
        self.target = TargetTerms(schema.target, lags.target)
        self.seasons = nn.ModuleList(
            SeasonTerms(schema.target, period, schema.history, horizon, range(horizon))
            for period in lags.seasons
        )
        shared = {}
        if len(columns) > 1 or columns[0].classes or columns[0].turn:
            across = lags.across_targets(schema)
            shared["target"] = ColumnTerms(schema.target, across, horizon, means=not schema.is_wide)
        if schema.given:
            shared["given"] = ColumnTerms(schema.given, lags.target, horizon)
        self.columns = nn.ModuleDict(shared)
        self.calendar = CalendarTerms(schema) if schema.calendar else None

        self.probes = constant(probe_leads(horizon))
        self.is_class = constant([column.kind == "class" for column in columns], torch.float64)
        self.has_classes = any(column.kind == "class" for column in columns)
        amounts = [at for at, column in enumerate(columns) if column.kind in _LOG_OFFSETS]
        self.amounts = constant(amounts, torch.int64)
        self.log_offsets = constant([_LOG_OFFSETS[columns[at].kind] for at in amounts]).double()

        # These go by target, and are in standard units.
        self.centre = nn.Buffer(torch.zeros(len(columns), dtype=torch.float64))
        self.has_level = nn.Buffer(torch.ones(len(columns), dtype=torch.float64))
        """0 for a target that drifts, or is an angle."""
        self.usual_step = nn.Buffer(torch.ones(len(columns), dtype=torch.float64))
        """Its mean absolute step. For a class, its deviation."""
        self.resolution = nn.Buffer(torch.zeros(len(columns), dtype=torch.float64))
        """The least scale of its forecast. A density on repeated values would be unbounded."""

        # The own terms are the target's changes, the seasons' context, and the level.
        self.own_weights = [*self.target.weights, *[USUAL_WEIGHT] * (4 * len(lags.seasons)), 1.0]
        self.shared_weights = [each for terms in shared.values() for each in terms.weights]
        self.shared_weights += self.calendar.weights if self.calendar else []
        self.seasonal_terms = 2 * len(lags.seasons)

        of_seasons = self.seasonal_terms * len(self.probes) + len(lags.seasons)
        of_targets = (len(self.own_weights) + len(SPANS) + of_seasons) * len(columns) + len(amounts)
        masks = _MASKS * (len(columns) + (schema.given.size if schema.given else 0))
        self.size = of_targets + len(self.shared_weights) + masks
        """Of a network's inputs."""
        self.size += consultant.size if consultant else 0
        self.normaliser = Normaliser(self.size)

        # The bends are own terms too, but a network needs none.
        self.bends = constant([[level] for level in lags.bends], torch.float64)
        self.own_weights += [_BEND_WEIGHT] * len(lags.bends)

    def forward(self, view: View) -> Blind:
        blind = self.unnormalised(view)
        return blind._replace(inputs=self.normaliser(blind.inputs))

    def unnormalised(self, view: View) -> Blind:
        target = view.roles["target"]
        newest, last = target.newest(), target.columns.newest()
        log_sizes = self._log_step_sizes(view)
        size = log_sizes.mean(1, keepdim=True).exp()
        if self.has_classes:
            # A class's chances are tilted by how far its index is expected to lie from its mean.
            last = last - self.is_class * self.centre

        seasons = [terms(target) for terms in self.seasons]
        changes = torch.cat([self.target(target), *(season.context for season in seasons)], 1)
        seasonal = _joined([season.moves for season in seasons])
        level = (newest - self.centre) * self.has_level
        shared = [terms(view.roles[role]) for role, terms in self.columns.items()]
        if self.calendar:
            shared.append(self.calendar(view.time))

        # A network sees the target's changes in units of its recent steps.
        inputs = [changes / size, level, log_sizes, _blanks(target), *shared]
        if seasonal is not None:
            inputs += [seasonal.index_select(2, self.probes) / size[:, None]]
            inputs += [season.share for season in seasons]
        if len(self.amounts):
            amounts = newest.index_select(-1, self.amounts).clamp(min=0)
            inputs.append((amounts + self.log_offsets).log())
        if "given" in self.columns:
            inputs.append(_blanks(view.roles["given"]))
        counsel = self.consultant(view) if self.consultant else Counsel(None, None)
        inputs += [] if counsel.features is None else [counsel.features]
        return Blind(
            anchor=Anchor(last, target.spread, self.resolution * target.spread),
            log_sizes=log_sizes.float(),
            own=torch.cat([changes, level, *self._ramps(level)], 1),
            shared=_joined(shared),
            seasonal=seasonal,
            inputs=torch.cat([part.flatten(1) for part in inputs], 1),
            series=None if view.series is None else view.series.float(),
            counsel=counsel,
        )

    def _ramps(self, level: Tensor) -> list[Tensor]:
        """A few rows are too few for a network to learn a curve, and a source that echoed the
        target would then be credited with it.
        """
        reach = _BEND_WIDTH / 2
        return [(level - self.bends).clamp(-reach, reach)] if len(self.bends) else []

    def _log_step_sizes(self, view: View) -> Tensor:
        """Over each span. Rows that were blank, or before the start, count as a usual step."""
        target = view.roles["target"]
        unseen = 1 - target.columns.shares
        sizes = (view.step_sizes / target.spread).minimum(self.target.farthest)
        return (sizes / self.usual_step + unseen + _LEAST_SIZE).log()


class SourceFeatures(nn.Module):
    def __init__(self, schema: Schema, lags: Lags) -> None:
        super().__init__()
        source = schema.signals["source"]
        self.terms = ColumnTerms(source, lags.source, schema.horizon)
        cycle = lags.source_hours
        self.hours = SourceHours(cycle, schema, lags.source) if cycle else None
        self.columns = source.size
        self.size = len(self.terms.weights) + _MASKS * source.size
        self.normaliser = Normaliser(self.size)

    def forward(self, view: View) -> Source:
        source = self.unnormalised(view)
        return source._replace(inputs=self.normaliser(source.inputs))

    def unnormalised(self, view: View) -> Source:
        terms = self.terms(view.roles["source"], self.hours(view.time) if self.hours else None)
        return Source(terms, torch.cat([terms, _blanks(view.roles["source"])], 1))

    def with_terms(self, source: Source, terms: Tensor) -> Source:
        """As if the sources had given these terms, and the same blanks."""
        count = len(self.terms.weights)
        inputs = self.normaliser(terms, slice(count))
        return Source(terms, side_by_side(inputs, source.inputs[..., count:]))


def _blanks(role: Standard) -> Tensor:
    """The mask: whether each column has a value now, and how many it has had of late."""
    return torch.cat([role.columns.is_present, role.columns.shares[:, 0]], 1)


def _joined(parts: list[Tensor]) -> Tensor | None:
    return torch.cat(parts, 1) if parts else None
