"""The one route that the live page polls. Its answer is for that page alone, and may change."""

import heapq
import re
import time
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from teb_deploy.data.recording import Array
from teb_deploy.schema import GRAVEST_FIRST, LINK_LOST
from teb_deploy.serve.server.http.requests import as_json, services_of
from teb_deploy.serve.server.limits import MAX_ID_LENGTH
from teb_deploy.serve.server.page import assets, charts
from teb_deploy.serve.server.page.charts import Curve
from teb_deploy.serve.server.streams.deployment import Deployment
from teb_deploy.serve.server.streams.episodes import Episode
from teb_deploy.serve.server.streams.served import ServedStream
from teb_deploy.serve.server.streams.service import Service

_LISTED_STREAMS, _LISTED_EPISODES = 100, 40
_STATES = (*GRAVEST_FIRST, "unscored", "healthy")
"""In the order of the list."""
_SORT_KEYS_KEPT = 1 << 15
_NUMBER = re.compile(r"0*([0-9]+)")

Json = dict[str, object]


async def live(request: Request) -> Response:
    """Every model's counts and alarms, one model's streams, and one stream's charts.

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
    }
    if service := services.get(query.get("model", next(iter(services)))):
        streams, wanted = service.streams, query.get("find", "").strip().casefold()
        found = [key for key in streams if wanted in key.casefold()]
        listed = heapq.nsmallest(_LISTED_STREAMS, found, lambda key: _order(key, streams[key]))
        entries = [{"id": key, "state": _state(streams[key])} for key in listed]
        chosen = query.get("stream", listed[0] if listed else "")
        stream = streams.get(chosen)
        answer["model"] = _model(service.name, (stream or service).deployment)
        answer["listed"] = _some(entries, len(found))
        answer["chosen"] = stream and _stream(chosen, stream, query)
    response = as_json(answer)
    response.headers["Cache-Control"] = "no-store"
    return response


def _some(first: Sequence[object], found: int) -> Json:
    return {"first": first, "found": found}


def _state(stream: ServedStream) -> str:
    return stream.alarm or ("healthy" if stream.scoring else "unscored")


def _counts(service: Service) -> dict[str, int]:
    counts = Counter(map(_state, service.streams.values()))
    return {state: counts[state] for state in _STATES if state in counts}


def _order(stream_id: str, stream: ServedStream) -> tuple[int, str, str]:
    return _STATES.index(_state(stream)), _natural(stream_id), stream_id


@lru_cache(_SORT_KEYS_KEPT)
def _natural(stream_id: str) -> str:
    """With each number's length before it, "pump 2" sorts before "pump 10"."""
    width = len(str(MAX_ID_LENGTH))
    return _NUMBER.sub(lambda found: f"{len(found[1]):0{width}}{found[1]}", stream_id.casefold())


def _episodes(services: Iterable[Service], wanted: str) -> Json:
    in_force: list[Episode] = []
    cleared: list[Episode] = []
    for service in services:
        in_force += (each for s in service.streams.values() for each in s.episodes.values())
        cleared += reversed(service.alarm_log.history.ended.values())
    words = wanted.casefold().split()

    def newest(episodes: list[Episode]) -> Json:
        found = [each for each in episodes if _mentions(each, words)] if words else episodes
        first = heapq.nlargest(_LISTED_EPISODES, found, lambda e: e.cleared_at or e.raised_at)
        return _some(first, len(found))

    return {"in_force": newest(in_force), "cleared": newest(cleared)}


def _mentions(episode: Episode, words: list[str]) -> bool:
    parts = (episode.model, episode.stream, episode.alarm, str(episode.start), *episode.columns)
    text = " ".join(parts).casefold()
    return all(word in text for word in words)


def _model(name: str, deployment: Deployment) -> Json:
    info = deployment.model.info
    return {
        "name": name,
        "history": info.schema.history,
        "warm_up": info.schema.warm_up,
        "longest_blank": info.schema.longest_blank,
        "horizon": info.schema.horizon,
        "step_seconds": info.schema.step_seconds,
        "band": charts.band_name(info),
        "armed": {alarm: alarm in info.thresholds.armed for alarm in GRAVEST_FIRST},
        "sources_told_apart": len(info.sources_told_apart),
        "armed_sources": info.thresholds.armed_sources(info.schema),
        "keys": deployment.reader.keys.names,
    }


def _stream(stream_id: str, stream: ServedStream, choices: Mapping[str, str]) -> Json:
    deployment = stream.deployment
    info, records = deployment.model.info, deployment.records.unpack([stream.recent])
    schema, points = info.schema, deployment.drawings.read(stream.drawing, records)
    columns, targets = charts.column_curves(schema), charts.target_curves(schema)
    sources = [curve for curve in columns if curve.role != "target"]
    target, source = _named(targets, choices.get("target")), _named(sources, choices.get("source"))
    leads = [str(lead) for lead in range(1, schema.horizon + 1)]
    lead = int(choices["lead"]) if choices.get("lead") in leads else 1
    forecasts = charts.forecasts(info, points, target, lead) if len(points) else {}
    in_force = [stream.episodes[alarm] for alarm in GRAVEST_FIRST if alarm in stream.episodes]
    wanted = (source.name, *stream.alarms.get(LINK_LOST, ()))
    by_source = charts.source_scores(info, points, wanted)
    return {
        "id": stream_id,
        "state": _state(stream),
        "scoring": stream.scoring,
        "silent": stream.silent,
        "arrived": stream.arrived,
        "episodes": in_force,
        "alarms": stream.alarms,
        "choices": {
            "target": {"chosen": target.name, "options": [curve.name for curve in targets]},
            "source": {"chosen": source.name, "options": [curve.name for curve in sources]},
            "lead": {"chosen": str(lead), "options": leads},
        },
        "last_row": [_observed(points[-1:], curve) for curve in columns],
        "timeline": charts.timeline(schema, points),
        "target": _observed(points, target) | _as_lists(forecasts),
        "source": _observed(points, source),
        "scores": _as_lists(charts.scores(points)),
        "by_source": [{"name": name} | _as_lists(lines) for name, lines in by_source.items()],
        "frames": charts.frames(records, lead) if len(schema.target.shape) > 1 else None,
    }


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
