"""Clients and operating systems that differ from the usual ones."""

import http.client
import json
import resource
import signal
import socket
from contextlib import closing

import pytest
from server_support import STORED_MODEL, Server

from teb_deploy.serve.server.running import allow_many_sockets
from teb_deploy.serve.server.state.database import Database

ROW = {"rain": 1.0, "valve": "open", "hour": 0.5, "flow": 10.0}
H2C = {"Connection": "Upgrade, HTTP2-Settings", "Upgrade": "h2c", "HTTP2-Settings": "AAMAAABk"}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("server"), STORED_MODEL) as server:
        yield server


@pytest.mark.parametrize("rows", [1, 2000])
@pytest.mark.parametrize("chunked", [False, True])
def test_a_request_for_http_2_is_answered_in_http_1_and_its_connection_goes_on(
    server, rows, chunked
):
    body = json.dumps([ROW] * rows).encode()
    with closing(http.client.HTTPConnection(server.address, timeout=60)) as client:
        for turn in range(3):
            content = iter([body[:9], body[9:]]) if chunked else body
            client.request("POST", f"/streams/{rows}-{chunked}", content, H2C)
            assert json.load(client.getresponse())[-1]["step"] == (turn + 1) * rows - 1
        client.request("GET", "/healthz", headers=H2C)
        assert json.load(client.getresponse())["live"]


@pytest.mark.parametrize("piece", [1, 7, 10_000])
def test_such_requests_may_be_pipelined_and_come_in_any_pieces(server, piece):
    body = json.dumps(ROW)
    requests = "".join(
        f"POST /streams/piece-{piece} HTTP/1.1\r\nHost: localhost\r\nUpgrade: h2c\r\n"
        f"Connection: {connection}\r\nContent-Length: {len(body)}\r\n\r\n{body}"
        for connection in ("Upgrade", "Upgrade", "Upgrade, close")
    ).encode()
    host, port = server.address.split(":")
    with socket.create_connection((host, int(port)), 60) as client:
        client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        for start in range(0, len(requests), piece):
            client.sendall(requests[start : start + piece])
        answers = client.makefile("rb").read().split(b"HTTP/1.1 200 OK")[1:]
    assert [json.loads(each.partition(b"\r\n\r\n")[2])["step"] for each in answers] == [0, 1, 2]


def test_every_signal_that_stops_uvicorn_gets_the_last_save(tmp_path):
    """On Windows it also stops on SIGBREAK, for which another signal stands here."""
    as_on_windows = "import signal, uvicorn.server as s; s.HANDLED_SIGNALS += (signal.SIGUSR1,)"
    with Server(tmp_path, STORED_MODEL, "--save-every=600", prelude=as_on_windows) as server:
        server.lines("a", [ROW] * 3)
        assert server.stop(signal.SIGUSR1) == 0
    with Server(tmp_path, STORED_MODEL) as server:
        assert server.call("GET", "/streams/a")[1]["next_step"] == 3


@pytest.mark.parametrize("ceiling", [10_240, 61_440, 256])
def test_open_files_rise_where_the_system_hides_its_ceiling_as_macos_does(monkeypatch, ceiling):
    limits = [256, resource.RLIM_INFINITY]

    def set_limits(_, wanted):
        if not 0 < wanted[0] <= ceiling:
            raise ValueError("current limit exceeds maximum limit")
        limits[:] = wanted

    monkeypatch.setattr(resource, "getrlimit", lambda _: tuple(limits))
    monkeypatch.setattr(resource, "setrlimit", set_limits)
    assert ceiling / 2 < allow_many_sockets() == limits[0] <= ceiling


def test_a_save_asks_for_a_flush_of_the_drives_own_cache(tmp_path):
    with closing(Database(tmp_path / "streams.sqlite")) as database:
        assert database._connection.execute("PRAGMA fullfsync").fetchone() == (1,)
