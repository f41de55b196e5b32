"""The one route that the live page polls. Its answer is for that page alone, and may change."""

import heapq
import time
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime

import msgspec
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from teb_deploy.data.recording import Array
from teb_deploy.schema import GRAVEST_FIRST, LINK_LOST, ModelInfo
from teb_deploy.serve.server.http.requests import as_json, services_of
from teb_deploy.serve.server.page import assets, charts
from teb_deploy.serve.server.page.charts import Curve
from teb_deploy.serve.server.page.search import STATES, find_episodes, find_streams, state_of
from teb_deploy.serve.server.streams.deployment import Deployment
from teb_deploy.serve.server.streams.episodes import Episode
from teb_deploy.serve.server.streams.served import ServedStream
from teb_deploy.serve.server.streams.service import Service

_LISTED_STREAMS, _LISTED_EPISODES = 100, 40

Json = dict[str, object]


async def live(request: Request) -> Response:
    """Every model's counts and alarms, one model's streams, and one stream's or episode's charts.

    A model or stream that is not named is the first. One that is named and not there is null.
    """
    query, services = request.query_params, services_of(request)
    answer: Json = {
        "now": time.time(),
        "models": [{"name": name, "states": _counts(each)} for name, each in services.items()],
        "episodes": _episodes(services.values(), query.get("find_alarm", "")),
        "model": None,
        "listed": _some([], 0),
        "chosen": None,
        "excerpt": None,
    }
    if service := services.get(query.get("model", next(iter(services)))):
        streams = service.streams
        listed, found = find_streams(streams, query.get("find", ""), _LISTED_STREAMS)
        entries = [{"id": key, "state": state_of(streams[key])} for key in listed]
        chosen = query.get("stream", listed[0] if listed else "")
        stream = streams.get(chosen)
        deployment = (stream or service).deployment
        answer["model"] = _model(service.name, deployment)
        answer["listed"] = _some(entries, found)
        answer["chosen"] = stream and _stream(chosen, stream, query)
        if "alarm" in query:
            answer["excerpt"] = await _excerpt(service, deployment, chosen, query)
    response = as_json(answer)
    response.headers["Cache-Control"] = "no-store"
    return response


def _some(first: Sequence[object], found: int) -> Json:
    return {"first": first, "found": found}


def _counts(service: Service) -> dict[str, int]:
    counts = Counter(map(state_of, service.streams.values()))
    return {state: counts[state] for state in STATES if state in counts}


def _episodes(services: Iterable[Service], typed: str) -> Json:
    episodes: list[Episode] = []
    for service in services:
        episodes += (each for s in service.streams.values() for each in s.episodes.values())
        episodes += reversed(service.alarm_log.history.ended.values())
    found = find_episodes(episodes, typed)

    def newest(some: list[Episode]) -> Json:
        first = heapq.nlargest(_LISTED_EPISODES, some, lambda e: e.cleared_at or e.raised_at)
        return _some(first, len(some))

    return {
        "in_force": newest([each for each in found if not each.ended]),
        "cleared": newest([each for each in found if each.ended]),
    }


def _model(name: str, deployment: Deployment) -> Json:
    info = deployment.model.info
    return {
        "name": name,
        "history": info.schema.history,
        "warm_up": info.schema.warm_up,
        "longest_blank": info.schema.longest_blank,
        "step_seconds": info.schema.step_seconds,
        "band": charts.band_name(info),
        "armed": {alarm: alarm in info.thresholds.armed for alarm in GRAVEST_FIRST},
        "sources_told_apart": len(info.sources_told_apart),
        "armed_sources": info.thresholds.armed_sources(info.schema),
        "keys": deployment.reader.keys.names,
    }


def _stream(stream_id: str, stream: ServedStream, choices: Mapping[str, str]) -> Json:
    deployment, points = stream.deployment, stream.points()
    info, blamed = deployment.model.info, stream.alarms.get(LINK_LOST, ())
    is_cut_short = len(points) < min(stream.steps, deployment.drawings.most_points)
    drawn = _charts(info, points, choices, blamed, is_cut_short)
    if len(info.schema.target.shape) > 1:
        records = deployment.records.unpack([stream.recent])
        drawn["frames"] = charts.frames(records, _lead(points, choices))
    return drawn | {
        "id": stream_id,
        "state": state_of(stream),
        "scoring": stream.scoring,
        "silent": stream.silent,
        "arrived": stream.arrived,
        "episodes": [stream.episodes[alarm] for alarm in GRAVEST_FIRST if alarm in stream.episodes],
        "alarms": stream.alarms,
        "last_row": [_observed(points[-1:], each) for each in charts.column_curves(info.schema)],
    }


class _EpisodeAddress(msgspec.Struct):
    """What tells a stream's episodes apart, by their fields in `GET /alarms`."""

    alarm: str
    start_step: int
    raised_at: datetime


async def _excerpt(
    service: Service, deployment: Deployment, stream_id: str, choices: Mapping[str, str]
) -> Json | None:
    """The episode that `choices` name, and its charts. None if it is not kept."""
    try:
        address = msgspec.convert(dict(choices), _EpisodeAddress, strict=False)
    except msgspec.ValidationError:  # A link may have been cut short on its way.
        return None
    stream = service.streams.get(stream_id)
    numbered: list[tuple[int | None, Episode]] = [*service.alarm_log.history.ended.items()]
    numbered += [(None, episode) for episode in stream.episodes.values()] if stream else []
    for number, episode in numbered:
        if episode.stream != stream_id:
            continue
        if _EpisodeAddress(episode.alarm, episode.start_step, episode.raised_at) == address:
            points = await service.alarm_log.excerpts.points_of(episode, number, deployment)
            drawn = _charts(deployment.model.info, points, choices, episode.columns)
            return drawn | {"id": stream_id, "episode": episode}
    return None


def _charts(
    info: ModelInfo,
    points: Array,
    choices: Mapping[str, str],
    blamed: Sequence[str],
    is_cut_short: bool = False,
) -> Json:
    targets = charts.target_curves(info.schema)
    sources = [curve for curve in charts.column_curves(info.schema) if curve.role != "target"]
    target, source = _named(targets, choices.get("target")), _named(sources, choices.get("source"))
    lead = _lead(points, choices)
    forecasts = charts.forecasts(info, points, target, lead, is_cut_short) if len(points) else {}
    by_source = charts.source_scores(info, points, (source.name, *blamed))
    return {
        "choices": {
            "target": {"chosen": target.name, "options": [curve.name for curve in targets]},
            "source": {"chosen": source.name, "options": [curve.name for curve in sources]},
            "lead": {"chosen": str(lead), "options": _leads(points)},
        },
        "timeline": charts.timeline(info.schema, points),
        "is_cut_short": is_cut_short,
        "target": _observed(points, target) | _as_lists(forecasts),
        "source": _observed(points, source),
        "scores": _as_lists(charts.scores(points)),
        "by_source": [{"name": name} | _as_lists(lines) for name, lines in by_source.items()],
        "frames": None,
    }


def _leads(points: Array) -> list[str]:
    return [str(lead) for lead in range(1, charts.horizon_of(points) + 1)]


def _lead(points: Array, choices: Mapping[str, str]) -> int:
    return int(choices["lead"]) if choices.get("lead") in _leads(points) else 1


def _named(curves: list[Curve], name: str | None) -> Curve:
    """The curve of that name, or the first of the column of that name, or else the first of all."""
    exact = [curve for curve in curves if curve.name == name]
    of_column = [curve for curve in curves if curve.column and curve.column.name == name]
    return (exact or of_column or curves)[0]


def _observed(points: Array, curve: Curve) -> Json:
    return {
        "name": curve.name,
        "role": curve.role,
        "is_chance": curve.outcome is not None,
        "classes": (curve.column and curve.column.classes) or None,
        "turn": curve.column and curve.column.turn,
        "observed": charts.observed(points, curve).tolist(),
    }


def _as_lists(lines: charts.Lines) -> Json:
    return {name: values.tolist() for name, values in lines.items()}


ROUTES = [Route("/live", live), *assets.ROUTES]
