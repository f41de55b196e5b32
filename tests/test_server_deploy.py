"""Streams carry on under a retrained model, with or without a restart."""

import asyncio
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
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
from teb_deploy.errors import TebError
from teb_deploy.runtime import fastest
from teb_deploy.runtime.model import Model
from teb_deploy.runtime.opened import OpenedFile
from teb_deploy.serve.server.streams import retries
from teb_deploy.serve.server.streams.metrics import Metrics
from teb_deploy.serve.server.streams.reloading import ModelSource, Reloader
from teb_deploy.serve.server.streams.service import Service, StreamSettings

LOAD = "/v2/repository/models/model/load"


@pytest.fixture(scope="module")
def retrained(table, tmp_path_factory):
    """The stored model's columns, with another format, history and horizon."""
    roles = {"source": ["rain", "valve"], "target": "flow", "given": "hour"}
    output = tmp_path_factory.mktemp("retrained")
    return teb.fit(table, **roles, history=5, horizon=2, beta=3, output=output).model


def assert_scored_by(model, lines, table):
    """As if `model` had seen all of `table`, so with no warming up."""
    expected = teb.Monitor(model).run(table).take([line["step"] for line in lines])
    for field in ("kl", "gain"):
        found = np.array([line[field] for line in lines], float)
        np.testing.assert_allclose(found, getattr(expected, field), 1e-3, 1e-3)


def test_a_replaced_file_takes_over_under_load(tmp_path, table, retrained):
    file, rows = shutil.copy(STORED_MODEL, tmp_path), as_rows(table, first_step=0)
    lines = {"single": [], "lists": []}

    def client(key, count):
        own = lines[key]
        while sum("surprise" in line for line in own) < 10:
            if len(own) > 100:  # the rest of the rows are kept for the new model
                eventually(lambda: server.events("deployed"))
            own += server.lines(key, rows[len(own) : len(own) + count])

    with Server(tmp_path, file) as server, ThreadPoolExecutor() as pool:
        server.lines("broken", as_rows(with_broken_link(table[:60], 20)))
        before = episodes(server, "?stream=broken&alarm=link_lost")
        clients = [pool.submit(client, "single", 1), pool.submit(client, "lists", 20)]
        eventually(lambda: min(map(len, lines.values())) > 10)
        shutil.copy(retrained, file)
        for each in clients:
            each.result()
        eventually(lambda: server.events("deployed"))
        assert episodes(server, "?stream=broken&alarm=link_lost") == before != []
        assert server.call("GET", "/live?stream=broken")[0] == 200
        assert server.lines("single", rows[8])["gain"] == lines["single"][8]["gain"]
    for own in lines.values():
        assert [line["step"] for line in own] == list(range(len(own)))
        first_new = ["surprise" in line for line in own].index(True)
        assert_scored_by(STORED_MODEL, own[:first_new], table)
        assert_scored_by(retrained, own[first_new:], table)


def test_a_request_in_flight_is_finished_by_the_model_that_began_it(table, retrained):
    paused = table[:80].drop(range(37, 57))  # the new model's history reaches across the pause
    service, rows = service_for(STORED_MODEL), as_rows(paused)

    async def run():
        first, second = (asyncio.create_task(send(service, "a", r)) for r in (rows[:40], rows[40:]))
        while "a" not in service.streams:
            await asyncio.sleep(0)
        await service.deploy(service.prepare(teb.load(retrained)))
        return await first, await second

    first, second = asyncio.run(run())
    assert_scored_by(STORED_MODEL, first, paused)
    assert_scored_by(retrained, second, paused)
    assert [line["ready"] for line in first[-3:] + second[:1]] == [False, True, True, True]


def test_streams_that_move_together_each_keep_their_own_history(table, retrained):
    service = service_for(STORED_MODEL)
    with_pause = table[300:350].drop(range(335, 339))
    parts = [table[:12], table[100:160], with_pause, table[400:409], table[500:700]]
    tables = dict(zip("abcde", parts, strict=True))

    async def run():
        for key, rows in tables.items():
            await send(service, key, as_rows(rows[:-5]))
        new = service.prepare(teb.load(retrained))
        new.histories.at_once = 3
        await service.deploy(new)
        return [await send(service, key, as_rows(rows[-5:])) for key, rows in tables.items()]

    for lines, rows in zip(asyncio.run(run()), parts, strict=True):
        assert_scored_by(retrained, lines, rows)


def test_the_history_is_refilled_even_where_few_records_are_kept(table, retrained, monkeypatch):
    monkeypatch.setattr(retries, "RECENT_BYTES", 0)
    service, rows = service_for(retrained), as_rows(table[:20])

    async def run():
        await send(service, "a", rows[:10])
        new = teb.load(retrained)
        new.digest = "0" * 64
        await service.deploy(service.prepare(new))
        return await send(service, "a", rows[10:])

    # The running sums have only the five rows of the history to start from.
    lines = [line | {"step": line["step"] - 5} for line in asyncio.run(run())]
    assert all(line["ready"] for line in lines)
    assert_scored_by(retrained, lines, table[5:])


def test_a_stream_goes_on_scoring_under_a_model_with_a_longer_history(table, retrained):
    service = service_for(STORED_MODEL)

    async def run():
        for key, count in (("warm", 3), ("young", 2)):
            await send(service, key, as_rows(table[:count]))
        await service.deploy(service.prepare(teb.load(retrained)))

    asyncio.run(run())
    assert [service.streams[key].scoring for key in ("warm", "young")] == [True, False]


def reloader_for(file, **options):
    make_service = partial(Service, "m", metrics=Metrics(), settings=StreamSettings())
    return Reloader(ModelSource(str(file), **options), make_service)


def test_rows_are_answered_while_the_whole_step_is_made_and_after_it_is_refused(
    tmp_path, table, retrained, monkeypatch
):
    reloader, rows = reloader_for(shutil.copy(STORED_MODEL, tmp_path)), as_rows(table[:20])
    service, has_begun, was_answered = reloader.service, threading.Event(), threading.Event()

    def slow_refusal(*_, **__):
        has_begun.set()
        assert was_answered.wait(60), "The event loop was held up."
        raise TebError("Cannot compile it.")

    async def run():
        reloading = asyncio.create_task(reloader.reload())
        await asyncio.to_thread(has_begun.wait, 60)
        meanwhile = await send(service, "a", rows[:10])
        was_answered.set()
        with pytest.raises(TebError, match="Cannot compile"):
            await reloading
        return meanwhile + await send(service, "a", rows[10:])

    shutil.copy(retrained, tmp_path / "model.onnx")
    with monkeypatch.context() as patch:
        patch.setattr(Model, "whole", slow_refusal)
        lines = asyncio.run(run())
    assert_scored_by(STORED_MODEL, lines, table)


def test_no_batch_waits_for_engines_to_be_timed(tmp_path, table, retrained, monkeypatch):
    timed_on = []

    def step_seconds(scratch):
        timed_on.append(threading.current_thread())
        return [0.0] * len(scratch)

    # ONNX Runtime stands in for the C, which takes long to build.
    monkeypatch.setattr(OpenedFile, "_compiled", lambda _, program, reference: reference)
    monkeypatch.setattr(fastest, "_step_seconds", step_seconds)
    reloader = reloader_for(shutil.copy(STORED_MODEL, tmp_path), compile=True)
    service, rows = reloader.service, as_rows(table[:250])
    timed_on.clear()

    async def run():
        await send(service, "old", rows)
        shutil.copy(retrained, tmp_path / "model.onnx")
        await reloader.reload()
        for count in (1, 5, 70, service.records.max_batch):
            await asyncio.gather(*(send(service, f"{count}/{n}", rows[:1]) for n in range(count)))

    asyncio.run(run())
    assert timed_on and threading.main_thread() not in timed_on


def test_a_bad_file_is_refused_and_a_restart_deploys_too(tmp_path, table, retrained, table_model):
    file, rows = shutil.copy(STORED_MODEL, tmp_path), as_rows(table[:40], first_step=0)
    with Server(tmp_path, file) as server:
        server.lines("a", rows[:10])
        for content, cause in (
            (retrained.read_bytes()[:999], "Cannot load"),
            (table_model.read_bytes(), "other columns"),
        ):
            (tmp_path / "model.onnx").write_bytes(content)
            status, answer = server.call("POST", LOAD)
            assert status == 400 and cause in answer["error"]
        assert server.call("POST", LOAD, {"parameters": {"config": "{}"}})[0] == 400
        assert server.metric('teb_deploy_failures_total{model="model"}') >= 2
        assert server.call("GET", "/readyz")[0] == 200
        assert_scored_by(STORED_MODEL, server.lines("a", rows[10:20]), table)
        server.stop()

    shutil.copy(retrained, file)
    with Server(tmp_path, file) as server:
        assert_scored_by(retrained, server.lines("a", rows[20:30], "?quantile=0.5"), table)
        shutil.copy(STORED_MODEL, file)
        assert server.call("POST", LOAD)[1]["digest"] == teb.load(STORED_MODEL).digest
        assert_scored_by(STORED_MODEL, server.lines("a", rows[30:]), table)
