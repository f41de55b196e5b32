"""What the server's benchmarks share: the server as a process, its models, rows and clients."""

import asyncio
import functools
import json
import os
import re
import resource
import subprocess
import sys
import tempfile
from contextlib import asynccontextmanager
from pathlib import Path
from urllib.parse import urlencode

import numpy as np
import pandas as pd
from websockets.asyncio.client import connect

import teb_deploy as teb

HOST = "127.0.0.1"
ROOT = Path(__file__).parents[1]
FORMAT_1_MODEL = ROOT / "tests/fixtures/format-1/table/model.onnx"
MEMORY_CAP = 10**9
"""On the server's heap and other private memory, in bytes. Past it, an allocation fails."""
COMMAND = [sys.executable, "-c", "import teb_deploy.cli as cli; cli.main()"]

scratch = tempfile.TemporaryDirectory()


def river(rows):
    """Healthy rows with the columns of the format 1 model: flow follows rain and a valve."""
    rng = np.random.default_rng(0)
    (rain, noise), valve = rng.standard_normal((2, rows)), rng.integers(3, size=rows)
    flow = np.zeros(rows)
    for t in range(1, rows):
        flow[t] = 0.5 * flow[t - 1] + rain[t - 1] + 0.3 * valve[t - 1] + 0.4 * noise[t]
    return pd.DataFrame(
        {
            "rain": 3 + 2 * rain,
            "valve": np.array(["half", "open", "shut"])[valve],
            "hour": np.sin(np.arange(rows) * np.pi / 12),
            "flow": 10 + flow,
        }
    )


def repeated(file, schema, rows):
    """A model's columns of a CSV file, round and round, with regular times if it has a step."""
    names = {name for signal in schema.signals.values() for name in signal.names}
    table = pd.read_csv(file, usecols=names)
    table = table.astype(object).where(table.notna(), None).iloc[np.arange(rows) % len(table)]
    if not schema.step_seconds:
        return table
    times = (np.arange(rows) * schema.step_seconds).astype("datetime64[s]")
    return table.assign(_time=times.astype(str))


def as_json(table):
    return [json.dumps(row) for row in table.to_dict("records")]


@functools.cache
def new_model():
    """Of those columns and the same history, with every score and alarm."""
    if file := os.environ.get("TEB_BENCH_MODEL"):
        return Path(file)
    roles = {"source": ["rain", "valve"], "target": "flow", "given": "hour"}
    return teb.fit(river(900), **roles, history=2, output=Path(scratch.name, "fit")).model


def default_fit(source):
    """The model of those columns that the checkout `source` fits when it is given no setting."""
    folder = Path(tempfile.mkdtemp(dir=scratch.name))
    river(900).to_csv(folder / "river.csv", index=False)
    roles = ["--source=rain", "--source=valve", "--target=flow", "--given=hour"]
    command = [*COMMAND, "fit", folder / "river.csv", *roles, "--output", folder / "fit"]
    subprocess.run(command, check=True, capture_output=True, **within(source))
    return folder / "fit/model.onnx"


def within(source):
    """The settings for a process that is to import the package from the checkout `source`."""
    return {"cwd": source, "env": os.environ | {"PYTHONPATH": str(source)}}


class Server:
    """The command on a free loopback port, from the checkout `source`, on Linux."""

    def __init__(self, model, *options, state=None, source=ROOT):
        state = state or tempfile.mkdtemp(dir=scratch.name)
        self.log = Path(scratch.name, "log")
        with self.log.open("a") as log:
            self.process = subprocess.Popen(
                [*COMMAND, "serve", Path(model).resolve(), "--port=0", "--state", state, *options],
                stdout=subprocess.PIPE,
                stderr=log,
                **within(source),
            )
        self.pid, self.state = self.process.pid, Path(state)
        resource.prlimit(self.pid, resource.RLIMIT_DATA, (MEMORY_CAP, MEMORY_CAP))
        address = re.search(rb":(\d+)/", self.process.stdout.readline())
        assert address, self.log.read_text()[-2000:]
        self.port = int(address[1])

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.communicate()


def cpu_seconds(pid):
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def megabytes(pid, measure="VmRSS"):
    """Resident now, or at the peak with "VmHWM"."""
    status = Path(f"/proc/{pid}/status").read_text()
    return int(re.search(rf"{measure}:\s*(\d+)", status)[1]) * 1024 / 1e6


def request(method, path, body=""):
    head = f"{method} {path} HTTP/1.1\r\nHost: {HOST}\r\nContent-Length: {len(body)}\r\n\r\n"
    return (head + body).encode()


@asynccontextmanager
async def connection(port):
    """No more of a client than this needs, to leave the cores to the server."""

    async def call(method, path, body=""):
        writer.write(request(method, path, body))
        headers = await reader.readuntil(b"\r\n\r\n")
        answer = await reader.readexactly(int(re.search(rb"content-length: (\d+)", headers)[1]))
        assert headers.startswith(b"HTTP/1.1 200"), answer
        return answer

    reader, writer = await asyncio.open_connection(HOST, port)
    try:
        yield call
    finally:
        writer.close()


async def ask(port, method, path):
    async with connection(port) as call:
        return json.loads(await call(method, path))


async def excerpt_steps(port, episode):
    """Those of the rows that the live page shows for it."""
    address = {key: episode[key] for key in ("stream", "alarm", "start_step", "raised_at")}
    live = await ask(port, "GET", f"/live?{urlencode(address)}")
    return live["excerpt"]["timeline"]["steps"]


@asynccontextmanager
async def http(port, stream, query=""):
    async with connection(port) as call:
        yield functools.partial(call, "POST", f"/streams/{stream}{query}")


@asynccontextmanager
async def websocket(port, stream, query=""):
    async def send(body):
        await socket.send(body)
        return await socket.recv()

    address = f"ws://{HOST}:{port}/streams/{stream}{query}"
    async with connect(address, compression=None, proxy=None, open_timeout=30) as socket:
        yield send
