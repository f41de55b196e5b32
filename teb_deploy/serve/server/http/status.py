"""The routes that say how the streams are, and which alarms they have had."""

import heapq
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Annotated

import msgspec
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from teb_deploy.answers.alarms.names import Active
from teb_deploy.data.table.raw import listing, quote
from teb_deploy.errors import TebError
from teb_deploy.schema import ALARMS
from teb_deploy.serve.server.http.requests import as_json, service_of, services_of
from teb_deploy.serve.server.streams.episodes import Episode
from teb_deploy.serve.server.streams.served import ServedStream
from teb_deploy.serve.server.streams.service import Service
from teb_deploy.serve.server.streams.workload import in_slices


class StreamSummary(msgspec.Struct, frozen=True, gc=False):
    id: str
    step: int
    next_step: int
    saved_step: int | None
    alarm: str | None
    alarm_columns: tuple[str, ...]
    alarm_since: datetime | None
    """The `start` of that alarm's episode."""
    alarms: Active
    time: datetime | None
    utc_offset: float | msgspec.UnsetType
    """The last row's own, as an episode has them."""
    arrived: datetime | None
    """When that row came, by the server's clock."""
    scoring: bool
    silent: bool


class AlarmQuery(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    model: str | None = None
    stream: str | None = None
    alarm: str | None = None
    active: bool | None = None
    limit: Annotated[int, msgspec.Meta(ge=1)] = 1000


def summary(stream_id: str, stream: ServedStream) -> StreamSummary:
    episode, alarms = stream.episodes.get(stream.alarm or ""), stream.alarms
    return StreamSummary(
        id=stream_id,
        step=stream.steps - 1,
        next_step=stream.steps,
        saved_step=stream.saved_steps - 1 if stream.saved_steps else None,
        alarm=stream.alarm,
        alarm_columns=next(iter(alarms.values()), ()),
        alarm_since=episode.start if episode else None,
        alarms=alarms,
        time=stream.last_time,
        utc_offset=stream.last_utc_offset,
        arrived=datetime.fromtimestamp(stream.arrived, UTC) if stream.arrived else None,
        scoring=stream.scoring,
        silent=stream.silent,
    )


async def list_streams(request: Request) -> Response:
    streams = in_slices(list(service_of(request).streams.items()))
    return as_json([summary(stream_id, stream) async for stream_id, stream in streams])


async def list_alarms(request: Request) -> Response:
    """Episodes, newest first, of every model unless one is named."""
    try:
        query = msgspec.convert(dict(request.query_params), AlarmQuery, strict=False)
    except msgspec.ValidationError as error:
        raise TebError(
            f"{error}. The filters are model, stream, alarm, active (true or false) and limit."
        ) from error
    if query.alarm not in (None, *ALARMS):
        raise TebError(f"There is no alarm {quote(query.alarm)}, only {listing(ALARMS)}.")
    services = services_of(request).values() if query.model is None else [service_of(request)]
    found = [
        episode
        for service in services
        for episode in _episodes(service, query.active)
        if query.stream in (None, episode.stream) and query.alarm in (None, episode.alarm)
    ]
    return as_json(heapq.nlargest(query.limit, found, key=lambda e: (e.raised_at, e.start_step)))


def _episodes(service: Service, active: bool | None) -> Iterator[Episode]:
    if active is not False:
        for stream in service.streams.values():
            yield from stream.episodes.values()
    if active is not True:
        yield from reversed(service.alarm_log.history.ended.values())


ROUTES = [Route("/streams", list_streams), Route("/alarms", list_alarms)]
