"""Printing a backtest: the whole, and then a line for each period."""

from typing import TYPE_CHECKING

from teb_deploy.cli import summary

if TYPE_CHECKING:
    from teb_deploy.evidence.periods import Backtest, Performance

_HEADING = ["rmse", "persistence", "arx", "in 90% band", "nats", "in alarm", "rows"]


def summarise_backtest(result: "Backtest", as_json: bool) -> None:
    figures = result.figures()
    if as_json:
        summary.summarise(figures, as_json, report=result.report)
        return
    periods = [[each.start, each.end, *_cells(each)] for each in result.by_period]
    failures = [f"From {each.start}: {each.error}" for each in result.by_period if each.error]
    summary.echo_blocks(
        [
            [*filter(None, [result.warning]), _headline(result)],
            summary.named_lines(_whole(result)),
            summary.table_lines(["from", "to", *_HEADING], periods) + failures,
            _by_series(result),
            summary.lead_lines(figures["by_lead"]),
            summary.named_lines({"report": result.report}),
        ]
    )


def _headline(result: "Backtest") -> str:
    count = sum(1 for each in result.by_period if each.rows)
    return (
        f"The model beat persistence in {result.wins('persistence')} of {count} "
        f"period{'s' * (count > 1)}, and ARX in {result.wins('arx')}."
    )


def _whole(result: "Backtest") -> summary.Figures:
    low, high = map(summary.nats, result.interval)
    alarms = ", ".join(f"{name} {share:.1%}" for name, share in result.alarms.items())
    lists_targets = 1 < len(result.rmse_by_target) <= summary.MOST_TARGETS
    targets = result.rmse_by_target if lists_targets else {}
    unit = "time steps" if result.by_series else "rows"
    left_out = f", and {result.rows_left_out:,} left out" if result.rows_left_out else ""
    return {
        "rmse": result.rmse,
        **{f"rmse of {name}": rmse for name, rmse in targets.items()},
        "coverage": f"{result.coverage:.1%} of outcomes lay in the 90% band",
        "gain": f"{summary.nats(result.gain)} nats a step; 95% interval {low} to {high}",
        "alarms": f"{result.alarm_share:.1%} of rows: {alarms}" if alarms else "quiet",
        "rows": f"{result.rows:,} scored{left_out}",
        "refits": f"after {result.initial:,} {unit}, and then every {result.refit_every:,}",
    }


def _by_series(result: "Backtest") -> list[str]:
    rows = [[name, "", *_cells(each)] for name, each in result.by_series.items()]
    lines = summary.table_lines(["series", "", *_HEADING], rows[: summary.MOST_SERIES])
    if len(rows) > summary.MOST_SERIES:
        lines.append(f"The first {summary.MOST_SERIES} of {len(rows):,} series. --json has all.")
    return lines


def _cells(each: "Performance") -> list[object]:
    alarms = "-" if each.alarm_share is None else f"{each.alarm_share:.1%}"
    if not each.rows:
        return [*"-----", alarms, 0]
    errors = (each.rmse[forecaster] for forecaster in ("model", "persistence", "arx"))
    return [*errors, f"{each.coverage:.1%}", summary.nats(each.gain), alarms, each.rows]
