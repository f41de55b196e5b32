"""`report.html`: an evaluation as one page, which needs nothing outside itself."""

import base64
import gzip
import hashlib
from functools import cache
from importlib.resources import files
from typing import Any

import jinja2
import msgspec

from teb_deploy.answers.alarms.columns import watched_names
from teb_deploy.charting import chart_library
from teb_deploy.data.clock import NO_OFFSET
from teb_deploy.data.names import in_runs
from teb_deploy.data.recording import Recording
from teb_deploy.evidence.evaluation import Evaluation
from teb_deploy.evidence.replay import Replay
from teb_deploy.evidence.times import period_of
from teb_deploy.report import wording
from teb_deploy.report.charts import MOST_CLASSES, MOST_TARGETS, Charts, build_charts
from teb_deploy.report.frames import frame_pictures
from teb_deploy.report.origin import Origin, next_commands
from teb_deploy.report.printing import in_printed_lines
from teb_deploy.schema import GRAVEST_FIRST, LINK_LOST, MAX_SOURCES_TOLD_APART, SURGE, ModelInfo

_ALARM_OF_SCORE = {"total": LINK_LOST, "kl": SURGE}
_COMPRESSION = 4
"""Higher levels of gzip take twice as long or more, and save only a few per cent."""


def render_report(
    evaluation: Evaluation, info: ModelInfo, recording: Recording, origin: Origin
) -> str:
    """The page's HTML, for an evaluation whose alarms have been replayed."""
    schema, trace, step = info.schema, evaluation.trace, info.schema.step_seconds
    replay = evaluation.replay
    assert replay is not None
    lost_sources = replay.named_by(LINK_LOST) if trace.by_source else ()
    has_scores = evaluation.shows_link or bool(evaluation.link_breaks or lost_sources)
    by_source = evaluation.by_source if has_scores else {}
    strongest_first = sorted(by_source, key=lambda name: -by_source[name].transfer_entropy)
    # A source whose link broke has lost its gain, but it is the one that a reader looks for.
    sources = [*dict.fromkeys([*lost_sources, *strongest_first] or watched_names(schema, "source"))]
    targets = _by_importance(schema.target.names, evaluation, replay)
    charts = build_charts(trace, schema, recording, sources, targets, has_scores)
    cautions = [*filter(None, (evaluation.warning, evaluation.caution))]
    return render_page(
        "report.html.jinja",
        _chart_data(charts, replay),
        evaluation=evaluation,
        by_source={name: by_source[name] for name in strongest_first},
        lost_sources=lost_sources,
        schema=schema,
        calibration=info,
        origin=origin,
        cautions=cautions,
        reason=evaluation.reason.removeprefix(" ".join(cautions)),
        short=wording.short_names(n for signal in schema.signals.values() for n in signal.names),
        sources=sources,
        duration=lambda steps: wording.duration(steps, step),
        leads_in_words=lambda leads, chosen: wording.leads_in_words(leads, chosen, step),
        period=period_of(trace.time, trace.utc_offset),
        # Stored times are in UTC if they had offsets. Format 2 does not say, so these rows do.
        is_trained_in_utc=bool(schema.clock.utc_offsets)
        if schema.clock
        else _has_offsets(recording),
        charts=charts,
        most_classes=MOST_CLASSES,
        most_targets=MOST_TARGETS,
        most_told_apart=MAX_SOURCES_TOLD_APART,
        in_runs=in_runs,
        pictures=frame_pictures(trace, schema),
        alarms=GRAVEST_FIRST,
        replay=replay,
        ends=lambda episode: charts.timeline.ends(episode.rows),
        commands=next_commands(origin, schema),
    )


def render_page(template: str, chart_data: dict[str, Any], **content: Any) -> str:
    """A template that extends `page.jinja`, with the style and the scripts inside it."""
    script, (library, library_hash) = _asset("charts.js"), _library()
    page = (
        _environment()
        .get_template(template)
        .render(
            **content,
            style=_asset("report.css"),
            script=script,
            library=library,
            script_hashes=[_script_hash(script.encode()), library_hash],
            chart_data=_packed(msgspec.json.encode(chart_data)),
        )
    )
    return page.encode(errors="replace").decode()  # a file's name need not be valid Unicode


def _has_offsets(recording: Recording) -> bool:
    return recording.utc_offset is not None and bool((recording.utc_offset != NO_OFFSET).any())


def _by_importance(targets: tuple[str, ...], evaluation: Evaluation, replay: Replay) -> list[str]:
    """Those that an alarm named come first, and then the linked ones, each by its gain."""

    def importance(name: str) -> tuple[bool, bool, float]:
        own = evaluation.by_target[name]
        return bool(replay.naming(name)), own.linked, own.gain or 0.0

    return sorted(targets, key=importance, reverse=True) if evaluation.by_target else [*targets]


def _chart_data(charts: Charts, replay: Replay) -> dict[str, Any]:
    """The charts are in the order of the page."""
    timeline, of_columns = charts.timeline, [*charts.targets, *charts.sources]
    shaded = [replay.naming(chart.name) for chart in of_columns]
    shaded += [replay.episodes.get(_ALARM_OF_SCORE.get(name, ""), []) for name in charts.scores]
    shaded += [replay.naming(chart.name, LINK_LOST) for chart in charts.source_gains]
    content = {
        "leads": charts.leads,
        "charts": [*of_columns, *charts.scores.values(), *charts.source_gains],
        "shaded": [timeline.spans([each.rows for each in episodes]) for episodes in shaded],
    }
    return timeline.layout() | content


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("teb_deploy.report", ""),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "count": "{:,}".format,
        "percent": "{:.1%}".format,
        "nats": wording.nats,
        "amount": wording.amount,
        "in_printed_lines": in_printed_lines,
    }
    return environment


def _asset(name: str) -> str:
    return files("teb_deploy.report").joinpath(name).read_text(encoding="utf-8")


@cache
def _library() -> tuple[str, str]:
    """The charting library, packed to a third of its size, and its hash."""
    script = chart_library("train")
    return _packed(script), _script_hash(script)


def _packed(content: bytes) -> str:
    return base64.b64encode(gzip.compress(content, _COMPRESSION, mtime=0)).decode()


def _script_hash(script: bytes) -> str:
    """The page's security policy lets only the scripts with these hashes run."""
    return f"sha256-{base64.b64encode(hashlib.sha256(script).digest()).decode()}"
