"""The ASGI application: every route, behind one gate."""

from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route, Router
from starlette.types import ASGIApp, Receive, Scope, Send
from starlette.websockets import WebSocket, WebSocketDisconnect

from teb_deploy.errors import TebError
from teb_deploy.serve.server.access import Access
from teb_deploy.serve.server.http import inference, json_rows, status
from teb_deploy.serve.server.http.connections import send_json
from teb_deploy.serve.server.http.requests import Shared, as_json, metrics_of, refused, shared_by
from teb_deploy.serve.server.limits import Refusal
from teb_deploy.serve.server.page import live

_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}}
_NOT_READY = {"/readyz": 503, "/v2/health/ready": 400}
"""The Open Inference Protocol says no with a status in the 400s."""


def application(shared: Shared, access: Access) -> ASGIApp:
    router = Router(
        routes=[
            *json_rows.ROUTES,
            *status.ROUTES,
            *inference.ROUTES,
            *live.ROUTES,
            *(Route(path, _health) for path in ("/healthz", "/v2/health/live", *_NOT_READY)),
            Route("/metrics", _scrape),
        ],
    )
    return _Gate(router, shared, access)


class _Gate:
    """Checks access, and turns every refusal into JSON. A WebSocket is refused at its handshake."""

    def __init__(self, app: ASGIApp, shared: Shared, access: Access) -> None:
        self._app, self._shared, self._access = app, shared, access

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # Within an application, Starlette's router raises its refusals and does not answer them.
        scope["shared"], scope["app"] = self._shared, self
        try:
            self._access.check(scope)
            # Nearly all traffic is rows, for which the router's layers are too costly.
            is_stream = scope["path"].startswith(json_rows.PREFIX)
            if is_stream and scope["type"] == "websocket":
                await json_rows.follow(WebSocket(scope, receive, send))
            elif is_stream and scope["method"] == "POST":
                lines = await json_rows.post_rows(Request(scope, receive))
                await send_json(scope, receive, send, lines)
            else:
                await self._app(scope, receive, send)
            return
        except (ClientDisconnect, WebSocketDisconnect):
            return
        except HTTPException as error:
            no_route = Refusal(error.status_code, f"{error.detail}. Rows go to POST /streams/ID.")
            answer = refused(no_route, self._shared.metrics)
        except TebError as error:
            answer = refused(error, self._shared.metrics)
        response = as_json(answer, answer.status)
        response.headers.update(_HEADERS.get(response.status_code, {}))
        await response(scope, receive, send)


async def _health(request: Request) -> Response:
    """Nothing is answered before the models are loaded and the streams restored."""
    if failing := shared_by(request).chores.failing():
        answer = {"live": True, "ready": False, "failing": failing}
        return as_json(answer, _NOT_READY.get(request.scope["path"], 200))
    return as_json({"live": True, "ready": True})


async def _scrape(request: Request) -> Response:
    return Response(generate_latest(metrics_of(request).registry), media_type=CONTENT_TYPE_LATEST)
