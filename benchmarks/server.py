"""The server on loopback, under a memory cap: its speed, and what it withstands.

load     steps a second and latency, with every answer checked
release  CPU a step beside an earlier release, installed in the folder TEB_BENCH_RELEASE
kills    100 kills, and a change of model, under load
flood    10,000 streams with their largest requests, and 1,000 stalled clients

In `release`, each side serves its own default fit, or the files that TEB_BENCH_RELEASE_MODEL and
TEB_BENCH_MODEL name. TEB_BENCH_TABLE names a CSV file with their columns, if those are not the
columns of `server_harness.river`. The other sections share one model of the river's columns, which
is fitted unless TEB_BENCH_MODEL names one. TEB_BENCH_SECONDS and TEB_BENCH_TURNS set the length.
Each client sends its next row when the last is answered, so with many, latency is mostly queueing.
"""

import asyncio
import functools
import gc
import itertools
import os
import time
from contextlib import ExitStack

import msgspec
import numpy as np
import uvloop
from markdown_table import main, table
from server_flood import flood
from server_harness import (
    ROOT,
    Server,
    as_json,
    cpu_seconds,
    default_fit,
    http,
    megabytes,
    new_model,
    repeated,
    river,
    websocket,
)
from server_kills import kills

import teb_deploy as teb
from teb_deploy.serve.server.running import allow_many_sockets
from teb_deploy.serve.server.streams.records import RECENT_STEPS

STREAMS = 1000
SECONDS = float(os.environ.get("TEB_BENCH_SECONDS", 3))
MOST_STEPS = 20_000
"""For one stream in one run."""
ROUNDS = 3
TURNS = int(os.environ.get("TEB_BENCH_TURNS", 5))
BAND = "?quantile=0.05,0.5,0.95"
FLAT = 1.05
CASES = [*itertools.product((http, websocket), (1, STREAMS))]


class Load:
    """Stream n sends the same rows as the others, but from row n on, and keeps every answer."""

    def __init__(self, server, rows):
        self.server, self.rows = server, rows
        self.answers = [[] for _ in range(STREAMS)]

    async def fill(self):
        """Fill each stream's store of recent steps, after which memory has no reason to grow."""

        async def client(stream):
            async with http(self.server.port, stream) as send:
                rows = ",".join(self.rows[stream : stream + RECENT_STEPS])
                lines = msgspec.json.decode(await send(f"[{rows}]"), type=list[msgspec.Raw])
                self.answers[stream] += map(bytes, lines)

        for first in range(0, STREAMS, 100):
            await asyncio.gather(*map(client, range(first, first + 100)))

    async def run(self, route, streams):
        """Steps a second, the waits in milliseconds, and the server's CPU microseconds a step."""
        gc.freeze()  # searching the kept answers for cycles would count as the server's latency
        connected, finished = asyncio.Barrier(streams + 1), asyncio.Barrier(streams + 1)
        waits = []

        async def client(stream):
            answers = self.answers[stream]
            async with route(self.server.port, stream) as send:
                # An answer shows that the server, and not just the kernel, has the connection.
                answers.append(await send(self.rows[stream + len(answers)]))
                first = stream + len(answers)
                await connected.wait()
                end = time.perf_counter() + SECONDS
                for row in range(first, first + MOST_STEPS):
                    if (sent := time.perf_counter()) > end:
                        break
                    answers.append(await send(self.rows[row]))
                    waits.append(1e3 * (time.perf_counter() - sent))
                await finished.wait()

        async with asyncio.timeout(SECONDS + 60), asyncio.TaskGroup() as clients:
            for stream in range(streams):
                clients.create_task(client(stream))
            await connected.wait()
            start, cpu_before = time.perf_counter(), cpu_seconds(self.server.pid)
            await finished.wait()
            elapsed, cpu = time.perf_counter() - start, cpu_seconds(self.server.pid) - cpu_before
        return len(waits) / elapsed, waits, 1e6 * cpu / len(waits)

    def check(self, model, rows):
        """Each stream's answers count up, and are the library's for its rows in their order."""
        for stream, answers in enumerate(self.answers):
            lines = list(map(msgspec.json.decode, answers))
            assert [line["step"] for line in lines] == list(range(len(lines))), "steps were lost"
            found = np.array([line["gain"] for line in lines], float)
            expected = model.run(rows[stream : stream + len(lines)]).gain
            np.testing.assert_allclose(found, expected, 1e-3, 1e-3)
        return sum(map(len, self.answers))


def load():
    rows = river(3 * MOST_STEPS)
    with Server(new_model()) as server:
        clients = Load(server, as_json(rows))
        uvloop.run(asyncio.wait_for(clients.fill(), 120))
        table("route", "streams", "steps/s", "p50 ms", "p99 ms", "CPU µs a step")
        for route, streams in CASES:
            rate, waits, cpu = uvloop.run(clients.run(route, streams))
            p50, p99 = np.percentile(waits, [50, 99])
            yield route.__name__, streams, f"{rate:,.0f}", f"{p50:.2f}", f"{p99:.2f}", f"{cpu:.0f}"
        sizes = []
        for _ in range(ROUNDS):
            uvloop.run(clients.run(websocket, STREAMS))
            sizes.append(round(megabytes(server.pid)))
    steps = clients.check(teb.load(new_model(), compile=True), rows)
    print(f"\n{steps:,} steps: none lost or reordered, all equal to the library's.")
    print(f"Resident MB after each of {ROUNDS} more runs like the last: {sizes}.")
    assert sizes[-1] < FLAT * sizes[0], "memory grows"


def release():
    """The servers take turns, and a figure is the median of its turns, with their range."""
    if not (earlier := os.environ.get("TEB_BENCH_RELEASE")):
        print("\nSet TEB_BENCH_RELEASE to compare with an earlier release.")
        return
    models = {
        earlier: os.environ.get("TEB_BENCH_RELEASE_MODEL") or default_fit(earlier),
        ROOT: os.environ.get("TEB_BENCH_MODEL") or default_fit(ROOT),
    }
    file = os.environ.get("TEB_BENCH_TABLE")
    count = STREAMS + 4 * (TURNS + 1) * MOST_STEPS
    rows = as_json(repeated(file, teb.load(models[ROOT]).schema, count) if file else river(count))
    table("run as", "band", "route", "streams", "release, CPU µs a step", "now", "ratio")
    for run_as, options in {"ONNX": (), "C": ("--compile",)}.items():
        with ExitStack() as running:
            loads = [
                Load(running.enter_context(Server(model, *options, source=source)), rows)
                for source, model in models.items()
            ]
            for query, (route, streams) in itertools.product(("", BAND), CASES):
                asking = functools.partial(route, query=query)
                before, now = np.transpose(
                    [[uvloop.run(x.run(asking, streams))[2] for x in loads] for _ in range(TURNS)]
                )
                ratios = now / before
                yield (
                    *(run_as, "yes" if query else "no", route.__name__, streams),
                    *(f"{np.median(cpu):.0f}" for cpu in (before, now)),
                    f"{np.median(ratios):.2f}× ({ratios.min():.2f} to {ratios.max():.2f})",
                )


if __name__ == "__main__":
    allow_many_sockets()
    main(load, release, kills, flood)
