"""Starting, stopping and killing the server, and who may use it."""

import asyncio
import json
import signal
from dataclasses import replace

import numpy as np
import pytest
from click.testing import CliRunner
from runtime_rows import random_rows
from server_support import (
    Server,
    as_rows,
    assert_lines,
    eventually,
    send,
    service_for,
    with_broken_link,
)
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

import teb_deploy as teb
from teb_deploy.cli import cli
from teb_deploy.cli.serving import _named, _recording
from teb_deploy.data.table import TableOptions
from teb_deploy.runtime.inputs import as_recording
from teb_deploy.schema import Schema, Signal
from teb_deploy.serve.server import logs, running
from teb_deploy.serve.server.access import Access
from teb_deploy.serve.server.state.folder import opened
from teb_deploy.serve.server.streams.timeouts import Timeouts

ROW = {"rain": 1.0, "flow": 10.0}


def open_state(folder, model):
    service = service_for(model, "model")
    with opened(folder, [service]):
        return service


def test_after_sigterm_every_stream_goes_on(tmp_path, table, table_model, mixed_model):
    tables = {
        "healthy": table[:90],
        "broken": with_broken_link(table[:90], 20),
        "../paused": table[:110].drop(range(60, 80)),
    }
    rows = {key: as_rows(data, first_step=0) for key, data in tables.items()}
    with Server(tmp_path, table_model, "--save-every", 600) as server:
        lines = {key: server.lines(key, rows[key][:60]) for key in rows}
        with pytest.raises(teb.TebError, match="Another server"):
            open_state(tmp_path / "teb-state", table_model)
        with connect(f"ws://{server.address}/streams/healthy", proxy=None):
            assert server.stop() == 0
    (saved,) = tmp_path.glob("teb-state/*.sqlite")
    before = saved.read_bytes()

    with Server(tmp_path, mixed_model) as other:
        assert other.lines("healthy", rows["healthy"][0])["step"] == 0
        assert other.stop(signal.SIGINT) == 0
    assert other.events("foreign_state") and saved.read_bytes() == before

    with Server(tmp_path, table_model) as server:
        assert server.call("GET", "/streams/broken")[1]["alarm"] == "link_lost"
        for key, data in tables.items():
            assert server.lines(key, rows[key][55:60]) == lines[key][55:]
            whole = lines[key] + server.lines(key, rows[key][60:])
            assert_lines(whole, teb.Monitor(table_model).run(data))
        # A kill could leave a log, which SQLite would replay into the file that is put there next.
        assert server.stop() == 0

    saved.write_bytes(before[: len(before) // 2])
    with pytest.raises(teb.TebError, match="damaged"):
        open_state(saved.parent, table_model)
    assert saved.read_bytes() == before[: len(before) // 2]


def test_after_sigkill_a_client_resends_from_the_last_saved_step(tmp_path, table, table_model):
    rows = as_rows(table[:40], first_step=0)
    with Server(tmp_path, table_model, "--save-every", 0.05) as server:
        lines = server.lines("a", rows[:20])
        eventually(lambda: server.call("GET", "/streams/a")[1]["saved_step"] == 19)
    with Server(tmp_path, table_model, "--save-every", 600) as server:
        server.lines("a", rows[20:30])
        assert server.call("GET", "/streams/a")[1]["saved_step"] == 19

    with Server(tmp_path, table_model) as server:
        status, answer = server.post("a", rows[30])
        assert (status, answer["next_step"]) == (409, 20)
        assert server.call("GET", "/streams/a")[1]["next_step"] == 20
        assert server.lines("a", rows[:20]) == lines
        assert_lines(lines + server.lines("a", rows[20:]), teb.Monitor(table_model).run(table[:40]))


def test_a_token_guards_all_data_and_streams_are_limited(tmp_path, table_model):
    right = {"Authorization": "Bearer open-sesame"}
    with Server(
        tmp_path, table_model, "--max-streams=1", env={"TEB_TOKEN": "open-sesame"}
    ) as server:
        for headers in ({}, {"Authorization": "Bearer open"}, {"Authorization": "Bearer é"}):
            assert server.post("a", ROW, headers=headers)[0] == 401
        for path in ("/metrics", "/live", "/streams", "/v2", "/v2/models/model"):
            assert [server.call("GET", path, None, sent)[0] for sent in ({}, right)] == [401, 200]
        assert {server.call("GET", path)[0] for path in ("/", "/healthz", "/readyz")} == {200}
        address = f"ws://{server.address}/streams/a"
        with pytest.raises(InvalidStatus, match="401"), connect(address, proxy=None):
            pass
        with connect(address, additional_headers=right, proxy=None) as socket:
            socket.send(json.dumps(ROW))
            assert json.loads(socket.recv(60))["step"] == 0
        assert [server.post(key, ROW, headers=right)[0] for key in "ba"] == [429, 200]
        assert server.call("DELETE", "/streams/a", None, right)[0] == 204
        assert server.post("b", ROW, headers=right)[0] == 200


def test_a_replay_runs_and_an_idle_stream_expires(tmp_path, table, table_model):
    table[:500].to_csv(tmp_path / "rows.csv", index=False)
    with Server(tmp_path, table_model, "--replay", "rows.csv", "--idle", 0.3) as server:
        server.lines("idle", ROW)
        eventually(lambda: server.call("GET", "/streams/idle")[0] == 404)
        assert server.metric('teb_streams_expired_total{model="model"}') >= 1
        eventually(lambda: server.call("GET", "/live")[1]["chosen"])
        shown = server.call("GET", "/live")[1]["chosen"]
        eventually(lambda: server.call("GET", "/streams/(replay)")[1].get("saved_step"))
    steps = shown["timeline"]["steps"]
    assert shown["target"]["observed"] == pytest.approx(list(table["flow"][steps]))
    with Server(tmp_path, table_model) as server:
        assert server.call("GET", "/streams/(replay)")[0] == 404


def test_a_replay_keeps_breaks_that_no_time_shows(table_model):
    model = teb.load(table_model)
    service = service_for(table_model)
    rows = as_recording(model.schema, given=None, **random_rows(model.schema, 30))
    clips = replace(rows, breaks=np.arange(30) % 10 == 0)

    asyncio.run(running._replay(service, clips, rate=np.inf))
    played = service.records.unpack([service.streams[running.REPLAY_ID].recent])
    assert not played["ready"][10]
    np.testing.assert_allclose(played["gain"], model.run(clips).gain, 1e-4, 1e-4)


def test_frames_are_replayed_from_a_numpy_file(tmp_path):
    schema = Schema(source=Signal((2,)), target=Signal((4, 3)), dtype="float32", history=1)
    values = random_rows(schema, 5)
    np.savez(tmp_path / "clip.npz", **values)
    np.testing.assert_equal(
        _recording(schema, str(tmp_path / "clip.npz"), TableOptions()).values, values
    )


def test_a_log_that_cannot_be_written_stops_no_step(table, table_model, monkeypatch):
    def full(*_, **__):
        raise OSError("No space left on device")

    monkeypatch.setattr(logs, "print", full, raising=False)
    service, rows = service_for(table_model), as_rows(with_broken_link(table[:60], 20))
    assert len(asyncio.run(send(service, "a", rows))) == 60
    assert service.streams["a"].alarm == "link_lost"


def test_by_default_a_slow_sensor_does_not_expire_between_its_rows(table_model):
    service = service_for(table_model)
    assert service.timeouts.idle == 86_400
    daily = replace(service.model.schema, step_seconds=86_400)
    assert Timeouts.of(daily, None, None).idle == 864_000


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "192.0.2.1", "localhost.test"])
def test_any_other_address_needs_a_token(host, monkeypatch):
    monkeypatch.setattr(running, "listen", lambda *_: pytest.fail("It began to listen."))
    result = CliRunner().invoke(cli, ["serve", "no.onnx", "--host", host], env={"TEB_TOKEN": None})
    assert result.exit_code == 1 and "needs a token" in result.stderr
    with pytest.raises(teb.TebError, match="one word"):
        Access(host, token="")


@pytest.mark.parametrize(("option", "cause"), [("--max-gap=3", "`fit`"), ("--time=1", "--replay")])
def test_an_option_that_would_do_nothing_is_refused(option, cause):
    assert cause in CliRunner().invoke(cli, ["serve", "no.onnx", option]).stderr


def test_only_a_local_file_is_compiled():
    result = CliRunner().invoke(cli, ["serve", "no.onnx", "--compile"])
    assert result.exit_code == 1 and "not a local model file. --compile" in result.stderr


def test_a_port_in_use_is_named():
    with (
        running.listen("127.0.0.1", 0) as first,
        pytest.raises(teb.TebError, match="another `port`"),
    ):
        running.listen(*first.getsockname())


def test_models_are_named_by_file_then_folder():
    references = ("a/model.onnx", "b/model.onnx", "c/other.onnx", "mine=d/last.onnx")
    assert list(_named(references)) == ["a", "b", "other", "mine"]
    with pytest.raises(teb.TebError, match="NAME=MODEL"):
        _named(("a/model.onnx", "a/model.pt"))
