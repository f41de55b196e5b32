"""A backtest as one page: its periods in a table, and its forecasts with each refit marked."""

from collections.abc import Iterator, Sequence

import numpy as np

from teb_deploy.data.recording import Array, Recording
from teb_deploy.evidence.outcomes import BAND
from teb_deploy.evidence.periods import Backtest
from teb_deploy.evidence.tested_rows import TestedRows
from teb_deploy.report import wording
from teb_deploy.report.charts import (
    MOST_TARGETS,
    Band,
    Chart,
    ChartLine,
    gain_charts,
    most_rows,
    style_of,
)
from teb_deploy.report.page import render_page
from teb_deploy.report.timeline import Axis, Track
from teb_deploy.schema import Schema


def render_backtest(
    backtest: Backtest,
    tested: TestedRows,
    table: Recording,
    steps: Array,
    schemas: Sequence[Schema],
    data_name: str,
) -> str:
    """`steps` says when each row of the whole `table` came. `schemas` are the periods' models'."""
    scored, schema = tested.take(np.flatnonzero(tested.is_scored)), schemas[-1]
    scored = scored.take(np.argsort(scored.row))
    limit = most_rows(targets=min(len(schema.target.columns), MOST_TARGETS))
    axis = Axis.over(table, scored.row, scored.errors["model"], 0, limit)
    shown = scored.take(np.searchsorted(scored.row, axis.rows))
    period = (steps[axis.rows] - backtest.initial) // backtest.refit_every

    targets, scores = [*_target_charts(axis, shown, schemas)], gain_charts([axis.track(shown.gain)])
    errors = _error_chart(axis, period, backtest)
    alarms = axis.spans_of(scored.row[np.any([*scored.in_alarm.values()], axis=0)])
    chart_data = axis.layout() | {
        "leads": [1],
        "charts": [errors, *targets, *scores.values()],
        "shaded": [[], *[alarms] * len(targets), *[[]] * len(scores)],
        "marks": (np.flatnonzero(np.diff(period) > 0) + 1).tolist(),
    }
    return render_page(
        "backtest.html.jinja",
        chart_data,
        backtest=backtest,
        schema=schema,
        data_name=data_name,
        short=wording.short_names(n for signal in schema.signals.values() for n in signal.names),
        duration=lambda count: wording.duration(count, schema.step_seconds),
        stride=axis.stride,
        errors=errors,
        targets=targets,
        most_targets=MOST_TARGETS,
        scores=scores,
    )


def _error_chart(axis: Axis, period: Array, backtest: Backtest) -> Chart:
    def line(forecaster: str, label: str, colour: str) -> ChartLine:
        levels = [each.rmse.get(forecaster, np.nan) for each in backtest.by_period]
        rounded = np.array([float(f"{level:.4g}") for level in levels])
        return ChartLine(label, colour, [axis.exact_track(rounded[period])])

    lines = [
        line("persistence", "persistence", "grey"),
        line("model", "the model", "blue"),
        line("arx", "ARX", "violet"),
    ]
    detail = "over all series" if backtest.by_series else ""
    return Chart("The RMSE of each period", lines, detail, includes=(0,))


def _target_charts(axis: Axis, shown: TestedRows, schemas: Sequence[Schema]) -> Iterator[Chart]:
    """A target with named classes has no chart, since each fit may number them differently."""

    def track(name: str, at: int) -> list[Track]:
        return [axis.track(shown.values[name][:, at])]

    for at, column in enumerate(schemas[-1].target.columns[:MOST_TARGETS]):
        if any(schema.target.columns[at].classes for schema in schemas):
            continue
        colours = {"observed": "ink", "forecast": "blue", "baseline": "amber"}
        lines = [
            ChartLine(n, colour, track(n, at), style_of(column)) for n, colour in colours.items()
        ]
        band = Band(f"{BAND[0]:.0%} to {BAND[1]:.0%}", track("low", at), track("high", at))
        yield Chart(
            column.name, lines, band=None if column.kind == "class" else band, turn=column.turn
        )
