"""What a model said about each row that it had not seen, beside what then happened."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, fields, replace
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from teb_deploy.data.grouping import Grouping
from teb_deploy.data.recording import Array, Recording
from teb_deploy.data.splits import positions
from teb_deploy.data.windows import later_values
from teb_deploy.errors import TebError
from teb_deploy.evidence.outcomes import Outcomes, as_forecast, error, move_of, outcomes_by_source
from teb_deploy.evidence.rivals import rival_forecasts
from teb_deploy.runtime.model import Model
from teb_deploy.runtime.results import Step, surprise_of
from teb_deploy.schema import ModelInfo, Schema

_MOST_KEPT_FORECASTS = 500_000
"""Rows times leads times targets. Past this, whole forecasts are kept for fewer leads."""
_NOT_KEPT = (
    "last_parameters",
    "last_stage_parameters",
    "target",
    "context",
    "last_context",
    "left_out",
)
"""The fields of a `Step` that a trace has no more use for."""


class Forecasts(NamedTuple):
    """The steps of some of a recording's rows. Its `gain` is needed only without distributions."""

    rows: Array
    steps: Step


Scorer = Callable[[Recording, Array, Array], Iterable[Forecasts]]
"""From a recording to the forecasts that are made on some of its rows, in parts and in any order.

It may give other rows too. The last argument is for a recording that was cut from another: where
each of the rows lay in that.
"""


def scorer_of(model: Model) -> Scorer:
    """For an exported file."""

    def score(recording: Recording, rows: Array, places: Array) -> Iterable[Forecasts]:
        inputs, grouping = model.extras.added_to(recording, None), Grouping(recording)
        if model.info.freedom:
            return map(Forecasts._make, model.batches.run_in_parts(inputs, grouping))
        return [Forecasts(np.arange(len(recording)), model.batches.run(inputs, grouping)[0])]

    return score


@dataclass(frozen=True)
class Trace:
    """The scored rows in order. Forecasts are one step ahead, (rows, values), unless stated."""

    row: Array
    """Each row's place in the recording, from 0; rows that were left out are absent."""
    time: Array | None
    position: Array
    """See `teb_deploy.data.splits`. In this order, rows that move together are neighbours."""
    series: Array | None
    """Each row's index into `series_names`."""
    forecast: Step
    """The forecast that was made one step before each row, at `leads`."""
    future: Array
    """The row and those after it, as far as they follow on: (rows, leads, values), or NaN."""
    outcomes: Outcomes
    """At every lead of the horizon."""
    surprise: Array | None
    """Each target's, as the monitor's alarms have it. Only tables have one."""
    leads: tuple[int, ...]
    """Counted from 1: all of them, unless their forecasts would fill the memory."""
    rival_errors: dict[str, Array] = field(default_factory=dict)
    series_names: tuple[str, ...] = ()
    by_source: dict[str, Outcomes] = field(default_factory=dict)
    """If several sources were told apart: the outcomes with the forecast that lacks only that
    source as their baseline."""
    source_leads: tuple[int, ...] = ()
    """The leads of those, which are fewer if there are many rows."""
    source_misses: Array | None = None
    """(rows, sources, targets): by how much the forecast without each source missed."""
    utc_offset: Array | None = None
    """The one that each `time` was written with."""

    @property
    def truth(self) -> Array:
        return self.future[:, 0]

    @property
    def prediction(self) -> Array:
        return self.forecast.prediction[:, 0].reshape(self.truth.shape)

    @property
    def scale(self) -> Array:
        return self.forecast.scale[:, 0].reshape(self.truth.shape)

    @property
    def baseline(self) -> Array:
        return self.forecast.baseline[:, 0].reshape(self.truth.shape)

    @property
    def kl(self) -> Array:
        return self.forecast.kl

    @property
    def gain(self) -> Array:
        return self.outcomes.gain[:, 0].sum(1, dtype=float)

    @property
    def gain_by_source(self) -> Array:
        """(rows, sources), with no sources unless several were told apart."""
        gains = [each.gain[:, 0].sum(1, dtype=float) for each in self.by_source.values()]
        return np.reshape(gains, (len(gains), len(self.row))).T

    @property
    def errors(self) -> dict[str, Array]:
        """By forecaster: the model, its baseline and their rivals."""
        own = {"model": self.outcomes.error[:, 0], "baseline": self.outcomes.baseline_error[:, 0]}
        return own | self.rival_errors

    def take(self, rows: Array | slice) -> "Trace":
        return _by_row(lambda values: values[rows], self)


def observe(
    score: Scorer,
    info: ModelInfo,
    recording: Recording,
    wanted: Array | None = None,
    *,
    by_source: bool = False,
) -> Trace:
    """Score the rows of the mask `wanted`, or all. The rows before them serve as history."""
    schema = info.schema
    origins = np.arange(len(recording) - 1) if wanted is None else np.flatnonzero(wanted[1:])
    leads = _kept_leads(info, len(origins))
    source_leads = (
        _kept_leads(info, len(origins) * schema.signals["source"].size, 2) if by_source else ()
    )
    parts = [*_scored_parts(score, info, recording, origins, leads, source_leads)]
    if sum(len(part.row) for part in parts) < 2:
        reason = f"Too few rows to evaluate: it takes {schema.warm_up + 2} complete rows in a row."
        blanks = (f"The column {name!r} is blank throughout." for name in _blank_columns(recording))
        raise TebError(" ".join([reason, *blanks]))
    order = np.argsort(np.concatenate([part.row for part in parts]))
    trace = _by_row(lambda *values: np.concatenate(values)[order], *parts)
    rivals = rival_forecasts(recording, info, trace.row - 1)
    rivals["persistence"] = as_forecast(schema, rivals["persistence"], 1)
    return replace(
        trace,
        time=None if recording.time is None else recording.time[trace.row],
        utc_offset=None if recording.utc_offset is None else recording.utc_offset[trace.row],
        position=positions(recording)[trace.row],
        series=None if recording.series is None else recording.series[trace.row],
        rival_errors={name: error(schema, mean, trace.truth) for name, mean in rivals.items()},
        series_names=recording.series_names,
    )


def _blank_columns(recording: Recording) -> Iterator[str]:
    for role, signal in recording.layout.signals.items():
        yield from compress(signal.names, np.isnan(recording.values[role]).all(0).flat)


def with_source(
    source: Array, trace: Trace, score: Scorer, recording: Recording
) -> tuple[Array, Array]:
    """The moves and the next gains of a trace's forecasts, had the recording had this source."""
    other = replace(recording, values=recording.values | {"source": source})
    origins = trace.row - 1
    moves, gains = np.zeros_like(trace.outcomes.move), np.zeros(len(origins))
    for rows, steps, gain in _ready_forecasts(score, other, origins, origins):
        places = np.searchsorted(origins, rows)
        moves[places] = move_of(steps, moves.shape[1])
        gains[places] = _next_gain(recording, rows, steps, gain)
    return moves, gains


def _next_gain(recording: Recording, rows: Array, steps: Step, models_own: Array) -> Array:
    """From the forecasts' distributions, where they have any."""
    if steps.parameters is None:
        return models_own
    first_lead, outcome = at_leads(steps.by_stages(), (1,)), later_values(recording, rows, 1)
    both = first_lead.distribution, first_lead.baseline_distribution
    return np.asarray(np.subtract(*(each.log_prob(outcome) for each in both)).sum((1, 2)))


def rows_to_score(recording: Recording, schema: Schema, wanted: Array | None = None) -> int:
    """How many rows `observe` would score, were no value missing and no series broken."""
    counts = recording.is_own() if wanted is None else recording.is_own() & wanted
    return sum(int(counts[rows[schema.warm_up :]].sum()) for _, rows in recording.rows_by_series())


def _ready_forecasts(
    score: Scorer, recording: Recording, origins: Array, places: Array
) -> Iterator[tuple[Array, Step, Array]]:
    """Those of `origins` that have a forecast, in parts, each with the model's next `gain`."""
    is_wanted = np.zeros(len(recording), bool)
    is_wanted[origins] = True
    for rows, steps in score(recording, origins, places):
        is_kept, gain = is_wanted[rows] & steps.ready, steps.gain
        if steps.parameters is None:  # Such steps come as one part, so the next row's is here too.
            by_row = np.full(len(recording), np.nan)
            by_row[rows] = steps.gain
            gain = np.append(by_row, np.nan)[rows + 1]
        if is_kept.any():
            yield rows[is_kept], steps.take(is_kept), gain[is_kept]


def _scored_parts(
    score: Scorer,
    info: ModelInfo,
    recording: Recording,
    origins: Array,
    leads: tuple[int, ...],
    source_leads: tuple[int, ...],
) -> Iterator[Trace]:
    """Each part is reduced before the next is made, since a long horizon's forecasts are large."""
    schema = info.schema
    for rows, steps, whole_gain in _ready_forecasts(score, recording, origins, origins):
        # Later leads are scored by the forecast's distribution, which only tables give out.
        horizon = schema.horizon if info.freedom else 1
        future = as_forecast(schema, later_values(recording, rows, horizon), 2)
        last = as_forecast(schema, recording.values["target"][rows, None], 2)
        outcomes = Outcomes.of(steps, last, future, whole_gain)
        surprise = None
        if steps.parameters is not None:
            surprise = surprise_of(info, steps.by_stages().parameters[:, 0, 0], future[:, 0])
        part = Trace(
            row=rows + 1,
            time=None,
            position=rows,
            series=None,
            forecast=at_leads(steps, leads),
            future=future[:, np.array(leads) - 1],
            outcomes=outcomes,
            surprise=surprise,
            leads=leads,
        )
        if source_leads and steps.left_out:
            by_source, misses = outcomes_by_source(steps, last, future, source_leads)
            part = replace(
                part, by_source=by_source, source_leads=source_leads, source_misses=misses
            )
        yield part.take(np.isfinite(part.gain))


def _kept_leads(info: ModelInfo, rows: int, fewest: int = 1) -> tuple[int, ...]:
    horizon = info.schema.horizon if info.freedom else 1
    affordable = _MOST_KEPT_FORECASTS // max(rows * info.schema.target.size, 1)
    leads = np.linspace(1, horizon, np.clip(affordable, fewest, horizon))
    return tuple(leads.round().astype(int).tolist())


def at_leads(steps: Step, leads: tuple[int, ...]) -> Step:
    at = np.array(leads) - 1
    forecasts = {name: getattr(steps, name)[:, at] for name in ("prediction", "scale", "baseline")}
    parameters = None if steps.parameters is None else steps.parameters[:, :, at]
    of_stages = None if steps.stage_parameters is None else steps.stage_parameters[:, :, at]
    dropped: dict[str, Any] = dict.fromkeys(_NOT_KEPT)
    return replace(steps, **forecasts, **dropped, parameters=parameters, stage_parameters=of_stages)


def _by_row(function: Callable[..., Array], first: Any, *others: Any) -> Any:
    """Apply `function` to the matching arrays of some traces, at any depth."""
    if isinstance(first, np.ndarray):
        return function(first, *others)
    if isinstance(first, dict):
        return {key: _by_row(function, first[key], *(o[key] for o in others)) for key in first}
    if not isinstance(first, Trace | Step | Outcomes):
        return first
    names = (each.name for each in fields(first))
    parts = (first, *others)
    return replace(first, **{n: _by_row(function, *(getattr(p, n) for p in parts)) for n in names})
