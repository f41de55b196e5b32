"""How episodes end, the rows that are kept with them, and finding them."""

import asyncio
import shutil
import sqlite3
from contextlib import closing
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from urllib.parse import urlencode

import numpy as np
import pytest
from server_support import STORED_MODEL, Server, as_rows, episodes, send, service_for
from sites import as_dicts

import teb_deploy as teb
from teb_deploy.serve.server.page.search import find_episodes
from teb_deploy.serve.server.state.folder import opened
from teb_deploy.serve.server.streams import episodes as history
from teb_deploy.serve.server.streams import excerpts
from teb_deploy.serve.server.streams.episodes import Episode
from teb_deploy.serve.server.streams.served import Job

FORMAT_2 = Path(__file__).parent / "fixtures/format-2"
SIDE = excerpts.MOST_ROWS_A_SIDE


def blank_in(table, start, end):
    return table.assign(rain=table.rain.mask((table.index >= start) & (table.index < end)))


async def kept(service, alarm="no_data"):
    """Each episode of this alarm that has ended, with its points."""
    log = service.alarm_log
    return [
        (episode, await log.excerpts.points_of(episode, number, service.deployment))
        for number, episode in log.history.ended.items()
        if episode.alarm == alarm
    ]


def steps_around(episode, rows):
    ends = episode.start_step, episode.end_step
    return [step for step in range(rows) if any(-SIDE <= step - end < SIDE for end in ends)]


@pytest.mark.parametrize("seed", range(4))
def test_an_excerpt_has_the_rows_around_both_ends_whatever_the_requests_and_restarts(
    tmp_path, table, table_model, seed
):
    rng = np.random.default_rng(seed)
    start, length = rng.integers(5, 150), [30, 100, 200, 500][seed]
    data = blank_in(blank_in(table, start, start + length), 800, 840)
    rows = as_rows(data)

    async def feed(service, folder, part):
        for some in np.array_split(part, 3):
            await send(service, "a", [rows[at] for at in some])
            await folder.save()
        return await kept(service)

    for part in np.split(np.arange(len(rows)), [start + 27, start + length + 9, 870]):
        service = service_for(table_model)
        with opened(tmp_path, [service]) as folder:
            found = asyncio.run(feed(service, folder, part))
    expected = teb.Monitor(table_model).run(data)
    assert len(found) == 2 and not service.alarm_log.excerpts.unsaved
    for episode, points in found:
        steps = steps_around(episode, len(rows))
        assert points["step"].tolist() == steps
        np.testing.assert_allclose(points["target"][:, 0], data.flow[steps])
        np.testing.assert_allclose(points["gain"], expected.gain[steps], atol=1e-3)


def test_an_excerpt_keeps_the_first_lead_and_outlives_a_change_of_model(
    tmp_path, sites, sites_model
):
    table = blank_in(sites[sites.site == "north"][:120].reset_index(drop=True), 30, 70)
    rows = [row | {"time": row["time"].isoformat()} for row in as_dicts(table)]
    service = service_for(sites_model)
    other = teb.recalibrate(sites_model, sites, output=tmp_path / "other.onnx").path

    async def run():
        await send(service, "north", rows[:65])
        await service.deploy(service.prepare(teb.load(other)))
        await send(service, "north", rows[65:])
        return await kept(service)

    [(_, points)] = asyncio.run(run())
    assert service.model.digest != teb.load(sites_model).digest
    assert points["step"].tolist() == list(range(120))
    expected = teb.Monitor(sites_model).run(table).prediction
    np.testing.assert_allclose(points["prediction"][:65], expected[:65, :1], 2e-3, 2e-3)


def test_an_episode_says_why_it_ended_and_takes_no_rows_of_the_next_stream(table, table_model):
    service, rows = service_for(table_model), as_rows(blank_in(table[:60], 20, 60))

    async def run():
        for stream in ("expired", "cleared", "deleted", "reset"):
            await send(service, stream, rows)
        assert {s.episodes["no_data"].ended for s in service.streams.values()} == {None}
        await send(service, "cleared", as_rows(table[60:70]))
        await service.run(Job("deleted", [], create=False, end=True))
        await send(service, "reset", as_rows(table[:90]), restart=True)
        service.timeouts = replace(service.timeouts, idle=1000)
        service.streams["expired"].heard -= 2000
        await service.look_for_silence()
        return await kept(service)

    found = {each.stream: (each.ended, len(points)) for each, points in asyncio.run(run())}
    assert found == {name: (name, 70 if name == "cleared" else 60) for name in found}
    assert len(found) == 4


def test_excerpts_keep_to_their_memory_and_grow_again(table, table_model, monkeypatch):
    service, rows = service_for(table_model), as_rows(blank_in(table[:200], 70, 200))
    allowed = 1000 * service.drawings.first_lead.itemsize
    monkeypatch.setattr(excerpts, "BYTES_FOR_A_MODEL", allowed)

    def held():
        growing = [each for stream in service.streams.values() for each in stream.excerpts]
        return [len(x.points) for x in (*growing, *service.alarm_log.excerpts.unsaved.values())]

    async def run():
        for stream in range(30):
            await send(service, str(stream), rows)
            assert sum(held()) <= 1.2 * allowed
        assert len(held()) >= 30 and min(held()) > 0
        for stream in range(30):  # Nothing is saved, as when the disk has failed.
            service.drop(str(stream))
            await send(service, f"next {stream}", rows)
            service.drop(f"next {stream}")
            assert sum(held()) <= 1.2 * allowed
        service.alarm_log.excerpts.unsaved.clear()
        for _ in range(8):
            await service.look_for_silence()
        await send(service, "last", rows)
        assert len(service.streams["last"].excerpt_in_force("no_data").points) > allowed / 7

    asyncio.run(run())


def test_a_stream_that_flaps_holds_few_excerpts_and_loses_none(table, table_model):
    service = service_for(table_model, silence=10, idle=1e6)

    async def run():
        for row in as_rows(table[:40]):
            await send(service, "slow", [row])
            service.streams["slow"].heard -= 20
            await service.look_for_silence()
            assert len(service.streams["slow"].excerpts) <= 5
        return await kept(service)

    found = asyncio.run(run())
    assert len(found) == 39 and all(each.end_step in points["step"] for each, points in found)


def test_an_alarm_that_flaps_does_not_cut_another_short(table, table_model):
    service = service_for(table_model, silence=10, idle=1e6)
    rows = table[:300].copy()
    rows.loc[50:110, "flow"] += np.resize([20, -20], 61)

    async def run():
        for step, row in enumerate(as_rows(rows)):
            await send(service, "a", [row])
            if 100 <= step < 108:
                service.streams["a"].heard -= 20
                await service.look_for_silence()
        return await kept(service, "unusual")

    found = asyncio.run(run())
    assert any(each.start_step < 100 and each.end_step > 108 for each, _ in found)
    assert all(points["step"][-1] == each.end_step + SIDE - 1 for each, points in found)


def test_the_disk_keeps_only_the_excerpts_of_kept_episodes(
    tmp_path, table, table_model, monkeypatch
):
    monkeypatch.setattr(history, "KEPT_EPISODES", 3)
    monkeypatch.setattr("teb_deploy.serve.server.state.file.KEPT_EPISODES", 3)
    service, rows = service_for(table_model), as_rows(blank_in(table[:60], 20, 60))

    async def run(folder):
        for turn in range(12):
            await send(service, "a", rows)
            service.drop("a")
            if turn % 5 == 1:
                await folder.save()

    with opened(tmp_path, [service]) as folder:
        asyncio.run(run(folder))
    with closing(sqlite3.connect(folder.files[0].path)) as file:
        numbers = [number for [number] in file.execute("SELECT number FROM excerpts")]
    assert numbers == list(service.alarm_log.history.ended) and len(numbers) == 3
    assert not service.alarm_log.excerpts.unsaved


def test_episodes_that_format_2_saved_get_an_ending_and_rows(tmp_path):
    shutil.copytree(FORMAT_2 / "server", tmp_path / "teb-state")

    def excerpt(server, episode):
        address = {key: episode[key] for key in ("stream", "alarm", "start_step", "raised_at")}
        return server.call("GET", f"/live?{urlencode(address)}")[1]["excerpt"]

    with Server(tmp_path, FORMAT_2 / "sites/model.onnx") as server:
        before = episodes(server)
        assert all(each["ended"] == ("cleared" if each["end"] else None) for each in before)
        assert all(excerpt(server, each)["episode"] == each for each in before)
        [silent] = episodes(server, "?stream=south&alarm=no_data&active=true")
        steps = excerpt(server, silent)["timeline"]["steps"]
        assert silent["start_step"] in steps
        server.call("DELETE", "/streams/south")
        server.stop()
    with Server(tmp_path, FORMAT_2 / "sites/model.onnx") as server:
        assert len(episodes(server)) == len(before)
        assert excerpt(server, silent)["timeline"]["steps"] == steps


def test_a_file_of_format_2_that_no_model_takes_is_left_as_it_is(tmp_path):
    [file] = shutil.copytree(FORMAT_2 / "server", tmp_path / "state").glob("*.sqlite")
    before = file.read_bytes()
    with opened(file.parent, [service_for(STORED_MODEL)]) as folder:
        asyncio.run(folder.save())
    assert file.read_bytes() == before


def episode(stream, column, start="2024-02-02T22:30", **fields):
    return Episode(
        model="plant",
        stream=stream,
        alarm=fields.pop("alarm", "no_data"),
        columns=(column,),
        start=datetime.fromisoformat(start),
        start_step=0,
        raised_at=datetime.now(UTC),
        **fields,
    )


@pytest.mark.parametrize(
    ("typed", "streams"),
    [
        ("pump 2", ["pump 2"]),
        ("  PUMP   2 rain ", ["pump 2"]),
        ("pump 2024", ["pump 2024"]),
        ("pump rain 2", ["pump 7"]),
        ("link lost 17", ["17"]),
        ("link_lost", ["17"]),
        ("2024-02-03", ["pump 12"]),
        ("00:30", ["pump 12"]),
        ("pump 2024-02-02", ["pump 2", "pump 7", "pump 2024"]),
        ("2025-", ["17"]),
        ("expired", ["pump 7"]),
        ("pump (", []),
        ("pump 3", []),
        ("co2", ["pump 2024"]),
    ],
)
def test_a_search_finds_whole_numbers_phrases_and_dates_on_the_rows_clock(typed, streams):
    listed = [
        episode("pump 2", "rain"),
        episode("pump 7", "rain 2", ended="expired"),
        episode("pump 12", "flow 3", start_utc_offset=7200),
        episode("pump 2024", "co2"),
        episode("17", "flow", "2025-01-01", alarm="link_lost"),
    ]
    assert [each.stream for each in find_episodes(listed, typed)] == streams
