"""What formats 2 and 3 stored must open, whole, in every release."""

import json
import shutil
from urllib.parse import urlencode

import pandas as pd
import pytest
from server_support import Server, episodes
from sites import FIT, sites_table
from stored_formats import FORMAT_2, FORMAT_3, assert_close

import teb_deploy as teb
from teb_deploy.registry.api import pinned, resolve


@pytest.fixture(params=[FORMAT_2, FORMAT_3], ids=["format 2", "format 3"])
def stored(request):
    return request.param


def test_an_exported_model(stored):
    assert teb.load(stored.model).info.format_version == stored.version
    stored.assert_carries_on(stored.monitor_lines(teb.Monitor(stored.model)), 0)


def test_a_prior_and_its_head(stored, tmp_path):
    exported = teb.export_model(stored.folder / "sites/head", tmp_path / "model.pt")
    stored.assert_carries_on(stored.monitor_lines(teb.Monitor(exported)), 0)


def test_a_head_on_a_built_in_prior(stored, tmp_path):
    """The head names `series-prior` by digest, so those weights must stay in the package."""
    exported = teb.export_model(stored.folder / "short/head", tmp_path / "model.pt")
    assert_runs_as_stored(exported, pd.read_csv(stored.folder / "short/rows.csv"))


def assert_runs_as_stored(model, rows):
    steps = teb.load(model).run(rows)
    assert_close(steps.prediction.ravel(), rows.prediction)
    assert_close(steps.gain, rows.gain)


def test_a_torchscript_file():
    short = FORMAT_3.folder / "short"
    assert_runs_as_stored(short / "model.pt", pd.read_csv(short / "rows.csv"))


def test_a_model_remembers_its_grid():
    """Its steps are hours, with the rain summed. These rows come every 20 minutes."""
    short = FORMAT_3.folder / "short"
    steps = teb.Monitor(short / "model.pt").run(pd.read_csv(short / "finer_rows.csv"))
    expected = pd.read_csv(short / "rows.csv")
    assert_close(steps.prediction.ravel(), expected.prediction)


def test_a_prior_takes_a_new_head(stored, tmp_path):
    prior = stored.folder / "sites/prior"
    head = teb.train_head(sites_table(300), **FIT, prior=prior, output=tmp_path / "head")
    assert resolve(head).config.prior.digest == resolve(prior).digest


def test_a_snapshot(stored):
    monitor = teb.Monitor(stored.model)
    monitor.restore((stored.folder / "sites.snapshot").read_bytes())
    stored.assert_carries_on(stored.monitor_lines(monitor, stored.cut), stored.cut)


@pytest.mark.parametrize("is_retried", [True, False], ids=["retried", "carried on"])
def test_the_state_folder_of_a_server(stored, is_retried, tmp_path):
    """Its Spark twin is in tests/system."""
    shutil.copytree(stored.folder / "server", tmp_path / "teb-state")
    lines, first_step = [], 0 if is_retried else stored.cut
    with Server(tmp_path, stored.model) as server:
        in_force = {(each["stream"], each["alarm"]) for each in episodes(server, "?active=true")}
        assert in_force >= {("south", "no_data"), ("west", "unusual")}
        drawn = server.call("GET", "/live?stream=north")[1]["chosen"]
        assert drawn["timeline"]["steps"] == list(range(stored.cut))
        for site in stored.rows.site.unique():
            answers = server.lines(site, stored.live_rows(site)[first_step:], "?quantile=0.9")
            lines += [line | {"site": site} for line in answers]
    stored.assert_carries_on(lines, first_step)
    for line in lines:
        assert ("gain_by_source" in line) == (stored is FORMAT_3)
        assert next(iter(line["alarms"].items()), (None, [])) == (
            line["alarm"],
            line["alarm_columns"],
        )


def test_a_server_s_episodes_and_the_rows_around_them(tmp_path):
    shutil.copytree(FORMAT_3.folder / "server", tmp_path / "teb-state")
    saved = json.loads((FORMAT_3.folder / "episodes.json").read_text())
    assert {each["episode"]["ended"] for each in saved} == {None, "cleared"}
    with Server(tmp_path, FORMAT_3.model) as server:
        for episode, as_saved in zip(episodes(server), saved, strict=True):
            assert episode.items() >= as_saved["episode"].items()
            address = {key: episode[key] for key in ("stream", "alarm", "start_step", "raised_at")}
            excerpt = server.call("GET", f"/live?{urlencode(address)}")[1]["excerpt"]
            assert excerpt["timeline"]["steps"] == as_saved["steps"]
            assert_close(excerpt["scores"]["gain"], as_saved["gain"])


def test_a_lock_file(stored, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(stored.folder, tmp_path / "project"))
    (reference,) = pinned("prior")
    assert resolve(reference).digest == teb.load(stored.model).info.prior_digest
