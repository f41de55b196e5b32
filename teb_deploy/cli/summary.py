"""Printing a command's figures, for people or as JSON."""

import math
from collections.abc import Sequence
from typing import Any

import click

Figures = dict[str, Any]

_FIRST = ("lead", "transfer_entropy", "gain", "interval", "delay", "rmse", "coverage")
"""How much the source tells, and how good the forecast is."""
MOST_SERIES, MOST_TARGETS, _MOST_LEADS = 20, 12, 24
"""Rows of a table that still fit on a screen."""
_MOST_SOURCES, _EXTREME_SERIES, _MOST_ALARM_COLUMNS = 12, 5, 3


def summarise(figures: Figures, as_json: bool, **written: object) -> None:
    """`written` names the files that the command left."""
    import msgspec

    paths = {name: str(path) for name, path in written.items()}
    if as_json:
        click.echo(msgspec.json.encode(figures | paths))
        return
    rest = dict(figures)
    verdict, series, leads = _verdict(rest), rest.pop("by_series", {}), rest.pop("by_lead", [])
    if len(leads) == 1:
        rest["coverage"] = f"{_text(leads[0]['coverage'])} of outcomes lay in the 90% band"
    elif leads:
        rest["lead"] = f"1; the table of leads has all {len(leads)}"
    sources = _by_source(rest)
    if "alarms" in rest:
        rest["alarms"] = _alarms(rest["alarms"])
    # The verdict's reason has already said in words where the link breaks.
    rest.pop("link_breaks", None)
    targets, many_targets = rest.pop("by_target", {}), []
    if len(targets) > MOST_TARGETS:
        many_targets = _many_targets(targets, rest.pop("rmse_by_target"))
    else:
        rest |= {f"target {name}": own for name, own in targets.items()}
    blocks = [
        verdict,
        named_lines(_in_order(rest)),
        sources,
        many_targets,
        _by_series(series),
        lead_lines(leads),
        named_lines(paths),
    ]
    echo_blocks(blocks)


def echo_blocks(blocks: Sequence[Sequence[str]]) -> None:
    """Each block is some lines, and a blank line parts it from the next."""
    from teb_deploy.registry.card import printable

    click.echo("\n\n".join("\n".join(map(printable, block)) for block in blocks if block))


def _verdict(figures: Figures) -> list[str]:
    """Any warning and caution, and then the verdict. What they say is taken out of `figures`."""
    if "verdict" not in figures:
        return []
    warning, caution = figures.pop("warning", ""), figures.pop("caution", "")
    reason = figures.pop("reason").removeprefix(warning).strip().removeprefix(caution).strip()
    low, high = figures["interval"]
    if None not in (low, high) and f"{low:z.3f} to {high:z.3f}" in reason:
        del figures["interval"]
    return [line for line in (warning, caution, f"{figures.pop('verdict')}: {reason}") if line]


def _alarms(alarms: dict[str, Figures]) -> str:
    """Which are armed, and what they did on the scored rows."""
    armed = [f"{name} ({_outcome(each)})" for name, each in alarms.items() if each["armed"]]
    unarmed = [name for name, each in alarms.items() if not each["armed"]]
    parts = {"armed": armed, "not armed": unarmed}
    return "; ".join(f"{state}: {', '.join(names)}" for state, names in parts.items() if names)


def _outcome(alarm: Figures) -> str:
    if not alarm["episodes"]:
        return "quiet"
    outcome = f"{alarm['share']:.1%} of rows, raised {alarm['episodes']:,}×"
    if not (columns := alarm.get("columns")):  # Figures that were stored earlier name none.
        return outcome
    more = len(columns) - _MOST_ALARM_COLUMNS
    named = ", ".join(columns[:_MOST_ALARM_COLUMNS]) + (f" and {more} more" if more > 0 else "")
    return f"{outcome}, for {named}"


def _by_source(figures: Figures) -> list[str]:
    """A table of several sources, strongest first. `by_source` is taken out of `figures`.

    A lone source's figures are those of the whole, so only its delay is added to them.
    """
    from teb_deploy.registry.card import delay_text

    sources = figures.pop("by_source", {})
    if len(sources) < 2:
        for own in sources.values():
            if own["delay"] is not None:
                figures["delay"] = delay_text(own["delay"])
        return []
    armed = figures.get("alarms", {}).get("link_lost", {}).get("armed_sources", ())
    strongest_first = sorted(sources, key=lambda name: -(sources[name]["transfer_entropy"] or 0))
    rows = []
    for name in strongest_first[:_MOST_SOURCES]:
        own = sources[name]
        estimate = nats(own["transfer_entropy"]), " to ".join(map(nats, own["interval"]))
        alarm = "armed" if name in armed else "not armed"
        rows.append(
            [name, own["verdict"], *estimate, *_helpful_leads(own), delay_text(own["delay"]), alarm]
        )
    has_leads = "by_lead" in sources[strongest_first[0]]
    closing = "Each figure is what that source adds to all the others"
    closing += ", as a mean over the leads." if has_leads else "."
    if len(sources) > len(rows):
        closing += f" These are the strongest {len(rows)} of {len(sources)}. --json has all."
    of_leads = ["at leads", "most"] if has_leads else []
    heading = ["source", "verdict", "nats", "95% interval", *of_leads, "delay", "link_lost"]
    return [*table_lines(heading, rows), closing]


def _helpful_leads(source: Figures) -> list[str]:
    """With a horizon: the leads that the source informs, and the one at which it gains most."""
    from teb_deploy.data.names import in_runs

    if "by_lead" not in source:
        return []
    leads = {str(each["lead"]): each for each in source["by_lead"]}
    gains = {lead: each["gain"] for lead, each in leads.items() if each["verdict"] == "transfer"}
    if not gains:
        return ["", ""]
    best = max(gains, key=gains.__getitem__)
    return [in_runs(list(leads), gains), f"{nats(gains[best])} at {best}"]


def _in_order(figures: Figures) -> Figures:
    rows = {name: figures[name] for name in _FIRST if name in figures}
    rows |= {f"rmse of {name}": rmse for name, rmse in figures.get("rmse_by_target", {}).items()}
    rows |= {name: value for name, value in figures.items() if name != "rmse_by_target"}
    return {name: value for name, value in rows.items() if (name, value) != ("rows_left_out", 0)}


def named_lines(rows: Figures) -> list[str]:
    width = max(map(len, rows), default=0)
    return [f"{name:<{width}}  {_text(value)}" for name, value in rows.items()]


def _many_targets(targets: dict[str, Figures], rmse: dict[str, Figures]) -> list[str]:
    """Which are linked, and the figures of those that gain most."""
    from teb_deploy.data.names import in_runs

    linked = {name for name, own in targets.items() if own["linked"]}
    if not linked:
        return [f"None of the {len(targets)} targets is linked by itself. --json has each."]
    rows = []
    for name in sorted(linked, key=lambda name: (-(targets[name]["gain"] or 0), name)):
        errors = (rmse[name][forecaster] for forecaster in ("model", "baseline", "persistence"))
        rows.append([name, "", nats(targets[name]["gain"]), *errors])
    heading = ["target", "", "nats", "rmse", "baseline", "persistence"]
    which = "Those that gain most" if len(rows) > MOST_TARGETS else "The linked ones"
    return [
        f"Linked, {len(linked)} of {len(targets)} targets: {in_runs(list(targets), linked)}.",
        *table_lines(heading, rows[:MOST_TARGETS]),
        f"{which}. --json has all.",
    ]


def _by_series(series: dict[str, Figures]) -> list[str]:
    """Of many series, those with the most and the least transfer entropy."""
    names, closing = list(series), []
    if len(names) > MOST_SERIES:
        names.sort(key=lambda name: -(series[name]["transfer_entropy"] or 0))
        names = names[:_EXTREME_SERIES] + names[-_EXTREME_SERIES:]
        closing = [
            f"The {_EXTREME_SERIES} highest and lowest of {len(series):,} series. --json has all."
        ]
    rows = []
    for name in names:
        own = series[name]
        errors = (own["rmse"][forecaster] for forecaster in ("model", "baseline", "persistence"))
        rows.append([name, own["verdict"], nats(own["transfer_entropy"]), *errors, own["rows"]])
    heading = ["series", "verdict", "nats", "rmse", "baseline", "persistence", "rows"]
    return table_lines(heading, rows) + closing


def lead_lines(leads: Sequence[Figures]) -> list[str]:
    """Of a long horizon, the first lead, evenly spaced ones, and the last."""
    if len(leads) < 2:
        return []
    stride = math.ceil(len(leads) / _MOST_LEADS)
    rows = [
        [
            *(each["lead"], each.get("verdict", ""), nats(each["gain"])),
            *(each["rmse"], each["baseline_rmse"], f"{each['coverage']:.0%}"),
        ]
        for number, each in enumerate(leads, 1)
        if number in (1, len(leads)) or number % stride == 0
    ]
    closing = [f"{len(rows)} of {len(leads)} leads. --json has all."] if stride > 1 else []
    verdict = "verdict" if "verdict" in leads[0] else ""
    return table_lines(["lead", verdict, "nats", "rmse", "baseline", "in 90% band"], rows) + closing


def table_lines(heading: list[str], rows: list[list[Any]]) -> list[str]:
    """Two columns of words, aligned left, and then numbers, aligned right."""
    from teb_deploy.registry.card import printable

    if not rows:
        return []
    cells = [[printable(_text(value)) for value in row] for row in (heading, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return [
        "  ".join([*map(str.ljust, row[:2], widths), *map(str.rjust, row[2:], widths[2:])])
        for row in cells
    ]


def nats(value: float | None) -> str:
    return _text(None) if value is None else f"{value:z.3f}"


def _text(value: Any) -> str:
    """A stored figure that was not a number comes back as None."""
    if isinstance(value, dict):
        return ", ".join(f"{name} {_text(item)}" for name, item in value.items())
    if isinstance(value, list | tuple):
        return " to ".join(map(_text, value))
    if isinstance(value, float):
        return f"{value:.0f}" if 1e4 <= abs(value) < 1e9 else f"{value:.4g}"
    return "nan" if value is None else str(value)
