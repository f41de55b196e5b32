"""The server under load on loopback, beside an echo route on the same stack.

Set TEB_BENCH_MODEL to a table model with numeric columns; otherwise one is fitted.
Each client sends its next row when the last is answered, so with many, latency is mostly queueing.
"""

import asyncio
import gc
import itertools
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from contextlib import asynccontextmanager, contextmanager
from multiprocessing import get_context
from pathlib import Path

import msgspec
import numpy as np
import uvloop
from markdown_table import main, table
from starlette.applications import Starlette
from starlette.responses import Response
from starlette.routing import Route, WebSocketRoute
from websockets.asyncio.client import connect

import teb_deploy as teb
from teb_deploy.serve.server.records import RECENT_STEPS
from teb_deploy.serve.server.running import allow_many_sockets, listen, web_server

HOST = "127.0.0.1"
STREAMS = 1000
SECONDS = float(os.environ.get("TEB_BENCH_SECONDS", 3))
MOST_STEPS = 50_000
"""For one stream in one run."""
FLAT = 1.05


def serve_echo(listener):
    async def post(request):
        return Response(await request.body(), media_type="application/json")

    async def follow(socket):
        await socket.accept()
        async for text in socket.iter_text():
            await socket.send_text(text)

    allow_many_sockets()
    routes = [
        Route("/streams/{id}", post, methods=["POST"]),
        WebSocketRoute("/streams/{id}", follow),
    ]
    web_server(Starlette(routes=routes)).run([listener])


@contextmanager
def echo_server():
    with listen(HOST, 0) as listener:
        process = get_context("spawn").Process(target=serve_echo, args=(listener,))
        process.start()
        try:
            yield process.pid, listener.getsockname()[1]
        finally:
            process.terminate()
            process.join()


@contextmanager
def model_server(model, folder):
    command = [Path(sys.executable).with_name("teb-deploy"), "serve", model, "--port=0"]
    with (
        (folder / "log").open("w") as log,
        subprocess.Popen(
            [*command, "--state", folder], stdout=subprocess.PIPE, stderr=log
        ) as server,
    ):
        try:
            yield server.pid, int(re.search(rb":(\d+)/", server.stdout.readline())[1])
        finally:
            server.terminate()


def usage(pid):
    """A process's CPU seconds and resident megabytes, on Linux."""
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    seconds = (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")
    return seconds, int(fields[21]) * os.sysconf("SC_PAGE_SIZE") / 1e6


@asynccontextmanager
async def http(port, stream):
    """No more of a client than this needs, to leave the cores to the server."""

    async def send(body):
        writer.write(f"{head}Content-Length: {len(body)}\r\n\r\n{body}".encode())
        headers = await reader.readuntil(b"\r\n\r\n")
        return await reader.readexactly(int(re.search(rb"content-length: (\d+)", headers)[1]))

    head = f"POST /streams/{stream} HTTP/1.1\r\nHost: {HOST}:{port}\r\n"
    reader, writer = await asyncio.open_connection(HOST, port)
    yield send
    writer.close()


@asynccontextmanager
async def websocket(port, stream):
    async def send(body):
        await socket.send(body)
        return await socket.recv()

    address = f"ws://{HOST}:{port}/streams/{stream}"
    async with connect(address, compression=None, proxy=None, open_timeout=30) as socket:
        yield send


class Load:
    """Stream n sends the same rows as the others, but from row n on, and keeps every answer."""

    def __init__(self, model):
        self.model, rng = model, np.random.default_rng(0)
        centre, spread, signals = model.info.centre, model.info.spread, model.schema.signals
        self.values = {
            role: rng.normal(centre[role], spread[role], (3 * MOST_STEPS, signal.size))
            for role, signal in signals.items()
        }
        names = [name for signal in signals.values() for name in signal.names]
        cells = np.hstack([*self.values.values()]).tolist()
        self.rows = [json.dumps(dict(zip(names, row, strict=True))) for row in cells]
        self.answers = [[] for _ in range(STREAMS)]

    async def fill(self, port):
        """Fill each stream's store of recent steps, after which memory has no reason to grow."""

        async def client(stream):
            async with http(port, stream) as send:
                rows = ",".join(self.rows[stream : stream + RECENT_STEPS])
                lines = msgspec.json.decode(await send(f"[{rows}]"), type=list[msgspec.Raw])
                self.answers[stream] += map(bytes, lines)

        for first in range(0, STREAMS, 100):
            await asyncio.gather(*map(client, range(first, first + 100)))

    async def run(self, route, streams, server, keep):
        gc.freeze()  # searching the kept answers for cycles would count as the server's latency
        pid, port = server
        connected, finished = asyncio.Barrier(streams + 1), asyncio.Barrier(streams + 1)
        waits = []

        async def client(stream):
            answers = self.answers[stream] if keep else []
            async with route(port, stream) as send:
                # An answer shows that the server, and not just the kernel, has the connection.
                answers.append(await send(self.rows[stream + len(answers)]))
                first = stream + len(answers)
                await connected.wait()
                end = time.perf_counter() + SECONDS
                for row in range(first, first + MOST_STEPS):
                    if (sent := time.perf_counter()) > end:
                        break
                    answers.append(await send(self.rows[row]))
                    waits.append(time.perf_counter() - sent)
                await finished.wait()

        async with asyncio.timeout(SECONDS + 60), asyncio.TaskGroup() as clients:
            for stream in range(streams):
                clients.create_task(client(stream))
            await connected.wait()
            start, cpu_before = time.perf_counter(), usage(pid)[0]
            await finished.wait()
            elapsed, (cpu, memory) = time.perf_counter() - start, usage(pid)
        p50, p99 = np.percentile(waits, [50, 99]) * 1e3
        return len(waits) / elapsed, p50, p99, (cpu - cpu_before) / len(waits) * 1e6, memory

    def check(self):
        """Each stream's answers count up, and are the library's for its rows in their order."""
        for stream, answers in enumerate(self.answers):
            lines = list(map(msgspec.json.decode, answers))
            assert [line["step"] for line in lines] == list(range(len(lines))), "steps were lost"
            rows = {role: v[stream : stream + len(lines)] for role, v in self.values.items()}
            gains = np.array([line["gain"] for line in lines], float)
            np.testing.assert_allclose(gains, self.model.run(**rows).gain, 1e-3, 1e-3)
        return sum(map(len, self.answers))


def fitted(folder):
    import pandas as pd
    from processes import linear

    pair = linear(1000, seed=0, nats=0.5)
    rows = pd.DataFrame({"source": pair.source, "target": pair.target})
    return teb.fit(rows, source="source", target="target", history=4, output=folder / "fit").model


def load():
    allow_many_sockets()
    with tempfile.TemporaryDirectory() as scratch:
        file = os.environ.get("TEB_BENCH_MODEL") or fitted(Path(scratch))
        clients = Load(teb.load(file))
        with echo_server() as echo, model_server(file, Path(scratch)) as server:
            uvloop.run(asyncio.wait_for(clients.fill(server[1]), 60))
            table("route", "streams", "server", "steps/s", "p50 ms", "p99 ms", "CPU µs a step")
            for route, streams in itertools.product((http, websocket), (1, STREAMS)):
                for name, target in (("echo", echo), ("model", server)):
                    rate, p50, p99, cpu, memory = uvloop.run(
                        clients.run(route, streams, target, keep=target is server)
                    )
                    yield route.__name__, streams, name, f"{rate:,.0f}", p50, p99, f"{cpu:.0f}"
            later = [
                uvloop.run(clients.run(websocket, STREAMS, server, True))[-1] for _ in range(3)
            ]
        print(f"\n{clients.check():,} steps: none lost or reordered, all equal to the library's.")
        sizes = ", ".join(f"{size:.0f}" for size in (memory, *later))
        print(f"Resident MB after the last run, and after each of three more like it: {sizes}.")
        assert later[-1] < FLAT * later[0], "memory grows"


if __name__ == "__main__":
    main(load)
