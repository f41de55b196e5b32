"""The plain routes: rows by column name in, monitor lines out, over HTTP or a WebSocket."""

import asyncio
from time import perf_counter

import msgspec
from starlette.requests import HTTPConnection, Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.websockets import WebSocket

from teb_deploy.errors import TebError
from teb_deploy.monitor.lines import Questions
from teb_deploy.serve.server.http.connections import connection_of
from teb_deploy.serve.server.http.requests import (
    as_json,
    body_of,
    query_of,
    refused,
    service_of,
    shared_by,
)
from teb_deploy.serve.server.http.status import summary
from teb_deploy.serve.server.limits import checked_id
from teb_deploy.serve.server.streams.answers import lines_of
from teb_deploy.serve.server.streams.served import Job
from teb_deploy.serve.server.streams.service import Service
from teb_deploy.serve.server.streams.workload import Workload, is_short

PREFIX = "/streams/"

_PART_ROWS, _PART_BYTES = 500, 256 << 10
"""Of the records of a long answer, what takes a few milliseconds to write as text."""


async def post_rows(request: Request) -> bytes:
    """The answer, as JSON."""
    service, stream_id, shared = service_of(request), _stream_id(request), shared_by(request)
    asked = _questions(request, service)
    body, start = await body_of(request), perf_counter()
    answer = await _answer(shared.workload, service, stream_id, body, asked)
    shared.metrics.latency["json"].observe(perf_counter() - start)
    return answer


async def follow(socket: WebSocket) -> None:
    """Answer each message as a POST of it would be. A refusal leaves the socket open."""
    service, stream_id, shared = service_of(socket), _stream_id(socket), shared_by(socket)
    asked, connection = _questions(socket, service), connection_of(socket.scope)
    connection.connections.add_websocket(connection)
    await socket.accept()
    while (message := await socket.receive())["type"] == "websocket.receive":
        connection.work()
        start, body = perf_counter(), message.get("bytes") or (message.get("text") or "").encode()
        del message
        try:
            answer = await _answer(shared.workload, service, stream_id, body, asked)
            shared.metrics.latency["websocket"].observe(perf_counter() - start)
        except TebError as error:
            answer = msgspec.json.encode(refused(error, shared.metrics))
        del body
        await socket.send_text(answer.decode())
        del answer  # a quiet socket would otherwise keep its last message and its last answer


async def get_stream(request: Request) -> Response:
    service, stream_id = service_of(request), _stream_id(request)
    return as_json(summary(stream_id, service.find(stream_id)))


async def end_stream(request: Request) -> Response:
    await service_of(request).run(Job(_stream_id(request), [], create=False, end=True))
    return Response(status_code=204)


async def _answer(
    workload: Workload, service: Service, stream_id: str, body: bytes, asked: Questions
) -> bytes:
    """The lines for the rows of `body`, as JSON."""
    most_rows = body.count(b"{")  # a bound that needs no parsing
    workload.take(body)
    try:
        if is_short(most_rows, service.records):
            posted = service.reader.read(body)
            job = Job(stream_id, posted.rows, posted.first_step, asked, wants_lines=True)
            job.utc_offsets = posted.utc_offsets
            await service.run(job)
            return msgspec.json.encode(job.lines if posted.is_list else job.lines[0])
        async with workload.room_for(most_rows, service.records):
            posted = service.reader.read(body)
            job = Job(
                stream_id, posted.rows, posted.first_step, asked, utc_offsets=posted.utc_offsets
            )
            await service.run(job)
            async with workload.writing:
                lines = await _written_in_parts(job)
            return b"[%b]" % lines if posted.is_list else lines
    finally:
        workload.release(body)


async def _written_in_parts(job: Job) -> bytes:
    """Its lines with commas between them. Other requests are answered between the parts."""
    written = []
    count = max(min(_PART_ROWS, _PART_BYTES // job.records.size), 1)
    for start in range(0, len(job.answers), count):
        await asyncio.sleep(0)
        lines = lines_of(job.records, job.answers[start : start + count], job.asked)
        written.append(msgspec.json.encode(lines)[1:-1])
    return b",".join(written)


def _questions(connection: HTTPConnection, service: Service) -> Questions:
    """From an address that ends as in `?quantile=0.05&quantile=0.95&above=10`."""
    query = query_of(connection.scope["query_string"])
    return service.deployment.questions(query.quantile, query.above)


def _stream_id(connection: HTTPConnection) -> str:
    # The gate calls some routes itself, so there may be no parameters of the router's.
    return checked_id(connection.scope["path"].removeprefix(PREFIX))


ROUTES = [
    Route("/streams/{id:path}", get_stream),
    Route("/streams/{id:path}", end_stream, methods=["DELETE"]),
]
"""The application's gate calls `post_rows` and `follow` itself."""
