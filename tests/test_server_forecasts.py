"""Quantiles, the derived scores and the extra inputs, on each of the server's routes."""

import asyncio
import json

import msgspec
import numpy as np
import pytest
from server_support import Server, send, service_for
from sites import as_dicts
from websockets.sync.client import connect

import teb_deploy as teb
from teb_deploy.answers.distributions.distribution import Distribution
from teb_deploy.monitor.lines import Questions
from teb_deploy.serve.server.streams.layouts import Conversion

ASKED = "?quantile=0.05,0.95&above=1"


@pytest.fixture(scope="module")
def server(sites_model, tmp_path_factory):
    with Server(tmp_path_factory.mktemp("served"), sites_model) as server:
        yield server


def site_rows(sites, model, site):
    """A site's first rows as JSON, and what the library reads in them."""
    table = sites[sites.site == site][:12]
    rows = [row | {"time": row["time"].isoformat()} for row in as_dicts(table)]
    return rows, teb.Monitor(model).run(table)


def assert_close(found, wanted):
    assert np.isfinite(wanted).any()
    np.testing.assert_allclose(np.array(found, float), wanted, rtol=2e-3, atol=2e-3)


def assert_answers(lines, readings):
    for name in ("prediction", "expected_gain", "surprise"):
        assert_close([line[name] for line in lines], getattr(readings, name))
    assert_close([line["quantiles"]["0.95"] for line in lines], readings.quantile(0.95))
    assert_close([line["above"]["1"] for line in lines], readings.chance_above(1))


def test_the_id_names_the_series_and_a_retry_may_ask_for_quantiles(server, sites, sites_model):
    rows, readings = site_rows(sites, sites_model, "north")
    rows[0]["step"] = 0
    assert "quantiles" not in server.lines("north", rows)[-1]
    assert_answers(server.lines("north", rows, ASKED), readings)
    drawn = server.call("GET", "/live?stream=north&target=flow")[1]["chosen"]
    assert_close(drawn["target"]["low"][1:-1], readings.quantile(0.05)[:, 0, 1])
    assert_close(drawn["scores"]["expected_gain"], readings.expected_gain)


def test_the_files_own_band_comes_with_the_step_and_stays_for_a_retry(
    sites, sites_model, monkeypatch
):
    service, (rows, readings) = service_for(sites_model), site_rows(sites, sites_model, "north")
    rows[0]["step"] = 0
    monkeypatch.delattr(Distribution, "quantile")
    lines, again = (
        asyncio.run(send(service, "north", rows, asked=Questions((0.95, 0.05)))) for _ in range(2)
    )
    assert lines == again and [*lines[-1]["quantiles"]] == ["0.95", "0.05"]
    for level in (0.05, 0.95):
        assert_close([line["quantiles"][str(level)] for line in lines], readings.quantile(level))


def test_other_levels_go_beside_those_of_the_band(sites, sites_model):
    service, (rows, readings) = service_for(sites_model), site_rows(sites, sites_model, "north")
    lines = asyncio.run(send(service, "north", rows, asked=Questions((0.8, 0.5, 0.1))))
    assert [*lines[-1]["quantiles"]] == ["0.8", "0.5", "0.1"]
    for level in (0.8, 0.5, 0.1):
        assert_close([line["quantiles"][str(level)] for line in lines], readings.quantile(level))


def test_a_retry_gets_a_band_that_its_saved_records_lack(sites, sites_model):
    rows, readings = site_rows(sites, sites_model, "north")
    rows[0]["step"] = 0
    service = service_for(sites_model)
    asyncio.run(send(service, "north", rows[:8]))
    stream, layout = service.streams["north"], service.deployment.layout
    fields = tuple(field for field in layout.record if not field[0].startswith("quantile"))
    older = msgspec.structs.replace(layout, record=fields)
    stream.recent = Conversion(layout, older).records(stream.recent)
    service.restore("north", stream, Conversion(older, layout))
    lines = asyncio.run(send(service, "north", rows, asked=Questions((0.95,))))
    assert_close([line["quantiles"]["0.95"] for line in lines], readings.quantile(0.95))


def test_a_websocket(server, sites, sites_model):
    rows, readings = site_rows(sites, sites_model, "south")
    lines = []
    with connect(f"ws://{server.address}/streams/south{ASKED}", proxy=None) as socket:
        for row in rows:
            socket.send(json.dumps(row))
            lines.append(json.loads(socket.recv()))
    assert_answers(lines, readings)


def test_open_inference(server, sites, sites_model):
    rows, readings = site_rows(sites, sites_model, "west")
    for step, row in enumerate(rows[:6]):
        values = {
            "source": [row["rain"], row["sun"]],
            "target": readings.target[step].tolist(),
            "ahead": row["ahead"]["sun"],
        }
        inputs = [
            {"name": name, "datatype": "FP64", "shape": [len(data)], "data": data}
            for name, data in values.items()
        ]
        asked = {"sequence_id": "west", "sequence_start": step == 0, "time": row["time"]}
        body = {"inputs": inputs, "parameters": asked | {"quantile": "0.05,0.95"}}
        status, answer = server.call("POST", "/v2/models/model/infer", body)
        assert status == 200, answer
    outputs = {out["name"]: np.reshape(out["data"], out["shape"]) for out in answer["outputs"]}
    assert_close(outputs["quantiles"][0], readings.quantile([0.05, 0.95])[:, 5])
    assert_close(outputs["surprise"], readings.surprise[5:6])

    # A retry names the band as an output, which no answer holds unless it is asked for.
    body["parameters"] = asked | {"step": 5}
    default = server.call("POST", "/v2/models/model/infer", body)[1]["outputs"]
    assert {*outputs} - {output["name"] for output in default} == {"quantiles"}
    body["outputs"] = [{"name": "quantiles"}]
    [band] = server.call("POST", "/v2/models/model/infer", body)[1]["outputs"]
    found = np.reshape(band["data"], band["shape"])
    assert_close(found[0], readings.quantile([0.05, 0.5, 0.95])[:, 5])


@pytest.mark.parametrize(
    ("change", "query", "message"),
    [
        ({"ahead": None}, "", "next 2 values for 'sun'"),
        ({"ahead": {"sun": [1]}}, "", "takes 2 values ahead"),
        ({"time": None}, "", "calendar"),
        ({}, "?quantile=95", "between 0 and 1"),
        ({}, "?above=much", "finite numbers"),
    ],
)
def test_a_refusal_starts_no_stream(server, sites, sites_model, change, query, message):
    row = site_rows(sites, sites_model, "north")[0][0]
    status, answer = server.post("refused", row | change, query)
    assert status == 400 and message in answer["error"]
    assert server.call("GET", "/streams/refused")[0] == 404
