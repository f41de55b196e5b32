"""The real command, as a process on a free loopback port."""

import http.client
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path
from urllib.parse import quote, urlsplit

import msgspec
import numpy as np

import teb_deploy as teb
from teb_deploy.monitor.lines import ALARM_FIELDS, Questions, columns_of, encode
from teb_deploy.runtime.tabular import SCORES_BY_SOURCE
from teb_deploy.serve.server.streams.metrics import Metrics
from teb_deploy.serve.server.streams.served import Job
from teb_deploy.serve.server.streams.service import Service, StreamSettings

WITHOUT_TORCH = "import sys; sys.modules['torch'] = None; import teb_deploy.cli as c; c.main()"
STORED_MODEL = Path(__file__).parent / "fixtures/format-1/table/model.onnx"
"""Rain, valve and hour to flow, with a history of 2. It takes no fitting."""


class Server:
    def __init__(self, folder, *arguments, env=(), prelude=""):
        """The `prelude` is Python that runs first, in the server's process."""
        program = f"{prelude}\n{WITHOUT_TORCH}"
        self._log = folder / f"{time.monotonic_ns()}.log"
        with self._log.open("w") as log:
            self.process = subprocess.Popen(
                [sys.executable, "-c", program, "serve", "--port=0", *map(str, arguments)],
                cwd=folder,
                env={k: v for k, v in os.environ.items() if k != "TEB_TOKEN"} | dict(env),
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
            )
        self.url = self.process.stdout.readline().strip()
        assert self.url, self._log.read_text()
        self.address = urlsplit(self.url).netloc

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop(signal.SIGKILL)

    def stop(self, number=signal.SIGTERM):
        self.process.send_signal(number)
        self.process.communicate(timeout=60)
        return self.process.returncode

    def events(self, event):
        lines = map(json.loads, self._log.read_text().splitlines())
        return [line for line in lines if line["event"] == event]

    def call(self, method, path, body=None, headers=()):
        """The status and the answer. A dict or list is sent as JSON."""
        connection = http.client.HTTPConnection(self.address, timeout=60)
        body = json.dumps(body) if isinstance(body, dict | list) else body
        connection.request(method, path, body, dict(headers))
        with connection.getresponse() as response:
            content = response.read().decode()
        connection.close()
        is_json = response.getheader("Content-Type") == "application/json"
        return response.status, json.loads(content) if is_json else content

    def post(self, stream, rows, query="", headers=()):
        return self.call("POST", f"/streams/{quote(stream, safe='')}{query}", rows, headers)

    def lines(self, stream, rows, query="", headers=()):
        status, answer = self.post(stream, rows, query, headers)
        assert status == 200, answer
        return answer

    def metric(self, series):
        lines = self.call("GET", "/metrics")[1].splitlines()
        return next(float(line.split()[-1]) for line in lines if line.startswith(f"{series} "))


def service_for(model, name="m", metrics=None, **settings):
    """The server's core, for tests that need no socket."""
    return Service(name, teb.load(model), metrics or Metrics(), StreamSettings(**settings))


async def send(service, stream_id, rows, **options):
    """The lines that `service` gives for a list of rows."""
    posted = service.reader.read(json.dumps(rows).encode())
    job = Job(stream_id, posted.rows, posted.first_step, wants_lines=True, **options)
    job.utc_offsets = posted.utc_offsets
    await service.run(job)
    return json.loads(msgspec.json.encode(job.lines))


def episodes(server, query=""):
    status, answer = server.call("GET", f"/alarms{query}")
    assert status == 200, answer
    return answer


def eventually(condition):
    for _ in range(1200):
        if condition():
            return
        time.sleep(0.05)
    raise AssertionError("It never happened.")


def as_rows(table, first_step=None):
    rows = json.loads(table.to_json(orient="records", date_format="iso", double_precision=15))
    if first_step is not None:
        return [row | {"step": step} for step, row in enumerate(rows, first_step)]
    return rows


def with_broken_link(table, after):
    """From row `after`, the rain is of other days, and three times as far from its mean."""
    rain = table["rain"].to_numpy().copy()
    rain[after:] = 3 + 3 * (rain[after:][::-1] - 3)
    return table.assign(rain=rain)


def assert_lines(lines, readings):
    """`lines` are what `monitor` prints for `readings`."""
    expected = list(map(json.loads, encode(columns_of(readings, Questions())).splitlines()))
    assert [list(line) for line in lines] == [list(line) for line in expected]
    for field in expected[0]:
        ours, theirs = ([line[field] for line in side] for side in (lines, expected))
        if field in ("step", "time", "ready", *ALARM_FIELDS):
            # As text, so that the order of the alarms counts too.
            assert json.dumps(ours) == json.dumps(theirs), field
        else:
            if field in SCORES_BY_SOURCE:
                assert [*map(list, ours)] == [*map(list, theirs)]
                ours, theirs = ([[*each.values()] for each in side] for side in (ours, theirs))
            np.testing.assert_allclose(np.array(ours, float), np.array(theirs, float), 1e-4, 1e-4)
