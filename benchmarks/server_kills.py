"""Kills and a change of model under load, with clients that number their rows."""

import asyncio
import itertools
import json
import random
import shutil
import time
from pathlib import Path

import numpy as np
import uvloop
from markdown_table import table
from server_harness import (
    FORMAT_1_MODEL,
    Server,
    as_json,
    ask,
    excerpt_steps,
    http,
    new_model,
    river,
    scratch,
)

import teb_deploy as teb
from teb_deploy.serve.server.streams.records import RECENT_STEPS

KILLS = 100
STREAMS = 100
ROWS = 20_000
OFFSET = 7
"""Stream n starts at row 7n of the one table, so that no two could be mixed up unseen."""


class Clients:
    """They keep every answer, and the last step that they were told is saved."""

    def __init__(self):
        self.table, self.rng = river(ROWS), random.Random(0)
        broken = np.arange(ROWS) % 300 > 250  # so that alarms come and go
        self.table.loc[broken, "rain"] = 3 - 2 * (self.table["rain"][broken] - 3)
        self.rows = as_json(self.table)
        self.lines = [[] for _ in range(STREAMS)]
        self.saved = [0] * STREAMS
        self.rolled_back, self.longest_wait = 0, 0.0

    async def feed(self, port, stream):
        lines = self.lines[stream]
        async with http(port, stream) as send:
            while True:
                step, sent = len(lines), time.perf_counter()
                first, *rest = self.rows[OFFSET * stream + step :][: self.rng.randint(1, 4)]
                body = ",".join([f'{{"step": {step}, {first[1:]}', *rest])
                lines += json.loads(await send(f"[{body}]"))
                self.longest_wait = max(self.longest_wait, time.perf_counter() - sent)

    async def note_saves(self, port):
        while True:
            for stream in await ask(port, "GET", "/streams"):
                if stream["saved_step"] is not None:
                    self.saved[int(stream["id"])] = stream["saved_step"] + 1
            await asyncio.sleep(0.02)

    async def resume(self, port):
        """Go back to where the restarted server is, which must not be before a saved step."""
        held = {int(each["id"]): each["next_step"] for each in await ask(port, "GET", "/streams")}
        for stream, lines in enumerate(self.lines):
            steps = held.get(stream, 0)
            assert steps >= self.saved[stream], "a saved step was lost"
            self.rolled_back += max(len(lines) - steps, 0)
            del lines[steps:]  # where the server is ahead instead, the next request is a retry

    async def until_killed(self, server):
        await self.resume(server.port)
        asyncio.get_running_loop().call_later(self.rng.uniform(0.05, 0.4), server.process.kill)
        feeds = (self.feed(server.port, stream) for stream in range(STREAMS))
        for end in await asyncio.gather(
            self.note_saves(server.port), *feeds, return_exceptions=True
        ):
            assert isinstance(end, ConnectionError | EOFError), end

    async def during(self, port, event):
        """Feed for a second before `event` and after it. A failed request ends the run."""
        await self.resume(port)
        async with asyncio.TaskGroup() as tasks:
            feeds = [tasks.create_task(self.feed(port, stream)) for stream in range(STREAMS)]
            await asyncio.sleep(1)
            self.longest_wait = 0.0
            await event()
            await asyncio.sleep(1)
            for feed in feeds:
                feed.cancel()

    def check(self, old, new=None):
        """Steps count up, and each is the library's for its own rows, by one model and the next."""
        old, new = teb.load(old), new and teb.load(new, compile=True)
        for stream, lines in enumerate(self.lines):
            assert [line["step"] for line in lines] == list(range(len(lines))), "a gap or a double"
            is_new = np.array(["surprise" in line for line in lines])
            assert (np.diff(is_new.astype(int)) >= 0).all() and is_new[-1] == bool(new)
            rows = self.table[OFFSET * stream :][: len(lines)]
            expected = old.run(rows).gain
            if new:
                # Its running sums start from the recent rows that the server had kept.
                first_kept = max(is_new.argmax() - RECENT_STEPS, 0)
                expected[is_new] = new.run(rows[first_kept:]).gain[is_new[first_kept:]]
            found = np.array([line["gain"] for line in lines], float)
            np.testing.assert_allclose(found, expected, 1e-3, 1e-3)
        return sum(map(len, self.lines))

    def check_episodes(self, listed):
        """Each run of `link_lost` in the answers is one episode, and there is no other."""
        runs = [
            (str(stream), next(run)["step"])
            for stream, lines in enumerate(self.lines)
            for alarm, run in itertools.groupby(lines, lambda line: line["alarm"])
            if alarm == "link_lost"
        ]
        answered = [e for e in listed if e["start_step"] < len(self.lines[int(e["stream"])])]
        assert sorted(runs) == sorted((each["stream"], each["start_step"]) for each in answered)
        return len(runs)


async def check_excerpts(port, listed):
    """Each episode has the rows at both of its ends, once each and in order."""
    for episode in listed:
        steps = await excerpt_steps(port, episode)
        ends = {episode["start_step"] - 1, episode["start_step"], episode["end_step"]} - {None}
        assert ends <= set(steps) and steps == sorted(set(steps)), "an excerpt lost rows"


def kills():
    clients, state = Clients(), Path(scratch.name, "killed")
    file = shutil.copy(FORMAT_1_MODEL, scratch.name)
    new_model()
    for _ in range(KILLS):
        with Server(file, "--save-every=0.02", state=state) as server:
            uvloop.run(asyncio.wait_for(clients.until_killed(server), 60))

    table("event", "streams", "steps checked", "outcome")
    with Server(file, state=state) as server:
        uvloop.run(clients.resume(server.port))
        listed = uvloop.run(ask(server.port, "GET", "/alarms?alarm=link_lost&limit=99999"))
        uvloop.run(check_excerpts(server.port, listed))
        outcome = (
            f"no saved step lost; {clients.rolled_back:,} unsaved ones sent again; "
            f"{clients.check_episodes(listed):,} episodes, each listed once, with its rows"
        )
        yield f"{KILLS} kills", STREAMS, f"{clients.check(file):,}", outcome

        async def deploy():
            shutil.copy(new_model(), file)
            await ask(server.port, "POST", "/v2/repository/models/model/load")

        uvloop.run(asyncio.wait_for(clients.during(server.port, deploy), 60))
        outcome = f"no request failed; the longest took {clients.longest_wait * 1e3:.0f} ms"
        yield "a new model", STREAMS, f"{clients.check(FORMAT_1_MODEL, file):,}", outcome
