"""The plain routes, against the library's own numbers."""

import asyncio
import json
import re
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from runtime_rows import format_1_info, random_rows
from server_support import Server, as_rows, assert_lines, send, service_for, with_broken_link
from websockets.exceptions import ConnectionClosedError, InvalidStatus
from websockets.sync.client import connect

import teb_deploy as teb
from teb_deploy.runtime.engine import CpuEngine
from teb_deploy.schema import ALARMS, Column, Schema, Signal
from teb_deploy.serve.server.limits import MAX_BODY_BYTES, MAX_ROWS, MAX_WAITING
from teb_deploy.serve.server.streams.metrics import Metrics
from teb_deploy.serve.server.streams.records import RECENT_STEPS, Records
from teb_deploy.serve.server.streams.rows import RowReader

TABLE = "?model=table"
ROW = {"rain": 1.0, "flow": 10.0}


@pytest.fixture(scope="module")
def server(tmp_path_factory, table_model, mixed_model, frame_model):
    models = f"table={table_model}", f"mixed={mixed_model}", f"frames={frame_model}"
    with Server(tmp_path_factory.mktemp("server"), *models, "--allow-host", "Proxy.test") as server:
        yield server
        assert server.stop() == 0
        assert not server.events("uvicorn.error")


@pytest.fixture(scope="module")
def model(table_model):
    return teb.load(table_model)


def test_rows_and_lists_get_the_monitors_lines(server, model, table):
    data = with_broken_link(table[:160], 70).drop(range(20, 50))
    data.loc[60, "flow"] = np.nan
    rows, expected = as_rows(data), teb.Monitor(model).run(data)
    lines = [server.lines("river", row, TABLE) for row in rows[:5]]
    lines += server.lines("river", rows[5:], TABLE)
    assert_lines(lines, expected)
    assert not lines[20]["ready"] and lines[-1]["alarm"] == "link_lost"
    assert server.lines("river", [], TABLE) == []
    assert ("river", "link_lost") in {(e["stream"], e["alarm"]) for e in server.events("alarm")}
    assert server.metric('teb_streams_in_alarm{alarm="link_lost",model="table"}') >= 1
    assert server.metric('teb_alarms_raised_total{alarm="link_lost",model="table"}') >= 1
    assert "river" not in server.call("GET", "/metrics")[1]


def test_a_clock_set_back_restarts_the_history_as_in_a_table(server, model, table):
    data = table[:20].copy()
    data.loc[10:, "time"] -= np.timedelta64(2, "h")
    lines = server.lines("autumn", as_rows(data), TABLE)
    assert_lines(lines, teb.Monitor(model).run(data))
    assert lines[9]["ready"] and not lines[10]["ready"]


def test_names_and_classes_may_be_in_any_case_and_order(server, mixed_model, table):
    loud = table[:12].assign(valve=table["valve"].str.upper()).iloc[:, ::-1]
    rows = as_rows(loud.rename(columns=lambda name: f" {name.title()}"))
    lines = server.lines("mixed", rows, "?model=mixed")
    assert_lines(lines, teb.Monitor(mixed_model).run(table[:12]))
    status, answer = server.post("mixed", rows[0] | {" Valve": 1}, "?model=mixed")
    assert status == 400 and "'half', 'open', 'shut'" in answer["error"]


def test_a_date_and_a_time_of_day_are_one_time(server):
    line = server.lines("clock", ROW | {"Date": "2024-05-17", "Time": "09:30+02:00"}, TABLE)
    assert line["time"] == "2024-05-17T07:30:00"


def test_a_class_is_named_as_in_a_table_and_a_column_may_be_called_step():
    source = Signal.of(Column("gear", ("1", "2", "3")), Column("on", ("false", "true")))
    schema = Schema(source=source, target=Signal.of(Column("Step")), history=1)
    records = Records(format_1_info(schema))
    cells = [(1, True), (2.0, "FALSE"), ("3", "true"), (None, "n/a")]
    body = [{"gear": gear, "on": on, "step": 0.5} for gear, on in cells]
    body[0]["_step"] = 7
    rows, step, *_ = RowReader(schema, records).read(json.dumps(body).encode())
    read = np.frombuffer(b"".join(rows), records.row)
    np.testing.assert_equal(read["source"], [[0, 1], [1, 0], [2, 1], [np.nan, np.nan]])
    assert step == 7 and (read["target"] == 0.5).all()


def test_an_axis_of_one_may_be_left_out_of_an_array():
    schema = Schema(source=Signal((1,)), target=Signal((1, 2, 2)), history=1)
    records = Records(format_1_info(schema))
    reader = RowReader(schema, records)
    (row,) = reader.read(b'{"source": 5, "target": [[1, 2], [3, 4]]}')[0]
    assert np.frombuffer(row, float, 5).tolist() == [5, 1, 2, 3, 4]
    with pytest.raises(teb.TebError, match="'target' takes"):
        reader.read(b'{"source": 5, "target": [1, 2, 3, 4]}')


def test_frames_are_served(server, frame_model):
    monitor = teb.Monitor(frame_model)
    values, (name,) = random_rows(monitor.model.schema, 9), monitor.model.schema.source.names
    pairs = zip(values["source"][:, 0].tolist(), values["target"].tolist(), strict=True)
    rows = [{name: digit, "target": frame} for digit, frame in pairs]
    lines = server.lines("camera", rows, "?model=frames")
    expected = monitor.run(**values).prediction[-1]
    np.testing.assert_allclose(lines[-1]["prediction"], expected, atol=1e-4)
    shown = server.call("GET", "/live?model=frames")[1]["chosen"]
    assert shown["scores"]["kl"] == [line["kl"] for line in lines]
    truth = np.squeeze(shown["frames"]["observed"])
    np.testing.assert_allclose(truth, 255 * values["target"][-1, 0], atol=0.51)
    assert server.post("camera", rows[0] | {"target": [1, 2]}, "?model=frames")[0] == 400


def test_concurrent_websockets_keep_their_order(server, model, table):
    def follow(number):
        data = table[40 * number : 40 * number + 30]
        with connect(f"ws://{server.address}/streams/ws{number}{TABLE}", proxy=None) as socket:
            for message in ["not JSON", *map(json.dumps, as_rows(data))]:
                socket.send(message)
            refusal, *lines = [json.loads(socket.recv(60)) for _ in range(31)]
        assert refusal["status"] == 400
        assert_lines(lines, teb.Monitor(model).run(data))

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(follow, range(6)))


def test_steps_that_arrive_together_are_one_batch_which_a_bad_row_cannot_disturb(
    table_model, model, table
):
    metrics, rows = Metrics(), as_rows(table[:10])
    service = service_for(table_model, metrics=metrics)

    async def together():
        return await asyncio.gather(
            send(service, "wild", [{"rain": 1e308, "flow": None}] * 10),
            send(service, "gap", as_rows(table[:10], first_step=5)),
            send(service, "list", rows),
            *(send(service, "singly", [row]) for row in rows),
            return_exceptions=True,
        )

    wild, gap, listed, *singly = asyncio.run(together())
    assert gap.status == 409 and "gap" not in service.streams and "time" not in wild[0]
    for lines in (listed, [line for [line] in singly]):
        assert_lines(lines, teb.Monitor(model).run(table[:10]))
    value = partial(metrics.registry.get_sample_value, labels={"model": "m"})
    assert (value("teb_batch_steps_count"), value("teb_batch_steps_sum")) == (10, 30)


@pytest.mark.parametrize("fit", ["table_fit", "mixed_fit"])
def test_single_rows_and_their_retries_get_the_monitors_lines(fit, table, request):
    file = request.getfixturevalue(fit).model
    service, faulty = service_for(file), table[:40].drop(index=range(10, 15))
    faulty.loc[30:, ["rain", "flow"]] = np.nan

    async def singly():
        rows = as_rows(faulty, first_step=0)
        return [line for row in rows for line in await send(service, "a", [row])]

    lines = asyncio.run(singly())
    assert lines[-1]["alarm_columns"] == ["rain", "flow"]
    expected = teb.Monitor(file).run(faulty)
    np.testing.assert_allclose(
        np.array([x["gain"] for x in lines], float), expected.gain, 1e-4, 1e-4
    )
    assert [line["alarms"] for line in lines] == expected.to_dict()["alarms"]
    assert asyncio.run(singly()) == lines


def test_a_long_queue_is_refused_and_a_failed_batch_hangs_nobody(table_model, monkeypatch):
    service = service_for(table_model, max_streams=1)

    async def at_once(count):
        calls = (send(service, "a", [ROW]) for _ in range(count))
        return await asyncio.gather(*calls, return_exceptions=True)

    assert asyncio.run(at_once(MAX_WAITING + 1))[-1].status == 429
    with monkeypatch.context() as patch:
        patch.setattr(CpuEngine, "advance", lambda *_: 1 / 0)
        assert all(isinstance(result, ZeroDivisionError) for result in asyncio.run(at_once(2)))
    assert asyncio.run(at_once(1))[0][0]["step"] == MAX_WAITING


def test_a_retry_gets_the_same_answer_and_advances_once(server, model, table):
    count = RECENT_STEPS + 20
    rows = as_rows(table[: count + 5], first_step=0)
    lines = server.lines("retry", rows[:count], TABLE)
    assert server.lines("retry", rows[:count], TABLE) == lines
    assert server.lines("retry", rows[count - 3], TABLE) == lines[-3]
    overlap = server.lines("retry", rows[count - 2 :], TABLE)
    assert overlap[:2] == lines[-2:]
    assert_lines(lines + overlap[2:], teb.Monitor(model).run(table[: count + 5]))
    for row, cause in (
        (rows[-1] | {"rain": 0}, "other values"),
        (rows[0], "no longer kept"),
        (ROW | {"step": count + 6}, "gap"),
    ):
        status, answer = server.post("retry", row, TABLE)
        assert (status, answer["next_step"]) == (409, count + 5) and cause in answer["error"]


@pytest.mark.parametrize(
    ("body", "status", "cause"),
    [
        (b"", 400, "JSON object"),
        (b'{"rain": NaN, "flow": 1}', 400, "null, not NaN"),
        (b'{"rain": "\xff", "flow": 1}', 400, "JSON object"),
        (b'{"rain": 1e999, "flow": 1}', 400, "out of range"),
        pytest.param(b"[" * 100_000, 400, "JSON object", id="deep"),
        ({"rain": 1}, 400, "lacks 'flow'"),
        ({"Rain": 1, "RAIN": 2, "flow": 1}, 400, "two spellings"),
        (ROW | {"rain": "wet"}, 400, "'rain' holds 'wet', which is not a number"),
        (ROW | {"rain": [1]}, 400, "is not a number"),
        (ROW | {"time": "01/02/2024"}, 400, "not a time"),
        (ROW | {"step": -1}, 400, "whole number"),
        ([ROW, ROW, 3], 400, "Row 3"),
        ([ROW | {"step": 0}, ROW | {"step": 2}], 400, "go up by one"),
        ([ROW] * (MAX_ROWS + 1), 413, "2,000 rows"),
    ],
)
def test_bad_input_is_refused_whole(server, body, status, cause):
    answer = server.post("bad", body, TABLE)
    assert answer[0] == status and cause in answer[1]["error"]
    assert server.call("GET", f"/streams/bad{TABLE}")[0] == 404


def test_a_large_body_is_refused_however_it_is_sent(server):
    assert server.post("big", None, TABLE, {"Content-Length": MAX_BODY_BYTES + 1})[0] == 413
    assert server.post("big", b" " * 2 * MAX_BODY_BYTES, TABLE)[0] == 413
    assert server.post("big", iter([b" " * MAX_BODY_BYTES, b"{}"]), TABLE)[0] == 413
    address = f"ws://{server.address}/streams/big{TABLE}"
    with connect(address, proxy=None) as socket, pytest.raises(ConnectionClosedError):
        socket.send(" " * (MAX_BODY_BYTES + 1))
        socket.recv(60)


def test_an_id_is_any_printable_text(server):
    ids = ["../../up", "<b>bold</b>", "a/b/", "naïve ?#%"]
    assert [server.lines(stream, ROW, TABLE)["step"] for stream in ids] == [0] * 4
    assert set(ids) <= {stream["id"] for stream in server.call("GET", f"/streams{TABLE}")[1]}
    for path in ("a%0A", "%1B%5B2J", "%FF", "x" * 257, ""):
        assert server.call("POST", f"/streams/{path}{TABLE}", ROW)[0] in (400, 404)


def test_a_model_must_be_named_among_several(server):
    assert server.post("a", ROW)[0] == 400
    assert server.post("a", ROW, "?model=other")[0] == 404
    status, answer = server.call("GET", "/nowhere")
    assert status == 404 and "POST /streams" in answer["error"]


def test_other_origins_and_hosts_are_refused(server):
    for headers in (
        {"Origin": "https://other.test"},
        {"Origin": "null"},
        {"Origin": "http://127.0.0.1:1"},
        {"Host": "other.test", "Origin": "http://other.test"},
        {"Host": "127.0.0.1.other.test"},
    ):
        assert server.post("guarded", ROW, TABLE, headers)[0] == 403
    address = f"ws://{server.address}/streams/guarded{TABLE}"
    with pytest.raises(InvalidStatus, match="403"), connect(address, origin="null", proxy=None):
        pass
    ours = [{"Origin": server.url.rstrip("/")}, {"Host": "[::1]:80"}, {"Host": "proxy.test"}]
    assert [server.lines("guarded", ROW, TABLE, headers)["step"] for headers in ours] == [0, 1, 2]


def test_the_alert_rules_name_metrics_that_exist(server):
    rules = (Path(teb.__file__).parents[1] / "serve" / "alerts.yml").read_text()
    exposed = re.findall(r"^teb_\w+", server.call("GET", "/metrics")[1], re.MULTILINE)
    assert set() < set(re.findall(r"teb_\w+", rules)) <= set(exposed)
    assert set(re.findall(r'alarm="(\w+)"', rules)) == set(ALARMS)


def test_a_histogram_has_its_buckets_and_its_sum_even_below_zero():
    metrics = Metrics()
    metrics.watch("m", {}, 1).observe([1.0] * 5000, [-3, -2, 0, 500, np.nan] * 1000)
    value, model = metrics.registry.get_sample_value, {"model": "m"}
    assert (value("teb_gain_nats_count", model), value("teb_gain_nats_sum", model)) == (4000, 495e3)
    bounds = ("-10.0", "-3.0", "0.0", "100.0", "+Inf")
    counts = [value("teb_gain_nats_bucket", model | {"le": bound}) for bound in bounds]
    assert counts == [0, 1000, 3000, 3000, 4000]
