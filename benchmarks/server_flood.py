"""The default limits, filled: every stream with its largest request, and stalled clients."""

import asyncio
import http.client
import json
import os
import time
from contextlib import contextmanager, suppress
from multiprocessing import get_context

import numpy as np
import uvloop
from markdown_table import table
from server_harness import (
    HOST,
    Server,
    as_json,
    ask,
    connection,
    cpu_seconds,
    excerpt_steps,
    megabytes,
    new_model,
    request,
    river,
)

from teb_deploy.serve.server.limits import MAX_BODY_BYTES, MAX_ROWS
from teb_deploy.serve.server.streams.records import RECENT_STEPS

STREAMS = 10_000 - 1
"""The healthy client has the last."""
LONGEST = int(os.environ.get("TEB_BENCH_LONGEST", STREAMS))
"""How many streams send the largest request. The rest send as many rows as a stream can keep."""
SENDERS = 200
STALLED = 1000
OUTAGE_ROWS = 40
MOST_SECONDS = 4 * 3600
"""For one load. The largest takes over an hour on a machine that is busy with other work."""
ROWS_A_SECOND = 2000
"""While saves are timed. It is well short of what the server can take, so that nothing queues."""

_UPGRADE = (
    f"GET /streams/stalled HTTP/1.1\r\nHost: {HOST}\r\nConnection: Upgrade\r\n"
    "Upgrade: websocket\r\nSec-WebSocket-Version: 13\r\n"
    "Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\r\n"
).encode()
_UPLOAD = request("POST", "/streams/stalled", " " * MAX_BODY_BYTES)[:-1]
_MESSAGE = b"\x81\xff" + MAX_BODY_BYTES.to_bytes(8) + bytes(4 + MAX_BODY_BYTES - 1)
STALLS = [(), (_UPLOAD[:30],), (_UPLOAD[:60_000],), (_UPLOAD,), (_UPGRADE, _MESSAGE)]
"""Nothing, half the headers, the start of a body, and all but a byte of a body or a message."""


def healthy_client(server, row, pipe):
    """In a process of its own, so that its waits are the server's and not the other clients'.

    Each wait is also timed by the server's CPU clock, which other jobs on the machine do not move.
    """
    client, waits = http.client.HTTPConnection(HOST, server.port, timeout=60), []
    pipe.send("started")
    while not pipe.poll(0.02):
        sent, cpu_before = time.perf_counter(), cpu_seconds(server.pid)
        client.request("POST", "/streams/healthy", row.encode())
        with client.getresponse() as response:
            assert response.status == 200, response.read()
            response.read()
        waits.append((time.perf_counter() - sent, cpu_seconds(server.pid) - cpu_before))
    pipe.send(waits)


@contextmanager
def watched(server, row):
    """Yields a list that then gets the healthy client's waits, in milliseconds by both clocks."""
    context, waits = get_context("fork"), []
    ours, theirs = context.Pipe()
    process = context.Process(target=healthy_client, args=(server, row, theirs), daemon=True)
    process.start()
    theirs.close()
    ours.recv()
    yield waits
    ours.send("stop")
    waits += list(1e3 * np.array(ours.recv()))
    process.join()


async def send_lists(port, rows, streams, count):
    await send_to_each(port, f'[{{"step": 0, {",".join(rows[:count])[1:]}]', streams)


async def send_to_each(port, body, streams):
    streams = iter(streams)

    async def sender():
        async with connection(port) as call:
            for stream in streams:
                await call("POST", f"/streams/{stream}", body)

    await asyncio.gather(*(sender() for _ in range(SENDERS)))


async def stall(port, number):
    """The seconds until the server closes the connection."""
    await asyncio.sleep(number / 200)
    reader, writer = await asyncio.open_connection(HOST, port)
    start = time.perf_counter()
    with suppress(ConnectionError):
        for part in STALLS[number % len(STALLS)]:
            writer.write(part)
            if part is _UPGRADE:
                await reader.readuntil(b"\r\n\r\n")
        await asyncio.wait_for(reader.read(), 90)
    writer.close()
    return time.perf_counter() - start


async def largest_beside_stalls(port, rows):
    """The stalls come with the last of the lists, when the streams take the most memory."""
    streams = range(STREAMS - LONGEST, STREAMS)
    await send_lists(port, rows, streams[: -2 * SENDERS], MAX_ROWS)
    stalls = asyncio.gather(*(stall(port, number) for number in range(STALLED)))
    await send_lists(port, rows, streams[-2 * SENDERS :], MAX_ROWS)
    return max(await stalls)


async def step_every_stream(port, rows, senders=4):
    async def sender(first):
        async with connection(port) as call:
            for turn in range(first, 2 * STREAMS, senders):
                await asyncio.sleep(start + turn / ROWS_A_SECOND - time.perf_counter())
                await call("POST", f"/streams/{turn % STREAMS}", rows[turn // STREAMS])

    start = time.perf_counter()
    await asyncio.gather(*map(sender, range(senders)))


async def outage_in_every_stream(port, rows):
    """Rain goes blank and comes back, so that each stream has an episode, with its excerpt."""
    blank = [json.dumps(json.loads(row) | {"rain": None}) for row in rows[:OUTAGE_ROWS]]
    for some, active in ((blank, "true"), (rows[:OUTAGE_ROWS], "false")):
        await send_to_each(port, f"[{','.join(some)}]", range(STREAMS))
        listed = await ask(port, "GET", f"/alarms?alarm=no_data&active={active}&limit=99999")
        assert len(listed) >= STREAMS / 2, "the outage made too few episodes"
    return [len(await excerpt_steps(port, episode)) for episode in listed[::100]]


def flood():
    rows = as_json(river(MAX_ROWS))
    waited = "p50 ms", "p99 ms", "longest ms", "longest in the server's CPU ms"
    table("load", "healthy answers", *waited, "peak MB", "state MB")
    with Server(new_model()) as server:

        def measured(load):
            with watched(server, rows[0]) as waits:
                outcome = uvloop.run(asyncio.wait_for(load, MOST_SECONDS))
            disk = sum(file.stat().st_size for file in server.state.iterdir()) / 1e6
            (wall, cpu), peak = np.transpose(waits), megabytes(server.pid, "VmHWM")
            figures = *np.percentile(wall, [50, 99, 100]), cpu.max(), peak, disk
            return outcome, [f"{figure:,.0f}" for figure in (len(waits), *figures)]

        if shorter := range(STREAMS - LONGEST):
            _, figures = measured(send_lists(server.port, rows, shorter, RECENT_STEPS))
            yield f"{len(shorter):,} streams send {RECENT_STEPS} rows", *figures
        closed_after, figures = measured(largest_beside_stalls(server.port, rows))
        yield f"{LONGEST:,} streams send {MAX_ROWS:,} rows, and {STALLED:,} clients stall", *figures
        kept, figures = measured(outage_in_every_stream(server.port, rows))
        yield "every stream is in alarm, and recovers", *figures
        _, figures = measured(step_every_stream(server.port, rows))
        yield "every stream steps twice, and is saved", *figures
    print(f"\nThe last stalled client was closed after {closed_after:.0f} s.")
    print(f"Of {len(kept)} episodes, each kept from {min(kept)} to {max(kept)} rows.")
    assert min(kept), "an episode has no rows"
    assert "_failed" not in server.log.read_text()
