"""Clients that stall, in every way, cost the others nothing."""

import asyncio
import json
import socket
from contextlib import ExitStack, suppress

import pytest
from server_support import STORED_MODEL, Server, eventually, service_for
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from teb_deploy.serve.server.limits import MAX_BODY_BYTES, MAX_TRANSIT_BYTES, SMALL_BYTES, Refusal
from teb_deploy.serve.server.streams import workload

ROW = {"rain": 1.0, "valve": "open", "hour": 0.5, "flow": 10.0}
POST = b"POST /streams/stalled HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n"
HEALTH = b"GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n"
UPGRADE = (
    b"GET /streams/stalled HTTP/1.1\r\nHost: localhost\r\nConnection: Upgrade\r\n"
    b"Upgrade: websocket\r\nSec-WebSocket-Version: 13\r\n"
    b"Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\r\n"
)


def frame_start(size):
    """Of a text message, with a mask of zeros."""
    return b"\x81\xff" + size.to_bytes(8) + bytes(4)


def stall(server, sockets, *parts):
    """Send `parts`, waiting for the handshake after an upgrade, and then do nothing."""
    host, port = server.address.split(":")
    client = sockets.enter_context(socket.create_connection((host, int(port)), 60))
    with suppress(ConnectionError):
        for part in parts:
            client.sendall(part)
            if part is UPGRADE:
                assert b" 101 " in client.recv(4096)
    return client


def closed(server, reason):
    return server.metric(f'teb_connections_closed_total{{reason="{reason}"}}')


def test_every_kind_of_stall_is_closed_but_a_quiet_websocket_stays(tmp_path):
    retry = json.dumps([ROW | {"step": 0}, *[ROW] * 1999]).encode()
    with Server(tmp_path, STORED_MODEL, "--deadline", 1.5) as server, ExitStack() as sockets:
        server.lines("stalled", retry)
        quiet = sockets.enter_context(connect(f"ws://{server.address}/streams/quiet", proxy=None))
        stall(server, sockets)
        stall(server, sockets, HEALTH)
        stall(server, sockets, HEALTH[:-5])
        stall(server, sockets, HEALTH, HEALTH[:-5])
        stall(server, sockets, POST % 100, b"[")
        stall(server, sockets, POST % (MAX_BODY_BYTES + 1), b"[")
        stall(server, sockets, UPGRADE)
        stall(server, sockets, UPGRADE, frame_start(100), b"[")
        # These two never read their answers.
        stall(server, sockets, *[POST % len(retry) + retry] * 30)
        stall(server, sockets, UPGRADE, *[frame_start(len(retry)) + retry] * 30)
        trickle = stall(server, sockets, POST % 10_000)

        def only_the_quiet_one_is_left():
            with suppress(ConnectionError):
                trickle.sendall(b" ")
            return server.metric("teb_connections") == 2  # the other is this question's own

        eventually(only_the_quiet_one_is_left)
        quiet.send(json.dumps(ROW))
        assert json.loads(quiet.recv(60))["step"] == 0 and closed(server, "deadline")
        assert server.call("GET", "/streams/stalled")[1]["next_step"] == 2000
        assert server.stop() == 0


def test_idle_connections_and_websockets_cannot_shut_out_a_probe(tmp_path):
    with Server(tmp_path, STORED_MODEL, "--max-connections", 10) as server, ExitStack() as sockets:
        address = f"ws://{server.address}/streams/a"
        followers = [sockets.enter_context(connect(address, proxy=None)) for _ in range(9)]
        with pytest.raises(InvalidStatus, match="429"), connect(address, proxy=None):
            pass
        for _ in range(30):
            stall(server, sockets)
        assert server.call("GET", "/healthz")[0] == 200
        assert closed(server, "limit") >= 30 and server.metric("teb_connections") == 10
        followers[0].send(json.dumps(ROW))
        assert json.loads(followers[0].recv(60))["step"] == 0


def test_stalled_uploads_share_one_budget(tmp_path):
    most, body = MAX_TRANSIT_BYTES // MAX_BODY_BYTES, b" " * (MAX_BODY_BYTES - 1)
    starts = [(POST % MAX_BODY_BYTES,), (UPGRADE, frame_start(MAX_BODY_BYTES))]
    with Server(tmp_path, STORED_MODEL) as server, ExitStack() as sockets:
        before = server.metric("process_resident_memory_bytes")
        for start in starts * 2 * most:
            stall(server, sockets, *start, body)
        eventually(lambda: closed(server, "memory") >= 3 * most)
        assert server.metric("process_resident_memory_bytes") < before + 2 * MAX_TRANSIT_BYTES
        assert len(server.lines("healthy", [ROW] * 300)) == 300
        cut = closed(server, "memory")
        stall(server, sockets, HEALTH[:-2], b"a: b\r\n" * 200)
        eventually(lambda: closed(server, "memory") > cut)


def test_a_websocket_is_read_no_faster_than_it_is_answered(tmp_path):
    row = json.dumps(ROW).ljust(SMALL_BYTES).encode()
    count = 5000
    with Server(tmp_path, STORED_MODEL) as server, ExitStack() as sockets:
        before = server.metric("process_resident_memory_bytes")
        stall(server, sockets, UPGRADE, *[frame_start(len(row)) + row] * count)
        # The rows that wait must lie in the system's buffers, whatever the size of those.
        assert server.metric("process_resident_memory_bytes") < before + count * len(row) / 3


def test_a_websocket_need_not_answer_pings_until_its_rows_are_answered(tmp_path):
    row, count = json.dumps(ROW).encode(), 6000  # which take longer than the deadline
    with Server(tmp_path, STORED_MODEL, "--deadline", 1) as server, ExitStack() as sockets:
        client = stall(server, sockets, UPGRADE, (frame_start(len(row)) + row) * count)
        answers = client.makefile("rb").read()
        assert answers.count(b'"step"') == count and answers.endswith(b"ping timeout")


def test_long_requests_wait_for_room_and_only_large_ones_are_refused(monkeypatch):
    records, work = service_for(STORED_MODEL).records, workload.Workload()
    monkeypatch.setattr(workload, "MAX_WORKING_BYTES", 250 * records.working_bytes)
    inside, counts = set(), []

    async def request(number, rows):
        async with work.room_for(rows, records):
            inside.add(number)
            await asyncio.sleep(0.01)
            counts.append(len(inside))
            inside.remove(number)

    async def run():
        await asyncio.gather(*(request(number, 100) for number in range(5)), request(5, 2000))

    asyncio.run(asyncio.wait_for(run(), 60))
    assert max(counts) == 2 and len(counts) == 6

    large = bytes(MAX_BODY_BYTES)
    with pytest.raises(Refusal, match="Too many large"):
        for _ in range(100):
            work.take(large)
    work.take(b"{}")
    work.release(b"{}")
    work.release(large)
    work.take(large)
