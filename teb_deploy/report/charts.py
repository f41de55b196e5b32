"""What each of the report's charts holds. `charts.js` draws them."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from teb_deploy.answers.distributions.distribution import Distribution
from teb_deploy.data.recording import Array, Recording
from teb_deploy.evidence.breaks import series_slices
from teb_deploy.evidence.outcomes import BAND
from teb_deploy.evidence.trace import Trace, at_leads
from teb_deploy.report.timeline import Timeline, Track
from teb_deploy.runtime.results import class_chances
from teb_deploy.schema import Column, Schema

MOST_SOURCES, MOST_TARGETS, MOST_CLASSES = 6, 12, 8
_MOST_VALUES = 4_500_000
"""In all charts one step ahead. Packed, a value takes about two bytes."""
_MOST_AT_ALL_LEADS = 2_250_000
"""Later leads are charted while the values of all of them stay under this."""
_MOST_EXPECTED_GAINS = 20_000
"""Rows × leads × targets. Each takes an integral, so more are drawn for a sample of the rows."""
_SCORES, _TRACKS_PER_TARGET = 3, 5
_FORMAT_1_DEVIATIONS = 2
_SLIGHT = 0.02
"""Nats a step. Axes reach at least this far, so that next to nothing does not look large."""


@dataclass(frozen=True)
class ChartLine:
    label: str
    colour: str
    """The name of a colour in `report.css`."""
    tracks: list[Track]
    """One for each charted lead, or one for all."""
    style: Literal["line", "dots", "mean", "total"] = "line"
    """A mean or a total without tracks runs over the gain, within each series."""
    classes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Band:
    label: str
    low: list[Track]
    high: list[Track]


@dataclass(frozen=True)
class Chart:
    name: str
    lines: list[ChartLine]
    detail: str = ""
    band: Band | None = None
    coverage: float | None = None
    """The share of outcomes within the band, one step ahead."""
    is_discrete: bool = False
    """Whether outcomes can fall exactly on the band's edge, so that it holds more."""
    turn: tuple[float, float] | None = None
    includes: tuple[float, ...] = ()
    """Values that its axis always shows."""
    leads: tuple[int, ...] = ()
    """For a chart of scores: the lead that it shows for each of the charted ones."""


@dataclass(frozen=True)
class Charts:
    timeline: Timeline
    leads: list[int]
    targets: list[Chart]
    sources: list[Chart]
    scores: dict[str, Chart]
    source_gains: list[Chart]
    """The running total of each source's own gain, where several are told apart."""


def build_charts(
    trace: Trace,
    schema: Schema,
    recording: Recording,
    sources: Sequence[str],
    targets: Sequence[str],
    has_link: bool,
) -> Charts:
    """The names are in order of importance. Without a link, the scores would only show noise."""
    columns = enumerate(schema.target.columns)
    drawn = {at: column for at, column in columns if column.name in targets[:MOST_TARGETS]}
    per_lead = sum(map(_track_count, drawn.values())) or _TRACKS_PER_TARGET
    drawn_sources = sources[:MOST_SOURCES]
    scored_sources = drawn_sources if has_link and trace.by_source else ()
    tracks = per_lead + len(drawn_sources) + len(scored_sources) + _SCORES
    timeline = Timeline.of(recording, trace, schema.warm_up, _MOST_VALUES // tracks)
    affordable = _MOST_AT_ALL_LEADS // (tracks * len(timeline.rows))
    chosen = np.linspace(0, len(trace.leads) - 1, np.clip(affordable, 1, len(trace.leads)))
    leads = [trace.leads[at] for at in chosen.round().astype(int)]
    return Charts(
        timeline,
        leads,
        targets=list(_target_charts(timeline, schema, leads, drawn)),
        sources=[_source_chart(timeline, schema, name) for name in drawn_sources],
        scores=_score_charts(timeline, schema, leads) if has_link else {},
        source_gains=[_source_gain_chart(timeline, name, leads) for name in scored_sources],
    )


def most_rows(targets: int) -> int:
    """How many rows fit into charts of so many numbers' forecasts, and of a few scores."""
    return _MOST_VALUES // (_TRACKS_PER_TARGET * targets + _SCORES)


def _is_class(column: Column) -> bool:
    return column.kind == "class" or bool(column.classes)


def _track_count(column: Column) -> int:
    return 3 * min(len(column.classes), MOST_CLASSES) or _TRACKS_PER_TARGET


def _target_charts(
    timeline: Timeline, schema: Schema, leads: list[int], drawn: dict[int, Column]
) -> Iterator[Chart]:
    if not (schema.is_table or any(map(_is_class, drawn.values()))):
        yield from _frame_charts(timeline)
        return
    bands = [_band(timeline, lead) for lead in leads] if schema.is_table else []
    for at, column in drawn.items():
        if _is_class(column):
            yield from _class_charts(timeline, schema, leads, at)
        else:
            yield _number_chart(timeline, column, leads, at, [band[..., at] for band in bands])


def _band(timeline: Timeline, lead: int) -> Array:
    """Its two edges on the rows that were forecast at a lead: (2, rows, targets)."""
    forecast = timeline.trace.forecast.take(timeline.forecasts(lead)[1])
    if forecast.parameters is None:
        sides = np.array([-1, 1])[:, None, None] * _FORMAT_1_DEVIATIONS
        return forecast.prediction[:, 0] + sides * forecast.scale[:, 0]
    parameters = forecast.parameters[:, 0, timeline.place(lead)]
    return Distribution.of_table(forecast.info, parameters).quantile(BAND)


def _number_chart(
    timeline: Timeline, column: Column, leads: list[int], at: int, bands: list[Array]
) -> Chart:
    forecast, style = timeline.trace.forecast, style_of(column)
    observed = timeline.recording.values["target"][timeline.rows, at]

    def by_lead(means: Array) -> list[Track]:
        return [timeline.scored(means[:, timeline.place(lead), at], lead) for lead in leads]

    masks = [timeline.forecasts(lead)[0] for lead in leads]
    low, high = (
        [timeline.track(band[edge], mask) for band, mask in zip(bands, masks, strict=True)]
        for edge in (0, 1)
    )
    label = f"{BAND[0]:.0%} to {BAND[1]:.0%}"
    if forecast.parameters is None:
        label = f"± {_FORMAT_1_DEVIATIONS} deviations"
    return Chart(
        column.name,
        [
            ChartLine("observed", "ink", [timeline.track(observed)], style),
            ChartLine("forecast", "blue", by_lead(forecast.prediction), style),
            ChartLine("baseline", "amber", by_lead(forecast.baseline), style),
        ],
        detail="an angle" if column.turn else "",
        band=Band(label, low, high),
        coverage=float(_is_between(observed[masks[0]], *bands[0]).mean()),
        is_discrete=column.kind == "count" or bool((bands[0] == 0).any()),
        turn=column.turn,
    )


def _is_between(values: Array, low: Array, high: Array) -> Array:
    """An angle's band may pass the end of its turn, and then ends below its start."""
    above, below = values >= low, values <= high
    return np.where(low <= high, above & below, above | below)


def _class_charts(timeline: Timeline, schema: Schema, leads: list[int], at: int) -> Iterator[Chart]:
    """A chart for each of the commonest classes. Of two, the second says it all."""
    column, forecast = schema.target.columns[at], timeline.trace.forecast
    classes = column.classes or ("0", "1")
    informed, blind = forecast.prediction, forecast.baseline
    if schema.is_table:
        sides = (class_chances(schema, forecast.parameters[:, side], at) for side in (0, 1))
        informed, blind = (np.stack(list(side.values()), -1) for side in sides)
    observed = timeline.recording.values["target"][timeline.rows, at]
    commonest = sorted(range(len(classes)), key=lambda index: -(observed == index).sum())

    def by_lead(chances: Array) -> list[Track]:
        return [timeline.scored(chances[:, timeline.place(lead)].round(4), lead) for lead in leads]

    for index in [1] if len(classes) == 2 else sorted(commonest[:MOST_CLASSES]):
        happened = np.where(np.isnan(observed), np.nan, observed == index)
        lines = [
            ChartLine("observed", "ink", [timeline.track(happened)], "dots", ("no", "yes")),
            ChartLine("forecast", "blue", by_lead(informed[..., index])),
            ChartLine("baseline", "amber", by_lead(blind[..., index])),
        ]
        yield Chart(column.name, lines, f"the chance of “{classes[index]}”", includes=(0, 1))


def _frame_charts(timeline: Timeline) -> Iterator[Chart]:
    trace = timeline.trace

    def error(forecaster: str) -> list[Track]:
        return [timeline.scored(np.sqrt(np.square(trace.errors[forecaster]).mean(1)))]

    means = [
        ChartLine("observed", "ink", [timeline.scored(trace.truth.mean(1))]),
        ChartLine("forecast", "blue", [timeline.scored(trace.prediction.mean(1))]),
        ChartLine("baseline", "amber", [timeline.scored(trace.baseline.mean(1))]),
    ]
    errors = [
        ChartLine("forecast", "blue", error("model")),
        ChartLine("baseline", "amber", error("baseline")),
    ]
    yield Chart("target", errors, "the error (RMSE) over each frame", includes=(0,))
    yield Chart("target", means, "the mean of each frame")


def _source_chart(timeline: Timeline, schema: Schema, name: str) -> Chart:
    signal, values = schema.signals["source"], timeline.recording.values["source"][timeline.rows]
    if not signal.columns:
        means = timeline.track(values.reshape(len(values), -1).mean(1))
        return Chart(name, [ChartLine("observed", "violet", [means])], "the mean of each frame")
    at = signal.names.index(name)
    column = signal.columns[at]
    line = ChartLine(
        "observed", "violet", [timeline.track(values[:, at])], style_of(column), column.classes
    )
    return Chart(
        name, [line], "source, known ahead" if column.ahead else "source", turn=column.turn
    )


def style_of(column: Column) -> Literal["line", "dots"]:
    """A line would cross the whole chart where an angle wraps, and pass through other classes."""
    return "dots" if column.turn or column.classes else "line"


def _score_charts(timeline: Timeline, schema: Schema, leads: list[int]) -> dict[str, Chart]:
    trace, slight = timeline.trace, (0, _SLIGHT)
    charts = {}
    if "expected_gain" in trace.forecast.info.derived_scores:
        line = _expected_gain(timeline, len(schema.target.columns) or 1, leads)
        charts["expected_gain"] = Chart("How much it had to say", [line], includes=slight)
    gains = trace.outcomes.gain.sum(2, dtype=float)
    charts |= gain_charts([timeline.scored(gains[:, lead - 1], lead) for lead in leads])
    charts = {name: replace(chart, leads=tuple(leads)) for name, chart in charts.items()}
    kl = [ChartLine("kl", "violet", [timeline.scored(trace.kl)])]
    detail = "for all leads together" if schema.horizon > 1 else ""
    return charts | {"kl": Chart("How much the model listened", kl, detail, includes=slight)}


def gain_charts(by_lead: list[Track]) -> dict[str, Chart]:
    by_row = [
        ChartLine("gain", "grey", by_lead),
        ChartLine("its moving average", "green", [], "mean"),
    ]
    total = [ChartLine("running total of gain", "green", [], "total")]
    return {
        "gain": Chart("How much it helped", by_row, includes=(0, _SLIGHT)),
        "total": Chart("The help so far", total, includes=(0, _SLIGHT)),
    }


def _source_gain_chart(timeline: Timeline, name: str, leads: list[int]) -> Chart:
    """The total starts anew in each series, and counts the rows that the timeline leaves out.

    Among very many rows, sources are scored at fewer leads, and the nearest one is shown.
    """
    trace, tracks = timeline.trace, []
    series, gains = [*series_slices(trace)], trace.by_source[name].gain.sum(2, dtype=float)
    nearest = abs(np.subtract.outer(leads, trace.source_leads)).argmin(1).tolist()
    for at, lead in zip(nearest, leads, strict=True):
        totals = np.concatenate([np.nancumsum(gains[rows, at]) for rows in series])
        tracks.append(timeline.scored(totals, lead))
    return Chart(
        name,
        [ChartLine("running total of its gain", "green", tracks, "total")],
        "its own help so far",
        includes=(0, _SLIGHT * min(len(gains[rows]) for rows in series)),
        leads=tuple(trace.source_leads[at] for at in nearest),
    )


def _expected_gain(timeline: Timeline, targets: int, leads: list[int]) -> ChartLine:
    stride = math.ceil(len(timeline.forecasts()[1]) * len(leads) * targets / _MOST_EXPECTED_GAINS)
    tracks = []
    for lead in leads:
        is_forecast, at = timeline.forecasts(lead)
        forecast = timeline.trace.forecast.take(at[::stride])
        expected = at_leads(forecast, (timeline.place(lead) + 1,)).expected_gain
        tracks.append(timeline.track(expected, np.flatnonzero(is_forecast)[::stride]))
    if stride == 1:
        return ChartLine("expected_gain", "blue", tracks)
    return ChartLine(f"expected_gain, on one row in {stride}", "blue", tracks, "dots")
