"""What every route needs: its model, its body, and JSON answers."""

from typing import Any

import msgspec
from starlette.requests import HTTPConnection, Request
from starlette.responses import Response

from teb_deploy.data.table.raw import listing, quote
from teb_deploy.errors import TebError
from teb_deploy.serve.server.limits import MAX_BODY_BYTES, Refusal
from teb_deploy.serve.server.metrics import Metrics
from teb_deploy.serve.server.service import Service


def services_of(connection: HTTPConnection) -> dict[str, Service]:
    return connection.app.state.services


def metrics_of(connection: HTTPConnection) -> Metrics:
    return connection.app.state.metrics


def service_of(connection: HTTPConnection) -> Service:
    """The model that the path or `?model=` names, or the only one."""
    services, name = services_of(connection), connection.path_params.get("model")
    if name is None and connection.scope["query_string"]:
        name = connection.query_params.get("model")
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
    if int(headers.get(b"content-length", 0)) <= MAX_BODY_BYTES:
        chunks, size = [], 0
        async for chunk in request.stream():
            chunks.append(chunk)
            if (size := size + len(chunk)) > MAX_BODY_BYTES:
                break
        else:
            return b"".join(chunks)
    raise Refusal(413, f"A body holds up to {MAX_BODY_BYTES >> 20} MiB. Send fewer rows at once.")


def as_json(content: Any, status: int = 200) -> Response:
    return Response(msgspec.json.encode(content), status, media_type="application/json")


def refused(error: TebError, metrics: Metrics) -> tuple[dict[str, object], int]:
    """Count a refusal, and give its answer and status."""
    status, facts = (error.status, error.facts) if isinstance(error, Refusal) else (400, {})
    metrics.refusals.labels(status).inc()
    return {"error": str(error), "status": status, **facts}, status
