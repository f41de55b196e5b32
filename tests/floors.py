"""The paths that need no torch, on the oldest releases that we allow: `make test-floors`."""

# ruff: noqa: F811  (imported fixtures)

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from registry_support import hub, machine, registry, run  # noqa: F401
from server_support import Server, as_rows
from websockets.sync.client import connect

import teb_deploy as teb
from teb_deploy.runtime.comparison import check_agreement

STORED = Path(__file__).parent / "fixtures/format-1"
MODEL = STORED / "table/model.onnx"
ROWS = pd.read_csv(STORED / "rows.csv", parse_dates=["time"])


def assert_as_stored(gains):
    expected = json.loads((STORED / "expected.json").read_text())["table"]["gain"]
    np.testing.assert_allclose(np.array(gains[2:], float), expected, atol=1e-3)


def test_load():
    assert_as_stored(teb.load(MODEL).run(ROWS).gain)


WRITERS = {
    "rows.csv": lambda name: ROWS.to_csv(name, index=False),
    "rows.csv.gz": lambda name: ROWS.to_csv(name, index=False),
    "european.csv": lambda name: ROWS.assign(site="Châteaulin, écluse").to_csv(
        name, index=False, sep=";", decimal=",", encoding="cp1252"
    ),
    "rows.jsonl": lambda name: ROWS.to_json(name, orient="records", lines=True, date_format="iso"),
    "rows.parquet": lambda name: ROWS.to_parquet(name),
    "rows.xlsx": lambda name: ROWS.to_excel(name, index=False),
}


@pytest.mark.parametrize("name", WRITERS)
def test_monitor_reads_a_table(name):
    WRITERS[name](name)
    lines = run("monitor", MODEL, name).stdout.splitlines()
    assert_as_stored([json.loads(line)["gain"] for line in lines])


def test_a_model_travels_through_a_registry(registry, machine):
    assert run("push", MODEL, registry / "river@v1").exit_code == 0
    machine("second")
    assert run("pull", registry / "river@v1").exit_code == 0
    assert_as_stored(teb.load(registry / "river@v1").run(ROWS).gain)
    assert "Removed 1" in run("cache", "clear").stdout


def test_serve_answers_saves_and_restores(tmp_path):
    rows = as_rows(ROWS, first_step=0)
    with Server(tmp_path, MODEL) as server:
        lines = server.lines("river", rows[:5])
        for path in ("/", "/readyz", "/live?stream=river", "/v2/models/model", "/metrics"):
            assert server.call("GET", path)[0] == 200, path
        assert server.stop() == 0
    with (
        Server(tmp_path, MODEL) as server,
        connect(f"ws://{server.address}/streams/river", proxy=None) as socket,
    ):
        for row in rows[5:]:
            socket.send(json.dumps(row))
            lines.append(json.loads(socket.recv(60)))
    assert_as_stored([line["gain"] for line in lines])


def test_pyspark_accepts_our_floors():
    """It checks these itself only once a query runs, which needs Java."""
    from pyspark.sql.pandas import utils

    from teb_deploy.serve.spark import score

    assert callable(score)
    utils.require_minimum_numpy_version()
    utils.require_minimum_pandas_version()
    utils.require_minimum_pyarrow_version()


def test_the_whole_monitor_is_made_for_every_kind_of_target():
    whole = teb.load(STORED.parent / "format-2/sites/model.onnx").whole()
    check_agreement(whole.engines, whole.engines, "its own", (2,), whole.left_out)
    assert whole.info.quantile_levels
