"""Saving: only what changed, whatever fails, and never unseen."""

import asyncio
import random
import shutil
import sqlite3
from contextlib import closing

import msgspec
import pytest
from server_support import (
    STORED_MODEL,
    Server,
    as_rows,
    episodes,
    eventually,
    send,
    service_for,
    with_broken_link,
)

import teb_deploy as teb
from teb_deploy.serve.server.chores import Chore, Chores
from teb_deploy.serve.server.limits import Refusal
from teb_deploy.serve.server.state.database import Database
from teb_deploy.serve.server.state.folder import opened
from teb_deploy.serve.server.streams import retries
from teb_deploy.serve.server.streams.metrics import Metrics


def contents(service):
    """All that must come back."""
    streams = {
        key: (s.monitored.saved(), s.recent, s.rows, s.drawing, s.numbered, s.episodes, s.arrived)
        for key, s in service.streams.items()
    }
    excerpts = {key: stream.excerpts for key, stream in service.streams.items()}
    return msgspec.to_builtins([streams, excerpts, service.alarm_log.history.ended])


def restored(folder, name="m"):
    service = service_for(STORED_MODEL, name)
    with opened(folder, [service]):
        return service


def test_after_any_requests_and_failures_a_crash_gives_back_the_last_save(
    tmp_path, table, monkeypatch
):
    rng, rows = random.Random(0), as_rows(with_broken_link(table, 150))
    service, write = service_for(STORED_MODEL), Database.write

    def unreliable(database, changes):
        if rng.random() < 0.3:
            raise rng.choice([OSError, MemoryError, sqlite3.OperationalError])
        write(database, changes)

    async def act():
        key, kind = rng.choice("abc"), rng.random()
        if kind < 0.07:
            return service.drop(key)
        first = service.streams[key].steps if key in service.streams and kind > 0.14 else 0
        some = [rows[(first + index) % len(rows)] for index in range(rng.choice([1, 1, 3, 9, 230]))]
        return await send(service, key, [some[0] | {"step": first}, *some[1:]], restart=not first)

    async def run(folder):
        compared = 0
        for turn in range(60):
            await act()
            if turn == 30:
                shutil.rmtree(folder.path)
            with monkeypatch.context() as patch:
                patch.setattr(Database, "write", unreliable)
                [failure] = await asyncio.gather(folder.save(), return_exceptions=True)
            if not failure and turn % 2:
                crashed = shutil.copytree(folder.path, tmp_path / str(turn))
                assert contents(restored(crashed)) == contents(service)
                compared += 1
        assert compared > 15 and service.alarm_log.history.ended

    with opened(tmp_path / "state", [service]) as folder:
        asyncio.run(run(folder))


def test_a_save_writes_only_the_new_steps_and_the_file_stays_small(tmp_path, table, monkeypatch):
    service, rows, written, write = service_for(STORED_MODEL), as_rows(table), [], Database.write
    monkeypatch.setattr(Database, "write", lambda db, each: written.append(each) or write(db, each))

    async def run(folder):
        await asyncio.gather(*(send(service, str(key), rows[:200]) for key in range(5)))
        await folder.save()
        written.clear()
        await folder.save()
        assert not written
        for row in rows[200:500]:
            await send(service, "3", [row])
            await folder.save()

    with opened(tmp_path, [service]) as folder:
        asyncio.run(run(folder))
    assert {stream for changes in written for stream, *_ in changes.streams} == {"3"}
    assert max(len(piece.content) for changes in written for piece in changes.pieces) < 1200
    with closing(sqlite3.connect(folder.files[0].path)) as file:
        [[kept]] = file.execute("SELECT sum(stop - start) FROM pieces WHERE stream = '3'")
    assert kept < 2 * 220


def test_all_streams_share_one_bound_on_their_retry_records(tmp_path, table, monkeypatch):
    service, rows = service_for(STORED_MODEL), as_rows(table[:300], first_step=0)
    size = service.records.size
    monkeypatch.setattr(retries, "RECENT_BYTES", 100 * size)
    monkeypatch.setattr(retries, "LONG_REQUEST_BYTES", 700 * size)

    async def run(folder):
        lines = {}
        for key in "abcdefghij":
            lines[key] = await send(service, key, rows)
            await folder.save()
        assert await send(service, "j", rows) == lines["j"]
        assert await send(service, "a", rows[-10:]) == lines["a"][-10:]
        with pytest.raises(Refusal, match="Send step 300"):
            await send(service, "a", rows)

    with opened(tmp_path, [service]) as folder:
        asyncio.run(run(folder))
    for each in (service, restored(tmp_path)):
        assert sum(len(stream.recent) for stream in each.streams.values()) <= 800 * size


def test_failing_saves_show_and_a_deleted_folder_is_made_again(tmp_path, table):
    rows, state = as_rows(with_broken_link(table[:70], 20), 0), tmp_path / "disk/state"
    arguments = STORED_MODEL, "--state", state, "--save-every", 0.05

    def block():
        state.parent.rename(tmp_path / "gone")
        shutil.rmtree(tmp_path / "gone")
        state.parent.touch()

    with Server(tmp_path, *arguments) as server:
        server.lines("quiet", rows[:60])
        server.lines("busy", rows[:5])
        eventually(lambda: server.call("GET", "/streams/busy")[1]["saved_step"] == 4)
        block()
        eventually(lambda: server.call("GET", "/readyz")[0] == 503)
        assert server.call("GET", "/readyz")[1]["failing"] == ["save"]
        assert [server.call("GET", path)[0] for path in ("/v2/health/ready", "/healthz")] == [
            400,
            200,
        ]
        assert server.metric("teb_save_failures_total") and not server.metric("teb_ready")
        server.lines("busy", rows[5:9])
        state.parent.unlink()
        eventually(lambda: server.call("GET", "/streams/busy")[1]["saved_step"] == 8)
        eventually(lambda: server.call("GET", "/readyz")[0] == 200)
        with pytest.raises(teb.TebError, match="Another server"):
            restored(state)
        listed, drawn = episodes(server), server.call("GET", "/live?stream=quiet")[1]["chosen"]
    assert server.events("save_failed") and server.events("save_recovered")

    with Server(tmp_path, *arguments[:3], "--save-every", 600) as server:
        assert [stream["step"] for stream in server.call("GET", "/streams")[1]] in (
            [59, 8],
            [8, 59],
        )
        assert episodes(server) == listed != []
        assert server.call("GET", "/live?stream=quiet")[1]["chosen"] == drawn
        block()
        assert server.stop() == 1 and not server.events("stopped")[0]["saved"]


@pytest.mark.parametrize("fault", [OSError, MemoryError, ValueError, RecursionError, TimeoutError])
def test_no_failure_ends_a_chore(fault, capsys):
    chores, seen = Chores(Metrics()), []

    async def work():
        seen.append(chores.failing())
        if len(seen) in (1, 2):
            raise fault
        if len(seen) == 4:
            await asyncio.Future()

    async def run():
        chores.start(Chore("sweep", work, period=0, most_seconds=0.5))
        while len(seen) < 4 or not chores.failing():  # the fourth run is stuck
            await asyncio.sleep(0.01)
        await chores.stop()

    asyncio.run(asyncio.wait_for(run(), 60))
    assert seen == [[], ["sweep"], ["sweep"], []]
    assert capsys.readouterr().err.count('"sweep_failed"') == 2


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        ("UPDATE streams SET entry = substr(entry, 1, 99)", "damaged"),
        ("UPDATE pieces SET content = substr(content, 1, 99)", "damaged"),
        ("DELETE FROM pieces", "missing"),
        ("PRAGMA user_version = 99", "Upgrade teb-deploy"),
    ],
)
def test_a_damaged_or_newer_file_stops_the_start_and_is_left(tmp_path, table, damage, message):
    service = service_for(STORED_MODEL)
    with opened(tmp_path, [service]) as folder:
        asyncio.run(send(service, "a", as_rows(table[:9])))
        asyncio.run(folder.save())
    path = folder.files[0].path
    assert path.stat().st_mode & 0o077 == 0
    with closing(sqlite3.connect(path, isolation_level=None)) as file:
        file.execute(damage)
    before = path.read_bytes()
    with pytest.raises(teb.TebError, match=message):
        restored(tmp_path)
    assert path.read_bytes() == before


def test_format_1_is_imported_once_and_a_model_may_be_renamed(tmp_path):
    folder = shutil.copytree(STORED_MODEL.parents[1] / "streams/server", tmp_path / "state")
    [old] = folder.glob("*.streams")
    content = old.read_bytes()
    first = restored(folder)
    assert old.with_suffix(".imported").read_bytes() == content and not old.exists()
    assert len(first.streams) > 2 and contents(restored(folder)) == contents(first)
    renamed = restored(folder, "other")
    assert renamed.streams.keys() == first.streams.keys()
    assert renamed.streams["lost"].episodes["link_lost"].model == "other"
