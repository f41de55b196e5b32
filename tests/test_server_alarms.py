"""Alarm episodes, and streams that are silent or not scored."""

import asyncio
import itertools
from dataclasses import replace
from datetime import UTC, datetime

import numpy as np
import pytest
from server_support import (
    STORED_MODEL,
    Server,
    as_rows,
    assert_lines,
    episodes,
    eventually,
    send,
    service_for,
    with_broken_link,
)

import teb_deploy as teb
from teb_deploy.serve.server.streams import episodes as history
from teb_deploy.serve.server.streams.timeouts import Timeouts

HOUR = 3600


@pytest.fixture(scope="module")
def outage(table):
    """The link breaks at row 20, and is whole again from row 60."""
    broken = with_broken_link(table[:60], 20)["rain"]
    return table[:160].assign(rain=np.r_[broken, table["rain"][60:160]])


def spans(lines, alarm):
    """The first step of each run of `alarm`, and the step after it."""
    runs = itertools.groupby(lines, lambda line: line["alarm"] == alarm)
    steps = [[line["step"] for line in run] for is_raised, run in runs if is_raised]
    return [(run[0], run[-1] + 1) for run in steps]


def test_episodes_of_all_models_are_listed_and_survive_a_kill(tmp_path, table, outage, table_model):
    arguments = f"old={STORED_MODEL}", f"new={table_model}", "--save-every", 0.05
    zeroed = table[:90].assign(flow=np.r_[table["flow"][:50], np.full(40, np.nan)])
    with Server(tmp_path, *arguments) as server:
        lines = server.lines("pump", as_rows(outage), "?model=old")
        blank = server.lines("meter", as_rows(zeroed), "?model=new")
        assert_lines(blank, teb.Monitor(table_model).run(zeroed))
        listed = episodes(server)
        eventually(lambda: server.call("GET", "/streams/meter?model=new")[1]["saved_step"] == 89)
        eventually(lambda: server.call("GET", "/streams/pump?model=old")[1]["saved_step"] == 159)

    with Server(tmp_path, *arguments) as server:
        assert episodes(server) == listed
        assert [e["raised_at"] for e in listed] == sorted(e["raised_at"] for e in listed)[::-1]
        [(start, end)], [lost] = spans(lines, "link_lost"), episodes(server, "?alarm=link_lost")
        assert lost | {"raised_at": None, "cleared_at": None} == {
            "model": "old",
            "stream": "pump",
            "alarm": "link_lost",
            "columns": ["rain", "valve"],
            "start": lines[start]["time"],
            "end": lines[end]["time"],
            "start_step": start,
            "end_step": end,
            "raised_at": None,
            "cleared_at": None,
            "ended": "cleared",
        }
        [dead] = episodes(server, "?active=true")
        assert (dead["alarm"], dead["columns"], dead["end"]) == ("no_data", ["flow"], None)
        assert dead["start_step"] == spans(blank, "no_data")[0][0]
        assert episodes(server, "?limit=1") == [dead] and dead not in episodes(server, "?active=0")
        assert episodes(server, "?model=old") == episodes(server, "?stream=pump") != []
        state = server.call("GET", "/streams/meter?model=new")[1]
        assert (state["alarm_since"], state["time"]) == (dead["start"], blank[-1]["time"])
        assert state["alarm_columns"] == ["flow"] and not state["scoring"] and not state["silent"]
        assert server.metric('teb_streams_in_alarm{alarm="no_data",model="new"}') == 1

        server.call("DELETE", "/streams/meter?model=new")
        assert episodes(server, "?active=true") == [] and episodes(server)[0]["end_step"] == 90
        for query in ("active=maybe", "limit=0", "alarm=fire", "strem=pump"):
            assert server.call("GET", f"/alarms?{query}")[0] == 400
        assert server.call("GET", "/alarms?model=other")[0] == 404


def test_a_silent_stream_is_in_alarm_until_its_next_row(tmp_path, table):
    rows, before = as_rows(table[:7]), datetime.now(UTC)
    with Server(tmp_path, STORED_MODEL, "--silence", 0.2) as server:
        server.lines("a", rows[:5])
        eventually(lambda: episodes(server))
        state = server.call("GET", "/streams/a")[1]
        assert (state["alarm"], state["silent"], state["scoring"]) == ("no_data", True, False)
        assert before < datetime.fromisoformat(state["arrived"]) < datetime.now(UTC)
        assert server.metric('teb_streams_silent{model="model"}') == 1
        assert server.metric('teb_alarms_raised_total{alarm="no_data",model="model"}') == 1
        server.stop()
    with Server(tmp_path, STORED_MODEL) as server:
        assert server.call("GET", "/streams/a")[1] == state | {"saved_step": 4}
        assert server.lines("a", rows[5])["alarm"] is None
        state = server.call("GET", "/streams/a")[1]
        assert (state["alarm"], state["silent"], state["scoring"]) == (None, False, True)
        [episode] = episodes(server)
    assert episode["columns"] == ["rain", "valve", "flow", "hour"]
    assert (episode["start"], episode["end"]) == ("2024-01-01T04:00:00", "2024-01-01T05:00:00")


@pytest.mark.parametrize(
    ("step", "waits", "idle", "silence"),
    [
        (HOUR, (), None, 3 * HOUR),
        (HOUR, (0.1, 0.1), None, 3 * HOUR),  # a backfill says nothing of the sensor's pace
        (0.01, (0.01, 0.01), None, 10),
        (1, (600, 600), None, 1800),  # a logger that uploads every ten minutes
        (1, (1, 5000), None, 10),  # one outage is no new habit
        (None, (), None, 12 * HOUR),
        (None, (100,), None, 300),
        (HOUR, (), 20, 10),
    ],
)
def test_silence_follows_the_model_and_the_stream(step, waits, idle, silence):
    schema = teb.load(STORED_MODEL).schema
    schema = replace(schema, step_seconds=step, max_gap=1.5, routine_pauses=())
    assert Timeouts.of(schema, idle, None).silence(waits) == silence


def test_the_history_is_bounded_and_keeps_what_is_in_force(outage, monkeypatch):
    monkeypatch.setattr(history, "KEPT_EPISODES", 3)
    service = service_for(STORED_MODEL)
    asyncio.run(send(service, "stuck", as_rows(outage[:60])))
    for name in "abcde":
        asyncio.run(send(service, name, as_rows(outage)))
    ended = service.alarm_log.history.ended.values()
    assert len(ended) == 3 and [*ended][-1].stream == "e"
    assert "link_lost" in service.streams["stuck"].episodes


def test_sensitivity_is_the_monitors(tmp_path, outage):
    with Server(tmp_path, STORED_MODEL, "--sensitivity", 0.2) as server:
        lines = server.lines("a", as_rows(outage))
    assert_lines(lines, teb.Monitor(STORED_MODEL, sensitivity=0.2).run(outage))
    assert [line["alarm"] for line in lines] != [*teb.Monitor(STORED_MODEL).run(outage).alarm]
