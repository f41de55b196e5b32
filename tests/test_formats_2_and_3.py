"""What format version 2 stored must open, whole, in every release. Never remake these files.

`sites` is a model of `sites.FIT`, with every kind of target. `short` is a head on `series-prior`.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from server_support import Server, episodes
from sites import FIT, as_dicts, sites_table

import teb_deploy as teb
from teb_deploy.registry.api import pinned, resolve

STORED = Path(__file__).parent / "fixtures/format-2"
MODEL = STORED / "sites/model.onnx"
ROWS = pd.read_csv(STORED / "rows.csv", parse_dates=["time"])
ROWS["step"] = ROWS.groupby("site").cumcount()
CUT = 10
"""The rows of each site that the snapshot, the server and Spark had taken. By then `north` was
healthy, `south` had no data, `west` was unusual, and `east` was a site that training never saw."""
NUMBERS = ("prediction", "scale", "baseline", "expected_gain", "surprise", "kl", "gain")
STATES = ("step", "ready", "alarm", "alarm_columns")


def live_rows(site):
    rows = as_dicts(ROWS[ROWS.site == site])
    return [row | {"time": row["time"].isoformat()} for row in rows]


def monitor_lines(monitor, first_step=0):
    lines = []
    for site in ROWS.site.unique():
        for row in live_rows(site)[first_step:]:
            reading = monitor.step(row)
            quantiles = {"0.9": reading.quantile(0.9).tolist()}
            lines.append(reading.to_dict() | {"site": site, "quantiles": quantiles})
    return lines


def assert_carries_on(lines, first_step):
    """`lines` are what the release of format 2 gave for every site, from `first_step` on."""
    stored = map(json.loads, (STORED / "expected.jsonl").read_text().splitlines())
    expected = {(line["site"], line["step"]): line for line in stored if line["step"] >= first_step}
    assert sorted((line["site"], line["step"]) for line in lines) == sorted(expected)
    for line in lines:
        as_stored = expected[line["site"], line["step"]]
        assert [line[field] for field in STATES] == [as_stored[field] for field in STATES]
        for field in NUMBERS:
            assert_close(line[field], as_stored[field])
        if as_stored["ready"]:
            assert_close(line["quantiles"]["0.9"], as_stored["quantiles"]["0.9"])


def assert_close(found, expected):
    np.testing.assert_allclose(np.array(found, float), np.array(expected, float), 1e-3, 2e-3)


def test_an_exported_model():
    assert_carries_on(monitor_lines(teb.Monitor(MODEL)), 0)


def test_a_prior_and_its_head(tmp_path):
    exported = teb.export_model(STORED / "sites/head", tmp_path / "model.pt")
    assert_carries_on(monitor_lines(teb.Monitor(exported)), 0)


def test_a_head_on_a_built_in_prior(tmp_path):
    """The head names `series-prior` by digest, so those weights must stay in the package."""
    rows = pd.read_csv(STORED / "short/rows.csv")
    steps = teb.load(teb.export_model(STORED / "short/head", tmp_path / "model.pt")).run(rows)
    assert_close(steps.prediction.ravel(), rows.prediction)
    assert_close(steps.gain, rows.gain)


def test_a_prior_takes_a_new_head(tmp_path):
    prior = STORED / "sites/prior"
    head = teb.train_head(sites_table(300), **FIT, prior=prior, output=tmp_path / "head")
    assert resolve(head).config.prior.digest == resolve(prior).digest


def test_a_snapshot():
    monitor = teb.Monitor(MODEL)
    monitor.restore((STORED / "sites.snapshot").read_bytes())
    assert_carries_on(monitor_lines(monitor, CUT), CUT)


@pytest.mark.parametrize("first_step", [0, CUT], ids=["retried", "carried on"])
def test_the_state_folder_of_a_server(first_step, tmp_path):
    """Its Spark twin is in tests/system."""
    shutil.copytree(STORED / "server", tmp_path / "teb-state")
    lines = []
    with Server(tmp_path, MODEL) as server:
        in_force = {(each["stream"], each["alarm"]) for each in episodes(server, "?active=true")}
        assert in_force >= {("south", "no_data"), ("west", "unusual")}
        drawn = server.call("GET", "/live?stream=north")[1]["chosen"]
        assert drawn["timeline"]["steps"] == list(range(CUT))
        for site in ROWS.site.unique():
            answers = server.lines(site, live_rows(site)[first_step:], "?quantile=0.9")
            lines += [line | {"site": site} for line in answers]
    assert_carries_on(lines, first_step)
    for line in lines:
        assert "gain_by_source" not in line
        assert next(iter(line["alarms"].items()), (None, [])) == (
            line["alarm"],
            line["alarm_columns"],
        )


def test_a_lock_file(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(STORED, tmp_path / "project"))
    (reference,) = pinned("prior")
    assert resolve(reference).digest == teb.load(MODEL).info.prior_digest
