"""The live page, and the one route that it polls."""

import heapq
from collections import Counter
from importlib.resources import files
from typing import Any

import numpy as np
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from teb_deploy.data.recording import Array
from teb_deploy.serve.server.plain import summary
from teb_deploy.serve.server.records import RECENT_STEPS, alarms_of
from teb_deploy.serve.server.service import Service
from teb_deploy.serve.server.web import as_json, services_of

_LISTED = 100
_FILES = {
    "/": ("index.html", "text/html"),
    "/page.css": ("page.css", "text/css"),
    "/page.js": ("page.js", "text/javascript"),
}
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src data:; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}


async def page(request: Request) -> Response:
    name, media_type = _FILES[request.scope["path"]]
    content = files(__package__).joinpath("page", name).read_bytes()
    return Response(content, headers=_HEADERS, media_type=media_type)


async def live(request: Request) -> Response:
    """The streams that match `find`, those in alarm first, and the last steps of one."""
    query, services = request.query_params, services_of(request)
    service = services.get(query.get("model", "")) or next(iter(services.values()))
    streams, wanted = service.streams, query.get("find", "").casefold()
    found = [key for key in streams if wanted in key.casefold()]
    listed = heapq.nsmallest(_LISTED, found, key=lambda key: (not streams[key].alarm, key))
    chosen = query["stream"] if query.get("stream") in streams else next(iter(listed), None)
    schema = service.model.schema
    return as_json(
        {
            "models": [*services],
            "model": service.name,
            "keys": service.reader.names,
            "sources": schema.source and schema.source.names,
            "targets": schema.target.names,
            "alarms": Counter(stream.alarm or "none" for stream in streams.values()),
            "found": len(found),
            "streams": [summary(key, streams[key]) for key in listed],
            "chosen": chosen and _detail(service, chosen),
        }
    )


def _detail(service: Service, stream_id: str) -> dict[str, Any]:
    stream, schema = service.streams[stream_id], service.model.schema
    records = service.records.unpack([stream.recent])[-RECENT_STEPS:]
    scores = np.frombuffer(bytes(stream.scores), service.records.scores)
    detail = summary(stream_id, stream)
    detail["scores"] = _track(scores, kl=scores["kl"], gain=scores["gain"])
    if len(schema.target.shape) > 1:
        return detail | {"frames": _frames(records)}
    forecasts = {field: records[field][:, 0] for field in ("prediction", "scale", "baseline")}
    return detail | {"series": _track(records, truth=records["target"], **forecasts)}


def _track(records: Array, **series: Array) -> dict[str, Any]:
    """What one chart draws. A series of several targets has them on its first axis."""
    series |= {"steps": records["step"], "alarms": alarms_of(records)}
    return {name: values.T.tolist() for name, values in series.items()}


def _frames(records: Array) -> dict[str, Any]:
    """The last frame beside the forecasts that were made for it."""
    if len(records) < 2:
        return {}
    before, now = records[-2:]
    frames = now["target"], before["prediction"][0], before["baseline"][0]
    return dict(zip(("truth", "prediction", "baseline"), map(_picture, frames), strict=True))


def _picture(frame: Array) -> list[Any]:
    """Rows of grey or RGB pixels, from 0 to 255. Of a stack of RGB frames, the first."""
    channels = frame[:3] if len(frame) >= 3 else frame[:1]
    pixels = np.nan_to_num(channels).clip(0, 1) * 255
    return np.moveaxis(pixels, 0, -1).round().astype(int).tolist()


ROUTES = [Route("/live", live), *(Route(path, page) for path in _FILES)]
