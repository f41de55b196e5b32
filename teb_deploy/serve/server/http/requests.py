"""What every route needs: its model, its body, and JSON answers."""

from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

import msgspec
from starlette.datastructures import QueryParams
from starlette.requests import ClientDisconnect, HTTPConnection, Request
from starlette.responses import Response

from teb_deploy.data.table.raw import listing, quote
from teb_deploy.errors import TebError
from teb_deploy.serve.server.chores import Chores
from teb_deploy.serve.server.http.connections import connection_of
from teb_deploy.serve.server.limits import MAX_BODY_BYTES, Refusal
from teb_deploy.serve.server.streams.metrics import Metrics
from teb_deploy.serve.server.streams.reloading import Reloader
from teb_deploy.serve.server.streams.service import Service
from teb_deploy.serve.server.streams.workload import Workload


class RefusalAnswer(msgspec.Struct, frozen=True, omit_defaults=True):
    error: str
    status: int
    next_step: int | None = None


@dataclass(frozen=True)
class Shared:
    """What all routes work with."""

    services: dict[str, Service]
    reloaders: dict[str, Reloader]
    metrics: Metrics
    chores: Chores
    workload: Workload = field(default_factory=Workload)


class Query(NamedTuple):
    """The end of the address that rows are sent to. Numbers have commas between them."""

    model: str | None
    quantile: str
    above: str


@lru_cache(64)  # A client sends the same one with every row.
def query_of(text: bytes) -> Query:
    query = QueryParams(text)
    quantile, above = (",".join(query.getlist(name)) for name in ("quantile", "above"))
    return Query(query.get("model"), quantile, above)


def shared_by(connection: HTTPConnection) -> Shared:
    return connection.scope["shared"]


def services_of(connection: HTTPConnection) -> dict[str, Service]:
    return shared_by(connection).services


def metrics_of(connection: HTTPConnection) -> Metrics:
    return shared_by(connection).metrics


def service_of(connection: HTTPConnection) -> Service:
    """The model that the path or `?model=` names, or the only one."""
    services, name = services_of(connection), connection.path_params.get("model")
    if name is None:
        name = query_of(connection.scope["query_string"]).model
    if name is None and len(services) == 1:
        return next(iter(services.values()))
    if name is None:
        raise TebError(f"Add ?model=NAME to the address, with one of {listing([*services])}.")
    if name not in services:
        raise Refusal(404, f"There is no model {quote(name)}, only {listing([*services])}.")
    return services[name]


async def body_of(request: Request) -> bytes:
    headers = dict(request.scope["headers"])
    if headers.get(b"content-encoding", b"identity") != b"identity":
        raise TebError("Send the body without compression.")
    _check_size(int(headers.get(b"content-length", 0)))
    chunks, size, is_whole = [], 0, False
    while not is_whole:
        message = await request.receive()
        if message["type"] == "http.disconnect":
            raise ClientDisconnect
        chunks.append(message["body"])
        size, is_whole = size + len(message["body"]), not message["more_body"]
        _check_size(size)  # a chunked body states no length
    connection_of(request.scope).work()
    return b"".join(chunks)


def as_json(content: object, status: int = 200) -> Response:
    return Response(msgspec.json.encode(content), status, media_type="application/json")


def refused(error: TebError, metrics: Metrics) -> RefusalAnswer:
    """Count a refusal, and give its answer."""
    refusal = error if isinstance(error, Refusal) else Refusal(400, str(error))
    metrics.refusals.labels(refusal.status).inc()
    return RefusalAnswer(str(refusal), refusal.status, refusal.next_step)


def _check_size(body_bytes: int) -> None:
    if body_bytes > MAX_BODY_BYTES:
        most = f"{MAX_BODY_BYTES >> 20} MiB"
        raise Refusal(413, f"A body holds up to {most}. Send fewer rows at once.")
