"""Deadlines, a cap and a byte budget for connections, which uvicorn does not have.

Except while the server works on its request, an HTTP connection waits on its client: for headers,
for a body, for the next request, or for an answer to be read. Whichever has waited longest is the
first to be closed, so stalled clients can shut nobody out. A WebSocket may be quiet for as long as
it answers uvicorn's pings.
"""

import asyncio
import time
from collections import OrderedDict
from functools import cached_property
from typing import Any

from starlette.responses import Response
from starlette.types import Receive, Scope, Send
from uvicorn.protocols.http.httptools_impl import RequestResponseCycle
from uvicorn.protocols.websockets.websockets_sansio_impl import WebSocketsSansIOProtocol
from websockets.frames import Frame

from teb_deploy.errors import option
from teb_deploy.serve.server.http.upgrades import DecliningUpgrades
from teb_deploy.serve.server.limits import MAX_HEADERS, MAX_TRANSIT_BYTES, SMALL_BYTES, Refusal
from teb_deploy.serve.server.streams.metrics import Metrics

_WEBSOCKET_SHARE = 0.9
"""Of the cap. Quiet WebSockets are not closed to make room, so probes need the rest."""
_CONTROL_FRAME_BYTES = 6
"""What a client's ping or pong takes beside its payload."""
_JSON_ANSWER = (
    b"HTTP/1.1 200 OK\r\n%bcontent-length: %d\r\ncontent-type: application/json\r\n\r\n%b"
)


class Connections:
    """All that are open."""

    def __init__(self, metrics: Metrics, most: int, deadline: float) -> None:
        self.most, self.deadline, self._closed = most, deadline, metrics.connections_closed
        self.open: set[Connection] = set()
        self.websockets: set[Connection] = set()
        self.waiting: OrderedDict[Connection, float] = OrderedDict()
        """Since when each has waited on its client, longest first."""
        self._held: OrderedDict[Connection, int] = OrderedDict()
        """The bytes of those that hold more than a small request's, longest first."""
        self._held_bytes = 0
        metrics.connections.set_function(self.open.__len__)
        metrics.connections_limit.set(most)

    def add(self, connection: "Connection") -> None:
        self.open.add(connection)
        connection.wait()
        if len(self.open) > self.most:
            self.close(next(iter(self.waiting)), "limit")

    def add_websocket(self, connection: "Connection") -> None:
        if len(self.websockets) >= _WEBSOCKET_SHARE * self.most:
            raise Refusal(
                429,
                f"{len(self.websockets):,} WebSockets are open, which is the limit. "
                f"Close one, or start the server with a higher {option('max_connections')}.",
            )
        if connection in self.open:
            self.websockets.add(connection)
            self.waiting.pop(connection, None)

    def hold(self, connection: "Connection", size: int) -> None:
        """`connection` now has `size` bytes of an unfinished request, or of unread answers."""
        if size <= SMALL_BYTES or connection not in self.open:
            self._held_bytes -= self._held.pop(connection, 0)
            return
        self._held_bytes += size - self._held.get(connection, 0)
        self._held[connection] = size
        while self._held_bytes > MAX_TRANSIT_BYTES:
            self.close(next(iter(self._held)), "memory")

    async def close_overdue(self) -> None:
        since = time.monotonic() - self.deadline
        while self.waiting and next(iter(self.waiting.values())) < since:
            self.close(next(iter(self.waiting)), "deadline")

    def close(self, connection: "Connection", reason: str) -> None:
        self._closed[reason].inc()
        self.forget(connection)
        connection.transport.abort()  # a plain close would wait for unread answers to be sent

    def forget(self, connection: "Connection") -> None:
        self.open.discard(connection)
        self.websockets.discard(connection)
        self.waiting.pop(connection, None)
        self.hold(connection, 0)


class Connection:
    """One client's socket. A route finds it with `connection_of`."""

    transport: asyncio.Transport

    def __init__(self, connections: Connections) -> None:
        self.connections = connections
        self._received = self._unsent = 0

    def wait(self) -> None:
        """Start the deadline afresh."""
        if self in self.connections.open:
            self.connections.waiting[self] = time.monotonic()
            self.connections.waiting.move_to_end(self)

    def receive(self, size: int) -> None:
        if not self._received and not self._unsent and self in self.connections.waiting:
            self.wait()  # a request has the whole deadline, from its first byte
        self._received = max(self._received + size, 0)
        if self._received > SMALL_BYTES:
            self.connections.hold(self, self._received + self._unsent)

    def work(self) -> None:
        """A request is whole, and it is now the client that waits."""
        if self._received > SMALL_BYTES:
            self.connections.hold(self, self._unsent)
        self._received = 0
        if not self._unsent:
            self.connections.waiting.pop(self, None)

    def set_unsent(self, size: int) -> None:
        self._unsent = size
        if size:
            self.wait()
        elif self in self.connections.websockets:
            self.connections.waiting.pop(self, None)
        self.connections.hold(self, self._received + size)


def connection_of(scope: Scope) -> Connection:
    return scope["state"]["connection"]


async def send_json(scope: Scope, receive: Receive, send: Send, body: bytes) -> None:
    """Answer an HTTP request with the status 200, in one write where that can be done.

    `send` must be uvicorn's own, which is a method of the request's cycle.
    """
    cycle: RequestResponseCycle = send.__self__  # type: ignore[attr-defined]
    if cycle.flow.write_paused or cycle.disconnected or not cycle.keep_alive:
        await Response(body, media_type="application/json")(scope, receive, send)
        return
    # uvicorn would write the head and the body apart, and each write costs more than a step.
    own_headers = b"".join([b"%b: %b\r\n" % header for header in cycle.default_headers])
    cycle.response_started = cycle.response_complete = True
    cycle.transport.write(_JSON_ANSWER % (own_headers, len(body), body))
    cycle.on_response()


class _Reporting(asyncio.Protocol):
    """Stands before one of uvicorn's protocols, and tells `Connections` what happens to it."""

    transport: asyncio.Transport
    app_state: dict[str, Any]

    @cached_property
    def _connection(self) -> Connection:
        return self.app_state["connection"]

    def data_received(self, data: bytes) -> None:
        self._connection.receive(len(data))
        if not self.transport.is_closing():
            super().data_received(data)

    def pause_writing(self) -> None:
        super().pause_writing()
        self._connection.set_unsent(self.transport.get_write_buffer_size())

    def resume_writing(self) -> None:
        super().resume_writing()
        self._connection.set_unsent(0)

    def connection_lost(self, exc: Exception | None) -> None:
        self._connection.connections.forget(self._connection)
        super().connection_lost(exc)


class GuardedHttp(_Reporting, DecliningUpgrades):
    def __init__(self, connections: Connections, **settings: Any) -> None:
        # uvicorn hands this state to each request, and to the protocol of a WebSocket.
        settings["app_state"] = {"connection": Connection(connections)}
        super().__init__(**settings)

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._connection.transport = transport
        self._connection.connections.add(self._connection)

    def data_received(self, data: bytes | memoryview) -> None:
        super().data_received(bytes(data))
        if self.headers and len(self.headers) > MAX_HEADERS:  # parsed, they take far more memory
            self._connection.connections.close(self._connection, "memory")

    def on_response_complete(self) -> None:
        if self.cycle.response_complete:
            self.cycle.body = bytearray()  # a refusal leaves it unread
        self._connection.work()
        self._connection.wait()
        if self.pipeline:
            super().on_response_complete()
        elif not self.transport.is_closing():
            # uvicorn would also start a timer for idleness, which `Connections` watches already.
            self.flow.resume_reading()


class GuardedWebSocket(_Reporting, WebSocketsSansIOProtocol):
    _has_sent_since_ping = False

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        # Any byte that the client will not take starts the deadline, since it would block a close.
        self.transport.set_write_buffer_limits(0)

    def send_receive_event_to_app(self) -> None:
        self._has_sent_since_ping = True
        # uvicorn stops reading at every message, and starts again when that is taken. Those are two
        # system calls a step, which a small message with none waiting before it can do without.
        if self.read_paused or not self.queue.empty() or sum(map(len, self.frames)) > SMALL_BYTES:
            super().send_receive_event_to_app()
            return
        self.read_paused = True  # so that uvicorn leaves the transport alone
        super().send_receive_event_to_app()
        self.read_paused = False

    def send_keepalive_ping(self) -> None:
        self._has_sent_since_ping = False
        super().send_keepalive_ping()

    def keepalive_timeout(self) -> None:
        # A pong comes behind the client's earlier messages, which are read only as they are
        # answered. While there are such messages, it is the server that is late.
        if self._has_sent_since_ping or self.read_paused:
            self.send_keepalive_ping()
        else:
            super().keepalive_timeout()

    def handle_pong(self, event: Frame) -> None:
        # Otherwise a quiet socket would come to look like a stalled upload.
        self._connection.receive(-_CONTROL_FRAME_BYTES - len(event.data))
        super().handle_pong(event)

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        # The parser is in a reference cycle, and would keep half a message until that is collected.
        self.frames = []
        self.conn.receive_eof()
